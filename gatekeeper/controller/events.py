"""Events on pods and their owners, so that `kubectl describe` says why a pod waits.

Writes are capped in rate, wait while releases do, and take the queues in turn from the head of each line.

## When a waiting pod gets an event

A pod gets an event once it has waited about 2 s, another when the cause changes, and a renewal every 30 minutes. An
event's numbers date from when it was written. The pod's workload, such as its Job or Deployment, gets such events for
the first of its pods in line.
"""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from cachetools import TTLCache

from gatekeeper.controller.pacing import Rate
from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import Pod, Reason, Workload
from gatekeeper.core.view import Cause
from gatekeeper.kube import wire
from gatekeeper.kube.client import METADATA_ONLY, Client
from gatekeeper.kube.decoding import decode
from gatekeeper.kube.errors import ClusterError
from gatekeeper.kube.events import EVICTION_REFUSED, Recorder, Subject
from gatekeeper.sources.pods import owners
from gatekeeper.sources.pods.pods import timestamp

log = logging.getLogger(__name__)

#: Limit (the controller): Events a second. The head of each line goes first, and events wait while releases do.
PER_SECOND = 10
#: Limit (the controller): Single events, such as `Evicted`, that wait to be sent. Past it, the oldest are dropped.
MOST_NOTES = 1000
#: The API server keeps an event for an hour by default.
KEPT_FOR = 3600.0
RENEW_AFTER = 1800.0
#: A pod gets no event in its first moments: most gangs are complete by then.
GRACE = 2.0
#: The longest pause between events for a cause that keeps changing, which is reported ever less often.
LONGEST_PAUSE = 300.0

SUSPENDED = "This Job is suspended until its turn. "
#: Event GangUnplaced: Released members of a gang have had no node for 30 s, or the autoscaler has refused one. It is on
#: the workload, and says how many members have nodes and what the scheduler and the autoscaler said.
UNPLACED = "GangUnplaced"

_NOTES = ""
#: The reasons whose events have the type Normal. Waiting that ends by itself is no warning.
_NORMAL = {
    Reason.QUOTA_EXCEEDED,
    Reason.SAVING_UP,
    Reason.MAX_APPLICATIONS,
    Reason.USER_LIMIT,
    Reason.OTHER_GATE,
    Reason.RECLAIMING,
    Reason.PLACING,
    Reason.PROVISIONING,
    "WouldWait",
    "WouldEvict",
}


@dataclass(frozen=True, slots=True)
class _Told:
    """The last event that a pod or an owner was sent."""

    #: The cause that the event gave. `None` after a write that failed.
    cause: Cause | None
    reason: str
    at: float
    #: Writes since the reason last changed, and how often the reason has changed.
    repeats: int
    changes: int


@dataclass(frozen=True, slots=True)
class Due:
    """An event that waits to be sent to a pod or its owner."""

    pod: Pod
    cause: Cause
    #: The event's text. `None` for a waiting pod, whose text is worked out when the event is sent.
    message: str | None = None
    #: Whether the event goes to the pod's owner instead of the pod.
    to_owner: bool = False


def addressee(pod: Pod, to_owner: bool, cause: Cause) -> Hashable:
    """The key under which the events of a pod, or of its owner, are remembered.

    An owner has a key for each queue of its pods, and one for its lack of nodes, so that two causes do not look like
    one cause that changes.
    """
    return (pod.namespace, pod.owner, pod.queue, cause.reason == UNPLACED) if to_owner else pod.uid


class Events:
    """Sends the events that are due at a capped rate, and remembers what each pod and owner was last told."""

    def __init__(self, client: Client, engine: Engine, instance: str) -> None:
        self._client, self._engine, self._recorder = client, engine, Recorder(client, instance)
        self._told: TTLCache[Hashable, _Told] = TTLCache(int(2 * PER_SECOND * KEPT_FOR), KEPT_FOR)
        self._lines: OrderedDict[str, deque[Due]] = OrderedDict()
        self._work = asyncio.Event()
        self._told_jobs: set[str] = set()

    def due_at(self, pod: Pod, cause: Cause, to_owner: bool = False) -> float:
        """When the pod, or its owner, should next be told of this cause."""
        if (told := self._told.get(addressee(pod, to_owner, cause))) is None:
            return pod.created + GRACE
        if told.cause == cause:
            return told.at + RENEW_AFTER
        doublings = told.repeats if told.reason == cause.reason else told.changes
        return told.at + min(2.0 ** min(doublings, 16), LONGEST_PAUSE)

    def has_told(self, job: Workload) -> bool:
        return job.uid in self._told_jobs

    def offer(self, line: str, due: list[Due]) -> None:
        """Replace a line's unsent events with `due`."""
        if due:
            self._lines[line] = deque(due)
            self._work.set()
        else:
            self._lines.pop(line, None)

    def has_work(self, line: str) -> bool:
        return line in self._lines

    def note(self, pod: Pod, reason: str, message: str) -> None:
        """Queue a single event on a pod. If such events come faster than the cap, the oldest are dropped."""
        self._note(Due(pod, Cause(reason, None), message))

    def note_owner(self, pod: Pod, reason: str, message: str) -> None:
        """Queue a single event on the pod's owner, if it has one. The pod may be gone when the event is sent."""
        if pod.owner:
            self._note(Due(pod, Cause(reason, None), message, to_owner=True))

    def _note(self, due: Due) -> None:
        self._lines.setdefault(_NOTES, deque(maxlen=MOST_NOTES)).append(due)
        self._work.set()

    async def run(self, releases_wait: Callable[[], bool]) -> None:
        rate = Rate(PER_SECOND, burst=25)
        while True:
            while not self._lines:
                self._work.clear()
                await self._work.wait()
            await rate.take()
            while releases_wait():  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            if found := self._next():
                await self._tell(*found)

    def _next(self) -> tuple[Due, str, str, str] | None:
        while self._lines:
            name, line = self._lines.popitem(last=False)
            due = line.popleft()
            if line:
                self._lines[name] = line
            if name != _NOTES and self.due_at(due.pod, due.cause, due.to_owner) > time.time():
                continue
            intro = f"Pod {due.pod.name} waits. " if due.to_owner and name not in (_NOTES, UNPLACED) else ""
            intro = SUSPENDED if isinstance(due.pod, Workload) else intro
            if due.message:
                return due, due.cause.reason, intro + due.message, ""
            if verdict := self._engine.view.explain(due.pod.uid):
                return due, verdict.reason, intro + verdict.message, EVICTION_REFUSED * verdict.eviction_refused
        return None

    async def _tell(self, due: Due, reason: str, message: str, action: str = "") -> None:
        pod, key, now = due.pod, addressee(due.pod, due.to_owner, due.cause), time.time()
        told = self._told.get(key)
        if told and told.reason == reason:
            told = _Told(due.cause, reason, now, told.repeats + 1, told.changes)
        else:
            told = _Told(due.cause, reason, now, 1, told.changes + 1 if told else 1)
        self._told[key] = told
        if isinstance(pod, Workload):
            if len(self._told_jobs) > 2 * len(self._engine.view.uids()):
                self._told_jobs.intersection_update(self._engine.view.uids())
            self._told_jobs.add(pod.uid)
        try:
            if subject := await self._subject(due):
                normal = reason in _NORMAL
                await self._recorder.record(
                    subject, reason, message, timestamp(now), normal=normal, count=told.repeats, action=action
                )
        except ClusterError as error:
            self._told[key] = replace(told, cause=None)
            log.warning("cannot record an event", extra={"pod": f"{pod.namespace}/{pod.name}", "error": str(error)})
            await asyncio.sleep(error.retry_after)

    async def _subject(self, due: Due) -> Subject | None:
        """The pod or owner that an event goes on, or `None` if the owner has gone."""
        pod = due.pod
        if pod.owner and (due.to_owner or isinstance(pod, Workload)):
            return await owner_of(self._client, pod)
        return Subject(api_version="v1", kind="Pod", namespace=pod.namespace, name=pod.name, uid=pod.uid)


async def owner_of(client: Client, pod: Pod) -> Subject | None:
    """A pod's owner, unless it has gone. A missing UID is read each time, since the owner may have been made again."""
    if (owner := pod.owner) is None:
        return None
    if not (uid := owner.uid):
        try:
            body = await client.request("GET", owners.path(pod.namespace, owner), accept=METADATA_ONLY)
        except ClusterError as error:
            if error.status == 404:
                return None
            raise
        uid = decode(body, wire.Object).metadata.uid
    return Subject(api_version=owner.api_version, kind=owner.kind, namespace=pod.namespace, name=owner.name, uid=uid)
