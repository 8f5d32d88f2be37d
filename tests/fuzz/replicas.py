"""Processes that each run all of `gatekeeper run` but its servers and certificate, as under `gating: Policy`."""

import random
import signal
import time
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import AsyncMock, Mock, patch

from gatekeeper.controller import process
from gatekeeper.controller.settings import Settings
from gatekeeper.kube import client, listing
from tests.fuzz.clock import Loop
from tests.fuzz.network import Connection
from tests.fuzz.rules import Violation

_OPTIONS = process.Options(Settings(), None, None, None, False, (None, 0), (None, 0), False, False, 0)


class Replica:
    def __init__(self, name, loop):
        self.name, self.loop = name, loop
        self.alive, self.stopping = True, False


class Replicas:
    def __init__(self, clock, random, network, log):
        self._clock, self._random, self._network, self._log = clock, random, network, log
        #: By their loops.
        self._alive = {}
        self._started = 0

    def __iter__(self):
        return iter(self._alive.values())

    @contextmanager
    def running(self):
        with ExitStack() as stack:
            for owner, name, value in (
                (time, "monotonic", self._clock.monotonic),
                (time, "time", self._clock.time),
                (client.Connection, "open", self._connect),
                (process, "_serve", lambda *arguments: nullcontext()),
                (process, "Certificates", lambda *arguments: Mock(run=AsyncMock())),
                (process, "bound_collection_pauses", Mock()),
                (process, "collect_regularly", AsyncMock()),
                (process, "gc", Mock()),
                (listing, "PAGE", self._random.choice((20, 500))),
            ):
                stack.enter_context(patch.object(owner, name, value))
            # The product's jitter.
            stack.callback(random.setstate, random.getstate())
            random.seed(self._random.random())
            stack.callback(lambda: [self.kill(replica) for replica in list(self)])
            self.start()
            self.start()
            yield

    def _connect(self, *where):
        return nullcontext(Connection(self._network, self._alive[self._clock.loop]))

    def start(self):
        self._started += 1
        loop = Loop(self._clock, self._random)
        replica = self._alive[loop] = Replica(f"replica {self._started}", loop)
        self._log(f"{replica.name} starts")
        task = loop.create_task(process.run(_OPTIONS))
        task.add_done_callback(lambda _: self._clock.after(0, self._exited, replica, task))

    def kill(self, replica):
        replica.alive = False
        replica.loop.kill()
        del self._alive[replica.loop]

    def terminate(self, replica):
        replica.stopping = True
        replica.loop.call_soon(lambda: replica.loop.signals[signal.SIGTERM]())

    def _exited(self, replica, task):
        if not replica.alive:
            return
        failure = task.exception()
        # One that cannot reach the cluster as it starts says so and exits.
        if not (isinstance(failure, process.ClusterError) or (replica.stopping and not failure)):
            raise Violation("no crash", f"{replica.name} ended with {failure!r}") from failure
        self._log(f"{replica.name} exits")
        self.kill(replica)
        self._network.troubles.last_until(self._clock.now + 20)
        self._clock.after(self._random.uniform(0.1, 3), self.start)
