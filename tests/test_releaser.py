"""How many writes each queue has in flight. What the API server makes of one is in e2e/."""

import asyncio
import time
from collections import Counter
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from gatekeeper.controller import releaser
from gatekeeper.controller.releaser import ALONE, SHARED, SHARING_LASTS, Releaser
from gatekeeper.sandbox.waiting import in_background
from tests.queues.objects import NOW, Fed, pod


class Writes:
    """A releaser whose writes end only when the test says so."""

    def __init__(self):
        self.source, self.open, self.skipped = Fed(), [], 0
        for name in ("large", "small"):
            self.source.queue(name)
        self.releaser = Releaser(self, Mock(), self.source, Mock(), Mock(), Mock(), Mock())

    async def request(self, method, path, body, **options):
        self.open.append((path.rpartition("/")[2].partition("-")[0], ended := asyncio.Event()))
        await ended.wait()

    async def create(self, queue, count):
        """Returns the writes in flight, by queue."""
        for _ in range(count):
            self.source.changed(pod(f"{queue}-{len(self.source.uids())}", annotations={"queue": queue}))
        for release in self.source.engine.decide(NOW):
            self.releaser.submit(release)
        return await self._in_flight()

    async def answer(self):
        """End every open write, and return those that follow."""
        while self.open:
            self.open.pop()[1].set()
        return await self._in_flight()

    async def _in_flight(self):
        for _ in range(200):
            await asyncio.sleep(0)
        return Counter(queue for queue, _ in self.open)


@pytest.fixture
def writes(monkeypatch):
    writes = Writes()
    monkeypatch.setattr(releaser, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + writes.skipped))
    return writes


async def test_a_small_queue_goes_at_once_and_the_large_one_makes_room_until_it_is_alone_again(writes):
    async with in_background(writes.releaser.run()):
        assert await writes.create("large", 100) == {"large": ALONE}
        assert await writes.create("small", 1) == {"large": ALONE, "small": 1}
        assert await writes.answer() == {"large": SHARED}
        writes.skipped += SHARING_LASTS
        assert await writes.answer() == {"large": ALONE}


async def test_sharing_lasts_while_the_small_queue_goes_on_however_long_ago_the_backlog_was_decided(writes):
    async with in_background(writes.releaser.run()):
        await writes.create("large", 100)
        for _ in range(3):
            writes.skipped += SHARING_LASTS
            await writes.create("small", 1)
            assert await writes.answer() == {"large": SHARED}
