"""Plays a history against an Engine, as the API server, controllers, scheduler, kubelets and evictor would.

The model judges every release and every choice of victims. The only facts that the model takes from the engine are its
reservations of quota and of room on nodes, and which chosen victims it has since spared.
"""

import itertools
import math
import random
from collections import Counter, deque

from gatekeeper.core.engine import Engine
from gatekeeper.core.model import records
from gatekeeper.core.model.lifecycle import GangState
from gatekeeper.core.model.resources import Size
from tests.core.eviction.histories import POOLS
from tests.core.eviction.model import Pod, Property, Reservation, Scene, fitting, judge_release, total
from tests.core.world import flavors, milli, next_deadline

START = 1_000_000.0
#: Seconds for a new node to come, within which a reservation lapses "soon", and without a change that count as rest.
NODE_COMES_IN, SOON, REST = 20, 60, 2 * 3600
#: A trace this long belongs to a cluster that never comes to rest.
LONGEST = 1500


def whole_units(amounts):
    return Counter({key: amount / 1000 for key, amount in amounts.items()})


class Cluster:
    def __init__(self, history):
        self.history, self.rng, self.now = history, random.Random(history.seed), START
        self.flavors = POOLS if history.choice else ()
        self.events, self.serial = deque(history.events), itertools.count()
        #: Each live application's creation time, and when each suspended or resumed Job's controller next acts.
        self.apps, self.busy_until = {}, {}
        self.pods, self.nodes, self.suspended = {}, {f"{pool}-0": (pool, history.node) for pool in POOLS}, set()
        #: The pods that a gang's eviction has yet to take, and the gangs that something else has cut short.
        self.doomed, self.disturbed = set(), set()
        #: For each pod on which an intent was written, the pods of that eviction.
        self.intents = {}
        #: The first reason for each broken property, how often each kind of event was reached, and what happened.
        self.faults, self.reached, self.trace = {}, Counter(), []
        self.changed_at, self.evictions = START, 0
        self.start_leader()

    def run(self):
        """Play the events, let the fixed set of workloads come to rest, and judge the result."""
        calm_at = START + self.events[-1][0] + 100 if self.events else START
        self.restarts = self.history.restarts
        while self.now < calm_at and self.may_rest():
            self.tick(calm_at)
        self.restarts, most = 0, self.evictions + 20 + 5 * sum(app.replicas for app in self.apps)
        while self.now < self.changed_at + REST and self.evictions <= most and self.may_rest():
            self.tick(self.changed_at + REST)
        if self.evictions > most:
            self.fault(Property.STOPS, f"{self.evictions} pods have been evicted, and more follow")
        elif not self.may_rest():
            self.fault(Property.STOPS, f"the cluster never comes to rest: {self.trace[-2:]}")
        else:
            self.judge_rest()
        return self

    def may_rest(self):
        return len(self.trace) < LONGEST and Property.STOPS not in self.faults

    def tick(self, until):
        before = len(self.trace)
        while self.events and START + self.events[0][0] <= self.now:
            _, action, app = self.events.popleft()
            getattr(self, action)(app)
        due = [*self.run_kubelets(), *self.run_controllers()]
        self.decide()
        while self.writes and self.may_rest():
            self.write()
            if self.history.slow_writes:
                break
        if self.writes or len(self.trace) > before:
            self.changed_at = self.now
            self.now += 1
        else:
            due += [START + self.events[0][0]] if self.events else []
            self.now = max(min(until, next_deadline(self.engine) or until, *due), self.now + 1)

    def log(self, *words):
        self.trace.append((self.now - START, *words))

    def fault(self, broken, why):
        if broken not in self.faults:
            self.faults[broken] = f"at {self.now - START:g} s, {why}"
            self.log("FAULT", why)

    # The history's events.

    def create(self, app):
        self.apps[app] = self.now
        if app.bypasses:
            pool = (app.wish or POOLS)[0]
            pods = [self.new_pod(app, bypassed=True, released_at=self.now) for _ in range(app.replicas)]
            for pod in pods:
                pod.flavors = (pool,) if self.flavors and "gpu" in app.size else ()
            if not any(judge_release(self.history.queues, self.running(), pods)):
                for pod in pods:
                    self.bind(pod, self.node_for(pod) or self.add_node(pool))

    def drain(self, app):
        """Someone else deletes a pod, which spends the application's budget."""
        if pods := [pod for pod in self.of(app) if pod.node and not pod.deleted_at]:
            self.disturbed.add(app)
            self.terminate(self.rng.choice(pods))

    def finish(self, app):
        del self.apps[app]
        for pod in self.of(app):
            self.terminate(pod)

    # The API server.

    def of(self, app):
        return [pod for pod in self.pods.values() if pod.app is app]

    def running(self):
        return [pod for pod in self.pods.values() if pod.released_at]

    def new_pod(self, app, **fields):
        serial = next(self.serial)
        return Pod(f"{app.name}-{serial}", app, self.now + serial / 1e6, **fields)

    def put(self, pod):
        self.pods[pod.uid] = pod
        self.engine.observe(self.record(pod), self.now)

    def record(self, pod):
        app, gang, job = pod.app, None, None
        demand, has_roles = Size(milli(app.size)), bool(app.minimum) and app.loss_counts
        if has_roles:
            gang = records.GangSpec(roles=(records.Role("pod", app.minimum, demand),))
        elif app.minimum:
            # A suspended Job has no members to count, so its source gives it a reserve.
            reserve = app.reserve or (pod.is_workload and {key: n * app.minimum for key, n in app.size.items()})
            gang = records.GangSpec(0, Size(milli(reserve))) if reserve else records.GangSpec(app.minimum)
        if app.kind.endswith("job"):
            job = records.JobTie("" if app.kind == "gated job" else app.name, app.loss_counts)
        serving = app.kind == "deployment"
        return (records.Workload if pod.is_workload else records.Pod)(
            uid=pod.uid,
            namespace="ns",
            name=pod.uid,
            queue=app.queue,
            demand=demand,
            created=pod.created,
            gated=not pod.released_at,
            priority=app.priority,
            application=app.name,
            gang=gang,
            role="pod" * has_roles,
            admitted_at=None if pod.bypassed else pod.released_at,
            deleted_at=pod.deleted_at and pod.deleted_at + app.stops_in,
            bound=bool(pod.node),
            node=pod.node,
            started=pod.started,
            condemned=pod.condemned,
            flavors=pod.flavors if pod.released_at else app.wish,
            serving=serving,
            deployment=app.name * serving,
            revision="1" * serving,
            job=job,
        )

    def terminate(self, pod):
        if not pod.node:
            self.end(pod)
        elif not pod.deleted_at:
            pod.deleted_at = self.now
            self.log("terminate", pod)
            self.put(pod)

    def end(self, pod):
        self.log("end", pod)
        del self.pods[pod.uid]
        self.engine.forget(pod.uid, self.now)

    def disruptions(self, app):
        """How many more started pods the application's budget lets go."""
        healthy = sum(pod.started and not pod.deleted_at for pod in self.of(app))
        return max(healthy - max(app.replicas - app.budget, 0), 0)

    def budget(self, app):
        return self.disruptions(app), frozenset(pod.uid for pod in self.of(app))

    # Kubelets, the scheduler and the controllers. Each yields the times at which it has more to do.

    def run_kubelets(self):
        for pod in self.running():
            if pod.deleted_at:
                if self.now >= (due := pod.deleted_at + pod.app.stops_in):
                    self.end(pod)
                yield due
            elif not pod.node:
                due, node = pod.released_at + pod.app.binds_in, self.node_for(pod)
                due += 0 if node else NODE_COMES_IN
                if self.now >= due:
                    self.bind(pod, node or self.add_node(self.rng.choice(pod.flavors or POOLS)))
                yield due
            elif not pod.started:
                pod.started = True
                self.log("start", pod)
                self.put(pod)

    def node_for(self, pod):
        free = {name: Counter(room) for name, (pool, room) in self.nodes.items() if pool in (pod.flavors or POOLS)}
        for other in self.pods.values():
            if other.node in free:
                free[other.node].subtract(other.app.size)
        names = [name for name, room in free.items() if fitting(pod.app.size, room)]
        return self.rng.choice(names) if names else None

    def add_node(self, pool):
        name = f"{pool}-{len(self.nodes)}"
        self.nodes[name] = pool, self.history.node
        self.show_node(name)
        return name

    def show_node(self, name):
        pool, room = self.nodes[name]
        self.engine.observe_node(name, records.Node({"pool": pool}, Size(milli(room))))

    def bind(self, pod, node):
        pod.node, pod.flavors = node, (self.nodes[node][0],) if pod.flavors else ()
        self.log("bind", pod, node)
        self.put(pod)

    def run_controllers(self):
        for app, created in self.apps.items():
            live = [pod for pod in self.of(app) if not pod.deleted_at]
            if self.now < self.busy_until.get(app, 0):
                yield self.busy_until[app]
            elif app in self.suspended:
                for pod in live:
                    if not pod.is_workload:
                        self.terminate(pod)
                if not any(pod.is_workload for pod in live):
                    self.log("workload", app.name)
                    self.put(Pod(app.name, app, created, is_workload=True))
            else:
                wanted = app.replicas if not app.reserve or any(pod.started for pod in live) else 1
                for _ in range(wanted - len(live)):
                    self.put(pod := self.new_pod(app))
                    self.log("create", pod)

    # The leader.

    def start_leader(self):
        self.engine = Engine()
        #: The evictor's unfinished jobs and their victims, the budgets that it has reported, and the flavors in which
        #: each request that it has evicted for is owed.
        self.writes, self.chosen, self.reported, self.owed_in = deque(), set(), {}, {}
        self.engine.permit_eviction(True)
        self.engine.configure({name: self.spec(name) for name in self.history.queues})
        for name in self.nodes:
            self.show_node(name)
        for uid in sorted(self.pods):
            self.put(self.pods[uid])

    def spec(self, name):
        queue, history = self.history.queues[name], self.history
        return records.QueueSpec(
            name,
            milli(queue.max),
            milli(queue.guaranteed),
            mode=records.Mode.OBSERVE if queue.observes else records.Mode.ENFORCE,
            backfill_for=None if history.saves_up else math.inf,
            flavors=flavors(" ".join(POOLS), "gpu") if name == "root" and history.choice else None,
            any_flavor=history.choice == "Any",
            eviction=records.EvictionRules(queue.when_borrowing, queue.when_outranked, 0, queue.min_runtime),
        )

    def may_restart(self, chance):
        if self.rng.random() < chance:
            self.log("restart")
            self.reached["restart within a gang"] += any(self.is_staying(pod) for pod in self.doomed)
            self.start_leader()

    def is_staying(self, pod):
        return pod.uid in self.pods and not pod.deleted_at and not (pod.condemned and pod not in self.intents)

    def decide(self):
        """Decide one step at a time, so that the model sees what the engine saw."""
        for app, reported in list(self.reported.items()):
            if self.budget(app) != reported:
                del self.reported[app]
                self.engine.observe_budget("ns", app.name, 0, None)
        for _ in range(2000):
            reservations = list(self.reservations())
            self.chosen = {pod for pod in self.chosen if self.engine.is_evicting(pod.uid)}
            releases = self.engine.decide(self.now, 1)
            for evictions in self.engine.take_evictions():
                self.take(evictions, reservations)
            for release in releases:
                if self.engine.confirm(release, self.now):
                    self.release(release)
            if not self.engine.busy:
                return
            self.may_restart(self.restarts / 5)
        self.fault(Property.STOPS, "a decision never ends")

    def reservations(self):
        for application in self.engine._roster._applications.values():
            gang, place, promise = application.gang, application.place, application.for_evictions
            holds = [(place, "place", True), (promise, "promise", False)]
            for role in gang.roles.values() if gang else ():
                is_soon = gang.state is GangState.RESERVED or role.hold.latest <= self.now + SOON
                holds.append((role.hold, "gang", is_soon))
            for hold, cause, is_soon in holds:
                if hold and hold.amounts:
                    yield application.name, dict(hold.amounts), cause, is_soon

    def nodes_for(self, asker):
        """Each node's pool and room, less what earlier victims have freed for pods that have yet to bind."""
        making_room = self.engine._evictions.making_room
        plans = [(case.request.pod.uid, case.plan) for case in making_room._cases.values()]
        plans += [(member.pod.uid, plan) for member, plan in making_room._until_bound.items()]
        nodes = {name: (pool, Counter(room)) for name, (pool, room) in self.nodes.items()}
        for uid, plan in plans:
            if (pod := self.pods.get(uid)) and pod is not asker and not pod.node:
                for name, amounts in plan.nodes.items():
                    nodes[name][1].subtract(whole_units(amounts))
        return nodes

    def scene(self, reservations, asker=None):
        apps = {app.name: app for _, _, app in self.history.events}
        kept = [Reservation(apps[name], whole_units(amounts), *rest) for name, amounts, *rest in reservations]
        leaving = self.chosen | self.under_an_intent()
        pods = [pod for pod in self.running() if self.is_staying(pod) and pod not in leaving]
        # A gang's reservation goes with its last member.
        going = {pod.app for pod in self.chosen if pod.uid in self.pods} - {pod.app for pod in pods}
        kept = [it for it in kept if it.cause != "gang" or it.app not in going]
        disruptions = {app: self.disruptions(app) for app in self.apps if app.budget is not None}
        return Scene(self.history.queues, self.flavors, self.nodes_for(asker), pods, kept, disruptions, self.now)

    def under_an_intent(self):
        """The pods of each eviction whose intent is still on the cluster."""
        return {pod for last, pods in self.intents.items() if last.uid in self.pods and last.condemned for pod in pods}

    def is_to_be_finished(self, pod):
        return any(other is pod or (other.app is pod.app and pod.app.minimum) for other in self.under_an_intent())

    def release(self, release):
        pods = [self.pods[record.uid] for record in release.pods]
        running = self.running()
        for pod in pods:
            pod.flavors = tuple(flavor.name for flavor in release.flavors.get(pod.uid, ()))
            if (owed := self.owed_in.pop(pod, None)) and not owed.issuperset(pod.flavors):
                self.fault(Property.OWED, f"{pod} evicted as owed in {owed}, and is released in {pod.flavors}")
        self.log("release", pods, pods[0].flavors)
        for fault in judge_release(self.history.queues, running, pods):
            self.fault(*fault)
        for pod in pods:
            if pod.is_workload:
                self.suspended.remove(pod.app)
                self.busy_until[pod.app] = self.now + self.rng.choice([0, 5])
                self.reached["Job resumed"] += 1
                self.end(pod)
            else:
                pod.released_at = self.now
                self.put(pod)

    # The evictor.

    def take(self, evictions, reservations):
        """Judge the victims that the engine has chosen for one request, and queue their writes."""
        if any(eviction.observed for eviction in evictions):
            self.reached["observed"] += 1
            return
        pods = [self.pods[record.uid] for eviction in evictions for record in eviction.pods]
        asker, owed = evictions[0].beneficiary and self.pods[evictions[0].beneficiary.uid], None
        self.log("choose", pods, "for", asker)
        if asker:
            scene = self.scene(reservations, asker)
            for fault in scene.judge(asker.app, pods):
                self.fault(*fault)
            owed = scene.owed_flavors(asker.app, pods)
            self.count_kinds(scene, asker.app, pods)
        elif all(self.is_to_be_finished(pod) for pod in pods):
            self.reached["finished by a new leader"] += 1
        else:
            self.fault(Property.OWED, f"{pods} go for no request, and no intent was written")
        self.chosen.update(pods)
        self.writes.append(self.evict_all(evictions, asker, owed))

    def count_kinds(self, scene, app, pods):
        victims, request = scene.as_units(pods), min(scene.requests(app), key=lambda it: len(scene.lacks(it)))
        lacked = {key for _, key in scene.lacks(request)}
        spare = (not scene.lacks(request, [it for it in victims if it is not unit]) for unit in victims)
        kinds = {
            "several resources": len({key.partition("@")[0] for key in lacked}) > 1,
            "a flavor": any("@" in key for key in lacked),
            "several victims": len(victims) > 1,
            "for a node": any(spare),
            "for a gang": app.minimum,
            "for a suspended Job": app in self.suspended,
        }
        self.reached.update(kind for kind, is_so in kinds.items() if is_so)
        for unit in victims:
            other = unit.app
            self.reached.update([other.kind, "outranked" if other.queue == app.queue else "borrowed"])
            self.reached["whole gang" if unit.is_whole else "extra"] += bool(other.minimum)
            self.reached["gang with a reserve"] += bool(other.reserve)
            self.reached["never gated"] += unit.pods[0].bypassed

    def write(self):
        if not next(self.writes[0], False):
            self.writes.popleft()
        self.may_restart(self.restarts * 10)
        self.decide()

    def evict_all(self, evictions, asker, owed):
        """Make one request's writes, yielding after each. If a dry run is refused, no victim goes."""
        due = [self.pods[it.uid] for eviction in evictions for it in eviction.pods if self.is_due(it)]
        taken = Counter()
        for pod in due:
            taken[pod.app] += pod.started
            if self.is_refused(pod, taken[pod.app]):
                return
        for eviction in evictions:
            if self.engine.confirm_eviction(eviction, self.now):
                if owed and asker.uid in self.pods and not asker.released_at:
                    self.owed_in[asker] = owed
                if not (yield from self.evict(eviction)):
                    self.owed_in.pop(asker, None)
                    return

    def is_due(self, record):
        return record.uid in self.pods and self.engine.is_evicting(record.uid)

    def evict(self, eviction):
        """Evict or suspend one unit. Returns whether no budget refused."""
        pods = [self.pods[record.uid] for record in eviction.pods if record.uid in self.pods]
        if not pods:
            return True
        app = pods[0].app
        if app.name in eviction.jobs:
            self.suspend(app)
            for record in eviction.pods:
                self.engine.evicted(record.uid)
            yield True
            return True
        if eviction.needs_intent:
            self.intents[pods[-1]] = pods
            self.mark(pods[-1], True)
            yield True
        for pod in pods:
            if self.is_due(pod) and self.engine.confirm_eviction(eviction, self.now):
                if self.is_refused(pod, 1):
                    return False
                if app.loss_counts:
                    self.fault(Property.NO_JOB_FAILS, f"{pod} is evicted, which counts against its Job")
                if app.minimum and len(pods) > 1:
                    self.doomed.update(pods)
                self.evictions += 1
                self.engine.evicted(pod.uid)
                self.terminate(pod)
                yield True
        if pods[-1].condemned and self.is_staying(pods[-1]):
            self.mark(pods[-1], False)
        return True

    def mark(self, pod, condemned):
        pod.condemned = condemned
        self.log("intent", pod, condemned)
        self.put(pod)

    def suspend(self, app):
        if app.kind == "gated job":
            self.fault(Property.NO_JOB_FAILS, f"{app.name} cannot be suspended")
        self.log("suspend", app.name)
        self.suspended.add(app)
        self.busy_until[app] = self.now + self.rng.choice([0, 3])
        for pod in self.of(app):
            if pod.released_at:
                self.evictions += 1
                self.mark(pod, True)
            elif not pod.is_workload:
                self.end(pod)

    def is_refused(self, pod, count):
        """Whether a budget refuses the pod's eviction as the `count`th of its application. If so, report that."""
        app = pod.app
        if app.budget is None or not pod.started or count <= self.disruptions(app):
            return False
        self.log("refuse", pod)
        self.reached["refused"] += 1
        self.reported[app] = self.budget(app)
        self.engine.observe_budget("ns", app.name, *self.reported[app])
        self.engine.eviction_refused(pod.uid, "a budget", self.now)
        if pod in self.doomed:
            self.disturbed.add(app)
            self.doomed.difference_update(self.of(app))
        for other in self.of(app):
            if other.condemned and app not in self.suspended:
                self.mark(other, False)
        return True

    # At rest.

    def judge_rest(self):
        scene = self.scene(list(self.reservations()))
        if left := sorted(pod.uid for pod in self.doomed if self.is_staying(pod)):
            self.fault(Property.WHOLE, f"{left} run on after the eviction of their gang")
        if kept := total(each.amounts for each in scene.reservations):
            self.fault(Property.GETS_IN, f"{dict(kept)} is reserved for good")
        for app in self.apps:
            # A queue that observes releases a gang's members one by one.
            is_gang = app not in self.disturbed and not self.history.queues[app.queue].observes
            if is_gang and 0 < len(scene.members(app)) < app.minimum:
                self.fault(Property.WHOLE, f"{app.name} runs below its minimum")
            if any(not pod.released_at for pod in self.of(app)):
                for fault in scene.judge_waiting(app):
                    self.fault(*fault)
