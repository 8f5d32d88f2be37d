"""The recount's own reading of the queues, and its own sums.

A key is a level, a scope and a resource. The scope is empty, a flavor, or a user.
"""

import math
from collections import defaultdict
from functools import cache

from tests.fuzz.nodes import GPU, NO_FLAVOR
from tests.fuzz.pods import DEVICES, SHARED_DEVICES

APPLICATIONS = "applications"
#: With no fault, a controller has seen and acted on all that is this old.
LAG = 2.0
#: Timestamps have whole seconds, and a replica's clock is a little off.
ROUNDING = 1.5
_DEFAULTS = dict.fromkeys(("whenBorrowing", "whenOutranked", "whenUnstartedFor", "whenRunningFor", "minRuntime"), "")


class Violation(AssertionError):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


@cache
def path(queue):
    """From the leaf up."""
    return (queue, *path(queue.rpartition(".")[0] or "root")) if queue != "root" else ("root",)


def below_both(queue, other):
    """The levels of a queue's path that lie below its common ancestor with another."""
    return [level for level in path(queue) if level not in path(other)]


def seconds(duration):
    return int(duration[:-1]) * {"s": 1, "m": 60}[duration[-1]] if duration else math.inf


class Rules:
    """The queues as they were for some time."""

    def __init__(self, specs, users, began=0.0):
        self.specs, self.began, self.until = specs, began, math.inf
        self.limits, self.guarantees, self.unlent = {}, {}, {}
        for level, spec in specs.items():
            scopes = {"": spec} | {entry["name"]: entry for entry in spec.get("flavors", ())}
            self.guarantees |= {
                (level, scope, name): n for scope, it in scopes.items() for name, n in it.get("guaranteed", {}).items()
            }
            if self.observes(level):
                continue
            if "unlent" in spec and all(it.get("mode") != "Observe" for it in self._on_path(level)):
                bounds = (spec["unlent"], spec["guaranteed"], {"cpu": math.inf} | spec["max"])
                self.unlent[level] = min(it.get("cpu", 0) for it in bounds)
            scopes = {"": spec["max"] | ({APPLICATIONS: spec["maxApplications"]} if "maxApplications" in spec else {})}
            scopes |= {entry["name"]: entry["max"] for entry in spec.get("flavors", ())}
            scopes |= dict.fromkeys(users, spec.get("userMax", {}))
            self.limits |= {(level, scope, name): n for scope, most in scopes.items() for name, n in most.items()}

    def _on_path(self, queue):
        return [self.specs[level] for level in path(queue) if level in self.specs]

    def nearest(self, queue, field, default=None):
        return next((spec[field] for spec in self._on_path(queue) if field in spec), default)

    def observes(self, queue):
        return self.nearest(queue, "mode") == "Observe"

    def holds(self, queue):
        return any(spec.get("mode") == "Hold" for spec in self._on_path(queue))

    def takes_pods(self, queue):
        return (queue in self.specs or self.observes(queue)) and not self.holds(queue)

    def eviction(self, queue):
        return self.nearest(queue, "eviction", _DEFAULTS)

    def is_owed(self, level, size, used):
        """Whether a level is guaranteed something that a unit uses, and is within each such guarantee with the unit."""
        keys = [key for key, _, _ in size if key[0] == level and key in self.guarantees]
        return bool(keys) and all(used[key] <= self.guarantees[key] for key in keys)

    def with_idle(self, used):
        """The sums once each level is charged what its descendants leave unused of their unlent CPUs."""
        used = used.copy() if self.unlent else used
        for level in sorted(self.unlent, key=len, reverse=True):
            idle = max(self.unlent[level] - used[level, "", "cpu"], 0)
            for above in path(level)[1:]:
                used[above, "", "cpu"] += idle
        return used

    def lacks(self, tally, charges, limits=None):
        """The keys in which there is no room for these charges."""
        grown, limits = tally.growth(charges), limits or self.limits
        tally.add(charges)
        totals = self.with_idle(tally.used)
        lacked = [key for key in grown if totals[key] > limits.get(key, math.inf)]
        tally.add(charges, -1)
        return lacked

    def budgets(self, queue):
        """In hours of CPU, by level, those that bind a queue."""
        levels = (it for it in path(queue) if "budget" in self.specs.get(it, {}) and not self.observes(it))
        return {level: int(self.specs[level]["budget"]["cpu"][:-1]) / 1000 for level in levels}

    def surge(self, key):
        return self.specs.get(key[0], {}).get("surge", {}).get(key[2], 0)

    def flavors(self, workload):
        """The root's list has them all, and always binds."""
        lists = (self.specs.get(level, {}).get("flavors") for level in path(workload.queue) if not self.observes(level))
        listed = [entry["name"] for entry in next(filter(None, lists), ())]
        return [name for name in listed if name in (workload.wish or listed)]


class Charges:
    """What a pod is charged: for each key, an amount, and what it has in common with others that are charged once."""

    def __init__(self, flavors, gpu_flavors):
        self.flavors, self._gpu_flavors = flavors, gpu_flavors

    def has_flavor(self, role):
        return bool(self.flavors) and (GPU in role.size or role.is_pinned or not self._gpu_flavors)

    def flavors_of(self, pod, anywhere=False):
        """Those on which it runs, or an autoscaler could buy for it. With `anywhere`, as if it had no node yet."""
        if not self.has_flavor(pod.role):
            return []
        if pod.node and not anywhere:
            return [] if pod.node.pool == NO_FLAVOR else [pod.node.pool]
        return pod.pools(self.flavors)

    def of_pod(self, pod, anywhere=False):
        return self.of(pod.workload, pod.role, self.flavors_of(pod, anywhere))

    def of(self, workload, role, flavors):
        own = [(resource, amount, None) for resource, amount in role.size.items()]
        if workload.shares_claim:
            own.append((DEVICES, SHARED_DEVICES, workload.namespace))
        scopes, levels = ("", workload.user, *(flavors if self.has_flavor(role) else ())), path(workload.queue)
        found = [((level, scope, name), n, common) for level in levels for scope in scopes for name, n, common in own]
        return found + [((level, "", APPLICATIONS), 1, workload.is_application and workload) for level in levels]


class Tally:
    def __init__(self, *charges):
        self.used, self._sharers = defaultdict(int), defaultdict(int)
        for each in charges:
            self.add(each)

    def add(self, charges, sign=1):
        used, sharers = self.used, self._sharers
        for key, amount, common in charges:
            if common:
                count = sharers[key, common] = sharers[key, common] + sign
                if count != (sign > 0):
                    continue
            used[key] += sign * amount

    def growth(self, charges):
        """What these would add, and the sums that they would then come to."""
        before = {key: self.used[key] for key, _, _ in charges}
        self.add(charges)
        grown = {key: (self.used[key] - was, self.used[key]) for key, was in before.items() if self.used[key] > was}
        self.add(charges, -1)
        return grown
