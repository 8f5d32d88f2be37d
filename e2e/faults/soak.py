"""Runs the workload through a series of faults, under the observer: `python -m e2e.faults.soak`.

Beside the pods that no scheduler takes, real Jobs run on simulated nodes, in queues that are edited meanwhile.
The seed fixes the faults, their order and the stream of jobs. How they interleave is up to the machine.
"""

import argparse
import asyncio
import os
import sys
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from pathlib import Path
from random import Random

import uvloop

from e2e.faults.faults import JOB_MIX, MIX, PATIENCE, Faults, deal
from e2e.faults.job_ledger import CHIPS, LINKS, JobLedger, left_behind
from e2e.faults.observer import Ledger, Observer
from e2e.faults.proxy import Proxy
from e2e.faults.queues import JOB_SPECS, SPECS, furnish
from e2e.faults.waves import Waves
from e2e.faults.workload import Workload
from e2e.harness.balancer import Balancer
from e2e.harness.commands import Command
from e2e.harness.product import Gatekeeper
from e2e.harness.timings import shortened
from gatekeeper.kube.errors import ClusterError
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.programs import KUBERNETES, program
from gatekeeper.sandbox.waiting import in_background, until

#: The workload rests after this many faults, and after each rare one, until nothing is owed.
REST_EVERY = 5
_RARE = 5


async def soak(sandbox, gatekeeper, *, seed, pods, faults, jobs, one_term=False, say=print):
    """Returns the figures. Raises AssertionError or ClusterError at the first broken promise."""
    cluster, namespace, started = sandbox.cluster, f"soak-{seed}", time.monotonic()
    mix = {name: share for name, share in (MIX | JOB_MIX if jobs else MIX).items() if share >= _RARE or not one_term}
    ledger, hand, rests = Ledger(SPECS), deal(faults, Random(seed), mix), []
    prelude = shortened(events_kept_for=60) if one_term else ""
    #: For each replica, at each rest: the pods created so far, and its resident memory.
    memory = defaultdict(list)
    observer = Observer(ledger, sandbox.kubeconfig, await cluster.path("Pod", None, namespace))
    workload = Workload(cluster.client, namespace, ledger, Random(f"jobs {seed}"), makes_jobs=not jobs)
    job_ledger, namespaces = JobLedger(JOB_SPECS), (namespace, f"{namespace}-jobs")
    # An API server that has just started refuses everyone until it has read its roles.
    gatekeeper.tolerate("is forbidden: User")

    async def judge():
        while not (violations := ledger.violations + job_ledger.violations):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        raise AssertionError("\n".join(violations[:10]))

    async def settled():
        """Nothing is owed in a state that is the API server's present one."""
        await workload.is_served()
        return observer.has_seen(await cluster.list("Pod", namespace)) and await workload.is_served()

    async def rest():
        async with workload.paused():
            await until(settled, "every gang to be whole and all that fits to be released", PATIENCE)
            if not ledger.is_saving():
                rests.append(sum(len(group.gated) for group in ledger.groups.values()))
            await workload.withdraw_hopeless()
        assert len(gatekeeper.replicas) == 2, f"a replica has died:\n{gatekeeper.tails()}"
        for replica in gatekeeper.replicas:
            memory[replica].append((ledger.created, _mebibytes(replica.process.pid)))

    async with AsyncExitStack() as stack:
        await furnish(cluster, namespaces, SPECS | JOB_SPECS if jobs else SPECS)
        proxy = await stack.enter_async_context(Proxy.open(sandbox))
        stack.push_async_callback(gatekeeper.stop)
        await gatekeeper.restart(server=proxy.url, prelude=prelude)
        await gatekeeper.start(server=proxy.url, prelude=prelude)
        await stack.enter_async_context(in_background(observer.run(), judge()))
        await observer.started.wait()
        await stack.enter_async_context(in_background(workload.run()))
        if jobs:
            waves = await _start_waves(stack, sandbox, namespaces[1], job_ledger, Random(f"waves {seed}"))
        injector = Faults(sandbox, gatekeeper, proxy, workload, ledger, Random(f"faults {seed}"))
        for number, name in enumerate(hand, 1):
            due = pods * number // faults
            await until(lambda due=due: ledger.created >= due, f"{due} pods", 5 * PATIENCE)
            say(f"{time.monotonic() - started:5.0f} s {ledger.created:6} pods  {number:3} {name}")
            await getattr(injector, name)()
            if mix[name] < _RARE or number % REST_EVERY == 0 or number == faults:
                await rest()
        if jobs:
            await stack.enter_async_context(workload.paused())
            await asyncio.gather(workload.end_all(), waves.finish())
            await until(lambda: _is_clean(cluster, namespaces), "nothing to be left behind", PATIENCE)
    assert not (violations := ledger.violations + job_ledger.violations), violations[:10]
    assert not gatekeeper.faults(), gatekeeper.faults()[:3]
    longest = max(memory.values(), key=lambda samples: samples[-1][0] - samples[0][0])
    return {
        "seconds": round(time.monotonic() - started),
        "pods": ledger.created,
        "releases": ledger.releases,
        "faults": dict(Counter(hand)),
        "evictions": dict(ledger.evictions),
        "Jobs": dict(job_ledger.counts),
        "releases that filled a limit": {" ".join(limit): count for limit, count in sorted(ledger.filled.items())},
        "pods waiting at each rest at which nothing was saved up": rests,
        "most MiB of a replica": max(size for samples in memory.values() for _, size in samples),
        "pods created and MiB, for the replica that lived longest": longest,
    }


async def _start_waves(stack, sandbox, namespace, ledger, random):
    """The nodes have room for any max, however the pods are spread."""
    for index in range(4):
        await sandbox.kubelets.add_node(f"node-{index}", allocatable={CHIPS: 8, LINKS: 8})
    paths = {kind: await sandbox.cluster.path(kind, None, namespace) for kind in ("Pod", "Job")}
    observers = {kind: Observer(ledger, sandbox.kubeconfig, path) for kind, path in paths.items()}
    for observer in observers.values():
        await stack.enter_async_context(in_background(observer.run()))
        await observer.started.wait()
    waves = Waves(sandbox.cluster, namespace, ledger, observers, random)
    await stack.enter_async_context(in_background(waves.run()))
    return waves


async def _is_clean(cluster, namespaces):
    kinds = ("Pod", "Job", "PodTemplate")
    objects = [obj for namespace in namespaces for kind in kinds for obj in await cluster.list(kind, namespace)]
    assert not (left := left_behind(objects, await cluster.list("QuotaQueue"))), left[:10]
    return True


def _mebibytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 2**20


async def on_its_own_cluster(version, gating="Webhook", jobs=True, **size):
    balancer = Balancer()
    async with Sandbox.start(version, scheduler=jobs, controller_manager=jobs) as sandbox:
        helm = Command([await program("helm")], sandbox.kubeconfig, sandbox.directory)
        gatekeeper = Gatekeeper(sandbox.cluster, sandbox, balancer, helm, gating)
        async with in_background(balancer.run()):
            await gatekeeper.install()
            try:
                return await soak(sandbox, gatekeeper, jobs=jobs, **size)
            except (AssertionError, ClusterError) as error:
                raise AssertionError(f"{gatekeeper.tails(10)}\n\nFAILED: {error}") from error


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--seed", type=int, default=1, help="of the faults and the jobs")
    parser.add_argument("--pods", type=int, default=20_000, help="at least this many are created")
    parser.add_argument("--faults", type=int, default=200, help="spread evenly over the pods")
    parser.add_argument("--version", default=KUBERNETES, help="of Kubernetes")
    parser.add_argument("--gating", choices=("Webhook", "Policy"), default="Webhook", help="what adds the gate")
    parser.add_argument(
        "--jobs",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="run the Job controller and the scheduler, with Jobs that are reclaimed and queues that are edited",
    )
    parser.add_argument(
        "--one-term",
        action="store_true",
        help="to measure memory: leave out the rare faults, which end a term, and remember events for a minute",
    )
    options = parser.parse_args()
    if min(options.pods, options.faults) < 1 or options.seed < 0:
        parser.error("--pods and --faults must be at least 1, and --seed at least 0")
    sys.stdout.reconfigure(line_buffering=True)
    try:
        figures = uvloop.run(on_its_own_cluster(**vars(options)))
    except (AssertionError, ClusterError) as error:
        sys.exit(str(error))
    for name, figure in figures.items():
        print(f"{name}: {figure}")
    print("PASSED: no release past a max, no gang left in part, no pod left gated that fits, no wrong victim")
    if options.jobs:
        print("PASSED: no Job failed or left suspended, nothing owed evicted, no eviction at rest, nothing left behind")


if __name__ == "__main__":
    main()
