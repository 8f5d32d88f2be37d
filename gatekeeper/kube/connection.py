"""The connection to one cluster, with credentials that are kept fresh."""

import asyncio
import logging
import os
import ssl
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Self

import aiohttp

from gatekeeper.kube import credentials, kubeconfig, trust
from gatekeeper.kube.credentials import Credential
from gatekeeper.kube.errors import ClusterError, Unreachable
from gatekeeper.kube.kubeconfig import Impersonation, Target
from gatekeeper.kube.proxy import proxy_for

log = logging.getLogger(__name__)

#: The fewest seconds between two renewals of the credentials, however many requests are refused.
RENEWAL_INTERVAL = 1.0
#: Seconds that a renewal may take: long enough to log in again. The first login has no limit.
RENEWAL_TIMEOUT = 120.0
#: Where the kubelet mounts a pod's token, its namespace and the cluster's certificate authority.
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_HOST, _PORT = "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"


class Connection:
    """One pool of connections to one cluster, as one user."""

    def __init__(self, target: Target, credential: Credential) -> None:
        self.server = target.cluster.server.rstrip("/")
        self.context = target.context
        #: The kubeconfig context's namespace, or the pod's own.
        self.namespace = target.namespace
        self.in_pod = target.context is None
        self._target = target
        self._proxy = proxy_for(self.server, target.cluster.proxy_url)
        self._credential = credential
        self._headers = _headers(target, credential)
        #: The pool keeps each TLS context's connections apart, so none with an earlier certificate is used again.
        self._tls = _tls(target, credential)
        self._pool = aiohttp.ClientSession(read_bufsize=2**21)
        self._renewal: asyncio.Task[str | None] | None = None
        self._renewed = time.monotonic()

    @classmethod
    @asynccontextmanager
    async def open(
        cls, file: Path | None = None, context: str | None = None, acting: Impersonation | None = None
    ) -> AsyncIterator[Self]:
        """Find credentials as kubectl does: in the given file, `KUBECONFIG`, `~/.kube/config` or the pod."""
        files = str(file or os.environ.get("KUBECONFIG") or Path.home() / ".kube" / "config")
        source = f"the kubeconfig {files}"
        try:
            target = _target(files, file is not None, context)
            target = target._replace(user=acting.over(target.user)) if acting else target
            source = source if target.context else "the pod's service account"
            self = cls(target, await credentials.obtain(target))
        except (OSError, ValueError) as error:
            raise ClusterError(f"cannot use {source}: {_one_line(error)}; check --kubeconfig and --context") from error
        try:
            yield self
        finally:
            if self._renewal:
                self._renewal.cancel()
                await asyncio.wait([self._renewal])
            await self._pool.close()

    async def send(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        headers: dict[str, str],
        data: bytes | None,
        limits: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        """Send one request with the credentials. The response is the caller's to check and to close."""
        if time.time() >= self._credential.renew_at:
            await self._await_renewal()
        credential = self._credential
        try:
            response = await self._pool.request(
                method,
                self.server + path,
                params=params,
                headers=[*headers.items(), *self._headers],
                data=data,
                timeout=limits,
                allow_redirects=False,
                proxy=self._proxy,
                ssl=self._tls,
                server_hostname=self._target.cluster.tls_server_name or None,
            )
        # This error's text holds the proxy's password.
        except aiohttp.ClientHttpProxyError as error:
            raise aiohttp.ClientConnectionError(f"the proxy answered {error.status}") from None
        if response.status == 401 and credential is self._credential:
            self._credential = credential._replace(renew_at=0)
        return response

    async def _await_renewal(self) -> None:
        """Wait for the credentials to be renewed. Raises Unreachable if that fails and the old ones have expired.

        All requests wait on one renewal, which outlives them: a plugin may be slower than a request's timeout.
        """
        if (self._renewal is None or self._renewal.done()) and time.monotonic() >= self._renewed + RENEWAL_INTERVAL:
            self._renewal = asyncio.create_task(self._renew(), name="renewing credentials")
        failure = await asyncio.shield(self._renewal) if self._renewal else None
        if failure and time.time() >= self._credential.expires:
            raise Unreachable(f"cannot renew the credentials: {failure}")

    async def _renew(self) -> str | None:
        """Obtain a new credential. Returns the cause of a failure, or `None`.

        After a failure, as when a file is caught half written, the last credential stays in use.
        """
        try:
            async with asyncio.timeout(RENEWAL_TIMEOUT):
                credential = await credentials.obtain(self._target)
            headers = _headers(self._target, credential)
            if credential.certificate != self._credential.certificate:
                self._tls = _tls(self._target, credential)
            self._credential, self._headers = credential, headers
        except (OSError, ValueError) as error:
            failure = _one_line(error) or "timed out"
            log.warning("cannot renew the credentials", extra={"error": failure})
            return failure
        finally:
            self._renewed = time.monotonic()
        return None


def _target(files: str, given: bool, context: str | None) -> Target:
    found = [Path(each) for each in ([files] if given else files.split(os.pathsep)) if os.path.exists(each)]
    if found and (target := kubeconfig.load(found, context)):
        return target
    if not (given or context) and os.environ.get(_HOST):
        return _pods_own()
    if found:
        raise ValueError("it has no current-context")
    raise ClusterError(f"no kubeconfig at {files}: pass --kubeconfig or set KUBECONFIG")


def _pods_own() -> Target:
    token, authority = SERVICE_ACCOUNT / "token", SERVICE_ACCOUNT / "ca.crt"
    try:
        token.stat()
        namespace = os.environ.get("POD_NAMESPACE") or (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError as error:
        raise ClusterError(
            f"cannot use the pod's service account ({error}): mount its token, or pass --kubeconfig"
        ) from error
    host, port = os.environ[_HOST], os.environ.get(_PORT) or 443
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = kubeconfig.Cluster(server, certificate_authority=str(authority))
    return Target(None, namespace, cluster, kubeconfig.User(token_file=str(token)))


def _headers(target: Target, credential: Credential) -> list[tuple[str, str]]:
    headers = credentials.impersonation(target.user)
    if credential.authorization:
        headers.append(("Authorization", credential.authorization))
    if target.cluster.disable_compression:
        headers.append(("Accept-Encoding", "identity"))
    for name, value in headers:
        if not value.isprintable():
            raise ValueError(f"the value for the header {name} holds a line break or another unprintable character")
    return headers


def _tls(target: Target, credential: Credential) -> ssl.SSLContext:
    cluster, user = target.cluster, target.user
    try:
        context = trust.client_context(cluster.authority())
        if credential.certificate:
            with (
                _as_file(user.client_certificate, credential.certificate) as certificate,
                _as_file(user.client_key, credential.key) as key,
            ):
                context.load_cert_chain(certificate, key)
    except ssl.SSLError as error:
        raise ValueError(f"its certificate-authority, client-certificate or client-key is unusable: {error}") from error
    if cluster.insecure_skip_tls_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


@contextmanager
def _as_file(path: str, content: bytes) -> Iterator[str]:
    """Yield `path`, or else a temporary file with `content`. The ssl module loads keys from files alone."""
    if path:
        yield path
        return
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "pem").write_bytes(content)
        yield os.path.join(directory, "pem")


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
