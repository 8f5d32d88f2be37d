"""Plays random histories against the engine, with the brute-force model as the judge.

`HISTORIES=5000 pytest tests/core/eviction/test_histories.py` plays more, and `FIRST_HISTORY` sets the first seed.
"""

import os
from collections import Counter

import pytest

from tests.core.eviction.cluster import Cluster
from tests.core.eviction.histories import draw, shrink

FIRST, USUAL = int(os.environ.get("FIRST_HISTORY", "0")), 200
SEEDS = range(FIRST, FIRST + int(os.environ.get("HISTORIES", USUAL)))
KINDS = (
    *("borrowed", "outranked", "observed", "refused"),
    *("several resources", "a flavor", "several victims", "for a node", "for a gang", "for a suspended Job"),
    *("deployment", "job", "tolerant job", "extra", "whole gang", "gang with a reserve", "never gated"),
    *("Job resumed", "restart within a gang", "finished by a new leader"),
)


@pytest.fixture(scope="module")
def played():
    """The seeds that break each property, and how many histories reached each kind of eviction."""
    failures, reached = {}, Counter()
    for seed in SEEDS:
        cluster = Cluster(draw(seed)).run()
        reached.update(list(+cluster.reached))
        for broken in cluster.faults:
            failures.setdefault(broken, []).append(seed)
    return failures, reached


def report(broken, seeds):
    history = shrink(draw(seeds[0]), lambda each: broken in Cluster(each).run().faults)
    cluster = Cluster(history).run()
    lines = [f"Seeds {seeds} break '{broken}'. The first, shrunk: {cluster.faults[broken]}", history]
    return "\n".join(map(str, [*lines, *cluster.trace[:100]]))


def test_no_history_breaks_a_property(played):
    if failures := played[0]:
        pytest.fail("\n\n".join(report(*each) for each in failures.items()), pytrace=False)


@pytest.mark.skipif(len(SEEDS) < USUAL, reason="a few histories need not reach every kind")
def test_the_histories_reach_each_kind_of_eviction(played):
    assert [kind for kind in KINDS if not played[1][kind]] == []
