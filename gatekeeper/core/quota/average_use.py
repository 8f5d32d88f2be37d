"""What a queue, or a user of a leaf, has held on average. Use that is one half-life old counts half."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gatekeeper.core.model.resources import Key, Resources

#: An average below this amount, a thousandth of a unit, has decayed to nothing.
_LEAST = 1.0


@dataclass(slots=True)
class Average:
    at: float
    amounts: dict[Key, float] = field(default_factory=dict)

    def advance(self, now: float, held: Resources, keys: Iterable[Key], half_life: float) -> None:
        """Bring the average up to `now`. `held` is what has been held since the last update."""
        if now > self.at:
            left, past, self.amounts, self.at = 2 ** ((self.at - now) / half_life), self.amounts, {}, now
            for key in keys:
                amount = held.get(key, 0)
                self.amounts[key] = amount + (past.get(key, 0) - amount) * left

    def rounded(self) -> dict[Key, int]:
        return {key: round(amount) for key, amount in self.amounts.items() if amount >= _LEAST}
