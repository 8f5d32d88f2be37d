"""Sends the evictions that the engine has chosen, and follows whether we have the right to evict.

All the victims of one request are first counted against their disruption budgets, and tried in dry runs. Then each unit
goes in turn: the intent is written, its Jobs are suspended, and its other pods are evicted one at a time. The engine
hears of a refusal only once the pod has certainly stayed, since the engine then chooses another victim.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from gatekeeper.controller.budgets import Budgets
from gatekeeper.controller.events import Events
from gatekeeper.controller.eviction_reports import EvictionReports
from gatekeeper.controller.metrics import TermMetrics
from gatekeeper.controller.pacing import Rate
from gatekeeper.controller.settling import Settling, is_certain
from gatekeeper.controller.suspender import Suspender
from gatekeeper.core.model.records import Eviction, EvictionCause, Pod
from gatekeeper.kube import eviction as write
from gatekeeper.kube import wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError, Backoff, ClusterError
from gatekeeper.kube.lease import Lease
from gatekeeper.kube.rights import allowed
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.pods.pods import has_ended

log = logging.getLogger(__name__)

#: Limit (the controller): Evictions a second, dry runs and reads for budgets included.
PER_SECOND = 50
#: How many requests may have their victims evicted at once.
CONCURRENCY = 8
#: A write that fails this often counts as refused, unless part of its gang has gone.
ATTEMPTS = 3
RIGHT_EVERY = 5.0
#: The timeout of the first check of our right to evict. Releases wait for the answer, so it must be short.
_RIGHT_TIMEOUT = 1.0
#: How long a stop waits for the gangs that have begun to go, and how long a refusal waits for the watch.
_FINISH_WITHIN, _SEEN_WITHIN = 10.0, 10.0


@dataclass(slots=True, eq=False)
class _Unit:
    eviction: Eviction
    reports: EvictionReports
    #: The pod that may have the intent, and whether a part of the unit has gone.
    carrier: Pod | None = None
    has_begun: bool = False
    #: Whether the intent may have been written. Any leader would then finish the unit, so we ask no more if it must go.
    is_committed: bool = False


class Evictor:
    def __init__(
        self,
        client: Client,
        lease: Lease,
        source: Source,
        suspender: Suspender | None,
        events: Events,
        metrics: TermMetrics,
        wake: Callable[[], None],
        is_current: Callable[[], bool],
    ) -> None:
        """`wake` has the engine decide again. `is_current` says whether the engine knows all that the watches do."""
        self._client, self._lease, self._source, self._engine = client, lease, source, source.engine
        self._events, self._metrics, self._wake, self._is_current = events, metrics, wake, is_current
        self._sets: asyncio.Queue[list[Eviction]] = asyncio.Queue()
        self._rate = Rate(PER_SECOND, burst=PER_SECOND)
        self._suspender, self._budgets = suspender, Budgets(client, source.engine, self._rate, wake)
        self._has_asked = self._stopping = self._has_stopped = False
        #: The units that have begun to go, and may go on during a stop.
        self._begun: set[_Unit] = set()
        self._writes = Settling()

    @property
    def must_ask(self) -> bool:
        """Whether decisions should wait for `ask`. Otherwise a new leader would give away what victims free."""
        return bool(self._source.evicting) and not self._has_asked

    async def ask(self) -> None:
        """Learn whether we have the right to evict. If the API server gives no answer, its last answer stands."""
        timeout, self._has_asked = None if self._has_asked else _RIGHT_TIMEOUT, True
        try:
            async with asyncio.timeout(timeout):
                permitted = await allowed(self._client, write.RIGHT)
        except (ClusterError, TimeoutError) as error:
            log.warning("cannot learn whether we may evict", extra={"error": str(error) or "timed out"})
            return
        if permitted != self._source.may_evict:
            log.info("may evict" if permitted else "has no right to evict, although a queue asks")
            self._source.permit_eviction(permitted)
            self._wake()

    def submit(self) -> None:
        """Queue the evictions that the engine has chosen, or only report them under Observe. Call after a decision."""
        for evictions in self._engine.take_evictions():
            if evictions[0].observed:
                for eviction in evictions:
                    EvictionReports(eviction, self._events, self._metrics, set()).would_evict()
            else:
                self._sets.put_nowait(evictions)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._budgets.run(), name="budgets")
            for index in range(CONCURRENCY):
                tasks.create_task(self._work_forever(), name=f"evictor {index}")
            while True:
                await asyncio.sleep(RIGHT_EVERY)
                if not self._source.evicting:
                    self._has_asked = False
                    self._source.permit_eviction(None)
                elif self._has_asked:
                    await self.ask()

    async def stop(self) -> None:
        """Finish the gangs that have begun to go, and return once no eviction or suspension can be applied."""
        self._stopping, until = True, time.monotonic() + _FINISH_WITHIN
        while self._begun and time.monotonic() < until:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        self._begun.clear()
        self._has_stopped = True
        await asyncio.gather(self._writes.settled(), *([self._suspender.stop()] if self._suspender else ()))

    async def _work_forever(self) -> None:
        while True:
            await self._serve(await self._sets.get())
            # The engine may have spared a victim, and if it dropped the whole set, no pod's end will wake it.
            self._wake()
            await asyncio.sleep(0)

    async def _serve(self, evictions: list[Eviction]) -> None:
        told = set[object]()
        units = [_Unit(it, EvictionReports(it, self._events, self._metrics, told)) for it in evictions]
        if evictions[0].cause is EvictionCause.UNSTARTED:
            await self._catch_up(evictions[0].pods, lambda seen: seen.started, lambda stored: stored.has_started)
        elif evictions[0].cause is EvictionCause.UNPLACED:
            await self._catch_up(evictions[0].pods, lambda seen: seen.bound, lambda stored: stored.spec.node_name)
        is_one_write = len(units) == 1 and not (evictions[0].jobs or evictions[0].needs_intent)
        # A gang that lets go has never run, and a dry run would take the right to evict.
        if is_one_write or evictions[0].cause is EvictionCause.UNPLACED or await self._rehearse(units):
            for unit in units:
                try:
                    if not await self._carry_out(unit):
                        return
                finally:
                    self._begun.discard(unit)

    async def _catch_up(
        self, pods: list[Pod], is_seen_fine: Callable[[Pod], object], is_fine: Callable[[wire.Pod], object]
    ) -> None:
        """Wait until the watch shows that each pod is fine, or the API server confirms that one pod is not.

        A watch that is behind must not cause the eviction of a pod that has just started, or just got its node.
        """
        backoff, view = Backoff(), self._engine.view
        # The pod that was released first is the pod that is overdue.
        for pod in sorted(pods, key=lambda it: it.admitted_at or it.created):
            while self._engine.is_evicting(pod.uid) and (seen := view.latest(pod.uid)) and not is_seen_fine(seen):
                await self._rate.take()
                with suppress(ClusterError):
                    if (stored := await self._live(pod)) and not (is_fine(stored) or has_ended(stored)):
                        return
                await asyncio.sleep(backoff.delay(None))

    async def _rehearse(self, units: list[_Unit]) -> bool:
        """Whether nothing objects to the eviction of all these units together."""
        victims = {pod.uid: (unit, pod) for unit in units for pod in self._due(unit.eviction.pods)}
        if len(victims) > 1 and (objection := await self._budgets.objection([pod for _, pod in victims.values()])):
            return not await self._refused(*victims[objection[0].uid], objection[1]) and await self._rehearse(units)
        for unit, pod in victims.values():
            try:
                await self._evict(unit, pod, dry_run=True)
            except write.Refused as refusal:
                await self._budgets.objection([pod])
                if await self._refused(unit, pod, str(refusal)):
                    return False
        return True

    async def _carry_out(self, unit: _Unit) -> bool:
        """Returns False if a refusal stops the request's other victims too."""
        eviction = unit.eviction
        unit.carrier = next((pod for pod in eviction.pods if pod.condemned), None)
        for pod in eviction.pods:
            try:
                if eviction.needs_intent and self._engine.is_evicting(pod.uid):
                    await self._write_intent(unit)
                if pod.job and pod.job.suspends in eviction.jobs:
                    await self._suspend(unit, pod, pod.job.suspends)
                elif await self._evict(unit, pod, dry_run=False):
                    self._went(unit, pod)
            except write.Refused as refusal:
                await self._budgets.objection([pod])
                if await self._refused(unit, pod, str(refusal)):
                    return False
        return True

    def _due(self, pods: list[Pod]) -> list[Pod]:
        return [pod for pod in pods if self._engine.is_evicting(pod.uid)]

    def _went(self, unit: _Unit, pod: Pod) -> None:
        unit.reports.evicted(pod, self._source.clock())
        if not unit.has_begun:
            unit.has_begun = True
            self._begun.add(unit)

    async def _may_write(self, unit: _Unit, pod: Pod, dry_run: bool = False) -> bool:
        """The fence, and whether the pod must still go. Nothing may be awaited between this and the request."""
        if not (self._stopping and unit in self._begun):
            await self._rate.take()
        while (self._stopping and unit not in self._begun) or not self._is_safe():  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        is_due = self._engine.is_evicting(pod.uid)
        return is_due and (
            dry_run or unit.is_committed or self._engine.confirm_eviction(unit.eviction, self._source.clock())
        )

    def _is_safe(self) -> bool:
        return self._is_current() and self._lease.permits_write(write.TIMEOUT)

    async def _write_intent(self, unit: _Unit) -> None:
        """See that the pod that will go last has the intent. That is another pod once the carrier has ended."""
        if unit.carrier and self._engine.is_evicting(unit.carrier.uid):
            return
        backoff, last = Backoff(), self._due(unit.eviction.pods)[-1]
        for attempt in itertools.count(1):
            if not await self._may_write(unit, last):
                return
            unit.carrier, unit.is_committed = last, True
            try:
                await self._send_intent(last, unit.eviction.cause)
                return
            except ClusterError as error:
                if unit.has_begun:
                    return
                if attempt == ATTEMPTS:
                    raise write.Refused(f"the intent could not be written: {str(error)[:600].rstrip('.')}") from error
                await asyncio.sleep(backoff.delay(error))

    async def _take_intent_back(self, pod: Pod) -> None:
        """An engine that sees the intent evicts the gang. So the engine must see the intent come, and then go."""
        backoff = Backoff()
        await self._until_seen(pod, condemned=True)
        while self._engine.is_evicting(pod.uid):
            while self._has_stopped or not self._lease.permits_write(write.TIMEOUT):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            try:
                await self._send_intent(pod, None)
                break
            except ClusterError as error:
                # An intent that stayed would have the gang evicted at some later time, for nobody.
                seen = self._engine.view.latest(pod.uid)
                if isinstance(error, ApiError) and error.is_final and not (seen and seen.condemned):
                    return
                await asyncio.sleep(backoff.delay(error))
        await self._until_seen(pod, condemned=False)

    async def _send_intent(self, pod: Pod, cause: EvictionCause | None) -> None:
        with self._writes.write(write.TIMEOUT):
            await write.write_intent(self._client, pod.namespace, pod.name, pod.uid, cause)

    async def _until_seen(self, pod: Pod, condemned: bool) -> None:
        until = time.monotonic() + _SEEN_WITHIN
        while time.monotonic() < until:
            if (seen := self._engine.view.latest(pod.uid)) is None or seen.condemned == condemned:
                return
            await asyncio.sleep(0.05)

    async def _suspend(self, unit: _Unit, pod: Pod, job: str) -> None:
        """Suspend a pod's Job, or raise Refused. That stands for the eviction of all the Job's pods."""
        if not (self._engine.is_evicting(pod.uid) and await self._may_write(unit, pod)):
            return
        assert self._suspender is not None
        pods = self._due([it for it in unit.eviction.pods if it.job and it.job.suspends == job])
        if cause := await self._suspender.stop_job(job):
            raise write.Refused(f"its Job could not be suspended: {cause}")
        for each in pods:
            self._engine.evicted(each.uid)
            self._went(unit, each)

    async def _evict(self, unit: _Unit, pod: Pod, dry_run: bool) -> bool:
        """Evict one pod, with retries, or raise Refused. Returns whether the pod went by our doing."""
        backoff = Backoff()
        for attempt in itertools.count(1):
            if not (self._engine.is_evicting(pod.uid) and await self._may_write(unit, pod, dry_run)):
                break
            try:
                found = await self._send(pod, dry_run)
            except ClusterError as error:
                log.warning("eviction failed", extra={"pod": f"{pod.namespace}/{pod.name}", "error": str(error)})
                if not (found := not (dry_run or is_certain(error)) and await self._is_ending(pod)):
                    if attempt >= ATTEMPTS and not unit.has_begun:
                        raise write.Refused(str(error)[:600].rstrip(".")) from error
                    await asyncio.sleep(backoff.delay(error))
                    continue
            if not (found and dry_run):
                self._engine.evicted(pod.uid)
            return found and not dry_run
        return False

    async def _send(self, pod: Pod, dry_run: bool) -> bool:
        """Send one eviction. Returns or raises only once the write can no longer be applied."""
        settles = time.monotonic() + write.TIMEOUT
        try:
            with nullcontext() if dry_run else self._writes.write(write.TIMEOUT):
                return await write.evict(self._client, pod.namespace, pod.name, pod.uid, dry_run)
        except ClusterError as error:
            if not (dry_run or is_certain(error)):
                await asyncio.sleep(settles - time.monotonic())
            raise

    async def _is_ending(self, pod: Pod) -> bool:
        """Whether the pod is gone or being deleted.

        The watch may be behind, so this asks the API server, for as long as an answer takes.
        """
        backoff = Backoff()
        while self._engine.is_evicting(pod.uid):
            try:
                return await self._live(pod) is None
            except ClusterError as error:
                await asyncio.sleep(backoff.delay(error))
        latest = self._engine.view.latest(pod.uid)
        return not latest or latest.deleted_at is not None

    async def _live(self, pod: Pod) -> wire.Pod | None:
        return await write.find_live(self._client, pod.namespace, pod.name, pod.uid)

    async def _refused(self, unit: _Unit, pod: Pod, cause: str) -> bool:
        """Report a refused eviction to the engine. Returns False if the pod is no longer a victim anyway."""
        if not self._engine.is_evicting(pod.uid):
            return False
        if carrier := unit.carrier or next((it for it in unit.eviction.pods if it.condemned), None):
            await self._take_intent_back(carrier)
        unit.reports.refused(pod, cause, self._engine.eviction_refused(pod.uid, cause, self._source.clock()))
        return True
