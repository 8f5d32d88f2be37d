"""The files' Jobs as the controller would watch them, so that a simulation knows which would be suspended."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from gatekeeper import names
from gatekeeper.core.model.records import Eviction, EvictionCause, Reason
from gatekeeper.kube import wire
from gatekeeper.offline.documents import Document
from gatekeeper.offline.operated import Operated
from gatekeeper.offline.workloads import Workload
from gatekeeper.sources.jobs.marker import Marker
from gatekeeper.sources.pipeline.jobs import Jobs


class Suspended(NamedTuple):
    """A Job whose pods would be taken away, since it waits or is a victim."""

    kind: str
    namespace: str
    name: str
    #: Why the Job waits, or why its quota is taken back.
    reason: Reason | EvictionCause


def resume_if_held(document: Document, jobs: Jobs, children: Iterable[Document] = ()) -> None:
    """Clear the flag of a saved Job that we hold, and of a wrapper's `children`, since that Job asks for quota."""
    notes, kind = document.at("metadata.annotations"), jobs.kinds.get((document.group or "batch", document.kind))
    if (
        kind
        and kind.flag
        and isinstance(notes, dict)
        and notes.get(names.SUSPENDED) in (Marker.HELD, Marker.HELD_AGAIN)
    ):
        del notes[names.SUSPENDED]
        for each in (document, *children):
            if isinstance(parent := each.at(".".join(kind.flag[:-1])), dict):
                parent[kind.flag[-1]] = False


def tell(jobs: Jobs, made: list[Workload], operated: list[Operated], wrappers: dict[Document, wire.Metadata]) -> None:
    bodies = [(it.group, it.kind, wire.CustomObject(metadata=own, spec=it.at("spec"))) for it, own in wrappers.items()]
    bodies += (("batch", "Job", each.body) for each in made if each.job)
    bodies += ((each.kind.group, each.kind.name, each.body) for each in operated)
    for group, name, body in bodies:
        if kind := jobs.kinds.get((group, name)):
            spec = msgspec.Raw(msgspec.json.encode(body.spec))
            jobs.tracker.consumers[kind].changed(wire.Unparsed(metadata=body.metadata, spec=spec))


def suspended(jobs: Jobs, evictions: Iterable[Eviction]) -> Iterator[Suspended]:
    victims = {uid: eviction.cause for eviction in evictions if not eviction.observed for uid in eviction.jobs}
    for uid, job in jobs.tracker.jobs.items():
        verdict = None if job.owner else jobs.suspending.waits_in_vain(job, 0)
        if reason := victims.get(uid) or (verdict and verdict.reason):
            yield Suspended(job.address.kind, job.address.namespace, job.address.name, reason)
