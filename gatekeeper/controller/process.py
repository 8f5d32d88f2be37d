"""`gatekeeper run`: every replica serves the probes, the metrics and any webhook, and stands for leader.

Every task is in a task group that ends here, so a task that dies takes the process with it.
"""

import asyncio
import gc
import logging
import signal
import ssl
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from gatekeeper import __version__, names
from gatekeeper.controller import probes, scraping
from gatekeeper.controller.garbage import bound_collection_pauses, collect_regularly
from gatekeeper.controller.leader import Term
from gatekeeper.controller.metrics import Metrics
from gatekeeper.controller.preflight import check_rights, needed
from gatekeeper.controller.scrapers import Scrapers
from gatekeeper.controller.settings import Settings
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError, Backoff, ClusterError
from gatekeeper.kube.lease import Lease, LeaseLost
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.sync.mirror import Mirror
from gatekeeper.webhook.certificates import Certificates
from gatekeeper.webhook.server import Webhook

log = logging.getLogger(__name__)

#: A host, or `None` for every interface, and a port.
Address = tuple[str | None, int]


@dataclass(frozen=True)
class Options:
    """The flags of `gatekeeper run`."""

    settings: Settings
    kubeconfig: Path | None
    context: str | None
    namespace: str | None
    #: False if a policy adds the gate.
    serves_webhook: bool
    #: Where /mutate and /metrics are served, with TLS.
    webhook_address: Address
    #: Where the probes are served without TLS, and with `metrics_open` /metrics too.
    metrics_address: Address
    metrics_open: bool
    external_certificate: bool
    shutdown_delay: float
    as_user: str | None = None
    as_groups: tuple[str, ...] = ()


async def run(options: Options) -> None:
    async with (
        Client.connect(options.kubeconfig, options.context, options.as_user, options.as_groups) as client,
        Client.connect(options.kubeconfig, options.context, options.as_user, options.as_groups) as lease_client,
    ):
        await _Process(options, client, lease_client).run()


class _Process:
    def __init__(self, options: Options, client: Client, lease_client: Client) -> None:
        self._options, self._client = options, client
        # A kubeconfig's own namespace is wherever its user last worked, and says nothing of ours.
        self._namespace = options.namespace or (client.namespace if client.in_pod else None) or names.PRODUCT
        own_queues = options.settings.yunikorn_namespace is None
        configuration = names.WEBHOOK_CONFIGURATION if own_queues else names.YUNIKORN_WEBHOOK_CONFIGURATION
        self._configuration = configuration if options.serves_webhook else None
        self._certificates = Certificates(client, self._namespace, self._configuration, options.external_certificate)
        source = options.settings.source(time.time)
        #: The webhook's view of the queues. It is kept with no webhook too, since each term inherits what it knows.
        self._webhook_source = source if isinstance(source, QuotaQueues) else None
        self._health = probes.Health()
        self._metrics = Metrics((client, lease_client), lambda: self._certificates.expires)
        self._lease = Lease(
            lease_client,
            self._namespace,
            names.LEASE,
            options.settings.annotations(),
            lambda: self._health.beat("lease"),
        )
        self._stop = asyncio.Event()

    async def run(self) -> None:
        options = self._options
        # First of all: as a container's first process, we would ignore a signal that has no handler.
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)
        webhook = Webhook(self._client, self._webhook_source, self._metrics.reviewed, self._stop.is_set)
        mirror = (
            Mirror(self._client, self._webhook_source, pods=False, on_change=webhook.changed.set)
            if self._webhook_source
            else None
        )
        await self._unless_stopped(self._prepare(mirror))
        if self._stop.is_set():
            return
        if self._webhook_source:
            self._webhook_source.queues.deletions.listed(time.time())
        bound_collection_pauses()

        async with AsyncExitStack() as stack:
            await stack.enter_async_context(_serve(self._plain_pages(), options.metrics_address, "--metrics-address"))
            pages, tls = self._tls_pages(webhook), self._certificates.context
            await stack.enter_async_context(_serve(pages, options.webhook_address, "--webhook-address", tls))
            log.info("started", extra={"version": __version__, "identity": self._lease.identity})
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._certificates.run(), name="certificates")]
                tasks.append(group.create_task(collect_regularly(), name="garbage"))
                if mirror:
                    tasks.append(group.create_task(mirror.run(), name="the webhook's watches"))
                    tasks.append(group.create_task(webhook.follow_queues(), name="the webhook's queues"))
                group.create_task(self._stand_for_leader(), name="leadership")
                await self._stop.wait()
                log.info("stopping")
                # The API server goes on calling us until it has heard that we are not ready.
                await asyncio.sleep(options.shutdown_delay)
                for task in tasks:
                    task.cancel()

    def _plain_pages(self) -> web.Application:
        pages = probes.application(self._health, self._not_ready)
        if self._options.metrics_open:
            pages.add_routes([scraping.open_route(self._metrics.render)])
        return pages

    def _tls_pages(self, webhook: Webhook) -> web.Application:
        pages = webhook.application() if self._options.serves_webhook else web.Application()
        pages.add_routes([scraping.protected_route(self._metrics.render, Scrapers(self._client))])
        return pages

    async def _prepare(self, mirror: Mirror | None) -> None:
        """Check our rights and load the webhook's queues, waiting out a busy API server.

        Any other failure needs a person, and ends the process.
        """
        yunikorn, external = self._options.settings.yunikorn_namespace, self._options.external_certificate
        rights = needed(self._namespace, yunikorn, self._configuration, external)
        backoff = Backoff()
        while True:
            try:
                await check_rights(self._client, self._namespace, rights)
                if mirror:
                    await mirror.load(lenient=True)
                return
            except ApiError as error:
                if not error.transient:
                    raise
                log.warning("cannot start yet", extra={"error": str(error)})
                await asyncio.sleep(backoff.delay(error))

    def _not_ready(self) -> str | None:
        if self._stop.is_set():
            return "stopping"
        if not self._certificates.ready.is_set():
            return "there is no trusted certificate yet"
        return None

    async def _stand_for_leader(self) -> None:
        while not self._stop.is_set():
            source = self._options.settings.source(time.time)
            if self._webhook_source and isinstance(source, QuotaQueues):
                source.queues.inherit(self._webhook_source.queues)
            try:
                await Term(self._client, self._lease, source, self._health, self._metrics).run(self._stop)
            except* LeaseLost as lost:
                # The webhook needs no lease, so this replica stays up, as a standby.
                log.warning("lost the lease", extra={"cause": str(lost.exceptions[0])})
            del source
            if not self._stop.is_set():
                gc.unfreeze()
                gc.collect()
        self._health.retire("lease")

    async def _unless_stopped(self, work: Coroutine[None, None, None]) -> None:
        """Run `work` until it ends or the process is told to stop.

        This uses no task group, which would wrap the one-line error that `work` may raise.
        """
        task, stop = asyncio.create_task(work), asyncio.create_task(self._stop.wait())
        try:
            await asyncio.wait((task, stop), return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
            stop.cancel()
            await asyncio.wait((task, stop))
        if not task.cancelled():
            task.result()


@asynccontextmanager
async def _serve(
    application: web.Application, address: Address, flag: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address, ssl_context=tls, backlog=1024).start()
        except OSError as error:
            raise ClusterError(
                f"cannot listen on port {address[1]} ({error.strerror}): choose another {flag}"
            ) from error
        yield
    finally:
        await runner.cleanup()
