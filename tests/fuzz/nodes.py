"""Nodes, with as much of a scheduler and an autoscaler as decides where and when a pod gets one."""

from dataclasses import dataclass
from typing import Any

GPU = "nvidia.com/gpu"
#: The label of a node's flavor, its value on nodes of no flavor, and the label of a node's zone.
POOL, NO_FLAVOR, ZONE = "example.com/pool", "plain", "topology.kubernetes.io/zone"
_EMPTY_FOR = 10
_OPERATORS = {
    "In": lambda value, each: value in each["values"],
    "NotIn": lambda value, each: value not in each["values"],
    "Exists": lambda value, each: True,
}


@dataclass(slots=True, eq=False)
class Node:
    name: str
    pool: str
    zone: str
    size: dict
    free: dict
    #: When it joins the cluster. Pods may have been promised its room before.
    ready: float = 0
    pods: int = 0
    body: Any = None


@dataclass(slots=True)
class _Shortage:
    until: float = 0
    #: How many more pods find a node before then.
    left: int = 0


def allows(spec, key, value):
    """Whether a pod's required node affinity allows a label's value. All of its terms ask the same of the zone."""
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    terms = (term["matchExpressions"] for term in required["nodeSelectorTerms"]) if required else [()]
    return any(all(_OPERATORS[it["operator"]](value, it) for it in term if it["key"] == key) for term in terms)


class Nodes:
    def __init__(self, clock, random, store, flavors, features):
        self._clock, self._random, self._store = clock, random, store
        self.pools, self.zones = [*flavors, NO_FLAVOR], ("east", "west")
        cpus = random.choice((8, 16, 64))
        self._size = {"cpu": cpus, GPU: cpus // 2}
        self._boots_in, self._speaks = 4 if "slow-pods" in features else 0.2, random.random() < 0.5
        self._shortages = {(pool, zone): _Shortage() for pool in self.pools for zone in self.zones}
        self._nodes, self._bought = [], 0
        #: The autoscaler's events, by a pod's UID and the reason.
        self.events = {}
        #: The node of the pods that are born on one.
        self.static = Node("static", NO_FLAVOR, self.zones[0], {}, {})
        self._join(self.static)

    def sell_out(self, seconds):
        """One zone, one pool or everything has room for only a few more pods."""
        pool, zone = self._random.choice((self.pools[0], *self.pools)), self._random.choice(self.zones)
        pools, zones = self._random.choice((([pool], self.zones), (self.pools, [zone]), (self.pools, self.zones)))
        for place in ((pool, zone) for pool in pools for zone in zones):
            self._shortages[place] = _Shortage(self._clock.now + seconds, self._random.choice((0, 1, 3)))

    @property
    def sold_out_until(self):
        return max(it.until for it in self._shortages.values())

    def find(self, pod):
        """Take room for a pod on a node, which is bought if need be. `None` if none can be had."""
        now, spec, size = self._clock.now, pod.body["spec"], pod.role.size
        pools, zones = pod.pools(self.pools), [zone for zone in self.zones if allows(spec, ZONE, zone)]
        shortages = {(pool, zone): self._shortages[pool, zone] for pool in pools for zone in zones}
        if not (places := [place for place, it in shortages.items() if it.until <= now or it.left > 0]):
            self._say(pod, "NotTriggerScaleUp")
            return None
        usable = (it for it in self._nodes if (it.pool, it.zone) in places)
        node = next((it for it in usable if all(size.get(name, 0) <= n for name, n in it.free.items())), None)
        node = node or self._buy(*self._random.choice(places))
        shortages[node.pool, node.zone].left -= 1
        self._count(node, pod, 1)
        if node.ready > now:
            self._say(pod, "TriggeredScaleUp")
        return node

    def leave(self, node, pod):
        self._count(node, pod, -1)
        if not node.pods and node is not self.static:
            self._clock.after(_EMPTY_FOR, self._remove_if_empty, node)

    def forget(self, pod):
        self.events.pop(pod.uid, None)

    def _count(self, node, pod, sign):
        node.pods += sign
        node.free = {name: n - sign * pod.role.size.get(name, 0) for name, n in node.free.items()}

    def _buy(self, pool, zone):
        self._bought += 1
        ready = self._clock.now + self._random.uniform(0, self._boots_in)
        self._nodes.append(node := Node(f"{pool}-{zone}-{self._bought}", pool, zone, self._size, self._size, ready))
        self._clock.at(ready, self._join, node)
        return node

    def _join(self, node):
        labels, allocatable = {POOL: node.pool, ZONE: node.zone}, {name: str(n) for name, n in self._size.items()}
        status = {"allocatable": allocatable | {"pods": "110"} if node.free else {}}
        node.body = self._store.create("nodes", node.name, metadata={"labels": labels}, status=status)

    def _remove_if_empty(self, node):
        if not node.pods and node in self._nodes:
            self._nodes.remove(node)
            self._store.delete("nodes", node.body)

    def _say(self, pod, reason):
        if self._speaks:
            subject = {"kind": "Pod", "namespace": pod.workload.namespace, "uid": pod.uid}
            event = {"involvedObject": subject, "reason": reason, "lastTimestamp": self._store.timestamp()}
            self.events.setdefault(pod.uid, {})[reason] = event
