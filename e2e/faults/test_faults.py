"""The promises hold when the API server, or the way to it, misbehaves."""

import asyncio
import json
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest

from e2e.faults import proxy as wire
from e2e.faults.proxy import Proxy
from gatekeeper.kube import watch as watch_module
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError
from gatekeeper.kube.watch import Watch
from gatekeeper.kube.wire import Object
from gatekeeper.sandbox.waiting import in_background, until
from gatekeeper.sources.feeds import Store

pytestmark = pytest.mark.sandbox


@pytest.fixture
async def proxy(sandbox):
    async with Proxy.open(sandbox) as proxy:
        yield proxy


async def forbid_releases(team, label):
    """Someone else's policy, under which the pods with this label may not be updated."""
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": team.namespace}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    constraints = {"resourceRules": [rule], "objectSelector": {"matchLabels": label}}
    validations = [{"expression": "false", "message": "frozen by the auditors"}]
    policy = {"matchConstraints": constraints, "validations": validations}
    binding = {"policyName": team.namespace, "validationActions": ["Deny"]}
    await team.apply(kind | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    await team.apply(kind | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
    await team.pod("canary", labels=label)

    async def in_force():
        try:
            await team.cluster.patch("Pod", "canary", {"metadata": {"annotations": {"a": "b"}}}, team.namespace)
        except ApiError as error:
            return "auditors" in str(error)

    await until(in_force, "the policy")
    await team.delete("canary", grace=0)


@pytest.mark.own_replicas
async def test_a_release_refused_for_good_blocks_nobody_is_not_hammered_and_is_explained(team, gatekeeper, proxy):
    await gatekeeper.restart(server=proxy.url)
    queue = await team.queue("dev", max={"cpu": 1}, backfillFor="0s")
    await forbid_releases(team, label := {"frozen": team.namespace})
    with proxy.fault(lambda request: wire.is_release(request) and "refused" in request.path, wire.pass_on) as tries:
        await team.pod("refused", queue=queue, cpu=1, labels=label)
        await team.pod("next", queue=queue, cpu=1)
        await team.expect(released={"next"}, gated={"refused"})
        [event] = await team.events("refused", "ReleaseRefused")
        assert "frozen by the auditors" in event["message"]

        await team.delete("next", grace=0)
        await team.cluster.delete("ValidatingAdmissionPolicyBinding", team.namespace)
        await team.expect(released={"refused"}, timeout=60)
    assert min(later - earlier for earlier, later in pairwise(tries.hits)) > 4


@pytest.mark.own_replicas
async def test_a_release_that_was_applied_unanswered_keeps_its_charge_through_a_later_refusal(team, gatekeeper, proxy):
    await gatekeeper.restart(server=proxy.url)
    queue = await team.queue("dev", max={"cpu": 1})

    def of_first(request):
        return wire.is_release(request) and request.path.endswith("/first")

    async def blind(request, forward):
        """From here on, the watch cannot tell the leader what became of its write."""
        await team.pod("second", queue=queue, cpu=1)
        await asyncio.sleep(0.3)
        for stream in proxy.watches(wire.is_pod_watch):
            stream.stall()
        return await wire.applied_then(wire.hang_up)(request, forward)

    with (
        proxy.fault(of_first, blind, 1),
        proxy.fault(of_first, wire.refuse(403)),
        proxy.fault(lambda request: request.path.endswith("/pods/first"), wire.pass_on) as reads,
    ):
        await team.pod("first", queue=queue, cpu=1)
        await until(lambda: reads.hits, "the leader to ask what became of the pod")
        await team.expect(released={"first"}, gated={"second"}, settle=1)


@pytest.mark.own_replicas
async def test_a_throttled_release_waits_as_long_as_it_is_told(team, gatekeeper, proxy):
    await gatekeeper.restart(server=proxy.url)
    queue = await team.queue("dev")
    with (
        proxy.fault(wire.is_release, wire.refuse(429, 2), 1) as first,
        proxy.fault(wire.is_release, wire.pass_on) as then,
    ):
        await team.pod("p", queue=queue)
        await team.expect(released={"p"})
    assert then.hits[0] - first.hits[0] > 1.9


@asynccontextmanager
async def watching_pods(team, proxy, sandbox):
    """Yields the names that the product's watch, through the proxy, holds to exist."""
    config = json.loads(sandbox.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = proxy.url
    (file := sandbox.directory / f"{team.namespace}.kubeconfig").write_text(json.dumps(config))
    store = Store(lambda pod: None, lambda name: None)
    async with Client.connect(file) as client:
        watch = Watch(client, f"/api/v1/namespaces/{team.namespace}/pods", Object, store)
        async with in_background(watch.run()):
            await until(proxy.watches, "the watch to open")
            yield store.values.keys()


async def test_a_watch_that_goes_silent_is_replaced(plain_team, proxy, sandbox, monkeypatch):
    monkeypatch.setattr(watch_module, "WATCH_SECONDS", (2, 2))
    monkeypatch.setattr(watch_module, "SILENCE_GRACE", 0.5)
    async with watching_pods(plain_team, proxy, sandbox) as known:
        [stream] = await until(proxy.watches, "an open watch")
        stream.stall()
        await plain_team.pod("unheard")
        await until(lambda: "unheard" in known, "the pod to be seen")


async def test_the_list_after_a_410_finds_the_deletions_that_were_missed(plain_team, proxy, sandbox):
    for name in ("stays", "goes"):
        await plain_team.pod(name)
    async with watching_pods(plain_team, proxy, sandbox) as known:
        [stream] = proxy.watches()
        stream.stall()
        await plain_team.delete("goes", grace=0)
        assert known == {"stays", "goes"}
        with proxy.fault(wire.is_watch, wire.expire, 1), proxy.fault(wire.is_pod_list, wire.pass_on) as lists:
            stream.cut()
            await until(lambda: known == {"stays"}, "the deletion to be found")
        assert len(lists.hits) == 1


@pytest.mark.own_replicas
async def test_a_pod_deleted_between_its_namespaces_list_and_a_relist_is_not_charged(team, gatekeeper, proxy):
    await gatekeeper.restart(server=proxy.url)
    queue = await team.queue("dev", max={"pods": 1})
    # With no scheduler, so that the watch has nothing more to say of it.
    await team.pod("older-than-the-label", spec={"schedulerName": "none"})
    listed, answer = asyncio.Event(), asyncio.Event()

    async def answer_late(request, forward):
        response = await forward()
        listed.set()
        await answer.wait()
        return response

    with proxy.fault(lambda request: wire.is_pod_list(request) and team.namespace in request.path, answer_late, 1):
        await team.default_queue(queue)
        await listed.wait()
        [stream] = await until(lambda: proxy.watches(wire.is_pod_watch), "an open watch")
        stream.stall()
        await team.delete("older-than-the-label", grace=0)
        with proxy.fault(wire.is_pod_watch, wire.expire, 1) as expired:
            stream.cut()
            await until(lambda: expired.hits, "the watch to expire")
        # Long enough for a relist that does not wait its turn.
        await asyncio.sleep(2)
        answer.set()
    await team.pod("next")
    await team.expect(released={"next"})


async def test_a_throttled_watch_waits_as_long_as_it_is_told(plain_team, proxy, sandbox):
    async with watching_pods(plain_team, proxy, sandbox):
        with proxy.fault(wire.is_watch, wire.refuse(429, 1)) as tries:
            proxy.watches()[0].cut()
            await until(lambda: len(tries.hits) > 1, "a second try")
    assert tries.hits[1] - tries.hits[0] > 0.9


@pytest.mark.parametrize("source", ["tokenFile", "exec"])
@pytest.mark.parametrize("when", ["periodically", "after a 401"])
async def test_a_new_token_is_taken_up(sandbox, tmp_path, monkeypatch, source, when):
    config, file = json.loads(sandbox.kubeconfig.read_text()), tmp_path / "token"
    admin, version = config["users"][0]["user"]["token"], "client.authentication.k8s.io/v1"
    other = json.loads((await sandbox.cluster.kubeconfig_for("default", "default")).read_text())["users"][0]["user"]
    plugin = {"apiVersion": version, "command": "cat", "args": [str(file)]}
    config["users"][0]["user"] = {source: plugin if source == "exec" else str(file)}
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setattr("gatekeeper.kube.credentials.REREAD", 0.2 if when == "periodically" else 3600)

    def provide(token):
        credential = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
        if when == "periodically":
            credential["status"]["expirationTimestamp"] = "2000-01-01T00:00:00Z"
        file.write_text(json.dumps(credential) if source == "exec" else f"{token}\n")

    provide(other["token"] if when == "periodically" else "expired")
    async with Client.connect(tmp_path / "config") as client:
        with pytest.raises(ApiError) as refusal:
            await client.request("GET", "/api/v1/nodes")
        assert refusal.value.status == (403 if when == "periodically" else 401)
        provide(admin)
        await until(lambda: client.request("GET", "/api/v1/nodes"), "the new token to be used")
