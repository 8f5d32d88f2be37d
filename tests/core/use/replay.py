"""Plays a seeded mix of Jobs on a virtual clock, and compares each Job's expected start with its real one."""

import heapq
import random
import statistics
from typing import NamedTuple

from gatekeeper.core.model.records import EvictionRules
from tests.core.world import World

HOUR = 3600
MAX, LIMIT, SIZES = 16, 4 * HOUR, (1, 1, 1, 2, 2, 4, 8)


class Outcome(NamedTuple):
    kind: str
    created: float
    expected: float
    started: float
    was_overtaken: bool


def replay(seed, jobs, limited, load=1.1):
    """Jobs run for 2 h on average. With `limited` the queue has a run limit, and a stopped Job is not retried."""
    rng, w = random.Random(seed), World()
    w.queue("q", max={"gpu": MAX}, eviction=EvictionRules(when_running_for=LIMIT * limited))
    gap = 2 * HOUR * sum(SIZES) / len(SIZES) / MAX / load
    events, at = [], w.now
    for index in range(jobs):
        heapq.heappush(events, (at := at + rng.expovariate(1 / gap), "create", f"j{index:05}"))
    expected, started, seen = {}, {}, 0
    while events:
        w.wait(min(events[0][0] - w.now, 10) if limited else events[0][0] - w.now)
        for name in w.evict().split():
            heapq.heappush(events, (w.now + 30, "end", name))
        while events and events[0][0] <= w.now:
            _, action, name = heapq.heappop(events)
            if action == "create" and not w.create(name, gpu=rng.choice(SIZES)):
                expected[name] = w.now, w.engine.expected_starts(w.now).get(name)
            elif action == "end" and name in w.pods:
                w.end(name)
        while seen < len(w.releases):
            name, seen = w.releases[seen].pods[0].name, seen + 1
            started[name] = w.now
            w.bind(name), heapq.heappush(events, (w.now + rng.expovariate(1 / (2 * HOUR)), "end", name))
    for name, (created, it) in expected.items():
        if it:
            overtaken = any(other > name and when < started[name] for other, when in started.items())
            yield Outcome(it.kind, created, it.at, started[name], overtaken)


if __name__ == "__main__":
    found = [it for seed in range(20) for it in replay(seed, jobs=300, limited=False)]
    wait = statistics.median(it.started - it.created for it in found) / HOUR
    error = statistics.median(abs(it.started - it.expected) for it in found) / HOUR
    print(f"{len(found):,} estimates: a median error of {error:.1f} h, on a median wait of {wait:.1f} h")
