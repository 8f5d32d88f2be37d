"""`make bench`. Give it a quiet machine. `python -m e2e.bench PART...` runs only those parts."""

import argparse

import uvloop

from e2e.bench import day, history, idle, jobs, kueue, live, replay, suspended, victims, width
from e2e.operators.running import is_given

LIVE = ("a_pods_life", "latencies", "small_queue", "backlogs", "one_namespace", "evictions")
OFFLINE = {
    "replay": replay.rows,
    "flavors": replay.flavor_rows,
    "features": replay.feature_rows,
    "time": replay.time_rows,
    "width": width.rows,
    "history": history.rows,
    "suspended": suspended.rows,
    "victims": victims.rows,
}
#: The parts that run other projects' programs.
BESIDE = {"kueue": ("KUEUE",), "idle": ("KUEUE", "KARPENTER"), "day": ("KUEUE", "KARPENTER")}


def report(what, found):
    print(f"{what}: {found}", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join([*LIVE, *OFFLINE, *BESIDE])}")
parser.add_argument("--pods", nargs="*", type=int, default=kueue.SIZES, help="the sizes to compare with Kueue at")
parser.add_argument("--jobs", nargs="*", type=int, default=jobs.SIZES, help="the same for Jobs; either may be empty")
parser.add_argument("--horizon", type=int, default=idle.HORIZON, help="the seconds after which idle stops")
parser.add_argument("--seeds", nargs="+", type=int, default=[1], help="one for each day to play")
parser.add_argument("--hours", type=int, default=day.HOURS, help="the length of a day; an hour takes a minute")
parser.add_argument("--patience", type=int, default=day.PATIENCE, help="the minutes that a day's Job may take to start")
parser.add_argument("--backfill", type=int, default=day.BACKFILL, help="a day's backfillFor, in minutes")
parser.add_argument("--gpus", type=int, choices=(6, 12, 24), default=day.GPUS, help="a day's quota in each pool")
arguments = parser.parse_args()
known = [*LIVE, *OFFLINE, *(part for part, programs in BESIDE.items() if all(map(is_given, programs)))]
parts = arguments.parts or known
if unknown := set(parts) - set(known):
    needs = "kueue needs KUEUE_BIN and KUEUE_SRC, and idle and day also KARPENTER_BIN and KARPENTER_SRC"
    parser.error(f"no such part: {', '.join(sorted(unknown))}; {needs}")
if min(*arguments.pods, *arguments.jobs, arguments.hours, arguments.patience) < 1:
    parser.error("--pods, --jobs, --hours and --patience must be at least 1")
for part in filter(LIVE.__contains__, parts):
    uvloop.run(live.measure(report, part))
for part in filter(OFFLINE.__contains__, parts):
    for row in OFFLINE[part]():
        report(*row)
if "kueue" in parts:
    for size in arguments.pods:
        uvloop.run(kueue.compare(report, size))
    for size in arguments.jobs:
        uvloop.run(jobs.compare(report, size))
if "idle" in parts:
    uvloop.run(idle.compare(report, arguments.horizon))
if "day" in parts:
    for seed in arguments.seeds:
        uvloop.run(day.compare(report, seed, arguments.hours, arguments.patience, arguments.gpus, arguments.backfill))
