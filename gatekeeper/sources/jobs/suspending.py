"""Decides when to suspend a Job whose pods wait for quota. `core/eviction` decides that for a Job that runs.

## When a waiting Job is suspended

A Job is suspended when some of its pods wait for quota and none is released. `Auto` does that only to a Job with a
deadline, after 2 s or a tenth of the deadline. `Suspend` does it to any Job that has yet to run, but the webhook has
usually suspended that Job at its creation.

A Job that someone resumes by hand waits at the gate. If it has a deadline, it is suspended once more after 10 s or a
quarter of the deadline.
"""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple, Self

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import Mode, Pod, Reason, Verdict, WaitingJobs
from gatekeeper.core.model.timers import Timers
from gatekeeper.sources.jobs.marker import Marker
from gatekeeper.sources.jobs.tracker import Job, Tracker

#: The longest wait before a Job with a deadline is suspended, and its largest part of the deadline.
PATIENCE, BY_HAND_PATIENCE = (2.0, 0.1), (10.0, 0.25)
#: A write that has failed is tried again after this long, doubling up to 5 minutes or a tenth of the Job's deadline.
RETRY_AFTER = 10.0
#: A Job that is resumed in vain again and again pauses this long, doubling up to the second figure.
PAUSES = (5.0, 300.0)
#: These end only while the pods exist, so a suspension would not help.
_NEED_PODS = (Reason.GANG_INCOMPLETE, Reason.OTHER_GATE, Reason.CLAIM_NOT_FOUND, Reason.RELEASE_REFUSED, Reason.PLACING)


class Action(Enum):
    SUSPEND = auto()
    #: Write the marker alone.
    MARK = auto()
    #: Resume a Job that cannot stand in line, or has opted out. Its pods are gated like any others.
    LET_GO = auto()


class Write(NamedTuple):
    job: Job
    action: Action
    marker: Marker
    #: The version of the Job on which the write was decided.
    version: str
    #: When the Job had last been resumed, as of that decision.
    resumed_at: float

    @classmethod
    def of(cls, job: Job, action: Action, marker: Marker) -> Self:
        return cls(job, action, marker, job.version, job.deal().resumed_at)

    @property
    def is_overtaken(self) -> bool:
        """Whether the Job has been held and resumed since the decision, which was therefore about an earlier run."""
        return self.job.deal().resumed_at != self.resumed_at


class Suspending:
    def __init__(self, engine: Engine, tracker: Tracker, on_stop: Callable[[Job], None]) -> None:
        """`on_stop` is called when a Job's gated pods must leave the line, or return to it."""
        self._engine, self._tracker, self._on_stop = engine, tracker, on_stop
        self._timers: Timers[Job] = Timers()

    def look_at(self, job: Job, when: float | None) -> None:
        self._timers.set(job, when)

    def pod_waits(self, chain: list[Job], pod: Pod, now: float) -> None:
        """Look at the topmost Job of a waiting pod once the pod has had its time to be released."""
        if (patience := self._patience(chain, pod)) is not None:
            self._timers.set(chain[-1], now + patience)

    def _patience(self, chain: list[Job], pod: Pod) -> float | None:
        """How long a pod may wait before its Job is suspended. `None` if the Job is not suspended for a wait."""
        top, queue = chain[-1], self._engine.tree.queues.get(pod.queue) or self._engine.tree.at(pod.queue)
        if queue.waiting_jobs is WaitingJobs.GATE or queue.mode is Mode.OBSERVE or not top.may_suspend:
            return None
        by_hand = top.dealings is not None and top.dealings.resumed_by_hand > 0
        if queue.waiting_jobs is WaitingJobs.SUSPEND and not (top.has_run or top.dealings):
            return 0.0
        longest, part = BY_HAND_PATIENCE if by_hand else PATIENCE
        deadlines = [job.terms.deadline for job in chain if job.terms.deadline is not None]
        return min(longest, part * min(deadlines)) if deadlines else None

    def due(self, now: float) -> Iterator[Write]:
        """The writes that are due. Call right after a decision, so that no waiting pod fits."""
        while job := self._timers.pop_due(now):
            dealings = job.dealings
            if dealings and now < dealings.retry_at:
                self._timers.set(job, dealings.retry_at)
            elif dealings and dealings.is_opted_out:
                yield Write.of(job, Action.LET_GO, job.marker)
            elif job.is_held:
                if dealings and dealings.is_unsized:
                    yield Write.of(job, Action.LET_GO, job.marker)
            elif dealings and (marker := _marker_after_resumption(job)) not in (Marker.NONE, dealings.marked):
                dealings.marked = marker
                self._timers.set(job, now + BY_HAND_PATIENCE[0])
                yield Write.of(job, Action.MARK, marker)
            elif not (dealings and dealings.stopping) and self.waits_in_vain(job, now):
                self._pause_if_resumed_in_vain(job, now)
                yield self.stop(job)

    def waits_in_vain(self, job: Job, now: float) -> Verdict | None:
        """Why a Job's pods wait, if that calls for a suspension."""
        view, waiting = self._engine.view, dict[str, Pod]()
        for uid in self._tracker.pods(job):
            if (pod := view.pod(uid)) and pod.deleted_at is None:
                if not pod.gated:
                    return None
                if self._engine.is_releasing(uid):
                    # The release may yet be taken back, and the pod would then wait with nothing to call us.
                    self._timers.set(job, now + PATIENCE[0])
                    return None
                waiting.setdefault(self._tracker.owner(uid), pod)
        for pod in waiting.values():
            if self._patience(self._tracker.chain(pod.uid), pod) is not None:
                if (verdict := view.explain(pod.uid)) and verdict.reason not in _NEED_PODS:
                    return verdict
                self._timers.set(job, now + PATIENCE[0])
        return None

    def _pause_if_resumed_in_vain(self, job: Job, now: float) -> None:
        """Put off the next resumption of a Job whose last ones released no pod.

        One such resumption costs no pause, since the Job's pods may have shown a size that its template did not.
        """
        if (dealings := job.deal()).tries > 1:
            dealings.not_before = now + min(PAUSES[0] * 2 ** min(dealings.tries - 2, 16), PAUSES[1])

    def stop(self, job: Job) -> Write:
        """Decide to suspend a Job."""
        dealings, live = job.deal(), filter(None, map(self._engine.view.pod, self._tracker.pods(job)))
        dealings.pods |= {pod.role: pod for pod in live}
        dealings.stopping, dealings.marked = True, Marker.NONE
        self._on_stop(job)
        return Write.of(job, Action.SUSPEND, Marker.HELD_AGAIN if dealings.resumed_by_hand else Marker.HELD)

    def failed(self, write: Write, now: float) -> None:
        """A write was not applied. Its Job is looked at again later."""
        dealings = write.job.deal()
        dealings.stopping, dealings.marked = False, Marker.NONE
        deadlines = (PATIENCE[1] * it.terms.deadline for it in self._tracker.family(write.job) if it.terms.deadline)
        longest = max(min([PAUSES[1], *deadlines]), RETRY_AFTER)
        dealings.retry_at = now + min(RETRY_AFTER * 2 ** min(dealings.failures, 16), longest)
        dealings.failures += 1
        if write.job.address.uid in self._tracker.jobs:
            self._on_stop(write.job)
            self._timers.set(write.job, dealings.retry_at)


def _marker_after_resumption(job: Job) -> Marker:
    """The marker that a Job needs since someone else has resumed it, if any. A marker that holds must not stay."""
    if job.terms.is_suspended or job.owner or job.marker is Marker.NEVER:
        return Marker.NONE
    if job.deal().resumed_by_hand > 1:
        return Marker.NEVER
    return Marker.RESUMED_BY_HAND if job.marker.holds else Marker.NONE
