"""The writes that suspend and resume a Job. They touch only the Job's flag, our marker and a stale start time.

Before Kubernetes 1.36, a suspended batch Job keeps its `status.startTime`. At the resumption its controller checks the
deadline against that old time, and so fails the Job, and 1.32 to 1.34 then refuse the controller's new time. So the old
time is removed after a suspension, and a Job that still has it is never resumed.

An operator that makes pods itself may take one from before the suspension for a failure, until the pod's object is
gone. The pod watch loses sight of a pod when the pod ends, which is earlier, so `pod_left` asks the API server.
"""

import asyncio
import time
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.kube.client import MERGE, METADATA_ONLY, Client
from gatekeeper.kube.errors import ApiError, ClusterError
from gatekeeper.kube.events import Subject
from gatekeeper.kube.listing import Listing
from gatekeeper.kube.release import TIMEOUT

MARKER_PATH = f"/metadata/annotations/{names.SUSPENDED.replace('/', '~1')}"
#: Seconds that a kubelet is given to delete a pod that has ended.
GONE_WITHIN = 2.0
#: The marker of a Job that is never suspended. A resumption leaves it in place.
NEVER = "never"
_LONGEST_LABEL = 63
_START = "/status/startTime"
_JSON_PATCH = "application/json-patch+json"


class Address(NamedTuple):
    """Where a Job is, and where its flag is."""

    api_version: str
    kind: str
    plural: str
    #: The keys from the object down to the flag, such as `spec` and `suspend`.
    flag: tuple[str, ...]
    namespace: str
    name: str
    uid: str
    #: The label in which the Job's pods have its name, if they have one.
    pod_label: str = ""

    @property
    def path(self) -> str:
        return f"/apis/{self.api_version}/namespaces/{self.namespace}/{self.plural}/{quote(self.name, safe='')}"

    @property
    def keeps_its_start(self) -> bool:
        return self.api_version == "batch/v1"

    @property
    def subject(self) -> Subject:
        return Subject(
            api_version=self.api_version, kind=self.kind, namespace=self.namespace, name=self.name, uid=self.uid
        )


async def read(client: Client, job: Address) -> wire.Unparsed | None:
    """The Job as it is stored now, or `None` if the Job is gone."""
    stored = await client.find(job.path, wire.Unparsed)
    return stored if stored and stored.metadata.uid == job.uid else None


async def mark(client: Client, job: Address, version: str, marker: str, suspend: bool) -> None:
    """Write the marker, and with `suspend` the flag too. Any other version of the Job gives a 409.

    So the marker never lands on a Job that its user has just suspended.
    """
    flag: Any = True
    for key in reversed(job.flag):
        flag = {key: flag}
    metadata = {"uid": job.uid, "resourceVersion": version, "annotations": {names.SUSPENDED: marker}}
    patch = {"metadata": metadata, **(flag if suspend else {})}
    await client.request("PATCH", job.path, patch, content_type=MERGE, accept=METADATA_ONLY, timeout=TIMEOUT)
    if suspend and job.keeps_its_start:
        # `resume` makes up for a failure here.
        with suppress(ClusterError):
            await _remove_start(client, job)


async def _remove_start(client: Client, job: Address) -> None:
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": job.uid},
        {"op": "test", "path": "/spec/suspend", "value": True},
        {"op": "remove", "path": _START},
    ]
    path = f"{job.path}/status"
    await client.request("PATCH", path, patch, content_type=_JSON_PATCH, accept=METADATA_ONLY, timeout=TIMEOUT)


async def pod_left(client: Client, job: Address) -> str | None:
    """Why a Job must not be resumed yet: one of its own pods is being deleted, and has not gone after a short wait."""
    if not job.pod_label or len(job.name) > _LONGEST_LABEL:
        return None
    path, params = f"/api/v1/namespaces/{job.namespace}/pods", {"labelSelector": f"{job.pod_label}={job.name}"}
    until = time.monotonic() + GONE_WITHIN
    while True:
        pods = [pod.metadata async for pod in Listing(client, path, wire.Object, params, metadata_only=True)]
        left = [it.name for it in pods if it.deletion_timestamp and it.controller and it.controller.uid == job.uid]
        if not left:
            return None
        if time.monotonic() >= until:
            return f"its pod {left[0]} is still being deleted, and the operator could count that as a failure"
        await asyncio.sleep(GONE_WITHIN / 10)


class TryAgain(ApiError):
    """A resumption was not applied, and the next may be. The next try is a new write, with its own fence."""

    def __init__(self, cause: str) -> None:
        super().__init__(409, cause)


async def resume(client: Client, job: Address, marker: str, timeout: float = TIMEOUT, generation: int = 0) -> bool:
    """Clear the flag, and any marker but `never`. Returns False if the Job is gone, or no longer has that marker.

    With a `generation`, a late repeat of the write cannot resume a Job that has since been suspended again.
    """
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": job.uid},
        {"op": "test", "path": MARKER_PATH, "value": marker},
        *([{"op": "test", "path": "/metadata/generation", "value": generation}] if generation else []),
        *([{"op": "test", "path": _START, "value": None}] if job.keeps_its_start else []),
        *([] if marker == NEVER else [{"op": "remove", "path": MARKER_PATH}]),
        {"op": "add", "path": "/" + "/".join(job.flag), "value": False},
    ]
    try:
        await client.request("PATCH", job.path, patch, content_type=_JSON_PATCH, accept=METADATA_ONLY, timeout=timeout)
    except ApiError as error:
        # A failed test and an invalid Job both give a 422.
        if error.status not in (404, 422):
            raise
        stored = await read(client, job)
        if not (stored and stored.metadata.annotations.get(names.SUSPENDED) == marker):
            return False
        if job.keeps_its_start and b'"startTime"' in bytes(stored.status):
            await _remove_start(client, job)
            raise TryAgain("the Job still had its start time") from error
        if generation not in (0, stored.metadata.generation):
            raise TryAgain("the Job has just been edited") from error
        raise
    return True
