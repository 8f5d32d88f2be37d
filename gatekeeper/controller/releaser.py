"""Sends each decided release: one PATCH a pod, several at a time, queues in turn.

A pod is charged before it gets here, and stays charged until its write has certainly failed.
A write that times out is repeated with a longer timeout, for which the lease makes its term longer.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cachetools import TTLCache

from gatekeeper import names
from gatekeeper.controller.events import Events
from gatekeeper.controller.metrics import TermMetrics
from gatekeeper.controller.preferences import preferences
from gatekeeper.controller.settling import Settling, is_certain
from gatekeeper.core.model.records import Pod, Release, Workload, short_name
from gatekeeper.kube import provisioning, suspension, wire
from gatekeeper.kube import release as write
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError, Backoff, ClusterError
from gatekeeper.kube.lease import Lease
from gatekeeper.sources.jobs import marker
from gatekeeper.sources.jobs.tracker import Job
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.pods import constraints, pods, steering

log = logging.getLogger(__name__)

#: Writes in flight: in all, for a queue that is the only one releasing, and for each of several.
#: Inside a busy API server, a small queue's write waits behind all that a large one has in flight.
#: Limit (the controller): Releases in flight.
CONCURRENCY = 24
ALONE = 16
SHARED = 3
#: How long after two queues have released together, or in turn, they are taken to be sharing.
SHARING_LASTS = 10.0
#: The first and the longest pause before a refused pod is tried again. The pause doubles with each refusal.
REFUSAL_PAUSES = (5.0, 300.0)
#: Once a write has needed a longer timeout, all writes start with the longer timeout for this long.
SLOWNESS_LASTS = 60.0
#: Writes that have failed for this long are their pods' reason to wait.
FAILING_AFTER = 3.0
#: A failure after this fraction of a write's timeout counts as a timeout, whether the server or the client gave up.
_TIMED_OUT = 0.9


class _Failure(NamedTuple):
    since: float
    cause: str


@dataclass(slots=True, eq=False)
class _Write:
    release: Release
    pod: Pod
    decided: float
    #: When the last attempt's PATCH was sent, or 0 if a read failed first; and the least timeout for the next attempt.
    sent: float = 0.0
    timeout: float = 0.0
    failure: _Failure | None = None
    #: Until when an attempt that got no clear answer may still be applied.
    unsettled_until: float = 0.0
    #: Whether an attempt has found the pod to be newer than the watch knew.
    outdated: bool = False


@dataclass(slots=True)
class _Outbox:
    """One queue's writes."""

    queue: str
    writes: deque[_Write] = field(default_factory=deque)
    in_flight: dict[_Write, None] = field(default_factory=dict)
    awaits_turn: bool = False
    retried: dict[_Write, None] = field(default_factory=dict)
    #: The outbox's failure, set while no attempt ends well. It also holds up the writes that have had no attempt.
    failure: _Failure | None = None


class Releaser:
    def __init__(
        self,
        client: Client,
        lease: Lease,
        source: Source,
        events: Events,
        metrics: TermMetrics,
        wake: Callable[[], None],
    ) -> None:
        """`wake` is called when quota comes back, so that the engine decides again."""
        self._client, self._lease, self._source = client, lease, source
        self._events, self._metrics, self._wake = events, metrics, wake
        self._engine = source.engine
        self._outboxes: dict[str, _Outbox] = {}
        #: Outboxes that have a write and may send it. Unlike an event, an asyncio queue wakes one worker an outbox.
        self._turns: asyncio.Queue[_Outbox] = asyncio.Queue()
        self._refusals: TTLCache[str, float] = TTLCache(100_000, 4 * REFUSAL_PAUSES[1])
        self._stopping = False
        self._writes = Settling()
        self._last_success = 0.0
        self._last_submitted = ("", -SHARING_LASTS)
        self._shared_until = 0.0
        #: Until when each longer timeout is the least for every write.
        self._slow_until: dict[float, float] = {}

    @property
    def pending(self) -> int:
        """The number of pods that have their quota, and whose write has yet to succeed."""
        return sum(len(outbox.writes) + len(outbox.in_flight) for outbox in self._outboxes.values())

    @property
    def draining(self) -> bool:
        """Whether writes are queued, and one has just succeeded. Failing writes must not silence the events."""
        return time.monotonic() < self._last_success + 1 and any(outbox.writes for outbox in self._outboxes.values())

    def failing(self) -> Iterator[tuple[Pod, str]]:
        """The pods that failing writes hold up, each with the error. The releaser may run between two items."""
        long_ago = time.monotonic() - FAILING_AFTER
        for outbox in list(self._outboxes.values()):
            suspects = [*outbox.in_flight, *outbox.writes] if outbox.failure else list(outbox.retried)
            for item in suspects:
                failure = item.failure or outbox.failure
                if failure and max(failure.since, item.decided) < long_ago and self._engine.is_releasing(item.pod.uid):
                    yield item.pod, failure.cause

    def submit(self, release: Release) -> None:
        outbox, now = self._outboxes.setdefault(release.queue, _Outbox(release.queue)), time.monotonic()
        queue, then = self._last_submitted
        if len(self._outboxes) > 1 or (queue != release.queue and now < then + SHARING_LASTS):
            self._shared_until = now + SHARING_LASTS
        self._last_submitted = release.queue, now
        outbox.writes += (_Write(release, pod, now) for pod in release.pods)
        self._offer(outbox)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for index in range(CONCURRENCY):
                tasks.create_task(self._work_forever(), name=f"releaser {index}")

    async def stop(self) -> None:
        """Send nothing more, and return once no write can still be applied."""
        self._stopping = True
        await self._writes.settled()

    def _offer(self, outbox: _Outbox) -> None:
        most = SHARED if time.monotonic() < self._shared_until else ALONE
        if not outbox.writes:
            if not outbox.in_flight:
                del self._outboxes[outbox.queue]
        elif not outbox.awaits_turn and len(outbox.in_flight) < most:
            outbox.awaits_turn = True
            self._turns.put_nowait(outbox)

    async def _work_forever(self) -> None:
        backoff = Backoff(longest=5.0)
        while True:
            outbox = await self._turns.get()
            outbox.awaits_turn = False
            item = outbox.writes.popleft()
            stands = self._confirm(outbox, item)
            outbox.in_flight[item] = None
            self._offer(outbox)
            try:
                # Taking back thousands of releases sends nothing, and so would never yield.
                await (self._send(outbox, item) if stands else asyncio.sleep(0))
                outbox.retried.pop(item, None)
                backoff.reset()
            except ClusterError as error:
                gets_longer = self._failed(outbox, item, error)
                # The worker waits with its slot, so a failing API server gets fewer requests, not more.
                await asyncio.sleep(backoff.delay(error))
                # The sooner a longer timeout is found to help, the fewer writes are lost to the short one.
                outbox.writes.insert(0 if gets_longer else len(outbox.writes), item)
            del outbox.in_flight[item]
            self._offer(outbox)

    def _confirm(self, outbox: _Outbox, item: _Write) -> bool:
        begins = item.pod is item.release.pods[0] and not item.failure
        if begins and not self._engine.confirm(item.release, self._source.clock()):
            for _ in item.release.pods[1:]:
                outbox.writes.popleft()
            self._wake()
            return False
        return True

    async def _send(self, outbox: _Outbox, item: _Write) -> None:
        pod, basis, item.sent = item.pod, None, 0.0
        flavors = None if isinstance(pod, Workload) else item.release.flavors.get(pod.uid)
        if flavors and not (basis := await self._basis(item)):
            outbox.failure = None
            return
        if (job := self._job_of(pod)) and (left := await suspension.pod_left(self._client, job.address)):
            if await self._certainly_gated(item):
                self._refused(pod, left, f"This Job is not resumed yet, since {left}.")
            return
        steered = steering.steer(basis, flavors) if basis and flavors else None
        preferred = None if basis and basis.lists.prefers_nodes else self._preferences(item)
        slow = (timeout for timeout, until in self._slow_until.items() if time.monotonic() < until)
        item.timeout = max(write.TIMEOUT, item.timeout, *slow)
        # The fence. Nothing may be awaited between this check and the request.
        while self._stopping or not self._lease.permits_write(item.timeout):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        if not self._engine.is_releasing(pod.uid):
            return
        now = self._source.clock()
        annotations: dict[str, str | None] = {names.QUEUE: short_name(item.release.queue)}
        annotations[names.ADMITTED_AT] = pods.timestamp(now)
        # An intent on a gated pod is a copy. Removing one that is not there would let a late repeat remove a real one.
        annotations |= {names.EVICTING: None} if pod.evicted_for else {}
        annotations |= self._source.release_annotations(pod)
        annotations |= zip(
            (provisioning.CONSUME, provisioning.CLASS), item.release.consumes.get(pod.uid, ()), strict=False
        )
        try:
            if await self._patch(item, annotations, preferred, steered):
                self._released(item, now)
        except ApiError as error:
            if steered and error.status == 409 and not item.outdated:
                # Someone has edited the pod. It keeps its turn, unless that happens again.
                item.outdated = True
                await self._send(outbox, item)
            elif not _is_refusal(error):
                raise
            elif await self._certainly_gated(item):
                self._refused(pod, str(error))
        outbox.failure = None

    async def _basis(self, item: _Write) -> steering.Basis | None:
        """The latest known state of a pod to steer it from, or `None` if the pod needs no write any more."""
        if not self._engine.is_releasing(item.pod.uid):
            return None
        if (kept := self._source.bases.get(item.pod.uid)) and not item.outdated:
            return kept
        stored = await self._if_gated(item.pod)
        return steering.basis_of(stored) if stored else None

    def _preferences(self, item: _Write) -> list[dict[str, Any]] | None:
        queue = self._engine.tree.queues.get(item.release.queue)
        # To meet a preference, Karpenter gives up every required term but the last, and so the better flavors.
        if not (queue and queue.prefer_fitting_nodes) or len(item.release.flavors.get(item.pod.uid, ())) > 1:
            return None
        return preferences(item.pod, self._source.nodes.instance_types())

    async def _patch(
        self,
        item: _Write,
        annotations: dict[str, str | None],
        preferred: list[Any] | None,
        steered: write.Steering | None,
    ) -> bool:
        item.sent = time.monotonic()
        pod, settles = item.pod, item.sent + item.timeout
        # The selector includes the labels that `index-node-labels` adds.
        selector = constraints.node_selector(pod.constraints)
        try:
            with self._writes.write(item.timeout):
                if job := self._job_of(pod):
                    return await suspension.resume(self._client, job.address, job.marker, item.timeout, job.generation)
                address = pod.namespace, pod.name, pod.uid
                return await write.remove_gate(
                    self._client, *address, annotations, preferred, item.timeout, steered, selector
                )
        except ClusterError as error:
            if not is_certain(error):
                item.unsettled_until = settles
            raise

    async def _certainly_gated(self, item: _Write) -> bool:
        """Whether the pod is certainly still gated after a refusal.

        A refusal speaks only of this attempt. An earlier attempt may have been applied without an answer.
        """
        if not item.unsettled_until:
            return True
        await asyncio.sleep(item.unsettled_until - time.monotonic())
        if job := self._job_of(item.pod):
            stored = await suspension.read(self._client, job.address)
            return stored is not None and marker.of(stored.metadata).holds
        return await self._if_gated(item.pod) is not None

    def _job_of(self, pod: Pod) -> Job | None:
        """The Job that a Workload stands for."""
        source = self._source
        return source.jobs.tracker.jobs.get(pod.uid) if isinstance(source, QuotaQueues) else None

    async def _if_gated(self, pod: Pod) -> wire.Pod | None:
        stored = await self._client.find(write.pod_path(pod.namespace, pod.name), wire.Pod)
        return stored if stored and stored.metadata.uid == pod.uid and pods.is_gated(stored) else None

    def _released(self, item: _Write, now: float) -> None:
        pod, release, waited = item.pod, item.release, max(now - item.pod.created, 0)
        self._last_success = time.monotonic()
        if (took := self._last_success - item.sent) > _TIMED_OUT * write.TIMEOUT:
            self._slow_until[_timeout_above(took)] = self._last_success + SLOWNESS_LASTS
        if isinstance(pod, Workload):
            self._metrics.resumed(release)
            log.info(
                "resumed", extra={"job": f"{pod.namespace}/{pod.name}", "queue": release.queue, "waited": int(waited)}
            )
            return
        self._metrics.released(release, waited, time.monotonic() - item.decided)
        log.debug(
            "released", extra={"pod": f"{pod.namespace}/{pod.name}", "queue": release.queue, "waited": int(waited)}
        )
        if release.observed:
            reason, message = release.observed.reason, release.observed.message
            #: Event WouldWait: `Observe` released the pod, and `Enforce` would have held it. It gives the reason.
            self._events.note(pod, "WouldWait", f"Under Enforce this pod would have waited ({reason}). {message}")
        if notice := self._source.notice(pod):
            self._events.note(pod, *notice)

    def _refused(self, pod: Pod, cause: str, message: str = "") -> None:
        first, longest = REFUSAL_PAUSES
        pause = self._refusals[pod.uid] = min(2 * self._refusals.get(pod.uid, first / 2), longest)
        log.warning("release refused", extra={"pod": f"{pod.namespace}/{pod.name}", "error": cause})
        now = self._source.clock()
        self._engine.refused(pod.uid, cause[:600].rstrip("."), now, now + pause, message)
        if isinstance(self._source, QuotaQueues) and (job := self._job_of(pod)):
            self._source.jobs.workloads.give_up(job)
        self._wake()

    def _failed(self, outbox: _Outbox, item: _Write, error: ClusterError) -> bool:
        """Record a failed attempt. Returns whether the next attempt has a longer timeout."""
        pod, timeout, cause, since = item.pod, item.timeout, str(error), item.sent or time.monotonic()
        if item.sent and time.monotonic() - item.sent >= _TIMED_OUT * timeout:
            item.timeout = _timeout_above(timeout)
            cause = f"it timed out after {timeout:g} s. Look for a slow admission webhook on pod updates"
        log.warning("release failed", extra={"pod": f"{pod.namespace}/{pod.name}", "error": cause})
        item.failure = _Failure(item.failure.since if item.failure else since, cause)
        outbox.failure = _Failure(outbox.failure.since if outbox.failure else since, cause)
        outbox.retried[item] = None
        return item.timeout > timeout


def _timeout_above(seconds: float) -> float:
    return next((timeout for timeout in write.LONGER_TIMEOUTS if timeout > seconds), write.LONGER_TIMEOUTS[-1])


def _is_refusal(error: ApiError) -> bool:
    return error.from_webhook if error.status >= 500 else error.is_final
