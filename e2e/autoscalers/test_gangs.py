"""Gangs whose pool cannot supply all of their nodes, or is slow to."""

import asyncio
import time
from datetime import datetime

import pytest

from e2e.autoscalers.pools import POOL, STARTING, plain
from e2e.autoscalers.running import ClusterAutoscaler
from e2e.harness.jobs import job_event, run_to_its_end
from e2e.harness.landing import (
    ATOMIC,
    ZONE,
    gang,
    places,
    queue_of,
    until_nothing_is_left,
    until_placed,
    was_left_alone,
)
from e2e.harness.pods import condition
from e2e.harness.timings import shortened
from e2e.operators.running import needs
from gatekeeper import names

pytestmark = pytest.mark.own_replicas

SCARCE_AND_ROOMY = {"scarce": plain(most=2), "roomy": plain(2)}
BOTH = {"scarce": {}, "roomy": {}}
QUICK = shortened(after_a_refusal=10, supply_every=1, provisions_linger=1, first_back_off=5)
PATIENCE = 120


async def test_with_the_shipped_timings_a_gang_moves_within_two_minutes(kind, sandbox, team, gatekeeper):
    await gatekeeper.restart()
    async with kind.open(sandbox, team, SCARCE_AND_ROOMY, consolidates=True) as autoscaler:
        await gang(team, "train", await queue_of(team, BOTH))
        await until_placed(team, "train", POOL, "- - scarce scarce", PATIENCE)
        released = min(pod["metadata"]["annotations"][names.ADMITTED_AT] for pod in (await team.pods()).values())
        await until_placed(team, "train", POOL, "roomy " * 4, PATIENCE)
        await team.expect(running=4, settle=0)
        seconds = time.time() - datetime.fromisoformat(released).timestamp()
        print(f"The gang ran {seconds:.0f} s after its first release.")
        assert seconds < 120
        for reason in ("GangUnplaced", "GangLetGo"):
            told = (await job_event(team, "train", reason))["message"]
            print(told)
            assert f"{kind.NAME.lower().replace('_', '-')} says: " in told

        async def consolidated():
            return await autoscaler.purchases() == {"roomy": 4}

        await team.cluster.until(consolidated, "the first flavor's nodes to go", PATIENCE)
        await run_to_its_end(team, "train", 4)


async def test_from_no_nodes_a_gang_leaves_a_zone_that_is_sold_out(kind, sandbox, team, gatekeeper):
    await gatekeeper.restart(prelude=QUICK)
    async with kind.open(sandbox, team, {"a": plain(most=3), "b": plain(2, zone="b")}) as autoscaler:
        await gang(team, "train", await team.queue("q", gangTopology=ZONE), memory="32Gi")
        await until_placed(team, "train", ZONE, "- a a a", PATIENCE)
        await until_placed(team, "train", ZONE, "b b b b", PATIENCE)
        assert await autoscaler.bought(running=4, gated=0) == {"a": 3, "b": 4}
        await run_to_its_end(team, "train", 4)


@needs("CLUSTER_AUTOSCALER")
async def test_with_provisioning_no_node_is_bought_for_a_gang_that_its_group_cannot_hold(sandbox, team, gatekeeper):
    async def is_refused():
        (request,) = await team.cluster.list("ProvisioningRequest", team.namespace) or [{}]
        return condition(request, "Provisioned").get("reason") == "CapacityIsNotFound"

    await team.may_provision()
    pools = {"scarce": plain(most=3), "roomy": plain(2)}
    async with ClusterAutoscaler.open(sandbox, team, pools, provisions=True) as autoscaler:
        await gatekeeper.restart(prelude=QUICK)
        await gang(team, "four", queue := await queue_of(team, {"scarce": {"provisioning": ATOMIC}}))
        await team.cluster.until(is_refused, "the autoscaler to refuse the request", PATIENCE)
        assert await autoscaler.bought(running=0, gated=4) == {}
        await gang(team, "two", queue, size=2)
        assert await autoscaler.bought(running=2, gated=4) == {"scarce": 2}

        await queue_of(team, {pool: {"provisioning": ATOMIC} for pool in pools})
        assert await autoscaler.bought(running=6, gated=0) == {"scarce": 2, "roomy": 4}
        await until_nothing_is_left(team)


async def test_of_two_gangs_that_each_hold_half_of_a_pool_one_runs_and_then_the_other(kind, sandbox, team, gatekeeper):
    await gatekeeper.restart(prelude=QUICK)
    # The scheduler gives the nodes of `filler` to the gang of this class.
    ahead = {"metadata": {"name": team.prefix + "ahead"}, "value": 1, "preemptionPolicy": "Never"}
    await team.apply({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", **ahead})
    async with kind.open(sandbox, team, {"scarce": plain(most=4)}):
        queue, jobs = await queue_of(team, {"scarce": {}}), ["one", "other"]
        await team.job("filler", parallelism=2, cpu=7)
        filler = (await team.expect(running=2, timeout=PATIENCE))["running"]
        await gang(team, "one", queue)
        await until_placed(team, "one", POOL, "- - scarce scarce", PATIENCE)
        await gang(team, "other", queue, spec={"priorityClassName": team.prefix + "ahead"})
        await until_placed(team, "other", POOL, "- - - -")
        await team.finish(*filler)
        await until_placed(team, "other", POOL, "- - scarce scarce")
        await until_placed(team, "one", POOL, "- - scarce scarce", 0)

        # Both gangs are overdue at the same moment.
        await asyncio.sleep(5)
        await team.cluster.patch("QuotaQueue", queue, {"spec": {"gangTimeout": "5s"}})

        async def whole():
            return [name for name in jobs if await places(team, name, POOL) == ["scarce"] * 4]

        (winner,) = await team.cluster.until(whole, "one gang to have the whole pool", PATIENCE)
        assert await was_left_alone(team, winner)
        await run_to_its_end(team, winner, 4)
        (loser,) = set(jobs) - {winner}
        await until_placed(team, loser, POOL, "scarce " * 4, PATIENCE)
        await run_to_its_end(team, loser, 4)


async def test_a_gang_is_left_alone_while_its_nodes_start_and_once_it_has_run(kind, sandbox, team, gatekeeper):
    """Each node takes longer than `gangTimeout`, after the node before it."""
    timeout, delay = 15, 20

    async def starting():
        nodes = await team.cluster.list("Node", selector=POOL)
        return [node for node in nodes if STARTING in node["spec"].get("taints", ())]

    await gatekeeper.restart(prelude=QUICK)
    async with kind.open(sandbox, team, {"scarce": plain(most=3, delay=delay), "roomy": plain(2)}):
        await gang(team, "train", await queue_of(team, BOTH, gangTimeout=f"{timeout}s"), size=3, failures=1)
        for count in (1, 2, 3):
            await asyncio.sleep(delay)
            assert await was_left_alone(team, "train")
            # Karpenter has nominated each pod for a node, but the scheduler gives the node to the oldest pod.
            node = max(await team.cluster.until(starting, "a node"), key=lambda node: node["metadata"]["name"])
            taints = [each for each in node["spec"]["taints"] if each != STARTING]
            await team.cluster.patch("Node", node["metadata"]["name"], {"spec": {"taints": taints}})
            await team.expect(running=count, settle=0)

        lost, pod = (await team.pods()).popitem()
        await team.cluster.patch("Node", pod["spec"]["nodeName"], {"spec": {"unschedulable": True}})
        await team.delete(lost)
        await until_placed(team, "train", POOL, "- scarce scarce", PATIENCE)
        await asyncio.sleep(delay)
        await until_placed(team, "train", POOL, "- scarce scarce", 0)
        assert await was_left_alone(team, "train")


async def test_of_ten_gangs_behind_a_sold_out_flavor_only_the_first_tries_it(kind, sandbox, team, gatekeeper):
    await gatekeeper.restart(prelude=QUICK)
    async with kind.open(sandbox, team, SCARCE_AND_ROOMY) as autoscaler:
        queue, jobs = await queue_of(team, BOTH, max={"cpu": 21}), [f"job{index}" for index in range(10)]
        await gang(team, jobs[0], queue, size=3)
        await until_placed(team, jobs[0], POOL, "- scarce scarce", PATIENCE)
        for name in jobs[1:]:
            await gang(team, name, queue, size=3)

        async def running():
            return [name for name in jobs if await places(team, name, POOL) == ["roomy"] * 3]

        order = []
        while jobs:
            (name,) = await team.cluster.until(running, "the next gang to run", PATIENCE)
            assert await was_left_alone(team, name) == (name != "job0")
            await run_to_its_end(team, name, 3)
            jobs.remove(name), order.append(name)
        assert order[0] == "job0"
        assert await autoscaler.purchases() == {"scarce": 2, "roomy": 3}
