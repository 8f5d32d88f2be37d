"""The writes of a ProvisioningRequest and its PodTemplates."""

from collections.abc import Mapping, Sequence
from typing import Any

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.kube.client import METADATA_ONLY, Client
from gatekeeper.kube.errors import ApiError
from gatekeeper.kube.events import Subject
from gatekeeper.kube.release import TIMEOUT
from gatekeeper.kube.rights import Right

GROUP = "autoscaling.x-k8s.io"
WHERE = (GROUP, "provisioningrequests")
TEMPLATES = "/api/v1/podtemplates"
#: The annotations by which a pod consumes a request. GKE takes the first alone for a class of its own.
CONSUME, CLASS = f"{GROUP}/consume-provisioning-request", f"{GROUP}/provisioning-class-name"
OURS = {"labelSelector": names.PROVISION}
RIGHTS = [
    Right(verb, *each) for verb in ("create", "list", "watch", "delete") for each in (WHERE, ("", "podtemplates"))
]


class _Condition(wire.Condition):
    message: str = ""


class _Spec(wire.Wire):
    provisioning_class_name: str = ""


class _Status(wire.Wire):
    conditions: tuple[_Condition, ...] = ()
    provisioning_class_details: dict[str, str] = {}


class Request(wire.Object):
    spec: _Spec | None = None
    status: _Status | None = None


def request_path(namespace: str, name: str = "") -> str:
    return f"/apis/{GROUP}/v1/namespaces/{namespace}/provisioningrequests{name and f'/{name}'}"


def template_path(namespace: str, name: str = "") -> str:
    return f"/api/v1/namespaces/{namespace}/podtemplates{name and f'/{name}'}"


def objects(
    name: str, owner: Subject, class_name: str, parameters: Mapping[str, str], pod_sets: Sequence[tuple[int, Any]]
) -> list[tuple[str, Any]]:
    """The paths and bodies to create, in order. A template that is missing would fail the request for good."""

    def metadata(own: str) -> dict[str, Any]:
        reference = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid}
        return {"name": own, "labels": {names.PROVISION: name}, "ownerReferences": [reference]}

    sets = {f"{name}-{index}": each for index, each in enumerate(pod_sets)}
    spec = {
        "provisioningClassName": class_name,
        "parameters": parameters,
        "podSets": [{"podTemplateRef": {"name": own}, "count": count} for own, (count, _) in sets.items()],
    }
    request = {"apiVersion": f"{GROUP}/v1", "kind": "ProvisioningRequest", "metadata": metadata(name), "spec": spec}
    templates = [{"metadata": metadata(own), "template": template} for own, (_, template) in sets.items()]
    return [*((template_path(owner.namespace), each) for each in templates), (request_path(owner.namespace), request)]


async def create(client: Client, path: str, body: Any) -> None:
    """Create an object, unless an earlier try has."""
    try:
        await client.request("POST", path, body, accept=METADATA_ONLY, timeout=TIMEOUT)
    except ApiError as error:
        if error.status != 409 or "already exists" not in str(error):
            raise


async def delete(client: Client, path: str, uid: str) -> None:
    try:
        await client.request("DELETE", path, {"preconditions": {"uid": uid}}, timeout=TIMEOUT)
    except ApiError as error:
        if error.status not in (404, 409):
            raise
