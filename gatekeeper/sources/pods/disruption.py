"""What a pod says of being disrupted: whether its place is kept, and how readily it is evicted."""

from contextlib import suppress

from gatekeeper import names
from gatekeeper.core.model.records import Pod, Protection
from gatekeeper.kube import wire
from gatekeeper.sources import forms

#: Event Evicted: The pod was evicted. It says for whom, on the pod and its owner, but names no pod of another
#: namespace.
EVICTED = "Evicted"
#: The `Warning` condition of a queue that asks for eviction in vain.
NOT_PERMITTED = "EvictionNotPermitted"
NO_RIGHT = (
    "spec.eviction has no effect, since this install has no right to evict: "
    "apply manifests/eviction.yaml, or set the chart's eviction.enabled"
)
#: Only the two system priority classes are above this.
_HIGHEST_USER_PRIORITY = 1_000_000_000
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
#: The labels of pods that take the rest of their application with them.
_HEADS = _DRIVERS | {("leaderworkerset.sigs.k8s.io/worker-index", "0"), ("training.kubeflow.org/job-role", "master")}


def describe(record: Pod, pod: wire.Pod) -> None:
    """Complete a record that has its owner."""
    controller = pod.metadata.controller
    kind = controller.kind if controller else ""
    record.serving = bool(record.deployment) or kind == "StatefulSet"
    record.driver = not _DRIVERS.isdisjoint(pod.metadata.labels.items())
    record.may_outrank = pod.spec.preemption_policy != "Never"
    # Any pod can claim such an owner, so it counts only for one that was let past the gate.
    if record.bypassed and (kind == "DaemonSet" or _runs_the_cluster(pod)):
        record.protection = Protection.NEVER
    elif record.owner is None or not _HEADS.isdisjoint(pod.metadata.labels.items()) or _opts_out(pod.metadata):
        record.protection = Protection.GOES_LAST


def _runs_the_cluster(pod: wire.Pod) -> bool:
    is_ours = pod.spec.service_account_name == names.PRODUCT
    return is_ours or _STATIC in pod.metadata.annotations or pod.spec.priority > _HIGHEST_USER_PRIORITY


def _opts_out(metadata: wire.Metadata) -> bool:
    """Of an autoscaler's evictions. One that does so for a while is taken to do so for good."""
    if value := metadata.annotations.get(_DO_NOT_DISRUPT):
        with suppress(ValueError):
            if value == "true" or forms.duration(value) > 0:
                return True
    return metadata.annotations.get(_SAFE_TO_EVICT) in ("false", "on-completion")
