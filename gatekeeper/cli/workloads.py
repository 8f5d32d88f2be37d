"""Finds the pods that `KIND/NAME`, or a pod's name, stands for."""

from collections import defaultdict
from typing import NamedTuple
from urllib.parse import quote

from gatekeeper.cli import held
from gatekeeper.cli.cluster import find_pod
from gatekeeper.cli.reader import Reader
from gatekeeper.kube import discovery, wire
from gatekeeper.kube.errors import ClusterError
from gatekeeper.kube.events import Subject
from gatekeeper.kube.listing import Listing

#: An API group and a kind.
_Kind = tuple[str, str]


class Target(NamedTuple):
    """The workload or pod that the user named, and its pods."""

    #: The workload, or `None` if a pod was named. The UID is empty if the user may not read the workload.
    workload: Subject | None
    #: The named pod, or the workload's pods that have not ended.
    pods: list[wire.Pod]
    #: The workload's object, if it could be read.
    stored: wire.Unparsed | None = None


async def find(reader: Reader, namespace: str, text: str) -> Target:
    kind, _, name = text.partition("/") if "/" in text else ("pod", "", text)
    resource = None if kind in ("pod", "pods") else discovery.named(await reader.resources(), kind)
    if resource is None or (resource.group, resource.kind) == ("", "Pod"):
        return Target(None, [await find_pod(reader.client, namespace, name)])
    workload = Subject(api_version=resource.api_version, kind=resource.kind, namespace=namespace, name=name)
    found = None
    with reader.if_allowed():
        path = f"{resource.path(namespace)}/{quote(name, safe='')}"
        if not (name.strip(".") and (found := await reader.client.find(path, wire.Unparsed))):
            raise ClusterError(
                f"there is no {resource.kind} {name} in namespace {namespace}: check the name, or pass -n"
            )
        workload.uid = found.metadata.uid
    live = [pod async for pod in reader.pods(namespace)]
    own = await descendants(reader, workload, [pod.metadata for pod in live])
    return Target(workload, [pod for pod in live if pod.metadata.uid in own], found)


async def suspended_jobs(reader: Reader, target: Target) -> list[held.Suspended]:
    """The named workload, if it is a suspended Job. For a CronJob or another owner of Jobs, the Jobs that we hold."""
    if target.workload is None or target.stored is None:
        return []
    kinds = {(kind.group, kind.name): kind for kind in await held.known_kinds(reader)}
    if kind := kinds.get(kind_of(target.workload)):
        return list(filter(None, [held.suspended(kind, target.stored)]))
    if kind_of(target.workload)[0] == "apps":
        return []
    jobs = await held.jobs(Reader(reader.client), target.workload.namespace, [kinds["batch", "Job"]])
    return [job for job in jobs if job.owner == target.workload.uid]


async def descendants(reader: Reader, workload: Subject, among: list[wire.Metadata]) -> set[str]:
    """The UIDs of the objects in `among` that the workload owns, directly or through other owners, and of those owners.

    Climbs from the objects, with one list request for each kind of owner on the way, and comes back down from the
    workload.
    """
    objects: dict[_Kind, dict[str, wire.Metadata]] = {("", "Pod"): {each.uid: each for each in among}}
    wanted, climbing = (kind_of(workload), workload.name), list(among)
    children, found = defaultdict[str, list[str]](list), list[str]()
    for child in climbing:
        for owner in child.owner_references:
            kind = kind_of(owner)
            if (kind, owner.name) == wanted and workload.uid in ("", owner.uid):
                found.append(child.uid)
            elif kind != wanted[0]:
                if kind not in objects:
                    objects[kind] = await _each(reader, kind, workload.namespace)
                if owner.uid not in children and (parent := objects[kind].get(owner.uid)):
                    climbing.append(parent)
                children[owner.uid].append(child.uid)
    for uid in found:
        found += children.pop(uid, ())
    return set(found)


def kind_of(reference: Subject | wire.OwnerReference) -> _Kind:
    return reference.api_version.rpartition("/")[0], reference.kind


async def _each(reader: Reader, kind: _Kind, namespace: str) -> dict[str, wire.Metadata]:
    """The namespace's objects of one kind, by UID, each with only its owner references."""
    resource = next((each for each in await reader.resources() if (each.group, each.kind) == kind), None)
    with reader.if_allowed():
        if resource and resource.namespaced:
            found = (each.metadata async for each in Listing(reader.client, resource.path(namespace), wire.Object))
            return {it.uid: wire.Metadata(uid=it.uid, owner_references=it.owner_references) async for it in found}
    return {}
