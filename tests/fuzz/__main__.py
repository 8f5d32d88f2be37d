"""`make fuzz`: runs seeds in worker processes until enough pods and faults have passed, or one seed fails."""

import argparse
import gc
import itertools
import multiprocessing
import os
import signal
import sys
import time
from collections import Counter, deque
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, nullcontext

from tests.fuzz.queues import FEATURES
from tests.fuzz.rules import Violation
from tests.fuzz.sabotage import SABOTAGES
from tests.fuzz.simulation import Simulation
from tests.fuzz.stops import CAUSES

#: Seconds of CPU. A seed takes a few, so one that takes this long is in an endless loop.
_LONGEST_SEED = 120
_REPORT_EVERY = 60
#: A sabotage that so many seeds do not catch is missed.
_SEEDS_A_SABOTAGE = 200
#: The counts that show each feature's paths to be reached. A run names those that it has missed.
_PATHS = (
    *(f"{stop} {cause}" for stop in ("evictions", "suspensions") for cause in CAUSES),
    "suspensions while it waits",
    "suspensions of a gang that lacks nodes",
    "resumptions",
    "suspended Jobs audited",
    "Jobs that ran out of time",
    "evictions of a Job's pod that it ignores",
    "evictions that a budget refused",
    "intents written",
    "gangs admitted",
    "gangs that fell back to another flavor",
    "members placed in their gang's zone",
    "releases in a window",
    "releases beside unlent quota",
    "releases into several flavors",
    "releases into a surge",
    "single claims that had victims",
    *(f"events {reason}" for reason in ("BackingOff", "BudgetSpent", "LeftAlone", "Reclaiming", "ReleasedButUnbound")),
)


def _hangs(*arguments):
    raise Violation("no hang", f"the seed has had {_LONGEST_SEED} s of CPU")


def simulate(seed, features, sabotage=None, trace=None, until=None):
    signal.signal(signal.SIGVTALRM, _hangs)
    signal.setitimer(signal.ITIMER_VIRTUAL, _LONGEST_SEED, 1)
    with SABOTAGES[sabotage].breaks() if sabotage else nullcontext():
        outcome = Simulation(seed, features, trace).run(until)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    gc.collect()
    return outcome


def _outcomes(seeds, workers, features, sabotage):
    """In the order of their seeds, so that what a run covers does not depend on its workers."""
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        pending = deque()
        try:
            for seed in seeds:
                pending.append(pool.submit(simulate, seed, features, sabotage))
                # Some seeds take ten times as long as others, and the other workers must not wait for those.
                if len(pending) > 10 * (workers - 1):
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
        finally:
            pool.shutdown(cancel_futures=True)


def _replay(seed, options):
    more = "".join(f" --with {name}" for name in options.features)
    more += f" --sabotage {options.sabotage}" if options.sabotage else ""
    return f'make fuzz ARGS="--replay {seed}{more}"'


def _features(options, sabotage):
    return *options.features, *(SABOTAGES[sabotage].features if sabotage else ())


def _campaign(options):
    began, reported = time.monotonic(), 0
    seeds = pods = failures = 0
    faults, counts = Counter(), Counter()
    numbers = itertools.islice(itertools.count(options.first_seed), options.seeds)
    with closing(
        _outcomes(numbers, options.workers, _features(options, options.sabotage), options.sabotage)
    ) as outcomes:
        for outcome in outcomes:
            seeds, pods, elapsed = seeds + 1, pods + outcome.pods, time.monotonic() - began
            faults += outcome.faults
            counts += outcome.counts
            if outcome.failure:
                failures += 1
                replay = _replay(outcome.seed, options)
                print(f"{outcome.failure}\n  digest {outcome.digest}, replay: {replay}", flush=True)
            is_enough = not options.seeds and pods >= options.pods and faults.total() >= options.faults
            if is_enough or (failures and not options.keep_going):
                break
            if elapsed > reported + _REPORT_EVERY:
                reported = elapsed
                print(f"{elapsed:.0f} s: {pods:,} pods, {faults.total():,} faults", flush=True)
    for name, count in (*sorted(faults.items()), *sorted(counts.items())):
        print(f"{count:>10,}  {name}")
    if missed := [name for name in _PATHS if not counts[name]]:
        print(f"never reached: {'; '.join(missed)}")
    cpu = os.times().children_user + os.times().children_system
    print(
        f"{seeds:,} seeds from {options.first_seed}, {pods:,} pods, {faults.total():,} faults, {failures} failures, "
        f"in {time.monotonic() - began:.0f} s ({cpu:.0f} s of CPU)"
    )
    return bool(failures)


def _caught(name, options):
    """A crash may be the sabotage's own, and a seed that fails without the sabotage too shows nothing."""
    rule, features = SABOTAGES[name].rule, _features(options, name)
    seeds = range(options.first_seed, options.first_seed + _SEEDS_A_SABOTAGE)
    with closing(_outcomes(seeds, options.workers, features, name)) as outcomes:
        for it in outcomes:
            is_caught = it.rule == rule if rule else it.rule not in (None, "no crash")
            if is_caught and not simulate(it.seed, features, until=it.seconds).failure:
                return it
    return None


def _try_sabotages(options):
    missed = False
    for name in options.catch or SABOTAGES:
        caught = _caught(name, options)
        print(f"{name}: {f'caught by seed {caught.seed}. {caught.failure}' if caught else 'MISSED'}", flush=True)
        missed |= not caught
    return missed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--pods", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, help="run so many seeds, whatever their pods and faults")
    parser.add_argument("--with", dest="features", action="append", default=[], choices=FEATURES, help="in every seed")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--keep-going", action="store_true", help="go on after a failure")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one seed, and print all that happens")
    parser.add_argument("--sabotage", choices=[*SABOTAGES, "each"], help="break a safety rule, or each in turn")
    parser.add_argument("--catch", nargs="+", choices=SABOTAGES, help="break only these in turn")
    options = parser.parse_args()
    # Some sets of names are walked in the order of their hashes.
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    # Garbage is collected between seeds.
    gc.disable()
    gc.freeze()
    if options.sabotage == "each" or options.catch:
        return _try_sabotages(options)
    if options.replay is None:
        return _campaign(options)
    outcome = simulate(options.replay, _features(options, options.sabotage), options.sabotage, print)
    print(f"digest {outcome.digest}")
    return bool(outcome.failure)


if __name__ == "__main__":
    sys.exit(main())
