"""Requests for which pods are evicted.

All that such a request needs is reserved for it at once, although that takes a level past its max
until the victims have gone. So nobody else can take what they free, or count on it again.

A request with no victims is asked again only after something has changed, and never so often that
asking takes more than a small part of the time.
"""

import math
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from gatekeeper.core.backlog.backlog import Backlog
from gatekeeper.core.backlog.search import Unfinished
from gatekeeper.core.eviction import choose
from gatekeeper.core.eviction.choose import Chooser, Lack, Plan
from gatekeeper.core.eviction.orders import RETRY_AFTER, Evictions, Order
from gatekeeper.core.eviction.scene import WORDS, Excuse, Scene
from gatekeeper.core.eviction.victims import Victim, Victims
from gatekeeper.core.model.agenda import Agenda
from gatekeeper.core.model.records import Eviction, Mode, Reason
from gatekeeper.core.model.resources import APPLICATIONS, Resources, resource_of
from gatekeeper.core.model.timers import Timers
from gatekeeper.core.quota.ledger import Account, Ledger
from gatekeeper.core.quota.tree import Tree
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.rules import admission, explain, fit
from gatekeeper.core.rules.refusal import Gauge, Thresholds
from gatekeeper.core.workloads.application import Application, Reclaim, Request
from gatekeeper.core.workloads.member import Member

#: Work is counted in index entries read, of which a request's own checks are worth about this many.
_A_REQUEST = 300
#: So much may be spent in vain at a stretch, and so much again after every change. Each entry beyond that
#: puts off the next round by ten times what it takes.
_AT_ONCE, _FREE = 50_000, 2_000
_SECONDS_AN_ENTRY = 5e-6
#: An application whose release was refused, after pods were evicted for it, has no more evicted for this long.
BARRED_FOR = 3600.0

#: Why a request has no victims: the kind of cause, and its words.
Why = tuple[Excuse | None, str]


@dataclass(slots=True, eq=False)
class _Case:
    request: Request
    reclaim: Reclaim
    plan: Plan
    #: Its first pod's, and the generation of the settings that it was decided on.
    uid: str
    generation: int
    orders: list[Order] = field(default_factory=list)


class Reclaims:
    def __init__(self, tree: Tree, ledger: Ledger, backlog: Backlog, roster: Roster, evictions: Evictions) -> None:
        self._tree, self._ledger, self._backlog = tree, ledger, backlog
        self._roster, self._evictions = roster, evictions
        self._victims = Victims()
        self._cases: dict[Reclaim, _Case] = {}
        self.timers: Timers[str] = Timers()
        self.agenda = Agenda(self.timers, lambda _, now: self._next_round(now))

        #: A round lasts until something has changed. What it has found in vain is not looked for again in it.
        self.round, self._began_on, self._work, self._not_before = 0, self._state(), 0, 0.0
        self._in_vain: dict[Request, tuple[int, Why]] = {}
        self._found: dict[Request, Plan] = {}
        #: Grows whenever a request has a new excuse.
        self.news = 0
        #: Work since the caller last had a turn, and the part of it that was in vain.
        self._stretch = self._wasted = 0
        #: For gauges that belong to no level.
        self._nowhere = Account(tree.root, None)

        #: Applications that refused an eviction, with the cause: until a time, and for each waiting pod for good.
        self._refused: dict[object, str] = {}
        self._refused_until: dict[object, float] = {}
        self._refused_for: dict[str, dict[object, str]] = {}
        #: The UIDs of pods that had victims and whose release is under way, and applications that are barred.
        self._releasing: set[str] = set()
        self._barred_until: dict[object, float] = {}
        #: Under `Observe`: the waiting pods and the victims that have been reported.
        self._reported: set[str] = set()
        self._named: dict[Member, None] = {}

    @property
    def is_active(self) -> bool:
        return self._tree.lenders > 0

    def note(self, member: Member, application: Application | None) -> None:
        """A released member has come or changed, or with `None` any member has gone."""
        self._victims.note(member, application)
        if self._releasing:
            self._releasing.discard(member.pod.uid)
        if application is None and self.is_active:
            self._named.pop(member, None)
            self._reported.discard(member.pod.uid)
            self._refused_for.pop(member.pod.uid, None)

    def lead(self) -> None:
        self._victims.lead()

    # Rounds.

    def _state(self) -> tuple[int, int, bool, int]:
        root, evictions = self._ledger.accounts.get(self._tree.root), self._evictions
        return root.version if root else 0, self._tree.root.generation, evictions.permitted, evictions.spared

    @property
    def has_work(self) -> bool:
        """Whether something has changed in this round."""
        return bool(self.is_active or self._cases) and self._began_on != self._state()

    def step(self, now: float) -> bool:
        """False if there was nothing to do."""
        if self.has_work:
            self._found.clear()
            self.timers.set("change", self._not_before + max(self._work - _FREE, 0) * _SECONDS_AN_ENTRY)
        return self.agenda.step(now)

    def needs_a_break(self) -> bool:
        if self._stretch <= _AT_ONCE:
            return False
        self._stretch = self._wasted = 0
        return True

    def _next_round(self, now: float) -> None:
        self.round, self._work, self._not_before = self.round + 1, 0, now
        self.timers.cancel("change")
        for key in [key for key, until in self._refused_until.items() if until <= now]:
            del self._refused[key], self._refused_until[key]
        self._barred_until = {key: until for key, until in self._barred_until.items() if now < until}
        if self._refused_until:
            self.timers.set("time", min(self._refused_until.values()))
        # The latest goes first, since it may have counted on what the others' victims leave over.
        for case in reversed(list(self._cases.values())):
            self._work += _A_REQUEST
            if not self._suffices(case):
                self._dissolve(case, now)
        self._in_vain = {
            request: it for request, it in self._in_vain.items() if request.members and it[0] >= self.round - 2
        }
        self._found.clear()
        self._began_on = self._state()
        self._backlog.search_again()

    # What the backlog asks of a request that does not fit.

    def until_victims(self, request: Request) -> Thresholds | None:
        """`None` if there are victims for it."""
        if request.reclaim:
            return {}
        if (until := self._until_entitled(request)) is not None:
            return until
        if request not in self._found and self._in_vain.get(request, (-1,))[0] != self.round:
            if self._wasted > _AT_ONCE:
                raise Unfinished
            self._look(request)
        return None if request in self._found else {Gauge(self._read_round, self._nowhere, ""): self.round + 1}

    def need_of(self, request: Request) -> Resources | None:
        return plan.need if (plan := self._found.get(request)) else None

    def _until_entitled(self, request: Request) -> Thresholds | None:
        """`None` unless it is plain that it may evict nobody. That is so of most that wait, and cheap to learn."""
        leaf = request.application.account
        need, until = fit.overall(request).at(leaf), Thresholds()
        if leaf.queue.eviction.when_outranked and request.pod.may_outrank:
            until[Gauge(self._read_lowest_priority, self._nowhere, "", None, leaf)] = 1 - request.pod.priority
        for account in leaf.path[:-1]:
            for key in choose.declared_by(account):
                if amount := need.get(resource_of(key)):
                    until[Gauge(_guarantee_left, account, key)] = amount
        return None if any(gauge.read(gauge, leaf) >= amount for gauge, amount in until.items()) else until

    def _read_round(self, gauge: Gauge, asker: Account) -> float:
        return self.round

    def _read_lowest_priority(self, gauge: Gauge, asker: Account) -> float:
        return -min(self._victims.priorities.get(gauge.detail, ()), default=math.inf)

    def _search(self, request: Request, scene: Scene) -> Plan | Why:
        """A request's victims, or why it has none. This changes nothing but the scene."""
        refusal = admission.check(request, scene.context._replace(savings=None))
        if not (refusal and refusal.frees_by_eviction):
            return None, ""
        scene.met_an_observer = request.application.account.queue.mode is Mode.OBSERVE
        if scene.met_an_observer or (plan := choose.plan(request, scene)) is None:
            return scene.excuse
        if not self._evictions.permitted:
            return None, "this install has no right to evict"
        if until := self._barred_until.get(choose.identity(request.application, request.members[0])):
            scene.ripens = until
            return Excuse.REFUSED, "its release was refused after earlier evictions"
        return plan

    def _look(self, request: Request) -> None:
        found = self._search(request, scene := self._scene(request))
        self._work += _A_REQUEST + scene.entries_read
        self._stretch += _A_REQUEST + scene.entries_read
        if isinstance(found, Plan):
            self._found[request] = found
            self._in_vain.pop(request, None)
            return
        if scene.met_an_observer and self.report(request):
            found = None, "a queue only observes"
        self.news += found != self.excuse(request)
        self._in_vain[request] = self.round, found
        self._wasted += _A_REQUEST + scene.entries_read
        if scene.ripens < math.inf:
            self.timers.set("time", scene.ripens)

    def _scene(self, request: Request, as_if_enforced: bool = False) -> Scene:
        refused = ChainMap(self._refused_for.get(request.pod.uid, {}), self._refused)
        context, named = self._backlog.context, self._named if as_if_enforced else {}
        context = context._replace(savings=None, as_if_enforced=True) if as_if_enforced else context
        return Scene(self._victims, self._evictions.leaving, context, refused, named)

    def report(self, request: Request) -> bool:
        """Say, once, who would be evicted for it if every queue enforced. Returns whether anyone would."""
        if request.pod.uid not in self._reported and self._until_entitled(request) is None:
            plan = choose.plan(request, scene := self._scene(request, as_if_enforced=True))
            self._work += scene.entries_read
            if scene.ripens < math.inf and plan is None:
                self.timers.set("time", scene.ripens)
            if plan and (found := [it for victim in plan.victims if (it := _eviction(request, plan, victim, True))]):
                self._reported.add(request.pod.uid)
                self._named.update(dict.fromkeys(member for victim in plan.victims for member in victim.members))
                self._evictions.outbox.append(found)
        return request.pod.uid in self._reported

    def outlook(self, request: Request) -> Plan | Why:
        """The victims of a request that is short of quota, or why it has none. This changes nothing."""
        leaf = request.application.account
        if not self.is_active or (until := self._until_entitled(request)) == {}:
            return None, ""
        if until is not None:
            causes = ["its queue runs no pod of lower priority"] * any(gauge.detail is leaf for gauge in until)
            return None, " and ".join([WORDS[Excuse.OWN_GUARANTEE]] * any(gauge.key for gauge in until) + causes)
        if request in self._in_vain:
            return self.excuse(request)
        return self._found.get(request) or self._search(request, self._scene(request))

    def excuse(self, request: Request) -> Why:
        return self._in_vain.get(request, (0, (None, "")))[1]

    # Acting on it.

    def begin(self, request: Request, now: float) -> bool:
        """False if the request has no victims, and so is one that fits."""
        # While no queue asks there are no rounds, so what was found before is out of date.
        if (plan := self._found.get(request)) is None or not self.is_active:
            return False
        self._found.clear()
        reclaim = Reclaim(plan.need, plan.members())
        evictions = [_eviction(request, plan, victim, False) for victim in plan.victims]
        request = self._roster.reclaim(request, reclaim, now)
        case = self._cases[reclaim] = _Case(request, reclaim, plan, request.pod.uid, self._tree.root.generation)
        hooks = partial(self._stands, case), partial(self._on_refusal, case), partial(self._on_end, case)
        case.orders = [Order(victim, each, *hooks) for victim, each in zip(plan.victims, evictions, strict=True)]
        self._evictions.begin(case.orders, now)
        return True

    def released(self, reclaim: Reclaim, members: list[Member], now: float) -> None:
        """The request was released. Spare the victims that it no longer needs."""
        self._releasing.update(member.pod.uid for member in members)
        if case := self._cases.get(reclaim):
            # If that was a gang's reservation, the gang can no longer come to its minimum.
            for order in [order for order in case.orders if order.victim.has_reservation]:
                case.orders.remove(order)
                order.stands = lambda order, now: self._evictions.permitted
                order.on_refusal = lambda member, cause, now: None
            self._end(case, now)

    def release_refused(self, member: Member, application: Application, now: float) -> None:
        """Its victims' replacements take the quota back, so each further try would cost others."""
        if member.pod.uid in self._releasing:
            self._releasing.remove(member.pod.uid)
            self._barred_until[choose.identity(application, member)] = now + BARRED_FOR

    def _lack(self, case: _Case) -> Lack:
        request, lack = case.request, Lack()
        for level in request.application.account.path:
            credit, limit = fit.credit(request, level, None), level.queue.limit
            for key in case.reclaim.amounts.keys() & limit.keys():
                if (over := level.charged.get(key, 0) - credit.get(key, 0) - limit[key]) > 0:
                    lack[level, key] = over
        return lack

    def _suffices(self, case: _Case) -> bool:
        """Whether the request is as it was, and will fit once those that are leaving have gone."""
        request, leaving = case.request, self._evictions.leaving
        if request.reclaim is not case.reclaim or not request.in_line or not self._evictions.permitted:
            return False
        need = choose.need_in(request, case.plan.flavors)
        if need is None or {**need, APPLICATIONS: 0} != {**case.reclaim.amounts, APPLICATIONS: 0}:
            return False
        if (
            refusal := admission.check(request, self._backlog.context._replace(savings=None))
        ) and refusal.reason is not Reason.RECLAIMING:
            return False
        return all(amount <= leaving.frees(*at) for at, amount in self._lack(case).items())

    def _stands(self, case: _Case, order: Order, now: float) -> bool:
        """Whether this victim would still be chosen."""
        if case.generation != self._tree.root.generation or not self._suffices(case):
            self._dissolve(case, now)
            return False
        if not self._is_needed(case, order, now):
            # Those behind it have more to lose, so they are spared first.
            for each in reversed(case.orders[case.orders.index(order) :]):
                if not self._is_needed(case, each, now):
                    self._spare(case, each, now)
                    if each is order:
                        return False
        with self._without(case, order) as (victim, chooser):
            is_extra = order.victim.whole or self._evictions.leaving.is_extra(victim.members[0], victim.application)
            is_paid = order.victim.has_reservation and not chooser.lacking()
            stands = is_extra and (is_paid or chooser.has_right(victim))
        if not stands:
            self._dissolve(case, now)
        return stands

    def _is_needed(self, case: _Case, order: Order, now: float) -> bool:
        """A gang's reservation has gone already, and may have been all that was needed."""
        if order.victim.has_reservation or self._counts_on(case, order):
            return True
        # Another request may count on it, and that one's victims be why this one can do without.
        for other in reversed(list(self._cases.values())):
            if other is not case and self._suffices(other) and self._counts_on(other, order):
                if any(each.begun for each in other.orders):
                    return True
                self._dissolve(other, now)
        return self._counts_on(case, order)

    def _counts_on(self, case: _Case, order: Order) -> bool:
        with self._without(case, order) as (_, chooser):
            return bool(chooser.lacking())

    @contextmanager
    def _without(self, case: _Case, order: Order) -> Iterator[tuple[Victim, Chooser]]:
        """What is left of a victim, and the choice as it would be if that stayed."""
        leaving, application = self._evictions.leaving, order.victim.application
        victim = Victim(application, list(order.remaining))
        for member in victim.members:
            leaving.remove(member)
        yield victim, Chooser(case.request, case.plan.need, self._lack(case), self._scene(case.request), is_owed=True)
        for member in victim.members:
            leaving.add(member, application)

    def _spare(self, case: _Case, order: Order, now: float) -> None:
        self._evictions.spare(order, now)
        for member in order.victim.members:
            self._on_end(case, member, now)

    def _on_refusal(self, case: _Case, member: Member, cause: str, now: float) -> None:
        order = next(order for order in case.orders if member in order.victim.members)
        key = choose.identity(order.victim.application, member)
        self._refused[key], self._refused_until[key] = cause, now + RETRY_AFTER
        # To try again would evict the same first few, and be refused again, for ever.
        evicted = (it for each in case.orders if each.begun for it in each.victim.members if it is not member)
        if case.uid in self._roster.members and any(not self._evictions.is_due(it.pod.uid) for it in evicted):
            self._refused_for.setdefault(case.uid, {})[key] = cause
        self._dissolve(case, now)
        self.timers.set("time", now)

    def _on_end(self, case: _Case, member: Member, now: float) -> None:
        case.reclaim.victims.pop(member, None)
        if not case.reclaim.victims and case.request.reclaim is case.reclaim:
            self._backlog.refile(case.request)

    def _dissolve(self, case: _Case, now: float) -> None:
        self._end(case, now)
        if case.uid in self._roster.members:
            for victim in (order.victim for order in case.orders if order.begun and _was_replaced(order.victim)):
                self._refused_for.setdefault(case.uid, {})[victim.application.key] = "its replacement skips the gate"
        if case.request.reclaim is case.reclaim:
            self._roster.reclaim(case.request, None, now)

    def _end(self, case: _Case, now: float) -> None:
        if self._cases.pop(case.reclaim, None):
            for order in case.orders:
                if not order.begun:
                    self._evictions.spare(order, now)


def _eviction(request: Request, plan: Plan, victim: Victim, observed: bool) -> Eviction | None:
    pods = [member.pod for member in victim.members if member.pod.deleted_at is None]
    if not pods:
        return None
    leaf, keys = victim.application.account, [key for _, key in plan.lack]
    cause, message = explain.eviction(request, leaf, pods[0].namespace, keys, victim.whole)
    return Eviction(leaf.queue.name, pods, cause, message, request.pod, observed)


def _was_replaced(victim: Victim) -> bool:
    """By a pod that never waited, as one with a `nodeName` does not. To evict that one too would be a loop."""
    newest = max(member.arrival for member in victim.members)
    return any(member.pod.bypassed and member.arrival > newest for member in victim.application.charged)


def _guarantee_left(gauge: Gauge, asker: Account) -> float:
    return choose.declared_by(gauge.account).get(gauge.key, 0) - gauge.account.charged.get(gauge.key, 0)
