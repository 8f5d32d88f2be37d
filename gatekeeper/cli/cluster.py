"""The CLI's own view of the cluster. The CLI asks the controller nothing, so it works while the controller is down."""

import math
import time
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from gatekeeper import names
from gatekeeper.controller.settings import Settings
from gatekeeper.core.model.records import ROOT, short_name
from gatekeeper.core.quota.tree import Queue, Tree
from gatekeeper.kube import wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError, ClusterError, Undecodable
from gatekeeper.kube.listing import Listing
from gatekeeper.kube.release import pod_path
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.pods.pods import is_gated


class _LeaseSpec(wire.Wire):
    holder_identity: str = ""
    renew_time: datetime | None = None
    lease_duration_seconds: int = 0

    @property
    def is_held(self) -> bool:
        since = time.time() - self.renew_time.timestamp() if self.renew_time else math.inf
        return bool(self.holder_identity) and since < self.lease_duration_seconds


class Lease(wire.Object):
    spec: _LeaseSpec = msgspec.field(default_factory=_LeaseSpec)


class Controller(NamedTuple):
    """What the controller's Lease says of the controller."""

    settings: Settings
    #: Whether the settings were read from the Lease, and are not just the defaults.
    known: bool
    leads: bool

    def source(self) -> Source:
        """An empty source with the controller's settings."""
        return self.settings.source(time.time)


async def find_controller(client: Client, yunikorn_namespace: str | None) -> Controller:
    """Read the controller's settings, and whether it leads, from its Lease.

    Anyone may create a Lease of our name in a namespace of their own, so the usual namespace comes first.
    """
    noted, leads, selector = None, False, {"fieldSelector": f"metadata.name={names.LEASE}"}
    try:
        async for lease in Listing(client, "/apis/coordination.k8s.io/v1/leases", Lease, selector):
            leads |= lease.spec.is_held
            if noted is None or lease.metadata.namespace == names.PRODUCT:
                with suppress(Undecodable):
                    noted = Settings.from_annotations(lease.metadata.annotations)
    except ApiError as error:
        if error.status != 403:
            raise
    settings = noted or Settings()
    if yunikorn_namespace:
        settings = msgspec.structs.replace(settings, yunikorn_namespace=yunikorn_namespace)
    return Controller(settings, noted is not None, leads)


def namespace_or_default(client: Client, namespace: str | None) -> str:
    return namespace or client.namespace or "default"


def queue_path(name: str | None) -> str:
    """The full path for a queue name that the user gave. YuniKorn's names need not be valid QuotaQueue names."""
    name = (name or ROOT).strip().lower()
    return ROOT if name == ROOT else f"{ROOT}.{short_name(name)}"


def queue_named(tree: Tree, name: str | None) -> Queue:
    if (queue := tree.queues.get(path := queue_path(name))) is None:
        guess = f"did you mean {near}?" if (near := tree.leaves.nearest(short_name(path))) else "see gatekeeper queues"
        raise ClusterError(f"there is no queue {name!r}: {guess}")
    return queue


async def find_pod(client: Client, namespace: str, name: str) -> wire.Pod:
    path = pod_path(quote(namespace, safe=""), quote(name, safe=""))
    if not (name.strip(".") and (pod := await client.find(path, wire.Pod))):
        raise ClusterError(
            f"there is no pod {name} in namespace {namespace}: check the name, pass -n, or say KIND/NAME"
        )
    return pod


async def gated_pods(client: Client, namespace: str | None) -> list[wire.Metadata]:
    """List the gated pods, each with only its namespace, name, UID and whether it has `index-node-labels`.

    The rest is dropped, since annotations may be large.
    """
    path = f"/api/v1/namespaces/{quote(namespace, safe='')}/pods" if namespace else "/api/v1/pods"
    listing = Listing(client, path, wire.Pod, {"fieldSelector": "spec.nodeName=,status.phase=Pending"})
    found = (pod.metadata async for pod in listing if is_gated(pod))
    return [
        wire.Metadata(
            namespace=each.namespace,
            name=each.name,
            uid=each.uid,
            annotations=dict.fromkeys(each.annotations.keys() & {names.INDEX_NODE_LABELS}, ""),
        )
        async for each in found
    ]
