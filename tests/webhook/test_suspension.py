"""Which new Jobs the webhook suspends."""

import base64
import json

import pytest

from gatekeeper import names
from tests.sources.gangs.objects import template
from tests.sources.jobs.test_kinds import BY_NAME
from tests.webhook.test_webhook import http, source  # noqa: F401

POD = template(annotations={names.QUEUE: "q"})
JOB = {"template": POD}
MPI = {"mpiReplicaSpecs": {"Launcher": {"template": POD}}}
MARKER = {"op": "add", "path": "/metadata/annotations", "value": {names.SUSPENDED: "true"}}
OF_A_JOBSET = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "name": "s", "uid": "s", "controller": True}


@pytest.fixture
def patch(http, source):  # noqa: F811
    async def review(kind, spec, metadata=None, path="/suspend", **queue):
        source.queue("q", **{"waitingJobs": "Suspend"} | queue), source.queue("other", waitingJobs="Suspend")
        job = {"metadata": {"generateName": "j-", **(metadata or {})}, "spec": spec}
        request = {"uid": "r", "namespace": "ns", "kind": {"group": BY_NAME[kind].group, "kind": kind}, "object": job}
        response = (await (await http.post(path, json={"request": request})).json())["response"]
        assert response["allowed"]
        return json.loads(base64.b64decode(response.get("patch", "W10=")))

    return review


@pytest.mark.parametrize(
    ("kind", "spec", "path", "value"),
    [
        ("Job", JOB, "/spec/suspend", True),
        ("JobSet", {"replicatedJobs": [{"name": "a", "template": {"spec": JOB}}]}, "/spec/suspend", True),
        ("MPIJob", MPI, "/spec/runPolicy", {"suspend": True}),
        ("MPIJob", MPI | {"runPolicy": {"backoffLimit": 1}}, "/spec/runPolicy/suspend", True),
    ],
)
async def test_a_new_job_gets_its_flag_and_the_marker(patch, kind, spec, path, value):
    assert await patch(kind, spec) == [MARKER, {"op": "add", "path": path, "value": value}]


async def test_a_batch_job_is_suspended_in_the_review_that_copies_its_keys(patch):
    made = await patch("Job", {"template": template()}, {"annotations": {names.QUEUE: "q"}}, "/mutate")
    assert made[-1] == {"op": "add", "path": "/spec/suspend", "value": True}
    assert any(each["path"].startswith("/spec/template/metadata") for each in made)


async def test_a_job_that_names_no_queue_follows_its_namespace(patch, source):  # noqa: F811
    assert await patch("TrainJob", {}) == []
    source.put("Namespace", "ns", labels={names.DEFAULT_QUEUE: "q"})
    assert MARKER in await patch("TrainJob", {})


@pytest.mark.parametrize(
    "case",
    [
        {"waitingJobs": "Auto"},
        {"waitingJobs": "Gate"},
        {"mode": "Observe"},
        {"spec": JOB | {"suspend": True}},
        {"spec": JOB | {"managedBy": "another"}},
        {"spec": {"template": template()}},
        {"spec": {"template": 7}},
        {"spec": None},
        {"metadata": {"ownerReferences": [OF_A_JOBSET]}},
        {"metadata": {"annotations": {"argocd.argoproj.io/hook": "Sync"}}},
    ],
)
async def test_any_other_job_is_allowed_as_it_is(patch, case):
    assert await patch("Job", **{"spec": JOB} | case) == []


@pytest.mark.parametrize("path", ["/mutate", "/suspend"])
async def test_no_job_is_suspended_while_its_namespace_is_bypassed(patch, source, path):  # noqa: F811
    for value, suspends in (("true", False), ("false", True)):
        source.put("Namespace", "ns", labels={names.BYPASS: value})
        assert (MARKER in await patch("Job", JOB, path=path)) == suspends
