"""`gatekeeper release`"""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from gatekeeper.cli.options import AsGroups, AsUser, Context, Format, Kubeconfig, Namespace, Output

if TYPE_CHECKING:
    from gatekeeper.cli.held import Suspended
    from gatekeeper.kube.client import Client
    from gatekeeper.kube.wire import Metadata

_PODS_COME_WITHIN = 3.0


def release(
    name: Annotated[
        str | None, typer.Argument(metavar="POD|KIND/NAME", help="A pod, or a workload such as job/train.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every gated pod and held Job, in all namespaces unless -n is given.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before --all.")] = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
) -> None:
    """Remove the gate now, whatever the quota.

    For an emergency. The pods still count against their queues, and the autoscaler may buy nodes for them. Releasing
    one member admits its gang, so the other members follow as they fit. In a queue with flavors, a pod is held to its
    first candidate flavor. A pod with a volume keeps all its candidates, and a pod with ResourceClaims is held to none.
    In front of YuniKorn, the wait is not added to the placeholders' timeout.

    A Job that waits suspended is resumed, and the pods that it then makes are released, until none has come for 3 s.

    You need the verb release on quotaqueues, which cluster administrators have. A ReleasedByHand event names you, if
    you may create events. --all names the context and its server before it asks. Exits with 1 if a pod could not be
    released.
    \f
    The JSON has `missingRights`, and `pods` and `jobs`, each a list of Outcome.
    """
    import asyncio

    from gatekeeper.kube.client import Client

    async def connected() -> bool:
        async with Client.connect(kubeconfig, context, as_user, as_groups) as client:
            return await _release(client, name, yes, namespace, output is Format.JSON)

    if bool(name) == everything:
        raise typer.BadParameter("name one pod or workload, or pass --all")
    if not asyncio.run(connected()):
        raise typer.Exit(1)


async def _release(client: "Client", name: str | None, yes: bool, namespace: str | None, as_json: bool) -> bool:
    import asyncio

    import msgspec

    from gatekeeper.cli import by_hand, held, terminal, workloads
    from gatekeeper.cli.cluster import gated_pods, namespace_or_default
    from gatekeeper.cli.reader import Reader
    from gatekeeper.sources.pods.pods import is_gated

    reader, workload, nothing = Reader(client), None, "no pod is gated"

    async def find() -> list["Metadata"]:
        if not name:
            return await gated_pods(client, namespace)
        found = await workloads.find(reader, namespace_or_default(client, namespace), name)
        return [pod.metadata for pod in found.pods if is_gated(pod)]

    if name:
        workload, found, _ = target = await workloads.find(reader, namespace_or_default(client, namespace), name)
        gated = [pod.metadata for pod in found if is_gated(pod)]
        jobs = [job for job in await workloads.suspended_jobs(reader, target) if job.marker.holds]
        nothing = f"{name} has no gated pod" if workload else f"pod/{found[0].metadata.name} is not gated"
    else:
        gated, jobs = await find(), await held.jobs(reader, namespace)
        if (gated or jobs) and not yes:
            confirm(client, what_waits(len(gated), len(jobs)))
    resumed = await by_hand.resume(client, jobs, quiet=as_json)
    outcomes = await by_hand.release(client, gated, workload, quiet=as_json)
    # A resumed Job's pods are gated like any others.
    tried, quiet_for = {pod.uid for pod in gated}, 0.0
    while jobs and quiet_for < _PODS_COME_WITHIN:
        await asyncio.sleep(0.25)
        new = [pod for pod in await find() if pod.uid not in tried and (name or _is_of(pod, jobs))]
        tried.update(pod.uid for pod in new)
        outcomes += await by_hand.release(client, new, workload, quiet=as_json)
        quiet_for = 0 if new else quiet_for + 0.25
    if as_json:
        done = {"pods": outcomes, "jobs": resumed, "missingRights": reader.missing_rights}
        terminal.print_json(msgspec.to_builtins(done))
    elif not (gated or jobs):
        print(terminal.safe(nothing))
    if reader.missing_rights:
        terminal.complain("warning", f"it may have other pods, since {terminal.may_not(reader.missing_rights)}")
    return not any(outcome.error for outcome in outcomes + resumed)


def _is_of(pod: "Metadata", jobs: list["Suspended"]) -> bool:
    """Every operator begins its pods' names with their Job's."""
    return any(pod.namespace == job.address.namespace and pod.name.startswith(job.address.name[:40]) for job in jobs)


def what_waits(pods: int, jobs: int) -> str:
    return f"{f'resume {jobs} Jobs and ' if jobs else ''}release {pods} gated pods"


def confirm(client: "Client", action: str) -> None:
    """Ask the user to confirm `action`, a phrase that ends in a number of pods. The question names the cluster."""
    from gatekeeper.cli.terminal import safe
    from gatekeeper.kube.errors import ClusterError

    where = f"context {client.connection.context}" if client.connection.context else "this pod's cluster"
    question = safe(f"{action} in {where} ({client.server}), whatever their quota")
    if not sys.stdin.isatty():
        raise ClusterError(f"this would {question}: pass --yes to go ahead")
    prompt = f"{question[0].upper()}{question[1:]}? The autoscaler may buy nodes for all of them"
    typer.confirm(prompt, abort=True, err=True)


async def release_pods(client: "Client", gated: list["Metadata"]) -> bool:
    """Release the pods by hand, and print a line for each. Returns whether every pod is now without the gate."""
    from gatekeeper.cli import by_hand

    return not any(outcome.error for outcome in await by_hand.release(client, gated))
