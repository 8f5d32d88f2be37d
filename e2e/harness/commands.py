"""Command-line programs, run as a user would but with none of this user's configuration."""

import asyncio
import os
import shlex
import subprocess
import sys

from gatekeeper.sandbox.processes import LOOPBACK, free_port

_POST_RENDERER = """
import sys, yaml
from gatekeeper.sandbox.install import adapted
yaml.safe_dump_all([adapted(obj, int(sys.argv[1])) for obj in yaml.safe_load_all(sys.stdin) if obj], sys.stdout)
"""


class Command:
    def __init__(self, program, kubeconfig, home):
        self._program = program
        self._kubeconfig = kubeconfig
        self._home = home

    async def __call__(self, *arguments, stdin="", kubeconfig=None, env=None, check=True, timeout=60):
        """Returns a `CompletedProcess`, with text in `stdout` and `stderr`."""
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self._home),
            "KUBECONFIG": str(kubeconfig or self._kubeconfig),
            **(env or {}),
        }
        # In a thread, since the webhook's balancer and the kubelets need the loop meanwhile.
        done = await asyncio.to_thread(
            subprocess.run,
            [*self._program, *map(str, arguments)],
            input=stdin,
            env=environment,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not check or done.returncode == 0, f"{done.args} exited with {done.returncode}:\n{done.stderr}"
        return done


def post_renderer(directory, port):
    """A program for Helm's --post-renderer, which has the webhook called at a loopback port."""
    program = directory / "renderer"
    program.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, '-c', _POST_RENDERER, str(port)])}\n")
    program.chmod(0o755)
    return program


async def failed_start(cli, kubeconfig, **ports):
    """Runs the controller, and returns the one line that it must end with."""
    ports = {"webhook": free_port(), "metrics": free_port(), **ports}
    flags = [f"--{name}-address={LOOPBACK}:{port}" for name, port in ports.items()]
    done = await cli("run", "--kubeconfig", kubeconfig, *flags, check=False)
    assert (done.returncode, done.stdout) == (1, ""), done
    assert done.stderr.startswith("error: "), done.stderr
    assert done.stderr.count("\n") == 1, done.stderr
    return done.stderr
