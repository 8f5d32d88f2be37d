"""Inputs on which eviction is apt to loop, to take too much or too little, or to leave part of a gang."""

from dataclasses import replace
from itertools import permutations

import pytest

from gatekeeper.core.model.records import JobTie, Protection, Workload
from tests.core.eviction.test_eviction import LENDS, RANKS, STUCK, run, share
from tests.core.model.test_names import calls
from tests.core.workloads.test_workloads import FOUR, MEMBER
from tests.core.world import MINUTE, World, flavors, many, milli

OF_A_JOB = {"job": JobTie("job")}


def replica(revision="v1", **fields):
    return {"serving": True, "named": False, "deployment": "api", "revision": revision, **fields}


def churn(w):
    """For ten minutes, each released pod starts and each victim is replaced at once. Returns the victims."""
    victims = []
    for _ in range(20):
        w.bind(" ".join(name for name, pod in w.pods.items() if not (pod.gated or pod.bound))), w.wait(30)
        for name in w.evict().split():
            victims.append(name)
            fresh = {"gated": True, "admitted_at": None, "deleted_at": None, "condemned": False, "flavors": ()}
            unbound = {"bound": False, "started": False, "node": ""}
            w.put(replace(w.pods[name], uid=f"{name}+", name=f"{name}+", created=w.now, **fresh, **unbound))
            w.lose(name)
    return victims


# Who is owed, and who borrows.


@pytest.mark.parametrize("order", ["".join(each) for each in permutations("abc")])
def test_queues_that_are_guaranteed_different_resources_do_not_evict_each_other(w, order):
    w.queue("root", max={"cpu": 10, "memory": 100, "gpu": 4}, eviction=LENDS)
    w.queue("a", guaranteed={"gpu": 4}), w.queue("b", guaranteed={"cpu": 10}), w.queue("c", guaranteed={"memory": 100})
    sizes = {
        "a": {"cpu": 6, "memory": 10, "gpu": 4},
        "b": {"cpu": 6, "memory": 60},
        "c": {"cpu": 1, "memory": 60, "gpu": 1},
    }
    for name in order:
        w.create(name, name, app=name, pod=replica(), **sizes[name])
    assert churn(w) == []


def test_a_request_is_released_in_the_flavor_that_it_is_owed_and_so_is_not_evicted_back(w):
    both = flavors("l4 h100")
    w.queue("root", max={"gpu": 4}, flavors=both, eviction=LENDS)
    for team, pods in ("a", "a1 a2 a3 a4"), ("b", "b1"):
        w.queue(team, guaranteed={"gpu__h100": 2}, flavors=both), w.create(pods, team, app=team, pod=replica(), gpu=1)
    assert (churn(w), w.given("b1"), w.pods["b1"].gated) == (["a4"], "h100", False)


def test_a_pod_within_its_gpu_guarantee_is_not_evicted_for_its_cpus(w):
    w.queue("root", max={"cpu": 10, "gpu": 8}, eviction=LENDS)
    w.queue("serving", guaranteed={"gpu": 8}), w.queue("batch", guaranteed={"cpu": 10})
    run(w, "model", "serving", cpu=2, gpu=4), w.create("job", "batch", cpu=9)
    assert (churn(w), w.reason("job")) == ([], "QuotaExceeded")


def test_a_large_pod_that_straddles_its_guarantee_goes_once(w):
    share(w, most=8, a=5, b=3), run(w, "large", cpu=4), run(w, "a1", "a"), w.create("a2", "a", cpu=4)
    assert (churn(w), w.used("a")) == (["large"], 5)


def test_a_guarantee_of_gpus_evicts_for_the_cpus_that_go_with_them(w):
    w.queue("root", max={"cpu": 16, "gpu": 4}, eviction=LENDS), w.queue("a", guaranteed={"gpu": 2}), w.queue("b")
    run(w, "b1 b2", cpu=7, gpu=2), w.create("a1", "a", cpu=7, gpu=2)
    assert (churn(w), w.used("a")) == (["b2"], 7)


# As little as will do.


def test_a_rollout_waits_for_its_own_slow_pods_and_outranks_nobody(w):
    w.queue("q", max={"cpu": 3}, surge=milli({"cpu": 1}), eviction=RANKS)
    run(w, "old1 old2", "q", app="api", pod=replica(priority=9)), run(w, "batch", "q")
    run(w, "new1", "q", app="api", pod=replica("v2", priority=9))
    w.change("old1", deleted_at=w.now + 30), w.create("new2", app="api", pod=replica("v2", priority=9), cpu=1)
    assert (w.wait(8), w.evict(), w.lose("old1"), w.evict()) == ("", "", "new2", "")


def test_one_node_is_emptied_for_a_pod_that_needs_all_of_it(w):
    w.queue("root", max={"gpu": 16}, eviction=LENDS), w.queue("a", guaranteed={"gpu": 8}), w.queue("b")
    w.node("n0", {"gpu": 8}), w.node("n1", {"gpu": 8})
    for index in range(16):
        w.wait(1), w.create(f"b{index}", "b", gpu=1), w.bind(f"b{index}", f"n{index % 2}")
    w.create("a1", "a", gpu=8)
    assert [w.pods[name].node for name in w.evict().split()] in (["n0"] * 8, ["n1"] * 8)


def test_a_young_borrower_is_waited_for_and_no_dearer_victim_goes_in_its_place(w):
    share(w, most=4, a=1, b=2, eviction=LENDS._replace(min_runtime=5 * MINUTE))
    run(w, "g1 g2", app="g", size=2, pod={"priority": 9, "protection": Protection.GOES_LAST}), w.wait(60 * MINUTE)
    run(w, "low1 low2"), w.create("a1", "a", cpu=1)
    assert (w.wait(5 * MINUTE - 1), w.evict(), w.wait(1), w.evict()) == ("", "", "", "low2")


def test_the_places_of_a_deployment_that_was_scaled_down_come_before_any_victim(w):
    share(w, most=3, a=1, b=0), run(w, "r1 r2", app="api", pod=replica()), run(w, "b1"), w.lose("r1 r2")
    assert (w.create("a1", "a", cpu=1), w.evict(), w.wait(10), w.evict()) == ("", "", "a1", "")


# Jobs and gangs.


def test_a_gangs_job_is_suspended_whole_and_runs_again_before_later_work(w):
    share(w, b=0), run(w, "p1 p2 p3 p4", app="job", gang=FOUR, pod=MEMBER | OF_A_JOB)
    created = w.now
    w.wait(1), w.create("later", "b", cpu=4), w.create("a1", "a", cpu=1)
    assert (w.evict(), [each.jobs for each in w.evictions]) == ("p1 p2 p3 p4", [{"job"}])
    w.add("job", "b", app="job", gang=FOUR, pod=MEMBER, kind=Workload, cpu=1), w.change("job", created=created)
    assert (w.lose("p1 p2 p3 p4"), w.end("a1")) == ("a1", "job")
    assert w.create("q1 q2 q3 q4", "b", app="job", gang=FOUR, pod=MEMBER | OF_A_JOB, cpu=1) == "q1 q2 q3 q4"


def test_a_job_that_cannot_be_suspended_loses_no_pod_that_would_count_against_it(w):
    share(w, b=0), run(w, "p1 p2 p3 p4", app="job", pod={"job": JobTie("")}), w.create("a1", "a", cpu=1)
    assert (w.wait(60 * MINUTE), w.evict()) == ("", "")


def test_a_gang_whose_drivers_eviction_is_refused_keeps_its_reservation(w):
    share(w, b=0), run(w, "driver", app="spark", reserve={"cpu": 4}), w.create("a1", "a", cpu=2)
    assert (w.evict(lambda name: "budget x"), len(w.evictions), w.reserved("b")) == ("", 1, 3)
    assert w.create("e1 e2 e3", "b", app="spark", cpu=1) == "e1 e2 e3"


@pytest.mark.parametrize(
    "known_by",
    [{"gang": FOUR, "pod": MEMBER | {"gated": False, "default_queue": "root.b"}}, {"pod": {"in_gang": True}}],
    ids=["it never passed the gate", "its object cannot be read"],
)
def test_a_gang_that_was_never_admitted_as_one_still_goes_whole(w, known_by):
    share(w, b=0), w.create("g1 g2 g3 g4", "b", app="g", cpu=1, **known_by), w.bind("g1 g2 g3 g4")
    assert (w.create("a1", "a", cpu=1), w.evict()) == ("", "g1 g2 g3 g4")


def test_a_new_leader_does_not_take_a_drain_for_a_gangs_eviction(w):
    share(w, b=0), run(w, "g1 g2 g3", app="g", size=3, pod={"priority": 9}), run(w, "filler")
    w.change("g1", deleted_at=w.now + 30), w.restart()
    assert (w.evict(), w.create("a1", "a", cpu=1), w.evict()) == ("", "", "filler")


@pytest.mark.parametrize("have_ended", [False, True])
def test_a_new_leader_finishes_a_large_gang_although_the_request_has_gone(w, have_ended):
    share(w, most=64, b=0), run(w, many("g", 64), app="g", size=64), w.create("a1", "a", cpu=1)
    ((eviction,),) = w.engine.take_evictions()
    assert eviction.needs_intent
    w.change(eviction.pods[-1].name, condemned=True)
    for pod in eviction.pods[:20]:
        w.lose(pod.name) if have_ended else w.change(pod.name, deleted_at=w.now + 30)
    w.lose("a1"), w.restart()
    assert sorted(w.evict().split()) == sorted(pod.name for pod in eviction.pods[20:])


def test_edits_of_another_queue_do_not_restart_a_large_gangs_eviction(w):
    share(w, most=130, b=0), run(w, many("g", 130), app="g", size=130), w.create("a1", "a", cpu=1)
    ((eviction,),) = w.engine.take_evictions()
    for index, pod in enumerate(eviction.pods):
        w.wait(1), w.queue("other", max={"cpu": index})
        assert (w.engine.confirm_eviction(eviction, w.now), w.engine.is_evicting(pod.uid)) == (True, True)
        w.engine.evicted(pod.uid), w.change(pod.name, deleted_at=w.now + 3600)
    assert (len(eviction.pods), w.engine.take_evictions()) == (130, [])


def test_the_work_for_a_request_grows_no_faster_than_a_terminating_gang():
    def work(size):
        w = World()
        share(w, most=size + 1, b=0), run(w, many("g", size), app="g", size=size), run(w, "b1")
        for name in many("g", size).split():
            w.put(replace(w.pods[name], deleted_at=w.now + 30))
        w.decide()
        return calls(lambda: (w.create("a1", "a", cpu=1), w.evict()))

    assert work(1300) < 11 * work(130)


# Budgets, and releases by hand.


def test_one_refusal_rules_out_every_pod_under_that_budget(w):
    share(w, most=701, b=0), run(w, "older"), run(w, many("b", 700)), w.create("a1", "a", cpu=1)

    def budget(name):
        w.engine.observe_budget("ns", "x", 0, many("b", 700).split())
        return name != "older" and "budget x"

    assert (w.evict(budget), len(w.evictions)) == ("older", 2)


def test_a_budget_that_protects_a_service_protects_its_places_during_a_recreate(w):
    w.queue("q", max={"cpu": 3}, eviction=RANKS), run(w, "r1 r2 r3", "q", app="api", pod=replica())
    w.engine.observe_budget("ns", "x", 0, ["r1", "r2", "r3"]), w.create("urgent", cpu=3, pod={"priority": 9})
    for name in ("r1", "r2", "r3"):
        w.change(name, deleted_at=w.now + 30)
    assert (w.evict(), w.lose("r1 r2 r3"), w.wait(2)) == ("", "", "")
    assert w.create("s1 s2 s3", app="api", pod=replica("v2"), cpu=1) == "s1 s2 s3"


def test_an_uninstall_that_releases_a_backlog_evicts_nobody(w):
    share(w, b=0), w.queue("c"), run(w, "b1 b2 b3 b4"), w.create("c1 c2 c3", "c", cpu=1), w.create("a1", "a", cpu=1)
    assert w.evict() == "b4"
    for name in ("c1", "c2", "c3", "a1"):
        assert (w.change(name, gated=False), w.wait(1), w.evict()) == ("", "", "")


# Pods that never start.


def test_a_pod_that_has_a_node_and_starts_no_container_lets_go(w):
    w.queue("q", max={"cpu": 1}, eviction=STUCK), w.create("typo next", cpu=1), w.change("typo", bound=True, node="n")
    assert (w.wait(30 * MINUTE), w.evict(), w.lose("typo")) == ("", "typo", "next")
    assert "started no container" in w.evictions[0].message


def test_a_member_beyond_a_reserve_that_was_rounded_up_goes_alone(w):
    member = {"app": "g", "reserve": {"cpu": 3, "memory": 8}, "cpu": 0.5, "memory": 1}
    w.queue("q", eviction=STUCK), run(w, many("g", 6), "q", **member), w.create("seventh", **member)
    assert (w.wait(30 * MINUTE), w.evict()) == ("", "seventh")


def test_a_bad_revisions_back_off_does_not_hold_up_the_good_ones_replacement(w):
    w.queue("q", max={"cpu": 3}, eviction=STUCK), run(w, "r1 r2", "q", app="api", pod=replica())
    w.create("bad", app="api", pod=replica("v2"), cpu=1), w.create("job1 job2", cpu=1)
    assert (w.wait(30 * MINUTE), w.evict(), w.lose("bad"), w.lose("r2")) == ("", "bad", "job1", "")
    assert w.create("r3", app="api", pod=replica(), cpu=1) == "r3"


@pytest.mark.parametrize("new_leader", [False, True])
def test_a_gangs_back_off_doubles_although_some_members_start_each_time(w, new_leader):
    w.queue("q", eviction=STUCK), w.create(names := many("g", 2), app="g", size=2)
    for index, pause in enumerate([60, 120, 240], 1):
        w.bind(names.split()[0])
        assert (w.wait(30 * MINUTE), w.evict(), w.lose(names)) == ("", names, "")
        w.create(names := many("g", 2, 2 * index), app="g", size=2)
        if new_leader:
            stored = w.engine.view.back_offs("root.q", w.now)
            w.new_engine(), w.engine.recall_back_offs("root.q", stored, w.now)
        assert (w.decide(), w.wait(pause - 1), w.wait(1)) == ("", "", names)
