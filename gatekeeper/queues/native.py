"""The source that reads QuotaQueues."""

from collections.abc import Collection
from typing import Any, NamedTuple

from gatekeeper import names
from gatekeeper.core.model import ROOT, QueueSpec
from gatekeeper.kube import wire
from gatekeeper.queues import ceilings, forms, pods, quotaqueue
from gatekeeper.queues.jobs import GangJobs
from gatekeeper.queues.placeholders import Placeholders
from gatekeeper.queues.resolve import resolve
from gatekeeper.queues.source import Clock, Feed, Source, Store


class Stored(NamedTuple):
    """What the status writer needs to know of a QuotaQueue object."""

    uid: str
    generation: int
    status: Any


class QuotaQueues(Source):
    def __init__(self, clock: Clock, ignored_gates: Collection[str] = ()) -> None:
        super().__init__(clock, ignored_gates)
        self.stored: dict[str, Stored] = {}
        self.queues = Store(self._declare, self._queue_changed)
        self.namespaces = Store(default_queue_of, self._namespace_changed)
        self._pools = Store(ceilings.of_node_pool, self._outdate)
        self._quotas = Store(ceilings.of_capacity_quota, self._outdate)
        self._jobs = GangJobs(self.engine)
        self._placeholders = Placeholders(self.engine)
        self._outdated = False
        self._specs: dict[str, QueueSpec] = {}
        #: The queues whose spec the engine may not have yet, parents first.
        self._changed: dict[str, None] = {}
        #: Namespaces in which a pod was seen, whatever became of it.
        self._populated: set[str] = set()

    def feeds(self) -> list[Feed]:
        return [
            Feed("QuotaQueue", quotaqueue.PATH, wire.CustomObject, self.queues),
            Feed("Namespace", "/api/v1/namespaces", wire.Namespace, self.namespaces),
            Feed("NodePool", ceilings.NODE_POOLS, wire.CustomObject, self._pools, needed=self._uses_ceilings),
            Feed(
                "CapacityQuota", ceilings.CAPACITY_QUOTAS, wire.CustomObject, self._quotas, needed=self._uses_ceilings
            ),
            Feed("Job", "/apis/batch/v1/jobs", wire.Job, self._jobs),
        ]

    def catch_up(self) -> bool:
        if self._outdated:
            self._outdated = False
            old, pools, quotas = self._specs, self._pools.values, self._quotas.values
            self._specs = resolve(self.queues.values.values(), lambda source: ceilings.ceiling(source, pools, quotas))
            self._changed |= {name: None for name in self._specs | old if self._specs.get(name) != old.get(name)}
        if self._changed:
            self.publish(self._changed, self._specs.get)
        return bool(self._changed)

    def live(self, pod: wire.Pod) -> None:
        namespace, uid = pod.metadata.namespace, pod.metadata.uid
        self._populated.add(namespace)
        # A pod can overtake its namespace, whose label says which queues it may use. The rescan brings it back.
        if namespace not in self.namespaces.values and uid not in self.uids():
            return
        record = pods.translate(pod, self.namespaces.values.get(namespace), self.ignored_gates)
        if record is None:
            self.gone(uid, False)
            return
        owners = pod.metadata.owner_references
        self._placeholders.observe(record, owners[0].uid if owners and pods.is_placeholder(pod) else None, self.clock())

    def gone(self, uid: str, succeeded: bool) -> None:
        super().gone(uid, succeeded)
        self._placeholders.forget(uid)

    def _uses_ceilings(self, kind: str) -> bool:
        sources = (queue.capacity_from for queue in self.queues.values.values() if queue.capacity_from)
        return any(bool(source.node_pools) == (kind == "NodePool") for source in sources)

    def _declare(self, obj: wire.CustomObject) -> quotaqueue.Declared:
        self.stored[obj.metadata.name] = Stored(obj.metadata.uid, obj.metadata.generation, obj.status)
        return quotaqueue.declare(obj.metadata.name, obj.spec)

    def _queue_changed(self, name: str) -> None:
        if name not in self.queues.values:
            del self.stored[name]
        self._outdate(name)

    def _outdate(self, name: str) -> None:
        self._outdated = True

    def _namespace_changed(self, name: str) -> None:
        # We keep nothing of pods that have no queue, so we have to ask for them again.
        if name not in self.namespaces.values:
            self._populated.discard(name)
        elif name in self._populated:
            self.rescan.add(name)


def default_queue_of(namespace: wire.Namespace) -> str | None:
    if (label := namespace.metadata.labels.get(names.DEFAULT_QUEUE)) is None:
        return None
    try:
        return forms.queue_path(label)
    except ValueError:
        # No queue can have this name, so its pods wait as for any queue that does not exist.
        return f"{ROOT}.{label.lower() or '-'}"
