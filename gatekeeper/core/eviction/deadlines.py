"""Evictions that come due by the clock, for no request. Each policy says when, who goes, and what follows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from gatekeeper.core.eviction.leaving import Leaving
from gatekeeper.core.eviction.orders import Order, Orders, eviction_of
from gatekeeper.core.eviction.protections import PAUSES, Protections, identity
from gatekeeper.core.eviction.victims import Unit, Victims
from gatekeeper.core.model.agenda import Agenda
from gatekeeper.core.model.lifecycle import PodState
from gatekeeper.core.model.records import EvictionCause, Mode, Protection
from gatekeeper.core.model.timers import Timers
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.member import Member


class Sentence(NamedTuple):
    unit: Unit
    #: Why the unit goes, for its events.
    words: str
    #: Called with the time once the unit has been chosen, and once its first member is seen to go.
    on_choice: Callable[[float], None] | None = None
    on_effect: Callable[[float], None] | None = None
    #: Whether the words only warn of what is to come.
    warns: bool = False


class Policy(Protocol):
    cause: EvictionCause

    def due_at(self, member: Member, application: Application) -> float | None:
        """When to ask for a released member's `sentence`, if ever. It is asked again every few seconds from then on."""

    def sentence(self, member: Member, application: Application, now: float) -> Sentence | None:
        """The unit that goes with a member that is due, or `None` if none goes just now."""


class Deadlines:
    def __init__(self, roster: Roster, victims: Victims, orders: Orders, protections: Protections) -> None:
        self._roster, self._victims, self._orders, self._protections = roster, victims, orders, protections
        self.policies: Sequence[Policy] = ()
        self.timers: Timers[Member] = Timers()
        self.agenda = Agenda(self.timers, self._expire)
        #: Under `Observe`: the members that have been reported.
        self._reported: set[Member] = set()

    def note(self, member: Member, application: Application | None) -> None:
        """Follow a released member that has come or changed or, with no application, has gone."""
        first = None
        for policy in self.policies if application else ():
            if application and (when := policy.due_at(member, application)) is not None:
                first = when if first is None else min(first, when)
        self.timers.set(member, first)
        if application is None:
            self._reported.discard(member)

    def _expire(self, member: Member, now: float) -> None:
        application = self._roster.homes[member.pod.uid]
        observed, paused = _is_observed(application), self._protections.until(identity(application, member))
        for when, policy in self._times(member, application):
            if member.state is not PodState.RELEASED or now < max(when, paused):
                self.timers.set(member, max(when, paused, now + (member.state is not PodState.RELEASED) * PAUSES[0]))
            elif not (observed and member in self._reported):
                # The timer is set again in case the unit is spared, or cannot go yet.
                self.timers.set(member, now + PAUSES[0])
                if (observed or self._is_permitted(policy)) and (it := policy.sentence(member, application, now)):
                    self._begin(member, policy, it, now)
                if now < (later := policy.due_at(member, application) or now):
                    self.timers.set(member, later)

    def _begin(self, member: Member, policy: Policy, sentence: Sentence, now: float) -> None:
        unit = sentence.unit
        eviction = eviction_of(unit, policy.cause, sentence.words, observed=_is_observed(unit.application))
        if sentence.warns:
            warning = replace(eviction, message=sentence.words, observed=True, warns=True)
            self._orders.outbox += [] if eviction.observed else [[warning]]
        elif eviction.observed:
            self._reported.update(unit.members)
            self._orders.outbox.append([eviction])
        elif unit.awaits_an_extra:
            return
        elif policy.cause is EvictionCause.UNPLACED or not self._protections.forbids(unit.members):
            self._orders.begin([Order(unit, eviction, partial(self._stands, member, policy), sentence.on_effect)], now)
            if sentence.on_choice:
                sentence.on_choice(now)

    def _stands(self, member: Member, policy: Policy, order: Order, now: float) -> bool:
        unit = order.unit
        is_due = any(it is policy and when <= now for when, it in self._times(member, unit.application))
        if not (is_due and member in order.remaining and self._is_permitted(policy)) or _is_observed(unit.application):
            return False
        (without := Leaving(self._victims.leaving)).count(self._victims.going[member], -1)
        return unit.whole or without.is_extra(member, unit.application)

    def _is_permitted(self, policy: Policy) -> bool:
        return self._orders.permitted or policy.cause is EvictionCause.UNPLACED

    def _times(self, member: Member, application: Application) -> Iterator[tuple[float, Policy]]:
        pod = member.pod
        if pod.deleted_at is None and pod.protection is not Protection.NEVER and application.account.queue.is_known:
            for policy in self.policies:
                if (when := policy.due_at(member, application)) is not None:
                    yield when, policy


def _is_observed(application: Application) -> bool:
    return application.account.queue.mode is Mode.OBSERVE
