"""`make bench`. Give it a quiet machine. `python -m e2e.bench PART...` runs only those parts."""

import argparse

import uvloop

from e2e.bench import history, idle, kueue, live, replay, victims, width
from e2e.operators.running import is_given

LIVE = ("a_pods_life", "latencies", "small_queue", "backlogs", "one_namespace", "evictions")
OFFLINE = {
    "replay": replay.rows,
    "flavors": replay.flavor_rows,
    "time": replay.time_rows,
    "width": width.rows,
    "history": history.rows,
    "victims": victims.rows,
}
#: The parts that run other projects' programs.
BESIDE = {"kueue": ("KUEUE",), "idle": ("KUEUE", "KARPENTER")}


def report(what, found):
    print(f"{what}: {found}", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join([*LIVE, *OFFLINE, *BESIDE])}")
parser.add_argument("--pods", nargs="+", type=int, default=kueue.SIZES, help="the sizes to compare with Kueue at")
parser.add_argument("--horizon", type=int, default=idle.HORIZON, help="the seconds after which idle stops")
arguments = parser.parse_args()
known = [*LIVE, *OFFLINE, *(part for part, programs in BESIDE.items() if all(map(is_given, programs)))]
parts = arguments.parts or known
if unknown := set(parts) - set(known):
    needs = "kueue needs KUEUE_BIN and KUEUE_SRC, and idle also KARPENTER_BIN and KARPENTER_SRC"
    parser.error(f"no such part: {', '.join(sorted(unknown))}; {needs}")
if min(arguments.pods) < 1:
    parser.error("--pods must be at least 1")
for part in filter(LIVE.__contains__, parts):
    uvloop.run(live.measure(report, part))
for part in filter(OFFLINE.__contains__, parts):
    for row in OFFLINE[part]():
        report(*row)
if "kueue" in parts:
    for size in arguments.pods:
        uvloop.run(kueue.compare(report, size))
if "idle" in parts:
    uvloop.run(idle.compare(report, arguments.horizon))
