"""`gatekeeper pods`"""

from typing import Annotated

import typer

from gatekeeper.cli.options import (
    AsGroups,
    AsUser,
    Context,
    Format,
    Kubeconfig,
    Namespace,
    Output,
    QueueName,
    YunikornNamespace,
)


def pods(
    queue: QueueName = None,
    namespace: Namespace = None,
    everywhere: Annotated[bool, typer.Option("--all-namespaces", "-A", help="Read every namespace.")] = False,
    full: Annotated[bool, typer.Option("--full", help="List every application, as the JSON always does.")] = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
    yunikorn_namespace: YunikornNamespace = None,
) -> None:
    """List the applications that hold quota, then those that wait, in order.

    Four or more applications that differ only in age and in the end of their names share a row. Of each queue's line,
    the first 20 rows are shown.

    A size includes what a gang reserves. Without -A the command reads only one namespace's pods, so it is quick in any
    cluster, and takes the reasons from the pods' events. A tenant sees one namespace even with -A, and how many pods
    other namespaces have in the tenant's queues.
    """
    import asyncio

    import msgspec

    from gatekeeper.cli import applications, terminal
    from gatekeeper.kube.client import Client

    async def ask() -> applications.Report:
        async with Client.connect(kubeconfig, context, as_user, as_groups) as client:
            return await applications.report(client, queue, namespace, everywhere, yunikorn_namespace)

    report = asyncio.run(ask())
    if output is Format.JSON:
        terminal.print_json(msgspec.to_builtins(report))
    else:
        print("\n".join(applications.render(report, queue, everywhere, full)), flush=True)
    if report.missing_rights:
        terminal.complain("warning", f"this is not all, since {terminal.may_not(report.missing_rights)}")
