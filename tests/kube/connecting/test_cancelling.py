"""What the controller logs when it gives up a request, on the event loop that it really runs on."""

import asyncio
import json
import logging
import socket
import sys
import time
from pathlib import Path

import uvloop

from gatekeeper.controller import logs
from gatekeeper.kube.client import Client


async def cancel_a_request_in_each_turn(kubeconfig):
    """Each turn of the loop ends in a pause, as on a busy node, so the server has answered by the next."""
    loop = asyncio.get_running_loop()
    sender, always_readable = socket.socketpair()
    sender.send(b".")
    loop.add_reader(always_readable, loop.call_soon, time.sleep, 0.02)
    for turns in range(10):
        async with Client.connect(kubeconfig) as client:
            request = asyncio.create_task(client.request("GET", "/version"))
            for _ in range(turns):
                await asyncio.sleep(0)
            request.cancel()
            await asyncio.wait([request])
    loop.remove_reader(always_readable)


async def main(kubeconfig):
    await cancel_a_request_in_each_turn(kubeconfig)
    error = RuntimeError("a defect of ours")
    asyncio.get_running_loop().call_exception_handler({"message": "Fatal error on SSL protocol", "exception": error})
    logging.getLogger("gatekeeper").info("done")


async def test_a_cancelled_handshake_is_not_logged_but_other_errors_of_the_loop_are(site):
    root, kubeconfig = Path(__file__).parents[3], site.write(site.config())
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, kubeconfig, cwd=root, stderr=asyncio.subprocess.PIPE
    )
    _, log = await process.communicate()
    lines = [json.loads(line) for line in log.splitlines()]
    assert [line.get("traceback", line["message"]) for line in lines] == ["RuntimeError: a defect of ours", "done"]


if __name__ == "__main__":
    logs.configure("info")
    uvloop.run(main(Path(sys.argv[1])))
