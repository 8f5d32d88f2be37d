"""Each sample has three groups of four pods, and each pod requests 50m. So a whole CPU short is no quota at all."""

from collections import Counter

import pytest

from e2e.gangs.test_recipes import example
from e2e.operators.running import Operator, needs

pytestmark = needs("LWS")
SAMPLES = "docs/examples/sample"


@pytest.fixture(scope="module")
async def lws(sandbox):
    async with Operator.open("LWS", sandbox, "config/crd/bases/*.yaml") as operator:
        await operator.start_with_webhooks(
            "config.lws.x-k8s.io/v1alpha1", "config/webhook/manifests.yaml", "leaderworkerset.sigs.k8s.io/name"
        )
        yield operator


async def running_groups(team):
    """How many pods run in each group that has any."""
    running = (await team.expect(settle=0))["running"]
    labels = [pod["metadata"]["labels"] for name, pod in (await team.pods()).items() if name in running]
    return list(Counter(each["leaderworkerset.sigs.k8s.io/group-index"] for each in labels).values())


async def groups_start_whole(sample, trial, team, *, first):
    """A group that waits has `first` pods."""
    await trial.limit("199m")
    await trial.submit(sample)
    await trial.waits(3 * first)
    for limit, groups in ("200m", 1), ("599m", 2), ("600m", 3):
        await trial.limit(limit)
        await trial.runs(4 * groups, f"{200 * groups}m", gated=(3 - groups) * first)
        assert await running_groups(team) == [4] * groups


async def test_as_many_whole_groups_run_as_fit(lws, trial, team):
    await groups_start_whole(*lws.read(f"{SAMPLES}/lws.yaml"), trial, team, first=4)


async def test_a_leader_that_must_be_ready_first_waits_for_room_for_its_workers(lws, trial, team):
    (sample,) = lws.read(f"{SAMPLES}/lws-multi-template.yaml")
    # No sample has this.
    sample["spec"]["startupPolicy"] = "LeaderReady"
    await groups_start_whole(sample, trial, team, first=1)


async def test_exclusive_topology_makes_workers_only_once_their_leader_has_a_node(lws, trial, team):
    for pool in "abc":
        await team.node(pool, labels={"cloud.google.com/gke-nodepool": pool})
    await groups_start_whole(*lws.read(f"{SAMPLES}/lws-exclusive-placement.yaml"), trial, team, first=1)


async def test_a_group_that_is_made_again_after_a_loss_runs_whole(lws, trial, team):
    await trial.limit("600m")
    await trial.submit(*lws.read(f"{SAMPLES}/lws.yaml"))
    await trial.runs(12, "600m")
    leader = await team.get("Pod", "leaderworkerset-sample-1")
    await team.delete("leaderworkerset-sample-1-2")

    async def replaced():
        return (await team.get("Pod", "leaderworkerset-sample-1"))["metadata"]["uid"] != leader["metadata"]["uid"]

    await team.cluster.until(replaced, "a new leader", 60)
    await trial.runs(12, "600m")


async def test_our_example(lws, trial, team):
    await team.node("gpus", allocatable={"nvidia.com/gpu": 8})
    await trial.limit("500m")
    await trial.submit(example("leaderworkerset.yaml"))
    await trial.runs(4, "400m", gated=4)
