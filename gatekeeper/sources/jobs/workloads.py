"""Puts each Job that we hold in line as a Workload, and hands the Workload's quota on to the Job's pods.

A Workload is read from the Job's first pod, which passes through the same pipeline as a live pod. A Job that is no gang
is resumed on room for that one pod. Its other pods then stand in line as extras until they exist. Otherwise room for
one Job of four pods would resume four Jobs.
"""

from dataclasses import fields, replace
from datetime import UTC, datetime
from typing import Protocol

import msgspec

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import ROOT, GangSpec, Owner, Pod, Reason, Release, Verdict, Workload
from gatekeeper.core.model.resources import Size, add
from gatekeeper.kube import wire
from gatekeeper.sources.jobs import kinds
from gatekeeper.sources.jobs.priorities import Priorities
from gatekeeper.sources.jobs.tracker import Job, Tracker
from gatekeeper.sources.pods import annotations, pods
from gatekeeper.sources.protocols import Clock, Placement

#: Limit (Jobs): Further pods of a resumed Job that is no gang, which stand in line before they exist.
MOST_EXTRAS = 255
_FIELDS = [field.name for field in fields(Pod)]
_decode = msgspec.msgpack.Decoder(wire.Pod).decode


class Pipeline(Protocol):
    engine: Engine
    clock: Clock

    @property
    def placement(self) -> Placement: ...

    def take(self, record: Pod, pod: wire.Pod) -> None: ...

    def drop(self, uid: str, succeeded: bool) -> None: ...


class Workloads:
    def __init__(self, pipeline: Pipeline, tracker: Tracker, priorities: Priorities) -> None:
        self._pipeline, self._tracker, self._priorities = pipeline, tracker, priorities

    def show(self, job: Job) -> bool:
        """Put a held Job in line. Returns False if its pods have no queue, or if its templates do not give its size."""
        inner = next((each for each in self._tracker.family(job) if each.first_pod), None)
        if inner is None or inner.first_pod is None:
            return False
        pod, sizes = self._first_pod(job, inner, inner.first_pod), inner.first_pod.sizes
        if (placed := self._pipeline.placement.place(pod)) is None or placed.queue == ROOT:
            return False
        try:
            if annotations.minimum(pod.metadata.annotations, sizes[0][1])[0] > sum(count for count, _ in sizes):
                return False
        except annotations.Malformed:
            return False
        workload = Workload(**{name: getattr(placed, name) for name in _FIELDS})
        # A LimitRange may give the pods the limits that their template lacks.
        workload.demand, workload.unlimited = sizes[0][1], ()
        if workload.order and workload.order > 0 and job.kind.name != "Job":
            # The admission policy reads the template of a batch Job only, so nobody has allowed this priority.
            workload.order = None
        workload.deadline = min(filter(None, (workload.deadline, job.terms.deadline)), default=None)
        workload.owner = Owner(job.address.api_version, job.address.kind, job.address.name, job.address.uid)
        self._pipeline.take(workload, pod)
        return True

    def _first_pod(self, job: Job, inner: Job, first: kinds.FirstPod) -> wire.Pod:
        pod, own = _decode(first.encoded), job.address
        kind, owner = inner.kind.runs_as, inner.address
        made_by = (kinds.inner_name(owner.name), "") if inner.kind.is_wrapper else (owner.name, owner.uid)
        metadata = pod.metadata
        metadata.namespace, metadata.name, metadata.uid = own.namespace, own.name, own.uid
        metadata.creation_timestamp = datetime.fromtimestamp(job.created, UTC)
        metadata.owner_references = [
            wire.OwnerReference(kind=kind.name, name=made_by[0], uid=made_by[1], controller=True)
        ]
        pod.spec.priority, pod.spec.preemption_policy = self._priorities.resolve(first.priority_class)
        pod.spec.scheduling_gates = [pods.GATE]
        return pod

    def complete(self, workload: Workload) -> Workload:
        """Give a Workload what its Job's earlier pods have shown, and a reserve in place of a `gang-size`."""
        job = self._tracker.jobs[workload.uid]
        dealings, sizes = job.dealings, self._sizes(job)
        if dealings and dealings.pods:
            workload = _like(workload, dealings.pods)
        workload = job.order.given_to(workload) if job.order else workload
        if workload.gang and workload.gang.size:
            # Unlike its template's size, the first pod's demand has its claims' devices and any injected sidecar.
            sizes = tuple((count, size if index else workload.demand) for index, (count, size) in enumerate(sizes))
            # The smallest pods, since a reserve that is too large might never fit.
            reserve, left = dict[str, int](), workload.gang.size
            for count, size in sorted(sizes, key=lambda it: sum(it[1].values())):
                add(reserve, size, taken := min(count, left))
                left -= taken
            workload = replace(workload, gang=GangSpec(reserve=Size(reserve), claims_on_top=True))
        if dealings and self._pipeline.clock() < dealings.not_before:
            words = (
                f"This Job was resumed {dealings.tries} times, and none of its pods was released. It is tried again."
            )
            workload = replace(workload, obstacle=workload.obstacle or Verdict(Reason.BACKING_OFF, words))
        if job.address.pod_label and self._has_ending_pods(job):
            words = "This Job is resumed only once its earlier pods have ended, which could else count as failures."
            workload = replace(workload, obstacle=workload.obstacle or Verdict(Reason.BACKING_OFF, words))
        return workload

    def _has_ending_pods(self, job: Job) -> bool:
        """Whether a pod that the Job's operator made itself is still stopping."""
        own = (uid for uid in self._tracker.leftovers.of((job, True)) if self._tracker.owner(uid) == job.address.uid)
        return any(map(self._pipeline.engine.view.pod, own))

    def _sizes(self, job: Job) -> tuple[tuple[int, Size], ...]:
        return next((each.first_pod.sizes for each in self._tracker.family(job) if each.first_pod), ())

    def decided(self, release: Release) -> bool:
        """Put a released Workload's extras in line, or keep a released extra's quota for the pod that is to come.

        Returns whether the release needs a write, which an extra's does not.
        """
        engine, now, first = self._pipeline.engine, self._pipeline.clock(), release.pods[0]
        if not isinstance(first, Workload):
            return True
        if first.is_extra:
            engine.forget(first.uid, now)
        elif not first.gang and not (dealings := (job := self._tracker.jobs[first.uid]).deal()).extras:
            at_once = sum(count for count, _ in self._sizes(job))
            others = min(at_once - 1, (at_once if job.pods_left is None else job.pods_left) - 1, MOST_EXTRAS)
            dealings.reserved_by, dealings.extras = first, [f"{first.uid}/{index}" for index in range(others)]
            for uid in dealings.extras:
                engine.observe(replace(first, uid=uid, created=ahead_of_its_peers(job), is_extra=True), now)
            # The first pod to come takes the Workload's own place.
            dealings.extras.insert(0, "")
        return not first.is_extra

    def hand_over(self, job: Job, resumed: bool) -> bool:
        """Take a Job out of line. Returns whether our release resumed it, so that its quota is kept for its pods."""
        engine, uid = self._pipeline.engine, job.address.uid
        workload, ours = engine.view.pod(uid), resumed and engine.is_releasing(uid)
        self._pipeline.drop(uid, succeeded=not ours)
        if ours and isinstance(workload, Workload):
            job.deal().reserved_by = workload
        else:
            self.give_up(job)
        return ours

    def pod_came(self, job: Job, pod: Pod) -> None:
        """A resumed Job has a new pod, which replaces an extra. A pod of another application gets no reservation."""
        dealings = job.deal()
        if dealings.extras:
            self._pipeline.engine.forget(dealings.extras.pop(0), self._pipeline.clock(), succeeded=True)
        if (
            (it := dealings.reserved_by)
            and not pod.obstacle
            and (it.queue, it.application) != (pod.queue, pod.application)
        ):
            self.give_up(job)

    def give_up(self, job: Job) -> None:
        """Free all that is kept for a Job's pods, and take its extras out of line."""
        engine, now = self._pipeline.engine, self._pipeline.clock()
        if (dealings := job.dealings) and dealings.reserved_by:
            while dealings.extras:
                engine.forget(dealings.extras.pop(), now, succeeded=True)
            engine.drop_reservation(dealings.reserved_by, now)
            dealings.reserved_by = None


def ahead_of_its_peers(job: Job) -> float:
    """The creation time that a resumed Job's pods get in line: a second before the Job's own.

    Times have whole seconds, so the pods would otherwise stand behind the other Jobs of that second.
    """
    return max(job.created - 1, 0)


def _like(workload: Workload, earlier: dict[str, Pod]) -> Workload:
    """The Workload with the sizes, priority and user that its Job's earlier pods had. `earlier` is by role."""
    pod, gang = earlier.get(workload.role), workload.gang
    if gang and gang.roles:
        roles = (role._replace(size=earlier[role.name].demand) if role.name in earlier else role for role in gang.roles)
        workload = replace(workload, gang=replace(gang, roles=tuple(roles)))
    if pod is None:
        return workload
    # A released pod's flavors and constraints are the ones that its release wrote.
    placed = replace(workload, constraints=pod.constraints, node=pod.node) if pod.gated else workload
    return replace(placed, demand=pod.demand, unlimited=pod.unlimited, priority=pod.priority, user=pod.user)
