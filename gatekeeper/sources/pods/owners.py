"""The workload that people know a pod by, as far as the pod itself tells."""

import sys
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

from gatekeeper.core.model.records import Owner
from gatekeeper.kube import wire

#: A tool may make one of these the owner of pods that have nothing else in common.
MAKE_NO_PODS = frozenset(
    (
        *("Service", "Endpoints", "ConfigMap", "Secret", "ServiceAccount"),
        *("Node", "Namespace", "PersistentVolume", "PersistentVolumeClaim"),
    )
)
_LONGEST_NAME = 253


class _Indirect(NamedTuple):
    """A kind that makes pods through other objects, and the labels by which those pods name it."""

    api_version: str
    kind: str
    name: str
    marks: dict[str, str]


#: These and Deployments are known by name alone, so the chart lets the controller `get` each.
_INDIRECT = (
    _Indirect("jobset.x-k8s.io/v1alpha2", "JobSet", "jobset.sigs.k8s.io/jobset-name", {}),
    _Indirect("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkerset.sigs.k8s.io/name", {}),
    _Indirect("sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkoperator.k8s.io/app-name", {}),
    _Indirect(
        "kubeflow.org/v2beta1",
        "MPIJob",
        "training.kubeflow.org/job-name",
        {"training.kubeflow.org/operator-name": "mpi-operator"},
    ),
)


def of(metadata: wire.Metadata, deployment: str) -> Owner | None:
    """Its UID is empty unless it is the pod's own controller: `path` says where to learn it."""
    controller, labels = metadata.controller, metadata.labels
    if controller is None or controller.kind in MAKE_NO_PODS:
        return None
    if max(map(len, (controller.api_version, controller.kind, controller.name, controller.uid))) > _LONGEST_NAME:
        return None
    if deployment:
        return _shared("apps/v1", "Deployment", deployment, "")
    for each in _INDIRECT:
        if (name := labels.get(each.name)) and each.marks.items() <= labels.items():
            return _shared(each.api_version, each.kind, name, "")
    return _shared(controller.api_version, controller.kind, controller.name, controller.uid)


def path(namespace: str, owner: Owner) -> str:
    """Of an owner without a UID."""
    return f"/apis/{owner.api_version}/namespaces/{namespace}/{owner.kind.lower()}s/{quote(owner.name, safe='')}"


@lru_cache(4096)
def _shared(api_version: str, kind: str, name: str, uid: str) -> Owner:
    return Owner(sys.intern(api_version), sys.intern(kind), name, uid)
