"""Finds the ReplicaSets, StatefulSets and Jobs that have fewer pods than they want.

After a refused pod, a maker's controller waits twice as long each time, up to 1000 s. Any change of the maker ends that
wait.
"""

from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from gatekeeper import names
from gatekeeper.cli.reader import Reader
from gatekeeper.kube import wire
from gatekeeper.kube.client import MERGE, METADATA_ONLY, Client
from gatekeeper.kube.errors import ApiError
from gatekeeper.kube.listing import Listing

_KINDS = {"ReplicaSet": ("apps", "replicasets"), "StatefulSet": ("apps", "statefulsets"), "Job": ("batch", "jobs")}
_ENDS = frozenset(("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"))


class _Spec(wire.JobSpec):
    replicas: int = 1
    suspend: bool = False


class _Status(wire.JobStatus):
    replicas: int = 0


class _Stored(wire.Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


class Maker(NamedTuple):
    """A ReplicaSet, a StatefulSet or a Job that has fewer pods than it wants."""

    kind: str
    path: str
    metadata: wire.Metadata
    missing: int
    #: Whether its status says that its last try failed. Only a ReplicaSet's status tells.
    reports_failure: bool


async def short_of_pods(reader: Reader, namespace: str) -> list[Maker]:
    """The namespace's makers that lack pods, of the kinds that the user may list."""
    found = []
    for kind, (group, plural) in _KINDS.items():
        path = f"/apis/{group}/v1/namespaces/{quote(namespace, safe='')}/{plural}"
        with reader.if_allowed():
            async for it in Listing(reader.client, path, _Stored):
                states = {each.type for each in it.status.conditions if each.status == "True"}
                missing = _missing_of_job(it) if kind == "Job" else it.spec.replicas - it.status.replicas
                if missing > 0 and not (it.metadata.deletion_timestamp or states & _ENDS):
                    own = f"{path}/{quote(it.metadata.name, safe='')}"
                    found.append(Maker(kind, own, it.metadata, missing, "ReplicaFailure" in states))
    return found


def _missing_of_job(job: _Stored) -> int:
    spec, status = job.spec, job.status
    # Without `completions`, the first success ends the making of pods.
    if spec.suspend or (spec.completions is None and status.succeeded):
        return 0
    left = spec.parallelism if spec.completions is None else spec.completions - status.succeeded
    return min(spec.parallelism, left) - status.active


async def retry(client: Client, maker: Maker) -> None:
    """Have a maker's controller try again now. A maker that has gone is no error."""
    patch = {"metadata": {"annotations": {names.RETRIED_AT: datetime.now(UTC).isoformat()}}}
    try:
        await client.request("PATCH", maker.path, patch, content_type=MERGE, accept=METADATA_ONLY)
    except ApiError as error:
        if error.status != 404:
            raise
