from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from gatekeeper.core.model.calendar import Daily, Period, span_of, timetable

BERLIN, EVERY_DAY = ZoneInfo("Europe/Berlin"), frozenset(range(7))


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def first_span(schedule, zone, now):
    (_, closed), (opens, _), (closes, _), *_ = timetable((schedule,), zone, at(now))
    assert closed is None
    return opens, (closes - opens) / 3600


@pytest.mark.parametrize(("day", "hours"), [("2027-03-27", 7), ("2027-06-01", 8), ("2027-10-30", 9)])
def test_a_night_has_as_many_hours_as_the_clocks_give_it(day, hours):
    assert first_span(Daily(22 * 60, 6 * 60, EVERY_DAY), BERLIN, f"{day}T12:00")[1] == hours


def test_a_skipped_time_is_the_moment_of_the_change_and_a_repeated_one_its_first_occurrence():
    assert first_span(Daily(150, 240, EVERY_DAY), BERLIN, "2027-03-27T12:00") == (at("2027-03-28T01:00"), 1)
    assert first_span(Daily(150, 180, EVERY_DAY), BERLIN, "2027-03-27T12:00") == (at("2027-03-29T00:30"), 0.5)
    assert first_span(Daily(150, 240, EVERY_DAY), BERLIN, "2027-10-30T12:00") == (at("2027-10-31T00:30"), 2.5)


def test_a_window_across_midnight_belongs_to_the_day_on_which_it_opens():
    fridays = (Daily(20 * 60, 7 * 60, frozenset([4])),)
    assert timetable(fridays, UTC, at("2027-01-02T06:00"))[:2] == (
        (at("2027-01-02T06:00"), 0),
        (at("2027-01-02T07:00"), None),
    )
    assert timetable(fridays, UTC, at("2027-01-01T06:00"))[0][1] is None


@pytest.mark.parametrize(
    ("period", "zone", "now", "begins", "ends"),
    [
        (Period.MONTH, BERLIN, "2026-12-31T23:30", "2026-12-31T23:00", "2027-01-31T23:00"),
        (Period.MONTH, UTC, "2028-02-29T23:59", "2028-02-01T00:00", "2028-03-01T00:00"),
        (Period.WEEK, BERLIN, "2027-03-28T12:00", "2027-03-21T23:00", "2027-03-28T22:00"),
        (Period.DAY, ZoneInfo("America/Santiago"), "2026-09-06T12:00", "2026-09-06T04:00", "2026-09-07T03:00"),
    ],
)
def test_a_period_follows_the_calendar(period, zone, now, begins, ends):
    assert span_of(period, zone, at(now)) == (at(begins), at(ends))
