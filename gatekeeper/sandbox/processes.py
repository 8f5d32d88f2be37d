"""Child processes and a private directory, none of which outlives this process."""

import random
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from gatekeeper import names
from gatekeeper.kube.errors import ClusterError
from gatekeeper.sandbox.waiting import until

LOOPBACK = "127.0.0.1"

# Below the range that outgoing connections draw from, so that a port is still free when its
# server gets to it, and again after a restart.
_PORTS = range(15000, 30000)

# `read` returns when we write a line or when we die, however that happens. So no signal handler
# is needed, and SIGKILL is covered too.
_JANITOR = 'read _; kill -s KILL -- "-$1"; rm -rf -- "$2"'


def free_port() -> int:
    """A TCP port that no sandbox, in this process or another, is given again while we live."""
    while True:
        port = random.SystemRandom().choice(_PORTS)
        with socket.socket(type=socket.SOCK_DGRAM) as promise, suppress(OSError):
            # The UDP port of that number is the lock, which leaves the TCP port free for its server.
            promise.bind((LOOPBACK, port))
            socket.create_server((LOOPBACK, port)).close()
            promise.detach()
            return port


class Process:
    """A child process whose output goes to a file."""

    def __init__(self, name: str, child: subprocess.Popen[bytes], log_file: Path) -> None:
        self.name = name
        self.pid = child.pid
        self.log_file = log_file
        self._child = child

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def tail(self, lines: int = 15) -> str:
        return "\n".join(self.log().splitlines()[-lines:])

    def check(self) -> None:
        """Raise ClusterError, with the end of the log, if the process has exited."""
        if not self.running:
            status = self._child.returncode
            raise ClusterError(f"{self.name} exited with status {status}. Its log ends:\n{self.tail()}")

    def send_signal(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    async def wait(self, timeout: float = 30) -> int:
        """Wait for the process to exit, and return its status."""
        await until(lambda: not self.running, f"{self.name} to exit", timeout)
        return self._child.returncode

    async def stop(self) -> int:
        self.send_signal(signal.SIGTERM)
        return await self.wait()

    async def kill(self) -> int:
        self.send_signal(signal.SIGKILL)
        return await self.wait()


class Processes:
    """Spawns child processes, and owns them and their private directory.

    The children share a process group that is not ours: Ctrl-C reaches only us, and one signal
    from the janitor ends them all.
    """

    def __init__(self, directory: Path, group: int) -> None:
        self.directory = directory
        self._group = group
        self._children: list[subprocess.Popen[bytes]] = []

    @classmethod
    @contextmanager
    def open(cls) -> Iterator[Self]:
        # An idle `cat` founds the group, so that its number is known before any child starts.
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0) as founder:
            self = cls(Path(tempfile.mkdtemp(prefix=f"{names.PRODUCT}-")), founder.pid)
            janitor = subprocess.Popen(
                ["sh", "-c", _JANITOR, "janitor", str(founder.pid), self.directory],
                stdin=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            try:
                yield self
            finally:
                # Nothing here awaits, so a cancellation cannot cut it short.
                for child in self._children:
                    child.kill()
                    child.wait()
                janitor.communicate(b"\n")

    def spawn(self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> Process:
        log_file = self.directory / f"{name}.{len(self._children)}.log"
        try:
            with log_file.open("wb") as log:
                child = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=env,
                    process_group=self._group,
                )
        except OSError as error:
            raise ClusterError(
                f"cannot start {name} ({error}): delete {names.PRODUCT} from your cache to fetch it again"
            ) from error
        self._children.append(child)
        return Process(name, child, log_file)
