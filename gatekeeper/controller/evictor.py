"""Sends the evictions that the engine has chosen, and follows whether we have the right to.

All that one request needs is tried in dry runs and counted against its budgets first. It is then evicted
one pod at a time, so a refusal costs as few victims as it can. The engine hears of a refusal only once the
pod has certainly stayed, since it then chooses another.
"""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress

from gatekeeper.controller.events import Events
from gatekeeper.controller.metrics import TermMetrics
from gatekeeper.controller.pacing import Rate
from gatekeeper.core.model.records import Eviction, EvictionCause, Pod
from gatekeeper.kube import budgets, wire
from gatekeeper.kube import eviction as write
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError, Backoff, ClusterError
from gatekeeper.kube.lease import Lease
from gatekeeper.kube.release import pod_path
from gatekeeper.kube.rights import allowed
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.pods.disruption import EVICTED

log = logging.getLogger(__name__)

#: Limit (the controller): Evictions a second, dry runs and reads for budgets included.
PER_SECOND = 50
#: Requests that are served at once.
CONCURRENCY = 8
#: A write that fails this often counts as refused.
ATTEMPTS = 3
RIGHT_EVERY = 5.0
#: Releases wait for the first answer, so it must not be long.
_RIGHT_TIMEOUT = 1.0

_Victim = tuple[Eviction, Pod]


class Evictor:
    def __init__(
        self,
        client: Client,
        lease: Lease,
        source: Source,
        events: Events,
        metrics: TermMetrics,
        wake: Callable[[], None],
        is_current: Callable[[], bool],
    ) -> None:
        """`wake` has the engine decide again. `is_current` says whether it knows all that the watches do."""
        self._client, self._lease, self._source, self._engine = client, lease, source, source.engine
        self._events, self._metrics, self._wake, self._is_current = events, metrics, wake, is_current
        self._sets: asyncio.Queue[list[Eviction]] = asyncio.Queue()
        self._rate = Rate(PER_SECOND, burst=PER_SECOND)
        self._has_asked = self._stopping = False
        #: Writes that may still be applied.
        self._unsettled = 0

    @property
    def must_ask(self) -> bool:
        """Whether decisions should wait for `ask`. Otherwise a new leader would give away what victims free."""
        return bool(self._source.evicting) and not self._has_asked

    async def ask(self) -> None:
        """Learn whether we have the right. With no answer, the last one stands."""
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
        """Call after each decision."""
        for evictions in self._engine.take_evictions():
            if evictions[0].observed:
                for eviction in evictions:
                    self._report_observed(eviction)
            else:
                self._sets.put_nowait(evictions)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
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
        """Send nothing more, and return once no write can still be applied."""
        self._stopping = True
        while self._unsettled:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def _work_forever(self) -> None:
        while True:
            await self._serve(await self._sets.get())
            # The engine may have spared someone, and a set that it has dropped whole awaits nothing.
            self._wake()
            await asyncio.sleep(0)

    async def _serve(self, evictions: list[Eviction]) -> None:
        victims = [(eviction, pod) for eviction in evictions for pod in eviction.pods]
        if evictions[0].cause is EvictionCause.UNSTARTED:
            await self._catch_up_on_nodes(evictions[0].pods)
        if len(victims) == 1 or (await self._each(victims, dry_run=True) and await self._within_budgets(victims)):
            await self._each(victims, dry_run=False)

    async def _catch_up_on_nodes(self, pods: list[Pod]) -> None:
        """A watch that is behind must not cost a pod that has just got its node. One that has none settles it."""
        backoff = Backoff()
        for pod in pods:
            while self._engine.is_evicting(pod.uid) and (seen := self._engine.view.latest(pod.uid)) and not seen.bound:
                await self._rate.take()
                with suppress(ClusterError):
                    if (stored := await self._live(pod)) and not stored.spec.node_name:
                        return
                await asyncio.sleep(backoff.delay(None))

    async def _each(self, victims: list[_Victim], dry_run: bool) -> bool:
        """Returns False if a refusal ended it."""
        told: set[object] = set()
        for eviction, pod in victims:
            try:
                if await self._evict(eviction, pod, dry_run):
                    self._report(eviction, pod, told)
            except write.Refused as refusal:
                if self._refused(eviction, pod, str(refusal)):
                    return False
        return True

    async def _within_budgets(self, victims: list[_Victim]) -> bool:
        """If they cannot be read, the API server still enforces them."""
        by_namespace = defaultdict[str, list[_Victim]](list)
        for eviction, pod in victims:
            if self._engine.is_evicting(pod.uid):
                by_namespace[pod.namespace].append((eviction, pod))
        try:
            for namespace, together in by_namespace.items():
                if len(together) > 1 and (refusal := await self._one_too_many(namespace, together)):
                    return not self._refused(*refusal)
        except ClusterError as error:
            log.warning("cannot read disruption budgets", extra={"error": str(error)})
        return True

    async def _one_too_many(self, namespace: str, victims: list[_Victim]) -> tuple[Eviction, Pod, str] | None:
        await self._rate.take()
        tight, spent = await budgets.allowing_fewer(self._client, namespace, len(victims)), Counter[str]()
        for eviction, pod in victims if tight else ():
            await self._rate.take()
            stored = await self._live(pod)
            for budget in (each for each in tight if stored and each.is_spent_by(stored)):
                name, most = budget.metadata.name, budget.status.disruptions_allowed
                spent[name] += 1
                if spent[name] > most:
                    return eviction, pod, f"The disruption budget {name} allows only {most} of the pods that must go"
        return None

    async def _evict(self, eviction: Eviction, pod: Pod, dry_run: bool) -> bool:
        """Returns whether the pod went by our doing."""
        backoff, failure = Backoff(), None
        for _ in range(ATTEMPTS):
            if not self._engine.is_evicting(pod.uid):
                return False
            await self._rate.take()
            # The fence. Nothing may be awaited between this check and the request.
            while self._stopping or not (self._is_current() and self._lease.permits_write(write.TIMEOUT)):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            if not self._engine.is_evicting(pod.uid):
                return False
            if not (dry_run or self._engine.confirm_eviction(eviction, self._source.clock())):
                return False
            try:
                found = await self._send(pod, dry_run)
            except ClusterError as error:
                failure = error
                log.warning("eviction failed", extra={"pod": _name(pod), "error": str(error)})
                found = not (dry_run or _is_certain(error)) and await self._is_ending(pod)
                if not found:
                    await asyncio.sleep(backoff.delay(error))
                    continue
            if not (found and dry_run):
                self._engine.evicted(pod.uid)
            return found and not dry_run
        raise write.Refused(str(failure)[:600].rstrip("."))

    async def _send(self, pod: Pod, dry_run: bool) -> bool:
        """It ends only once the write can no longer be applied."""
        settles = time.monotonic() + write.TIMEOUT
        self._unsettled += 1
        try:
            return await write.evict(self._client, pod.namespace, pod.name, pod.uid, dry_run)
        except ClusterError as error:
            if not (dry_run or _is_certain(error)):
                await asyncio.sleep(settles - time.monotonic())
            raise
        finally:
            self._unsettled -= 1

    async def _is_ending(self, pod: Pod) -> bool:
        """The watch may be behind, so this asks the API server, for as long as that takes."""
        backoff = Backoff()
        while self._engine.is_evicting(pod.uid):
            try:
                return await self._live(pod) is None
            except ClusterError as error:
                await asyncio.sleep(backoff.delay(error))
        latest = self._engine.view.latest(pod.uid)
        return not latest or latest.deleted_at is not None

    async def _live(self, pod: Pod) -> wire.Pod | None:
        stored = await self._client.find(pod_path(pod.namespace, pod.name), wire.Pod)
        return stored if stored and stored.metadata.uid == pod.uid and not stored.metadata.deletion_timestamp else None

    def _report(self, eviction: Eviction, pod: Pod, told: set[object]) -> None:
        ran = max(self._source.clock() - (pod.admitted_at or pod.created), 0) if pod.bound else 0
        self._metrics.evicted(eviction, ran)
        claimant = {"for": _name(eviction.beneficiary)} if eviction.beneficiary else {}
        log.info("evicted", extra={"pod": _name(pod), "queue": eviction.queue, "cause": eviction.cause, **claimant})
        self._tell(pod, EVICTED, "was evicted", eviction.message, told)

    def _report_observed(self, eviction: Eviction) -> None:
        told: set[object] = set()
        for pod in eviction.pods:
            self._metrics.would_evict(eviction)
            #: Event WouldEvict: `Observe` left the pod alone, and `Enforce` would have evicted it.
            self._tell(pod, "WouldEvict", "would be evicted under Enforce", eviction.message, told)

    def _tell(self, pod: Pod, reason: str, fate: str, message: str, told: set[object]) -> None:
        """`told` has the owners that have heard of another of their pods."""
        self._events.note(pod, reason, f"This pod {fate}. {message}")
        if (pod.namespace, pod.owner) not in told:
            told.add((pod.namespace, pod.owner))
            self._events.note_owner(pod, reason, f"Pod {pod.name} {fate}. {message}")

    def _refused(self, eviction: Eviction, pod: Pod, cause: str) -> bool:
        """Returns False if that no longer matters."""
        if not self._engine.is_evicting(pod.uid):
            return False
        log.info("eviction refused", extra={"pod": _name(pod), "error": cause})
        self._metrics.eviction_refused(eviction)
        if self._engine.eviction_refused(pod.uid, cause, self._source.clock()):
            message = f"Part of the gang of pod {pod.name} was evicted, but that pod's eviction was refused: {cause}."
            log.warning("a gang is partly evicted", extra={"pod": _name(pod)})
            #: Event PartlyEvicted: A refusal, such as a PodDisruptionBudget's, stopped a gang's eviction halfway. It is
            #: on the pod that stayed and its owner.
            self._events.note(pod, "PartlyEvicted", message)
            self._events.note_owner(pod, "PartlyEvicted", message)
        return True


def _is_certain(error: ClusterError) -> bool:
    """Whether the write was not applied."""
    return isinstance(error, ApiError) and error.status < 500 and error.status != 408


def _name(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.name}"
