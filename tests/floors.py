"""`make floors`: quick tests on the oldest release of each dependency that pyproject.toml allows."""

import os
import subprocess
import sys
import tomllib
import venv
from importlib.metadata import version
from pathlib import Path

ENVIRONMENT = Path(".venv/floors")
TOOLS = ("hypothesis", "pytest", "pytest-asyncio")
#: Between them, they use every dependency.
TESTS = (
    "tests/kube/connecting",
    "tests/controller/test_events.py",
    "tests/controller/test_metrics.py",
    "tests/offline/test_simulate.py",
    "tests/cli/test_usage.py",
    "tests/kube/test_watch.py",
    "tests/webhook/test_webhook.py",
    "tests/webhook/test_x509.py",
    "tests/sources/yunikorn/test_commands.py",
    "tests/sources/yunikorn/test_placement.py",
)


def at_floor(dependency):
    """What it depends on in turn is left to pip, as in a user's install."""
    if ">=" not in dependency:
        sys.exit(f"{dependency} has no floor")
    return dependency.replace(">=", "==", 1)


def main():
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    oldest = project["requires-python"].removeprefix(">=")
    if not sys.version.startswith(f"{oldest}."):
        print(f"floors: not tested, since that takes Python {oldest}, for which the oldest releases have wheels")
        return 1 if os.environ.get("CI") else 0
    venv.create(ENVIRONMENT, symlinks=True)
    python = ENVIRONMENT / "bin/python"
    packages = [*map(at_floor, project["dependencies"]), *(f"{tool}=={version(tool)}" for tool in TOOLS)]
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    subprocess.run([*install, "--only-binary=:all:", *packages], check=True)
    return subprocess.call([python, "-m", "pytest", "--quiet", *TESTS])


if __name__ == "__main__":
    sys.exit(main())
