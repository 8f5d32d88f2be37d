"""The caches and the line of token reviews, on a virtual clock. e2e/ has what the API server makes of a token."""

import asyncio
import itertools
import json
import time
from collections import Counter

import pytest

from gatekeeper.controller import scrapers
from gatekeeper.controller.scrapers import Scrapers
from gatekeeper.kube.errors import ApiError, Unreachable
from gatekeeper.sandbox.waiting import in_background
from tests.virtual_time import in_virtual_time


class Reviewer:
    """A client that takes each of `users` for the token of that user, and lets the `readers` read."""

    def __init__(self):
        self.users, self.readers = {"prometheus", "other", "tenant"}, {"prometheus", "other"}
        self.failure, self.tokens = None, Counter()

    async def request(self, method, path, body, timeout):
        await asyncio.sleep(0.01)
        if self.failure:
            raise self.failure
        if token := body["spec"].get("token"):
            self.tokens[token] += 1
            status = {"authenticated": True, "user": {"username": token}} if token in self.users else {"user": {}}
        else:
            status = {"allowed": body["spec"]["user"] in self.readers}
        return json.dumps({"status": status}).encode()


def flood(guard, addresses):
    """Eight connections from each address, each of which sends one new bad token after another."""
    numbers = itertools.count()

    async def connection(address):
        while True:
            assert await guard.verdict(f"bad-{next(numbers)}", address) in (401, 429)
            await asyncio.sleep(0.5)

    return in_background(*(connection(f"flooder-{index}") for index in range(addresses) for _ in range(8)))


@pytest.mark.parametrize(("token", "status"), [("prometheus", 200), ("tenant", 403), ("bad", 401)])
@in_virtual_time
async def test_requests_with_one_token_share_one_review(token, status):
    guard = Scrapers(reviewer := Reviewer())
    for _ in range(2):
        assert set(await asyncio.gather(*(guard.verdict(token, "a") for _ in range(50)))) == {status}
    assert reviewer.tokens == {token: 1}


@in_virtual_time
async def test_a_right_that_is_granted_or_revoked_takes_effect_when_the_verdict_expires():
    guard = Scrapers(reviewer := Reviewer())
    assert [await guard.verdict(token, "a") for token in ("prometheus", "tenant")] == [200, 403]
    reviewer.readers = {"tenant"}
    await asyncio.sleep(scrapers.REFUSED_FOR)
    assert await guard.verdict("tenant", "a") == 200
    await asyncio.sleep(scrapers.ALLOWED_FOR - scrapers.REFUSED_FOR)
    assert await guard.verdict("prometheus", "a") == 403
    reviewer.failure = Unreachable("no answer")
    await asyncio.sleep(scrapers.REFUSED_FOR)
    assert await guard.verdict("prometheus", "a") == 503


@pytest.mark.parametrize(
    ("failure", "status"), [(Unreachable("no answer"), 200), (ApiError(429, "busy"), 200), (ApiError(403, "no"), 503)]
)
@in_virtual_time
async def test_only_an_allowed_token_outlasts_an_outage_and_not_for_ever(failure, status):
    guard = Scrapers(reviewer := Reviewer())
    assert await guard.verdict("prometheus", "a") == 200
    reviewer.failure = failure
    await asyncio.sleep(scrapers.OUTAGE_GRACE - 10)
    assert [await guard.verdict(token, "a") for token in ("prometheus", "other")] == [status, 503]
    await asyncio.sleep(scrapers.ALLOWED_FOR)
    assert await guard.verdict("prometheus", "a") == 503


@in_virtual_time
async def test_a_flood_from_many_addresses_gets_few_reviews_and_keeps_no_known_scraper_out():
    guard, started = Scrapers(reviewer := Reviewer()), time.monotonic()
    assert await guard.verdict("prometheus", "a") == 200
    async with flood(guard, addresses=10):
        for _ in range(10):
            await asyncio.sleep(30)
            assert await guard.verdict("prometheus", "a") == 200
    bad = reviewer.tokens.total() - reviewer.tokens["prometheus"]
    assert 1024 < bad <= scrapers.BURST + scrapers.REVIEWS_PER_SECOND * (time.monotonic() - started)


@in_virtual_time
async def test_a_flood_from_one_address_leaves_room_for_a_new_scraper():
    guard = Scrapers(Reviewer())
    async with flood(guard, addresses=1):
        await asyncio.sleep(30)
        assert await guard.verdict("prometheus", "a") == 200


@in_virtual_time
async def test_a_cancelled_request_leaves_its_review_to_the_next():
    guard = Scrapers(Reviewer())
    first, second = (asyncio.create_task(guard.verdict("prometheus", "a")) for _ in range(2))
    await asyncio.sleep(0.005)
    first.cancel()
    assert await second == 200
