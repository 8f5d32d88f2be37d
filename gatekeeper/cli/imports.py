"""`gatekeeper import`"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from gatekeeper.importing.plan import Plan


class ImportMode(StrEnum):
    OBSERVE = "Observe"
    ENFORCE = "Enforce"


def import_queues(
    files: Annotated[list[str], typer.Argument(metavar="FILE", help="YAML or JSON files, or - for standard input.")],
    mode: Annotated[ImportMode, typer.Option(help="The mode of every queue that is printed.")] = ImportMode.OBSERVE,
) -> None:
    """Print QuotaQueues for Kueue, Volcano, YuniKorn or ResourceQuotas.

    The command needs no cluster, and takes what kubectl get prints. By default the queues are in Observe, so they hold
    no pod back for quota. simulate always accepts the printed queues. A dot in a name becomes a hyphen, and a name that
    is taken gets the suffix -2.

    Standard error lists every field and kind that does not carry over, and how to put pods in the queues. Exits with 1,
    and prints no object, for invalid input such as cohorts in a cycle, or if there is no queue.
    """
    from gatekeeper.core.model.records import Mode
    from gatekeeper.importing import conversion
    from gatekeeper.offline import documents

    with _exiting_if_invalid():
        read = {documents.name_of(file): documents.read(file) for file in dict.fromkeys(files)}
        plan = conversion.of_all([document for found in read.values() for document in found], Mode(mode))
        plan.warnings += (f"{name}: it holds no objects" for name, found in read.items() if not found)
        _print(plan)
        if not (plan.drafts() or plan.flavors):
            cause = "it gives no queue; import reads Kueue's and Volcano's, ResourceQuotas and YuniKorn's configuration"
            raise documents.Invalid(f"{', '.join(read)}: {cause}")


def _print(plan: "Plan") -> None:
    from gatekeeper.cli.terminal import complain
    from gatekeeper.importing import conversion

    print(conversion.as_yaml(plan), end="", flush=True)
    for kind, messages in (("warning", plan.warnings), ("not carried over", plan.losses), ("next", plan.steps())):
        for message in messages:
            complain(kind, message)


@contextmanager
def _exiting_if_invalid() -> Iterator[None]:
    from gatekeeper.cli.terminal import complain
    from gatekeeper.offline.documents import Invalid

    try:
        yield
    except Invalid as error:
        complain("error", error)
        raise typer.Exit(1) from None
