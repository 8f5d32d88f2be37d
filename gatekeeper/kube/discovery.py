"""Where a resource is served, if it is."""

import msgspec

from gatekeeper.kube.client import Client
from gatekeeper.kube.wire import Wire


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
    """A group's resources need not share a version, so each of its versions is asked."""
    groups = (await client.get("/apis", _Index)).groups
    for version in (version for each in groups if each.name == group for version in each.versions):
        prefix = f"/apis/{version.group_version}"
        if any(resource.name == plural for resource in (await client.get(prefix, _Index)).resources):
            return f"{prefix}/{plural}"
    return None
