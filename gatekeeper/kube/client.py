"""Requests to the API server.

Timeouts, statuses and `Retry-After` are dealt with here. Nothing here retries: only the caller
knows whether a write may be sent twice.
"""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import aiohttp
import msgspec

from gatekeeper import __version__, names
from gatekeeper.kube.connection import Connection
from gatekeeper.kube.decoding import decode
from gatekeeper.kube.errors import ApiError, TooLarge, Undecodable, Unreachable
from gatekeeper.kube.kubeconfig import Impersonation

T = TypeVar("T")

TIMEOUT = 15.0
LONGEST_RETRY_AFTER = 60.0

JSON = "application/json"
MERGE = "application/merge-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"
APPLY = "application/apply-patch+yaml"
METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
LIST_OF_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"

_CHUNK = 2**18
_NO_LIMITS = aiohttp.ClientTimeout()
# The API server derives our field manager's name from the user agent.
_USER_AGENT = f"{names.PRODUCT}/{__version__}"
_REMEDIES = {
    401: "check the credentials in your kubeconfig",
    403: "check the namespace, or ask for that right; the controller's rights are in manifests/install.yaml",
}


class _Cause(msgspec.Struct):
    reason: str = ""
    message: str = ""


class _Details(msgspec.Struct):
    causes: tuple[_Cause, ...] = ()


class Status(msgspec.Struct):
    """The API server's description of an error."""

    code: int = 500
    message: str = ""
    details: _Details = msgspec.field(default_factory=_Details)


class Client:
    """Requests to one cluster, as one user."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.server = connection.server
        self.namespace = connection.namespace
        self.in_pod = connection.in_pod
        #: Failed requests so far, by HTTP status or "network".
        self.errors: Counter[str] = Counter()

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        kubeconfig: Path | None = None,
        context: str | None = None,
        as_user: str | None = None,
        as_groups: Sequence[str] | None = None,
    ) -> AsyncIterator[Self]:
        async with Connection.open(kubeconfig, context, Impersonation(as_user, as_groups)) as connection:
            self = cls(connection)
            if as_user or as_groups:
                # Later, a refusal to impersonate would be taken for a right that the other user lacks.
                await self.request("GET", "/version")
            yield self

    async def get(self, path: str, shape: type[T], **params: str) -> T:
        return decode(await self.request("GET", path, params=params), shape)

    async def find(self, path: str, shape: type[T], timeout: float = TIMEOUT) -> T | None:
        """One object, or `None` if it does not exist."""
        try:
            return decode(await self.request("GET", path, timeout=timeout), shape)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: Mapping[str, str] | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        timeout: float = TIMEOUT,
        largest: int | None = None,
    ) -> bytes:
        """Send one request. The server is given the timeout too, so it drops work that we gave up on."""
        target = f"{path}?timeout={math.floor(timeout * 1000)}ms"
        headers = {"Content-Type": content_type, "Accept": accept}
        try:
            # aiohttp's own timeout rounds up and omits a credential plugin, and a fenced write must not be late.
            async with asyncio.timeout(timeout), await self._open(method, target, params, headers, body) as response:
                return await (response.read() if largest is None else _read_at_most(response, largest))
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(error) from error

    async def lines(
        self, path: str, params: Mapping[str, str], timeout: float, accept: str = JSON
    ) -> AsyncGenerator[list[bytes], None]:
        """Stream a response as batches of whole lines. A line cut short by the end is dropped."""
        limits = aiohttp.ClientTimeout(total=timeout, connect=TIMEOUT)
        try:
            async with asyncio.timeout(timeout):
                response = await self._open("GET", path, params, {"Accept": accept}, None, limits)
            async with response:
                unfinished = b""
                while chunk := await response.content.read(_CHUNK):
                    *whole, unfinished = (unfinished + chunk).split(b"\n")
                    yield whole
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(error) from error

    async def _open(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        headers: dict[str, str],
        body: Any,
        limits: aiohttp.ClientTimeout = _NO_LIMITS,
    ) -> aiohttp.ClientResponse:
        headers["User-Agent"] = _USER_AGENT
        data = None if body is None else msgspec.json.encode(body)
        response = await self.connection.send(method, path, params, headers, data, limits)
        if response.status >= 300:
            async with response:
                error = _refusal(response, await response.read())
            # A budget that protects its pods is no fault.
            if not error.budget:
                self.errors[str(response.status)] += 1
            raise error
        return response

    def _unreachable(self, error: Exception) -> Unreachable:
        self.errors["network"] += 1
        remedy = "check that the cluster is up and that the kubeconfig names it"
        return Unreachable(f"no answer from {self.server} ({str(error) or 'timed out'}): {remedy}")


async def _read_at_most(response: aiohttp.ClientResponse, largest: int) -> bytes:
    chunks, size = [], 0
    while chunk := await response.content.read(_CHUNK):
        if (size := size + len(chunk)) > largest:
            raise TooLarge(f"the answer to {response.url.path} is longer than {largest} bytes")
        chunks.append(chunk)
    return b"".join(chunks)


def _refusal(response: aiohttp.ClientResponse, body: bytes) -> ApiError:
    try:
        status = decode(body, Status)
    except Undecodable:
        status = Status(message=body[:200].decode(errors="replace"))
    budget = next((cause.message for cause in status.details.causes if cause.reason == "DisruptionBudget"), "")
    message = " ".join(status.message.split()) or f"HTTP {response.status}"
    # A 403 from an admission policy has its own words, and no right would help.
    if response.status == 401 or (response.status == 403 and " cannot " in message and "User " in message):
        message = f"{message}: {_REMEDIES[response.status]}"
    seconds = response.headers.get("Retry-After", "")
    retry_after = min(float(seconds), LONGEST_RETRY_AFTER) if seconds.isdecimal() else 0.0
    return ApiError(response.status, message, retry_after, budget)
