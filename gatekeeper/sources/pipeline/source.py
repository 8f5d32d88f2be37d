"""Keeps an engine in step with the cluster's objects, for the controller, the commands and `simulate` alike.

A pod is placed in its queue, then each stage completes its record, and then the engine observes the record.
"""

import itertools
import math
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import Pod, QueueSpec
from gatekeeper.kube import wire
from gatekeeper.sources.bypasses import Bypasses
from gatekeeper.sources.feeds import Both, Feed, Store, Wanted
from gatekeeper.sources.nodes import Nodes
from gatekeeper.sources.pods import pods, steering
from gatekeeper.sources.protocols import Clock, Placement, Queues, Stage, Steps

#: Between two turns of the event loop: seconds of steps, and queues given to the engine.
_SLICE = 0.01
_QUEUES_AT_ONCE = 200


class Source:
    """The consumer of the pod watch, and the owner of an engine."""

    namespaces: Store[wire.Namespace, Any]

    def __init__(
        self,
        engine: Engine,
        clock: Clock,
        wanted: Wanted,
        queues: Queues,
        placement: Placement,
        stages: Sequence[Stage],
        nodes: Nodes | None = None,
    ) -> None:
        self.engine, self.clock, self.wanted = engine, clock, wanted
        self.queues, self.placement, self._stages = queues, placement, stages
        self.nodes = nodes or Nodes(engine)
        self.bypasses = Bypasses()
        #: The records that some stage has changed, as placement made them. The engine has all other records unchanged.
        self._placed: dict[str, Pod] = {}
        #: What a release needs of each gated pod. Kept only while some queue has flavors.
        self.bases: dict[str, steering.Basis | None] = {}
        #: While set, `catch_up` may leave new edits of queues and other objects for later.
        self.paused = False
        #: The queues that ask for eviction, and whether we have the right to evict: `None` until that is known.
        self.evicting: set[str] = set()
        self.may_evict: bool | None = None
        #: When the last leader was last seen to lead. Infinite for a command, which takes it that one still does.
        self.last_led = math.inf
        self._steps: Steps | None = None

    def feeds(self) -> list[Feed]:
        """The collections that are listed before the pods."""
        of_placement = [
            replace(feed, consumer=Both(feed.consumer, self.bypasses)) if feed.kind == "Namespace" else feed
            for feed in self.placement.feeds()
        ]
        return self.queues.feeds() + of_placement + [feed for stage in self._stages for feed in stage.feeds()]

    @property
    def has_work(self) -> bool:
        """Whether the pods' changes so far call for a `flush` and a decision."""
        return self.engine.has_work or bool(self.queues.changed) or any(stage.has_work for stage in self._stages)

    def permit_eviction(self, permitted: bool | None) -> None:
        self.may_evict = permitted
        self.engine.permit_eviction(bool(permitted))

    def catch_up(self) -> bool:
        """Pass on to the engine a short part of what the feeds have changed. Returns whether more is left."""
        until = time.monotonic() + _SLICE
        while steps := self._steps or self._next_steps():
            self._steps = steps
            for uid in steps:
                if uid and (record := self._placed.get(uid) or self.engine.view.latest(uid)):
                    self._pass_on(replace(record))
                if time.monotonic() > until:
                    return True
            self._steps = None
        if changed := self.queues.changed:
            self._configure(changed)
            return bool(changed) or any(stage.has_work for stage in self._stages if not self.paused)
        return False

    def _next_steps(self) -> Steps | None:
        of_stages = (stage.catch_up(self.paused) for stage in self._stages)
        return self.queues.catch_up(self.paused) or next(filter(None, of_stages), None)

    def flush(self) -> None:
        """Pass every pending change on to the engine. Call before the first pod, and before each decision."""
        while self.catch_up():
            pass

    def expect_no_nodes(self) -> None:
        """Have no pod wait for what only a live cluster brings about: a node, or a bound volume."""
        self.engine.expect_no_nodes()

    def follow_jobs(self) -> None:
        """Ask for the objects that may wait without pods."""

    def recall(self) -> Steps:
        """Give the engine the history that an earlier leader stored. Call between the first pod list and a decision."""
        return iter(())

    def recall_in_part(self) -> None:
        """`recall`, for a source that has only some of the pods."""

    def _configure(self, changed: dict[str, None]) -> None:
        """Take the first few queues off `changed`, and give the engine each of their specs that is new."""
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
            for stage in self._stages:
                stage.ended(pod)
        elif record := self.placement.place(pod):
            if record.gated and self.nodes.needs.label_keys:
                self.bases[record.uid] = steering.basis_to_keep(pod)
            elif self.bases:
                self.bases.pop(record.uid, None)
            self.take(record, pod)
        else:
            self.deleted(pod.metadata.uid, None)

    def take(self, record: Pod, pod: wire.Pod) -> None:
        """Pass a newly placed record through the stages."""
        for stage in self._stages:
            stage.read(record, pod)
        self._pass_on(record)

    def _pass_on(self, placed: Pod) -> None:
        record = placed
        for stage in self._stages:
            record = stage.complete(record)
        if record is not placed:
            self._placed[placed.uid] = placed
        elif self._placed:
            self._placed.pop(placed.uid, None)
        self.engine.observe(record, self.clock())

    def deleted(self, uid: str, last: wire.Pod | None) -> None:
        """Forget a pod that has ended or gone. `last` is the last version that the watch had."""
        # The watch reports a pod that succeeds as deleted. One that is really deleted gets a deletion time first.
        succeeded = last is not None and last.metadata.deletion_timestamp is None and last.status.phase != "Failed"
        self.drop(uid, succeeded)

    def drop(self, uid: str, succeeded: bool) -> None:
        self.engine.forget(uid, self.clock(), succeeded)
        self.bases.pop(uid, None)
        self.placement.forget(uid)
        self._placed.pop(uid, None)
        for stage in self._stages:
            stage.forget(uid)

    def uids(self) -> Collection[str]:
        kept = [uids for uids in (self._placed, *(stage.uids() for stage in self._stages)) if uids]
        return set(self.engine.view.uids()).union(*kept) if kept else self.engine.view.uids()

    def release_annotations(self, pod: Pod) -> dict[str, str]:
        return {key: value for stage in self._stages for key, value in stage.release_annotations(pod).items()}

    def notice(self, pod: Pod) -> tuple[str, str] | None:
        return next(filter(None, (stage.notice(pod) for stage in self._stages)), None)


def evicts(spec: QueueSpec) -> bool:
    return spec.eviction.for_others or bool(spec.eviction.when_unstarted_for or spec.eviction.when_running_for)
