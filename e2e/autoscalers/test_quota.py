from gatekeeper import names


async def submit(team, dev=None, other=None):
    """The README's four pods, and a gang of three. Each pod needs an 8-CPU node to itself."""
    await team.job("work", parallelism=4, cpu=5, memory="50Gi", queue=dev)
    await team.job("gang", parallelism=3, cpu=5, queue=other, annotations={names.GANG_SIZE: "3"})


async def test_without_the_gate_every_pod_buys_a_node(autoscaler, team):
    await submit(team)
    assert await autoscaler.bought(running=7, gated=0) == {"general": 7}


async def test_with_the_gate_only_pods_that_have_quota_buy_one(autoscaler, team):
    most = {"cpu": 10, "memory": "100Gi"}
    await submit(team, await team.queue("dev", max=most), await team.queue("other", max=most))
    assert await autoscaler.bought(running=2, gated=5) == {"general": 2}
