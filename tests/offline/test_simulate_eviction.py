"""`gatekeeper simulate` says who would be evicted."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper.cli.main import app
from tests.offline.test_simulate import workload


def queue(name, **spec):
    kind = {"apiVersion": "quota-gatekeeper.io/v1alpha1", "kind": "QuotaQueue"}
    return yaml.safe_dump(kind | {"metadata": {"name": name}, "spec": spec})


def simulate(*documents, form="json"):
    result = CliRunner().invoke(app, ["simulate", "-o", form, "-"], input="---\n".join(documents))
    assert (result.exit_code, result.stderr) == (0, ""), result.exception
    return json.loads(result.stdout)["pods"] if form == "json" else result.stdout


def lent(annotations=None, kind="Deployment", **root):
    """Three pods borrow all there is, and then two are owed."""
    return (
        queue("root", max={"cpu": 12}, **root),
        queue("dev", eviction={"whenBorrowing": True}),
        queue("owner", guaranteed={"cpu": 8}),
        workload(kind, "borrower", annotations, **{"parallelism" if kind == "Job" else "replicas": 3}),
        workload(name="owed", parallelism=2, annotations={"queue": "owner"}),
    )


def fates(pods):
    return [pod["reason"] or pod.get("eviction", {}).get("cause") for pod in pods]


def test_each_pod_that_is_owed_has_a_victim_of_its_own_and_the_oldest_borrower_stays():
    assert fates(simulate(*lent())) == [None, "Borrowing", "Borrowing", "Reclaiming", "Reclaiming"]
    assert simulate(*lent(), form="text").count("admitted to dev, and then evicted: Borrowing") == 2


def test_a_gang_goes_whole():
    assert fates(simulate(*lent({"gang-size": "3"}))) == [*["Borrowing"] * 3, "Reclaiming", "Reclaiming"]


def test_observe_releases_all_and_names_the_victims():
    pods = simulate(*lent(mode="Observe"))
    assert fates(pods) == [None, "Borrowing", "Borrowing", None, None]
    assert pods[1]["eviction"]["observed"]


@pytest.mark.parametrize(
    ("policy", "expected"), [("PreemptLowerPriority", ["Outranked", "Reclaiming"]), ("Never", [None, "QuotaExceeded"])]
)
def test_a_priority_class_says_whether_its_pods_outrank(policy, expected):
    urgent = {"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 9, "preemptionPolicy": policy}
    pods = simulate(
        queue("dev", max={"cpu": 4}, eviction={"whenOutranked": True, "minRuntime": "1h"}),
        yaml.safe_dump(urgent),
        workload("Pod", "first"),
        workload("Pod", "second", pod={"priorityClassName": "urgent"}),
    )
    assert fates(pods) == expected
