"""Neither a drain nor a rollout hands a replica's quota to other work."""

import pytest

from tests.core.world import claim, flavors, milli


def replicas(w, names, revision="v1", queue="q", cpu=1, **more):
    w.wait(1)
    pod = {"serving": True, "deployment": "api", "revision": revision, "named": False}
    return w.create(names, queue, app="api", pod=pod, cpu=cpu, **more)


@pytest.fixture
def full(w):
    w.queue("q", max={"cpu": 3}, backfill_for=0)
    replicas(w, "a b c"), w.create("job", cpu=1, pod={"priority": 5})
    return w


def test_a_replacement_that_waits_goes_before_an_older_job(full):
    assert (replicas(full, "d"), full.lose("a")) == ("", "d")


def test_a_place_is_kept_for_ten_seconds(full):
    assert (full.lose("a b"), full.wait(5), replicas(full, "d")) == ("", "", "d")
    assert (full.wait(3), full.wait(2)) == ("", "job")


def test_a_lone_replica_keeps_its_place_among_the_applications_too(w):
    w.queue("q", max_applications=1)
    replicas(w, "a"), w.create("job")
    assert (w.lose("a"), replicas(w, "b"), w.lose("b"), w.wait(10)) == ("", "b", "", "job")
    assert (w.end("job"), w.engine.ledger.accounts) == ("", {})


def test_a_gang_that_is_made_again_keeps_its_place(w):
    w.queue("q", max={"cpu": 2})
    replicas(w, "a b", size=2), w.create("job", cpu=1)
    assert (w.lose("a b"), replicas(w, "c d", "v2", size=2)) == ("", "c d")


def test_a_kept_place_is_no_way_past_a_lowered_max(full):
    full.lose("a"), full.queue("q", max={"cpu": 2})
    assert (replicas(full, "d"), full.reason("d")) == ("", "QuotaExceeded")


def test_a_replacement_keeps_its_flavor(w):
    w.queue("q", max={"cpu__spot": 1, "cpu__demand": 1}, flavors=flavors("spot demand"))
    replicas(w, "a b"), w.create("job", cpu=1)
    assert (w.lose("b"), replicas(w, "c"), w.given("c")) == ("", "c", "demand")


def test_surge_finishes_a_rollout_in_a_full_queue(full):
    full.queue("q", max={"cpu": 3}, surge=milli({"cpu": 1}), backfill_for=0)
    assert replicas(full, "x y z", "v2") == "x"
    assert [full.lose(old) for old in "abc"] == ["y", "z", ""]
    assert (replicas(full, "more", "v2"), full.wait(10), full.used()) == ("", "", 3)


def test_surge_is_only_for_a_pod_that_replaces_an_older_revision(full):
    full.queue("q", max={"cpu": 3}, surge=milli({"cpu": 5}))
    assert replicas(full, "scaled") == ""
    full.end("scaled")
    assert replicas(full, "v w x y z", "v2") == "v w x"
    assert (replicas(full, "old"), full.restart()) == ("", "")


def test_a_parents_max_binds_unless_it_has_a_surge_too(full):
    full.queue("root", max={"cpu": 3}), full.queue("q", max={"cpu": 3}, surge=milli({"cpu": 1}))
    assert replicas(full, "x", "v2") == ""
    assert full.queue("root", max={"cpu": 3}, surge=milli({"cpu": 1})) == "x"


def test_a_borrowers_priority_does_not_starve_a_queue_below_its_guarantee(w):
    w.queue("root", max={"cpu": 4}), w.queue("a", guaranteed={"cpu": 2}), w.queue("b")
    w.create("b1 b2 b3 b4 b5 b6", "b", cpu=1, pod={"priority": 9}), w.create("a1", "a", cpu=2)
    assert (w.end("b1"), w.reason("b5"), w.end("b2")) == ("", "SavingUp", "a1")


def test_a_replicas_place_keeps_the_devices_of_the_claim_that_it_names(w):
    w.queue("q", max={"gpu": 1})
    replica = {"serving": True, "named": False, "claims": (claim("c", gpu=1),)}
    assert w.create("db-0", app="db", pod=replica) == "db-0"
    assert w.create("other", gpu=1) == ""
    assert w.lose("db-0") == ""
    assert w.create("db-0-again", app="db", pod=replica) == "db-0-again"
    assert (w.used(resource="gpu"), w.reserved(resource="gpu")) == (1, 0)
    assert w.lose("db-0-again") + w.wait(11) == "other"


@pytest.mark.parametrize(("ceiling", "released"), [(2, ""), (2.5, ""), (3, "new")])
def test_surge_ends_at_the_autoscalers_ceiling(w, ceiling, released):
    w.queue("q", max={"cpu": 2}, surge=milli({"cpu": 1}), ceiling=milli({"cpu": ceiling}))
    w.create("old-0 old-1", app="api", pod={"deployment": "api", "revision": "1"}, cpu=1)
    w.wait(1)
    assert w.create("new", app="api", pod={"deployment": "api", "revision": "2"}, cpu=1) == released
    if not released:
        assert "maxUnavailable: 1" in w.why("new").message
        assert "more surge" not in w.why("new").message
        assert w.queue("q", max={"cpu": 2}, surge=milli({"cpu": 1}), ceiling=milli({"cpu": 3})) == "new"
