"""The parts of the sandbox and the harness that need no control plane."""

import asyncio
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from e2e.harness.balancer import Balancer
from gatekeeper.kube.errors import ClusterError
from gatekeeper.sandbox import programs
from gatekeeper.sandbox.processes import LOOPBACK, free_port
from gatekeeper.sandbox.waiting import in_background

CHOOSE_AMONG = """
import sys
from gatekeeper.sandbox import processes
processes._PORTS = list(map(int, sys.argv[1:]))
print(processes.free_port())
"""


def test_a_port_that_is_promised_but_not_yet_in_use_is_given_to_no_other_process():
    promised = [str(free_port()) for _ in range(100)]
    spare = subprocess.check_output([sys.executable, "-c", CHOOSE_AMONG, *promised, "0"], text=True, timeout=60)
    # Of these, only port 0, which means any, can be bound.
    assert spare == "0\n"


async def test_a_fetch_happens_once_even_if_interrupted_or_concurrent(tmp_path, monkeypatch):
    fetches = []

    async def fetch(package, prefix, cache):
        fetches.append(package)
        prefix.mkdir()
        await asyncio.sleep(0)
        if len(fetches) == 1:
            raise ClusterError("cut short")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(programs, "_fetch", fetch)
    with pytest.raises(ClusterError, match="cut short"):
        await programs.program("helm")
    await asyncio.gather(*(programs.program("helm") for _ in range(3)))
    assert len(fetches) == 2


async def test_a_missing_extra_names_its_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(ClusterError, match=r"pip install 'quota-gatekeeper\[sandbox\]'"):
        await programs.program("helm")


async def test_the_balancer_uses_only_ready_replicas():
    async def echo(reader, writer):
        with closing(writer):
            writer.write(await reader.readline())

    async def ask():
        reader, writer = await asyncio.open_connection(LOOPBACK, balancer.port)
        with closing(writer):
            writer.write(b"hello\n")
            return await reader.read()

    def replica(port, ready, after=0):
        process = SimpleNamespace(running=True)
        return SimpleNamespace(webhook_port=port, process=process, ready=lambda: asyncio.sleep(after, ready))

    balancer = Balancer()
    async with await asyncio.start_server(echo, LOOPBACK, 0) as server, in_background(balancer.run()):
        unready, frozen = replica(None, False), replica(None, True, after=3600)
        balancer.replicas += [unready, frozen, replica(server.sockets[0].getsockname()[1], True)]
        assert [await ask() for _ in range(10)] == [b"hello\n"] * 10
