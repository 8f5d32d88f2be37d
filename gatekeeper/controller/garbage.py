"""Tunes the garbage collector, whose pauses would otherwise hold up the webhook and the lease."""

import asyncio
import gc
import time
from typing import Any

_LONGEST_COLLECTION = 0.008
_COLLECT_EVERY = 2.0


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


async def collect_regularly() -> None:
    """Run a full garbage collection every few seconds.

    Python collects once it has made more objects than it has freed. A relist replaces objects one for one, so the
    new objects would all wait for one long collection.
    """
    while True:
        await asyncio.sleep(_COLLECT_EVERY)
        gc.collect()
