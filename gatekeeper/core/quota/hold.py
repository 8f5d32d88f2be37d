"""The quota that an admitted gang holds for members that are not released, and what becomes of it.

Each role of a gang has one, and is charged its released members plus that. A member that is released
takes from the reservation first, so nothing is charged twice. When a released member ends, its share
of the minimum is:

    it succeeded, or we evicted it             freed, and the minimum shrinks by it
    lost, after it had seen its role complete  kept for its replacement for the timeout, on a clock of its own
                                               (freed if the gang does not `keeps_shares`, as under YuniKorn)
    lost before that                           back in the reservation, whose latest clock it does not extend
    it was beyond the minimum                  nothing: it has no share
    it was the gang's last released member     freed with all the rest, unless `Gang.outlasts_its_members`

A release takes the newest share, so the oldest lapse however often pods are replaced, and no quota is
idle for longer than the timeout at a stretch. Only a scheduler's live placeholders stop the clocks.
"""

from collections import deque
from dataclasses import dataclass

from gatekeeper.core.model.lifecycle import Ending
from gatekeeper.core.model.resources import NOTHING, Key, Resources, add, excess, raise_to, resource_of


@dataclass(slots=True)
class _Share:
    amount: int
    lapses: float


class Reservation:
    def __init__(self) -> None:
        self.amounts: dict[Key, int] = {}
        #: The minimum as it was admitted, and what is left of it after members have succeeded.
        self.first_minimum: Resources = NOTHING
        self.minimum: dict[Key, int] = {}
        #: Oldest first.
        self._shares: dict[Key, deque[_Share]] = {}
        self._latest = 0.0

    def keep(self, amounts: Resources, lapses: float) -> None:
        self._latest = max(self._latest, lapses)
        for key, amount in amounts.items():
            if amount:
                self._shares.setdefault(key, deque()).append(_Share(amount, self._latest))
        add(self.amounts, amounts)

    def member_released(self, size: Resources) -> None:
        if not self.amounts:
            return
        left = excess(self.amounts, size)
        # A member of another flavor takes its part too, or that would stay idle in this one.
        for key, amount in excess(
            self.amounts, {k: min(n, left.get(resource_of(k), 0)) for k, n in left.items()}
        ).items():
            shares = self._shares[key]
            add(self.amounts, {key: -amount})
            while shares and amount >= shares[-1].amount:
                amount -= shares.pop().amount
            if shares:
                shares[-1].amount -= amount
            else:
                del self._shares[key]

    def member_ended(self, size: Resources, used: Resources, ending: Ending, own_clock: float | None) -> None:
        """`used` is what the other released members have. `own_clock` is when its share lapses, if it has one."""
        gap = excess(excess(self.minimum, used), self.amounts)
        share = {key: min(amount, size[key]) for key, amount in gap.items() if key in size}
        if ending is not Ending.LOST:
            add(self.minimum, share, -1)
        elif share:
            self.keep(share, own_clock or self._latest)

    def cover(self, used: Resources) -> None:
        """The members that make up the minimum have turned out to need this much."""
        raise_to(self.minimum, used)

    def give(self, amounts: Resources, other: "Reservation") -> None:
        """Part of what it holds, and of its minimum, goes to another role."""
        before = dict(self.amounts)
        self.member_released(amounts)
        amounts = excess(before, self.amounts)
        add(self.minimum, amounts, -1)
        other.keep(amounts, self._latest)
        add(other.minimum, amounts)

    def shrink_to(self, used: Resources) -> None:
        """No member is lacking, whatever the minimum was thought to be."""
        self.amounts, self._shares = {}, {}
        add(self.minimum, excess(self.minimum, used), -1)

    def lapse(self, now: float) -> float | None:
        """Free the shares whose time has come. Returns when the next one's does."""
        for key, shares in list(self._shares.items()):
            while shares and shares[0].lapses <= now:
                add(self.amounts, {key: -shares.popleft().amount})
            if not shares:
                del self._shares[key]
        return min((shares[0].lapses for shares in self._shares.values()), default=None)
