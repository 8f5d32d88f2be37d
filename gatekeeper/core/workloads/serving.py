"""What a Deployment's revisions hold, which bounds how far its rollout may pass a max.

A Deployment's pod may pass a level's max by that level's `surge`, but by no more than the pods of older revisions
hold. So the queue is back within its max once the older pods have gone.
"""

from dataclasses import dataclass, field

from gatekeeper.core.model.resources import Key, Resources, add, summed
from gatekeeper.core.workloads.member import Member


@dataclass(slots=True)
class _Revision:
    #: The age of the revision's first released pod.
    age: int
    pods: int = 0
    charged: dict[Key, int] = field(default_factory=dict)


class Rollout(dict[tuple[str, str], _Revision]):
    """What an application's pods hold, by Deployment and revision. A named application may have several Deployments."""

    __slots__ = ()

    def count(self, member: Member, sign: int) -> None:
        """Count a charged member in, or with `sign` -1 out."""
        key = member.pod.deployment, member.pod.revision
        revision = self.get(key) or self.setdefault(key, _Revision(member.age))
        revision.age, revision.pods = min(revision.age, member.age), revision.pods + sign
        add(revision.charged, member.assignment, sign)
        if not revision.pods:
            del self[key]

    def replaced_by(self, member: Member) -> Resources:
        """What the older revisions of a waiting pod's Deployment hold."""
        pod = member.pod
        age = own.age if (own := self.get((pod.deployment, pod.revision))) else member.age
        return summed(it.charged for (name, _), it in self.items() if name == pod.deployment and it.age < age)
