"""What a queue, or a user of a leaf, has held on average. Use that is one half-life old counts half."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gatekeeper.core.resources import Key, Resources

#: Less than this, which is a thousandth of a unit, has decayed to nothing.
_LEAST = 1.0


@dataclass(slots=True)
class Average:
    at: float
    amounts: dict[Key, float] = field(default_factory=dict)

    def as_of(self, now: float, held: Resources, keys: Iterable[Key], half_life: float) -> dict[Key, float]:
        """`held` is what has been held since it was last brought up to date."""
        left, past = 2 ** (min(self.at - now, 0) / half_life), self.amounts
        return {key: (amount := held.get(key, 0)) + (past.get(key, 0) - amount) * left for key in keys}

    def advance(self, now: float, held: Resources, keys: Iterable[Key], half_life: float) -> None:
        if now > self.at:
            self.amounts, self.at = self.as_of(now, held, keys, half_life), now

    def rounded(self) -> dict[Key, int]:
        return {key: round(amount) for key, amount in self.amounts.items() if amount >= _LEAST}
