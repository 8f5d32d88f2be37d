"""Which slices of a role make up its minimum. A slice is pods that need each other, such as a Ray replica's hosts.

The oldest slices are the minimum, and each further slice is a gang of its own. An index cannot decide that alone, since
an autoscaler may remove any slice.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field

from gatekeeper.sources.gangs.kinds import Slice

#: When a slice's first pod was created, and then the slice's index and name.
_Rank = tuple[float, Slice]


@dataclass(slots=True)
class _Role:
    ranks: list[_Rank] = field(default_factory=list)
    #: Each slice's creation time and pods.
    created: dict[Slice, float] = field(default_factory=dict)
    pods: dict[Slice, set[str]] = field(default_factory=dict)
    #: How many slices the minimum has.
    needed: int = 0


class Slices:
    def __init__(self, on_change: Callable[[Collection[str]], None]) -> None:
        """`on_change` gets the pods of a slice that may have joined or left the minimum."""
        self._on_change = on_change
        self._roles: dict[Hashable, _Role] = {}
        self._homes: dict[str, tuple[Hashable, Slice]] = {}

    def is_extra(self, uid: str, created: float, role_key: Hashable, own: Slice, needed: int) -> bool:
        """Note a pod of a slice, and return whether that slice is beyond the `needed` slices of its role."""
        if self._homes.get(uid) != (role_key, own):
            self.forget(uid)
            self._homes[uid] = role_key, own
        role = self._roles.setdefault(role_key, _Role())
        role.needed = needed
        role.pods.setdefault(own, set()).add(uid)
        if own not in role.created or created < role.created[own]:
            self._unrank(role, own)
            role.created[own] = created
            insort(role.ranks, (created, own))
            if bisect_left(role.ranks, (created, own)) < needed:
                self._on_change(role.pods[own] - {uid})
                self._report(role, needed)
        return bisect_left(role.ranks, (role.created[own], own)) >= needed

    def forget(self, uid: str) -> None:
        if home := self._homes.pop(uid, None):
            role, own = self._roles[home[0]], home[1]
            role.pods[own].remove(uid)
            if not role.pods[own]:
                del role.pods[own]
                self._unrank(role, own)
            if not role.pods:
                del self._roles[home[0]]

    def _unrank(self, role: _Role, own: Slice) -> None:
        if own in role.created:
            del role.ranks[place := bisect_left(role.ranks, (role.created.pop(own), own))]
            if place < role.needed:
                self._report(role, role.needed - 1)

    def _report(self, role: _Role, place: int) -> None:
        if place < len(role.ranks):
            self._on_change(role.pods[role.ranks[place][1]])
