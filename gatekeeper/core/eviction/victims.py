"""The released pods that may be evicted, in the order in which they go, and what those that are leaving will free.

First go pods with no node; then members beyond a gang's minimum; then the lowest priority; then the
newest. Protected pods go after all others. A whole gang goes where the last of its members would.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from gatekeeper.core.model.lifecycle import PodState
from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import Devices, Pod, Protection
from gatekeeper.core.model.resources import APPLICATIONS, Key, Resources, add, summed
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.gangs.role import GangRole
from gatekeeper.core.workloads.member import Member

K = TypeVar("K")
V = TypeVar("V")

#: Counted beside the resources, none of which has this name.
_MEMBERS = ""
_FIELD = 48
#: A place packs the order into one integer. These are its three highest bits.
PROTECTED, _BOUND, NEEDED = (1 << 3 * _FIELD + shift for shift in (2, 1, 0))


@dataclass(slots=True, eq=False)
class Victim:
    """One pod, or a whole gang."""

    application: Application
    members: list[Member]
    whole: bool = False
    #: Whether it is only counted on to end, and the request could not have had it evicted.
    by_chance: bool = False
    #: Whether it is a gang that gives up a reservation too.
    has_reservation: bool = False

    def amounts(self) -> Resources:
        if len(self.members) == 1 and not self.members[0].pod.claims:
            return self.members[0].assignment
        devices = {each for member in self.members for each in member.devices}
        return summed((*(member.assignment for member in self.members), *({it.key: it.amount} for it in devices)))


class Entry(NamedTuple):
    """A gang's member has two: one as an extra, and one, with `NEEDED`, for the whole gang."""

    place: int
    member: Member
    application: Application


def released_at(pod: Pod) -> float:
    return pod.created if pod.admitted_at is None else pod.admitted_at


class Victims:
    def __init__(self) -> None:
        #: Of all queues with `when_borrowing`, and of each with `when_outranked`.
        self.borrowers: list[Entry] = []
        self.outrankable: dict[Account, list[Entry]] = {}
        #: How many pods of each priority the latter have.
        self.priorities: dict[Account, dict[int, int]] = {}
        self.terminating: dict[Member, Application] = {}
        #: The UIDs of those that were terminating when we began to lead. Until then, all count as such.
        self._inherited: set[str] | None = None
        #: Each indexed member's last place, and its priority and the lists that it is in.
        self.places: dict[Member, int] = {}
        self._filed: dict[Member, tuple[Account, int, bool, bool]] = {}

    def lead(self) -> None:
        self._inherited = {member.pod.uid for member in self.terminating}

    def partly_evicted(self) -> dict[Application, None]:
        """Gangs that are below their minimum, and whose eviction we or an earlier leader may have begun."""
        inherited = self._inherited
        return {
            home: None
            for member, home in self.terminating.items()
            if home.gang and not home.gang.at_minimum
            if member.state is PodState.EVICTING or inherited is None or member.pod.uid in inherited
        }

    def note(self, member: Member, application: Application | None) -> None:
        """A released member has come or changed, or with `None` has gone."""
        self.terminating.pop(member, None)
        if member in self.places:
            self._remove(member)
        if application is None:
            return
        pod, leaf = member.pod, application.account
        if pod.deleted_at is not None:
            self.terminating[member] = application
        borrows, outrankable = bool(leaf.queue.eviction.when_borrowing), bool(leaf.queue.eviction.when_outranked)
        if not (borrows or outrankable) or pod.protection is Protection.NEVER:
            return
        newness = ((1 << _FIELD) - 1 - max(int(released_at(pod)), 0) << _FIELD) + (1 << _FIELD) - 1 - member.arrival
        place = (
            PROTECTED * bool(pod.protection)
            | _BOUND * pod.bound
            | NEEDED
            | pod.priority + 2**31 << 2 * _FIELD
            | newness
        )
        self.places[member], self._filed[member] = place, (leaf, pod.priority, borrows, outrankable)
        if outrankable:
            add(self.priorities.setdefault(leaf, {}), {pod.priority: 1})
        for entries in self._lists(leaf, borrows, outrankable):
            insort(entries, Entry(place, member, application))
            if application.gang:
                insort(entries, Entry(place ^ NEEDED, member, application))

    def _remove(self, member: Member) -> None:
        place, (leaf, priority, borrows, outrankable) = self.places.pop(member), self._filed.pop(member)
        for entries in self._lists(leaf, borrows, outrankable):
            for each in (place, place ^ NEEDED):
                if (at := bisect_left(entries, (each,))) < len(entries) and entries[at].place == each:
                    del entries[at]
        if outrankable:
            add(self.priorities[leaf], {priority: -1})
            if not self.priorities[leaf]:
                del self.priorities[leaf], self.outrankable[leaf]

    def _lists(self, leaf: Account, borrows: bool, outrankable: bool) -> list[list[Entry]]:
        own = [self.outrankable.setdefault(leaf, [])] if outrankable else []
        return [self.borrowers, *own] if borrows else own


class _Counted(NamedTuple):
    application: Application
    amounts: Resources
    devices: list[Devices]
    #: Its role, if it still counts as running there.
    role: GangRole | None


class Leaving:
    """Charged pods that are counted on to end."""

    def __init__(self) -> None:
        self.members: dict[Member, _Counted] = {}
        self._amounts = defaultdict[Account, dict[Key, int]](dict)
        self._running = defaultdict[GangRole, dict[Key, int]](dict)

    def add(self, member: Member, application: Application) -> None:
        gang, pod = application.gang, member.pod
        role = gang.roles[pod.role] if gang and pod.deleted_at is None else None
        self.members[member] = _Counted(application, member.assignment, member.devices if pod.claims else [], role)
        self._count(member, 1)

    def remove(self, member: Member) -> None:
        self._count(member, -1)
        del self.members[member]

    def _count(self, member: Member, sign: int) -> None:
        application, amounts, devices, role = self.members[member]
        for level in application.account.path:
            _add_at(self._amounts, level, amounts, sign)
            if devices:
                add(level.devices_of_victims, dict.fromkeys(devices, sign))
        if role:
            _add_at(self._running, role, {**amounts, _MEMBERS: 1}, sign)

    def frees(self, level: Account, key: Key) -> int:
        """A shared claim comes free only if all its holders leave."""
        if key == APPLICATIONS:
            homes = Counter(counted.application for counted in self.members.values())
            return sum(ONE for home, n in homes.items() if n == len(home.charged) and level in home.account.path)
        amount = self._amounts[level].get(key, 0) if level in self._amounts else 0
        if level.devices_of_victims:
            amount += sum(it.amount for it in level.devices_of_victims if it.key == key and not level.keeps(it, None))
        return amount

    def is_extra(self, member: Member, application: Application) -> bool:
        """Whether its gang has its minimum without it, and without those that are leaving."""
        if application.gang is None:
            return True
        role, size = application.gang.roles[member.pod.role], member.demand
        going, is_running = self._running.get(role, {}), member.pod.deleted_at is None
        if role.running - going.get(_MEMBERS, 0) - is_running < role.count:
            return False
        left = ((key, role.in_use.get(key, 0) - going.get(key, 0) - is_running * size[key]) for key in size)
        return all(amount >= role.reserve.get(key, 0) for key, amount in left)


def _add_at(totals: defaultdict[K, dict[V, int]], key: K, amounts: Mapping[V, int], sign: int) -> None:
    add(totals[key], amounts, sign)
    if not totals[key]:
        del totals[key]
