"""Writes the `Warning` condition of each QuotaFlavor whose `provisioning` can have no effect."""

import asyncio
import logging
import time

from gatekeeper.kube.client import MERGE, METADATA_ONLY, Client
from gatekeeper.kube.errors import ClusterError
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pods.pods import timestamp
from gatekeeper.sources.provisions import UNAVAILABLE
from gatekeeper.sources.queues import quotaflavor

log = logging.getLogger(__name__)

EVERY, AFTER_A_FAILURE = 1.0, 60.0


async def run(client: Client, source: QuotaQueues) -> None:
    while True:
        await asyncio.sleep(EVERY)
        for name, (provisions, stored) in source.queues.flavors.stored_warnings().items():
            if stored != (warning := source.queues.provisions.warning if provisions else ""):
                condition = {"type": "Warning", "status": "True", "reason": UNAVAILABLE, "message": warning}
                conditions = [condition | {"lastTransitionTime": timestamp(time.time())}] if warning else None
                path, patch = f"{quotaflavor.PATH}/{name}/status", {"status": {"conditions": conditions}}
                try:
                    await client.request("PATCH", path, patch, content_type=MERGE, accept=METADATA_ONLY)
                except ClusterError as error:
                    log.warning("cannot write a flavor's status", extra={"flavor": name, "error": str(error)})
                    await asyncio.sleep(AFTER_A_FAILURE)
