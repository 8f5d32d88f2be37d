"""A gang's members by role, and its way through the states of `lifecycle.GANG`."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable
from operator import attrgetter
from typing import NamedTuple, Self

from gatekeeper.core.model.lifecycle import GANG, Ending, GangEvent, GangState
from gatekeeper.core.model.records import Claim, Devices, GangSpec, Role
from gatekeeper.core.model.resources import (
    NOTHING,
    Key,
    Resources,
    add,
    excess,
    flavor_of,
    least,
    raise_to,
    resource_of,
    summed,
)
from gatekeeper.core.quota.flavors import Candidates
from gatekeeper.core.workloads.gangs.landing import Landing, digest_of
from gatekeeper.core.workloads.gangs.role import GangRole, device_kinds, is_device
from gatekeeper.core.workloads.member import Member, by_rank


class Group(NamedTuple):
    """Members that share a flavor: they request the same kinds of device, and have the same candidates."""

    kinds: frozenset[str]
    candidates: tuple[str, ...]


def group_of(size: Resources, claims: tuple[Claim, ...], candidates: Candidates) -> Group:
    return Group(device_kinds(size, claims), candidates.names)


class Terms(NamedTuple):
    """The minimum that some members declare. Where the members disagree, the largest value wins."""

    size: int
    reserve: Resources
    roles: dict[str, Role]
    floor: Resources

    @classmethod
    def of(cls, specs: Collection[GangSpec]) -> Self:
        reserve, floor = dict[Key, int](), dict[Key, int]()
        for spec in specs:
            raise_to(reserve, spec.reserve or NOTHING)
            raise_to(floor, spec.floor or NOTHING)
        roles = sorted((role for spec in specs for role in spec.roles), key=_count)
        return cls(max((spec.size for spec in specs), default=0), reserve, {role.name: role for role in roles}, floor)

    def at_most(self, other: Self) -> Self:
        roles = {
            name: min(role, other.roles[name], key=_count) for name, role in self.roles.items() if name in other.roles
        }
        return type(self)(
            min(self.size, other.size), least(self.reserve, other.reserve), roles, least(self.floor, other.floor)
        )


_count = attrgetter("count")
_NO_TERMS = Terms.of(())
_NO_FLAVORS = frozenset[str]()


class Gang:
    def __init__(self) -> None:
        self.state = GangState.FORMING
        #: How many members declare each spec.
        self.declared: dict[GangSpec, int] = {}
        self.roles: defaultdict[str, GangRole] = defaultdict(GangRole)
        #: The waiting members of every role, in line order, and when the latest was created.
        self.waiting: list[Member] = []
        self.last_arrival = 0.0
        self.placeholders = 0
        #: While the gang is `Reserved`: the deadline for its Job's first pod.
        self.pods_due = 0.0
        #: The waiting members with a claim whose devices are not known.
        self.missing_claims: dict[Member, None] = {}
        #: The flavors that the gang is charged in, once it is admitted.
        self.flavors = _NO_FLAVORS
        #: The flavor that each group was last given. A new leader goes by what the roles hold.
        self.given: dict[Group, str] = {}
        self.landing = Landing()
        #: The topology label that a member asks for, and the label that is in force. Empty: there is none.
        self.own_topology: str | None = None
        self.topology = ""
        #: The places that have just failed some gang, each with the digest of the pod that it failed.
        self.sold_out: Container[tuple[str, str]] = ()

        #: The terms that the gang asks for, which `minimum` works out, and the terms that it was admitted on.
        self.terms = self.admitted_terms = _NO_TERMS
        #: `size` is the `gang-size` less the members that have run. `missing` is how many of `size` do not exist.
        self.size = self.missing = 0
        self.timeout, self._keeps_places = 0.0, True
        #: The waiting members that came while the gang lacked no member.
        self._extras: set[Member] = set()
        #: Roles whose released members have changed since the last `settle`.
        self._changed: set[GangRole] = set()

    @property
    def is_admitted(self) -> bool:
        return self.state is not GangState.FORMING and self.state is not GangState.EVICTING

    @property
    def awaits_nodes(self) -> bool:
        """Whether members wait for a ProvisioningRequest, or for the node of the first member."""
        return self.landing.provision is not None or bool(self.topology and self.landing.zone is None)

    @property
    def _has_asked_for_nodes(self) -> bool:
        """Whether a request or a released member asks for the gang's nodes. Otherwise its reservation must lapse."""
        is_provisioned = self.landing.provision is not None or self.landing.booking or not self.topology
        return bool(is_provisioned) or any(role.running for role in self.roles.values())

    @property
    def lacking(self) -> int:
        """How many released members of the minimum have no node."""
        return sum(role.lacking for role in self.roles.values())

    def is_sold_out(self, place: str) -> bool:
        """Whether a flavor, or a `flavor/zone`, has just failed a pod like one of this gang's."""
        pods = (role.waiting[0].pod for role in self.roles.values() if role.waiting)
        sizes = (
            *((pod.demand, pod.constraints) for pod in pods),
            *((it.size, it.constraints) for it in self.terms.roles.values()),
        )
        return any((place, digest_of(size, constraints)) in self.sold_out for size, constraints in sizes if size)

    def advance(self, event: GangEvent) -> None:
        self.state = GANG[self.state][event]
        if not self.is_admitted:
            self.admitted_terms, self._extras, self.landing = _NO_TERMS, set(), Landing()
            self.given = {}
            for role in self.roles.values():
                role.form_again()

    def admit(self, released: Collection[Member], timeout: float) -> list[Member]:
        """Admit the gang on its present terms, and return the chosen members. The caller reserves roles' `need`."""
        chosen = [member for role in self.roles.values() for member in role.waiting[: role.chosen]]
        self.admitted_terms, self.timeout = self.terms, max(spec.timeout or timeout for spec in self.declared)
        self._keeps_places = all(spec.keeps_places for spec in self.declared)
        self._extras = set(self.waiting[len(chosen) :]) if self.size else set()
        for name, role in self.roles.items():
            role.admit(member for member in released if member.pod.role == name)
        self._changed.update(self.roles.values())
        self.advance(GangEvent.ADMITTED)
        return sorted(chosen, key=by_rank)

    # Members come and go.

    def add_waiting(self, member: Member) -> None:
        insort(self.waiting, member, key=by_rank)
        (role := self.roles[member.pod.role]).add_waiting(member)
        if member.pod.topology is not None:
            self.own_topology = member.pod.topology
        if member.pod.missing_claim:
            self.missing_claims[member] = None
        self.last_arrival = max(self.last_arrival, member.pod.created)
        if self.is_admitted and 0 < self.size <= role.running:
            self._extras.add(member)

    def remove_waiting(self, member: Member) -> None:
        first = self.waiting[0] is member
        del self.waiting[0 if first else bisect_left(self.waiting, member.rank, key=by_rank)]
        self.roles[member.pod.role].remove_waiting(member)
        self._extras.discard(member)
        self.missing_claims.pop(member, None)

    def count_released(self, member: Member, sign: int) -> None:
        if member.pod.placeholder:
            self.placeholders += sign
        else:
            (role := self.roles[member.pod.role]).count_released(member, sign)
            self._changed.add(role)
        if member.pod.topology is not None:
            self.own_topology = member.pod.topology

    def charge(self, members: Iterable[Member], is_paid: Callable[[Devices], bool]) -> None:
        """`is_paid` tells whether the queue is charged for a shared claim already. Such a claim was not reserved."""
        sizes, paid = defaultdict[GangRole, list[Resources]](list), defaultdict[GangRole, dict[Key, int]](dict)
        for member in members:
            role = self.roles[member.pod.role]
            for each in filter(is_paid, role.new_devices(member)) if member.pod.claims else ():
                add(paid[role], {each.key: each.amount})
            sizes[role].append(role.size_of(member, 1))
            member.completions_before = role.completions
        for role, parts in sizes.items():
            role.charge(summed(parts), NOTHING if role.reserve_has_claims else paid[role])

    def uncharge(self, member: Member, size: Resources, ending: Ending, now: float) -> None:
        role = self.roles[member.pod.role]
        replaced = self._keeps_places or not role.completions
        role.uncharge(member, size, ending if replaced else Ending.SUCCEEDED, now + self.timeout)

    def settle(self, now: float) -> float | None:
        """Note complete roles and free lapsed places, after members or time have changed. Returns the next lapse."""
        changed, self._changed = self._changed, set()
        if not self.is_admitted:
            return None
        for role in changed:
            role.note_if_complete()
        # A scheduler's placeholders stand for the reservation, so it lasts as long as they do.
        if self.placeholders or ((self.awaits_nodes or self.landing.awaited) and self._has_asked_for_nodes):
            return None
        lapses = [role.hold.lapse(now) for role in self.roles.values() if role.hold.amounts]
        return min(filter(None, lapses), default=None)

    def note_flavors(self, as_admitted: bool = False) -> bool:
        """Work out `flavors` again from what the roles use and reserve. Returns whether the flavors have changed."""
        roles = self.roles.values() if as_admitted or self.is_admitted else []
        before = self.flavors
        self.flavors = frozenset(flavor_of(key) for role in roles for key in (*role.used, *role.reserved)) - {""}
        return self.flavors != before

    def flavors_of(self, role: GangRole, group: Group) -> tuple[str, ...]:
        """The candidates that a member may take: those in which its like run or are reserved for, if there are any."""
        if (given := self.given.get(group)) in self.flavors and given:
            return (given,)
        for held in (role.reserved, role.used, summed(it.used for it in self.roles.values())):
            kinds = defaultdict[str, set[str]](set)
            for key in held:
                kinds[flavor_of(key)].update([resource_of(key)] * is_device(resource_of(key)))
            for fits in group.kinds.__eq__, group.kinds.issubset:
                if found := tuple(name for name in group.candidates if name in kinds and fits(frozenset(kinds[name]))):
                    return found
                # Another role's GPU nodes are no place for a member without GPUs.
                if not (held is role.reserved or held is role.used or group.kinds):
                    break
        return group.candidates

    # Its sums.

    @property
    def reserved(self) -> Resources:
        return summed(role.hold.amounts for role in self.roles.values() if role.hold.amounts)

    def need(self) -> Resources:
        """What admission would add to the gang's charge."""
        return summed(role.need for role in self.roles.values())

    def whole(self) -> Resources:
        """What the gang's running members and its reservation would come to after admission."""
        return summed(part for role in self.roles.values() for part in (role.in_use, role.reserved, role.need))

    @property
    def at_minimum(self) -> bool:
        return all(role.at_minimum for role in self.roles.values())

    @property
    def outlasts_its_members(self) -> bool:
        """Whether the gang stays admitted with no member released: for replacements, if it still holds quota for all of
        them, or for extras that are too few to form a gang again."""
        lacks = any(excess(role.first_minimum, summed((role.reserved, role.used))) for role in self.roles.values())
        return bool(self.reserved and not lacks) or 0 < len(self._extras) == len(self.waiting) < self.size
