"""A pod goes to the queue that it or its Job names, or else to its namespace's default queue."""

from collections.abc import Collection
from contextlib import suppress

import msgspec

from gatekeeper import names
from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import ROOT, Pod, Reason, Verdict
from gatekeeper.kube import wire
from gatekeeper.sources import forms
from gatekeeper.sources.feeds import Feed, Store, Wanted
from gatekeeper.sources.interning import intern
from gatekeeper.sources.pods import annotations, constraints, disruption, pods
from gatekeeper.sources.pods.annotations import Malformed
from gatekeeper.sources.pods.job_queues import JobQueues
from gatekeeper.sources.pods.serving import ServingKinds
from gatekeeper.sources.protocols import Placement

_NO_QUEUE = f"it has no {names.QUEUE} annotation"
#: Limit (pods): Characters in a user's name. The rest is ignored. A service account's has at most 339.
LONGEST_USER = 512


class NativePlacement(Placement):
    """Places pods in the queues that QuotaQueue objects declare."""

    def __init__(self, engine: Engine, wanted: Wanted, ignored_gates: Collection[str], serving: ServingKinds) -> None:
        self._serving = serving
        self._engine, self._wanted, self._ignored_gates = engine, wanted, frozenset(ignored_gates)
        self.namespaces = Store(default_queue_of, self._namespace_changed)
        self.jobs = JobQueues(self._place_again)
        #: Namespaces in which a pod was seen, whatever became of that pod.
        self._populated: set[str] = set()

    def feeds(self) -> list[Feed]:
        return [Feed("Namespace", "/api/v1/namespaces", wire.Namespace, self.namespaces)]

    def place(self, pod: wire.Pod) -> Pod | None:
        namespace, uid = pod.metadata.namespace, pod.metadata.uid
        self._populated.add(namespace)
        # A pod can outlive its namespace, or overtake it. If the namespace comes, a rescan brings the pod back.
        if has_namespace := namespace in self.namespaces.values:
            default_queue = self.namespaces.values[namespace]
        else:
            default_queue = known.default_queue if (known := self._engine.view.pod(uid)) else None
        record = translate(pod, default_queue, self._ignored_gates, self._queue_of_job(pod), self._serving)
        if record and record.gated and not has_namespace:
            record.obstacle = pods.NO_NAMESPACE
        return record

    def _queue_of_job(self, pod: wire.Pod) -> str | None:
        """The queue that the Job of an ungated pod names. The pod keeps that queue if its Job is deleted first."""
        owner = pod.metadata.controller
        if owner is None or owner.kind != "Job" or pods.is_gated(pod):
            return None
        if owner.uid in self.jobs.queues:
            return self.jobs.queues[owner.uid]
        known = self._engine.view.pod(pod.metadata.uid)
        return known.queue if known and known.bypassed and known.queue != known.default_queue else None

    def _namespace_changed(self, name: str) -> None:
        if name not in self.namespaces.values:
            self._populated.discard(name)
        self._place_again(name)

    def _place_again(self, namespace: str) -> None:
        # We keep nothing of pods that have no queue, so we have to ask for them again.
        if namespace in self._populated:
            self._wanted.pods_of(namespace)


def default_queue_of(namespace: wire.Namespace) -> str | None:
    if (label := namespace.metadata.labels.get(names.DEFAULT_QUEUE)) is None:
        return None
    try:
        return forms.queue_path(label)
    except ValueError:
        # No queue can have this name, so its pods wait as for any queue that does not exist.
        return f"{ROOT}.{label.lower() or '-'}"


def _with_index_labels(pod: wire.Pod) -> wire.PodSpec:
    """The pod's spec as it will be once released, with the node selector that `index-node-labels` gives it.

    The webhook sets these labels at creation, but an admission policy cannot.
    """
    own = pod.spec.node_selector or {}
    selector = own | annotations.node_selector(pod)
    if len(selector) > max(len(own), constraints.MOST_PARTS):
        raise Malformed(f"{names.INDEX_NODE_LABELS}: a node selector may have up to {constraints.MOST_PARTS} keys")
    return msgspec.structs.replace(pod.spec, node_selector=selector)


def translate(
    pod: wire.Pod,
    default_queue: str | None,
    ignored_gates: Collection[str],
    queue_of_job: str | None = None,
    serving: ServingKinds | None = None,
) -> Pod | None:
    """The core's record of a live pod under QuotaQueues, or `None` if the pod is not ours.

    A gated pod's owner can still edit its annotations, past the webhook's checks. Such a pod waits and says why.
    """
    metadata, problem = pod.metadata, _NO_QUEUE
    try:
        queue = annotations.queue(metadata) or queue_of_job
        if names.DEFAULT_QUEUE in metadata.annotations and pods.is_gated(pod):
            queue = _present_default(metadata, default_queue) or queue
    except Malformed as error:
        queue, problem = None, str(error)
        if pods.is_gated(pod):
            default_queue = None
    if queue is None:
        queue, owner = default_queue, metadata.controller
        if not pods.is_gated(pod) and (queue is None or (owner and owner.kind == "DaemonSet")):
            return None

    record = pods.describe(pod, queue or ROOT, ignored_gates, serving)
    record.default_queue, record.user = default_queue, user_of(pod)
    disruption.describe(record, pod)
    if queue is None:
        record.obstacle = Verdict(Reason.QUEUE_NOT_FOUND, f"The pod names no queue: {problem}. Correct the annotation.")
        return record
    if record.gated:
        record.obstacle = pods.no_room(metadata, queue) or record.obstacle
    record.node = intern(constraints.only_node(pod.spec) if record.gated else pod.spec.node_name)
    record.constraints = constraints.of(pod.spec)
    if record.gated and names.INDEX_NODE_LABELS in metadata.annotations:
        try:
            record.constraints = constraints.of(_with_index_labels(pod))
        except Malformed as error:
            record.obstacle = record.obstacle or error.verdict(Reason.GANG_INCOMPLETE)
    if names.PRIORITY in metadata.annotations:
        # A malformed one is refused when it is written, and is no reason to keep a pod waiting.
        with suppress(Malformed):
            record.order = annotations.priority(metadata.annotations)
    # On a pod that bypassed the gate, the flavor annotation is only a request that nobody granted.
    if names.FLAVOR in metadata.annotations and not record.bypassed:
        try:
            record.flavors = annotations.flavors(metadata.annotations)
        except Malformed as error:
            if record.gated and not record.obstacle:
                record.obstacle = error.verdict(Reason.NO_FLAVOR)
    return record


def _present_default(metadata: wire.Metadata, default_queue: str | None) -> str | None:
    """The queue that a pod in a default queue would be given now. `None` if its queue annotation was edited since."""
    if metadata.annotations[names.DEFAULT_QUEUE] != metadata.annotations.get(names.QUEUE):
        return None
    return annotations.read(metadata.labels, names.QUEUE, annotations.queue_path) or default_queue


def user_of(pod: wire.Pod) -> str:
    """The user that a pod counts for. Without the annotation, as from before the install, its service account."""
    metadata = pod.metadata
    name = metadata.annotations.get(names.USER) or pods.service_account(metadata.namespace, pod.spec)
    return intern(name[:LONGEST_USER])
