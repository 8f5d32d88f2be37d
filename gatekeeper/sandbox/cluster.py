"""Reading and writing any cluster's objects as an administrator, in plain dicts. Convenient rather than quick."""

import builtins
import json
import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import yaml

from gatekeeper.kube.client import APPLY, JSON, MERGE, Client
from gatekeeper.kube.decoding import decode
from gatekeeper.kube.errors import ApiError
from gatekeeper.kube.listing import Listing
from gatekeeper.sandbox.kubeconfig import write_kubeconfig
from gatekeeper.sandbox.waiting import until

Json = dict[str, Any]

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_TOKEN_SECONDS = 7 * 24 * 3600
# Several control planes may share a small machine.
_TIMEOUT = 60


class _Resource(NamedTuple):
    api_version: str
    plural: str
    namespaced: bool


class Cluster:
    """A connection that reads and writes a cluster's objects by kind and name."""

    until = staticmethod(until)

    def __init__(self, client: Client, kubeconfig: Path, directory: Path) -> None:
        self.client = client
        self.kubeconfig = kubeconfig
        self._directory = directory
        self._resources: dict[tuple[str, str | None], _Resource] = {}

    @classmethod
    @asynccontextmanager
    async def connect(cls, kubeconfig: Path, scratch: Path | None = None) -> AsyncIterator[Self]:
        """Connect for the length of the block. `kubeconfig_for` writes under `scratch`, and its files last as long."""
        with tempfile.TemporaryDirectory(dir=scratch) as directory:
            async with Client.connect(kubeconfig) as client:
                yield cls(client, kubeconfig, Path(directory))

    async def apply(self, *objects: Json) -> None:
        """Server-side apply, in order."""
        for obj in objects:
            path = await self._path_for(obj, obj["metadata"]["name"])
            await self._send("PATCH", path, obj, APPLY, fieldManager="sandbox", force="true")

    async def create(self, obj: Json, *, dry_run: bool = False) -> Json:
        params = {"dryRun": "All"} if dry_run else {}
        return await self._send("POST", await self._path_for(obj), obj, JSON, **params)

    async def get(self, kind: str, name: str, namespace: str | None = None) -> Json:
        return await self._send("GET", await self.path(kind, name, namespace))

    async def find(self, kind: str, name: str, namespace: str | None = None) -> Json | None:
        """Like `get`, but None if there is no such object."""
        try:
            return await self.get(kind, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def list(
        self, kind: str, namespace: str | None = None, selector: str | None = None, fields: str | None = None
    ) -> builtins.list[Json]:
        params = {"labelSelector": selector or "", "fieldSelector": fields or ""}
        listing = Listing(self.client, await self.path(kind, None, namespace), Json, params)
        return [obj async for obj in listing]

    async def patch(
        self,
        kind: str,
        name: str,
        patch: Any,
        namespace: str | None = None,
        *,
        subresource: str | None = None,
        content_type: str = MERGE,
    ) -> Json:
        path = await self.path(kind, name, namespace)
        return await self._send("PATCH", f"{path}/{subresource}" if subresource else path, patch, content_type)

    async def delete(self, kind: str, name: str, namespace: str | None = None, *, grace: int | None = None) -> None:
        """Delete an object, if it exists, and what it owns."""
        try:
            await self._delete(await self.path(kind, name, namespace), grace)
        except ApiError as error:
            if error.status != 404:
                raise

    async def delete_all(
        self,
        kind: str,
        namespace: str | None = None,
        selector: str | None = None,
        *,
        grace: int | None = None,
    ) -> None:
        await self._delete(await self.path(kind, None, namespace), grace, labelSelector=selector or "")

    async def kubeconfig_for(self, namespace: str, name: str, server: str | None = None) -> Path:
        """A kubeconfig with a service account's rights. `server` lets a proxy stand in between."""
        path = await self.path("ServiceAccount", name, namespace)
        reply = await self._send("POST", f"{path}/token", {"spec": {"expirationSeconds": _TOKEN_SECONDS}})
        config = yaml.safe_load(self.kubeconfig.read_text())
        context = next(c["context"] for c in config["contexts"] if c["name"] == config["current-context"])
        cluster = next(c["cluster"] for c in config["clusters"] if c["name"] == context["cluster"])
        cluster["server"] = server or cluster["server"]
        if authority := cluster.get("certificate-authority"):
            cluster["certificate-authority"] = str(self.kubeconfig.parent.absolute() / authority)
        file = self._directory / f"{name}-{secrets.token_hex(4)}.kubeconfig"
        return write_kubeconfig(file, cluster, reply["status"]["token"])

    async def path(
        self, kind: str, name: str | None = None, namespace: str | None = None, api_version: str | None = None
    ) -> str:
        """The URL path of an object, or of its collection if `name` is not given."""
        key = (kind, api_version)

        async def discovered() -> bool:
            await self._discover()
            return key in self._resources

        # Discovery lags a moment behind a new CustomResourceDefinition.
        if key not in self._resources:
            await until(discovered, f"the cluster to serve the kind {kind}", 10)
        resource = self._resources[key]
        root = "/apis" if "/" in resource.api_version else "/api"
        scope = f"namespaces/{namespace}" if namespace and resource.namespaced else None
        return "/".join(filter(None, (root, resource.api_version, scope, resource.plural, name)))

    async def _path_for(self, obj: Json, name: str | None = None) -> str:
        namespace = obj["metadata"].get("namespace", "default")
        return await self.path(obj["kind"], name, namespace, obj["apiVersion"])

    async def _discover(self) -> None:
        # Groups and versions come in order of preference, so a bare kind means the first one seen.
        for root in ("/api", "/apis"):
            for group in json.loads(await self.client.request("GET", root, accept=_DISCOVERY))["items"]:
                for version in group["versions"]:
                    api_version = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                    for entry in version.get("resources", ()):
                        kind = entry.get("responseKind", {}).get("kind")
                        resource = _Resource(api_version, entry["resource"], entry["scope"] == "Namespaced")
                        self._resources[kind, api_version] = resource
                        self._resources.setdefault((kind, None), resource)

    async def _delete(self, path: str, grace: int | None, **params: str) -> None:
        # A Job's own default would orphan its pods.
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace}
        await self.client.request("DELETE", path, options, params=params, timeout=_TIMEOUT)

    async def _send(self, method: str, path: str, body: Any = None, content_type: str = JSON, **params: str) -> Json:
        return decode(
            await self.client.request(method, path, body, params=params, content_type=content_type, timeout=_TIMEOUT),
            Json,
        )
