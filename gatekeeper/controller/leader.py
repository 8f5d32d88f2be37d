"""One term: as a standby while another replica has the lease, and then as leader.

A term starts from nothing but the cluster, and all that it knows ends with the term.
"""

import asyncio
import logging
import time
from functools import partial

from gatekeeper.controller import flavor_status, supply
from gatekeeper.controller.events import Events
from gatekeeper.controller.evictor import Evictor
from gatekeeper.controller.metrics import Metrics, TermMetrics
from gatekeeper.controller.probes import Health
from gatekeeper.controller.provisioner import Provisioner
from gatekeeper.controller.releaser import Releaser
from gatekeeper.controller.status import StatusWriter
from gatekeeper.controller.survey import Survey
from gatekeeper.controller.suspender import Suspender
from gatekeeper.controller.usage import Meter
from gatekeeper.kube.client import Client
from gatekeeper.kube.lease import Lease
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.sync.mirror import Mirror

log = logging.getLogger(__name__)

#: Engine steps between two turns of the event loop: a millisecond or two. A release takes several
#: turns, and must not be slow because a large backlog is being decided.
STEPS = 20
#: Seconds between wakings of the decision loop. Deadlines are whole seconds or minutes, and are met to within this.
TICK = 0.5
#: Once edits of queues and gangs have kept decisions waiting this long, later edits pause until decisions have had as
#: long.
EDITS_TURN = 0.25
DROP_USAGE_EVERY = 60.0


class Term:
    """Runs the watches, decisions, releases, evictions and reports of one term."""

    def __init__(self, client: Client, lease: Lease, source: Source, health: Health, metrics: Metrics) -> None:
        self._client, self._lease, self._source, self._health, self._metrics = client, lease, source, health, metrics
        self._engine = source.engine
        self._wake = asyncio.Event()
        self._mirror = Mirror(client, source, on_change=self._wake.set)
        self._events = Events(client, source.engine, lease.identity)
        self._survey = Survey(source.engine, self._events)
        self._own_metrics = TermMetrics(source, self._survey)
        self._releaser = Releaser(client, lease, source, self._events, self._own_metrics, self._wake.set)
        self._jobs = source.jobs if isinstance(source, QuotaQueues) else None
        self._suspender = Suspender(client, lease, self._jobs, self._wake.set) if self._jobs else None
        reports = self._events, self._own_metrics
        self._evictor = Evictor(
            client, lease, source, self._suspender, *reports, self._wake.set, lambda: self._mirror.complete
        )
        self._own_metrics.pending = lambda: self._releaser.pending
        self._survey.failing_writes = self._releaser.failing
        #: Set once the lease has been tried. If we hold the lease by then, the first lists need no further proof that
        #: they have all of the last leader's writes.
        self._may_list = asyncio.Event()
        self._elected = self._leads = False
        #: Set once a leader has caught up with its first decisions.
        self._decided = asyncio.Event()
        self._engine.stand_by()

    async def run(self, stop: asyncio.Event) -> None:
        """Run the term until `stop`, or until its view of the cluster must be rebuilt from nothing.

        Raises LeaseLost, in a group, if the lease ends.
        """
        try:
            async with asyncio.TaskGroup() as group:
                work = {
                    "lease": self._hold_lease(),
                    "watches": self._watch(),
                    "decisions": self._decide(),
                    "clock": self._tick(),
                    "standby": self._stand_by(),
                    "releases": self._releaser.run(),
                    "evictions": self._evictor.run(),
                    "reports": self._report(),
                }
                if self._suspender:
                    work["suspensions"] = self._suspender.run()
                tasks = [group.create_task(coroutine, name=name) for name, coroutine in work.items()]
                events = stop, self._mirror.restored, self._mirror.unproven
                ends = [group.create_task(event.wait(), name="end") for event in events]
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                await asyncio.gather(self._releaser.stop(), self._evictor.stop())
                if self._metrics.meter:
                    await self._metrics.meter.read()
                for task in tasks + ends:
                    task.cancel()
        finally:
            self._metrics.term = self._metrics.meter = None
            self._health.retire("decision")
        await self._lease.hand_over()

    async def _hold_lease(self) -> None:
        await self._lease.acquire(on_wait=self._may_list.set)
        log.info("took the lease")
        self._source.last_led = self._lease.last_renewed
        if self._may_list.is_set():
            self._mirror.prove()
        self._elected = True
        self._may_list.set()
        await self._lease.hold()

    async def _watch(self) -> None:
        await self._may_list.wait()
        await self._mirror.run()

    async def _decide(self) -> None:
        engine, source = self._engine, self._source
        # Every change of configuration renews the root's generation.
        generation, edited_at = engine.tree.root.generation, None
        while True:
            self._wake.clear()
            self._health.beat("decision")
            if self._mirror.complete:
                behind = source.catch_up()
                if generation != (generation := engine.tree.root.generation) or behind:
                    edited_at = edited_at or time.monotonic()
                    source.paused |= self._decided.is_set() and time.monotonic() > edited_at + EDITS_TURN
                # An edit may have called for a rescan, or for a list of nodes.
                if behind or not self._mirror.complete:
                    await asyncio.sleep(0)
                    continue
                if self._elected and not self._leads:
                    self._take_over()
                if self._leads and self._evictor.must_ask:
                    await self._evictor.ask()
                    continue
                releases = engine.decide(source.clock(), STEPS, release=self._leads)
                self._evictor.submit()
                for release in releases:
                    if not self._jobs or self._jobs.workloads.decided(release):
                        self._releaser.submit(release)
                if edited_at and (releases or not engine.busy):
                    edited_at = None
                    if source.paused:
                        asyncio.get_running_loop().call_later(EDITS_TURN, self._take_edits)
                if engine.busy:
                    await asyncio.sleep(0)
                    continue
                if self._leads:
                    self._decided.set()
                    if self._suspender:
                        self._suspender.submit()
                    if self._jobs and self._jobs.has_work:
                        await asyncio.sleep(0)
                        continue
            await self._wake.wait()

    def _take_over(self) -> None:
        self._leads = True
        self._engine.take_over()
        self._drop_usage()

    def _drop_usage(self) -> None:
        """Discard the usage measured so far. What pods held while we stood by is the last leader's to count."""
        self._engine.take_usage(self._source.clock())
        self._engine.take_idle(self._source.clock())

    def _take_edits(self) -> None:
        self._source.paused = False
        self._wake.set()

    async def _tick(self) -> None:
        """Wakes the decision loop for the engine's deadlines, and for its heartbeat."""
        while True:
            await asyncio.sleep(TICK)
            self._wake.set()

    async def _stand_by(self) -> None:
        await self._mirror.synced.wait()
        if not self._elected:
            log.info("standing by", extra={"pods": len(self._engine.view.uids())})
        # The meter keeps a row for each size of pod that it has seen, until it is read.
        while not self._leads:
            self._drop_usage()
            await asyncio.sleep(DROP_USAGE_EVERY)

    async def _report(self) -> None:
        """Run the events, metrics and status writes once the ledger is complete. No release ever waits for them."""
        await self._decided.wait()
        self._metrics.term = self._own_metrics
        leads = partial(self._lease.covers, 0)
        self._metrics.meter = meter = Meter(self._source, self._metrics.usage, leads)
        log.info("leading", extra={"pods": len(self._engine.view.uids()), "queues": len(self._engine.tree.queues)})
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._survey.run(), name="survey")
            tasks.create_task(meter.run(), name="usage")
            tasks.create_task(self._events.run(lambda: self._releaser.draining), name="events")
            if isinstance(self._source, QuotaQueues):
                writer = StatusWriter(self._client, self._source, leads)
                tasks.create_task(writer.run(lambda: self._mirror.complete), name="status")
                tasks.create_task(flavor_status.run(self._client, self._source), name="flavors")
                tasks.create_task(
                    Provisioner(self._client, self._lease, self._source, self._wake.set).run(), name="asks"
                )
                tasks.create_task(supply.follow(self._client, self._engine, self._wake.set), name="supply")
