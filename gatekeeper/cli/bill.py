"""The answer to `usage`: each queue's `status.usage`, plus what it has used since that was written."""

import csv
import sys
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from gatekeeper.cli import tree
from gatekeeper.cli.cluster import find_controller, queue_named
from gatekeeper.cli.reader import Reader
from gatekeeper.cli.terminal import columns, safe
from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import Statement, short_name
from gatekeeper.core.model.resources import PODS, flavor_of, resource_of
from gatekeeper.core.quota.tree import Queue
from gatekeeper.core.use.books import HOUR, Book
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ClusterError
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pods.pods import timestamp
from gatekeeper.sources.queues import statements

#: A status is carried on for at most this long. An older one shows that the controller is down, or far behind.
_FRESH_FOR = 15 * 60.0
_FORMULA = tuple("=+-@")


class Line(msgspec.Struct, rename="camel"):
    queue: str
    flavor: str | None
    resource: str
    unit: str
    period: str
    begins: str = msgspec.field(name="from")
    until: str
    used: float
    budget: float | None
    last_period: float | None


async def lines(client: Client, name: str | None) -> list[Line]:
    source, now = (await find_controller(client, None)).source(), time.time()
    if not isinstance(source, QuotaQueues):
        raise ClusterError("YuniKorn's queues have no status to keep their use: see the Chargeback dashboard")
    await Reader(client).queues(source)
    found: list[Line] = []
    for queue in tree.walk(queue_named(source.engine.tree, name)):
        if stored := source.queues.stored.get(short_name(queue.name)):
            statement = statements.from_status(stored.status, now)
            book = Book.of(statement, queue.time_zone) if statement else Book(queue.time_zone, now)
            book.advance(min(now, book.at + _FRESH_FOR))
            book.holding = {}
            book.advance(now)
            found += _of_queue(queue, book.statement())
    return found


def _of_queue(queue: Queue, statement: Statement) -> Iterator[Line]:
    budget, period = queue.spec.budget if queue.spec else {}, queue.budget_period
    (span, used), last = statement.current[period], statement.last.get(period)
    for key in sorted({*budget, *used, *(last.amounts if last else ())}, key=lambda it: (flavor_of(it), it)):
        if (resource := resource_of(key)) != PODS or key in budget:
            in_bytes = resource.endswith(("memory", "storage")) or resource.startswith("hugepages-")
            unit = ONE * (2**30 if in_bytes else 1)
            yield Line(
                *(queue.name, flavor_of(key) or None, resource, "GiB-hours" if in_bytes else "hours", period),
                begins=timestamp(span.begins),
                until=timestamp(span.ends),
                used=round(used.get(key, 0) / HOUR / unit, 3),
                budget=round(budget[key] / unit, 3) if key in budget else None,
                last_period=round(last.amounts.get(key, 0) / HOUR / unit, 3) if last else None,
            )


def as_json(found: list[Line]) -> Any:
    return msgspec.to_builtins(found)


def print_csv(found: list[Line]) -> None:
    """A spreadsheet would run a cell that begins like a formula, so such a cell gets an apostrophe."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(Line.__struct_encode_fields__)
    for line in found:
        cells = ("" if it is None else safe(it).strip() for it in msgspec.structs.astuple(line))
        writer.writerow(f"'{cell}" if cell.startswith(_FORMULA) else cell for cell in cells)


def render(found: list[Line]) -> Iterator[str]:
    if not found:
        yield "No use is recorded yet. It counts from when a pod has a node, and shows within a minute."
        return
    rows = [_cells(line) for line in found]
    headers = [header for header in rows[0] if any(row[header] != "-" for row in rows)]
    yield from columns([headers, *([row[header] for header in headers] for row in rows)])


def _cells(line: Line) -> dict[str, str]:
    def hours(amount: float | None) -> str:
        return "-" if amount is None else f"{amount:,.{1 if amount >= 10 else 3}f}".rstrip("0").rstrip(".")

    return {
        "QUEUE": short_name(line.queue),
        "FLAVOR": line.flavor or "-",
        "RESOURCE": line.resource + " (GiB)" * (line.unit != "hours"),
        "HOURS": hours(line.used),
        "BUDGET": hours(line.budget),
        "SPENT": "-" if line.budget is None else f"{line.used / line.budget if line.budget else 1:.0%}",
        "LAST PERIOD": hours(line.last_period),
        "PERIOD": f"{line.period} until {line.until}",
    }
