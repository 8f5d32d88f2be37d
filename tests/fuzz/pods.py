"""Pods in the store, and what a scheduler, kubelets and the controller of claims do with them."""

import math
from dataclasses import dataclass
from typing import Any

from tests.fuzz.nodes import POOL, allows

PREFIX = "quota-gatekeeper.io/"
GATE = PREFIX + "quota"
DEVICES = "gpu.deviceclass.resource.k8s.io/devices"
#: Each namespace's claim that pods share has this many devices.
SHARED_DEVICES = 2
GRACE, SLOW_GRACE = 5, 20
PRIORITIES = (-10, 0, 10, 20)


@dataclass(slots=True, eq=False)
class Pod:
    workload: Any
    role: Any
    revision: int
    created: float
    name: str = ""
    uid: str = ""
    body: Any = None
    claim: Any = None
    #: Its node, and until then the node whose room it has been promised.
    node: Any = None
    promised: Any = None
    gated: bool = True
    #: By someone else's gate.
    held: bool = False
    terminating: bool = False
    live: bool = True
    is_evicted: bool = False
    #: Whether its Job has counted its loss, or never will.
    is_counted: bool = False
    #: When a write to it was last sent. Once it is released, that write is the one which did so.
    written: float = -1
    #: When we released it, and when each of the others happened.
    released: float | None = None
    bound: float | None = None
    started: float | None = None
    deleted: float | None = None
    ended: float | None = None

    @property
    def is_out(self):
        return not self.gated

    @property
    def ran_until(self):
        return min(self.deleted or math.inf, self.ended or math.inf)

    @property
    def is_charged(self):
        return self.live and not self.gated

    @property
    def is_running(self):
        return self.live and not (self.gated or self.terminating)

    @property
    def waits(self):
        return self.live and self.gated

    def pools(self, every):
        """Those that its required node affinity allows."""
        return [pool for pool in every if allows(self.body["spec"], POOL, pool)]


class Pods:
    def __init__(self, clock, random, store, nodes, on_change):
        self._clock, self._random, self._store, self._on_change = clock, random, store, on_change
        self.nodes = nodes
        self.by_uid = {}
        self.created = self.live = 0
        for value in PRIORITIES:
            store.create("priorityclasses", f"p{value}", value=value)
        store.create("deviceclasses", "gpu", spec={})

    def prepare(self, namespace):
        self._store.create("resourceclaims", "shared", namespace, spec=_claim(SHARED_DEVICES))
        for count in (1, 2):
            self._store.create("resourceclaimtemplates", f"devices-{count}", namespace, spec={"spec": _claim(count)})

    def create(self, pod, metadata, spec):
        namespace = pod.workload.namespace
        gates = [{"name": name} for name, has in ((GATE, pod.gated), ("example.com/other", pod.held)) if has]
        spec = spec | {"schedulingGates": gates, "nodeName": pod.node.name if pod.node else ""}
        pod.body = self._store.create("pods", pod.name, namespace, metadata, spec=spec, status={"phase": "Pending"})
        pod.uid = pod.body["metadata"]["uid"]
        self.by_uid[pod.uid] = pod
        self.created += 1
        self.live += 1
        pod.bound = self._clock.now if pod.node else None
        self._on_change(pod)
        if DEVICES in pod.role.size:
            self._clock.after(self._random.uniform(0, 0.1), self._make_claim, pod)
        if pod.held:
            self._clock.after(self._random.uniform(0, 5), self._remove_other_gate, pod)
        if pod.node:
            self._start(pod)

    def _put(self, pod):
        self._store.put("pods", pod.body)
        self._on_change(pod)

    def _make_claim(self, pod):
        if pod.live:
            owner = {"ownerReferences": [{"kind": "Pod", "uid": pod.uid, "controller": True}]}
            spec = _claim(pod.role.size[DEVICES])
            pod.claim = self._store.create("resourceclaims", pod.uid, pod.workload.namespace, owner, spec=spec)
            pod.body["status"]["resourceClaimStatuses"] = [{"name": "own", "resourceClaimName": pod.uid}]
            self._put(pod)

    def _remove_other_gate(self, pod):
        if pod.waits:
            pod.held, pod.body["spec"]["schedulingGates"] = False, [{"name": GATE}]
            self._put(pod)

    def touch(self, pod):
        """Someone's edit, which changes nothing but the version."""
        if pod.live:
            self._store.put("pods", pod.body)

    def released(self, pod):
        pod.gated, pod.released = False, self._clock.now
        self._put(pod)
        self._clock.after(self._random.uniform(0.01, 0.5), self._bind, pod)

    def _bind(self, pod):
        if not pod.is_running:
            return
        now, node = self._clock.now, pod.promised or self.nodes.find(pod)
        pod.promised = node
        if node is None or node.ready > now:
            self._clock.at(node.ready if node else now + 1, self._bind, pod)
            return
        pod.node, pod.promised, pod.bound, pod.body["spec"]["nodeName"] = node, None, now, node.name
        pod.body["status"]["startTime"] = self._store.timestamp()
        if now < pod.workload.image_comes:
            self._put(pod)
            self._clock.at(pod.workload.image_comes, self._start, pod)
        else:
            self._start(pod)

    def _start(self, pod):
        if pod.is_running:
            pod.started = self._clock.now
            pod.body["status"] |= {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            self._put(pod)
            pod.workload.started(pod)

    def end(self, pod, phase):
        pod.body["status"]["phase"] = phase
        self._store.put("pods", pod.body)
        if phase == "Failed":
            pod.workload.lost(pod)
        self._ended(pod, phase == "Succeeded")

    def delete(self, pod):
        """One on a node takes up to its grace period to go."""
        if pod.terminating:
            return
        grace = pod.workload.grace if pod.live and pod.node else 0
        if pod.live:
            pod.workload.lost(pod)
        pod.terminating, pod.deleted = True, self._clock.now
        pod.body["metadata"] |= {"deletionTimestamp": self._store.timestamp(grace), "deletionGracePeriodSeconds": grace}
        if grace:
            self._put(pod)
            self._clock.after(grace * self._random.random() ** (3 if grace == GRACE else 0.5), self._remove, pod)
            pod.workload.changed()
        else:
            self._remove(pod)

    def _remove(self, pod):
        self._store.delete("pods", pod.body)
        del self.by_uid[pod.uid]
        if pod.live:
            self._ended(pod, False)

    def _ended(self, pod, succeeded):
        pod.live, pod.ended = False, self._clock.now
        self.live -= 1
        self.nodes.forget(pod)
        if node := pod.node or pod.promised:
            self.nodes.leave(node, pod)
        self._on_change(pod)
        if pod.claim:
            self._store.delete("resourceclaims", pod.claim)
        pod.workload.ended(pod, succeeded)


def _claim(count):
    return {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "gpu", "count": count}}]}}
