"""What `usageHalfLife` costs the core: for each event, and as time passes."""

import statistics
from unittest.mock import patch

from e2e.bench.width import CYCLES, ROUNDS, RUNNING, Backlog, amounts
from gatekeeper.core.backlog.index import Index
from gatekeeper.core.model.records import QueueSpec

HALF_LIVES = {"24h": 86_400, "1h": 3600}
TICKS = 24 * 60


def teams(queues, users, half_life):
    """A full root over that many leaves, with the users spread over them."""
    root = QueueSpec("root", amounts(RUNNING), usage_half_life=half_life)
    leaves = [QueueSpec(f"root.q{n}") for n in range(queues)]
    return Backlog([root, *leaves], lambda n: {"queue": f"root.q{n % users % queues}", "user": f"u{n % users}"}, pace=1)


def placings(work):
    """How many times a queue, a user or a request is given a place in an order."""
    with patch.object(Index, "add", autospec=True, side_effect=Index.add) as add:
        work()
    return add.call_count


def a_quiet_day(backlog):
    for _ in range(TICKS):
        backlog.now += 60
        assert not backlog.release()


def rows(queues=2000, users=10_000):
    """Turns go out of date in bursts, which a median of rounds would hide."""
    off, on = teams(queues, users, None), {name: teams(queues, users, each) for name, each in HALF_LIVES.items()}
    rounds = [[backlog.one_round() for backlog in (off, *on.values())] for _ in range(ROUNDS)]
    without, *costs = map(statistics.mean, zip(*rounds, strict=True))
    for name, cost in zip(on, costs, strict=True):
        what = f"One event with a half-life of {name} against none, {queues:,} queues and {users:,} users"
        yield what, f"{cost * 1e6:.0f} µs, {cost / without:.2f} times as much"
    busy, quiet = placings(on["1h"].one_round), placings(lambda: a_quiet_day(on["1h"]))
    yield "Entries sorted anew with history", f"{quiet} in a day with no event, {busy} in {3 * CYCLES} events"
