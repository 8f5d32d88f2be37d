"""Flavors on the real API server and scheduler. Which flavor a pod gets is in tests/core."""

import json

import pytest

from e2e.harness.pods import condition
from gatekeeper import names

GPU, POOL = "nvidia.com/gpu", "example.com/pool"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TOLERATION = {"key": GPU, "operator": "Exists"}


def within(key, *values):
    return {"key": key, "operator": "In", "values": list(values)}


def requiring(*terms):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}}


def terms_of(pod):
    return pod["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]


async def gpu_flavors(team):
    return [await team.flavor(x, {POOL: x}, resources=[GPU], tolerations=[TOLERATION]) for x in ("l4", "h100")]


async def gpu_node(team, pool, **labels):
    name = await team.node(pool, labels={POOL: pool, **labels}, allocatable={GPU: 8})
    await team.cluster.patch("Node", name, {"spec": {"taints": [{"key": GPU, "effect": "NoSchedule"}]}})
    return name


def entries(*pairs):
    return [{"name": name, "max": {GPU: most}} for name, most in pairs]


async def given(team):
    """Each released pod's flavors, without the team's prefix."""
    annotations = {name: pod["metadata"]["annotations"] for name, pod in (await team.pods()).items()}
    released = {name: each for name, each in annotations.items() if names.ADMITTED_AT in each}
    return {name: each.get(names.FLAVOR, "").replace(team.prefix, "") for name, each in released.items()}


async def expect_used(team, queue, *amounts, resource=GPU):
    async def holds():
        flavors = (await team.status(queue)).get("flavors", ())
        assert [each["used"].get(resource, "0") for each in flavors] == list(map(str, amounts)), flavors
        return True

    await team.cluster.until(holds, f"the flavors' use to be {amounts}")


async def expect_invalid(team, queue, cause):
    async def holds():
        ready = condition(await team.get("QuotaQueue", queue), "Ready")
        assert (ready.get("status"), cause in ready.get("message", "")) == ("False", True), ready
        return True

    await team.cluster.until(holds, f"{queue} to be invalid")


async def test_pods_spill_to_the_next_flavor_and_run_only_there(gatekeeper, team, cli, kubectl):
    l4, h100 = await gpu_flavors(team)
    nodes = [await gpu_node(team, "l4"), await gpu_node(team, "h100"), await team.node("plain")]
    queue = await team.queue("ml", max={GPU: 5}, flavors=entries((l4, 1), (h100, 1)))
    for name in ("a", "b", "c"):
        await team.pod(name, queue=queue, gpu=1)
    await team.pod("cpu", queue=queue, cpu=1, annotations={names.FLAVOR: l4})
    await team.pod("picky", queue=queue, gpu=1, spec={"nodeSelector": {POOL: "t4"}})
    await team.expect(running=["a", "b", "cpu"], gated=["c", "picky"])
    pods = await team.pods()
    assert [pods[name]["spec"]["nodeName"] for name in ("a", "b", "cpu")] == nodes
    assert await given(team) == {"a": "l4", "b": "h100", "cpu": ""}
    assert "affinity" not in pods["cpu"]["spec"]
    assert [each["key"] for each in pods["a"]["spec"]["tolerations"]][-1:] == [GPU]

    await expect_used(team, queue, 1, 1)
    assert (
        await gatekeeper.metric("quota_gatekeeper_queue_flavor_used", queue=f"root.{queue}", flavor=h100, resource=GPU)
        == 1
    )
    assert await gatekeeper.metric("quota_gatekeeper_queue_used", queue=f"root.{queue}", resource=GPU) == 2
    header, row = (await kubectl("get", "qq", queue)).stdout.splitlines()
    assert [row[header.index(column)] for column in ("GPU-USED", "GPU-MAX")] == ["2", "5"]
    answer = json.loads((await cli("why", "c", "-n", team.namespace, "-o", "json")).stdout)
    assert (answer["reason"], list(answer["flavors"])) == ("QuotaExceeded", [l4, h100])
    assert (answer["limit"]["resource"], answer["limit"]["flavor"], len(answer["holders"])) == (GPU, l4, 1)
    await team.events("picky", "NoFlavor")

    await team.finish("b")
    await team.expect(running=["a", "c", "cpu"])
    assert (await given(team))["c"] == "h100"


async def test_under_any_a_pod_is_charged_in_each_flavor_until_it_has_a_node(team):
    l4, h100 = await gpu_flavors(team)
    await team.node("small", cpu=2)
    await team.node("large", cpu=64)
    flavors = entries((l4, 2), (h100, 2))
    queue = await team.queue("ml", flavors=flavors, flavorChoice="Any", preferNodesFittingLimits=True)
    linux = within("kubernetes.io/os", "linux")
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["other"]}]}
    await team.pod("free", queue=queue, gpu=1, cpu=1, limits={"cpu": 16})
    await team.pod("own", queue=queue, gpu=1, spec=requiring({"matchExpressions": [linux]}, {}, by_name))
    await team.pod("third", queue=queue, gpu=1)
    await team.expect(released=["free", "own"], gated=["third"])
    pods, either = await team.pods(), within(POOL, "l4", "h100")
    ordered = ({"matchExpressions": [within(POOL, pool)]} for pool in ("l4", "h100"))
    assert pods["free"]["spec"]["affinity"] == requiring(*ordered)["affinity"]
    assert terms_of(pods["own"]) == [
        {"matchExpressions": [linux, either]},
        {},
        {**by_name, "matchExpressions": [either]},
    ]

    await gpu_node(team, "h100")
    await team.expect(running=["free", "own"], gated=[])
    assert await given(team) == {"free": "l4,h100", "own": "l4,h100", "third": "l4"}
    await expect_used(team, queue, 1, 2)


@pytest.mark.sandbox
async def test_earlier_pods_count_once_where_flavors_overlap_also_for_a_new_leader(gatekeeper, team):
    await team.node("both", labels={POOL: "l4", "spot": "true"})
    queue = await team.queue("dev")
    await team.pod("earlier", queue=queue, cpu=1)
    await team.expect(running=["earlier"])
    spot, l4 = await team.flavor("spot", {"spot": "true"}), await team.flavor("l4", {POOL: "l4"})
    await team.queue(queue, flavors=[{"name": name, "max": {"cpu": 1}} for name in (spot, l4)])
    for name in ("second", "third"):
        await team.pod(name, queue=queue, cpu=1)
    await team.expect(running=["earlier", "second"], gated=["third"])
    assert await given(team) == {"earlier": "", "second": "l4"}

    await gatekeeper.restart()
    await team.expect(gated=["third"])
    await team.cluster.delete("QuotaFlavor", l4)
    await expect_invalid(team, queue, f"QuotaFlavor {l4} does not exist")
    await expect_used(team, queue, 1, 1, resource="cpu")
    await team.flavor("l4", {POOL: "l4"})
    await team.finish("earlier")
    await team.expect(running=["second", "third"])
    assert (await given(team))["third"] == "spot"


async def test_a_gang_takes_the_flavor_that_holds_all_of_it(team):
    l4, h100 = await gpu_flavors(team)
    queue = await team.queue("ml", flavors=entries((l4, 2), (h100, 4)), flavorChoice="Any")
    await team.job("train", parallelism=3, queue=queue, gpu=1, annotations={names.GANG_SIZE: "3"})
    await team.expect(released=3)
    assert list((await given(team)).values()) == ["h100"] * 3


#: Logs each request about one pod. Another's edit lands just before the first write to the pod `edited`.
_COUNTING = """
import logging
from gatekeeper.kube.client import Client, MERGE
request, edits = Client.request, [{"metadata": {"annotations": {"quota-gatekeeper.io/flavor": "other"}}, "spec": {
    "tolerations": [{"operator": "Exists"}, {"key": "theirs", "operator": "Exists"}],
    "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
        {"matchExpressions": [{"key": "theirs", "operator": "Exists"}]}]}}}}}]
async def counted(self, method, path, *arguments, **options):
    if "/pods/" in path:
        logging.getLogger("gatekeeper").warning(f"request: {method} {path.rpartition('/')[2]};")
        if path.endswith("/edited") and edits:
            await request(self, "PATCH", path, edits.pop(), content_type=MERGE)
    return await request(self, method, path, *arguments, **options)
Client.request = counted
"""


@pytest.mark.own_replicas
async def test_a_release_is_one_request_and_erases_no_edit_that_overtakes_it(gatekeeper, team):
    await gatekeeper.restart(prelude=_COUNTING)
    l4, _ = await gpu_flavors(team)
    queue = await team.queue("ml", flavors=[{"name": l4}])
    for name in ("plain", "edited"):
        await team.pod(name, queue=queue, gpu=1, spec={"tolerations": [{"operator": "Exists"}]})
    await team.expect(released=2)
    requests = [line.partition("request: ")[2].partition(";")[0] for line in gatekeeper.log().splitlines()]
    assert [each for each in requests if each.endswith("plain")] == ["PATCH plain"]
    assert [each for each in requests if each.endswith("edited")] == ["PATCH edited", "GET edited", "PATCH edited"]
    edited = await team.get("Pod", "edited")
    assert terms_of(edited) == [{"matchExpressions": [{"key": "theirs", "operator": "Exists"}, within(POOL, "l4")]}]
    assert [each.get("key") for each in edited["spec"]["tolerations"]] == [None, "theirs", GPU]
    assert await given(team) == {"plain": "l4", "edited": "l4"}


async def test_a_release_by_hand_holds_a_pod_to_its_first_candidate_and_leaves_no_wish(team, cli):
    l4, h100 = await gpu_flavors(team)
    queue = await team.queue("ml", flavors=entries((l4, 0), (h100, 0)), mode="Hold")
    await team.pod("first", queue=queue, gpu=1)
    await team.pod("wishful", queue=queue, gpu=1, annotations={names.FLAVOR: f"{h100},{l4}"})
    await team.pod("cpu", queue=queue, cpu=1, annotations={names.FLAVOR: h100})
    await cli("release", "--all", "--yes", "-n", team.namespace)
    assert await given(team) == {"first": "l4", "wishful": "h100", "cpu": ""}
    assert terms_of(await team.get("Pod", "wishful")) == [{"matchExpressions": [within(POOL, "h100")]}]
    await expect_used(team, queue, 1, 1)


async def test_observe_charges_a_pod_to_its_nodes_flavor_and_steers_none(team, cli, kubectl):
    l4, h100 = await gpu_flavors(team)
    await gpu_node(team, "h100")
    queue = await team.queue("ml", flavors=entries((l4, 0), (h100, 0)), mode="Observe")
    await team.pod("p", queue=queue, gpu=1, annotations={names.FLAVOR: l4}, spec={"tolerations": [TOLERATION]})
    await team.expect(running=["p"])
    assert await given(team) == {"p": ""}
    await expect_used(team, queue, 0, 1)
    await team.events("p", "WouldWait")
    (entry,) = json.loads((await cli("pods", "-n", team.namespace, "-o", "json")).stdout)["holding"]
    assert entry["flavors"] == [h100]

    # With no max of its own, the queue shows its flavors' sum.
    await team.queue(queue, flavors=entries((l4, 3), (h100, 4)))
    header, row = (await kubectl("get", "qq", queue)).stdout.splitlines()
    assert [row[header.index(column)] for column in ("GPU-USED", "GPU-MAX")] == ["1", "7"]
