"""Keeps a QuotaQueue in force for a moment after its object has been deleted.

A bulk deletion takes one object at a time, in any order, and no queue that it has yet to reach may get more room on the
way. So a deleted queue that holds something back goes on doing so until the bulk deletion is over: until a few seconds
pass in which none of the queues that existed beside the deleted one is deleted.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import ROOT, QueueSpec, parent_name
from gatekeeper.sources.queues.quotaqueue import Declared

#: A bulk deletion is over once it has paused for this long.
QUIET = 5.0
_REVIEW_EVERY = 0.5


class _Live(NamedTuple):
    queue: Declared
    #: The queue's place in the order in which we first saw the queues.
    number: int
    #: Whether only a finalizer keeps the queue's object.
    terminating: bool


class _Deleted(NamedTuple):
    queue: Declared
    #: Live queues with a lower number existed beside this queue before its deletion.
    number: int
    until: float


class Deletions:
    """Tracks live and just-deleted queues, to say which deleted ones stay in force."""

    def __init__(self) -> None:
        self._live: dict[str, _Live] = {}
        self._deleted: dict[str, _Deleted] = {}
        self._count = 0
        #: How many queues the process's first list had, and until when a deletion of one of them may belong to a bulk
        #: deletion that began before that list.
        self._first_list = (0, -math.inf)
        #: When `lingering` may next change by itself.
        self.review_at = math.inf

    def copy(self) -> "Deletions":
        twin = copy.copy(self)
        twin._live, twin._deleted = dict(self._live), dict(self._deleted)
        return twin

    def listed(self, now: float) -> None:
        """Note that the process's first list has ended. That list may have come in the middle of a bulk deletion."""
        self._first_list = self._count, now + QUIET

    def seen(self, queue: Declared, terminating: bool) -> None:
        name = queue.settings.name
        self._deleted.pop(name, None)
        if known := self._live.get(name):
            self._live[name] = _Live(queue, known.number, terminating)
        else:
            self._live[name] = _Live(queue, self._count, terminating)
            self._count += 1

    def deleted(self, name: str, now: float) -> None:
        queue, number, _ = self._live.pop(name)
        until = now + QUIET
        self._deleted |= {key: old._replace(until=until) for key, old in self._deleted.items() if number < old.number}
        self._deleted[name] = _Deleted(queue, self._count, until)

        listed, unsure_until = self._first_list
        if number < listed and now < unsure_until:
            self._first_list = 0, -math.inf
            # Any ancestor without an object may have had one, with limits that we never saw.
            problem = "its object may just have been deleted, and other queues are being deleted"
            for missing in self._oldest_below().keys() - self._live.keys() - self._deleted.keys():
                self._deleted[missing] = _Deleted(Declared(QueueSpec(missing, problem=problem)), listed, until)

    def lingering(self, engine: Engine, now: float) -> list[Declared]:
        """The deleted queues that stay in force. The others are forgotten."""
        self.review_at = math.inf
        if not self._deleted:
            return []
        oldest_below = self._oldest_below()
        unfinished = {above for name, live in self._live.items() if live.terminating for above in _ancestors(name)}
        kept = {}
        for name, (queue, number, until) in self._deleted.items():
            if now >= until and name not in unfinished:
                continue
            if name in oldest_below:
                if oldest_below[name] < number:
                    kept[name] = queue
            elif self._holds_back_others(name, engine, oldest_below):
                kept[name] = Declared(replace(queue.settings, problem="it has just been deleted"))
        self._deleted = {name: self._deleted[name] for name in kept}
        if kept:
            self.review_at = now + _REVIEW_EVERY
        return list(kept.values())

    def _holds_back_others(self, name: str, engine: Engine, parents: dict[str, int]) -> bool:
        """Whether dropping this queue would make an ancestor a leaf, or uncharge pods that skipped the gate."""
        if any(above in self._live and above not in parents and above != ROOT for above in _ancestors(name)):
            return True
        queue = engine.tree.queues.get(name)
        return name != ROOT and queue is not None and engine.ledger.of(queue).bypassed > 0

    def _oldest_below(self) -> dict[str, int]:
        """For each ancestor of a live queue, the lowest `number` among its live descendants."""
        oldest: dict[str, int] = {}
        for name, live in self._live.items():
            for above in _ancestors(name):
                oldest.setdefault(above, live.number)
        return oldest


def _ancestors(name: str) -> Iterator[str]:
    while name := parent_name(name):
        yield name
