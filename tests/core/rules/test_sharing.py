"""Order between queues, guarantees and saving up."""

import itertools

import pytest

from gatekeeper.core.model.records import Reason
from tests.core.world import MINUTE, many


def test_freed_quota_goes_to_the_sibling_with_the_lowest_dominant_share(w):
    w.queue("root", max={"cpu": 10, "memory": 100})
    w.queue("a")
    w.queue("b")
    w.queue("c")
    w.create("a0", "a", cpu=1, memory=60)
    w.create("b0", "b", cpu=4, memory=1)
    w.create("c0 c1 c2 c3 c4", "c", cpu=1)
    w.create("a1", "a", cpu=1)
    w.create("b1", "b", cpu=1)
    assert w.end("c0") == "b1"


def test_an_idle_guarantee_is_lent_and_comes_back_as_borrowers_finish(w):
    w.queue("root", max={"cpu": 4})
    w.queue("owner", guaranteed={"cpu": 3})
    w.queue("borrower")
    assert w.create("b1 b2 b3 b4 b5 b6", "borrower", cpu=1) == "b1 b2 b3 b4"
    w.create("o1 o2 o3 o4", "owner", cpu=1)
    assert [w.end(name) for name in ("b1", "b2", "b3", "b4")] == ["o1", "o2", "o3", "b5"]


def test_a_guarantee_counts_through_a_parent_that_has_none(w):
    w.queue("root", max={"cpu": 4})
    w.queue("ml.a", guaranteed={"cpu": 4})
    w.queue("web")
    w.create("a1 a2 a3", "ml.a", cpu=1)
    w.create("w1 w2", "web", cpu=1)
    w.create("a4", "ml.a", cpu=1)
    assert w.end("w1") == "a4"


def test_guaranteed_cpu_does_not_jump_the_line_for_gpus(w):
    w.queue("root", max={"cpu": 100, "gpu": 3})
    w.queue("a", guaranteed={"cpu": 50})
    w.queue("b")
    w.create("a1 a2 a3 a4", "a", cpu=1, gpu=1)
    w.create("b1", "b", cpu=1, gpu=1)
    assert w.end("a1") == "b1"


def test_a_large_request_runs_once_it_has_waited_although_small_ones_keep_coming(w):
    w.queue("q", max={"cpu": 100})
    w.create("j1 j2", cpu=30)
    w.create("big", cpu=50)
    assert w.create("s1 s2 s3", cpu=10) == "s1 s2 s3"
    w.wait(5 * MINUTE)
    assert w.create("s4", cpu=10) == ""
    assert w.reason("s4") == Reason.SAVING_UP
    assert [w.end(name) for name in ("s1", "s2", "s3", "j1")] == ["", "", "", "big s4"]


def test_a_pod_held_by_saving_up_is_told_how_much_is_kept_and_for_whom_within_its_own_namespace(w):
    w.queue("q", max={"cpu": 10}, backfill_for=0)
    w.create("holder", cpu=6)
    w.create("big", cpu=5)
    w.create("small", cpu=1)
    w.create("stranger", cpu=1, pod={"namespace": "other"})
    assert "wants 1, but 4 of the 4 that are free (max 10) are kept for pod big in queue q, which needs 5" in (
        w.why("small").message
    )
    assert "kept for a request in queue q, which needs 5" in w.why("stranger").message


def test_saving_up_holds_only_the_resource_that_is_short(w):
    w.queue("q", max={"cpu": 100, "gpu": 4}, backfill_for=0)
    w.create("holder", gpu=3)
    w.create("big", cpu=10, gpu=4)
    assert w.create("gpu-pod", cpu=1, gpu=1) == ""
    assert w.create("cpu-pod", cpu=1) == "cpu-pod"


def test_saving_up_does_not_hold_back_what_is_ahead_of_it(w):
    w.queue("q", max={"cpu": 10}, backfill_for=0)
    w.create("holder", cpu=4)
    w.add("first", cpu=2)
    w.add("big", cpu=8)
    w.add("last", cpu=2)
    assert w.decide() == "first"


def test_saving_up_that_gets_nowhere_pauses_twice_as_long_each_time(w):
    w.queue("q", max={"cpu": 10})
    w.create("deployment", cpu=6)
    w.create("big", cpu=5)
    flows = []
    for minute in range(140):
        flows.append(bool(w.create(f"probe{minute}", cpu=1)))
        w.end(f"probe{minute}")
        w.wait(MINUTE)
    spells = [(flowing, len(list(minutes))) for flowing, minutes in itertools.groupby(flows)]
    assert spells == [(True, 5), (False, 15), (True, 15), (False, 15), (True, 30), (False, 15), (True, 45)]


def test_a_stream_of_requests_that_each_save_up_freezes_a_sibling_no_longer_than_one_request_could(w):
    w.queue("root", max={"cpu": 10})
    w.queue("a")
    w.queue("b")
    w.create("holder", "b", cpu=1)
    w.create(many("a", 100), "a", cpu=5)
    w.wait(5 * MINUTE)
    w.create("small", "b", cpu=1)
    reasons = []
    for name in many("a", 20).split():
        w.wait(MINUTE)
        w.end(name)
        reasons.append(w.reason("small"))
    assert reasons == [Reason.SAVING_UP] * 14 + [None] * 6
    assert w.create("later", "b", cpu=1) == "later"


def test_a_stream_of_savers_does_not_pause_for_what_is_behind_them_in_their_own_queue(w):
    w.queue("a", max={"cpu": 9})
    w.create(many("a", 100), "a", cpu=5)
    w.wait(5 * MINUTE)
    w.create("behind", "a", cpu=1)
    for name in many("a", 60).split():
        w.wait(MINUTE)
        w.end(name)
    assert w.reason("behind") == Reason.SAVING_UP


def test_progress_postpones_the_pause(w):
    w.queue("q", max={"cpu": 10})
    w.create("a b c", cpu=3)
    w.create("big", cpu=10)
    w.wait(19 * MINUTE)
    w.create("small", cpu=1)
    w.end("a")
    assert w.wait(14 * MINUTE) == ""
    assert w.wait(MINUTE) == "small"


@pytest.mark.parametrize("small_queue", ["a", "b"])
def test_a_large_pod_gets_its_turn_in_a_queue_that_is_full_of_long_small_pods(w, small_queue):
    w.queue("root", max={"cpu": 4}), w.queue("a"), w.queue("b")
    w.create(many("long", 4), small_queue, cpu=1)
    w.create("big", "a", cpu=2)
    w.create(many("small", 9), small_queue, cpu=1)
    first, second, *_ = many("long", 4).split()
    assert (w.wait(25 * MINUTE), w.end(first), w.wait(10 * MINUTE), w.end(second)) == ("", "", "", "big")


def test_strict_order_never_pauses(w):
    w.queue("q", max={"cpu": 10}, backfill_for=0)
    w.create("deployment", cpu=6)
    w.create("big", cpu=5)
    w.create("small", cpu=1)
    assert w.wait(10_000 * MINUTE) == ""
    assert w.lose("big") == "small"


def test_nothing_is_saved_up_for_what_can_never_fit_or_waits_for_another_reason(w):
    w.queue("q", max={"cpu": 10}, backfill_for=0, max_applications=1)
    w.create("a1 a2", app="a", cpu=3)
    w.create("never", app="a", cpu=11)
    w.create("incomplete", app="g", size=2, cpu=9)
    w.create("no-place", cpu=9)
    assert w.create("a3", app="a", cpu=1) == "a3"


def test_saving_up_lets_pass_higher_priority_a_guarantee_and_a_lone_drivers_worker(w):
    w.queue("root", max={"cpu": 10}, backfill_for=0)
    w.queue("q")
    w.queue("owed", guaranteed={"cpu": 1})
    w.create("driver", app="spark", cpu=1)
    w.create("job1", cpu=1, pod={"application": "job"})
    w.create("big", cpu=10)
    assert w.create("job2", cpu=1, pod={"application": "job"}) == ""
    assert w.create("urgent", cpu=1, pod={"priority": 1}) == "urgent"
    assert w.create("o1 o2", "owed", cpu=1) == "o1"
    assert w.create("w1 w2", app="spark", cpu=1) == "w1"


def test_a_queue_that_fell_below_its_guarantee_while_nothing_was_free_is_no_longer_held_back(w):
    w.queue("root", max={"cpu": 6}, backfill_for=0)
    w.queue("a", guaranteed={"cpu": 6})
    w.queue("b", guaranteed={"cpu": 2})
    w.queue("c")
    w.create("b1 b2", "b", cpu=1)
    w.create("c1 c2 c3", "c", cpu=1)
    w.create("big", "a", cpu=6)
    assert (w.create("b3", "b", cpu=1), w.reason("b3")) == ("", Reason.SAVING_UP)
    w.add("pinned1 pinned2", "c", cpu=1, pod={"gated": False})
    assert w.end("b1") == ""
    assert w.end("c1") == "b3"


def test_a_request_within_its_guarantee_saves_up_against_borrowers_at_once(w):
    w.queue("root", max={"cpu": 4})
    w.queue("owner", guaranteed={"cpu": 3})
    w.queue("borrower")
    w.create("b1 b2 b3 b4 b5", "borrower", cpu=1)
    w.create("o", "owner", cpu=3)
    assert [w.end(name) for name in ("b1", "b2", "b3")] == ["", "", "o"]


def test_a_queue_below_its_guarantee_still_saves_up_within_itself(w):
    w.queue("q", max={"cpu": 10}, guaranteed={"cpu": 10})
    w.create("holder", cpu=5)
    w.create("big", cpu=8)
    w.wait(5 * MINUTE)
    assert w.create("small", cpu=1) == ""


def test_an_old_backlog_does_not_turn_fair_order_into_first_come(w):
    w.queue("root", max={"cpu": 6})
    w.queue("a")
    w.queue("b")
    w.create(many("a", 50), "a", cpu=1)
    w.wait(6 * MINUTE)
    w.create(many("b", 50), "b", cpu=1)
    for name in many("a", 5).split():
        w.end(name)
    assert (w.used("a"), w.used("b")) == (3, 3)


def test_two_savers_do_not_wait_for_each_other(w):
    w.queue("q", max={"cpu": 10, "gpu": 10}, backfill_for=0)
    w.create("holder", cpu=3, gpu=3)
    w.create("needs-gpu", cpu=6, gpu=8)
    w.create("needs-cpu", cpu=8, gpu=6)
    assert w.end("holder") == "needs-gpu"


def test_a_request_within_its_queues_overdraft_may_pass_an_ancestor(w):
    w.queue("ml", max={"cpu": 4}, backfill_for=float("inf"))
    w.queue("ml.owner", guaranteed={"cpu": 2}, overdraft={"cpu": 2000})
    w.queue("ml.borrower")
    w.create("b", "ml.borrower", cpu=4)
    assert w.create("polite", "ml.owner", cpu=1, pod={"may_overdraw": False}) == ""
    assert w.create("o1 o2 o3", "ml.owner", cpu=1) == "o1 o2"


def test_a_cpu_pod_behind_10000_blocked_gpu_pods_goes_without_a_look_at_them(w):
    w.queue("q", max={"cpu": 100_000, "gpu": 1})
    for index, name in enumerate(many("gpu", 10_001).split()):
        w.add(name, cpu=1 + index / 1000, gpu=1)
    w.decide()
    w.wait(10 * MINUTE)
    w.add("cpu", cpu=1)
    assert [release.pods[0].name for release in w.engine.decide(w.now, steps=4)] == ["cpu"]
