"""Work that events and deadlines have only marked, to be done a step at a time so that no call takes long."""

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any, TypeVar

from gatekeeper.core.model.timers import Timers

T = TypeVar("T")

_marked = itemgetter(0)


class Agenda:
    def __init__(self, timers: Timers[T], expire: Callable[[T, float], None]) -> None:
        self._timers, self._expire = timers, expire
        self._chores: list[tuple[dict[Any, None], Callable[[Any, float], None]]] = []

    def chore(self, do: Callable[[T, float], None]) -> dict[T, None]:
        """Add a chore, and return the set that marks items for `do`. Earlier chores go first, and later items."""
        self._chores.append(({}, do))
        return self._chores[-1][0]

    @property
    def has_work(self) -> bool:
        return any(map(_marked, self._chores))

    def step(self, now: float) -> bool:
        """Handle one due timer, or else one marked item. Returns False if there was nothing to do."""
        if self._timers.soonest <= now and (due := self._timers.pop_due(now)):
            self._expire(due, now)
            return True
        for marked, do in self._chores:
            if marked:
                do(marked.popitem()[0], now)
                return True
        return False

    def drain(self, now: float, steps: Iterator[int]) -> bool:
        """Take steps until the work or `steps` runs out. Returns False if the work did."""
        while self.step(now):
            if next(steps, None) is None:
                return True
        return False
