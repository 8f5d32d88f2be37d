"""The product under `waitingJobs: Suspend`, and Kueue, in turn, with the same Jobs and the real Job controller.

Each has a control plane of its own, and a queue with room for one Job. No scheduler takes the pods.
"""

import asyncio
import json
import statistics
from collections import Counter

from e2e.bench.kueue import AMPLE, HANDOVERS, Kueue, peak_mib, seconds_to_release
from e2e.bench.live import Bench, cpu_seconds, each
from e2e.harness.pods import template
from e2e.operators import kueue

SIZES = (500,)
PODS = 4
LINE = "line"
#: The cluster has settled once it has had no write for this many seconds. An event may come 2 s late, a status 5 s.
QUIET = 7
_POD = {"cpu": "10m", "memory": "1Mi", "spec": {"schedulerName": "none"}}


class OurJobs(Bench):
    async def queue(self, name, **spec):
        await super().queue(name, waitingJobs="Suspend", **spec)

    def job(self):
        """A Job's own metadata, and its template."""
        return {}, template(queue=LINE, **_POD)


class KueueJobs(Kueue):
    def job(self):
        return {"labels": {kueue.QUEUE: LINE}}, template(**_POD)


async def submit(bench, numbers):
    metadata, pod = bench.job()
    job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"parallelism": PODS, "completions": PODS, "template": pod}}
    await each(
        numbers, lambda n: bench.cluster.create(job | {"metadata": metadata | {"name": f"j{n}", "namespace": LINE}})
    )


def writes(bench):
    """Everybody's so far, by resource. Leases are renewed whatever happens, and a review stores nothing."""
    with bench.sandbox.audit_log.open() as log:
        resources = (json.loads(line)["objectRef"]["resource"] for line in log if line.endswith("\n"))
        return Counter(it for it in resources if it != "leases" and not it.endswith("reviews"))


async def settled_writes(bench):
    before = None
    async with asyncio.timeout(900):
        while before != (before := writes(bench)):  # noqa: ASYNC110
            await asyncio.sleep(QUIET)
    return before


async def handover(bench):
    """Milliseconds from the end of a Job's last pod until all of the next Job's pods are released."""
    seen = bench.seen
    # The Job controller gathers a Job's news for a second.
    await asyncio.sleep(1.5)
    released = list(seen.released[LINE])
    running = [name for name in released if (LINE, name) not in seen.ended]
    assert len(running) == PODS, f"the queue has room for one Job, but these pods are released: {running}"
    await each(running, lambda name: bench.finish(LINE, name))
    _, when = await seen.until_released(LINE, len(released) + PODS)
    return (when - max(seen.ended[LINE, name] for name in running)) * 1000


async def costs(bench, process, size):
    """By what is measured and its unit, and then the writes of queueing by resource. Less is better in each."""
    await bench.open(LINE, PODS)
    samples = min(HANDOVERS, size)
    await submit(bench, range(1 + samples))
    await bench.seen.until_released(LINE, PODS)
    before, cpu = await settled_writes(bench), cpu_seconds(process)
    await submit(bench, range(1 + samples, total := 1 + samples + size))
    queueing, cpu = await settled_writes(bench) - before, cpu_seconds(process) - cpu
    pods = len(await bench.cluster.list("Pod", LINE))

    handovers = [await handover(bench) for _ in range(samples)]
    before = await settled_writes(bench)
    backlog = await seconds_to_release(bench, LINE, total * PODS, bench.limit(LINE, AMPLE))
    starting = await settled_writes(bench) - before
    return {
        ("pods that exist while they wait", "pods"): pods,
        ("writes in the cluster to queue one", "writes"): queueing.total() / size,
        ("CPU to queue one", "ms"): cpu / size * 1000,
        ("from one's end to the release of the next one's pods, median", "ms"): statistics.median(handovers),
        ("releasing them all", "s"): backlog,
        ("writes in the cluster to start one", "writes"): starting.total() / size,
        ("peak memory", "MiB"): peak_mib(process),
    }, {resource: round(count / size, 2) for resource, count in queueing.most_common()}


async def compare(report, size):
    async with OurJobs.start() as bench, bench.product() as replica:
        ours, our_writes = await costs(bench, replica.process, size)
    async with KueueJobs.start() as bench, kueue.running(bench.sandbox, Kueue.NAMESPACE, "batch/job", False) as process:
        theirs, their_writes = await costs(bench, process, size)
    these = f"{size:,} Jobs of {PODS} pods"
    for (what, unit), mine in ours.items():
        its = theirs[what, unit]
        ratio = f", which is {its / mine:.1f} times that" if mine else ""
        report(f"{these}, {what}", f"{mine:.2f} {unit}; Kueue {its:.2f}{ratio}")
    report(f"{these}, what is written to queue one", f"{our_writes}; Kueue {their_writes}")
