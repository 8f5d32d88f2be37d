"""What to look at again, and when."""

import heapq
import itertools
import math
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class Timers(Generic[K]):
    """One timer for each key, at the earliest time asked for. Whoever is woken checks what is due and sets the next."""

    def __init__(self) -> None:
        self._live: dict[K, tuple[float, int, K]] = {}
        self._heap: list[tuple[float, int, K]] = []
        self._serial = itertools.count()
        #: No timer is due before this.
        self.soonest = math.inf

    def set(self, key: K, when: float | None) -> None:
        if when is None:
            self.cancel(key)
        elif key not in self._live or when < self._live[key][0]:
            self._live[key] = entry = (when, next(self._serial), key)
            heapq.heappush(self._heap, entry)
            self.soonest = self._heap[0][0]

    def cancel(self, key: K) -> None:
        # A cancelled entry keeps its key alive, so they may never outnumber the live ones for long.
        if self._live.pop(key, None) and len(self._heap) > 2 * len(self._live):
            self._heap = list(self._live.values())
            heapq.heapify(self._heap)

    @property
    def count(self) -> int:
        return len(self._live)

    def pending(self) -> list[tuple[K, float]]:
        return [(key, when) for when, _, key in self._live.values()]

    def pop_due(self, now: float) -> K | None:
        while self._heap and self._heap[0][0] <= now:
            entry = heapq.heappop(self._heap)
            if self._live.get(entry[2]) is entry:
                return self._live.pop(entry[2])[2]
        self.soonest = self._heap[0][0] if self._heap else math.inf
        return None
