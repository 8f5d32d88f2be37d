"""The spine: pods are gated, charged and released."""

from e2e.harness.pods import condition


async def test_pods_past_the_max_stay_gated_and_are_never_unschedulable(team):
    queue = await team.queue("dev", max={"cpu": 10, "memory": "100Gi"})
    for name in ("p1", "p2", "p3", "p4"):
        await team.pod(name, queue=queue, cpu=5, memory="50Gi")
    await team.expect(released={"p1", "p2"}, gated={"p3", "p4"})
    await team.events("p3", "QuotaExceeded")
    pods = await team.pods()
    assert [condition(pods[name], "PodScheduled")["reason"] for name in ("p3", "p4")] == ["SchedulingGated"] * 2
    print(await team.status(queue), await team.events("p3"))

    await team.finish("p1")
    await team.expect(released={"p2", "p3"}, gated={"p4"})
