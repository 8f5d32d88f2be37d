"""Gangs and replicas as victims, with pods that are slow to stop, real budgets, and leaders that end."""

import asyncio
import itertools
import signal
import sys

import pytest

from e2e.eviction.lending import RULES, gang, lend, run, terminating, told, until_message
from e2e.faults import proxy as wire
from e2e.harness.commands import Command
from e2e.harness.timings import shortened
from gatekeeper import names
from gatekeeper.sandbox.kubelets import START_SECONDS, STOP_SECONDS
from gatekeeper.sandbox.waiting import until

pytestmark = pytest.mark.sandbox

GPU = "nvidia.com/gpu"
NEVER_STOPS, NEVER_STARTS = {STOP_SECONDS: "inf"}, {START_SECONDS: "inf"}
PARALLEL = {"podManagementPolicy": "Parallel"}


async def priority(team, value):
    """A pod's spec with this priority."""
    metadata = {"name": f"{team.prefix}{value}"}
    await team.apply(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": metadata, "value": value}
    )
    return {"priorityClassName": metadata["name"]}


async def running_gang(team, queue, size, notes=None, **pod):
    """Bare pods, so that no controller replaces them."""
    members, notes = {f"train-{index}" for index in range(size)}, gang(size)["annotations"] | (notes or {})
    await asyncio.gather(*(team.pod(name, queue=queue, cpu=1, annotations=notes, **pod) for name in members))
    await team.expect(running=members, settle=0)
    return members


async def test_one_node_is_emptied_for_a_pod_that_needs_all_its_gpus(team):
    nodes = [await team.node(name, allocatable={GPU: 8}) for name in "ab"]
    await team.may_evict()
    await team.queue("org", max={GPU: 16}, eviction=RULES)
    owner, borrower = await team.queue("org.owner", guaranteed={GPU: 8}), await team.queue("org.borrower")
    for index in range(16):
        await team.pod(f"small-{index}", queue=borrower, gpu=1, node=nodes[index % 2])
    await team.expect(running=16, settle=0)
    await team.pod("large", queue=owner, gpu=8)
    assert "large" in (await team.expect(running=9, gated=0))["running"]


@pytest.mark.own_replicas
@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "crash"])
async def test_no_part_of_a_gang_runs_on_if_the_leader_ends_halfway_through_its_eviction(team, gatekeeper, proxy, end):
    leader = await gatekeeper.restart(server=proxy.url)
    await team.node()
    owner, borrower = await lend(team, 8, 1)
    await running_gang(team, borrower, 8)

    async def end_the_leader(request, forward):
        leader.process.send_signal(end)
        return await forward()

    with proxy.fault(wire.is_eviction, end_the_leader, times=1):
        await team.pod("owed", queue=owner, cpu=1)
        await leader.process.wait()
    # Only the intent can tell the next leader that the rest must go.
    await team.delete("owed", grace=0)
    if end is signal.SIGKILL:
        await team.expect(running=7, settle=0)
        await gatekeeper.restart()
    await team.expect(released=0, settle=0)


@pytest.mark.own_replicas
async def test_edits_of_another_queue_do_not_restart_a_gangs_eviction(team, gatekeeper, proxy):
    await gatekeeper.restart(server=proxy.url)
    await team.node()
    owner, borrower = await lend(team, 3, 1)
    await running_gang(team, borrower, 3)
    amounts = itertools.count()

    async def edit_first(request, forward):
        await team.queue("unrelated", max={"cpu": next(amounts)}, wait=False)
        await asyncio.sleep(0.1)
        return await forward()

    with proxy.fault(lambda request: request.path.endswith("/eviction"), edit_first) as sent:
        await team.pod("owed", queue=owner, cpu=1)
        await team.expect(running={"owed"}, settle=0)
    assert len(sent.hits) == 3 + 3


async def test_a_new_leader_does_not_take_a_drained_member_for_an_eviction_that_has_begun(team, gatekeeper):
    await team.node()
    owner, borrower = await lend(team, 4, 1)
    members = await running_gang(team, borrower, 3, NEVER_STOPS, spec=await priority(team, 1000))
    await run(team, borrower, "filler")
    await team.delete("train-0")
    await gatekeeper.restart()
    await team.pod("owed", queue=owner, cpu=1)
    await team.expect(running=members - {"train-0"} | {"owed"})


async def test_a_refused_eviction_leaves_a_driver_the_reservation_for_its_executors(team):
    await team.node()
    owner, borrower = await lend(team, 4, 2)
    notes = {names.APPLICATION: "spark", names.GANG_RESERVE: "cpu=4"}
    await team.pod("driver", queue=borrower, cpu=1, annotations=notes, labels={"app": "driver"})
    await team.expect(running={"driver"}, settle=0)
    await team.budget("driver", minAvailable=1)
    await team.pod("owed", queue=owner, cpu=2)
    await until_message(team, "owed", "disruption budget driver")
    for index in range(3):
        await team.pod(f"executor-{index}", queue=borrower, cpu=1, annotations={names.APPLICATION: "spark"})
    await team.expect(running=4, gated={"owed"})


async def test_one_refusal_stands_for_all_the_pods_under_a_budget(team, gatekeeper):
    await team.somewhere_to_run()
    owner, borrower = await lend(team, 13, 1)
    await team.deployment("older", queue=borrower, cpu=1)
    await team.expect(running=1, settle=0)
    await team.deployment("guarded", replicas=12, queue=borrower, cpu=1)
    await team.expect(running=13, settle=0)
    await team.budget("guarded", maxUnavailable=0)
    await run(team, owner, "owed")
    await team.expect(running=0, selector="app=older", settle=0)
    assert await gatekeeper.metric("quota_gatekeeper_refused_evictions_total", queue=f"root.{borrower}") == 1


async def test_a_rollout_waits_for_its_own_slow_replicas_and_evicts_nobody(team):
    await team.node()
    await team.may_evict()
    queue = await team.queue("q", max={"cpu": 3}, surge={"cpu": 1}, eviction=RULES)
    web = {"replicas": 2, "queue": queue, "cpu": 1, "spec": await priority(team, 1000)}
    await team.deployment("web", **web, annotations={STOP_SECONDS: "1"})
    await run(team, queue, "batch")
    await team.expect(running=3, settle=0)
    await team.deployment("web", **web, labels={"version": "2"})
    await team.expect(running=2, selector="version=2", settle=0)
    await team.expect(running={"batch"}, selector="app=batch", timeout=0)


async def test_a_budget_also_protects_the_places_of_a_deployment_that_is_recreated(team):
    await team.node()
    await team.may_evict()
    queue = await team.queue("q", max={"cpu": 3}, eviction=RULES)
    web = {"replicas": 3, "queue": queue, "cpu": 1, "deployment": {"strategy": {"type": "Recreate"}}}
    await team.deployment("web", **web, annotations={STOP_SECONDS: "0.5"})
    await team.expect(running=3, settle=0)
    await team.budget("web", minAvailable=3)
    await team.pod("urgent", queue=queue, cpu=3, spec=(high := await priority(team, 1000)))
    await until_message(team, "urgent", "disruption budget web")
    # No budget protects a pod that is still starting, so the new pods must not be outranked.
    await team.deployment("web", **web, labels={"version": "2"}, spec=high)
    await team.expect(running=3, selector="version=2", settle=0)
    await team.expect(gated={"urgent"}, settle=0)


async def test_a_wrong_image_lets_go_and_only_its_revision_backs_off_under_any_leader(team, gatekeeper):
    await team.node()
    await team.may_evict()
    queue = await team.queue("q", max={"cpu": 1}, eviction={"whenUnstartedFor": "2s"})
    web = {"queue": queue, "cpu": 1, "deployment": {"strategy": {"type": "Recreate"}}}
    await team.deployment("web", **web, annotations=NEVER_STARTS)
    assert "had started no container 2 s after its release" in await told(team, "Deployment", "web", "Evicted")
    assert await next_pause(team, queue) == 60
    await team.expect(released=0, gated=1, settle=0)
    await gatekeeper.restart()
    await run(team, queue, "other")
    await team.finish("other")
    await team.expect(released=0, gated=1)
    await team.deployment("web", **web)
    await team.expect(running=1, gated=0, settle=0, timeout=20)


async def next_pause(team, queue, after=0):
    async def stored():
        return next((it for it in (await team.status(queue)).get("backOffs", ()) if it["pauseSeconds"] > after), None)

    return (await until(stored, "the status to have the back-off"))["pauseSeconds"]


@pytest.mark.own_replicas
async def test_the_pause_of_a_gang_job_that_never_starts_doubles_and_no_failure_is_counted(team, gatekeeper):
    await gatekeeper.restart(prelude=shortened(first_back_off=2))
    await team.node()
    await team.may_evict()
    queue = await team.queue("q", max={"cpu": 2}, eviction={"whenUnstartedFor": "1s"})
    notes = NEVER_STARTS | {names.GANG: "auto"}
    await team.job("work", queue=queue, parallelism=2, cpu=1, annotations=notes, job={"backoffLimit": 0})
    assert await next_pause(team, queue) == 2
    assert await next_pause(team, queue, after=2) == 4
    assert not (await team.get("Job", "work"))["status"].get("failed")


async def test_an_uninstall_evicts_nobody_for_a_request_that_waits_for_its_victim(team, gatekeeper, tmp_path):
    # The next test must install again. No kubelet stops the replica when its rights go.
    await gatekeeper.install(await gatekeeper.render())
    gatekeeper.tolerate("is forbidden")
    await team.node()
    owner, borrower = await lend(team, 3, 1)
    await team.deployment("web", replicas=5, queue=borrower, cpu=1, annotations=NEVER_STOPS)
    await team.expect(running=3, gated=2, settle=0)
    await team.pod("owed", queue=owner, cpu=1)
    victims = await until(lambda: terminating(team), "the victim")
    prelude = "from gatekeeper.cli import removal; removal._QUIET = 1; import gatekeeper.__main__"
    await Command([sys.executable, "-c", prelude], team.cluster.kubeconfig, tmp_path)("uninstall", "--yes")
    await team.expect(running=6, gated=0, settle=0)
    assert (await terminating(team), len(victims)) == (victims, 1)
    await gatekeeper.stop()
