"""A queue's use as `status.usage`, and its recent waits as `status.recentWaits`, for people and the next leader."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any

import msgspec

from gatekeeper.core.model import quantity
from gatekeeper.core.model.calendar import Period, Span
from gatekeeper.core.model.records import Statement, Total
from gatekeeper.core.model.resources import PODS, Key, Resources, Size, render, resource_of
from gatekeeper.core.quota.tree import Queue
from gatekeeper.core.use.books import HOUR
from gatekeeper.core.use.waits import MOST_SIZES
from gatekeeper.sources.pods.pods import timestamp
from gatekeeper.sources.queues.figures import MOST_UNLIMITED
from gatekeeper.sources.queues.stored_amounts import StoredAmounts, to_store

Json = dict[str, Any]
_Time = Annotated[datetime, msgspec.Meta(tz=True)]
#: A statement from further in the future, or from longer ago, counts as none.
_SKEW, _OLDEST = 24 * HOUR, 400 * 24 * HOUR
#: Seconds of use by which a stored statement may be out. Its time has whole seconds.
_LEEWAY = 2


class _Total(StoredAmounts, kw_only=True):
    begins: _Time = msgspec.field(name="from")
    until: _Time

    def total(self) -> Total:
        return Total(
            Span(self.begins.timestamp(), self.until.timestamp()), {k: n * HOUR for k, n in self.read().items()}
        )


class _Usage(msgspec.Struct, rename="camel"):
    at: _Time
    period: Period
    current: _Total
    last: _Total | None = None
    holding: StoredAmounts | None = None
    other_periods: dict[Period, _Total] = {}


class _Wait(msgspec.Struct):
    size: Annotated[dict[str, str], msgspec.Meta(max_length=16)]
    seconds: Annotated[int, msgspec.Meta(ge=0, le=2**31)]


def shown(queue: Queue, amounts: Mapping[Key, float]) -> list[Key]:
    """The keys that people see: the usual resources, those that are limited or have a budget, and a few others."""
    budgets = (key for level in queue.budgeted if level.spec for key in level.spec.budget)
    known = {"cpu", "memory", PODS, *map(resource_of, (*queue.capacity, *queue.max, *budgets))}
    others = sorted({resource_of(it) for it in amounts if not it.startswith("limits.")} - known)[:MOST_UNLIMITED]
    return [it for it in amounts if resource_of(it) in known or resource_of(it) in others]


def in_hours(queue: Queue, total: Total) -> Resources:
    """Rounded up, so that a budget that is spent stays so."""
    return {it: _rounded(it, math.ceil(total.amounts[it] / HOUR)) for it in shown(queue, total.amounts)}


def _rounded(key: Key, amount: int) -> int:
    step = 2**20 * quantity.ONE if resource_of(key).endswith(("memory", "storage")) else 1
    return min(-(-amount // step) * step, quantity.LARGEST)


def status_of(queue: Queue, statement: Statement) -> Json:
    def written(total: Total) -> Json:
        return {
            "from": timestamp(total.span.begins),
            "until": timestamp(total.span.ends),
            **to_store(in_hours(queue, total)),
        }

    period, holding = queue.budget_period, {it: statement.holding[it] for it in shown(queue, statement.holding)}
    return {
        "at": timestamp(statement.at),
        "period": period,
        "current": written(statement.current[period]),
        **({"last": written(last)} if (last := statement.last.get(period)) else {}),
        "holding": to_store(holding),
        "otherPeriods": {str(name): written(it) for name, it in statement.current.items() if name is not period},
    }


def from_status(status: Any, now: float) -> Statement | None:
    """`None` if `status.usage` is missing or malformed."""
    try:
        it = msgspec.convert(status["usage"], _Usage)
        current = {period: each.total() for period, each in (it.other_periods | {it.period: it.current}).items()}
        last, holding = {it.period: it.last.total()} if it.last else {}, it.holding.read() if it.holding else {}
    except (msgspec.ValidationError, ValueError, KeyError, TypeError):
        return None
    times = it.at.timestamp(), *(total.span.begins for total in current.values())
    is_sound = all(now - _OLDEST < when < now + _SKEW for when in times) and all(
        t.span.ends < now + _OLDEST for t in current.values()
    )
    return Statement(it.at.timestamp(), holding, current, last) if is_sound else None


def foretells(stored: Statement, present: Statement, queue: Queue) -> bool:
    """Whether a reader who carries a stored statement on arrives at the present one, give or take a few seconds."""
    used, before = present.current[Period.MONTH].amounts, stored.current.get(Period.MONTH)
    for each in shown(queue, {**used, **present.holding}):
        held = stored.holding.get(each, 0)
        carried_on = (before.amounts.get(each, 0) if before else 0) + held * (present.at - stored.at)
        leeway = _LEEWAY * held + _rounded(each, 1) * HOUR
        if held != present.holding.get(each, 0) or abs(carried_on - used.get(each, 0)) > leeway:
            return False
    return True


def waits_status(waits: Mapping[Size, float]) -> list[Json]:
    return [{"size": render(size), "seconds": round(seconds)} for size, seconds in waits.items() if len(size) <= 16]


def waits_from_status(status: Any) -> dict[Size, float]:
    try:
        stored = msgspec.convert(status["recentWaits"][:MOST_SIZES], list[_Wait])
        return {Size({name: quantity.parse(text) for name, text in it.size.items()}): it.seconds for it in stored}
    except (msgspec.ValidationError, ValueError, KeyError, TypeError):
        return {}
