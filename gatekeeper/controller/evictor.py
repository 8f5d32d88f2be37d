"""Sends the evictions that the engine has chosen, and follows whether we have the right to evict.

All the victims of one request are first tried in dry runs and counted against their disruption budgets. They are then
evicted one pod at a time, so a refusal costs as few victims as it can. The engine hears of a refusal only once the pod
has certainly stayed, since the engine then chooses another victim.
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
#: How many requests may have their victims evicted at once.
CONCURRENCY = 8
#: A write that fails this often counts as refused.
ATTEMPTS = 3
RIGHT_EVERY = 5.0
#: The timeout of the first check of our right to evict. Releases wait for the answer, so it must be short.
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
        """`wake` has the engine decide again. `is_current` says whether the engine knows all that the watches do."""
        self._client, self._lease, self._source, self._engine = client, lease, source, source.engine
        self._events, self._metrics, self._wake, self._is_current = events, metrics, wake, is_current
        self._sets: asyncio.Queue[list[Eviction]] = asyncio.Queue()
        self._rate = Rate(PER_SECOND, burst=PER_SECOND)
        self._has_asked = self._stopping = False
        #: The number of eviction writes that may still be applied.
        self._unsettled = 0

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
            # The engine may have spared a victim, and if it dropped the whole set, no pod's end will wake it.
            self._wake()
            await asyncio.sleep(0)

    async def _serve(self, evictions: list[Eviction]) -> None:
        victims = [(eviction, pod) for eviction in evictions for pod in eviction.pods]
        if evictions[0].cause is EvictionCause.UNSTARTED:
            await self._catch_up_on_nodes(evictions[0].pods)
        if len(victims) == 1 or (await self._each(victims, dry_run=True) and await self._within_budgets(victims)):
            await self._each(victims, dry_run=False)

    async def _catch_up_on_nodes(self, pods: list[Pod]) -> None:
        """Wait until the watch shows each pod's node, or the API server confirms that one of the pods has no node.

        A watch that is behind must not cause the eviction of a pod that has just got its node.
        """
        backoff = Backoff()
        for pod in pods:
            while self._engine.is_evicting(pod.uid) and (seen := self._engine.view.latest(pod.uid)) and not seen.bound:
                await self._rate.take()
                with suppress(ClusterError):
                    if (stored := await self._live(pod)) and not stored.spec.node_name:
                        return
                await asyncio.sleep(backoff.delay(None))

    async def _each(self, victims: list[_Victim], dry_run: bool) -> bool:
        """Evict the victims one at a time, or try each in a dry run. Returns False if a refusal stopped the rest."""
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
        """Whether the disruption budgets allow all the victims to go together. Reports a refusal if not.

        True if the budgets cannot be read, since the API server still enforces them.
        """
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
        """Evict one pod, with retries, or raise Refused. Returns whether the pod went by our doing."""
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
        """Send one eviction. Returns or raises only once the write can no longer be applied."""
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
        """Note an event on the pod and its owner. `told` has the owners to skip, which heard of another pod."""
        self._events.note(pod, reason, f"This pod {fate}. {message}")
        if (pod.namespace, pod.owner) not in told:
            told.add((pod.namespace, pod.owner))
            self._events.note_owner(pod, reason, f"Pod {pod.name} {fate}. {message}")

    def _refused(self, eviction: Eviction, pod: Pod, cause: str) -> bool:
        """Report a refused eviction to the engine. Returns False if the pod is no longer a victim anyway."""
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
    """Whether the error proves that the write was not applied."""
    return isinstance(error, ApiError) and error.status < 500 and error.status != 408


def _name(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.name}"
