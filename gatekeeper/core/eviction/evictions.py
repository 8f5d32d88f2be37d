"""The engine's interface to this package. It passes on each change to a pod or queue, and each eviction's outcome."""

import math
from collections.abc import Collection

from gatekeeper.core.backlog.backlog import Backlog
from gatekeeper.core.eviction.deadlines import Deadlines
from gatekeeper.core.eviction.making_room import MakingRoom
from gatekeeper.core.eviction.orders import Orders
from gatekeeper.core.eviction.policies.unstarted import Unstarted
from gatekeeper.core.eviction.protections import AFTER_A_RELEASE_BY_HAND, Protections, identity
from gatekeeper.core.eviction.victims import Victims
from gatekeeper.core.eviction.want import WORDS, Excuse
from gatekeeper.core.model.lifecycle import PodState
from gatekeeper.core.model.records import short_name
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.member import Member


class Evictions:
    def __init__(self, roster: Roster, backlog: Backlog) -> None:
        self._roster, self.victims, self._protections = roster, Victims(), Protections()
        self.orders = Orders(roster, backlog, self.victims)
        self.making_room = MakingRoom(roster, backlog, self.victims, self.orders, self._protections)
        self.deadlines = Deadlines(roster, self.victims, self.orders, self._protections)
        self._unstarted = Unstarted(roster, self.victims)
        self.deadlines.policies = (self._unstarted,)
        #: Whether what runs on each node must be known although no queue lends.
        self.needs_room = False
        roster.on_member, roster.on_unasked = self._note, self._note_unasked

    def _note(self, member: Member, application: Application | None, now: float) -> None:
        if self.orders.is_under_way or member.pod.condemned:
            self.orders.note(member, application, now)
        self.victims.note(member, application, self.orders.indexed)
        if self.orders.indexed:
            self.making_room.note(member, application)
        self.deadlines.note(member, application)
        if application and application.back_offs:
            self._unstarted.note(member, application, now)

    def _note_unasked(self, member: Member, application: Application, now: float) -> None:
        """A pod runs that we did not release. Nobody is evicted to make up for that."""
        if not (self.orders.leads and self.orders.indexed):
            return
        if member.pod.bypassed and application.had_victims:
            self._protections.pause(application.key, "a victim's replacement skips the gate", now, math.inf)
        # A pod that never had the gate counts only while evictions are under way, as they may be at an uninstall.
        for level in application.account.path:
            if (level.for_evictions or not member.pod.bypassed) and any(
                level.charged.get(key, 0) > most for key, most in level.queue.limit.items() if key in member.assignment
            ):
                self._protections.pause(level.queue.name, WORDS[Excuse.BY_HAND], now, AFTER_A_RELEASE_BY_HAND)

    def catch_up(self, now: float) -> bool:
        """Do one step of the work that must come before a choice. Returns False if there was none."""
        if self.orders.indexed != (self.making_room.is_active or self.needs_room):
            self.orders.indexed = not self.orders.indexed
            self._roster.note_all()
            return True
        return self.orders.agenda.step(now) or self.making_room.step(now)

    def permit(self, permitted: bool) -> None:
        self.orders.permitted = permitted
        self.making_room.look_again()

    def observe_budget(self, name: tuple[str, str], allowed: int, uids: Collection[str] | None) -> None:
        self._protections.observe_budget(name, allowed, uids)
        self.making_room.look_again()

    def refused(self, uid: str, cause: str, now: float) -> bool:
        """Spare what is left of a unit, and of its request's other victims. Returns whether a gang is left in part."""
        if (member := self._roster.members.get(uid)) is None or (order := self.orders.of.get(member)) is None:
            return False
        if not self._protections.has_budget(member):
            queue = short_name(order.eviction.queue)
            words = f"the eviction of a pod in queue {queue} was refused: {cause}"
            self._protections.pause(identity(order.unit.members[member], member), words, now)
        is_halfway = order.has_effect or any(order.remaining.values())
        self.making_room.refused(member, now)
        self.orders.spare(order, now)
        return is_halfway and any(it.state is not PodState.EVICTING for it in order.unit.members)
