"""The one write that releases a pod."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.kube.client import METADATA_ONLY, STRATEGIC_MERGE, Client
from gatekeeper.kube.errors import ApiError

TIMEOUT = 5.0
#: Timeouts for writes that time out, as behind a slow webhook. The API server gives no write more than the longest.
LONGER_TIMEOUTS = (15.0, 34.0)


class Steering(NamedTuple):
    """The node affinity and tolerations that a release writes to hold a pod to its flavors."""

    #: The resource version of the pod whose terms and tolerations are replaced.
    version: str
    flavors: list[str]
    terms: list[wire.NodeSelectorTerm]
    #: The pod's whole new list of tolerations. Empty if the pod needs no new ones.
    tolerations: Sequence[Hashable]


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods/{name}"


async def remove_gate(
    client: Client,
    namespace: str,
    name: str,
    uid: str,
    annotations: Mapping[str, str | None],
    preferences: list[dict[str, Any]] | None = None,
    timeout: float = LONGER_TIMEOUTS[-1],
    steering: Steering | None = None,
    node_selector: Mapping[str, str] | None = None,
) -> bool:
    """Delete our gate alone, and leave every other field as it is. Repeating it changes nothing.

    Returns False if the pod is gone. The UID keeps the write off a new pod of the same name.
    With `steering`, a pod that has changed, also by this very write, gives a 409.
    `node_selector` is merged into the pod's own.
    """
    spec: dict[str, Any] = {"schedulingGates": [{"$patch": "delete", "name": names.GATE}]}
    # On a released pod the flavor annotation says what the pod was given. So a requested flavor must not stay in it,
    # even one that was only just requested.
    given = (",".join(steering.flavors) if steering else "") or None
    metadata = {
        "uid": uid,
        "annotations": {**annotations, names.FLAVOR: given, names.TAKEOVER: None},
    }
    affinity: dict[str, Any] = {"preferredDuringSchedulingIgnoredDuringExecution": preferences} if preferences else {}
    if steering:
        metadata["resourceVersion"] = steering.version
        affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": steering.terms}
        if steering.tolerations:
            spec["tolerations"] = steering.tolerations
    if node_selector:
        spec["nodeSelector"] = node_selector
    if affinity:
        spec["affinity"] = {"nodeAffinity": affinity}
    patch = {"metadata": metadata, "spec": spec}
    path = pod_path(namespace, name)
    try:
        await client.request("PATCH", path, patch, content_type=STRATEGIC_MERGE, accept=METADATA_ONLY, timeout=timeout)
    except ApiError as error:
        # A pod can outlive its namespace, and then takes no write.
        missing = error.status == 404 and not str(error).startswith("namespaces ")
        if missing or (error.status == 422 and "metadata.uid" in str(error)):
            return False
        raise
    return True
