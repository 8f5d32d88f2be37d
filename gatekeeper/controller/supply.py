"""Tells the engine what the autoscalers say of each gang that lacks nodes. With no such gang, nothing is read."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable

from cachetools import TTLCache

from gatekeeper.controller.pacing import Rate
from gatekeeper.core.engine import Engine
from gatekeeper.core.landing.landings import Unplaced
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ClusterError
from gatekeeper.sources.sync.supply import Sayings

log = logging.getLogger(__name__)

EVERY = 10.0
#: Limit (the controller): Unplaced gangs, and their namespaces, that are asked about each second.
PER_SECOND = 5


async def follow(client: Client, engine: Engine, wake: Callable[[], None]) -> None:
    rate = Rate(PER_SECOND, burst=10)
    # A NodeClaim is known from an event, which lasts an hour.
    settled: TTLCache[str, bool] = TTLCache(20_000, 3600)
    while True:
        await asyncio.sleep(EVERY)
        by_namespace = defaultdict[str, list[Unplaced]](list)
        for gang in engine.view.unplaced():
            if time.time() > gang.since + EVERY / 2:
                by_namespace[gang.lacking[0].namespace].append(gang)
        for namespace, gangs in by_namespace.items():
            await rate.take()
            try:
                await (sayings := Sayings(client, namespace, settled)).load()
            except ClusterError as error:
                log.warning("cannot read the autoscaler's events", extra={"namespace": namespace, "error": str(error)})
                # The last answer stands, so that a node that is starting does not cease to count.
                if error.status != 403:
                    continue
            for gang in gangs:
                await rate.take()
                engine.observe_supply(gang.lacking[0].uid, await sayings.supply(gang, time.time()), time.time())
                wake()
