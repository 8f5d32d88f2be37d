"""A loopback TLS proxy in front of the real API server. It is faithful until it is given a fault."""

import asyncio
import json
import math
import ssl
import time
from collections.abc import Callable
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from yarl import URL

from gatekeeper.sandbox.processes import LOOPBACK, free_port

_REQUEST_HEADERS = ("Authorization", "Accept", "Content-Type", "User-Agent")
_RESPONSE_HEADERS = ("Content-Type", "Retry-After")


@dataclass(eq=False)
class Fault:
    matches: Callable
    #: Takes the request and a function that passes it on, and returns the response.
    action: Callable
    times: float
    #: When it met each request, on the monotonic clock.
    hits: list[float] = field(default_factory=list)


class Stream:
    """An open watch."""

    def __init__(self, request):
        self.request = request
        self._flowing = asyncio.Event()
        self._flowing.set()

    def stall(self):
        """Pass on nothing more, not even the end."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def cut(self):
        """Drop the connection in the middle of an event."""
        if transport := self.request.transport:
            transport.write(b'400\r\n{"type":"DELETED","object":{"meta')
            transport.close()

    async def relay(self, source, response):
        await response.prepare(self.request)
        async for data in source.iter_any():
            await self._flowing.wait()
            await response.write(data)
        await self._flowing.wait()


class Proxy:
    def __init__(self, session, upstream):
        self.port = free_port()
        self.url = f"https://{LOOPBACK}:{self.port}"
        self._session, self._upstream = session, upstream
        self._faults = []
        self._streams = set()

    @classmethod
    @asynccontextmanager
    async def open(cls, sandbox):
        served = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        served.load_cert_chain(sandbox.certificate, sandbox.key)
        connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=sandbox.certificate))
        async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as session:
            self = cls(session, sandbox.server)
            # As on a direct connection, the API server learns when a client hangs up.
            runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
            await runner.setup()
            try:
                await web.TCPSite(runner, LOOPBACK, self.port, ssl_context=served).start()
                yield self
            finally:
                await runner.cleanup()

    @contextmanager
    def fault(self, matches, action, times=math.inf):
        """For the length of the block, `action` answers the first `times` requests that match."""
        self._faults.append(fault := Fault(matches, action, times))
        try:
            yield fault
        finally:
            self._faults.remove(fault)

    def watches(self, matches=lambda request: True):
        return [stream for stream in self._streams if matches(stream.request)]

    async def _handle(self, request):
        with suppress(aiohttp.ClientError, ConnectionError):
            body = await request.read()
            for fault in self._faults:
                if len(fault.hits) < fault.times and fault.matches(request):
                    fault.hits.append(time.monotonic())
                    return await fault.action(request, lambda: self._forward(request, body))
            return await self._forward(request, body)
        return await hang_up(request)

    async def _forward(self, request, body):
        url = URL(self._upstream + request.raw_path, encoded=True)
        headers = _only(request.headers, _REQUEST_HEADERS)
        async with self._session.request(request.method, url, headers=headers, data=body or None) as answer:
            headers = _only(answer.headers, _RESPONSE_HEADERS)
            if not is_watch(request) or answer.status != 200:
                return web.Response(status=answer.status, headers=headers, body=await answer.read())
            self._streams.add(stream := Stream(request))
            try:
                await stream.relay(answer.content, response := web.StreamResponse(headers=headers))
            finally:
                self._streams.remove(stream)
            return response


def _only(headers, names):
    return {name: headers[name] for name in names if name in headers}


# Which requests.


def anything(request):
    return True


def is_watch(request):
    return "watch" in request.query


def is_pod_watch(request):
    return request.path.endswith("/pods") and is_watch(request)


def is_pod_list(request):
    """A watch that resumes first asks for one pod, to learn the cluster's version. That is no list."""
    return request.path.endswith("/pods") and not is_watch(request) and request.query.get("limit") != "1"


def is_release(request):
    """A new leader's mark on a pod is a plain merge."""
    return request.method == "PATCH" and "/pods/" in request.path and "strategic" in request.content_type


def is_job_write(request):
    """A suspension or a resumption."""
    return request.method == "PATCH" and "/jobs/" in request.path and not request.path.endswith("/status")


def is_eviction(request):
    return request.path.endswith("/eviction") and "dryRun" not in request.query


def is_review(request):
    """A question about a token or a right. It is a POST, and writes nothing."""
    return request.path.endswith("reviews")


def is_lease(request):
    return "/leases" in request.path


# What becomes of them.


async def pass_on(request, forward):
    return await forward()


async def hang_up(request, forward=None):
    if request.transport:
        request.transport.abort()
    return web.Response()


async def swallow(request, forward):
    """Neither applied nor answered."""
    await asyncio.Future()


def applied_then(action):
    """The API server gets the request, and the client gets `action` in place of the answer."""

    async def act(request, forward):
        await forward()
        return await action(request, forward)

    return act


def refuse(code, retry_after=None):
    async def act(request, forward):
        headers = {"Retry-After": str(retry_after)} if retry_after else {}
        return web.json_response(_status(code, "a fault from the proxy"), status=code, headers=headers)

    return act


async def expire(request, forward):
    """A watch is told that its version is too old as the API server tells it: with a 200."""
    return web.Response(text=json.dumps({"type": "ERROR", "object": _status(410, "too old resource version")}) + "\n")


def _status(code, message):
    return {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": message}
