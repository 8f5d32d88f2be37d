"""Saving up: free quota that is kept so that small requests cannot starve a large one.

Each limited resource of each level has at most one saver: the first request, in fair order, that is short there, once
it has waited `backfill_for` or is within its queue's guarantee. The saver stays whatever happens to shares, or saving
would never finish. A saver saves in each flavor that it could take.

Saving must freeze nobody, so it pauses: when the saver gets nowhere, and when the level has saved for one request after
another while the next request that could use the quota is another queue's.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from gatekeeper.core.model.resources import APPLICATIONS, Key, Resources, add
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.rules.fairness import is_owed_at
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Request
from gatekeeper.core.workloads.member import created

#: Saving pauses when the shortfall has not shrunk for this long. The first pause lasts this long too.
PATIENCE = 15 * 60.0
#: The end of a pause that began with nothing free. Such a saving kept nothing idle, so it resumes with the first quota
#: that it can keep. Otherwise a level full of long pods would hand each freed unit to a small request.
_UNTIL_QUOTA_IS_FREED = math.inf

Firsts = Mapping[Key, Request]


class Waiting(Protocol):
    """What saving up asks of the backlog."""

    def may_save(self, request: Request) -> bool:
        """Whether a request waits for nothing but its queues' quota."""

    def first_short(self, level: Account, free: Resources, amounts: Callable[[Request], Resources]) -> Firsts:
        """For each key, the first request under this level that may save, and whose amount is more than is free."""

    def first_but_for_savings(self, level: Account) -> Request | None:
        """The request under this level that would go next if nothing were kept."""

    def changed(self, saver: Request) -> None:
        """Note a change in what is saved up for this request, or kept from it."""


@dataclass(slots=True, eq=False)
class Saving:
    saver: Request
    leaf: Account
    priority: int
    rank: int
    amount: int
    #: The saver's `_Facts.terms` when saving began. A saver whose terms change counts as another request.
    terms: tuple[object, ...]
    #: When the level began to save without a break, and whether it began for an earlier saver.
    began: float
    handed_over: bool
    #: The smallest shortfall since saving began or resumed, and when the shortfall last shrank.
    least_short: int
    shrank_at: float
    paused_until: float | None = None
    #: How often saving has paused because the saver got nowhere. Each pause is twice as long as the last.
    pauses: int = 0
    #: Whether the present pause is the level's, and so outlasts the saver.
    pauses_level: bool = False
    #: Whether the saver has waited `backfill_for`. Until then it holds back only borrowers.
    ripe: bool = False


class Savings:
    def __init__(self) -> None:
        self.levels: dict[Account, dict[Key, Saving]] = {}
        #: For each saver, the number of levels at which it saves.
        self._savers: dict[Request, int] = {}

    def get(self, level: Account, key: Key) -> Saving | None:
        return self.levels[level].get(key) if level in self.levels else None

    # Whom it holds back.

    def holding_back(self, request: Request, level: Account, key: Key) -> Saving | None:
        """The saving whose amount this request must leave free at a level, if any."""
        application = request.application
        saving = self.holding_back_all(level, key, application.account, request.pod.priority)
        if saving is None or application.needs_more_to_finish:
            return None
        if application.account is saving.leaf and request.rank <= saving.rank:
            return None
        # Savers are in one total order, so no two wait for each other.
        return None if request in self._savers and self._seniority(request) < self._seniority(saving.saver) else saving

    def holding_back_all(self, level: Account, key: Key, asker: Account, priority: int) -> Saving | None:
        """The saving that holds back every ordinary request of this priority under `asker` that is behind the saver."""
        saving = self.get(level, key)
        if saving is None or saving.paused_until is not None:
            return None
        if asker is saving.leaf:
            return saving if saving.ripe else None
        if priority > saving.priority and not _is_owed_against(level, key, saving.leaf, asker):
            return None
        while asker is not level and asker.parent:
            if asker.queue.guaranteed and is_owed_at(level, asker, key) and asker not in saving.leaf.ancestors:
                return None
            asker = asker.parent
        return saving

    def is_ordinary(self, request: Request) -> bool:
        """Whether `holding_back_all` covers a request: it is no saver, and its application needs no more to finish."""
        return request not in self._savers and not request.application.needs_more_to_finish

    def _seniority(self, request: Request) -> tuple[float, int]:
        held = self.on_path(request.application.account)
        return min((len(level.ancestors), saving.rank) for level, saving in held if saving.saver is request)

    def on_path(self, leaf: Account) -> Iterator[tuple[Account, Saving]]:
        for level in leaf.path:
            if level in self.levels:
                yield from ((level, saving) for saving in self.levels[level].values())

    # Who saves.

    def review(self, level: Account, now: float, waiting: Waiting, afresh: bool = False) -> float | None:
        """Bring one level's savings up to date. Returns when time alone next changes them."""
        limit, charged = level.queue.limit, level.charged
        if dropped := [key for key in self.levels.get(level, ()) if afresh or key not in limit]:
            self._replace(level, dict.fromkeys(dropped), waiting)
        free = {key: left if (left := most - charged.get(key, 0)) > 0 else 0 for key, _, most in level.queue.limited}
        review, savings = _Review(level, now, waiting), self.levels.get(level, {})
        if level.queue.is_leaf and not level.queue.half_life:
            # With nothing free there is nothing to keep, and a leaf's saver goes by rank whenever it is chosen.
            free = {key: left for key, left in free.items() if left or key in savings}
            if not free:
                return None
        firsts = waiting.first_short(level, free, lambda request: review[request].amounts)
        try:
            for key in {**savings, **firsts}:
                review.of(key, free[key], firsts.get(key), savings.get(key))
        finally:
            # Also when a search breaks it off.
            if review.changes:
                self._replace(level, review.changes, waiting)
        return review.next if review.next < math.inf else None

    def _replace(self, level: Account, changes: Mapping[Key, Saving | None], waiting: Waiting) -> None:
        before = self.levels.pop(level, {})
        if after := {key: saving for key, saving in {**before, **changes}.items() if saving}:
            self.levels[level] = after
        add(self._savers, {saving.saver: 1 for saving in before.values()}, -1)
        add(self._savers, {saving.saver: 1 for saving in after.values()})
        changed = {each.saver: each.leaf for key in changes for each in (before.get(key), after.get(key)) if each}
        # The other savers on their paths may now be senior to them.
        levels = {level: None for leaf in changed.values() for level in leaf.path if level in self.levels}
        for saver in changed | {each.saver: None for level in levels for each in self.levels[level].values()}:
            waiting.changed(saver)


class _Facts(NamedTuple):
    """What a review reads of a request."""

    amounts: Resources
    rank: int
    ripens: float
    terms: tuple[object, ...]


#: The facts of a request that can no longer save.
_GONE = _Facts({}, 0, math.inf, ())


class _Review(dict[Request, _Facts]):
    """One review of a level's savings. It caches each request's facts, since a request saves under many keys."""

    def __init__(self, level: Account, now: float, waiting: Waiting) -> None:
        self._level, self._now, self._waiting = level, now, waiting
        self.changes: dict[Key, Saving | None] = {}
        #: When time alone next changes a saving.
        self.next = math.inf

    def __missing__(self, request: Request) -> _Facts:
        facts = _GONE
        if request.in_line and self._waiting.may_save(request):
            application, rank = request.application, request.rank
            wait, limited = application.account.queue.backfill_for, application.account.queue.capacity
            # Strict order must not depend on our clock agreeing with the API server's.
            ripens = created(rank) + wait if wait else -math.inf
            need = {key: amount for key, amount in request.need().items() if key in limited}
            terms = rank, need, APPLICATIONS in limited and not application.has_slot, application.needs_more_to_finish
            facts = _Facts(charges.amounts(request, self._level), rank, ripens, terms)
        self[request] = facts
        return facts

    def of(self, key: Key, free: int, first: Request | None, before: Saving | None) -> None:
        now, saving = self._now, before
        if saving:
            facts = self[saving.saver]
            is_same = facts.amounts.get(key) == saving.amount and facts.terms == saving.terms
            if not (is_same and (now >= facts.ripens or self._is_guaranteed(key, saving.saver))):
                saving = None
        if first and not (saving and saving.saver is first):
            if now < (ripens := self[first].ripens) and not self._is_guaranteed(key, first):
                self.next = min(self.next, ripens)
            elif saving is None or saving.amount <= free or self._outranks(key, first, saving):
                saving = self._begin(key, free, first, before)
        if (saving and self._advance(saving, free)) or saving is not before:
            self.changes[key] = saving

    def _begin(self, key: Key, free: int, saver: Request, before: Saving | None) -> Saving:
        now, (amounts, rank, _, terms) = self._now, self[saver]
        began, amount = before.began if before and before.paused_until is None else now, amounts[key]
        leaf, priority = saver.application.account, saver.members[0].pod.priority
        saving = Saving(saver, leaf, priority, rank, amount, terms, began, began < now, amount - free, now)
        if before and before.pauses_level and not self._is_guaranteed(key, saver):
            saving.paused_until, saving.pauses_level = before.paused_until, True
        return saving

    def _advance(self, saving: Saving, free: int) -> bool:
        """Ripen, pause or resume a saving as time requires. Returns whether that changes whom the saving holds back."""
        now, was_ripe, paused_until = self._now, saving.ripe, saving.paused_until
        if saving.handed_over and paused_until is None and now >= saving.began + PATIENCE:
            held = self._waiting.first_but_for_savings(self._level)
            saving.began, saving.handed_over = now, False
            if held and held.application.account is not saving.leaf:
                saving.paused_until, saving.pauses_level = now + PATIENCE, True
        saving.ripe = now >= (ripens := self[saving.saver].ripens)
        short = saving.amount - free if saving.amount > free else 0
        if saving.paused_until == _UNTIL_QUOTA_IS_FREED:
            resumes = bool(free and short)
        else:
            resumes = saving.paused_until is not None and now >= saving.paused_until
        if resumes:
            saving.began, saving.handed_over, saving.pauses_level = now, False, False
        if resumes or (saving.paused_until is None and short < saving.least_short):
            saving.least_short, saving.shrank_at, saving.paused_until = short, now, None
        if saving.leaf.queue.backfill_for == 0:
            saving.paused_until, saving.handed_over, saving.pauses_level = None, False, False
        else:
            if saving.paused_until is None and now >= saving.shrank_at + PATIENCE:
                saving.paused_until = now + PATIENCE * 2**saving.pauses if free else _UNTIL_QUOTA_IS_FREED
                saving.pauses += bool(free)
            due = saving.paused_until or PATIENCE + (saving.began if saving.handed_over else saving.shrank_at)
            if due < self.next or not saving.ripe:
                self.next = min(self.next, due, math.inf if saving.ripe else ripens)
        return saving.ripe != was_ripe or saving.paused_until != paused_until

    def _is_guaranteed(self, key: Key, request: Request) -> bool:
        if not self._level.queue.promised:
            return False
        path, amount = request.application.account.path, self[request].amounts[key]
        return any(is_owed_at(self._level, account, key, amount) for account in path[: path.index(self._level)])

    def _outranks(self, key: Key, request: Request, saving: Saving) -> bool:
        if request.application.account is saving.leaf:
            return self[request].rank < saving.rank
        challenger = self._is_guaranteed(key, request), request.pod.priority
        return challenger > (self._is_guaranteed(key, saving.saver), saving.priority)


def _is_owed_against(level: Account, key: Key, leaf: Account, asker: Account) -> bool:
    """Whether the saver's side of the tree is below its guarantee. Then the asker's higher priority takes nothing."""
    for account in leaf.path:
        if account is level or account is asker or account in asker.ancestors:
            break
        if is_owed_at(level, account, key):
            return True
    return False
