"""The pods that an operator would make for an object whose kind is in the table of gangs."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from gatekeeper.kube import wire
from gatekeeper.offline import podspec
from gatekeeper.offline.documents import Document
from gatekeeper.offline.workloads import Made, copy_keys, refuse_too_many
from gatekeeper.sources.gangs import Kind, Problem, Replicas, marks
from gatekeeper.sources.gangs.jobs import INDEX

#: The types of condition, and Spark's and Ray's states, of an object whose operator makes no more pods.
_ENDINGS = ("complete", "completed", "succeeded", "failed")
#: The end of a pod template's path, if the pod template is inside a Job's template.
_IN_A_JOB = ".template.spec.template"


class Batch(NamedTuple):
    """The pods of one role in one part."""

    #: Whether these pods are made only once the pods of the earlier batches run.
    later: bool
    #: The names of the batch's live pods in the files.
    saved: set[str]
    missing: Iterator[wire.Pod]


class _Status(wire.Wire):
    conditions: list[wire.Condition] = msgspec.field(default_factory=list)


class _Role(NamedTuple):
    replicas: Replicas
    metadata: wire.Metadata
    spec: wire.PodSpec


class Operated:
    """An object whose pods an operator makes, such as a RayCluster or a JobSet."""

    def __init__(
        self, document: Document, metadata: wire.Metadata, kind: Kind, priorities: podspec.Priorities, copies: bool
    ) -> None:
        """`copies` says whether our webhook copies our keys from the operator's Jobs to their pods."""
        self.document, self.metadata, self.kind = document, metadata, kind
        self.body = wire.CustomObject(metadata=metadata, spec=document.field("spec", dict[str, object]))
        self._priorities, self._copies = priorities, copies
        #: The object's pods that the files already hold, by part and role.
        self.made: defaultdict[tuple[str, str], Made] = defaultdict(Made)
        #: The parts and roles whose pods are left to a Job or the like in the files. An empty name stands for all.
        self.delegated: set[tuple[str, str]] = set()
        #: For each part, the labels by which its saved pods name their application.
        self.labels: dict[str, dict[str, str]] = {}

    def parts(self) -> list[list[Batch]]:
        """For each part of the object, its batches of pods in the order that they are made. Raises Invalid."""
        parts: defaultdict[str, list[Batch]] = defaultdict(list)
        for role in sorted(self._roles(), key=lambda role: role.replicas.later):
            made = self.made[role.replicas.part, role.replicas.role]
            parts[role.replicas.part].append(Batch(role.replicas.later, made.names, self._pods(role, made)))
        return list(parts.values())

    def adopt(self, pod: wire.Metadata) -> None:
        """Blank the real UID on a saved pod or template: here, objects are known by their names."""
        marks.write(pod, self.kind.row.pods.uid, "", self._owner(""))

    def _owner(self, part: str) -> wire.OwnerReference:
        name = f"{self.metadata.name}-{part}" if part else self.metadata.name
        return wire.OwnerReference(
            api_version=f"{self.kind.group}/", kind=self.kind.name, name=name, uid=self.metadata.uid, controller=True
        )

    def _roles(self) -> Iterator[_Role]:
        if self.metadata.deletion_timestamp or has_ended(self.document):
            return
        outline, wanted = self.kind.reduce(self.body), self.kind.replicas(self.body)
        if isinstance(wanted, Problem):
            raise self.document.invalid(wanted.text)
        if isinstance(outline, Problem):
            raise self.document.invalid(outline.text)
        refuse_too_many(self.document, sum(each.count for each in wanted))
        specs: dict[str, wire.PodSpec] = {}
        for each in wanted:
            # No time passes, so a stage that awaits another's completion never starts.
            if not outline.stage_of(each.role).name:
                if each.role not in specs:
                    specs[each.role] = podspec.read(self.document, f"{each.path}.spec", self._priorities, each.spec)
                yield _Role(each, self._template(each), specs[each.role])

    def _template(self, replicas: Replicas) -> wire.Metadata:
        template, part = replicas.metadata, replicas.part
        if self._copies and replicas.path.endswith(_IN_A_JOB):
            job = self.document.field(replicas.path.removesuffix(".spec.template"), wire.Object).metadata
            copy_keys(self.document, job, template)
        # Which index a pod gets is its operator's affair, and the first is always valid.
        template.labels |= {INDEX: "0"} | self.labels.get(part, {})
        # Each operator makes one application of a part, by an owner or by a label.
        template.owner_references = template.owner_references or [self._owner(part)]
        return template

    def _pods(self, role: _Role, made: Made) -> Iterator[wire.Pod]:
        replicas, template, spec = role
        if not self.delegated.isdisjoint(itertools.product((replicas.part, ""), (replicas.role, ""))):
            return
        stem = "-".join(filter(None, (self.metadata.name, replicas.part, replicas.role)))
        free = (name for index in itertools.count() if (name := f"{stem}-{index}") not in made.names)
        for index, name in zip(range(made.pods + made.succeeded, replicas.count), free, strict=False):
            metadata = msgspec.structs.replace(
                template, name=name, uid=f"{self.metadata.uid}/{name}", annotations=dict(template.annotations)
            )
            if replicas.slice:
                places, number = self.kind.row.pods, index // replicas.slice
                metadata.labels = dict(template.labels)
                marks.write(metadata, places.slice, f"{replicas.role}-{number}", self._owner(""))
                marks.write(metadata, places.slice_index, str(number), self._owner(""))
            yield wire.Pod(metadata=metadata, spec=msgspec.structs.replace(spec))


def has_ended(document: Document) -> bool:
    conditions = document.field("status", _Status).conditions
    states = [each.type for each in conditions if each.status == "True"]
    states += map(document.text_at, ("status.applicationState.state", "status.jobDeploymentStatus"))
    return any(state.lower() in _ENDINGS for state in states)
