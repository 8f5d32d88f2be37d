"""The workload that a pod is known by."""

import pytest

from gatekeeper.core.model.records import Owner
from gatekeeper.kube import wire
from gatekeeper.sources.pods import pods

JOB_NAME, OPERATOR = "training.kubeflow.org/job-name", "training.kubeflow.org/operator-name"


def owner_of(kind, name, labels):
    reference = wire.OwnerReference(api_version="x/v1", kind=kind, name=name, uid="u", controller=True)
    metadata = wire.Metadata(labels=labels, owner_references=[reference] if kind else [])
    return pods.describe(wire.Pod(metadata=metadata), "root.a", ()).owner


@pytest.mark.parametrize(
    ("kind", "name", "labels", "owner"),
    [
        ("Job", "train", {}, Owner("x/v1", "Job", "train", "u")),
        ("ReplicaSet", "web-5d", {"pod-template-hash": "5d"}, Owner("apps/v1", "Deployment", "web", "")),
        ("ReplicaSet", "web", {}, Owner("x/v1", "ReplicaSet", "web", "u")),
        ("Job", "s-0", {"jobset.sigs.k8s.io/jobset-name": "s"}, Owner("jobset.x-k8s.io/v1alpha2", "JobSet", "s", "")),
        ("Job", "m-0", {JOB_NAME: "m", OPERATOR: "mpi-operator"}, Owner("kubeflow.org/v2beta1", "MPIJob", "m", "")),
        ("TFJob", "t", {JOB_NAME: "t", OPERATOR: "tfjob-controller"}, Owner("x/v1", "TFJob", "t", "u")),
        ("Service", "vcluster", {}, None),
        ("Job", "x" * 254, {}, None),
        (None, "", {"jobset.sigs.k8s.io/jobset-name": "s"}, None),
    ],
)
def test_pods_of_one_workload_share_its_record(kind, name, labels, owner):
    assert owner_of(kind, name, labels) == owner
    assert owner_of(kind, name, labels) is owner_of(kind, name, labels)
