"""The expected start."""

import pytest

from gatekeeper.core.model.records import EvictionRules, Switch
from tests.core.use.replay import replay
from tests.core.world import milli

HOUR, STOPPING = 3600, 45


def start(w, uid, **options):
    it = w.engine.expected_starts(w.now, **options).get(uid)
    return it and (it.at - w.now, it.kind)


def test_run_limits_and_deadlines_bound_a_start_and_a_pod_with_neither_ends_that(w):
    w.queue("q", max={"cpu": 1}), w.create("a", cpu=1, pod={"deadline": HOUR}), w.bind("a"), w.create("b c", cpu=1)
    assert (start(w, "b"), start(w, "c")) == ((HOUR + STOPPING, "latest"), None)
    w.queue("q", max={"cpu": 1}, eviction=EvictionRules(when_running_for=2 * HOUR))
    assert (start(w, "c"), start(w, "c", knows_all=False)) == ((3 * HOUR + 2 * STOPPING, "latest"), None)
    w.engine.permit_eviction(False)
    assert start(w, "c") is None


def test_a_budget_that_may_be_spent_by_then_leaves_no_bound(w):
    w.queue("q", max={"cpu": 1}, budget=milli({"cpu": 1})), w.create("a", cpu=1, pod={"deadline": 2 * HOUR})
    assert (w.bind("a"), w.create("b", cpu=1), start(w, "b")) == ("", "", None)


def test_a_window_that_opens_bounds_a_start_and_a_request_that_needs_it_holds_nobody_back(w):
    w.queue("q", max={"cpu": 2}, backfill_for=0, switches=(Switch(w.now + HOUR, "night", milli({"cpu": 8})),))
    assert (w.create("large", cpu=4), w.create("a b c", cpu=1), w.reason("large")) == ("", "a b", "QuotaExceeded")
    assert (start(w, "large"), start(w, "c")) == ((HOUR, "latest"), (HOUR, "latest"))
    assert start(w, "large", knows_all=False) == (HOUR, "earliest")
    assert (w.create("huge", cpu=9), w.reason("huge"), w.queue("q", max={"cpu": 8})) == ("", "ExceedsMax", "large c")


def test_otherwise_the_recent_wait_of_a_like_size_is_an_estimate(w):
    w.queue("q", max={"cpu": 8}), w.create("a b", cpu=8), w.wait(HOUR), w.end("a")
    w.create("like", cpu=6), w.create("unlike", cpu=1), w.wait(600)
    assert (start(w, "like"), start(w, "unlike")) == ((HOUR - 600, "estimate"), None)


@pytest.mark.parametrize("seed", range(6))
def test_no_bound_is_passed_unless_later_work_went_ahead(seed):
    bounds = [it for it in replay(seed, jobs=60, limited=True) if it.kind == "latest"]
    assert [it for it in bounds if it.started > it.expected and not it.was_overtaken] == []
    assert sum(not it.was_overtaken for it in bounds) >= 5
