"""The certificate of the webhook and of /metrics, as the data of its Secret.

    tls.crt, tls.key    what is served
    ca.crt              what the API server and scrapers are to trust: every authority that has not expired
    next.crt, next.key  during a renewal, the successor. It is served only once it is trusted

Each certificate has an authority of its own, whose key is thrown away.
"""

from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

Data = dict[str, bytes]

LIFETIME = timedelta(days=365)
#: For an API server whose clock is behind ours.
BACKDATED = timedelta(hours=1)
_MOST_AUTHORITIES = 4
_PEM = serialization.Encoding.PEM


def issue(name: x509.GeneralName, now: datetime, lifetime: timedelta = LIFETIME) -> Data:
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    serial = x509.random_serial_number()
    issuer = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"quota-gatekeeper-ca-{serial % 2**32:08x}")])
    base = (
        x509.CertificateBuilder().issuer_name(issuer).not_valid_before(now - BACKDATED).not_valid_after(now + lifetime)
    )
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    authority = (
        base.subject_name(issuer)
        .serial_number(serial)
        .public_key(authority_key.public_key())
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(authority_key.public_key()), critical=False)
    )
    leaf = (
        base.subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "quota-gatekeeper")]))
        .serial_number(x509.random_serial_number())
        .public_key(key.public_key())
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), critical=False)
    )
    return {
        "ca.crt": authority.sign(authority_key, hashes.SHA256()).public_bytes(_PEM),
        "tls.crt": leaf.sign(authority_key, hashes.SHA256()).public_bytes(_PEM),
        "tls.key": key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    }


def usable(data: Data, host: str, now: datetime, prefix: str = "tls") -> x509.Certificate | None:
    """The Secret's certificate under `prefix`, if it is current, is for `host` and matches its key. Else `None`."""
    try:
        certificate = x509.load_pem_x509_certificate(data[f"{prefix}.crt"])
        key = serialization.load_pem_private_key(data[f"{prefix}.key"], None)
        hosts = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (KeyError, ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
        return None
    matches = key.public_key() == certificate.public_key() and host in hosts.get_values_for_type(x509.DNSName)
    return certificate if matches and now < certificate.not_valid_after_utc else None


def advance(data: Data, host: str, now: datetime, successor_trusted: bool) -> Data:
    """The data that the Secret should hold next. Any replica may take this step, since all come to the same step."""
    authorities = _authorities(data, now)
    current, successor = (_vouched(usable(data, host, now, prefix), authorities) for prefix in ("tls", "next"))
    if successor and (successor_trusted or not current):
        return {"ca.crt": data["ca.crt"], "tls.crt": data["next.crt"], "tls.key": data["next.key"]}
    if current:
        lifetime = current.not_valid_after_utc - current.not_valid_before_utc
        if successor or now < current.not_valid_after_utc - lifetime / 3:
            return data
    fresh = issue(x509.DNSName(host), now)
    bundle = b"".join(each.public_bytes(_PEM) for each in authorities[1 - _MOST_AUTHORITIES :]) + fresh["ca.crt"]
    if current:
        return data | {"ca.crt": bundle, "next.crt": fresh["tls.crt"], "next.key": fresh["tls.key"]}
    return fresh | {"ca.crt": bundle}


def _authorities(data: Data, now: datetime) -> list[x509.Certificate]:
    try:
        return [each for each in x509.load_pem_x509_certificates(data["ca.crt"]) if now < each.not_valid_after_utc]
    except (KeyError, ValueError):
        return []


def _vouched(certificate: x509.Certificate | None, authorities: list[x509.Certificate]) -> x509.Certificate | None:
    return certificate if certificate and any(each.subject == certificate.issuer for each in authorities) else None
