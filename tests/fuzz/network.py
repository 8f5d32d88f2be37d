"""What lies between the real client and the server, in place of a `Connection`. Mishaps befall requests here."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from operator import attrgetter

from tests.fuzz.server import error, locate

#: How long a controller may take to get over a failed request: its longest back-off.
_RECOVERY = 16.0


class Fate(Enum):
    #: For up to its timeout, after which the server drops it.
    DELAYED = auto()
    #: Applied, and again later.
    REPEATED = auto()
    LOST = auto()
    #: Applied, and then left unanswered, reset or answered with a 504.
    UNKNOWN = auto()
    FAILED = auto()
    #: By someone's admission policy.
    REFUSED = auto()


@dataclass(slots=True)
class Request:
    sender: object
    method: str
    path: str
    params: dict
    data: bytes | None
    sent: float
    deadline: float
    answer: asyncio.Future


@dataclass(slots=True)
class Mishap:
    fate: Fate
    until: float
    befalls: Callable[[Request], bool]
    #: Called for each request that it befalls.
    strike: Callable[[], None]


class Network:
    def __init__(self, clock, random, store, server, troubles):
        self.clock, self.random, self.store, self._server, self.troubles = clock, random, store, server, troubles
        self.mishaps = []
        #: For each collection and replica, until when its watches deliver nothing.
        self.stalled = {}

    def latency(self):
        return 0.0005 + 0.02 * self.random.random() ** 4

    def send(self, request):
        fate, now = None, self.clock.now
        self._server.expect(request)
        if self.mishaps:
            self.mishaps = [each for each in self.mishaps if now < each.until]
            if mishap := next((each for each in self.mishaps if each.befalls(request)), None):
                fate = mishap.fate
                mishap.strike()
                if fate is Fate.REFUSED:
                    self.troubles.refused_at = now
                is_quick = fate in (Fate.FAILED, Fate.REFUSED)
                self.troubles.last_until((now if is_quick else request.deadline) + _RECOVERY)
        if fate is not Fate.LOST:
            self.clock.after(
                self._late(request) if fate is Fate.DELAYED else self.latency(), self._arrive, request, fate
            )

    def _late(self, request):
        return min(request.deadline - self.clock.now, 35) * self.random.choice((0.1, 1, 1.2)) * self.random.random()

    def _arrive(self, request, fate):
        if self.clock.now > request.deadline:
            return
        if fate is Fate.FAILED:
            outcome = self.random.choice((error(429, "slow down"), error(500, "etcd"), ConnectionRefusedError()))
        elif fate is Fate.REFUSED:
            outcome = error(403, 'admission webhook "policy" denied the request')
        elif "watch" in request.params:
            outcome = Watch(self, request)
        else:
            outcome = self._server.answer(request)
        if fate is Fate.REPEATED and outcome[0] == 200:
            self.clock.after(self._late(request), self._arrive, request, None)
        if fate is Fate.UNKNOWN:
            outcome = self.random.choice((None, ConnectionResetError(), error(504, "the request timed out")))
        if outcome:
            self.clock.after(self.latency(), _reply, request.answer, outcome)


def _reply(answer, outcome):
    if not answer.done():
        answer.set_result(outcome)


class Connection:
    server, namespace, in_pod = "the simulation", None, False

    def __init__(self, network, replica):
        self._network, self._replica = network, replica

    async def send(self, method, path, params, headers, data, limits):
        path, _, timeout = path.partition("?timeout=")
        now = self._network.clock.now
        deadline = now + (limits.total or int(timeout.removesuffix("ms")) / 1000)
        answer = self._replica.loop.create_future()
        if self._replica.alive:
            self._network.send(Request(self._replica, method, path, params or {}, data, now, deadline, answer))
        outcome = await answer
        if isinstance(outcome, OSError):
            raise outcome
        return outcome if isinstance(outcome, Watch) else Response(*outcome)


class Response:
    """As much of aiohttp's as the client uses."""

    headers = {}  # noqa: RUF012

    def __init__(self, status, body):
        self.status, self._body = status, body

    @property
    def content(self):
        return self

    async def read(self, most=None):
        body, self._body = self._body, b""
        return body

    async def __aenter__(self):
        return self

    async def __aexit__(self, *failure):
        pass


class Watch(Response):
    def __init__(self, network, request):
        super().__init__(200, b"")
        self._network, self._clock, self.sender = network, network.clock, request.sender
        self._plural, self._selector = locate(request.path)[1], request.params.get("fieldSelector")
        self._collection = network.store.collections[self._plural]
        since = int(request.params["resourceVersion"])
        self._position = bisect_right(self._collection.changes, since, key=attrgetter("version"))
        self._is_due = self._is_silent = False
        self._last_line = b""
        self._reader = self._end = None
        self._collection.watches[self] = None
        if since < network.store.compacted:
            self.expire()
        self.wake()
        self._clock.after(int(request.params["timeoutSeconds"]), self._time_out)
        self._clock.at(request.deadline, self._close, TimeoutError())

    async def read(self, most=None):
        while not self._body and self._end is None:
            self._reader = self.sender.loop.create_future()
            await self._reader
        if not self._body and self._end:
            raise self._end
        body, self._body = self._body, b""
        return body

    async def __aexit__(self, *failure):
        self._close(False)

    def wake(self):
        if not self._is_due:
            self._is_due = True
            self._clock.after(self._network.latency(), self._deliver)

    def _deliver(self):
        if self._clock.now < (until := self._network.stalled.get((self._plural, self.sender), 0)):
            self._clock.at(until, self._deliver)
        elif not self._is_silent:
            self._is_due, changes = False, self._collection.changes[self._position :]
            self._position += len(changes)
            if lines := [line for change in changes if (line := change.line(self._selector))]:
                self._last_line = lines[-1]
                self._write(b"".join(lines))

    def _write(self, data):
        if self._end is None:
            self._body += data
            self._notify()

    def _notify(self):
        if self._reader:
            _reply(self._reader, None)

    def _time_out(self):
        if not self._is_due:
            bookmark = b'{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"%d"}}}\n'
            self._write(bookmark % self._network.store.version)
        if not self._is_silent:
            self._close(False)

    def _close(self, end):
        if self._end is None:
            self._end = end
            del self._collection.watches[self]
            self._notify()

    # What a fault does to it.

    def repeat(self):
        self._write(self._last_line)

    def cut(self):
        self._write(self._last_line[:-20])
        self._close(self._network.random.choice((False, ConnectionResetError())))

    def silence(self):
        self._is_silent = self._is_due = True

    def expire(self):
        self._write(b'{"type":"ERROR","object":{"code":410,"message":"too old resource version"}}\n')
        self._close(False)
