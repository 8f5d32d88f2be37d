"""`gatekeeper why`"""

from typing import Annotated

import typer

from gatekeeper.cli.options import AsGroups, AsUser, Context, Format, Kubeconfig, Namespace, Output, YunikornNamespace


def why(
    name: Annotated[str, typer.Argument(metavar="POD|KIND/NAME", help="A pod, or a workload such as job/train.")],
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
    yunikorn_namespace: YunikornNamespace = None,
) -> None:
    """Say why a pod or a workload waits, and who has the quota.

    Name any owner of pods as for kubectl, such as job/train, deploy/api or raycluster/x. The answer is for the owner's
    first waiting pod, found through owners in between such as a CronJob's Jobs. For a pod that waits as Reclaiming, the
    answer lists the victims. A tenant sees the pod's latest event, and the length of the queue's line. If a ReplicaSet,
    StatefulSet or Job cannot create the workload's pods, the answer quotes its FailedCreate event.

    Like queues, this command sees what a replica would on starting. It cannot know of a place that the running leader
    keeps for a gang's lost member, nor that saving up has paused.
    """
    import asyncio

    import msgspec

    from gatekeeper.cli import answer, terminal
    from gatekeeper.kube.client import Client

    async def ask() -> answer.Answer:
        async with Client.connect(kubeconfig, context, as_user, as_groups) as client:
            return await answer.about(client, namespace, name, yunikorn_namespace)

    found = asyncio.run(ask())
    if output is Format.JSON:
        terminal.print_json(msgspec.to_builtins(found))
    else:
        terminal.show(terminal.console(), *answer.render(found))
