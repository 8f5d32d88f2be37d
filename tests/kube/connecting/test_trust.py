"""A cluster or an OIDC issuer whose certificate comes from an intermediate authority is trusted as Go trusts it."""

import ssl
import sys

import pytest

from gatekeeper.kube import trust
from gatekeeper.kube.errors import ClusterError, Unreachable
from tests.kube.connecting.conftest import Authority, b64
from tests.kube.connecting.test_renewal import issuer

ROOT = Authority("company")


@pytest.fixture
def authority():
    return Authority("clusters", ROOT)


async def test_an_intermediate_authority_vouches_for_its_own_servers_only(site):
    assert await site.visit()
    with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        await site.visit(cluster={"certificate-authority-data": b64(Authority("clusters", ROOT).pem)})


async def test_an_issuers_authority_may_be_an_intermediate_one(site):
    file, spent = issuer(site, **{"idp-certificate-authority-data": b64(site.authority.pem)})
    await site.visit_with(file)
    assert spent == ["once"]


async def test_a_bundle_may_have_comments_in_any_script(site):
    bundle = f"# Issuer: Főtanúsítvány\n{Authority().pem}\n{site.authority.pem}"
    assert await site.visit(cluster={"certificate-authority-data": b64(bundle)})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes its roots from SSL_CERT_FILE")
async def test_the_systems_roots_are_trusted_only_where_no_authority_is_named(site, monkeypatch):
    system = {"certificate-authority-data": None}
    with pytest.raises(ClusterError, match="CERTIFICATE_VERIFY_FAILED"):
        await site.visit(cluster=system)
    monkeypatch.setenv("SSL_CERT_FILE", str(site.write(site.authority.pem, "roots.pem")))
    assert await site.visit(cluster=system)
    file, spent = issuer(site)
    await site.visit_with(file)
    assert spent == ["once"]
    with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        await site.visit(cluster={"certificate-authority-data": b64(Authority().pem)})


def test_no_key_identifier_is_demanded_on_any_python():
    assert not trust.client_context(ROOT.pem.encode()).verify_flags & ssl.VERIFY_X509_STRICT
