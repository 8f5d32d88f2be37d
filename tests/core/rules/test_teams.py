"""Limits for each user, weights, the past, the bill, and taking up quotas with no surprise."""

import heapq
import itertools
import random
from collections import Counter

import pytest

from gatekeeper.core.model.records import Mode
from gatekeeper.core.rules import fairness
from tests.core.world import MINUTE, claim, flavors, many, milli

HOUR, DAY = 3600, 24 * 3600


def by(user, **fields):
    return {"user": user, **fields}


def test_a_limit_for_each_user_counts_pods_from_before_it(w):
    w.queue("q")
    w.create("a1 a2", gpu=1, pod=by("ann"))
    w.queue("root", user_limits={"*": milli({"gpu": 2})})
    assert (w.create("a3", gpu=1, pod=by("ann")), w.create("b1", gpu=1, pod=by("bo"))) == ("", "b1")
    assert (w.reason("a3"), w.end("a1")) == ("UserLimit", "a3")


def test_the_first_released_pod_fixes_the_user_also_for_a_new_leader(w):
    w.queue("q", user_limits={"*": milli({"cpu": 2})})
    w.create("z-driver", app="spark", cpu=1, pod=by("ann")), w.wait(5)
    assert w.create("a-exec b-exec", app="spark", cpu=1, pod=by("spark")) == "a-exec"
    assert (w.restart(), w.engine.view.user("a-exec"), w.create("own", cpu=1, pod=by("ann"))) == ("", "ann", "")


def test_members_of_different_users_are_one_gang(w):
    w.queue("q", user_limits={"*": milli({"cpu": 9})})
    w.add("a", app="g", size=2, pod=by("launcher"))
    assert w.create("b", app="g", size=2, pod=by("worker")) == "a b"


def test_weights_divide_the_present_share(w):
    w.queue("root", max={"cpu": 9}), w.queue("a", weight=2), w.queue("b")
    w.add(many("a", 9), "a", cpu=1), w.create(many("b", 9), "b", cpu=1)
    assert (w.used("a"), w.used("b")) == (6, 3)


def month(w, tenants, gpus, days=30):
    """Each tenant, from its first day on, always has jobs waiting. Returns their GPU-hours on each day."""
    dice, serial, ends, start = random.Random(1), itertools.count(), [], w.now
    hours, owners = [Counter() for _ in range(days + 1)], {}
    arrivals = [(start + day * DAY, name) for name, (_, _, day) in tenants.items()]

    def submit(tenant):
        owners[name := f"p{next(serial)}"] = tenant
        w.add(name, tenants[tenant][0], gpu=1, pod=by(tenants[tenant][1]))

    def run(released):
        while released:
            for name in released.split():
                heapq.heappush(ends, (w.now + (length := dice.uniform(2, 8)) * HOUR, name))
                hours[int((w.now - start) // DAY)][owners[name]] += length
                submit(owners[name])
            released = w.decide()

    while (when := min(arrivals[:1] + ends[:1]))[0] < start + days * DAY:
        run(w.wait(when[0] - w.now))
        if when in arrivals:
            while arrivals and arrivals[0][0] == when[0]:
                tenant = arrivals.pop(0)[1]
                for _ in range(gpus):
                    submit(tenant)
            run(w.decide())
        else:
            run(w.end(heapq.heappop(ends)[1]))
    return hours[:days]


@pytest.mark.parametrize("gpus", [1, 8, 16])
def test_in_a_month_gpu_hours_follow_the_weights(w, gpus):
    w.queue("root", max={"gpu": gpus}, usage_half_life=DAY if gpus > 1 else 7 * DAY)
    w.queue("a", weight=2), w.queue("b")
    total = sum(month(w, {"a": ("a", "", 0), "b": ("b", "", 0)}, gpus), Counter())
    assert total["a"] / total["b"] == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("tenants", [(("a", ""), ("b", "")), (("a", "ann"), ("a", "bo"))], ids=["queues", "users"])
def test_one_that_arrives_late_catches_up_without_starving_the_other(w, tenants):
    w.queue("root", max={"gpu": 12}, usage_half_life=3 * DAY), w.queue("a"), w.queue("b")
    days = month(w, {"early": (*tenants[0], 0), "late": (*tenants[1], 10)}, 12)
    assert days[11]["late"] > 3 * days[11]["early"]
    assert min(day["early"] for day in days) >= 15
    total = sum(days[20:], Counter())
    assert total["early"] / total["late"] == pytest.approx(1, rel=0.05)


@pytest.fixture
def used_all_week(w):
    w.queue("root", max={"gpu": 1}, usage_half_life=DAY), w.queue("a"), w.queue("b")
    w.create("week", "a", gpu=1, pod=by("ann")), w.wait(7 * DAY)
    return w


def test_a_new_leader_goes_on_from_the_stored_past(used_all_week):
    w = used_all_week
    past = w.engine.past(w.engine.tree.queues["root.a"], w.now)
    assert (past.amounts, past.users) == ({"gpu": 992}, {"ann": {"gpu": 992}})
    w.create("a1", "a", gpu=1, pod=by("ann")), w.wait(1), w.create("b1", "b", gpu=1)
    w.restart()
    w.engine.remember("root.a", past, w.now)
    assert w.end("week") == "b1"


def test_a_user_whom_the_stored_past_does_not_name_has_held_their_pods_since(used_all_week):
    w = used_all_week
    w.add("next", "a", gpu=1, pod=by("bo")), w.end("week")
    past = w.engine.past(w.engine.tree.queues["root.a"], w.now)
    w.wait(DAY), w.restart()
    w.engine.remember("root.a", past, w.now)
    assert w.engine.past(w.engine.tree.queues["root.a"], w.now).users == {"ann": {"gpu": 496}, "bo": {"gpu": 500}}


def test_priority_comes_before_a_users_past(used_all_week):
    w = used_all_week
    w.add("urgent", "a", gpu=1, pod=by("ann", priority=1)), w.add("old", "a", gpu=1, pod=by("ann"))
    w.wait(1), w.create("new", "a", gpu=1, pod=by("bo"))
    assert (w.end("week"), w.end("urgent")) == ("urgent", "new")


def test_a_past_decays_to_nothing(used_all_week):
    w, queue = used_all_week, used_all_week.engine.tree.queues["root.a"]
    w.end("week"), w.wait(DAY)
    assert w.engine.past(queue, w.now).amounts == {"gpu": 496}
    assert w.engine.past(queue, w.now + 10 * DAY) is None


def test_a_burst_cannot_outrun_the_past(w):
    w.queue("root", max={"gpu": 20}, usage_half_life=DAY), w.queue("a"), w.queue("b")
    w.create("earlier", "a", gpu=1), w.wait(DAY), w.end("earlier")
    w.add(many("b", 99), "b", gpu=1), w.create(many("a", 99), "a", gpu=1)
    assert (w.used("a", "gpu"), w.used("b", "gpu")) == (9, 11)


def test_time_passing_sorts_nothing_again(used_all_week, monkeypatch):
    w, turns = used_all_week, []
    w.create("a1", "a", gpu=1), w.create("b1", "b", gpu=1), w.wait(HOUR)
    monkeypatch.setattr(fairness, "turn", lambda *arguments: turns.append(arguments))
    for _ in range(48):
        w.wait(HOUR), w.decide()
    assert turns == []


def test_the_bill_is_what_pods_held_on_nodes(w):
    w.queue("q", max={"gpu": 3}, flavors=flavors("l4", "gpu"))
    w.create("a b", gpu=1), w.create("c d", pod={"claims": (claim("x", gpu=1),)}), w.create("waits", gpu=3)
    w.wait(100), w.bind("a b c d", "l4"), w.wait(10), w.end("a"), w.wait(10)
    assert w.engine.take_usage(w.now) == {("root.q", "ns", "l4"): {"gpu": 50, "pods": 70}}
    w.end("waits b c d")
    assert w.engine.take_usage(w.now + 5) == {("root.q", "ns", "l4"): {"gpu": 0, "pods": 0}}
    assert w.engine.take_usage(w.now + 9) == {}


@pytest.mark.parametrize(
    ("queue", "reason"), [("typo", "QueueNotFound"), ("broken", "QueueInvalid"), ("ml", "QueueNotLeaf")]
)
def test_observe_holds_nothing_back_for_a_queues_own_faults(w, queue, reason):
    w.queue("root", mode=Mode.OBSERVE), w.queue("broken", problem="bad"), w.queue("ml.a")
    assert (w.create("p", queue), w.releases[0].observed.reason) == ("p", reason)


def test_namespaces_and_an_enforcing_ancestor_still_bind_a_missing_queue(w):
    w.queue("root", max={"cpu": 1}), w.queue("ml", mode=Mode.OBSERVE, namespaces=("ns",))
    assert w.create("a b", "ml.typo", cpu=1) == "a"
    w.create("c", "ml.typo", pod={"namespace": "other"}), w.create("d", "typo")
    assert [w.reason(name) for name in "bcd"] == ["QuotaExceeded", "NamespaceNotAllowed", "QueueNotFound"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_queue_that_gains_children_keeps_releasing_its_backlog(w, restart):
    w.queue("ml", max={"cpu": 1}, created=w.now)
    w.create("a b", "ml", app="job", cpu=1), w.wait(restart)
    w.queue("ml.train", created=w.now), w.create("late", "ml", app="job", cpu=1)
    assert not (restart and w.restart())
    assert (w.end("a"), w.end("b"), w.reason("late")) == ("b", "", "QueueNotLeaf")


def test_a_workloads_pods_count_for_their_own_users(w):
    w.queue("q", user_limits={"*": milli({"cpu": 1})})
    alice, bob = ({"user": user, "named": False} for user in ("alice", "bob"))
    assert w.create("first", app="one", pod=alice, cpu=1) == "first"
    assert w.create("old", app="two", pod=alice, cpu=1) == ""
    assert w.create("new", app="two", pod=bob, cpu=1) == "new"
    assert "limit of user alice" in w.why("old").message
    assert w.create("more", app="one", pod=bob, cpu=1) == ""
    assert w.end("first") == "old"
    assert w.restart() == ""
    assert w.end("new") == "more"


def test_a_named_application_no_longer_counts_for_a_user_whose_pods_have_gone(w):
    w.queue("q", user_limits={"*": milli({"cpu": 2})})
    assert w.create("driver", app="etl", pod={"user": "alice"}, cpu=1) == "driver"
    w.wait(1)
    assert w.create("e1 e2", app="etl", pod={"user": "robot"}, cpu=1) == "e1"
    assert w.create("own", pod={"user": "alice"}, cpu=2) == ""
    assert sorted(w.end("driver").split()) == ["e2", "own"]


def test_past_use_counts_from_when_a_half_life_is_set(w):
    w.queue("q", max={"cpu": 2}), w.create("p1", cpu=2)
    w.queue("q", max={"cpu": 2}, usage_half_life=10 * MINUTE), w.wait(10 * MINUTE)
    past = w.engine.past(w.engine.tree.queues["root.q"], w.now)
    assert (past and past.amounts) == {"cpu": 1000}


def test_the_queue_with_less_past_use_saves_up(w):
    w.queue("root", max={"cpu": 10}, usage_half_life=10 * MINUTE, backfill_for=30 * MINUTE)
    w.queue("a"), w.queue("b"), w.create("b1", "b", cpu=2), w.wait(60 * MINUTE)
    w.create("a1", "a", cpu=6), w.create("a2", "a", cpu=4), w.create("b2", "b", cpu=4), w.wait(30 * MINUTE)
    assert w.end("b1") == "b2"
