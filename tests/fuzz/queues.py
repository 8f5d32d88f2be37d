"""A seed's tree of queues, and the edits that an administrator makes to it. Each seed leaves some features out."""

import copy

from tests.fuzz.pods import DEVICES, GPU, POOL

TREES = (
    ("a", "b"),
    ("a", "b", "c"),
    ("a", "a.x", "a.y", "b", "c"),
    ("a", "a.x", "a.y", "b", "b.x", "b.y"),
    ("a", "a.x", "a.x.p", "a.x.q", "a.y", "b"),
)
FLAVORS = ("first", "second", "third")
_OPTIONAL = ("flavors", "gpus", "devices", "guarantees", "users", "history", "surge", "applications", "modes")
LONGEST_GANG_TIMEOUT = 15


class Queues:
    def __init__(self, random, store, on_change):
        self._random, self._store, self._on_change = random, store, on_change
        self.features = {name for name in _OPTIONAL if random.random() < 0.5}
        self.evicts = random.random() < 0.6
        if self.evicts:
            self.features.add("guarantees")
        names = random.choice(TREES)
        self.leaves = [name for name in names if not any(other.startswith(f"{name}.") for other in names)]
        #: The only one that is ever deleted.
        self.mortal = self.leaves[-1] if "." not in self.leaves[-1] else self.leaves[0]
        self.flavors = FLAVORS[: random.choice((2, 3))] if "flavors" in self.features else ()
        #: Whether the flavors are only for pods that request a GPU.
        self.gpu_flavors = "gpus" in self.features and random.random() < 0.5
        self._totals = {"cpu": random.randint(30, 90)}
        self._totals |= {
            name: random.randint(8, 24) for name, it in ((GPU, "gpus"), (DEVICES, "devices")) if self._has(it)
        }
        self.specs = {name: self._spec(name) for name in ("root", *names)}
        self._deleted = None

    def _has(self, feature, chance=1):
        return feature in self.features and self._random.random() < chance

    def create(self):
        for name in self.flavors:
            spec = {"nodes": {"matchLabels": {POOL: name}}, "tolerations": [{"key": name, "operator": "Exists"}]}
            self._store.create("quotaflavors", name, spec=spec | ({"resources": [GPU]} if self.gpu_flavors else {}))
        for name in self.specs:
            self._apply(name)

    def _part(self, low, high, chance=1, resources=None):
        totals = ((name, self._totals[name]) for name in resources or self._totals if self._random.random() < chance)
        return {name: max(round(total * self._random.uniform(low, high)), 1) for name, total in totals}

    def _spec(self, name):
        random, is_root = self._random, name == "root"
        spec = {"max": dict(self._totals) if is_root else self._part(0.3, 0.9, 0.5)}
        if is_root:
            spec |= {"namespaces": ["*"], "gangTimeout": f"{random.choice((8, LONGEST_GANG_TIMEOUT))}s"}
            spec |= {
                "gangs": random.choice(("Auto", "Declared")),
                "backfillFor": random.choice(("5m", "5m", "10s", "0s")),
            }
        elif self._has("guarantees", 0.7):
            spec["guaranteed"] = self._part(0.1, 1 / (2 + name.count(".")), 0.9)
        if self.flavors and (is_root or (name in self.leaves and random.random() < 0.4)):
            listed = self.flavors if is_root else random.sample(self.flavors, random.choice((1, 2)))
            spec["flavors"] = [{"name": flavor, "max": self._flavor_max()} for flavor in listed]
            spec["flavorChoice"] = random.choice(("First", "Any"))
        if self._has("users", 0.4):
            spec["userMax"] = self._part(0.3, 0.6, resources=["cpu"])
        if self._has("history", 0.5):
            spec |= {"usageHalfLife": "30s", "weight": random.randint(1, 3)}
        if self._has("surge", 0.8):
            spec["surge"] = self._part(0.05, 0.15)
        if self._has("applications", 0.4):
            spec["maxApplications"] = random.randint(10, 30) if is_root else random.randint(3, 10)
        if self.evicts and (is_root or random.random() < 0.2):
            spec["eviction"] = self._eviction()
        return spec

    def _flavor_max(self):
        return self._part(0.3, 0.7, 0.8, [GPU if self.gpu_flavors else "cpu"])

    def _eviction(self):
        return {
            "whenBorrowing": self._random.random() < 0.8,
            "whenOutranked": self._random.random() < 0.6,
            "whenUnstartedFor": self._random.choice(("", "6s")),
            "minRuntime": self._random.choice(("0s", "0s", "4s")),
        }

    def edit(self):
        random = self._random
        name, what = random.choice(list(self.specs)), random.random()
        spec = self.specs[name]
        if self._deleted:
            name, self.specs[self.mortal], self._deleted = self.mortal, self._deleted, None
        elif "mode" in spec:
            del spec["mode"]
        elif what < 0.3 and self._has("modes") and name != "root":
            spec["mode"] = random.choice(("Observe", "Hold"))
        elif what < 0.4 and self._has("modes"):
            name, self._deleted = self.mortal, self.specs.pop(self.mortal)
        elif what < 0.5 and "flavors" in spec:
            random.choice(spec["flavors"])["max"] = self._flavor_max()
        elif what < 0.6 and "eviction" in spec:
            spec["eviction"] = self._eviction()
        elif what < 0.7 and "guaranteed" in spec:
            spec["guaranteed"] = self._part(0.1, 0.4, 0.9)
        elif what < 0.75 and name == "root":
            spec["gangs"] = random.choice(("Auto", "Declared"))
        else:
            spec["max"] = self._part(0.6, 1.1) if name == "root" else self._part(0.2, 0.9, 0.5)
        self._apply(name)

    def _apply(self, name):
        stored, spec = self._store.get("quotaqueues", name), copy.deepcopy(self.specs.get(name))
        if spec is None:
            self._store.delete("quotaqueues", stored)
        elif stored:
            stored["spec"] = spec
            stored["metadata"]["generation"] += 1
            self._store.put("quotaqueues", stored)
        else:
            self._store.create("quotaqueues", name, metadata={"generation": 1}, spec=spec)
        self._on_change(name, spec)
