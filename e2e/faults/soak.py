"""Runs the workload through a series of faults, under the observer: `python -m e2e.faults.soak`.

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

from e2e.faults.faults import MIX, PATIENCE, Faults, deal
from e2e.faults.observer import Ledger, Observer
from e2e.faults.proxy import Proxy
from e2e.faults.queues import SPECS, furnish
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


async def soak(sandbox, gatekeeper, *, seed, pods, faults, one_term=False, say=print):
    """Returns the figures. Raises AssertionError or ClusterError at the first broken promise."""
    cluster, namespace, started = sandbox.cluster, f"soak-{seed}", time.monotonic()
    mix = {name: share for name, share in MIX.items() if share >= _RARE or not one_term}
    ledger, hand, rests = Ledger(SPECS), deal(faults, Random(seed), mix), []
    prelude = shortened(events_kept_for=60) if one_term else ""
    #: For each replica, at each rest: the pods created so far, and its resident memory.
    memory = defaultdict(list)
    observer = Observer(ledger, sandbox.kubeconfig, namespace)
    workload = Workload(cluster.client, namespace, ledger, Random(f"jobs {seed}"))
    # An API server that has just started refuses everyone until it has read its roles.
    gatekeeper.tolerate("is forbidden: User")

    async def judge():
        while not ledger.violations:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        raise AssertionError("\n".join(ledger.violations[:10]))

    async def settled():
        """Nothing is owed in a state that is the API server's present one."""
        await workload.is_served()
        seen = {uid: pod["metadata"]["resourceVersion"] for uid, pod in observer.pods.items()}
        stored = [pod["metadata"] for pod in await cluster.list("Pod", namespace)]
        return seen == {each["uid"]: each["resourceVersion"] for each in stored}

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
        await furnish(cluster, namespace)
        proxy = await stack.enter_async_context(Proxy.open(sandbox))
        stack.push_async_callback(gatekeeper.stop)
        await gatekeeper.restart(server=proxy.url, prelude=prelude)
        await gatekeeper.start(server=proxy.url, prelude=prelude)
        await stack.enter_async_context(in_background(observer.run(), judge()))
        await observer.started.wait()
        await stack.enter_async_context(in_background(workload.run()))
        injector = Faults(sandbox, gatekeeper, proxy, workload, ledger, Random(f"faults {seed}"))
        for number, name in enumerate(hand, 1):
            due = pods * number // faults
            await until(lambda due=due: ledger.created >= due, f"{due} pods", 5 * PATIENCE)
            say(f"{time.monotonic() - started:5.0f} s {ledger.created:6} pods  {number:3} {name}")
            await getattr(injector, name)()
            if MIX[name] < _RARE or number % REST_EVERY == 0 or number == faults:
                await rest()
    assert not ledger.violations, ledger.violations[:10]
    assert not gatekeeper.faults(), gatekeeper.faults()[:3]
    longest = max(memory.values(), key=lambda samples: samples[-1][0] - samples[0][0])
    return {
        "seconds": round(time.monotonic() - started),
        "pods": ledger.created,
        "releases": ledger.releases,
        "faults": dict(Counter(hand)),
        "evictions": dict(ledger.evictions),
        "releases that filled a limit": {" ".join(limit): count for limit, count in sorted(ledger.filled.items())},
        "pods waiting at each rest at which nothing was saved up": rests,
        "most MiB of a replica": max(size for samples in memory.values() for _, size in samples),
        "pods created and MiB, for the replica that lived longest": longest,
    }


def _mebibytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 2**20


async def on_its_own_cluster(version, gating="Webhook", **size):
    balancer = Balancer()
    async with Sandbox.start(version, scheduler=False, controller_manager=False) as sandbox:
        helm = Command([await program("helm")], sandbox.kubeconfig, sandbox.directory)
        gatekeeper = Gatekeeper(sandbox.cluster, sandbox, balancer, helm, gating)
        async with in_background(balancer.run()):
            await gatekeeper.install()
            try:
                return await soak(sandbox, gatekeeper, **size)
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


if __name__ == "__main__":
    main()
