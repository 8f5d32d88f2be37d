"""Credentials that come from a plugin, an issuer or a file, and their renewal."""

import asyncio
import json
import os
import pty
import time

import pytest
import yaml
from aiohttp import web

from gatekeeper.kube import connection
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError, ClusterError, Unreachable
from tests.kube.connecting.conftest import b64

V1 = "client.authentication.k8s.io/v1"
PAST, FUTURE = "2000-01-01T00:00:00Z", "2999-01-01T00:00:00Z"


@pytest.fixture(autouse=True)
def no_wait_between_renewals(monkeypatch):
    monkeypatch.setattr(connection, "RENEWAL_INTERVAL", 0)


class Plugin:
    """A script beside the kubeconfig that notes each run, and prints the last answer that it was given."""

    def __init__(self, site, first=":", cluster=None, **settings):
        self._site = site
        script = f'#!/bin/sh\ncd "$HOME"\necho "$KUBERNETES_EXEC_INFO" >>runs\n{first}\ncat answer\n'
        site.write(script, "bin/login").chmod(0o700)
        self.config = site.write(site.config({"exec": {"command": "bin/login", "apiVersion": V1, **settings}}, cluster))
        self.gives(token="first")

    def gives(self, **status):
        self._site.write(json.dumps({"apiVersion": V1, "kind": "ExecCredential", "status": status}), "answer")

    def runs(self):
        return [json.loads(line)["spec"] for line in (self._site.directory / "runs").read_text().splitlines()]


async def test_a_plugin_is_found_beside_its_kubeconfig_and_its_prompts_show(site, capfd):
    plugin = Plugin(site, 'echo "$1 $WHERE" >&2', args=["visit"], env=[{"name": "WHERE", "value": "this page"}])
    assert (await site.visit_with(plugin.config))["Authorization"] == "Bearer first"
    assert (capfd.readouterr().err, plugin.runs()) == ("visit this page\n", [{"interactive": False}])


async def test_a_plugin_that_asks_is_told_of_the_cluster(site):
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]
    plugin = Plugin(site, cluster={"extensions": extensions}, provideClusterInfo=True, args=None, env=None)
    await site.visit_with(plugin.config)
    told = {"server": site.url, "certificate-authority-data": b64(site.authority.pem), "config": {"audience": "a"}}
    assert plugin.runs()[0]["cluster"] == told


@pytest.mark.parametrize(("mode", "heard"), [("IfAvailable", "typed"), ("Always", "typed"), ("Never", "")])
async def test_a_plugin_may_read_the_terminal(site, capfd, mode, heard):
    plugin = Plugin(site, 'read code; echo "$code" >&2', interactiveMode=mode)
    (keyboard, terminal), stdin = pty.openpty(), os.dup(0)
    os.write(keyboard, b"typed\n")
    os.dup2(terminal, 0)
    try:
        await site.visit_with(plugin.config)
    finally:
        os.dup2(stdin, 0)
        for each in (keyboard, terminal, stdin):
            os.close(each)
    assert (capfd.readouterr().err.strip(), plugin.runs()) == (heard, [{"interactive": bool(heard)}])


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"first": "exit 3"}, "login exited with 3"),
        ({"first": "echo Welcome"}, "printed no ExecCredential"),
        ({"first": f"""echo '{{"apiVersion": "{V1}", "status": {{}}}}'; exit"""}, "Expected a token"),
        ({"apiVersion": f"{V1}beta1"}, "but its apiVersion is"),
        ({"command": "./absent", "installHint": "Install it\nfirst."}, "absent .* Install it first"),
        ({"interactiveMode": "Always"}, "interactiveMode Always"),
    ],
)
async def test_a_plugins_failure_is_named(site, settings, named):
    with pytest.raises(ClusterError, match=named):
        await site.visit_with(Plugin(site, **settings).config)


@pytest.mark.parametrize("expiry", [None, FUTURE])
async def test_a_plugins_token_is_kept_until_a_401_which_reaches_the_caller(site, expiry, monkeypatch):
    plugin, now = Plugin(site), time.time
    plugin.gives(token="first", expirationTimestamp=expiry)
    async with Client.connect(plugin.config) as client:
        plugin.gives(token="second")
        monkeypatch.setattr(time, "time", lambda: now() + 3600)
        assert (await site.ask(client))["Authorization"] == "Bearer first"
        site.status = 401
        with pytest.raises(ApiError):
            await site.ask(client)
        site.status = 200
        await asyncio.gather(*(site.ask(client) for _ in range(5)))
    assert (site.headers["Authorization"], len(plugin.runs())) == ("Bearer second", 2)


async def test_refusals_do_not_run_the_plugin_for_every_request(site, monkeypatch):
    monkeypatch.setattr(connection, "RENEWAL_INTERVAL", 3600)
    plugin, site.status = Plugin(site), 401
    async with Client.connect(plugin.config) as client:
        for _ in range(3):
            with pytest.raises(ApiError):
                await site.ask(client)
    assert len(plugin.runs()) == 1


async def test_an_expired_certificate_is_replaced_on_a_new_connection(site):
    plugin, seen = Plugin(site), []

    def issue(name):
        certificate, key = site.authority.issue(name)
        plugin.gives(clientCertificateData=certificate, clientKeyData=key, expirationTimestamp=PAST)

    issue("first")
    async with Client.connect(plugin.config) as client:
        for name in ("second", "third", "fourth"):
            issue(name)
            await site.ask(client)
            seen.append(site.peer)
    assert seen == ["second", "third", "fourth"]


async def test_a_renewal_outlives_the_request_that_began_it(site):
    plugin = Plugin(site, "while [ -e hold ]; do sleep 0.01; done")
    plugin.gives(token="first", expirationTimestamp=PAST)
    async with Client.connect(plugin.config) as client:
        hold = site.write("", "hold")
        with pytest.raises(Unreachable):
            await client.request("GET", "/version", timeout=0.2)
        plugin.gives(token="second")
        hold.unlink()
        assert ((await site.ask(client))["Authorization"], len(plugin.runs())) == ("Bearer second", 2)


async def test_a_plugin_that_hangs_is_given_up_and_tried_again(site, monkeypatch):
    plugin = Plugin(site, "[ -e hold ] && exec sleep 60")
    plugin.gives(token="first", expirationTimestamp=PAST)
    async with Client.connect(plugin.config) as client:
        hold = site.write("", "hold")
        with monkeypatch.context() as patch:
            patch.setattr(connection, "RENEWAL_TIMEOUT", 0.2)
            with pytest.raises(Unreachable, match="cannot renew the credentials: timed out"):
                await site.ask(client)
        hold.unlink()
        assert await site.ask(client)


async def test_files_are_read_again_and_one_caught_half_written_changes_nothing(site, monkeypatch):
    monkeypatch.setattr("gatekeeper.kube.credentials.REREAD", 0)
    site.write("first", "token")
    site.write("".join(site.authority.issue("first")), "pair")
    user = {"tokenFile": "token", "client-certificate": "pair", "client-key": "pair"}
    pair, seen = "".join(site.authority.issue("second")), []
    async with Client.connect(site.write(site.config(user))) as client:
        for token, pem in (("", pair), ("second", pair[:99]), ("second", pair)):
            site.write(token, "token")
            site.write(pem, "pair")
            seen.append(((await site.ask(client))["Authorization"], site.peer))
    assert seen == [("Bearer first", "first"), ("Bearer first", "first"), ("Bearer second", "second")]


def jwt(expires):
    return f"e30.{b64(json.dumps({'exp': expires})).rstrip('=')}.signature"


def issuer(site, basic=True, **config):
    """Serves an issuer. Returns a kubeconfig whose token has expired, and the refresh tokens that get spent."""
    spent = []

    async def discovery(_):
        return web.json_response({"token_endpoint": f"{site.url}/token"})

    async def token(request):
        form = await request.post()
        in_header = request.headers.get("Authorization") == f"Basic {b64('cli:secret')}"
        if not (in_header if basic else form.get("client_secret") == "secret"):
            raise web.HTTPUnauthorized
        spent.append(form["refresh_token"])
        return web.json_response({"id_token": jwt(2**33), "refresh_token": "next"})

    site.routes = {"/.well-known/openid-configuration": discovery, "/token": token}
    client = {"idp-issuer-url": site.url, "client-id": "cli", "client-secret": "secret"}
    config = client | {"id-token": jwt(1), "refresh-token": "once"} | config
    return site.write(site.config({"auth-provider": {"name": "oidc", "config": config}})), spent


@pytest.mark.parametrize("basic", [True, False])
async def test_an_oidc_token_is_refreshed_once_and_saved(site, basic):
    file, spent = issuer(site, basic, **{"idp-certificate-authority-data": b64(site.authority.pem)})
    expected = yaml.safe_load(file.read_text())
    expected["users"][0]["user"]["auth-provider"]["config"] |= {"id-token": jwt(2**33), "refresh-token": "next"}
    file.chmod(0o600)
    (link := site.directory / "link").symlink_to(file)
    await asyncio.gather(site.visit_with(link), site.visit_with(link))
    assert (site.headers["Authorization"], spent) == (f"Bearer {jwt(2**33)}", ["once"])
    assert (yaml.safe_load(file.read_text()), file.stat().st_mode & 0o777) == (expected, 0o600)


async def test_a_refresh_token_is_not_sent_to_an_issuer_that_cannot_be_verified(site):
    file, spent = issuer(site)
    with pytest.raises(ClusterError, match=r"cannot refresh the oidc id-token.*CERTIFICATE_VERIFY_FAILED"):
        await site.visit_with(file)
    assert spent == []
