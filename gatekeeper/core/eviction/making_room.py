"""Requests for which pods are evicted.

All that such a request needs is held for it at once, although that takes a level past its max until the victims have
gone. So nobody else can take what the victims free, or count on that again.

A request with no victims is asked again only after a change in a resource that matters to it, and never so often that
asking takes more than a small part of the time.
"""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

from gatekeeper.core.backlog.backlog import Backlog
from gatekeeper.core.backlog.search import Unfinished
from gatekeeper.core.eviction import choose, policies
from gatekeeper.core.eviction.leaving import Leaving, tally_of
from gatekeeper.core.eviction.orders import Order, Orders, eviction_of
from gatekeeper.core.eviction.policies import borrowed
from gatekeeper.core.eviction.protections import PAUSES, Protections, identity
from gatekeeper.core.eviction.room import Room
from gatekeeper.core.eviction.search import Plan, Scene
from gatekeeper.core.eviction.victims import Unit, Victims
from gatekeeper.core.eviction.want import WORDS, Excuse, Findings, Lack, Want, Why
from gatekeeper.core.model.agenda import Agenda
from gatekeeper.core.model.records import Eviction, Mode, Reason
from gatekeeper.core.model.resources import APPLICATIONS, Key, add, resource_of
from gatekeeper.core.model.timers import Timers
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.rules import admission, explain, fit
from gatekeeper.core.rules.refusal import Gauge, Thresholds
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Application, Reclaim, Request
from gatekeeper.core.workloads.member import Member

#: Work is counted in entries read. A request's own checks are worth the first figure. The second may be spent before
#: the caller gets a turn, and the third in each round. Each entry beyond that puts the next round off.
_A_REQUEST, _AT_ONCE, _FREE = 300, 20_000, 2_000
_SECONDS_AN_ENTRY = 1e-5
#: A change under this key matters to every request.
_ANYTHING = ""


@dataclass(slots=True, eq=False)
class _Case:
    request: Request
    reclaim: Reclaim
    plan: Plan
    orders: list[Order] = field(default_factory=list)


class MakingRoom:
    def __init__(self, roster: Roster, backlog: Backlog, victims: Victims, orders: Orders, protections: Protections):
        self._roster, self._backlog, self._victims, self._orders = roster, backlog, victims, orders
        self._protections, self._tree = protections, backlog.context.tree
        self._cases: dict[Reclaim, _Case] = {}
        self._case_of: dict[Member, _Case] = {}
        #: The room on nodes that cases count on, and the part of it for each released pod that has no node yet.
        self._promised: dict[str, dict[Key, int]] = {}
        self._until_bound: dict[Member, Plan] = {}
        orders.on_end = self._victim_ended
        self.timers: Timers[str] = Timers()
        self.agenda = Agenda(self.timers, self._next_round)

        #: For each key, the rounds in which it has changed; and the keys that have changed in this round.
        self._rounds, self._changed = Counter[Key](), set[Key]()
        self._work = self._stretch = self._generation = 0
        self._began = 0.0
        self._in_vain: dict[Request, tuple[object, Thresholds, Why]] = {}
        self._found: dict[Request, Plan] = {}
        #: Grows whenever a request has a new excuse.
        self.news = 0
        self._nowhere = Account(self._tree.root, None)
        #: Under `Observe`: the waiting pods that have been reported, and their victims.
        self._reported: set[Member] = set()
        self._named: set[Member] = set()

    @property
    def is_active(self) -> bool:
        return self._tree.lenders > 0

    def note(self, member: Member, application: Application | None) -> None:
        """Follow a released member that has come or changed or, with no application, any member that has gone."""
        if application and application.account.queue.eviction.when_outranked and application.account.waiting:
            # The queue's lowest priority may have fallen, with no change in its account.
            self._backlog.look_at(application.account)
        if self._in_vain or self._cases:
            self._changed.update(member.assignment, application.account.charged if application else (APPLICATIONS,))
        if (application is None or member.pod.bound) and (plan := self._until_bound.pop(member, None)):
            self._promise(plan, -1)
        if application is None:
            self._named.discard(member)
            self._reported.discard(member)

    def look_again(self) -> None:
        self._changed.add(_ANYTHING)

    # Rounds.

    @property
    def has_work(self) -> bool:
        return bool(self._changed)

    def step(self, now: float) -> bool:
        """Do one step of work. Returns False if there was none."""
        self._found.clear()
        if self._generation != self._tree.root.generation:
            self._generation = self._tree.root.generation
            self.look_again()
        if self._changed:
            self.timers.set("change", self._began + max(self._work - _FREE, 0) * _SECONDS_AN_ENTRY)
        return self.agenda.step(now)

    def needs_a_break(self) -> bool:
        is_long, self._stretch = self._stretch > _AT_ONCE, self._stretch * (self._stretch <= _AT_ONCE)
        return is_long

    def _next_round(self, cause: str, now: float) -> None:
        self._rounds.update(self._changed if cause == "change" else (_ANYTHING,))
        self._changed, self._work, self._began = set() if cause == "change" else self._changed, 0, now
        self._dissolve_unfounded(now)
        self._in_vain = {request: it for request, it in self._in_vain.items() if request.members}
        self._backlog.search_again()

    def _dissolve_unfounded(self, now: float) -> None:
        """End the cases whose victims no longer suffice."""
        # The latest case goes first, since it may have counted on what the others' victims leave over.
        for case in reversed(list(self._cases.values())):
            self._work += _A_REQUEST
            if self._want_of(case) is None:
                self._dissolve(case, now)

    # What the backlog asks of a request that does not fit.

    def until_victims(self, request: Request) -> Thresholds | None:
        """The thresholds at which a request may have victims, or `None` if it has some now."""
        if request.reclaim:
            return {}
        if (until := self._until_entitled(request)) is not None:
            self._in_vain.pop(request, None)
            return until
        if request in self._found:
            return None
        asked, until, why = self._in_vain.get(request, (None, {}, Why()))
        now_asked = request.members[0], request.need(), self._backlog.context.savings is None
        if asked == now_asked and all(gauge.read(gauge, self._nowhere) < amount for gauge, amount in until.items()):
            return until
        if self._stretch > _AT_ONCE:
            raise Unfinished
        plan = self._search(request, findings := Findings(work=_A_REQUEST))
        if plan is None and findings.why.excuse is Excuse.OBSERVED:
            self.report(request)
        self._work, self._stretch = self._work + findings.work, self._stretch + findings.work
        if plan:
            self._found[request] = plan
            self._in_vain.pop(request, None)
            return None
        guaranteed = (key for level in request.application.account.path for key in borrowed.guarantee(level))
        gauge = Gauge(self._read_rounds, self._nowhere, "", None, frozenset((_ANYTHING, *findings.keys, *guaranteed)))
        until = {gauge: int(self._read_rounds(gauge, self._nowhere)) + 1}
        self._in_vain[request], self.news = (now_asked, until, findings.why), self.news + (findings.why != why)
        if findings.retry_at < math.inf:
            self.timers.set("time", findings.retry_at)
        return until

    def need_of(self, request: Request) -> dict[Key, int] | None:
        return dict(plan.need) if (plan := self._found.get(request)) else None

    def _until_entitled(self, request: Request) -> Thresholds | None:
        """`None` unless a request plainly may evict nobody. That is so of most that wait, and cheap to learn."""
        leaf = request.application.account
        need, until = fit.overall(request), Thresholds()
        if leaf.queue.eviction.when_outranked and request.pod.may_outrank:
            until[Gauge(self._read_lowest_priority, leaf, "")] = 1 - request.pod.priority
        for level in leaf.path[:-1]:
            for key in borrowed.guarantee(level):
                if need.at(leaf).get(resource := resource_of(key)):
                    until[Gauge(self._read_guarantee_left, level, key)] = need.at(level).get(resource, 0)
        return None if any(gauge.read(gauge, leaf) >= amount for gauge, amount in until.items()) else until

    def _read_rounds(self, gauge: Gauge, asker: Account) -> float:
        return sum(self._rounds[key] for key in gauge.detail)

    def _read_lowest_priority(self, gauge: Gauge, asker: Account) -> float:
        return -min(self._victims.priorities.get(gauge.account, ()), default=math.inf)

    def _read_guarantee_left(self, gauge: Gauge, asker: Account) -> float:
        return borrowed.guarantee(gauge.account).get(gauge.key, 0) - gauge.account.charged.get(gauge.key, 0)

    def _search(self, request: Request, findings: Findings) -> Plan | None:
        context = self._backlog.context
        if not ((refusal := admission.check(request, context._replace(savings=None))) and refusal.frees_by_eviction):
            findings.why, findings.retry_at = Why(), (refusal and refusal.retry_at) or math.inf
            findings.keys.update(fit.overall(request).amounts)
            return None
        if request.application.account.queue.mode is Mode.OBSERVE:
            findings.why = Why(Excuse.OBSERVED, WORDS[Excuse.OBSERVED])
            findings.keys.update(request.need())
            return None
        self._drop_broken_promises()
        plan = choose.plan(
            request, Scene(self._victims, self._roster, self._protections, context, self._promised), findings
        )
        if plan and not self._orders.permitted:
            plan, findings.why = None, Why(Excuse.NO_RIGHT, WORDS[Excuse.NO_RIGHT])
        return plan

    def report(self, request: Request) -> None:
        """Say, once, who would be evicted for a request if every queue enforced."""
        if request.members[0] in self._reported or self._until_entitled(request) is not None:
            return
        context, findings = self._backlog.context._replace(savings=None, as_if_enforced=True), Findings()
        plan = choose.plan(
            request, Scene(self._victims, self._roster, self._protections, context, {}, self._named), findings
        )
        self._work += findings.work
        if plan and plan.units:
            self._reported.add(request.members[0])
            self._named.update(plan.members())
            self._orders.outbox.append([_eviction(request, plan, unit, observed=True) for unit in plan.units])
        elif findings.retry_at < math.inf:
            self.timers.set("time", findings.retry_at)

    def outlook(self, request: Request) -> Plan | Why:
        """The victims of a request that is short of quota, or why it has none. This changes nothing."""
        if not self.is_active or (until := self._until_entitled(request)) == {}:
            return Why()
        if until is not None:
            causes = ["its queue runs no pod of lower priority"] * any(not gauge.key for gauge in until)
            return Why(words=" and ".join([WORDS[Excuse.OWN_GUARANTEE]] * any(gauge.key for gauge in until) + causes))
        if request in self._in_vain:
            return self.excuse(request)
        return self._search(request, findings := Findings()) or findings.why

    def awaited(self, plan: Plan) -> list[Member]:
        """A plan's victims or, if the plan needs no more, the pods that are leaving and free what it lacks."""
        if plan.units:
            return list(plan.members())
        going = self._victims.going.items()
        return [it for it, tally in going if any(key in tally.get(level, ()) for level, key in plan.lack)]

    def excuse(self, request: Request) -> Why:
        return self._in_vain[request][2] if request in self._in_vain else Why()

    # Acting on a plan.

    def begin(self, request: Request, now: float) -> bool:
        """Hold a request's need, and order its victims' eviction. Returns False for a request that fits as it is."""
        if (plan := self._found.pop(request, None)) is None:
            return False
        reclaim = Reclaim(plan.need, plan.flavors, plan.members())
        evictions = [_eviction(request, plan, unit) for unit in plan.units]
        case = self._cases[reclaim] = _Case(self._roster.reclaim(request, reclaim, now), reclaim, plan)
        case.orders = [
            Order(unit, it, partial(self._stands, case)) for unit, it in zip(plan.units, evictions, strict=True)
        ]
        self._case_of.update(dict.fromkeys(reclaim.victims, case))
        self._promise(plan, 1)
        self._orders.begin(case.orders, now)
        self._changed.update(plan.need)
        return True

    def _promise(self, plan: Plan, sign: int) -> None:
        for node, amounts in plan.nodes.items():
            add(self._promised.setdefault(node, {}), amounts, sign)
            if not self._promised[node]:
                del self._promised[node]

    def _drop_broken_promises(self) -> None:
        """Stop keeping a node's room for a released pod, once other pods have taken that room."""
        room = Room(self._roster.nodes, self._victims.node_use, self._promised)
        for member, plan in self._until_bound.items():
            if any(node not in room.nodes or room.is_overbooked(node, self._victims.leaving) for node in plan.nodes):
                self._promise(plan, -1)
                self._until_bound[member] = plan._replace(nodes={})

    def released(self, reclaim: Reclaim, member: Member, now: float) -> None:
        """The request of this member was released. Spare the victims that it no longer needs."""
        if case := self._cases.get(reclaim):
            self._end(case, now)
            self._until_bound[member] = case.plan._replace(units=[])
            self._promise(case.plan, 1)

    def release_refused(self, member: Member, application: Application, now: float) -> None:
        """Bar an application whose release is refused. Its victims' replacements take the quota back each time."""
        if plan := self._until_bound.pop(member, None):
            self._promise(plan, -1)
            words = "its release was refused after earlier evictions"
            self._protections.pause(("for", identity(application, member)), words, now, PAUSES[1])

    def refused(self, member: Member, now: float) -> None:
        if case := self._case_of.get(member):
            self._dissolve(case, now)

    def _want_of(self, case: _Case) -> Want | None:
        """What a case lacks without the pods that are leaving. `None` if it has changed, or those are not enough."""
        request, leaving, context = case.request, self._victims.leaving, self._backlog.context._replace(savings=None)
        if request.reclaim is not case.reclaim or not request.in_line or not self._orders.permitted:
            return None
        if tuple(name for part in charges.parts(request) for name in part.flavors) != case.plan.flavors:
            return None
        need = choose.need_in(request, case.plan.flavors)
        want = Want(request, need, Lack(), leaving, Leaving(leaving), self._victims.ending, Findings())
        if {**want.amounts, APPLICATIONS: 0} != {**case.plan.need, APPLICATIONS: 0}:
            return None
        if (refusal := admission.check(request, context)) and refusal.reason is not Reason.RECLAIMING:
            return None
        for level in want.leaf.path:
            credit, limit = fit.credit(request, level, None), level.queue.limit
            for key in case.plan.need.keys() & limit.keys():
                twice = credit.get(key, 0) + want.shared_at(level, key)
                if (over := level.charged.get(key, 0) - twice - limit[key]) > 0:
                    want.lack[level, key] = over
        if not want.still_lacks():
            return want
        # Only now, since `_held_twice` reads every case.
        want.lack = {at: amount - self._held_twice(case, *at) for at, amount in want.lack.items()}
        return None if want.still_lacks() else want

    def _held_twice(self, case: _Case, level: Account, key: Key) -> int:
        """The quota that a level holds twice for other cases: once for the case, and once as its kept place."""
        needs = {it.request.application: it.plan.need.get(key, 0) for it in self._cases.values()}
        others = (it for it in needs if it is not case.request.application and level in it.account.path)
        return sum(min(needs[it], it.place.amounts.get(key, 0)) for it in others if it.place)

    def _stands(self, case: _Case, order: Order, now: float) -> bool:
        """Whether a unit is still needed, and may still go. A unit that may not ends its case."""
        want = self._want_of(case) if case.reclaim in self._cases else None
        if case.reclaim in self._cases and not (want and self._may_go(order, want, case)):
            # Later cases may hold what this case lacks, or have taken the unit's queue within a guarantee. The earlier
            # case wins, or the two would undo each other for ever.
            for rival in self._later_rivals(case, order.unit) if want else ():
                self._dissolve(rival, now)
            self._dissolve_unfounded(now)
            want = self._want_of(case)
        if want is None:
            self._dissolve(case, now)
            return False
        # The units behind this one have more to lose, so they are spared first.
        for each in reversed(case.orders[case.orders.index(order) :]) if self._has_slack(case, order, want) else ():
            if each.remaining and not each.begun and self._has_slack(case, each, want):
                self._orders.spare(each, now)
        if not order.remaining:
            return False
        if not (stands := self._may_go(order, want, case)):
            self._dissolve(case, now)
        return stands

    def _may_go(self, order: Order, want: Want, case: _Case) -> bool:
        # A unit is judged by what was lacking at the choice, since the earlier victims have begun to free that.
        unit, want = order.unit, replace(want, lack=case.plan.lack)
        want.leaving.count(tally := tally_of({it: unit.members[it] for it in order.remaining}), -1)
        is_unit = unit.whole or all(want.leaving.is_extra(it, unit.application) for it in order.remaining)
        want.leaving.count(tally, 1)
        lends = policies.may_evict_from(unit.application.account, want, self._backlog.context)
        return lends and is_unit and policies.may_take(unit, want)

    def _later_rivals(self, case: _Case, unit: Unit) -> list[_Case]:
        """The later cases that have evicted nobody yet, and have a victim under one of a unit's guarantees."""
        levels = {level for level in unit.application.account.path if borrowed.guarantee(level)}
        later = itertools.takewhile(lambda it: it is not case, reversed(self._cases.values()))
        return [
            each
            for each in later
            if not any(order.begun for order in each.orders)
            and any(not levels.isdisjoint(order.unit.application.account.path) for order in each.orders)
        ]

    def _has_slack(self, case: _Case, order: Order, want: Want) -> bool:
        """Whether the request, and the others that count on this unit, can do without the unit."""
        unit = order.unit
        if any(member.pod.node in case.plan.nodes for member in order.remaining):
            return False
        others = (self._want_of(it) for it in self._cases.values() if it is not case)
        without = Unit(unit.application, {it: unit.members[it] for it in order.remaining}, unit.whole).tally
        for each in filter(None, itertools.chain([want], others)):
            each.leaving.count(without, -1)
            lacks = each.still_lacks()
            each.leaving.count(without, 1)
            if lacks:
                return False
        return True

    def _victim_ended(self, member: Member, spared: bool) -> None:
        if spared:
            self.look_again()
        if case := self._case_of.pop(member, None):
            del case.reclaim.victims[member]
            if not case.reclaim.victims and case.request.reclaim is case.reclaim:
                self._backlog.refile(case.request)

    def _dissolve(self, case: _Case, now: float) -> None:
        self._end(case, now)
        if case.request.reclaim is case.reclaim:
            self._roster.reclaim(case.request, None, now)
            self.look_again()

    def _end(self, case: _Case, now: float) -> None:
        if self._cases.pop(case.reclaim, None):
            self._promise(case.plan, -1)
            for order in case.orders:
                if not order.begun:
                    self._orders.spare(order, now)


def _eviction(request: Request, plan: Plan, unit: Unit, observed: bool = False) -> Eviction:
    leaf, namespace = unit.application.account, next(iter(unit.members)).pod.namespace
    cause, message = explain.eviction(request, leaf, namespace, [key for _, key in plan.lack])
    return eviction_of(unit, cause, message, request.pod, observed)
