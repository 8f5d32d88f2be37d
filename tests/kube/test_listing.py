"""The size of the pages that a list asks for, when they time out."""

import asyncio
import json

import pytest

from gatekeeper.kube import listing, wire
from gatekeeper.kube.errors import Unreachable


class Slow:
    """In place of a client. A request for more than `most` objects times out."""

    def __init__(self, most):
        self.most, self.limits = most, []

    async def request(self, method, path, params, accept, timeout, largest):
        self.limits.append(limit := int(params["limit"]))
        if limit > self.most:
            await asyncio.sleep(timeout)
            raise Unreachable("timed out")
        first = int(params.get("continue", 0))
        end = min(first + limit, 200)
        items = [{"metadata": {"name": str(number)}} for number in range(first, end)]
        return json.dumps({"metadata": {"continue": str(end) if end < 200 else ""}, "items": items}).encode()


@pytest.fixture(autouse=True)
def short_timeout(monkeypatch):
    monkeypatch.setattr(listing, "_TIMEOUT", 0.05)


async def names(client):
    return [obj.metadata.name async for obj in listing.Listing(client, "/things", wire.Object)]


async def test_after_a_page_times_out_the_rest_of_the_list_comes_in_smaller_ones():
    client = Slow(100)
    assert await names(client) == [str(number) for number in range(200)]
    assert [limit for limit in client.limits if limit > 100] == [500]


async def test_a_server_that_answers_nothing_is_not_asked_at_every_size():
    client = Slow(0)
    with pytest.raises(Unreachable):
        await names(client)
    assert client.limits == [500, 1]
