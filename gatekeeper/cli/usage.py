"""`gatekeeper usage`"""

from enum import StrEnum
from typing import Annotated

import typer

from gatekeeper.cli.options import AsGroups, AsUser, Context, Kubeconfig, QueueName


class Form(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


def usage(
    queue: QueueName = None,
    output: Annotated[Form, typer.Option("--output", "-o", help="How to print the result.")] = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
) -> None:
    """Show what queues have used in this period and the last, against their budgets.

    Use is what pods request, times the hours for which they have a node. It includes a queue's descendants. Memory and
    storage are in GiB-hours. The command reads only the queues' status, so a tenant can run it.
    \f
    The JSON has `usage`, and the CSV a header. Each row has `queue`, `flavor`, `resource`, `unit`, `period`, `from`,
    `until`, `used`, `budget` and `lastPeriod`. A row with no flavor is the sum over all flavors.
    """
    import asyncio

    from gatekeeper.cli import bill, terminal
    from gatekeeper.kube.client import Client

    async def ask() -> list[bill.Line]:
        async with Client.connect(kubeconfig, context, as_user, as_groups) as client:
            return await bill.lines(client, queue)

    lines = asyncio.run(ask())
    if output is Form.JSON:
        terminal.print_json({"usage": bill.as_json(lines)})
    elif output is Form.CSV:
        bill.print_csv(lines)
    else:
        print(*bill.render(lines), sep="\n")
