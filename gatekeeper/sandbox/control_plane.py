"""Real etcd, kube-apiserver, kube-scheduler and kube-controller-manager, on loopback."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path
from typing import Self

from cryptography.x509 import IPAddress

from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ClusterError, Unreachable
from gatekeeper.sandbox.cluster import Cluster
from gatekeeper.sandbox.kubeconfig import write_kubeconfig
from gatekeeper.sandbox.kubelets import Kubelets
from gatekeeper.sandbox.processes import LOOPBACK, Process, Processes, free_port
from gatekeeper.sandbox.programs import KUBERNETES, program
from gatekeeper.sandbox.waiting import in_background, until
from gatekeeper.webhook import x509

ETCD = "etcd"
APISERVER = "kube-apiserver"
SCHEDULER = "kube-scheduler"
CONTROLLER_MANAGER = "kube-controller-manager"

_STARTUP_SECONDS = 120
# User name and group. Each component has its own, so that an audit log tells them apart.
_USERS = {
    "admin": ("admin", "system:masters"),
    "kubelet": ("kubelet", "system:masters"),
    SCHEDULER: (f"system:{SCHEDULER}", "system:authenticated"),
    CONTROLLER_MANAGER: (f"system:{CONTROLLER_MANAGER}", "system:authenticated"),
}
# The flags that `gating: Policy` needs. Later versions serve MutatingAdmissionPolicy by default.
_BETA_POLICIES = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)
# Lets a container request a DeviceClass's extended resource. Later versions allow this by default too.
_EXTENDED_DEVICES = ("--feature-gates=DRAExtendedResource=true",)
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]}],
}


class Sandbox:
    """A running control plane. Get one from `Sandbox.start`."""

    #: An administrator's connection.
    cluster: Cluster
    kubelets: Kubelets

    def __init__(self, processes: Processes, programs: dict[str, Path], version: str, audit: bool) -> None:
        #: The sandbox's child processes. Whatever is spawned through this ends with the sandbox.
        self.processes = processes
        self.directory = processes.directory
        self.components: dict[str, Process] = {}
        self.port = free_port()
        self.server = f"https://{LOOPBACK}:{self.port}"
        self.kubeconfig = self._kubeconfig("admin")
        #: The bearer token of each of `_USERS`.
        self.tokens = {user: secrets.token_hex(16) for user in _USERS}
        #: The API server's certificate, with its authority, and its key. The sandbox's kubeconfigs trust a proxy that
        #: serves with these files.
        self.certificate = self.directory / "apiserver.crt"
        self.key = self.directory / "apiserver.key"
        #: The audit log. With `audit`, it has a JSON line for every write.
        self.audit_log = self.directory / "audit.log"
        self._programs = programs
        self._minor = int(version.split(".")[1])
        self._audit = audit
        self._etcd, self._peer = (f"http://{LOOPBACK}:{free_port()}" for _ in range(2))

    @classmethod
    @asynccontextmanager
    async def start(
        cls,
        version: str = KUBERNETES,
        *,
        scheduler: bool = True,
        controller_manager: bool = True,
        audit: bool = False,
    ) -> AsyncIterator[Self]:
        """Run a cluster with no nodes for the length of the block, which fails if a component dies."""
        wanted = {ETCD: True, APISERVER: True, SCHEDULER: scheduler, CONTROLLER_MANAGER: controller_manager}
        programs = {name: await program(name, version) for name in wanted if wanted[name]}
        async with AsyncExitStack() as stack:
            self = cls(stack.enter_context(Processes.open()), programs, version, audit)
            self._write_files()
            self.cluster = await stack.enter_async_context(Cluster.connect(self.kubeconfig, self.directory))
            self.kubelets = Kubelets(await stack.enter_async_context(Client.connect(self._kubeconfig("kubelet"))))
            await self._start_components()
            await stack.enter_async_context(in_background(self.kubelets.run(), self._supervise()))
            try:
                yield self
            except Unreachable:
                # A dead component is the better explanation.
                self.check()
                raise

    def check(self) -> None:
        """Raise, with the end of its log, if a component has died."""
        for component in self.components.values():
            component.check()

    async def restart_apiserver(self) -> None:
        """Kill the API server, and return when another is ready on the same port."""
        await self.components.pop(APISERVER).kill()
        await self._start_apiserver()

    async def upgrade_apiserver(self, newer: Path, version: str, *flags: str) -> None:
        """Restart the API server as another version's program, on the same data. It gets `flags` too."""
        self._programs[APISERVER], self._minor = newer, int(version.split(".")[1])
        await self.components.pop(APISERVER).kill()
        await self._start_apiserver(*flags)

    async def save_etcd(self, snapshot: Path) -> None:
        await self._etcdctl(f"--endpoints={self._etcd}", "snapshot", "save", str(snapshot))

    async def restore_etcd(self, snapshot: Path) -> None:
        """Put the cluster back to a snapshot. The scheduler and the controller manager are not told."""
        data = self.directory / f"etcd-{secrets.token_hex(4)}"
        await self._etcdctl("snapshot", "restore", str(snapshot), f"--data-dir={data}", *self._membership())
        for name in (APISERVER, ETCD):
            await self.components.pop(name).kill()
        self._start_etcd(data)
        await self._start_apiserver()

    async def _supervise(self) -> None:
        while True:
            self.check()
            await asyncio.sleep(0.25)

    def _kubeconfig(self, user: str) -> Path:
        return self.directory / f"{user}.kubeconfig"

    def _write_files(self) -> None:
        issued = x509.issue(IPAddress(ip_address(LOOPBACK)), datetime.now(UTC))
        self.certificate.write_bytes(issued["tls.crt"] + issued["ca.crt"])
        self.key.write_bytes(issued["tls.key"])
        # By path: the client library would copy inline data to a file outside our directory.
        cluster = {"server": self.server, "certificate-authority": str(self.certificate)}
        with (self.directory / "tokens.csv").open("w") as tokens:
            for user, (name, group) in _USERS.items():
                token = self.tokens[user]
                print(token, name, name, group, sep=",", file=tokens)
                write_kubeconfig(self._kubeconfig(user), cluster, token)
        (self.directory / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))

    async def _start_components(self) -> None:
        self._start_etcd(self.directory / "etcd")
        await self._start_apiserver()
        common = ("--secure-port=0", "--leader-elect=false", "--kube-api-qps=2000", "--kube-api-burst=4000")
        if SCHEDULER in self._programs:
            gates = _EXTENDED_DEVICES if self._minor in (34, 35) else ()
            self._spawn(SCHEDULER, f"--kubeconfig={self._kubeconfig(SCHEDULER)}", *common, *gates)
        if CONTROLLER_MANAGER in self._programs:
            self._spawn(
                CONTROLLER_MANAGER,
                f"--kubeconfig={self._kubeconfig(CONTROLLER_MANAGER)}",
                *common,
                # The webhook knows the DaemonSet controller by its user name.
                "--use-service-account-credentials",
                # Without this key, no Secret of a service account gets its token.
                f"--service-account-private-key-file={self.key}",
                # The node lifecycle controller would find no heartbeats, and evict every pod.
                "--controllers=*,-node-lifecycle-controller",
                # By default the controller manager creates a directory under /usr.
                f"--flex-volume-plugin-dir={self.directory / 'volume-plugins'}",
            )
            await self._ready(CONTROLLER_MANAGER, lambda: self.cluster.get("ServiceAccount", "default", "default"))

    def _start_etcd(self, data: Path) -> None:
        self._spawn(
            ETCD,
            f"--data-dir={data}",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={self._peer}",
            *self._membership(),
            f"--quota-backend-bytes={8 * 2**30}",
            "--unsafe-no-fsync",
        )

    def _membership(self) -> tuple[str, str]:
        return f"--initial-advertise-peer-urls={self._peer}", f"--initial-cluster=default={self._peer}"

    async def _etcdctl(self, *arguments: str) -> None:
        process = self.processes.spawn("etcdctl", [self._programs[ETCD].with_name("etcdctl"), *arguments], env={})
        if await process.wait():
            process.check()

    async def _start_apiserver(self, *flags: str) -> None:
        # No kubelet would lift a new node's taint, and only the controller manager makes service accounts.
        disabled = ["TaintNodesByCondition"] + ["ServiceAccount"] * (CONTROLLER_MANAGER not in self._programs)
        audit = (
            f"--audit-policy-file={self.directory / 'audit-policy.json'}",
            f"--audit-log-path={self.audit_log}",
            # In megabytes: never rotate.
            "--audit-log-maxsize=1000000",
        )
        self._spawn(
            APISERVER,
            f"--etcd-servers={self._etcd}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.server}",
            f"--service-account-key-file={self.certificate}",
            f"--service-account-signing-key-file={self.key}",
            f"--disable-admission-plugins={','.join(disabled)}",
            *(audit if self._audit else ()),
            *(_BETA_POLICIES + _EXTENDED_DEVICES if self._minor in (34, 35) else ()),
            *flags,
        )
        await self._ready(APISERVER, lambda: self.cluster.client.request("GET", "/readyz"))
        await self._ready(APISERVER, lambda: self.cluster.get("Namespace", "default"))

    def _spawn(self, name: str, *flags: str) -> None:
        # An empty environment, or a proxy setting would divert the API server's calls to the webhook.
        self.components[name] = self.processes.spawn(name, [self._programs[name], *flags], env={})

    async def _ready(self, name: str, probe: Callable[[], Awaitable[object]]) -> None:
        async def answers() -> object:
            self.check()
            return await probe()

        try:
            await until(answers, f"{name} to start", _STARTUP_SECONDS)
        except ClusterError as error:
            self.check()
            raise ClusterError(f"{error}. Its log ends:\n{self.components[name].tail()}") from error
