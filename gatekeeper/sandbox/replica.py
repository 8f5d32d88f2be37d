"""The real controller as a subprocess, with the shipped service account's rights and no more."""

import sys
from collections.abc import Awaitable, Callable
from typing import Self

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from gatekeeper import names
from gatekeeper.kube.errors import Unreachable
from gatekeeper.sandbox.cluster import Cluster
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.processes import LOOPBACK, Process, free_port
from gatekeeper.sandbox.waiting import until

_PROBE_TIMEOUT = aiohttp.ClientTimeout(total=5)


class Replica:
    """One controller process in the sandbox, with access to its probes and metrics."""

    def __init__(self, process: Process, webhook_port: int, metrics_port: int, token: str | None) -> None:
        #: The controller's process: for its pid and its log, and to stop, kill or signal it.
        self.process = process
        self.webhook_port = webhook_port
        self.webhook_address = f"{LOOPBACK}:{webhook_port}"
        self.metrics_address = f"{LOOPBACK}:{metrics_port}"
        #: The token for /metrics at the webhook's address. With `None`, /metrics is read at the plain address.
        self.token = token

    @classmethod
    async def start(
        cls,
        sandbox: Sandbox,
        *flags: str,
        webhook_port: int | None = None,
        server: str | None = None,
        prelude: str = "",
        plain_metrics: bool = False,
    ) -> Self:
        """Spawn `gatekeeper run`, without waiting for it.

        `server` replaces the API server's URL. `prelude` is Python that the process runs first.
        `plain_metrics` has /metrics read at the plain address, for a process that serves it there.
        """
        entry = ("-c", f"{prelude}\nimport gatekeeper.__main__") if prelude else ("-m", "gatekeeper")
        kubeconfig = await sandbox.cluster.kubeconfig_for(names.PRODUCT, names.PRODUCT, server)
        webhook_port, metrics_port = webhook_port or free_port(), free_port()
        command = [
            *(sys.executable, *entry, "run"),
            *("--kubeconfig", str(kubeconfig)),
            *("--webhook-address", f"{LOOPBACK}:{webhook_port}"),
            *("--metrics-address", f"{LOOPBACK}:{metrics_port}"),
            *flags,
        ]
        token = None if plain_metrics else sandbox.tokens["admin"]
        return cls(sandbox.processes.spawn("gatekeeper", command), webhook_port, metrics_port, token)

    async def get(self, path: str) -> tuple[int, str]:
        """The status and body of a probe or of /metrics, each from the address that serves it."""
        url, headers = f"http://{self.metrics_address}{path}", {}
        if path == "/metrics" and self.token:
            url, headers = f"https://{self.webhook_address}{path}", {"Authorization": f"Bearer {self.token}"}
        try:
            # Not verified: the server is our own child on loopback, and must be readable while its Secret is not.
            async with aiohttp.request("GET", url, headers=headers, ssl=False, timeout=_PROBE_TIMEOUT) as response:
                return response.status, await response.text()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(f"no answer from {url} ({str(error) or 'timed out'})") from error

    async def metric(self, name: str, /, **labels: str) -> float | None:
        """The sum of the samples that have this name and at least these labels. None if there are none."""
        status, text = await self.get("/metrics")
        if status != 200:
            raise Unreachable(f"/metrics answered {status}: {text.strip()}")
        values = [
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    async def ready(self) -> bool:
        try:
            return (await self.get("/readyz"))[0] == 200
        except Unreachable:
            return False

    async def leading(self) -> bool:
        try:
            return await self.metric("quota_gatekeeper_leader") == 1
        except Unreachable:
            return False

    async def until_ready(self, timeout: float = 60) -> None:
        await self._until(self.ready, "be ready", timeout)

    async def until_leading(self, timeout: float = 60) -> None:
        await self._until(self.leading, "lead", timeout)

    async def _until(self, holds: Callable[[], Awaitable[bool]], what: str, timeout: float) -> None:
        async def alive_and_holds() -> bool:
            self.process.check()
            return await holds()

        await until(alive_and_holds, f"the controller to {what}", timeout)


async def until_webhook_gates(cluster: Cluster, timeout: float = 60) -> None:
    """Wait until new pods get the gate. The API server learns of a new webhook or policy only after a delay."""
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "probe-", "annotations": {names.QUEUE: "probe"}},
        "spec": {"containers": [{"name": "main", "image": "probe"}]},
    }

    async def gated() -> bool:
        stored = await cluster.create(pod, dry_run=True)
        return {"name": names.GATE} in stored["spec"].get("schedulingGates", ())

    await until(gated, "the webhook to gate a pod", timeout)
