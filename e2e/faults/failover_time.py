"""Measures how long releases pause when the leader goes: `python -m e2e.faults.failover_time`."""

import asyncio
import signal
import time

from e2e.harness.balancer import Balancer
from e2e.harness.pods import is_gated, template
from e2e.harness.product import Gatekeeper
from gatekeeper import names
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.waiting import in_background

ROUNDS = 3


async def pause(cluster, gatekeeper, number, name):
    """From the signal until a waiting pod has the quota of one that was deleted just after it."""
    leader = await gatekeeper.leader()
    await gatekeeper.start()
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


async def create(cluster, name):
    pod = {"apiVersion": "v1", "kind": "Pod", **template(queue="one")}
    pod["metadata"]["name"] = name
    await cluster.create(pod)


async def main():
    balancer = Balancer()
    async with Sandbox.start(scheduler=False, controller_manager=False) as sandbox, in_background(balancer.run()):
        cluster, gatekeeper = sandbox.cluster, Gatekeeper(sandbox.cluster, sandbox, balancer)
        await gatekeeper.reset()
        queue = {"apiVersion": f"{names.GROUP}/v1alpha1", "kind": "QuotaQueue", "metadata": {"name": "one"}}
        await cluster.apply(queue | {"spec": {"max": {"pods": 1}}})
        await create(cluster, "first")
        for number in (signal.SIGTERM, signal.SIGKILL):
            pauses = [await pause(cluster, gatekeeper, number, f"p{number}-{index}") for index in range(ROUNDS)]
            print(number.name, *(f"{seconds:.1f} s" for seconds in pauses), sep="  ")


if __name__ == "__main__":
    asyncio.run(main())
