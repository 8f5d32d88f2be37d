"""Writes each QuotaQueue's status, when it differs from what the object has."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gatekeeper.controller.pacing import Pace, Rate
from gatekeeper.core.model.resources import render
from gatekeeper.core.quota.ledger import Ledger
from gatekeeper.core.quota.tree import Queue
from gatekeeper.kube.client import METADATA_ONLY, Client
from gatekeeper.kube.errors import ClusterError
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pods.disruption import NO_RIGHT, NOT_PERMITTED
from gatekeeper.sources.pods.pods import timestamp
from gatekeeper.sources.provisions import UNAVAILABLE
from gatekeeper.sources.queues import back_offs, figures, quotaqueue, statements
from gatekeeper.sources.queues.history import history_of, past_of
from gatekeeper.sources.queues.queues import Stored
from gatekeeper.sources.queues.warnings import warnings

log = logging.getLogger(__name__)

EVERY = 0.2
#: Limit (the controller): Writes of queues' status a second, beyond a short burst.
PER_SECOND = 20
#: The shortest and longest pause between writes of a queue's status. A busy queue's figures are written ever less
#: often, up to the longest pause. A new spec is answered at once.
PAUSES = (0.5, 5.0)
#: Every write includes the queue's use and its history. A write only to renew those comes at most this often for a
#: queue, and this many times a second in all.
RENEW_EVERY, RENEWALS_PER_SECOND = 50.0, 5
#: The history alone calls for a write at most this often.
HISTORY_EVERY = 60.0
#: A steady use follows from its last statement, so only for people is it written again, this often.
STEADY_USE_EVERY = 300.0
#: The fields that change by themselves, and so call for no write.
_RENEWED = ("history", "usage", "recentWaits")
#: How often the history is renewed in a half-life. The next leader assumes that the charge it finds has lasted since
#: the last write, so the last write must be recent.
RENEWALS_PER_HALF_LIFE = 8

Json = dict[str, Any]


@dataclass(slots=True)
class _Writes:
    """What the writer remembers of its checks and writes of one queue's status."""

    #: When it was last asked whether the use or the history needs renewing.
    looked_at: float
    #: The stored object and the engine's versions when the status was last found to be up to date.
    checked: tuple[object, ...] | None = None
    written_at: float = -PAUSES[1]
    pause: float = PAUSES[0]
    #: The object's UID and generation at the last write.
    answered: tuple[str, int] | None = None
    #: The account's version when its history of use was last written, and whether the history is due for renewal.
    past_version: int | None = None
    renew: bool = False


class StatusWriter:
    def __init__(self, client: Client, source: QuotaQueues, leads: Callable[[], bool]) -> None:
        self._client, self._source, self._leads = client, source, leads
        self._writes: dict[str, _Writes] = {}
        self._rate = Rate(PER_SECOND, burst=50)

    async def run(self, settled: Callable[[], bool]) -> None:
        """`settled` says whether the engine has caught up with what the watches have brought."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._renew_pasts(), name="history")
            await self._follow(settled)

    async def _renew_pasts(self) -> None:
        rate = Rate(RENEWALS_PER_SECOND, burst=10)
        while True:
            await asyncio.sleep(RENEW_EVERY / 10)
            pace = Pace(0.1)
            for name, writes in self._writes.items():
                if time.monotonic() >= max(writes.written_at, writes.looked_at) + RENEW_EVERY:
                    writes.looked_at = time.monotonic()
                    has_rested = writes.looked_at >= writes.written_at + HISTORY_EVERY
                    if (has_rested and self._past_is_stale(name, writes)) or self._usage_is_stale(name):
                        writes.renew, writes.checked = True, None
                        await rate.take()
                await pace.breathe()

    def _usage_is_stale(self, name: str) -> bool:
        engine, stored, now = self._source.engine, self._source.queues.stored.get(name), time.time()
        queue = engine.tree.queues.get(quotaqueue.path_of(name))
        if not (stored and queue and (statement := engine.statement(queue.name, now))):
            return False
        old = statements.from_status(stored.status, now)
        if old is None:
            return any(total.amounts for total in statement.current.values())
        if old.holding and now >= old.at + STEADY_USE_EVERY:
            return True
        has_ended = any(it.span.ends <= now and (it.amounts or old.holding) for it in old.current.values())
        return has_ended or not statements.foretells(old, statement, queue)

    def _past_is_stale(self, name: str, writes: _Writes) -> bool:
        engine, stored, now = self._source.engine, self._source.queues.stored.get(name), time.time()
        if stored is None or (queue := engine.tree.queues.get(quotaqueue.path_of(name))) is None:
            return False
        if engine.past(queue, now) is None:
            return "history" in (stored.status or {})
        if writes.past_version != engine.ledger.of(queue).version or not (old := past_of(stored.status, now)):
            return True
        return now >= old.at + queue.half_life / RENEWALS_PER_HALF_LIFE

    async def _follow(self, settled: Callable[[], bool]) -> None:
        while True:
            pace, stored = Pace(0.1), self._source.queues.stored
            self._writes = {name: self._writes.get(name) or _Writes(time.monotonic()) for name in stored}
            for name, writes in self._writes.items():
                if name in stored and settled():
                    await self._update(name, writes)
                await pace.breathe()
            await asyncio.sleep(EVERY)

    async def _update(self, name: str, writes: _Writes) -> None:
        if self._source.catch_up() or name in self._source.queues.outdated:
            return
        stored, queue = self._source.queues.stored[name], self._source.engine.tree.queues[quotaqueue.path_of(name)]
        version = self._source.engine.ledger.of(queue).version
        uncounted = self._source.devices.warning(queue.spec)
        lacks_right = self._source.may_evict is False and queue.name in self._source.evicting
        provisions = queue.spec and any(flavor.provisioning for flavor in queue.spec.flavors or ())
        unprovisioned = self._source.queues.provisions.warning if provisions else ""
        last_valid = self._source.queues.last_valid.get(queue.name)
        paused = back_offs.status_of(self._source.engine.view.back_offs(queue.name, time.time()))
        # A sibling's new guarantee changes only the parent, but may call for a warning here.
        state = (
            stored,
            last_valid,
            paused,
            uncounted,
            lacks_right,
            unprovisioned,
            (queue.spent, queue.nearly_spent),
            version,
            queue.generation,
            queue.parent.generation if queue.parent else 0,
        )
        since = time.monotonic() - writes.written_at
        if state == writes.checked or (since < writes.pause and writes.answered == stored[:2]):
            return
        wanted = status_of(
            self._source.engine.ledger, queue, stored, time.time(), uncounted, lacks_right, unprovisioned
        )
        if last_valid:
            wanted["lastValid"] = last_valid.status
        if paused:
            wanted["backOffs"] = paused
        if writes.past_version is None:
            writes.past_version = version
        if writes.renew or wanted != {
            key: value for key, value in (stored.status or {}).items() if key not in _RENEWED
        }:
            if statement := self._source.engine.statement(queue.name, time.time()):
                wanted["usage"] = statements.status_of(queue, statement)
            if waits := statements.waits_status(self._source.engine.recent_waits(queue.name)):
                wanted["recentWaits"] = waits
            if past := self._source.engine.past(queue, time.time()):
                wanted["history"] = history_of(past)
            writes.pause = min(2 * writes.pause, PAUSES[1]) if since < 2 * writes.pause else PAUSES[0]
            writes.written_at, writes.answered = time.monotonic(), stored[:2]
            if not await self._write(name, stored.uid, wanted):
                return
            writes.past_version, writes.renew = version, False
        writes.checked = state

    async def _write(self, name: str, uid: str, status: Json) -> bool:
        await self._rate.take()
        # A leader that wakes from a pause has not yet noticed its successor, whose use and back-offs it would replace.
        if not self._leads():
            return False
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        path = f"{quotaqueue.PATH}/{name}/status"
        try:
            await self._client.request(
                "PATCH", path, patch, content_type="application/json-patch+json", accept=METADATA_ONLY
            )
        except ClusterError as error:
            if error.status != 404:
                log.warning("cannot write a queue's status", extra={"queue": name, "error": str(error)})
            await asyncio.sleep(error.retry_after)
            return False
        return True


def status_of(
    ledger: Ledger,
    queue: Queue,
    stored: Stored,
    now: float,
    uncounted: str = "",
    lacks_right: bool = False,
    unprovisioned: str = "",
) -> Json:
    """The status that a queue should have, without the fields that carry state to the next leader.

    `uncounted` says why the queue's devices are not all counted. `lacks_right` means that the queue asks for eviction,
    and the controller may not evict. `unprovisioned` says why its flavors' `provisioning` has no effect.
    """
    before = {each["type"]: each for each in (stored.status or {}).get("conditions", ())}

    def condition(kind: str, holds: bool, reason: str, message: str) -> Json:
        old = before.get(kind, {})
        since = old["lastTransitionTime"] if old.get("status") == str(holds) else timestamp(now)
        fields = {"type": kind, "status": str(holds), "reason": reason, "message": message}
        return fields | {"lastTransitionTime": since, "observedGeneration": stored.generation}

    if problem := figures.problem(queue):
        ready = condition("Ready", False, "Invalid" if figures.is_at_fault(queue) else "AncestorInvalid", problem)
    else:
        as_a_leaf = "releases no pods" if queue.held_by else "takes pods"
        takes = as_a_leaf if queue.is_leaf else "is a parent, and takes no pods itself"
        ready = condition("Ready", True, "Valid", f"in mode {figures.mode(queue)}; it {takes}")
    found = [*filter(None, [lacks_right * NO_RIGHT, unprovisioned, uncounted]), *warnings(queue)]
    lacks_a_pool = queue.spec and queue.spec.warnings
    reason = "DevicesNotCounted" if uncounted else "CapacityNotFound" if lacks_a_pool else "GuaranteeTooLarge"
    if budget := figures.budget_warning(queue):
        reason, found = reason if found else "BudgetSpent" if queue.spent else "BudgetNearlySpent", [*found, budget]
    reason = NOT_PERMITTED if lacks_right else UNAVAILABLE if unprovisioned else reason
    shown, account = figures.figures(ledger, queue), ledger.of(queue)
    flavors = figures.flavors_as_json(figures.by_flavor(ledger, queue))
    return {
        **({"flavors": flavors} if flavors else {}),
        **({"flavorsMax": render(summed)} if (summed := figures.flavors_max(queue)) else {}),
        "max": render(shown.max),
        "guaranteed": render(shown.guaranteed),
        **({"window": queue.spec.window} if queue.spec and queue.spec.window else {}),
        "used": render(shown.used),
        "reserved": render({name: amount for name, amount in shown.reserved.items() if amount}),
        "admittedPods": account.admitted,
        "waitingPods": account.waiting_pods,
        **({"waitingJobs": account.waiting_jobs} if account.waiting_jobs else {}),
        "conditions": [ready, *([condition("Warning", True, reason, "; ".join(found))] if found else [])],
    }
