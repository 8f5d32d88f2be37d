"""`gatekeeper prioritize`"""

from typing import Annotated

import typer

from gatekeeper.cli.options import AsGroups, AsUser, Context, Kubeconfig, Namespace

_MOST = 999_999_999


def prioritize(
    name: Annotated[str, typer.Argument(metavar="POD|KIND/NAME", help="A pod, or a workload such as job/train.")],
    priority: Annotated[
        int, typer.Argument(metavar="N", min=-_MOST, max=_MOST, help="The higher goes first. Most pods have 0.")
    ],
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
) -> None:
    """Move waiting work ahead or back in its queue.

    Writes the annotation quota-gatekeeper.io/priority, which replaces the priority in the queue's order and evicts
    nobody. A Job gets the annotation itself, for its pods to come too. Of any other workload, such as a Deployment, the
    pods and Jobs that wait now get it.

    Anyone may set 0 or less, or lower a pod's priority. To raise one you need the verb release on quotaqueues, or to
    be in the queue's queueOwners. A Prioritized event names you, if you may create events.
    """
    import asyncio

    from gatekeeper.cli import priorities
    from gatekeeper.cli.cluster import namespace_or_default
    from gatekeeper.kube.client import Client

    async def connected() -> None:
        async with Client.connect(kubeconfig, context, as_user, as_groups) as client:
            await priorities.write(client, namespace_or_default(client, namespace), name, priority)

    asyncio.run(connected())
