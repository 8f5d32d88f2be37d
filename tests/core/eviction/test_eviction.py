"""Who is evicted for a request, who is not, and what follows."""

import pytest

from gatekeeper.core.eviction import choose
from gatekeeper.core.model.records import EvictionRules, Mode, Protection
from tests.core.world import MINUTE, account, claim, flavors, many, next_deadline

LENDS = EvictionRules(when_borrowing=True, min_runtime=0)
RANKS = EvictionRules(when_outranked=True, min_runtime=0)


def share(w, most=4, a=2, b=2, eviction=LENDS, **root):
    w.queue("root", max={"cpu": most}, eviction=eviction, **root)
    w.queue("a", guaranteed={"cpu": a}), w.queue("b", guaranteed={"cpu": b} if b else None)


def run(w, names, queue="b", cpu=1, **more):
    """Each call's pods are a second newer than the last's."""
    w.wait(1)
    assert w.create(names, queue, cpu=cpu, **more) == names
    w.bind(names)


@pytest.fixture
def lent(w):
    share(w), run(w, "b1 b2 b3 b4")
    return w


def test_a_guarantee_comes_back_and_the_request_waits_until_its_victim_has_ended(lent):
    assert (lent.create("a1", "a", cpu=1), lent.evict(), lent.reason("a1")) == ("", "b4", "Reclaiming")
    assert "1 in queue b (b4)" in lent.why("a1").message
    assert lent.evictions[0].message == "Queue b was borrowing cpu that queue a is guaranteed, and needs for pod a1."
    assert (lent.lose("b4"), lent.evict(), lent.reserved("root")) == ("a1", "", 0)


def test_nothing_is_evicted_from_a_queue_that_does_not_ask(w):
    share(w, eviction=EvictionRules()), run(w, "b1 b2 b3 b4"), w.create("a1", "a", cpu=1)
    assert (w.wait(60 * MINUTE), w.evict(), w.reason("a1")) == ("", "", "QuotaExceeded")


@pytest.mark.parametrize("change", [lambda w: w.queue("b", problem="a typo"), lambda w: w.delete_queue("b")])
def test_a_queue_whose_own_settings_are_not_known_loses_no_pod(w, change):
    share(w, b=4, eviction=LENDS._replace(when_unstarted_for=MINUTE)), w.create("b1 b2 b3 b4", "b", cpu=1)
    w.create("a1", "a", cpu=1), change(w), w.wait(MINUTE)
    assert w.evict() == ""
    assert (w.queue("b", guaranteed={"cpu": 4}), sorted(w.evict().split())) == ("", ["b1", "b2", "b3", "b4"])


def test_without_the_right_nobody_is_chosen_until_it_is_granted(lent):
    lent.engine.permit_eviction(False), lent.create("a1", "a", cpu=1)
    assert (lent.evict(), "no right to evict" in lent.why("a1").message) == ("", True)
    lent.engine.permit_eviction(True)
    assert (lent.engine.has_work, lent.decide(), lent.evict()) == (True, "", "b4")


def test_a_request_beyond_its_guarantee_evicts_nobody(lent):
    lent.create("a1", "a", cpu=3)
    assert (lent.evict(), "beyond its queue's guarantee" in lent.why("a1").message) == ("", True)


def test_nobody_goes_unless_the_whole_set_lets_the_request_in(w):
    share(w, b=0), w.queue("c", eviction=EvictionRules(when_borrowing=False))
    run(w, "c1", "c", cpu=3), run(w, "b1"), w.create("a1", "a", cpu=2)
    assert (w.evict(), "would not make enough room" in w.why("a1").message) == ("", True)


def test_a_pod_is_spared_for_its_min_runtime(w):
    share(w, eviction=EvictionRules(when_borrowing=True)), run(w, "b1 b2 b3 b4"), w.create("a1", "a", cpu=1)
    assert (w.wait(5 * MINUTE - 1), w.evict(), "minRuntime" in w.why("a1").message) == ("", "", True)
    assert (w.wait(1), w.evict()) == ("", "b4")


def test_the_order_of_victims(w):
    share(w, most=8, a=8, b=0)
    w.create("unbound", "b", cpu=1, pod={"priority": 9})
    run(w, "g1 g2 extra", app="g", size=2, pod={"priority": 5})
    run(w, "low", pod={"priority": -1}), run(w, "old"), run(w, "new")
    run(w, "driver", pod={"protection": Protection.GOES_LAST, "priority": -5})
    order = []
    for names in ("a1", "a2", "a3", "a4", "a5", "a6 a7", "a8"):
        w.create(names, "a", cpu=1)
        order.append(gone := w.evict())
        assert w.lose(gone) == names
    assert order == ["unbound", "extra", "low", "new", "old", "g1 g2", "driver"]


def test_a_pod_that_runs_the_cluster_is_never_a_victim(w):
    share(w, most=1, a=1, b=0)
    w.create("daemon", "b", cpu=1, pod={"gated": False, "protection": Protection.NEVER}), w.create("a1", "a", cpu=1)
    assert w.evict() == ""


def test_only_a_holder_of_what_is_lacking_is_evicted(w):
    w.queue("root", max={"cpu": 9, "gpu": 1}, eviction=LENDS), w.queue("a", guaranteed={"gpu": 1}), w.queue("b")
    run(w, "trainer", gpu=1), run(w, "web"), w.create("a1", "a", cpu=1, gpu=1)
    assert (w.evict(), w.lose("trainer")) == ("trainer", "a1")


def test_a_guarantee_holds_across_the_tree_and_a_parents_protects_its_children(w):
    w.queue("root", max={"cpu": 4}, eviction=LENDS)
    w.queue("a", guaranteed={"cpu": 3}), w.queue("a.x"), w.queue("b", guaranteed={"cpu": 2}), w.queue("b.y")
    run(w, "b1 b2 b3 b4", "b.y"), w.create("a1 a2 a3", "a.x", cpu=1)
    assert (w.evict(), w.lose("b4 b3"), w.evict()) == ("b4 b3", "a1 a2", "")


def test_a_guarantee_in_a_flavor_evicts_only_there(w):
    both = flavors("l4 h100")
    w.queue("root", max={"gpu__l4": 1, "gpu__h100": 1}, flavors=both, eviction=LENDS)
    w.queue("a", guaranteed={"gpu__h100": 1}, flavors=both), w.queue("b")
    w.create("big", "b", gpu=1, pod={"flavors": ("h100",)}), w.wait(1), w.create("small", "b", gpu=1)
    w.create("a1", "a", gpu=1)
    assert (w.evict(), w.lose("big"), w.given("a1")) == ("big", "a1", "h100")


def test_a_shared_claim_comes_free_only_with_all_its_holders(w):
    w.queue("root", max={"gpu": 1}, eviction=LENDS), w.queue("a", guaranteed={"gpu": 1}), w.queue("b")
    run(w, "b1 b2", pod={"claims": (claim("c", gpu=1),)}), w.create("a1", "a", gpu=1)
    assert (sorted(w.evict().split()), w.lose("b1"), w.lose("b2")) == (["b1", "b2"], "", "a1")


def test_a_victims_replacement_does_not_keep_their_shared_claim(w):
    w.queue("root", max={"gpu": 1}, eviction=LENDS), w.queue("a", guaranteed={"gpu": 1}), w.queue("b")
    sharer = {"claims": (claim("c", gpu=1),)}
    run(w, "b1", pod=sharer), w.create("a1", "a", gpu=1)
    assert (w.evict(), w.create("b2", "b", pod=sharer), w.lose("b1")) == ("b1", "", "a1")


def test_a_pod_that_is_ending_anyway_counts_first(lent):
    lent.change("b1", deleted_at=lent.now + 30), lent.create("a1", "a", cpu=2)
    assert (lent.evict(), lent.lose("b4"), lent.lose("b1")) == ("b4", "", "a1")


# Priority.


def test_pods_that_keep_nodes_warm_make_way(w):
    w.queue("q", max={"cpu": 3}, eviction=RANKS), run(w, "w1 w2 w3", "q", pod={"priority": -10})
    w.create("user", cpu=1)
    assert (w.evict(), w.create("w4", cpu=1, pod={"priority": -10}), w.lose("w3")) == ("w3", "", "user")
    assert w.evictions[0].message == "Its quota in queue q goes to pod user, of priority 0."


@pytest.mark.parametrize("pod", [{"priority": 0}, {"priority": 1, "may_outrank": False}])
def test_an_equal_or_a_pod_that_never_preempts_outranks_nobody(w, pod):
    w.queue("q", max={"cpu": 1}, eviction=RANKS), run(w, "old", "q"), w.create("new", cpu=1, pod=pod)
    assert w.evict() == ""


def test_priority_gives_no_right_in_another_queue(w):
    share(w, most=1, a=0, b=0, eviction=RANKS), run(w, "b1"), w.create("a1", "a", cpu=1, pod={"priority": 9})
    assert w.evict() == ""


# Gangs.


def test_a_gang_goes_whole_and_keeps_no_share(w):
    share(w, b=0), run(w, "g1 g2 g3 g4", app="g", size=4), w.create("a1", "a", cpu=1)
    assert w.evict() == "g1 g2 g3 g4"
    assert (w.lose("g1"), w.create("g5", "b", app="g", size=4, cpu=1), w.reserved("b")) == ("a1", "", 0)
    assert (w.lose("g2 g3 g4"), w.create("g6 g7 g8", "b", app="g", size=4, cpu=1)) == ("", "")
    assert (w.evict(), w.end("a1")) == ("", "g5 g6 g7 g8")


def test_a_gang_within_its_guarantee_is_left_alone(w):
    share(w, b=4), run(w, "g1 g2 g3 g4", app="g", size=4), w.create("a1", "a", cpu=1)
    assert (w.evict(), "within their own guarantees" in w.why("a1").message) == ("", True)


def test_a_gang_keeps_its_place_among_the_victims_while_a_member_is_drained(w):
    share(w, b=0), run(w, "g1 g2 g3", app="g", size=3, pod={"priority": 9}), run(w, "low")
    w.change("g1", deleted_at=w.now + 30), w.create("a1", "a", cpu=1)
    assert w.evict() == "low"


def test_an_extra_goes_alone_although_a_list_brings_it_before_the_pod_that_declares_its_gang(w):
    share(w, b=0), run(w, "the-driver", app="spark", reserve={"cpu": 2}, pod={"protection": Protection.GOES_LAST})
    run(w, "e1 e2 e3", app="spark"), w.restart(), w.create("a1", "a", cpu=1)
    assert w.evict() == "e3"


def test_a_gang_evicts_for_all_of_its_minimum_or_not_at_all(lent):
    assert (lent.create("g1", "a", app="g", size=2, cpu=1), lent.evict()) == ("", "")
    assert (lent.create("g2", "a", app="g", size=2, cpu=1), lent.evict()) == ("", "b4 b3")
    assert (lent.lose("b4"), lent.lose("b3")) == ("", "g1 g2")


# Budgets.


def test_after_a_budgets_refusal_another_victim_is_tried(lent):
    lent.create("a1", "a", cpu=1)
    assert lent.evict(lambda name: name == "b4" and "budget x") == "b3"


def test_the_request_names_a_budget_that_stops_it_and_tries_again(lent):
    lent.create("a1", "a", cpu=1)
    assert (lent.evict(lambda name: "budget x"), "budget x" in lent.why("a1").message) == ("", True)
    assert (lent.wait(10), lent.evict()) == ("", "b4")


def test_a_gang_that_a_budget_stopped_halfway_is_reported(w):
    share(w, a=4, b=0), run(w, "g1 g2 g3 g4", app="g", size=4), w.create("a1", "a", cpu=4)
    assert (w.evict(lambda name: name != "g1" and "budget x"), w.halfway) == ("g1", True)


# A change between the choice and the write.


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.lose("a1"),
        lambda w: w.end("b1"),
        lambda w: w.queue("root", max={"cpu": 5}, eviction=LENDS),
        lambda w: w.queue("b", guaranteed={"cpu": 4}),
        lambda w: w.queue("a", guaranteed={"cpu": 2}, mode=Mode.HOLD),
        lambda w: w.engine.permit_eviction(False),
    ],
)
def test_a_victim_that_is_no_longer_needed_or_allowed_is_spared(lent, change):
    lent.create("a1", "a", cpu=1), change(lent)
    assert (lent.evict(), lent.reserved("root")) == ("", 0)


def test_a_gang_is_spared_if_the_other_victims_have_become_enough(w):
    share(w, most=6, a=3, b=0), w.queue("c", eviction=EvictionRules(when_borrowing=False))
    run(w, "c1", "c", cpu=2), run(w, "c2", "c"), run(w, "g1 g2", app="g", size=2), run(w, "b1")
    w.create("a1", "a", cpu=3), w.end("c1")
    assert (w.evict(), w.lose("b1")) == ("b1", "a1")


def test_victims_that_were_found_for_an_explanation_are_not_chosen_once_no_queue_asks(w):
    share(w, eviction=EvictionRules()), w.queue("b", eviction=LENDS), run(w, "b1 b2 b3 b4"), w.add("a1", "a", cpu=1)
    assert w.reason("a1") == "Reclaiming"
    assert (w.queue("b"), w.end("b1"), w.engine.take_evictions()) == ("", "a1", [])


def test_a_gang_whose_reservation_the_request_counts_on_still_goes(w):
    share(w, a=4, b=0), run(w, "driver", app="spark", reserve={"cpu": 3}), run(w, "b1")
    w.create("a1", "a", cpu=4)
    assert (sorted(w.evict().split()), w.lose("driver b1")) == (["b1", "driver"], "a1")


def test_a_gang_whose_reservation_alone_lets_the_request_in_is_not_left_without_it(w):
    share(w, a=3, b=0), run(w, "driver", app="spark", reserve={"cpu": 4})
    assert (w.create("a1", "a", cpu=2), w.evict(), w.pods["a1"].gated) == ("", "driver", False)


def test_two_requests_that_count_on_each_others_victims_both_get_in(w):
    w.queue("root", max={"cpu": 7, "gpu": 1}, eviction=RANKS), w.queue("a"), w.queue("b")
    run(w, "small", "a", gpu=1), run(w, "large", cpu=6)
    w.create("a1", "a", cpu=1, pod={"priority": 1}), w.create("b1", "b", cpu=3, gpu=1, pod={"priority": 1})
    assert (w.evict(), sorted(w.lose("small large").split())) == ("small large", ["a1", "b1"])


def test_a_victim_whose_replacement_skips_the_gate_is_not_followed_by_it(w):
    share(w, b=0), run(w, "b1 b2", pod={"protection": Protection.NEVER})
    w.create("pinned-1", "b", cpu=2, app="pinned", pod={"gated": False})
    assert (w.create("a1", "a", cpu=2), w.evict()) == ("", "pinned-1")
    w.create("pinned-2", "b", cpu=2, app="pinned", pod={"gated": False}), w.lose("pinned-1")
    assert (w.wait(60 * MINUTE), w.evict(), "skips the gate" in w.why("a1").message) == ("", "", True)


def test_a_new_leader_counts_terminating_pods_as_on_their_way(lent):
    lent.create("a1", "a", cpu=2)
    assert (lent.evict(), lent.restart(), lent.evict(), lent.lose("b3 b4")) == ("b4 b3", "", "", "a1")


def test_a_new_leader_finishes_a_gang_and_starts_on_no_other(w):
    share(w, b=0), run(w, "g1 g2", app="g", size=2), run(w, "h1 h2", app="h", size=2), w.create("a1", "a", cpu=2)
    w.change("g2", condemned=True), w.change("g1", deleted_at=w.now + 30), w.restart()
    assert w.evict() == "g2"


def test_a_new_leader_releases_no_part_of_a_gang_that_has_been_evicted(w):
    share(w, b=0), run(w, "g1 g2 g3 g4", app="g", size=4), w.create("a1", "a", cpu=1), w.evict()
    w.create("g5 g6 g7 g8", "b", app="g", size=4, cpu=1), w.restart()
    assert [w.lose(name) for name in ("g1", "g2", "g3", "g4")] == ["a1", "", "", ""]


# Loops and over-evictions that other systems have had.


def test_a_victims_replacement_does_not_go_before_the_request(lent):
    lent.create("a1", "a", cpu=2), lent.evict(), lent.create("r1 r2", "b", cpu=1, pod={"priority": 9})
    assert (lent.lose("b3 b4"), lent.evict()) == ("a1", "")


def test_a_pod_whose_release_was_refused_has_nobody_else_evicted_for_an_hour(lent):
    lent.create("a1", "a", cpu=1), lent.evict(), lent.create("b5", "b", cpu=1)
    lent.engine.forget("b4", lent.now), lent.engine.decide(lent.now)
    lent.engine.refused("a1", "a policy", lent.now, lent.now + 5)
    assert (lent.decide(), lent.wait(59 * MINUTE), lent.evict()) == ("b5", "", "")
    assert "its release was refused" in lent.why("a1").message
    assert (lent.wait(MINUTE), lent.evict()) == ("", "b5")


def test_a_serving_victim_keeps_no_place(w):
    share(w), run(w, "b1 b2 b3 b4", app="api", pod={"serving": True}), w.create("a1", "a", cpu=1), w.evict()
    assert (w.create("b5", "b", app="api", cpu=1, pod={"serving": True}), w.lose("b4")) == ("", "a1")


def test_a_pod_that_straddles_its_guarantee_goes_and_does_not_evict_back(w):
    share(w), run(w, "b1", cpu=3), run(w, "a1", "a"), w.create("a2", "a", cpu=1)
    assert (w.evict(), w.lose("b1"), w.create("b2", "b", cpu=3), w.evict()) == ("b1", "a2", "", "")


def test_putting_a_victim_back_leaves_every_guarantee_whole(w):
    share(w, most=6, a=3, b=2), w.queue("c")
    run(w, "c1", "c", cpu=3), run(w, "b1 b2 b3"), w.create("a1", "a", cpu=3)
    assert (w.evict(), w.lose("c1"), w.create("c2", "c", cpu=3), w.evict()) == ("c1", "a1", "", "")


def test_what_the_first_victim_frees_is_kept_until_the_last_has_ended(lent):
    lent.create("a1", "a", cpu=2), lent.evict()
    assert (lent.lose("b4"), lent.create("r1", "b", cpu=1), lent.wait(30 * MINUTE), lent.evict()) == ("",) * 4
    assert lent.lose("b3") == "a1"


def test_asking_again_chooses_no_new_victims_among_equals(lent):
    lent.create("a1", "a", cpu=1)
    assert lent.evict() == "b4"
    for index in range(5):
        lent.create(f"r{index}", "b", cpu=1), lent.queue("b", guaranteed={"cpu": 2}, weight=index + 1), lent.wait(60)
        assert (lent.evict(), lent.restart(), lent.evict()) == ("", "", "")


def test_one_pod_goes_where_one_will_do(w):
    share(w, most=20, a=10, b=0), run(w, "large", cpu=10), run(w, many("small", 9)), run(w, "a0", "a", cpu=0)
    w.queue("root", max={"cpu": 19}, eviction=LENDS), w.create("a1", "a", cpu=10)
    assert w.evict() == "large"


def test_small_victims_do_not_use_up_what_a_queue_can_spare_for_a_large_one(w):
    share(w, most=7, a=4, b=3), run(w, "large", cpu=4), run(w, "s1 s2 s3"), w.create("a1", "a", cpu=4)
    assert w.evict() == "large"


def test_two_requests_share_what_one_victim_frees(w):
    share(w, b=0), run(w, "b1", cpu=2), run(w, "b2", cpu=2), w.create("a1 a2", "a", cpu=1)
    assert (w.evict(), w.lose("b2")) == ("b2", "a1 a2")


def test_a_request_with_no_victims_is_not_asked_again_until_something_changes(w, monkeypatch):
    share(w, b=4), run(w, "g1 g2 g3 g4", app="g", size=4), w.create("a1", "a", cpu=1)
    asked, plan = [], choose.plan
    monkeypatch.setattr(choose, "plan", lambda *arguments: asked.append(1) or plan(*arguments))
    for _ in range(100):
        w.wait(1), w.decide(), w.why("a1")
    assert not asked
    assert (w.queue("b"), w.evict(), bool(asked)) == ("", "g1 g2 g3 g4", True)


# Observe.


def test_a_victims_queue_that_observes_is_only_told_once(lent):
    lent.queue("b", guaranteed={"cpu": 2}, mode=Mode.OBSERVE), lent.create("a1", "a", cpu=1)
    assert (lent.evict(), lent.create("b5", "b", cpu=1), lent.wait(60), lent.evict()) == ("", "", "", "")
    assert [(each.observed, each.pods[0].name) for each in lent.evictions] == [(True, "b4")]


def test_a_tree_that_observes_releases_and_says_who_would_go_even_without_the_right(w):
    w.engine.permit_eviction(False), share(w, mode=Mode.OBSERVE), run(w, "b1 b2 b3 b4")
    assert (w.create("a1 a2", "a", cpu=1), w.evict()) == ("a1 a2", "")
    assert [(each.observed, each.pods[0].name) for each in w.evictions] == [(True, "b4"), (True, "b3")]


# Pods that never start.

STUCK = EvictionRules(when_unstarted_for=30 * MINUTE)


def test_a_pod_with_no_node_lets_go_and_one_with_a_node_stays(w):
    w.queue("q", max={"cpu": 2}, eviction=STUCK), run(w, "fine", "q"), w.create("stuck next", cpu=1)
    assert (w.wait(30 * MINUTE - 1), w.evict(), w.wait(1), w.evict(), w.lose("stuck")) == ("", "", "", "stuck", "next")


def test_one_that_gets_its_node_before_the_write_is_spared(w):
    w.queue("q", eviction=STUCK), w.create("slow", app="job"), w.wait(30 * MINUTE), w.bind("slow")
    assert (w.evict(), w.create("next", app="job")) == ("", "next")


def test_the_back_off_doubles_up_to_an_hour_and_ends_once_a_pod_starts(w):
    w.queue("q", eviction=STUCK), w.create("p0", app="job")
    for index, minutes in enumerate([1, 2, 4, 8, 16, 32, 60, 60, 1]):
        if index == 8:
            run(w, "fine", "q", app="job")
        assert (w.wait(30 * MINUTE), w.evict(), w.lose(f"p{index}")) == ("", f"p{index}", "")
        assert (w.create(name := f"p{index + 1}", app="job"), w.reason(name)) == ("", "BackingOff")
        assert (w.wait(minutes * MINUTE - 1), w.wait(1)) == ("", name)


def test_the_next_pod_tries_the_flavor_that_failed_last(w):
    w.queue("q", flavors=flavors("spot demand"), eviction=STUCK), w.create("p0", app="job")
    given = []
    for index in range(3):
        given.append(w.given(f"p{index}"))
        w.wait(30 * MINUTE), w.lose(w.evict()), w.create(f"p{index + 1}", app="job"), w.wait(5 * MINUTE)
    assert given == ["spot", "demand", "spot"]


def test_a_gang_that_cannot_start_goes_whole_but_an_extra_goes_alone(w):
    w.queue("q", eviction=STUCK), w.create("g1 g2", app="g", size=2), w.create("h1 h2 h3", app="h", size=2)
    w.bind("g1 h1 h2"), w.wait(30 * MINUTE)
    assert w.evict() == "g1 g2 h3"


def test_under_observe_a_stuck_pod_is_only_reported(w):
    w.queue("q", eviction=STUCK, mode=Mode.OBSERVE), w.create("stuck", app="job"), w.wait(90 * MINUTE)
    assert (w.evict(), [each.observed for each in w.evictions], w.create("next", app="job")) == ("", [True], "next")


def test_a_stuck_pod_that_was_reported_goes_once_its_queue_enforces(w):
    w.queue("q", eviction=STUCK, mode=Mode.OBSERVE), w.create("stuck"), w.wait(90 * MINUTE), w.evict()
    assert (w.queue("q", eviction=STUCK), w.evict()) == ("", "stuck")


@pytest.mark.parametrize("order", ["gpu cpu", "cpu gpu"])
def test_a_guarantee_is_unmet_whichever_resource_the_max_lists_first(w, order):
    w.queue("root", max=dict.fromkeys(order.split(), 1)), w.queue("a", guaranteed={"gpu": 1}), w.queue("b")
    w.create("b1", "b", cpu=1, gpu=1), w.create("a1", "a", cpu=1, gpu=1)
    assert w.engine.view.unmet(account(w.engine, "a")) == ["gpu"]


def test_a_refused_eviction_starts_no_back_off(w):
    w.queue("q", max={"cpu": 2}, eviction=EvictionRules(when_unstarted_for=MINUTE))
    w.create("p1", app="job", cpu=1), w.wait(MINUTE), w.evict(budget=lambda name: "a policy")
    assert (len(w.evictions), w.create("p2", app="job", cpu=1), w.reason("p2")) == (1, "p2", None)


def test_explaining_a_wait_changes_nothing(w):
    w.queue("root", max={"cpu": 1}, eviction=LENDS._replace(min_runtime=MINUTE))
    w.queue("a", guaranteed={"cpu": 1}), w.queue("b"), w.create("b1", "b", cpu=1), w.add("a1", "a", cpu=1)
    w.engine.decide(w.now, release=False)

    def state():
        return w.engine.view.version(account(w.engine, "a")), next_deadline(w.engine)

    before = state()
    assert ("minRuntime" in w.why("a1").message, state()) == (True, before)


@pytest.mark.parametrize("places", [2, 1])
def test_a_full_max_applications_does_not_stop_an_eviction_that_frees_a_place(w, places):
    w.queue("root", max={"cpu": 1}, max_applications=places, eviction=LENDS)
    w.queue("a", guaranteed={"cpu": 1}), w.queue("b"), w.create("b1", "b", cpu=1), w.bind("b1")
    assert (w.create("a1", "a", cpu=1), w.evict(), w.lose("b1")) == ("", "b1", "a1")
