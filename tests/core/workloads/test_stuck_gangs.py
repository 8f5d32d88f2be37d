"""Gangs that other systems leave waiting for ever or release in part. Each runs under one leader, and under many."""

import pytest

from gatekeeper.core.model.records import EVERY_MEMBER, Mode, Progress, Reason
from tests.core.world import MINUTE, World, many, milli


class NewLeaderEachTime(World):
    def decide(self):
        self.new_engine()
        return super().decide()


@pytest.fixture(params=[World, NewLeaderEachTime])
def any_leader(request):
    return request.param()


def test_a_gang_follows_its_pods_to_a_new_owner(any_leader):
    w = any_leader
    w.queue("q", max={"cpu": 3})
    w.create("a b c", size=3, cpu=1, pod={"application": "first owner"})
    for application in ("", "second owner"):
        for name in "abc":
            w.change(name, application=application)
    w.lose("a")
    assert w.create("a2", size=3, cpu=1, pod={"application": "second owner"}) == "a2"


def test_a_member_that_is_retried_after_its_peers_have_succeeded_runs(any_leader):
    w = any_leader
    w.queue("q")
    w.create("a b c", app="g", size=3, cpu=1)
    w.succeed("a b")
    w.lose("c")
    assert w.create("c2", app="g", size=3, cpu=1) == "c2"


def test_a_second_run_under_one_name_is_not_let_in_piecemeal_by_the_first_ones_pods(any_leader):
    w = any_leader
    w.queue("q", max={"cpu": 3})
    w.create("a b c", app="g", size=3, cpu=1)
    w.succeed("a b c")
    w.create("holder", cpu=1)
    for name in "def":
        assert (w.create(name, app="g", size=3, cpu=1), w.wait(9)) == ("", "")
    assert (w.wait(MINUTE), w.end("holder")) == ("", "d e f")


def test_a_retry_after_more_successes_than_the_size_runs_once_no_other_member_has_come(any_leader):
    w = any_leader
    w.queue("q")
    w.create("a b c d e", app="g", size=3, cpu=1)
    w.succeed("a b c d")
    w.lose("e")
    assert (w.create("e2", app="g", size=3, cpu=1), w.wait(9), w.wait(1)) == ("", "", "e2")


def test_the_short_last_wave_of_several_jobs_runs_whole(any_leader):
    w = any_leader
    w.queue("q")
    for job in ("x", "y"):
        w.report(job, Progress("set", "", members=2, left=1))
    assert (w.create("x3", app="set", size=4), w.create("y3", app="set", size=4)) == ("", "x3 y3")


def test_a_job_whose_pods_are_gone_still_counts_for_its_part(any_leader):
    w = any_leader
    w.queue("q")
    w.report("leader", Progress("set", "", members=1, left=0, size=3))
    w.report("workers", Progress("set", "", members=2, left=2))
    assert (w.create("w1", app="set", size=3), w.create("w2", app="set", size=3)) == ("", "w1 w2")


def test_a_job_with_more_parallelism_than_the_size_still_waits_for_the_size(any_leader):
    w = any_leader
    w.queue("q")
    w.report("job", Progress("g", "", members=5, left=4))
    assert (w.create("a b", app="g", size=3), w.wait(MINUTE)) == ("", "")


def test_a_released_pod_that_declares_no_gang_admits_none(any_leader):
    w = any_leader
    w.queue("q", max={"cpu": 3})
    w.create("helper", cpu=1, pod={"application": "workflow"})
    w.wait(MINUTE)
    for name in ("s1", "s2", "s3"):
        assert w.create(name, size=3, cpu=1, pod={"application": "workflow"}) == ""
    assert (w.wait(MINUTE), w.why("s1").wanted) == ("", 3000)
    assert w.end("helper") == "s1 s2 s3"


def test_it_makes_up_the_size_once_no_new_member_has_come_for_ten_seconds(any_leader):
    w = any_leader
    w.queue("q")
    w.create("early", app="g")
    w.create("a", app="g", size=3)
    assert (w.wait(MINUTE), w.reason("a")) == ("", Reason.GANG_INCOMPLETE)
    assert (w.create("b", app="g", size=3), w.wait(9), w.wait(1)) == ("", "", "a b")


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("reserve", [{"cpu": 4}, {"cpu": 4, "pods": 1}])
def test_no_churn_keeps_quota_idle_for_longer_than_the_timeout(w, reserve, overlap):
    w.queue("q", max={"cpu": 4})
    w.create("head p0 w1 w2", app="ray", reserve=reserve, cpu=1)
    w.create("other", cpu=2)
    released = w.lose("w1 w2").split()
    for turn in range(3 + overlap):
        released += w.wait(5 * MINUTE).split()
        if not overlap:
            released += w.lose(f"p{turn}").split()
        released += w.create(f"p{turn + 1}", app="ray", reserve=reserve, cpu=1).split()
        if overlap:
            released += w.lose(f"p{turn}").split()
    assert "other" in released


def test_a_head_that_is_replaced_again_and_again_does_not_renew_what_no_worker_fills(w):
    w.queue("q", max={"cpu": 4})
    w.create("h0 w1 w2 w3", app="ray", reserve={"cpu": 4}, cpu=1)
    w.lose("w1 w2 w3")
    w.create("other", cpu=3)
    for turn in range(4):
        w.wait(5 * MINUTE)
        w.create(f"h{turn + 1}", app="ray", reserve={"cpu": 4}, cpu=1)
        w.lose(f"h{turn}")
    assert not w.pods["other"].gated


def test_a_replacement_that_completed_the_gang_has_a_share_of_its_own(w):
    w.queue("q")
    w.create("a b c", app="g", size=3, cpu=1)
    w.succeed("a")
    w.lose("b")
    w.create("b2", app="g", size=3, cpu=1)
    w.wait(60 * MINUTE)
    assert (w.lose("b2"), w.reserved()) == ("", 1)


@pytest.mark.parametrize(("size", "cpu"), [(8, 1), (4, 2)])
def test_a_new_revision_that_needs_more_than_the_max_is_not_released_in_part(any_leader, size, cpu):
    w = any_leader
    w.queue("q", max={"cpu": 6})
    w.create(many("old", 4), app="web", size=4, cpu=1, pod={"revision": "1"})
    for name in many("old", 4).split():
        w.change(name, deleted_at=w.now + 30)
    assert [
        w.create(name, app="web", size=size, cpu=cpu, pod={"revision": "2"}) for name in many("new", size).split()
    ] == [""] * size
    assert (w.lose(many("old", 4)), w.reason("new00000")) == ("", Reason.EXCEEDS_MAX)
    assert w.queue("q", max={"cpu": 8}) == many("new", size)


def test_a_running_gang_that_grows_waits_for_all_of_the_difference(any_leader):
    w = any_leader
    w.queue("q", max={"cpu": 6})
    w.create("a b holder", app="g", size=2, cpu=1)
    w.change("holder", application="other", gang=None)
    assert [w.create(name, app="g", size=6, cpu=1) for name in "cdef"] == [""] * 4
    assert (w.reason("c"), w.why("c").wanted) == (Reason.QUOTA_EXCEEDED, 4000)
    assert w.end("holder") == "c d e f"


def test_a_rolling_update_to_larger_pods_goes_one_pod_at_a_time(any_leader):
    w = any_leader
    w.queue("q", max={"cpu": 6})
    w.create("old0 old1", app="web", size=2, cpu=1, pod={"revision": "1"})
    for turn in range(2):
        assert w.create(f"new{turn}", app="web", size=2, cpu=2, pod={"revision": "2"}) == f"new{turn}"
        w.lose(f"old{turn}")
    assert (w.used(), w.reserved()) == (4, 0)


@pytest.mark.parametrize("minimum", [{"size": 4}, {"reserve": {"cpu": 4}}])
def test_a_half_released_gang_is_finished_first_after_an_outage_longer_than_its_timeout(w, minimum):
    w.queue("q", max={"cpu": 4})
    w.add("z1", app="g", cpu=1, pod={"gated": False, "admitted_at": w.now}, **minimum)
    w.add("z2 z3 z4", app="g", cpu=1, **minimum)
    w.add("urgent", cpu=2, pod={"priority": 9})
    w.now += 60 * MINUTE
    assert (w.restart(), w.reserved()) == ("z2 z3 z4", 0)


def test_a_failed_jobs_straggler_does_not_wait_for_ever(w):
    w.queue("q")
    w.report("job", Progress("job", "", EVERY_MEMBER, left=0))
    assert (w.create("a", size=3, pod={"application": "job"}), w.wait(10)) == ("", "a")


def test_a_new_leader_keeps_a_users_limit(w):
    w.queue("q", user_limits={"*": milli({"cpu": 4})})
    ann = {"user": "ann"}
    w.create("driver", app="g", reserve={"cpu": 4}, cpu=1, pod=ann)
    w.wait(60 * MINUTE)
    w.create("other", cpu=3, pod=ann)
    assert w.create("e1 e2 e3", app="g", cpu=1, pod=ann) == ""
    assert (w.restart(), w.used()) == ("", 4)


def test_a_new_leader_keeps_a_hold(w):
    w.queue("q")
    w.create("driver", app="g", reserve={"cpu": 4}, cpu=1)
    w.wait(60 * MINUTE)
    w.queue("q", mode=Mode.HOLD)
    assert w.create("e1 e2 e3", app="g", cpu=1) == ""
    assert w.restart() == ""


def test_a_rollout_of_a_deployment_that_was_scaled_below_its_size(w):
    w.queue("q")
    w.create("a b c d", app="web", size=4, cpu=1, pod={"revision": "1"})
    w.lose("c d")
    w.wait(60 * MINUTE)
    assert w.create("n", app="web", size=4, cpu=2, pod={"revision": "2"}) + w.wait(MINUTE) == "n"


def test_a_workflows_later_larger_stage_is_whole(w):
    w.queue("q", max={"cpu": 4})
    w.create("a1 a2", size=2, cpu=1, pod={"application": "workflow"})
    w.succeed("a1 a2")
    w.create("holder", cpu=2)
    assert [w.create(f"b{i}", size=4, cpu=1, pod={"application": "workflow"}) for i in range(4)] == [""] * 4


def test_a_declared_gang_that_shrinks_and_grows_again(w):
    w.queue("q", max={"cpu": 5})
    w.create("a b c d e", app="g", size=5, cpu=1)
    w.create("f g", app="g", size=2, cpu=1)
    w.lose("a b c d e")
    w.wait(60 * MINUTE)
    w.create("holder", cpu=1)
    assert [w.create(name, app="g", size=5, cpu=1) for name in "xyz"] == ["", "", ""]
