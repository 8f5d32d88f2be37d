import pytest

from e2e.autoscalers.pools import GPU, POOL
from e2e.autoscalers.running import Karpenter
from gatekeeper import names

TOLERATIONS = [{"key": GPU, "operator": "Exists"}]
NODE_POOL = "karpenter.sh/nodepool"
NOT_KARPENTERS = {"matchExpressions": [{"key": NODE_POOL, "operator": "DoesNotExist"}]}


async def queue_of(team, gpus, nodes=None, **spec):
    """A queue with this many GPUs in each pool, best first. `nodes` has the selectors that are not a pool's label."""
    for pool in gpus:
        selector = (nodes or {}).get(pool, {"matchLabels": {POOL: pool}})
        flavor = {"nodes": selector, "resources": [GPU], "tolerations": TOLERATIONS}
        await team.apply(
            {"apiVersion": f"{names.GROUP}/v1alpha1", "kind": "QuotaFlavor", "metadata": {"name": pool}, "spec": flavor}
        )
    return await team.queue("ml", flavors=[{"name": pool, "max": {GPU: n}} for pool, n in gpus.items()], **spec)


async def test_with_no_flavors_a_queue_meant_for_l4s_buys_h100s(autoscaler, team):
    queue = await team.queue("ml", max={GPU: 2})
    await team.job("train", parallelism=3, queue=queue, cpu=1, gpu=1, spec={"tolerations": TOLERATIONS})
    assert await autoscaler.bought(running=2, gated=1) == {"h100": 2}


async def test_with_a_flavor_it_buys_only_l4s(autoscaler, team):
    queue = await queue_of(team, {"l4": 2})
    await team.job("train", parallelism=3, queue=queue, cpu=1, gpu=1, spec={"tolerations": TOLERATIONS})
    assert await autoscaler.bought(running=2, gated=1) == {"l4": 2}


async def test_a_queue_spills_from_one_flavor_to_the_next(autoscaler, team):
    queue = await queue_of(team, {"l4": 2, "h100": 1})
    await team.job("train", parallelism=5, queue=queue, cpu=1, gpu=1)
    assert await autoscaler.bought(running=3, gated=2) == {"l4": 2, "h100": 1}


async def test_under_first_a_pool_that_can_make_no_node_leaves_its_pods_pending(autoscaler, team):
    queue = await queue_of(team, {"sold-out": 2, "l4": 2})
    await team.job("train", parallelism=2, queue=queue, cpu=1, gpu=1)
    await team.expect(released=2)
    assert await autoscaler.bought(running=0, gated=0) == {}


async def submit_with_limits(team, gpus, **spec):
    """Of the two types of node that exist, one covers the pods' limits. No pool has that type."""
    await team.node("small", cpu=2)
    await team.node("large", cpu=64)
    await team.job("train", parallelism=2, queue=await queue_of(team, gpus, **spec), cpu=1, gpu=1, limits={"cpu": 32})


async def test_our_node_preference_does_not_keep_a_flavor_from_being_bought(autoscaler, team):
    await submit_with_limits(team, {"l4": 2}, preferNodesFittingLimits=True)
    assert await autoscaler.bought(running=2, gated=0) == {"l4": 2}
    assert all("sandbox-64" in str(pod["spec"]["affinity"]) for pod in (await team.pods()).values())


PREFERENCE = pytest.mark.parametrize("prefers", [False, True], ids=["plain", "preferNodesFittingLimits"])


@PREFERENCE
async def test_under_any_the_autoscaler_falls_back_by_itself(autoscaler, team, prefers):
    gpus = {"sold-out": 2, "l4": 2}
    await submit_with_limits(team, gpus, flavorChoice="Any", preferNodesFittingLimits=prefers)
    assert await autoscaler.bought(running=2, gated=0) == {"l4": 2}


@PREFERENCE
async def test_under_any_only_karpenter_keeps_to_the_flavors_order(autoscaler, team, prefers):
    await submit_with_limits(team, {"l4": 2, "h100": 2}, flavorChoice="Any", preferNodesFittingLimits=prefers)
    # cluster-autoscaler's expander chooses, and by default takes the pool that wastes least.
    assert await autoscaler.bought(running=2, gated=0) == {"l4" if isinstance(autoscaler, Karpenter) else "h100": 2}


def only_karpenter(autoscaler):
    if not isinstance(autoscaler, Karpenter):
        pytest.skip("is about Karpenter's own labels")


@PREFERENCE
async def test_under_any_karpenter_falls_back_from_nodes_that_are_not_its_own(autoscaler, team, prefers):
    only_karpenter(autoscaler)
    gpus, nodes = {"owned": 2, "l4": 2}, {"owned": NOT_KARPENTERS}
    await submit_with_limits(team, gpus, nodes=nodes, flavorChoice="Any", preferNodesFittingLimits=prefers)
    assert await autoscaler.bought(running=2, gated=0) == {"l4": 2}


async def test_under_any_the_nodes_that_are_not_karpenters_still_fill_first(autoscaler, team):
    only_karpenter(autoscaler)
    await team.node("owned", allocatable={GPU: 1})
    queue = await queue_of(team, {"owned": 2, "l4": 2}, {"owned": NOT_KARPENTERS}, flavorChoice="Any")
    await team.job("train", parallelism=2, queue=queue, cpu=1, gpu=1)
    assert await autoscaler.bought(running=2, gated=0) == {"l4": 1}


async def test_karpenter_passes_over_a_pods_own_term_that_its_flavor_rules_out(autoscaler, team):
    only_karpenter(autoscaler)
    queue = await queue_of(team, {"l4": 2}, {"l4": {"matchLabels": {NODE_POOL: "l4"}}})
    terms = [{"matchExpressions": [{"key": NODE_POOL, "operator": "In", "values": [pool]}]} for pool in ("h100", "l4")]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    await team.job("train", parallelism=2, queue=queue, cpu=1, gpu=1, spec={"affinity": affinity})
    assert await autoscaler.bought(running=2, gated=0) == {"l4": 2}
