"""One consistent list of a collection, in memory that is bounded whatever its objects weigh.

The API server pages by count alone. So a page that turns out too large or too slow is abandoned and
asked for again with fewer objects, and each page's size sets the next one's count.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from typing import Generic, TypeVar

import msgspec

from gatekeeper.kube.client import JSON, LIST_OF_METADATA, Client
from gatekeeper.kube.decoding import decode
from gatekeeper.kube.errors import ClusterError, TooLarge, Undecodable

log = logging.getLogger(__name__)

T = TypeVar("T")

#: The most objects in a page, and the most bytes unless it has only one object.
PAGE = 500
PAGE_BYTES = 16 * 2**20
_TIMEOUT = 60.0
#: The most objects, or bytes, that are handed over between two turns of the event loop.
_OBJECTS_AT_ONCE = 50
_BYTES_AT_ONCE = 2**19


class _ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    continue_: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class Turn:
    """Counts work, to say when to yield to the event loop.

    Reading buffered data does not yield, and a burst must not hold the loop.
    """

    def __init__(self) -> None:
        self._objects = self._bytes = 0

    def spend(self, objects: int, size: int) -> bool:
        """Count this work, and return whether it is time to yield. If so, the count starts again."""
        self._objects += objects
        self._bytes += size
        if over := self._objects >= _OBJECTS_AT_ONCE or self._bytes >= _BYTES_AT_ONCE:
            self._objects = self._bytes = 0
        return over


class Listing(Generic[T]):
    """One list of a collection, fetched page by page. Iterate over it with `async for`."""

    def __init__(
        self,
        client: Client,
        path: str,
        shape: type[T],
        params: Mapping[str, str] | None = None,
        *,
        metadata_only: bool = False,
    ) -> None:
        self._client, self._path, self._shape, self._params = client, path, shape, dict(params or {})
        self._accept = LIST_OF_METADATA if metadata_only else JSON
        #: The list's resource version, once a page has come.
        self.version = ""

    async def __aiter__(self) -> AsyncIterator[T]:
        turn = Turn()
        async for page in self._pages():
            self.version = page.metadata.resource_version
            for raw in page.items or ():
                if (obj := decode_or_skip(raw, self._shape, self._path)) is not None:
                    yield obj
                if turn.spend(1, len(raw)):
                    await asyncio.sleep(0)

    async def present_version(self) -> str:
        """The version that a list would have now."""
        return decode(await self._request(1), _Page).metadata.resource_version

    async def _pages(self) -> AsyncIterator[_Page]:
        limit, most, position = PAGE, PAGE, dict[str, str]()
        while True:
            started = time.monotonic()
            try:
                body = await self._request(limit, **position)
            except TooLarge:
                limit = max(limit // 8, 1)
                continue
            except ClusterError:
                # Only a timeout is worth a smaller page. It is known by the time taken: either side may give up first.
                if limit == 1 or time.monotonic() - started < 0.9 * _TIMEOUT:
                    raise
                # This raises if the server gives no page at all, however small.
                await self.present_version()
                limit = most = max(limit // 8, 1)
                continue
            # In a thread, since one deeply nested object makes its whole page slow to decode.
            page = await asyncio.to_thread(decode, body, _Page)
            yield page
            if not page.metadata.continue_:
                return
            position = {"continue": page.metadata.continue_}
            limit = min(max(limit * PAGE_BYTES // 2 // len(body), 1), most)

    async def _request(self, limit: int, **position: str) -> bytes:
        params, largest = self._params | position | {"limit": str(limit)}, PAGE_BYTES if limit > 1 else None
        return await self._client.request(
            "GET", self._path, params=params, accept=self._accept, timeout=_TIMEOUT, largest=largest
        )


def decode_or_skip(raw: msgspec.Raw, shape: type[T], path: str) -> T | None:
    try:
        return decode(raw, shape)
    except Undecodable as error:
        log.error("skipped an object of an unexpected form", extra={"path": path, "error": error.cause})
        return None
