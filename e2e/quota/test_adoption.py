"""Mistakes and changes in the tree that must surprise nobody who is trying the product."""

import pytest

from e2e.harness.definitions import definition
from e2e.harness.pods import condition
from e2e.quota.test_sharing import until_condition, until_max

GPU = "nvidia.com/gpu"


async def test_observe_holds_nothing_back_for_a_missing_invalid_or_parent_queue(team):
    await team.queue("root", mode="Observe")
    await team.queue("parent.child")
    await team.queue("strict", mode="Enforce")
    invalid = await team.queue("invalid", max={"cpu": "25%"}, wait=False)
    # The API server takes this one, and only the controller finds that it names cpu twice.
    unread = await team.queue("strict.unread", max={"cpu": 1, "vcore": 1}, mode="Observe", wait=False)
    for queue in (invalid, unread):
        await until_condition(team, queue, "Ready", "False")
    reasons = {"missing": "does not exist", "parent": "child", "invalid": "invalid", "strict.unread": "invalid"}
    for name in (*reasons, "strict.missing"):
        await team.pod(name, queue=team.prefix + name, cpu=1)
    await team.expect(released=reasons, gated={"strict.missing"})
    for name, cause in reasons.items():
        (event,) = await team.events(name, "WouldWait")
        assert cause in event["message"]


async def test_namespaces_and_an_enforcing_ancestor_still_bind_a_missing_queue_under_observe(team):
    await team.queue("org", max={"cpu": 1})
    trial = await team.queue("org.trial", mode="Observe")
    closed = await team.queue("org.closed", mode="Observe", namespaces=["elsewhere"])
    for name, parent in {"shut-out": closed, "fits": trial, "over": trial}.items():
        await team.pod(name, queue=f"{parent}.typo", cpu=1)
    await team.expect(released={"fits"}, gated={"shut-out", "over"})
    await team.events("shut-out", "NamespaceNotAllowed")
    await team.events("over", "QuotaExceeded")


@pytest.mark.sandbox
@pytest.mark.own_replicas
async def test_a_deleted_node_pool_leaves_the_others_in_use(team, gatekeeper):
    await team.apply(definition("karpenter.sh", "NodePool", "nodepools", "v1"))
    for name, limits in {"general": {"cpu": 8}, "gpu": {"cpu": 4, GPU: 2}}.items():
        pool = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}}
        await team.apply(pool | {"spec": {"limits": limits}})
    await gatekeeper.restart()
    org = await team.queue("org", capacityFrom={"nodePools": ["general", "gpu"]})
    dev = await team.queue("org.dev", max={"cpu": "50%", GPU: "50%"})
    await until_max(team, dev, {"cpu": "6", GPU: "1"})

    await team.cluster.delete("NodePool", "gpu")
    assert "NodePool 'gpu' was not found" in (await until_condition(team, org, "Warning", "True"))["message"]
    await until_max(team, dev, {"cpu": "4", GPU: "0"})
    await team.pod("cpu", queue=dev, cpu=4)
    await team.pod("gpu", queue=dev, gpu=1)
    await team.expect(released={"cpu"}, gated={"gpu"})

    await team.cluster.delete("NodePool", "general")
    await until_condition(team, org, "Ready", "False")
    assert not condition(await team.get("QuotaQueue", org), "Warning")


@pytest.mark.parametrize("restart", [False, True], ids=["one leader", "a new leader"])
async def test_a_queue_that_gains_children_goes_on_with_its_backlog_and_takes_no_more(team, gatekeeper, restart):
    queue = await team.queue("dev", max={"cpu": 1})
    for name in ("first", "second", "third"):
        await team.pod(name, queue=queue, cpu=1)
    # Creation times have whole seconds, and are all that a new leader has.
    await team.expect(released={"first"}, gated={"second", "third"}, settle=1)
    await team.queue("dev.child")
    await team.expect(gated=2, settle=1)
    await team.pod("late", queue=queue, cpu=1)
    if restart:
        await gatekeeper.restart()
    await team.finish("first")
    await team.expect(released={"second"}, gated={"third", "late"})
    await team.queue("dev", max={"cpu": 10})
    await team.expect(released={"second", "third"}, gated={"late"})
    await team.events("late", "QueueNotLeaf")
