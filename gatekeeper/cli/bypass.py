"""`gatekeeper bypass`"""

from typing import Annotated

import typer

from gatekeeper.cli.options import AsGroups, AsUser, Context, Kubeconfig


def bypass(
    namespace: Annotated[str, typer.Option("--namespace", "-n", help="The namespace. Required.")],
    off: Annotated[bool, typer.Option("--off", help="End the bypass.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
) -> None:
    """Let a namespace's new pods skip the gate, even while the controller is down.

    For an outage. The command labels the namespace, and waits until a dry run shows that pods get in. It then has the
    ReplicaSets, StatefulSets and Jobs there that lack pods try again at once. Until --off, no max holds back the
    namespace's new pods, and no new Job there is suspended. Pods and Jobs that already wait stay as they are.

    The new pods count against their queues. They are not held to a flavor, get no flavor's tolerations and no
    index-node-labels, and do not wait for their gang. They count for the user that they name, or else for their service
    account.

    You need the verb release on quotaqueues, and to patch the namespace. The dry run and the retries take the edit role
    there, and are left out with a warning if you lack it. Exits with 1 if pods still do not get in after 30 s.
    \f
    While the webhook is down, a queue on a new Job's own metadata is not copied to its template. The Job's pods are
    charged to that queue all the same. But after `--off`, its later pods go to the namespace's default queue, or still
    skip the gate if there is none. To avoid that, name the queue on the template.
    """
    import asyncio

    from gatekeeper.cli import bypassing
    from gatekeeper.kube.client import Client

    async def switch() -> None:
        async with Client.connect(kubeconfig, context, as_user, as_groups) as client:
            await (bypassing.end(client, namespace) if off else bypassing.begin(client, namespace, yes))

    asyncio.run(switch())
