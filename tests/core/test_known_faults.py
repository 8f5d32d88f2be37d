"""The smallest inputs that show faults of the core outside the choice of victims. Each asserts the right result.

A test that begins to pass fails the run. Move it to the file of its subject then, and remove any condition that names
it in the random tests.
"""

import pytest

from gatekeeper.core.model.records import EvictionRules
from tests.core.world import MINUTE, account, next_deadline

LENDS = EvictionRules(when_borrowing=True, min_runtime=0)


def fault(reason):
    return pytest.mark.xfail(strict=True, raises=AssertionError, reason=reason)


@pytest.mark.parametrize(
    "order", ["gpu cpu", pytest.param("cpu gpu", marks=fault("`unmet` sees only a request's first shortage"))]
)
def test_a_guarantee_is_unmet_whichever_resource_the_max_lists_first(w, order):
    w.queue("root", max=dict.fromkeys(order.split(), 1)), w.queue("a", guaranteed={"gpu": 1}), w.queue("b")
    w.create("b1", "b", cpu=1, gpu=1), w.create("a1", "a", cpu=1, gpu=1)
    assert w.engine.view.unmet(account(w.engine, "a")) == ["gpu"]


@fault("the back-off starts before the eviction is written")
def test_a_refused_eviction_starts_no_back_off(w):
    w.queue("q", max={"cpu": 2}, eviction=EvictionRules(when_unstarted_for=MINUTE))
    w.create("p1", app="job", cpu=1), w.wait(MINUTE), w.evict(budget=lambda name: "a policy")
    assert (len(w.evictions), w.create("p2", app="job", cpu=1), w.reason("p2")) == (1, "p2", None)


@fault("`explain` searches for victims, and keeps the result, a count and a timer")
def test_explaining_a_wait_changes_nothing(w):
    w.queue("root", max={"cpu": 1}, eviction=LENDS._replace(min_runtime=MINUTE))
    w.queue("a", guaranteed={"cpu": 1}), w.queue("b"), w.create("b1", "b", cpu=1), w.add("a1", "a", cpu=1)
    w.engine.decide(w.now, release=False)

    def state():
        return w.engine.view.version(account(w.engine, "a")), next_deadline(w.engine)

    before = state()
    assert ("minRuntime" in w.why("a1").message, state()) == (True, before)


@pytest.mark.parametrize("places", [2, pytest.param(1, marks=fault("`MaxApplications` hides `QuotaExceeded`"))])
def test_a_full_max_applications_does_not_stop_an_eviction_that_frees_a_place(w, places):
    w.queue("root", max={"cpu": 1}, max_applications=places, eviction=LENDS)
    w.queue("a", guaranteed={"cpu": 1}), w.queue("b"), w.create("b1", "b", cpu=1), w.bind("b1")
    assert (w.create("a1", "a", cpu=1), w.evict(), w.lose("b1")) == ("", "b1", "a1")


@fault("a queue's average begins only when its charge next changes")
def test_past_use_counts_from_when_a_half_life_is_set(w):
    w.queue("q", max={"cpu": 2}), w.create("p1", cpu=2)
    w.queue("q", max={"cpu": 2}, usage_half_life=10 * MINUTE), w.wait(10 * MINUTE)
    past = w.engine.past(w.engine.tree.queues["root.q"], w.now)
    assert (past and past.amounts) == {"cpu": 1000}


@fault("the request that saves up is chosen by turns that are out of date")
def test_the_queue_with_less_past_use_saves_up(w):
    w.queue("root", max={"cpu": 10}, usage_half_life=10 * MINUTE, backfill_for=30 * MINUTE)
    w.queue("a"), w.queue("b"), w.create("b1", "b", cpu=2), w.wait(60 * MINUTE)
    w.create("a1", "a", cpu=6), w.create("a2", "a", cpu=4), w.create("b2", "b", cpu=4), w.wait(30 * MINUTE)
    assert w.end("b1") == "b2"
