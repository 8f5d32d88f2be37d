"""Each command's help and its answer to wrong usage, which depend on the release of typer."""

import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from gatekeeper.cli.main import app

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_every_flag_with_no_stray_markup(name):
    result = CliRunner().invoke(app, [name, "-h"])
    flags = [flag for parameter in COMMANDS[name].params for flag in parameter.opts if flag.startswith("-")]
    assert (result.exit_code, [flag for flag in flags if flag not in result.stdout]) == (0, [])
    assert "\\[" not in result.stdout


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("why", "Missing argument"),
        ("simulate", "Missing argument"),
        ("import", "Missing argument"),
        ("import - --mode Hold", "'Hold' is not one of"),
        ("release", "name one pod"),
        ("queues -o xml", "'xml' is not one of"),
        ("run --shutdown-delay -1", "Invalid value for '--shutdown-delay'"),
        ("run --metrics-address nowhere", "HOST:PORT"),
        ("relaese", "No such command"),
    ],
)
def test_wrong_usage_exits_with_2(line, complaint):
    result = CliRunner().invoke(app, line.split())
    assert (result.exit_code, complaint in result.stderr) == (2, True), result.output


@pytest.mark.parametrize(
    "line",
    ["queues", "pods -A", "why pod -o json", "release --all", "uninstall", "run --ignore-gate a --log-level debug"],
)
def test_a_command_loads_what_it_needs_and_gets_as_far_as_the_kubeconfig(line, tmp_path):
    command = [sys.executable, "-m", "gatekeeper", *line.split(), "--kubeconfig", tmp_path / "absent"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.partition(" at ")[0]) == (1, "error: no kubeconfig")
