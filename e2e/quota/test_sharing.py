"""Percentages, ceilings, guarantees, saving up, the modes and node preferences."""

import asyncio

import pytest

from e2e.harness.definitions import definition
from e2e.harness.pods import condition


async def until_condition(team, queue, kind, status):
    async def found():
        current = condition(await team.get("QuotaQueue", queue), kind)
        return current.get("status") == status and current

    return await team.cluster.until(found, f"{queue} to have {kind}={status}", 90)


async def until_max(team, queue, wanted):
    async def resolved():
        assert (await team.status(queue)).get("max") == wanted
        return True

    await team.cluster.until(resolved, f"the max of {queue}", 90)


async def test_percentages_are_resolved_in_status_and_follow_their_base(team):
    parent = await team.queue("p", max={"memory": "31450G", "cpu": 4080}, guaranteed={"memory": "20%", "cpu": "20%"})
    assert (await team.status(parent))["guaranteed"] == {"cpu": "816", "memory": "6290G"}
    child = await team.queue("p.a.b", max={"cpu": "0.1%"})
    await team.pod("five", queue=child, cpu=5)
    await team.expect(gated={"five"})
    await team.queue(parent, max={"cpu": 5000})
    await team.expect(released={"five"})
    await until_max(team, child, {"cpu": "5"})


async def test_a_percentage_with_no_base_and_a_guarantee_past_the_max_are_visible(team):
    baseless = await team.queue("baseless", max={"cpu": "25%"}, wait=False)
    message = (await until_condition(team, baseless, "Ready", "False"))["message"]
    assert all(part in message for part in ("cpu", "capacityFrom", "ancestor"))
    greedy = await team.queue("greedy", max={"cpu": 1}, guaranteed={"cpu": 2})
    assert "above the max" in (await until_condition(team, greedy, "Warning", "True"))["message"]


async def test_ceilings_are_followed_live_from_crds_installed_later(team):
    pools = await team.queue("pools", capacityFrom={"nodePools": ["a", "b"]}, max={"cpu": "50%"}, wait=False)
    quota = await team.queue("quota", capacityFrom={"capacityQuota": "cq"}, wait=False)
    assert "NodePool 'a' was not found" in (await until_condition(team, pools, "Ready", "False"))["message"]
    await team.pod("p", queue=pools, cpu=8)

    async def pool(name, limits):
        await team.apply(
            {
                "apiVersion": "karpenter.sh/v1",
                "kind": "NodePool",
                "metadata": {"name": name},
                "spec": {"limits": limits},
            }
        )

    await team.apply(definition("karpenter.sh", "NodePool", "nodepools", "v1"))
    # A real cluster serves other resources of this group at a higher version.
    for kind, plural, version in (("Other", "others", "v1"), ("CapacityQuota", "capacityquotas", "v1alpha1")):
        crd = definition("autoscaling.x-k8s.io", kind, plural, version)
        await team.apply(crd)
    await pool("a", {"cpu": 8, "memory": "1Ti", "nodes": 5})
    await pool("b", {"cpu": "4", "nvidia.com/gpu": 2})
    spec = {"limits": {"resources": {"cpu": 64, "nodes": 3}}}
    await team.apply(
        {
            "apiVersion": "autoscaling.x-k8s.io/v1alpha1",
            "kind": "CapacityQuota",
            "metadata": {"name": "cq"},
            "spec": spec,
        }
    )
    await until_max(team, pools, {"cpu": "6", "nvidia.com/gpu": "2"})
    await until_max(team, quota, {"cpu": "64"})
    await team.expect(gated={"p"})
    await pool("b", {"cpu": 8})
    await team.expect(released={"p"})


async def test_a_lent_guarantee_comes_back_as_borrowers_finish(team):
    await team.queue("org", max={"cpu": 3})
    owner, borrower = await team.queue("org.owner", guaranteed={"cpu": 2}), await team.queue("org.borrower")
    for name in ("b1", "b2", "b3", "b4"):
        await team.pod(name, queue=borrower, cpu=1)
    await team.expect(released={"b1", "b2", "b3"})
    await team.pod("o", queue=owner, cpu=2)
    await team.finish("b1")
    await team.expect(released={"b2", "b3"}, gated={"b4", "o"})
    await team.finish("b2")
    await team.expect(released={"b3", "o"}, gated={"b4"})


async def test_a_large_pod_runs_although_small_ones_keep_coming(team):
    queue = await team.queue("q", max={"cpu": 100})
    for name, cpu in (("j1", 30), ("j2", 30), ("big", 50), ("s1", 10)):
        await team.pod(name, queue=queue, cpu=cpu)
    await team.expect(released={"j1", "j2", "s1"})
    await team.queue(queue, max={"cpu": 100}, backfillFor="1s")
    await asyncio.sleep(1)
    await team.pod("s2", queue=queue, cpu=10)
    await team.events("s2", "SavingUp")
    await team.finish("s1", "j1")
    await team.expect(released={"j2", "big", "s2"})


async def test_max_applications_and_a_quota_on_limits(team):
    queue = await team.queue("q", max={"limits.cpu": 4}, maxApplications=1)
    await team.pod("open", queue=queue, cpu=1)
    await team.job("first", parallelism=3, queue=queue, cpu=1, limits={"cpu": 2})
    await team.expect(released=2, gated=2)
    await team.pod("second", queue=queue, limits={"cpu": "1m"})
    await team.events("open", "LimitsRequired")
    await team.events("second", "MaxApplications")


async def test_observe_releases_and_reports_and_hold_releases_nothing(team):
    queue = await team.queue("q", max={"cpu": 1}, mode="Observe")
    for name in ("within", "past"):
        await team.pod(name, queue=queue, cpu=1)
    await team.expect(released=2)
    assert "QuotaExceeded" in (await team.events("past", "WouldWait"))[0]["message"]
    await team.queue(queue, mode="Hold")
    await team.pod("held", queue=queue)
    await team.events("held", "QueueHeld")
    await team.queue(queue)
    await team.expect(released=3)


@pytest.mark.parametrize(
    ("on_big", "limit", "chosen"),
    [(7, 8, "big"), (14, 8, "small"), (7, 64, "big")],
    ids=["equally loaded", "the big one much busier", "no node covers the limit"],
)
async def test_a_pod_prefers_the_node_that_covers_its_limit_unless_that_is_much_busier(team, on_big, limit, chosen):
    pool = {"pool": team.namespace}
    nodes = {name: await team.node(name, cpu=cpu, labels=pool) for name, cpu in (("small", 4), ("big", 16))}
    # With our pod, 2 of 4 CPUs and 8 of 16 are a tie, which the scheduler by itself breaks at random.
    await team.pod("on-small", cpu=1, memory="16Gi", node=nodes["small"])
    await team.pod("on-big", cpu=on_big, memory="16Gi", node=nodes["big"])
    await team.expect(running=2, settle=0)
    queue = await team.queue("q", preferNodesFittingLimits=True)
    for name in (f"p{number}" for number in range(10)):
        await team.pod(name, queue=queue, cpu=1, memory="1Mi", limits={"cpu": limit}, spec={"nodeSelector": pool})
        await team.expect(running=3, settle=0)
        assert (await team.get("Pod", name))["spec"]["nodeName"] == nodes[chosen]
        await team.delete(name, grace=0)


@pytest.mark.sandbox
@pytest.mark.own_replicas
async def test_nodes_are_watched_only_while_a_queue_asks_for_them(team, gatekeeper):
    async def watches():
        lines = (await team.cluster.client.request("GET", "/metrics", accept="text/plain")).decode().splitlines()
        wanted = ("apiserver_longrunning_requests{", 'resource="nodes"', 'verb="WATCH"')
        return sum(int(line.split()[-1]) for line in lines if all(part in line for part in wanted))

    async def until_watches(count):
        async def reached():
            return await watches() == count

        await team.cluster.until(reached, f"{count} watches of nodes")

    # For the API server to notice that the last test's controller has gone.
    await asyncio.sleep(0.5)
    # Kubernetes' own components renew their watches, and one may be between two.
    theirs = max([await watches() for _ in range(3)])
    await gatekeeper.restart()
    await until_watches(theirs)
    await team.queue("q", preferNodesFittingLimits=True)
    await until_watches(theirs + 1)
    await team.queue("q")
    await until_watches(theirs)
