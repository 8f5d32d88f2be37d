"""Given the same files, the command line acts where kubectl does, and as the same user."""

import json
import os

import pytest

from gatekeeper.kube.client import Client

pytestmark = pytest.mark.sandbox

V1 = "client.authentication.k8s.io/v1"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
IMPERSONATION = {"as": "ann", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"acme.com/team": ["x", "y"]}}


@pytest.fixture
def admin(sandbox):
    return json.loads(sandbox.kubeconfig.read_text())["users"][0]["user"]


@pytest.fixture
def write(sandbox, tmp_path):
    def write(file, name, user, current=None):
        config = json.loads(sandbox.kubeconfig.read_text()) | {
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": "sandbox", "user": name}}],
            "current-context": name if current is None else current,
        }
        (tmp_path / file).write_text(json.dumps(config))
        return str(tmp_path / file)

    return write


@pytest.fixture
def whoami(kubectl, monkeypatch):
    """Who the API server takes us for, which must be who it takes kubectl for."""

    async def whoami(*files):
        monkeypatch.setenv("KUBECONFIG", listed := os.pathsep.join(files))
        theirs = json.loads((await kubectl("auth", "whoami", "-o", "json", kubeconfig=listed)).stdout)
        async with Client.connect() as client:
            ours = json.loads(await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", REVIEW))
        assert ours["status"] == theirs["status"]
        return ours["status"]["userInfo"]

    return whoami


async def test_files_are_merged_as_kubectl_merges_them(whoami, write, admin, tmp_path):
    unset = write("unset", "unused", admin, current="")
    first, second = write("first", "one", admin), write("second", "two", admin | {"as": "bob"})
    assert (await whoami(str(tmp_path / "absent"), unset, first, second))["username"] == "admin"
    assert (await whoami(second, first, unset))["username"] == "bob"
    assert (await whoami(first, write("same-names", "one", admin | {"as": "bob"})))["username"] == "admin"


async def test_impersonation_is_kubectls(whoami, write, admin):
    user = await whoami(write("config", "one", admin | IMPERSONATION))
    assert (user["username"], user["uid"], user["extra"]) == ("ann", "7", IMPERSONATION["as-user-extra"])


async def test_a_token_file_comes_before_a_token_and_a_token_before_a_plugin(whoami, write, admin, tmp_path):
    (tmp_path / "token").write_text(admin["token"] + "\n")
    assert (await whoami(write("config", "one", {"token": "stale", "tokenFile": "token"})))["username"] == "admin"
    failing = {"command": "false", "apiVersion": V1, "interactiveMode": "Never"}
    assert (await whoami(write("config", "one", admin | {"exec": failing})))["username"] == "admin"


async def test_a_plugin_is_told_what_kubectl_tells_it(whoami, write, admin, tmp_path):
    answer = json.dumps({"apiVersion": V1, "kind": "ExecCredential", "status": admin})
    (script := tmp_path / "login").write_text(
        f"""#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" | grep . >>"$1"\necho '{answer}'\n"""
    )
    script.chmod(0o700)
    plugin = {"command": "./login", "args": [str(tmp_path / "runs")], "apiVersion": V1, "interactiveMode": "Never"}
    await whoami(write("config", "one", {"exec": plugin | {"provideClusterInfo": True}}))
    theirs, *_, ours = map(json.loads, (tmp_path / "runs").read_text().splitlines())
    assert ours == theirs


async def test_release_names_the_context_before_it_asks_and_has_only_the_impersonated_rights(
    team, cli, sandbox, write, admin
):
    await team.pod("waiting", queue=await team.queue("dev", max={"pods": 0}))
    await team.expect(gated={"waiting"})
    files = os.pathsep.join([write("first", "staging", admin), write("second", "production", admin)])
    unasked = await cli("release", "--all", "-n", team.namespace, kubeconfig=files, check=False)
    assert f"1 gated pods in context staging ({sandbox.server})" in unasked.stderr
    as_ann = write("config", "one", admin | IMPERSONATION)
    denied = await cli("release", "--all", "--yes", "-n", team.namespace, kubeconfig=as_ann, check=False)
    assert (denied.returncode, 'User "ann" cannot' in denied.stderr) == (1, True)
    await team.expect(gated={"waiting"})
