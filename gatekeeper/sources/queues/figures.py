"""A queue's figures as people see them. Status, metrics and `gatekeeper queues` all show these."""

from collections.abc import Mapping
from typing import NamedTuple

from gatekeeper.core.model import calendar
from gatekeeper.core.model.records import Mode, short_name
from gatekeeper.core.model.resources import (
    APPLICATIONS,
    PODS,
    Key,
    Resources,
    flavor_of,
    in_words,
    key,
    of_flavor,
    over_flavors,
    render,
    resource_of,
)
from gatekeeper.core.quota.ledger import Ledger
from gatekeeper.core.quota.tree import Queue
from gatekeeper.core.use.books import NEARLY

#: Limit (queues): Resources that no queue limits, and that are still shown and billed. Pods may request any number.
MOST_UNLIMITED = 8
#: The last words of an invalid queue's problem, when its pods go on being released under earlier settings.
STAYS_IN_FORCE = "its last valid settings stay in force"


class Figures(NamedTuple):
    max: Resources
    guaranteed: Resources
    #: `used`, `reserved` and `held_back` list the same resources, zeros included.
    used: Resources
    reserved: Resources
    held_back: Resources


class FlavorFigures(NamedTuple):
    max: Resources
    guaranteed: Resources
    #: `used` and `reserved` list the same resources, zeros included.
    used: Resources
    reserved: Resources


def figures(ledger: Ledger, queue: Queue) -> Figures:
    """A queue's figures over all flavors together."""
    account, guaranteed, demand = ledger.of(queue), queue.spec.guaranteed if queue.spec else {}, ledger.demand(queue)
    shown = {"cpu", "memory", PODS, *queue.max, *guaranteed, *queue.capacity, *_limited_for_principals(queue)}
    shown = set(map(resource_of, shown))
    others = (name for name in {*account.charged, *demand} - shown - {APPLICATIONS} if _is_request(name))
    resources = sorted([*shown, *sorted(others)[:MOST_UNLIMITED]])
    amounts = ({name: each.get(name, 0) for name in resources} for each in (account.used, account.reserved, demand))
    return Figures(of_flavor(queue.max), of_flavor(guaranteed), *amounts)


def by_flavor(ledger: Ledger, queue: Queue) -> dict[str, FlavorFigures]:
    """A queue's figures in each flavor that it may use, best first, and then in any other in which it is charged."""
    account, guaranteed = ledger.of(queue), queue.spec.guaranteed if queue.spec else {}
    own = queue.spec.flavors if queue.spec else None
    names = [flavor.name for flavor in own or queue.flavors]
    found = {}
    for name in dict.fromkeys([*names, *sorted(set(map(flavor_of, account.charged)) - {""})]):
        most, promised = of_flavor(queue.max, name), of_flavor(guaranteed, name)
        shown = {PODS, *most, *promised, *of_flavor(queue.capacity, name)}
        others = sorted(filter(_is_request, of_flavor(account.charged, name).keys() - shown))
        resources = sorted([*shown, *others[:MOST_UNLIMITED]])
        amounts = (
            {each: held.get(key(each, name), 0) for each in resources} for held in (account.used, account.reserved)
        )
        found[name] = FlavorFigures(most, promised, *amounts)
    return found


def flavors_max(queue: Queue) -> Resources:
    """The sum of a queue's maxes in its flavors, for each resource that no flavor offers without a max."""
    flavors, sums = queue.flavors, {}
    takes_every_pod = any(not flavor.resources for flavor in flavors)
    for resource in sorted({resource_of(each) for each in queue.max if flavor_of(each)}):
        offering = [it for it in flavors if resource in it.resources] or (flavors if takes_every_pod else ())
        keys = [key(resource, flavor.name) for flavor in offering]
        if keys and all(each in queue.max for each in keys):
            sums[resource] = sum(queue.max[each] for each in keys)
    return sums


def unlent(queue: Queue) -> dict[str, Resources]:
    """What a queue never lends: by flavor, and under the empty name over all flavors, where that is more."""
    found = {name: of_flavor(queue.unlent, name) for name in sorted(set(map(flavor_of, queue.unlent)))}
    in_flavors = over_flavors(queue.unlent)
    found[""] = {name: amount for name, amount in found.get("", {}).items() if amount > in_flavors.get(name, 0)}
    return {name: amounts for name, amounts in found.items() if amounts}


def flavors_as_json(flavors: Mapping[str, FlavorFigures]) -> list[dict[str, object]]:
    return [
        {"name": name, **{figure: render(amounts) for figure, amounts in shown._asdict().items()}}
        for name, shown in flavors.items()
    ]


def _is_request(name: Key) -> bool:
    return not (name.startswith("limits.") or flavor_of(name))


def _limited_for_principals(queue: Queue) -> set[str]:
    specs = [level.spec for level in queue.path if level.spec]
    return {
        name for spec in specs for kind in (spec.user_limits, spec.group_limits) for it in kind.values() for name in it
    }


def mode(queue: Queue) -> Mode:
    """The mode in force for a queue. An ancestor's `Hold` overrides whatever the queue itself says."""
    return Mode.HOLD if queue.held_by else queue.mode


def problem(queue: Queue) -> str | None:
    """Why a queue is not `Ready`, if it is not."""
    level = queue.invalid_by
    if level is None or level.spec is None:
        flaw = queue.spec.flaw if queue.spec else None
        return flaw and f"{flaw}; {STAYS_IN_FORCE}"
    return (
        level.spec.problem
        if level is queue
        else f"its ancestor {short_name(level.name)} is invalid: {level.spec.problem}"
    )


def is_at_fault(queue: Queue) -> bool:
    """Whether the queue's `problem` is its own, and not an ancestor's."""
    return queue.invalid_by in (queue, None) and problem(queue) is not None


def budget_warning(queue: Queue) -> str:
    """Says that a queue's own budget is spent, or nearly so. Otherwise empty."""
    if not queue.nearly_spent:
        return ""
    state, keys = ("spent", queue.spent) if queue.spent else (f"over {NEARLY:.0%} spent", queue.nearly_spent)
    renews = calendar.in_words(queue.renews_at, queue.time_zone)
    return f"its budget of {' and '.join(sorted(map(in_words, keys)))} is {state}, and renews on {renews}"


def window_note(queue: Queue) -> str:
    """Which of a queue's windows is open, and when that next changes. Empty for a queue with none to come."""
    if not (queue.spec and (queue.spec.window or queue.spec.switches)):
        return ""
    present = f"the window {queue.spec.window} is open" if queue.spec.window else "no window is open"
    for switch in queue.spec.switches[:1]:
        change = f"the window {switch.window} opens" if switch.window else "it closes"
        return f"{present}; {change} on {calendar.in_words(switch.at, queue.time_zone)}"
    return present
