"""Follows each gang from its admission until its minimum has nodes. The engine uses this package only here.

A change only marks its gang for a review, and the engine does all reviews before it releases anything.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gatekeeper.core.eviction.evictions import Evictions
from gatekeeper.core.landing import letting_go, zones
from gatekeeper.core.landing.idle import Idle
from gatekeeper.core.landing.letting_go import LettingGo
from gatekeeper.core.landing.provisions import Provisions
from gatekeeper.core.model.agenda import Agenda
from gatekeeper.core.model.records import Flavor, Mode, Name, Pod, Provisioned, Supply, Workload
from gatekeeper.core.model.selectors import Requirement, Term
from gatekeeper.core.model.timers import Timers
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.workloads import charges, shapes
from gatekeeper.core.workloads.application import Application, Request
from gatekeeper.core.workloads.gangs.gang import Gang
from gatekeeper.core.workloads.member import Member

#: A member that was made this long after its gang's first release is taken for a replacement, where nothing else tells.
_REPLACEMENT_AFTER = 120.0


class Unplaced(NamedTuple):
    """A gang that has released members with no node, and cannot do without them."""

    queue: str
    #: Those members, and since when the first of them is released.
    lacking: list[Pod]
    since: float
    #: How many members have nodes, and how many must.
    placed: int
    needed: int
    #: The seconds without progress after which the gang lets go. `None` if it never does.
    timeout: float | None
    has_landed: bool
    supply: Supply
    #: The members that have nodes.
    bound: list[Pod]


class Landings:
    def __init__(self, roster: Roster, evictions: Evictions) -> None:
        self._roster, self._evictions = roster, evictions
        self.provisions, self.idle = Provisions(roster), Idle()
        evictions.deadlines.policies = *evictions.deadlines.policies, LettingGo(roster, evictions.victims)
        self.timers: Timers[Application] = Timers()
        self.agenda = Agenda(self.timers, self._review)
        self._to_review: dict[Application, None] = self.agenda.chore(self._review)
        roster.on_gang = self._to_review.setdefault
        #: The gangs that lack nodes, and the gangs with a topology that have yet to land.
        self._unplaced: dict[Application, None] = {}
        self._zoned: dict[Application, Gang] = {}

    def step(self, now: float) -> bool:
        """Do one step of work. Returns False if there was none."""
        if queue := self._roster.back_offs.timers.pop_due(now):
            self._roster.age_back_offs(queue, now)
        return bool(queue) or self.agenda.step(now)

    # What the cluster holds.

    def nodes_changed(self) -> None:
        self._to_review.update({it: None for it, gang in self._zoned.items() if gang.landing.zone is None})

    def observe_supply(self, uid: str, supply: Supply, now: float) -> None:
        if (application := self._roster.homes.get(uid)) and application.gang:
            landing = application.gang.landing
            landing.starting_at = now if supply.starting else landing.starting_at
            is_news, landing.supply = supply.refused > landing.supply.refused, supply
            for member in application.charged if is_news else ():
                if not member.pod.gated:
                    self._evictions.deadlines.note(member, application)

    def observe_provision(self, name: Name, state: Provisioned | None) -> None:
        self.provisions.states.pop(name, None)
        self.provisions.states.update({name: state} if state else {})
        self._to_review.update({self.provisions.of[name]: None} if name in self.provisions.of else {})

    def permit_provisioning(self, permitted: bool) -> None:
        self.provisions.permitted = permitted
        self._to_review.update(dict.fromkeys(self.provisions.of.values()))

    # Releases.

    def admitting(self, request: Request, choice: charges.Choice, now: float) -> None:
        """Call just before a gang's admission. The gang may then have to await its nodes."""
        application, gang, offer = request.application, request.gang, request.application.account.queue.offer
        flavors = tuple(names[0] for _, names in choice)
        provisions = bool(offer and offer.steers and any(offer.flavors[name].provisioning for name in flavors))
        provisions &= self._roster.gang_states.expects_nodes
        if gang and (gang.topology or provisions):
            gang.landing.shapes = gang.landing.shapes or tuple(shapes.of(request, choice))
            if provisions:
                self.provisions.ask(application, gang, now)

    def steer(
        self, application: Application, members: list[Member], flavors: dict[str, tuple[Flavor, ...]], now: float
    ) -> Mapping[str, tuple[str, str]]:
        """Narrow the `flavors` of members that are being released to their gang's zone and its provisioned nodes.

        Returns what each member consumes. Only the minimum does, since no node is ever bought for a pod that consumes.
        """
        gang, consumes = application.gang, dict[str, tuple[str, str]]()
        if gang is None or not (gang.topology or gang.landing.booking) or isinstance(members[0].pod, Workload):
            return consumes
        landing, zone = gang.landing, self._zone_term(application, gang, members[0], now)
        state = self.provisions.states.get((members[0].pod.namespace, landing.booking))
        for member in members:
            term, role = zone, gang.roles[member.pod.role]
            is_extra = 0 < role.count <= role.running - len(members)
            if state and landing.booked_flavor in member.flavors and not is_extra:
                term, consumes[member.pod.uid] = term + state.nodes, (landing.booking, state.class_name)
            if term:
                given = flavors.get(member.pod.uid) or (Flavor("", ()),)
                flavors[member.pod.uid] = tuple(it._replace(nodes=it.nodes + term) for it in given)
        return consumes

    def _zone_term(self, application: Application, gang: Gang, first: Member, now: float) -> Term:
        if not gang.topology or gang.landing.zone == "":
            return ()
        if not (zone := gang.landing.zone):
            term = zones.for_the_first(self._roster, application, gang, first.pod, "".join(first.flavors[:1]), now)
            others = [it.landing for it in self._zoned.values() if it is not gang]
            if gang.landing.booking or not (
                zone := zones.with_room(gang, term, self._roster.nodes, self._evictions.victims, others)
            ):
                return term
        return (Requirement(gang.topology, "In", (zone,)),)

    # Reviews.

    def _review(self, application: Application, now: float) -> None:
        gang = None if application.is_over else application.gang
        self._unplaced.pop(application, None)
        self._zoned.pop(application, None)
        self.timers.cancel(application)
        if gang and gang.is_admitted and (gang.awaits_nodes or gang.topology or gang.landing.awaited):
            self._follow_waits(application, gang, now)
        if gang:
            self._follow_nodes(application, gang, now)
        else:
            self.provisions.forget(application)
        self.idle.set(application, gang if application in self._unplaced else None, now)

    def _follow_waits(self, application: Application, gang: Gang, now: float) -> None:
        """Follow the request and the zone that members wait for, and have the members asked again if either changes."""
        landing = gang.landing
        before = landing.provision, landing.answer, landing.zone, landing.first
        if landing.provision:
            self.timers.set(application, self.provisions.follow(application, gang, now))
        if gang.topology and gang.landing is landing:
            self._evictions.needs_room = True
            landing.zone = zones.of_gang(application, gang, self._roster.nodes)
            landing.first = None if landing.zone is not None else (len(gang.waiting), len(application.charged))
            self._zoned.update({} if landing.has_landed and landing.zone is not None else {application: gang})
        ended, landing.awaited = landing.awaited and not gang.awaits_nodes, gang.awaits_nodes
        for role in gang.roles.values() if ended else ():
            role.hold.renew(now + gang.timeout)
        if ended or before != (landing.provision, landing.answer, landing.zone, landing.first):
            self._roster.review(application, now)

    def _follow_nodes(self, application: Application, gang: Gang, now: float) -> None:
        landing, roles = gang.landing, gang.roles.values()
        released, bound = sum(role.ungated for role in roles), sum(role.bound for role in roles)
        if not any(role.running for role in roles):
            # Terminating members keep the gang admitted, but the members that follow them are a new attempt.
            landing.has_landed, landing.most_released, landing.most_bound, landing.progress_at = False, 0, 0, 0.0
            landing.whole_roles = ()
        if landing.is_adopted is None and released:
            landing.is_adopted = bound > 0
            self._adopt_booking(application, gang)
        if bound > landing.most_bound or (released > landing.most_released and landing.progress_at):
            landing.progress_at = now
        elif released and not landing.progress_at:
            landing.progress_at = max(member.pod.admitted_at or 0 for member in application.charged) or now
        landing.most_released, landing.most_bound = max(landing.most_released, released), max(landing.most_bound, bound)
        if gang.lacking:
            self._unplaced[application] = None
            # A role whose pods are in no queue never shows, so a gang may run without having been seen whole.
            was_whole = all(name in landing.whole_roles for name, role in gang.roles.items() if role.lacking)
            is_in_doubt = landing.is_adopted or was_whole or not any(role.count for role in roles)
            if bound and not landing.has_landed and is_in_doubt:
                landing.has_landed = _lacks_only_replacements(application)
        elif released:
            landing.supply = Supply()
            landing.whole_roles = {*landing.whole_roles, *(n for n, it in gang.roles.items() if it.bound >= it.count)}
            landing.has_landed |= gang.at_minimum and all(role.bound >= role.count for role in roles) and bound > 0
        if landing.has_landed:
            landing.booking, landing.promised, landing.shapes, landing.whole_roles = "", {}, (), ()

    def _adopt_booking(self, application: Application, gang: Gang) -> None:
        """An earlier leader may have released only some of the members that were to consume a request."""
        if member := next((it for it in application.charged if it.pod.consumes), None):
            gang.landing.booking, gang.landing.booked_flavor = member.pod.consumes, "".join(member.flavors[:1])
            self.provisions.of[member.pod.namespace, member.pod.consumes] = application

    # Questions.

    def unplaced(self) -> Iterator[Unplaced]:
        for application in list(self._unplaced):
            if (gang := application.gang) and not application.victims and (members := _lacking(application, gang)):
                queue, landing = application.account.queue, gang.landing
                placed = sum(
                    min(role.bound, role.count or role.bound * bool(role.reserve)) for role in gang.roles.values()
                )
                needed = max(sum(role.count for role in gang.roles.values()), placed + gang.lacking)
                since = min(it.pod.admitted_at or it.pod.created for it in members)
                lets_go = letting_go.applies(members[0], application) and queue.mode is not Mode.OBSERVE
                timeout, pods = queue.gang_timeout if lets_go else None, [it.pod for it in members]
                bound = [it.pod for it in application.charged if it.pod.bound]
                yield Unplaced(
                    queue.name, pods, since, placed, needed, timeout, landing.has_landed, landing.supply, bound
                )


def _lacking(application: Application, gang: Gang) -> list[Member]:
    live = (it for it in application.charged if not (it.pod.bound or it.pod.gated or it.pod.deleted_at))
    return [it for it in live if not it.pod.placeholder and gang.roles[it.pod.role].lacking]


def _lacks_only_replacements(application: Application) -> bool:
    """Whether a gang has run, as far as its pods show: each member with no node is much younger than the gang."""
    assert application.gang is not None
    running = (it.pod for it in application.charged if it.pod.started and it.pod.deleted_at is None)
    starts = [pod.admitted_at or pod.created for pod in running]
    since = min(starts, default=math.inf) + _REPLACEMENT_AFTER
    return all(it.pod.created > since for it in _lacking(application, application.gang))
