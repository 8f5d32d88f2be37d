"""A queue's figures as people see them. Status, metrics and `gatekeeper queues` all show these."""

from typing import NamedTuple

from gatekeeper.core.ledger import Queue
from gatekeeper.core.model import Mode, short_name
from gatekeeper.core.resources import APPLICATIONS, PODS, Resources

#: Pods may request any number of resources that no queue limits. Only this many of those are shown.
MOST_UNLIMITED = 8


class Figures(NamedTuple):
    max: Resources
    guaranteed: Resources
    #: These three have the same resources, zeros included.
    used: Resources
    reserved: Resources
    held_back: Resources


def figures(queue: Queue) -> Figures:
    guaranteed, demand = queue.spec.guaranteed if queue.spec else {}, queue.demand
    shown = {"cpu", "memory", PODS, *queue.max, *guaranteed, *queue.dimensions}
    others = (name for name in {*queue.charged, *demand} - shown - {APPLICATIONS} if not name.startswith("limits."))
    resources = sorted([*shown, *sorted(others)[:MOST_UNLIMITED]])
    return Figures(
        queue.max,
        guaranteed,
        {name: queue.charged.get(name, 0) - queue.reserved.get(name, 0) for name in resources},
        {name: queue.reserved.get(name, 0) for name in resources},
        {name: demand.get(name, 0) for name in resources},
    )


def mode(queue: Queue) -> Mode:
    """A hold binds below it, whatever a descendant says."""
    return Mode.HOLD if queue.held_by else queue.mode


def problem(queue: Queue) -> str | None:
    level = queue.invalid_by
    if level is None or level.spec is None:
        return None
    return (
        level.spec.problem
        if level is queue
        else f"its ancestor {short_name(level.name)} is invalid: {level.spec.problem}"
    )
