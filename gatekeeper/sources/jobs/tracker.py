"""The unfinished Jobs of the cluster, each with its owner and its pods."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from gatekeeper.core.model.dependents import Dependents
from gatekeeper.core.model.records import Pod, Workload
from gatekeeper.kube import wire
from gatekeeper.kube.suspension import Address
from gatekeeper.sources.gangs.objects import Objects, parsed
from gatekeeper.sources.gangs.values import Problem
from gatekeeper.sources.jobs import kinds, marker, order
from gatekeeper.sources.jobs.kinds import FirstPod, JobKind, Terms
from gatekeeper.sources.jobs.marker import Marker
from gatekeeper.sources.jobs.order import Order


@dataclass(slots=True)
class Dealings:
    """This leader's memory of a Job's suspensions and resumptions. A new leader has only the Job's marker."""

    #: How often someone else has resumed the Job, and the marker that we last wrote about that.
    resumed_by_hand: int = 0
    marked: Marker = Marker.NONE
    #: Set from our decision to suspend the Job until that is seen or fails. Its gated pods are out of line meanwhile.
    stopping: bool = False
    stopped_at: float = 0.0
    resumed_at: float = 0.0
    #: Set once no Workload could be made of the Job, which is then not suspended again until someone edits it.
    is_unsized: bool = False
    #: Set once the Job's owner has replaced our marker with `never`, until the Job is seen to run.
    is_opted_out: bool = False
    #: Writes in a row that have failed, and the earliest time for the next.
    failures: int = 0
    retry_at: float = 0.0
    #: By role, a pod from before the last suspension. A live pod knows its size better than a template does.
    pods: dict[str, Pod] = field(default_factory=dict)
    #: Resumptions in a row that released no pod, and the earliest time for the next.
    tries: int = 0
    not_before: float = 0.0
    #: From a resumption until the pods have come: the Workload that reserved for them, and its extras' UIDs.
    reserved_by: Workload | None = None
    extras: list[str] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Job:
    kind: JobKind
    address: Address
    created: float
    #: The UID of the controlling owner, if the owner's kind is one of ours.
    owner: str = ""
    version: str = ""
    generation: int = 0
    #: What `terms` and `first_pod` were read from: the generation, and the labels and annotations that matter.
    read_from: tuple[object, ...] = ()
    marker: Marker = Marker.NONE
    terms: Terms = field(default_factory=Terms)
    order: Order | None = None
    #: Read only while the Job is suspended and may be ours to resume.
    first_pod: FirstPod | None = None
    #: How many more pods a batch Job will run. Read only while we hold the Job.
    pods_left: int | None = None
    has_run: bool = False
    dealings: Dealings | None = None

    def deal(self) -> Dealings:
        self.dealings = self.dealings or Dealings()
        return self.dealings

    @property
    def may_suspend(self) -> bool:
        gave_up = self.dealings is not None and (self.dealings.is_unsized or self.dealings.resumed_by_hand > 1)
        return self.terms.may_suspend and not (self.owner or gave_up or self.terms.is_suspended)

    @property
    def is_held(self) -> bool:
        """Whether we have suspended the Job. A child is never ours, although its owner may have copied our marker."""
        return self.terms.is_suspended and self.marker.holds and not self.owner


class Tracker:
    def __init__(self, kinds: Collection[JobKind], objects: Objects, on_change: Callable[[Job, bool], None]) -> None:
        """`on_change` is told of a Job that is new, has changed or has ended, and whether we held the Job before."""
        self.objects, self.on_change = objects, on_change
        self.jobs: dict[str, Job] = {}
        #: The Jobs that have ended and still exist. Their pods are nobody's.
        self.ended: dict[str, JobKind] = {}
        self._groups = {kind.name: f"{kind.group}/" for kind in kinds}
        self.consumers = {kind: _Consumer(self, kind) for kind in kinds}
        #: By an owner's UID: its live pods' UIDs, and its child Jobs'. An owner may not have been seen yet.
        self._owned: dict[str, dict[str, None]] = {}
        self._owners: dict[str, str] = {}
        #: The pods that a held Job still has. The key is the Job, and whether the pod was released and is terminating.
        self.leftovers: Dependents[str] = Dependents()

    def owner_of(self, metadata: wire.Metadata) -> str:
        """The UID of an object's controlling owner, if that is of one of our kinds."""
        owner = metadata.controller
        return owner.uid if owner and owner.api_version.startswith(self._groups.get(owner.kind, "\0")) else ""

    def parent_of(self, metadata: wire.Metadata) -> str:
        """The UID of the Job whose suspension also stops this Job. A batch Job stops only its own pods."""
        return "" if metadata.controller and metadata.controller.kind == "Job" else self.owner_of(metadata)

    def own(self, uid: str, owner: str) -> None:
        """Note who controls a pod or a Job now. An empty `owner` is nobody."""
        if (before := self._owners.get(uid, "")) == owner:
            return
        if before:
            del self._owners[uid], self._owned[before][uid]
            if not self._owned[before]:
                del self._owned[before]
        if owner:
            self._owners[uid] = job.address.uid if (job := self.jobs.get(owner)) else owner
            self._owned.setdefault(owner, {})[uid] = None

    def owner(self, uid: str) -> str:
        return self._owners.get(uid, "")

    def owned(self) -> Collection[str]:
        return self._owners.keys()

    def chain(self, uid: str) -> list[Job]:
        """The known Jobs above a pod or a Job, nearest first."""
        found: list[Job] = []
        while (job := self.jobs.get(uid := self._owners.get(uid, ""))) and job not in found:
            found.append(job)
        return found

    def family(self, job: Job) -> Iterator[Job]:
        """A Job and all the Jobs below it."""
        found, seen = [job], {job}
        for each in found:
            yield each
            owned = self._owned.get(each.address.uid, ()) if each.kind.name != "Job" else ()
            found += (children := [child for uid in owned if (child := self.jobs.get(uid)) and child not in seen])
            seen.update(children)

    def pods(self, job: Job) -> Iterator[str]:
        """The UIDs of the live pods below a Job."""
        for each in self.family(job):
            yield from (uid for uid in self._owned.get(each.address.uid, ()) if uid not in self.jobs)


class _Consumer:
    """The consumer of one kind's watch."""

    def __init__(self, tracker: Tracker, kind: JobKind) -> None:
        self._tracker, self._kind = tracker, kind

    def changed(self, obj: wire.Unparsed) -> None:
        tracker, metadata = self._tracker, obj.metadata
        if metadata.deletion_timestamp or kinds.ending(obj):
            self.deleted(metadata.uid, None)
            tracker.ended[metadata.uid] = self._kind
            return
        if (job := tracker.jobs.get(metadata.uid)) is None:
            created = metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else 0
            job = tracker.jobs[metadata.uid] = Job(self._kind, self._kind.address(obj), created)
        owner = tracker.parent_of(metadata)
        job.version, job.generation = metadata.resource_version, metadata.generation
        if self._kind.name == "Job" and marker.of(metadata).holds:
            job.pods_left = kinds.pods_left(obj)
        read_from = metadata.generation, marker.is_off_limits(metadata), *order.read_from(metadata)
        if (read_from, marker.of(metadata), owner) != (job.read_from, job.marker, job.owner):
            was_held = job.is_held
            job.read_from, job.marker, job.owner = kinds.shared(read_from), marker.of(metadata), owner
            tracker.own(metadata.uid, owner)
            self._read(job, obj)
            tracker.on_change(job, was_held)

    def _read(self, job: Job, obj: wire.Unparsed) -> None:
        self._expect(job, None)
        if isinstance(body := parsed(obj), Problem):
            # The marker is the best word on a spec that is too large to read.
            job.terms, job.first_pod = Terms(is_suspended=job.marker.holds), None
            return
        job.terms = self._kind.terms(body)
        # An operator may copy its object's annotations to a child, so the admission policy checks only the topmost.
        job.order = order.of(body, self._kind.name == "Job") if self._kind.flag and not job.owner else None
        is_needed = job.terms.is_suspended and (job.is_held or (job.owner and self._kind.name != "Job"))
        job.first_pod = self._kind.first_pod(body, kinds.finished_roles(obj)) if is_needed else None
        if job.first_pod:
            self._expect(job, body)

    def _expect(self, job: Job, body: wire.CustomObject | None) -> None:
        if self._kind.is_wrapper:
            name = kinds.inner_name(job.address.name)
            self._tracker.objects.expect(
                self._kind.runs_as, job.address.namespace, name, body and self._kind.inner(body)
            )

    def deleted(self, uid: str, last: wire.Unparsed | None) -> None:
        self._tracker.ended.pop(uid, None)
        if job := self._tracker.jobs.get(uid):
            was_held = job.is_held
            del self._tracker.jobs[uid]
            self._expect(job, None)
            self._tracker.on_change(job, was_held)
            self._tracker.own(uid, "")

    def uids(self) -> Collection[str]:
        live = [uid for uid, job in self._tracker.jobs.items() if job.kind is self._kind]
        return live + [uid for uid, kind in self._tracker.ended.items() if kind is self._kind]
