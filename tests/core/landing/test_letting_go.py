"""A gang that gets only some of its nodes."""

from dataclasses import replace

import pytest

from gatekeeper.core.model.records import EvictionRules, GangSpec, JobTie, Mode, Role, WaitingJobs
from gatekeeper.core.model.resources import Size
from tests.core.world import MINUTE, flavors, milli

TIMEOUT = 15 * MINUTE
HALF, WHOLE = "- - scarce scarce", "roomy roomy roomy roomy"


def two_flavors(c, roomy=4, **settings):
    c.queue("q", flavors=flavors("scarce roomy"), **settings), c.grow(2, "scarce"), c.grow(roomy, "roomy")


def test_with_no_autoscaler_a_gang_moves_to_its_next_flavor_at_the_timeout(c):
    two_flavors(c), c.job("g", 4), c.wait(TIMEOUT - 1)
    assert c.where("g") == HALF
    (gang,) = c.engine.view.unplaced()
    assert (gang.placed, gang.needed, gang.timeout) == (2, 4, TIMEOUT)
    c.wait(1)
    assert (c.where("g"), list(c.engine.view.unplaced())) == (WHOLE, [])
    assert "only 2 of its 4 pods had nodes in flavor scarce" in c.evictions[0].message
    assert c.engine.take_idle(c.now + 99) == {("root.q", f"{key}@scarce"): 2 * TIMEOUT for key in ("cpu", "pods")}


@pytest.mark.parametrize(("most", "seconds"), [({}, MINUTE), ({"cpu__roomy": 3}, TIMEOUT)])
def test_a_refusal_shortens_the_wait_only_if_another_flavor_has_room(c, most, seconds):
    two_flavors(c, max=most), c.job("g", 4), c.says("g", refused=True), c.wait(seconds - 1)
    assert c.suspensions == []
    c.wait(1)
    assert (c.suspensions, c.where("g")) == (["g"], "suspended" if most else WHOLE)
    assert c.reason("g") == ("BackingOff" if most else None)


def test_with_nowhere_else_to_go_it_backs_off_ever_longer_and_keeps_its_age(c):
    c.queue("q", max={"cpu": 4}), c.grow(2), c.job("g", 4)
    for pause in (MINUTE, 2 * MINUTE, 4 * MINUTE):
        c.wait(TIMEOUT), c.restart(), c.wait(pause - 1)
        assert (c.where("g"), c.reason("g"), c.used()) == ("suspended", "BackingOff", 0)
        c.wait(1)
        assert c.where("g") == "- - any any"


def test_once_every_flavor_has_failed_it_backs_off_and_then_tries_each_again(c):
    two_flavors(c, roomy=3), c.job("g", 4)
    seen = []
    for seconds in (TIMEOUT, TIMEOUT, MINUTE, TIMEOUT, TIMEOUT, MINUTE, MINUTE):
        c.wait(seconds), seen.append(c.where("g").split()[-1])
    assert seen == ["roomy", "suspended", "scarce", "roomy", "suspended", "suspended", "scarce"]


def test_a_cloud_that_starts_one_node_after_another_is_left_alone(c):
    c.queue("q", flavors=flavors("slow other")), c.job("g", 4)
    for _ in range(4):
        for _ in range(60):
            c.says("g", refused=True, starting=True), c.wait(10)
        c.grow(1, "slow")
    assert (c.where("g"), c.suspensions) == ("slow slow slow slow", [])


def test_nodes_that_are_always_starting_and_never_come_do_not_count_for_ever(c):
    two_flavors(c), c.job("g", 4)
    while not c.suspensions:
        c.says("g", starting=True), c.wait(MINUTE)
        assert c.now < 1_000_000 + 80 * MINUTE


def test_a_member_that_keeps_failing_and_getting_its_node_back_is_no_progress(c):
    two_flavors(c), c.job("g", 4)
    for index in range(15):
        lost = next(pod for pod in c.of("g") if pod.bound)
        c.lose(lost.uid), c.put(replace(lost, uid=f"r{index}", gated=True, bound=False, node="", constraints=None))
        c.decide(), c.wait(MINUTE)
    assert c.suspensions == ["g"]


@pytest.mark.parametrize("restart", ["never", "before the replacement", "after it"])
def test_a_gang_that_has_run_and_has_lost_a_node_is_left_alone(c, restart):
    two_flavors(c), c.grow(2, "scarce"), c.job("g", 4), c.wait(10 * MINUTE)
    lost = c.of("g")[0]
    del c.nodes[lost.node]
    c.lose(lost.uid), restart == "before the replacement" and c.restart()
    c.create("new", app="g", gang=lost.gang, cpu=1, pod={"job": lost.job}), restart == "after it" and c.restart()
    c.says("g", refused=True), c.wait(10 * TIMEOUT)
    assert (c.where("g"), c.suspensions) == ("- scarce scarce scarce", [])
    assert [(it.placed, it.timeout) for it in c.engine.view.unplaced()] == [(3, None)]


def test_a_new_leader_lets_go_and_knows_the_other_flavor(c):
    two_flavors(c), c.job("g", 4), c.wait(MINUTE), c.restart(), c.says("g", refused=True), c.wait(MINUTE)
    assert c.where("g") == WHOLE


def test_a_node_that_comes_before_the_write_spares_the_gang(c):
    two_flavors(c), c.job("g", 4), c.engine.decide(c.now + TIMEOUT)
    ((eviction,),) = c.engine.take_evictions()
    c.now += TIMEOUT
    c.put(replace(c.pods["g0.3"], bound=True, node="new"))
    assert not c.engine.confirm_eviction(eviction, c.now)


@pytest.mark.parametrize(("settings", "suspends"), [({}, False), ({"waiting_jobs": WaitingJobs.GATE}, True)])
def test_a_gang_that_cannot_be_suspended_is_only_reported(c, settings, suspends):
    two_flavors(c, **settings), c.job("g", 4, suspends), c.says("g", refused=True), c.wait(10 * TIMEOUT)
    assert (c.where("g"), c.evictions, [it.timeout for it in c.engine.view.unplaced()]) == (HALF, [], [None])


def test_observe_only_says_that_it_would_let_go(c):
    c.queue("q", mode=Mode.OBSERVE), c.grow(2), c.job("g", 4), c.wait(3 * TIMEOUT)
    assert (c.where("g"), [it.observed for it in c.evictions]) == ("- - any any", [True])


def test_an_earlier_deadline_that_may_not_evict_does_not_stop_it(c):
    two_flavors(c, eviction=EvictionRules(when_unstarted_for=MINUTE)), c.job("g", 4), c.wait(TIMEOUT)
    assert c.where("g") == WHOLE


def test_of_two_gangs_that_each_hold_half_of_a_pool_one_runs(c):
    c.queue("q"), c.job("g", 4), c.job("h", 4)
    for index, name in enumerate(("g0.0", "g0.1", "h0.0", "h0.1")):
        c.put(replace(c.pods[name], bound=True, started=True, node=f"n{index}"))
    [c.node(f"n{index}", pool="any") for index in range(4)]
    c.wait(TIMEOUT)
    assert sorted((c.where("g"), c.where("h"))) == ["any any any any", "suspended"]


def test_of_ten_gangs_of_one_shape_only_the_first_tries_a_sold_out_flavor(c):
    two_flavors(c, max={"cpu": 4})
    for index in range(10):
        c.job(f"g{index}-", 4), c.wait(1)
    c.says("g0-", refused=True), c.wait(MINUTE), c.restart()
    for index in range(10):
        assert c.where(f"g{index}-") == WHOLE
        c.end(" ".join(pod.uid for pod in c.of(f"g{index}-")))
    c.wait(10 * MINUTE), c.job("later", 4)
    assert (c.suspensions, c.where("later")) == (["g0-"], HALF)


@pytest.mark.parametrize("nodes", [2, 4], ids=["unplaced", "landed"])
def test_a_gang_that_starts_over_while_its_old_pods_stop_gets_a_whole_timeout_and_no_more(c, nodes):
    c.queue("q"), c.grow(nodes), c.job("g", 4), c.wait(TIMEOUT - 10)
    for pod in c.of("g"):
        c.change(pod.name, deleted_at=c.now + 2 * TIMEOUT)
    _, gang, pod, _ = c.jobs["g"]
    c.grow(2), c.create("a b c d", app="g", gang=gang, cpu=1, pod=pod), c.wait(TIMEOUT - 1)
    assert c.suspensions == []
    c.wait(1)
    assert c.suspensions == ["g"]


def test_a_gang_that_runs_beside_a_role_in_no_queue_does_not_let_go_when_it_loses_a_pod(c):
    size, pod = Size(milli({"pods": 1, "cpu": 1})), {"job": JobTie("g"), "role": "worker"}
    gang = GangSpec(roles=(Role("master", 1, size), Role("worker", 2, size)))
    c.queue("q"), c.create("a b", app="g", gang=gang, cpu=1, pod=pod), c.grow(2), c.decide(), c.wait(4 * TIMEOUT)
    del c.nodes[c.pods["b"].node]
    c.lose("b"), c.create("c", app="g", gang=gang, cpu=1, pod=pod), c.wait(2 * TIMEOUT)
    assert (c.where("g"), c.suspensions) == ("- any", [])


def test_a_gang_whose_members_keep_succeeding_does_not_let_go(c):
    c.queue("q"), c.job("g", 4), c.grow(3)
    _, gang, pod, _ = c.jobs["g"]
    for number in range(4):
        c.wait(TIMEOUT - 1), c.end(next(it.name for it in c.of("g") if it.bound))
        c.create(f"next{number}", app="g", gang=gang, cpu=1, pod=pod)
    assert c.suspensions == []
    c.wait(TIMEOUT)
    assert c.suspensions == ["g"]
