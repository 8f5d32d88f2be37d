"""Flags that several commands have in common, spelt as in kubectl."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class Format(StrEnum):
    """The choices of `--output`."""

    TEXT = "text"
    JSON = "json"


def _complete_queue(ctx: typer.Context, incomplete: str) -> list[str]:
    import asyncio

    from gatekeeper.cli.completion import queue_names

    flags = (ctx.params.get(name) for name in ("kubeconfig", "context", "as_user", "as_groups", "yunikorn_namespace"))
    return asyncio.run(queue_names(incomplete, *flags))


QueueName = Annotated[
    str | None,
    typer.Argument(metavar="[QUEUE]", help="Only this queue and those under it.", autocompletion=_complete_queue),
]
Kubeconfig = Annotated[
    Path | None, typer.Option(help="The kubeconfig file. Default: those in $KUBECONFIG, else ~/.kube/config.")
]
Context = Annotated[str | None, typer.Option(help="The kubeconfig context. Default: the current one.")]
AsUser = Annotated[str | None, typer.Option("--as", metavar="USER", help="Act as this user or service account.")]
AsGroups = Annotated[
    list[str] | None, typer.Option("--as-group", metavar="GROUP", help="With --as, act in this group. Repeatable.")
]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="The namespace. Default: the context's.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="The output's form.")]
IgnoreGate = Annotated[
    list[str] | None, typer.Option(metavar="GATE", help="Release pods although they have this gate. Repeatable.")
]
YunikornNamespace = Annotated[
    str | None,
    typer.Option(metavar="NS", help="Take the queues from YuniKorn's ConfigMaps here, not from QuotaQueues."),
]
GangKinds = Annotated[
    str, typer.Option(metavar="ROWS", help="More kinds to read a gang's minimum from: a list, in YAML or JSON.")
]
Delegated = Annotated[
    list[str] | None,
    typer.Option(
        metavar="QUEUE", help="A key of the chart's queueOwners: guarantees below it count only there. Repeatable."
    ),
]


def paths_of(delegated: list[str] | None) -> tuple[str, ...]:
    """The full paths of the queues that `--delegated` names."""
    from gatekeeper.sources.forms import queue_path

    try:
        return tuple(map(queue_path, delegated or ()))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--delegated") from None


def rows_of(gang_kinds: str) -> tuple[Any, ...]:
    """The rows that `--gang-kinds` gives, bare or in the chart's values. A bad row ends the command."""
    from gatekeeper.offline import syntax
    from gatekeeper.sources.gangs import Kinds

    try:
        documents = [parsed.value for parsed in syntax.parse(gang_kinds) if parsed.value is not None] or [[]]
        if len(documents) > 1:
            raise ValueError("give one list, not several documents")
        rows = documents[0]
        if isinstance(rows, dict) and "gangKinds" in rows:
            rows = rows["gangKinds"] or []
        Kinds(rows)
    except ValueError as error:
        sys.exit(f"error: --gang-kinds: {error}")
    return tuple(rows)
