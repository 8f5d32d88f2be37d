"""How long the latest requests of each size have waited in each queue."""

import statistics
from collections import deque
from collections.abc import Mapping

from gatekeeper.core.model.resources import PODS, Resources, Size

#: Limit (queues): Sizes of request, the latest, whose recent wait a queue keeps.
MOST_SIZES = 8
#: A release sooner than this after the creation is no wait. Creation times have whole seconds.
SHORTEST = 3.0
_SAMPLES = 5


def size_of(need: Resources) -> Size:
    return Size({key: amount for key, amount in need.items() if key != PODS and not key.startswith("limits.")})


class Waits:
    def __init__(self) -> None:
        self._of_queue: dict[str, dict[Size, deque[float]]] = {}

    def note(self, queue: str, need: Resources, seconds: float) -> None:
        sizes, size = self._of_queue.setdefault(queue, {}), size_of(need)
        samples = sizes[size] = sizes.pop(size, deque(maxlen=_SAMPLES))
        samples.append(seconds)
        if len(sizes) > MOST_SIZES:
            del sizes[next(iter(sizes))]

    def recall(self, queue: str, stored: Mapping[Size, float]) -> None:
        self._of_queue[queue] = {size: deque([seconds], _SAMPLES) for size, seconds in stored.items()}

    def forget(self, queue: str) -> None:
        self._of_queue.pop(queue, None)

    def recent(self, queue: str) -> dict[Size, float]:
        """By size, the median of the latest waits."""
        return {size: statistics.median(samples) for size, samples in self._of_queue.get(queue, {}).items()}

    def like(self, queue: str, need: Resources) -> float | None:
        """The recent wait of the size that is nearest to a need, if one is within a factor of two in every resource."""
        own = size_of(need)

        def distance(size: Size) -> float:
            return max((max(size[key] / n, n / size[key]) for key, n in own.items()), default=1)

        alike = {
            size: wait for size, wait in self.recent(queue).items() if size.keys() == own.keys() and distance(size) <= 2
        }
        return alike[min(alike, key=distance)] if alike else None
