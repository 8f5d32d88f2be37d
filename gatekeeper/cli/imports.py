"""`gatekeeper import` and `gatekeeper import-yunikorn`"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from gatekeeper.importing.plan import Plan


def import_queues(
    files: Annotated[list[str], typer.Argument(metavar="FILE", help="YAML or JSON files, or - for standard input.")],
) -> None:
    """Print QuotaQueues for Kueue, Volcano, YuniKorn or ResourceQuotas.

    It needs no cluster, and takes what kubectl get prints. The queues are in Observe, so they hold no pod back for
    quota, and simulate always accepts them. A dot in a name becomes a hyphen, and a name that is taken gets -2.

    Standard error lists every field and kind that does not carry over, and how to put pods in the queues. Exits with 1,
    and prints no object, for invalid input such as cohorts in a cycle, or if there is no queue.
    """
    from gatekeeper.importing import conversion
    from gatekeeper.offline import documents

    with _exiting_if_invalid():
        read = {documents.name_of(file): documents.read(file) for file in dict.fromkeys(files)}
        plan = conversion.of_all([document for found in read.values() for document in found])
        plan.warnings += (f"{name}: it holds no objects" for name, found in read.items() if not found)
        _print(plan)
        if not (plan.drafts() or plan.flavors):
            cause = "it gives no queue; import reads Kueue's and Volcano's, ResourceQuotas and YuniKorn's configuration"
            raise documents.Invalid(f"{', '.join(read)}: {cause}")


def import_yunikorn(
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="A queues.yaml, its ConfigMap or chart values, or - for standard input."),
    ],
) -> None:
    """Print QuotaQueues for a YuniKorn configuration.

    For a move to kube-scheduler. Unlike those of import, they enforce, and have only max, guaranteed and
    maxApplications.

    Standard error lists what does not carry over: placement rules, dynamic queues, ACLs, user and group limits,
    templates, properties, preemption, and the characters `_:#/@` in names, which become hyphens.
    """
    from gatekeeper.importing import conversion
    from gatekeeper.offline import documents, yunikorn

    with _exiting_if_invalid():
        if not (found := list(filter(yunikorn.is_configuration, documents.read(file)))):
            cause = "it has neither partitions nor a ConfigMap or chart values with a queues.yaml"
            raise documents.Invalid(f"{documents.name_of(file)}: {cause}")
        _print(conversion.of_yunikorn(found))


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
