"""Measures how long releases pause when the leader goes: `python -m e2e.faults.failover_time [--pods N]`."""

import argparse
import asyncio
import os
import signal
import time

from e2e.harness.balancer import Balancer
from e2e.harness.pods import is_gated, template
from e2e.harness.product import Gatekeeper
from gatekeeper import names
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.waiting import in_background

ROUNDS = 3
#: Of the pods that fill the cluster, every other one is released, and every fifth is in a gang of this size.
GANG = 10
_CREATORS = 16


async def pause(cluster, gatekeeper, number, name):
    """From the signal until a waiting pod has the quota of one that was deleted just after it."""
    leader, standby = await gatekeeper.leader(), await gatekeeper.start()
    await cluster.until(lambda: "standing by" in standby.process.log(), "the standby to list", 600)
    [running] = await cluster.list("Pod", "default")
    await create(cluster, name)
    started = time.monotonic()
    leader.process.send_signal(number)
    # Or the old leader could see the deletion, and release the pod itself.
    await cluster.until(lambda: not leader.process.running or "stopping" in leader.process.log(), "the leader to stop")
    await cluster.delete("Pod", running["metadata"]["name"], "default", grace=0)
    while is_gated(await cluster.get("Pod", name, "default")):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return time.monotonic() - started


async def create(cluster, name, queue="one", namespace="default", **fields):
    pod = {"apiVersion": "v1", "kind": "Pod", **template(queue=queue, **fields)}
    pod["metadata"] |= {"name": name, "namespace": namespace}
    await cluster.create(pod)


async def limit(cluster, name, pods):
    queue = {"apiVersion": f"{names.GROUP}/v1alpha1", "kind": "QuotaQueue", "metadata": {"name": name}}
    await cluster.apply(queue | {"spec": {"max": {"pods": pods}}})


async def fill(cluster, gatekeeper, count):
    async def create_some():
        for number in numbers:
            group = number // GANG
            gang = {} if group % 5 else {names.APPLICATION: f"gang{group}", names.GANG_SIZE: str(GANG)}
            await create(cluster, f"p{number}", "full", "full", annotations=gang)

    async def is_full():
        return await gatekeeper.metric("quota_gatekeeper_released_pods_total", queue="root.full") > count // 2 - GANG

    await cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "full"}})
    await cluster.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": "full"}}
    )
    await limit(cluster, "full", count // 2)
    numbers = iter(range(count))
    await asyncio.gather(*(create_some() for _ in range(_CREATORS)))
    await cluster.until(is_full, "the queue to fill", 600)


async def main(pods):
    balancer = Balancer()
    async with Sandbox.start(scheduler=False, controller_manager=False) as sandbox, in_background(balancer.run()):
        cluster, gatekeeper = sandbox.cluster, Gatekeeper(sandbox.cluster, sandbox, balancer)
        await gatekeeper.reset()
        await limit(cluster, "one", 1)
        await create(cluster, "first")
        if pods:
            await fill(cluster, gatekeeper, pods)
        for number in (signal.SIGTERM, signal.SIGKILL):
            pauses = [await pause(cluster, gatekeeper, number, f"p{number}-{index}") for index in range(ROUNDS)]
            print(number.name, *(f"{seconds:.2f} s" for seconds in pauses), f"load {os.getloadavg()[0]:.1f}", sep="  ")
        print("takeovers that listed the pods:", gatekeeper.log().count("listing the pods"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=20_000, help="how many pods fill the cluster")
    asyncio.run(main(parser.parse_args().pods))
