"""The pods that an object's operator would make, from the object alone."""

from typing import Any, NamedTuple

from gatekeeper.core.model.resources import Size
from gatekeeper.kube import wire
from gatekeeper.sources.gangs import marks, roles, templates
from gatekeeper.sources.gangs.rows import Row
from gatekeeper.sources.gangs.values import Malformed, Value, first

#: Limit (automatic gangs): Sets of equal pods that one object may make: its parts times its roles.
MOST_SETS = 10_000
#: Limit (automatic gangs): Labels, or annotations, of one template.
_MOST_KEYS = 4096


class Replicas(NamedTuple):
    """The equal pods of one role in one part."""

    role: str
    part: str
    #: How many pods the operator wants, which may be more than the minimum.
    count: int  # type: ignore[assignment]
    #: Whether these pods are made only once other pods run or have completed.
    later: bool
    size: Size
    #: The pods' metadata, without a name or a UID. No other `Replicas` uses the same label and annotation maps.
    metadata: wire.Metadata
    #: The template's `spec`, with the operator's containers. Its nested values are the object's own, not copies.
    spec: dict[str, Any]
    #: The template's path in the object, for messages.
    path: str
    #: How many pods each slice has. 0 if the pods come singly.
    slice: int = 0


def make(row: Row, body: wire.CustomObject, resumed: bool = False) -> list[Replicas]:
    """The sets of pods that the object's operator would make. Raises Malformed."""
    scope = roles.scope_of(body)
    if not resumed and roles.evaluate(row.suspended, scope).data:
        return []
    found = [role for role in roles.find(row, scope) if role.is_sized and role.get(role.rule.count).count()]
    parts = first(roles.evaluate(row.parts, scope), Value(1))
    if parts.count() * len(found) > MOST_SETS:
        raise Malformed(f"{parts.path}: it makes more than {MOST_SETS:,} sets of pods")
    made, reader = [], templates.Reader()
    for role in found:
        template = role.get(role.rule.template)
        count, later = role.get(role.rule.count).count(), bool(role.get(role.rule.later).data)
        size, spec = role.size(reader), _spec(role, template)
        for index in range(parts.count()):
            part = str(index) if row.pods.part else ""
            metadata = _metadata(row, body.metadata, role, part)
            made.append(Replicas(role.name, part, count, later, size, metadata, spec, template.path, role.slice))
    return made


def _spec(role: roles.Found, template: Value) -> dict[str, Any]:
    spec = template.at("spec")
    added = {"containers": role.added(init=False), "initContainers": role.added(init=True)}
    lists = {key: spec.at(key).items(templates.MOST_CONTAINERS) + more for key, more in added.items()}
    return dict(spec.data or {}) | {key: [each.data for each in containers] for key, containers in lists.items()}


def _metadata(row: Row, source: wire.Metadata, role: roles.Found, part: str) -> wire.Metadata:
    def texts(written: Value) -> dict[str, str]:
        return {key: value.text() for key, value in written.entries(_MOST_KEYS)}

    def keys(field: str, own: dict[str, str]) -> dict[str, str]:
        return (own if field in row.copies else {}) | texts(role.get(role.rule.template).at("metadata").at(field))

    pod = wire.Metadata(
        namespace=source.namespace,
        labels=keys("labels", source.labels) | texts(role.get(role.rule.labels)) | (row.pods.labels or {}),
        annotations=keys("annotations", source.annotations),
    )
    owner = wire.OwnerReference(
        api_version=f"{row.group}/", kind=row.kind, name=source.name, uid=source.uid, controller=True
    )
    for places, text in (row.pods.name, source.name), (row.pods.part, part), (row.pods.role, role.name):
        marks.write(pod, places, text, owner)
    return pod
