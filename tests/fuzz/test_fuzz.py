"""The short run. Each test has a process of its own, as `make fuzz` does."""

import re
import subprocess
import sys
from pathlib import Path


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert not done.stderr
    return done.returncode, done.stdout


def fuzz(*arguments):
    return python("-m", "tests.fuzz", "--workers=1", *arguments)


def test_a_short_run_breaks_no_promise():
    features = "small", "eviction", "waitingJobs", "deadlines", "sold-out"
    status, output = fuzz("--seeds=2", *(f"--with={name}" for name in features))
    assert status == 0, output


def test_each_promise_has_a_sabotage_that_is_caught():
    status, output = fuzz("--catch", "no-minimum", "no-max", "no-resumption", "no-suspension", "finalizer")
    assert status == 0, output
    assert re.findall(r"Violation: promise (\d)", output) == list("12345")


def test_a_broken_rule_is_caught_and_the_printed_command_replays_that_exactly():
    status, output = fuzz("--sabotage=no-max", "--pods=4000", "--faults=0")
    assert status == 1, output
    failure, arguments, digest = re.search(r'(.*)\n  digest (\w+), replay: make fuzz ARGS="(.*)"', output).group(
        1, 3, 2
    )
    assert "past its max" in failure
    status, trace = fuzz(*arguments.split())
    assert status == 1
    assert failure in trace
    assert trace.endswith(f"digest {digest}\n")


def test_the_judges_import_nothing_of_the_product():
    program = "import sys, tests.fuzz.audit, tests.fuzz.recount; print(*sys.modules)"
    status, modules = python("-c", program)
    assert status == 0
    assert "gatekeeper" not in modules
