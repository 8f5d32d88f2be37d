"""Random histories of workloads whose controllers replace what is lost, with eviction, flavors, claims and rollouts.

The recount shares no code with the core. It reads only what is reserved from the ledger.
`HISTORIES=5000 pytest tests/core/eviction/test_eviction_machine.py` runs many more, from a fresh seed.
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
from gatekeeper.core.model.records import EvictionRules, GangSpec, Mode, Pod, QueueSpec
from gatekeeper.core.model.resources import Size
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
        "mode": st.sampled_from([None] * 13 + list(Mode)),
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
    #: Whether its gang may be short for another cause than an eviction.
    disturbed: bool = False
    #: Whether a queue was edited since its gang's admission, so that its reservation may be past a max.
    squeezed: bool = False
    #: Until when its gang may keep quota for members that it lacks.
    keeps_until: float = 0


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
    is_checked: bool = False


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
        observes=st.sampled_from([False] * 5 + [True]),
    )
    def start(self, queues, most, choice, half_life, observes):
        self.now, self.queues, self.choice, self.half_life = 1000.0, queues, choice, half_life
        # A list of flavors that only observes holds no pod to a flavor, and the recount reads flavors from the pods.
        self.queues["root"] |= {"max": most, "mode": Mode.OBSERVE if observes and not choice else None}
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
        for app in self.apps:
            app.squeezed = True
            if self.observes(app.queue):
                app.keeps_until = self.now + TIMEOUT
        self.queues[level] = new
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
        for app in self.apps:
            app.keeps_until = self.now + TIMEOUT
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
        if pod.admitted_at and not succeeded:
            pod.app.keeps_until = self.now + TIMEOUT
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
            earlier = len(self.orders)
            for each in sets:
                orders = [Order(it, [self.pods[pod.uid] for pod in it.pods]) for it in each]
                if any(it.observed for it in each):
                    self.check_report(orders)
                else:
                    self.orders += orders
            for order in self.orders[earlier:]:
                # A gang loses its reservation when it is chosen, and then goes whatever becomes of the request.
                if kept_for := self.may_keep(order.pods[0].app):
                    self.check_eviction(order, kept_for)
                    order.is_checked = True
            if self.orders and not self.slow:
                self.send()
            elif not (releases or sets):
                self.check_ledger()
                return

    def send(self):
        """One write, for the first pod that has had none."""
        order = self.orders[0]
        if not order.begun and self.engine.confirm_eviction(order.eviction, self.now):
            if not order.is_checked:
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

    def observes(self, level):
        return next(filter(None, (self.queues[each]["mode"] for each in reversed(path(level)))), None) is Mode.OBSERVE

    def is_held(self, queue):
        return any(self.queues[level]["mode"] is Mode.HOLD for level in path(queue))

    def limits(self, level):
        return {} if self.observes(level) else self.amounts(level, "max")

    def places(self, level):
        return math.inf if self.observes(level) else self.queues[level]["max_applications"] or math.inf

    def may_keep(self, app):
        """For how many members a gang may hold a reservation."""
        lacks = app.minimum - sum(pod.app is app for pod in self.staying())
        return max(lacks, 0) if self.now < app.keeps_until else 0

    def release(self, release):
        pods = [self.pods[pod.uid] for pod in release.pods]
        app = pods[0].app
        before = {level: held(self.running(level)) for level in path(app.queue)}
        if app.minimum and not self.of_running(app) and len(pods) >= app.minimum:
            app.disturbed, app.squeezed = False, app.squeezed and not release.gang
        # A queue that observes applies no gang rules.
        app.disturbed |= self.observes(app.queue)
        is_prepaid = not release.gang and self.may_keep(app)
        assert is_prepaid or not self.is_held(app.queue), "a release went through a hold"
        for pod in pods:
            pod.admitted_at, pod.flavors = self.now, tuple(it.name for it in release.flavors.get(pod.uid, ()))
            assert bool(pod.flavors) == bool(self.choice and (app.size["gpu"] or app.kind == "sharers"))
            self.put(pod)
        old = held(pod for pod in self.of_running(app) if pod.revision != pods[0].revision)["cpu"]
        for level in path(app.queue):
            after, surge = held(self.running(level)), {"cpu": min(self.queues[level]["surge"], old)}
            for key, most in self.limits(level).items():
                fits = after[key] <= max(most + surge.get(key, 0), before[level][key])
                assert fits or (is_prepaid and app.squeezed), "a release passed a max"

    def of_running(self, app):
        return [pod for pod in self.of(app) if pod.admitted_at]

    def check_ledger(self):
        for level in LEVELS:
            used, recount = account(self.engine, level).used, held(self.running(level))
            assert [used.get(key, 0) for key in KEYS] == [1000 * recount[key] for key in KEYS]
        for pod in (pod for pod in self.pods.values() if not pod.admitted_at):
            assert (verdict := self.engine.view.explain(pod.uid)), f"{pod} fits, but waits"
            assert verdict.max is None or not self.observes(verdict.queue), f"{pod} waits for a level that observes"
            if self.observes(pod.app.queue):
                assert verdict.reason not in ("Reclaiming", "BackingOff", "GangIncomplete"), f"{pod} waits in Observe"

    def check_report(self, orders):
        """A set of evictions is only reported if a level observes, and then only of pods that the rules let go."""
        assert all(order.eviction.observed for order in orders), "a part of a set was only reported"
        claimant, levels = orders[0].eviction.beneficiary, [order.pods[0].app.queue for order in orders]
        wants = claimant and self.pods[claimant.uid].app
        assert any(map(self.observes, levels + (path(wants.queue) if wants else []))), "a set was only reported"
        for order in orders:
            app = order.pods[0].app
            if wants is None:
                assert any(not pod.node and pod.admitted_at + UNSTARTED <= self.now for pod in order.pods)
            elif wants.queue == app.queue:
                assert self.queues[app.queue]["ranks"]
                assert app.priority < wants.priority
            else:
                assert self.queues[app.queue]["borrows"]

    def check_eviction(self, order, kept_for=0):
        """`kept_for`: for how many members the victims' gang has just given up a reservation."""
        victims = [pod for pod in order.pods if self.engine.is_evicting(pod.uid)]
        if not victims:
            return
        app, own = victims[0].app, self.queues[victims[0].app.queue]
        assert not self.observes(app.queue), "an eviction from a queue that observes"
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
        claimant = self.pods[order.eviction.beneficiary.uid]
        wants = claimant.app
        if wants.minimum and claimant.admitted_at is None:
            claimant = next(pod for pod in self.of(wants) if not pod.admitted_at)
        assert claimant.admitted_at is None or (kept_for and claimant.admitted_at == self.now), "an eviction for nobody"
        assert not self.is_held(wants.queue), "an eviction for a queue on hold"
        assert not self.observes(wants.queue), "an eviction for a queue that observes"
        if claimant.admitted_at is None:
            self.check_room(claimant, chosen)
        contested = self.contested(wants, victims, chosen, kept_for)
        assert contested, "a victim could have been spared"
        if 0 < app.minimum < len(victims):
            assert self.contested(wants, victims[: app.minimum], chosen, 0), "a gang went, where its extras would do"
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
                if any(before[k] < after[k] > n + surge.get(k, 0) for k, n in self.limits(level).items()):
                    return False
            return True

        assert any(map(fits, [(pool,) for pool in POOLS] if self.choice else [()])), "the whole set lets nobody in"

    def contested(self, wants, victims, chosen, kept_for):
        """The keys in which a level of the request's would stay past its max, were these victims spared.

        Their gang gave up its reservation for `kept_for` members when it was chosen, and would have that too.
        """
        keys, app = set(), victims[0].app
        kept = held([Fake("", app, 0, 0, flavors=victims[0].flavors)] * kept_for)
        for level in set(path(wants.queue)) & set(path(app.queue)):
            going = [pod for pod in self.running(level) if pod not in victims and (pod in chosen or pod.evicted)]
            stays = held(pod for pod in self.running(level) if pod not in going) + kept
            reserved = account(self.engine, level).reserved
            for key, most in self.limits(level).items():
                if held(victims)[key] and stays[key] + reserved.get(key, 0) / 1000 > most:
                    keys.add(key)
            places = len({pod.app for pod in self.running(level) if pod not in going})
            if places + reserved.get("applications", 0) / 1000 > self.places(level):
                keys.add("applications")
        return keys

    # Guarantees, once all is quiet.

    def check_no_guarantee_is_unmet(self):
        """No request waits that its queue is owed, if evicting some borrowers would let it in."""
        for app in (app for app in self.apps if not self.observes(app.queue)):
            for new in itertools.filterfalse(self.is_behind_a_saver, self.requests(app)):
                for victims in self.evictable_for(new):
                    assert self.is_known_fault(new, victims), f"{app} could have had {victims} evicted"

    def requests(self, app):
        """The pods of an application's next release, once for each flavor that they may take."""
        running = self.of_running(app)
        if len(running) == len(self.of(app)) or self.is_held(app.queue):
            return []
        has_flavor = self.choice and (app.size["gpu"] or app.kind == "sharers")
        choices = [(pool,) for pool in POOLS] if has_flavor else [()]
        if app.minimum and running:
            choices = [running[0].flavors]
        return [[Fake("", app, 0, 0, flavors=it)] * max(app.minimum - len(running), 1) for it in choices]

    def lacks(self, new, victims=()):
        """Each level and key that has no room for these pods of one application, once the victims have gone."""
        found, app = set(), new[0].app
        for level in path(app.queue):
            stays = [pod for pod in self.running(level) if pod not in victims]
            after, before, apps = held(stays + new), held(stays), {pod.app for pod in stays}
            found |= {(level, key) for key, most in self.limits(level).items() if before[key] < after[key] > most}
            if app not in apps and len(apps) >= self.places(level):
                found.add((level, "applications"))
        return found

    def is_behind_a_saver(self, new):
        """Whether free quota that these pods need may be saved up for a request in strict order, which never pauses."""
        app = new[0].app
        for other in (other for other in self.apps if other is not app and self.is_strict(other.queue)):
            if other.queue == app.queue and other.priority < app.priority:
                continue
            below = [level for level in path(app.queue) if level not in path(other.queue)]
            for theirs, level in itertools.product(self.requests(other), path(app.queue)[: -len(below) or None]):
                for key, most in self.limits(level).items():
                    free, needs = most - held(self.running(level))[key], (held(new)[key], held(theirs)[key])
                    if all(needs) and 0 < free < sum(needs) and all(self.beyond(it, key) >= 0 for it in below):
                        return True
        return False

    def is_strict(self, queue):
        return any(self.queues[level]["backfill_for"] == 0 for level in path(queue))

    def is_owed(self, level, unit):
        """Whether a level is guaranteed something that these pods use, and with them is within each such guarantee."""
        holds = held([pod for pod in self.running(level) if pod not in unit] + unit)
        used = [(key, n) for key, n in self.amounts(level, "guaranteed").items() if held(unit)[key]]
        return bool(used) and all(holds[key] <= n for key, n in used)

    def units(self):
        """What may be evicted together: a pod of no gang, a gang's extra, or a whole gang."""
        for app in self.apps:
            pods = self.of_running(app)
            if pods and self.queues[app.queue]["borrows"] and not (app.has_budget or self.observes(app.queue)):
                yield from ([pod] for pod in pods[app.minimum :])
                if app.minimum:
                    yield pods

    def evictable_for(self, new):
        """Each set of up to three borrowed units that makes room for these pods, and has none to spare."""
        queue, lacked = new[0].app.queue, self.lacks(new)

        def is_borrowed(unit):
            theirs = [level for level in path(unit[0].app.queue) if level not in path(queue)]
            ours = [level for level in path(queue) if level not in path(unit[0].app.queue)]
            keys = {key for level, key in lacked if within(unit[0].app.queue, level) and held(unit)[key]}
            return (
                any(self.is_owed(level, new) for level in ours)
                and not any(self.is_owed(level, unit) for level in theirs)
                and any(all(self.beyond(level, key) > 0 for level in theirs) for key in keys)
            )

        units, found = list(filter(is_borrowed, self.units())), []
        for chosen in itertools.chain(*(itertools.combinations(units, count) for count in (1, 2, 3))):
            victims = set(itertools.chain(*chosen))
            if not any(each <= victims for each in found) and not self.lacks(new, victims):
                found.append(victims)
        return found

    def beyond(self, level, key):
        """How much more a level holds than it is guaranteed."""
        return held(self.running(level))[key] - self.amounts(level, "guaranteed").get(key, 0)

    def is_known_fault(self, new, victims):
        """Whether an expected failure names why these victims stay. Each condition goes when its test passes."""
        queue, lacked = new[0].app.queue, self.lacks(new)
        for other in {pod.app.queue for pod in victims}:
            keys = {key for level, key in lacked if within(other, level)}
            ours = [level for level in path(queue) if level not in path(other) and self.is_owed(level, new)]
            # test_eviction_faults.py: test_a_guarantee_of_gpus_holds_when_cpus_are_short_too
            if not any(keys <= self.amounts(level, "guaranteed").keys() for level in ours):
                return True
            # test_eviction_faults.py: test_a_pod_that_straddles_its_queues_guarantee_is_borrowed
            for level in set(path(other)) - set(path(queue)):
                gone = held(self.running(level)) - held(pod for pod in self.running(level) if pod not in victims)
                if any(gone[key] > self.beyond(level, key) for key in keys if gone[key]):
                    return True
        return False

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
        assert (list(self.engine.view.uids()), next_deadline(self.engine)) == ([], None)


TestHistories = Cluster.TestCase
TestHistories.settings = settings(
    max_examples=int(os.environ.get("HISTORIES", "150")),
    stateful_step_count=50,
    derandomize="HISTORIES" not in os.environ,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
