"""The source that reads YuniKorn's ConfigMaps, namespaces and pods."""

from collections.abc import Collection

from gatekeeper.core.engine import Engine
from gatekeeper.sources.feeds import Wanted
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.protocols import Clock
from gatekeeper.sources.yunikorn.placement import YuniKornPlacement
from gatekeeper.sources.yunikorn.queues import YuniKornQueues


class YuniKorn(Source):
    queues: YuniKornQueues

    def __init__(
        self, clock: Clock, namespace: str, ignored_gates: Collection[str] = (), percentages: bool = False
    ) -> None:
        """`percentages` is for files that YuniKorn will not read, since it refuses them."""
        engine, wanted = Engine(), Wanted()
        placement = YuniKornPlacement(engine, clock, wanted, ignored_gates)
        queues = YuniKornQueues(placement.applications, namespace, percentages)
        super().__init__(engine, clock, wanted, queues, placement, [placement.applications])
        self.namespaces = placement.namespaces
