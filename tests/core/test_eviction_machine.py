"""Random histories of workloads whose controllers replace what is lost, with eviction, flavors, claims and rollouts.

The recount shares no code with the core. It reads only what is reserved from the ledger.
`HISTORIES=5000 pytest tests/core/test_eviction_machine.py` runs many more, from a fresh seed.
"""

import itertools
import math
import os
import sys
from collections import Counter
from dataclasses import dataclass, field

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from gatekeeper.core.engine import Engine
from gatekeeper.core.model import EvictionRules, GangSpec, Mode, Pod, QueueSpec
from gatekeeper.core.resources import Size
from tests.core.world import account, claim, flavors, milli, next_deadline

LEAVES = ("root.a.x", "root.a.y", "root.b", "root.c")
LEVELS = ("root", "root.a", *LEAVES)
POOLS = ("l4", "h100")
KEYS = ("cpu", "gpu", *(f"gpu@{pool}" for pool in POOLS))
MIN_RUNTIME, UNSTARTED, TIMEOUT = 60, 300, 600

small = st.integers(1, 3)
limits = st.fixed_dictionaries({"cpu": st.integers(4, 9)}, optional=dict.fromkeys(KEYS[1:], small))
rules = st.fixed_dictionaries(
    {
        "max": st.one_of(st.just({}), st.just({}), limits),
        "guaranteed": st.fixed_dictionaries({}, optional={"cpu": st.integers(1, 5), **dict.fromkeys(KEYS[1:], small)}),
        "borrows": st.sampled_from([True, True, True, False]),
        "ranks": st.booleans(),
        "surge": st.sampled_from([0, 0, 2]),
        "backfill_for": st.sampled_from([None, None, 0]),
        "max_applications": st.sampled_from([None] * 5 + [3]),
        "mode": st.sampled_from([None] * 15 + [Mode.HOLD]),
    }
)
picks = st.integers(0, 1000)


@dataclass(eq=False)
class App:
    name: str
    queue: str
    replicas: int
    size: dict
    priority: int
    #: `job`, `gang`, `deployment`, or `sharers`, whose pods have one GPU between them.
    kind: str
    minimum: int = 0
    revision: int = 0
    has_budget: bool = False
    #: Whether its gang may be short for another cause than an eviction, or hold a reservation past a max.
    disturbed: bool = False
    squeezed: bool = False


@dataclass(eq=False)
class Fake:
    uid: str
    app: App
    created: float
    revision: int
    admitted_at: float | None = None
    flavors: tuple = ()
    node: str = ""
    deleted_at: float | None = None
    evicted: bool = False


@dataclass
class Order:
    eviction: object
    pods: list
    begun: bool = False
    written: list = field(default_factory=list)


def within(queue, level):
    return f"{queue}.".startswith(f"{level}.")


def path(queue):
    return [level for level in LEVELS if within(queue, level)]


def held(pods):
    total, claims = Counter(), set()
    for pod in pods:
        total["cpu"] += pod.app.size["cpu"]
        for key in ("gpu", *(f"gpu@{name}" for name in pod.flavors)):
            if pod.app.kind == "sharers":
                claims.add((pod.app, key))
            else:
                total[key] += pod.app.size["gpu"]
    return total + Counter(key for _, key in claims)


class Cluster(RuleBasedStateMachine):
    @initialize(
        queues=st.fixed_dictionaries(dict.fromkeys(LEVELS, rules)),
        most=limits,
        choice=st.sampled_from([None, "First", "Any"]),
        half_life=st.sampled_from([None, None, 3600]),
    )
    def start(self, queues, most, choice, half_life):
        self.now, self.queues, self.choice, self.half_life = 1000.0, queues, choice, half_life
        self.queues["root"] |= {"max": most, "mode": None}
        self.pods, self.apps, self.serial, self.evictions = {}, [], itertools.count(), 0
        self.slow = False
        self.restart()

    # What can happen.

    @rule(
        queue=st.sampled_from(LEAVES),
        kind=st.sampled_from(["job", "job", "gang", "gang", "deployment", "sharers"]),
        replicas=st.integers(1, 4),
        cpu=st.sampled_from([1, 1, 2, 3]),
        gpu=st.sampled_from([0, 0, 1]),
        priority=st.sampled_from([0, 0, 1, 2]),
        has_budget=st.sampled_from([False] * 5 + [True]),
        starts=st.sampled_from([True, True, False]),
    )
    def create(self, queue, kind, replicas, cpu, gpu, priority, has_budget, starts):
        size = {"cpu": cpu, "gpu": 0 if kind == "sharers" else gpu}
        app = App(f"app{next(self.serial)}", queue, replicas, size, priority, kind, has_budget=has_budget)
        app.minimum = min(replicas, 3) if kind == "gang" else 0
        self.apps.append(app)
        self.reconcile()
        if starts:
            self.bind_all()
            self.advance(MIN_RUNTIME)

    @rule()
    def reconcile(self):
        for app in self.apps:
            live = [pod for pod in self.of(app) if pod.deleted_at is None]
            current = [pod for pod in live if pod.revision == app.revision]
            for _ in range(app.replicas - len(current)):
                self.put(Fake(f"p{next(self.serial)}", app, self.now, app.revision))
            old = [pod for pod in live if pod not in current]
            for pod in old[max(app.replicas - sum(bool(pod.node) for pod in current), 0) :]:
                self.terminate(pod)
        self.decide()

    @rule()
    def bind_all(self):
        for pod in self.running():
            if not pod.node:
                pod.node, pod.flavors = (pod.flavors or ("other",))[-1], pod.flavors[-1:]
                self.put(pod)
        self.decide()

    @precondition(lambda self: any(app.kind == "deployment" for app in self.apps))
    @rule(pick=picks)
    def roll_out(self, pick):
        self.pick(pick, [app for app in self.apps if app.kind == "deployment"]).revision += 1
        self.reconcile()

    @precondition(lambda self: self.pods)
    @rule(pick=picks)
    def delete_a_pod(self, pick):
        (pod := self.pick(pick, self.pods.values())).app.disturbed = True
        self.terminate(pod)
        self.decide()

    @precondition(lambda self: self.apps)
    @rule(pick=picks)
    def finish_an_app(self, pick):
        self.apps.remove(app := self.pick(pick, self.apps))
        for pod in self.of(app):
            self.end(pod, succeeded=True)
        self.decide()

    @precondition(lambda self: self.terminating())
    @rule(pick=picks, all_of_them=st.booleans())
    def stop(self, pick, all_of_them):
        for pod in self.terminating() if all_of_them else [self.pick(pick, self.terminating())]:
            self.end(pod)
            self.decide()

    @rule(slow=st.booleans())
    def slow_down_evictions(self, slow):
        self.slow = slow
        self.decide()

    @precondition(lambda self: self.orders)
    @rule()
    def send_an_eviction(self):
        self.send()
        self.decide()

    @rule(level=st.sampled_from(LEVELS[1:]), new=rules)
    def change_quota(self, level, new):
        self.queues[level] = new
        for app in self.apps:
            app.squeezed = True
        self.engine.configure({level: self.spec(level)})
        self.decide()

    @rule(seconds=st.sampled_from([1, 11, 61, 61, 301]))
    def advance(self, seconds):
        until = self.now + seconds
        while (deadline := next_deadline(self.engine)) is not None and deadline <= until:
            self.now = max(self.now, deadline)
            self.decide()
        self.now = until
        assert (self.engine.decide(self.now), self.engine.take_evictions()) == ([], []), "no deadline was set"

    @rule()
    def restart(self):
        for order in getattr(self, "orders", []):
            order.pods[0].app.disturbed |= order.begun
        self.engine, self.orders = Engine(), []
        self.engine.permit_eviction(True)
        self.engine.configure({level: self.spec(level) for level in LEVELS})
        for pool in (*POOLS, "other"):
            self.engine.observe_node(pool, {"pool": pool}, self.now)
        for uid in sorted(self.pods):
            # A new leader takes a replica's place from it only where it could have evicted it itself.
            self.pods[uid].evicted &= self.pods[uid].app.kind != "deployment"
            self.put(self.pods[uid])
        self.decide()

    # Playing the API server.

    def spec(self, level):
        own, is_root = self.queues[level], level == "root"
        most, guaranteed = ({k: n for k, n in own[part].items() if self.has(k)} for part in ("max", "guaranteed"))
        return QueueSpec(
            level,
            milli(most),
            milli(guaranteed),
            eviction=EvictionRules(own["borrows"], own["ranks"], UNSTARTED, MIN_RUNTIME),
            surge=milli({"cpu": own["surge"]} if own["surge"] and most else {}),
            flavors=flavors(" ".join(POOLS), "gpu") if is_root and self.choice else None,
            any_flavor=self.choice == "Any",
            usage_half_life=self.half_life,
            gang_timeout=TIMEOUT,
            **{key: own[key] for key in ("backfill_for", "max_applications", "mode")},
        )

    def has(self, key):
        return bool(self.choice) or "@" not in key

    def put(self, pod):
        app, serving = pod.app, pod.app.kind == "deployment"
        self.pods[pod.uid] = pod
        record = Pod(
            uid=pod.uid,
            namespace="ns",
            name=pod.uid,
            queue=app.queue,
            demand=Size(milli(app.size)),
            created=pod.created,
            gated=pod.admitted_at is None,
            priority=app.priority,
            application=app.name,
            gang=GangSpec(app.minimum) if app.minimum else None,
            admitted_at=pod.admitted_at,
            deleted_at=pod.deleted_at,
            bound=bool(pod.node),
            node=pod.node,
            flavors=pod.flavors,
            claims=(claim(app.name, gpu=1),) * (app.kind == "sharers"),
            serving=serving,
            deployment=app.name * serving,
            revision=str(pod.revision) * serving,
            user=f"user{app.priority}",
        )
        self.engine.observe(record, self.now)

    def terminate(self, pod):
        if not pod.node:
            self.end(pod)
        elif pod.deleted_at is None:
            pod.deleted_at = self.now + 1e6
            self.put(pod)

    def end(self, pod, succeeded=False):
        del self.pods[pod.uid]
        self.engine.forget(pod.uid, self.now, succeeded)

    def decide(self):
        while True:
            expected = self.engine.has_work or (next_deadline(self.engine) or math.inf) <= self.now
            releases = self.engine.decide(self.now, 10_000)
            # It also takes a break after much searching for victims.
            releases += self.engine.decide(self.now, 10_000) if self.engine.busy else []
            assert not self.engine.busy, "the decision never ends"
            for release in releases:
                assert self.engine.confirm(release, self.now)
                self.release(release)
            sets = self.engine.take_evictions()
            assert expected or not (releases or sets), "the engine had claimed to have no work"
            self.orders += [Order(it, [self.pods[pod.uid] for pod in it.pods]) for each in sets for it in each]
            if self.orders and not self.slow:
                self.send()
            elif not (releases or sets):
                self.check_ledger()
                return

    def send(self):
        """One write, for the first pod that has had none."""
        order = self.orders[0]
        if not order.begun and self.engine.confirm_eviction(order.eviction, self.now):
            self.check_eviction(order)
            order.begun = True
        due = [pod for pod in order.pods if order.begun and self.engine.is_evicting(pod.uid)]
        if len(due) <= 1:
            self.orders.pop(0)
        for pod in due[:1]:
            if pod.app.has_budget and pod.node and any(other.deleted_at for other in self.of(pod.app)):
                halfway = self.engine.eviction_refused(pod.uid, "a budget", self.now)
                assert halfway or not order.written, "a gang was left halfway, and that was not reported"
                pod.app.disturbed = True
                for other in self.of(pod.app):
                    other.evicted = False
                self.orders = [each for each in self.orders if each is not order]
            else:
                order.written.append(pod)
                self.evictions, pod.evicted = self.evictions + 1, True
                self.engine.evicted(pod.uid)
                self.terminate(pod)

    # The recount.

    def pick(self, index, items):
        return list(items)[index % len(list(items))]

    def of(self, app):
        return [pod for pod in self.pods.values() if pod.app is app]

    def running(self, level="root"):
        return [pod for pod in self.pods.values() if pod.admitted_at and within(pod.app.queue, level)]

    def staying(self, level="root"):
        return [pod for pod in self.running(level) if pod.deleted_at is None]

    def terminating(self):
        return [pod for pod in self.pods.values() if pod.deleted_at]

    def amounts(self, level, part):
        return {key: n for key, n in self.queues[level][part].items() if self.has(key)}

    def release(self, release):
        pods = [self.pods[pod.uid] for pod in release.pods]
        app = pods[0].app
        before = {level: held(self.running(level)) for level in path(app.queue)}
        if app.minimum and not self.of_running(app) and len(pods) >= app.minimum:
            app.disturbed = app.squeezed = False
        for pod in pods:
            pod.admitted_at, pod.flavors = self.now, tuple(it.name for it in release.flavors.get(pod.uid, ()))
            assert bool(pod.flavors) == bool(self.choice and (app.size["gpu"] or app.kind == "sharers"))
            self.put(pod)
        old = held(pod for pod in self.of_running(app) if pod.revision != pods[0].revision)["cpu"]
        for level in path(app.queue):
            after, surge = held(self.running(level)), {"cpu": min(self.queues[level]["surge"], old)}
            for key, most in self.amounts(level, "max").items():
                fits = after[key] <= max(most + surge.get(key, 0), before[level][key])
                assert fits or (app.minimum and app.squeezed), "a release passed a max"

    def of_running(self, app):
        return [pod for pod in self.of(app) if pod.admitted_at]

    def check_ledger(self):
        for level in LEVELS:
            used, recount = account(self.engine, level).used, held(self.running(level))
            assert [used.get(key, 0) for key in KEYS] == [1000 * recount[key] for key in KEYS]
        for pod in self.pods.values():
            assert pod.admitted_at or self.engine.explain(pod.uid), f"{pod} fits, but waits"

    def check_eviction(self, order):
        victims = [pod for pod in order.pods if self.engine.is_evicting(pod.uid)]
        if not victims:
            return
        app, own = victims[0].app, self.queues[victims[0].app.queue]
        chosen = [pod for each in self.orders for pod in each.pods if self.engine.is_evicting(pod.uid)]
        left = [pod for pod in self.of_running(app) if pod.deleted_at is None and pod not in victims]
        assert len(left) >= app.minimum or all(pod in chosen for pod in left), "a gang was cut below its minimum"
        if order.eviction.cause == "Unstarted":
            assert any(not pod.node and pod.admitted_at + UNSTARTED <= self.now for pod in victims)
            return
        assert (
            min(pod.admitted_at for pod in self.of_running(app) if pod in order.pods or pod.deleted_at) + MIN_RUNTIME
            <= self.now
        )
        claimant = self.pods[order.eviction.claimant.uid]
        wants = claimant.app
        if wants.minimum and claimant.admitted_at is None:
            claimant = next(pod for pod in self.of(wants) if not pod.admitted_at)
        assert claimant.admitted_at is None, "an eviction for nobody"
        assert not any(self.queues[level]["mode"] for level in path(wants.queue))
        self.check_room(claimant, chosen)
        contested = self.contested(wants, victims, chosen)
        assert contested or app.minimum, "a victim could have been spared"
        if wants.queue == app.queue:
            assert own["ranks"]
            assert app.priority < wants.priority
            return
        assert own["borrows"]
        resources = {key.partition("@")[0] for key in contested}
        ours = [level for level in path(wants.queue) if level not in path(app.queue)]
        assert any(self.amounts(level, "guaranteed") for level in ours), "an eviction for a queue with no guarantee"
        for level in set(path(app.queue)) - set(path(wants.queue)):
            after, before = held(pod for pod in self.running(level) if pod not in victims), held(self.running(level))
            guaranteed = self.amounts(level, "guaranteed").items()
            below = {key.partition("@")[0] for key, n in guaranteed if after[key] < min(n, before[key])}
            assert not resources or resources - below, "a queue was taken below its guarantee"

    def check_room(self, claimant, chosen):
        """Once all that are leaving have gone, it fits in some flavor."""
        app = claimant.app
        count = max(app.minimum - sum(pod.app is app and pod not in chosen for pod in self.staying()), 1)
        count = count if not self.of_running(app) else 1

        def fits(flavor):
            new = [Fake("", app, 0, 0, flavors=flavor)] * count
            for level in path(app.queue):
                stays = [pod for pod in self.staying(level) if pod not in chosen]
                after, before = held(stays + new), held(stays)
                surge = {"cpu": self.queues[level]["surge"] * (app.kind == "deployment")}
                if any(before[k] < after[k] > n + surge.get(k, 0) for k, n in self.amounts(level, "max").items()):
                    return False
            return True

        assert any(map(fits, [(pool,) for pool in POOLS] if self.choice else [()])), "the whole set lets nobody in"

    def contested(self, wants, victims, chosen):
        """The keys in which a level of the request's would stay past its max, were these victims spared."""
        keys = set()
        for level in set(path(wants.queue)) & set(path(victims[0].app.queue)):
            going = [pod for pod in self.running(level) if pod not in victims and (pod in chosen or pod.evicted)]
            stays = held(pod for pod in self.running(level) if pod not in going)
            reserved = account(self.engine, level).reserved
            for key, most in self.amounts(level, "max").items():
                if held(victims)[key] and stays[key] + reserved.get(key, 0) / 1000 > most:
                    keys.add(key)
            places = len({pod.app for pod in self.running(level) if pod not in going})
            if places + reserved.get("applications", 0) / 1000 > (self.queues[level]["max_applications"] or 99):
                keys.add("applications")
        return keys

    def check_no_guarantee_is_unmet(self):
        """Where one plain pod would do, and may go, it has gone."""
        plain = [pod for pod in self.pods.values() if pod.app.kind == "job" and not pod.app.size["gpu"]]
        for pod in (pod for pod in plain if not pod.admitted_at):
            verdict, leaf, cpu = self.engine.explain(pod.uid), pod.app.queue, pod.app.size["cpu"]
            is_owed = held(self.running(leaf))["cpu"] + cpu <= self.queues[leaf]["guaranteed"].get("cpu", 0)
            if verdict.reason != "QuotaExceeded" or not is_owed:
                continue
            for victim in (it for it in plain if it.admitted_at and it.app.queue != leaf and not it.app.has_budget):
                after = {level: held(it for it in self.running(level) if it is not victim)["cpu"] for level in LEVELS}
                theirs = set(path(victim.app.queue)) - set(path(leaf))
                may_go = self.queues[victim.app.queue]["borrows"] and all(
                    after[level] >= self.queues[level]["guaranteed"].get("cpu", 0) for level in theirs
                )
                fits = all(after[level] + cpu <= self.queues[level]["max"].get("cpu", 99) for level in path(leaf))
                assert not (may_go and fits), f"{pod} could have had {victim} evicted"

    def teardown(self):
        """With workloads that never end, evictions stop. Once they have ended, nothing is left."""
        if not hasattr(self, "engine") or sys.exception():
            return
        self.slow, quiet, most = False, 0, self.evictions + 3 * sum(app.replicas for app in self.apps)
        while quiet < 3:
            before = self.evictions, [pod.uid for pod in self.running()]
            self.reconcile(), self.bind_all(), self.stop(0, True), self.bind_all()
            self.advance(MIN_RUNTIME + 1 if quiet < 2 else 7200)
            quiet = quiet + 1 if before == (self.evictions, [pod.uid for pod in self.running()]) else 0
            assert self.evictions <= most, "evictions do not stop"
        for app in self.apps:
            assert app.disturbed or not 0 < len(self.of_running(app)) < app.minimum, f"{app} runs below its minimum"
        assert not account(self.engine, "root").reserved, "quota is kept idle"
        self.check_no_guarantee_is_unmet()
        while self.apps:
            self.finish_an_app(0)
        self.advance(3 * 3600)
        self.engine.configure(dict.fromkeys(LEVELS))
        self.engine.decide(self.now)
        assert (self.engine.ledger.accounts, self.engine.tree.root.children) == ({}, {})
        assert (list(self.engine.uids()), next_deadline(self.engine)) == ([], None)


TestHistories = Cluster.TestCase
TestHistories.settings = settings(
    max_examples=int(os.environ.get("HISTORIES", "150")),
    stateful_step_count=50,
    derandomize="HISTORIES" not in os.environ,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
