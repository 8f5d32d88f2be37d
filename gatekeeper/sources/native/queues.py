"""The queues that QuotaQueue objects declare, within the autoscaler's ceilings."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

from gatekeeper.core.engine import Engine
from gatekeeper.core.model import ROOT, QueueSpec
from gatekeeper.kube import wire
from gatekeeper.sources.feeds import Feed, Store, Wanted
from gatekeeper.sources.native import ceilings, quotaqueue
from gatekeeper.sources.native.deletions import Deletions
from gatekeeper.sources.native.deviceclasses import DeviceClasses
from gatekeeper.sources.native.flavors import Flavors
from gatekeeper.sources.native.resolve import resolve
from gatekeeper.sources.nodes import Nodes
from gatekeeper.sources.protocols import Clock, Queues


class Stored(NamedTuple):
    """What the status writer needs to know of a QuotaQueue object."""

    uid: str
    generation: int
    status: Any


class NativeQueues(Queues):
    def __init__(self, engine: Engine, clock: Clock, wanted: Wanted) -> None:
        self._engine, self._clock = engine, clock
        self.stored: dict[str, Stored] = {}
        self.objects = Store(self._declare, self._queue_changed)
        self._pools = Store(ceilings.of_node_pool, self._outdate)
        self._quotas = Store(ceilings.of_capacity_quota, self._outdate)
        self.nodes = Nodes(engine, clock)
        self.nodes.on_tried = lambda: self._outdate("")
        self._flavors = Flavors(self.nodes, self._outdate)
        self.deletions = Deletions()
        self.classes = DeviceClasses(wanted, lambda: self._changed.update(dict.fromkeys(self._specs)))
        #: The names of the objects that have changed since the specs were resolved.
        self.outdated: set[str] = set()
        #: The queues that set `gangs`, and whether to `Auto`. It is replaced, never changed.
        self.automatic: dict[str, bool] = {}
        self._specs: dict[str, QueueSpec] = {}
        self._changed: dict[str, None] = {}

    @property
    def changed(self) -> dict[str, None]:
        return self._changed

    def spec(self, name: str) -> QueueSpec | None:
        return self.classes.mark(spec) if (spec := self._specs.get(name)) else None

    def feeds(self) -> list[Feed]:
        return [
            Feed("QuotaQueue", quotaqueue.PATH, wire.CustomObject, self.objects),
            self._flavors.feed(self._uses_flavors),
            Feed("NodePool", ceilings.NODE_POOLS, wire.CustomObject, self._pools, needed=self._uses_ceilings),
            Feed(
                "CapacityQuota", ceilings.CAPACITY_QUOTAS, wire.CustomObject, self._quotas, needed=self._uses_ceilings
            ),
        ]

    def inherit(self, other: Self) -> None:
        """Take over what a source that has watched for longer knows of queues, a deletion under way included."""
        self.objects.inherit(other.objects)
        self.stored, self.deletions = dict(other.stored), other.deletions.copy()
        self.outdated |= {ROOT, *self.stored}

    def catch_up(self, paused: bool) -> None:
        if not paused and (self.outdated or self.deletions.review_at <= self._clock()):
            queues = *self.objects.values.values(), *self.deletions.lingering(self._engine, self._clock())
            label_keys = self._flavors.label_keys({name for each in queues for name in each.flavors})
            self.nodes.need(label_keys, sizes=any(each.settings.prefer_fitting_nodes for each in queues))
            if self.nodes.awaited:
                return
            self.outdated.clear()
            self.automatic = {each.settings.name: each.automatic for each in queues if each.automatic is not None}
            old, pools, quotas = self._specs, self._pools.values, self._quotas.values
            self._specs = resolve(queues, lambda source: ceilings.ceiling(source, pools, quotas), self._flavors.find)
            self._changed |= {name: None for name in self._specs | old if self._specs.get(name) != old.get(name)}
            self.classes.follow_for(self._specs[name] for name in self._changed if name in self._specs)

    def _uses_ceilings(self, kind: str) -> bool:
        queues = self.objects.values.values()
        sources = (source for queue in queues for source in (queue.capacity_from, *queue.flavors.values()) if source)
        return any(bool(source.node_pools) == (kind == "NodePool") for source in sources)

    def _uses_flavors(self, kind: str) -> bool:
        return any(queue.flavors for queue in self.objects.values.values())

    def _declare(self, obj: wire.CustomObject) -> quotaqueue.Declared:
        self.stored[obj.metadata.name] = Stored(obj.metadata.uid, obj.metadata.generation, obj.status)
        queue = quotaqueue.declare(obj.metadata.name, obj.spec)
        if created := obj.metadata.creation_timestamp:
            queue = replace(queue, settings=replace(queue.settings, created=created.timestamp()))
        self.deletions.seen(queue, terminating=obj.metadata.deletion_timestamp is not None)
        return queue

    def _queue_changed(self, name: str) -> None:
        if name not in self.objects.values:
            del self.stored[name]
            self.deletions.deleted(quotaqueue.path_of(name), self._clock())
        self._outdate(name)

    def _outdate(self, name: str) -> None:
        self.outdated.add(name)
