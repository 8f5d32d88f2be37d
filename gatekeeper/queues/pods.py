"""A Kubernetes pod as the core sees it."""

import time
from collections.abc import Collection
from datetime import datetime

from gatekeeper import names
from gatekeeper.core.model import ROOT, GangSpec, Pod, Reason, Verdict
from gatekeeper.kube import wire
from gatekeeper.queues import annotations
from gatekeeper.queues.annotations import Malformed
from gatekeeper.queues.size import measure

APPLICATION_LABELS = (
    "spark-app-selector",
    "ray.io/cluster",
    "dask.org/cluster-name",
    "leaderworkerset.sigs.k8s.io/group-key",
    "jobset.sigs.k8s.io/jobset-uid",
)
_TASK_GROUP_APPLICATION_KEYS = ("yunikorn.apache.org/app-id", "applicationId")
_PLACEHOLDER_KEYS = ("internal.yunikorn.apache.org/placeholder", "yunikorn.apache.org/placeholder")


def is_gated(pod: wire.Pod) -> bool:
    return any(gate.name == names.GATE for gate in pod.spec.scheduling_gates)


def has_ended(pod: wire.Pod) -> bool:
    return pod.status.phase in ("Succeeded", "Failed")


def has_succeeded(pod: wire.Pod | None) -> bool:
    """A deleted pod whose containers exit with 0 also reaches Succeeded, but its work is not done."""
    return pod is not None and pod.status.phase == "Succeeded" and pod.metadata.deletion_timestamp is None


def is_placeholder(pod: wire.Pod) -> bool:
    """Whether it says that it is one of YuniKorn's stand-ins for a task group's member."""
    marks = (*map(pod.metadata.annotations.get, _PLACEHOLDER_KEYS), pod.metadata.labels.get("placeholder"))
    return pod.spec.scheduler_name == "yunikorn" and "true" in marks


def timestamp(now: float) -> str:
    """The form of `admitted-at`."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now))


def describe(pod: wire.Pod, queue: str, ignored_gates: Collection[str]) -> Pod:
    """The part of the record that does not depend on whose queues these are."""
    metadata, spec = pod.metadata, pod.spec
    size, unlimited = measure(pod)
    gated = is_gated(pod)
    node_affinity = spec.affinity and spec.affinity.node_affinity
    record = Pod(
        uid=metadata.uid,
        namespace=metadata.namespace,
        name=metadata.name,
        queue=queue,
        size=size,
        created=max(metadata.creation_timestamp.timestamp(), 0) if metadata.creation_timestamp else 0,
        gated=gated,
        priority=spec.priority,
        admitted_at=None if gated else _admitted_at(metadata),
        deleted_at=metadata.deletion_timestamp.timestamp() if metadata.deletion_timestamp else None,
        bound=bool(spec.node_name),
        unlimited=unlimited,
        prefers_nodes=bool(node_affinity and node_affinity.preferred_during_scheduling_ignored_during_execution),
    )
    others = [gate.name for gate in spec.scheduling_gates if gate.name != names.GATE and gate.name not in ignored_gates]
    if gated and others:
        message = (
            f"The pod has another scheduling gate, {others[0]}, and takes no quota until its controller removes it. "
            "If that controller waits for ours, name its gate with --ignore-gate."
        )
        record.obstacle = Verdict(Reason.OTHER_GATE, message)
    owner, revision = metadata.controller, metadata.labels.get("pod-template-hash")
    if owner and revision and owner.kind == "ReplicaSet" and owner.name.endswith(f"-{revision}"):
        record.deployment, record.revision = owner.name.removesuffix(f"-{revision}"), revision
    return record


def translate(pod: wire.Pod, default_queue: str | None, ignored_gates: Collection[str]) -> Pod | None:
    """A live pod under QuotaQueues, or `None` if it is not ours.

    A gated pod's owner can still edit its annotations, past the webhook's checks. Such a pod waits and says why.
    """
    metadata, owner = pod.metadata, pod.metadata.controller
    problem = f"it has no {names.QUEUE} annotation"
    try:
        queue = annotations.queue(metadata)
    except Malformed as error:
        queue, problem = None, str(error)
        if is_gated(pod):
            default_queue = None
    if queue is None and (is_gated(pod) or not (owner and owner.kind == "DaemonSet")):
        queue = default_queue
    if queue is None and not is_gated(pod):
        return None

    record = describe(pod, queue or ROOT, ignored_gates)
    record.default_queue = default_queue
    if queue is None:
        record.obstacle = Verdict(Reason.QUEUE_NOT_FOUND, f"The pod names no queue: {problem}. Correct the annotation.")
        return record
    try:
        _join_application(record, metadata)
    except Malformed as error:
        if record.gated:
            record.obstacle = Verdict(Reason.GANG_INCOMPLETE, f"{error}. Correct the annotation.")
    return record


def _join_application(record: Pod, metadata: wire.Metadata) -> None:
    owner, labels = metadata.controller, metadata.labels
    name = annotations.application(metadata) or next(filter(None, map(labels.get, APPLICATION_LABELS)), None)
    if not name and (
        annotations.TASK_GROUPS in metadata.annotations or annotations.TASK_GROUP_NAME in metadata.annotations
    ):
        ids = (values.get(key) for key in _TASK_GROUP_APPLICATION_KEYS for values in (labels, metadata.annotations))
        name = next(filter(None, ids), None)
    if name:
        record.application, record.named = f"{metadata.namespace}//{name}", True
    elif record.deployment:
        record.application = f"{metadata.namespace}/Deployment/{record.deployment}"
    elif owner:
        record.application = f"{metadata.namespace}/{owner.kind}/{owner.name}/{owner.uid}"

    size, reserve = annotations.minimum(metadata.annotations, record.size)
    if size or reserve:
        record.gang = GangSpec(size, reserve, job=owner.uid if size and owner and owner.kind == "Job" else "")


def application_name(pod: Pod) -> str:
    """For people: `team-a/training`, `team-a/Job/import`, or the pod's own name."""
    if pod.named:
        return pod.application.replace("//", "/", 1)
    return "/".join(pod.application.split("/")[:3]) or f"{pod.namespace}/{pod.name}"


def _admitted_at(metadata: wire.Metadata) -> float | None:
    try:
        return datetime.fromisoformat(metadata.annotations[names.ADMITTED_AT]).timestamp()
    except (KeyError, ValueError):
        return None
