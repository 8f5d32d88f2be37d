"""Reads a QuotaQueue's `windows` and `timeZone`."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from gatekeeper.core.model.calendar import DAYS, DEFAULT_ZONE, MINUTES_A_DAY, Daily, Once, Schedule, Zone
from gatekeeper.core.model.quantity import quote
from gatekeeper.sources import forms
from gatekeeper.sources.forms import in_field
from gatekeeper.sources.queues import amounts
from gatekeeper.sources.queues.amounts import FewQuantities, Quantities, Written

#: Limit (queues): Windows of a queue.
MOST_WINDOWS = 32
_TIME_OF_DAY = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])|(24):(00)")
_FORMS = 'write "20:00", or a date such as "2027-03-01T00:00:00Z"'


class _InFlavor(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    max: FewQuantities | None = None
    guaranteed: FewQuantities | None = None


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    """One entry of `spec.windows`, as it is written."""

    opens: Any = msgspec.field(default="00:00", name="from")
    until: Any = "24:00"
    days: Annotated[list[str], msgspec.Meta(min_length=1, max_length=len(DAYS))] | None = None
    max: Quantities | None = None
    guaranteed: Quantities | None = None
    flavors: Annotated[list[_InFlavor], msgspec.Meta(max_length=forms.MOST_FLAVORS)] | None = None


class Window(NamedTuple):
    #: How people know the window, such as `20:00 to 07:00`.
    name: str
    schedule: Schedule
    max: Written
    guaranteed: Written


def zone(name: str) -> Zone:
    with suppress(KeyError, ValueError, OSError, TypeError):
        # Only some systems have these, and the commands must read a queue as the controller does.
        if not name.startswith(("localtime", "posix", "right/")):
            return DEFAULT_ZONE if name == "UTC" else ZoneInfo(name)
    raise ValueError(f"{quote(name)} is not a time zone such as Europe/Berlin or UTC")


def read(index: int, entry: Entry, flavors: tuple[str, ...]) -> Window:
    """`flavors` are those that the queue lists."""
    field = f"windows[{index}]"
    most, guaranteed = amounts.read(f"{field}.max", entry.max), amounts.read(f"{field}.guaranteed", entry.guaranteed)
    for it in entry.flavors or ():
        if it.name not in flavors:
            raise ValueError(f"spec.{field}.flavors: spec.flavors does not list {quote(it.name)}")
        most |= amounts.read(f"{field}.flavors[{it.name}].max", it.max, it.name)
        guaranteed |= amounts.read(f"{field}.flavors[{it.name}].guaranteed", it.guaranteed, it.name)
    if not (most or guaranteed):
        raise ValueError(f"spec.{field}: it changes nothing; give it a max or a guaranteed")
    with in_field(f"spec.{field}.from"):
        opens = _edge(entry.opens)
    with in_field(f"spec.{field}.until"):
        closes = _edge(entry.until)
    with in_field(f"spec.{field}"):
        schedule = _schedule(opens, closes, entry.days)
    days = f" on {', '.join(entry.days)}" if entry.days else ""
    return Window(f"{entry.opens} to {entry.until}{days}", schedule, most, guaranteed)


def _edge(written: Any) -> int | datetime:
    """A minute of the day, or a moment."""
    if isinstance(written, int | float):
        raise ValueError(f"it is the number {written}, as YAML may read a time with no quotes; {_FORMS}")
    if match := _TIME_OF_DAY.fullmatch(text := str(written)):
        return 60 * int(match[1] or match[3]) + int(match[2] or match[4])
    try:
        moment = datetime.fromisoformat(text[:64])
    except ValueError:
        raise ValueError(f"{quote(text)} is no time; {_FORMS}") from None
    if not 1970 < moment.year < 9000:
        raise ValueError(f"{quote(text)} is not in the years 1971 to 8999")
    return moment


def _schedule(opens: int | datetime, closes: int | datetime, days: list[str] | None) -> Schedule:
    if isinstance(opens, int) and isinstance(closes, int):
        if unknown := [day for day in days or () if day not in DAYS]:
            raise ValueError(f"days has {quote(unknown[0])}, which is none of {', '.join(DAYS)}")
        if opens == MINUTES_A_DAY:
            raise ValueError('from is "24:00"; write "00:00", with the next day in days')
        return Daily(opens, closes, frozenset(map(DAYS.index, days or DAYS)))
    if isinstance(opens, int) or isinstance(closes, int) or days:
        raise ValueError("from and until must both be times of day, or both be dates with no days")
    ((begins, ends),) = Once(opens, closes).spans(DEFAULT_ZONE, 0)
    if ends <= begins:
        raise ValueError("until must be later than from")
    return Once(opens, closes)
