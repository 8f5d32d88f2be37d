"""Pods in the store, and what a scheduler, kubelets and the controller of claims do with them."""

from dataclasses import dataclass
from typing import Any

PREFIX = "quota-gatekeeper.io/"
GATE = PREFIX + "quota"
GPU, DEVICES = "nvidia.com/gpu", "gpu.deviceclass.resource.k8s.io/devices"
#: The label of a node's flavor. Each node stands for a pool without a limit, and is named for it.
POOL, NO_FLAVOR = "example.com/pool", "plain"
#: Each namespace's claim that pods share has this many devices.
SHARED_DEVICES = 2
GRACE = 5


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
    node: str = ""
    gated: bool = True
    #: By someone else's gate.
    held: bool = False
    terminating: bool = False
    live: bool = True
    #: When a write to it was last sent. Once it is released, that write is the one which did so.
    written: float = -1
    #: When we released it, and when each of the others happened.
    released: float | None = None
    bound: float | None = None
    deleted: float | None = None
    ended: float | None = None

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
        required = self.body["spec"].get("affinity", {}).get("nodeAffinity", {})
        if not (required := required.get("requiredDuringSchedulingIgnoredDuringExecution")):
            return every
        terms = [term["matchExpressions"] for term in required["nodeSelectorTerms"]]
        return [pool for pool in every if any(all(pool in each["values"] for each in term) for term in terms)]


class Pods:
    def __init__(self, clock, random, store, flavors, on_change):
        self._clock, self._random, self._store, self._on_change = clock, random, store, on_change
        self.nodes = [*flavors, NO_FLAVOR]
        self.by_uid = {}
        self.created = self.live = 0
        #: Until when no node can be had of each pool.
        self.sold_out = dict.fromkeys(self.nodes, 0)
        for node in self.nodes:
            store.create("nodes", node, metadata={"labels": {POOL: node}})
        store.create("deviceclasses", "gpu", spec={})

    def prepare(self, namespace):
        self._store.create("resourceclaims", "shared", namespace, spec=_claim(SHARED_DEVICES))
        for count in (1, 2):
            self._store.create("resourceclaimtemplates", f"devices-{count}", namespace, spec={"spec": _claim(count)})

    def create(self, pod, metadata, spec):
        namespace = pod.workload.namespace
        gates = [{"name": name} for name, has in ((GATE, pod.gated), ("example.com/other", pod.held)) if has]
        spec = spec | {"schedulingGates": gates, "nodeName": pod.node}
        pod.body = self._store.create("pods", pod.name, namespace, metadata, spec=spec, status={"phase": "Pending"})
        pod.uid = pod.body["metadata"]["uid"]
        self.by_uid[pod.uid] = pod
        self.created += 1
        self.live += 1
        self._on_change(pod)
        if DEVICES in pod.role.size:
            self._clock.after(self._random.uniform(0, 0.1), self._make_claim, pod)
        if pod.held:
            self._clock.after(self._random.uniform(0, 5), self._remove_other_gate, pod)
        if pod.node:
            pod.bound = self._clock.now
            pod.workload.started(pod)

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
        if nodes := [node for node in pod.pools(self.nodes) if self.sold_out[node] <= self._clock.now]:
            pod.node = pod.body["spec"]["nodeName"] = self._random.choice(nodes)
            pod.bound, pod.body["status"]["phase"] = self._clock.now, "Running"
            self._put(pod)
            pod.workload.started(pod)
        else:
            self._clock.after(1, self._bind, pod)

    def end(self, pod, phase):
        pod.body["status"]["phase"] = phase
        self._store.put("pods", pod.body)
        self._ended(pod, phase == "Succeeded")

    def delete(self, pod):
        """One on a node takes up to its grace period to go."""
        if pod.terminating:
            return
        grace = GRACE if pod.live and pod.node else 0
        pod.terminating, pod.deleted = True, self._clock.now
        pod.body["metadata"] |= {"deletionTimestamp": self._store.timestamp(grace), "deletionGracePeriodSeconds": grace}
        if grace:
            self._put(pod)
            self._clock.after(grace * self._random.random() ** 3, self._remove, pod)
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
        self._on_change(pod)
        if pod.claim:
            self._store.delete("resourceclaims", pod.claim)
        pod.workload.ended(pod, succeeded)


def _claim(count):
    return {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "gpu", "count": count}}]}}
