"""`gatekeeper uninstall`"""

from typing import Annotated

import typer

from gatekeeper.cli.options import Context, Kubeconfig


def uninstall(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Stop gating, release every waiting pod, and remove the controller.

    The pods go whatever their quota, so an autoscaler may buy nodes for them. Queues and flavors are kept.
    It also works after helm uninstall, which leaves waiting pods gated.
    """
    import asyncio

    from gatekeeper.cli.removal import remove

    asyncio.run(remove(yes, kubeconfig, context))
