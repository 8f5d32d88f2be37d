"""The product under test: its manifests, and the controller's replicas."""

import json
import re
from pathlib import Path

import pytest

from gatekeeper import names
from gatekeeper.kube.discovery import served_path
from gatekeeper.sandbox.install import install
from gatekeeper.sandbox.lease import vacate_lease
from gatekeeper.sandbox.replica import Replica, until_webhook_gates

CHART = Path(__file__).parents[2] / "manifests" / "chart"
_FAULT = re.compile(r"Traceback \(most recent call last\)|is forbidden: User \S+ cannot ")


class Gatekeeper:
    """Shared by all tests, since a start takes a second or two. `reset` undoes what the last one did.

    On an existing cluster the replicas are not ours to touch, and a test that tries is skipped.
    """

    def __init__(self, cluster, sandbox, balancer, helm=None, gating="Webhook"):
        #: That of the run. A test may install the other way.
        self.gating = gating
        self._helm = helm
        self._cluster = cluster
        self._sandbox = sandbox
        self._balancer = balancer
        self._replicas = balancer.replicas
        self._installed = []
        self._shipped = False
        #: Replicas with no flags and no proxy: only such a one may serve the next test.
        self._plain = set()
        #: How much of each replica's log belongs to earlier tests.
        self._log_start = {}
        self._tolerated = []

    @property
    def replicas(self):
        """Those that are running, oldest first."""
        self._need_sandbox()
        return [replica for replica in self._replicas if replica.process.running]

    @property
    def has_webhook(self):
        if not self._installed:
            return self.gating == "Webhook"
        return any(obj["kind"] == "MutatingWebhookConfiguration" for obj in self._installed)

    async def leader(self):
        async def found():
            for replica in reversed(self.replicas):
                if await replica.leading():
                    return replica
            return None

        return await self._cluster.until(found, "a replica to lead", 60)

    async def metric(self, name, /, **labels):
        return await (await self.leader()).metric(name, **labels)

    async def start(self, *flags, server=None, wait=True, prelude="", plain_metrics=False):
        """Add a replica behind the Service, and wait until it is ready."""
        self._need_sandbox()
        gating = () if self.has_webhook else ("--gating=Policy",)
        replica = await Replica.start(
            self._sandbox, *gating, *flags, server=server, prelude=prelude, plain_metrics=plain_metrics
        )
        self._replicas.append(replica)
        if not (flags or server or prelude):
            self._plain.add(replica)
        if wait:
            await replica.until_ready()
        return replica

    async def stop(self):
        """Kill every replica. With none left to fence, the lease is vacated rather than waited out."""
        for replica in self.replicas:
            await replica.process.kill()
        await vacate_lease(self._cluster)

    async def restart(self, *flags, server=None, prelude=""):
        """Replace all replicas with one, and wait until it leads and the webhook is live."""
        await self.stop()
        replica = await self.start(*flags, server=server, prelude=prelude)
        await replica.until_leading()
        await until_webhook_gates(self._cluster)
        return replica

    async def require_policies(self):
        """Skip the test unless the cluster serves MutatingAdmissionPolicy. Returns the version that it is in."""
        path = await served_path(self._cluster.client, "admissionregistration.k8s.io", "mutatingadmissionpolicies")
        if path is None:
            pytest.skip("needs MutatingAdmissionPolicy, which this Kubernetes does not serve")
        return path.removeprefix("/apis/").rpartition("/")[0]

    async def render(self, **values):
        """The chart, with the run's way of gating unless `values` has another."""
        values, flags = {"gating": self.gating} | values, [f"--namespace={names.PRODUCT}", "--values=-"]
        if values["gating"] != "Webhook":
            flags.append(f"--api-versions={await self.require_policies()}/MutatingAdmissionPolicy")
        return (await self._helm("template", names.PRODUCT, CHART, *flags, stdin=json.dumps(values))).stdout

    async def install(self, manifest=None):
        """Upgrade to a rendered manifest, until the test ends. By default, to the shipped one with the run's gating."""
        self._need_sandbox()
        self._shipped = False
        text = await self.render() if manifest is None and self.gating != "Webhook" else manifest
        before, self._installed = self._installed, await install(self._cluster, self._balancer.port, text)
        for kind, name, namespace in set(map(_key, before)) - set(map(_key, self._installed)):
            # Helm keeps these two, and renders them only when asked.
            if kind not in ("Namespace", "CustomResourceDefinition"):
                await self._cluster.delete(kind, name, namespace)
        self._shipped = manifest is None

    async def ensure_installed(self):
        if self._sandbox and not self._shipped:
            await self.stop()
            await self.install()

    async def reset(self, *, running=True):
        """Leave the shipped manifests, and either one plain replica that leads behind a live webhook, or none."""
        if not running:
            await self.stop()
        if self._sandbox:
            await self.ensure_installed()
            self._replicas[:] = self.replicas
            self._log_start = {replica: len(replica.process.log()) for replica in self._replicas}
            self._tolerated = []
            if running and not (self._reusable() and await self._replicas[0].leading()):
                await self.restart()
        if running:
            await until_webhook_gates(self._cluster)

    async def tidy(self):
        """Stop what was started for one test alone, so that it meddles with no other."""
        if self._sandbox and not self._reusable():
            await self.stop()

    def _reusable(self):
        return len(self.replicas) == 1 and self.replicas[0] in self._plain

    def tolerate(self, pattern):
        """Let this test's log have a refusal or traceback on lines that match."""
        self._tolerated.append(pattern)

    def log(self):
        """What the replicas have logged during this test."""
        return "".join(self._logs().values())

    def faults(self):
        return [
            line
            for line in self.log().splitlines()
            if _FAULT.search(line) and not any(re.search(pattern, line) for pattern in self._tolerated)
        ]

    def tails(self, lines=30):
        return "\n".join(
            line
            for replica, log in self._logs().items()
            for line in (f"[pid {replica.process.pid}]", *log.splitlines()[-lines:])
        )

    def _logs(self):
        return {replica: replica.process.log()[self._log_start.get(replica, 0) :] for replica in self._replicas}

    def _need_sandbox(self):
        if not self._sandbox:
            pytest.skip("needs the controller as a local process, which only the sandbox has")


def _key(obj):
    return obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace")
