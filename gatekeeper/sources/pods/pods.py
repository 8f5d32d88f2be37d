"""A Kubernetes pod as the core sees it."""

import time
from collections.abc import Collection, Mapping
from datetime import datetime
from functools import lru_cache

from gatekeeper import names
from gatekeeper.core.model.records import Pod, Reason, Verdict, short_name
from gatekeeper.kube import wire
from gatekeeper.sources.interning import intern
from gatekeeper.sources.pods import owners, serving
from gatekeeper.sources.pods.size import measure

PODS = "/api/v1/pods"
#: The `schedulerName` of YuniKorn's pods.
YUNIKORN = "yunikorn"
SERVICE_ACCOUNT = "system:serviceaccount:"
_PLACEHOLDER_KEYS = ("internal.yunikorn.apache.org/placeholder", "yunikorn.apache.org/placeholder")
_SOME_TIME = "2027-01-15T08:00:00Z"
GATE = wire.Gate(name=names.GATE)
#: The API server's limit on the keys and values of an object's annotations together, in bytes.
ANNOTATION_BYTES = 256 * 1024
NO_NAMESPACE = Verdict(
    Reason.RELEASE_REFUSED,
    "The pod's namespace does not exist, so the API server takes no write to it. Create the namespace again.",
)


def is_gated(pod: wire.Pod) -> bool:
    return GATE in pod.spec.scheduling_gates


def has_ended(pod: wire.Pod) -> bool:
    return pod.status.phase in ("Succeeded", "Failed")


def has_succeeded(pod: wire.Pod) -> bool:
    """Whether the pod finished its work. A deleted pod that exits with 0 also reaches Succeeded, but does not count."""
    return pod.status.phase == "Succeeded" and pod.metadata.deletion_timestamp is None


def is_placeholder(pod: wire.Pod) -> bool:
    """Whether the pod is marked as one of YuniKorn's stand-ins for a task group's member."""
    if pod.spec.scheduler_name != YUNIKORN:
        return False
    return "true" in (*map(pod.metadata.annotations.get, _PLACEHOLDER_KEYS), pod.metadata.labels.get("placeholder"))


def service_account(namespace: str, spec: wire.PodSpec) -> str:
    """The user name of the pod's service account."""
    return f"{SERVICE_ACCOUNT}{namespace}:{spec.service_account_name or 'default'}"


def timestamp(now: float) -> str:
    """Format a time for the `admitted-at` annotation."""
    return _second(int(now))


@lru_cache(1)
def _second(now: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now))


def excess_bytes(annotations: Mapping[str, str], added: Mapping[str, str]) -> int:
    """By how much the annotations would pass the API server's limit once `added` is written."""
    merged = {**annotations, **added}
    return max(len("".join((*merged, *merged.values())).encode(errors="replace")) - ANNOTATION_BYTES, 0)


def no_room(metadata: wire.Metadata, queue: str, spare: int = 0) -> Verdict | None:
    """A verdict if the pod's annotations leave no room for those of a release into `queue`, plus `spare` bytes."""
    written = {names.QUEUE: short_name(queue), names.ADMITTED_AT: _SOME_TIME, "": " " * spare}
    if excess := excess_bytes(metadata.annotations, written):
        message = (
            f"The pod's annotations leave no room for those of its release, within Kubernetes' limit of "
            f"{ANNOTATION_BYTES // 1024} KiB. Shorten them by {excess} bytes."
        )
        return Verdict(Reason.RELEASE_REFUSED, message)
    return None


def describe(
    pod: wire.Pod, queue: str, ignored_gates: Collection[str], kinds: serving.ServingKinds | None = None
) -> Pod:
    """Build the part of a pod's record that is the same under QuotaQueues and in front of YuniKorn."""
    metadata, spec = pod.metadata, pod.spec
    size, unlimited = measure(pod)
    gated = is_gated(pod)
    record = Pod(
        uid=metadata.uid,
        namespace=intern(metadata.namespace),
        name=metadata.name,
        queue=queue,
        demand=size,
        created=max(metadata.creation_timestamp.timestamp(), 0) if metadata.creation_timestamp else 0,
        gated=gated,
        priority=spec.priority,
        admitted_at=None if gated else _admitted_at(metadata),
        deleted_at=metadata.deleted_at,
        bound=bool(spec.node_name),
        unlimited=unlimited,
        prefers_nodes=spec.prefers_nodes,
    )
    if gated:
        record.obstacle = _other_gate(spec, ignored_gates)
    if replica := (kinds or serving.built_in()).replica(metadata):
        record.deployment, record.revision = f"{replica.of.kind}/{replica.name}", replica.revision
    record.owner = owners.of(metadata, replica)
    return record


def _other_gate(spec: wire.PodSpec, ignored_gates: Collection[str]) -> Verdict | None:
    for gate in spec.scheduling_gates:
        if gate != GATE and gate.name not in ignored_gates:
            message = (
                f"The pod has another scheduling gate, {gate.name}, and takes no quota until its controller removes "
                "it. If that controller waits for ours, name its gate with --ignore-gate."
            )
            return Verdict(Reason.OTHER_GATE, message)
    return None


def _admitted_at(metadata: wire.Metadata) -> float | None:
    try:
        return datetime.fromisoformat(metadata.annotations[names.ADMITTED_AT]).timestamp()
    except (KeyError, ValueError):
        return None
