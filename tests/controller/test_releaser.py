"""How many writes each queue has in flight, and for how long. What the API server makes of one is in e2e/."""

import asyncio
import time
from collections import Counter
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from gatekeeper.controller import releaser
from gatekeeper.controller.releaser import ALONE, SHARED, SHARING_LASTS, Releaser
from gatekeeper.kube.errors import ApiError, Unreachable
from gatekeeper.sandbox.waiting import in_background
from tests.sources.objects import NOW, Fed, pod
from tests.virtual_time import in_virtual_time


class Writes:
    """A releaser whose writes end only when the test says so."""

    def __init__(self):
        self.source, self.open, self.skipped = Fed(), [], 0
        for name in ("large", "small"):
            self.source.queue(name)
        self.releaser = Releaser(self, Mock(), self.source, Mock(), Mock(), Mock())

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


class SlowWrites:
    """A releaser with a backlog, whose writes take `delay` seconds, and fail for the pods in `broken`."""

    def __init__(self, count, delay, broken=()):
        self.source, self.delay, self.broken, self.timeouts = Fed(), delay, broken, []
        self.source.queue("q")
        self.releaser = Releaser(self, Mock(), self.source, Mock(), Mock(), Mock())
        self.create(count)

    def create(self, count):
        for _ in range(count):
            self.source.changed(pod(f"p{len(self.source.uids())}", annotations={"queue": "q"}))
        for release in self.source.engine.decide(NOW):
            self.releaser.submit(release)

    async def request(self, method, path, body, timeout, **options):
        self.timeouts.append(timeout)
        await asyncio.sleep(min(self.delay, timeout))
        if timeout < self.delay:
            raise Unreachable("no answer")
        if path.rpartition("/")[2] in self.broken:
            raise ApiError(500, "etcd says no")

    @property
    def failing(self):
        return {pod.name: error for pod, error in self.releaser.failing()}


@pytest.mark.parametrize(("delay", "needed"), [(10, 15), (30, 34)])
@in_virtual_time
async def test_a_backlog_behind_a_slow_webhook_gets_the_timeout_it_needs_until_that_is_over(delay, needed):
    writes = SlowWrites(10 * ALONE, delay)
    async with in_background(writes.releaser.run()):
        await asyncio.sleep(10 * delay + 25)
        assert (writes.releaser.pending, max(writes.timeouts)) == (0, needed)
        assert writes.timeouts.count(5) == ALONE
        writes.delay = 0.01
        await asyncio.sleep(releaser.SLOWNESS_LASTS)
        writes.create(1)
        await asyncio.sleep(1)
    assert writes.timeouts[-1] == 5


@in_virtual_time
async def test_writes_that_never_end_are_the_reason_of_the_pods_behind_them_too():
    writes = SlowWrites(100, delay=60)
    async with in_background(writes.releaser.run()):
        await asyncio.sleep(1)
        assert writes.failing == {}
        await asyncio.sleep(5)
        assert len(writes.failing) == 100
        assert "timed out after 5 s" in writes.failing["p99"]
        writes.delay = 0.01
        await asyncio.sleep(60)
    assert (writes.failing, writes.releaser.pending) == ({}, 0)


@in_virtual_time
async def test_one_pod_whose_write_fails_is_no_reason_for_the_others():
    writes = SlowWrites(1000, delay=0.5, broken={"p0"})
    async with in_background(writes.releaser.run()):
        await asyncio.sleep(10)
        assert writes.releaser.pending > 500
        assert writes.failing == {"p0": "etcd says no"}
    assert set(writes.timeouts) == {5}


def test_a_read_that_fails_before_the_write_is_not_taken_for_a_timeout():
    item = releaser._Write(Mock(), Mock(), time.monotonic())
    assert not Writes().releaser._failed(releaser._Outbox("q"), item, ApiError(429, "too many requests"))
    assert "too many requests" in item.failure.cause
