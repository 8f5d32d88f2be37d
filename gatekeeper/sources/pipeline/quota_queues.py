"""The source that reads QuotaQueues."""

from collections.abc import Collection

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import Workload
from gatekeeper.kube import wire
from gatekeeper.sources.feeds import Both, Feed, Wanted
from gatekeeper.sources.gangs import Kinds, jobs
from gatekeeper.sources.pipeline.devices import Devices
from gatekeeper.sources.pipeline.gangs import Gangs
from gatekeeper.sources.pipeline.jobs import Jobs
from gatekeeper.sources.pipeline.placeholders import Placeholders
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.pipeline.volumes import PodVolumes
from gatekeeper.sources.pods.placement import NativePlacement
from gatekeeper.sources.protocols import Clock, Steps
from gatekeeper.sources.queues import back_offs, history, quotaqueue, statements
from gatekeeper.sources.queues.queues import NativeQueues


class QuotaQueues(Source):
    queues: NativeQueues
    placement: NativePlacement

    def __init__(
        self,
        clock: Clock,
        ignored_gates: Collection[str] = (),
        kinds: Kinds | None = None,
        delegated: Collection[str] = (),
    ) -> None:
        engine, wanted, kinds = Engine(delegated), Wanted(), kinds or Kinds()
        queues = NativeQueues(engine, clock, wanted)
        placement = NativePlacement(engine, wanted, ignored_gates, kinds.serving)
        self.engine, self.clock = engine, clock
        self.gangs = Gangs(engine, clock, wanted, queues, kinds)
        self.devices = Devices(engine, wanted, queues.classes)
        self.jobs = Jobs(self, wanted, self.gangs.objects, kinds)
        self.volumes = PodVolumes(engine, wanted)
        stages = self.gangs, Placeholders(engine, clock), self.devices, self.volumes, self.jobs
        super().__init__(engine, clock, wanted, queues, placement, stages, queues.nodes)
        self.namespaces, wanted.on_rescan = placement.namespaces, self.jobs.show_again

    def feeds(self) -> list[Feed]:
        both = Both(self.gangs.progress.jobs, self.jobs.tracker.consumers[self.jobs.kinds["batch", "Job"]])
        consumers = Both(self.placement.jobs, both)
        return [*super().feeds(), Feed("Job", jobs.PATH, wire.Unparsed, consumers, bears_on_quota=False)]

    def expect_no_nodes(self) -> None:
        super().expect_no_nodes()
        self.volumes.waits = False

    def follow_jobs(self) -> None:
        self.jobs.follow()

    def uids(self) -> Collection[str]:
        """The pods alone, since a list of pods forgets whatever it does not bring."""
        uids, pod = super().uids(), self.engine.view.pod
        if not self.jobs.tracker.jobs:
            return uids
        return [uid for uid in uids if not isinstance(pod(uid), Workload)]

    def recall_in_part(self) -> None:
        for _ in self._recall_from_status():
            pass

    def recall(self) -> Steps:
        yield from history.recall(self.engine, self.queues.stored, self.clock)
        yield from self._recall_from_status()

    def _recall_from_status(self) -> Steps:
        for name, stored in list(self.queues.stored.items()):
            queue, now = quotaqueue.path_of(name), self.clock()
            if found := back_offs.from_status(stored.status):
                self.engine.recall_back_offs(queue, found, now)
            if statement := statements.from_status(stored.status, now):
                self.engine.recall_statement(queue, statement, self.last_led, now)
            if waits := statements.waits_from_status(stored.status):
                self.engine.recall_waits(queue, waits)
            yield None
