"""What counts as use, and what a spent budget holds back."""

import pytest

from gatekeeper.core.model.calendar import Period
from gatekeeper.core.model.records import Mode
from tests.core.world import claim, flavors, milli

HOUR, DAY = 3600, 86400
#: The world's clock starts at 13:46:40 on Monday, 12 January 1970.
MIDNIGHT, FEBRUARY = 12 * DAY, 31 * DAY


def hours(w, queue="q", key="cpu", period=Period.MONTH, which="current"):
    statement = w.engine.statement("root" if queue == "root" else f"root.{queue}", w.now)
    return round(getattr(statement, which)[period].amounts.get(key, 0) / HOUR / 1000, 4)


def test_use_counts_from_the_binding_for_the_whole_subtree_and_a_shared_claim_once(w):
    w.queue("ml.q"), w.create("a b", "ml.q", cpu=2, pod={"claims": (claim("c", gpu=1),)}), w.wait(HOUR)
    w.bind("a b"), w.wait(HOUR), w.end("a"), w.wait(HOUR), w.end("b"), w.delete_queue("ml.q"), w.wait(HOUR)
    assert (hours(w, "root"), hours(w, "root", "gpu")) == (6, 2)


def test_a_spent_budget_holds_back_what_needs_it_until_it_renews_and_leaves_running_work_alone(w):
    w.queue("ml", budget=milli({"gpu": 10})), w.queue("ml.q"), w.create("a", "ml.q", gpu=2), w.bind("a")
    level = w.engine.tree.queues["root.ml"]
    assert (w.wait(4 * HOUR - 1), level.nearly_spent, w.wait(1), level.nearly_spent) == ("", set(), "", {"gpu"})
    assert (w.wait(HOUR - 1), w.create("b", "ml.q", gpu=1), w.wait(1), w.create("c", "ml.q", gpu=1)) == (
        "",
        "b",
        "",
        "",
    )
    assert (w.create("d", "ml.q", cpu=1), w.evict(), w.reason("c")) == ("d", "", "BudgetSpent")
    assert "this month's budget of 10 hours of gpu. It renews on Sun 1970-02-01 00:00 UTC" in w.why("c").message
    assert w.engine.expected_starts(w.now)["c"][:2] == (FEBRUARY, "earliest")
    assert (w.wait(FEBRUARY - w.now - 1), w.wait(1), hours(w, "ml", "gpu")) == ("", "c", 0)


@pytest.mark.parametrize("more", [1, 7])
def test_a_budget_ends_on_time_however_much_more_comes_to_be_held(w, more):
    w.queue("q", budget=milli({"cpu": 2 + 2 * (2 + more)})), w.create("a", cpu=2), w.bind("a"), w.wait(HOUR)
    w.create("b", cpu=more), w.bind("b"), w.wait(2 * HOUR - 1)
    queue = w.engine.tree.queues["root.q"]
    assert (queue.spent, w.wait(1), queue.spent) == (set(), "", {"cpu"})


def test_a_changed_budget_or_period_loses_no_use(w):
    w.queue("q"), w.create("a", cpu=1), w.bind("a"), w.wait(MIDNIGHT + 2 * HOUR - w.now), w.end("a")
    assert (w.queue("q", budget=milli({"cpu": 12})), w.create("b", cpu=1)) == ("", "")
    assert (w.queue("q", budget=milli({"cpu": 2}), budget_period=Period.DAY), hours(w, period=Period.DAY)) == ("", 2)
    assert (w.queue("q", budget=milli({"cpu": 3}), budget_period=Period.DAY), hours(w)) == ("b", 12.2222)


def test_a_flavor_whose_budget_is_spent_is_passed_over(w):
    w.queue("q", flavors=flavors("h100 l4"), budget=milli({"gpu__h100": 1, "gpu__l4": 1}))
    for pod, flavor in ("a", "h100"), ("b", "l4"):
        assert (w.create(pod, gpu=1), w.given(pod)) == (pod, flavor)
        w.bind(pod, flavor), w.wait(HOUR)
    assert (w.create("c", gpu=1), w.reason("c"), w.create("d", cpu=1)) == ("", "BudgetSpent", "d")


@pytest.mark.parametrize("kind", [{"size": 2}, {"pod": {"serving": True}}], ids=["gang", "service"])
def test_a_replacement_still_passes_but_no_further_pod_does(w, kind):
    w.queue("q", budget=milli({"cpu": 1})), w.create("a b", app="x", cpu=1, **kind), w.bind("a b"), w.wait(HOUR)
    assert (w.create("c d", app="x", cpu=1, **kind), w.lose("a"), w.reason("d")) == ("", "c", "BudgetSpent")


def test_observe_only_says_so(w):
    w.queue("q", budget={"cpu": 0}, mode=Mode.OBSERVE)
    assert (w.create("a", cpu=1), w.releases[0].observed.reason) == ("a", "BudgetSpent")


def test_a_clock_that_steps_back_counts_nothing_twice_and_reopens_nothing(w):
    w.queue("q", budget=milli({"cpu": 1}), budget_period=Period.DAY), w.wait(MIDNIGHT - w.now)
    w.create("a", cpu=1), w.bind("a"), w.wait(HOUR)
    w.now -= 2 * HOUR
    assert (w.create("b", cpu=1), w.wait(3 * HOUR), hours(w, period=Period.DAY)) == ("", "", 2)


def test_a_leader_that_is_down_across_the_end_of_a_month_counts_the_pods_that_are_still_there(w):
    w.queue("q"), w.wait(FEBRUARY - 3 * HOUR - w.now), w.create("stays ends", cpu=1), w.bind("stays ends")
    stored, seen = w.engine.statement("root.q", w.now), w.now + HOUR
    w.now += 5 * HOUR
    del w.pods["ends"]
    w.new_engine(), w.engine.recall_statement("root.q", stored, seen, w.now)
    assert (hours(w, which="last"), hours(w)) == (4, 2)
