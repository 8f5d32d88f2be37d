"""One seed: rounds of work under faults, each followed by a rest and its audit, and then single claims."""

import hashlib
import logging
import random
import traceback
from collections import Counter
from typing import NamedTuple

from gatekeeper import names
from tests.fuzz.audit import Audit
from tests.fuzz.clock import Clock
from tests.fuzz.faults import Faults
from tests.fuzz.network import Network
from tests.fuzz.nodes import Nodes
from tests.fuzz.pods import PREFIX, Pod, Pods
from tests.fuzz.queues import Queues
from tests.fuzz.recount import Recount, Troubles
from tests.fuzz.replicas import Replicas
from tests.fuzz.rules import Charges, Violation
from tests.fuzz.server import Server
from tests.fuzz.store import Store
from tests.fuzz.tenants import Tenants
from tests.fuzz.workloads import Bare, Sized

ROUNDS, FAULTS_A_ROUND, CLAIMS = 2, 10, 4
#: In seconds: the faults of a round come within the first, and its work lasts for the second.
STORM, WORK, BRIEF_WORK = 30, 80, 25
#: A rest that has not come to an end this long after the last trouble never will.
LONGEST_REST = 300
#: No quota is kept for longer than a resumed Job's is.
LONGEST_HOLD = 60
#: Evictions have stopped once there is none for this long, which outlasts a `minRuntime` and a kept place.
STILL = 12


class Outcome(NamedTuple):
    seed: int
    #: What went wrong, and the rule that it broke. A fault of the simulation itself has no rule.
    failure: str | None
    rule: str | None
    pods: int
    faults: Counter
    counts: Counter
    #: Of every change to every object but the Lease, in order.
    digest: str
    #: The time on its clock at the end.
    seconds: float


class Simulation:
    def __init__(self, seed, features=(), trace=None):
        """The seed has `features` whatever it draws. `trace` is called with a line for each thing that happens."""
        self._seed, self._trace, self._random = seed, trace, random.Random(seed)
        self._clock = clock = Clock()
        self._store = store = Store(clock)
        # No replica has led yet, and a missing Lease would be waited out.
        store.create("leases", names.LEASE, names.PRODUCT, spec={"holderIdentity": "", "leaseDurationSeconds": 0})
        self._troubles = Troubles(clock)
        self._queues = queues = Queues(clock, self._random, store, lambda *it: recount.queue_changed(*it), features)
        charges, may_evict = Charges(queues.flavors, queues.gpu_flavors), self._random.random() < 0.9
        self._recount = recount = Recount(clock, self._troubles, charges, Tenants.USERS, may_evict, self._log)
        self._stops, nodes = recount.stops, Nodes(clock, self._random, store, queues.flavors, queues.features)
        self._pods = Pods(clock, self._random, store, nodes, recount.pod_changed)
        self._tenants = Tenants(clock, self._random, store, self._pods, queues, recount)
        self._server = server = Server(store, self._pods, self._tenants, recount)
        network = Network(clock, self._random, store, server, self._troubles)
        self._replicas = Replicas(clock, self._random, network, self._log)
        self._faults = Faults(clock, self._random, store, self._pods, server, network, self._replicas, self._log)
        self._audit = Audit(clock, store, self._troubles, recount)

    def _log(self, news):
        if self._trace:
            self._trace(f"{self._clock.now:9.4f} {_describe(news) if isinstance(news, Pod) else news}")

    def run(self, until=None):
        """With `until`, the seed ends early, just after that time."""
        if until is not None:
            self._clock.at(until + 0.001, _end)
        failure, rule, logger = None, None, logging.getLogger("gatekeeper")
        before = logger.level, logger.handlers
        logger.handlers = [_Handler(self._log)]
        logger.setLevel(logging.INFO if self._trace else logging.CRITICAL)
        try:
            with self._replicas.running():
                self._live()
        except _Ended:
            pass
        except Exception as error:
            failure, rule = f"{type(error).__name__}: {error}", getattr(error, "rule", None)
            self._log(f"FAILED {failure}\n{traceback.format_exc()}")
        finally:
            logger.setLevel(before[0])
            logger.handlers = before[1]
        digest = hashlib.sha256()
        for plural in ("pods", "jobs", "quotaqueues"):
            digest.update(b"".join(change.after.json for change in self._store.collections[plural].changes))
        counts = self._pods.created, self._faults.struck, self._recount.counts
        return Outcome(self._seed, failure, rule, *counts, digest.hexdigest()[:12], self._clock.now)

    def _live(self):
        self._queues.create()
        self._log(f"features: {sorted(self._queues.features)}")
        self._tenants.start()
        self._patrol()
        is_brief = "brief" in self._queues.features
        for index in range(1 if is_brief else ROUNDS):
            if index:
                self._tenants.resume()
                self._queues.limit_runs(True)
            begins = self._random.uniform(5, 25)
            for _ in range(0 if is_brief else FAULTS_A_ROUND):
                self._clock.after(begins + self._random.uniform(0, STORM), self._faults.inject)
            self._clock.advance(BRIEF_WORK if is_brief else WORK)
            self._faults.disarm()
            self._tenants.rest()
            self._queues.limit_runs(False)
            self._rest(self._audit.findings, quiet=STILL if self._queues.evicts else 3)
            self._drain()
        self._tenants.replacing = False
        if self._queues.evicts:
            self._make_claims()
        for workload in list(self._tenants.workloads):
            workload.withdraw()
        self._rest(self._audit.findings, quiet=1)

    def _patrol(self):
        for finding in self._audit.at_any_time():
            raise Violation(*finding)
        self._clock.after(3, self._patrol)

    def _settle(self, quiet):
        """Until no trouble is left, no pod is starting or stopping, and nothing has changed for `quiet` seconds."""
        began, recount = max(self._clock.now, self._pods.nodes.sold_out_until), self._recount
        while True:
            is_busy = any(it.terminating or (it.is_out and it.started is None) for it in recount.pods)
            left = max(recount.last_change + quiet, self._troubles.until, self._clock.now + is_busy) - self._clock.now
            if left <= 0:
                return
            if self._clock.now > max(began, self._troubles.until) + LONGEST_REST:
                raise Violation("no loop", "pods go on being stopped and replaced, while nothing else happens")
            self._clock.advance(left + 0.001)

    def _rest(self, findings, quiet=3):
        """A finding counts once it has outlasted every reservation, and the pace of events and status.

        The rest also outlasts each back-off that keeps a workload waiting, or one that never ends would go unseen.
        """
        self._log("at rest")
        found, first_look = [], -1.0
        while True:
            self._settle(quiet)
            latest = list(findings())
            if not (latest or self._audit.awaits_a_pause()):
                return
            self._recount.counts["looks at a workload that backs off"] += not latest
            found = [each for each in found if each in latest]
            if not found or self._recount.last_change > first_look:
                found, first_look = latest, self._clock.now
            elif self._clock.now > first_look + LONGEST_HOLD + 5:
                raise Violation(*found[0])
            self._clock.advance(3)

    def _drain(self):
        """Serving keeps its place, however many wait for it."""
        recount = self._recount
        rules = recount.rules
        for pod, charges in list(recount.pods.items()):
            workload = pod.workload
            if not (workload.is_serving and pod.is_running and pod.node) or workload.is_gang:
                continue
            is_over = any(recount.tally.used[key] > rules.limits.get(key, 1e9) for key, _, _ in charges)
            if is_over or not rules.takes_pods(workload.queue) or self._stops.may_back_off(workload):
                continue
            # Only a budget has kept it from a request that is entitled to its quota.
            if any(it.workload is workload for it in self._stops.refusals):
                continue
            self._log(f"draining {pod.name}")
            running, victims, began = len(workload.running()), len(self._stops.victims), self._clock.now
            used = {key: recount.tally.used[key] for key, _, _ in charges}
            self._pods.delete(pod)
            self._settle(6)
            # No replacement may pass a max that a window has lowered meanwhile.
            if any(n > it.limits.get(key, 1e9) for it in recount.rules_since(began) for key, n in used.items()):
                return
            if len(workload.running()) < running and not any(
                it.workload is workload for it in self._stops.victims[victims:]
            ):
                raise Violation("serving", f"the place of {pod.name} was not kept for its replacement")
            recount.counts["drains"] += 1
            return

    def _make_claims(self):
        """With nothing else waiting and nothing replaced, each eviction can only be for the one claimant."""
        self._queues.drop_calendar()
        for job in [job for job in self._tenants.jobs.values() if job.is_suspended]:
            job.withdraw()
        for pod in [pod for pod in self._recount.pods if pod.gated]:
            self._pods.delete(pod)
        self._rest(self._audit.findings, quiet=6)
        for _ in range(CLAIMS):
            self._claim()

    def _claim(self):
        recount = self._recount
        before, victims, refusals = dict(recount.pods), len(self._stops.victims), len(self._stops.refusals)
        claimant = self._tenants.submit(self._random.choice((Bare, Sized)), self._random.choice(self._queues.leaves))
        claimant.priority, claimant.image_comes = self._random.choice((0, 20)), 0
        self._log(f"claiming with {claimant.name}")
        if self._random.random() < 0.4:
            self._faults.after_next("eviction", self._faults.change_leader)
        for role in claimant.roles:
            for _ in range(role.count):
                claimant.add(role)
        self._settle(6)
        self._faults.disarm()

        def findings():
            if self._stops.refusals[refusals:]:
                return ()
            return self._audit.of_claim(claimant, before, self._stops.victims[victims:])

        self._rest(findings)
        if not claimant.running():
            claimant.withdraw()
        if self._stops.victims[victims:]:
            recount.counts["single claims that had victims"] += 1
            self._rest(self._audit.findings)


class _Ended(Exception):
    pass


def _end():
    raise _Ended


def _describe(pod):
    workload = pod.workload
    state = (
        "ended"
        if not pod.live
        else "terminating"
        if pod.terminating
        else "gated"
        if pod.gated
        else "released"
        if pod.started is None
        else "running"
    )
    where = f"on {pod.node.name}" if pod.node else pod.body["metadata"]["annotations"].get(f"{PREFIX}flavor", "")
    size = f"{pod.role.size}{' and the shared claim' * workload.shares_claim}"
    return f"{pod.name} {state} {where} ({workload.queue}, {workload.user}, priority {workload.priority}, {size})"


class _Handler(logging.Handler):
    def __init__(self, log):
        super().__init__()
        self._log = log

    def emit(self, record):
        details = [
            getattr(record, name) for name in ("pod", "job", "for", "path", "cause", "error") if hasattr(record, name)
        ]
        self._log(f"  log: {record.getMessage()} {' '.join(map(str, details))}")
