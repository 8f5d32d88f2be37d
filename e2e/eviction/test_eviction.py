"""Eviction, and serving's place, on the real control plane. Who is chosen is in tests/core."""

import asyncio
import json

import pytest

from e2e.eviction.lending import RULES, gang, lend, run, terminating, told, until_message
from e2e.faults import proxy as wire
from e2e.harness.pods import condition, is_gated, is_live
from e2e.harness.timings import shortened
from gatekeeper import names
from gatekeeper.kube import eviction
from gatekeeper.kube.client import Client
from gatekeeper.sandbox.waiting import in_background, until

pytestmark = pytest.mark.sandbox

P = "quota_gatekeeper_"


@pytest.mark.own_replicas
async def test_the_default_install_cannot_evict_and_says_so_until_it_is_given_the_right(team, gatekeeper, cli):
    await gatekeeper.restart(prelude=shortened(eviction_right_every=0.2))
    await team.node()
    owner, borrower = await lend(team, 1, 1, right=False)
    await run(team, borrower, "victim")
    await team.pod("owed", queue=owner, cpu=1)

    async def warning():
        return condition(await team.get("QuotaQueue", team.prefix + "org"), "Warning").get("reason", "none")

    await until_message(team, "owed", "no right to evict")
    assert await warning() == "EvictionNotPermitted"
    assert await gatekeeper.metric(f"{P}guarantee_unmet", queue=f"root.{owner}", resource="cpu") == 1
    why = json.loads((await cli("why", "owed", "-n", team.namespace, "-o", "json")).stdout)
    assert (why["reason"], "no right to evict" in why["message"]) == ("QuotaExceeded", True)
    uid = (await team.get("Pod", "victim"))["metadata"]["uid"]
    async with Client.connect(await team.cluster.kubeconfig_for(names.PRODUCT, names.PRODUCT)) as controller:
        with pytest.raises(eviction.Refused, match='cannot create resource "pods/eviction"'):
            await eviction.evict(controller, team.namespace, "victim", uid)
    await team.expect(running={"victim"}, gated={"owed"})

    await team.may_evict()
    await team.expect(running={"owed"}, gated=0)

    async def unwarned():
        return await warning() == "none"

    await until(unwarned, "the warning to go")


async def test_a_guarantee_comes_back_once_its_victims_have_ended_and_everyone_is_told(team, gatekeeper, sandbox, cli):
    node = await team.node()
    owner, borrower = await lend(team, 4, 2)
    await team.deployment("web", replicas=4, queue=borrower, cpu=1)
    before = (await team.expect(running=4))["running"]
    sandbox.kubelets.mark_dead(node)
    await team.pod("owed", queue=owner, cpu=2)
    await team.events("owed", "Reclaiming")
    left = (await team.expect(running=2, gated=3))["running"]
    victims = await terminating(team)
    assert victims == before - left
    for name in victims:
        assert condition(await team.get("Pod", name), "DisruptionTarget")["reason"] == "EvictionByEvictionAPI"
        assert f"queue {owner} is guaranteed, and needs for pod owed" in await told(team, "Pod", name, "Evicted")
    assert "for pod owed" in await told(team, "Deployment", "web", "Evicted")
    answers = await asyncio.gather(
        *(
            cli(*command, "-n", team.namespace, "-o", "json")
            for command in (("why", "owed"), ("why", min(victims)), ("pods", "-A"))
        )
    )
    why, gone, listed = (json.loads(answer.stdout) for answer in answers)
    assert (why["reason"], {victim["name"] for victim in why["victims"]}) == ("Reclaiming", victims)
    assert "for pod owed" in gone["message"]
    assert "Reclaiming" in str(listed)

    sandbox.kubelets.revive(node)
    await team.expect(running=before - victims | {"owed"}, gated=2)
    assert await gatekeeper.metric(f"{P}evicted_pods_total", queue=f"root.{borrower}", cause="Borrowing") == 2
    assert await gatekeeper.metric(f"{P}evicted_runtime_seconds_total", queue=f"root.{borrower}") > 0


async def test_a_pod_outranks_one_that_keeps_a_node_warm_unless_it_never_preempts(team):
    await team.node()
    _, queue = await lend(team, 2, 1)
    for name, fields in {"warm": {"value": -10}, "meek": {"value": 5, "preemptionPolicy": "Never"}}.items():
        metadata = {"name": team.prefix + name}
        await team.apply({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": metadata} | fields)
    await team.deployment("warm", replicas=2, queue=queue, cpu=1, spec={"priorityClassName": team.prefix + "warm"})
    await team.expect(running=2)
    await team.pod("meek", queue=queue, cpu=1, spec={"priorityClassName": team.prefix + "meek"})
    await team.expect(running=2, gated={"meek"})
    await team.delete("meek")
    await run(team, queue, "user")
    await team.expect(running=1, gated=1, selector="app=warm")
    assert "goes to pod user, of priority 0" in await told(team, "Deployment", "warm", "Evicted")


async def test_a_gang_goes_whole(team):
    await team.node()
    owner, borrower = await lend(team, 3, 1)
    await team.statefulset(
        "train", replicas=3, statefulset={"podManagementPolicy": "Parallel"}, queue=borrower, cpu=1, **gang(3)
    )
    await team.expect(running=3)
    await team.pod("owed", queue=owner, cpu=1)
    await team.expect(running={"owed"}, gated=3)
    assert "Its gang goes whole" in await told(team, "StatefulSet", "train", "Evicted")


async def test_a_budget_is_obeyed_and_named_and_costs_no_needless_victim(team, gatekeeper, cli):
    await team.node()
    owner, borrower = await lend(team, 3, 3)
    await run(team, borrower, "old", "guarded", "new")
    await team.budget("guarded", minAvailable=1)
    errors = await gatekeeper.metric(f"{P}api_errors_total", code="429")
    await team.pod("large", queue=owner, cpu=3)
    await until_message(team, "large", "disruption budget guarded")
    await team.expect(running={"old", "guarded", "new"}, gated={"large"})
    assert await gatekeeper.metric(f"{P}refused_evictions_total", queue=f"root.{borrower}") > 0
    assert await gatekeeper.metric(f"{P}api_errors_total", code="429") == errors
    assert "disruption budget guarded" in " ".join((await cli("why", "large", "-n", team.namespace)).stdout.split())
    await team.delete("large")
    await team.pod("small", queue=owner, cpu=2)
    await team.expect(running={"guarded", "small"})


async def test_a_gang_stays_whole_under_a_budget_that_allows_only_some_of_it(team):
    await team.node()
    owner, borrower = await lend(team, 3, 3)
    await team.deployment("train", replicas=3, queue=borrower, cpu=1, **gang(3))
    before = (await team.expect(running=3))["running"]
    await team.budget("train", maxUnavailable=2)
    await team.pod("owed", queue=owner, cpu=3)
    await until_message(team, "owed", "disruption budget train allows only 2")
    await team.expect(running=before, gated={"owed"})


@pytest.mark.own_replicas
async def test_a_pod_that_no_node_takes_lets_go_and_its_replacement_tries_another_flavor(team, gatekeeper):
    await gatekeeper.restart(prelude=shortened(first_back_off=3))
    await team.may_evict()
    sold_out, stocked = [await team.flavor(pool, {"pool": pool}) for pool in ("sold-out", "stocked")]
    await team.node(labels={"pool": "stocked"})
    flavors = [{"name": sold_out}, {"name": stocked}]
    queue = await team.queue("dev", max={"cpu": 1}, flavors=flavors, eviction={"whenUnstartedFor": "3s"})
    await team.deployment("web", queue=queue, cpu=1)
    assert "had no node 3 s after its release" in await told(team, "Deployment", "web", "Evicted")
    (name,) = (await team.expect(running=1))["running"]
    assert (await team.get("Pod", name))["metadata"]["annotations"][names.FLAVOR] == stocked
    assert await gatekeeper.metric(f"{P}evicted_pods_total", cause="Unstarted") == 1
    assert await gatekeeper.metric(f"{P}evicted_runtime_seconds_total") == 0


async def test_observe_only_says_who_would_go(team, gatekeeper):
    await team.node()
    owner, borrower = await lend(team, 2, 1, mode="Observe")
    await run(team, borrower, "old", "new")
    await team.pod("owed", queue=owner, cpu=1)
    assert "for pod owed" in await told(team, "Pod", "new", "WouldEvict")
    await team.expect(running={"old", "new", "owed"})
    assert await gatekeeper.metric(f"{P}would_evict_pods_total", queue=f"root.{borrower}") == 1


@pytest.mark.own_replicas
@pytest.mark.slow
async def test_leaders_that_die_after_choosing_or_evicting_cost_no_extra_victim(team, gatekeeper, sandbox, proxy):
    await gatekeeper.restart(server=proxy.url)
    node = await team.node()
    owner, borrower = await lend(team, 4, 2)
    await team.deployment("web", replicas=4, queue=borrower, cpu=1)
    before = (await team.expect(running=4, settle=0))["running"]
    sandbox.kubelets.mark_dead(node)
    # The first dies having chosen, the second after one eviction, and the third after the last.
    with proxy.fault(wire.is_eviction, wire.swallow) as lost:
        await team.pod("owed", queue=owner, cpu=2)
        await until(lambda: lost.hits, "the first eviction")
        await gatekeeper.stop()
    with proxy.fault(wire.is_eviction, wire.pass_on, times=1), proxy.fault(wire.is_eviction, wire.swallow) as lost:
        await gatekeeper.restart(server=proxy.url)
        await until(lambda: lost.hits, "the second eviction")
        await gatekeeper.stop()
    await gatekeeper.restart()
    await team.expect(running=2, settle=0)
    await gatekeeper.restart()
    # Its pods were refused while no webhook answered, and only an edit ends its controller's back-off at once.
    (replicas,) = await team.cluster.list("ReplicaSet", team.namespace)
    edit = {"metadata": {"annotations": {"example.com/edited": "true"}}}
    await team.cluster.patch("ReplicaSet", replicas["metadata"]["name"], edit, team.namespace)
    await team.expect(running=2, gated=3)
    victims = await terminating(team)
    # What the first frees must not go to a replacement, which would have to be evicted in its turn.
    await team.delete(min(victims), grace=0)
    await team.expect(released=before - victims)
    sandbox.kubelets.revive(node)
    await team.expect(running=before - victims | {"owed"}, gated=2)
    assert await gatekeeper.metric(f"{P}evicted_pods_total") == 0


@pytest.mark.own_replicas
async def test_an_eviction_with_no_answer_costs_no_second_victim_although_the_watch_is_behind(team, gatekeeper, proxy):
    await gatekeeper.restart(server=proxy.url, prelude=shortened(eviction_timeout=1))
    await team.node()
    owner, borrower = await lend(team, 2, 1)
    await run(team, borrower, "old", "new")

    async def lose_touch(request, forward):
        for stream in proxy.watches(wire.is_pod_watch):
            stream.stall()
        return await wire.applied_then(wire.hang_up)(request, forward)

    with proxy.fault(wire.is_eviction, lose_touch, times=1), proxy.fault(wire.is_eviction, wire.refuse(403)) as more:
        await team.pod("owed", queue=owner, cpu=1)
        await team.events("new", "Evicted")
    for stream in proxy.watches(wire.is_pod_watch):
        stream.resume()
    await team.expect(running={"old", "owed"})
    assert more.hits == []


@pytest.mark.own_replicas
async def test_a_pod_that_was_replaced_under_its_name_is_never_hit(team, gatekeeper, proxy):
    await gatekeeper.restart(server=proxy.url)
    await team.node()
    owner, borrower = await lend(team, 1, 1)
    await team.statefulset("db", queue=borrower, cpu=1)
    await team.expect(running={"db-0"})
    answered = asyncio.Queue()

    async def replace_it_first(request, forward):
        await team.queue("org", max={"cpu": 2}, eviction=RULES)
        await team.delete("db-0", grace=0)
        await team.expect(running={"db-0", "owed"}, settle=0)
        uid, answer = (await team.get("Pod", "db-0"))["metadata"]["uid"], await forward()
        answered.put_nowait((uid, answer.status))
        return answer

    async def hold(request, forward):
        # The write must arrive however long that takes.
        work = asyncio.create_task(replace_it_first(request, forward))
        return await asyncio.shield(work)

    with proxy.fault(wire.is_eviction, hold, times=1):
        await team.pod("owed", queue=owner, cpu=1)
        uid, status = await asyncio.wait_for(answered.get(), 60)
    await team.expect(running={"db-0", "owed"})
    pod = await team.get("Pod", "db-0")
    assert (status, pod["metadata"]["uid"], condition(pod, "DisruptionTarget")) == (409, uid, {})


async def serve_while_a_job_waits(team, strategy, **spec):
    queue = await team.queue("full", max={"cpu": 3}, **spec)
    fields = {"replicas": 3, "queue": queue, "cpu": 1, "deployment": {"strategy": {"rollingUpdate": strategy}}}
    await team.deployment("web", **fields)
    await team.expect(running=3, settle=0)
    await team.job("batch", queue=queue, cpu=1)
    await team.expect(gated=1, settle=0)
    return fields


async def test_neither_a_drain_nor_a_rollout_hands_a_replica_to_a_waiting_job(team, kubectl):
    drained = await team.node("drained")
    fields = await serve_while_a_job_waits(team, {"maxUnavailable": 1})
    await team.node("other")
    await kubectl("drain", drained, "--timeout=50s")
    await team.expect(running=3, selector="app=web")
    await team.deployment("web", **fields, labels={"version": "2"})
    await team.expect(running=3, selector="version=2")
    await team.expect(released=0, gated=1, selector="app=batch")


async def test_with_surge_a_rollout_in_a_full_queue_loses_no_replica(team):
    await team.node()
    fields = await serve_while_a_job_waits(team, {"maxUnavailable": 0, "maxSurge": 3}, surge={"cpu": 1})
    released = set()

    async def count():
        while True:
            released.add(sum(is_live(pod) and not is_gated(pod) for pod in (await team.pods()).values()))
            await asyncio.sleep(0.02)

    async with in_background(count()):
        await team.deployment("web", **fields, labels={"version": "2"})
        await team.expect(running=3, selector="version=2")
    await team.expect(running=3, gated=1)
    await team.expect(gated=1, selector="app=batch")
    assert released <= {3, 4}
