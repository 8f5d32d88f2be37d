"""Helpers that keep the event loop free, since the webhook and the lease run on one loop with everything else."""

import asyncio
import time

SLICE = 0.005


class Pace:
    """Paces a long walk: `await pace.breathe()` at each item lets other tasks run once a slice is used up."""

    def __init__(self, duty: float = 1.0) -> None:
        """`duty` is the fraction of a core that the walk may take."""
        self._rest = SLICE * (1 / duty - 1)
        self._slice_ends = time.monotonic() + SLICE

    async def breathe(self) -> None:
        if time.monotonic() > self._slice_ends:
            await asyncio.sleep(self._rest)
            self._slice_ends = time.monotonic() + SLICE


class Rate:
    """A token bucket."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._interval = 1 / per_second
        self._credit = burst / per_second
        self._next = 0.0

    async def take(self) -> None:
        now = time.monotonic()
        self._next = max(self._next, now - self._credit) + self._interval
        await asyncio.sleep(max(self._next - now, 0))
