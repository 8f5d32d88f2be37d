"""The queues that QuotaQueue objects declare, within the autoscaler's ceilings."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import ROOT, QueueSpec, WaitingJobs, short_name
from gatekeeper.kube import wire
from gatekeeper.sources.devices.deviceclasses import DeviceClasses
from gatekeeper.sources.feeds import Feed, Store, Wanted
from gatekeeper.sources.nodes import Nodes
from gatekeeper.sources.protocols import Clock, Queues, Steps
from gatekeeper.sources.provisions import Provisions
from gatekeeper.sources.queues import ceilings, quotaqueue
from gatekeeper.sources.queues.deletions import Deletions
from gatekeeper.sources.queues.flavors import Flavors
from gatekeeper.sources.queues.last_valid import LastValid
from gatekeeper.sources.queues.quotaqueue import Declared, Gangs
from gatekeeper.sources.queues.resolve import Resolved, Timed, resolve

#: A clock that steps back by less than this does not close a window that has just opened.
_STEP_BACK = 60.0


class Stored(NamedTuple):
    """What the status writer needs to know of a QuotaQueue object."""

    uid: str
    generation: int
    status: Any


class NativeQueues(Queues):
    """Follows QuotaQueues, QuotaFlavors and autoscaler ceilings, and resolves them into each queue's settings."""

    def __init__(self, engine: Engine, clock: Clock, wanted: Wanted) -> None:
        self._engine, self._clock = engine, clock
        self.stored: dict[str, Stored] = {}
        self.objects = Store(self._declare, self._queue_changed)
        self._pools = Store(ceilings.of_node_pool, self._outdate)
        self._quotas = Store(ceilings.of_capacity_quota, self._outdate)
        self.nodes = Nodes(engine)
        self.nodes.on_tried = lambda: self._outdate("")
        self.flavors = Flavors(self.nodes, self._outdate)
        self.provisions, self._has_topology = Provisions(engine, wanted), False
        self.deletions = Deletions()
        self.classes = DeviceClasses(wanted, lambda: self._changed.update(dict.fromkeys(self._specs)))
        #: The names of the objects that have changed since the specs were resolved.
        self.outdated: set[str] = set()
        self._edits, self._was_interrupted = 0, False
        #: The `gangs` setting of each queue that has one. The dict is replaced, never changed.
        self.gangs: dict[str, Gangs] = {}
        self.last_valid: dict[str, LastValid] = {}
        self.suspends_new_jobs = False
        self._specs: dict[str, QueueSpec] = {}
        self._changed: dict[str, None] = {}
        self._timed: dict[str, Timed] = {}
        #: From when until when the windows that are in force stay so. `None` if no queue has any.
        self._holds: tuple[float, float] | None = None

    @property
    def changed(self) -> dict[str, None]:
        return self._changed

    def spec(self, name: str) -> QueueSpec | None:
        return self.classes.mark(spec) if (spec := self._specs.get(name)) else None

    def feeds(self) -> list[Feed]:
        return [
            Feed("QuotaQueue", quotaqueue.PATH, wire.CustomObject, self.objects),
            self.flavors.feed(self._uses_flavors),
            Feed("NodePool", ceilings.NODE_POOLS, wire.CustomObject, self._pools, needed=self._uses_ceilings),
            Feed(
                "CapacityQuota", ceilings.CAPACITY_QUOTAS, wire.CustomObject, self._quotas, needed=self._uses_ceilings
            ),
        ]

    def inherit(self, other: Self) -> None:
        """Copy what `other`, which has watched for longer, knows of queues, a deletion under way included."""
        self.objects.inherit(other.objects)
        self.stored, self.deletions = dict(other.stored), other.deletions.copy()
        self.last_valid = dict(other.last_valid)
        for name in (ROOT, *self.stored):
            self._outdate(name)

    def follow_nodes(self) -> None:
        """Follow all of each node from now on, since a pod asks for a topology."""
        if not self._has_topology:
            self._has_topology = True
            self._outdate("")

    def catch_up(self, paused: bool) -> Steps | None:
        if paused:
            return None
        is_edited = bool(self.outdated) or self.deletions.review_at <= self._clock()
        if is_edited and (self._was_interrupted or self.nodes.awaited):
            queues, now, self._was_interrupted = self._declared(), self._clock(), False
            self._take(queues, list(self._resolve(queues, now)), now)
        elif is_edited or (self._has_switched() and not self.nodes.awaited):
            return self._resolve_in_steps()
        return None

    def _resolve_in_steps(self) -> Steps:
        """Resolve the queues a step at a time, since there may be thousands.

        A further edit ends the steps. The queues are then resolved at once, so that edits cannot put that off for ever.
        """
        queues, now, resolved, edits = self._declared(), self._clock(), list[Resolved](), self._edits
        for each in self._resolve(queues, now):
            resolved.append(each)
            yield None
            if self._edits != edits:
                self._was_interrupted = True
                return
        self._take(queues, resolved, now)
        yield None

    def _declared(self) -> tuple[Declared, ...]:
        return *self.objects.values.values(), *self.deletions.lingering(self._engine, self._clock())

    def _resolve(self, queues: Iterable[Declared], now: float) -> Iterator[Resolved]:
        ceiling = partial(ceilings.ceiling, pools=self._pools.values, quotas=self._quotas.values)
        return resolve(queues, ceiling, self.flavors, self._recall, self._timed, now)

    def _take(self, queues: tuple[Declared, ...], resolved: list[Resolved], now: float) -> None:
        """Follow what the settings need of the nodes and, once that is known, put the settings in force."""
        specs = {it.in_force.name: it.in_force for it in resolved}
        usual = {it.usual.name: it.usual for it in resolved if it.usual}
        flavors = {*self.flavors.named({name for each in queues for name in each.flavors})}
        flavors.update(flavor for spec in specs.values() if spec.flaw for flavor in spec.flavors or ())
        label_keys = frozenset(requirement.key for flavor in flavors for requirement in flavor.nodes)
        sizes = any(spec.prefer_fitting_nodes for spec in specs.values())
        room = self._has_topology or any(it.eviction.for_others or it.gang_topology for it in specs.values())
        self.nodes.need(label_keys, sizes, room)
        if any(flavor.provisioning for flavor in flavors):
            self.provisions.follow()
        if not self.nodes.awaited:
            self._put_in_force(queues, specs, usual)
            self._timed = {name: self._timed[name] for name in usual}
            self._holds = (now, min(it.lasts.ends for it in self._timed.values())) if usual else None

    def _has_switched(self) -> bool:
        """Whether a window has opened or closed. The clock may also have stepped back."""
        return self._holds is not None and not self._holds[0] - _STEP_BACK <= self._clock() < self._holds[1]

    def _put_in_force(
        self, queues: Iterable[Declared], specs: dict[str, QueueSpec], usual: dict[str, QueueSpec]
    ) -> None:
        self.outdated.clear()
        old, self._specs, self.gangs, last_valid = self._specs, specs, {}, {}
        for queue in queues:
            name, spec = queue.settings.name, specs[queue.settings.name]
            if (
                last := self._recall(queue)
                if spec.flaw or spec.problem
                else self._note_valid(queue, usual.get(name, spec))
            ):
                last_valid[name] = last
            if gangs := (last.declared if last else queue).gangs:
                self.gangs[name] = gangs
        self.last_valid = last_valid
        self.suspends_new_jobs = any(spec.waiting_jobs is WaitingJobs.SUSPEND for spec in specs.values())
        self._changed |= {name: None for name in specs | old if specs.get(name) != old.get(name)}
        self.classes.follow_for(specs[name] for name in self._changed if name in specs)

    def _note_valid(self, queue: Declared, spec: QueueSpec) -> LastValid | None:
        last, stored = self.last_valid.get(spec.name), self.stored.get(short_name(spec.name))
        if stored is None or (last and last.declared is queue and last.settings == spec):
            return last
        return LastValid(queue, stored.generation, spec, self.flavors.specs(queue.flavors))

    def _recall(self, queue: Declared) -> LastValid | None:
        """An invalid queue's last valid settings: ours, or those in its status if a leader saw a later edit."""
        if not queue.uid:
            return None
        ours, stored = self.last_valid.get(queue.settings.name), self.stored.get(short_name(queue.settings.name))
        found = filter(None, (ours, stored and LastValid.from_status(queue, stored.status)))
        return max((it for it in found if it.declared.uid == queue.uid), key=lambda it: it.generation, default=None)

    def _uses_ceilings(self, kind: str) -> bool:
        queues = self.objects.values.values()
        sources = (source for queue in queues for source in (queue.capacity_from, *queue.flavors.values()) if source)
        return any(bool(source.node_pools) == (kind == "NodePool") for source in sources)

    def _uses_flavors(self, kind: str) -> bool:
        return any(queue.flavors for queue in self.objects.values.values())

    def _declare(self, obj: wire.CustomObject) -> Declared:
        self.stored[obj.metadata.name] = Stored(obj.metadata.uid, obj.metadata.generation, obj.status)
        queue = replace(quotaqueue.declare(obj.metadata.name, obj.spec), uid=obj.metadata.uid)
        # A standby may have missed the last valid edit, which the leader has now written.
        spec, ours = self._specs.get(queue.settings.name), self.last_valid.get(queue.settings.name)
        if spec and (spec.flaw or spec.problem) and self._recall(queue) is not ours:
            self._outdate(obj.metadata.name)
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
        self._edits += 1
