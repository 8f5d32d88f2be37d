"""The source that reads QuotaQueues."""

from collections.abc import Collection

from gatekeeper.core.engine import Engine
from gatekeeper.sources.feeds import Wanted
from gatekeeper.sources.gangs import Kinds
from gatekeeper.sources.pipeline.devices import Devices
from gatekeeper.sources.pipeline.gangs import Gangs
from gatekeeper.sources.pipeline.placeholders import Placeholders
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.pods.placement import NativePlacement
from gatekeeper.sources.protocols import Clock, Steps
from gatekeeper.sources.queues import history
from gatekeeper.sources.queues.queues import NativeQueues


class QuotaQueues(Source):
    queues: NativeQueues
    placement: NativePlacement

    def __init__(self, clock: Clock, ignored_gates: Collection[str] = (), kinds: Kinds | None = None) -> None:
        engine, wanted = Engine(), Wanted()
        queues, placement = NativeQueues(engine, clock, wanted), NativePlacement(engine, wanted, ignored_gates)
        self.gangs = Gangs(engine, clock, wanted, queues, kinds or Kinds())
        self.devices = Devices(engine, wanted, queues.classes)
        stages = self.gangs, Placeholders(engine, clock), self.devices
        super().__init__(engine, clock, wanted, queues, placement, stages, queues.nodes)
        self.namespaces = placement.namespaces

    def recall(self) -> Steps:
        return history.recall(self.engine, self.queues.stored, self.clock)
