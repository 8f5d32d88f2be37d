"""The package as the image has it, with no sandbox."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
IMPORT_ALL = """
import importlib, pkgutil, gatekeeper
for module in pkgutil.walk_packages(gatekeeper.__path__, "gatekeeper."):
    if module.name != "gatekeeper.__main__":
        print(importlib.import_module(module.name).__name__)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    source = tmp_path_factory.mktemp("src")
    shutil.copytree(ROOT / "gatekeeper", source / "gatekeeper")
    for left_out in re.findall(r"^gatekeeper/.*", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        shutil.rmtree(source / left_out)

    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=source, capture_output=True, text=True, timeout=120)

    return run


def test_the_sandbox_is_left_out_and_nothing_that_stays_needs_it(python):
    done = python("-c", IMPORT_ALL)
    assert (done.returncode, done.stderr) == (0, "")
    assert "gatekeeper.controller.process" in done.stdout.split()
    assert "sandbox" not in done.stdout


def test_the_demo_says_in_one_line_what_is_missing(python):
    done = python("-m", "gatekeeper", "demo")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "error: this build leaves out the demo and its sandbox: in a checkout, run make demo\n"
