"""A pod as a member of its application, and the requests that waiting members make.

A request is the waiting members of one application that are interchangeable. Only its first member
is ever a candidate, so a Job of 10,000 pods is one entry in its queue's line.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from gatekeeper.core.line import Shape, by_rank
from gatekeeper.core.model import GangSpec, Pod, Reason, Release, Verdict

if TYPE_CHECKING:
    from gatekeeper.core.application import Application

Accounts = tuple[tuple[str, str], ...]

# A rank packs priority, age and arrival into one integer, which compares faster than a tuple.
_FIELD = 48
_BELOW_PRIORITY = (1 << 2 * _FIELD) - 1


class Lane(NamedTuple):
    """What a request's room depends on, besides its queue. Each lane has its own line."""

    priority: int
    #: Saving up never holds it back.
    exempt: bool
    #: Its application is not running yet, and the path limits applications.
    opens: bool
    may_reclaim: bool
    accounts: Accounts


class Member:
    __slots__ = ("application", "charged", "declares", "newer", "pod", "rank", "refusal", "request", "unsent")

    def __init__(self, pod: Pod, arrival: int) -> None:
        self.pod = pod
        self.rank = arrival
        #: `None` for a pod that skipped the gate and has no queue to be charged to.
        self.application: Application | None = None
        self.request: Request | None = None
        #: True from the decision to release it, whatever the write's outcome.
        self.charged = False
        #: Its release, until the first write of that is about to be sent.
        self.unsent: Release | None = None
        #: What the pod has become while its release is under way.
        self.newer: Pod | None = None
        self.declares: GangSpec | None = None
        self.refusal: Verdict | None = None

    def take_rank(self) -> None:
        """From its pod. Its arrival stays."""
        pod = self.pod
        self.rank = (2**31 - pod.priority) << 2 * _FIELD | int(pod.created) << _FIELD | self.rank % (1 << _FIELD)

    @property
    def obstacle(self) -> Verdict | None:
        return self.pod.obstacle or self.refusal

    @property
    def kind(self) -> Hashable:
        """Equal for the members of one application that are interchangeable."""
        pod = self.pod
        if not pod.application:
            return None
        return (
            pod.size,
            pod.priority,
            pod.namespace,
            pod.default_queue,
            pod.unlimited,
            pod.may_reclaim,
            self.obstacle,
        )


class Request:
    __slots__ = ("application", "kind", "lane", "members", "parked", "rank", "shape")

    def __init__(self, application: Application, members: list[Member], kind: Hashable = None) -> None:
        self.application = application
        self.kind = kind
        #: In line order. For a forming gang's request, these are all its candidates.
        self.members = members
        #: The next three are as of its last plan. `lane` is `None` unless it is in a line.
        self.lane: Lane | None = None
        self.shape: Shape = ()
        self.rank = 0
        self.parked: Reason | None = None

    @property
    def pod(self) -> Pod:
        return self.members[0].pod

    @property
    def created(self) -> int:
        return (self.rank & _BELOW_PRIORITY) >> _FIELD

    def current_rank(self) -> int:
        """The priority of its first member and the age of its oldest."""
        members, index = self.members, 0
        oldest = members[0].rank & _BELOW_PRIORITY
        while members[index].pod.priority != members[-1].pod.priority:
            index = bisect_left(members, (members[index].rank | _BELOW_PRIORITY) + 1, key=by_rank)
            oldest = min(oldest, members[index].rank & _BELOW_PRIORITY)
        return members[0].rank & ~_BELOW_PRIORITY | oldest
