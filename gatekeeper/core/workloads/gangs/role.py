"""The members of a gang that have one role, with that role's part of the minimum and its reservation.

Each role has a reservation of its own, so its extra members never take another role's. A gang that is declared by a
size or a reserve has a single role. When a released member ends, its place in the minimum is:

    it succeeded, or we evicted it             freed, and the minimum shrinks by that place
    lost, after it had seen its role complete  kept for its replacement for the timeout, on a clock of its own
                                               (freed if the gang does not `keeps_places`, as under YuniKorn)
    lost before that                           back in the reservation, whose latest clock it does not extend
    it was the gang's last released member     freed with all the rest, unless `Gang.outlasts_its_members`

A lost member's claim that other pods share stays in use for as long as the role has a reservation.
"""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field

from gatekeeper.core.model.lifecycle import Ending
from gatekeeper.core.model.records import Claim, Devices
from gatekeeper.core.model.resources import NOTHING, PODS, Key, Resources, Size, add, excess, least, raise_to, summed
from gatekeeper.core.quota.flavors import Candidates
from gatekeeper.core.quota.hold import Cause, Hold
from gatekeeper.core.workloads.member import Member, by_rank, total


@dataclass(slots=True)
class Alike:
    count: int = 0
    size: dict[Key, int] = field(default_factory=dict)


def device_kinds(size: Resources, claims: tuple[Claim, ...]) -> frozenset[str]:
    """The kinds of resource that tell a gang's members apart. Every node has CPUs and memory."""
    return frozenset(name for amounts in (size, *(it.devices for it in claims)) for name in amounts if is_device(name))


def is_device(resource: str) -> bool:
    return resource not in ("cpu", "memory", "ephemeral-storage", PODS) and not resource.startswith("limits.")


class GangRole:
    def __init__(self) -> None:
        #: The role's part of the minimum: `count` members, and at least the amounts in `reserve`.
        self.count = 0
        self.reserve: Resources = NOTHING
        #: Whether the members' shared claims are paid out of `reserve`, and not reserved for on top of it.
        self.reserve_has_claims = False
        self.form_again()

        #: Waiting members with nothing else in their way, in line order.
        self.waiting: list[Member] = []
        #: The first `chosen` waiting members go together. Their sums follow each arrival, so forming is linear.
        self.chosen = 0
        self.chosen_size: dict[Key, int] = {}
        self.chosen_unlimited: dict[Key, int] = {}
        #: The chosen members that have flavors or shared claims, by their candidates, claims and kinds of device.
        self.chosen_alike: dict[tuple[Candidates | None, tuple[Claim, ...], frozenset[str]], Alike] = {}
        #: What admission would add to the role's reservation.
        self.need: dict[Key, int] = {}

        self.used: dict[Key, int] = {}
        #: How many members hold each shared claim's devices. Each of `kept_claims` counts as one more member.
        self._devices: dict[Devices, int] = {}
        self.kept_claims: list[Devices] = []
        #: How many released members are not terminating, and the part of `used` that the terminating members have.
        self.running = 0
        self._terminating: dict[Key, int] = {}
        #: How many of the running members are seen without the gate, how many have a node, and what those are charged.
        self.ungated = self.bound = 0
        self.on_nodes: dict[Key, int] = {}
        #: The last released member's size and, by resource, the largest size of a released member with a revision.
        self.last_size: Size | None = None
        self.largest: dict[Key, int] = {}

    def form_again(self) -> None:
        """Drop the reservation, and all that is known of the last admission."""
        self.hold = Hold(Cause.GANG)
        #: The minimum as it was admitted, and what is left of the minimum after members have succeeded.
        self.first_minimum: Resources = NOTHING
        self.minimum: dict[Key, int] = {}
        #: How often the role has been complete. A member that was released at a lower count has seen it complete.
        self.completions, self._was_at_minimum = 0, False

    @property
    def reserved(self) -> Resources:
        return self.hold.amounts

    @property
    def in_use(self) -> Resources:
        """What the role's running members use: `used` without the terminating members."""
        return excess(self.used, self._terminating) if self._terminating else self.used

    @property
    def at_minimum(self) -> bool:
        if self.reserve and any(self.used.get(key, 0) >= amount for key, amount in self.reserve.items()):
            return True
        return self.running >= self.count and bool(self.count or not self.reserve)

    @property
    def lacking(self) -> int:
        """How many released members that the minimum needs have no node."""
        if self.count or not self.reserve:
            return max(min(self.ungated, self.count) - self.bound, 0)
        return (
            0 if any(self.on_nodes.get(key, 0) >= n for key, n in self.reserve.items()) else self.ungated - self.bound
        )

    # Waiting members.

    def add_waiting(self, member: Member) -> None:
        index = bisect_left(self.waiting, member.rank, key=by_rank)
        self.waiting.insert(index, member)
        if index < self.chosen:
            self._count_chosen(member, 1)
            self._count_chosen(self.waiting[self.chosen], -1)

    def remove_waiting(self, member: Member) -> None:
        index = 0 if self.waiting[0] is member else bisect_left(self.waiting, member.rank, key=by_rank)
        del self.waiting[index]
        if index < self.chosen:
            self._count_chosen(member, -1)
            self.chosen -= 1

    def choose(self, wanted: int, to_come: Resources = NOTHING) -> None:
        """Choose up to `wanted` waiting members and work out `need`, with `to_come` for each member that is lacking."""
        while self.chosen < min(wanted, len(self.waiting)):
            self._count_chosen(self.waiting[self.chosen], 1)
            self.chosen += 1
        while self.chosen > max(wanted, 0):
            self.chosen -= 1
            self._count_chosen(self.waiting[self.chosen], -1)
        need = dict(self.chosen_size)
        add(need, to_come, max(wanted - self.chosen, 0))
        raise_to(need, excess(self.reserve, self.used))
        self.need = excess(need, self.reserved)

    def _count_chosen(self, member: Member, sign: int) -> None:
        add(self.chosen_size, member.demand, sign)
        if member.candidates or member.pod.claims:
            key = member.candidates, member.pod.claims, device_kinds(member.demand, member.pod.claims)
            alike = self.chosen_alike.setdefault(key, Alike())
            alike.count += sign
            add(alike.size, member.demand, sign)
            if not alike.count:
                del self.chosen_alike[key]
        if member.pod.unlimited:
            add(self.chosen_unlimited, dict.fromkeys(member.pod.unlimited, 1), sign)

    def admit(self, released: Iterable[Member]) -> None:
        """Fix the role's minimum: what the role asks for, and what it already has for members up to its `count`."""
        if self.running > self.count > 0:
            minimum = dict(total(sorted((m for m in released if m.pod.deleted_at is None), key=by_rank)[: self.count]))
        else:
            minimum = dict(self.in_use if self.count else NOTHING)
            add(minimum, self.reserved)
            add(minimum, self.need)
        raise_to(minimum, self.reserve)
        self.first_minimum, self.minimum = minimum, dict(minimum)
        self.chosen, self.chosen_size, self.chosen_unlimited, self.chosen_alike = 0, {}, {}, {}
        self.largest = self.largest if self.running else {}

    # Released members.

    def count_released(self, member: Member, sign: int) -> None:
        if member.pod.deleted_at is None:
            self.running += sign
            self.last_size = member.demand
            self.ungated += sign * (not member.pod.gated)
            if member.pod.bound:
                self.bound += sign
                add(self.on_nodes, member.assignment, sign)
        else:
            add(self._terminating, member.assignment, sign)
        if member.pod.revision:
            raise_to(self.largest, member.demand)

    def new_devices(self, member: Member) -> list[Devices]:
        """The devices of a member's shared claims that no released member of the role holds."""
        return [each for each in member.devices if each not in self._devices]

    def size_of(self, member: Member, sign: int) -> Resources:
        """Count a member's claims in or out, and return its size, with each claim that no other member holds."""
        if not member.pod.claims:
            return member.assignment
        before = self._devices.keys() & (devices := member.devices)
        add(self._devices, dict.fromkeys(devices, sign))
        alone = (each for each in devices if (each in before) != (each in self._devices))
        return summed((member.assignment, *({each.key: each.amount} for each in alone)))

    def keep_claims(self, claims: Iterable[Devices]) -> list[Devices]:
        """Keep a lost member's claims charged until `drop_claims`, and return the claims that are newly kept.

        Pass only claims that another pod still holds. Some level pays for such a claim anyway, so returning its devices
        to the reservation would charge that level twice. A claim that another member of the role holds is not kept.
        """
        kept = [each for each in claims if self._devices[each] == 1]
        add(self._devices, dict.fromkeys(kept, 1))
        self.kept_claims += kept
        return kept

    def drop_claims(self) -> list[Devices]:
        """Stop keeping claims, and return the claims that were kept."""
        kept, self.kept_claims = self.kept_claims, []
        add(self._devices, dict.fromkeys(kept, -1))
        add(self.used, summed({each.key: each.amount} for each in kept if each not in self._devices), -1)
        return kept

    def charge(self, size: Resources, unreserved: Resources = NOTHING) -> None:
        """Count a size as used, and take it from the reservation, but for its `unreserved` part."""
        add(self.used, size)
        if self.reserved:
            self.hold.take(excess(size, unreserved) if unreserved else size)
            if unreserved:
                raise_to(self.minimum, summed((self.in_use, self.reserved)))

    def uncharge(self, member: Member, size: Resources, ending: Ending, lapses: float) -> None:
        add(self.used, size, -1)
        place = least(excess(excess(self.minimum, self.used), self.reserved), size)
        if ending is not Ending.LOST:
            add(self.minimum, place, -1)
        elif place:
            # A member whose release was refused never ran, however complete it made the gang look.
            saw_it_complete = member.completions_before < self.completions and not member.write_failure
            self.hold.keep(place, lapses if saw_it_complete else 0)

    def give(self, amounts: Resources, other: "GangRole") -> None:
        """Move part of this role's reservation, and of its minimum, to another role."""
        add(self.minimum, amounts := self.hold.take(amounts), -1)
        add(other.minimum, amounts)
        other.hold.keep(amounts, self.hold.latest)

    def drop_surplus(self) -> None:
        """Free the reservation of a role that lacks no member, whatever its minimum was thought to be."""
        self.hold.free(dict(self.reserved))
        self.minimum = least(self.minimum, self.in_use)

    def note_if_complete(self) -> None:
        """Count a completion if the role has all of its minimum in use, or has just become `at_minimum`. Staying
        `at_minimum` is not enough, since a single member may fill the smallest part of a reserve."""
        if self.running <= self.count:
            raise_to(self.minimum, self.in_use)
        was, self._was_at_minimum = self._was_at_minimum, self.at_minimum
        self.completions += (self._was_at_minimum and not was) or not excess(self.minimum, self.in_use)
