"""Requests without a pod: suspended Jobs."""

from gatekeeper.core.model.records import GangSpec, Role, Workload
from gatekeeper.core.model.resources import Size
from tests.core.world import MINUTE, flavors, milli

ONE_CPU = Size(milli({"cpu": 1, "pods": 1}))
FOUR = GangSpec(roles=(Role("pod", 4, ONE_CPU),))
MEMBER = {"role": "pod"}


def test_a_job_waits_in_line_and_its_turn_keeps_room_for_its_pod(w):
    w.queue("q", max={"cpu": 1}), w.create("first", cpu=1)
    assert (w.suspended("job", cpu=1), w.create("later", cpu=1), w.reason("job")) == ("", "", "QuotaExceeded")
    assert (w.end("first"), w.used(), w.reserved()) == ("job", 0, 1)
    assert (w.create("pod", app="job", cpu=1), w.used(), w.reserved()) == ("pod", 1, 0)


def test_a_gangs_job_reserves_its_whole_minimum(w):
    w.queue("q", max={"cpu": 5}), w.create("first", cpu=2)
    assert (w.suspended("job", gang=FOUR, pod=MEMBER, cpu=1), w.why("job").wanted) == ("", 4000)
    assert (w.end("first"), w.used(), w.reserved(), w.create("later", cpu=2)) == ("job", 0, 4, "")
    for name in ("p1", "p2", "p3", "p4"):
        assert w.create(name, app="job", gang=FOUR, pod=MEMBER, cpu=1) == name
    assert (w.used(), w.reserved()) == (4, 0)


def test_a_gang_with_a_declared_size_takes_up_the_reservation_once_it_is_complete(w):
    w.queue("q", max={"cpu": 2})
    assert w.suspended("job", gang=GangSpec(roles=(Role("", 2, ONE_CPU),)), cpu=1) == "job"
    assert (w.create("later", cpu=1), w.create("p1", app="job", size=2, cpu=1)) == ("", "")
    assert (w.create("p2", app="job", size=2, cpu=1), w.reserved()) == ("p1 p2", 0)


def test_a_reservation_that_no_pod_takes_up_lapses(w):
    w.queue("q", max={"cpu": 5}), w.suspended("gang", gang=FOUR, pod=MEMBER, cpu=1), w.suspended("job", cpu=1)
    assert (w.create("later", cpu=5), w.wait(MINUTE - 1), w.wait(1)) == ("", "", "later")


def test_a_template_that_understates_its_pods_gains_nothing(w):
    w.queue("q", max={"cpu": 6}), w.create("other", cpu=1)
    w.suspended("gang", gang=FOUR, pod=MEMBER, cpu=1), w.suspended("job", cpu=1)
    assert w.create("big", app="job", cpu=2) == ""
    assert w.create("p1 p2 p3 p4", app="gang", gang=FOUR, pod=MEMBER, cpu=1.5) == ""


def test_a_resumed_job_has_its_place_among_max_applications(w):
    w.queue("q", max={"cpu": 9}, max_applications=1)
    assert (w.suspended("one", gang=FOUR, pod=MEMBER, cpu=1), w.suspended("two", cpu=1)) == ("one", "")
    assert w.create("p1", app="one", gang=FOUR, pod=MEMBER, cpu=1) == "p1"


def test_a_jobs_pods_take_the_flavor_that_was_kept_for_it(w):
    w.queue("q", max={"cpu__a": 4, "cpu__b": 4}, flavors=flavors("a b")), w.create("first", cpu=1)
    assert w.suspended("job", gang=FOUR, pod=MEMBER, cpu=1) == "job"
    w.end("first"), w.create("p1 p2 p3 p4", app="job", gang=FOUR, pod=MEMBER, cpu=1)
    assert w.given("p1 p2 p3 p4") == "b b b b"


def test_each_further_pod_of_a_resumed_job_adds_to_what_is_kept(w):
    w.queue("q", max={"cpu": 3}), w.suspended("job", cpu=1)
    assert w.create("e1 e2 e3", app="job", kind=Workload, pod={"is_extra": True}, cpu=1) == "e1 e2"
    assert (w.reserved(), w.suspended("next", cpu=1)) == (3, "")
    assert (w.create("p1 p2 p3", app="job", cpu=1), w.used(), w.reserved()) == ("p1 p2 p3", 3, 0)
