"""DRA devices, on the real claim controller and scheduler. The tests publish ResourceSlices as a driver would."""

import json

import pytest
import yaml

from e2e.faults.proxy import Proxy, refuse
from e2e.gangs.test_recipes import EXAMPLES
from e2e.harness.pods import condition
from gatekeeper import names
from tests.sources.pipeline.claims import (
    API,
    claim,
    claim_template,
    device_class,
    devices,
    exactly,
    first_available,
    from_template,
    naming,
)


@pytest.fixture
async def has_dra(cluster):
    return b'"resource.k8s.io/v1"' in await cluster.client.request("GET", "/apis")


@pytest.fixture
async def gpu(has_dra, team):
    """The name of a DeviceClass, of which a node has six devices. It is also the extended resource `NAME/gpu`."""
    if not has_dra:
        pytest.skip(f"needs {API}")
    name, node = f"{team.namespace}.example.com", await team.node(cpu=100)
    selectors = [{"cel": {"expression": f"device.driver == '{name}'"}}]
    await team.apply(device_class(name, selectors=selectors, extendedResourceName=f"{name}/gpu"))
    spec = {
        "driver": name,
        "nodeName": node,
        "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": f"gpu-{index}"} for index in range(6)],
    }
    await team.apply({"apiVersion": API, "kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec})
    return name


async def until_used(team, queue, resource, amount):
    async def shown():
        used = (await team.status(queue))["used"]
        assert used.get(resource) == str(amount), used
        return True

    await team.cluster.until(shown, "the queue's status")


async def until_warned(team, queue, words):
    async def shown():
        return words in condition(await team.get("QuotaQueue", queue), "Warning").get("message", "")

    await team.cluster.until(shown, f"a warning of {words!r}")


async def test_pods_wait_for_their_claims_and_then_for_devices_and_every_view_says_so(team, gatekeeper, gpu, cli):
    queue, name = await team.queue("q", max={devices(gpu): 4}), devices(gpu)
    await team.job("train", parallelism=3, queue=queue, spec=from_template("two"))
    first = min((await team.expect(gated=3))["gated"])
    await team.events(first, "ClaimNotFound")
    await team.apply(claim_template("two", exactly(2, gpu)))
    seen = await team.expect(running=2, gated=1)

    await until_used(team, queue, name, 4)
    assert await gatekeeper.metric("quota_gatekeeper_queue_used", queue=f"root.{queue}", resource=name) == 4
    why = await cli("why", "-n", team.namespace, *seen["gated"], "-o", "json")
    assert f"short of {name} for this pod: wanted 2, free 0, max 4" in json.loads(why.stdout)["message"]
    shown = json.loads((await cli("queues", "-o", "json")).stdout)["queues"]
    assert next(each for each in shown if each["name"] == f"root.{queue}")["used"][name] == "4"

    await team.finish(min(seen["running"]))
    await team.expect(running=2, gated=0)


async def test_a_claim_is_charged_at_its_worst_until_the_scheduler_has_allocated_it(team, gpu):
    queue = await team.queue("q", max={devices(gpu): 32})
    await team.apply(claim("most", first_available((30, gpu), (2, gpu))))
    await team.apply(claim("one", exactly(1, gpu)))
    await team.apply(claim("three", exactly(3, gpu)))
    await team.pod("first", queue=queue, spec=naming("most"), node="nowhere")
    await team.expect(released={"first"})
    await team.pod("large", queue=queue, spec=naming("three"))
    await team.pod("small", queue=queue, spec=naming("one"))
    await team.pod("sharing", queue=queue, spec=naming("one"))
    await team.expect(running={"small", "sharing"}, gated={"large"})
    await until_used(team, queue, devices(gpu), 31)
    # It shares the claim, and has a node to run on.
    await team.pod("second", queue=queue, spec=naming("most"))
    await team.expect(running={"small", "sharing", "second", "large"})
    await until_used(team, queue, devices(gpu), 6)


async def test_an_extended_resource_and_its_class_are_one_quota_and_the_schedulers_claim_adds_nothing(team, gpu):
    extended = f"{gpu}/gpu"
    queue = await team.queue("q", max={extended: 4})
    await team.apply(claim_template("two", exactly(2, gpu)))
    await team.pod("claiming", queue=queue, spec=from_template("two"))
    await team.pod("requesting", queue=queue, limits={extended: 1})
    await team.expect(running=2)
    assert (await team.get("Pod", "requesting"))["status"]["extendedResourceClaimStatus"]["resourceClaimName"]
    await team.pod("last", queue=queue, limits={extended: 1})
    await team.pod("over", queue=queue, limits={f"deviceclass.resource.kubernetes.io/{gpu}": 1})
    await team.expect(running=3, gated={"over"})
    await until_used(team, queue, devices(gpu), 4)


async def test_an_ordered_gang_reserves_the_devices_of_pods_that_do_not_exist_yet(team, gpu):
    queue = await team.queue("q", max={devices(gpu): 5})
    await team.apply(claim_template("two", exactly(2, gpu)))
    await team.statefulset("set", replicas=3, queue=queue, annotations={names.GANG: "auto"}, spec=from_template("two"))
    assert "6" in (await team.events("set-0", "ExceedsMax"))[0]["message"]
    await team.queue(queue, max={devices(gpu): 6})
    await team.expect(running=3)


async def test_observe_reports_the_devices_that_a_pod_would_have_waited_for(team, gpu):
    queue = await team.queue("q", max={devices(gpu): 3}, mode="Observe")
    await team.apply(claim_template("two", exactly(2, gpu)))
    for count, name in enumerate(("within", "past"), 1):
        await team.pod(name, queue=queue, spec=from_template("two"))
        await team.expect(running=count)
    assert f"short of {devices(gpu)}" in (await team.events("past", "WouldWait"))[0]["message"]
    assert "WouldWait" not in [event["reason"] for event in await team.events("within")]


async def test_a_new_leader_releases_nothing_into_a_device_limit_until_it_has_the_claims(
    team, gatekeeper, gpu, sandbox
):
    extended = f"{gpu}/gpu"
    queue = await team.queue("q", max={extended: 4})
    for name, count in (("held", 3), ("lost", 1)):
        await team.apply(claim(name, exactly(count, gpu)))
        await team.pod(name, queue=queue, spec=naming(name), node="nowhere" if name == "lost" else None)
    await team.expect(released=2, running={"held"})
    await team.cluster.delete("ResourceClaim", "lost", team.namespace)
    await team.pod("one", queue=queue, limits={extended: 1})
    await team.pod("two", queue=queue, limits={extended: 2})
    await team.expect(gated={"one", "two"})

    async with Proxy.open(sandbox) as proxy:
        with proxy.fault(lambda request: request.path.endswith("/resourceclaims"), refuse(500)):
            prelude = "import gatekeeper.sources.sync.mirror as m; m.DISCOVERY_INTERVAL = 0.5"
            await gatekeeper.restart(server=proxy.url, prelude=prelude)
            await team.pod("cpu", queue=queue, cpu=1)
            await team.expect(released={"held", "lost", "cpu"})
            await team.events("one", "ClaimNotFound")
        await team.expect(gated={"two"})
        await until_warned(team, queue, "ResourceClaim is missing")
        await gatekeeper.stop()


async def test_without_the_rights_only_a_queue_that_names_a_class_holds_pods_with_claims(team, gatekeeper, gpu):
    objects = list(yaml.safe_load_all((EXAMPLES.parent / "install.yaml").read_text()))
    for each in objects:
        if each and each["kind"] == "ClusterRole" and "rules" in each:
            each["rules"] = [rule for rule in each["rules"] if rule.get("apiGroups") != ["resource.k8s.io"]]
    await gatekeeper.install(yaml.safe_dump_all(objects))
    gatekeeper.tolerate("resource.k8s.io")
    await gatekeeper.restart()
    old, new = await team.queue("old", max={f"{gpu}/gpu": 1}), await team.queue("new", max={devices(gpu): 4})
    await team.apply(claim("two", exactly(2, gpu)))
    await team.pod("old", queue=old, spec=naming("two"))
    await team.pod("new", queue=new, spec=naming("two"))
    await team.expect(running={"old"}, gated={"new"})
    await until_warned(team, new, "may not list and watch")


async def test_the_example_releases_two_pods_of_three(team, gpu):
    text = (EXAMPLES / "devices.yaml").read_text().replace("gpu.nvidia.com", gpu).replace("research", team.prefix + "q")
    for obj in yaml.safe_load_all(text):
        await team.apply(obj)
    await team.expect(running=2, gated=1)


async def test_a_cluster_without_the_api_works_as_before(has_dra, team):
    if has_dra:
        pytest.skip(f"needs a cluster without {API}")
    queue = await team.queue("q", max={"nvidia.com/gpu": 1, devices(): 0})
    await team.pod("first", queue=queue, gpu=1, spec=naming("none"))
    await team.expect(released={"first"})
    await team.pod("second", queue=queue, gpu=1)
    await team.events("second", "QuotaExceeded")
    await until_warned(team, queue, f"does not serve {API}")
