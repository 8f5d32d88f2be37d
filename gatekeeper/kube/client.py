"""Requests to the API server.

kubernetes-asyncio supplies credentials, TLS and the connection pool. It sets no timeout, checks no
status on a raw response and knows nothing of `Retry-After`, so those are here. Nothing here
retries: only the caller knows whether a write may be sent twice.
"""

import asyncio
import math
import os
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self, TypeVar, cast
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
import yaml
from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration, rest

from gatekeeper import __version__, names
from gatekeeper.kube.errors import ApiError, ClusterError, Unreachable

T = TypeVar("T")

TIMEOUT = 15.0
LONGEST_RETRY_AFTER = 60.0
CREDENTIAL_REFRESH = 60.0
#: After a 401. A minute's wait would cost the lease.
_SOONEST_REFRESH = 1.0

JSON = "application/json"
MERGE = "application/merge-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"
APPLY = "application/apply-patch+yaml"
METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"

_CHUNK = 2**18
_NO_LIMITS = aiohttp.ClientTimeout()
# The API server names the manager of the fields that we write after this.
_USER_AGENT = f"{names.PRODUCT}/{__version__}"
_SERVICE_ACCOUNT_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REMEDIES = {
    401: "check the credentials in your kubeconfig",
    403: "ask for that right; the controller's own are in manifests/install.yaml",
}


class Status(msgspec.Struct):
    code: int = 500
    message: str = ""


class Client:
    """One pool of connections to one cluster, as one user."""

    def __init__(
        self,
        configuration: Configuration,
        namespace: str | None,
        loader: config.kube_config.KubeConfigLoader | None,
    ) -> None:
        self.server = str(configuration.host)
        #: The kubeconfig context's namespace, or the pod's own.
        self.namespace = namespace
        self.in_pod = loader is None
        #: Failed requests so far, by HTTP status or "network".
        self.errors: Counter[str] = Counter()
        self._configuration = configuration
        self._loader = loader
        self._refreshed = time.monotonic()
        self._refresh_at = self._refreshed + CREDENTIAL_REFRESH
        # Left to aiohttp, the proxy and .netrc are looked up in a thread for every request.
        configuration.trust_env = False
        if not configuration.proxy and not proxy_bypass(urlsplit(self.server).hostname or ""):
            configuration.proxy = getproxies().get(urlsplit(self.server).scheme)
        self._rest = rest.RESTClientObject(configuration)

    @classmethod
    @asynccontextmanager
    async def connect(cls, kubeconfig: Path | None = None, context: str | None = None) -> AsyncIterator[Self]:
        """Find credentials as kubectl does: the given file, `KUBECONFIG`, `~/.kube/config`, the pod's."""
        configuration = Configuration()
        files = str(kubeconfig or os.environ.get("KUBECONFIG") or Path.home() / ".kube" / "config")
        found = any(map(os.path.exists, files.split(os.pathsep)))
        loader = None
        try:
            if found:
                loader = await config.load_kube_config(files, context, configuration, persist_config=False)
                if not hasattr(loader, "host"):
                    raise ValueError("its cluster has no server")
                namespace = cast(Any, loader.current_context)["context"].get("namespace")
            elif kubeconfig is None and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(configuration)
                namespace = await asyncio.to_thread(_SERVICE_ACCOUNT_NAMESPACE.read_text)
            else:
                raise ClusterError(f"no kubeconfig at {files}: pass --kubeconfig or set KUBECONFIG")
            client = cls(configuration, namespace, loader)
        # The loader meets a file of the wrong shape with TypeError and its like.
        except (
            config.ConfigException,
            yaml.YAMLError,
            OSError,
            AttributeError,
            TypeError,
            ValueError,
        ) as error:
            cause = " ".join(str(error).split())
            raise ClusterError(
                f"cannot use the kubeconfig {files}: {cause}; check --kubeconfig and --context"
            ) from error
        try:
            yield client
        finally:
            await client._rest.close()

    async def get(self, path: str, shape: type[T], **params: str) -> T:
        return msgspec.json.decode(await self.request("GET", path, params=params), type=shape)

    async def find(self, path: str, shape: type[T], timeout: float = TIMEOUT) -> T | None:
        """One object, or `None` if it does not exist."""
        try:
            return msgspec.json.decode(await self.request("GET", path, timeout=timeout), type=shape)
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
    ) -> bytes:
        """Send one request. The server is given the timeout too, so it drops work that we gave up on."""
        target = f"{path}?timeout={math.floor(timeout * 1000)}ms"
        headers = {"Content-Type": content_type, "Accept": accept}
        try:
            # aiohttp's own timeout rounds up and omits a credential plugin, and a fenced write must not be late.
            async with asyncio.timeout(timeout), await self._open(method, target, params, headers, body) as response:
                return await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(error) from error

    async def lines(self, path: str, params: Mapping[str, str], timeout: float) -> AsyncGenerator[list[bytes], None]:
        """Stream a response as batches of whole lines. A line cut short by the end is dropped."""
        limits = aiohttp.ClientTimeout(total=timeout, connect=TIMEOUT)
        try:
            async with asyncio.timeout(timeout):
                response = await self._open("GET", path, params, {"Accept": JSON}, None, limits)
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
        if token := await self._token():
            headers["Authorization"] = token
        # On the library's session, since its own wrapper would only encode all this more slowly.
        response: aiohttp.ClientResponse = await self._rest.pool_manager.request(
            method,
            self.server + path,
            params=params,
            headers=headers,
            data=None if body is None else msgspec.json.encode(body),
            timeout=limits,
            allow_redirects=False,
            proxy=self._rest.proxy,
            server_hostname=self._rest.server_hostname,
        )
        if response.status >= 300:
            self.errors[str(response.status)] += 1
            if response.status == 401:
                self._refresh_at = min(self._refresh_at, self._refreshed + _SOONEST_REFRESH)
            async with response:
                raise _refusal(response, await response.read())
        return response

    def _unreachable(self, error: Exception) -> Unreachable:
        self.errors["network"] += 1
        remedy = "check that the cluster is up and that the kubeconfig names it"
        return Unreachable(f"no answer from {self.server} ({str(error) or 'timed out'}): {remedy}")

    async def _token(self) -> str | None:
        # In a pod the library rereads the token itself. A kubeconfig's plugin or token file it reads once.
        if self._loader and time.monotonic() >= self._refresh_at:
            self._refreshed = time.monotonic()
            self._refresh_at = self._refreshed + CREDENTIAL_REFRESH
            try:
                await self._loader.load_and_set(self._configuration)
            except config.ConfigException as error:
                raise Unreachable(f"cannot renew the kubeconfig's credentials: {error}") from error
        token: str | None = await self._configuration.get_api_key_with_prefix("BearerToken")
        # A token file usually ends in a newline, which no header may hold.
        return token and token.strip()


def _refusal(response: aiohttp.ClientResponse, body: bytes) -> ApiError:
    try:
        message = msgspec.json.decode(body, type=Status).message
    except msgspec.DecodeError:
        message = body[:200].decode(errors="replace")
    message = " ".join(message.split()) or f"HTTP {response.status}"
    # A 403 from an admission policy has its own words, and no right would help.
    if response.status == 401 or (response.status == 403 and " cannot " in message and "User " in message):
        message = f"{message}: {_REMEDIES[response.status]}"
    seconds = response.headers.get("Retry-After", "")
    retry_after = min(float(seconds), LONGEST_RETRY_AFTER) if seconds.isdecimal() else 0.0
    return ApiError(response.status, message, retry_after)
