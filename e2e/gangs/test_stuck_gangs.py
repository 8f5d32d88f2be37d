"""Gangs whose pods change owners, finish at different times or grow, with the real workload controllers."""

import json
import time

import pytest

from e2e.gangs.test_gangs import PARALLEL, cpus, member
from e2e.harness import controller_manager
from gatekeeper import names
from gatekeeper.sources.pods.pods import timestamp


def owned_by(obj):
    metadata = obj["metadata"]
    return [
        {key: obj[key] for key in ("apiVersion", "kind")}
        | {key: metadata[key] for key in ("name", "uid")}
        | {"controller": True}
    ]


async def test_a_statefulset_that_is_orphaned_and_made_again_replaces_a_pod(team, kubectl):
    queue = await team.queue("dev", max={"cpu": 3})
    gang = {"replicas": 3, "statefulset": PARALLEL, "queue": queue, "cpu": 1, "annotations": member(None, size=3)}
    await team.statefulset("db", **gang)
    await team.expect(released=3)
    await controller_manager.until_it_knows_every_pod(team.cluster)
    await kubectl("delete", "statefulset", "db", "-n", team.namespace, "--cascade=orphan")
    uid = (await team.statefulset("db", **gang))["metadata"]["uid"]

    async def adopted():
        pods = (await team.pods()).values()
        return all(pod["metadata"].get("ownerReferences", [{}])[0].get("uid") == uid for pod in pods)

    await team.cluster.until(adopted, "the pods to be adopted")
    before = (await team.get("Pod", "db-1"))["metadata"]["uid"]
    await team.delete("db-1", grace=0)

    async def replaced():
        return (await team.pods()).get("db-1", {"metadata": {"uid": before}})["metadata"]["uid"] != before

    await team.cluster.until(replaced, "the replacement")
    await team.expect(released=3, gated=0)


@pytest.mark.parametrize("new_leader", [False, True])
async def test_a_retry_runs_after_its_peers_have_succeeded(team, gatekeeper, cli, new_leader):
    queue = await team.queue("dev", max={"cpu": 3})
    gang = {"queue": queue, "cpu": 1, "annotations": member("train", size=3)}
    for name in "abc":
        await team.pod(name, **gang)
    await team.expect(released=3)
    await team.finish("a", "b")
    await team.finish("c", succeeded=False)
    await cpus(team, queue, used=0, reserved=0)
    await team.queue(queue, max={"cpu": 0})
    await team.pod("retry", **gang)
    if new_leader:
        await gatekeeper.restart()
    answer = json.loads((await cli("why", "retry", "-n", team.namespace, "-o", "json")).stdout)
    assert (answer["reason"], answer["limit"]["wanted"]) == ("ExceedsMax", "1")
    await team.queue(queue, max={"cpu": 1})
    await team.expect(released={"retry"})


async def test_two_named_jobs_run_their_short_last_wave_as_one_gang(team):
    queue = await team.queue("dev")
    for name in ("x", "y"):
        await team.job(name, parallelism=2, completions=3, queue=queue, annotations=member("train", size=4))
    first = (await team.expect(released=4))["released"]
    await team.queue(queue, mode="Hold")
    await team.finish(*first)
    await team.expect(released=0, gated=2)
    await team.queue(queue)
    await team.expect(released=2, gated=0)


async def test_copies_of_two_jobs_pods_under_one_service_are_two_gangs(team):
    queue = await team.queue("dev", max={"cpu": 3})
    await team.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "vc"}, "spec": {"clusterIP": "None"}})
    owners = owned_by(await team.get("Service", "vc"))
    for name in ("x1", "y1", "x2", "y2"):
        labels = {"batch.kubernetes.io/job-name": name[0], "batch.kubernetes.io/controller-uid": f"uid-{name[0]}"}
        pod = team.manifest(name, queue=queue, cpu=1, annotations=member(None, size=2), labels=labels)
        pod["metadata"]["ownerReferences"] = owners
        await team.cluster.create(pod)
    await team.expect(released={"x1", "x2"}, gated={"y1", "y2"})


async def test_a_running_helper_admits_no_gang(team):
    queue = await team.queue("dev", max={"cpu": 3})
    await team.pod("helper", queue=queue, cpu=1, annotations=member("workflow"))
    await team.expect(released=1)
    for name in ("s1", "s2", "s3"):
        await team.pod(name, queue=queue, cpu=1, annotations=member("workflow", size=3))
    await team.expect(released={"helper"}, gated=3)
    await team.finish("helper")
    await team.expect(released={"s1", "s2", "s3"})


async def test_a_head_that_is_replaced_again_and_again_does_not_keep_its_workers_quota(team):
    queue = await team.queue("dev", max={"cpu": 4}, gangTimeout="2s")
    gang = {"queue": queue, "cpu": 1, "annotations": member("ray", reserve="cpu=4")}
    for name in ("head0", "w1", "w2", "w3"):
        await team.pod(name, **gang)
    await team.expect(released=4)
    await team.delete("w1", "w2", "w3", grace=0)
    await team.pod("other", queue=queue, cpu=2)
    heads = iter(range(1000))

    async def replace_the_head():
        await team.pod(f"head{(turn := next(heads)) + 1}", **gang)
        released = (await team.expect(settle=0.2))["released"]
        await team.delete(f"head{turn}", grace=0)
        return "other" in released

    await team.cluster.until(replace_the_head, "the idle quota to come back")


async def test_a_deployment_that_is_recreated_too_large_is_not_released_in_part(team):
    queue = await team.queue("dev", max={"cpu": 6})
    await team.somewhere_to_run()
    web = {"queue": queue, "cpu": 1, "deployment": {"strategy": {"type": "Recreate"}}}
    await team.deployment("web", replicas=4, annotations=member(None, size=4), **web)
    await team.expect(running=4)
    await team.deployment("web", replicas=8, annotations=member(None, size=8), **web)
    gated = (await team.expect(released=0, gated=8))["gated"]
    await team.events(min(gated), "ExceedsMax")


async def test_a_half_released_gang_is_finished_first_after_an_outage_longer_than_its_timeout(team, gatekeeper):
    queue = await team.queue("dev", max={"cpu": 3}, mode="Hold")
    await team.pod("older", queue=queue, cpu=2)
    for name in "abc":
        await team.pod(name, queue=queue, cpu=1, annotations=member("train", size=3))
    await gatekeeper.stop()
    released = {"metadata": {"annotations": {names.ADMITTED_AT: timestamp(time.time() - 3600)}}}
    await team.cluster.patch("Pod", "a", released | {"spec": {"schedulingGates": None}}, team.namespace)
    await team.queue(queue, max={"cpu": 3}, wait=False)
    await gatekeeper.restart()
    await team.expect(released={"a", "b", "c"}, gated={"older"})


async def test_why_does_not_say_that_a_pod_fits_while_a_lost_members_share_is_kept(team, gatekeeper, cli):
    queue = await team.queue("dev", max={"cpu": 2})
    for name in "ab":
        await team.pod(name, queue=queue, cpu=1, annotations=member("train", size=2))
    await team.expect(released=2)
    await team.delete("b", grace=0)
    await cpus(team, queue, used=1, reserved=1)
    await team.pod("other", queue=queue, cpu=1)
    await team.events("other", "QuotaExceeded")
    answer = json.loads((await cli("why", "other", "-n", team.namespace, "-o", "json")).stdout)
    assert (answer["reason"], "fits" in answer["message"]) == ("QuotaExceeded", False)
