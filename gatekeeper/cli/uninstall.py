"""`gatekeeper uninstall`"""

from typing import Annotated

import typer

from gatekeeper.cli.options import AsGroups, AsUser, Context, Kubeconfig


def uninstall(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
) -> None:
    """Stop gating, release every waiting pod, resume every held Job, and remove the controller.

    The pods are released whatever their quota, so an autoscaler may buy nodes for them. In a queue with flavors, each
    pod is held to its first candidate flavor. Once no new pod has been gated for 5 s, the command deletes what the
    chart installed. Queues and flavors are kept. The command also works after helm uninstall, which leaves waiting pods
    gated and held Jobs suspended.

    If a pod cannot be released, the command says why, leaves the controller and exits with 1. Run it again after the
    repair.
    """
    import asyncio

    from gatekeeper.cli.removal import remove

    asyncio.run(remove(yes, kubeconfig, context, as_user, as_groups))
