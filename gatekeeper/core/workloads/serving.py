"""Serving keeps its place: neither a drain nor a rollout hands a replica's quota to other work.

What the loss of a Deployment's or StatefulSet's pod would free is kept for that application's next pod,
for a short while. That is no licence to pass a max that has been lowered meanwhile.

A Deployment's pod may also pass a level's max by that level's `surge`, but by no more than the pods of
older revisions hold. So the queue is back within its max once they have gone.
"""

from dataclasses import dataclass, field

from gatekeeper.core.model.resources import Key, Resources, add, excess, least, summed
from gatekeeper.core.quota.hold import Reservation
from gatekeeper.core.workloads.member import Member

KEPT_FOR = 10.0


@dataclass(slots=True)
class _Revision:
    #: The age of the first of its pods that was released.
    age: int
    pods: int = 0
    charged: dict[Key, int] = field(default_factory=dict)


class Serving:
    __slots__ = ("_revisions", "kept")

    def __init__(self) -> None:
        self.kept: Reservation | None = None
        self._revisions: dict[tuple[str, str], _Revision] = {}

    def count(self, member: Member, sign: int) -> None:
        """A charged member comes or goes."""
        if member.pod.deployment:
            key = member.pod.deployment, member.pod.revision
            revision = self._revisions.get(key) or self._revisions.setdefault(key, _Revision(member.age))
            revision.age, revision.pods = min(revision.age, member.age), revision.pods + sign
            add(revision.charged, member.assignment, sign)
            if not revision.pods:
                del self._revisions[key]

    def settle(self, change: Resources, lost: bool, now: float) -> float | None:
        """Offset a change in the application's charge. Returns when some of what is kept next lapses."""
        if lost:
            self.kept = self.kept or Reservation()
            self.kept.keep({key: -amount for key, amount in change.items() if amount < 0}, now + KEPT_FOR)
        if self.kept is None:
            return None
        self.kept.member_released(excess(change, {}))
        lapses = self.kept.lapse(now)
        self.kept = self.kept if lapses else None
        return lapses

    def replaced_by(self, member: Member) -> Resources:
        """What the older revisions of a waiting pod's Deployment hold."""
        pod = member.pod
        own = self._revisions.get((pod.deployment, pod.revision))
        age = own.age if own else member.age
        return summed(
            it.charged for (name, _), it in self._revisions.items() if name == pod.deployment and it.age < age
        )

    def surge(self, member: Member, allowance: Resources) -> Resources:
        return least(self.replaced_by(member), allowance)
