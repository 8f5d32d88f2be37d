"""What the core alone takes to choose victims among 50,000 released pods."""

import gc
import time

from gatekeeper.controller.leader import STEPS
from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import EvictionRules, GangSpec, Pod, QueueSpec
from gatekeeper.core.model.resources import Size

PODS, QUEUES, NOW = 50_000, 500, 1e9
EACH = PODS // QUEUES


class Lent:
    """A full root, whose pods all differ in size, beside a queue that holds none of its guarantee."""

    def __init__(self, age=3600, gang=0, spare=EACH, stuck=0):
        """Each borrower is `spare` pods above its guarantee.

        `stuck` pods are terminating in one gang, and as many more, the newest, are under spent disruption budgets.
        """
        self.engine, self.count = Engine(), 0
        own = {"cpu": (EACH - spare) * 1000}
        specs = [QueueSpec(f"root.q{n}", guaranteed=own) for n in range(QUEUES)]
        specs.append(QueueSpec("root", {"cpu": PODS * 1000}, eviction=EvictionRules(when_borrowing=True)))
        specs.append(QueueSpec("root.owed", guaranteed={"cpu": PODS * 1000}))
        self.engine.configure({spec.name: spec for spec in specs})
        self.engine.permit_eviction(True)
        for n in range(PODS):
            member = {"application": f"g{n // gang}", "gang": GangSpec(gang)} if gang else {}
            queue, is_protected = f"root.q{n // EACH}", stuck <= n < 2 * stuck
            if n < stuck:
                queue, member = "root.q0", {"application": "ending", "gang": GangSpec(stuck), "deleted_at": NOW + 30}
            self.add(queue, 1, gated=False, bound=True, admitted_at=NOW - age + is_protected, **member)
        for first in range(stuck, 2 * stuck, 10):
            self.engine.observe_budget("ns", f"b{first}", 0, [f"p{n + 1}" for n in range(first, first + 10)])
        self.engine.decide(NOW)
        # As the controller does once it has listed.
        gc.collect(), gc.freeze()

    def add(self, queue, cpu, gated=True, **fields):
        self.count += 1
        name, demand = f"p{self.count}", Size({"cpu": cpu * 1000, "memory": self.count})
        pod = Pod(uid=name, namespace="ns", name=name, queue=queue, demand=demand, created=NOW, gated=gated, **fields)
        self.engine.observe(pod, NOW)

    def ask(self, cpu, requests=1):
        """The victims, and the longest and the sum of the calls that choose and confirm them, in seconds of CPU."""
        for _ in range(requests):
            self.add("root.owed", cpu)
        calls = [timed(self.engine.decide, NOW, STEPS)]
        while self.engine.busy:
            calls.append(timed(self.engine.decide, NOW, STEPS))
        evictions = [eviction for each in self.engine.take_evictions() for eviction in each]
        calls += [timed(self.engine.confirm_eviction, eviction, NOW) for eviction in evictions]
        victims = sum(self.engine.is_evicting(pod.uid) for eviction in evictions for pod in eviction.pods)
        return victims, max(calls), sum(calls)


def timed(call, *arguments):
    started = time.process_time()
    call(*arguments)
    return time.process_time() - started


SCENARIOS = {
    "one victim": ({}, 1, 1),
    "a request that needs 1,000": ({}, 1000, 1),
    "1,000 requests that need one each": ({}, 1, 1000),
    "all in gangs of 10": ({"gang": 10}, 25, 1),
    "all too young": ({"age": 0}, 1, 1),
    "every gang too large for its queue to spare": ({"gang": 10, "spare": 5}, 1, 1),
    "5,000 ending in one gang and 5,000 under spent budgets": ({"stuck": 5000}, 5100, 1),
    "too few that may go": ({"spare": 1}, 1000, 1),
}


def rows():
    for name, (cluster, cpu, requests) in SCENARIOS.items():
        lent = Lent(**cluster)
        victims, longest, total = lent.ask(cpu, requests)
        found = f"{victims:,} victims, longest stall {longest * 1000:.0f} ms, {total * 1000:.0f} ms in all"
        if not victims:
            idle = sum(timed(lent.engine.decide, NOW + tick / 2, STEPS) for tick in range(100)) / 100
            found += f"; then {idle * 1e6:.0f} µs a tick"
        yield f"Choosing among 50,000 pods, {name}", found
        gc.unfreeze()
