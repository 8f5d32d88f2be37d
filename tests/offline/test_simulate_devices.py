"""`gatekeeper simulate` on DRA devices."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper.cli.main import app
from tests.offline.test_simulate import QUEUE, reasons, workload
from tests.sources.pipeline.claims import claim, claim_template, device_class, devices, exactly, from_template, naming

LIMITED = f"{QUEUE}    {devices()}: 4\n"
SMALL = {"requests": {"cpu": 1}}


def simulate(*documents):
    text = "---\n".join(each if isinstance(each, str) else yaml.safe_dump(each) for each in (LIMITED, *documents))
    return CliRunner().invoke(app, ["simulate", "-o", "json", "-"], input=text)


def test_each_pod_gets_a_claim_from_its_template():
    job = workload(parallelism=3, resources=SMALL, pod=from_template("t"))
    assert reasons(simulate(job, claim_template("t", exactly(2)))) == [None, None, "QuotaExceeded"]
    assert reasons(simulate(job)) == ["ClaimNotFound"] * 3


def test_pods_share_the_claim_that_they_name_in_their_own_namespace():
    job, shared = workload(parallelism=3, resources=SMALL, pod=naming("c")), claim("c", exactly(4))
    assert reasons(simulate(job, shared)) == [None] * 3
    shared["metadata"]["namespace"] = "other"
    assert reasons(simulate(job, shared)) == ["ClaimNotFound"] * 3


def test_an_extended_resource_counts_toward_its_class():
    job = workload(parallelism=2, resources={"limits": {"nvidia.com/gpu": 3}})
    assert reasons(simulate(job, device_class(extendedResourceName="nvidia.com/gpu"))) == [None, "QuotaExceeded"]


def test_a_saved_pod_is_charged_what_its_claim_was_allocated_and_a_missing_claim_is_named():
    saved = yaml.safe_load(workload("Pod", "p", {"admitted-at": "2027-01-15T08:00:00Z"}, SMALL, from_template("t")))
    saved["status"] = {"phase": "Running", "resourceClaimStatuses": [{"name": "own", "resourceClaimName": "p-own"}]}
    made = claim("p-own", exactly(None, allocationMode="All"))
    made["metadata"]["ownerReferences"] = [{"kind": "Pod", "name": "p", "uid": "1", "controller": True}]
    made["status"] = {"allocation": {"devices": {"results": [{"request": "r"}] * 3}}}
    job = workload(parallelism=2, resources={"limits": {"deviceclass.resource.kubernetes.io/gpu": 1}})
    assert reasons(simulate(saved, made, job)) == [None, None, "QuotaExceeded"]
    assert "ResourceClaimTemplate t is not in the files" in simulate(saved).stderr


def test_an_automatic_gangs_minimum_has_its_devices():
    job = workload(parallelism=3, annotations={"gang": "auto"}, resources=SMALL, pod=from_template("t"))
    result = simulate("apiVersion: batch/v1\n" + job, claim_template("t", exactly(2)))
    assert reasons(result) == ["ExceedsMax"] * 3
    assert json.loads(result.stdout)["gangs"][0]["minimum"][devices()] == "6"


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (claim("c", {"name": "r", "deviceClassName": "gpu"}), "requests[0]: set one of exactly and firstAvailable"),
        (claim_template("t", exactly(device_class="")), "spec.spec.devices.requests[0]: deviceClassName is missing"),
        (claim("c", exactly(allocationMode="all")), "allocationMode must be ExactCount or All"),
        (claim("c", exactly("two")), "spec.devices.requests[0].exactly.count"),
        (claim("c", exactly(-1)), "count must be above 0"),
        (claim("t", exactly()) | {"kind": "ResourceClaimTemplate"}, "spec.spec.devices is missing"),
        (claim("c", exactly()) | {"apiVersion": "resource.k8s.io/v1beta1"}, "write apiVersion: resource.k8s.io/v1"),
    ],
)
def test_a_claim_that_the_api_server_would_refuse_is_an_error_that_names_the_field(document, words):
    result = simulate(document)
    assert (result.exit_code, words in result.stderr) == (1, True), result.stderr
