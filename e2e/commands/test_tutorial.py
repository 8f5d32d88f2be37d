"""The tutorial's own commands and files, on a demo that is started as its reader starts one."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

from e2e.harness.commands import Command
from e2e.harness.prometheus import Prometheus
from gatekeeper.sandbox.processes import Processes
from gatekeeper.sandbox.programs import cache_directory
from gatekeeper.sandbox.waiting import until

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.MULTILINE | re.DOTALL)
#: Ages, the figures of the bill, and which of a pool's nodes the scheduler picks.
VARYING = re.compile(r"\b(\d+[ms])+\b|\b\d+\.\d+\b|(?:(?<=\bl4-)|(?<=\bh100-))[ab]\b")


class Controller(NamedTuple):
    metrics_address: str
    token: None = None


def blocks(language):
    return [text for each, text in BLOCKS if each == language]


def steps():
    """Each shell block, with the output that the page shows for its last command."""
    for (language, commands), (following, shown) in zip(BLOCKS, [*BLOCKS[1:], ("", "")], strict=True):
        if language == "sh":
            yield commands, shown if following == "text" else None


def agrees(shown, printed):
    """`...` stands for anything."""
    shown, printed = (" ".join(VARYING.sub("#", text).split()) for text in (shown, printed))
    return re.fullmatch(".*".join(re.escape(part.strip()) for part in shown.split("...")), printed)


def test_the_yaml_on_the_page_is_from_its_files():
    files = [file.read_text() for file in ROOT.glob("docs/tutorial/*.yaml")]
    assert [text for text in blocks("yaml") if not any(text in file for file in files)] == []


@pytest.fixture
async def exports(version, tmp_path):
    """The lines that a running demo tells its reader to paste."""
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "XDG_CACHE_HOME": str(cache_directory().parent)}
    command = [sys.executable, "-m", "gatekeeper", "demo", "--keep", "--kubernetes", version]
    with Processes.open() as processes:
        demo = processes.spawn("demo", command, {**env, "PYTHONPATH": str(ROOT)})
        await until(lambda: demo.check() or "docs/tutorial.md" in demo.log(), "the demo's story to end", 600)
        yield re.findall(r"^ +(export .*)", demo.log(), re.MULTILINE)
        demo.check()


@pytest.mark.sandbox
async def test_the_commands_print_what_the_page_shows(exports, tmp_path):
    bash = Command(["bash", "-e", "-o", "pipefail", "-c"], "/nonexistent", tmp_path)

    async def run(commands):
        script = "\n".join([*exports, 'cd "$PYTHONPATH"', commands])
        return (await bash(script, env={"PYTHONPATH": str(ROOT)})).stdout

    async def follow(commands, shown):
        *changes, question = commands.splitlines()

        async def answered():
            assert agrees(shown, printed := await run(question)), printed
            return True

        await run("\n".join(changes))
        await until(answered, f"`{question}` to print\n{shown}", 120)

    first, *others = steps()
    assert (first, len(exports)) == (("make demo ARGS=--keep\n", None), 3)
    controller = Controller(urlsplit(await run("echo -n $METRICS")).netloc)
    async with Prometheus.scraping(controller) as prometheus:
        for commands, shown in others:
            await (follow(commands, shown) if shown else run(commands))

        async def billed_alike():
            series = await prometheus.series(f"({blocks('promql')[0]}) > 0")
            billed = sorted([each["namespace"], each["flavor"]] for each in series if each["namespace"] != "default")
            assert billed == [line.split()[:2] for line in blocks("text")[-1].splitlines()[1:]], billed
            return True

        await until(billed_alike, "Prometheus to bill the same teams and flavors", 60)
