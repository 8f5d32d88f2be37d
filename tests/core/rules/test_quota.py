"""Charging, fit and the tree."""

import pytest

from gatekeeper.core.model.records import Mode, Reason, Verdict
from gatekeeper.core.model.resources import Size
from tests.core.world import milli

BYPASSED = {"gated": False, "bound": True}


def test_pods_past_the_max_wait_and_go_in_order_as_quota_frees(w):
    w.queue("q", max={"cpu": 10, "memory": 100})
    assert w.create("p1 p2 p3 p4", cpu=5, memory=50) == "p1 p2"
    assert w.why("p3")[2:7] == ("root.q", "cpu", 5000, 0, 10_000)
    assert w.end("p2") == "p3"
    assert w.lose("p1") == "p4"


@pytest.mark.parametrize(("gpu_max", "gpus_used"), [(5, 6), (0, 1)])
def test_a_queue_over_its_gpu_max_still_admits_a_cpu_pod(w, gpu_max, gpus_used):
    w.queue("q", max={"cpu": 20, "gpu": 10})
    w.create("big", cpu=8, gpu=gpus_used)
    w.queue("q", max={"cpu": 10, "gpu": gpu_max})
    assert w.create("small", cpu=1) == "small"
    assert w.create("another", cpu=1, gpu=1) == ""


def test_a_resource_that_the_queue_does_not_list_is_unlimited(w):
    w.queue("q", max={"cpu": 1})
    assert w.create("p", cpu=1, storage=10**12) == "p"


def test_a_max_binds_at_every_level_even_below_a_childs(w):
    w.queue("root", max={"cpu": 12})
    w.queue("ml", max={"cpu": 8})
    w.queue("ml.a", max={"cpu": 100})
    w.queue("web.x")
    assert w.create("a1 a2 a3", "ml.a", cpu=4) == "a1 a2"
    assert w.why("a3").queue == "root.ml"
    assert w.create("x1 x2", "web.x", cpu=4) == "x1"
    assert w.why("x2").queue == "root"
    assert w.create("huge", "ml.a", cpu=9) == ""
    assert (w.reason("huge"), w.why("huge").queue) == (Reason.EXCEEDS_MAX, "root.ml")
    w.end("a1 a2 a3 x1 x2")
    assert w.queue("ml", max={"cpu": 9}) == "huge"


def test_priority_goes_first_then_age_then_arrival_and_small_pods_pass(w):
    w.queue("q", max={"cpu": 4})
    w.create("holder", cpu=3)
    w.create("z-first a-second", cpu=2)
    w.wait(1)
    w.create("late", cpu=2)
    w.create("urgent", cpu=2, pod={"priority": 10})
    assert w.create("small", cpu=1) == "small"
    assert w.end("holder small") == "urgent z-first"
    assert w.end("urgent z-first") == "a-second late"


def test_a_deleted_queues_pods_still_count_against_its_ancestors(w):
    w.queue("ml", max={"cpu": 4})
    w.queue("ml.a")
    w.queue("ml.b")
    w.create("a1 a2", "ml.a", cpu=3)
    w.delete_queue("ml.a")
    assert w.reason("a2") == Reason.QUEUE_NOT_FOUND
    assert w.create("b", "ml.b", cpu=3) == ""
    assert w.end("a1") == "b"


def test_a_pod_waits_for_its_queue_and_is_told_the_nearest_name(w):
    w.queue("training")
    w.create("p", "trainig", cpu=1)
    assert "Did you mean training?" in w.why("p").message
    assert w.queue("trainig") == "p"


def test_a_parent_takes_no_pods_until_it_is_a_leaf_again(w):
    w.queue("ml")
    w.queue("ml.a")
    w.create("p", "ml", cpu=1)
    w.create("r", "root", cpu=1)
    assert (w.reason("p"), w.reason("r")) == (Reason.QUEUE_NOT_LEAF, Reason.QUEUE_NOT_LEAF)
    assert w.delete_queue("ml.a") == "p"


def test_a_name_that_only_a_pod_uses_does_not_make_its_parent_a_parent(w):
    w.queue("ml")
    w.create("typo", "ml.oops", cpu=1)
    assert w.create("p", "ml", cpu=1) == "p"


def test_an_invalid_queue_stops_its_subtree_alone(w):
    w.queue("bad", problem="spec.max.cpu is wrong")
    w.queue("bad.leaf")
    w.queue("good")
    assert w.create("b", "bad.leaf", cpu=1) == ""
    assert w.create("g", "good", cpu=1) == "g"
    assert "spec.max.cpu is wrong" in w.why("b").message
    assert w.queue("bad") == "b"


def test_namespaces_bind_at_every_level(w):
    w.queue("ml", namespaces=("ml-*",))
    w.queue("ml.a", namespaces=("ml-a", "web"))
    for namespace in ("ml-a", "ml-b", "web"):
        w.create(namespace, "ml.a", pod={"namespace": namespace})
    assert [w.why(name) and w.why(name).queue for name in ("ml-a", "ml-b", "web")] == [None, "root.ml.a", "root.ml"]
    assert w.queue("ml") == "web"


def test_a_namespace_with_a_default_queue_uses_another_only_by_invitation(w):
    w.queue("home")
    w.queue("other")
    assert w.create("at-home", "home", pod={"default_queue": "root.home"}) == "at-home"
    assert w.create("away", "other", pod={"default_queue": "root.home"}) == ""
    assert w.reason("away") == Reason.NAMESPACE_NOT_ALLOWED
    assert w.queue("other", namespaces=("ns",)) == "away"


def test_a_pod_that_skipped_the_gate_is_charged_and_reserves_nothing(w):
    w.queue("q", max={"cpu": 4})
    w.create("pinned", cpu=3, app="x", reserve={"cpu": 4}, pod=BYPASSED)
    assert (w.used(), w.reserved()) == (3, 0)
    assert w.create("p1 p2", cpu=1) == "p1"


def test_a_pod_that_skipped_the_gate_cannot_spend_a_missing_or_closed_queue(w):
    w.queue("home")
    w.queue("closed", namespaces=("others",))
    w.create("a", "closed", cpu=1, pod=BYPASSED | {"default_queue": "root.home"})
    w.create("b", "later", cpu=2, pod=BYPASSED | {"default_queue": "root.home"})
    w.create("c", "closed", cpu=4, pod=BYPASSED)
    assert (w.used("home"), w.used("closed"), w.used("root")) == (3, 0, 3)
    w.queue("closed", namespaces=("ns",))
    assert (w.used("home"), w.used("closed")) == (2, 5)


def test_a_terminating_pod_is_charged_until_a_minute_past_its_deletion_time(w):
    w.queue("q", max={"cpu": 1})
    w.create("old new", cpu=1)
    w.change("old", deleted_at=w.now + 30)
    assert w.wait(89) == ""
    assert w.wait(1) == "new"
    w.change("old", bound=True)
    assert w.used() == 1


def test_a_terminating_pod_is_not_released(w):
    w.queue("q", max={"cpu": 1})
    w.create("a b c", cpu=1)
    w.change("b", deleted_at=w.now)
    assert w.end("a") == "c"


def test_a_resize_moves_the_charge(w):
    w.queue("q", max={"cpu": 4})
    w.create("a b", cpu=3)
    assert w.change("a", demand=Size(milli({"cpu": 1, "pods": 1}))) == "b"


def test_a_pod_with_another_obstacle_takes_no_quota(w):
    w.queue("q", max={"cpu": 1})
    other = Verdict(Reason.OTHER_GATE, "gated by another")
    assert w.create("first", cpu=1, pod={"obstacle": other}) == ""
    assert w.why("first") == other
    assert w.create("second", cpu=1) == "second"
    w.change("first", obstacle=None)
    assert w.end("second") == "first"


def test_a_quota_on_limits_needs_the_pod_to_set_them(w):
    w.queue("q", max={"limits_cpu": 4})
    assert w.create("open", cpu=1, pod={"unlimited": ("limits.cpu",)}) == ""
    assert w.reason("open") == Reason.LIMITS_REQUIRED
    assert w.create("a b", cpu=1, limits_cpu=3, pod={"unlimited": ("limits.memory",)}) == "a"


def test_max_applications_counts_those_with_a_released_pod(w):
    w.queue("ml", max_applications=2)
    w.queue("ml.a")
    w.queue("ml.b")
    assert w.create("x1 x2", "ml.a", app="x") == "x1 x2"
    assert w.create("lone", "ml.b") == "lone"
    assert w.create("y1 y2", "ml.b", app="y") == ""
    assert w.reason("y1") == Reason.MAX_APPLICATIONS
    assert w.create("x3", "ml.a", app="x") == "x3"
    assert w.end("x1 x2") == ""
    assert w.end("x3") == "y1 y2"


def test_each_user_has_a_limit_of_their_own_and_a_group_shares_one(w):
    w.queue("q", user_limits={"*": milli({"cpu": 2}), "boss": milli({"cpu": 9})}, group_limits={"g": milli({"cpu": 3})})
    assert w.create("a1 a2 a3", cpu=1, pod={"user": "a", "group": "g"}) == "a1 a2"
    assert w.create("b1 b2", cpu=1, pod={"user": "b", "group": "g"}) == "b1"
    assert w.create("boss", cpu=9, pod={"user": "boss"}) == "boss"
    assert ("user a" in w.why("a3").message, "group g" in w.why("b2").message) == (True, True)
    assert w.end("b1") == "b2"


def test_a_pod_larger_than_its_users_limit_can_never_fit(w):
    w.queue("q", max={"cpu": 10}, user_limits={"*": milli({"cpu": 2})})
    assert w.create("big", cpu=3, pod={"user": "a"}) == ""
    assert (w.reason("big"), w.why("big").max, "user a" in w.why("big").message) == (Reason.EXCEEDS_MAX, 2000, True)
    assert w.queue("q", max={"cpu": 10}, user_limits={"*": milli({"cpu": 3})}) == "big"


def test_nothing_is_saved_up_for_a_request_that_its_users_limit_blocks(w):
    w.queue("q", max={"cpu": 10}, user_limits={"*": milli({"cpu": 6})}, backfill_for=0)
    w.create("b1", cpu=4, pod={"user": "b"})
    w.create("a1 a2", cpu=4, pod={"user": "a"})
    w.end("b1")
    assert (w.create("c1", cpu=3, pod={"user": "c"}), w.reason("a2")) == ("c1", Reason.USER_LIMIT)


def test_observe_reports_a_users_limit_and_does_not_enforce_it(w):
    w.queue("q", user_limits={"*": milli({"cpu": 2})}, mode=Mode.OBSERVE)
    assert w.create("a1 a2", cpu=2, pod={"user": "a"}) == "a1 a2"
    assert w.releases[1].observed.reason == Reason.USER_LIMIT


def test_observe_releases_and_reports_while_an_enforcing_ancestor_binds(w):
    w.queue("root", max={"cpu": 6})
    w.queue("q", max={"cpu": 2}, mode=Mode.OBSERVE)
    assert w.create("a b c d", cpu=2) == "a b c"
    assert [release.observed and release.observed.reason for release in w.releases] == [None, *["QuotaExceeded"] * 2]
    assert w.why("d").queue == "root"


def test_observe_ignores_gang_rules(w):
    w.queue("q", mode=Mode.OBSERVE)
    assert w.create("a", app="g", size=3, cpu=1) == "a"
    assert w.releases[0].observed.reason == Reason.GANG_INCOMPLETE


def test_hold_binds_below_whatever_a_child_says_except_within_reservations(w):
    w.queue("ml.a", mode=Mode.ENFORCE)
    w.create("driver", "ml.a", app="x", reserve={"cpu": 2}, cpu=1)
    w.queue("ml", mode=Mode.HOLD)
    assert w.create("other", "ml.a", cpu=1) == ""
    assert w.create("w1 w2", "ml.a", app="x", cpu=1) == "w1"
    assert (w.reason("other"), w.reason("w2")) == (Reason.QUEUE_HELD, Reason.QUEUE_HELD)
    assert w.queue("ml") == "other w2"


def test_a_surge_pod_is_told_of_its_rollout_and_the_way_out(w):
    w.queue("q", max={"pods": 1})
    for name, revision in (("old", "a"), ("new", "b")):
        w.create(name, pod={"application": "ns/Deployment/web", "deployment": "web", "revision": revision})
    assert "rollout of Deployment web" in w.why("new").message
    assert "maxUnavailable: 1" in w.why("new").message
