"""Keeps the served certificate, its Secret and any webhook configuration's `caBundle` in agreement.

The Secret is the authority. Every replica reconciles, and every write is a compare-and-swap.
"""

import asyncio
import base64
import logging
import ssl
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.kube.client import STRATEGIC_MERGE, Client
from gatekeeper.kube.errors import Backoff, ClusterError
from gatekeeper.kube.watch import Watch
from gatekeeper.webhook import x509

log = logging.getLogger(__name__)

#: How long every API server is given to notice a new `caBundle` before its certificate is served.
TRUST_DELAY = 10.0
#: How long a new replica waits, once the `caBundle` is published, before it is ready. The wait is short, since no older
#: certificate serves meanwhile.
READY_DELAY = 0.5
CHECK_EVERY = 600.0
_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


class _Secret(msgspec.Struct):
    metadata: dict[str, Any]
    type: str = "kubernetes.io/tls"
    data: x509.Data = {}


class _ClientConfig(wire.Wire):
    ca_bundle: bytes = b""


class _Entry(wire.Wire):
    name: str
    client_config: _ClientConfig


class _Configuration(wire.Object):
    webhooks: list[_Entry] = []


class Certificates:
    def __init__(self, client: Client, namespace: str, configuration: str | None, external: bool) -> None:
        """`configuration` names the webhook configuration, and is `None` where the certificate serves only /metrics.

        With `external`, someone else writes the Secret and the `caBundle`, and we only read the Secret.
        """
        self._client = client
        self._secrets = f"/api/v1/namespaces/{namespace}/secrets"
        #: The webhook configuration whose `caBundle` we write, if any.
        self._configuration = None if external else configuration
        self._configuration_path = f"{_CONFIGURATIONS}/{configuration}"
        self._external = external
        self._host = f"{names.SERVICE}.{namespace}.svc"
        self._served: x509.Data = {}
        #: The bundle that clients have been given to trust, and since when we know that.
        self._published = (b"", 0.0)
        self._changed = asyncio.Event()
        self._current: ssl.SSLContext | None = None
        #: The listener's TLS context. Each handshake is switched to the current certificate.
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.sni_callback = self._switch
        self.expires: float | None = None
        self.ready = asyncio.Event()

    async def run(self) -> None:
        watched = {self._secrets: names.CERTIFICATE_SECRET} | (
            {_CONFIGURATIONS: self._configuration} if self._configuration else {}
        )
        async with asyncio.TaskGroup() as tasks:
            for path, name in watched.items():
                watch = Watch(self._client, path, wire.Object, self, {"fieldSelector": f"metadata.name={name}"})
                tasks.create_task(watch.run(), name=f"watch {name}")
            backoff = Backoff()
            while True:
                self._changed.clear()
                try:
                    pause = await self._reconcile()
                    backoff.reset()
                except ClusterError as error:
                    if error.status != 409:
                        log.warning("cannot keep the certificate current", extra={"error": str(error)})
                    pause = backoff.delay(error)
                    # A change may be the cure, but it does not lift the server's request to wait.
                    await asyncio.sleep(error.retry_after)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._changed.wait()
                # Bounds the rate of a tug of war with a tool that keeps wiping the bundle.
                await asyncio.sleep(0.1)

    async def _reconcile(self) -> float:
        """Bring the Secret, the served certificate and the `caBundle` into agreement.

        Returns the seconds until the next check. The Secret and the webhook configuration are read afresh, since acting
        on a stale watch would undo another replica's renewal.
        """
        # The configuration is read first. A bundle from an outdated Secret then meets an outdated configuration, and
        # the write is refused.
        configuration = await self._read_configuration()
        now = datetime.now(UTC)
        secret = await self._client.find(f"{self._secrets}/{names.CERTIFICATE_SECRET}", _Secret)
        # A deleted or emptied Secret comes back as it was, so that nothing has to be trusted anew.
        data = secret.data if secret and x509.usable(secret.data, self._host, now) else self._served
        if not self._external:
            bundle = data.get("ca.crt", b"")
            trusted = not _lacking(configuration, bundle) and self._published_for(bundle) >= TRUST_DELAY
            data = x509.advance(data, self._host, now, trusted)
            if secret is None or data != secret.data:
                await self._store(secret, data)
        if (certificate := x509.usable(data, self._host, now)) is None:
            raise ClusterError(f"the Secret {names.CERTIFICATE_SECRET} has no current certificate for {self._host} yet")
        if data.get("tls.crt") != self._served.get("tls.crt"):
            self._current = _context(data)
            self.expires = certificate.not_valid_after_utc.timestamp()
            log.info("serving a certificate", extra={"expires": certificate.not_valid_after_utc.isoformat()})
        self._served = data
        if self._configuration:
            await self._publish(configuration, data["ca.crt"])
            if not self.ready.is_set() and (left := READY_DELAY - self._published_for(data["ca.crt"])) > 0:
                return left
        elif not self._external and self._published[0] != data["ca.crt"]:
            # Scrapers read the bundle from the Secret itself.
            self._published = (data["ca.crt"], time.monotonic())
        self.ready.set()
        return TRUST_DELAY if "next.crt" in data else CHECK_EVERY

    async def _read_configuration(self) -> _Configuration | None:
        return await self._client.find(self._configuration_path, _Configuration) if self._configuration else None

    async def _store(self, old: _Secret | None, data: x509.Data) -> None:
        labels = {"app.kubernetes.io/name": names.PRODUCT}
        new = msgspec.structs.replace(old or _Secret({"name": names.CERTIFICATE_SECRET, "labels": labels}), data=data)
        method, path = ("PUT", f"{self._secrets}/{names.CERTIFICATE_SECRET}") if old else ("POST", self._secrets)
        await self._client.request(method, path, msgspec.to_builtins(new))

    def _published_for(self, bundle: bytes) -> float:
        published, since = self._published
        return time.monotonic() - since if bundle == published else 0.0

    async def _publish(self, configuration: _Configuration | None, bundle: bytes) -> None:
        if configuration is None:
            self._published = (b"", 0.0)
            raise ClusterError(
                f"the MutatingWebhookConfiguration {self._configuration} is missing, so no pod is gated: "
                "apply manifests/install.yaml or the chart"
            )
        if stale := _lacking(configuration, bundle):
            config = {"caBundle": base64.b64encode(bundle).decode()}
            patch = {
                "metadata": {"resourceVersion": configuration.metadata.resource_version},
                "webhooks": [{"name": name, "clientConfig": config} for name in stale],
            }
            await self._client.request("PATCH", self._configuration_path, patch, content_type=STRATEGIC_MERGE)
            log.info("wrote the caBundle", extra={"configuration": self._configuration})
        if stale or self._published[0] != bundle:
            self._published = (bundle, time.monotonic())

    def _switch(self, connection: ssl.SSLObject, name: str, context: ssl.SSLContext) -> None:
        if self._current:
            connection.context = self._current

    # The watches' consumer. A watch event only triggers a reconcile.

    def changed(self, obj: wire.Object) -> None:
        self._changed.set()

    def deleted(self, uid: str, last: wire.Object | None) -> None:
        self._changed.set()

    def uids(self) -> Collection[str]:
        # No list holds an empty UID, so each relist reports a deletion, which triggers a reconcile.
        return ("",)


def _lacking(configuration: _Configuration | None, bundle: bytes) -> list[str]:
    """The names of the webhooks whose `caBundle` differs from `bundle`."""
    entries = configuration.webhooks if configuration else ()
    return [entry.name for entry in entries if entry.client_config.ca_bundle != bundle]


def _context(data: x509.Data) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # The ssl module loads keys from files alone.
    with tempfile.NamedTemporaryFile() as file:
        file.write(data["tls.crt"] + b"\n" + data["tls.key"])
        file.flush()
        try:
            context.load_cert_chain(file.name)
        except ssl.SSLError as error:
            raise ClusterError(f"cannot serve the certificate in {names.CERTIFICATE_SECRET}: {error}") from error
    return context
