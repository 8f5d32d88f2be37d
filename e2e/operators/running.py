"""A real operator, running against the sandbox as its project builds it."""

import base64
import os
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path

import pytest
import yaml
from cryptography.x509 import IPAddress

from e2e.harness.isolation import isolated, require_isolation
from e2e.harness.pods import template
from gatekeeper.kube.errors import ApiError
from gatekeeper.sandbox.processes import LOOPBACK, free_port
from gatekeeper.webhook import x509


def is_given(name):
    return bool(os.environ.get(f"{name}_BIN") and os.environ.get(f"{name}_SRC"))


def needs(name):
    """A module's mark. It skips before any sandbox is started."""
    return pytest.mark.skipif(not is_given(name), reason=f"needs a real operator: set {name}_BIN and {name}_SRC")


class Operator:
    def __init__(self, name, sandbox, cleanup):
        self.program = Path(os.environ[f"{name}_BIN"]).absolute()
        self.home = sandbox.directory / name
        self.cleanup = cleanup
        self._name, self._sandbox, self._cluster = name, sandbox, sandbox.cluster
        self._env = {"KUBECONFIG": str(sandbox.kubeconfig), "HOME": str(self.home), "PATH": os.environ["PATH"]}

    @classmethod
    @asynccontextmanager
    async def open(cls, name, sandbox, *definitions):
        """Install the CRDs that match these patterns. They, and all that is started, go at the block's end."""
        async with AsyncExitStack() as cleanup:
            self = cls(name, sandbox, cleanup)
            self.home.mkdir(exist_ok=True)
            for pattern in definitions:
                for definition in self.read(pattern):
                    await self.define(definition)
            yield self

    def read(self, pattern):
        """The objects in the source tree's files that match."""
        files = sorted(Path(os.environ[f"{self._name}_SRC"]).glob(pattern))
        assert files, f"{self._name}_SRC has no {pattern}"
        return [obj for file in files for obj in yaml.load_all(file.read_bytes(), yaml.CSafeLoader) if obj]

    async def start(self, *command, **env):
        """Isolated, since some listen on every interface, and some dial their pods' Services."""
        require_isolation("the operator")
        running = isolated(self._sandbox, self._name, command, self._env | env)
        self._supervise(await self.cleanup.enter_async_context(running))

    async def start_with_webhooks(self, config_version, manifests, label, config=None, **env):
        """On loopback, where the API server can call it. Its pod webhooks get the pods that have `label`.

        A `config` of its own must turn off its metrics and probes, which listen on every interface.
        """
        port, issued = free_port(), self.write_certificate(self.home)
        await self._register(self.read(manifests), port, issued["ca.crt"], label)
        flags = () if config else ("--metrics-bind-address=0", "--health-probe-bind-address=0")
        settings = {
            "apiVersion": config_version,
            "kind": "Configuration",
            "leaderElection": {"leaderElect": False},
            "webhook": {"host": LOOPBACK, "port": port, "certDir": str(self.home)},
            **(config or {"internalCertManagement": {"enable": False}}),
        }
        (self.home / "config.yaml").write_text(yaml.safe_dump(settings))
        command = [self.program, f"--config={self.home}/config.yaml", *flags]
        process = self._sandbox.processes.spawn(self._name, command, self._env | env)
        self.cleanup.push_async_callback(process.kill)
        self._supervise(process)
        await self._cluster.until(lambda: "Serving webhook server" in process.log(), "its webhooks", 60)
        return process

    async def apply(self, obj):
        await self._cluster.apply(obj)
        metadata = obj["metadata"]
        self.cleanup.push_async_callback(self._cluster.delete, obj["kind"], metadata["name"], metadata.get("namespace"))

    @staticmethod
    def write_certificate(directory):
        issued = x509.issue(IPAddress(ip_address(LOOPBACK)), datetime.now(UTC))
        directory.mkdir(parents=True, exist_ok=True)
        for name in ("tls.crt", "tls.key"):
            (directory / name).write_bytes(issued[name])
        return issued

    async def define(self, definition):
        async def gone():
            return not await self._cluster.find("CustomResourceDefinition", definition["metadata"]["name"])

        # The next test may define it again.
        self.cleanup.push_async_callback(self._cluster.until, gone, "its definition to go")
        await self.apply(definition)
        spec = definition["spec"]
        (version,) = (each["name"] for each in spec["versions"] if each["storage"])
        path = f"/apis/{spec['group']}/{version}/{spec['names']['plural']}"
        await self._cluster.until(lambda: self._cluster.client.request("GET", path), path)

    async def _register(self, configurations, port, authority, label):
        for configuration in configurations:
            configuration["metadata"]["name"] = self._name.lower()
            for webhook in configuration["webhooks"]:
                url = f"https://{LOOPBACK}:{port}{webhook['clientConfig']['service']['path']}"
                webhook["clientConfig"] = {"url": url, "caBundle": base64.b64encode(authority).decode()}
                if webhook["rules"][0]["resources"] == ["pods"]:
                    webhook["objectSelector"] = {"matchExpressions": [{"key": label, "operator": "Exists"}]}
            await self.apply(configuration)
        probe = {"apiVersion": "v1", "kind": "Pod", **template()}
        probe["metadata"] = {"name": "probe", "labels": {label: "probe"}}

        async def called():
            """Nothing answers yet, so a refusal shows that the API server has noticed."""
            try:
                await self._cluster.create(probe, dry_run=True)
            except ApiError as error:
                return f":{port}/" in str(error)

        await self._cluster.until(called, "the API server to call its webhooks")

    def _supervise(self, process):
        """If it dies, the test fails with the end of its log."""
        self._sandbox.components[self._name] = process
        self.cleanup.callback(self._sandbox.components.pop, self._name)
