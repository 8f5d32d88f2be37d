"""The product and Kueue's integration for plain pods, in turn, with the same pods.

Each has a control plane of its own, so neither pays for the other's webhooks, policies or objects.
"""

import asyncio
import re
import statistics
import time
from pathlib import Path

from e2e.bench.live import Bench, cpu_seconds
from e2e.operators import kueue
from gatekeeper.sandbox.replica import until_webhook_gates

SIZES = (1000, 2000)
HANDOVERS = 20
AMPLE = 10**6
#: A process has caught up once it uses less than this much of a core.
IDLE = 0.05


class Kueue(Bench):
    NAMESPACE = "kueue-system"
    USER = f"system:serviceaccount:{NAMESPACE}:{kueue.SERVICE_ACCOUNT}"

    async def install(self):
        await self.cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.NAMESPACE}})

    async def limit(self, name, most):
        amounts = {"pods": most, "cpu": 10**6, "memory": "1P"}
        quotas = [{"name": resource, "nominalQuota": amount} for resource, amount in amounts.items()]
        group = {"coveredResources": list(amounts), "flavors": [{"name": "any", "resources": quotas}]}
        spec = {"namespaceSelector": {}, "resourceGroups": [group]}
        await self.cluster.apply(kueue.manifest("ClusterQueue", name, spec))

    async def open(self, name, most):
        await super().open(name, most)
        await self.cluster.apply(
            kueue.manifest("ResourceFlavor", "any", {}),
            kueue.manifest("LocalQueue", name, {"clusterQueue": name}, namespace=name),
        )
        await kueue.until_active(self.cluster, name)

    def naming(self, queue):
        return {"labels": {kueue.QUEUE: queue}}


def peak_mib(process):
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


async def until_idle(process):
    async with asyncio.timeout(600):
        while True:
            before = cpu_seconds(process)
            await asyncio.sleep(2)
            if cpu_seconds(process) - before < 2 * IDLE:
                return


async def seconds_to_release(bench, name, count, trigger):
    started = time.perf_counter()
    await trigger
    return (await bench.seen.until_released(name, count))[1] - started


async def costs(bench, process, size):
    """By what is measured and its unit. Less is better in each."""
    await bench.open("burst", AMPLE)
    await until_idle(process)
    writes, cpu = bench.writes(), cpu_seconds(process)
    burst = await seconds_to_release(bench, "burst", size, bench.fill("burst", range(size)))
    await until_idle(process)
    writes, cpu = bench.writes() - writes, cpu_seconds(process) - cpu

    await bench.open("line", 1)
    total = 1 + HANDOVERS + size
    await bench.fill("line", range(total))
    await until_idle(process)
    handovers = await bench.handovers("line", HANDOVERS)
    await until_idle(process)
    assert len(bench.seen.released["line"]) == total - size, "the queue of one did not hold its pods"
    backlog = await seconds_to_release(bench, "line", total, bench.limit("line", AMPLE))

    return {
        ("a burst, from the first creation to the last release", "s"): burst,
        ("releasing a backlog", "s"): backlog,
        ("from a pod's end to the next release, median", "ms"): statistics.median(handovers),
        ("writes for a pod of the burst", "writes"): writes.total() / size,
        ("CPU for a pod of the burst", "ms"): cpu / size * 1000,
        ("peak memory", "MiB"): peak_mib(process),
    }


async def bare_bursts(size):
    """The seconds that the burst takes through the floor, and with no gate at all."""
    async with Bench.start() as bench:
        await bench.open("floor", AMPLE)
        async with bench.floor("floor", 16, bench.port):
            await until_webhook_gates(bench.cluster)
            floor = await seconds_to_release(bench, "floor", size, bench.fill("floor", range(size)))
        await bench.open("ungated", AMPLE)
        bench.naming = lambda _: {}
        return floor, await seconds_to_release(bench, "ungated", size, bench.fill("ungated", range(size)))


async def compare(report, size):
    async with Bench.start() as bench, bench.product() as replica:
        ours = await costs(bench, replica.process, size)
    floor, ungated = await bare_bursts(size)
    async with Kueue.start() as bench, kueue.running(bench.sandbox, Kueue.NAMESPACE, "pod", tidy=False) as process:
        theirs = await costs(bench, process, size)
    for (what, unit), mine in ours.items():
        its = theirs[what, unit]
        report(f"{size:,} pods, {what}", f"{mine:.2f} {unit}; Kueue {its:.2f}, which is {its / mine:.1f} times that")
    report(f"{size:,} pods, the same burst", f"{floor:.2f} s through the floor, and {ungated:.2f} s with no gate")
