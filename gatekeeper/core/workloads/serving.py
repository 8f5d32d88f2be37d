"""What a Deployment's revisions hold, which bounds how far its rollout may pass a max.

A Deployment's pod may pass a level's max by that level's `surge`, but by no more than the pods of older revisions
hold. So the queue is back within its max once the older pods have gone. Other serving kinds are alike.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from gatekeeper.core.model.resources import Key, Resources, add, summed
from gatekeeper.core.workloads.member import Member

A = TypeVar("A")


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


class SharedRollouts(Generic[A]):
    """The rollouts whose revisions are gangs, and so applications apart, such as a RayService's clusters."""

    def __init__(self) -> None:
        self._rollouts: dict[Hashable, tuple[Rollout, dict[A, None]]] = {}
        self._keys: dict[A, Hashable] = {}

    def join(self, application: A, key: Hashable) -> Rollout:
        rollout, sharers = self._rollouts.setdefault(key, (Rollout(), {}))
        sharers[application], self._keys[application] = None, key
        return rollout

    def others(self, application: A) -> list[A]:
        """The other applications that share this one's rollout."""
        key = self._keys.get(application)
        return [each for each in self._rollouts[key][1] if each is not application] if key else []

    def leave(self, application: A) -> None:
        if key := self._keys.pop(application, None):
            del self._rollouts[key][1][application]
            if not self._rollouts[key][1]:
                del self._rollouts[key]
