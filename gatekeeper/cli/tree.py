"""The queue tree as `queues` and `simulate` show it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from rich.console import Console, Group
from rich.text import Text

from gatekeeper.cli.terminal import table, text
from gatekeeper.core.model import quantity, resources
from gatekeeper.core.model.records import Mode, Principal, QueueSpec, short_name
from gatekeeper.core.quota.ledger import Ledger
from gatekeeper.core.quota.tree import Queue
from gatekeeper.sources.forms import is_extended
from gatekeeper.sources.pods.pods import timestamp
from gatekeeper.sources.queues import figures
from gatekeeper.sources.queues.figures import Figures, FlavorFigures
from gatekeeper.sources.queues.warnings import warnings

_BAR = 8


class Row(NamedTuple):
    """One queue's figures and problems, ready to show."""

    queue: Queue
    figures: Figures
    #: The number of released pods. `None` if the queue's pods, and so its usage, are not known.
    admitted: int | None
    waiting: int | None
    #: Why the queue is invalid, and whether the fault is its own and not an ancestor's.
    problem: str | None
    at_fault: bool
    warnings: list[str]
    flavors: dict[str, FlavorFigures]
    waiting_jobs: int


def walk(queue: Queue) -> Iterator[Queue]:
    """The queue and its descendants: parents first, siblings by name."""
    yield queue
    for name in sorted(queue.children):
        yield from walk(queue.children[name])


def row_of(ledger: Ledger, queue: Queue) -> Row:
    account, problem = ledger.of(queue), figures.problem(queue)
    shown, at_fault = figures.figures(ledger, queue), figures.is_at_fault(queue)
    return Row(
        queue,
        shown,
        account.admitted,
        account.waiting_pods,
        problem,
        at_fault,
        [*warnings(queue), *filter(None, [figures.budget_warning(queue)])],
        figures.by_flavor(ledger, queue),
        account.waiting_jobs,
    )


def rows_of(ledger: Ledger, top: Queue) -> list[Row]:
    return [row_of(ledger, queue) for queue in walk(top)]


def as_json(row: Row) -> dict[str, Any]:
    queue, shown, known = row.queue, row.figures, row.admitted is not None
    return {
        "name": queue.name,
        "exists": queue.exists,
        "mode": figures.mode(queue),
        "problem": row.problem,
        "max": resources.render(shown.max),
        "guaranteed": resources.render(shown.guaranteed),
        "userMax": _user_max(queue),
        "weight": queue.weight,
        "used": resources.render(shown.used) if known else None,
        "reserved": resources.render(shown.reserved) if known else None,
        "flavors": figures.flavors_as_json(row.flavors) if known else None,
        "admittedPods": row.admitted,
        "waitingPods": row.waiting,
        "waitingJobs": row.waiting_jobs if known else None,
        **({"unlent": _unlent_as_json(queue)} if queue.unlent else {}),
        **(_window(queue.spec) if queue.spec and figures.window_note(queue) else {}),
    }


def _unlent_as_json(queue: Queue) -> list[dict[str, object]]:
    return [{"flavor": flavor or None, "amounts": resources.render(it)} for flavor, it in figures.unlent(queue).items()]


def _window(spec: QueueSpec) -> dict[str, str | None]:
    return {"window": spec.window or None, "nextChange": timestamp(spec.switches[0].at) if spec.switches else None}


def render(rows: list[Row], output: Console) -> Group:
    """Draw the rows as a table, with notes below. The first row is the top of the subtree."""
    # At 80 columns there is room for a column only if some queue has something to put in it.
    unused = {
        "RESERVED": not any(amount for row in rows for amount in row.figures.reserved.values()),
        "GUARANTEE": not any(row.figures.guaranteed or any(f.guaranteed for f in row.flavors.values()) for row in rows),
    }
    headers = ("QUEUE", "PODS", "WAITING", "RESOURCE", "", "USED", "RESERVED", "GUARANTEE", "MAX")
    keep = [not unused.get(header) for header in headers]
    lines = table(*(h for h, kept in zip(headers, keep, strict=True) if kept), numbers=(*headers[1:3], *headers[5:]))
    lines.collapse_padding = sum(keep) > 7
    for row in rows:
        queue = row.queue
        depth = len(queue.ancestors) - len(rows[0].queue.ancestors)
        name = "  " * depth + queue.name.rpartition(".")[2] if depth else short_name(queue.name)
        head: list[Text | str] = [
            text(name, "bold" if queue.is_leaf else ""),
            "?" if row.admitted is None else str(row.admitted),
            "?" if row.waiting is None else text(_waiting(row), "yellow" if row.waiting or row.waiting_jobs else ""),
        ]
        parts: list[tuple[list[Text | str], Figures | FlavorFigures]] = [(head, row.figures)]
        for flavor, shown in row.flavors.items():
            # A queue that inherits its flavors, and uses none, would only repeat its parent's.
            if shown.used.get(resources.PODS) or any(shown.reserved.values()) or (queue.spec and queue.spec.flavors):
                count = "?" if row.admitted is None else str(shown.used.get(resources.PODS, 0) // quantity.ONE)
                parts.append(([text(f"{'  ' * depth}  on {flavor}", "dim"), count, ""], shown))
        for head, each in parts:
            for line, cells in enumerate(_amounts(each, row.admitted is not None, output.options.ascii_only)):
                cells = [*(["", "", ""] if line else head), *cells]
                lines.add_row(*(cell for cell, kept in zip(cells, keep, strict=True) if kept))
    notes = [
        text(f"{short_name(row.queue.name)}: {note}", "yellow") for row in rows for note in _notes(row, row is rows[0])
    ]
    return Group(lines, *([""] if notes else []), *notes)


def _waiting(row: Row) -> str:
    jobs = f"{row.waiting_jobs} Job{'s' * (row.waiting_jobs > 1)}"
    return str(row.waiting) if not row.waiting_jobs else f"{row.waiting} + {jobs}" if row.waiting else jobs


def _amounts(shown: Figures | FlavorFigures, known: bool, ascii_only: bool) -> Iterator[list[Text | str]]:
    """The cells from RESOURCE on, for each resource with a max or a guarantee, or else for each device in use."""
    is_flavor = isinstance(shown, FlavorFigures)
    devices = [name for name, amount in shown.used.items() if is_extended(name) and (amount or is_flavor)]
    for resource in sorted({*shown.max, *shown.guaranteed}) or devices or ["cpu"]:
        used, reserved, most = shown.used.get(resource, 0), shown.reserved.get(resource, 0), shown.max.get(resource)
        amounts = (used, reserved, shown.guaranteed.get(resource), most)
        numbers = ["-" if amount is None else quantity.render(resource, amount) for amount in amounts]
        if not known:
            numbers[:2] = ["?", "?"]
        yield [text(resource), _bar(used, reserved, most, ascii_only) if known else Text(), *numbers]


def _notes(row: Row, is_top: bool) -> Iterator[str]:
    """The notes on one queue. The top of a subtree also gets the mode and the problem that it inherits."""
    queue = row.queue
    mode = figures.mode(queue) if is_top else queue.spec and queue.spec.mode
    if not queue.exists and queue.in_use:
        yield "no such queue exists, but pods name it"
    if row.problem and (row.at_fault or is_top):
        holds = queue.mode is not Mode.OBSERVE and not row.problem.endswith(figures.STAYS_IN_FORCE)
        yield f"invalid{', so its pods wait' if holds else ''}: {row.problem}"
    if mode is Mode.HOLD:
        yield "on hold, so nothing is released"
    if mode is Mode.OBSERVE:
        yield "only observes, so its limits do not bind"
    yield from row.warnings
    yield from filter(None, [figures.window_note(queue)])
    if most := _user_max(queue):
        yield f"each user may hold {_listed(most)}"
    for flavor, amounts in figures.unlent(queue).items():
        where = f" on {flavor}" if flavor else ""
        yield f"never lends {_listed(resources.render(amounts))}{where}; its ancestors reserve what it leaves unused"
    if queue.weight != 1:
        yield f"has weight {queue.weight} among its siblings"


def _listed(amounts: dict[str, str]) -> str:
    return ",".join(f"{resource}={amount}" for resource, amount in amounts.items())


def _user_max(queue: Queue) -> dict[str, str]:
    """The queue's max for any user who has no limit of their own."""
    return resources.render(queue.max_for(Principal("user", "*")))


def _bar(used: int, reserved: int, most: int | None, ascii_only: bool) -> Text:
    if most is None:
        return Text()
    full, held, empty = "#+." if ascii_only else "█▒░"
    # Rounded up, so that any use shows.
    solid, taken = (min(-(-amount * _BAR // max(most, 1)), _BAR) for amount in (used, used + reserved))
    colour = "red" if used + reserved > most else "yellow" if used + reserved == most else "green"
    return Text.assemble((full * solid + held * (taken - solid), colour), (empty * (_BAR - taken), "dim"))
