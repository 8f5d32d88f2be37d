"""Which pods are YuniKorn's, and what their namespaces say. A pod gets its queue later, from its application."""

from collections.abc import Collection

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.dependents import Dependents
from gatekeeper.core.model.records import Pod
from gatekeeper.kube import wire
from gatekeeper.sources.feeds import Feed, Store, Wanted
from gatekeeper.sources.pods import pods
from gatekeeper.sources.protocols import Clock, Placement
from gatekeeper.sources.yunikorn import namespaces
from gatekeeper.sources.yunikorn.applications import Applications
from gatekeeper.sources.yunikorn.partition import UNPLACED, Partition

#: The bytes that a release may add to a pod's annotations while its queue is unknown: the longest path, and a gang's
#: timeout.
_RELEASE_BYTES = 2304


class YuniKornPlacement(Placement):
    def __init__(self, engine: Engine, clock: Clock, wanted: Wanted, ignored_gates: Collection[str]) -> None:
        self._engine, self._clock, self._wanted, self._ignored_gates = engine, clock, wanted, frozenset(ignored_gates)
        self.namespaces = Store(namespaces.read, self._namespace_changed)
        self.applications = Applications(engine, clock, Partition(None, self.namespaces.values))
        #: Namespaces that have YuniKorn's quota or parent-queue annotations.
        self._annotated: set[str] = set()
        #: The pods that were first seen without their namespace: they have outlived it, or overtaken it.
        self._without_namespace: Dependents[str] = Dependents()

    def feeds(self) -> list[Feed]:
        return [Feed("Namespace", "/api/v1/namespaces", wire.Namespace, self.namespaces)]

    def place(self, pod: wire.Pod) -> Pod | None:
        metadata = pod.metadata
        has_namespace = metadata.namespace in self.namespaces.values
        # Another scheduler's pod has our gate only by accident, such as a change of mode, and takes no quota.
        if pod.spec.scheduler_name != pods.YUNIKORN and not pods.is_gated(pod):
            return None
        if not has_namespace and (pods.is_gated(pod) or metadata.uid not in self.applications.uids()):
            self._without_namespace.note(metadata.uid, metadata.namespace)
        record = pods.describe(pod, UNPLACED, self._ignored_gates)
        if record.gated and record.deleted_at is not None and not self._engine.is_releasing(record.uid):
            return None
        if record.gated:
            refusal = pods.no_room(metadata, UNPLACED, _RELEASE_BYTES) if has_namespace else pods.NO_NAMESPACE
            record.obstacle = refusal or record.obstacle
        record.may_overdraw = pod.spec.preemption_policy != "Never"
        return record

    def forget(self, uid: str) -> None:
        self._without_namespace.note(uid)

    def _namespace_changed(self, name: str) -> None:
        # Pods seen before this namespace were placed without its annotations, so forget them. Nothing is decided until
        # the rescan has brought them back.
        for uid in list(self._without_namespace.of(name)):
            if not self._engine.is_releasing(uid):
                self._engine.forget(uid, self._clock())
                self.applications.forget(uid)
                self.forget(uid)
            self._wanted.pods_of(name)
        if self.namespaces.values.get(name, namespaces.PLAIN) != namespaces.PLAIN:
            self._annotated.add(name)
        elif name in self._annotated:
            self._annotated.remove(name)
        else:
            return
        self.applications.namespace_changed(name)
