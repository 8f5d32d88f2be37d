"""The lease's logic, on a record that takes a compare-and-swap. What the API server makes of it is in e2e/."""

import asyncio
import json
import random
import time

import pytest

from gatekeeper.kube.errors import ApiError, Unreachable
from gatekeeper.kube.lease import DURATION, POLL_EVERY, RENEW_EVERY, Lease, LeaseLost
from gatekeeper.sandbox.waiting import in_background
from tests.virtual_time import in_virtual_time


class Record:
    value, version = None, 0

    @property
    def duration(self):
        return self.value["spec"]["leaseDurationSeconds"]


class Replica:
    """`link` is `up`, `down`, `hung` until the timeout, or `mute`: writes are applied, and nothing is answered."""

    def __init__(self, record):
        self.record, self.link = record, "up"
        self.lease = Lease(self, "ns", "lease", {}, lambda: None)

    async def _hang(self, timeout):
        if self.link == "hung":
            await asyncio.sleep(timeout)
            raise Unreachable("timed out")

    async def find(self, path, shape, timeout):
        await self._hang(timeout)
        await asyncio.sleep(0.01)
        if self.link != "up":
            raise Unreachable("no answer")
        return self.record.value

    async def request(self, method, path, body, timeout):
        record = self.record
        await self._hang(timeout)
        await asyncio.sleep(0.01)
        seen = record.value and record.value["metadata"]["resourceVersion"]
        if current := self.link != "down" and body["metadata"].get("resourceVersion") == seen:
            record.version += 1
            record.value = body | {"metadata": body["metadata"] | {"resourceVersion": record.version}}
        answer = json.dumps(record.value).encode()
        await asyncio.sleep(0.01)
        if self.link != "up":
            raise Unreachable("no answer")
        if not current:
            raise ApiError(409 if record.value else 404, "stale")
        return answer

    async def write(self, timeout):
        """Returns when a write that is sent as soon as the lease permits it can last be applied."""
        while not self.lease.permits_write(timeout):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        return time.monotonic() + timeout

    async def seconds_to_acquire(self):
        started = time.monotonic()
        await self.lease.acquire()
        return time.monotonic() - started


async def leader_and_rival():
    record = Record()
    leader, rival = Replica(record), Replica(record)
    await leader.lease.acquire()
    return record, leader, rival


@in_virtual_time
async def test_a_rival_waits_while_the_lease_is_renewed_and_for_its_duration_after():
    _, leader, rival = await leader_and_rival()
    async with in_background(leader.lease.hold()):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(rival.lease.acquire(), 600)
        assert leader.lease.covers(DURATION - RENEW_EVERY - 2)
    assert DURATION < await rival.seconds_to_acquire() < DURATION + 2 * POLL_EVERY
    assert not leader.lease.covers(0)


@in_virtual_time
async def test_a_lease_that_is_handed_over_is_free_at_once_however_long_it_was():
    _, leader, rival = await leader_and_rival()
    async with in_background(leader.lease.hold()):
        await leader.write(34)
    await leader.lease.hand_over()
    assert not leader.lease.permits_write(1)
    assert await rival.seconds_to_acquire() < POLL_EVERY


@in_virtual_time
async def test_a_leader_outlasts_a_short_outage_and_a_deletion_but_not_a_long_outage():
    record, leader, _ = await leader_and_rival()
    async with in_background(leader.lease.hold()):
        for link in ("mute", "down"):
            leader.link = link
            await asyncio.sleep(DURATION / 2)
            leader.link = "up"
            await asyncio.sleep(DURATION)
        record.value = None
        await asyncio.sleep(DURATION)
        assert record.value["spec"]["holderIdentity"] == leader.lease.identity
    leader.link = "down"
    with pytest.raises(LeaseLost, match="ran out"):
        await asyncio.wait_for(leader.lease.hold(), DURATION)


@pytest.mark.parametrize("link", ["down", "hung", "mute"])
@in_virtual_time
async def test_an_outage_of_5_seconds_changes_no_leader_whenever_it_begins(link):
    record, leader, rival = await leader_and_rival()
    async with in_background(leader.lease.hold(), rival.lease.acquire()):
        for tenths in range(20):
            await asyncio.sleep(DURATION + tenths / 10)
            leader.link = rival.link = link
            await asyncio.sleep(5)
            leader.link = rival.link = "up"
    assert record.value["spec"]["leaseTransitions"] == 0


@in_virtual_time
async def test_a_rival_waits_as_long_as_the_record_said_even_if_it_is_then_deleted():
    record, _, rival = await leader_and_rival()
    record.value["spec"]["leaseDurationSeconds"] = 30
    waited = asyncio.create_task(rival.seconds_to_acquire())
    await asyncio.sleep(20)
    record.value = None
    assert 50 < await waited < 51


@in_virtual_time
async def test_a_replica_that_finds_no_lease_waits_until_a_paused_leaders_term_is_over():
    record, leader, rival = await leader_and_rival()
    record.value = None
    assert DURATION < await rival.seconds_to_acquire() < DURATION + 2 * POLL_EVERY
    assert not leader.lease.covers(0)


@in_virtual_time
async def test_a_replica_that_finds_no_lease_leaves_it_to_a_leader_that_puts_it_back():
    record, leader, rival = await leader_and_rival()
    record.value = None
    async with in_background(leader.lease.hold()):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(rival.lease.acquire(), 5 * DURATION)
    assert record.value["spec"]["holderIdentity"] == leader.lease.identity


@in_virtual_time
async def test_a_leader_that_finds_another_holder_stops_at_once():
    record, leader, rival = await leader_and_rival()
    record.value["spec"]["holderIdentity"] = ""
    await rival.lease.acquire()
    with pytest.raises(LeaseLost, match="another replica"):
        await asyncio.wait_for(leader.lease.hold(), RENEW_EVERY + 1)
    assert not leader.lease.covers(0)


@in_virtual_time
async def test_a_long_write_gets_a_longer_term_at_once_and_for_no_longer_than_it_needs():
    record, leader, _ = await leader_and_rival()
    async with in_background(leader.lease.hold()):
        await leader.write(5)
        await asyncio.sleep(RENEW_EVERY + 0.1)
        assert record.duration == DURATION
        asked = time.monotonic()
        ends = await leader.write(34)
        assert ends - asked < 34.5
        while time.monotonic() < ends:
            assert leader.lease.covers(ends - time.monotonic())
            await asyncio.sleep(0.1)
        assert record.duration == DURATION


@in_virtual_time
async def test_no_write_rests_on_a_term_that_an_unanswered_renewal_may_have_shortened():
    record, leader, _ = await leader_and_rival()
    async with in_background(leader.lease.hold()):
        assert not leader.lease.permits_write(34)
        await asyncio.sleep(0.1)
        assert record.duration > 34
        leader.link = "mute"
        await asyncio.sleep(RENEW_EVERY + 0.1)
        assert (record.duration, leader.lease.permits_write(15)) == (DURATION, False)


@pytest.mark.parametrize("seed", range(10))
@in_virtual_time
async def test_no_term_begins_while_a_write_of_another_replica_can_still_be_applied(seed):
    chance, record, writes_end, terms = random.Random(seed), Record(), {}, []
    replicas = [Replica(record) for _ in range(3)]

    async def write(replica):
        while True:
            writes_end[replica] = max(await replica.write(chance.choice((5, 15, 34))), writes_end.get(replica, 0))
            await asyncio.sleep(chance.expovariate(0.2))

    async def stand(replica):
        while True:
            await replica.lease.acquire()
            assert all(ends < time.monotonic() for other, ends in writes_end.items() if other is not replica)
            terms.append(replica)
            with pytest.raises(LeaseLost):
                async with in_background(write(replica)):
                    await replica.lease.hold()

    async with in_background(*map(stand, replicas)):
        for _ in range(150):
            chance.choice(replicas).link = chance.choice(("up", "up", "down", "mute"))
            await asyncio.sleep(chance.expovariate(0.1))
    assert len(terms) > 5


@in_virtual_time
async def test_the_count_of_transitions_stays_within_its_32_bits():
    record = Record()
    record.value = {"metadata": {"resourceVersion": 0}, "spec": {"leaseTransitions": 2**31 - 1}}
    await Replica(record).lease.acquire()
    assert record.value["spec"]["leaseTransitions"] == 2**31 - 1
