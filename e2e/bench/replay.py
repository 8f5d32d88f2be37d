"""The decoder and the core on a replayed stream. Each measurement has a process of its own."""

import asyncio
import json
import logging
import operator
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import uvloop

from e2e.bench.stream import Stream
from gatekeeper.controller.garbage import bound_collection_pauses, collect_regularly
from gatekeeper.controller.leader import STEPS, Term
from gatekeeper.controller.metrics import Metrics
from gatekeeper.controller.probes import Health
from gatekeeper.kube import wire
from gatekeeper.kube.listing import Listing
from gatekeeper.kube.watch import Watch
from gatekeeper.sandbox.waiting import in_background, until
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pods.pods import PODS
from gatekeeper.sources.queues.quotaqueue import PATH
from gatekeeper.sources.sync.mirror import Mirror
from gatekeeper.sources.yunikorn.source import YuniKorn

LARGE, SMALL = 150_000, 15_000
GANG = 5000
ROUNDS, CYCLES = 15, 200
SCENARIOS = {
    "full leaves": {},
    "full root": {"full": "root"},
    "distinct shapes, full leaves": {"shapes": 1},
    "distinct shapes, full root": {"shapes": 1, "full": "root"},
    "distinct shapes, one leaf": {"shapes": 1, "crowded": True},
}
BACKLOGS = {"spread over the leaves": {}, "in one leaf": {"crowded": True}, "in one Job": {"one_job": True}}
FLAVORS = {"cpu": "one resource a flavor", "both": "two resources a flavor", "all": "two, and over all flavors"}
FIRST_RELEASE = "a9d9fa2"
FEATURES = {"no feature": {}, "flavors": {"flavors": "all"}, "every feature": {"flavors": "all", "everything": True}}


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def stream_of(size, options):
    stream = Stream(size, **{key: value for key, value in options.items() if key != "everything"})
    if options.get("everything"):
        stream.add_every_feature()
    return stream


async def loaded(stream):
    source = YuniKorn(time.time, "yunikorn") if stream.yunikorn else QuotaQueues(time.time)
    source.permit_eviction(True)
    await Mirror(stream, source).load()
    source.flush()
    assert source.engine.decide(time.time()) == [], "the quota should be full"
    return source


async def cold_start(size, options=None):
    stream = Stream(size, **options or {})
    before, started = resident(), time.process_time()
    source = await loaded(stream)
    cpu = time.process_time() - started - stream.own_cpu
    return {"cpu": cpu, "bytes": (resident() - before) / size, "kept": len(source.uids())}


async def decoding_alone(size, options):
    stream = Stream(size, **options)
    started = time.process_time()
    async for _ in Listing(stream, PODS, wire.Pod):
        pass
    return time.process_time() - started - stream.own_cpu


async def event_cost(size, options, calendars=False):
    """For each line of standard input, prints the seconds that an event took over one more round."""
    stream = stream_of(size, options | ({"shapes": size // 15} if "shapes" in options else {}))
    if calendars:
        stream.add_calendars(time.time() + 3600)
    source = await loaded(stream)
    for _ in sys.stdin:
        print(cycles(stream, source), flush=True)


def cycles(stream, source):
    """A pod ends, what fits is released and seen released, and as many new pods arrive."""
    deliver, spent, events = Watch(stream, PODS, wire.Pod, source).deliver, 0.0, 0
    for _ in range(CYCLES):
        stream.running.rotate(-stream.random.randrange(100))
        bodies = [stream.pod(stream.running.popleft(), "Succeeded")]
        for body in bodies:
            line, started = stream.event(body), time.process_time()
            deliver(line)
            releases = source.engine.decide(time.time())
            spent, events = spent + time.process_time() - started, events + 1
            for uid, flavors in ((pod.uid, release.flavors) for release in releases for pod in release.pods):
                stream.released[number := int(uid[-12:])] = flavors[uid][0].name if flavors else None
                stream.running.append(number)
                bodies += [stream.pod(number), stream.pod(stream.next_id)]
                stream.next_id += 1
    assert events > 1.2 * CYCLES, "the backlog should keep flowing"
    return spent / events


async def stalls(options):
    """The whole leader, with its slow lane. A stall is the CPU that the loop spent between two turns of a timer."""
    stream = stream_of(LARGE, options)
    stream.queues["gang"] = {}
    stream.queues["root"] = stream.queues["root"] | {"max": {"cpu": 10 * LARGE}}
    source, metrics, longest, phase = QuotaQueues(time.time), Metrics([], lambda: None), {}, "cold start"
    lease = SimpleNamespace(identity="bench", hold=asyncio.Event().wait, permits_write=lambda seconds: True)
    lease.covers, lease.last_renewed = lease.permits_write, 0.0
    lease.acquire = lambda on_wait: asyncio.sleep(0)

    async def tick():
        while True:
            before = time.thread_time() - stream.own_cpu, time.monotonic()
            await asyncio.sleep(0.001)
            # A scrape runs in a thread, and costs the loop not CPU but its turn at the interpreter.
            stall = (
                time.monotonic() - before[1] if phase == "scrape" else time.thread_time() - stream.own_cpu - before[0]
            )
            longest[phase] = max(longest.get(phase, 0), stall * 1000)

    async def settled(predicate):
        await until(lambda: predicate() and not source.engine.busy, phase, 300)
        await asyncio.sleep(2)

    root = source.engine.tree.root
    term = Term(stream, lease, source, Health(), metrics).run(asyncio.Event())
    async with in_background(tick(), collect_regularly(), term):
        await settled(lambda: metrics.term)
        phase, used = "relist", stream.own_cpu
        stream.expire_watch()
        await until(lambda: stream.own_cpu > used, "the relist")
        while used != (used := stream.own_cpu):  # noqa: ASYNC110
            await asyncio.sleep(1)

        stream.gang = range(LARGE, LARGE + GANG)
        for first in range(0, GANG, 50):
            stream.send(PODS, map(stream.pod, stream.gang[first : first + 50]))
            phase = f"a gang of {GANG:,} shapes"
            await asyncio.sleep(0)
        await settled(lambda: source.engine.ledger.of(root).admitted == LARGE // 3 + GANG)

        for resource_name, what in (("cpu", "the root's max changes"), ("pods", "the root limits a new resource")):
            phase = what
            stream.queues["root"]["max"][resource_name] = 11 * LARGE
            stream.send(PATH, [stream.queue("root")])
            await settled(lambda before=root.generation: root.generation > before)
        phase = "scrape"
        await metrics.render()
        await asyncio.sleep(0.1)
    return {"stalls": longest, "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


async def windows_open():
    """The milliseconds of CPU in each step that the leader's loop would take, once every queue's window has opened."""
    stream, now = Stream(LARGE), time.time()
    stream.add_calendars(now + 120)
    source, steps = QuotaQueues(lambda: now), []
    await Mirror(stream, source).load()
    source.flush()
    source.engine.decide(now)
    now, behind = now + 120, True
    while behind or source.engine.busy:
        started = time.process_time()
        if not (behind := source.catch_up()):
            source.engine.decide(now, STEPS)
        steps.append((time.process_time() - started) * 1000)
    assert all(queue.spec.window for queue in source.engine.tree.queues.values()), "every window should be open"
    return steps


def start(function, *arguments, cwd=None):
    command = [sys.executable, "-m", __spec__.name, function.__name__, json.dumps(arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=cwd)


def apart(function, *arguments):
    return json.loads(start(function, *arguments).communicate()[0])


def event_costs(against, *measured, release=None):
    """Each one's median cost and ratio. They take turns, since the machine's speed drifts by more than they differ.

    `release` is a directory with an earlier release, whose own replay then runs `against`.
    """

    def one_round(process):
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    with ExitStack() as stack:
        processes = [stack.enter_context(start(event_cost, *against, cwd=release))]
        processes += [stack.enter_context(start(event_cost, *each)) for each in measured]
        others, *columns = zip(*([one_round(process) for process in processes] for _ in range(ROUNDS)), strict=True)
        for process in processes:
            process.communicate()
    return [(statistics.median(costs), statistics.median(map(operator.truediv, costs, others))) for costs in columns]


def rows():
    for queues, options in (("QuotaQueues", {}), ("YuniKorn", {"yunikorn": True})):
        large, small = (apart(cold_start, size, options) for size in (LARGE, SMALL))
        yield f"Memory a pod, {queues}", f"{large['bytes'] / 1024:.2f} KiB"
        yield f"Cold start, {queues}", f"{large['cpu']:.1f} s of CPU, and {small['cpu']:.2f} s at a tenth of the size"
        alone = apart(decoding_alone, LARGE, options)
        yield (
            f"Decoding that list alone, {queues}",
            f"{alone:.1f} s; the start is {large['cpu'] / alone:.1f} times that",
        )
    yield "Pods of no queue kept", f"{apart(cold_start, LARGE, {'ours': False})['kept']} of {LARGE:,}"
    for scenario, options in SCENARIOS.items():
        ((cost, ratio),) = event_costs((SMALL, options), (LARGE, options))
        yield f"One event, {scenario}", f"{cost * 1e6:.0f} µs, {ratio:.2f} times its cost at a tenth of the size"
    for where, options in BACKLOGS.items():
        yield from leader_rows(where, options)


def flavor_rows():
    for full in ("leaves", "root"):
        found = event_costs(*((LARGE, {"full": full, "flavors": flavors}) for flavors in (None, *FLAVORS)))
        for words, (cost, ratio) in zip(FLAVORS.values(), found, strict=True):
            yield (
                f"One event, {full} full in {words}",
                f"{cost * 1e6:.0f} µs, {ratio:.2f} times its cost with no flavors",
            )
    yield from leader_rows("with flavors", {"flavors": "all"})


def feature_rows():
    """What the features cost: those not in use against the first release, which had none, and then those in use."""
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=Path(__file__).parents[2])
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        for scenario in ("full leaves", "full root"):
            options = [SCENARIOS[scenario] | more for more in FEATURES.values()]
            found = event_costs((LARGE, scenario), *((LARGE, each) for each in options), release=release)
            for words, (cost, ratio) in zip(FEATURES, found, strict=True):
                yield f"One event, {scenario}, {words}", f"{cost * 1e6:.0f} µs, {ratio:.2f} times the first release's"
    yield from leader_rows("with every feature", FEATURES["every feature"])


def time_rows():
    for full in ("leaves", "root"):
        ((cost, ratio),) = event_costs((LARGE, {"full": full}), (LARGE, {"full": full}, True))
        what = f"One event, {full} full, with a budget and a window on every queue"
        yield what, f"{cost * 1e6:.0f} µs, {ratio:.2f} times its cost with none"
    steps = apart(windows_open)
    yield "Longest stall when every queue's window opens", f"{max(steps):.0f} ms, of {sum(steps):.0f} ms in all"


def leader_rows(where, options):
    found = apart(stalls, options)
    yield f"Peak memory of the leader, {where}", f"{found['peak']:.0f} MiB"
    yield f"Longest stalls, {where}", "; ".join(f"{phase} {ms:.0f} ms" for phase, ms in found["stalls"].items())


if __name__ == "__main__":
    logging.disable()
    bound_collection_pauses()
    print(json.dumps(uvloop.run(globals()[sys.argv[1]](*json.loads(sys.argv[2])))))
