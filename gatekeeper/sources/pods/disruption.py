"""What a pod says of being disrupted: whether its place is kept, and how readily it is evicted."""

from contextlib import suppress
from functools import lru_cache

from gatekeeper import names
from gatekeeper.core.model.records import EvictionCause, Pod, Protection
from gatekeeper.kube import wire
from gatekeeper.sources import forms

#: Event Evicted: The pod was evicted. It says for whom, on the pod and its owner, but names no pod of another
#: namespace.
EVICTED = "Evicted"
#: Event GangLetGo: The gang could not get all of its nodes, so its Job was suspended to try again. It says what the
#: autoscaler said, on the pods and their owner.
LET_GO = "GangLetGo"
STOPPED = EVICTED, LET_GO
#: The reason in the `Warning` condition of a queue that asks for eviction when the install has no right to evict.
NOT_PERMITTED = "EvictionNotPermitted"
NO_RIGHT = (
    "spec.eviction has no effect, since this install has no right to evict: "
    "apply manifests/eviction.yaml, or set the chart's eviction.enabled"
)
#: Only the two system priority classes are above this.
_HIGHEST_USER_PRIORITY = 1_000_000_000
#: Limit (eviction): Tolerations of a waiting pod that are read, to find a node on which to make room.
_MOST_TOLERATIONS = 128
_CAUSES = frozenset(map(str, EvictionCause))
_STATIC = "kubernetes.io/config.mirror"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
#: The labels of pods that only direct workers.
_DRIVERS = frozenset(
    (
        ("spark-role", "driver"),
        ("ray.io/node-type", "head"),
        ("training.kubeflow.org/job-role", "launcher"),
        ("dask.org/component", "scheduler"),
        ("dask.org/component", "job-runner"),
    )
)
#: The labels of pods whose eviction ends the rest of their application too.
_HEADS = _DRIVERS | {("leaderworkerset.sigs.k8s.io/worker-index", "0"), ("training.kubeflow.org/job-role", "master")}


def describe(record: Pod, pod: wire.Pod) -> None:
    """Set the fields of a pod's record that bear on disruption. The record's owner must be set already."""
    controller = pod.metadata.controller
    kind = controller.kind if controller else ""
    record.serving = bool(record.deployment) or kind == "StatefulSet"
    record.driver = not _DRIVERS.isdisjoint(pod.metadata.labels.items())
    record.may_outrank = pod.spec.preemption_policy != "Never"
    record.deadline, record.grace = pod.spec.active_deadline_seconds, pod.spec.termination_grace_period_seconds
    if record.gated:
        record.tolerations = _shared(pod.spec.tolerations[:_MOST_TOLERATIONS])
    else:
        record.started = pod.has_started
        record.started_at = pod.status.start_time.timestamp() if pod.status.start_time else None
    if (cause := pod.metadata.annotations.get(names.EVICTING)) in _CAUSES:
        record.condemned, record.evicted_for = not record.gated, EvictionCause(cause)
    # Any pod can name such an owner, so the protection is only for a pod that was let past the gate.
    if record.bypassed and (kind == "DaemonSet" or _runs_the_cluster(pod)):
        record.protection = Protection.NEVER
    elif record.owner is None or not _HEADS.isdisjoint(pod.metadata.labels.items()) or _opts_out(pod.metadata):
        record.protection = Protection.GOES_LAST


@lru_cache(1024)
def _shared(tolerations: tuple[wire.Toleration, ...]) -> tuple[wire.Toleration, ...]:
    return tolerations


def _runs_the_cluster(pod: wire.Pod) -> bool:
    is_ours = pod.spec.service_account_name == names.PRODUCT
    return is_ours or _STATIC in pod.metadata.annotations or pod.spec.priority > _HIGHEST_USER_PRIORITY


def _opts_out(metadata: wire.Metadata) -> bool:
    """Whether the pod opts out of an autoscaler's evictions. An opt-out for a limited time counts as permanent."""
    if value := metadata.annotations.get(_DO_NOT_DISRUPT):
        with suppress(ValueError):
            if value == "true" or forms.duration(value) > 0:
                return True
    return metadata.annotations.get(_SAFE_TO_EVICT) in ("false", "on-completion")
