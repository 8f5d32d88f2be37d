"""The workload that people know a pod by, as far as the pod itself tells."""

from functools import cache, lru_cache
from typing import NamedTuple
from urllib.parse import quote

from gatekeeper.core.model.records import Owner
from gatekeeper.kube import wire
from gatekeeper.sources import table
from gatekeeper.sources.interning import intern
from gatekeeper.sources.pods.serving import Replica

#: A tool may make one of these the owner of pods that have nothing else in common.
MAKE_NO_PODS = frozenset(
    (
        *("Service", "Endpoints", "ConfigMap", "Secret", "ServiceAccount"),
        *("Node", "Namespace", "PersistentVolume", "PersistentVolumeClaim"),
    )
)
_LONGEST_NAME = 253


class _Indirect(NamedTuple):
    """A kind that makes pods through other objects, and the labels by which those pods name it."""

    api_version: str
    kind: str
    name: str
    marks: dict[str, str]


@cache
def _indirect() -> list[_Indirect]:
    rows = (row for row in table.rows() if "version" in row and "pods" in row)
    return [
        _Indirect(
            f"{it['group']}/{it['version']}", it["kind"], it["pods"]["name"]["label"], it["pods"].get("labels", {})
        )
        for it in rows
    ]


def of(metadata: wire.Metadata, replica: Replica | None) -> Owner | None:
    """A pod's workload. The UID is empty unless the workload is the pod's own controller: read it from `path`."""
    controller, labels = metadata.controller, metadata.labels
    if controller is None or controller.kind in MAKE_NO_PODS:
        return None
    if max(map(len, (controller.api_version, controller.kind, controller.name, controller.uid))) > _LONGEST_NAME:
        return None
    if replica and (kind := replica.of).version:
        return _shared(f"{kind.group}/{kind.version}", kind.kind, replica.name, "")
    for each in _indirect():
        if (name := labels.get(each.name)) and each.marks.items() <= labels.items():
            return _shared(each.api_version, each.kind, name, "")
    return _shared(controller.api_version, controller.kind, controller.name, controller.uid)


def path(namespace: str, owner: Owner) -> str:
    """The API path of an owner whose UID is not known."""
    return f"/apis/{owner.api_version}/namespaces/{namespace}/{owner.kind.lower()}s/{quote(owner.name, safe='')}"


@lru_cache(4096)
def _shared(api_version: str, kind: str, name: str, uid: str) -> Owner:
    return Owner(intern(api_version), intern(kind), name, uid)
