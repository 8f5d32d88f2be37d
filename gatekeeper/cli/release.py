"""`gatekeeper release`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gatekeeper.cli.options import Context, Kubeconfig, Namespace

if TYPE_CHECKING:
    from gatekeeper.kube.client import Client
    from gatekeeper.kube.wire import Metadata

_CONCURRENCY = 8
_ATTEMPTS = 5


def release(
    pod: Annotated[str | None, typer.Argument(metavar="POD", help="The pod's name.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every gated pod, in all namespaces unless -n is given.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before --all.")] = False,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Remove the gate now, whatever the quota.

    For an emergency. The pods still count against their queues. It takes
    the verb release on quotaqueues, which cluster administrators have.
    """
    import asyncio

    if bool(pod) == everything:
        raise typer.BadParameter("name one pod, or pass --all")
    if not asyncio.run(_release(pod, yes, namespace, kubeconfig, context)):
        raise typer.Exit(1)


async def _release(
    name: str | None, yes: bool, namespace: str | None, kubeconfig: Path | None, context: str | None
) -> bool:
    from gatekeeper.cli.cluster import find_pod, gated_pods
    from gatekeeper.kube.client import Client
    from gatekeeper.sources.pods import is_gated

    async with Client.connect(kubeconfig, context) as client:
        if name:
            pod = await find_pod(client, namespace, name)
            gated = [pod.metadata] if is_gated(pod) else []
        else:
            gated = await gated_pods(client, namespace)
        if not gated:
            print(f"pod/{name} is not gated" if name else "no pod is gated")
        elif not (name or yes):
            confirm(client, f"release {len(gated)} gated pods")
        return await release_pods(client, gated)


def confirm(client: "Client", action: str) -> None:
    """Ask before an action that ends in a number of pods, and name the cluster."""
    from gatekeeper.cli.terminal import safe
    from gatekeeper.kube.errors import ClusterError

    where = f"context {client.connection.context}" if client.connection.context else "this pod's cluster"
    question = safe(f"{action} in {where} ({client.server}), whatever their quota")
    if not sys.stdin.isatty():
        raise ClusterError(f"this would {question}: pass --yes to go ahead")
    typer.confirm(f"{question[0].upper()}{question[1:]}? The autoscaler may buy nodes for all of them", abort=True)


async def release_pods(client: "Client", gated: list["Metadata"]) -> bool:
    """Prints a line for each. Returns whether all of them are now without the gate."""
    import asyncio

    remaining = iter(gated)

    async def work() -> bool:
        return all([await _release_one(client, metadata) for metadata in remaining])

    return all(await asyncio.gather(*(work() for _ in range(_CONCURRENCY))))


async def _release_one(client: "Client", pod: "Metadata") -> bool:
    import asyncio
    import time

    from gatekeeper import names
    from gatekeeper.cli.terminal import complain
    from gatekeeper.kube.errors import ApiError, Backoff, ClusterError
    from gatekeeper.kube.release import remove_gate
    from gatekeeper.sources.pods import timestamp

    backoff, attempts = Backoff(), 0
    while True:
        try:
            found = await remove_gate(
                client, pod.namespace, pod.name, pod.uid, {names.ADMITTED_AT: timestamp(time.time())}
            )
        except ClusterError as error:
            if (attempts := attempts + 1) == _ATTEMPTS or (isinstance(error, ApiError) and not error.transient):
                complain("error", f"{pod.namespace}/{pod.name}: {error}")
                return False
            await asyncio.sleep(backoff.delay(error))
        else:
            print(f"{pod.namespace}/{pod.name} {'released' if found else 'is gone'}")
            return True
