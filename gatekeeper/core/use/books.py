"""What each queue's subtree has used on nodes, by day, week and month, and which budgets that has spent.

A pod's coming or going costs one sum, whatever the depth of its queue. The sums are posted to the levels once a second,
or before anything is read. A budget's end has a timer. The timer assumes that use may double, so that most
pods do not move it.
"""

import math
from collections.abc import Iterable, Mapping

from gatekeeper.core.model import calendar
from gatekeeper.core.model.agenda import Agenda
from gatekeeper.core.model.calendar import Period, Span, Zone
from gatekeeper.core.model.records import Statement, Total, parent_name
from gatekeeper.core.model.resources import Key, Resources, Size, add, in_flavors, least
from gatekeeper.core.model.timers import Timers
from gatekeeper.core.quota.tree import Queue, Tree
from gatekeeper.core.roster.roster import Roster

HOUR = 3600
#: The part of a budget from which a queue warns.
NEARLY = 0.8
_POST_EVERY = 1.0
#: More sums than this are posted at once, since posting a second of a large list would be a long step.
_MOST_UNPOSTED = 300
#: Seconds before a budget's end from which its timer is exact.
_CLOSE = 10.0
#: The key of the timer that posts the sums. It is no queue's name.
_POSTING = "(posting)"


class Book:
    """One level's use. A period's use is the running total, less what that total was when the period began."""

    def __init__(self, zone: Zone, at: float) -> None:
        self.zone, self.at = zone, at
        self.holding: dict[Key, int] = {}
        self.total: dict[Key, float] = {}
        #: For each key of the level's budget, the most that may be held before the budget's timer is too late.
        self.allowed_for: dict[Key, int] = {}
        self._began = {period: Total(calendar.span_of(period, zone, at), {}) for period in Period}
        self._last: dict[Period, Total] = {}
        self._next_end = min(it.span.ends for it in self._began.values())

    def advance(self, now: float) -> None:
        """Count what is held until `now`. A clock that steps back changes nothing."""
        while self._next_end <= now:
            self._hold_until(self._next_end)
            for period in [period for period, it in self._began.items() if it.span.ends <= self.at]:
                self._last[period] = self.current(period)
                self._began[period] = Total(calendar.span_of(period, self.zone, self.at), dict(self.total))
            self._next_end = min(it.span.ends for it in self._began.values())
        self._hold_until(now)

    def _hold_until(self, when: float) -> None:
        if when > self.at:
            for key, amount in self.holding.items():
                self.total[key] = self.total.get(key, 0) + amount * (when - self.at)
            self.at = when

    def used(self, period: Period, key: Key) -> float:
        return self.total.get(key, 0) - self._began[period].amounts.get(key, 0)

    def ends(self, period: Period) -> float:
        return self._began[period].span.ends

    def current(self, period: Period) -> Total:
        return Total(self._began[period].span, {key: n for key in self.total if (n := self.used(period, key)) > 0})

    def statement(self) -> Statement:
        return Statement(self.at, dict(self.holding), {it: self.current(it) for it in Period}, dict(self._last))

    def plan_review(self, budget: Resources, used: Mapping[Key, float]) -> float:
        """A time before which no more of a budget is spent, or nearly so, while `allowed_for` is not passed."""
        left = ((key, part * most - used[key]) for key, most in budget.items() for part in (NEARLY, 1))
        hours = (amount / self.holding[key] for key, amount in left if amount > 0 and key in self.holding)
        seconds = min(hours, default=math.inf) * HOUR
        margin = 2 if seconds > _CLOSE else 1
        self.allowed_for = {key: margin * self.holding.get(key, 0) for key in budget}
        # Never at once, although rounding may leave a trace of the budget.
        return self.at + max(seconds / margin, 0.001)

    def move_to(self, zone: Zone) -> None:
        """Keep each period's use, and let the period end by another zone's calendar."""
        self.zone = zone
        for period, (span, amounts) in self._began.items():
            middle = (span.begins + span.ends) / 2
            self._began[period] = Total(Span(span.begins, calendar.span_of(period, zone, middle).ends), amounts)
        self._next_end = min(it.span.ends for it in self._began.values())

    @classmethod
    def of(cls, stored: Statement, zone: Zone) -> "Book":
        book = cls(zone, stored.at)
        book.holding, book._last = dict(stored.holding), dict(stored.last)
        for period, (span, amounts) in stored.current.items():
            book._began[period] = Total(span, {key: -amount for key, amount in amounts.items()})
            book.total.update(dict.fromkeys(amounts, 0.0))
        book.move_to(zone)
        return book


class Books:
    def __init__(self, tree: Tree, roster: Roster) -> None:
        self._tree, self._roster = tree, roster
        self._books: dict[str, Book] = {}
        #: By queue, size and flavor: how many more pods hold that size, and the sum of `sign * (time - _first)`.
        self._unposted: dict[tuple[str, Size, str], tuple[int, float]] = {}
        self._first = self._latest = 0.0
        self._will_post = False
        self.timers: Timers[str] = Timers()
        self.agenda = Agenda(self.timers, self._review)
        self._to_review: dict[str, None] = self.agenda.chore(self._review)
        roster.meter.on_change = self._count

    def _count(self, queue: str, size: Size, flavor: str, now: float, sign: int) -> None:
        if not (0 < len(self._unposted) < _MOST_UNPOSTED and self._first <= now < self._first + _POST_EVERY):
            self._post()
            self._first = self._latest = now
        count, moment = self._unposted.get(key := (queue, size, flavor), (0, 0.0))
        self._unposted[key], self._latest = (count + sign, moment + sign * (now - self._first)), now
        if not self._will_post and self._tree.queues[queue].budgeted:
            self._will_post = True
            self.timers.set(_POSTING, self._first + _POST_EVERY)

    def _post(self) -> None:
        unposted, self._unposted, self._will_post = self._unposted, {}, False
        for (name, size, flavor), (count, moment) in unposted.items():
            seconds = count * (self._latest - self._first) - moment
            amounts = in_flavors(size, ("", flavor)) if flavor else size
            while name and (count or seconds):
                book = self._book(name, self._latest)
                add(book.holding, amounts, count)
                for key, amount in amounts.items():
                    book.total[key] = book.total.get(key, 0) + amount * seconds
                for key, most in book.allowed_for.items():
                    # A pod that has come and gone since the last posting is no longer in `holding`.
                    if book.holding.get(key, 0) + amounts.get(key, 0) > most:
                        self._to_review[name] = None
                if not book.holding and not self._tree.at(name).exists:
                    del self._books[name]
                name = parent_name(name)

    def _book(self, name: str, now: float) -> Book:
        if (book := self._books.get(name)) is None:
            book = self._books[name] = Book(self._tree.at(name).time_zone, now)
        book.advance(now)
        return book

    def configured(self, queues: Iterable[Queue]) -> None:
        """Follow a change in the settings of these queues."""
        for queue in queues:
            if (book := self._books.get(queue.name)) and not (queue.exists or book.holding):
                del self._books[queue.name]
            elif book and book.zone != queue.time_zone:
                book.move_to(queue.time_zone)
            if queue.renews_at or (queue.spec and queue.spec.budget):
                self._to_review[queue.name] = None

    def statement(self, name: str, now: float) -> Statement | None:
        """A queue's use so far. `None` if no pod of its subtree has been seen on a node."""
        self._post()
        return self._book(name, now).statement() if name in self._books else None

    def used(self, queue: Queue, now: float) -> Mapping[Key, float]:
        """What a queue has used of its budget in this period, in the budget's own units."""
        self._post()
        book, budget = self._book(queue.name, now), queue.spec.budget if queue.spec else {}
        return {key: book.used(queue.budget_period, key) / HOUR for key in budget}

    def recall(self, name: str, stored: Statement, seen_until: float, now: float) -> None:
        """Go on from an earlier leader's statement. Call once every pod is known.

        That leader saw no change worth a write until `seen_until`. Since then only the pods that are still there count.
        """
        self._post()
        holding: Resources = self._books[name].holding if name in self._books else {}
        book = self._books[name] = Book.of(stored, self._tree.at(name).time_zone)
        book.advance(min(seen_until, now))
        book.holding = least(book.holding, holding)
        book.advance(now)
        book.holding = dict(holding)
        self._to_review[name] = None

    def _review(self, name: str, now: float) -> None:
        self.timers.cancel(name)
        self._post()
        if (queue := self._tree.queues.get(name)) is None:
            return
        budget, before = queue.spec.budget if queue.spec else {}, (queue.spent, queue.spent and queue.renews_at)
        used = self.used(queue, now) if budget else {}
        queue.spent = frozenset(key for key, most in budget.items() if used[key] >= most)
        queue.nearly_spent = frozenset(key for key, most in budget.items() if used[key] >= NEARLY * most)
        queue.renews_at = self._books[name].ends(queue.budget_period) if budget else 0.0
        if budget:
            self.timers.set(name, min(self._books[name].plan_review(budget, used), queue.renews_at))
        elif book := self._books.get(name):
            book.allowed_for = {}
        if before != (queue.spent, queue.spent and queue.renews_at):
            self._roster.ask_again(queue)
