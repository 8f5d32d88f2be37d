"""Between a decision and the watch event that confirms its write."""

import weakref
from dataclasses import replace

import pytest

from gatekeeper.core.model.records import Mode, QueueSpec, Reason, Verdict


def test_the_charge_stays_while_the_pod_is_still_seen_gated(w):
    w.queue("q", max={"cpu": 1})
    w.queue("elsewhere")
    w.add("a b", cpu=1)
    assert len(w.engine.decide(w.now)) == 1
    w.put(w.pods["a"])
    w.put(replace(w.pods["a"], queue="root.elsewhere"))
    assert (w.engine.decide(w.now), w.used()) == ([], 1)


def test_a_release_is_taken_back_if_its_queue_changed_before_it_was_sent(w):
    w.queue("q", max={"cpu": 10})
    w.add("a", cpu=1)
    w.add("g1 g2", app="g", size=2, cpu=1)
    releases = w.engine.decide(w.now)
    w.queue("root", mode=Mode.HOLD)
    assert [w.engine.confirm(release, w.now) for release in releases] == [False, False]
    assert (w.decide(), w.used(), w.reserved()) == ("", 0, 0)
    assert w.queue("root") == "a g1 g2"


@pytest.mark.parametrize(
    ("change", "stands"),
    [
        ({"max": {"cpu": 20}}, True),
        ({"max": {"cpu": 1}}, True),
        ({"max": {"gpu": 0}, "namespaces": ("ns",), "backfill_for": 1}, True),
        ({"max_applications": 2}, True),
        ({"max": {"cpu": 0.5}}, False),
        ({"max": {"limits_cpu": 10}}, False),
        ({"max_applications": 1}, False),
        ({"user_limits": {"*": {"cpu": 500}}}, False),
        ({"namespaces": ("other",)}, False),
        ({"problem": "broken"}, False),
    ],
)
def test_a_release_stands_through_a_change_that_still_allows_it(w, change, stands):
    w.queue("root", max={"cpu": 10})
    w.queue("q")
    w.create("running", gpu=1)
    w.add("a", cpu=1, pod={"user": "ann", "unlimited": ("limits.cpu",)})
    (release,) = w.engine.decide(w.now)
    w.queue("root", **change)
    assert w.engine.confirm(release, w.now) == stands


def test_a_lowered_max_goes_to_the_head_of_the_line_and_not_to_the_last_decided(w):
    w.queue("q", max={"cpu": 4})
    w.add("a b c d", cpu=1)
    releases = w.engine.decide(w.now)
    w.queue("q", max={"cpu": 2})
    assert [w.engine.confirm(release, w.now) for release in releases] == [False] * 4
    assert w.decide() == "a b"


def test_part_of_a_gang_that_observe_released_is_taken_back_under_enforce(w):
    w.queue("q", mode=Mode.OBSERVE)
    w.add("g1", app="g", size=2, cpu=1)
    (release,) = w.engine.decide(w.now)
    w.engine.configure({"root.q": QueueSpec("root.q")})
    assert not w.engine.confirm(release, w.now)


def test_a_gang_that_lost_a_member_before_its_first_write_forms_again(w):
    w.queue("q")
    w.add("g1 g2 g3", app="g", size=3, cpu=1)
    (release,) = w.engine.decide(w.now)
    w.lose("g2")
    assert not w.engine.confirm(release, w.now)
    assert (w.decide(), w.reason("g1"), w.reserved()) == ("", Reason.GANG_INCOMPLETE, 0)


def test_a_refused_pod_gives_its_quota_back_says_why_and_is_tried_later(w):
    w.queue("q", max={"cpu": 1})
    w.add("a b", cpu=1)
    w.engine.decide(w.now)
    w.engine.refused("a", "denied by a policy", w.now, w.now + 30)
    assert w.decide() == "b"
    assert "denied by a policy" in w.why("a").message
    assert w.end("b") == ""
    assert w.wait(30) == "a"


@pytest.mark.parametrize("minimum", [{"size": 2}, {"reserve": {"cpu": 2}}])
def test_no_member_of_a_gang_goes_while_one_is_known_to_be_refused(w, minimum):
    w.queue("q")
    w.add("g1", app="g", cpu=1, **minimum)
    assert w.create("g2", app="g", cpu=1, pod={"obstacle": Verdict(Reason.RELEASE_REFUSED, "no")}, **minimum) == ""
    assert (w.reason("g1"), w.reason("g2")) == (Reason.GANG_INCOMPLETE, Reason.RELEASE_REFUSED)
    assert w.change("g2", obstacle=None) == "g1 g2"


def test_a_gang_that_is_refused_whole_holds_nothing(w):
    w.queue("q", max={"cpu": 2})
    w.add("g1 g2", app="g", size=2, cpu=1)
    w.engine.decide(w.now)
    for name in ("g1", "g2"):
        w.engine.refused(name, "no", w.now, w.now + 30)
    assert w.create("other", cpu=2) == "other"


def test_a_refused_members_share_is_kept_until_the_gangs_timeout_and_no_longer(w):
    w.queue("q", max={"cpu": 2}, gang_timeout=100)
    w.add("g1 g2", app="g", size=2, cpu=1)
    w.add("other", cpu=1)
    after_each_refusal = []
    for _ in range(5):
        w.engine.decide(w.now)
        w.engine.refused("g2", "no", w.now, w.now + 30)
        after_each_refusal.append(w.decide())
        w.now += 30
    assert after_each_refusal == ["", "", "", "", "other"]


def test_work_is_done_in_bounded_steps_and_none_is_released_before_the_books_are_whole(w):
    w.queue("q", max={"cpu": 1})
    w.add("a b c d e f g h", cpu=1)
    w.add("urgent", cpu=1, pod={"priority": 1})
    assert (w.engine.decide(w.now, steps=3), w.engine.busy) == ([], True)
    assert (w.decide(), w.engine.busy) == ("urgent", False)


def test_what_rests_on_an_admission_is_taken_back_with_it(w):
    w.queue("q", max={"cpu": 10})
    w.add("g1 g2 extra", app="g", size=2, cpu=1)
    releases = w.engine.decide(w.now)
    w.queue("q", max={"cpu": 1})
    assert [w.engine.confirm(release, w.now) for release in releases] == [False, False]
    assert (w.used(), w.reserved()) == (0, 0)


def test_only_a_release_that_a_reservation_pays_in_full_survives_a_lowered_max(w):
    w.queue("q", max={"cpu": 20})
    w.create("driver", app="g", reserve={"cpu": 3}, cpu=1)
    w.add("covered", app="g", cpu=1)
    w.add("beyond", app="g", cpu=15)
    releases = w.engine.decide(w.now)
    w.queue("q", max={"cpu": 1})
    assert [w.engine.confirm(release, w.now) for release in releases] == [True, False]


def test_taking_back_an_extra_leaves_the_gang_complete(w):
    w.queue("q")
    w.create("a b", app="g", size=2, cpu=1)
    w.wait(3600)
    w.add("extra", app="g", size=2, cpu=1)
    w.engine.decide(w.now)
    w.engine.refused("extra", "no", w.now, w.now + 30)
    w.lose("a")
    assert w.reserved() == 1


def test_a_queue_that_only_a_pod_named_is_freed_without_the_garbage_collector(w):
    w.create("p", "typo")
    queue = weakref.ref(w.engine.tree.queues["root.typo"])
    w.lose("p")
    assert queue() is None


def test_a_second_change_of_a_queue_does_not_cut_short_the_work_of_the_first(w):
    w.queue("q", mode=Mode.HOLD)
    w.create("a b c d e f", cpu=1)
    for most in (1000, 6000):
        w.engine.configure({"root.q": QueueSpec("root.q", {"cpu": most})})
        assert w.engine.decide(w.now, steps=4) == []
    assert w.decide() == "a b c d e f"


def test_a_released_pod_that_gets_a_node_gives_the_engine_no_work_but_its_end_does(w):
    w.queue("q", max={"cpu": 1})
    w.create("a b", cpu=1)
    w.put(replace(w.pods["a"], bound=True))
    assert not w.engine.has_work
    w.engine.forget("a", w.now)
    assert w.engine.has_work
