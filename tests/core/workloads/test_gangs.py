import pytest

from gatekeeper.core.model.records import EVERY_MEMBER, Mode, Progress, Reason, Verdict
from tests.core.world import MINUTE, many


def test_no_member_is_released_until_all_exist_and_all_fit(w):
    w.queue("q", max={"cpu": 4})
    w.create("holder", cpu=2)
    assert w.create("a b", app="g", size=3, cpu=1) == ""
    assert "2 of 3" in w.why("a").message
    assert w.create("c", app="g", size=3, cpu=1) == ""
    assert (w.reason("b"), w.why("b").wanted) == (Reason.QUOTA_EXCEEDED, 3000)
    assert w.end("holder") == "a b c"
    assert len(w.releases) == 2


def test_a_gang_of_5000_pods_that_all_differ_is_one_release(w):
    w.queue("q", max={"cpu": 20_000})
    for index, name in enumerate(many("p", 5000).split()):
        w.create(name, app="g", size=5000, cpu=1 + index / 1000)
    assert [len(release.pods) for release in w.releases] == [5000]


def test_members_beyond_the_minimum_come_one_at_a_time(w):
    w.queue("q", max={"cpu": 3})
    assert w.create("a b c d e", app="g", size=2, cpu=1) == "a b c"
    assert [len(release.pods) for release in w.releases] == [2, 1]


def test_a_gang_larger_than_the_max_can_never_fit(w):
    w.queue("q", max={"cpu": 2})
    w.create("a b c", app="g", size=3, cpu=1)
    assert w.reason("c") == Reason.EXCEEDS_MAX


def test_the_largest_size_counts_and_the_pod_is_told_of_the_disagreement(w):
    w.queue("q")
    w.create("a", app="g", size=2)
    assert w.create("b", app="g", size=3) == ""
    assert "disagree" in w.why("a").message
    assert w.change("b", gang=w.pods["a"].gang) == "a b"


def test_terminating_and_otherwise_gated_members_do_not_count(w):
    w.queue("q")
    w.create("a b", app="g", size=3)
    w.change("b", deleted_at=w.now)
    w.create("c", app="g", size=3, pod={"obstacle": Verdict(Reason.OTHER_GATE, "")})
    assert w.create("d", app="g", size=3) == ""
    assert w.change("c", obstacle=None) == "a c d"


def test_a_gang_is_as_old_as_its_oldest_member(w):
    w.queue("q", max={"cpu": 2})
    w.create("holder", cpu=2)
    w.create("a", app="g", size=2, cpu=1)
    w.wait(5)
    w.create("lone", cpu=2)
    w.create("b", app="g", size=2, cpu=1)
    assert w.end("holder") == "a b"


def test_a_gang_waits_if_any_member_lacks_a_required_limit(w):
    w.queue("q", max={"limits_cpu": 10})
    w.create("a", app="g", size=2, limits_cpu=1)
    assert w.create("b", app="g", size=2, pod={"unlimited": ("limits.cpu",)}) == ""
    assert w.reason("a") == Reason.LIMITS_REQUIRED


def test_reserving_drivers_do_not_fill_the_queue_with_drivers(w):
    w.queue("q", max={"cpu": 10})
    released = [w.create(f"d{n}", app=f"app{n}", reserve={"cpu": 5}, cpu=1) for n in range(10)]
    assert released == ["d0", "d1", *[""] * 8]
    assert (w.used(), w.reserved()) == (2, 8)
    assert w.create("e1 e2 e3 e4 e5", app="app1", cpu=1) == "e1 e2 e3 e4"
    assert (w.used(), w.reserved()) == (6, 4)


def test_a_member_beyond_the_reservation_asks_only_for_the_excess(w):
    w.queue("q", max={"cpu": 5})
    w.create("driver", app="g", reserve={"cpu": 4}, cpu=1)
    assert w.create("big", app="g", cpu=4) == "big"
    assert (w.used(), w.reserved()) == (5, 0)


def test_the_unused_part_of_a_reservation_lapses(w):
    w.queue("q", max={"cpu": 5})
    w.create("driver", app="g", reserve={"cpu": 5}, cpu=1)
    w.create("other", cpu=4)
    assert w.wait(15 * MINUTE - 1) == ""
    assert w.wait(1) == "other"
    assert w.create("worker", app="g", cpu=1) == ""


def test_a_gang_with_no_live_pod_is_forgotten_and_queues_afresh(w):
    w.queue("q", max={"cpu": 2})
    w.create("a b", app="g", size=2, cpu=1)
    w.create("other", cpu=2)
    assert w.lose("a b") == "other"
    w.end("other")
    assert w.create("c", app="g", size=2, cpu=1) == ""


def test_a_lost_members_share_waits_for_its_replacement_but_a_finished_ones_does_not(w):
    w.queue("q", max={"cpu": 3})
    w.create("a b c", app="g", size=3, cpu=1)
    w.create("o1 o2", cpu=1)
    w.wait(60 * MINUTE)
    assert w.lose("a") == ""
    assert w.create("a2", app="g", size=3, cpu=1) == "a2"
    assert w.end("b") == "o1"
    assert w.lose("c") == ""
    assert w.wait(15 * MINUTE) == "o2"


def test_each_lost_share_lapses_at_its_own_time(w):
    w.queue("q")
    w.create("a b c", app="g", size=3, cpu=1)
    w.lose("a")
    w.wait(10 * MINUTE)
    w.lose("b")
    w.wait(5 * MINUTE)
    assert w.reserved() == 1


def test_a_lost_extra_leaves_nothing_reserved(w):
    w.queue("q")
    w.create("a b c", app="g", size=2, cpu=1)
    w.lose("c")
    assert w.reserved() == 0


def test_relabelling_a_released_member_does_not_reopen_its_share(w):
    w.queue("q", max={"cpu": 2})
    w.create("a b", app="g", reserve={"cpu": 2}, cpu=1)
    w.change("b", application="another")
    assert w.create("c", app="g", cpu=1) == ""


def test_a_jobs_short_last_wave_runs(w):
    w.queue("q")
    w.engine.observe_progress("j", Progress("job", "", EVERY_MEMBER, 6))
    assert w.create("a b", size=4, pod={"application": "job"}) == ""
    w.engine.observe_progress("j", Progress("job", "", EVERY_MEMBER, 2))
    assert w.decide() == "a b"


def test_a_small_job_does_not_cap_a_gang_that_spans_jobs(w):
    w.queue("q")
    w.engine.observe_progress("leader", Progress("set", "", 1, 1))
    assert w.create("l", app="set", size=3) == ""
    assert w.create("w1 w2", app="set", size=3) == "l w1 w2"


def test_a_half_released_gang_is_finished_first_after_a_restart(w):
    w.queue("q", max={"cpu": 4})
    w.add("urgent", cpu=2, pod={"priority": 9})
    w.add("z1", app="g", size=4, cpu=1, pod={"gated": False, "admitted_at": w.now})
    w.add("z2 z3 z4", app="g", size=4, cpu=1)
    assert w.restart() == "z2 z3 z4"


@pytest.mark.parametrize("since_admission", [MINUTE, 60 * MINUTE])
def test_a_restart_rebuilds_reservations_from_free_quota_only(w, since_admission):
    w.queue("q", max={"cpu": 4})
    w.add("g0", app="g", size=4, cpu=1, pod={"gated": False, "admitted_at": w.now - since_admission})
    w.add("o1 o2 o3", cpu=1, pod={"gated": False, "admitted_at": w.now})
    w.add("g1 g2 g3", app="g", size=4, cpu=1)
    assert w.restart() == ""
    assert (w.used(), w.reserved()) == (4, 0)
    assert w.end("o1") == "g1"


def test_a_rebuilt_reservation_lapses_by_its_first_admission(w):
    w.queue("q", max={"cpu": 5})
    w.create("driver", app="g", reserve={"cpu": 5}, cpu=1)
    w.create("other", cpu=1)
    w.wait(10 * MINUTE)
    assert (w.restart(), w.reserved()) == ("", 4)
    assert w.wait(5 * MINUTE) == "other"


def test_a_gang_that_started_under_observe_is_not_stranded_by_enforce(w):
    w.queue("q", mode=Mode.OBSERVE)
    w.create("a", app="g", size=3, cpu=1)
    w.queue("q")
    assert w.create("b", app="g", size=3, cpu=1) == "b"


def test_placeholders_cost_nothing_and_keep_the_reservation_alive(w):
    w.queue("q", max={"cpu": 4})
    w.create("driver", app="g", reserve={"cpu": 4}, cpu=1)
    assert w.create("ph", app="g", cpu=3, pod={"placeholder": True}) == "ph"
    w.create("other", cpu=1)
    assert w.wait(60 * MINUTE) == ""
    assert w.restart() == ""
    assert w.lose("ph") == "other"


def test_replacing_terminating_members_does_not_inflate_the_minimum(w):
    w.queue("q", max={"cpu": 6})
    w.create("a b c", app="g", size=3, cpu=1)
    for name in "abc":
        w.change(name, deleted_at=w.now + 30)
    w.create("a2 b2 c2", app="g", size=3, cpu=1)
    w.lose("a b c")
    assert (w.used(), w.reserved()) == (3, 0)


def test_extras_too_few_to_form_a_gang_run_after_it(w):
    w.queue("q", max={"cpu": 3})
    w.create("a b c d e", app="g", size=3, cpu=1)
    assert w.end("a b c") == "d e"


def test_a_new_wave_does_not_start_on_what_one_failed_member_left(w):
    w.queue("q", max={"cpu": 3})
    w.create("a b c", app="g", size=3, cpu=1)
    w.create("other", cpu=2)
    assert w.end("a b") == "other"
    w.add("d e f", app="g", size=3, cpu=1)
    assert (w.lose("c"), w.reserved()) == ("", 0)
    assert w.end("other") == "d e f"


def test_a_gang_that_fails_whole_keeps_its_quota_for_replacements_that_already_wait(w):
    w.queue("q", max={"cpu": 2})
    w.create("a b", app="g", size=2, cpu=1)
    w.create("other", cpu=1)
    w.change("a", deleted_at=w.now + 30)
    w.create("a2", app="g", size=2, cpu=1)
    assert (w.lose("a b"), w.reserved()) == ("a2", 1)


def test_under_hold_a_reservation_covers_only_pods_that_use_it(w):
    w.queue("q", max={"gpu": 4})
    w.create("driver", app="g", reserve={"gpu": 2}, cpu=1)
    w.queue("q", max={"gpu": 4}, mode=Mode.HOLD)
    assert w.create("no-gpu", app="g", cpu=64) == ""
    assert w.create("worker", app="g", cpu=1, gpu=1) == "worker"
