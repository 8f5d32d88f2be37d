"""API discovery: which resources the cluster serves, and at which paths."""

from typing import NamedTuple
from urllib.parse import quote

import msgspec

from gatekeeper.kube.client import Client
from gatekeeper.kube.decoding import decode
from gatekeeper.kube.errors import ClusterError
from gatekeeper.kube.wire import Object, Wire

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class _Version(Wire):
    group_version: str


class _Named(Wire):
    name: str
    #: A group's versions, the most stable first.
    versions: list[_Version] = []


class _Index(msgspec.Struct):
    groups: list[_Named] = []
    resources: list[_Named] = []


async def served_path(client: Client, group: str, plural: str) -> str | None:
    """The path of a resource's collection, or `None` if the cluster does not serve the resource.

    A group's resources need not all have the same version, so each of the group's versions is asked.
    """
    groups = (await client.get("/apis", _Index)).groups
    for version in (version for each in groups if each.name == group for version in each.versions):
        prefix = f"/apis/{version.group_version}"
        if any(resource.name == plural for resource in (await client.get(prefix, _Index)).resources):
            return f"{prefix}/{plural}"
    return None


class Resource(NamedTuple):
    """A kind of object that the cluster serves, in one API version."""

    group: str
    version: str
    kind: str
    plural: str
    singular: str
    short_names: list[str]
    namespaced: bool

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def path(self, namespace: str = "") -> str:
        within = f"/namespaces/{quote(namespace, safe='')}" if namespace and self.namespaced else ""
        return f"/{'apis' if self.group else 'api'}/{self.api_version}{within}/{self.plural}"


class _ResponseKind(Wire):
    kind: str = ""


class _ServedResource(Wire):
    resource: str
    scope: str = ""
    singular_resource: str = ""
    short_names: list[str] = []
    response_kind: _ResponseKind | None = None


class _ServedVersion(Wire):
    version: str
    resources: list[_ServedResource] = []


class _ServedGroup(Object):
    versions: list[_ServedVersion] = []


class _ServedGroups(Wire):
    items: list[_ServedGroup] = []


async def resources(client: Client) -> list[Resource]:
    """Every resource that the cluster serves, in kubectl's order of preference."""
    found = []
    for root in ("/api", "/apis"):
        for group in decode(await client.request("GET", root, accept=_AGGREGATED), _ServedGroups).items:
            for version in group.versions:
                for each in version.resources:
                    kind = each.response_kind.kind if each.response_kind else ""
                    names = kind, each.resource, each.singular_resource, each.short_names
                    found.append(Resource(group.metadata.name, version.version, *names, each.scope == "Namespaced"))
    return found


def named(served: list[Resource], text: str) -> Resource:
    """Find a resource by name, as kubectl does. Raises ClusterError.

    The name may be written as `jobs`, `Job`, `deploy`, `job.batch` or `jobs.v1.batch`.
    """
    name, _, qualifier = text.lower().partition(".")
    within = [each for each in served if qualifier in ("", each.group, f"{each.version}.{each.group}")]
    within = within or [each for each in served if each.group.startswith(qualifier)]
    found = [each for each in within if name in (each.plural, each.singular, each.kind.lower())]
    found += (each for each in within if name in each.short_names)
    if not (name and found):
        raise ClusterError(f"the cluster has no kind {text!r}: kubectl api-resources lists those that it has")
    return found[0]
