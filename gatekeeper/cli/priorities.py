"""Writes the priority annotation on a Job or on waiting pods, with an event that names who did so."""

import time
from collections.abc import Iterator
from contextlib import suppress
from secrets import token_hex
from typing import Any, NamedTuple

from gatekeeper import names
from gatekeeper.cli import held, workloads
from gatekeeper.cli.reader import Reader
from gatekeeper.cli.terminal import complain, safe
from gatekeeper.kube import rights, wire
from gatekeeper.kube.client import MERGE, Client
from gatekeeper.kube.errors import ApiError, ClusterError
from gatekeeper.kube.events import Recorder, Subject
from gatekeeper.kube.release import pod_path
from gatekeeper.kube.suspension import Address
from gatekeeper.sources.gangs.objects import parsed
from gatekeeper.sources.pods.pods import is_gated, timestamp

#: Event Prioritized: `gatekeeper prioritize` wrote a priority. The event names the user, on the pod or the workload.
REASON = "Prioritized"


class _Write(NamedTuple):
    subject: Subject
    path: str
    #: The queue to name beside the priority, for the admission policy.
    queue: str = ""


async def write(client: Client, namespace: str, name: str, priority: int) -> None:
    reader = Reader(client)
    target = await workloads.find(reader, namespace, name)
    if not (writes := await _writes(reader, target, priority > 0)):
        raise ClusterError(f"nothing of {name} waits, so there is no order to change")
    for subject, path, queue in writes:
        annotations = {names.PRIORITY: str(priority)} | ({names.QUEUE: queue} if queue else {})
        patch = {"metadata": {"uid": subject.uid, "annotations": annotations}}
        try:
            await client.request("PATCH", path, patch, content_type=MERGE)
            print(safe(f"{subject.kind} {subject.namespace}/{subject.name} has priority {priority}"))
        except ApiError as error:
            if error.status != 404:
                raise ClusterError(str(error).rpartition("denied request: ")[2]) from None
    try:
        message = f"{await rights.username(client)} set the priority in its queue to {priority}."
        recorder, subject = Recorder(client, "gatekeeper prioritize"), target.workload or writes[0].subject
        # Each change gets an event of its own, so that a later change does not erase who made an earlier one.
        await recorder.record(subject, REASON, message, timestamp(time.time()), normal=True, count=1, key=token_hex(4))
    except ClusterError as error:
        complain("warning", f"no event records this: {error}")


async def _writes(reader: Reader, target: workloads.Target, raises: bool) -> list[_Write]:
    kinds = {(kind.group, kind.name): kind for kind in await held.known_kinds(reader)}
    workload, stored = target.workload, target.stored
    if workload and stored and (kind := kinds.get(workloads.kind_of(workload))):
        if (owner := stored.metadata.controller) and owner.kind != "Job" and workloads.kind_of(owner) in kinds:
            raise ClusterError(f"{workload.name} goes by its owner's priority: name {owner.kind.lower()}/{owner.name}")
        queue = await _queue_of(reader, stored) if raises and kind.name != "Job" else ""
        return [_of_job(kind.address(stored), queue)]
    jobs = [_of_job(job.address) for job in await workloads.suspended_jobs(reader, target) if job.marker.holds]
    pods = (pod.metadata for pod in target.pods if is_gated(pod))
    return jobs + [
        _Write(
            Subject(api_version="v1", kind="Pod", namespace=it.namespace, name=it.name, uid=it.uid),
            pod_path(it.namespace, it.name),
        )
        for it in pods
    ]


def _of_job(job: Address, queue: str = "") -> _Write:
    return _Write(job.subject, job.path, queue)


async def _queue_of(reader: Reader, job: wire.Unparsed) -> str:
    """The queue of a Job's pods. An admission policy cannot look for it in every kind's templates."""
    if isinstance(body := parsed(job), wire.CustomObject) and (queue := next(_queues_in(body.spec), "")):
        return queue
    with suppress(ApiError):
        namespace = await reader.client.get(f"/api/v1/namespaces/{job.metadata.namespace}", wire.Namespace)
        return namespace.metadata.labels.get(names.DEFAULT_QUEUE, "")
    return ""


def _queues_in(spec: Any) -> Iterator[str]:
    found = [spec]
    for value in found:
        if isinstance(value, dict) and isinstance(queue := value.get(names.QUEUE), str):
            yield queue
        found += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
