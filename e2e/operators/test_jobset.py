"""JobSet's samples have no requests, so each test adds some."""

import pytest

from e2e.gangs.test_recipes import example
from e2e.operators.running import needs
from e2e.operators.samples import request
from e2e.operators.suspension import DEADLINE, WAYS, Life

pytestmark = needs("JOBSET")
SAMPLES = "site/static/examples"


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


@pytest.fixture
def life(jobset, team, gatekeeper):
    (sample,) = jobset.read(f"{SAMPLES}/simple/paralleljobs.yaml")
    request(sample, 2, 1)
    for job in sample["spec"]["replicatedJobs"]:
        job["template"]["spec"] |= {"backoffLimit": 0, "activeDeadlineSeconds": DEADLINE}
    return Life(team, gatekeeper, sample, cpu=9, pods=5)


@WAYS
async def test_a_jobset_waits_suspended_and_is_reclaimed_with_no_failure(life, waiting, crashes):
    await life.waits_runs_and_is_reclaimed(waiting, crashes)
    await life.succeeds()


async def test_a_jobset_that_has_room_again_while_its_pods_are_stopping_counts_no_failure(life):
    await life.has_room_again_before_its_pods_have_stopped()
    await life.succeeds()
