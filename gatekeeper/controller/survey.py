"""A background walk over the pods that wait for quota, for their write or for a node.

The walk feeds the events, and the metrics by reason.
"""

import asyncio
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from gatekeeper.controller.events import UNPLACED, Due, Events, addressee
from gatekeeper.controller.pacing import Pace
from gatekeeper.core.engine import Engine
from gatekeeper.core.landing import words
from gatekeeper.core.model.records import Pod, Reason, Workload, short_name
from gatekeeper.core.model.resources import Key
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.view import Cause
from gatekeeper.sources.pods.pods import timestamp

EVERY = 0.5
#: The fraction of a core that the walk may take. A huge backlog makes the figures older, not releases slower.
DUTY = 0.05
#: Events that one queue may have waiting to be sent to pods, and as many to their owners.
BATCH = 100
UNPLACED_AFTER = 30.0
#: Event ReleasedButUnbound: A released pod has had no node for `gangTimeout`. It stays charged.
_UNBOUND = Cause("ReleasedButUnbound", None)
_FAILING = Cause(Reason.RELEASE_REFUSED, None)


@dataclass(slots=True)
class Standing:
    """A summary of one queue's own waiting pods."""

    #: By whether they are suspended Jobs, and by reason.
    reasons: Counter[tuple[bool, str]] = field(default_factory=Counter)
    oldest: float = math.inf
    #: The resources in which the queue waits for an ancestor's quota although it is within its guarantee.
    unmet: Sequence[Key] = ()
    version: Hashable = None
    #: When a pod or an owner is next due an event.
    due_at: float = math.inf


class _Batch:
    """The events that are due from one line. An owner is told why the first of its pods waits."""

    def __init__(self, events: Events) -> None:
        self._events, self._now = events, time.time()
        self._pods: list[Due] = []
        self._owners: list[Due] = []
        self._seen: set[Hashable] = set()
        self._jobs = 0
        #: When more events may be due: for the next pods in line once this batch is sent, or as renewals of this batch.
        self.due_at = math.inf

    @property
    def full(self) -> bool:
        """Whether the batch has no room for more pods' events.

        There may still be room for owners, so that a large Job's pods do not hide the next Job.
        """
        return len(self._pods) >= BATCH

    def add(self, pod: Pod, cause: Cause, message: str | None = None) -> None:
        if isinstance(pod, Workload):
            # Behind the head of the line a Job is told once, so that a long backlog costs no writes.
            self._jobs += 1
            is_news = not pod.is_extra and (self._jobs <= BATCH or not self._events.has_told(pod))
            if is_news and not self.full and self._is_due(pod, cause, to_owner=False):
                self._pods.append(Due(pod, cause, message))
            return
        if not self.full and self._is_due(pod, cause, to_owner=False):
            self._pods.append(Due(pod, cause, message))
        if pod.owner and len(self._owners) < BATCH and (owner := addressee(pod, True, cause)) not in self._seen:
            self._seen.add(owner)
            if self._is_due(pod, cause, to_owner=True):
                self._owners.append(Due(pod, cause, message, to_owner=True))

    def offer(self, line: str) -> None:
        in_turn = itertools.chain.from_iterable(itertools.zip_longest(self._pods, self._owners))
        self._events.offer(line, [due for due in in_turn if due])

    def _is_due(self, pod: Pod, cause: Cause, to_owner: bool) -> bool:
        when = self._events.due_at(pod, cause, to_owner)
        self.due_at = min(self.due_at, when, cause.retry_at or math.inf)
        return when <= self._now


class Survey:
    """Counts the waiting and unbound pods of each queue, and offers the events that they are due."""

    def __init__(self, engine: Engine, events: Events) -> None:
        self._engine, self._events = engine, events
        self.standings: dict[str, Standing] = {}
        #: Released pods without a node, by queue and by whether that has lasted past `gangTimeout`.
        self.unbound: Counter[tuple[str, bool]] = Counter()
        #: By queue, the gangs that have lacked nodes for `UNPLACED_AFTER`.
        self.unplaced = Counter[str]()
        #: `failing_writes` gives each pod whose write keeps failing, with the error. `failing` sums them up by queue.
        self.failing_writes: Callable[[], Iterable[tuple[Pod, str]]] = tuple
        self.failing: dict[str, Standing] = {}

    async def run(self) -> None:
        while True:
            pace, backlogged = Pace(DUTY), {account.queue.name: account for account in self._engine.view.backlogged}
            for name in self.standings.keys() - backlogged.keys():
                del self.standings[name]
            for name, account in backlogged.items():
                if self._outdated(account):
                    self.standings[name] = await self._walk(account, pace)
                await pace.breathe()
            await self._walk_writes(pace)
            await self._walk_unbound(pace)
            await self._walk_unplaced(pace)
            await asyncio.sleep(EVERY)

    def _outdated(self, account: Account) -> bool:
        standing = self.standings.get(account.queue.name)
        if standing is None or standing.version != self._engine.view.version(account):
            return True
        return standing.due_at <= time.time() and not self._events.has_work(account.queue.name)

    async def _walk(self, account: Account, pace: Pace) -> Standing:
        standing, batch = Standing(version=self._engine.view.version(account)), _Batch(self._events)
        standing.unmet = self._engine.view.unmet(account)
        for members, cause in self._engine.view.survey(account):
            if cause:
                standing.reasons[isinstance(members[0].pod, Workload), cause.reason] += len(members)
                standing.oldest = min(standing.oldest, members[0].pod.created)
                for member in members[: 1 if batch.full else None]:
                    batch.add(member.pod, cause)
                    if batch.full:
                        break
                    await pace.breathe()
            await pace.breathe()
        standing.due_at = batch.due_at
        batch.offer(account.queue.name)
        return standing

    async def _walk_writes(self, pace: Pace) -> None:
        failing, batch = defaultdict[str, Standing](Standing), _Batch(self._events)
        for pod, error in self.failing_writes():
            standing = failing[pod.queue]
            standing.reasons[isinstance(pod, Workload), _FAILING.reason] += 1
            standing.oldest = min(standing.oldest, pod.created)
            message = f"This pod has its quota, but its release keeps failing, and is retried: {error}."
            batch.add(pod, _FAILING, message)
            await pace.breathe()
        self.failing = failing
        batch.offer(_FAILING.reason)

    async def _walk_unbound(self, pace: Pace) -> None:
        counts, due, now = Counter[tuple[str, bool]](), list[Due](), time.time()
        for pod in list(self._engine.view.unbound.values()):
            if queue := self._engine.tree.queues.get(pod.queue):
                overdue = now >= (pod.admitted_at or now) + queue.gang_timeout
                counts[queue.name, overdue] += 1
                if overdue and len(due) < BATCH and self._events.due_at(pod, _UNBOUND) <= now:
                    message = (
                        f"This pod was released over {queue.gang_timeout:g} s ago, but no node holds it, and it still "
                        f"uses the quota of queue {short_name(queue.name)}. See the scheduler's events for the cause, "
                        "and delete it if no node can ever hold it."
                    )
                    due.append(Due(pod, _UNBOUND, message))
            await pace.breathe()
        self.unbound = counts
        self._events.offer(_UNBOUND.reason, due)

    async def _walk_unplaced(self, pace: Pace) -> None:
        counts, due, now = Counter[str](), list[Due](), time.time()
        for gang in self._engine.view.unplaced():
            if now >= gang.since + UNPLACED_AFTER or gang.supply.refused:
                counts[gang.queue] += 1
                pod, cause = gang.lacking[0], Cause(UNPLACED, (gang.placed, gang.supply))
                if len(due) < BATCH and self._events.due_at(pod, cause, bool(pod.owner)) <= now:
                    due.append(
                        Due(pod, cause, words.of(gang, gang.supply, f"since {timestamp(gang.since)}"), bool(pod.owner))
                    )
            await pace.breathe()
        self.unplaced = counts
        self._events.offer(UNPLACED, due)
