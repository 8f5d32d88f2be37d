"""Which servers a TLS client trusts, by Go's rules, so that we accept the servers that kubectl accepts."""

import ssl

import truststore


def client_context(authority: bytes) -> ssl.SSLContext:
    """A context that trusts the PEM certificates in `authority`, or the system's roots if `authority` is empty.

    Not `ssl.create_default_context`: from Python 3.13 it demands key identifiers, which old EKS clusters lack.
    """
    if authority:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # `cadata` must be ASCII, but a bundle's comments may name an issuer in any script.
        context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
    else:
        # OpenSSL looks for roots where the machine that built it kept them, which fails in a standalone program.
        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # A chain may end at any trusted certificate, such as an intermediate authority, and not only at a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
