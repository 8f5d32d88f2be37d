"""An engine with a clock and terse builders. Amounts are in whole units, and queues are named without `root.`."""

from dataclasses import replace

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import Claim, Constraints, Flavor, GangSpec, Node, Pod, Progress, QueueSpec, Workload
from gatekeeper.core.model.resources import Size
from gatekeeper.core.model.selectors import Requirement

MINUTE = 60


def milli(amounts):
    """`gpu__l4` is the key of that resource in that flavor."""
    return {resource.replace("__", "@").replace("_", "."): round(amount * 1000) for resource, amount in amounts.items()}


def pool(*names):
    return (Requirement("pool", "In", names),)


def flavors(names, *resources):
    """Each is the node pool of its name."""
    return tuple(Flavor(name, pool(name), resources) for name in names.split())


def pinned(*names):
    return {"constraints": Constraints(pool(*names))}


def claim(uid, **devices):
    return Claim(uid, Size(milli(devices)))


def path(queue):
    return queue if queue == "root" else f"root.{queue}"


def account(engine, queue):
    return engine.ledger.of(engine.tree.queues[path(queue.removeprefix("root."))])


def next_deadline(engine):
    """The engine's earliest timer. Waking it only then shows that it sets one for all that time changes."""
    evictions = engine._evictions
    parts = engine._roster, engine._backlog, evictions.making_room, evictions.deadlines, evictions.orders
    parts += engine._landings, engine._books, engine._roster.back_offs
    return min((when for part in parts for _, when in part.timers.pending()), default=None)


class World:
    def __init__(self, delegated=()):
        self.now, self._delegated = 1_000_000.0, [path(name) for name in delegated]
        self.engine = Engine(self._delegated)
        self.engine.permit_eviction(True)
        #: Kept, so that they are not garbage.
        self._earlier_engines = []
        self.specs = {}
        self.pods = {}
        self.progress = {}
        self.nodes = {}
        self.releases = []
        self.evictions = []

    def queue(self, name, *, max=None, guaranteed=None, unlent=None, **settings):
        spec = QueueSpec(path(name), milli(max or {}), milli(guaranteed or {}), milli(unlent or {}), **settings)
        self.specs[spec.name] = spec
        self.engine.configure({spec.name: spec})
        return self.decide()

    def delete_queue(self, name):
        del self.specs[path(name)]
        self.engine.configure({path(name): None})
        return self.decide()

    def add(self, names, queue="q", *, app=None, size=0, reserve=None, gang=None, pod=None, kind=Pod, **amounts):
        """Create pods, named in one string, without deciding. `pod` sets the record's other fields."""
        gang = gang or (GangSpec(size, reserve and Size(milli(reserve))) if size or reserve else None)
        for name in names.split():
            fields = {"namespace": "ns", "gated": True, "application": app or "", "named": bool(app), **(pod or {})}
            amount = Size(milli({"pods": 1, **amounts}))
            self.put(kind(uid=name, name=name, queue=path(queue), demand=amount, created=self.now, gang=gang, **fields))

    def create(self, *arguments, **keywords):
        self.add(*arguments, **keywords)
        return self.decide()

    def suspended(self, name, *arguments, **keywords):
        """Create a Job that waits with no pods. Its application has its name."""
        return self.create(name, *arguments, app=name, kind=Workload, **keywords)

    def put(self, pod):
        self.pods[pod.uid] = pod
        self.engine.observe(pod, self.now)

    def change(self, name, **fields):
        self.put(replace(self.pods[name], **fields))
        return self.decide()

    def node(self, name, allocatable=None, **labels):
        self.nodes[name] = Node(labels, milli({"pods": 110, **allocatable}) if allocatable else {})
        self.engine.observe_node(name, self.nodes[name])
        return self.decide()

    def bind(self, names, pool="any"):
        """To a node of that pool, which has the pool's name."""
        if pool not in self.nodes:
            self.node(pool, pool=pool)
        for name in names.split():
            self.put(replace(self.pods[name], bound=True, started=True, node=pool))
        return self.decide()

    def given(self, names):
        return " ".join(",".join(self.pods[name].flavors) or "-" for name in names.split())

    def end(self, names, succeeded=True):
        for name in names.split():
            del self.pods[name]
            self.engine.forget(name, self.now, succeeded)
        return self.decide()

    def succeed(self, names):
        """They end, and their pods stay."""
        for name in names.split():
            pod = self.pods[name]
            self.report(name, Progress(pod.application, pod.role, 1, 0, pod.gang.size if pod.gang else 0))
        return self.end(names)

    def report(self, uid, progress):
        self.progress[uid] = progress
        self.engine.observe_progress(uid, progress)

    def lose(self, names):
        return self.end(names, succeeded=False)

    def wait(self, seconds):
        """Time passes, and the engine is woken only when it has asked to be."""
        until, released = self.now + seconds, []
        while (deadline := next_deadline(self.engine)) is not None and deadline <= until:
            self.now = max(self.now, deadline)
            released += self.decide().split()
        self.now = until
        return " ".join(released)

    def restart(self):
        self.new_engine()
        return self.decide()

    def new_engine(self):
        """It learns of the pods in name order, as from a list."""
        self._earlier_engines.append(self.engine)
        self.engine = Engine(self._delegated)
        self.engine.permit_eviction(True)
        self.engine.configure(self.specs)
        for name, node in self.nodes.items():
            self.engine.observe_node(name, node)
        for uid, progress in self.progress.items():
            self.engine.observe_progress(uid, progress)
        for name in sorted(self.pods):
            self.engine.observe(self.pods[name], self.now)

    def decide(self):
        """The names of the pods released, in order. Their writes succeed at once."""
        releases = self.engine.decide(self.now)
        self.releases += releases
        released = [pod for release in releases for pod in release.pods]
        given = {uid: tuple(it.name for it in each) for release in releases for uid, each in release.flavors.items()}
        for pod in released:
            if isinstance(pod, Workload):
                self.engine.forget(self.pods.pop(pod.uid).uid, self.now)
            else:
                self.put(replace(pod, gated=False, admitted_at=self.now, flavors=given.get(pod.uid, ())))
        return " ".join(pod.name for pod in released)

    def evict(self, budget=lambda name: None):
        """Send what has been chosen. Returns the pods that are now terminating. `budget` gives a refusal's cause."""
        evicted = []
        while sets := self.engine.take_evictions():
            for eviction in (eviction for each in sets for eviction in each):
                self.evictions.append(eviction)
                if not eviction.observed and self.engine.confirm_eviction(eviction, self.now):
                    evicted += self._carry_out(eviction, budget)
            self.decide()
        return " ".join(evicted)

    def _carry_out(self, eviction, budget):
        last, evicted = eviction.pods[-1].name, []
        if eviction.needs_intent:
            self.put(replace(self.pods[last], condemned=True))
        for name in (pod.name for pod in eviction.pods if self.engine.is_evicting(pod.uid)):
            if cause := budget(name):
                self.put(replace(self.pods[last], condemned=False))
                self.halfway = self.engine.eviction_refused(name, cause, self.now)
                break
            self.engine.evicted(name)
            self.put(replace(self.pods[name], deleted_at=self.now + 3600))
            evicted.append(name)
        return evicted

    def why(self, name):
        return self.engine.view.explain(name)

    def reason(self, name):
        return (verdict := self.why(name)) and verdict.reason

    def used(self, queue="q", resource="cpu"):
        return account(self.engine, queue).used.get(resource, 0) / 1000

    def reserved(self, queue="q", resource="cpu"):
        return account(self.engine, queue).reserved.get(resource, 0) / 1000


def many(prefix, count, start=0):
    return " ".join(f"{prefix}{index:05}" for index in range(start, start + count))
