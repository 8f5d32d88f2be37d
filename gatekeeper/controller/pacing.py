"""Helpers that keep the event loop free, since the webhook and the lease run on one loop with everything else."""

import asyncio
import gc
import time
from typing import Any

SLICE = 0.005
_LONGEST_COLLECTION = 0.008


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


def bound_collection_pauses() -> None:
    """Keep garbage collections short, by freezing the survivors of any full collection that takes long.

    A full collection walks every pod's record, which takes most of a second at 150,000 pods. Later collections skip
    frozen objects. Reference counts still free a frozen object, and the core breaks its own cycles. aiohttp does not,
    so a frozen watch that then breaks leaves some forty objects behind until `gc.unfreeze`, which ends each term.
    """
    started = 0.0

    def callback(phase: str, info: dict[str, Any]) -> None:
        nonlocal started
        if phase == "start":
            started = time.process_time()
        elif info["generation"] == 2 and time.process_time() - started > _LONGEST_COLLECTION:
            gc.freeze()

    # Full collections come often, so that each finds little that is not frozen.
    gc.set_threshold(700, 10, 2)
    gc.collect()
    gc.freeze()
    gc.callbacks.append(callback)
