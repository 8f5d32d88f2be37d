"""Entries in order, in a B-tree whose nodes know which of their entries have changed since a search."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from gatekeeper.core.rules.refusal import Thresholds

T = TypeVar("T")

_FAN_OUT = 16
#: A counter that tells whether a change came before or after a search.
tick = itertools.count().__next__


class Index(Generic[T]):
    """One node of the B-tree. Keys are unique. A node that shrinks is not merged, and goes when it is empty."""

    __slots__ = ("changed", "entries", "failures", "is_inner", "keys")

    def __init__(self) -> None:
        #: An inner node's entries are nodes, each under its lowest key.
        self.is_inner = False
        self.entries: list[Any] = []
        self.keys: list[Any] = []
        self.changed: list[int] = []
        #: For each kind of search, the last few failures: their thresholds, and the tick at which each happened.
        self.failures: dict[Hashable, list[tuple[Thresholds, int]]] = {}

    def first(self) -> Any:
        node = self
        while node.is_inner:
            node = node.entries[0]
        return node.entries[0] if node.entries else None

    def add(self, key: Any, entry: T) -> None:
        self._add(key, entry)
        if len(self.keys) > _FAN_OUT:
            right, left = self._cut(_FAN_OUT // 2), self._cut(0)
            self.is_inner = True
            self._insert(0, left.keys[0], left)
            self._insert(1, right.keys[0], right)

    def _add(self, key: Any, entry: T) -> None:
        at = bisect_right(self.keys, key)
        if not self.is_inner:
            self._insert(at, key, entry)
            return
        node = self.entries[at := max(at - 1, 0)]
        node._add(key, entry)
        self.keys[at], self.changed[at] = node.keys[0], tick()
        if len(node.keys) > _FAN_OUT:
            right = node._cut(_FAN_OUT // 2)
            self._insert(at + 1, right.keys[0], right)

    def _insert(self, at: int, key: Any, entry: object) -> None:
        self.keys.insert(at, key)
        self.entries.insert(at, entry)
        self.changed.insert(at, tick())

    def _cut(self, at: int) -> "Index[T]":
        right: Index[T] = Index()
        right.is_inner, right.failures = self.is_inner, {kind: list(each) for kind, each in self.failures.items()}
        right.keys, right.entries, right.changed = self.keys[at:], self.entries[at:], self.changed[at:]
        del self.keys[at:], self.entries[at:], self.changed[at:]
        return right

    def remove(self, key: Any) -> None:
        """Remove an entry. Cached failures stay, since what was true of all the entries is true of the rest."""
        if self.is_inner:
            node = self.entries[at := bisect_right(self.keys, key) - 1]
            node.remove(key)
            if node.keys:
                self.keys[at] = node.keys[0]
                return
        else:
            at = bisect_left(self.keys, key)
        del self.keys[at], self.entries[at], self.changed[at]
        self.is_inner = self.is_inner and bool(self.keys)

    def touch(self, key: Any) -> None:
        self.changed[at := bisect_right(self.keys, key) - 1] = tick()
        if self.is_inner:
            self.entries[at].touch(key)
