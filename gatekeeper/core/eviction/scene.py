"""What a choice of victims rests on, and what is learnt in making it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto

from gatekeeper.core.eviction.victims import Leaving, Victims, released_at
from gatekeeper.core.model.records import short_name
from gatekeeper.core.model.resources import Key, Resources
from gatekeeper.core.rules.rule import Context
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.gangs.gang import Gang
from gatekeeper.core.workloads.member import Member


class Excuse(IntEnum):
    """Why a request has no victims. Of several, the first says most."""

    ENDING = auto()
    REFUSED = auto()
    TOO_YOUNG = auto()
    THEIR_GUARANTEE = auto()
    NOT_ENOUGH = auto()
    OWN_GUARANTEE = auto()
    NO_HOLDER = auto()


WORDS = {
    Excuse.ENDING: "pods that are ending will make room",
    Excuse.TOO_YOUNG: "the pods that could be evicted have not run for their minRuntime yet",
    Excuse.THEIR_GUARANTEE: "any eviction would take another queue below its own guarantee",
    Excuse.NOT_ENOUGH: "evicting all that may be evicted would not make enough room",
    Excuse.OWN_GUARANTEE: "it is beyond its queue's guarantee",
    Excuse.NO_HOLDER: "no pod that may be evicted holds what it lacks",
}


@dataclass(slots=True)
class Scene:
    victims: Victims
    leaving: Leaving
    context: Context
    #: Why each of these applications, by its key or else its pod's UID, is to be left alone.
    refused: Mapping[object, str]
    #: Under `Observe`: those that would have gone already.
    named: Mapping[Member, None] = field(default_factory=dict)

    entries_read: int = 0
    #: When the first that was too young will not be.
    ripens: float = math.inf
    met_an_observer: bool = False
    excuse: tuple[Excuse, str] = Excuse.NO_HOLDER, WORDS[Excuse.NO_HOLDER]

    def note(self, excuse: Excuse) -> None:
        if excuse < self.excuse[0]:
            self.excuse = excuse, WORDS[excuse]

    def note_refusal(self, queue: str, cause: str) -> None:
        words = f"the eviction of a pod in queue {short_name(queue)} was refused: {cause}"
        self.excuse = min(self.excuse, (Excuse.REFUSED, words))

    def is_ripe(self, released: float, min_runtime: float) -> bool:
        if (ripens := released + min_runtime) <= self.context.now:
            return True
        if ripens < self.ripens:
            self.ripens = ripens
            self.note(Excuse.TOO_YOUNG)
        return False


@dataclass(slots=True)
class Lender:
    """A quick test of one queue's pods, since a choice may read every released pod. It is only ever too lenient."""

    scene: Scene
    min_runtime: float
    #: What the request lacks at this queue's levels, and what the queue holds beyond its guarantees.
    lacked: set[Key]
    spare: Resources

    def may_lend(self, member: Member) -> bool:
        helps = member.pod.claims or not self.lacked.isdisjoint(member.assignment)
        if not helps or member in self.scene.leaving.members:
            return False
        return self.scene.is_ripe(released_at(member.pod), self.min_runtime) and self._can_spare(member.assignment)

    def may_lend_whole(self, application: Application, gang: Gang) -> bool:
        """A gang is as old as its first release."""
        members, roles = application.charged, gang.roles.values()
        if not any(self.scene.is_ripe(released_at(member.pod), self.min_runtime) for member in members):
            return False
        if all(self.lacked.isdisjoint(role.used) and self.lacked.isdisjoint(role.reserved) for role in roles):
            return False
        is_partly_leaving = not self.scene.leaving.members.keys().isdisjoint(members)
        return is_partly_leaving or all(self._can_spare(role.used) for role in roles)

    def _can_spare(self, amounts: Resources) -> bool:
        for key, most in self.spare.items():
            if key in amounts and amounts[key] > most:
                self.scene.note(Excuse.THEIR_GUARANTEE)
                return False
        return True
