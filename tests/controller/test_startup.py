"""A start that reaches no cluster ends in one line that names the remedy. The other failures are in e2e/."""

import os
import socket
import sys
from functools import partial

import pytest

from e2e.harness.commands import Command, failed_start
from gatekeeper.sandbox.kubeconfig import write_kubeconfig
from gatekeeper.sandbox.processes import LOOPBACK


@pytest.fixture
def failure(tmp_path):
    return partial(failed_start, Command([sys.executable, "-m", "gatekeeper"], os.devnull, tmp_path))


async def test_a_missing_kubeconfig_is_named(failure, tmp_path):
    assert f"no kubeconfig at {tmp_path / 'absent'}: pass --kubeconfig" in await failure(tmp_path / "absent")


@pytest.mark.parametrize("text", ["", "clusters: [\n", "- a list\n", "current-context: gone\ncontexts: []\n"])
async def test_a_malformed_kubeconfig_is_named(failure, tmp_path, text):
    (file := tmp_path / "config").write_text(text)
    line = await failure(file)
    assert f"cannot use the kubeconfig {file}" in line
    assert "check --kubeconfig" in line


async def test_an_unreachable_cluster_is_named(failure, tmp_path):
    with socket.socket() as deaf:
        deaf.bind((LOOPBACK, 0))
        server = f"https://{LOOPBACK}:{deaf.getsockname()[1]}"
        line = await failure(write_kubeconfig(tmp_path / "config", {"server": server}, "token"))
    assert f"no answer from {server}" in line
    assert "check that the cluster is up" in line
