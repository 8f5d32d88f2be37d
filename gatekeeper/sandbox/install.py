"""Install the shipped manifests, adapted for a controller that runs outside the cluster."""

from functools import partial
from pathlib import Path

import yaml

from gatekeeper import names
from gatekeeper.sandbox.cluster import Cluster, Json
from gatekeeper.sandbox.waiting import until


def shipped_manifest() -> str:
    # In a checkout this is a link to manifests/install.yaml, and in a wheel a copy.
    return Path(__file__).with_name("install.yaml").read_text()


async def install(cluster: Cluster, webhook_port: int, manifest: str | None = None) -> list[Json]:
    """Apply `manifest`, by default the shipped one, with its webhooks at a loopback port.

    Returns the objects as applied.
    """
    documents = yaml.safe_load_all(shipped_manifest() if manifest is None else manifest)
    objects = [adapted(obj, webhook_port) for obj in documents if obj and obj["kind"] != "Deployment"]
    # Helm renders no namespace.
    await ensure_namespace(cluster)
    await cluster.apply(*objects)
    for obj in objects:
        if obj["kind"] == "CustomResourceDefinition":
            name = obj["metadata"]["name"]
            await until(partial(_established, cluster, name), f"{name} to be established")
    return objects


async def ensure_namespace(cluster: Cluster) -> None:
    """Create the controller's namespace, unless it exists."""
    if not await cluster.find("Namespace", names.PRODUCT):
        await cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": names.PRODUCT}})


def adapted(obj: Json, webhook_port: int) -> Json:
    if (obj["kind"], obj["metadata"]["name"]) == ("Service", names.SERVICE):
        obj["spec"] = {"type": "ExternalName", "externalName": "localhost"}
    for webhook in obj.get("webhooks", ()):
        webhook["clientConfig"]["service"]["port"] = webhook_port
    return obj


async def _established(cluster: Cluster, name: str) -> bool:
    conditions = (await cluster.get("CustomResourceDefinition", name))["status"].get("conditions") or ()
    return any((c["type"], c["status"]) == ("Established", "True") for c in conditions)
