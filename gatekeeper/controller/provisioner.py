"""Makes the ProvisioningRequests that gangs wait for, and deletes each one with its templates once it is done.

Each round compares what the engine wants with what the watches show, so a crash between two steps needs no repair.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from gatekeeper.controller.events import owner_of
from gatekeeper.controller.pacing import Rate
from gatekeeper.core.model.records import Name, Outcome, Provision, Provisioned
from gatekeeper.kube import provisioning, wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError, ClusterError
from gatekeeper.kube.events import Subject
from gatekeeper.kube.lease import Lease
from gatekeeper.kube.release import TIMEOUT, pod_path
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pods import stand_in

log = logging.getLogger(__name__)

EVERY = 0.25
#: An object that no gang wants stays this long. A Job that is suspended while it waits comes back for its request.
LINGER = 10.0
#: How long a write may take to show in the watch, and so the pause before it is sent again.
_SEEN_WITHIN = 5.0


class Provisioner:
    def __init__(self, client: Client, lease: Lease, source: QuotaQueues, wake: Callable[[], None]) -> None:
        self._client, self._lease, self._engine, self._wake = client, lease, source.engine, wake
        self._provisions, self._rate = source.queues.provisions, Rate(20, burst=40)
        #: When each request is next tried, when each object is to be deleted, and the requests that were refused.
        self._create_at: dict[Name, float] = {}
        self._delete_at: dict[str, float] = {}
        self._refused: set[Name] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(EVERY)
            if self._provisions.is_listed:
                await self._create_missing()
                await self._delete_unwanted()

    async def _create_missing(self) -> None:
        wanted, existing = (
            self._engine.view.provisions(),
            {it.request for it in self._provisions.requests.by_uid.values()},
        )
        self._create_at = {name: when for name, when in self._create_at.items() if name in wanted}
        for name in self._refused - wanted.keys():
            self._refused.remove(name)
            self._engine.observe_provision(name, None)
        for name, provision in wanted.items():
            if provision and name not in existing and time.monotonic() >= self._create_at.get(name, 0):
                try:
                    await self._create(provision)
                except ClusterError as error:
                    log.warning("cannot ask for a gang's nodes", extra={"request": "/".join(name), "error": str(error)})
                    if isinstance(error, ApiError) and error.is_final:
                        self._refused.add(name)
                        self._engine.observe_provision(name, Provisioned(Outcome.FAILED, 0, message=str(error)[:400]))
                        self._wake()
                self._create_at[name] = time.monotonic() + _SEEN_WITHIN

    async def _create(self, provision: Provision) -> None:
        pod, asks, pod_sets = provision.pod, provision.flavor.provisioning, []
        assert asks is not None
        for shape in provision.shapes:
            path = shape.sample and pod_path(shape.sample.namespace, shape.sample.name)
            sample = await self._client.find(path, wire.CustomObject) if path else None
            pod_sets.append((shape.pods, stand_in.template(shape, provision.nodes, sample)))
        itself = Subject(api_version="v1", kind="Pod", namespace=pod.namespace, name=pod.name, uid=pod.uid)
        if owner := await owner_of(self._client, pod) if pod.owner else itself:
            for path, body in provisioning.objects(
                provision.name, owner, asks.class_name, dict(asks.parameters), pod_sets
            ):
                await self._fence()
                await provisioning.create(self._client, path, body)

    async def _delete_unwanted(self) -> None:
        wanted, now = self._engine.view.provisions(), time.monotonic()
        made = self._provisions.requests.by_uid | self._provisions.templates.by_uid
        self._delete_at = {
            uid: self._delete_at.get(uid, now + LINGER) for uid, it in made.items() if it.request not in wanted
        }
        for uid in [uid for uid, when in self._delete_at.items() if when <= now]:
            await self._fence()
            try:
                if made[uid].request not in self._engine.view.provisions():
                    await provisioning.delete(self._client, made[uid].path, uid)
            except ClusterError as error:
                log.warning("cannot delete an object", extra={"path": made[uid].path, "error": str(error)})
            self._delete_at[uid] = now + _SEEN_WITHIN

    async def _fence(self) -> None:
        await self._rate.take()
        while not self._lease.permits_write(TIMEOUT):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
