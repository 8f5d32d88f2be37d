"""Each queue's settings in force, from the root down: percentages and ceilings turned into amounts, or, for an
invalid queue, its last valid settings. The window that is open then replaces the amounts that it names."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from gatekeeper.core.model import resources
from gatekeeper.core.model.calendar import DEFAULT_ZONE, Span, Zone, lasts_until, timetable
from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import Mode, QueueSpec, Switch, parent_name
from gatekeeper.core.model.resources import PODS, Key, Resources, flavor_of, in_words, resource_of
from gatekeeper.sources.queues.ceilings import Ceiling
from gatekeeper.sources.queues.flavors import Flavors
from gatekeeper.sources.queues.last_valid import LastValid
from gatekeeper.sources.queues.quotaqueue import CapacityFrom, Declared
from gatekeeper.sources.queues.windows import Window

_REMEDIES = {
    "max": "set capacityFrom to a source that limits {0}, or give an ancestor a max for {0}",
    "guaranteed": "give this queue or an ancestor a max for {0}, or set capacityFrom",
    "userMax": "give this queue or an ancestor a max for {0}, or set capacityFrom",
    "surge": "give this queue a max for {0}",
}


class Resolved(NamedTuple):
    in_force: QueueSpec
    #: For a queue with windows, its settings while none is open.
    usual: QueueSpec | None


class Timed(NamedTuple):
    """A queue's settings by its windows, with all that they rest on. The week's switches are costly to work out."""

    in_force: QueueSpec
    lasts: Span
    made_from: tuple[QueueSpec, Declared, Zone]
    #: The nearest max above the queue, if a window's amounts may depend on it.
    above: Resources | None


def resolve(
    queues: Iterable[Declared],
    ceiling: Callable[[CapacityFrom], Ceiling],
    flavors: Flavors,
    last_valid: Callable[[Declared], LastValid | None],
    timed: dict[str, Timed],
    now: float,
) -> Iterator[Resolved]:
    """Each queue's settings, parents first. `timed` is kept between calls, and gains each queue that has windows."""
    zones = {"": DEFAULT_ZONE}
    #: For each queue, the nearest max at or above it in each resource.
    nearest: dict[str, Resources] = {"": {}}
    #: The queues at or below a ceiling with a missing or empty pool. A percentage of a resource that only that pool
    #: limited has no base, and counts as 0.
    short: set[str] = set()
    named, unlisted, problem_of = cache(flavors.named), cache(flavors.unlisted), cache(flavors.problem)
    for queue in sorted(queues, key=lambda queue: len(queue.settings.name)):
        name = ancestor = queue.settings.name
        while (ancestor := parent_name(ancestor)) not in nearest:
            pass
        above, spec = nearest[ancestor], queue.settings
        if listed := tuple(queue.flavors):
            problem = spec.problem or problem_of(listed)
            spec = replace(spec, flavors=named(listed), unlisted_flavors=unlisted(listed), problem=problem)
        found = {flavor: ceiling(each) for flavor, each in {"": queue.capacity_from, **queue.flavors}.items() if each}
        unlimited = _unlimited(found, spec.max)
        try:
            capacity, closed, missing = _capacity(queue, found)
            if missing or ancestor in short:
                short.add(name)
                above = _no_bases(queue) | dict(above)
            if missing or unlimited:
                spec = replace(spec, warnings=(*missing, *unlimited.values()))
            if found or queue.max:
                parts = _of("max", queue.max, {**above, **capacity})
                spec = replace(spec, max={**capacity, **spec.max, **parts, **closed}, ceiling=capacity)
            if queue.guaranteed:
                parts = _of("guaranteed", queue.guaranteed, {**above, **spec.max})
                spec = replace(spec, guaranteed={**spec.guaranteed, **parts})
            if queue.user_max:
                spec = replace(spec, user_limits={"*": _amounts("userMax", queue.user_max, {**above, **spec.max})})
            if queue.surge:
                spec = replace(spec, surge=_amounts("surge", queue.surge, spec.max))
            if queue.windows:
                timed[name] = _by_the_clock(timed.get(name), spec, queue, above, spec.time_zone or zones[ancestor], now)
        except ValueError as error:
            spec = replace(
                spec, problem="; ".join((str(error), *(unlimited[key] for key in queue.max if key in unlimited)))
            )
        if spec.problem and (last := last_valid(queue)):
            spec = replace(
                last.settings,
                flaw=spec.problem,
                problem=flavors.why_uncounted(last.settings.flavors or ()),
                mode=Mode.HOLD if spec.mode is Mode.HOLD else last.settings.mode,
                unlisted_flavors=unlisted(tuple(last.flavors)) if last.flavors else (),
                warnings=(),
            )
            queue = last.declared
            bases = {**_no_bases(queue), **spec.max, **above}
            if queue.windows:
                timed[name] = _by_the_clock(timed.get(name), spec, queue, bases, spec.time_zone or zones[ancestor], now)
        zones[name] = spec.time_zone or zones[ancestor]
        if usual := spec if queue.windows and not spec.problem else None:
            spec = timed[name].in_force
        nearest[name] = {**nearest[ancestor], **spec.max}
        yield Resolved(spec, usual)


def _no_bases(queue: Declared) -> dict[Key, int]:
    """A base of 0 for each of a queue's percentages."""
    of_windows = (key for window in queue.windows for key in (*window.max, *window.guaranteed))
    return dict.fromkeys((*queue.max, *queue.guaranteed, *queue.user_max, *of_windows), 0)


def _in_window(spec: QueueSpec, queue: Declared, window: Window, above: Resources) -> QueueSpec:
    """A queue's settings while a window is open. Percentages of the queue's own max follow the window's max."""
    most = {**spec.max, **_amounts("max", window.max, {**above, **spec.ceiling})}
    bases = {**above, **most}
    guaranteed = _amounts("guaranteed", {**spec.guaranteed, **queue.guaranteed, **window.guaranteed}, bases)
    limits = {"*": _amounts("userMax", queue.user_max, bases)} if queue.user_max else spec.user_limits
    return replace(spec, max=most, guaranteed=guaranteed, user_limits=limits, window=window.name)


def _by_the_clock(
    last: Timed | None, spec: QueueSpec, queue: Declared, above: Resources, zone: Zone, now: float
) -> Timed:
    is_current = last and last.lasts.begins <= now < last.lasts.ends
    if last and is_current and last.made_from == (spec, queue, zone) and last.above in (None, above):
        return last
    in_windows = [_in_window(spec, queue, window, above) for window in queue.windows]
    changes = timetable(tuple(window.schedule for window in queue.windows), zone, now)
    (_, present), *later = ((when, spec if index is None else in_windows[index]) for when, index in changes)
    in_force = replace(present, switches=tuple(Switch(when, it.window, it.max) for when, it in later))
    written: list[Mapping[str, int | Fraction]] = [queue.guaranteed, queue.user_max]
    written += (part for it in queue.windows for part in (it.max, it.guaranteed))
    is_plain = all(isinstance(amount, int) for part in written for amount in part.values())
    return Timed(in_force, Span(now, lasts_until(changes)), (spec, queue, zone), None if is_plain else above)


def _amounts(part: str, written: Mapping[str, int | Fraction], bases: Resources) -> dict[str, int]:
    percentages = {resource: each for resource, each in written.items() if isinstance(each, Fraction)}
    return {resource: each for resource, each in written.items() if isinstance(each, int)} | _of(
        part, percentages, bases
    )


def _unlimited(found: Mapping[str, Ceiling], written: Resources) -> dict[Key, str]:
    """A warning for each resource that a pool leaves without a ceiling, unless the queue's max gives it an amount."""
    return {
        key: f"{_place(flavor)}.capacityFrom: {text}"
        for flavor, each in found.items()
        for resource, text in each.unlimited.items()
        if (key := resources.key(resource, flavor)) not in written
    }


def _capacity(queue: Declared, found: Mapping[str, Ceiling]) -> tuple[Resources, Resources, tuple[str, ...]]:
    """A queue's ceilings, a max that closes each flavor with no pool left, and warnings of missing and empty pools."""
    gone = [flavor for flavor, each in found.items() if each.limits is None]
    missing = {
        flavor: f"{_place(flavor)}.capacityFrom: {', '.join(each.missing)}"
        for flavor, each in found.items()
        if each.missing
    }
    if gone and (gone[0] == "" or len(gone) == len(queue.flavors)):
        raise ValueError(f"{missing[gone[0]]}; create it or correct the name")
    return (
        {resources.key(name, flavor): n for flavor, each in found.items() for name, n in (each.limits or {}).items()},
        {resources.key(PODS, flavor): 0 for flavor in gone},
        tuple(
            f"{text}, so {'the flavor takes no pods' if flavor in gone else 'only the others count'}"
            for flavor, text in missing.items()
        )
        + tuple(f"{_place(flavor)}.capacityFrom: {text}" for flavor, each in found.items() for text in each.empty),
    )


def _place(flavor: str) -> str:
    return f"spec.flavors[{flavor}]" if flavor else "spec"


def _of(part: str, percentages: Mapping[str, Fraction], bases: Resources) -> dict[str, int]:
    amounts = {}
    for key, fraction in percentages.items():
        resource = resource_of(key)
        if key not in bases:
            remedy = _REMEDIES[part].format(in_words(key))
            raise ValueError(f"{_place(flavor_of(key))}.{part}.{resource} is a percentage with no base: {remedy}")
        # Only CPU comes in parts: half of five GPUs is two.
        step = 1 if resource in ("cpu", "limits.cpu") else ONE
        amounts[key] = fraction.numerator * bases[key] // (fraction.denominator * step) * step
    return amounts
