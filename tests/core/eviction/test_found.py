"""The smallest inputs for faults that the random histories have found."""

from collections import Counter
from dataclasses import replace

import pytest

from gatekeeper.core.eviction import search
from gatekeeper.core.model.records import EvictionRules, GangSpec, JobTie, Role, WaitingJobs
from tests.core.world import claim, flavors, many, milli

LENDS = EvictionRules(when_borrowing=True, min_runtime=0)
REPLICA = {"serving": True, "deployment": "web", "revision": "1"}


def test_a_named_job_that_cannot_be_suspended_is_passed_over(w):
    w.queue("root", max={"cpu": 3}, eviction=LENDS), w.queue("a"), w.queue("b", guaranteed={"cpu": 1})
    w.create("j1 j2 j3", "a", app="job", pod={"job": JobTie(), "named": False}, cpu=1)
    assert (w.create("owner", "b", cpu=1), w.evict()) == ("", "")


def test_a_request_evicts_in_the_flavor_in_which_it_is_owed_although_an_earlier_flavor_has_room(w):
    w.queue("root", max={"gpu": 1}, flavors=flavors("l4 h100", "gpu"), eviction=LENDS)
    w.queue("a"), w.queue("b", guaranteed={"gpu__h100": 1})
    w.create("borrower", "a", gpu=1), w.create("owner", "b", gpu=1)
    assert (w.evict(), w.lose("borrower"), w.given("owner")) == ("borrower", "owner", "h100")


def test_a_gang_members_replacement_waits_for_its_own_predecessor(w):
    w.queue("root", max={"cpu": 3}, eviction=LENDS), w.queue("a"), w.queue("b", guaranteed={"cpu": 3})
    w.create("borrower", "a", cpu=1), w.create("g1 g2", "b", app="gang", size=2, cpu=1), w.bind("borrower g1 g2")
    w.change("g2", deleted_at=w.now + 30), w.create("g3", "b", app="gang", size=2, cpu=1)
    assert (w.evict(), w.lose("g2")) == ("", "g3")


def test_no_running_pod_goes_while_a_terminating_replica_would_make_room(w):
    w.queue("root", max={"cpu": 2}, eviction=LENDS), w.queue("a"), w.queue("b", guaranteed={"cpu": 1})
    w.create("r1 r2", "a", app="web", pod=REPLICA, cpu=1), w.bind("r1 r2")
    w.change("r2", deleted_at=w.now + 30), w.create("r3", "a", app="web", pod=REPLICA, cpu=1)
    assert (w.create("owner", "b", cpu=1), w.evict()) == ("", "")


def test_a_gangs_extra_is_not_spared_when_the_rest_of_the_gang_goes(w):
    w.queue("q", max={"cpu": 6}, eviction=EvictionRules(when_outranked=True, min_runtime=0))
    w.create("g1 g2 g3", app="gang", size=2, cpu=2), w.bind("g1 g2 g3")
    w.create("p1 p2 p3", app="urgent", pod={"priority": 1}, cpu=1)
    assert sorted(w.evict().split()) == ["g1", "g2", "g3"]


def test_an_unstarted_gang_does_not_leave_its_extra_behind(w):
    w.queue("q", max={"cpu": 3}, eviction=EvictionRules(when_unstarted_for=60))
    w.create("g1 g2 g3", app="gang", size=2, cpu=1), w.wait(60)
    assert w.evict() == "g1"
    assert (w.wait(10), w.evict()) == ("", "g2 g3")


def test_a_held_jobs_pod_is_left_to_its_controller_in_a_queue_that_has_come_to_gate(w):
    w.queue("q", eviction=LENDS, waiting_jobs=WaitingJobs.GATE)
    w.create("j1", app="job", pod={"job": JobTie("job")}, cpu=1), w.change("j1", condemned=True)
    assert w.evict() == ""


def test_a_request_whose_victims_have_gone_leaves_another_its_unlent_quota(w):
    w.queue("root", max={"cpu": 4}, eviction=LENDS), w.queue("a"), w.queue("b", guaranteed={"cpu": 1})
    w.queue("c", guaranteed={"cpu": 2}, unlent={"cpu": 1})
    w.create("a1 a2 a3", "a", cpu=1), w.bind("a1 a2 a3"), w.create("b1", "b", cpu=1)
    victim = w.evict()
    w.create("c1", "c", cpu=2), w.evict()
    w.create("unasked", "a", pod={"gated": False}, cpu=1)
    assert w.lose(victim) == ""


@pytest.mark.parametrize("moved", [{}, {"application": "other"}])
def test_no_other_victim_is_chosen_when_a_suspended_gangs_object_is_deleted(w, moved):
    w.queue("root", max={"cpu": 3}, eviction=LENDS), w.queue("a"), w.queue("b", guaranteed={"cpu": 2})
    w.create("old", "a", cpu=1), w.wait(5)
    w.create("g1 g2", "a", app="gang", gang=GangSpec(roles=(Role("r", 2, None),)), pod={"role": "r"}, cpu=1)
    w.create("owner", "b", cpu=2)
    ((eviction,),) = w.engine.take_evictions()
    assert w.engine.confirm_eviction(eviction, w.now)
    w.engine.evicted("g1"), w.engine.evicted("g2")
    w.change("g1", role="", gang=None, **moved), w.change("g2", role="", gang=None, **moved)
    assert (w.evict(), w.lose("g1 g2")) == ("", "owner")


def test_no_node_is_cleared_when_the_victim_that_the_quota_needs_leaves_room(w):
    w.queue("root", max={"gpu": 3}, eviction=LENDS), w.queue("a"), w.queue("b", guaranteed={"cpu": 1})
    w.node("one", {"cpu": 4, "gpu": 2}), w.node("two", {"cpu": 4, "gpu": 2})
    w.create("large", "a", gpu=2), w.create("small", "a", gpu=1), w.bind("large", "one"), w.bind("small", "two")
    w.create("owner", "b", cpu=1, gpu=2)
    assert w.evict() == "large"


def assert_a_choice_stands(w):
    """A choice that is refused at its confirmation, with nothing changed, would be made and refused for ever."""
    for _ in range(10):
        evictions = [eviction for each in w.engine.take_evictions() for eviction in each]
        if not evictions or any(w.engine.confirm_eviction(eviction, w.now) for eviction in evictions):
            return
        w.decide()
    pytest.fail("victims are chosen and spared again and again")


def test_a_second_pod_that_counts_on_the_same_victims_does_not_undo_the_first_pods_claim(w):
    w.queue("root", max={"gpu": 2}, eviction=LENDS), w.queue("b", guaranteed={"cpu": 2})
    w.queue("b.x", guaranteed={"gpu": 1}), w.queue("b.y")
    w.create("g1 g2", "b.y", app="gang", size=2, gpu=1), w.create("p1 p2", "b.x", app="owner", cpu=1, gpu=1)
    assert_a_choice_stands(w)


def test_a_gang_that_borrows_by_its_reservation_is_still_borrowed_at_the_confirmation(w):
    w.queue("root", max={"cpu": 4}, eviction=LENDS)
    w.queue("a", guaranteed={"cpu": 2}), w.queue("b", guaranteed={"cpu": 2})
    w.create("driver", "a", app="gang", reserve={"cpu": 4}, cpu=1), w.create("owner", "b", cpu=1)
    assert_a_choice_stands(w)


def many_borrowers(w, queues, each, spare):
    w.queue("root", max={"cpu": queues * each}, eviction=EvictionRules(when_borrowing=True, min_runtime=0))
    w.queue("owed", guaranteed={"cpu": queues * each})
    for index in range(queues):
        w.queue(f"q{index}", guaranteed={"cpu": each - spare})
        w.create(many(f"q{index}-", each), f"q{index}", cpu=1)


@pytest.mark.parametrize(("wanted", "victims"), [(200, 200), (201, 0)])
def test_a_large_request_takes_from_each_queue_only_what_is_borrowed(w, wanted, victims):
    many_borrowers(w, queues=50, each=10, spare=4)
    w.create("big", "owed", cpu=wanted)
    taken = Counter(name.partition("-")[0] for name in w.evict().split())
    assert (taken.total(), set(taken.values()) <= {4}) == (victims, True)


def test_a_search_past_its_limit_evicts_nobody_and_says_so(w, monkeypatch):
    monkeypatch.setattr(search, "_MOST_WORK", 1000)
    many_borrowers(w, queues=2, each=50, spare=50)
    w.create("big", "owed", cpu=90)
    assert w.evict() == ""
    assert "too many pods would have to be compared" in w.why("big").message


def test_saving_up_for_another_does_not_keep_an_owed_request_out(w):
    w.queue("root", max={"gpu": 4}, flavors=flavors("l4 h100", "gpu"), eviction=LENDS)
    w.queue("a", max={"gpu": 3}, guaranteed={"gpu__l4": 3}), w.queue("b", guaranteed={"memory": 4})
    w.create("borrower", "a", pod={"flavors": ("h100",)}, gpu=1), w.create("a1 a2 saver", "a", app="a", gpu=1)
    w.create("filler", "b", gpu=1), w.create("owner", "b", memory=3, gpu=2), w.end("filler")
    assert w.evict() == "borrower"


def test_nobody_is_evicted_for_quota_that_is_only_saved_up_for_another(w):
    w.queue("root", max={"memory": 5, "gpu": 2}, eviction=LENDS), w.queue("a", guaranteed={"gpu": 2, "cpu": 1})
    w.queue("b", backfill_for=0), w.queue("c", guaranteed={"cpu": 5})
    w.create("gpus", "a", gpu=2, cpu=2, memory=1), w.create("first", "b", memory=3), w.create("saver", "b", memory=2)
    assert (w.create("owner", "c", cpu=1, gpu=1, memory=1), w.evict()) == ("", "")


def test_a_gang_that_never_passed_the_gate_is_judged_by_its_minimum(w):
    w.queue("root", max={"cpu": 3}, eviction=LENDS)
    w.queue("a", guaranteed={"cpu": 2}), w.queue("b", guaranteed={"cpu": 1})
    w.create("g1 g2 g3", "a", app="gang", size=2, pod={"gated": False}, cpu=1), w.create("owner", "b", cpu=1)
    assert len(w.evict().split()) == 1


def test_a_terminating_gang_member_does_not_make_an_owed_pod_borrowed(w):
    w.queue("root", max={"gpu": 1}, eviction=LENDS)
    w.queue("a", guaranteed={"cpu": 3}), w.queue("b", guaranteed={"gpu": 1})
    w.create("owed", "a", cpu=1, gpu=1), w.create("g1 g2", "a", app="gang", size=2, cpu=1), w.bind("owed g1 g2")
    w.change("g2", deleted_at=w.now + 30), w.create("g3", "a", app="gang", size=2, cpu=1)
    assert (w.create("owner", "b", gpu=1), w.evict()) == ("", "")


def test_a_resumed_jobs_pod_takes_the_flavor_in_which_the_job_was_owed(w):
    w.queue("root", max={"gpu": 1, "gpu__l4": 1}, flavors=flavors("l4 h100", "gpu"), eviction=LENDS)
    w.queue("a"), w.queue("b", guaranteed={"gpu__h100": 1})
    w.create("borrower", "a", gpu=1), w.suspended("job", "b", gpu=1)
    assert (w.evict(), w.lose("borrower")) == ("borrower", "job")
    assert (w.create("pod", "b", app="job", gpu=1), w.given("pod")) == ("pod", "h100")


def test_a_gang_that_borrows_only_by_what_is_held_for_its_extra_is_not_chosen_for_ever(w):
    w.queue("root", max={"memory": 6}, eviction=LENDS._replace(when_outranked=True))
    w.queue("a", guaranteed={"gpu": 3}), w.queue("b", guaranteed={"memory": 6})
    w.create("filler", "a", memory=3)
    w.create("g1 g2 g3 g4", "a", app="gang", size=3, pod={"priority": 1}, memory=1, gpu=1)
    assert w.evict() == "filler"
    w.add("p1 p2", "b", app="owner", memory=2)
    w.engine.decide(w.now, 1000)
    assert not w.engine.busy
    assert_a_choice_stands(w)


def test_a_later_request_does_not_undo_an_earlier_one_by_taking_its_victims_queue_within_a_guarantee(w):
    w.queue("root", max={"cpu": 11, "gpu": 4}, eviction=LENDS), w.queue("a", guaranteed={"gpu": 3})
    w.queue("b", guaranteed={"cpu": 9}, eviction=EvictionRules(when_outranked=True))
    w.create("low1 low2 low3", "b", cpu=3), w.create("high1 high2 high3", "b", cpu=1, gpu=2, pod={"priority": 2})
    w.create("owed", "a", cpu=2, gpu=2)
    for _ in range(5):
        for eviction in (it for each in w.engine.take_evictions() for it in each):
            if w.engine.confirm_eviction(eviction, w.now) and eviction.beneficiary.name == "owed":
                return
        w.decide()
    pytest.fail("no eviction for the owed pod was ever confirmed")


def test_a_request_that_counts_on_a_later_rivals_victim_does_not_undo_an_earlier_request(w):
    w.queue("root", max={"memory": 10}, eviction=LENDS), w.queue("b", guaranteed={"gpu": 2})
    w.queue("a", guaranteed={"gpu": 1}, eviction=LENDS._replace(when_outranked=True))
    w.create("low1 low2", "a", memory=3, gpu=1), w.create("first owed", "b", memory=3, gpu=1)
    w.create("high1 high2", "a", memory=2, pod={"priority": 1})
    for_owed = w.engine.take_evictions()[0][0]
    assert (for_owed.beneficiary.name, w.engine.confirm_eviction(for_owed, w.now)) == ("owed", True)


def test_a_pod_is_owed_by_a_claim_that_it_shares_with_a_pod_that_stays(w):
    w.queue("root", max={"cpu": 2}, eviction=LENDS)
    w.queue("a", guaranteed={"gpu": 2}), w.queue("b", guaranteed={"cpu": 1})
    w.create("one two", "a", cpu=1, pod={"claims": (claim("shared", gpu=2),)})
    assert (w.create("owner", "b", cpu=1), w.evict()) == ("", "")


def test_a_gang_with_a_reserve_is_judged_in_a_flavor_by_its_minimum_under_a_new_leader(w):
    w.queue("root", max={"gpu": 4}, flavors=flavors("h100", "gpu"), eviction=LENDS)
    w.queue("a", guaranteed={"gpu__h100": 2}), w.queue("b", guaranteed={"gpu": 3})
    w.create("g1 g2 g3", "a", app="gang", reserve={"gpu": 2}, gpu=1), w.bind("g1 g2 g3", "h100"), w.restart()
    assert (w.create("owner", "b", gpu=3), w.evict()) == ("", "")


def test_a_request_is_not_owed_by_another_requests_victim_that_may_yet_be_spared(w):
    w.queue("root", max={"cpu": 2}, eviction=LENDS), w.queue("a")
    w.queue("b", guaranteed={"cpu": 1}, eviction=EvictionRules(when_outranked=True))
    w.create("low", "b", cpu=1, gpu=1), w.create("borrower", "a", cpu=1)
    w.queue("b", max={"gpu": 1}, guaranteed={"cpu": 1}, eviction=EvictionRules(when_outranked=True))
    w.create("first", "b", gpu=1, pod={"priority": 1}), w.create("filler", "a", cpu=1)
    w.queue("root", max={"cpu": 1}, eviction=LENDS), w.create("second", "b", cpu=1, pod={"priority": 1})
    assert [pod.name for each in w.engine.take_evictions() for it in each for pod in it.pods] == ["low"]


def test_a_gang_member_that_goes_just_as_a_new_leader_takes_up_its_intent_is_forgotten(w):
    w.queue("q"), w.create("g1 g2 g3", app="gang", size=3, cpu=1)
    for name in ("g1", "g2", "g3"):
        w.put(replace(w.pods[name], condemned=True))
    while not w.engine.is_evicting("g1"):
        w.engine.decide(w.now, 1)
    assert (w.lose("g1"), w.evict()) == ("", "g2 g3")


def test_a_job_that_is_stopped_for_its_slot_does_not_take_the_slot_back_while_its_pods_end(w):
    w.queue("root", max_applications=1, eviction=LENDS), w.queue("a"), w.queue("b", guaranteed={"cpu": 1})
    w.create("j1 j2", "a", app="job", pod={"job": JobTie("job")}, cpu=1), w.bind("j1 j2")
    w.create("owner", "b", cpu=1)
    assert (w.evict(), w.suspended("job", "a", cpu=1), w.reason("job")) == ("j2 j1", "", "BackingOff")
    assert (w.lose("j1 j2"), w.reason("job")) == ("owner", "MaxApplications")


def test_no_member_is_an_extra_by_a_fellow_whose_release_is_under_way(w):
    w.queue("root", max={"cpu": 3}, eviction=LENDS), w.queue("a"), w.queue("b", guaranteed={"cpu": 1})
    w.create("g1 g2", "a", app="gang", size=2, cpu=1), w.add("g3", "a", app="gang", size=2, cpu=1)
    assert len(w.engine.decide(w.now)) == 1
    assert (w.create("owner", "b", cpu=1), w.evict()) == ("", "")
    w.change("g3", gated=False, admitted_at=w.now)
    assert w.evict() == "g3"


def test_a_victim_whose_job_is_deleted_just_after_its_suspension_is_still_counted_on(w):
    w.queue("root", max={"cpu": 2}, eviction=LENDS), w.queue("a"), w.queue("b", guaranteed={"cpu": 1})
    w.create("other", "a", cpu=1), w.wait(1), w.create("victim", "a", app="job", pod={"job": JobTie("job")}, cpu=1)
    w.create("owner", "b", cpu=1)
    ((eviction,),) = w.engine.take_evictions()
    assert w.engine.confirm_eviction(eviction, w.now)
    w.change("victim", condemned=True), w.put(replace(w.pods["victim"], condemned=False, job=None, application="x"))
    w.change("victim", application="orphan")
    assert w.engine.take_evictions() == []


@pytest.mark.parametrize("most", [2, 3])
def test_a_claim_that_another_queue_holds_is_not_lacked_above_both(w, most):
    w.queue("root", max={"cpu": 3, "gpu": most}, eviction=LENDS), w.queue("a"), w.queue("b", guaranteed={"cpu": 1})
    sharer = {"claims": (claim("shared", gpu=2),)}
    w.create("holder", "a", cpu=1, pod=sharer), w.create("other", "a", cpu=1, gpu=most - 2)
    w.create("plain", "a", cpu=1), w.create("owner", "b", cpu=1, pod=sharer)
    assert (w.evict(), w.lose("plain")) == ("plain", "owner")


def test_a_claim_that_a_sibling_holds_counts_once_against_their_parents_guarantee(w):
    w.queue("root", max={"cpu": 2}, eviction=LENDS), w.queue("a"), w.queue("b", guaranteed={"gpu": 2})
    w.queue("b.x"), w.queue("b.y"), w.create("borrower", "a", cpu=1)
    sharer = {"claims": (claim("shared", gpu=2),)}
    w.create("holder", "b.x", cpu=1, pod=sharer), w.create("owner", "b.y", cpu=1, pod=sharer)
    assert (w.evict(), w.lose("borrower")) == ("borrower", "owner")


def test_a_surge_takes_nothing_that_is_held_for_an_eviction(w):
    w.queue("root", max={"cpu": 4}, surge=milli({"cpu": 2}), eviction=LENDS), w.queue("a")
    w.queue("b", guaranteed={"cpu": 1}), w.queue("c", guaranteed={"cpu": 2})
    w.create("old", "c", app="web", pod=REPLICA, cpu=2), w.create("victim", "a", cpu=2), w.bind("old victim")
    assert (w.create("owner", "b", cpu=1), w.evict()) == ("", "victim")
    assert w.create("new", "c", app="web", pod=REPLICA | {"revision": "2"}, cpu=1) == ""
    assert sorted(w.lose("victim").split()) == ["new", "owner"]


def test_a_victims_replacement_surges_only_once_a_resumed_jobs_pod_has_had_its_time(w):
    newer = {"app": "web", "pod": REPLICA | {"revision": "2"}, "cpu": 2}
    w.queue("root", max={"cpu": 4}, surge=milli({"cpu": 2}), eviction=LENDS)
    w.queue("a"), w.queue("b", guaranteed={"cpu": 1})
    w.create("old", "a", app="web", pod=REPLICA, cpu=2), w.wait(1), w.create("new", "a", **newer), w.bind("old new")
    assert (w.suspended("job", "b", cpu=1), w.evict(), w.create("next", "a", **newer)) == ("", "new", "")
    assert (w.lose("new"), w.create("pod", "b", app="job", cpu=1), w.wait(60)) == ("job", "pod", "next")
