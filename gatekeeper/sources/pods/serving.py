"""The serving workload that a pod is a replica of, such as a Deployment, and the pod's revision."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from gatekeeper.kube import wire
from gatekeeper.sources import table


class ServingKind(NamedTuple):
    """A kind with the column `serving`, which `table.yaml` explains."""

    group: str
    kind: str
    #: Empty if we may not read the kind's objects, so that events go to the pod's own controller.
    version: str = ""
    owner: str = ""
    revision: str = ""
    has: str = ""


class Replica(NamedTuple):
    of: ServingKind
    name: str
    revision: str


class ServingKinds:
    def __init__(self, extra: Iterable[ServingKind] = ()) -> None:
        """A user's kinds, `extra`, come before ours and replace those of the same group and kind."""
        self._kinds: dict[tuple[str, str], ServingKind] = {}
        rows = (row for row in table.rows() if "serving" in row)
        ours = (ServingKind(row["group"], row["kind"], row.get("version", ""), **row["serving"]) for row in rows)
        self._by_owner: dict[str, list[ServingKind]] = {}
        for kind in (*extra, *ours):
            if self._kinds.setdefault((kind.group, kind.kind), kind) is kind:
                self._by_owner.setdefault(kind.owner or kind.kind, []).append(kind)

    def get(self, group: str, kind: str) -> ServingKind | None:
        return self._kinds.get((group, kind))

    def replica(self, pod: wire.Metadata) -> Replica | None:
        if (owner := pod.controller) is None:
            return None
        for kind in self._by_owner.get(owner.kind, ()):
            revision = owner.name.rpartition("-")[2] if kind.has in pod.labels else pod.labels.get(kind.revision)
            if revision and not kind.owner:
                return Replica(kind, owner.name, revision)
            if revision and owner.name.endswith(f"-{revision}"):
                return Replica(kind, owner.name.removesuffix(f"-{revision}"), revision)
        return None


@cache
def built_in() -> ServingKinds:
    return ServingKinds()
