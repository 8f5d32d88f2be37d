"""Each setting of a kubeconfig is followed as client-go follows it, or refused by name."""

import json
import os
import tempfile

import pytest
import typer
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from gatekeeper.cli.main import app
from gatekeeper.kube import connection
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ClusterError, Unreachable
from gatekeeper.kube.kubeconfig import Impersonation, User
from tests.kube.connecting.conftest import Authority, b64

PLUGIN = {"command": "true", "apiVersion": "client.authentication.k8s.io/v1"}


def listed(monkeypatch, *files):
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))


async def test_the_first_current_context_wins_and_missing_or_empty_files_are_skipped(site, monkeypatch):
    first, second = (site.write(site.config(name=name), name) for name in ("first", "second"))
    unset = site.write("current-context: ''\nusers: null\n", "unset")
    listed(monkeypatch, site.directory / "absent", "", site.write("", "empty"), unset, first, second, unset)
    assert (await site.visit_with())["Authorization"] == "Bearer first"
    assert (await site.visit_with(context="second"))["Authorization"] == "Bearer second"


async def test_the_first_entry_wins_whole_and_its_paths_start_from_its_own_file(site, monkeypatch):
    site.write("from-a-file\n", "users/token")
    users = site.write({"users": [{"name": "main", "user": {"tokenFile": "token"}}]}, "users/config")
    listed(monkeypatch, users, site.write(site.config({"token": "later", "as": "later"})))
    headers = await site.visit_with()
    assert (headers["Authorization"], headers.get("Impersonate-User")) == ("Bearer from-a-file", None)


async def test_the_flag_names_one_file_whatever_its_name(site):
    assert await site.visit_with(site.write(site.config(), f"arn{os.pathsep}aws"))


def test_each_flag_to_impersonate_replaces_only_its_own_setting():
    own = User(as_user="ann", as_groups=["a"])
    assert Impersonation("bob").over(own) == User(as_user="bob", as_groups=["a"])
    assert Impersonation(None, ["b"]).over(own) == User(as_user="ann", as_groups=["b"])
    with pytest.raises(ClusterError, match="--as-group needs --as"):
        Impersonation(None, ["b"]).over(User())


def test_every_command_that_takes_a_kubeconfig_can_impersonate():
    for name, command in typer.main.get_command(app).commands.items():
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert ("--kubeconfig" in flags) == ({"--as", "--as-group"} <= flags), name


async def test_impersonation_is_sent(site):
    extra = {"acme.com/project": ["x", "y"]}
    headers = await site.visit({"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra})
    assert [(name, value) for name, value in headers.items() if name.startswith("Impersonate-")] == [
        ("Impersonate-User", "zoë"),
        ("Impersonate-Uid", "7"),
        ("Impersonate-Group", "a"),
        ("Impersonate-Group", "b"),
        ("Impersonate-Extra-acme.com%2Fproject", "x"),
        ("Impersonate-Extra-acme.com%2Fproject", "y"),
    ]


@pytest.mark.parametrize(
    ("user", "sent"),
    [
        ({"token": "inline", "tokenFile": "token"}, "Bearer filed"),
        ({"token": "inline", "tokenFile": "absent"}, "Bearer inline"),
        ({"token": "", "tokenFile": "token"}, "Bearer filed"),
        ({"token": "inline", "exec": PLUGIN}, "Bearer inline"),
        ({"token": "inline", "auth-provider": {"name": "oidc"}}, "Bearer inline"),
        ({"username": "ann"}, f"Basic {b64('ann:')}"),
    ],
)
async def test_credentials_are_chosen_in_client_gos_order(site, user, sent):
    site.write("filed\n", "token")
    assert (await site.visit(user))["Authorization"] == sent


async def test_an_inline_key_is_presented_and_not_left_on_disk(site, monkeypatch):
    (scratch := site.directory / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    certificate, key = site.authority.issue("ann")
    await site.visit({"client-certificate-data": b64(certificate), "client-key-data": b64(key)})
    assert (site.peer, list(scratch.iterdir())) == ("ann", [])


async def test_no_credential_is_sent_without_tls(site):
    application = web.Application()
    application.router.add_get("/version", site.answer)
    async with TestServer(application) as plain:
        assert "Authorization" not in await site.visit(cluster={"server": f"http://127.0.0.1:{plain.port}"})


async def test_a_servers_path_is_kept_without_its_last_slash(site):
    await site.visit(cluster={"server": f"{site.url}/k8s/clusters/c-1/"})
    assert site.path == "/k8s/clusters/c-1/version"


async def test_compression_can_be_disabled(site):
    assert "gzip" in (await site.visit())["Accept-Encoding"]
    assert "gzip" not in (await site.visit(cluster={"disable-compression": True}))["Accept-Encoding"]


async def test_the_server_is_verified_unless_the_file_says_otherwise(site):
    assert await site.visit(cluster={"tls-server-name": "api.test"})
    assert await site.visit(cluster={"certificate-authority-data": None, "insecure-skip-tls-verify": True})
    for wrong in ({"tls-server-name": "other.test"}, {"certificate-authority-data": b64(Authority().pem)}):
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            await site.visit(cluster=wrong)


async def test_unknown_keys_are_ignored_at_every_level(site):
    answer = {"apiVersion": PLUGIN["apiVersion"], "status": {"token": "plugged"}}
    variable = {"name": "ANSWER", "value": json.dumps(answer), "note": "x"}
    plugin = PLUGIN | {"command": "printenv", "args": ["ANSWER"], "env": [variable], "timeout": 5}
    config = site.config({"exec": plugin, "token-file": "absent", 7: "x"}, {"api-version": "v1"})
    config["contexts"][0]["context"]["colour"] = "red"
    # Each is a known key in another place.
    config["contexts"][0]["user"] = config["users"][0]["cluster"] = "stray"
    assert (await site.visit_with(site.write(config | {"tool": {True: 1}})))["Authorization"] == "Bearer plugged"
    provider = {"name": "oidc", "version": 2}
    assert (await site.visit({"token": "t", "auth-provider": provider}))["Authorization"] == "Bearer t"


@pytest.mark.parametrize(
    ("user", "cluster", "named"),
    [
        ({"as-groups": ["a"]}, {}, "as-groups and as-user-extra need as"),
        ({"as": "two\nlines"}, {}, "Impersonate-User"),
        ({"token": "two\nlines"}, {}, "Authorization"),
        ({"token": "t", "username": "u"}, {}, "a token and a username"),
        ({"tokenFile": "absent"}, {}, "absent"),
        ({"auth-provider": {"name": "azure"}}, {}, "auth-provider azure"),
        ({"auth-provider": {"name": "oidc"}, "exec": PLUGIN}, {}, "exec and auth-provider"),
        ({"exec": PLUGIN | {"apiVersion": "client.authentication.k8s.io/v1alpha1"}}, {}, "v1alpha1"),
        ({"client-certificate-data": "AAAA"}, {}, "needs a client-key"),
        ({"client-certificate-data": "AAAA", "client-key-data": "AAAA"}, {}, "client-key is unusable"),
        ({}, {"proxy-url": "socks5://127.0.0.1:1"}, "proxy-url.*SOCKS"),
        ({}, {"insecure-skip-tls-verify": True}, "certificate-authority-data and insecure-skip-tls-verify"),
        ({}, {"insecure-skip-tls-verify": "false"}, "Expected `bool`.*insecure-skip-tls-verify"),
        ({}, {"certificate-authority": "ca.crt"}, "certificate-authority and certificate-authority-data"),
        ({}, {"server": "127.0.0.1:1"}, "server as https://"),
        ({}, {"certificate-authority-data": b64("no PEM")}, "certificate-authority, .* is unusable"),
    ],
)
async def test_what_cannot_be_followed_is_refused_by_name(site, user, cluster, named):
    with pytest.raises(ClusterError, match=f"cannot use the kubeconfig .*{named}"):
        await site.visit(user, cluster)
    assert site.headers is None


async def test_a_user_that_is_missing_or_given_twice_is_refused(site):
    config = site.config()
    for users, named in (([], "there is no user 'main'"), (config["users"] * 2, "user 'main' more than once")):
        with pytest.raises(ClusterError, match=named):
            await site.visit_with(site.write(config | {"users": users}))


async def test_an_entry_that_is_not_in_use_is_not_judged(site):
    config = site.config()
    config["users"].append({"name": "old", "user": {"auth-provider": {"name": "gcp"}}})
    assert await site.visit_with(site.write(config))


async def test_a_syntax_error_gives_the_line_and_not_the_token_on_it(site):
    with pytest.raises(ClusterError, match="line 3") as refusal:
        await site.visit_with(site.write("users:\n- user:\n    token: s3cret: x\n"))
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    "save",
    [
        lambda config: json.dumps(config, indent="\t").encode(),
        lambda config: yaml.safe_dump(config).replace("\n", "\r\n").encode("utf-16"),
        lambda config: yaml.safe_dump(config).encode("utf-8-sig"),
        lambda config: yaml.safe_dump(config).replace("'", "").encode() + b"---\n",
    ],
    ids=["tabs", "PowerShell", "byte order mark", "bare date"],
)
async def test_a_file_is_read_however_it_was_saved(site, save):
    (file := site.directory / "config").write_bytes(save(site.config(name="2024-01-01")))
    assert (await site.visit_with(file))["Authorization"] == "Bearer 2024-01-01"


async def test_a_pod_uses_its_service_account_unless_a_context_is_chosen(site, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(site.port))
    monkeypatch.setattr(connection, "SERVICE_ACCOUNT", site.directory / "pod")
    with pytest.raises(ClusterError, match="mount its token"):
        await site.visit_with()
    site.write("own", "pod/token"), site.write(site.authority.pem, "pod/ca.crt")
    site.write("home", "pod/namespace")
    # The chart's pods have a read-only file system.
    monkeypatch.setattr(tempfile, "tempdir", str(site.directory / "absent"))
    with pytest.raises(ClusterError, match="no kubeconfig"):
        await site.visit_with(context="production")
    site.write("kind: Config", ".kube/config")
    async with Client.connect() as client:
        assert ((await site.ask(client))["Authorization"], client.namespace, client.in_pod) == (
            "Bearer own",
            "home",
            True,
        )
    monkeypatch.setenv("POD_NAMESPACE", "told")
    async with Client.connect() as client:
        assert client.namespace == "told"
