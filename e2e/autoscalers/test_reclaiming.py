from pathlib import Path

import yaml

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
