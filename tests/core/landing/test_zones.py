"""A gang whose nodes must agree in a label."""

from gatekeeper.core.model.records import Constraints, EvictionRules, GangSpec, Mode, Role, WaitingJobs
from gatekeeper.core.model.resources import Size
from gatekeeper.core.model.selectors import Requirement
from tests.core.landing.cloud import ZONE
from tests.core.world import MINUTE, flavors, milli

TIMEOUT = 15 * MINUTE


def test_a_gang_goes_to_the_zone_that_has_room_for_all_of_it(c):
    c.queue("q", gang_topology=ZONE), c.grow(3, zone="a"), c.grow(4, zone="b"), c.job("g", 4)
    assert c.where("g", ZONE) == "b b b b"


def test_two_gangs_do_not_count_on_the_same_nodes(c):
    c.queue("q", gang_topology=ZONE, mode=Mode.HOLD), c.grow(4, zone="a"), c.grow(4, zone="b")
    c.job("g", 4), c.job("h", 4), c.queue("q", gang_topology=ZONE)
    assert (c.where("g", ZONE), c.where("h", ZONE)) == ("a a a a", "b b b b")


def test_from_no_nodes_one_member_goes_first_and_the_quota_is_kept_for_the_others(c):
    c.queue("q", gang_topology=ZONE, max={"cpu": 4})
    assert (c.job("g", 4, suspends=False), c.create("other", cpu=1), c.reason("g0.1")) == ("g0.0", "", "Placing")
    assert "once pod g0.0 has a node" in c.why("g0.1").message
    c.wait(2 * TIMEOUT), c.restart(), c.wait(2 * TIMEOUT), c.grow(1, zone="b"), c.grow(3, zone="a")
    assert c.where("g", ZONE) == "- - - b"


def test_the_first_member_of_a_resumed_job_waits_until_its_gang_exists(w):
    w.queue("q", gang_topology=ZONE, max={"cpu": 2})
    assert w.suspended("job", reserve={"cpu": 2}, cpu=1) == "job"
    assert (w.create("g1", app="job", size=2, cpu=1), w.reason("g1")) == ("", "GangIncomplete")
    assert (w.create("g2", app="job", size=2, cpu=1), w.reason("g2")) == ("g1", "Placing")


def test_a_reservation_lapses_while_no_member_can_go_first(w):
    w.queue("q", gang_topology=ZONE, max={"cpu": 2, "gpu": 1}), w.create("other", gpu=1)
    assert w.create("g1", app="g", reserve={"cpu": 2}, cpu=1) == "g1"
    w.create("g2", app="g", reserve={"cpu": 2}, cpu=1, gpu=1), w.lose("g1")
    assert w.reserved() == 2
    w.wait(2 * TIMEOUT)
    assert w.reserved() == 0


def test_a_zone_that_is_sold_out_is_left_for_another(c):
    c.queue("q", gang_topology=ZONE), c.job("g", 4), c.grow(3, zone="a"), c.says("g", refused=True), c.wait(MINUTE)
    assert c.where("g", ZONE) == "- gated gated gated"
    c.grow(4, zone="b"), c.job("h", 2)
    assert c.where("g", ZONE) == "b b b b"
    assert c.where("h", ZONE) == "- gated"
    # No other zone has a node for it, so it tries the one that was sold out after all.
    c.says("h", refused=True), c.wait(MINUTE)
    assert c.where("h", ZONE) == "a a"


def test_with_no_zone_left_it_goes_to_the_next_flavor_and_then_backs_off(c):
    c.queue("q", gang_topology=ZONE, flavors=flavors("x y")), c.grow(3, "x", "a"), c.grow(3, "y", "a"), c.job("g", 4)
    c.wait(TIMEOUT)
    assert c.where("g") == "- y y y"
    c.wait(TIMEOUT)
    assert c.reason("g") == "BackingOff"


def test_a_replacement_joins_its_gangs_zone_under_a_new_leader_too(c):
    c.queue("q", gang_topology=ZONE), c.grow(1, zone="a"), c.grow(2, zone="b"), c.job("g", 2)
    lost = c.of("g")[0]
    c.lose(lost.uid), c.restart(), c.create("new", app="g", gang=lost.gang, cpu=1)
    assert c.where("g", ZONE) == "b b"


def test_the_member_that_is_hardest_to_place_goes_first_if_it_comes_soon(c):
    c.queue("q", gang_topology=ZONE)
    gang = GangSpec(roles=(Role("head", 1, Size(milli({"cpu": 4}))), Role("worker", 2, Size(milli({"x/gpu": 1})))))
    assert c.create("head", app="g", gang=gang, cpu=4, pod={"role": "head"}) == ""
    assert c.create("w1 w2", app="g", gang=gang, pod={"role": "worker"}, **{"x/gpu": 1}) == "w1"
    assert (c.create("driver", app="h", gang=gang, cpu=4, pod={"role": "head"}), c.wait(3)) == ("", "driver")


def test_the_first_member_obeys_another_members_own_zone(c):
    c.queue("q", gang_topology=ZONE), c.grow(2, zone="a"), c.grow(3, zone="b"), c.add("g1", app="g", size=2, cpu=1)
    c.create("g2", app="g", size=2, cpu=0.5, pod={"constraints": Constraints((Requirement(ZONE, "In", ("b",)),))})
    assert c.where("g", ZONE) == "b b"


def test_the_annotation_comes_before_the_queues_setting_and_observe_holds_nobody(c):
    c.queue("q", gang_topology=ZONE), c.queue("plain"), c.queue("watch", gang_topology=ZONE, mode=Mode.OBSERVE)
    assert c.create("a1 a2", app="a", size=2, pod={"topology": ""}) == "a1 a2"
    assert c.create("b1 b2", "plain", app="b", size=2, pod={"topology": ZONE}) == "b1"
    assert c.create("c1 c2", "watch", app="c", size=2) == "c1 c2"
    assert c.create("d1 d2", app="d") == "d1 d2"


def test_another_member_goes_first_once_the_first_is_lost_and_all_go_once_the_setting_does(c):
    c.queue("q", gang_topology=ZONE), c.create("g1 g2 g3", app="g", size=3, pod={"revision": "r"})
    assert (c.add("g4", app="g", size=3, pod={"revision": "r"}), c.lose("g1")) == (None, "g2")
    assert c.queue("q") == "g3 g4"


def test_a_gang_that_is_evicted_as_unstarted_stops_skipping_the_zones_that_have_failed(c):
    c.queue("q", gang_topology=ZONE, gang_timeout=2 * MINUTE), c.grow(1, zone="a"), c.job("g", 2)
    c.says("g", refused=True), c.wait(MINUTE)
    assert (c.suspensions, c.where("g")) == (["g"], "- gated")
    c.engine.permit_eviction(True)
    c.queue("q", gang_topology=ZONE, gang_timeout=2 * MINUTE, eviction=EvictionRules(when_unstarted_for=MINUTE))
    c.grow(1, zone="a"), c.wait(5 * MINUTE)
    assert c.where("g", ZONE) == "a a"


def test_a_gang_in_a_queue_that_never_suspends_skips_no_zone(c):
    c.queue("q", gang_topology=ZONE), c.grow(1, zone="a"), c.job("g", 2), c.says("g", refused=True), c.wait(MINUTE)
    c.queue("q", gang_topology=ZONE, waiting_jobs=WaitingJobs.GATE), c.grow(1, zone="a"), c.job("h", 2)
    assert c.where("h", ZONE) == "a a"


def test_a_gang_keeps_its_place_among_max_applications_while_no_member_is_released(w):
    roles = Role("head", 1, Size(milli({"cpu": 1, "pods": 1}))), Role("worker", 1, Size(milli({"cpu": 2, "pods": 1})))
    member = {"app": "g", "gang": GangSpec(roles=roles)}
    w.queue("q", gang_topology=ZONE, max_applications=1)
    assert (w.create("head", pod={"role": "head"}, cpu=1, **member), w.reason("head")) == ("", "Placing")
    assert (w.create("other", cpu=1), w.reason("other")) == ("", "MaxApplications")
    assert w.create("worker", pod={"role": "worker"}, cpu=2, **member) == "worker"
    assert w.end("head worker") == "other"
