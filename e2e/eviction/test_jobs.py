"""A Job as a victim, on the real Job controller. It must never count a failure."""

import asyncio

import pytest

from e2e.eviction.lending import lend, run, told, until_message
from e2e.harness.jobs import run_to_its_end, until_held
from gatekeeper import names

pytestmark = pytest.mark.sandbox

FRAGILE = {"backoffLimit": 0}
GANG = {names.GANG: "auto"}


async def is_untouched(team, name):
    return (await team.get("Job", name))["metadata"]["generation"] == 1


@pytest.mark.parametrize("notes", [GANG, {}], ids=["gang", "no gang"])
async def test_a_job_is_suspended_whole_and_runs_again_ahead_of_a_later_pod(team, notes):
    await team.node()
    owner, borrower = await lend(team, 4, 1)
    await team.job("work", queue=borrower, parallelism=4, cpu=1, annotations=notes, job=FRAGILE)
    await team.expect(running=4, settle=0)
    # Creation times have whole seconds.
    await asyncio.sleep(1)
    await team.pod("later", queue=borrower, cpu=4)
    await team.pod("owed", queue=owner, cpu=1)
    await team.expect(running={"owed"}, selector="!app", settle=0)
    assert "Its Job is suspended" in await told(team, "Job", "work", "Evicted")
    await team.finish("owed")
    await run_to_its_end(team, "work", 4)


async def test_the_time_before_a_suspension_is_not_held_against_a_jobs_deadline(team):
    await team.node()
    owner, borrower = await lend(team, 1, 1)
    await team.job("work", queue=borrower, cpu=1, job=FRAGILE | {"activeDeadlineSeconds": 600})
    await team.expect(running=1, settle=0)
    await team.pod("owed", queue=owner, cpu=1)

    async def has_no_start_time():
        return "startTime" not in (await until_held(team, "work"))["status"]

    await team.cluster.until(has_no_start_time, "the start time to be removed")
    # As a leader would leave it that died between its two writes, long ago.
    stale = {"status": {"startTime": "2020-01-01T00:00:00Z"}}
    await team.cluster.patch("Job", "work", stale, team.namespace, subresource="status")
    await team.expect(running={"owed"}, settle=0)
    await team.finish("owed")
    await run_to_its_end(team, "work", 1)


async def test_under_gate_an_older_pod_goes_and_a_job_never_does(team):
    await team.node()
    owner, borrower = await lend(team, 2, 2, waitingJobs="Gate")
    await run(team, borrower, "older")
    await team.job("work", queue=borrower, cpu=1, job=FRAGILE)
    (pod,) = (await team.expect(running=1, selector="app=work", settle=0))["running"]
    await run(team, owner, "owed")
    await team.pod("owed-too", queue=owner, cpu=1)
    await team.events("owed-too", "QuotaExceeded")
    await team.expect(running={pod, "owed"}, gated={"owed-too"})
    assert await is_untouched(team, "work")


async def test_a_job_that_ignores_evictions_loses_one_pod_and_is_not_suspended(team):
    await team.node()
    owner, borrower = await lend(team, 2, 1)
    policy = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    await team.job("work", queue=borrower, parallelism=2, cpu=1, job=FRAGILE | {"podFailurePolicy": policy})
    before = (await team.expect(running=2, settle=0))["running"]
    await run(team, owner, "owed")
    assert (await team.expect(running=1, selector="app=work"))["running"] < before

    async def has_ignored_the_loss():
        status = (await team.get("Job", "work"))["status"]
        return len(await team.pods("app=work")) == status["active"] and not status.get("terminating") and status

    status = await team.cluster.until(has_ignored_the_loss, "the Job controller to see the loss")
    assert (status.get("failed"), status["uncountedTerminatedPods"], status.get("conditions")) == (None, {}, None)
    assert await is_untouched(team, "work")


async def test_a_job_is_suspended_only_once_its_budget_lets_all_its_pods_go(team):
    await team.node()
    owner, borrower = await lend(team, 2, 2)
    await team.job("work", queue=borrower, parallelism=2, cpu=1, job=FRAGILE)
    before = (await team.expect(running=2, settle=0))["running"]
    await team.budget("work", minAvailable=1)
    await team.pod("owed", queue=owner, cpu=2)
    await until_message(team, "owed", "disruption budget work")
    await team.expect(running=before, gated={"owed"})
    assert await is_untouched(team, "work")
    await team.cluster.delete("PodDisruptionBudget", "work", team.namespace)
    await until_held(team, "work")
    await team.expect(running={"owed"}, settle=0)


async def test_a_gang_job_that_never_passed_the_gate_goes_whole(team):
    await team.node()
    owner, borrower = await lend(team, 3, 1)
    await team.job("work", parallelism=3, cpu=1, annotations=GANG, job=FRAGILE)
    await team.expect(running=3, settle=0)
    await team.default_queue(borrower)

    async def adopted():
        return (await team.status(borrower)).get("admittedPods") == 3

    await team.cluster.until(adopted, "the queue to count the Job's pods")
    await run(team, owner, "owed")
    await until_held(team, "work")
    await team.finish("owed")
    await run_to_its_end(team, "work", 3)
