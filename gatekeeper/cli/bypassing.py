"""Begins and ends a namespace's bypass, and sees that the API server has taken it up."""

import asyncio
import time
from urllib.parse import quote

from gatekeeper import names
from gatekeeper.cli import held, makers, trial
from gatekeeper.cli.cluster import gated_pods
from gatekeeper.cli.reader import Reader, denied_right
from gatekeeper.cli.release import confirm
from gatekeeper.cli.terminal import complain, may_not
from gatekeeper.kube import wire
from gatekeeper.kube.client import MERGE, METADATA_ONLY, Client
from gatekeeper.kube.errors import ApiError, ClusterError
from gatekeeper.sources import bypasses

#: Seconds for the API server to take up the label, and the pause between two looks.
PATIENCE, _POLL = 30.0, 0.25
#: Another API server may take up the label later, so a maker that gains no pod in so many seconds is retried again.
#: The rounds outlast the 10 s for which a maker may still be waiting for the webhook.
_ROUND, _ROUNDS = 3.0, 4


async def begin(client: Client, namespace: str, yes: bool) -> None:
    """Begin the bypass. For a namespace that is bypassed already, this only retries its makers of pods."""
    await _find(client, namespace)
    if not yes:
        confirm(client, f"let the new pods of namespace {namespace} skip the gate")
    await _label(client, namespace, bypasses.ON)
    undo = f"gatekeeper bypass -n {namespace} --off"
    if not await _until_pods(client, namespace, skip_the_gate=True):
        raise ClusterError(
            f"namespace {namespace} has the label {names.BYPASS}, but its pods still do not skip the gate: "
            f"upgrade the installed manifests, or take the label off with {undo}"
        )
    print(f"New pods of namespace {namespace} skip the gate, until you run {undo}", flush=True)
    await _retry_makers(client, namespace)
    with (reader := Reader(client)).if_allowed():
        counts = {"pod": len(await gated_pods(client, namespace)), "Job": len(await held.jobs(reader, namespace))}
        if waiting := " and ".join(f"{n} {what}{'s' * (n > 1)}" for what, n in counts.items() if n):
            print(f"Still waiting from before: {waiting}. To let one go: gatekeeper release KIND/NAME -n {namespace}")


async def end(client: Client, namespace: str) -> None:
    if not bypasses.is_bypassed(await _find(client, namespace)):
        print(f"Namespace {namespace} is not bypassed.")
        return
    await _label(client, namespace, None)
    if not await _until_pods(client, namespace, skip_the_gate=False):
        complain("warning", f"a trial pod still gets no gate: run gatekeeper doctor -n {namespace}")
    print(f"Namespace {namespace} is no longer bypassed. The pods that skipped the gate stay, and are charged.")


def _path(namespace: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}"


async def _find(client: Client, namespace: str) -> wire.Object:
    if not (namespace.strip(".") and (found := await client.find(_path(namespace), wire.Object))):
        raise ClusterError(f"there is no namespace {namespace!r}: check the name and the context")
    return found


async def _label(client: Client, namespace: str, value: str | None) -> None:
    patch = {"metadata": {"labels": {names.BYPASS: value}}}
    await client.request("PATCH", _path(namespace), patch, content_type=MERGE, accept=METADATA_ONLY)


async def _until_pods(client: Client, namespace: str, skip_the_gate: bool) -> bool:
    """Wait until a trial pod skips the gate, or no longer does. Returns False if that does not come in time.

    A pod that someone else refuses tells nothing. That gives a warning, and the label is then trusted.
    """
    ends = time.monotonic() + PATIENCE
    while time.monotonic() < ends:
        try:
            if await trial.gets_the_gate(client, namespace) != skip_the_gate:
                return True
        except ApiError as error:
            if not trial.is_ours(str(error)):
                cause = may_not([right]) if (right := denied_right(str(error))) else f"it was refused: {error}"
                complain("warning", f"a trial pod could not confirm the change, since {cause}")
                return True
            if not skip_the_gate:
                complain("warning", "the webhook still does not answer, so new pods of a queue are refused again")
                return True
        await asyncio.sleep(_POLL)
    return False


async def _retry_makers(client: Client, namespace: str) -> None:
    """Retry each maker that lacks pods, until it has gained one. Print a line for each."""
    reader = Reader(client)
    stuck = await makers.short_of_pods(reader, namespace)
    for _ in range(_ROUNDS):
        for maker in stuck:
            with reader.if_allowed():
                await makers.retry(client, maker)
        ends = time.monotonic() + _ROUND
        while stuck and time.monotonic() < ends:
            await asyncio.sleep(2 * _POLL)
            missing = {it.path: it.missing for it in await makers.short_of_pods(reader, namespace)}
            for maker in [it for it in stuck if missing.get(it.path, 0) < it.missing]:
                stuck.remove(maker)
                print(f"{maker.kind} {maker.metadata.name} creates its pods.", flush=True)
    for maker in stuck:
        ask = f"gatekeeper why {maker.kind.lower()}/{maker.metadata.name} -n {namespace}"
        complain("warning", f"{maker.kind} {maker.metadata.name} still lacks pods: {ask}")
    if reader.missing_rights:
        complain("warning", f"a workload may take 17 minutes to try again, since {may_not(reader.missing_rights)}")
