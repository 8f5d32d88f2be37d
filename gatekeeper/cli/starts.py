"""The expected start, as `why` and `pods` show it."""

import time

import msgspec

from gatekeeper.cli.terminal import age
from gatekeeper.core.model.records import Start
from gatekeeper.sources.pods.pods import timestamp


class Expected(msgspec.Struct):
    """When a waiting pod or Job is expected to be released."""

    at: str
    #: `latest` holds unless later work goes ahead or nodes are slow to come. `earliest` always holds. `estimate` is a
    #: guess, and may lie in the past.
    kind: str
    #: What the time rests on.
    basis: str
    seconds: int


def of(start: Start | None) -> Expected | None:
    return start and Expected(timestamp(start.at), start.kind, start.basis, round(start.at - time.time()))


def in_brief(it: Expected) -> str:
    if it.kind == "estimate":
        return f"perhaps in {age(it.seconds)}" if it.seconds > 0 else "later than usual"
    return f"within {_rounded_up(it.seconds)}" if it.kind == "latest" else f"not for {age(it.seconds)}"


def in_full(it: Expected) -> str:
    if it.kind == "estimate":
        return f"{in_brief(it)}. That is only a guess, from {it.basis}."
    if it.kind == "earliest":
        return f"not before {it.at}, which is {it.basis}."
    return f"by {it.at}, unless later work goes ahead or nodes are slow to come. That follows from {it.basis}."


def _rounded_up(seconds: int) -> str:
    unit = next(size for size in (86400, 3600, 60, 1) if seconds >= 2 * size or size == 1)
    return age(-(-seconds // unit) * unit)
