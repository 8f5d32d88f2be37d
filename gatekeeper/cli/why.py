"""`gatekeeper why`"""

from typing import Annotated

import typer

from gatekeeper.cli.options import Context, Format, Kubeconfig, Namespace, Output, YunikornNamespace


def why(
    name: Annotated[str, typer.Argument(metavar="POD|KIND/NAME", help="A pod, or a workload such as job/train.")],
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    yunikorn_namespace: YunikornNamespace = None,
) -> None:
    """Say why a pod or a workload waits, and who has the quota."""
    import asyncio

    import msgspec

    from gatekeeper.cli import answer, terminal
    from gatekeeper.kube.client import Client

    async def ask() -> answer.Answer:
        async with Client.connect(kubeconfig, context) as client:
            return await answer.about(client, namespace, name, yunikorn_namespace)

    found = asyncio.run(ask())
    if output is Format.JSON:
        terminal.print_json(msgspec.to_builtins(found))
    else:
        terminal.show(terminal.console(), *answer.render(found))
