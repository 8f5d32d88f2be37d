"""Evictions that come due by the clock, for no request. Each policy in `POLICIES` says when, and what follows."""

from functools import partial
from typing import Protocol

from gatekeeper.core.eviction.leaving import Leaving
from gatekeeper.core.eviction.orders import Order, Orders, eviction_of
from gatekeeper.core.eviction.policies import unstarted
from gatekeeper.core.eviction.protections import PAUSES, Protections, identity
from gatekeeper.core.eviction.victims import Unit, Victims
from gatekeeper.core.model.agenda import Agenda
from gatekeeper.core.model.lifecycle import PodState
from gatekeeper.core.model.records import EvictionCause, Mode, Protection
from gatekeeper.core.model.timers import Timers
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.member import Member


class Policy(Protocol):
    CAUSE: EvictionCause

    def due_at(self, member: Member, application: Application) -> float | None: ...

    def may_take(self, member: Member, unit: Unit, is_extra: bool) -> bool: ...

    def words(self, member: Member, unit: Unit) -> str: ...

    def took_effect(self, member: Member, unit: Unit, roster: Roster, now: float) -> None: ...


POLICIES: tuple[Policy, ...] = (unstarted,)


class Deadlines:
    def __init__(self, roster: Roster, victims: Victims, orders: Orders, protections: Protections) -> None:
        self._roster, self._victims, self._orders, self._protections = roster, victims, orders, protections
        self.timers: Timers[Member] = Timers()
        self.agenda = Agenda(self.timers, self._expire)
        #: Under `Observe`: the members that have been reported.
        self._reported: set[Member] = set()

    def note(self, member: Member, application: Application | None, now: float) -> None:
        """Follow a released member that has come or changed or, with no application, has gone."""
        due = _next_due(member, application) if application else None
        self.timers.set(member, due[0] if due else None)
        if application is None:
            self._reported.discard(member)
        elif self._roster.back_offs:
            unstarted.note(member, application, self._roster, now)

    def _expire(self, member: Member, now: float) -> None:
        application = self._roster.homes[member.pod.uid]
        if (due := _next_due(member, application)) is None:
            return
        (when, policy), observed = due, application.account.queue.mode is Mode.OBSERVE
        when = max(when, self._protections.until(identity(application, member)))
        # The timer is set again in case the unit is spared, or cannot go yet.
        self.timers.set(member, when if now < when else None if observed else now + PAUSES[0])
        if now < when or member.state is not PodState.RELEASED or (observed and member in self._reported):
            return
        leaving = self._victims.leaving
        unit = self._victims.alone(member, application, leaving) or self._victims.whole(member, application)
        if unit is None or not policy.may_take(member, unit, leaving.is_extra(member, application)):
            return
        eviction = eviction_of(unit, policy.CAUSE, policy.words(member, unit), observed=observed)
        if observed:
            self._reported.update(unit.members)
            self._orders.outbox.append([eviction])
        elif self._orders.permitted and not self._protections.forbids(unit.members):
            effect = partial(policy.took_effect, member, unit, self._roster) if application.key else None
            self._orders.begin([Order(unit, eviction, partial(self._stands, member), effect)], now)

    def _stands(self, member: Member, order: Order, now: float) -> bool:
        unit = order.unit
        due = _next_due(member, unit.application) if member in order.remaining else None
        if (
            not (due and due[0] <= now and self._orders.permitted)
            or unit.application.account.queue.mode is Mode.OBSERVE
        ):
            return False
        (without := Leaving(self._victims.leaving)).count(self._victims.going[member], -1)
        return unit.whole or without.is_extra(member, unit.application)


def _next_due(member: Member, application: Application) -> tuple[float, Policy] | None:
    first, pod = None, member.pod
    for policy in POLICIES:
        if (when := policy.due_at(member, application)) is not None and (first is None or when < first[0]):
            first = when, policy
    may_go = first and pod.deleted_at is None and pod.protection is not Protection.NEVER
    return first if may_go and application.account.queue.is_known else None
