"""Evictions under way: from the choice of a unit until its members have gone, or have been spared.

Nothing is kept for a victim's replacement. A gang releases nobody from its choice on, but loses its reservation only
once a member is seen to go, so a refusal changes nothing. The intent is written on the cluster before the first of a
gang's evictions, and on a replica. Every engine that sees a `condemned` pod follows the order. A leader ends it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from gatekeeper.core.backlog.backlog import Backlog
from gatekeeper.core.eviction.victims import Unit, Victims
from gatekeeper.core.model.agenda import Agenda
from gatekeeper.core.model.lifecycle import PodEvent, PodState
from gatekeeper.core.model.records import Devices, Eviction, EvictionCause, Pod
from gatekeeper.core.model.resources import add
from gatekeeper.core.model.timers import Timers
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.member import Member

#: A pod that is still live this long after its eviction was accepted is spared. Its Job may have been resumed by hand.
GOES_WITHIN = 60.0


@dataclass(slots=True, eq=False)
class Order:
    unit: Unit
    eviction: Eviction
    #: Asked before the first write, with the time. If the answer is no, the unit is spared.
    stands: Callable[["Order", float], bool] | None = None
    #: Called with the time when the first member is seen to go.
    on_effect: Callable[[float], None] | None = None
    #: Whether a write may be under way, so that only its outcome can spare the unit; and whether a member has gone.
    begun: bool = False
    has_effect: bool = False
    #: The members that have neither gone nor been spared, each with whether its write was accepted.
    remaining: dict[Member, bool] = field(default_factory=dict)


def eviction_of(
    unit: Unit, cause: EvictionCause, message: str, beneficiary: Pod | None = None, observed: bool = False
) -> Eviction:
    """The writes for a unit. A pod that has the intent already goes last, so that the intent outlasts the others."""
    pods = sorted((it.pod for it in unit.members if it.pod.deleted_at is None), key=lambda pod: pod.condemned)
    loose = [pod for pod in pods if not (pod.job and pod.job.suspends in unit.jobs)]
    pods = [pod for pod in pods if pod.job and pod.job.suspends in unit.jobs] + loose
    is_replica = not unit.application.gang and any(pod.serving for pod in loose)
    needs_intent = len(loose) + len(unit.jobs) > 1 or is_replica
    queue = unit.application.account.queue.name
    fate = " Its gang goes whole." * (len(pods) > 1)
    message += " Its Job is suspended, and waits for its turn." if unit.jobs else fate
    return Eviction(queue, pods, cause, message, beneficiary, observed, unit.jobs, needs_intent)


class Orders:
    def __init__(self, roster: Roster, backlog: Backlog, victims: Victims) -> None:
        self._roster, self._backlog, self._victims = roster, backlog, victims
        self.permitted = self.leads = False
        #: Whether all released pods are indexed, as they are while some queue lends.
        self.indexed = False
        self.of: dict[Member, Order] = {}
        #: Called with each member that has gone or been spared, and with whether it was spared.
        self.on_end: Callable[[Member, bool], None] = lambda member, spared: None
        #: The sets that the caller has yet to take, and the orders of another leader's that we would have to end.
        self.outbox: list[list[Eviction]] = []
        self._inherited: dict[Order, None] = {}
        self._devices: dict[Member, dict[Devices, int]] = {}
        self.timers: Timers[Order] = Timers()
        self.agenda = Agenda(self.timers, lambda order, now: self.spare(order, now, accepted_too=True))
        self._to_follow: dict[Member, None] = self.agenda.chore(self._follow)
        #: A pod that changes its application leaves and joins again at once, as when its gang's object is deleted. If
        #: its eviction was accepted, it is still on its way out. This is the last such pod to leave, by UID.
        self._left: dict[str, Eviction] = {}
        self._rejoined: dict[Member, Eviction] = {}

    @property
    def is_under_way(self) -> bool:
        return bool(self.of or self._left or self._to_follow)

    def begin(self, orders: list[Order], now: float) -> None:
        for order in orders:
            for member, home in order.unit.members.items():
                member.advance(PodEvent.CHOSEN)
                self.of[member], order.remaining[member] = order, False
                self._count(order, member, home, 1)
                self._victims.note(member, home, self.indexed)
            order.unit.application.had_victims = True
            self._review(order, now)
        if evictions := [order.eviction for order in orders if order.stands and order.eviction.pods]:
            self.outbox.append(evictions)

    def _count(self, order: Order, member: Member, home: Application, sign: int) -> None:
        if order.unit.whole:
            home.victims += sign
            if sign > 0 and home.gang:
                self._victims.leaving.gangs[home] = None
            elif not home.victims:
                self._victims.leaving.gangs.pop(home, None)
        if devices := dict.fromkeys(member.devices, 1) if sign > 0 else self._devices.pop(member, None):
            self._devices.update({member: devices} if sign > 0 else {})
            self._backlog.claims_changed(each.claim for each in devices)
            for level in home.account.path:
                add(level.devices_of_victims, devices, sign)

    def _review(self, order: Order, now: float, only: Application | None = None) -> None:
        for home in dict.fromkeys([only] if only else order.unit.members.values()) if order.unit.whole else ():
            if not home.is_over:
                self._roster.review(home, now, evicted=order.has_effect and home.victims > 0)

    def spare(self, order: Order, now: float, accepted_too: bool = False) -> None:
        """Spare the members whose eviction has not been accepted, or with `accepted_too` all that are live."""
        for member, accepted in list(order.remaining.items()):
            if (member.pod.deleted_at is None and (accepted_too or not accepted)) or not order.begun:
                member.advance(PodEvent.SPARED)
                self._drop(member, spared=True)
                self._victims.note(member, order.unit.members[member], self.indexed)
        self._review(order, now)

    def note(self, member: Member, application: Application | None, now: float) -> None:
        """Follow a released member that has changed or, with no application, has gone."""
        self._to_follow.pop(member, None)
        unfollowed = self._rejoined.pop(member, None) if application is None else None
        if (order := self.of.get(member)) is None:
            if application and (eviction := self._left.get(member.pod.uid)):
                self._rejoined[member] = eviction
            self._left = {member.pod.uid: unfollowed} if unfollowed else {}
            if application and (member.pod.condemned or member in self._rejoined):
                self._to_follow[member] = None
            return
        if order.begun and not order.has_effect and (application is None or member.pod.deleted_at is not None):
            order.has_effect = True
            if order.on_effect:
                order.on_effect(now)
            self._review(order, now)
        if application is None:
            # The watch may show a Job's suspension before the write's answer has come.
            is_accepted = order.remaining[member] or member.pod.condemned
            self._left = {member.pod.uid: order.eviction} if is_accepted else {}
            self._drop(member, spared=False)
            if not (home := order.unit.members[member]).victims:
                self._review(order, now, only=home)
        elif order in self._inherited and not any(it.pod.condemned for it in (member, *order.remaining)):
            self.spare(order, now, accepted_too=True)

    def _drop(self, member: Member, spared: bool) -> None:
        order = self.of.pop(member)
        del order.remaining[member]
        self._count(order, member, order.unit.members[member], -1)
        self.on_end(member, spared)
        if not order.remaining:
            self._inherited.pop(order, None)
            self.timers.cancel(order)
            # These refer to whoever chose the unit, who keeps the order, and the core leaves no cycle behind.
            order.stands = order.on_effect = None

    # Another leader's orders.

    def _follow(self, member: Member, now: float) -> None:
        home, accepted = self._roster.homes[member.pod.uid], self._rejoined.pop(member, None)
        if member in self.of or member.state is not PodState.RELEASED:
            return
        if accepted and not member.pod.condemned:
            self.begin([Order(Unit(home, {member: home}), accepted, begun=True)], now)
            self.accepted(member.pod.uid)
            return
        unit = self._victims.whole(member, home) or Unit(home, {member: home})
        cause = member.pod.evicted_for or EvictionCause.BORROWING
        order = Order(unit, eviction_of(unit, cause, "Its eviction was begun by an earlier leader."), begun=True)
        order.has_effect = any(it.pod.deleted_at for it in unit.members) or bool(unit.jobs)
        self._inherited[order] = None
        self.begin([order], now)
        self.end_inherited(now, only=order)

    def end_inherited(self, now: float, only: Order | None = None) -> None:
        """Hand out what is left of the orders that another leader began, once we lead and may evict."""
        for order in ([only] if only else list(self._inherited)) if self.leads else ():
            pods = [it.pod for it in order.remaining if it.pod.deleted_at is None]
            # A held Job's controller deletes these. To evict one first could count against the Job.
            if all(
                it.condemned and it.job and (it.job.suspends in order.unit.jobs or it.job.loss_counts) for it in pods
            ):
                continue
            del self._inherited[order]
            if self.permitted:
                self.outbox.append([order.eviction])
            else:
                self.spare(order, now)

    # The writes.

    def confirm(self, eviction: Eviction, now: float) -> bool:
        orders = (self.of.get(member) for pod in eviction.pods if (member := self._roster.members.get(pod.uid)))
        if (order := next((each for each in orders if each and each.eviction is eviction), None)) is None:
            return False
        # Writes that have failed have cost nothing yet, and the next may come much later.
        if order.stands and not (order.has_effect or any(order.remaining.values())):
            order.begun = False
            order.begun = order.stands(order, now) and bool(order.remaining)
            if not order.begun:
                self.spare(order, now)
        return order.begun

    def is_due(self, uid: str) -> bool:
        member = self._roster.members.get(uid)
        return member in self.of and not self.of[member].remaining[member] and member.pod.deleted_at is None

    def accepted(self, uid: str) -> None:
        if (member := self._roster.members.get(uid)) in self.of:
            self.of[member].remaining[member] = True
            self.timers.cancel(self.of[member])
            self.timers.set(self.of[member], self._backlog.context.now + GOES_WITHIN)
