"""What quota is kept, and for whom. A hold is charged to its application's queue, for pods that are not released.

    cause        is kept for                              from                         until the pods come, or
    GANG         a gang's members, role by role           the gang's admission, or     `gangTimeout` has passed
                                                          the loss of a member
    REPLACEMENT  a Deployment's or StatefulSet's next pod the loss of a replica        `REPLACED_WITHIN`
                 a resumed Job's pods                     the Job's resumption         `PODS_COME_WITHIN`
    EVICTION     a request that pods are evicted for      the choice of its victims    the victims are spared

A release takes from its application's holds first, so nothing is charged twice. Only a gang's hold is certain: the
others count as free for their owner, and so pass no max that has been lowered since. Saving up (`rules/saving.py`) is
no hold. Saved quota is never charged: other requests only have to leave it free.
"""

import math
from collections import deque
from enum import Enum, auto

from gatekeeper.core.model.resources import Key, Resources, add, excess, resource_of

#: Limit (pods): Seconds for which a lost replica's quota is kept for its replacement.
REPLACED_WITHIN = 10
#: Limit (Jobs): Seconds for which a resumed Job's quota is kept for pods that have yet to exist.
PODS_COME_WITHIN = 60


class Cause(Enum):
    GANG = auto()
    REPLACEMENT = auto()
    EVICTION = auto()


class Hold:
    """Kept amounts. The oldest lapse first and the newest are taken first, so no quota stays idle for good, however
    often pods are replaced."""

    __slots__ = ("_places", "amounts", "cause", "latest")

    def __init__(self, cause: Cause) -> None:
        self.cause = cause
        self.amounts: dict[Key, int] = {}
        #: When the newest amount lapses.
        self.latest = 0.0
        self._places: dict[Key, deque[tuple[int, float]]] = {}

    def keep(self, amounts: Resources, lapses: float = math.inf) -> None:
        self.latest = max(self.latest, lapses)
        for key, amount in amounts.items():
            if amount:
                self._places.setdefault(key, deque()).append((amount, self.latest))
        add(self.amounts, amounts)

    def take(self, size: Resources) -> Resources:
        """Take and return what is kept for a released pod. What is kept for the pod in another flavor is freed too."""
        left = excess(self.amounts, size)
        taken = excess(self.amounts, {key: min(n, left.get(resource_of(key), 0)) for key, n in left.items()})
        self.free(taken)
        return taken

    def free(self, amounts: Resources) -> None:
        for key, amount in amounts.items():
            places = self._places[key]
            while places and amount >= places[-1][0]:
                amount -= places.pop()[0]
            if amount:
                places[-1] = places[-1][0] - amount, places[-1][1]
        add(self.amounts, amounts, -1)

    def renew(self, lapses: float) -> None:
        """Keep all that is held until a new time."""
        self.free(amounts := dict(self.amounts))
        self.keep(amounts, lapses)

    def lapse(self, now: float) -> float | None:
        """Free the amounts whose time has come. Returns when the next amount lapses."""
        for key, places in self._places.items():
            while places and places[0][1] <= now:
                add(self.amounts, {key: -places.popleft()[0]})
        return min((places[0][1] for places in self._places.values() if places), default=None)
