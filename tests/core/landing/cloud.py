"""A world with nodes, a scheduler, and Jobs whose controller obeys a suspension."""

from dataclasses import replace

from gatekeeper.core.model import selectors
from gatekeeper.core.model.records import Constraints, GangSpec, JobTie, Role, Supply, Workload
from gatekeeper.core.model.resources import Size
from tests.core.world import World, milli

ZONE = "zone"


class Cloud(World):
    """Each node holds one pod. Nobody has the right to evict."""

    def __init__(self):
        super().__init__()
        self.engine.permit_eviction(False)
        self.engine.permit_provisioning(True)
        self.jobs, self.consumes, self.suspensions = {}, {}, []

    def new_engine(self):
        stored = {name: self.engine.view.back_offs(name, self.now) for name in self.specs}
        states = dict(self.engine._landings.provisions.states)
        super().new_engine()
        self.engine.permit_eviction(False)
        self.engine.permit_provisioning(True)
        for name, state in states.items():
            self.engine.observe_provision(name, state)
        for name, back_offs in stored.items():
            self.engine.recall_back_offs(name, back_offs, self.now)

    def grow(self, count, pool="any", zone="a"):
        for _ in range(count):
            self.node(f"{pool}-{zone}{len(self.nodes)}", {"cpu": 1, "x/gpu": 1}, pool=pool, zone=zone)

    def job(self, name, size, suspends=True, **pod):
        gang = GangSpec(roles=(Role("", size, Size(milli({"pods": 1, "cpu": 1}))),))
        self.jobs[name] = size, gang, {"job": JobTie(name * suspends), **pod}, self.now
        self._make_pods(name)
        return self.decide()

    def _make_pods(self, name):
        size, gang, pod, _ = self.jobs[name]
        run = self.suspensions.count(name)
        self.add(" ".join(f"{name}{run}.{n}" for n in range(size)), app=name, gang=gang, cpu=1, pod=pod)

    def decide(self):
        """Returns the pods released, once nothing more happens."""
        released = []
        while self._step(released):
            pass
        return " ".join(released)

    def _step(self, released):
        before = dict(self.pods)
        for release in self.engine.decide(self.now):
            self.consumes |= release.consumes
            for pod in release.pods:
                self._write(pod, release.flavors.get(pod.uid, ()))
                released += [pod.name] * (not isinstance(pod, Workload))
        for eviction in (each for together in self.engine.take_evictions() for each in together):
            self.evictions.append(eviction)
            if not eviction.observed and self.engine.confirm_eviction(eviction, self.now):
                self._suspend(*eviction.jobs)
        self._schedule()
        return before != self.pods

    def _write(self, pod, flavors):
        if isinstance(pod, Workload):
            self.engine.forget(self.pods.pop(pod.uid).uid, self.now)
            self._make_pods(pod.uid)
            return
        own = Constraints((pod.constraints or Constraints()).selector, tuple(it.nodes for it in flavors) or None)
        names, consumes = tuple(it.name for it in flavors if it.name), self.consumes.get(pod.uid, ("",))[0]
        self.put(replace(pod, gated=False, admitted_at=self.now, flavors=names, constraints=own, consumes=consumes))

    def _suspend(self, name):
        self.suspensions.append(name)
        for pod in self.of(name):
            self.engine.evicted(pod.uid)
            self.engine.forget(self.pods.pop(pod.uid).uid, self.now)
        _, gang, pod, created = self.jobs[name]
        self.add(name, app=name, gang=gang, kind=Workload, cpu=1, pod={**pod, "job": None})
        self.put(replace(self.pods[name], created=created))

    def _schedule(self):
        for pod in [pod for pod in self.pods.values() if not (pod.gated or pod.bound)]:
            own, taken = pod.constraints or Constraints(), {it.node for it in self.pods.values()}
            for name, node in self.nodes.items():
                if name not in taken and any(
                    selectors.matches(own.selector + t, node.labels) for t in own.terms or [()]
                ):
                    self.put(replace(pod, bound=True, started=True, node=name))
                    break

    def of(self, job):
        return [pod for pod in self.pods.values() if pod.application == job and not isinstance(pod, Workload)]

    def where(self, job, label="pool"):
        """Each pod's place: its node's label, `-` with no node, or `gated`."""
        places = (
            "gated" if it.gated else self.nodes[it.node].labels[label] if it.bound else "-" for it in self.of(job)
        )
        return " ".join(sorted(places)) or "suspended"

    def says(self, job, **supply):
        self.engine.observe_supply(self.of(job)[0].uid, Supply(autoscaler="It says so.", **supply), self.now)
        return self.decide()
