"""`gatekeeper simulate` says which Jobs would be suspended."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper import names
from gatekeeper.cli.main import app
from tests.offline.test_simulate import workload
from tests.offline.test_simulate_eviction import fates, lent, queue, simulate
from tests.sources.jobs.test_kinds import IGNORE

DEADLINE = {"activeDeadlineSeconds": 60}


def suspended(*documents):
    jobs = json.loads(CliRunner().invoke(app, ["simulate", "-o", "json", "-"], input="---\n".join(documents)).stdout)
    return [f"{job['kind']} {job['namespace']}/{job['name']}: {job['reason']}" for job in jobs["suspendedJobs"]]


@pytest.mark.parametrize(
    ("setting", "spec", "is_suspended"),
    [("Auto", {}, False), ("Auto", DEADLINE, True), ("Suspend", {}, True), ("Gate", DEADLINE, False)],
)
def test_a_waiting_job_is_suspended_as_its_queue_says(setting, spec, is_suspended):
    files = queue("dev", max={"cpu": 4}, waitingJobs=setting), workload(parallelism=2, **spec)
    files += (workload(name="next", **spec),)
    assert suspended(*files) == ["Job default/next: QuotaExceeded"] * is_suspended
    assert ("Job default/next waits suspended" in simulate(*files, form="text")) is is_suspended


@pytest.mark.parametrize(("notes", "pods"), [({names.SUSPENDED: "true"}, 1), ({}, 0)])
def test_a_saved_job_that_is_suspended_stands_in_line_only_if_we_hold_it(notes, pods):
    job = yaml.safe_load(workload(suspend=True))
    job["metadata"] |= {"uid": "u", "annotations": notes}
    assert len(simulate(queue("dev"), yaml.safe_dump(job))) == pods


def test_a_job_that_is_a_victim_is_suspended_whole():
    pods, text = simulate(*lent(kind="Job")), simulate(*lent(kind="Job"), form="text")
    assert fates(pods) == [*["Borrowing"] * 3, "Reclaiming", "Reclaiming"]
    assert all(pod["eviction"]["suspended"] for pod in pods[:3])
    assert suspended(*lent(kind="Job")) == ["Job default/borrower: Borrowing"]
    assert text.count("admitted to dev, and then suspended with its Job: Borrowing") == 3
    assert "Job default/borrower is suspended to give its quota back" in text


def test_observe_only_says_that_a_job_would_be_suspended():
    files = lent(kind="Job", mode="Observe")
    assert suspended(*files) == []
    assert simulate(*files, form="text").count("under Enforce would be suspended with its Job") == 3


def test_a_job_that_ignores_evictions_loses_only_the_pods_that_are_needed():
    *queues, _, owed = lent()
    files = *queues, workload(name="borrower", parallelism=3, podFailurePolicy={"rules": [IGNORE]}), owed
    assert [pod.get("eviction", {}).get("suspended") for pod in simulate(*files)[:3]] == [None, False, False]
    assert suspended(*files) == []


def test_a_job_that_is_never_touched_is_no_victim():
    assert fates(simulate(*lent(kind="Job", waitingJobs="Gate"))) == [None] * 3 + ["QuotaExceeded"] * 2
