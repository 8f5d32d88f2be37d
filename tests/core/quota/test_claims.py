"""A claim that pods share is charged once, for as long as any of them is."""

import pytest

from gatekeeper.core.model.records import GangSpec, Mode, Role
from gatekeeper.core.model.resources import Size
from tests.core.world import claim, flavors, milli

SHARED = {"claims": (claim("c", gpu=2),)}
ONE_GPU = Size(milli({"gpu": 1, "pods": 1}))


def test_a_shared_claim_is_charged_until_its_last_holder_ends(w):
    w.queue("q", max={"gpu": 2})
    assert (w.create("a b c", pod=SHARED), w.create("other", gpu=1)) == ("a b c", "")
    assert (w.end("a b"), w.restart(), w.used("q", "gpu"), w.end("c")) == ("", "", 2, "other")


def test_a_half_released_gang_is_finished_before_another_takes_its_claims_devices(w):
    w.queue("q", max={"cpu": 9, "gpu": 2})
    w.add("a", app="gang", size=3, cpu=1, pod={"gated": False, "admitted_at": w.now})
    w.add("b c", app="gang", size=3, cpu=1, pod=SHARED), w.add("urgent", gpu=1, pod={"priority": 9})
    assert (w.restart(), w.used("q", "gpu"), w.reserved("q", "gpu")) == ("b c", 2, 0)


def test_a_parent_is_charged_once_for_its_childrens_claim(w):
    w.queue("root", max={"gpu": 2}), w.queue("a"), w.queue("b")
    w.create("other", "a", gpu=1), w.create("x", "a", pod=SHARED), w.create("y", "b", pod=SHARED)
    assert sorted(w.end("other").split()) == ["x", "y"]
    assert [w.used(queue, "gpu") for queue in ("root", "a", "b")] == [2, 2, 2]


def test_a_gang_needs_its_claim_once_and_a_reserve_pays_for_it(w):
    w.queue("q", max={"gpu": 2})
    assert w.create("a b", app="g", size=2, pod=SHARED) == "a b"
    w.end("a b")
    w.create("driver", app="h", reserve={"gpu": 2})
    assert (w.create("w1 w2", app="h", pod=SHARED), w.reserved("q", "gpu")) == ("w1 w2", 0)


def test_an_allocation_that_is_smaller_frees_the_rest(w):
    w.queue("q", max={"gpu": 2})
    w.create("a", pod=SHARED), w.create("b", gpu=1)
    assert w.change("a", claims=(claim("c", gpu=1),)) == "b"


def test_a_claim_counts_in_its_holders_flavor(w):
    w.queue("q", max={"gpu__l4": 1, "gpu__h100": 2}, flavors=flavors("l4 h100", "gpu"))
    assert (w.create("a b", pod=SHARED), w.given("a b"), w.used("q", "gpu@h100")) == ("a b", "h100 h100", 2)


def test_a_missing_claim_holds_a_pod_and_its_gang_only_where_devices_are_limited(w):
    missing = {"missing_claim": "No claim."}
    w.queue("q", limits_devices=True), w.queue("r"), w.queue("s", limits_devices=True, mode=Mode.OBSERVE)
    w.add("a", app="g", size=2), w.create("b", app="g", size=2, pod=missing)
    assert (w.reason("a"), w.why("b").message) == ("ClaimNotFound", "No claim.")
    assert (w.create("c", "r", pod=missing), w.create("d", "s", pod=missing)) == ("c", "d")
    assert w.queue("q") == "a b"


def gang_of(**counts):
    return GangSpec(roles=tuple(Role(name, count, ONE_GPU) for name, count in counts.items()))


@pytest.mark.parametrize("flavor", ["", "l4"])
def test_a_resumed_gang_keeps_its_claims_devices_beside_those_of_its_members(w, flavor):
    key, member = f"gpu__{flavor}" if flavor else "gpu", {"gang": gang_of(pod=3), "pod": SHARED | {"role": "pod"}}
    w.queue("q", max={key: 5}, flavors=flavors(flavor, "gpu") if flavor else None)
    assert (w.suspended("job", gpu=1, **member), w.create("other", gpu=1)) == ("job", "")
    assert [w.create(name, app="job", gpu=1, **member) for name in "abc"] == list("abc")
    assert (w.used("q", "gpu"), w.reserved("q", "gpu")) == (5, 0)


def test_a_claim_that_two_roles_share_takes_nothing_that_is_reserved_for_members_to_come(w):
    def create(name, role):
        return w.create(name, app="job", gang=gang_of(head=1, worker=3), pod=SHARED | {"role": role}, gpu=1)

    w.queue("q", max={"gpu": 6})
    assert (create("head", "head"), create("w1", "worker"), w.create("other", gpu=1)) == ("head", "w1", "")
    assert (create("w2", "worker"), create("w3", "worker"), w.reserved("q", "gpu")) == ("w2", "w3", 0)


@pytest.mark.parametrize("ends", ["replaced", "lapsed"])
def test_a_lost_members_claim_that_another_queue_shares_leaves_no_quota_for_other_devices(w, ends):
    gang = GangSpec(reserve=Size(milli({"gpu": 4})))
    w.queue("root", max={"gpu": 6}), w.queue("q"), w.queue("r")
    assert w.create("sharer", "r", pod=SHARED) == "sharer"
    assert w.create("a", app="job", gang=gang, pod=SHARED, gpu=1) == "a"
    assert (w.create("b", app="job", gang=gang, gpu=1), w.create("filler", "r", gpu=2)) == ("b", "filler")
    w.lose("a")
    assert w.used("root", "gpu") + w.reserved("root", "gpu") == 6
    assert w.create("greedy", app="job", gang=gang, gpu=3) == ""
    w.end("greedy")
    if ends == "replaced":
        assert w.create("a2", app="job", gang=gang, pod=SHARED, gpu=1) == "a2"
        w.end("a2")
    else:
        w.wait(3600)
    assert (w.used("q", "gpu"), w.reserved("q", "gpu")) == (1, 0)


def test_a_resumed_gangs_reserve_has_its_claim_on_top_only_where_nobody_pays_for_the_claim(w):
    reserve = GangSpec(reserve=Size(milli({"gpu": 3, "pods": 3})), claims_on_top=True)
    w.queue("root", max={"gpu": 5}), w.queue("q", max={"gpu": 5}), w.queue("r")
    assert w.create("sharer", "r", pod=SHARED) == "sharer"
    assert (w.suspended("job", gang=reserve, pod=SHARED, gpu=1), w.create("other", "r", gpu=1)) == ("job", "")
    assert (w.used("q", "gpu"), w.reserved("q", "gpu")) == (2, 3)
    assert w.create("a b c", app="job", size=3, pod=SHARED, gpu=1) == "a b c"
    assert (w.used("root", "gpu"), w.reserved("root", "gpu")) == (5, 0)
