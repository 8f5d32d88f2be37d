"""Keeps an engine in step with the cluster's objects, for the controller, the CLI and `simulate` alike."""

import itertools
import time
from collections.abc import Collection
from typing import Any

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import QueueSpec
from gatekeeper.kube import wire
from gatekeeper.sources.feeds import Feed, Store, Wanted
from gatekeeper.sources.nodes import Nodes
from gatekeeper.sources.pods import pods, steering
from gatekeeper.sources.protocols import Clock, Gangs, Placement, Queues, Steps

#: Between two turns of the event loop: seconds of steps, and queues given to the engine.
_SLICE = 0.01
_QUEUES_AT_ONCE = 200


class Source:
    """It is itself the consumer of pods."""

    namespaces: Store[wire.Namespace, Any]

    def __init__(
        self,
        engine: Engine,
        clock: Clock,
        wanted: Wanted,
        queues: Queues,
        placement: Placement,
        gangs: Gangs,
        nodes: Nodes | None = None,
    ) -> None:
        self.engine, self.clock, self.wanted = engine, clock, wanted
        self.queues, self.placement, self.gangs = queues, placement, gangs
        self.nodes = nodes or Nodes(engine, clock)
        #: Of gated pods, and only while some queue has flavors.
        self.bases: dict[str, steering.Basis | None] = {}
        #: While set, `catch_up` need not begin on a new edit.
        self.paused = False
        #: The queues that ask for eviction, and whether we have the right, if that is known.
        self.evicting: set[str] = set()
        self.may_evict: bool | None = None
        self._steps: Steps | None = None

    def feeds(self) -> list[Feed]:
        """What is listed before the pods."""
        return self.queues.feeds() + self.placement.feeds() + self.gangs.feeds()

    @property
    def has_work(self) -> bool:
        """Whether the pods passed in call for a `flush` and a decision."""
        return self.gangs.has_work or bool(self.queues.changed) or self.engine.has_work

    def permit_eviction(self, permitted: bool | None) -> None:
        self.may_evict = permitted
        self.engine.permit_eviction(bool(permitted))

    def catch_up(self) -> bool:
        """Pass on to the engine a short part of what the feeds have changed. Returns whether more is left."""
        until = time.monotonic() + _SLICE
        while steps := self._steps or self.queues.catch_up(self.paused) or self.gangs.catch_up(self.paused):
            self._steps = steps
            for _ in steps:
                if time.monotonic() > until:
                    return True
            self._steps = None
        if changed := self.queues.changed:
            self._configure(changed)
        return bool(changed)

    def flush(self) -> None:
        """Pass on all of it. That must be done, one way or the other, before the first pod and each decision."""
        while self.catch_up():
            pass

    def recall(self) -> Steps:
        """Give the engine what an earlier leader left for it: after the first list of pods, and before a decision."""
        return iter(())

    def _configure(self, changed: dict[str, None]) -> None:
        """Take the first few queues off `changed`, and give the engine those of their specs that are new."""
        specs = {name: self.queues.spec(name) for name in itertools.islice(changed, _QUEUES_AT_ONCE)}
        for name in specs:
            del changed[name]
        queues = self.engine.tree.queues
        known = {name: queues[name].spec for name in specs if name in queues}
        if news := {name: spec for name, spec in specs.items() if spec != known.get(name)}:
            self.engine.configure(news)
            self.evicting.difference_update(news)
            self.evicting.update(name for name, spec in news.items() if spec and evicts(spec))

    def changed(self, pod: wire.Pod) -> None:
        if pods.has_ended(pod):
            self.deleted(pod.metadata.uid, pod)
            self.gangs.ended(pod)
        elif record := self.placement.place(pod):
            if record.gated and self.nodes.needs.label_keys:
                self.bases[record.uid] = steering.basis_to_keep(pod)
            elif self.bases:
                self.bases.pop(record.uid, None)
            self.gangs.observe(record, pod)
        else:
            self.deleted(pod.metadata.uid, None)

    def deleted(self, uid: str, last: wire.Pod | None) -> None:
        """The pod watch reports one that succeeds as deleted, in its state before. One that is really deleted
        gets a deletion time first, even by force."""
        succeeded = last is not None and last.metadata.deletion_timestamp is None and last.status.phase != "Failed"
        self.engine.forget(uid, self.clock(), succeeded)
        self.bases.pop(uid, None)
        self.placement.forget(uid)
        self.gangs.forget(uid)

    def uids(self) -> Collection[str]:
        return self.gangs.uids()


def evicts(spec: QueueSpec) -> bool:
    return spec.eviction.for_others or bool(spec.eviction.when_unstarted_for)
