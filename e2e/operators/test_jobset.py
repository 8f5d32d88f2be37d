"""JobSet's samples have no requests, so each test adds some."""

import pytest

from e2e.gangs.test_recipes import example
from e2e.operators.running import Operator, needs
from e2e.operators.samples import request

pytestmark = needs("JOBSET")
SAMPLES = "site/static/examples"


@pytest.fixture(scope="module")
async def jobset(sandbox):
    async with Operator.open("JOBSET", sandbox, "config/components/crd/bases/*.yaml") as operator:
        await operator.start_with_webhooks(
            "config.jobset.x-k8s.io/v1alpha1",
            "config/components/webhook/manifests.yaml",
            "jobset.sigs.k8s.io/jobset-name",
        )
        yield operator


async def test_jobs_that_start_together(jobset, trial):
    (sample,) = jobset.read(f"{SAMPLES}/simple/paralleljobs.yaml")
    request(sample, 2, 1)
    await trial.waits_then_runs(sample, "9", "9Gi", first=5, pods=5)


async def test_a_driver_that_starts_first_waits_for_room_for_its_workers(jobset, trial):
    (sample,) = jobset.read(f"{SAMPLES}/startup-policy/startup-driver-ready.yaml")
    request(sample, 1, 2)
    await trial.waits_then_runs(sample, "9", "9Gi", first=1, pods=5)


async def test_exclusive_topology_refuses_followers_until_their_leader_has_a_node(jobset, trial, team):
    (sample,) = jobset.read(f"{SAMPLES}/simple/exclusive-placement.yaml")
    request(sample, 1)
    for pool in "abc":
        await team.node(pool, labels={"cloud.google.com/gke-nodepool": pool})
    await trial.waits_then_runs(sample, "9", "9Gi", first=3, pods=9)


async def test_a_stage_that_must_complete_first_is_a_gang_apart(jobset, trial, team):
    (sample,) = jobset.read(f"{SAMPLES}/depends-on/depends-on.yaml")
    request(sample, 3, 1, 2)
    await trial.waits_then_runs(sample, "3", "3Gi", first=1, pods=1)
    await trial.limit(8)
    await team.finish(*await team.pods())
    await trial.waits(1)
    await trial.limit(9)
    await trial.runs(5, "9")


async def test_our_example(jobset, trial):
    await trial.waits_then_runs(example("jobset.yaml"), "900m", "576Mi", first=5, pods=5)
