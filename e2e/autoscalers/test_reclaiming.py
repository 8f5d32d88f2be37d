from pathlib import Path

import yaml

from e2e.autoscalers.pools import GPU, POOL

EVICTION = Path(__file__).parents[2] / "manifests" / "eviction.yaml"


async def test_reclaiming_a_guarantee_on_full_nodes_buys_no_node(autoscaler, team, gatekeeper, sandbox):
    for obj in filter(None, yaml.safe_load_all(EVICTION.read_text())):
        await team.apply(obj)
    await gatekeeper.restart()
    await team.queue("org", max={"cpu": 10}, eviction={"whenBorrowing": True, "minRuntime": "0s"})
    owner, borrower = await team.queue("org.owner", guaranteed={"cpu": 5}), await team.queue("org.borrower")
    await team.deployment("borrower", replicas=2, cpu=5, queue=borrower)
    assert await autoscaler.bought(running=2, gated=0) == {"general": 2}

    # The victim is slow to end, and keeps its node full meanwhile. Its replacement waits too.
    nodes = [pod["spec"]["nodeName"] for pod in (await team.pods()).values()]
    for node in nodes:
        sandbox.kubelets.mark_dead(node)
    await team.pod("owner", cpu=5, queue=owner)
    assert await autoscaler.bought(running=1, gated=2) == {"general": 2}

    for node in nodes:
        sandbox.kubelets.revive(node)
    assert await autoscaler.bought(running=2, gated=1) == {"general": 2}
    assert (await team.get("Pod", "owner"))["status"]["phase"] == "Running"


async def test_reclaiming_all_the_gpus_of_a_node_for_one_pod_buys_no_node(autoscaler, team, sandbox):
    await team.may_evict()
    await team.queue("org", max={GPU: 16}, eviction={"whenBorrowing": True, "minRuntime": "0s"})
    owner, borrower = await team.queue("org.owner", guaranteed={GPU: 8}), await team.queue("org.borrower")
    large = {"spec": {"nodeSelector": {POOL: "eight-gpus"}, "tolerations": [{"operator": "Exists"}]}}
    await team.deployment("filler", replicas=2, gpu=8, queue=borrower, **large)
    assert await autoscaler.bought(running=2, gated=0) == {"eight-gpus": 2}
    nodes = [pod["spec"]["nodeName"] for pod in (await team.pods()).values()]
    await team.cluster.delete("Deployment", "filler", team.namespace)

    async def emptied():
        return not await team.pods()

    await team.cluster.until(emptied, "the nodes to be empty")
    for node in nodes:
        await team.cluster.patch("Node", node, {"metadata": {"labels": {"example.com/node": node}}})
    # They alternate, so that the eight newest would free four GPUs on each node.
    for index in range(16):
        spec = large["spec"] | {"nodeSelector": {"example.com/node": nodes[index % 2]}}
        await team.pod(f"small-{index}", gpu=1, queue=borrower, spec=spec)
    assert await autoscaler.bought(running=16, gated=0) == {"eight-gpus": 2}

    for node in nodes:
        sandbox.kubelets.mark_dead(node)
    await team.pod("owner", gpu=8, queue=owner, **large)
    assert await autoscaler.bought(running=8, gated=1) == {"eight-gpus": 2}
    for node in nodes:
        sandbox.kubelets.revive(node)
    assert await autoscaler.bought(running=9, gated=0) == {"eight-gpus": 2}
