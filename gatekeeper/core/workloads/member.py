"""A pod as the engine keeps it: its record, its state, its place in line and what it is charged."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable
from operator import attrgetter
from typing import NamedTuple

from gatekeeper.core.model.lifecycle import POD, PodEvent, PodState
from gatekeeper.core.model.records import Claim, GangSpec, Pod, Principal, Release, Verdict
from gatekeeper.core.model.resources import NOTHING, Key, Resources, Size, in_flavors, key, summed
from gatekeeper.core.quota.flavors import Candidates

# A rank packs priority, age and arrival into one integer, which compares faster than a tuple. The lowest goes first.
# Between priority and age it leaves room for its user's turn.
_FIELD, _TURN = 48, 64
_BELOW_PRIORITY = (1 << 2 * _FIELD + _TURN) - 1

by_rank = attrgetter("rank")


class Share(NamedTuple):
    """A shared claim's devices under one key."""

    claim: str
    key: Key
    amount: int


class Member:
    __slots__ = (
        *("assignment", "candidates", "claimant", "completions_before", "flavors", "had_leaf"),
        *("newer", "pod", "principals", "rank", "release", "state", "write_failure"),
    )

    def __init__(self, pod: Pod, arrival: int) -> None:
        self.pod = pod
        self.rank = (2**31 - pod.priority) << 2 * _FIELD + _TURN | int(pod.created) << _FIELD | arrival
        self.state = PodState.WAITING
        #: While it waits: the flavors that it may take, and whether its queue has been a leaf in that time.
        self.candidates: Candidates | None = None
        self.had_leaf = False
        #: Whether pods are being evicted for it, which makes it a request by itself.
        self.claimant = False
        #: The flavors that it is charged in, and what it is charged by the ledger's keys, shared claims apart.
        self.flavors: tuple[str, ...] = ()
        self.assignment = self.demand
        #: While it is charged: whom the ledger charges, or `None` for its application's principals.
        self.principals: tuple[Principal, ...] | None = None
        #: How often its role had been complete when it was released.
        self.completions_before = 0
        #: While it is assumed: the decision.
        self.release: Release | None = None
        #: What the pod has become while its release is under way.
        self.newer: Pod | None = None
        #: Why its last release failed, until that is tried again.
        self.write_failure: Verdict | None = None
        if not pod.gated:
            self.advance(PodEvent.SEEN_UNGATED)

    def assign(self, flavors: tuple[str, ...]) -> None:
        self.flavors, self.assignment = flavors, in_flavors(self.demand, ("", *flavors)) if flavors else self.demand

    def advance(self, event: PodEvent) -> None:
        self.state, self.release = POD[self.state][event], None

    @property
    def arrival(self) -> int:
        return self.rank % (1 << _FIELD)

    @property
    def age(self) -> int:
        """Its rank without its priority."""
        return self.rank & _BELOW_PRIORITY

    @property
    def declares(self) -> GangSpec | None:
        """A pod that never passed the gate reserves nothing."""
        return self.pod.gang if self.pod.gang and not self.pod.bypassed else None

    @property
    def waits(self) -> bool:
        return self.state is PodState.WAITING

    @property
    def demand(self) -> Size:
        return NOTHING if self.pod.placeholder else self.pod.demand

    @property
    def shares(self) -> list[Share]:
        return shares(self.pod.claims, ("", *self.flavors))

    @property
    def obstacle(self) -> Verdict | None:
        return self.pod.obstacle or self.write_failure

    @property
    def kind(self) -> Hashable:
        """Equal for the members of one application that are interchangeable."""
        pod = self.pod
        if self.claimant or not pod.application:
            return self
        terms = pod.priority, pod.namespace, pod.default_queue, pod.unlimited, pod.may_overdraw, pod.role
        more = self.candidates, pod.claims, pod.missing_claim, pod.deployment, pod.revision, pod.may_outrank
        return self.demand, *terms, *more, pod.user, pod.group, pod.driver, self.had_leaf, self.obstacle


def shares(claims: Iterable[Claim], flavors: tuple[str, ...]) -> list[Share]:
    devices = [(claim.uid, name, count) for claim in claims for name, count in claim.devices.items()]
    return [Share(uid, key(name, flavor), count) for uid, name, count in devices for flavor in flavors]


def total(members: list[Member]) -> Resources:
    return members[0].assignment if len(members) == 1 else summed(member.assignment for member in members)


def joint_rank(members: list[Member]) -> int:
    """For members in line order: the priority of the first and the age of the oldest."""
    index, oldest = 0, members[0].rank & _BELOW_PRIORITY
    if members[0].pod.priority == members[-1].pod.priority:
        return members[0].rank
    while members[index].pod.priority != members[-1].pod.priority:
        index = bisect_left(members, (members[index].rank | _BELOW_PRIORITY) + 1, key=by_rank)
        oldest = min(oldest, members[index].rank & _BELOW_PRIORITY)
    return members[0].rank & ~_BELOW_PRIORITY | oldest


def with_turn(rank: int, turn: int) -> int:
    return rank | turn << 2 * _FIELD


def created(rank: int) -> int:
    return (rank & _BELOW_PRIORITY) >> _FIELD
