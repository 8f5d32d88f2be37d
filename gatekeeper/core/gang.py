"""An application's minimum, and the reservation that stands in for members that do not exist yet.

A gang is *forming* until it is admitted: it asks for its whole minimum as one request. From then
on it is charged `used + slack`, where slack is the part of its reservation that no released member
fills. A released member takes from the slack first, so the two are never charged twice.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from gatekeeper.core.ledger import Change
from gatekeeper.core.line import by_rank
from gatekeeper.core.model import GangSpec, JobProgress, Pod
from gatekeeper.core.resources import Resources, Size, add, excess, raise_to

if TYPE_CHECKING:
    from gatekeeper.core.request import Member

K = TypeVar("K")


@dataclass(slots=True)
class _Share:
    amount: int
    lapses: float


def _uncount(counter: Counter[K], key: K) -> bool:
    """Whether that was the last one."""
    counter[key] -= 1
    return not counter[key] and counter.pop(key) == 0


class Gang:
    def __init__(self) -> None:
        #: What its members declare. Where they disagree, the largest wins.
        self.declared: Counter[GangSpec] = Counter()
        self.sizes: Counter[int] = Counter()
        self._reserves: Counter[Size | None] = Counter()
        self.reserve: dict[str, int] = {}
        self._reserve_may_be_less = False
        #: The largest of `sizes`, or less in a Job's last wave.
        self.size = 0

        #: Waiting members with nothing else in their way, in line order.
        self.candidates: list[Member] = []
        #: The first `chosen` of them go together. Their sums follow each arrival, so forming is linear.
        self.chosen = 0
        self._chosen_size: dict[str, int] = {}
        self.chosen_unlimited: dict[str, int] = {}

        self.used: dict[str, int] = {}
        #: Released members that are not terminating, and the part of `used` that the others have.
        self.standing = 0
        self._terminating: dict[str, int] = {}
        self.placeholders = 0

        self.admitted = False
        self.complete = False
        #: The minimum as it was admitted, and what is left of it after members have succeeded.
        self._whole: Resources = {}
        self.minimum: dict[str, int] = {}
        #: Candidates that came while it lacked no member.
        self._extras: set[Member] = set()
        self.slack: dict[str, int] = {}
        self._shares: dict[str, deque[_Share]] = {}
        self._lapses = 0.0
        self._timeout = 0.0
        self._keeps_shares = True

    def declare(self, spec: GangSpec) -> None:
        self.declared[spec] += 1
        self.sizes[spec.size] += 1
        self._reserves[spec.reserve] += 1
        raise_to(self.reserve, spec.reserve or {})

    def undeclare(self, spec: GangSpec) -> None:
        _uncount(self.declared, spec)
        _uncount(self.sizes, spec.size)
        # An admitted gang goes on under the terms that it was admitted on, so only `choose` counts again.
        self._reserve_may_be_less |= _uncount(self._reserves, spec.reserve)

    def add_candidate(self, member: Member) -> None:
        index = bisect_left(self.candidates, member.rank, key=by_rank)
        self.candidates.insert(index, member)
        if self.admitted and 0 < self.size <= self.standing:
            self._extras.add(member)
        if index < self.chosen:
            self._count(member, 1)
            self._count(self.candidates[self.chosen], -1)

    def remove_candidate(self, member: Member) -> None:
        index = 0 if self.candidates[0] is member else bisect_left(self.candidates, member.rank, key=by_rank)
        del self.candidates[index]
        self._extras.discard(member)
        if index < self.chosen:
            self._count(member, -1)
            self.chosen -= 1

    def choose(self, jobs: Mapping[str, JobProgress], named: bool, at_least: int = 1) -> None:
        """Bring `reserve`, `size` and `chosen` up to date."""
        if self._reserve_may_be_less:
            self.reserve, self._reserve_may_be_less = {}, False
            for reserve in self._reserves:
                raise_to(self.reserve, reserve or {})
        self.size = max(self.sizes, default=0)
        # A named application may span Jobs. Only one that could fill the gang alone can cap it.
        if (job := jobs.get(self.job)) and (not named or job.completions >= self.size):
            self.size = min(self.size, max(job.left, 1))
        wanted = min(max(self.size - self.standing, at_least), len(self.candidates))
        while self.chosen < wanted:
            self._count(self.candidates[self.chosen], 1)
            self.chosen += 1
        while self.chosen > wanted:
            self.chosen -= 1
            self._count(self.candidates[self.chosen], -1)

    def _count(self, member: Member, sign: int) -> None:
        add(self._chosen_size, member.pod.size, sign)
        if member.pod.unlimited:
            add(self.chosen_unlimited, dict.fromkeys(member.pod.unlimited, 1), sign)

    @property
    def job(self) -> str:
        return next(iter(self.declared)).job if len(self.declared) == 1 else ""

    @property
    def missing(self) -> int:
        return max(self.size - self.standing - len(self.candidates), 0)

    @property
    def at_minimum(self) -> bool:
        if self.size and self.standing >= self.size:
            return True
        return any(self.used.get(resource, 0) >= amount for resource, amount in self.reserve.items())

    def need(self) -> dict[str, int]:
        """What admission would add to its charge."""
        need = dict(self._chosen_size)
        raise_to(need, excess(self.reserve, self.used))
        return need

    @property
    def terms(self) -> Resources:
        """The resources that it reserves. A reserve may omit some that its members use."""
        return self.reserve or self._whole

    @property
    def outlasts_its_members(self) -> bool:
        """Whether it stays admitted with nothing released: for replacements, if it still holds quota
        for all of them, or for extras that are too few to form a gang again."""
        holds_all = bool(self.slack) and not excess(self._whole, self.slack)
        return holds_all or 0 < len(self._extras) == len(self.candidates) < self.size

    def admit(self, released: Iterable[Member], granted: Resources, at: float, timeout: float, change: Change) -> None:
        """Reserve `granted`, which is all of its `need` unless a restart has to make do with what is free."""
        self.admitted, self.complete = True, self.at_minimum
        self.minimum = dict(self._chosen_size)
        for member in sorted((m for m in released if m.pod.deleted_at is None), key=by_rank)[: self.size]:
            add(self.minimum, member.pod.size)
        raise_to(self.minimum, self.reserve)
        self._whole = dict(self.minimum)
        self._extras = set(self.candidates[self.chosen :]) if self.size else set()
        self._timeout = max(spec.timeout or timeout for spec in self.declared)
        self._keeps_shares = all(spec.keeps_shares for spec in self.declared)
        self._lapses = at + self._timeout
        self.chosen, self._chosen_size, self.chosen_unlimited = 0, {}, {}
        self._reserve(granted, self._lapses, change)

    def reset(self, change: Change) -> None:
        """Give up the reservation and form afresh."""
        add(change.reserved, self.slack, -1)
        self.admitted = self.complete = False
        self.minimum, self.slack, self._shares, self._extras = {}, {}, {}, set()

    def count_released(self, pod: Pod, sign: int) -> None:
        if pod.placeholder:
            self.placeholders += sign
        elif pod.deleted_at is None:
            self.standing += sign
        else:
            add(self._terminating, pod.size, sign)

    def charge(self, size: Resources, change: Change) -> None:
        add(self.used, size)
        for resource, amount in size.items() if self.slack else ():
            if taken := min(amount, self.slack.get(resource, 0)):
                self._unreserve(resource, taken, change)
        if self.admitted:
            self.complete = self.complete or self.at_minimum
            if self.standing <= self.size:
                raise_to(self.minimum, excess(self.used, self._terminating))

    def uncharge(self, size: Resources, lost: bool, now: float, change: Change) -> None:
        """A lost member leaves its share of the minimum for its replacement. Any other frees it."""
        add(self.used, size, -1)
        gap = excess(excess(self.minimum, self.used), self.slack)
        share = {resource: min(amount, size[resource]) for resource, amount in gap.items() if resource in size}
        if not lost:
            add(self.minimum, share, -1)
        elif self.complete and self._keeps_shares:
            self._reserve(share, now + self._timeout, change)
        elif not self.complete and now < self._lapses:
            self._reserve(share, self._lapses, change)

    def next_lapse(self) -> float | None:
        return None if self.placeholders else min((shares[0].lapses for shares in self._shares.values()), default=None)

    def lapse(self, now: float, change: Change) -> None:
        for resource in () if self.placeholders else list(self._shares):
            while resource in self._shares and (oldest := self._shares[resource][0]).lapses <= now:
                self._unreserve(resource, oldest.amount, change)

    def _reserve(self, amounts: Resources, lapses: float, change: Change) -> None:
        for resource, amount in amounts.items():
            if amount:
                self._shares.setdefault(resource, deque()).append(_Share(amount, lapses))
        add(self.slack, amounts)
        add(change.reserved, amounts)

    def _unreserve(self, resource: str, amount: int, change: Change) -> None:
        """Oldest share first."""
        change.reserved[resource] = change.reserved.get(resource, 0) - amount
        self.slack[resource] -= amount
        if not self.slack[resource]:
            del self.slack[resource], self._shares[resource]
            return
        shares = self._shares[resource]
        while amount >= shares[0].amount:
            amount -= shares.popleft().amount
        shares[0].amount -= amount
