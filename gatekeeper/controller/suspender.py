"""Sends the writes that suspend a Job or change its marker. A resumption on the Job's turn is the releaser's."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from gatekeeper.controller.settling import Settling
from gatekeeper.kube import suspension, wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import Backoff, ClusterError
from gatekeeper.kube.events import Recorder
from gatekeeper.kube.lease import Lease
from gatekeeper.kube.release import TIMEOUT
from gatekeeper.sources.gangs.objects import parsed
from gatekeeper.sources.jobs import kinds, marker
from gatekeeper.sources.jobs.marker import Marker
from gatekeeper.sources.jobs.suspending import Action, Write
from gatekeeper.sources.pipeline.jobs import Jobs
from gatekeeper.sources.pods.pods import timestamp

log = logging.getLogger(__name__)

CONCURRENCY = 8
#: A write is given up after this many failures that are no conflicts, or this many tries in all.
ATTEMPTS, MOST_TRIES = 3, 10


class Suspender:
    def __init__(self, client: Client, lease: Lease, jobs: Jobs, wake: Callable[[], None]) -> None:
        self._client, self._lease, self._jobs, self._wake = client, lease, jobs, wake
        self._recorder = Recorder(client, lease.identity)
        self._writes: asyncio.Queue[Write] = asyncio.Queue()
        self._sent, self._stopping = Settling(), False

    def submit(self) -> None:
        """Take the writes that are due. Call once the engine has nothing left to decide."""
        for write in self._jobs.writes():
            self._writes.put_nowait(write)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for index in range(CONCURRENCY):
                tasks.create_task(self._work_forever(), name=f"suspender {index}")

    async def stop(self) -> None:
        """Send nothing more, and return once no write can still be applied."""
        self._stopping = True
        await self._sent.settled()

    async def _work_forever(self) -> None:
        while True:
            write = await self._writes.get()
            if cause := await self.send(write):
                if write.action is Action.SUSPEND:
                    #: Event NotSuspended: The Job could not be suspended, so its deadline runs while its pods wait.
                    await self._tell(write, "NotSuspended", f"This Job's pods wait, but it was not suspended: {cause}.")
            elif write.action is Action.LET_GO:
                if write.marker.holds:
                    cause = "its templates do not give the size and the queue of its first pods"
                    await self._tell(write, "NotSuspended", f"This Job was resumed, and waits at the gate: {cause}.")
            elif write.marker is Marker.NEVER:
                message = (
                    "Someone else has resumed this Job twice, so it is not suspended again. Its pods wait at the gate, "
                    "and any deadline runs meanwhile. If a tool applies the Job, leave suspend out of its manifest."
                )
                #: Event LeftAlone: Someone else has resumed the Job twice, so it is not suspended again.
                await self._tell(write, "LeftAlone", message)

    async def stop_job(self, uid: str) -> str | None:
        """Suspend a Job that is a victim. Returns why it could not be suspended, if it could not."""
        job = self._jobs.tracker.jobs.get(uid)
        # The Job may have changed since it was chosen. If its user has suspended it, our marker would have it resumed.
        if job is None or job.terms.is_suspended:
            return None
        return await self.send(self._jobs.suspending.stop(job)) if job.may_suspend else "it has changed meanwhile"

    async def send(self, write: Write) -> str | None:
        """Apply a write. Returns why it was not applied, if it was not."""
        address = write.job.address
        name = {"job": f"{address.namespace}/{address.name}", "kind": address.kind}
        if cause := await self._try(write):
            log.warning("cannot write to a Job", extra={**name, "error": cause})
            self._jobs.suspending.failed(write, time.time())
            self._wake()
            return cause
        if write.action is Action.SUSPEND:
            log.info("suspended", extra=name)
        return None

    async def _try(self, write: Write) -> str | None:
        address, backoff, failures = write.job.address, Backoff(), 0
        version, cause = write.version, "it keeps changing"
        for _ in range(MOST_TRIES):
            try:
                if not version:
                    stored = await suspension.read(self._client, address)
                    if stored and marker.of(stored.metadata) is write.marker and write.action is not Action.LET_GO:
                        return None
                    if not (stored and _still_applies(write, stored)):
                        return "it has changed or ended meanwhile"
                    version = stored.metadata.resource_version
                if write.action is Action.LET_GO and (left := await suspension.pod_left(self._client, address)):
                    return left
                # The fence. Nothing may be awaited between this check and the request.
                while self._stopping or not self._lease.permits_write(TIMEOUT):  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
                # A try with no answer may have been applied, and the Job's turn may have come since.
                if write.is_overtaken:
                    return None
                with self._sent.write(TIMEOUT):
                    if write.action is Action.LET_GO:
                        await suspension.resume(self._client, address, write.marker)
                    else:
                        suspends = write.action is Action.SUSPEND
                        await suspension.mark(self._client, address, version, write.marker, suspends)
                return None
            except ClusterError as error:
                # The next read shows whether a write without an answer was applied.
                version = ""
                if error.status not in (404, 409):
                    failures, cause = failures + 1, str(error)[:600].rstrip(".")
                    if failures == ATTEMPTS or error.status in (400, 403, 422):
                        break
                    await asyncio.sleep(backoff.delay(error))
        return cause

    async def _tell(self, write: Write, reason: str, message: str) -> None:
        with suppress(ClusterError):
            subject = write.job.address.subject
            await self._recorder.record(subject, reason, message, timestamp(time.time()), normal=False, count=1)


def _still_applies(write: Write, stored: wire.Unparsed) -> bool:
    if write.action is Action.LET_GO:
        return True
    if not isinstance(body := parsed(stored), wire.CustomObject) or kinds.ending(stored):
        return False
    terms = write.job.kind.terms(body)
    return not terms.is_suspended and (terms.may_suspend or write.action is Action.MARK)
