"""`gatekeeper doctor`"""

from typing import Annotated

import typer

from gatekeeper.cli.options import AsGroups, AsUser, Context, Format, Kubeconfig, Output, YunikornNamespace


def doctor(
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Where to try a pod, as a dry run. Default: the context's.")
    ] = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
    yunikorn_namespace: YunikornNamespace = None,
) -> None:
    """Check the installation and the queues, and say how to repair them.

    Run doctor after an install, and first in an incident. It changes nothing, and exits with 1 if it finds a fault. A
    check that you lack a right for is skipped, and names the right. Neither a skipped check nor a warning changes the
    exit code.
    \f
    The JSON has `findings`, at least one for each check. A finding has `check`, `status`, `message` and `remedy`. A
    status is `ok`, `skipped`, `warning` or `fault`.
    """
    import asyncio

    from gatekeeper.cli.doctor import checks, report
    from gatekeeper.cli.doctor.facts import Facts
    from gatekeeper.kube.client import Client

    async def examine() -> report.Report:
        async with Client.connect(kubeconfig, context, as_user, as_groups) as client:
            return await checks.run(Facts(client, namespace, yunikorn_namespace))

    found = asyncio.run(examine())
    if output is Format.JSON:
        report.print_json(found)
    else:
        report.print_text(found)
    if report.count(found, report.Status.FAULT):
        raise typer.Exit(1)
