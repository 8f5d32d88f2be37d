"""Percentages and ceilings turned into amounts, from the root down."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from fractions import Fraction

from gatekeeper.core.model import QueueSpec, parent_name, short_name
from gatekeeper.core.quantity import ONE, render
from gatekeeper.core.resources import Resources
from gatekeeper.core.tree import Queue
from gatekeeper.sources.native.quotaqueue import CapacityFrom, Declared

_REMEDIES = {
    "max": "set capacityFrom to a source that limits {0}, or give an ancestor a max for {0}",
    "guaranteed": "give this queue or an ancestor a max for {0}, or set capacityFrom",
    "userMax": "give this queue or an ancestor a max for {0}, or set capacityFrom",
    "surge": "give this queue a max for {0}",
}


def resolve(queues: Iterable[Declared], ceiling: Callable[[CapacityFrom], Resources]) -> dict[str, QueueSpec]:
    specs: dict[str, QueueSpec] = {}
    #: For each queue, the nearest max at or above it in each resource.
    nearest: dict[str, Resources] = {"": {}}
    for queue in sorted(queues, key=lambda queue: len(queue.settings.name)):
        name = ancestor = queue.settings.name
        while (ancestor := parent_name(ancestor)) not in nearest:
            pass
        above, spec = nearest[ancestor], queue.settings
        try:
            if queue.capacity_from or queue.max:
                capacity = ceiling(queue.capacity_from) if queue.capacity_from else {}
                spec = replace(spec, max={**capacity, **spec.max, **_of("max", queue.max, {**above, **capacity})})
            if queue.guaranteed:
                parts = _of("guaranteed", queue.guaranteed, {**above, **spec.max})
                spec = replace(spec, guaranteed={**spec.guaranteed, **parts})
            if queue.user_max:
                spec = replace(spec, user_limits={"*": _amounts("userMax", queue.user_max, {**above, **spec.max})})
            if queue.surge:
                spec = replace(spec, surge=_amounts("surge", queue.surge, spec.max))
        except ValueError as error:
            spec = replace(spec, problem=str(error))
        specs[name], nearest[name] = spec, {**above, **spec.max}
    return specs


def _amounts(part: str, written: Mapping[str, int | Fraction], bases: Resources) -> dict[str, int]:
    percentages = {resource: each for resource, each in written.items() if isinstance(each, Fraction)}
    return {resource: each for resource, each in written.items() if isinstance(each, int)} | _of(
        part, percentages, bases
    )


def _of(part: str, percentages: Mapping[str, Fraction], bases: Resources) -> dict[str, int]:
    amounts = {}
    for resource, fraction in percentages.items():
        if resource not in bases:
            raise ValueError(f"spec.{part}.{resource} is a percentage with no base: {_REMEDIES[part].format(resource)}")
        # Only CPU comes in parts: half of five GPUs is two.
        step = 1 if resource in ("cpu", "limits.cpu") else ONE
        amounts[resource] = fraction.numerator * bases[resource] // (fraction.denominator * step) * step
    return amounts


def warnings(queue: Queue) -> list[str]:
    """Guarantees that cannot all be honoured: its own, its children's, or its own with its siblings'."""
    found = []
    own = queue.spec.guaranteed if queue.spec else {}
    for resource, amount in own.items():
        if amount > (most := _tightest_max(queue, resource, amount)):
            found.append(
                f"guaranteed {resource} is {render(resource, amount)}, above the max of {render(resource, most)}"
            )
    for parent in filter(None, (queue, queue.parent)):
        for resource, total in parent.promised.items():
            most = min(_tightest_max(parent, resource, total), parent.guaranteed[resource])
            if total > most and (parent is queue or most >= queue.guaranteed.get(resource, 0) > 0):
                found.append(
                    f"the guarantees of {resource} under {short_name(parent.name)} add up to "
                    f"{render(resource, total)}, but it has only {render(resource, most)}"
                )
    return found


def _tightest_max(queue: Queue, resource: str, default: int) -> int:
    return min((level.max[resource] for level in queue.path if resource in level.max), default=default)
