"""A TLS server on loopback that notes what it is sent, and kubeconfigs that lead to it."""

import base64
import os
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gatekeeper.kube.client import Client

PEM = serialization.Encoding.PEM


def b64(text):
    return base64.b64encode(text.encode()).decode()


class Authority:
    """As on an EKS cluster from 1.16 or earlier, no certificate has a key identifier."""

    def __init__(self, name="kubernetes", parent=None):
        self._name, self._key = name, ec.generate_private_key(ec.SECP256R1())
        self.pem = (parent or self)._sign(name, self._key, x509.BasicConstraints(ca=True, path_length=None))

    def issue(self, name):
        key = ec.generate_private_key(ec.SECP256R1())
        hosts = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName(name)])
        private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return self._sign(name, key, hosts), private.decode()

    def _sign(self, name, key, extension):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (self._name, name))
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - day, now + day)
        return builder.add_extension(extension, False).sign(self._key, hashes.SHA256()).public_bytes(PEM).decode()


class Site:
    def __init__(self, directory, authority):
        self.directory = directory
        self.authority = authority
        #: Of the last request.
        self.headers = self.path = self.peer = None
        self.status = 200
        self.routes = {}

    async def answer(self, request):
        if request.path in self.routes:
            return await self.routes[request.path](request)
        self.headers, self.path = request.headers, request.path
        certificate = request.get_extra_info("peercert")
        self.peer = certificate and certificate["subject"][0][0][1]
        return web.json_response({}, status=self.status)

    def config(self, user=None, cluster=None, name="main"):
        cluster = {"server": self.url, "certificate-authority-data": b64(self.authority.pem), **(cluster or {})}
        return {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": {k: v for k, v in cluster.items() if v is not None}}],
            "users": [{"name": name, "user": user or {"token": name}}],
        }

    def write(self, content, name="config"):
        file = self.directory / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        return file

    async def visit(self, user=None, cluster=None):
        """Returns the headers of one request."""
        return await self.visit_with(self.write(self.config(user, cluster)))

    async def visit_with(self, file=None, context=None):
        async with Client.connect(file, context) as client:
            return await self.ask(client)

    async def ask(self, client):
        await client.request("GET", "/version")
        return self.headers


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("KUBE", "POD_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def authority():
    return Authority()


@pytest.fixture
async def site(tmp_path, authority):
    site = Site(tmp_path, authority)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=site.authority.pem)
    tls.load_cert_chain(site.write("".join(site.authority.issue("api.test")), "server.pem"))
    tls.verify_mode = ssl.CERT_OPTIONAL
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    application = web.Application()
    application.router.add_route("*", "/{path:.*}", site.answer)
    server = TestServer(application)
    await server.start_server(ssl=tls)
    site.port, site.url = server.port, f"https://127.0.0.1:{server.port}"
    yield site
    await server.close()
