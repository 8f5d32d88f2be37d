"""Evictions under way: from the choice of a victim until it has gone, or has been spared.

A victim is `Evicting` from its choice on, so that nothing is kept for its replacement. A whole gang
gives up its reservation then, and releases nobody until its last victim has gone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from gatekeeper.core.backlog.backlog import Backlog
from gatekeeper.core.eviction.victims import Leaving, Victim
from gatekeeper.core.model.lifecycle import PodEvent, PodState
from gatekeeper.core.model.records import Eviction
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.member import Member

#: After a refusal, such as a budget's, the victim's application is left alone for this long.
RETRY_AFTER = 10.0


@dataclass(slots=True, eq=False)
class Order:
    """One victim, with the rule that chose it."""

    victim: Victim
    #: `None` for a pod that is ending by itself.
    eviction: Eviction | None
    #: Called before each write until a pod has gone. If it is false, the victim is spared.
    stands: Callable[["Order", float], bool]
    #: Called with a member and the cause once a write is refused, and with a member once it has gone.
    on_refusal: Callable[[Member, str, float], None] = lambda member, cause, now: None
    on_end: Callable[[Member, float], None] = lambda member, now: None
    #: Called once, when the first member is seen to be terminating or gone.
    on_effect: Callable[[float], None] | None = None
    #: Whether a write may be under way, so that only its outcome can spare it.
    begun: bool = False
    #: The victim's members that have neither gone nor been spared.
    remaining: dict[Member, None] = field(default_factory=dict)


class Evictions:
    def __init__(self, roster: Roster, backlog: Backlog) -> None:
        self._roster, self._backlog = roster, backlog
        self.permitted = False
        self.leaving = Leaving()
        self._orders: dict[Member, Order] = {}
        self._accepted: set[Member] = set()
        #: How many have been, since others may have counted on their end.
        self.spared = 0
        #: Sets that the caller has yet to take.
        self.outbox: list[list[Eviction]] = []

    def begin(self, orders: list[Order], now: float) -> None:
        for order in orders:
            victim = order.victim
            for member in victim.members:
                member.advance(PodEvent.CHOSEN)
                self._orders[member], order.remaining[member] = order, None
                self.leaving.add(member, victim.application)
            if victim.whole:
                self._roster.evict_gang(victim.application, now)
        if evictions := [order.eviction for order in orders if order.eviction]:
            self.outbox.append(evictions)

    def spare(self, order: Order, now: float) -> None:
        """All of its members whose eviction has not been accepted."""
        members = list(order.remaining)
        for member in members:
            if member not in self._accepted:
                member.advance(PodEvent.SPARED)
                self._drop(member)
                self.leaving.remove(member)
                self.spared += 1
                self._backlog.claims_changed(claim.uid for claim in member.pod.claims)
        if members and order.victim.whole:
            self._roster.review(order.victim.application, now)

    def note(self, member: Member, application: Application | None, now: float) -> None:
        """A released member has changed, or with `None` has gone."""
        if order := self._orders.get(member):
            if order.begun and order.on_effect and not (application and member.pod.deleted_at is None):
                on_effect, order.on_effect = order.on_effect, None
                on_effect(now)
            self.leaving.remove(member)
            if application:
                self.leaving.add(member, application)
            else:
                order.on_end(member, now)
                self._drop(member)

    def _drop(self, member: Member) -> None:
        order = self._orders.pop(member)
        self._accepted.discard(member)
        del order.remaining[member]
        if not order.remaining:
            # They refer to whoever chose it, who may keep it in turn, and the core leaves no cycle behind.
            del order.stands, order.on_refusal, order.on_end, order.on_effect

    # The writes.

    def confirm(self, eviction: Eviction, now: float) -> bool:
        orders = (self._orders.get(member) for pod in eviction.pods if (member := self._roster.members.get(pod.uid)))
        if (order := next((each for each in orders if each and each.eviction is eviction), None)) is None:
            return False
        # Writes that have failed have cost nothing yet, and the next may come much later.
        if not order.begun or all(self.is_due(pod.uid) for pod in eviction.pods):
            order.begun = order.stands(order, now)
            if not order.begun:
                self.spare(order, now)
        return order.begun

    def is_due(self, uid: str) -> bool:
        member = self._roster.members.get(uid)
        return member in self._orders and member not in self._accepted and member.pod.deleted_at is None

    def accepted(self, uid: str) -> None:
        if (member := self._roster.members.get(uid)) in self._orders:
            self._accepted.add(member)

    def refused(self, uid: str, cause: str, now: float) -> bool:
        """Returns whether a gang is left halfway."""
        if (member := self._roster.members.get(uid)) is None or (order := self._orders.get(member)) is None:
            return False
        order.on_refusal(member, cause, now)
        self.spare(order, now)
        members = order.victim.members
        return order.begun and any(it.state is PodState.EVICTING for it in members)
