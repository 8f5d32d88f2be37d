"""Saving up: quota that is kept so that small requests cannot starve a large one.

Each limited resource of each level has at most one saver: the first request, in fair order, that is
short there, once it has waited `backfill_for` or is within its queue's guarantee. It stays the
saver, whatever happens to shares, or saving would never finish. It saves in each flavor that it could take.

Saving must freeze nobody, so it pauses: when its saver gets nowhere, and when the level has saved
for one request after another while the next that could use the quota is another queue's.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from gatekeeper.core import needs
from gatekeeper.core.application import Request
from gatekeeper.core.fairness import within_guarantee
from gatekeeper.core.ledger import Account
from gatekeeper.core.member import created
from gatekeeper.core.resources import APPLICATIONS, Key, add

#: Saving pauses when the shortfall has not shrunk for this long. It is also the first pause's length.
PATIENCE = 15 * 60.0


class Waiting(Protocol):
    """What saving up asks of the backlog."""

    def may_save(self, request: Request) -> bool:
        """Whether it waits for nothing but its queues' quota."""

    def first_short(self, level: Account, key: Key, free: int) -> Request | None:
        """The first request under this level that may save, and needs more than that."""

    def first_but_for_savings(self, level: Account) -> Request | None:
        """The request under this level that would go next if nothing were kept."""

    def changed(self, saver: Request) -> None:
        """What is kept for this request, or from it, is no longer what it was."""


@dataclass(slots=True, eq=False)
class Saving:
    saver: Request
    leaf: Account
    priority: int
    rank: int
    amount: int
    #: What the saver was when it began. If that changes, it is another request.
    terms: tuple[object, ...]
    #: When the level began to save without a break, and whether that was for an earlier saver.
    began: float
    handed_over: bool
    #: The smallest shortfall since saving began or resumed, and when that was reached.
    least_short: int
    shrank_at: float
    paused_until: float | None = None
    next_pause: float = PATIENCE
    #: Whether that pause is the level's, and so outlasts the saver.
    pauses_level: bool = False
    #: Whether the saver has waited `backfill_for`. Until then it holds back only borrowers.
    ripe: bool = False


class Savings:
    def __init__(self) -> None:
        self.levels: dict[Account, dict[Key, Saving]] = {}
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
        """The same for any ordinary request of the asker's subtree with that priority, if it is behind the saver."""
        saving = self.get(level, key)
        if saving is None or saving.paused_until is not None:
            return None
        if priority > saving.priority and not _is_owed_against(level, key, saving.leaf, asker):
            return None
        if asker is saving.leaf:
            return saving if saving.ripe else None
        while asker is not level and asker.parent:
            if asker.queue.guaranteed and within_guarantee(asker, key) and asker not in saving.leaf.ancestors:
                return None
            asker = asker.parent
        return saving

    def _seniority(self, request: Request) -> tuple[float, int]:
        held = self.on_path(request.application.account)
        return min((len(level.ancestors), saving.rank) for level, saving in held if saving.saver is request)

    def on_path(self, leaf: Account) -> Iterator[tuple[Account, Saving]]:
        for level in leaf.path:
            if level in self.levels:
                yield from ((level, saving) for saving in self.levels[level].values())

    # Who saves.

    def review(self, level: Account, now: float, waiting: Waiting, afresh: bool = False) -> float | None:
        """Bring one level's savings up to date. Returns when they next change by themselves."""
        limit, times = level.queue.limit, list[float]()
        for key in [key for key in self.levels.get(level, ()) if afresh or key not in limit]:
            self._replace(level, key, None, waiting)
        for key, _, most in level.queue.limited:
            times += self._review(level, key, max(most - level.charged.get(key, 0), 0), now, waiting)
        return min(times, default=None)

    def _review(self, level: Account, key: Key, free: int, now: float, waiting: Waiting) -> list[float]:
        first, times = waiting.first_short(level, key, free), []
        saving = before = self.get(level, key)
        if saving and not _still_saves(level, key, saving, now, waiting):
            saving = None
        if first and not (saving and saving.saver is first):
            if not _is_due(level, key, first, now):
                times.append(_ripens(first))
            elif saving is None or saving.amount <= free or _outranks(level, key, first, saving):
                saving = _begin(level, first, key, free, now, before)
        state = saving and (saving.ripe, saving.paused_until)
        if saving:
            if saving.handed_over and saving.paused_until is None and now >= saving.began + PATIENCE:
                held = waiting.first_but_for_savings(level)
                saving.began, saving.handed_over = now, False
                if held and held.application.account is not saving.leaf:
                    saving.paused_until, saving.pauses_level = now + PATIENCE, True
            times += _advance(saving, free, now)
        if saving is not before or (saving and state != (saving.ripe, saving.paused_until)):
            self._replace(level, key, saving, waiting)
        return times

    def _replace(self, level: Account, key: Key, saving: Saving | None, waiting: Waiting) -> None:
        savings = self.levels.setdefault(level, {})
        before = savings.pop(key, None)
        if before:
            add(self._savers, {before.saver: -1})
        if saving:
            savings[key] = saving
            add(self._savers, {saving.saver: 1})
        elif not savings:
            del self.levels[level]
        for each in filter(None, (before, saving)):
            waiting.changed(each.saver)
            # The other savers on its path may now be senior to it.
            for _, other in self.on_path(each.leaf):
                waiting.changed(other.saver)


def _is_owed_against(level: Account, key: Key, leaf: Account, asker: Account) -> bool:
    """Priority orders a queue's own pods. It takes nothing from another queue that is below its guarantee."""
    for account in leaf.path:
        if account is level or account is asker or account in asker.ancestors:
            break
        if within_guarantee(account, key):
            return True
    return False


def _begin(level: Account, saver: Request, key: Key, free: int, now: float, before: Saving | None) -> Saving:
    amount = needs.amount(saver, key, level)
    began = before.began if before and before.paused_until is None else now
    terms = saver.application.account, saver.pod.priority, saver.rank, amount, _terms(saver)
    saving = Saving(saver, *terms, began, began < now, amount - free, now)
    if before and before.pauses_level and not _is_guaranteed(level, key, saver):
        saving.paused_until, saving.pauses_level = before.paused_until, True
    return saving


def _advance(saving: Saving, free: int, now: float) -> list[float]:
    """Move its clocks on, and return their next deadlines."""
    saving.ripe = now >= (ripens := _ripens(saving.saver))
    short = max(saving.amount - free, 0)
    resumes = saving.paused_until is not None and now >= saving.paused_until
    if resumes:
        saving.began, saving.handed_over, saving.pauses_level = now, False, False
    if resumes or (saving.paused_until is None and short < saving.least_short):
        saving.least_short, saving.shrank_at, saving.paused_until = short, now, None
    if saving.leaf.queue.backfill_for == 0:
        saving.paused_until, saving.handed_over, saving.pauses_level = None, False, False
        return []
    if saving.paused_until is None and now >= saving.shrank_at + PATIENCE:
        saving.paused_until = now + saving.next_pause
        saving.next_pause *= 2
    patience_ends = PATIENCE + (saving.began if saving.handed_over else saving.shrank_at)
    return [saving.paused_until or patience_ends, *([] if saving.ripe else [ripens])]


def _terms(request: Request) -> tuple[object, ...]:
    application, need = request.application, request.need()
    limited = application.account.queue.capacity
    starts = APPLICATIONS in limited and not application.charged
    return request.rank, {key: need.get(key) for key in limited}, starts, application.needs_more_to_finish


def _still_saves(level: Account, key: Key, saving: Saving, now: float, waiting: Waiting) -> bool:
    saver = saving.saver
    same = saver.in_line and _terms(saver) == saving.terms and needs.amount(saver, key, level) == saving.amount
    return same and waiting.may_save(saver) and _is_due(level, key, saver, now)


def _ripens(request: Request) -> float:
    # Strict order must not depend on our clock agreeing with the API server's.
    wait = request.application.account.queue.backfill_for
    return created(request.rank) + wait if wait else -math.inf


def _is_due(level: Account, key: Key, request: Request, now: float) -> bool:
    return now >= _ripens(request) or _is_guaranteed(level, key, request)


def _is_guaranteed(level: Account, key: Key, request: Request) -> bool:
    if not level.queue.promised:
        return False
    path, amount = request.application.account.path, needs.amount(request, key, level)
    return any(within_guarantee(account, key, amount) for account in path[: path.index(level)])


def _outranks(level: Account, key: Key, request: Request, saving: Saving) -> bool:
    if request.application.account is saving.leaf:
        return request.rank < saving.rank
    challenger = _is_guaranteed(level, key, request), request.pod.priority
    return challenger > (_is_guaranteed(level, key, saving.saver), saving.priority)
