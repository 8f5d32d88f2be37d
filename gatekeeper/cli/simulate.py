"""`gatekeeper simulate`"""

import sys
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gatekeeper.cli.options import Delegated, Format, IgnoreGate, Output, paths_of, rows_of

if TYPE_CHECKING:
    from gatekeeper.core.model.records import Eviction
    from gatekeeper.offline.simulation import Simulation


def simulate(
    files: Annotated[list[str], typer.Argument(metavar="FILE", help="YAML or JSON files, or - for standard input.")],
    output: Output = Format.TEXT,
    ignore_gate: IgnoreGate = None,
    delegated: Delegated = None,
    gang_kinds: Annotated[
        str,
        typer.Option(metavar="FILE", help="More kinds of gang: the chart's values file, a file of rows, or the rows."),
    ] = "",
    at: Annotated[
        str,
        typer.Option(metavar="TIME", help="When, for the queues' windows, such as 2027-03-01T21:00Z. Default: now."),
    ] = "",
) -> None:
    """Check queues and workloads without a cluster.

    Prints the resolved tree, each gang's minimum, and what would become of each pod if the files were applied to an
    empty cluster: queues first, then workloads in file order. It also takes what kubectl get saved from a cluster.

    Exits with 1, naming the file, line and field, for an invalid queue or workload, or for a pod or Job that the
    webhook would refuse. A pod that waits is no error.
    \f
    To fail on a pod that waits too:

    ```sh
    gatekeeper simulate -o json queues.yaml job.yaml | jq -e 'all(.pods[]; .admitted)'
    ```

    In the JSON, `queues` includes `root` and ancestors with no object. `reason` and `message` are null for an admitted
    pod, and `queue` for a pod that is not ours. A victim stays `admitted`, and gains `eviction` with `cause`,
    `message`, `observed` and `suspended`. `suspendedJobs` has the Jobs that would wait suspended. A gang that is
    declared has no `roles`, and the `minimum` of a `quota-gatekeeper.io/gang-size` is what that many of its pods
    request. `each` is null for a role with no template and no pod.
    """
    from gatekeeper.cli.terminal import complain
    from gatekeeper.offline import documents
    from gatekeeper.offline.simulation import Simulation
    from gatekeeper.sources.gangs import Kinds

    kinds, moment = Kinds(_rows(gang_kinds)), _moment(at)
    read, errors = [], []
    for file in files:
        try:
            read += documents.read(file)
        except documents.Invalid as error:
            errors.append(str(error))
    if not (read or errors):
        errors.append(f"{', '.join(map(documents.name_of, files))}: it holds no objects, so no queue and no pod")
    simulation = Simulation([] if errors else read, tuple(ignore_gate or ()), kinds, moment, paths_of(delegated))
    for warning in simulation.warnings:
        complain("warning", warning)
    for message in errors + simulation.errors:
        complain("error", message)
    if errors or simulation.errors:
        raise typer.Exit(1)
    counting = simulation.files_that_count()
    for name in map(documents.name_of, files):
        if name not in counting:
            complain("warning", f"{name}: it gives no queue and no pod")
    (_print_json if output is Format.JSON else _print_text)(simulation)


def _moment(given: str) -> datetime:
    """A time with no offset could be in the user's zone or a queue's, so it is refused."""
    try:
        moment = datetime.fromisoformat(given) if given else datetime.now(UTC)
        if moment.tzinfo and 1970 < moment.year < 9000:
            return moment
    except ValueError:
        pass
    form = "write a date, a time and its offset, such as 2027-03-01T21:00Z or 2027-03-01T22:00+01:00"
    raise typer.BadParameter(form, param_hint="--at")


def _rows(given: str) -> tuple[Any, ...]:
    from gatekeeper.offline import documents

    if not given or given.lstrip().startswith(("[", "- ")) or "\n" in given:
        return rows_of(given)
    try:
        return rows_of(documents.text_of(given))
    except documents.Invalid as error:
        sys.exit(f"error: --gang-kinds: {error}")


def _print_json(simulation: "Simulation") -> None:
    from gatekeeper.cli import terminal, tree
    from gatekeeper.core.model.resources import render

    engine = simulation.source.engine
    queues = (tree.as_json(row) for row in tree.rows_of(engine.ledger, engine.tree.root) if row.queue.exists)
    pods = [
        {
            "namespace": namespace,
            "name": name,
            "queue": queue,
            "admitted": verdict is None,
            "reason": verdict and verdict.reason,
            "message": verdict and verdict.message,
            "flavors": flavors,
            **({"eviction": _eviction(gone, suspended)} if gone else {}),
        }
        for namespace, name, queue, verdict, flavors, gone, suspended in simulation.outcomes()
    ]
    gangs = [
        {
            "application": application,
            "queue": queue,
            "source": source,
            "roles": [
                {"name": name, "count": count, "each": size and render(size)} for name, count, size, _, _ in roles
            ],
            "minimum": render(total),
        }
        for application, queue, source, roles, total in simulation.minimums()
    ]
    limits = [_limits(queue) for queue in queues]
    jobs = [
        {"kind": kind, "namespace": namespace, "name": name, "reason": reason}
        for kind, namespace, name, reason in simulation.suspended()
    ]
    terminal.print_json({"queues": limits, "pods": pods, "gangs": gangs, "suspendedJobs": jobs})


def _eviction(eviction: "Eviction", suspended: bool) -> dict[str, Any]:
    return {key: getattr(eviction, key) for key in ("cause", "message", "observed")} | {"suspended": suspended}


def _limits(figures: dict[str, Any]) -> dict[str, Any]:
    """Keep only the name, max and guarantee from the figures of a queue, or of one of its flavors."""
    flavors = {"flavors": [_limits(each) for each in figures["flavors"]]} if figures.get("flavors") else {}
    return {key: figures[key] for key in ("name", "max", "guaranteed")} | flavors


def _print_text(simulation: "Simulation") -> None:
    from rich.padding import Padding

    from gatekeeper.cli import terminal, tree
    from gatekeeper.core.model.records import EvictionCause, short_name
    from gatekeeper.core.model.resources import PODS, render

    output = terminal.console()
    engine = simulation.source.engine
    terminal.show(output, tree.render(tree.rows_of(engine.ledger, engine.tree.root), output))
    gangs = terminal.table("GANG", "QUEUE", "ROLE", "PODS", "MINIMUM", numbers=("PODS",))
    for application, path, _, roles, total in simulation.minimums():
        pods = render(total).get(PODS, "") if not roles else str(sum(role.count for role in roles))
        minimum = terminal.text(terminal.requests(render(total)))
        gangs.add_row(terminal.text(application), terminal.text(short_name(path)), "", pods, minimum)
        for role in roles:
            each = f"{terminal.requests(render(role.size))} each" if role.size else "unknown until it has a pod"
            gangs.add_row("", "", terminal.text(role.name), str(role.count), terminal.text(each, "dim"))
    if gangs.rows:
        terminal.show(output, "", gangs)
    told = None
    for count, (namespace, name, queue, verdict, flavors, gone, suspended) in enumerate(simulation.outcomes()):
        state = f"waits in {short_name(queue)}: {verdict.reason}" if queue and verdict else None
        state = state or (f"admitted to {short_name(queue)}" if queue else "is in no queue")
        if flavors:
            state += f" on {' or '.join(flavors)}"
        if gone:
            fate = "suspended with its Job" if suspended else "evicted"
            state += f", and {'under Enforce would be' if gone.observed else 'then'} {fate}: {gone.cause}"
        print("\n" * (count == 0) + terminal.safe(f"{namespace}/{name} {state}"))
        # The pods of one workload wait for one reason, which need not be repeated.
        message = cause.message if (cause := verdict or gone) else None
        if message and message != told:
            terminal.show(output, Padding(terminal.text(message, "dim"), (0, 0, 0, 2), expand=False))
        told = message
    for count, (kind, namespace, name, reason) in enumerate(simulation.suspended()):
        how = "is suspended to give its quota back" if isinstance(reason, EvictionCause) else "waits suspended"
        state = f"{how}, so its pods are made only at its turn: {reason}"
        print("\n" * (count == 0) + terminal.safe(f"{kind} {namespace}/{name} {state}"))
