"""Releases that a person makes, and the events that name the person."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Literal, TypeVar

import msgspec

from gatekeeper import names
from gatekeeper.cli import flavors, held
from gatekeeper.cli.reader import right_in
from gatekeeper.cli.terminal import complain, may_not, safe
from gatekeeper.core.quota.tree import Tree
from gatekeeper.kube import rights, suspension, wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError, Backoff, ClusterError
from gatekeeper.kube.events import Recorder, Subject
from gatekeeper.kube.release import pod_path, remove_gate
from gatekeeper.sources.pods import constraints
from gatekeeper.sources.pods.placement import translate
from gatekeeper.sources.pods.pods import is_gated, timestamp

T = TypeVar("T")

#: Event ReleasedByHand: `gatekeeper release` removed the gate. The event names the user, on each pod and on the
#: workload.
REASON = "ReleasedByHand"
_CONCURRENCY = 8
_ATTEMPTS = 5


class Outcome(msgspec.Struct):
    """The result of releasing one pod by hand."""

    namespace: str
    name: str
    result: Literal["released", "gone", "failed"]
    error: str | None = None


async def release(
    client: Client, gated: list[wire.Metadata], workload: Subject | None = None, quiet: bool = False
) -> list[Outcome]:
    """Release the pods whatever their quota, and print a line for each.

    The events are recorded last, so that an emergency does not wait for them.
    """
    outcomes, subjects = list[Outcome](), list[Subject]()
    tree = await flavors.read_tree(client) if gated else None

    async def one(pod: wire.Metadata) -> None:
        outcomes.append(outcome := await _release(client, pod, tree))
        if outcome.error:
            complain("error", f"{pod.namespace}/{pod.name}: {outcome.error}")
        elif not quiet:
            print(f"{pod.namespace}/{pod.name} {'released' if outcome.result == 'released' else 'is gone'}")
        if outcome.result == "released":
            subjects.append(Subject(api_version="v1", kind="Pod", namespace=pod.namespace, name=pod.name, uid=pod.uid))

    await _for_each(gated, one)
    if subjects:
        await _record(client, subjects, workload)
    return outcomes


async def resume(client: Client, jobs: list[held.Suspended], quiet: bool = False) -> list[Outcome]:
    """Resume the Jobs that we hold, and print a line for each."""
    outcomes = list[Outcome]()

    async def one(job: held.Suspended) -> None:
        kind, namespace, name = job.address.kind, job.address.namespace, job.address.name
        try:
            if cause := await suspension.pod_left(client, job.address):
                raise ClusterError(f"{cause}: try again once the pod has gone")
            try:
                found = await suspension.resume(client, job.address, job.marker)
            except suspension.TryAgain:
                found = await suspension.resume(client, job.address, job.marker)
            outcomes.append(Outcome(namespace, name, "released" if found else "gone"))
            if not quiet:
                print(safe(f"{kind} {namespace}/{name} {'resumed' if found else 'is no longer held'}"))
        except ClusterError as error:
            outcomes.append(Outcome(namespace, name, "failed", str(error)))
            complain("error", f"{kind} {namespace}/{name}: {error}")

    await _for_each(jobs, one)
    return outcomes


async def _release(client: Client, pod: wire.Metadata, tree: Tree | None) -> Outcome:
    """Remove one pod's gate, with retries. `tree` has the queues, or is `None` if no queue can have flavors."""
    backoff, attempts = Backoff(), 0
    while True:
        try:
            annotations = {names.ADMITTED_AT: timestamp(time.time()), names.EVICTING: None}
            steering = selector = None
            needs_spec = tree or names.INDEX_NODE_LABELS in pod.annotations
            stored = await client.find(pod_path(pod.namespace, pod.name), wire.Pod) if needs_spec else None
            if stored and stored.metadata.uid == pod.uid:
                # Another write would wipe out the flavor that the pod has just been given.
                if not is_gated(stored):
                    return Outcome(pod.namespace, pod.name, "released")
                steering = flavors.steer(tree, stored) if tree else None
                record = translate(stored, None, ())
                selector = constraints.node_selector(record.constraints if record else None)
            found = await remove_gate(
                client, pod.namespace, pod.name, pod.uid, annotations, steering=steering, node_selector=selector
            )
            return Outcome(pod.namespace, pod.name, "released" if found else "gone")
        except ClusterError as error:
            final = isinstance(error, ApiError) and not error.transient and error.status != 409
            if (attempts := attempts + 1) == _ATTEMPTS or final:
                return Outcome(pod.namespace, pod.name, "failed", str(error))
            await asyncio.sleep(backoff.delay(error))


async def _record(client: Client, pods: list[Subject], workload: Subject | None) -> None:
    """Record who released the pods, in an event on each pod and on the workload.

    A failure is a warning, and no more events are tried in the namespace where it happened.
    """
    recorder, failed = Recorder(client, "gatekeeper release"), dict[str, str]()
    try:
        who = await rights.username(client)
    except ClusterError as error:
        complain("warning", f"no event records this release, since your name is not known: {error}")
        return

    async def one(subject: Subject) -> None:
        what = f"{len(pods)} of its pods" if subject is workload else "this pod"
        message = f"{who} released {what} by hand, whatever the quota."
        try:
            if subject.namespace not in failed:
                await recorder.record(subject, REASON, message, timestamp(time.time()), normal=False, count=1)
        except ClusterError as error:
            failed[subject.namespace] = may_not([right_in(str(error))]) if error.status == 403 else str(error)

    await _for_each([workload, *pods] if workload else pods, one)
    for cause in dict.fromkeys(failed.values()):
        complain("warning", f"not every release has an event: {cause}")


async def _for_each(items: Iterable[T], action: Callable[[T], Awaitable[None]]) -> None:
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await action(item)

    await asyncio.gather(*(work() for _ in range(_CONCURRENCY)))
