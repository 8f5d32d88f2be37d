"""The answer to `pods`. A report on one namespace reads only its pods, so the cost does not grow with the cluster."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping

import msgspec

from gatekeeper.cli import abridging, placement, starts, status, tree
from gatekeeper.cli.cluster import find_controller, namespace_or_default, queue_named, queue_path
from gatekeeper.cli.reader import Reader
from gatekeeper.cli.terminal import age, columns, requests, safe
from gatekeeper.core.engine import Engine
from gatekeeper.core.model import resources
from gatekeeper.core.model.records import ROOT, Pod, Reason, Workload, short_name
from gatekeeper.core.view import Portion
from gatekeeper.kube.client import Client
from gatekeeper.kube.events import Event
from gatekeeper.sources.gangs import identity
from gatekeeper.sources.pipeline.source import Source

#: How many unplaced gangs are explained below the table.
_GANGS = 3


class Entry(msgspec.Struct, rename="camel"):
    """An application's released pods, or its waiting pods."""

    namespace: str
    name: str
    #: The queue's path. `None` if what the user may read does not tell.
    queue: str | None
    user: str | None
    flavors: list[str]
    pods: int
    #: What the pods request, with what is or would be reserved for their gang.
    size: dict[str, str]
    age_seconds: int
    reason: str | None = None
    #: Whether this is a Job that waits suspended. It then has no pods, and `size` is what its turn will reserve.
    suspended: bool = False
    #: Set if these are a gang's released pods, and some of them have no node.
    gang: placement.Gang | None = None
    expected_start: starts.Expected | None = None
    #: The priority in line, if these pods wait and `quota-gatekeeper.io/priority` sets it.
    priority: int | None = None


class Others(msgspec.Struct, rename="camel"):
    """How many pods other namespaces have in a queue, according to the queue's status."""

    queue: str
    admitted_pods: int
    waiting_pods: int


class Report(msgspec.Struct, rename="camel"):
    """The applications that hold quota, and the applications that wait."""

    #: The namespace that is shown. `None` if the report covers all namespaces.
    namespace: str | None
    holding: list[Entry]
    #: The applications that wait, queue by queue, in line order.
    waiting: list[Entry]
    other_namespaces: list[Others]
    missing_rights: list[str]


async def report(
    client: Client, queue: str | None, namespace: str | None, everywhere: bool, yunikorn_namespace: str | None
) -> Report:
    reader, controller = Reader(client), await find_controller(client, yunikorn_namespace)
    if everywhere and await reader.whole_cluster(source := controller.source()):
        holding, waiting = _portions(source.engine, queue_named(source.engine.tree, queue).name)
        if source.evicting:
            waiting = [_with_victims(source.engine, portion) for portion in waiting]
        waiting = await _with_told_reasons(reader, waiting)
        return Report(None, *await _entries(reader, source.engine, holding, waiting, True), [], reader.missing_rights)

    namespace, lacked = namespace_or_default(client, namespace), len(reader.missing_rights)
    await reader.one_namespace(source := controller.source(), namespace)
    engine, knows_the_rules = source.engine, controller.known and len(reader.missing_rights) == lacked
    top = queue_named(engine.tree, queue).name if knows_the_rules else queue_path(queue)
    holding, waiting = _portions(engine, top)
    if any(_has_its_nodes_flavor(engine, pod) for portion in holding for pod in portion.pods):
        await reader.nodes(source)
        holding, waiting = _portions(engine, top)
    # Only the controller has seen what other namespaces hold.
    events = await reader.last_events(namespace) if waiting else {}
    waiting = [portion._replace(reason=_reason(portion, events, knows_the_rules)) for portion in waiting]
    others = list(_others(source, holding, waiting, top if queue else None))
    return Report(namespace, *await _entries(reader, engine, holding, waiting, False), others, reader.missing_rights)


async def _entries(
    reader: Reader, engine: Engine, holding: list[Portion], waiting: list[Portion], knows_all: bool
) -> tuple[list[Entry], list[Entry]]:
    gangs, held = await placement.by_application(reader, engine), [_entry(engine, portion) for portion in holding]
    for entry, portion in zip(held, holding, strict=True):
        entry.gang = gangs.get((portion.queue, portion.pods[0].application))
    expected, in_line = engine.expected_starts(time.time(), knows_all), [_entry(engine, it) for it in waiting]
    for entry, portion in zip(in_line, waiting, strict=True):
        entry.expected_start = starts.of(expected.get(portion.pods[0].uid))
    return held, in_line


async def _with_told_reasons(reader: Reader, waiting: list[Portion]) -> list[Portion]:
    """Give each gang that seems to fit the reason in its events. Only the leader knows that it awaits its nodes."""
    events: dict[str, Event] = {}
    for namespace in {it.pods[0].namespace for it in waiting if not it.reason and it.pods[0].gang}:
        events |= await reader.last_events(namespace)
    return [it if it.reason else it._replace(reason=_reason(it, events, True)) for it in waiting]


def _portions(engine: Engine, top: str) -> tuple[list[Portion], list[Portion]]:
    engine.decide(time.time(), release=False)
    holding = sorted(engine.view.holding(), key=lambda portion: (portion.queue, _created(portion.pods)))
    waiting = sorted(engine.view.waiting(time.time()), key=lambda portion: portion.queue)
    return [each for each in holding if _is_in(each.queue, top)], [each for each in waiting if _is_in(each.queue, top)]


def _has_its_nodes_flavor(engine: Engine, pod: Pod) -> bool:
    """Whether only a released pod's node tells its flavor, as under Observe or after a bypass."""
    offer = engine.tree.at(pod.queue).offer
    return bool(pod.bound and offer and len(engine.view.flavors(pod.uid)) != 1 and offer.candidates(pod, None))


def _with_victims(engine: Engine, portion: Portion) -> Portion:
    """Mark a waiting portion as Reclaiming if it would have victims.

    An engine that releases nothing has chosen no victims, so it must be asked.
    """
    return portion._replace(reason=Reason.RECLAIMING) if engine.view.victims(portion.pods[0].uid) else portion


def _is_in(queue: str, top: str) -> bool:
    return f"{queue}.".startswith(f"{top}.")


def _created(pods: list[Pod]) -> float:
    return min(pod.created for pod in pods)


def _reason(portion: Portion, events: Mapping[str, Event], knows_the_rules: bool) -> str | None:
    """Why a portion waits: the reason in its pods' events, or else the reason found from this namespace alone.

    What holds the portion back with other namespaces left out also holds it back with them counted.
    """
    told = (events[pod.uid].reason for pod in portion.pods if pod.uid in events)
    return next(told, portion.reason if knows_the_rules else None)


def _entry(engine: Engine, portion: Portion) -> Entry:
    pod = portion.pods[0]
    return Entry(
        pod.namespace,
        identity.application_name(pod).removeprefix(f"{pod.namespace}/"),
        None if portion.queue == ROOT else portion.queue,
        engine.view.user(pod.uid) or pod.user or None,
        list(
            dict.fromkeys(flavor for each in portion.pods for flavor in engine.view.flavors(each.uid) or each.flavors)
        ),
        _pods_in(portion),
        resources.render(resources.of_flavor(portion.size)),
        max(int(time.time() - _created(portion.pods)), 0),
        portion.reason,
        isinstance(pod, Workload),
        priority=pod.priority_in_line if pod.gated and pod.order is not None else None,
    )


def _pods_in(portion: Portion) -> int:
    return sum(not isinstance(pod, Workload) for pod in portion.pods)


def _others(source: Source, holding: list[Portion], waiting: list[Portion], named: str | None) -> Iterator[Others]:
    """Count other namespaces' pods in the leaves that this namespace uses, or in every leaf under queue `named`."""
    held, waits = Counter[str](), Counter[str]()
    for counts, portions in ((held, holding), (waits, waiting)):
        for portion in portions:
            counts[portion.queue] += _pods_in(portion)
    for queue in tree.walk(source.engine.tree.root):
        is_shown = _is_in(queue.name, named) if named else queue.name in held or queue.name in waits
        if is_shown and queue.is_leaf and (found := status.of(source, queue.name)):
            more = max(found.admitted_pods - held[queue.name], 0), max(found.waiting_pods - waits[queue.name], 0)
            if any(more):
                yield Others(queue.name, *more)


def render(report: Report, queue: str | None, everywhere: bool, full: bool = False) -> Iterator[str]:
    """The report as plain lines, since there may be tens of thousands.

    `queue`, `everywhere` and `full` are what the user asked for.
    """
    entries = report.holding + report.waiting
    # A column is there only if it has something to show, as in `queues`.
    shown = {
        "NAMESPACE": report.namespace is None,
        "USER": any(entry.user for entry in entries),
        "FLAVOR": any(entry.flavors for entry in entries),
        "PRIORITY": any(entry.priority is not None for entry in entries),
        "STARTS": any(entry.expected_start for entry in entries),
    }
    rows = [
        _cells(it, f"{it.gang.placed}/{it.gang.needed} have nodes" if it.gang else "Released") for it in report.holding
    ]
    line, behind = [_cells(entry, entry.reason or "Waiting") for entry in report.waiting], Counter[str]()
    if not full:
        rows, (line, behind) = abridging.holders(rows), abridging.line(line)
    rows += line
    if rows:
        headers = [header for header in rows[0] if shown.get(header, True)]
        yield from columns([headers, *([row[header] for header in headers] for row in rows)])
    else:
        whose = f" of namespace {report.namespace}" if report.namespace else ""
        yield safe(f"No pod{whose} holds or awaits quota{f' in queue {queue}' if queue else ''}.")
    if len(rows) < len(entries):
        yield ""
        yield from (safe(f"{count} more applications wait in queue {name}.") for name, count in behind.items())
        is_joined = len(rows) + behind.total() < len(entries)
        yield f"{'A row of like applications describes the first. ' * is_joined}--full lists every application."
    for entry in [entry for entry in report.holding if entry.gang][:_GANGS]:
        yield from ("", safe(f"{entry.namespace}/{entry.name}: {entry.gang and entry.gang.message}"))
    if report.namespace:
        hint = "" if everywhere else " -A shows all."
        yield from ("", safe(f"Only namespace {report.namespace} is shown, and others' pods may be ahead.{hint}"))
    for each in report.other_namespaces:
        counts = f"{each.admitted_pods} released and {each.waiting_pods} waiting"
        yield f"By its status, queue {short_name(each.queue)} has {counts} pods of other namespaces."


def _cells(entry: Entry, state: str) -> dict[str, str]:
    return {
        "NAMESPACE": entry.namespace,
        "APPLICATION": entry.name,
        "QUEUE": short_name(entry.queue or "?"),
        "USER": entry.user or "-",
        "FLAVOR": ",".join(entry.flavors) or "-",
        "PODS": "suspended" if entry.suspended else str(entry.pods),
        "SIZE": requests(entry.size) or "-",
        "AGE": age(entry.age_seconds),
        "PRIORITY": "-" if entry.priority is None else str(entry.priority),
        "STATE": state,
        "STARTS": starts.in_brief(entry.expected_start) if entry.expected_start else "-",
    }
