"""List, then watch: keep a consumer in step with one collection.

The consumer sees every object's latest state and every deletion, those that happened while no
watch was open included. It may see a state twice, or miss one in between.
"""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import aclosing, suppress
from typing import Generic, Protocol, TypeVar

import msgspec

from gatekeeper.kube.client import JSON, METADATA_ONLY, Client, Status
from gatekeeper.kube.decoding import decode
from gatekeeper.kube.errors import ApiError, Backoff, ClusterError, Undecodable, Unreachable
from gatekeeper.kube.listing import Listing, Turn, decode_or_skip
from gatekeeper.kube.wire import Object, Wire

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)
Body = TypeVar("Body")
T_contra = TypeVar("T_contra", bound=Object, contravariant=True)

# The server ends each watch after about this long, so one that stays open longer has gone silent.
# That is the only reliable sign: a quiet collection sends no events, and bookmarks are optional.
WATCH_SECONDS = (20, 30)
SILENCE_GRACE = 5.0


class Consumer(Protocol[T_contra]):
    """Receives the changes and deletions that a `Watch` sees."""

    def changed(self, obj: T_contra, /) -> None: ...

    def deleted(self, uid: str, last: T_contra | None, /) -> None:
        """An object was deleted. `last` is its final state, if the deletion was seen as it happened."""

    def uids(self) -> Collection[str]:
        """The UIDs of the objects that the consumer holds, so that a relist can find which have gone."""


class _Event(msgspec.Struct, Generic[Body]):
    type: str
    object: Body


class _Version(Wire):
    resource_version: str = ""


class _Versioned(Wire):
    metadata: _Version


def is_before(version: str, other: str) -> bool:
    """Whether resource version `version` is earlier than `other`, of the same collection.

    Versions are decimal numbers, so the longer is the later.
    """
    return (len(version), version) < (len(other), other)


class Watch(Generic[T]):
    def __init__(
        self,
        client: Client,
        path: str,
        shape: type[T],
        consumer: Consumer[T],
        params: Mapping[str, str] | None = None,
        *,
        watch_params: Mapping[str, str] | None = None,
        metadata_only: bool = False,
    ) -> None:
        """`params` are sent with every list and watch request, and `watch_params` only with a watch."""
        self._client = client
        self._path = path
        self._params = dict(params or {})
        self._watch_params = self._params | dict(watch_params or {})
        self._shape, self._metadata_only = shape, metadata_only
        self._event_shape: type[_Event[T]] = _Event[shape]  # type: ignore[valid-type]
        self._consumer = consumer
        self._version = ""
        self._was_unreachable = False
        #: Set once the consumer has seen a whole list.
        self.synced = asyncio.Event()
        #: Set once the consumer has seen a whole list that began after the last `list_again`.
        self.fresh = asyncio.Event()
        self._list_wanted = False
        self._attempt: asyncio.Timeout | None = None
        #: Held during a list. Other code that adds objects to the consumer must hold this lock too, or the list could
        #: miss that an added object has since been deleted.
        self.listing = asyncio.Lock()
        #: Called after the consumer has been given a list or a batch of events.
        self.on_change: Callable[[], None] = lambda: None
        #: Called when the cluster is found at an earlier version than the consumer has seen, before the list.
        self.on_restore: Callable[[], None] = lambda: None

    @property
    def following(self) -> bool:
        """Whether what the consumer gets now comes from the watch, and not from a list."""
        return bool(self._version)

    @property
    def version(self) -> str:
        """The resource version up to which the consumer has been given every change. Empty during a list."""
        return self._version

    async def present_version(self) -> str:
        return await self._new_listing().present_version()

    def list_again(self) -> None:
        """Drop whatever `run` is waiting for, and list at once."""
        self._list_wanted = True
        self.fresh.clear()
        if self._attempt and not self._attempt.expired():
            self._attempt.reschedule(0)

    async def run(self, while_served: bool = False) -> None:
        """Follow the collection through any failure. With `while_served`, raise once it is forbidden or gone."""
        backoff = Backoff(longest=5.0)
        while True:
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(None) as self._attempt:
                        await self._step_and_pause(backoff, while_served)
            finally:
                self._attempt = None

    async def _step_and_pause(self, backoff: Backoff, while_served: bool) -> None:
        started, failure = time.monotonic(), None
        try:
            await self.step()
        except ClusterError as error:
            if while_served and error.status in (403, 404):
                raise
            failure = error
            log.warning("watch interrupted", extra={"path": self._path, "error": str(error)})
        # A watch that ends at once is a failure even if it ends cleanly.
        if time.monotonic() - started > 1:
            backoff.reset()
        if failure or time.monotonic() - started <= 1:
            await asyncio.sleep(backoff.delay(failure))

    async def step(self) -> None:
        """List if there is no version to resume from, then follow one watch to its end."""
        try:
            if self._version:
                await self._check_version()
            if self._list_wanted or not self._version:
                await self.list()
            await self._follow()
        except ApiError as error:
            # 410: the version is too old. 504: it is too new for the API server's cache.
            if error.status == 410 or "Too large resource version" in str(error):
                self._version = ""
            raise

    async def _check_version(self) -> None:
        """Force a new list if etcd was, or may have been, restored.

        A restore turns versions back. A watch from a later version is accepted, and skips events in silence.
        """
        try:
            present = await self.present_version()
        except Unreachable:
            self._was_unreachable = True
            raise
        if gone_back := is_before(present, self._version):
            log.warning("the cluster has gone back to an earlier version", extra={"path": self._path})
            self.on_restore()
        # While the cluster was unreachable, it may have been restored and have passed our version again.
        if gone_back or self._was_unreachable:
            self._version, self._was_unreachable = "", False

    async def list(self) -> None:
        """Give the consumer one consistent list, and report as deleted each object it held that the list lacks."""
        async with self.listing:
            await self._list()
            while self._list_wanted:
                await self._list()
        self.synced.set()
        self.fresh.set()
        self.on_change()

    async def _list(self) -> None:
        self._version, self._list_wanted = "", False
        missing = set(self._consumer.uids())
        listing = self._new_listing()
        async for obj in listing:
            missing.discard(obj.metadata.uid)
            self._consumer.changed(obj)
        turn = Turn()
        for uid in missing:
            self._consumer.deleted(uid, None)
            if turn.spend(1, 0):
                await asyncio.sleep(0)
        self._version = listing.version

    def _new_listing(self) -> Listing[T]:
        return Listing(self._client, self._path, self._shape, self._params, metadata_only=self._metadata_only)

    async def _follow(self) -> None:
        seconds, turn = random.randint(*WATCH_SECONDS), Turn()
        params = {
            **self._watch_params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        accept = METADATA_ONLY if self._metadata_only else JSON
        async with aclosing(self._client.lines(self._path, params, seconds + SILENCE_GRACE, accept)) as batches:
            async for lines in batches:
                try:
                    for line in lines:
                        self.deliver(line)
                finally:
                    self.on_change()
                if turn.spend(len(lines), sum(map(len, lines))):
                    await asyncio.sleep(0)

    def deliver(self, line: bytes) -> None:
        """Pass one line of a watch to the consumer."""
        try:
            event = decode(line, self._event_shape)
        except Undecodable:
            event = None
        if event is None or event.type in ("ERROR", "BOOKMARK"):
            self._pass_over(line)
            return
        obj = event.object
        if event.type == "DELETED":
            self._consumer.deleted(obj.metadata.uid, obj)
        else:
            self._consumer.changed(obj)
        self._version = obj.metadata.resource_version

    def _pass_over(self, line: bytes) -> None:
        """Handle a watch line that has no object for the consumer: an error, a bookmark or an undecodable object."""
        event = decode(line, _Event[msgspec.Raw])
        if event.type == "ERROR":
            status = decode(event.object, Status)
            raise ApiError(status.code, status.message)
        if event.type != "BOOKMARK":
            decode_or_skip(event.object, self._shape, self._path)
        self._version = decode(event.object, _Versioned).metadata.resource_version
