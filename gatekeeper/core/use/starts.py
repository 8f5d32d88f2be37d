"""When each waiting application is expected to start. This walks every pod, so only the commands ask.

The latest start comes from playing the lines forward in strict order, with every pod running as long as its limits
allow and getting its node at once. Where some pod in the way has no limit, the queue's recent wait is an estimate.
"""

import copy
import heapq
import math
from collections.abc import Iterator

from gatekeeper.core.backlog.backlog import Backlog
from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import Pod, Principal, Protection, Reason, Start, WaitingJobs
from gatekeeper.core.model.resources import APPLICATIONS, Key, Resources, summed
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.rules import admission, fit
from gatekeeper.core.rules.refusal import Refusal
from gatekeeper.core.use import run_limit
from gatekeeper.core.use.books import HOUR, Books
from gatekeeper.core.use.waits import Waits
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Application, Request
from gatekeeper.core.workloads.member import Member, created

#: Limit (the controller): Waiting pods and gangs, from the head of the lines, that get a latest start.
MOST_PLAYED = 5000
#: Seconds beyond a pod's limit and grace period until its quota is free: to notice, to write, and to report its end.
_SLACK = 15.0
_FOR_QUOTA = (Reason.QUOTA_EXCEEDED, Reason.USER_LIMIT, Reason.MAX_APPLICATIONS, Reason.RECLAIMING)
_Limit = tuple[Account, Principal | None, Key]


class _Pool:
    """One limit's free amount as time passes."""

    def __init__(self, limit: _Limit, now: float) -> None:
        level, principal, key = limit
        most = fit.limits(level, principal)[key]
        self.clock, self.free = now, float(most - level.charged_to(principal).get(key, 0))
        #: When the free amount next changes, and by how much.
        self.changes: list[tuple[float, float]] = []
        switches = level.queue.spec.switches if level.queue.spec and not principal else ()
        for switch in switches:
            self.changes.append((switch.at, -most + (most := switch.max.get(key, 2**100))))
        #: Past the last switch that is known, the max is not.
        self.horizon = switches[-1].at if len(switches) > 2 else math.inf

    def reaches(self, amount: int, not_before: float) -> float:
        """Move on to the first time at which an amount is free, and return that time."""
        self.clock = max(self.clock, not_before)
        while self.changes and (self.changes[0][0] <= self.clock or self.free < amount):
            when, change = heapq.heappop(self.changes)
            self.clock, self.free = max(self.clock, when), self.free + change
        self.clock = self.clock if self.free >= amount and self.clock <= self.horizon else math.inf
        return self.clock


class Starts:
    def __init__(self, roster: Roster, backlog: Backlog, books: Books, waits: Waits, may_evict: bool, now: float):
        self._roster, self._backlog, self._books, self._waits = roster, backlog, books, waits
        self._may_evict, self._now = may_evict, now
        self._pools: dict[_Limit, _Pool] = {}

    def of_all(self, knows_all: bool) -> dict[Application, Start]:
        """Without `knows_all`, other namespaces' pods are missing, so no latest start can be given."""
        context = self._backlog.context._replace(savings=None)
        requests = [it for each in self._backlog.requests.values() for it in each if it.in_line]
        refusals = {request: admission.check(request, context) for request in requests}
        playing = [it for it, refusal in refusals.items() if refusal is None or refusal.reason in _FOR_QUOTA]
        latest = self._play(playing) if knows_all else {}
        found: dict[Application, Start] = {}
        for request in sorted(requests, key=lambda it: it.rank):
            if start := self._start(request, refusals[request], latest.get(request, math.inf)):
                found.setdefault(request.application, start)
        return found

    def _start(self, request: Request, refusal: Refusal | None, latest: float) -> Start | None:
        if refusal and self._now < latest < math.inf and self._budgets_last(request, latest):
            return Start(
                latest, "latest", "the limits on how long the work ahead of it may run, and the queue's windows"
            )
        if refusal and refusal.retry_at and refusal.reason is not Reason.PLACING:
            basis = {Reason.BUDGET_SPENT: "its budget's renewal", Reason.BACKING_OFF: "the end of its back-off"}
            return Start(refusal.retry_at, "earliest", basis.get(refusal.reason, "the opening of a window"))
        wait = self._waits.like(request.application.account.queue.name, request.need())
        if wait is not None and (refusal is None or refusal.reason in _FOR_QUOTA):
            return Start(created(request.rank) + wait, "estimate", "the queue's recent wait for that size")
        return None

    def _budgets_last(self, request: Request, until: float) -> bool:
        """Whether no budget could be spent by then, even with its queue full."""
        for level in request.application.account.queue.budgeted:
            for key, used in self._books.used(level, self._now).items():
                most = level.spec.budget[key] if level.spec else 0
                if used + level.capacity.get(key, math.inf) * (until - self._now) / HOUR >= most:
                    return False
        return True

    def _play(self, requests: list[Request]) -> dict[Request, float]:
        for application in dict.fromkeys(self._roster.homes.values()):
            self._note_holder(application)
        # Between queues a priority counts for nothing, so each request is played behind all that are older there.
        turns = [(it, member) for it in requests for member in (it.members[:1] if it.gang else it.members)]
        ages, found = _ages(turns), dict[Request, float]()
        for request, member in heapq.nsmallest(MOST_PLAYED, turns, key=lambda turn: (ages[turn[1]], turn[1].rank)):
            found.setdefault(request, self._admit(request, member))
        return found

    def _note_holder(self, application: Application) -> None:
        ends = {member: self._ends(member, application) for member in application.charged}
        last = max(ends.values(), default=math.inf)
        for member, when in ends.items():
            principals = application.principals if member.principals is None else member.principals
            self._free_at(last if application.gang else when, application, principals, member.assignment)
        rest = {**(application.gang.reserved if application.gang else {}), APPLICATIONS: ONE}
        self._free_at(last, application, application.principals, rest)

    def _ends(self, member: Member, application: Application) -> float:
        pod = member.pod
        if pod.deleted_at is not None:
            return pod.deleted_at + _SLACK
        return self._ends_if_begun(pod, application, run_limit.began(pod) if pod.started else self._now)

    def _ends_if_begun(self, pod: Pod, application: Application, begins: float) -> float:
        queue, job = application.account.queue, pod.job
        can_suspend = not job or not job.loss_counts or (job.suspends and queue.waiting_jobs is not WaitingJobs.GATE)
        can_stop = self._may_evict and can_suspend and pod.protection is not Protection.NEVER and not queue.observed
        limit = (can_stop and queue.eviction.when_running_for) or math.inf
        deadlines = filter(None, (pod.deadline, pod.job and pod.job.deadline))
        return max(begins + min(limit, *deadlines, math.inf), self._now) + pod.grace + _SLACK

    def _free_at(self, when: float, home: Application, principals: tuple[Principal, ...], amounts: Resources) -> None:
        for pool, amount in self._limits(home, principals, amounts, freed=True) if when < math.inf else ():
            heapq.heappush(pool.changes, (when, amount))

    def _limits(
        self, home: Application, principals: tuple[Principal, ...], amounts: Resources, freed: bool = False
    ) -> Iterator[tuple[_Pool, int]]:
        """The pools that amounts are taken from. What is `freed` may stay in a queue with unlent quota."""
        for level in home.account.path:
            for who in (None, *(it for it in principals if not fit.is_drivers(it))):
                for key in fit.limits(level, who).keys() & amounts.keys():
                    if (level, who, key) not in self._pools:
                        self._pools[level, who, key] = _Pool((level, who, key), self._now)
                    yield self._pools[level, who, key], amounts[key]
            if freed and level.queue.unlent:
                amounts = {key: n for key, n in amounts.items() if key not in level.queue.unlent}

    def _admit(self, request: Request, member: Member) -> float:
        """Give a gang, or one member of a request, its turn. Returns when that is."""
        application, when = request.application, self._now
        parts = [part for part in charges.parts(request) if part.flavors]
        in_flavors = (self._soonest(request, [need.at(application.account) for need in part.needs()]) for part in parts)
        need = summed((fit.overall(request).at(application.account), *in_flavors))
        pools = list(self._limits(application, request.principals, need))
        while (later := max((pool.reaches(amount, when) for pool, amount in pools), default=when)) > when:
            when = later
        members = request.members if request.gang else [member]
        ends = max(self._ends_if_begun(it.pod, application, when) for it in members)
        for pool, amount in pools:
            pool.free -= amount
        self._free_at(ends, application, request.principals, need)
        return when

    def _soonest(self, request: Request, needs: list[Resources]) -> Resources:
        def when(need: Resources) -> float:
            pools = self._limits(request.application, request.principals, need)
            return max((_copy(pool).reaches(amount, self._now) for pool, amount in pools), default=self._now)

        return min(needs, key=when) if len(needs) > 1 else needs[0]


def _copy(pool: _Pool) -> _Pool:
    (twin := copy.copy(pool)).changes = list(pool.changes)
    return twin


def _ages(turns: list[tuple[Request, Member]]) -> dict[Member, int]:
    """Each member's age, or that of the youngest one ahead of it in its own queue."""
    ages: dict[Member, int] = {}
    youngest: dict[Account, int] = {}
    for request, member in sorted(turns, key=lambda turn: turn[1].rank):
        leaf = request.application.account
        ages[member] = youngest[leaf] = max(youngest.get(leaf, 0), member.age)
    return ages
