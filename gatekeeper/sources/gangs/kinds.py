"""The known kinds of object that run gangs, and the kind that a pod belongs to."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from gatekeeper.core.model.records import Role
from gatekeeper.core.model.resources import Size
from gatekeeper.kube import wire
from gatekeeper.sources import table
from gatekeeper.sources.gangs import marks, outline, replicas, roles, rows
from gatekeeper.sources.gangs.outline import ClaimTemplates, Outline
from gatekeeper.sources.gangs.replicas import Replicas
from gatekeeper.sources.gangs.values import Malformed, Problem
from gatekeeper.sources.pods.serving import ServingKind, ServingKinds

_ROLES_IN_A_MESSAGE = 6


class Kind:
    def __init__(self, row: rows.Row) -> None:
        self.row = row
        self.group, self.name, self.plural = row.group, row.kind, row.plural
        #: Whether the pods of such an object always need each other.
        self.is_gang = row.gang
        #: Which of the object's own `labels` and `annotations` its operator puts on the pods.
        self.copies = row.copies

    def __repr__(self) -> str:
        return f"{self.name}.{self.group}"

    def reduce(self, body: wire.CustomObject) -> Outline | Problem:
        """An object's outline. Two outlines are equal unless the minimum differs."""
        try:
            return outline.read(self.row, roles.scope_of(body))
        except Malformed as error:
            return Problem(str(error))

    def replicas(self, body: wire.CustomObject) -> list[Replicas] | Problem:
        """The pods that an object's operator would make. A suspended object makes none."""
        try:
            return replicas.make(self.row, body)
        except Malformed as error:
            return Problem(str(error))


class Minimum(NamedTuple):
    #: The roles of the minimum. Only roles with a count above 0 are listed, so there may be none.
    roles: tuple[Role, ...]
    #: The least that the gang needs in all.
    floor: Size | None
    #: The pod's group and stage. With the kind and the object's name, it identifies the gang within the namespace.
    part: str
    #: The role that the pod counts toward. If it is not among `roles`, the pod is an extra.
    role: str
    #: Where the minimum is from, for `why`, such as "RayCluster demo: 1 headgroup, 2 gpu".
    source: str
    claim_templates: ClaimTemplates = ()
    #: Whether the minimum is one pod, although the object has workers too. Nothing is reserved for the workers.
    is_alone: bool = False
    #: The kind and name of the RayJob that runs as the gang's object, whose own name is not known in advance.
    wrapper: tuple[str, str] | None = None
    #: What stands in for this minimum if the pod's slice is beyond it.
    slice: "Minimum | None" = None


class Slice(NamedTuple):
    """Pods of one role that need each other, such as the hosts of a Ray replica."""

    number: int
    name: str


class Membership(NamedTuple):
    """What a pod alone says of its gang. The object is in the pod's namespace."""

    kind: Kind
    name: str
    #: The object's UID. Empty if the pod does not give it, as an MPIJob's launcher does not although its workers do.
    uid: str
    #: A LeaderWorkerSet's group. Only the object knows a JobSet's stages, so a stage is only in `Minimum.part`.
    part: str
    role: str
    slice: Slice | None = None
    #: Whether the object counts only if its minimum is several pods, and the pod's membership if it does not count.
    if_several: bool = False
    otherwise: "Membership | None" = None

    def in_turn(self) -> "list[Membership]":
        return [self, *self.otherwise.in_turn()] if self.otherwise else [self]

    def of_slice(self, outline: Outline) -> Minimum | None:
        """The minimum of the pod's slice as a gang of its own. `None` if the pod is in no slice."""
        stage = next((each for each in outline.slices if each.name == self.role), None)
        if not (stage and self.slice):
            return None
        source = f"{self.kind.name} {self.name}, slice {self.slice.name}: {stage.roles[0].count:,} {self.role}"
        return Minimum(stage.roles, None, self.slice.name, self.role, source, stage.claim_templates)

    def minimum(self, outline: Outline) -> Minimum:
        stage = outline.stage_of(self.role)
        names = [role.name for role in stage.roles]
        # All pods outside the minimum share one role, or a label for each pod would make every change walk them all.
        role = self.role if self.role in names else rows.ANY_ROLE
        part = "/".join(filter(None, (self.part, stage.name)))
        counts = [f"{each.count:,} {each.name}" for each in stage.roles[:_ROLES_IN_A_MESSAGE]]
        if names == [rows.ANY_ROLE] and stage.roles[0].count > 1:
            counts[0] += "s"
        if more := len(names) - len(counts):
            counts.append(f"{more} more")
        where = (f", group {self.part}" if self.part else "") + (f", stage {stage.name}" if stage.name else "")
        source = f"{self.kind.name} {self.name}{where}: {', '.join(counts) or 'no pods'}"
        is_alone = stage.is_elastic and not outline.floor and sum(each.count for each in stage.roles) <= 1
        own = self.of_slice(outline)
        return Minimum(stage.roles, outline.floor, part, role, source, stage.claim_templates, is_alone, slice=own)


class Outsider(NamedTuple):
    """A pod that a kind's operator makes outside the gang. It may carry the members' labels and annotations."""

    kind: Kind


class Kinds:
    def __init__(self, extra: Any = ()) -> None:
        """Read a user's decoded rows, `extra`, and then the built-in rows. A user's row replaces ours of the same group
        and kind. Raises a ValueError that names the row and the field."""
        self._kinds: dict[tuple[str, str], Kind] = {}
        for row in (theirs := rows.read(extra)) + _built_in():
            if isinstance(row, rows.Row):
                self._kinds.setdefault((row.group, row.kind), Kind(row))
        self.serving = ServingKinds(
            ServingKind(row.group, row.kind, **msgspec.structs.asdict(row.serving)) for row in theirs if row.serving
        )
        places = [(kind, place) for kind in self if kind.is_gang for place in marks.each(kind.row.pods.name)]
        self._gang_keys = frozenset(key for _, place in places if (key := place.label or place.annotation))
        self._gang_owners = frozenset(kind.name for kind, place in places if place.owner)
        self._gang_schedulers = frozenset(place.scheduler for _, place in places if place.scheduler)
        self._names_any_pod = any(place.value for _, place in places)
        self._outsiders = [labels for kind in self for labels in kind.row.pods.outsiders]

    def __iter__(self) -> Iterator[Kind]:
        return iter(self._kinds.values())

    def get(self, group: str, kind: str) -> Kind | None:
        return self._kinds.get((group, kind))

    def is_outsider(self, pod: wire.Metadata) -> bool:
        """Whether an operator has made a pod outside its gang. This is much cheaper than `locate`."""
        return any(marks.has(pod, labels) for labels in self._outsiders)

    def may_be_in_gang(self, pod: wire.Pod) -> bool:
        """Whether `locate` could find a kind whose pods always need each other. Most pods are spared the search."""
        keys, owners, metadata = self._gang_keys, self._gang_owners, pod.metadata
        if self._names_any_pod or pod.spec.scheduling_group or pod.spec.scheduler_name in self._gang_schedulers:
            return True
        if not (keys.isdisjoint(metadata.labels) and keys.isdisjoint(metadata.annotations)):
            return True
        return bool(owners) and any(owner.kind in owners for owner in metadata.owner_references)

    def locate(self, pod: wire.Pod) -> Membership | Outsider | None:
        """The object that a pod belongs to, by the first row that knows the pod."""
        return _locate(pod, iter(self))


def _locate(pod: wire.Pod, kinds: Iterator[Kind]) -> Membership | Outsider | None:
    metadata = pod.metadata
    for kind in kinds:
        pods = kind.row.pods
        for labels in pods.outsiders:
            if marks.has(metadata, labels):
                return Outsider(kind)
        if (pods.labels and not marks.has(metadata, pods.labels)) or not (
            found := marks.find(pod, pods.name, kind.name)
        ):
            continue
        name, place = found
        uid, part, role = (marks.read(pod, each, kind.name) for each in (pods.uid, pods.part, pods.role))
        owners = (each.uid for each in metadata.owner_references if (each.kind, each.name) == (kind.name, name))
        later = _locate(pod, kinds) if place.if_several else None
        otherwise = later if isinstance(later, Membership) else None
        uid, role = uid or next(owners, ""), role or rows.ANY_ROLE
        return Membership(kind, name, uid, part, role, _slice(pod, kind), place.if_several, otherwise)
    return None


def _slice(pod: wire.Pod, kind: Kind) -> Slice | None:
    if not (name := marks.read(pod, kind.row.pods.slice, kind.name)):
        return None
    index = marks.read(pod, kind.row.pods.slice_index, kind.name)
    return Slice(int(index) if index.isdecimal() else 0, name)


@functools.cache
def _built_in() -> list[rows.Row | rows.Service]:
    return rows.read([{k: v for k, v in row.items() if k != "version"} for row in table.rows() if "roles" in row])
