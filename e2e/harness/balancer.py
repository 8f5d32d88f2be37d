"""The webhook's Service: like kube-proxy, it sends each new connection to a replica that is ready."""

import asyncio
import random
import socket
from contextlib import closing, suppress

from gatekeeper.sandbox.processes import LOOPBACK


class Balancer:
    def __init__(self):
        self.replicas = []
        self._socket = socket.create_server((LOOPBACK, 0))
        self.port = self._socket.getsockname()[1]

    async def run(self):
        async with asyncio.TaskGroup() as connections:
            server = await asyncio.start_server(
                lambda reader, writer: connections.create_task(self._connect(reader, writer)),
                sock=self._socket,
            )
            with closing(server):
                await asyncio.Future()

    async def _connect(self, from_client, to_client):
        with closing(to_client), suppress(OSError):
            if replica := await self._pick():
                from_replica, to_replica = await asyncio.open_connection(LOOPBACK, replica.webhook_port)
                async with asyncio.TaskGroup() as directions:
                    directions.create_task(_pump(from_client, to_replica))
                    directions.create_task(_pump(from_replica, to_client))

    async def _pick(self):
        """The first replica to say that it is ready, so that a frozen one delays nobody."""

        async def if_ready(replica):
            return replica if await replica.ready() else None

        running = [replica for replica in self.replicas if replica.process.running]
        random.shuffle(running)
        async with asyncio.TaskGroup() as group:
            probes = [group.create_task(if_ready(replica)) for replica in running]
            for answer in asyncio.as_completed(probes):
                if chosen := await answer:
                    for probe in probes:
                        probe.cancel()
                    return chosen
        return None


async def _pump(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(2**16):
            # uvloop raises on a write to a connection that has closed.
            if writer.is_closing():
                break
            writer.write(data)
            await writer.drain()
