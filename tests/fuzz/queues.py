"""A seed's tree of queues, and the edits that an administrator makes to it. Each seed leaves some features out."""

import copy

from tests.fuzz.clock import MIDNIGHT, TIME_ZONE
from tests.fuzz.nodes import GPU, POOL, ZONE
from tests.fuzz.pods import DEVICES

TREES = (
    ("a", "b"),
    ("a", "b", "c"),
    ("a", "a.x", "a.y", "b", "c"),
    ("a", "a.x", "a.y", "b", "b.x", "b.y"),
    ("a", "a.x", "a.x.p", "a.x.q", "a.y", "b"),
)
FLAVORS = ("first", "second", "third")
#: Each feature, with the chance that a seed has it.
FEATURES = {
    **dict.fromkeys(("flavors", "gpus", "devices", "guarantees", "users", "history", "surge", "applications"), 0.5),
    **dict.fromkeys(("modes", "waitingJobs", "deadlines", "bypass"), 0.5),
    **dict.fromkeys(("by-hand", "slow-pods", "sold-out", "zones", "windows", "budgets", "run-limits", "unlent"), 0.3),
    "eviction": 0.6,
    # Only the root has a max, so the queues contend for it.
    "crowded": 0.3,
    # Fewer pods meet as many faults, and more of them are in gangs.
    "small": 0.5,
    # One short round with no faults, which is enough to catch most sabotages.
    "brief": 0,
}
#: A replica's clock may be this far ahead.
_EARLY = 0.3


class Queues:
    def __init__(self, clock, random, store, on_change, features):
        """The seed has `features` whatever it draws."""
        self._clock, self._random, self._store, self._on_change = clock, random, store, on_change
        self.features = {name for name, chance in FEATURES.items() if random.random() < chance} | set(features)
        self.evicts = "eviction" in self.features
        if self.evicts or "unlent" in self.features:
            self.features.add("guarantees")
        names = random.choice(TREES)
        self.leaves = [name for name in names if not any(other.startswith(f"{name}.") for other in names)]
        #: The only one that is ever deleted.
        self.mortal = self.leaves[-1] if "." not in self.leaves[-1] else self.leaves[0]
        self.flavors = FLAVORS[: random.choice((2, 3))] if "flavors" in self.features else ()
        #: Whether the flavors are only for pods that request a GPU.
        self.gpu_flavors = "gpus" in self.features and random.random() < 0.5
        scale = 3 if "small" in self.features else 1
        self._totals = {"cpu": random.randint(30, 90) // scale + 4 * (scale - 1)}
        self._totals |= {
            name: random.randint(8, 24) // min(scale, 2)
            for name, it in ((GPU, "gpus"), (DEVICES, "devices"))
            if self._has(it)
        }
        #: By queue, its windows: when each opens and closes, and the amounts that it replaces.
        self._windows = {name: self._draw_windows(name) for name in ("root", *names)}
        self.specs = {name: self._spec(name) for name in ("root", *names)}
        self._limits_runs = True
        self._deleted = None

    def _has(self, feature, chance=1):
        return feature in self.features and self._random.random() < chance

    def create(self):
        for name in self.flavors:
            spec = {"nodes": {"matchLabels": {POOL: name}}, "tolerations": [{"key": name, "operator": "Exists"}]}
            self._store.create("quotaflavors", name, spec=spec | ({"resources": [GPU]} if self.gpu_flavors else {}))
        for name in self.specs:
            self._apply(name)
            for edge in (edge for window in self._windows[name] for edge in window[:2]):
                self._clock.at(edge - _EARLY, self._report, name)

    def _draw_windows(self, name):
        windows = []
        while self._has("windows", 0.5):
            if self._random.random() < 0.5:
                opens = self._random.randint(5, 240)
                closes = opens + self._random.randint(2, 60)
            else:
                opens = 60 * self._random.randint(0, 3)
                closes = opens + 60 * self._random.randint(1, 2)
            if name != "root" and self._has("guarantees", 0.4):
                windows.append((opens, closes, {"guaranteed": self._part(0.1, 0.4)}))
            else:
                windows.append((opens, closes, {"max": self._part(0.4, 1.2)}))
        return windows[:3]

    def _written(self, opens, closes, amounts):
        """A window of whole minutes comes each day."""
        if opens % 60 or closes % 60:
            edges = (self._store.timestamp(it - self._clock.now + 0.5) for it in (opens, closes))
        else:
            edges = ("{:02}:{:02}".format(*divmod((it - MIDNIGHT) // 60 % 1440, 60)) for it in (opens, closes))
        return dict(zip(("from", "until"), edges, strict=True)) | amounts

    def _part(self, low, high, chance=1, resources=None):
        totals = ((name, self._totals[name]) for name in resources or self._totals if self._random.random() < chance)
        return {name: max(round(total * self._random.uniform(low, high)), 1) for name, total in totals}

    def _spec(self, name):
        random, is_root = self._random, name == "root"
        spec = {"max": dict(self._totals) if is_root else self._part(0.3, 0.9, 0.5 * ("crowded" not in self.features))}
        if is_root:
            spec |= {"namespaces": ["*"], "gangTimeout": f"{random.choice((8, 15))}s"}
            spec |= {
                "gangs": random.choice(("Auto", "Declared")),
                "backfillFor": random.choice(("5m", "5m", "10s", "0s")),
            }
            spec |= {"timeZone": TIME_ZONE, "budgetPeriod": "Day"}
            spec |= {"gangTopology": ZONE} if self._has("zones") else {}
        elif self._has("guarantees", 0.7):
            spec["guaranteed"] = self._part(0.1, 1 / (2 + name.count(".")), 0.9)
            spec |= {"unlent": self._part(0.03, 0.15, resources=["cpu"])} if self._has("unlent", 0.6) else {}
        if self.flavors and (is_root or (name in self.leaves and random.random() < 0.4)):
            listed = self.flavors if is_root else random.sample(self.flavors, random.choice((1, 2)))
            spec["flavors"] = [{"name": flavor, "max": self._flavor_max()} for flavor in listed]
            for entry in spec["flavors"] if not is_root and self._has("guarantees", 0.5) else ():
                entry["guaranteed"] = self._part(0.05, 0.2, 0.8, [GPU if self.gpu_flavors else "cpu"])
            spec["flavorChoice"] = random.choice(("First", "Any"))
        if self._has("users", 0.4):
            spec["userMax"] = self._part(0.3, 0.6, resources=["cpu"])
        if self._has("history", 0.5):
            spec |= {"usageHalfLife": "30s", "weight": random.randint(1, 3)}
        if self._has("surge", 0.8):
            spec["surge"] = self._part(0.05, 0.15)
        if self._has("applications", 0.4):
            spec["maxApplications"] = random.randint(10, 30) if is_root else random.randint(3, 10)
        if self._has("waitingJobs", 0.5):
            spec["waitingJobs"] = self._waiting_jobs()
        if self._has("budgets", 0.4):
            spec["budget"] = self._budget()
        if self.evicts and (is_root or random.random() < 0.2):
            spec["eviction"] = self._eviction()
        return spec

    def _waiting_jobs(self):
        return self._random.choice(("Auto", "Suspend", "Suspend", "Gate"))

    def _budget(self):
        """What all the CPUs use in some seconds."""
        seconds = self._random.uniform(2, 6 if "brief" in self.features else 90)
        return {"cpu": f"{round(self._totals['cpu'] * seconds / 3.6)}m"}

    def _flavor_max(self):
        return self._part(0.3, 0.7, 0.8, [GPU if self.gpu_flavors else "cpu"])

    def _eviction(self):
        return {
            "whenBorrowing": self._random.random() < 0.8,
            "whenOutranked": self._random.random() < 0.6,
            "whenUnstartedFor": self._random.choice(("", "6s")),
            "whenRunningFor": "8s" if self._has("run-limits", 0.7) else "",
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
        elif what < 0.8 and self._has("waitingJobs"):
            spec["waitingJobs"] = self._waiting_jobs()
        elif what < 0.85 and "budget" in spec:
            spec["budget"] = self._budget()
        else:
            spec["max"] = self._part(0.6, 1.1) if name == "root" else self._part(0.2, 0.9, 0.5)
        self._apply(name)

    def limit_runs(self, limits):
        """Under a run limit, a fixed set of workloads takes turns for good. So a rest has none."""
        self._limits_runs = limits
        for name, spec in self.specs.items():
            if spec.get("eviction", {}).get("whenRunningFor"):
                self._apply(name)

    def drop_calendar(self):
        for name, spec in self.specs.items():
            if any([spec.pop("budget", None), self._windows[name]]):
                self._windows[name] = []
                self._apply(name)

    def _in_force(self, name):
        spec = copy.deepcopy(self.specs.get(name))
        if spec and "eviction" in spec and not self._limits_runs:
            spec["eviction"]["whenRunningFor"] = ""
        return spec

    def _report(self, name):
        """Tell the recount a queue's settings, with the amounts of the first window that is open."""
        spec, now = self._in_force(name), self._clock.now + _EARLY + 1e-6
        opened = (amounts for opens, closes, amounts in self._windows[name] if opens <= now < closes)
        for field, amounts in next(opened, {}).items() if spec else ():
            spec[field], spec["window"] = spec.get(field, {}) | amounts, True
        self._on_change(name, spec)

    def _apply(self, name):
        stored, spec = self._store.get("quotaqueues", name), self._in_force(name)
        if spec and self._windows[name]:
            spec["windows"] = [self._written(*window) for window in self._windows[name]]
        if spec is None:
            self._store.delete("quotaqueues", stored)
        elif stored:
            stored["spec"] = spec
            stored["metadata"]["generation"] += 1
            self._store.put("quotaqueues", stored)
        else:
            self._store.create("quotaqueues", name, metadata={"generation": 1}, spec=spec)
        self._report(name)
