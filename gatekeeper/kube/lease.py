"""Leader election on a Lease, with fencing.

No two clocks are compared. The holder counts the lease from before it sent its last renewal, and a
rival from after it first saw that renewal, each on its own monotonic clock. So the holder's term
always ends first, and a write whose timeout ends within the term cannot land in the next one.

A rival waits for as long as the record says. So for a write with a long timeout the holder records a
longer duration, and no renewal shortens the term until that timeout has ended.

A missing record may have been deleted under a holder, so a rival waits it out like a held one.
"""

import asyncio
import logging
import math
import secrets
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from gatekeeper.kube.client import Client
from gatekeeper.kube.decoding import decode
from gatekeeper.kube.errors import ApiError, ClusterError

log = logging.getLogger(__name__)

#: The lease's seconds: few enough for a takeover within 10 s of a crash. The holder outlasts an outage of 5 s: the
#: third try after the outage began is sent at 7 s, even if the first two had to time out.
DURATION = 9
RENEW_EVERY = 1.0
POLL_EVERY = 0.25
_RETRY_AFTER = 0.5
_REQUEST_TIMEOUT = 3.0
#: Seconds by which the holder ends its term early. This covers clocks that run at slightly different rates, and a write
#: that the server drops a little late.
_MARGIN = 1.0
#: `leaseTransitions` has 32 bits.
_MOST_TRANSITIONS = 2**31 - 1

Record = dict[str, Any]


class LeaseLost(Exception):
    pass


class Lease:
    def __init__(
        self, client: Client, namespace: str, name: str, annotations: Mapping[str, str], beat: Callable[[], None]
    ) -> None:
        """Give the lease a `client` of its own, so that a renewal never waits for a connection."""
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._client = client
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._name = name
        self._annotations = annotations
        self._beat = beat
        self._record: Record | None = None
        self._ends = -math.inf
        #: The longest timeout that a write has asked for since the last renewal, and when the last one granted ends.
        self._asked = 0.0
        self._writes_end = -math.inf
        self._too_short = asyncio.Event()
        #: When the lease was last renewed before we took it, by its last holder's clock. 0 if that is not known.
        self.last_renewed = 0.0

    def covers(self, seconds: float) -> bool:
        """Whether we will certainly still lead in `seconds` from now."""
        return time.monotonic() + seconds < self._ends

    def permits_write(self, timeout: float) -> bool:
        """Whether a write with this timeout may be sent at once. If the term is too short, ask for a longer one."""
        self._asked = max(self._asked, timeout)
        if self.covers(timeout):
            self._writes_end = max(self._writes_end, time.monotonic() + timeout)
            return True
        if self._record and self._duration() > self._record["spec"].get("leaseDurationSeconds", 0):
            self._too_short.set()
        return False

    async def acquire(self, on_wait: Callable[[], None] = lambda: None) -> None:
        """Wait until we hold the lease. `on_wait` is called after each try that fails."""
        seen: Record | None = None
        free_at, failure = math.inf, ""
        while True:
            self._beat()
            pause = POLL_EVERY
            try:
                self._record = await self._read()
                spec = self._record["spec"] if self._record else None
                if spec != seen or free_at == math.inf:
                    free_at, seen = time.monotonic() + self._wait_for(spec, seen), spec
                    if spec and (renewed := spec.get("renewTime")):
                        self.last_renewed = datetime.fromisoformat(renewed).timestamp()
                    if spec is None:
                        log.info("found no lease, and waits in case it was deleted under a leader")
                if time.monotonic() >= free_at:
                    await self._write(self.identity)
                    # A process that was frozen just then wakes with a term that is already over.
                    if self.covers(0):
                        return
            except ClusterError as error:
                if str(error) != failure and error.status != 409:
                    log.warning("cannot take the lease", extra={"error": (failure := str(error))})
                pause = _pause_after(error)
            on_wait()
            await asyncio.sleep(pause)

    async def hold(self) -> None:
        """Renew until cancelled. Raises LeaseLost once the term is over."""
        failure, tried = None, 0.0
        while True:
            if failure:
                await asyncio.sleep(max(tried + _pause_after(failure) - time.monotonic(), 0))
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(RENEW_EVERY):
                        await self._too_short.wait()
            self._beat()
            if not self.covers(0):
                raise LeaseLost("it ran out before it could be renewed")
            try:
                tried = time.monotonic()
                await self._renew(self.identity)
                failure = None
            except ClusterError as error:
                log.warning("cannot renew the lease", extra={"error": str(error)})
                failure = error

    async def hand_over(self) -> None:
        """Let another replica lead at once. No write of this term may still be in flight."""
        try:
            if self.covers(0):
                await self._renew("")
        except (ClusterError, LeaseLost) as error:
            log.warning("cannot hand over the lease, so it has to run out", extra={"error": str(error)})
        self._ends = -math.inf

    def _wait_for(self, spec: Record | None, previous: Record | None) -> float:
        """Seconds until no other replica can be leading, counted from our first sight of the record's `spec`."""
        if spec is None:
            # A deleted lease may have been taken or renewed since we saw `previous`, so it runs out afresh.
            return float(max(DURATION, (previous or {}).get("leaseDurationSeconds", 0)))
        is_held = spec.get("holderIdentity") not in (None, "", self.identity)
        return float(spec.get("leaseDurationSeconds", DURATION)) if is_held else 0.0

    async def _renew(self, holder: str) -> None:
        try:
            await self._write(holder)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            # An earlier renewal may have been applied without an answer, or someone deleted the lease.
            self._record = await self._read()
            if self._record and self._record["spec"].get("holderIdentity") != self.identity:
                self._ends = -math.inf
                raise LeaseLost("another replica holds it") from None
            await self._write(holder)

    async def _read(self) -> Record | None:
        record = await self._client.find(f"{self._collection}/{self._name}", Record, _REQUEST_TIMEOUT)
        return record and {"spec": {}} | record

    async def _write(self, holder: str) -> None:
        """Write `holder` to the Lease, by compare-and-swap on the record that we last saw."""
        old = self._record or {"metadata": {"name": self._name}, "spec": {}}
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        duration = self._duration()
        spec = old["spec"] | {"holderIdentity": holder, "leaseDurationSeconds": duration, "renewTime": now}
        if holder and holder != old["spec"].get("holderIdentity"):
            transitions = min(old["spec"].get("leaseTransitions", -1) + 1, _MOST_TRANSITIONS)
            spec |= {"acquireTime": now, "leaseTransitions": transitions}
        metadata = old["metadata"] | {"annotations": {**old["metadata"].get("annotations", {}), **self._annotations}}
        method, path = ("PUT", f"{self._collection}/{self._name}") if self._record else ("POST", self._collection)
        ends = time.monotonic() + duration - _MARGIN
        # A shorter term may be recorded although no answer comes.
        self._ends = min(self._ends, ends)
        body = await self._client.request(method, path, {"metadata": metadata, "spec": spec}, timeout=_REQUEST_TIMEOUT)
        self._record = decode(body, Record)
        self._ends, self._asked = ends, 0.0
        self._too_short.clear()

    def _duration(self) -> int:
        """The lease duration to record, in seconds.

        It covers the writes under way, and a new write with the longest timeout asked for, even if a renewal is late.
        """
        needed = max(self._writes_end - time.monotonic(), self._asked + 2 * RENEW_EVERY)
        return max(DURATION, math.ceil(needed + _MARGIN))


def _pause_after(error: ClusterError) -> float:
    """Seconds to wait after a failed request. `Retry-After` is honoured only as far as a term can outlast it."""
    return min(max(error.retry_after, _RETRY_AFTER), DURATION / 3)
