"""A gang's way to its nodes. There is no autoscaler: where one would speak, the test writes its words."""

import asyncio
import json

import pytest

from e2e.commands.test_answers import asking, tenant
from e2e.harness.definitions import definition
from e2e.harness.jobs import job_event, run_to_its_end, until_held
from e2e.harness.landing import (
    ATOMIC,
    POOL,
    ZONE,
    gang,
    queue_of,
    refuse,
    until_nothing_is_left,
    until_placed,
    was_left_alone,
)
from e2e.harness.pods import condition, container, template
from e2e.harness.timings import shortened
from gatekeeper import names
from gatekeeper.kube import provisioning
from gatekeeper.kube.errors import ApiError
from gatekeeper.sandbox.cluster import Cluster

REQUEST = "ProvisioningRequest"
QUICK = shortened(supply_every=0.5, provisions_linger=1, discovery_interval=0.5)


async def add_nodes(team, label, **counts):
    for value, count in counts.items():
        for index in range(count):
            await team.node(f"{value}-{index}", labels={label: value})


@pytest.mark.main
async def test_a_gang_with_half_of_its_nodes_moves_and_the_next_gang_does_not_try_them(team):
    await add_nodes(team, POOL, scarce=2, roomy=4)
    queue = await queue_of(team, {"scarce": {}, "roomy": {}}, gangTimeout="2s")
    await gang(team, "first", queue)
    await until_placed(team, "first", POOL, "roomy " * 4)
    told = (await job_event(team, "first", "GangLetGo"))["message"]
    assert f"only 2 of its 4 pods had nodes in flavor {team.prefix}scarce" in told
    await run_to_its_end(team, "first", 4)

    await team.cluster.patch("QuotaQueue", queue, {"spec": {"gangTimeout": "5m"}})
    await gang(team, "second", queue)
    await until_placed(team, "second", POOL, "roomy " * 4)
    assert await was_left_alone(team, "second")


@pytest.mark.own_replicas
async def test_everyone_is_told_of_an_unplaced_gang_which_backs_off_if_it_has_nowhere_to_go(team, gatekeeper, cli):
    await gatekeeper.restart(prelude=QUICK)
    await add_nodes(team, POOL, scarce=2)
    await gang(team, "train", queue := await queue_of(team, {"scarce": {}}))
    await until_placed(team, "train", POOL, "- - scarce scarce")
    pod = await refuse(team, "train")

    admin, user = asking(cli, team), asking(cli, team, kubeconfig=await tenant(team))
    of_pod, of_job, of_tenant, table, doctor = await asyncio.gather(
        admin("why", pod),
        cli("why", "job/train", "-n", team.namespace),
        user("why", "job/train"),
        cli("pods", "-n", team.namespace),
        cli("doctor", "-o", "json", check=False),
    )
    (finding,) = (each for each in json.loads(doctor.stdout)["findings"] if each["check"] == "gangs")
    assert (finding["status"], of_pod["gang"]["letsGo"], of_tenant["missingRights"]) == ("warning", True, [])
    assert "2 of 4 pods have nodes" in of_job.stdout
    assert "2/4 have nodes" in table.stdout
    event = (await job_event(team, "train", "GangUnplaced"))["message"]
    for said in (of_pod["message"], of_job.stdout, of_tenant["message"], table.stdout, str(finding), event):
        for words in ("2 of the gang's 4 pods have nodes", "2 Insufficient cpu", "karpenter says: All instance types"):
            assert words in " ".join(said.split())

    async def idle(resource):
        labels = {"queue": f"root.{queue}", "flavor": f"{team.prefix}scarce", "resource": resource}
        return await gatekeeper.metric("quota_gatekeeper_idle_seconds_total", **labels)

    assert await idle("cpu") > 0
    assert await gatekeeper.metric("quota_gatekeeper_unplaced_gangs") == 1

    await team.cluster.patch("QuotaQueue", queue, {"spec": {"gangTimeout": "1s"}})
    await until_held(team, "train")
    await job_event(team, "train", "BackingOff")
    for answer in await asyncio.gather(admin("why", "job/train"), user("why", "job/train")):
        assert (answer["reason"], "wait 60 s" in answer["message"]) == ("BackingOff", True)
    assert await idle("cpu") == await idle("cpu")
    assert not (await team.get("Job", "train"))["status"].get("failed")


@pytest.mark.parametrize("by", ["setting", "annotation"])
async def test_a_gang_goes_to_the_zone_that_has_room_for_all_of_it(team, by):
    await add_nodes(team, ZONE, a=3, b=4)
    queue = await team.queue("q", **{"gangTopology": ZONE} if by == "setting" else {})
    await gang(team, "train", queue, annotations={names.GANG_TOPOLOGY: ZONE} if by == "annotation" else {})
    await until_placed(team, "train", ZONE, "b b b b")
    assert await was_left_alone(team, "train")


async def test_with_no_nodes_one_member_goes_first_and_the_others_follow_it(team, cli):
    await gang(team, "train", await team.queue("q", gangTopology=ZONE, waitingJobs="Suspend"))
    await until_placed(team, "train", ZONE, "- gated gated gated")
    await job_event(team, "train", "Placing")
    answer = await asking(cli, team)("why", "job/train")
    assert (answer["reason"], answer["gang"]["placed"], answer["gang"]["needed"]) == ("Placing", 0, 4)
    await add_nodes(team, ZONE, b=1)
    await until_placed(team, "train", ZONE, "- - - b")
    await add_nodes(team, ZONE, a=3)
    await team.expect(running=1)


async def serve_requests(team):
    await team.apply(definition(provisioning.GROUP, REQUEST, "provisioningrequests", "v1", "Namespaced"))
    await team.may_provision()


async def the_request(team, job):
    async def found():
        requests = await team.cluster.list(REQUEST, team.namespace)
        return next((each for each in requests if each["metadata"]["ownerReferences"][0]["name"] == job), None)

    return await team.cluster.until(found, f"the request of {job}")


async def answer(team, request, kind, message=""):
    status = {"conditions": [{"type": kind, "status": "True", "message": message}]}
    await team.cluster.patch(REQUEST, request["metadata"]["name"], {"status": status}, team.namespace)


@pytest.mark.own_replicas
async def test_a_request_is_consumed_or_fails_or_loses_its_workload_and_nothing_is_left(team, gatekeeper, cli):
    await serve_requests(team)
    await gatekeeper.restart(prelude=QUICK)
    await add_nodes(team, POOL, plain=2)
    asks = {"provisioning": ATOMIC, "tolerations": [{"key": "queued", "operator": "Exists"}]}
    queue = await queue_of(team, {"asks": asks, "plain": {}})
    for name in ("met", "fails"):
        await gang(team, name, queue, size=2)
    # The API server must also take the template of a pod that asks for more.
    main = container(gpu=1, memory="1Gi", ports=[{"name": "peers", "containerPort": 80, "hostPort": 80}])
    await gang(team, "deleted", queue, 2, {names.GANG_TOPOLOGY: ZONE}, node="one", spec={"containers": [main]})
    met, fails, _ = [await the_request(team, name) for name in ("met", "fails", "deleted")]
    ((pod_set,), class_name) = met["spec"]["podSets"], met["spec"]["provisioningClassName"]
    spec = (await team.get("PodTemplate", pod_set["podTemplateRef"]["name"]))["template"]["spec"]
    assert (pod_set["count"], class_name) == (2, ATOMIC["className"])
    assert (spec["containers"][0]["resources"]["requests"], "asks" in str(spec["affinity"])) == ({"cpu": "7"}, True)
    await job_event(team, "met", "Provisioning")
    ask = asking(cli, team)
    why, listed = await asyncio.gather(ask("why", "job/met"), ask("pods", queue))
    assert (why["reason"], met["metadata"]["name"] in why["message"]) == ("Provisioning", True)
    assert {each["reason"] for each in listed["waiting"]} == {"Provisioning"}
    await team.expect(gated=6, settle=0)

    await team.cluster.delete("Job", "deleted", team.namespace)
    await answer(team, fails, "Failed", "Out of stock")
    await until_placed(team, "fails", POOL, "plain plain")
    await answer(team, met, "Provisioned")
    await add_nodes(team, POOL, asks=2)
    await until_placed(team, "met", POOL, "asks asks")
    for name, pod in (await team.pods("app!=deleted")).items():
        consumed = [pod["metadata"]["annotations"].get(key) for key in (provisioning.CONSUME, provisioning.CLASS)]
        assert consumed == ([met["metadata"]["name"], class_name] if name.startswith("met") else [None, None])
    await until_nothing_is_left(team)


def dying_after(step):
    """A prelude for a replica that ends as soon as it has made one call of that function."""
    return f"""{QUICK}
import os, gatekeeper.kube.provisioning as writes
async def dying(*arguments, write=writes.{step}):
    await write(*arguments)
    os._exit(1)
writes.{step} = dying"""


@pytest.mark.own_replicas
@pytest.mark.slow
async def test_a_crash_between_two_steps_leaves_no_gang_stuck_and_nothing_behind(team, gatekeeper):
    async def count(kind):
        return len(await team.cluster.list(kind, team.namespace))

    await serve_requests(team)
    await add_nodes(team, POOL, asks=2)
    replica = await gatekeeper.restart(prelude=dying_after("create"))
    await gang(team, "train", await queue_of(team, {"asks": {"provisioning": ATOMIC}}, waitingJobs="Suspend"), size=2)
    await team.cluster.until(lambda: not replica.process.running, "the first crash")
    assert (await count("PodTemplate"), await count(REQUEST)) == (1, 0)

    await gatekeeper.restart(prelude=QUICK)
    request = await the_request(team, "train")
    await gatekeeper.stop()
    await answer(team, request, "Provisioned")
    replica = await gatekeeper.start(prelude=dying_after("delete"), wait=False)
    await until_placed(team, "train", POOL, "asks asks")
    await team.cluster.until(lambda: not replica.process.running, "the second crash")
    assert (await count("PodTemplate"), await count(REQUEST)) == (1, 0)

    await gatekeeper.restart(prelude=QUICK)
    await until_nothing_is_left(team)
    await run_to_its_end(team, "train", 2)


@pytest.mark.own_replicas
async def test_without_the_api_the_flavor_and_the_queue_warn_and_gangs_are_released(team, gatekeeper, cli):
    async def warnings_are(reason):
        objects = await team.get("QuotaFlavor", f"{team.prefix}asks"), await team.get("QuotaQueue", queue)
        return [condition(each, "Warning").get("reason") for each in objects] == [reason] * 2

    gatekeeper.tolerate("cannot list resource .*(podtemplates|provisioningrequests)")
    await gatekeeper.restart(prelude=QUICK)
    await gang(team, "train", queue := await queue_of(team, {"asks": {"provisioning": ATOMIC}}))
    await team.expect(released=4, settle=0)
    await team.cluster.until(lambda: warnings_are("ProvisioningUnavailable"), "the warnings")
    found = (await cli("doctor", "-o", "json", check=False)).stdout
    assert ("asks for provisioning, but" in found, "does not serve ProvisioningRequest" in found) == (True, True)
    await serve_requests(team)
    await team.cluster.until(lambda: warnings_are(None), "the warnings to go")


async def test_the_controller_may_create_and_delete_only_objects_with_its_label(team):
    await serve_requests(team)
    bodies = {
        "PodTemplate": {"apiVersion": "v1", "template": template()},
        REQUEST: {"apiVersion": f"{provisioning.GROUP}/v1"},
    }

    def body(kind, name, labels=None):
        return {"kind": kind, "metadata": {"name": name, "namespace": team.namespace, "labels": labels}, **bodies[kind]}

    async def is_refused(write):
        try:
            await write
        except ApiError as error:
            return "only create and delete its own" in str(error)

    async with Cluster.connect(await team.cluster.kubeconfig_for(names.PRODUCT, names.PRODUCT)) as controller:
        for kind in bodies:
            theirs = body(kind, "theirs")
            await team.cluster.until(lambda it=theirs: is_refused(controller.create(it, dry_run=True)), "the policy")
            await team.cluster.create(theirs)
            assert await is_refused(controller.delete(kind, "theirs", team.namespace))
            await controller.create(body(kind, "ours", {names.PROVISION: "ours"}))
            await controller.delete(kind, "ours", team.namespace)
