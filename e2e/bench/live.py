"""The product against the floor, on the sandbox's whole control plane and under the shipped policies.

Only one of the two runs at a time, and they take turns, so that neither has the better hour.
"""

import asyncio
import json
import os
import signal
import statistics
import sys
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

import yaml

from e2e.harness.balancer import Balancer
from e2e.harness.commands import Command
from e2e.harness.pods import template
from e2e.harness.product import Gatekeeper
from e2e.harness.team import EVICTION
from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.kube.client import MERGE
from gatekeeper.kube.watch import Watch
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.install import install
from gatekeeper.sandbox.lease import vacate_lease
from gatekeeper.sandbox.processes import free_port
from gatekeeper.sandbox.programs import program
from gatekeeper.sandbox.replica import Replica, until_webhook_gates
from gatekeeper.sandbox.waiting import in_background, until
from gatekeeper.sources.pods import pods
from gatekeeper.sources.queues.quotaqueue import API_VERSION

BACKLOG = 2000
#: The floor's rate is the best that it reaches with any of these.
FLOOR_CONCURRENCY = (8, 16, 32)
SAMPLES = 200
#: The cluster in which `gatekeeper pods -n` is timed.
NAMESPACES, PODS_IN_EACH = 20, 1000


class Observer:
    """When each pod was first seen, and seen released, terminating and ended."""

    def __init__(self):
        self.released, self.ended, self.running = defaultdict(dict), {}, Counter()
        self.created, self.terminating = {}, defaultdict(dict)
        self.changes = asyncio.Event()

    def changed(self, pod):
        now, metadata = time.perf_counter(), pod.metadata
        self.created.setdefault((metadata.namespace, metadata.name), now)
        if metadata.deletion_timestamp:
            self.terminating[metadata.namespace].setdefault(metadata.name, now)
        if pods.has_ended(pod):
            self.ended.setdefault((metadata.namespace, metadata.name), now)
        elif not pod.spec.scheduling_gates:
            self.released[metadata.namespace].setdefault(metadata.name, now)
            self.running[metadata.namespace] += pod.status.phase == "Running"
        self.changes.set()

    def deleted(self, uid, last):
        pass

    def uids(self):
        return ()

    async def until_released(self, namespace, count):
        """The name of the last one, and when it was seen."""
        async with asyncio.timeout(600):
            while len(self.released[namespace]) < count:
                self.changes.clear()
                await self.changes.wait()
        return next(reversed(self.released[namespace].items()))


class Bench:
    """Each part has a namespace and a queue of the same name."""

    #: Whose writes are counted.
    USER = f"system:serviceaccount:{names.PRODUCT}:{names.PRODUCT}"

    def __init__(self, sandbox, port):
        self.sandbox, self.cluster, self.port, self.seen = sandbox, sandbox.cluster, port, Observer()

    @classmethod
    @asynccontextmanager
    async def start(cls):
        """On a sandbox of its own, so that it is not slowed by the pods of the one before."""
        async with Sandbox.start(audit=True) as sandbox:
            self = cls(sandbox, free_port())
            await self.install()
            await vacate_lease(self.cluster)
            async with in_background(Watch(sandbox.cluster.client, "/api/v1/pods", wire.Pod, self.seen).run()):
                yield self

    async def install(self):
        await install(self.cluster, self.port)

    @asynccontextmanager
    async def product(self, *flags):
        replica = await Replica.start(self.sandbox, *flags, webhook_port=self.port)
        await replica.until_leading(120)
        await until_webhook_gates(self.cluster)
        yield replica
        await replica.process.stop()

    @asynccontextmanager
    async def floor(self, namespace, *arguments):
        kubeconfig = await self.cluster.kubeconfig_for(names.PRODUCT, names.PRODUCT)
        command = [sys.executable, "-m", "e2e.bench.floor", str(kubeconfig), namespace, *map(str, arguments)]
        process = self.sandbox.processes.spawn("floor", command)
        await until(lambda: "ready" in process.log(), "the floor to list", 120)
        yield process
        await process.kill()

    async def limit(self, name, most):
        await self.queue(name, max={"pods": most, "cpu": 10**6, "memory": "1P"})

    async def queue(self, name, **spec):
        await self.cluster.apply(
            {"apiVersion": API_VERSION, "kind": "QuotaQueue", "metadata": {"name": name}, "spec": spec}
        )

    async def open(self, name, most):
        await self.cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        await until(lambda: self.cluster.get("ServiceAccount", "default", name), "the service account")
        await self.limit(name, most)

    def naming(self, queue):
        """The keywords of `template` that put a pod in the queue."""
        return {"queue": queue}

    async def fill(self, name, numbers, scheduler="none"):
        """By default no scheduler takes the pods, so that a release is the last write."""
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            **template(**self.naming(name), cpu="10m", memory="1Mi", spec={"schedulerName": scheduler}),
        }
        await each(
            numbers,
            lambda n: self.cluster.create(pod | {"metadata": pod["metadata"] | {"name": f"p{n}", "namespace": name}}),
        )

    async def finish(self, namespace, name):
        path = f"/api/v1/namespaces/{namespace}/pods/{name}/status"
        await self.cluster.client.request("PATCH", path, {"status": {"phase": "Succeeded"}}, content_type=MERGE)

    async def handovers(self, name, samples, go_on=lambda: True):
        """Milliseconds from each pod's end to the next one's release, in a queue of one."""
        times = []
        while len(times) < samples and go_on():
            count = max(len(self.seen.released[name]), 1)
            running, _ = await self.seen.until_released(name, count)
            await asyncio.sleep(0.03)
            await self.finish(name, running)
            _, released = await self.seen.until_released(name, count + 1)
            times.append((released - self.seen.ended[name, running]) * 1000)
        return times

    async def rate(self, name, trigger):
        await asyncio.sleep(3)
        started = time.perf_counter()
        await trigger()
        return BACKLOG / ((await self.seen.until_released(name, BACKLOG))[1] - started)

    async def lives(self, name, process):
        """The milliseconds of CPU that a process spends on a pod from its creation to its deletion."""
        await self.open(name, 10**6)
        await asyncio.sleep(1)
        before = cpu_seconds(process)
        await self.fill(name, range(BACKLOG), "default-scheduler")
        await until(lambda: self.seen.running[name] >= BACKLOG, "the pods to run", 300)
        await each(range(BACKLOG), lambda n: self.finish(name, f"p{n}"))
        await each(range(BACKLOG), lambda n: self.cluster.delete("Pod", f"p{n}", name))
        await asyncio.sleep(1)
        return (cpu_seconds(process) - before) / BACKLOG * 1000

    def writes(self):
        """Ours so far, by resource."""
        ours = f'"username":"{self.USER}"'
        with self.sandbox.audit_log.open() as log:
            return Counter(json.loads(line)["objectRef"]["resource"] for line in log if ours in line)

    # The measurements.

    async def a_pods_life(self):
        await self.sandbox.kubelets.add_node("node", cpu=1000, allocatable={"pods": 2 * BACKLOG})
        async with self.product() as replica:
            writes = self.writes()
            ours = await self.lives("life", replica.process)
            writes, memory = self.writes() - writes, await replica.metric("process_resident_memory_bytes")
        yield "Writes for a pod that need not wait", f"{writes.total() / BACKLOG:.3f}: {dict(writes)}"
        async with self.floor("bare-life", 8, self.port) as floor:
            await until_webhook_gates(self.cluster)
            bare = await self.lives("bare-life", floor)
        yield (
            "Controller CPU over a pod's life",
            f"{ours:.2f} ms, in {memory / 2**20:.0f} MiB; the floor's {bare:.2f} ms",
        )

        helm = Command([await program("helm")], self.cluster.kubeconfig, self.sandbox.directory)
        manifest = await Gatekeeper(self.cluster, self.sandbox, Balancer(), helm, "Policy").render()
        await install(self.cluster, self.port, manifest)
        await self.cluster.delete("MutatingWebhookConfiguration", names.WEBHOOK_CONFIGURATION)
        async with self.product("--gating=Policy") as replica:
            yield "The same under gating: Policy", f"{await self.lives('policy-life', replica.process):.2f} ms"

    async def backlogs(self):
        ours, floors = [], []
        for concurrency in FLOOR_CONCURRENCY:
            mine, bare = f"backlog-{concurrency}", f"floor-{concurrency}"
            async with self.product():
                for name in (mine, bare):
                    await self.open(name, 0)
                    await self.fill(name, range(BACKLOG))
            # Started afresh, as the floor is.
            async with self.product():
                ours.append(await self.rate(mine, lambda mine=mine: self.limit(mine, 10**6)))
            async with self.floor(bare, concurrency) as floor:

                async def trigger(floor=floor):
                    floor.send_signal(signal.SIGUSR1)

                floors.append(await self.rate(bare, trigger))
        rates = f"{max(ours):.0f} pods/s against {max(floors):.0f}: {max(ours) / max(floors):.2f}"
        yield f"Releasing a backlog of {BACKLOG:,}", f"{rates} (runs: {[*map(round, ours)]}, {[*map(round, floors)]})"

    async def latencies(self):
        ours, bare = [], []
        await self.open("line", 1)
        async with self.product():
            await self.fill("line", range(BACKLOG + 4 * SAMPLES))
        for _ in range(2):
            async with self.product():
                ours += await self.handovers("line", SAMPLES)
            async with self.floor("line", 8):
                bare += await self.handovers("line", SAMPLES)
        yield "From a pod's end to the next release", compared(ours, bare, "the floor's")

        async with self.product():
            await self.fill("line", range(BACKLOG + 4 * SAMPLES, 10 * BACKLOG + 6 * SAMPLES))
            await asyncio.sleep(5)
            yield (
                f"The same with {10 * BACKLOG:,} waiting",
                compared(await self.handovers("line", 2 * SAMPLES), ours, f"with {BACKLOG:,}"),
            )

            await asyncio.sleep(10)
            before = self.writes()
            await asyncio.sleep(20)
            rates = {resource: round(count / 20, 1) for resource, count in (self.writes() - before).items()}
            yield "Writes a second with a standing backlog", str(rates)

    async def small_queue(self):
        await self.open("large", 0)
        await self.open("small", 1)
        async with self.product():
            await self.fill("large", range(5 * BACKLOG))
            await self.fill("small", range(8 * SAMPLES))
            await asyncio.sleep(3)
            idle = await self.handovers("small", 2 * SAMPLES)
            await self.limit("large", 10**6)
            large, started = self.seen.released["large"], time.perf_counter()
            busy = await self.handovers("small", 5 * SAMPLES, lambda: len(large) < 5 * BACKLOG)
            rate = len(large) / (time.perf_counter() - started)
        yield f"A small queue while another releases {5 * BACKLOG:,}", compared(busy, idle, "when idle")
        yield "The large queue meanwhile", f"{rate:.0f} pods/s"

    async def evictions(self):
        """Each request needs four victims. Their kubelet is silent, so that they end when we say."""
        name, victims, first, last = "lent", 4, [], []
        await self.cluster.apply(*filter(None, yaml.safe_load_all(EVICTION.read_text())))
        await self.sandbox.kubelets.add_node("node", cpu=1000, allocatable={"pods": 2 * BACKLOG})
        await self.open(name, 0)
        await self.queue("root", max={"cpu": f"{10 * BACKLOG}m"})
        await self.queue(name, eviction={"whenBorrowing": True, "minRuntime": "0s"})
        await self.queue("owner", guaranteed={"cpu": "100%"})
        owed = template(queue="owner", cpu=f"{10 * victims}m", spec={"schedulerName": "none"})
        async with self.product():
            await self.fill(name, range(BACKLOG), "default-scheduler")
            await until(lambda: self.seen.running[name] >= BACKLOG, "the pods to run", 300)
            self.sandbox.kubelets.mark_dead("node")
            leaving = self.seen.terminating[name]
            for count in range(1, SAMPLES // 2 + 1):
                await asyncio.sleep(0.2)
                metadata = owed["metadata"] | {"name": f"p{count}", "namespace": "default"}
                await self.cluster.create(owed | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata})
                await until(lambda count=count: len(leaving) == victims * count, "the evictions")
                chosen = list(leaving)[-victims:]
                first.append(leaving[chosen[0]] - self.seen.created["default", f"p{count}"])
                for victim in chosen:
                    await self.finish(name, victim)
                _, released = await self.seen.until_released("default", count)
                last.append(released - self.seen.ended[name, chosen[-1]])
        for what, times in {
            "From a request to its first eviction": first,
            "From its last victim's end to its release": last,
        }.items():
            yield what, f"median {1000 * statistics.median(times):.1f} ms, longest {1000 * max(times):.1f} ms"

    async def one_namespace(self):
        cli = Command([sys.executable, "-m", "gatekeeper"], self.cluster.kubeconfig, self.sandbox.directory)
        times = []
        async with self.product():
            for name in (f"team-{number}" for number in range(NAMESPACES)):
                await self.open(name, PODS_IN_EACH // 5)
                await self.fill(name, range(PODS_IN_EACH))
            await self.seen.until_released(name, PODS_IN_EACH // 5)
            before = os.times()
            for _ in range(5):
                started = time.perf_counter()
                shown = (await cli("pods", "-n", name)).stdout
                times.append(time.perf_counter() - started)
                assert shown.count(f" {name} ") >= PODS_IN_EACH, shown
            cpu = (sum(os.times()[2:4]) - sum(before[2:4])) / len(times)
        yield (
            f"`gatekeeper pods -n` for {PODS_IN_EACH:,} pods among {NAMESPACES * PODS_IN_EACH:,}",
            f"median {statistics.median(times):.2f} s, longest {max(times):.2f} s; {cpu:.2f} s of its own CPU",
        )


async def each(items, action):
    remaining = iter(items)

    async def work():
        for item in remaining:
            await action(item)

    await asyncio.gather(*(work() for _ in range(8)))


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def compared(times, others, with_what):
    mine, theirs = ((statistics.median(each), statistics.quantiles(each, n=100)[98]) for each in (times, others))
    return (
        f"median {mine[0]:.1f} ms and 99th percentile {mine[1]:.1f} ms; {with_what} {theirs[0]:.1f} and "
        f"{theirs[1]:.1f}: {mine[0] / theirs[0]:.2f} and {mine[1] / theirs[1]:.2f} times"
    )


async def measure(report, part):
    async with Bench.start() as bench:
        async for row in getattr(bench, part)():
            report(*row)
