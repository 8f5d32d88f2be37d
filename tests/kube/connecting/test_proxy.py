"""Proxies are chosen by Go's rules."""

import asyncio

import pytest

from gatekeeper.kube.errors import Unreachable
from gatekeeper.kube.proxy import proxy_for
from tests.kube.connecting.conftest import b64


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("10.96.0.1", "", True),
        ("10.96.0.1", "example.test, 10.96.0.0/12", False),
        ("10.96.0.1", "10.0.0.0/16,0.1,fd00::/8", True),
        ("10.96.0.1", "10.96.0.1:443", False),
        ("10.96.0.1:6443", "10.96.0.1:443", True),
        ("[fd00::1]:6443", "fd00::/8", False),
        ("[fd00::1]:6443", "[fd00::1]:6443", False),
        ("api.example.test", "EXAMPLE.test", False),
        ("api.example.test", "*.example.test", False),
        ("api.example.test", "ample.test,,", True),
        ("example.test", "example.test", False),
        ("example.test", ".example.test", True),
        ("example.test", "other.test,*", False),
        ("localhost:6443", "", False),
        ("[::1]", "", False),
    ],
)
def test_no_proxy(monkeypatch, host, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("https_proxy", "http://second-choice.test")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert proxy_for(f"https://{host}") == ("http://proxy.test:3128" if proxied else None)


def test_socks_in_the_environment_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://proxy.test")
    with pytest.raises(ValueError, match=r"HTTPS_PROXY .* SOCKS"):
        proxy_for("https://example.test")


@pytest.fixture
async def proxy():
    """Its address, and the requests that it has refused."""
    requests = []

    async def refuse(reader, writer):
        requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", requests


async def test_loopback_is_reached_without_the_environments_proxy(site, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy[0]}")
    assert await site.visit()


async def test_proxy_url_overrides_the_environment_and_its_password_is_not_shown(site, proxy, monkeypatch):
    address, requests = proxy
    monkeypatch.setenv("NO_PROXY", "*")
    with pytest.raises(Unreachable, match="403") as refusal:
        await site.visit(cluster={"proxy-url": f"http://ann:s3cret@{address}"})
    assert requests[0].startswith(f"CONNECT 127.0.0.1:{site.port} ")
    assert f"Proxy-Authorization: Basic {b64('ann:s3cret')}" in requests[0]
    assert "s3cret" not in str(refusal.value)
