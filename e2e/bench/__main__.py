"""`make bench`. Give it a quiet machine. `python -m e2e.bench PART...` runs only those parts."""

import argparse

import uvloop

from e2e.bench import history, live, replay, victims, width

LIVE = ("a_pods_life", "latencies", "small_queue", "backlogs", "one_namespace", "evictions")
OFFLINE = {
    "replay": replay.rows,
    "flavors": replay.flavor_rows,
    "width": width.rows,
    "history": history.rows,
    "victims": victims.rows,
}


def report(what, found):
    print(f"{what}: {found}", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join([*LIVE, *OFFLINE])}")
parts = parser.parse_args().parts or [*LIVE, *OFFLINE]
if unknown := set(parts) - {*LIVE, *OFFLINE}:
    parser.error(f"no such part: {', '.join(sorted(unknown))}")
# A sandbox for each, so that none is slowed by the pods of the one before.
for part in filter(LIVE.__contains__, parts):
    uvloop.run(live.measure(report, part))
for part in filter(OFFLINE.__contains__, parts):
    for row in OFFLINE[part]():
        report(*row)
