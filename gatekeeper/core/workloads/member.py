"""A pod as the engine keeps it: its record, its state, its rank in line and what it is charged."""

from bisect import bisect_left
from collections.abc import Hashable
from operator import attrgetter

from gatekeeper.core.model.lifecycle import POD, PodEvent, PodState
from gatekeeper.core.model.records import Devices, GangSpec, Pod, Principal, Release, Verdict, Workload, devices_of
from gatekeeper.core.model.resources import NOTHING, Resources, Size, in_flavors, summed
from gatekeeper.core.quota.flavors import Candidates

# A rank packs priority, age and arrival into one integer, which compares faster than a tuple. The lowest goes first.
# Between priority and age it leaves room for its user's turn.
_FIELD, _TURN = 48, 64
_BELOW_PRIORITY = (1 << 2 * _FIELD + _TURN) - 1

by_rank = attrgetter("rank")


class Member:
    __slots__ = (
        *("alike", "assignment", "candidates", "completions_before", "flavors", "had_leaf", "makes_room"),
        *("newer", "pod", "principals", "rank", "release", "state", "warned_at", "write_failure"),
    )

    def __init__(self, pod: Pod, arrival: int) -> None:
        self.pod = pod
        self.rank = (2**31 - pod.priority_in_line) << 2 * _FIELD + _TURN | int(pod.created) << _FIELD | arrival
        self.state = PodState.WAITING
        #: For a waiting pod: the flavors that it may take, and whether its queue has been a leaf while it waited.
        self.candidates: Candidates | None = None
        self.had_leaf = False
        #: Whether pods are being evicted for this member, which makes the member a request by itself.
        self.makes_room = False
        #: For a waiting pod: all that the rules read of it. Members with an equal `alike` share a request.
        self.alike: Hashable = None
        #: The flavors that the pod is charged in, and its charge by the ledger's keys, without shared claims.
        self.flavors: tuple[str, ...] = ()
        self.assignment = self.demand
        #: For a charged pod: the principals that the ledger charges, or `None` for the application's principals.
        self.principals: tuple[Principal, ...] | None = None
        #: The role's `completions` when the pod was released.
        self.completions_before = 0
        #: The decision to release the pod, while its state is `Assumed`.
        self.release: Release | None = None
        #: The pod's newer record, if one was observed while its release was under way.
        self.newer: Pod | None = None
        #: Why the pod's last release failed, until the release is tried again.
        self.write_failure: Verdict | None = None
        #: When its owner was warned of its run limit.
        self.warned_at = 0.0
        if not pod.gated:
            self.advance(PodEvent.SEEN_UNGATED)

    def count_from(self, second: int) -> None:
        """Have the member's age count from no earlier than this. The member must be in no request."""
        self.rank += max(second - created(self.rank), 0) << _FIELD

    def assign(self, flavors: tuple[str, ...]) -> None:
        self.flavors, self.assignment = flavors, in_flavors(self.demand, ("", *flavors)) if flavors else self.demand

    def advance(self, event: PodEvent) -> None:
        self.state, self.release = POD[self.state][event], None

    @property
    def arrival(self) -> int:
        return self.rank % (1 << _FIELD)

    @property
    def age(self) -> int:
        """The member's rank without its priority. The oldest is lowest."""
        return self.rank & _BELOW_PRIORITY

    @property
    def declares(self) -> GangSpec | None:
        """The gang that the pod declares. `None` if the pod never passed the gate: such a pod reserves nothing."""
        return self.pod.gang if self.pod.gang and not self.pod.bypassed else None

    @property
    def adds_to_place(self) -> bool:
        """Whether the member asks that more be kept for a resumed Job's pods, and so cannot use what is kept."""
        return isinstance(self.pod, Workload) and self.pod.is_extra

    @property
    def waits(self) -> bool:
        return self.state is PodState.WAITING

    @property
    def demand(self) -> Size:
        return NOTHING if self.pod.placeholder else self.pod.demand

    @property
    def devices(self) -> list[Devices]:
        return devices_of(self.pod.claims, ("", *self.flavors))

    @property
    def obstacle(self) -> Verdict | None:
        return self.pod.obstacle or self.write_failure

    @property
    def kind(self) -> Hashable:
        """The key of a waiting member's request within its application."""
        return self if self.makes_room or not self.pod.application else self.alike


def total(members: list[Member]) -> Resources:
    return members[0].assignment if len(members) == 1 else summed(member.assignment for member in members)


def joint_rank(members: list[Member]) -> int:
    """The rank of a group of members, given in line order: the priority of the first and the age of the oldest."""
    index, oldest = 0, members[0].rank & _BELOW_PRIORITY
    last = members[-1].rank | _BELOW_PRIORITY
    if members[0].rank | _BELOW_PRIORITY == last:
        return members[0].rank
    while members[index].rank | _BELOW_PRIORITY != last:
        index = bisect_left(members, (members[index].rank | _BELOW_PRIORITY) + 1, key=by_rank)
        oldest = min(oldest, members[index].rank & _BELOW_PRIORITY)
    return members[0].rank & ~_BELOW_PRIORITY | oldest


def with_turn(rank: int, turn: int) -> int:
    return rank | turn << 2 * _FIELD


def created(rank: int) -> int:
    return (rank & _BELOW_PRIORITY) >> _FIELD
