"""Drivers that have no gang and no worker hold at most half of a level."""

from gatekeeper.core.model.records import EvictionRules, Reason
from tests.core.world import MINUTE, flavors, milli

DRIVER = {"driver": True}


def drivers(w, names, queue="q", pod=DRIVER, **amounts):
    for name in names.split():
        w.add(name, queue, app=name, pod=pod, **amounts)
    return w.decide()


def test_drivers_take_half_and_one_more_goes_as_each_gets_a_worker(w):
    w.queue("q", max={"cpu": 6})
    assert drivers(w, "a b c d e f g h", cpu=1) == "a b c"
    verdict = w.why("d")
    assert (verdict.reason, verdict.wanted, verdict.free, verdict.max) == (Reason.QUOTA_EXCEEDED, 1000, 0, 3000)
    assert "half of the queue's max" in verdict.message
    assert w.create("a1", app="a", cpu=1) == "a1 d"
    assert w.restart() == ""
    assert w.end("a1") == ""
    assert w.end("a") == ""
    assert w.end("b") == "e"


def test_the_first_driver_goes_whatever_its_size(w):
    w.queue("q", max={"cpu": 6})
    assert drivers(w, "a b", cpu=5) == "a"
    assert drivers(w, "huge", cpu=7) == ""
    assert w.reason("huge") == Reason.EXCEEDS_MAX
    assert w.end("a") == "b"


def test_the_half_binds_at_each_level_and_follows_its_max(w):
    w.queue("root", max={"cpu": 4})
    w.queue("x")
    w.queue("y")
    assert drivers(w, "a", "x", cpu=1) + drivers(w, "b c", "y", cpu=1) == "ab"
    assert w.why("c").queue == "root"
    assert w.queue("root", max={"cpu": 6}) == "c"
    w.queue("z", max={"cpu": 2})
    w.queue("root")
    assert drivers(w, "d e", "z", cpu=1) == "d"
    assert w.queue("z", max={"cpu": 4}) == "e"


def test_the_half_binds_in_a_flavor_and_within_a_users_limit(w):
    w.queue("q", max={"cpu__a": 2, "cpu__b": 2}, flavors=flavors("a b"))
    assert drivers(w, "x y z", cpu=1) == "x y"
    assert w.given("x y") == "a b"
    w.queue("people", user_limits={"*": milli({"cpu": 4})})
    assert drivers(w, "d1 d2 d3", "people", pod=DRIVER | {"user": "ada"}, cpu=1) == "d1 d2"
    assert "half of their user's limit" in w.why("d3").message
    assert drivers(w, "other", "people", pod=DRIVER | {"user": "bob"}, cpu=1) == "other"


def test_a_driver_that_waits_for_the_half_neither_saves_up_nor_evicts(w):
    rules = EvictionRules(when_outranked=True, min_runtime=0)
    w.queue("q", max={"cpu": 4}, eviction=rules)
    assert drivers(w, "a b", cpu=1) + w.create("filler", cpu=1) == "a bfiller"
    drivers(w, "c", pod=DRIVER | {"priority": 9}, cpu=2)
    w.wait(10 * MINUTE)
    assert w.evict() == ""
    assert w.create("small", cpu=1) == "small"
