"""A minimum by role, as read from the object that runs the pods."""

import pytest

from gatekeeper.core.model.records import EVERY_MEMBER, GangSpec, Progress, Reason, Role
from gatekeeper.core.model.resources import Size
from tests.core.world import MINUTE, milli


def by_role(floor=None, **roles):
    """Each role is a count and its template's CPUs."""
    parts = (Role(name, count, cpu and Size(milli({"cpu": cpu, "pods": 1}))) for name, (count, cpu) in roles.items())
    return GangSpec(roles=tuple(parts), floor=floor and Size(milli({"cpu": floor})), origin="Thing x")


def create(w, names, role, gang, cpu=1):
    return w.create(names, app="g", gang=gang, cpu=cpu, pod={"role": role})


def test_a_roles_extra_members_never_take_another_roles_share(w):
    gang = by_role(master=(1, 1), worker=(2, 1))
    w.queue("q", max={"cpu": 3})
    assert create(w, "w1 w2 w3 w4", "worker", gang) == "w1 w2"
    assert w.restart() == ""
    assert (w.reserved(), create(w, "m", "master", gang), w.reserved()) == (1, "m", 0)


def test_it_waits_for_quota_but_never_for_members_and_says_where_its_minimum_is_from(w):
    gang = by_role(head=(1, 1), worker=(2, 2))
    w.queue("q", max={"cpu": 5})
    w.create("holder", cpu=1)
    assert create(w, "head", "head", gang) == ""
    assert (w.reason("head"), w.why("head").wanted) == (Reason.QUOTA_EXCEEDED, 5000)
    assert w.why("head").message.endswith("Its minimum is from Thing x.")
    assert (w.end("holder"), w.reserved()) == ("head", 4)


def test_the_members_that_exist_are_one_release(w):
    gang = by_role(head=(1, 1), worker=(2, 1))
    w.queue("q")
    w.add("w1 w2 w3", app="g", gang=gang, cpu=1, pod={"role": "worker"})
    create(w, "head", "head", gang)
    assert [[pod.name for pod in release.pods] for release in w.releases] == [["w1", "w2", "head"], ["w3"]]


def test_a_live_pod_gives_its_roles_size_and_an_overestimate_is_freed_once_the_role_is_full(w):
    gang = by_role(head=(1, 9), worker=(2, 3))
    w.queue("q", max={"cpu": 7})
    assert (create(w, "head", "head", gang), w.reserved()) == ("head", 6)
    assert (create(w, "w1 w2", "worker", gang), w.used(), w.reserved()) == ("w1 w2", 3, 0)


def test_a_role_that_turns_out_larger_than_its_template_waits_for_all_of_the_difference(w):
    gang = by_role(head=(1, 1), worker=(3, 1))
    w.queue("q", max={"cpu": 7})
    create(w, "head", "head", gang)
    w.create("holder", cpu=1)
    assert (create(w, "w1", "worker", gang, cpu=2), w.why("w1").wanted) == ("", 3000)
    assert (w.end("holder"), w.reserved()) == ("w1", 4)


def test_a_role_with_no_template_is_sized_by_its_first_pod_and_a_floor_comes_on_top(w):
    w.queue("q")
    create(w, "a", "pod", by_role(floor=10, pod=(3, None)), cpu=2)
    assert (w.used(), w.reserved()) == (2, 8)


def test_a_pod_of_no_listed_role_waits_with_the_gang_and_takes_none_of_its_shares(w):
    gang = by_role(worker=(2, 1))
    w.queue("q", max={"cpu": 2})
    assert (create(w, "evaluator", "other", gang), w.why("evaluator").wanted) == ("", 3000)
    assert (create(w, "w1", "worker", gang), w.used(), w.reserved()) == ("w1", 1, 1)


def test_scaling_up_waits_for_all_of_the_difference_and_scaling_down_frees_at_once(w):
    small, large = by_role(pod=(2, 1)), by_role(pod=(5, 1))
    w.queue("q", max={"cpu": 5})
    create(w, "a b", "pod", small)
    w.create("holder", cpu=1)
    for name in "ab":
        w.change(name, gang=large)
    assert [create(w, name, "pod", large) for name in "cde"] == ["", "", ""]
    assert (w.restart(), w.end("holder")) == ("", "c d e")
    for name in "abcde":
        w.change(name, gang=small)
    assert (w.lose("c d e"), w.used(), w.reserved()) == ("", 2, 0)


def test_a_lost_members_share_is_kept_for_its_own_role(w):
    gang = by_role(master=(1, 1), worker=(1, 1))
    w.queue("q", max={"cpu": 2})
    create(w, "m", "master", gang)
    create(w, "w1 w2", "worker", gang)
    w.wait(60 * MINUTE)
    assert (w.lose("m"), create(w, "m2", "master", gang)) == ("", "m2")


def test_what_has_lapsed_is_not_reserved_again(w):
    gang = by_role(head=(1, 1), worker=(3, 1))
    w.queue("q")
    create(w, "head", "head", gang)
    w.wait(15 * MINUTE)
    assert (create(w, "w1", "worker", gang), w.reserved()) == ("w1", 0)


def test_nothing_is_reserved_for_members_that_have_run(w):
    gang = by_role(master=(1, 1), worker=(2, 1))
    w.queue("q")
    create(w, "m", "master", gang)
    create(w, "w1 w2", "worker", gang)
    w.succeed("w1 w2")
    w.lose("m")
    assert (create(w, "m2", "master", gang), w.reserved()) == ("m2", 0)


def test_a_jobs_last_wave_reserves_only_the_completions_left(w):
    w.queue("q")
    w.report("job", Progress("g", "pod", EVERY_MEMBER, left=2))
    assert (create(w, "a", "pod", by_role(pod=(5, 1))), w.reserved()) == ("a", 1)


def test_a_released_pod_gives_its_roles_size(w):
    gang = by_role(head=(1, 1), worker=(3, 3))  # The template says 3; the pods ask for 1.
    w.queue("q", max={"cpu": 4})
    assert (create(w, "w1", "worker", gang), w.reserved()) == ("w1", 3)
    assert create(w, "head", "head", gang) == "head"


def test_a_role_with_no_template_keeps_its_reservation_under_a_new_leader(w):
    w.queue("q", max={"cpu": 3})
    create(w, "a", "pod", by_role(pod=(3, None)))
    w.create("other", cpu=2)
    assert (w.restart(), w.reserved()) == ("", 2)


def test_scaling_down_and_up_again_waits_for_all_of_the_difference(w):
    small, large = by_role(pod=(2, 1)), by_role(pod=(5, 1))
    w.queue("q", max={"cpu": 5})
    create(w, "a b c d e", "pod", large)
    for name in "abcde":
        w.change(name, gang=small)
    w.lose("c d e")
    w.create("holder", cpu=1)
    for name in "ab":
        w.change(name, gang=large)
    assert [create(w, name, "pod", large) for name in "cde"] == ["", "", ""]


@pytest.mark.parametrize("restart_first", [False, True])
def test_a_new_leader_does_not_release_part_of_a_scale_up(w, restart_first):
    small, large = by_role(pod=(2, 1)), by_role(pod=(8, 1))
    w.queue("q", max={"cpu": 6})
    create(w, "a b", "pod", small)
    w.wait(60 * MINUTE)
    for name in "ab":
        w.change(name, gang=large)
    if restart_first:
        w.restart()
    assert (create(w, "c", "pod", large), w.reason("c")) == ("", Reason.EXCEEDS_MAX)
    assert w.restart() == ""


def test_a_second_run_of_an_automatic_gang_under_one_name_is_whole(w):
    gang = by_role(master=(1, 1), worker=(2, 1))
    w.queue("q", max={"cpu": 3})
    create(w, "m", "master", gang)
    create(w, "w1 w2", "worker", gang)
    w.succeed("m w1 w2")
    w.create("holder", cpu=2)
    assert create(w, "m-b", "master", gang) == ""


def test_a_kept_share_is_not_held_up_by_another_role(w):
    gang = by_role(head=(1, 1), worker=(2, 1))
    w.queue("q", max={"cpu": 3})
    create(w, "head", "head", gang)
    create(w, "w1 w2", "worker", gang)
    w.lose("w1")
    w.wait(16 * MINUTE)
    w.create("other", cpu=1)
    create(w, "w3", "worker", gang)
    w.lose("head")
    assert (w.reserved(), create(w, "head2", "head", gang)) == (1, "head2")


def test_a_floor_pays_for_every_role(w):
    gang = by_role(floor=5, a=(1, 1), b=(2, None), c=(2, None))
    w.queue("q", max={"cpu": 5})
    create(w, "a", "a", gang)
    assert (create(w, "c1 c2", "c", gang), create(w, "b1 b2", "b", gang)) == ("c1 c2", "b1 b2")


def test_a_podgroups_large_first_pod_does_not_size_the_others(w):
    gang = by_role(floor=7, pod=(4, None))  # A driver of 4 and three executors of 1.
    w.queue("q", max={"cpu": 8})
    assert create(w, "driver", "pod", gang, cpu=4) == "driver"


def test_a_floor_does_not_count_members_that_have_run(w):
    w.queue("q", max={"cpu": 4})
    w.report("job", Progress("g", "pod", EVERY_MEMBER, left=4))
    create(w, "a b c d", "pod", by_role(floor=4, pod=(4, 1)))
    w.end("a b c")
    w.report("job", Progress("g", "pod", EVERY_MEMBER, left=1))
    w.lose("d")
    w.create("other", cpu=1)
    assert create(w, "d2", "pod", by_role(floor=4, pod=(4, 1))) == "d2"
