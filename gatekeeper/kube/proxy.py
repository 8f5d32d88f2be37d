"""Which proxy leads to a cluster, by Go's rules. Python's differ: they know no CIDR, and proxy loopback."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit

_NEVER_PROXIED = ("127.0.0.0/8", "::1")


def proxy_for(url: str, proxy_url: str = "") -> str | None:
    """The proxy to use for `url`, if any: the kubeconfig's `proxy-url` if set, else the environment's proxy."""
    server = urlsplit(url)
    setting, proxy = "proxy-url", proxy_url
    if not proxy:
        setting = f"{server.scheme.upper()}_PROXY"
        proxy = _variable(setting)
        exempt = (*_NEVER_PROXIED, *_variable("NO_PROXY").lower().split(","))
        if not proxy or server.hostname == "localhost" or any(_covers(each.strip(), server) for each in exempt):
            return None
        if "://" not in proxy:
            proxy = f"http://{proxy}"
    with suppress(ValueError):
        if (parts := urlsplit(proxy)).scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return proxy
    raise ValueError(f"write {setting} as http://HOST:PORT or https://HOST:PORT: SOCKS is not supported")


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _covers(entry: str, server: SplitResult) -> bool:
    """Whether an entry of NO_PROXY names the server: `*`, a CIDR, or an address or domain with an optional port."""
    if entry == "*":
        return True
    host = server.hostname or ""
    entry = entry.removesuffix(f":{server.port or (443 if server.scheme == 'https' else 80)}")
    try:
        address = ip_address(host)
    except ValueError:
        domain = entry.removeprefix("*") if entry.startswith("*.") else entry
        return bool(domain) and (host.endswith(domain) if domain.startswith(".") else f".{host}".endswith(f".{domain}"))
    with suppress(ValueError):
        return address in ip_network(entry.strip("[]"), strict=False)
    return False
