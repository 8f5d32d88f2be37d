"""The floor: a bare client that watches pods and sends the product's PATCH, with no decision to make.

It releases one pod of its namespace for each that ends, and all of them on SIGUSR1. Given a port, it is
a whole gate with no policy: its webhook gates every pod, and it releases each at once.
"""

import asyncio
import signal
import sys
import time
from collections import OrderedDict
from pathlib import Path

import uvloop
from aiohttp import web

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.release import remove_gate
from gatekeeper.kube.watch import Watch
from gatekeeper.sandbox.processes import LOOPBACK
from gatekeeper.sources.pods import pods
from gatekeeper.webhook.certificates import Certificates
from gatekeeper.webhook.server import Webhook


class Floor:
    def __init__(self, namespace, at_once):
        self.at_once = at_once
        self.namespace, self.gated, self.due, self.listed = namespace, OrderedDict(), asyncio.Queue(), False

    def changed(self, pod):
        if pod.metadata.namespace != self.namespace:
            return
        if pods.is_gated(pod):
            self.gated[pod.metadata.uid] = pod.metadata
            self.release(self.at_once)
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


async def serve_webhook(client, port):
    certificates = Certificates(client, names.PRODUCT, names.WEBHOOK_CONFIGURATION, external=False)
    runner = web.AppRunner(Webhook(client, None, lambda *_: None, lambda: False).application(), access_log=None)
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, port, ssl_context=certificates.context).start()
    await certificates.run()


async def main(kubeconfig, namespace, concurrency, port=None):
    floor = Floor(namespace, at_once=port is not None)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, floor.release, sys.maxsize)
    async with Client.connect(Path(kubeconfig)) as client, asyncio.TaskGroup() as tasks:
        watch = Watch(client, "/api/v1/pods", wire.Pod, floor)
        tasks.create_task(watch.run())
        if port:
            tasks.create_task(serve_webhook(client, int(port)))
        for _ in range(int(concurrency)):
            tasks.create_task(floor.send(client))
        await watch.synced.wait()
        floor.listed = True
        print("ready", flush=True)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
