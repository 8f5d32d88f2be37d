"""Days, weeks, months and windows in a time zone. Nothing here reads a clock.

Each edge is built from its date and then compared as a timestamp, so a night has 7 or 9 hours when the clocks change.
A time that is skipped means the moment of the change. A time that comes twice means its first occurrence.
"""

import heapq
from bisect import bisect
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from enum import StrEnum
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

Zone = tzinfo
DEFAULT_ZONE: Zone = UTC
DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
MINUTES_A_DAY = 24 * 60
_A_DAY = 24 * 3600


class Period(StrEnum):
    DAY = "Day"
    WEEK = "Week"
    MONTH = "Month"


class Span(NamedTuple):
    begins: float
    ends: float


@lru_cache(4096)
def _moment(day: date, minute: int, zone: Zone) -> float:
    wall = datetime.combine(day, time()) + timedelta(minutes=minute)
    when = wall.replace(tzinfo=zone).timestamp()
    while datetime.fromtimestamp(when - 60, zone).replace(tzinfo=None) >= wall:
        when -= 60
    return when


def span_of(period: Period, zone: Zone, now: float) -> Span:
    """The day, the week from Monday, or the month that `now` is in."""
    first = datetime.fromtimestamp(now, zone).date()
    if period is Period.MONTH:
        first = first.replace(day=1)
        after = (first + timedelta(32)).replace(day=1)
    else:
        first -= timedelta(first.weekday() if period is Period.WEEK else 0)
        after = first + timedelta(7 if period is Period.WEEK else 1)
    return Span(_moment(first, 0, zone), _moment(after, 0, zone))


def in_words(when: float, zone: Zone) -> str:
    return f"{datetime.fromtimestamp(when, zone):%a %Y-%m-%d %H:%M} {zone}"


class Daily(NamedTuple):
    """Open between two minutes of the day, on the weekdays on which it opens. Monday is 0."""

    opens: int
    closes: int
    days: frozenset[int]

    def spans(self, zone: Zone, now: float) -> Iterator[Span]:
        """From the day before `now` until nine days after it."""
        today, closes = (
            datetime.fromtimestamp(now, zone).date(),
            self.closes + MINUTES_A_DAY * (self.closes <= self.opens),
        )
        for day in (today + timedelta(offset) for offset in range(-1, 10)):
            if day.weekday() in self.days:
                yield Span(_moment(day, self.opens, zone), _moment(day, closes, zone))


class Once(NamedTuple):
    """Open between two moments. One with no offset is in the queue's time zone."""

    opens: datetime
    closes: datetime

    def spans(self, zone: Zone, now: float) -> Iterator[Span]:
        yield Span(*((it if it.tzinfo else it.replace(tzinfo=zone)).timestamp() for it in self))


Schedule = Daily | Once
Changes = tuple[tuple[float, int | None], ...]


def timetable(schedules: tuple[Schedule, ...], zone: Zone, now: float) -> Changes:
    """From `now` on, and at least for a week: each change of the first schedule that is open, with its index."""
    changes = _for_eight_days(schedules, zone, now - now % _A_DAY)
    past = bisect(changes, now, key=itemgetter(0))
    return (now, changes[past - 1][1]), *changes[past:]


def lasts_until(changes: Changes) -> float:
    """When a timetable must be made anew: at its next change, or once it could reach a day further."""
    now = changes[0][0]
    return min(now - now % _A_DAY + _A_DAY, changes[1][0] if len(changes) > 1 else float("inf"))


@lru_cache(4096)
def _for_eight_days(schedules: tuple[Schedule, ...], zone: Zone, now: float) -> Changes:
    spans = [(index, span) for index, it in enumerate(schedules) for span in it.spans(zone, now) if now < span.ends]
    horizon = now + 8 * _A_DAY if any(isinstance(it, Daily) for it in schedules) else float("inf")
    changes: list[tuple[float, int | None]] = []
    coming, begun = sorted(spans, key=itemgetter(1), reverse=True), list[tuple[int, Span]]()
    for when in sorted({now, *(edge for _, span in spans for edge in span if now < edge <= horizon)}):
        while coming and coming[-1][1].begins <= when:
            heapq.heappush(begun, coming.pop())
        while begun and begun[0][1].ends <= when:
            heapq.heappop(begun)
        first = begun[0][0] if begun else None
        if not changes or changes[-1][1] != first:
            changes.append((when, first))
    return tuple(changes)
