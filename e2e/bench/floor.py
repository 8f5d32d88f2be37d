"""The floor: a bare client that watches pods and sends the product's PATCH, with no decision to make.

It releases one pod of its namespace for each that ends, and all of them on SIGUSR1.
"""

import asyncio
import signal
import sys
import time
from collections import OrderedDict
from pathlib import Path

import uvloop

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.release import remove_gate
from gatekeeper.kube.watch import Watch
from gatekeeper.queues import pods


class Floor:
    def __init__(self, namespace):
        self.namespace, self.gated, self.due, self.listed = namespace, OrderedDict(), asyncio.Queue(), False

    def changed(self, pod):
        if pod.metadata.namespace != self.namespace:
            return
        if pods.is_gated(pod):
            self.gated[pod.metadata.uid] = pod.metadata
        elif pods.has_ended(pod) and self.listed:
            self.release(1)

    def deleted(self, uid, last):
        pass

    def uids(self):
        return ()

    def release(self, count):
        for _ in range(min(count, len(self.gated))):
            self.due.put_nowait(self.gated.popitem(last=False)[1])

    async def send(self, client):
        while True:
            pod = await self.due.get()
            annotations = {names.QUEUE: pod.annotations[names.QUEUE], names.ADMITTED_AT: pods.timestamp(time.time())}
            await remove_gate(client, pod.namespace, pod.name, pod.uid, annotations)


async def main(kubeconfig, namespace, concurrency):
    floor = Floor(namespace)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, floor.release, sys.maxsize)
    async with Client.connect(Path(kubeconfig)) as client, asyncio.TaskGroup() as tasks:
        watch = Watch(client, "/api/v1/pods", wire.Pod, floor)
        tasks.create_task(watch.run())
        for _ in range(int(concurrency)):
            tasks.create_task(floor.send(client))
        await watch.synced.wait()
        floor.listed = True
        print("ready", flush=True)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
