"""The stage that ties a pod to its Job, and that follows each Job into and out of suspension."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from gatekeeper.core.model.records import JobTie, Pod, Workload
from gatekeeper.core.model.timers import Timers
from gatekeeper.core.quota.hold import PODS_COME_WITHIN
from gatekeeper.kube import wire
from gatekeeper.sources.feeds import Feed, Wanted
from gatekeeper.sources.gangs import Kinds
from gatekeeper.sources.gangs.objects import Objects
from gatekeeper.sources.jobs.kinds import job_kinds
from gatekeeper.sources.jobs.marker import Marker
from gatekeeper.sources.jobs.priorities import Priorities
from gatekeeper.sources.jobs.suspending import Suspending, Write
from gatekeeper.sources.jobs.tracker import Job, Tracker
from gatekeeper.sources.jobs.workloads import Pipeline, Workloads, ahead_of_its_peers
from gatekeeper.sources.protocols import Stage, Steps

#: How long a held Job stays out of line while its pods are yet to be stopped, or a TrainJob's JobSet to be made.
SETTLES_WITHIN = 5.0

_tie = lru_cache(4096)(JobTie)


class Jobs(Stage):
    def __init__(self, pipeline: Pipeline, wanted: Wanted, objects: Objects, kinds: Kinds) -> None:
        self._pipeline, self._wanted, self._objects = pipeline, wanted, objects
        self.kinds = job_kinds(kinds)
        self.tracker = Tracker(self.kinds.values(), objects, self._job_changed)
        self._priorities = Priorities(self.show_again)
        self.workloads = Workloads(pipeline, self.tracker, self._priorities)
        self.suspending = Suspending(pipeline.engine, self.tracker, self._outdate_pods)
        #: The pods that their Job can lose without harm, by their labels, and those that a resumed Job has just made.
        self._spare: set[str] = set()
        self._new: set[str] = set()
        self._outdated_pods: dict[str, None] = {}
        self._outdated_jobs: dict[Job, None] = {}
        self._timers: Timers[Job] = Timers()
        self._leads = False
        #: The queues' `waitingJobs` and `mode`, as of this generation of the settings.
        self._settings: tuple[int, Mapping[str, object]] = 0, {}

    def follow(self) -> None:
        """Ask for every kind but Job, whose watch is there already. A held Job has no pod that would ask."""
        for kind, consumer in self.tracker.consumers.items():
            if kind.is_wrapper:
                self._wanted.feed(
                    Feed(kind.name, (kind.group, kind.plural), wire.Unparsed, consumer, bears_on_quota=False)
                )
            else:
                self._objects.want(kind.runs_as, consumer)
        # Last, so that a command has read the Jobs when it asks whether the classes are needed.
        self._wanted.feed(self._priorities.feed(lambda kind: any(job.is_held for job in self.tracker.jobs.values())))

    # Pods.

    def read(self, record: Pod, pod: wire.Pod) -> None:
        tracker, uid = self.tracker, record.uid
        before, owner = tracker.owner(uid), tracker.owner_of(pod.metadata)
        if not (owner or before) or isinstance(record, Workload):
            return
        tracker.own(uid, owner)
        tracker.leftovers.note(uid)
        if not before:
            self._new.add(uid)
            if any(kind.spares and kind.spares.items() <= pod.metadata.labels.items() for kind in self.kinds.values()):
                self._spare.add(uid)

    def complete(self, record: Pod) -> Pod:
        """Give a pod's record its Job and its age in line, and mark the pod as going if we hold that Job."""
        if isinstance(record, Workload):
            return record if record.is_extra else self.workloads.complete(record)
        if not (owner := self.tracker.owner(uid := record.uid)):
            return record
        chain, now = self.tracker.chain(uid), self._pipeline.clock()
        record.job = self._tie_of(uid, owner, chain)
        if chain and chain[-1].is_held:
            self.tracker.leftovers.note(uid, (chain[-1], not record.gated and record.deleted_at is not None))
        elif uid in self.tracker.leftovers:
            self.tracker.leftovers.note(uid)
        if not chain:
            return record
        top, is_new = chain[-1], uid in self._new
        self._new.discard(uid)
        record = top.order.given_to(record) if top.order else record
        if dealings := top.dealings:
            if record.created < dealings.resumed_at + PODS_COME_WITHIN:
                record.created = min(record.created, ahead_of_its_peers(top))
            if record.admitted_at and record.admitted_at >= int(dealings.resumed_at):
                dealings.tries = 0
        if not record.gated:
            top.has_run = True
            if record.deleted_at and not top.is_held:
                self._pod_left(chain)
            if top.is_held and (record.deleted_at or not self._pipeline.engine.view.pod(top.address.uid)):
                self._outdated_jobs[top] = None
            return replace(record, condemned=True) if top.is_held else record
        if top.is_held or (dealings and dealings.stopping):
            # The Job's controller is about to delete the pod. If the Job is resumed first, the pod is still new.
            self._new.update([uid] * is_new)
            return replace(record, deleted_at=record.deleted_at or now)
        if is_new and dealings and dealings.reserved_by:
            self.workloads.pod_came(top, record)
        self.suspending.pod_waits(chain, record, now)
        return record

    def _tie_of(self, uid: str, owner: str, chain: list[Job]) -> JobTie | None:
        above = chain[-1].owner if chain else owner
        if above in self.tracker.ended or (chain and not (above or chain[-1].kind.flag)):
            return None
        is_spare = uid in self._spare or bool(chain and chain[0].terms.ignores_eviction)
        suspends = chain[-1].address.uid if chain and (chain[-1].may_suspend or chain[-1].is_held) else ""
        return _tie(suspends, not is_spare, min(filter(None, (it.terms.deadline for it in chain)), default=None))

    def forget(self, uid: str) -> None:
        if uid in self.tracker.jobs or not self.tracker.owner(uid):
            return
        if chain := self.tracker.chain(uid):
            if chain[-1].is_held:
                self._outdated_jobs[chain[-1]] = None
            else:
                self._pod_left(chain)
        self.tracker.own(uid, "")
        self.tracker.leftovers.note(uid)
        self._spare.discard(uid)
        self._new.discard(uid)

    def _pod_left(self, chain: list[Job]) -> None:
        """A pod has ended or is terminating, so its Job's deadline may now run with no pod at work."""
        if any(job.terms.deadline is not None for job in chain):
            self.suspending.look_at(chain[-1], self._pipeline.clock() + 1)

    def uids(self) -> Collection[str]:
        return self.tracker.owned() - self.tracker.jobs.keys()

    def _outdate_pods(self, job: Job) -> None:
        self._outdated_pods.update(dict.fromkeys(self.tracker.pods(job)))

    # Jobs.

    def _job_changed(self, job: Job, was_held: bool) -> None:
        now, uid = self._pipeline.clock(), job.address.uid
        exists = uid in self.tracker.jobs
        runs, ours = exists and not job.terms.is_suspended, False
        if job.dealings:
            # A change is our own write taking effect, or an edit that may have cured what failed.
            job.dealings.failures, job.dealings.retry_at = 0, 0.0
            job.dealings.is_unsized &= was_held
            job.dealings.is_opted_out &= exists and not runs and job.marker is Marker.NEVER
        if was_held and exists and not runs and job.marker is Marker.NEVER:
            job.deal().is_opted_out = True
            self.suspending.look_at(job, now)
        if was_held and not (exists and job.is_held):
            ours = self.workloads.hand_over(job, runs)
            if runs:
                job.deal().resumed_at = now
                job.deal().tries += ours
                self._timers.set(job, now + PODS_COME_WITHIN)
        elif not runs:
            self.workloads.give_up(job)
        if runs and not job.owner:
            was_let_go = job.dealings is not None and job.dealings.is_unsized
            self._count_resumption(job, by_another=was_held and self._leads and not (ours or was_let_go))
        # Someone may have resumed the Job before the watch showed our suspension.
        if job.dealings and job.dealings.stopping:
            job.dealings.stopping, job.dealings.stopped_at = False, now
        if not exists:
            self.suspending.look_at(job, None)
            self._timers.cancel(job)
        self._outdate_pods(job)
        if (top := [job, *self.tracker.chain(uid)][-1]).is_held:
            self._outdated_jobs[top] = None

    def _count_resumption(self, job: Job, by_another: bool) -> None:
        """Count how often someone else has resumed a running Job.

        The marker shows one such resumption, or two if we had suspended the Job again. A tool that replaces the whole
        Job drops the marker, so only the leader can count that.
        """
        shown = {Marker.HELD: 1, Marker.RESUMED_BY_HAND: 1, Marker.HELD_AGAIN: 2}.get(job.marker, 0)
        if shown or by_another:
            job.deal().resumed_by_hand = max(job.deal().resumed_by_hand + by_another, shown)
        if job.marker.holds or by_another:
            self.suspending.look_at(job, self._pipeline.clock())

    def show_again(self, namespace: str = "") -> None:
        """Read the held Jobs anew: those of one namespace, or all."""
        jobs = (job for job in self.tracker.jobs.values() if namespace in ("", job.address.namespace))
        self._outdated_jobs.update(dict.fromkeys(job for job in jobs if job.is_held))

    def _show(self, job: Job) -> None:
        engine, now, dealings = self._pipeline.engine, self._pipeline.clock(), job.dealings
        if not (job.is_held and job.address.uid in self.tracker.jobs):
            return
        # A Job that is resumed before its controller has seen the suspension would keep its pods and its deadline.
        settles = max(job.created, dealings.stopped_at if dealings else 0) + SETTLES_WITHIN
        if now < settles and self.tracker.leftovers.of((job, False)):
            self._timers.set(job, settles)
        elif self.workloads.show(job):
            if dealings:
                dealings.is_unsized = False
                self._timers.set(job, dealings.not_before if now < dealings.not_before else None)
        elif job.kind.is_wrapper and (now < settles or job.kind.runs_as in self._objects.unanswered):
            self._timers.set(job, max(settles, now + 1))
        elif not engine.is_releasing(job.address.uid):
            self._pipeline.drop(job.address.uid, succeeded=True)
            job.deal().is_unsized = True
            self.suspending.look_at(job, now)

    @property
    def has_work(self) -> bool:
        return bool(self._outdated_pods or self._outdated_jobs)

    def catch_up(self, paused: bool) -> Steps | None:
        while job := self._timers.pop_due(now := self._pipeline.clock()):
            if job.is_held:
                self._outdated_jobs[job] = None
            elif now < (lapses := job.deal().resumed_at + PODS_COME_WITHIN):
                self._timers.set(job, lapses)
            else:
                self.workloads.give_up(job)
        return self._steps() if self.has_work else None

    def _steps(self) -> Steps:
        pods, self._outdated_pods = self._outdated_pods, {}
        yield from pods
        jobs, self._outdated_jobs = self._outdated_jobs, {}
        for job in jobs:
            self._show(job)
            yield None

    def writes(self) -> Iterator[Write]:
        """The writes that are due. Only the leader asks, right after each decision."""
        tree, now, self._leads = self._pipeline.engine.tree, self._pipeline.clock(), True
        if self._settings[0] != tree.root.generation:
            specs = (queue.spec for queue in tree.queues.values() if queue.spec)
            settings = {it.name: (it.waiting_jobs, it.mode) for it in specs if it.waiting_jobs or it.mode}
            if settings != self._settings[1]:
                self._outdated_pods.update(dict.fromkeys(self.uids()))
            self._settings = tree.root.generation, settings
        return self.suspending.due(now)
