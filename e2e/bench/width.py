"""What the core alone takes when a level has many siblings or users, or a gang many shapes."""

import random
import statistics
import time
from collections import deque
from dataclasses import replace

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import GangSpec, Pod, QueueSpec
from gatekeeper.core.model.resources import Size

PODS, RUNNING = 20_000, 4000
ROUNDS, CYCLES = 15, 200
ONE_POD = Size({"cpu": 1000, "memory": 1000, "pods": 1000})
NOW = 1e9
AMPLE = {"cpu": 10 * RUNNING * 1000}


def amounts(pods):
    return {"cpu": pods * 1000, "memory": pods * 1000}


def siblings(count, guarantee=None, most=None):
    """A full root over that many leaves, which share a guarantee equally."""
    each = {resource: amount // count for resource, amount in (guarantee or {}).items()}
    leaves = [QueueSpec(f"root.q{n}", guaranteed=each) for n in range(count)]
    return [QueueSpec("root", amounts(RUNNING) | (most or {})), *leaves], lambda n: {"queue": f"root.q{n % count}"}


def users(count, full):
    """One leaf, in which either the queue's max binds or each user's."""
    most, each = (RUNNING, RUNNING) if full == "queue" else (PODS, RUNNING // count)
    leaf = QueueSpec("root.q", amounts(most), user_limits={"*": amounts(each)})
    return [leaf], lambda n: {"queue": "root.q", "user": f"u{n % count}"}


SCENARIOS = {
    "2,000 siblings against 20": lambda wide: siblings(2000 if wide else 20),
    "the same with guarantees": lambda wide: siblings(2000 if wide else 20, amounts(RUNNING)),
    "the same with guarantees only of what is plentiful": lambda wide: siblings(2000 if wide else 20, AMPLE, AMPLE),
    "1,000 users against 10, the queue full": lambda wide: users(1000 if wide else 10, "queue"),
    "the same with each user at their limit": lambda wide: users(1000 if wide else 10, "user"),
}


class Backlog:
    """Its pods have waited for ten minutes, so quota is being saved up."""

    def __init__(self, specs, whose, pace=0):
        """`pace` is the seconds from one pod's end to the next."""
        self.now, self.pace = NOW, pace
        self.engine, self.whose, self.running, self.random = Engine(), whose, deque(), random.Random(1)
        self.engine.configure({spec.name: spec for spec in specs})
        self.count = 0
        for _ in range(PODS):
            self.create(whose(self.count))
        self.release()

    def create(self, whose):
        self.count += 1
        name = f"p{self.count}"
        pod = Pod(uid=name, namespace="ns", name=name, demand=ONE_POD, created=NOW - 600, gated=True, **whose)
        self.engine.observe(pod, self.now)

    def release(self):
        pods = [pod for release in self.engine.decide(self.now) for pod in release.pods]
        for pod in pods:
            self.engine.observe(replace(pod, gated=False, admitted_at=self.now), self.now)
        self.running += pods
        return pods

    def one_round(self):
        """Seconds an event: a pod ends, the next is released and seen released, and one like that arrives."""
        started = time.process_time()
        for _ in range(CYCLES):
            self.now += self.pace
            self.running.rotate(-self.random.randrange(100))
            self.engine.forget(self.running.popleft().uid, self.now, succeeded=True)
            (pod,) = self.release()
            self.create({"queue": pod.queue, "user": pod.user})
            assert not self.release()
        return (time.process_time() - started) / (3 * CYCLES)


def lost_member(shapes=2000):
    """Seconds from a gang's loss of a member to the release of its replacement, with that many shapes waiting."""
    engine, gang = Engine(), GangSpec(size=2)
    engine.configure({"root.q": QueueSpec("root.q", {"cpu": 20_000})})
    terms = {"namespace": "ns", "queue": "root.q", "created": NOW - 600, "application": "g", "named": True}
    for n in range(2 + shapes):
        demand = Size({"cpu": 10_000, "memory": 1 + n})
        engine.observe(Pod(uid=f"p{n}", name=f"p{n}", demand=demand, gated=True, gang=gang, **terms), NOW)
    engine.decide(NOW)
    started = time.process_time()
    engine.forget("p0", NOW)
    assert len(engine.decide(NOW)) == 1
    return time.process_time() - started


def rows():
    for name, scenario in SCENARIOS.items():
        wide, narrow = Backlog(*scenario(True)), Backlog(*scenario(False))
        rounds = [(wide.one_round(), narrow.one_round()) for _ in range(ROUNDS)]
        cost, ratio = statistics.median(a for a, _ in rounds), statistics.median(a / b for a, b in rounds)
        yield f"One event, {name}", f"{cost * 1e6:.0f} µs, {ratio:.2f} times as much"
    yield "A gang of 2,000 waiting shapes loses a member", f"{lost_member() * 1000:.0f} ms in all"
