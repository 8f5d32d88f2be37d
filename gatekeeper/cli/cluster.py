"""The CLI's own view of the cluster. It asks the controller nothing, so it works while that is down."""

import math
import time
from contextlib import suppress
from datetime import datetime
from urllib.parse import quote

import msgspec

from gatekeeper import names
from gatekeeper.controller.settings import Settings
from gatekeeper.kube import wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError, ClusterError, Undecodable
from gatekeeper.kube.listing import Listing
from gatekeeper.kube.release import pod_path
from gatekeeper.sources.pods import is_gated
from gatekeeper.sources.source import Source


class _LeaseSpec(wire.Wire):
    holder_identity: str = ""
    renew_time: datetime | None = None
    lease_duration_seconds: int = 0


class Lease(wire.Object):
    spec: _LeaseSpec = msgspec.field(default_factory=_LeaseSpec)


async def source_like_the_controllers(client: Client, yunikorn_namespace: str | None) -> Source:
    """An empty source with the flags that the last leader noted on its Lease, if we may read that."""
    settings = await _noted_settings(client) or Settings()
    if yunikorn_namespace:
        settings = msgspec.structs.replace(settings, yunikorn_namespace=yunikorn_namespace)
    return settings.source(time.time)


async def _noted_settings(client: Client) -> Settings | None:
    """Anyone may create a Lease of that name in a namespace of their own, so ours comes first."""
    found = None
    try:
        async for lease in _leases(client):
            if found is None or lease.metadata.namespace == names.PRODUCT:
                with suppress(Undecodable):
                    found = Settings.from_annotations(lease.metadata.annotations)
    except ApiError as error:
        if error.status != 403:
            raise
    return found


async def controller_leads(client: Client) -> bool:
    with suppress(ApiError):
        async for lease in _leases(client):
            spec = lease.spec
            since = time.time() - spec.renew_time.timestamp() if spec.renew_time else math.inf
            if spec.holder_identity and since < spec.lease_duration_seconds:
                return True
    return False


def _leases(client: Client) -> Listing[Lease]:
    """Those of our name, in any namespace."""
    selector = {"fieldSelector": f"metadata.name={names.LEASE}"}
    return Listing(client, "/apis/coordination.k8s.io/v1/leases", Lease, selector)


async def find_pod(client: Client, namespace: str | None, name: str) -> wire.Pod:
    """`name` may be written `pod/NAME`, as kubectl prints it."""
    namespace, name = namespace or client.namespace or "default", name.removeprefix("pod/").removeprefix("pods/")
    pod = await client.find(pod_path(quote(namespace, safe=""), quote(name, safe="")), wire.Pod) if name else None
    if pod is None:
        raise ClusterError(f"there is no pod {name} in namespace {namespace}: check the name, or pass -n")
    return pod


async def gated_pods(client: Client, namespace: str | None) -> list[wire.Metadata]:
    """Only what identifies them, since their annotations may be large."""
    path = f"/api/v1/namespaces/{quote(namespace, safe='')}/pods" if namespace else "/api/v1/pods"
    listing = Listing(client, path, wire.Pod, {"fieldSelector": "spec.nodeName=,status.phase=Pending"})
    found = (pod.metadata async for pod in listing if is_gated(pod))
    return [wire.Metadata(namespace=each.namespace, name=each.name, uid=each.uid) async for each in found]
