"""The pods of one application, and the requests that its waiting pods make.

A request is a group of interchangeable waiting members. Only the first member is ever checked, so a Job of 10,000 pods
is one entry in its queue's line. While a gang forms, one request stands for all its members.
"""

import itertools
import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple, Self

from gatekeeper.core.model.lifecycle import Ending, GangEvent, GangState
from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import DRIVERS, BackOff, Claim, Devices, Mode, Pod, Principal, Workload
from gatekeeper.core.model.resources import APPLICATIONS, NOTHING, Key, Resources, add, excess, least, summed
from gatekeeper.core.quota.hold import PODS_COME_WITHIN, REPLACED_WITHIN, Cause, Hold
from gatekeeper.core.quota.ledger import Account, Change
from gatekeeper.core.workloads.gangs.gang import Gang
from gatekeeper.core.workloads.gangs.role import GangRole
from gatekeeper.core.workloads.member import Member, by_rank, joint_rank, total
from gatekeeper.core.workloads.serving import Rollout

_AN_APPLICATION = {APPLICATIONS: ONE}


@dataclass(slots=True, eq=False)
class Reclaim:
    """What is reserved for a request while pods are evicted for it, and the victims that have yet to end."""

    amounts: Resources
    #: The flavor of each of the request's parts. The request is owed in these, so it takes no others.
    flavors: tuple[str, ...]
    victims: dict[Member, "Application"]


class Request:
    __slots__ = ("application", "members", "reclaim")

    def __init__(self, application: "Application", members: list[Member]) -> None:
        self.application = application
        #: The waiting members, in line order. A request with no members is over.
        self.members = members
        self.reclaim: Reclaim | None = None

    @property
    def pod(self) -> Pod:
        return self.members[0].pod

    @property
    def rank(self) -> int:
        return joint_rank(self.members)

    @property
    def gang(self) -> Gang | None:
        """The gang, if this is a gang's request for its whole minimum."""
        return self.application.gang if self is self.application.gang_request else None

    @property
    def in_line(self) -> bool:
        """Whether the request stands in line: it has members and no obstacle, and no other request stands for it."""
        if not self.members or self.members[0].obstacle:
            return False
        return (self is self.application.gang_request) == self.application.forming

    @property
    def back_off(self) -> BackOff | None:
        back_offs = self.application.back_offs
        return back_offs.get(self.members[-1].pod.revision) if back_offs else None

    def as_asked(self) -> "Request":
        """The request that the rules check for these members: the gang's while their gang forms, or else this one."""
        whole = self.application.gang_request
        return whole if whole and whole.in_line and not self.members[0].obstacle else self

    @property
    def principals(self) -> tuple[Principal, ...]:
        """The principals whose limits bind the request."""
        return self.application.principals_of(self.members[0].pod)

    @property
    def role(self) -> GangRole | None:
        """The role whose reservation this request may draw on, if this is a gang member's own request."""
        gang = self.application.gang
        return gang.roles[self.pod.role] if gang and self is not self.application.gang_request else None

    def need(self) -> Resources:
        """What the request's release would add to its queue's charge, over all flavors and without shared claims."""
        if (gang := self.application.gang) is None:
            return self.members[0].assignment
        return excess(self.members[0].assignment, role.reserved) if (role := self.role) else gang.need()

    @property
    def claims(self) -> Collection[Claim]:
        if self is self.application.gang_request and (gang := self.gang):
            return {claim for role in gang.roles.values() for _, claims, _ in role.chosen_alike for claim in claims}
        return self.members[0].pod.claims

    def unlimited(self) -> Collection[Key]:
        if gang := self.gang:
            return [key for role in gang.roles.values() for key in role.chosen_unlimited]
        return self.pod.unlimited


@dataclass(slots=True)
class Effects(Change):
    """A change to the ledger, and the requests that the change has touched."""

    requests: dict[Request, None] = field(default_factory=dict)
    #: Whether something has changed that may help any request of the application.
    helps_all: bool = False
    #: Until when the place of a member that has left is kept. 0 if no place is kept.
    place_lapses: float = 0.0
    #: Whether the new charge comes on top of the kept place, and not out of it.
    adds_to_place: bool = False
    #: The parts of the charge that belong to other principals than the application's.
    of_others: tuple[tuple[tuple[Principal, ...], Change], ...] = ()
    #: When time alone next changes the application.
    deadline: float | None = None

    def count_claims(self, claims: list[Devices], sign: int) -> None:
        self.devices = self.devices or {}
        add(self.devices, dict.fromkeys(claims, sign))

    def wake_at(self, when: float | None) -> None:
        if when is not None:
            self.deadline = min(when, self.deadline or when)


class Standing(NamedTuple):
    """What the rules read of an application as a whole."""

    forming: bool = False
    running: bool = False
    needs_more_to_finish: bool = False

    def may_free_requests_of(self, before: Self) -> bool:
        gains = self.needs_more_to_finish > before.needs_more_to_finish
        return gains or self.running != before.running or self.forming != before.forming


# There are only eight, so applications share them.
_standing = cache(Standing)


class Application:
    __slots__ = (
        *("_reserved", "_standing", "account", "back_offs", "charged", "for_evictions", "gang", "gang_request"),
        *("key", "name", "named", "place", "principals", "requests", "rollout", "unreleasable"),
        *("_user", "_user_since", "_users_pods", "_workers", "had_victims", "victims", "is_closed", "surges_from"),
    )

    def __init__(self, account: Account, key: Hashable, pod: Pod) -> None:
        self.account, self.key, self.name, self.named = account, key, pod.application, pod.named
        #: The earliest released pod's user and group, that pod's release time, and how many charged pods the user has.
        self._user, self._user_since, self._users_pods = _identity(pod.user, pod.group), math.inf, 0
        #: How many of the charged pods are not drivers.
        self._workers = 0
        #: The principals that the ledger charges for the application.
        self.principals: tuple[Principal, ...] = ()
        self.rollout: Rollout | None = None
        #: When the rollout may surge again after an eviction, or 0. The replacement would else take back what was freed
        #: for a resumed Job, whose pods have yet to come.
        self.surges_from = 0.0
        self.back_offs: dict[str, BackOff] | None = None
        #: Its members that are being evicted as part of a whole gang or Job, and whether any member ever was evicted.
        self.victims, self.had_victims = 0, False
        #: Whether the application has ended and given its account back, which must happen only once.
        self.is_closed = False
        #: The holds besides the gang's: for a replacement pod, and for the sum of the requests' reclaims.
        self.place: Hold | None = None
        self.for_evictions: Hold | None = None
        self.requests: dict[Hashable, Request] = {}
        self.charged: dict[Member, None] = {}
        #: How many waiting members' releases the API server is known to refuse.
        self.unreleasable = 0
        self.gang: Gang | None = None
        self.gang_request: Request | None = None
        #: The sum of the holds, and the standing, as of the last `settle`.
        self._reserved: Resources = NOTHING
        self._standing = _standing()

    @property
    def asks_as_one(self) -> bool:
        return self.gang is not None and self.gang.state not in (GangState.ADMITTED, GangState.RESERVED)

    @property
    def forming(self) -> bool:
        """Whether one request stands for all the members. A queue that only observes applies no gang rules."""
        return self.asks_as_one and self.account.queue.mode is not Mode.OBSERVE

    @property
    def needs_more_to_finish(self) -> bool:
        """Whether a named application runs, but only as one pod, such as a driver, or as a gang below its minimum."""
        if not (self.named and self.charged):
            return False
        gang = self.gang
        return len(self.charged) == 1 or bool(gang and gang.is_admitted and not gang.at_minimum)

    @property
    def has_slot(self) -> bool:
        """Whether the application counts among `maxApplications`: by a charged pod, or by its gang's reservation.

        A resumed Job's slot is not counted here. It is part of the place that is kept for the Job's pods.
        """
        gang = self.gang
        is_admitted = gang is not None and gang.is_admitted and gang.state is not GangState.RESERVED
        return bool(self.charged or (gang and is_admitted and any(role.reserved for role in gang.roles.values())))

    @property
    def is_over(self) -> bool:
        return not (self.charged or self.requests or self._reserved)

    def back_of_line(self, pod: Pod) -> int:
        """The earliest time that a waiting pod's age counts from: when a run limit last stopped its application."""
        backoff = self.back_offs.get(pod.revision) if self.back_offs else None
        return int(backoff.began) + 1 if backoff and backoff.requeues else 0

    def rightful_principals(self) -> tuple[Principal, ...]:
        """The principals that the ledger should charge for the application. Empty if the queue has no use for any."""
        queue, is_lone = self.account.queue, bool(self.charged) and not self._workers
        if not (is_lone or queue.counts_users):
            return ()
        if self.charged and (not self._users_pods or self._user_since == -math.inf):
            first = min((member.pod for member in self.charged), key=_released_at)
            self._user, self._user_since = _identity(first.user, first.group), _released_at(first)
            self._users_pods = sum((member.pod.user, member.pod.group) == self._user for member in self.charged)
        return _principals(*self._user, queue.limits_users, bool(queue.half_life), is_lone)

    def principals_of(self, pod: Pod) -> tuple[Principal, ...]:
        """The principals whose limits bind a pod's release."""
        queue = self.account.queue
        if not (pod.driver or queue.counts_users):
            return ()
        has_begun = self.charged or (self.gang and self.gang.is_admitted)
        user, group = self._user if has_begun and self._pays_for(pod) else (pod.user, pod.group)
        return _principals(user, group, queue.limits_users, bool(queue.half_life), pod.driver and not self._workers)

    def _pays_for(self, pod: Pod) -> bool:
        """Whether a pod counts for the application's user, as an executor does for its driver's, and not its own."""
        return self.named or pod.driver or pod.gang is not None

    def whole_charge(self, of_its_principals: bool = False) -> Change:
        """The application's whole charge. `of_its_principals` leaves out members that count for their own users."""
        members = [member for member in self.charged if not of_its_principals or member.principals is None]
        parts = [*(member.assignment for member in members), self._reserved]
        whole = Change(summed([*parts, _AN_APPLICATION] if self.charged else parts))
        kept = (role.kept_claims for role in (self.gang.roles.values() if self.gang else ()))
        whole.devices = Counter(itertools.chain(*(member.devices for member in members), *kept))
        return whole

    def touch_all(self, effects: Effects) -> None:
        effects.requests.update(dict.fromkeys(self.requests.values()))
        if self.gang_request:
            effects.requests[self.gang_request] = None

    def set_reclaim(self, request: Request, reclaim: Reclaim | None, effects: Effects) -> None:
        """Hold what a request needs while pods are evicted for it. `None` frees the hold."""
        if reclaim or request.reclaim:
            hold = self.for_evictions or Hold(Cause.EVICTION)
            add(change := dict(effects.for_evictions), hold.amounts, -1)
            hold.free(request.reclaim.amounts if request.reclaim else NOTHING)
            hold.keep(reclaim.amounts if reclaim else NOTHING)
            add(change, hold.amounts)
            self.for_evictions, effects.for_evictions = hold if hold.amounts else None, change
        request.reclaim, effects.requests[request] = reclaim, None

    def _charge_holds(self, effects: Effects) -> None:
        holds = self.place, self.for_evictions, *(role.hold for role in (self.gang.roles.values() if self.gang else ()))
        reserved = summed(hold.amounts for hold in holds if hold)
        if self.has_slot and not self.charged:
            add(reserved, _AN_APPLICATION)
        if reserved != self._reserved:
            add(change := dict(reserved), self._reserved, -1)
            add(effects.charged, change)
            add(change, effects.reserved)
            effects.reserved, self._reserved = change, reserved or NOTHING

    def _keep_place(self, effects: Effects, now: float) -> None:
        """Offset a change in the charge: keep what a lost replica frees as a place for the next released pod."""
        add(change := dict(effects.charged), effects.for_evictions, -1)
        for each, more in (effects.devices or {}).items():
            holders = self.account.devices.get((None, each), 0)
            add(change, {each.key: each.amount}, bool(holders + more) - bool(holders))
        place = self.place or Hold(Cause.REPLACEMENT)
        if effects.place_lapses:
            place.keep({key: -amount for key, amount in change.items() if amount < 0}, effects.place_lapses)
        # An application has one slot, however much is added to its place.
        place.take(least(excess(change, {}), _AN_APPLICATION) if effects.adds_to_place else excess(change, {}))
        effects.wake_at(lapses := place.lapse(now))
        self.place = place if lapses else None
        effects.helps_all |= self.account.queue.offer is not None

    def settle(self, effects: Effects, now: float) -> None:
        """Add the change in the holds to `effects`, and touch every request if some change may have helped them."""
        if self.gang or self._reserved or self.for_evictions:
            self._drop_kept_claims(effects)
            self._charge_holds(effects)
        if self.place or effects.place_lapses:
            self._keep_place(effects, now)
            self._charge_holds(effects)
        if self.gang and (self.account.queue.offer or self.gang.flavors):
            effects.helps_all |= self.gang.note_flavors()
        if self.surges_from > now:
            effects.wake_at(self.surges_from)
        elif self.surges_from:
            self.surges_from, effects.helps_all = 0.0, True
        before, standing = self._standing, _standing(self.forming, bool(self.charged), self.needs_more_to_finish)
        self._standing = standing
        if effects.helps_all or (standing is not before and standing.may_free_requests_of(before)):
            effects.requests.update(dict.fromkeys(self.requests.values()))
        if self.gang_request and (standing.forming or before.forming):
            effects.requests[self.gang_request] = None

    def join(self, member: Member, effects: Effects) -> None:
        if self.rollout is None and member.pod.deployment:
            self.rollout = Rollout()
        self._declare(member, 1)
        if member.waits:
            self.enqueue(member, effects)
        else:
            self.charge([member], effects)

    def leave(self, member: Member, ending: Ending, now: float, effects: Effects) -> None:
        if member.waits:
            self.dequeue([member], effects)
        else:
            self.uncharge([member], ending, now, effects)
            if self.gang and ending is Ending.SUCCEEDED and member.pod.started:
                self.gang.landing.progress_at = now
            if ending is Ending.EVICTED and self.rollout is not None:
                self.surges_from = now + PODS_COME_WITHIN
            if ending is Ending.LOST and member.pod.serving and member.pod.admitted_at is not None:
                effects.place_lapses, effects.helps_all = now + REPLACED_WITHIN, True
            elif ending is Ending.LOST and isinstance(member.pod, Workload):
                effects.place_lapses, effects.helps_all = now + PODS_COME_WITHIN, True
                if self.gang and self.gang.state is GangState.ADMITTED and not self.charged:
                    self.gang.advance(GangEvent.RESUMED)
                    self.gang.pods_due = effects.place_lapses
        self._declare(member, -1)

    def _declare(self, member: Member, sign: int) -> None:
        if spec := member.declares:
            add((self.gang or self._form_gang()).declared, {spec: sign})

    def _form_gang(self) -> Gang:
        gang = self.gang = Gang()
        self.gang_request = Request(self, gang.waiting)
        waiting = (member for request in self.requests.values() for member in request.members)
        for member in sorted((member for member in waiting if not member.obstacle), key=by_rank):
            gang.add_waiting(member)
        for member in self.charged:
            gang.count_released(member, 1)
        gang.charge(self.charged, self.account.holds)
        return gang

    def disband(self, effects: Effects) -> None:
        assert self.gang_request is not None
        self._drop_kept_claims(effects)
        self.set_reclaim(self.gang_request, None, effects)
        self.gang_request.members, effects.requests[self.gang_request] = [], None
        self.gang = self.gang_request = None

    def enqueue(self, member: Member, effects: Effects) -> None:
        if (request := self.requests.get(kind := member.kind)) is None:
            request = self.requests[kind] = Request(self, [])
        insort(request.members, member, key=by_rank)
        if request.members[0] is member:
            effects.requests[request] = None
        if self.gang and not member.obstacle:
            self.gang.add_waiting(member)
        self.unreleasable += member.pod.unreleasable
        effects.waiting += 1
        effects.waiting_jobs += type(member.pod) is Workload
        add(effects.demand, member.demand)

    # The next three take a whole gang at once, and do their sums once.

    def dequeue(self, members: list[Member], effects: Effects) -> None:
        for member in members:
            request = self.requests[kind := member.kind]
            if request.members[0] is member:
                del request.members[0]
                effects.requests[request] = None
            else:
                del request.members[bisect_left(request.members, member.rank, key=by_rank)]
            if not request.members:
                del self.requests[kind]
            if member.makes_room:
                member.makes_room = False
                self.set_reclaim(request, None, effects)
            if self.gang and not member.obstacle:
                self.gang.remove_waiting(member)
            self.unreleasable -= member.pod.unreleasable
            effects.waiting_jobs -= type(member.pod) is Workload
        effects.waiting -= len(members)
        add(effects.demand, total(members), -1)

    def charge(self, members: list[Member], effects: Effects) -> None:
        if not self.charged:
            add(effects.charged, _AN_APPLICATION)
        for member in members:
            self.charged[member] = None
            self._count(member, 1, effects)
            if self.place:
                effects.adds_to_place = member.adds_to_place
        add(effects.charged, total(members))
        if self.gang:
            self.gang.charge(members, self.account.holds)

    def uncharge(self, members: list[Member], ending: Ending, now: float, effects: Effects) -> None:
        for member in members:
            del self.charged[member]
            self._count(member, -1, effects)
        if not self.charged:
            add(effects.charged, _AN_APPLICATION, -1)
        add(effects.charged, total(members), -1)
        if self.gang:
            for member in members:
                role = self.gang.roles[member.pod.role]
                if ending is Ending.LOST and member.pod.claims:
                    effects.count_claims(role.keep_claims(self._held_elsewhere(member, effects)), 1)
                self.gang.uncharge(member, role.size_of(member, -1), ending, now)
            effects.helps_all |= ending is Ending.LOST and bool(self.gang.reserved)

    def _held_elsewhere(self, member: Member, effects: Effects) -> list[Devices]:
        """The devices of a member's claims that some level still pays for, once `effects` are posted."""
        holders, change = self.account.path[-1].devices, effects.devices or {}
        return [each for each in member.devices if holders.get((None, each), 0) + change.get(each, 0) > 0]

    def _drop_kept_claims(self, effects: Effects) -> None:
        for role in self.gang.roles.values() if self.gang else ():
            if role.kept_claims and not role.reserved:
                effects.count_claims(role.drop_claims(), -1)

    def update(self, member: Member, pod: Pod, flavors: tuple[str, ...], now: float, effects: Effects) -> None:
        """Charge a member by its new record and flavors. Its application and its role must not have changed."""
        # First, since a gang that this makes counts the members that it finds.
        if pod.gang and not pod.bypassed and not self.gang:
            self._form_gang()
        before, role = member.assignment, self.gang.roles[pod.role] if self.gang else None
        had = role.size_of(member, -1) if role else before
        self._count(member, -1, effects)
        self._declare(member, -1)
        member.pod = pod
        member.assign(flavors)
        self._declare(member, 1)
        self._count(member, 1, effects)
        if member.assignment != before:
            add(effects.charged, before, -1)
            add(effects.charged, member.assignment)
        if self.gang and role and (has := role.size_of(member, 1)) != had:
            self.gang.uncharge(member, excess(had, has), Ending.SUCCEEDED, now)
            role.charge(excess(has, had))

    def _count(self, member: Member, sign: int, effects: Effects) -> None:
        effects.admitted += sign
        self._count_for_user(member, sign, effects)
        if member.pod.bypassed:
            effects.bypassed += sign
        if member.pod.claims:
            effects.count_claims(member.devices, sign)
        if self.rollout is not None and member.pod.deployment:
            self.rollout.count(member, sign)
            effects.helps_all |= self.account.queue.surges
        if self.gang:
            self.gang.count_released(member, sign)

    def _count_for_user(self, member: Member, sign: int, effects: Effects) -> None:
        pod = member.pod
        self._workers += 0 if pod.driver else sign
        if (pod.user, pod.group) == self._user:
            self._user_since = min(self._user_since if self._users_pods else math.inf, _released_at(pod))
            self._users_pods += sign
        elif _released_at(pod) < self._user_since:
            self._user_since = -math.inf
        if sign > 0:
            member.principals = None if self._pays_for(pod) else self.principals_of(pod)
        if member.principals is not None and member.principals != self.principals:
            own = Change({key: sign * amount for key, amount in member.assignment.items()})
            own.devices = dict.fromkeys(member.devices, sign)
            effects.of_others += ((member.principals, own),)


def _released_at(pod: Pod) -> float:
    return math.inf if pod.gated else pod.admitted_at or pod.created


@lru_cache(1024)
def _identity(user: str, group: str) -> tuple[str, str]:
    """One shared tuple for all applications that have this user and group."""
    return user, group


@lru_cache(1024)
def _principals(user: str, group: str, limited: bool, takes_turns: bool, is_lone: bool) -> tuple[Principal, ...]:
    """The principals that a pod counts for. Where users take turns, all pods with no user take one turn together."""
    applies = {
        Principal("user", user): takes_turns or (limited and user),
        Principal("group", group): (takes_turns or limited) and group,
        DRIVERS._replace(name=user): is_lone and limited,
        DRIVERS: is_lone,
    }
    return tuple(principal for principal, does in applies.items() if does)
