"""Pod creation that never pauses and never retries, for the tests that claim that no request fails."""

import asyncio
import itertools
from contextlib import asynccontextmanager

from e2e.harness.pods import is_gated
from gatekeeper.sandbox.waiting import in_background, until


@asynccontextmanager
async def steady_creation(team, queue, clients=3):
    """Yields the names created so far. A pod that is refused, or misses the gate, fails the block."""
    created, numbers, over = [], itertools.count(), asyncio.Event()

    async def client():
        while not over.is_set():
            number = next(numbers)
            # A dry run calls the webhook like any other, and leaves nothing to clean up.
            pod = await team.cluster.create(team.manifest(f"p{number}", queue=queue, cpu=1), dry_run=number % 10 > 0)
            assert is_gated(pod)
            if number % 10 == 0:
                created.append(pod["metadata"]["name"])
            await asyncio.sleep(0.03)
        finished.append(True)

    finished = []
    async with in_background(*(client() for _ in range(clients))):
        await until(lambda: created, "the first pod")
        yield created
        over.set()
        await until(lambda: len(finished) == clients, "the last pod")
