"""A pod runs only on a flavor in which it has quota."""

import pytest

from gatekeeper.core.model.records import Constraints, Flavor, GangSpec, Mode, Reason, Role
from gatekeeper.core.model.resources import Size
from gatekeeper.core.model.selectors import Requirement, is_satisfiable, matches, union
from tests.core.world import MINUTE, flavors, milli, pinned, pool

GPUS = flavors("l4 h100", "gpu")


@pytest.fixture
def gpus(w):
    w.queue("q", max={"gpu__l4": 2, "gpu__h100": 2}, flavors=GPUS)
    return w


def test_pods_spill_from_one_flavor_to_the_next_and_then_wait(gpus):
    assert gpus.create("a b c d e", gpu=1) == "a b c d"
    assert gpus.given("a b c d") == "l4 l4 h100 h100"
    assert "short of gpu in flavor l4 for this pod: wanted 1, free 0, max 2" in gpus.why("e").message
    assert gpus.engine.view.explain_flavors("e")["h100"] == "queue q is short of gpu: wanted 1, free 0, max 2"
    assert (gpus.end("c"), gpus.given("e")) == ("e", "h100")


def test_the_max_over_all_flavors_binds_too(w):
    w.queue("q", max={"gpu": 3, "gpu__l4": 2}, flavors=GPUS)
    assert (w.create("a b c d", gpu=1), w.why("d").resource) == ("a b c", "gpu")


def test_a_cpu_pod_is_never_steered_to_gpu_nodes(w):
    w.queue("q", flavors=GPUS)
    w.queue("r", flavors=GPUS + flavors("spot"))
    w.create("a", cpu=1), w.create("b", "r", cpu=1), w.create("c", "r", cpu=1, gpu=1)
    assert w.given("a b c") == "- spot l4"


def test_a_pods_own_constraints_and_wish_rule_flavors_out(gpus):
    gpus.create("selector", gpu=1, pod=pinned("h100"))
    gpus.create("wish", gpu=1, pod={"flavors": ("h100", "l4")})
    gpus.create("affinity", gpu=1, pod={"constraints": Constraints((), (pool("t4"), pool("h100")))})
    gpus.create("none", gpu=1, pod=pinned("t4"))
    assert gpus.given("selector wish") == "h100 h100"
    assert (gpus.reason("affinity"), gpus.reason("none")) == ("QuotaExceeded", "NoFlavor")
    assert "l4: the pod's node selector rules it out" in gpus.why("none").message


def test_a_flavor_must_be_in_every_list_on_the_path(w):
    w.queue("root", flavors=GPUS[1:])
    w.queue("q", flavors=GPUS)
    w.queue("r", flavors=GPUS[:1])
    w.create("a", gpu=1), w.create("b", "r", gpu=1)
    assert (w.given("a"), w.reason("b")) == ("h100", "NoFlavor")
    assert w.engine.view.explain_flavors("b") == {"l4": "queue root does not list it"}


def test_too_large_for_one_flavor_is_not_too_large(w):
    w.queue("q", max={"gpu__l4": 2, "gpu__h100": 4}, flavors=GPUS)
    w.create("a b", gpu=3), w.create("c", gpu=5)
    assert (w.given("a"), w.reason("b"), w.reason("c")) == ("h100", "QuotaExceeded", "ExceedsMax")


@pytest.mark.parametrize("restart", [False, True])
def test_any_charges_each_flavor_until_the_pod_has_a_node(w, restart):
    w.queue("q", max={"gpu__l4": 1, "gpu__h100": 1}, flavors=GPUS, any_flavor=True)
    assert (w.create("a b", gpu=1), w.given("a"), w.used("q", "gpu")) == ("a", "l4,h100", 1)
    assert not (restart and w.restart())
    assert (w.bind("a", "h100"), w.given("b")) == ("b", "l4")


@pytest.mark.parametrize("restart", [False, True])
def test_a_pod_stays_charged_to_its_nodes_flavor_once_only_an_ancestor_lists_that(w, restart):
    w.queue("root", max={"cpu__c": 1}, flavors=flavors("a b c"), any_flavor=True), w.queue("q"), w.queue("r")
    w.create("p", cpu=1), w.bind("p", "c")
    w.queue("q", flavors=flavors("a"))
    assert not (w.restart() if restart else w.decide())
    assert (w.engine.view.flavors("p"), w.create("next", "r", cpu=1, pod=pinned("c"))) == (("c",), "")


def test_any_is_first_where_the_pods_affinity_cannot_express_it(w):
    spot = Flavor("spot", (Requirement("capacity", "In", ("spot",)),))
    w.queue("q", flavors=flavors("a b"), any_flavor=True)
    w.queue("r", flavors=(spot, *flavors("b")), any_flavor=True)
    zoned = {"constraints": Constraints((), ((Requirement("zone", "Exists"),),))}
    w.create("p", pod=zoned), w.create("s", "r", pod=zoned), w.create("t", "r")
    assert w.given("p s t") == "a,b spot spot,b"


def test_a_pod_from_before_the_flavors_is_charged_once_by_its_node(w):
    w.queue("q")
    w.create("old", gpu=2)
    w.bind("old", "l4")
    w.queue("q", max={"gpu__l4": 2}, flavors=(*GPUS, Flavor("both", pool("l4", "h100"), ("gpu",))))
    assert (w.engine.view.flavors("old"), w.create("new", gpu=1), w.given("new")) == (("l4",), "new", "h100")


def test_a_node_that_is_seen_after_its_pod_still_settles_its_flavor(gpus):
    gpus.create("stray", gpu=2, pod={"gated": False, "bound": True, "node": "n", "flavors": ("h100",)})
    assert gpus.engine.view.flavors("stray") == ()
    gpus.node("n", pool="l4")
    assert gpus.used("q", "gpu@l4") == 2


def test_editing_a_flavor_moves_no_charge(gpus):
    gpus.create("a", gpu=2), gpus.bind("a", "l4")
    gpus.queue("q", max={"gpu__l4": 2}, flavors=(Flavor("l4", pool("other")), Flavor("h100", pool("l4"))))
    assert (gpus.used("q", "gpu@l4"), gpus.restart(), gpus.used("q", "gpu@l4")) == (2, "", 2)


def test_a_release_decided_before_the_list_changed_is_taken_back(gpus):
    gpus.add("a", gpu=1)
    (release,) = gpus.engine.decide(gpus.now)
    gpus.queue("q", flavors=GPUS[1:])
    assert not gpus.engine.confirm(release, gpus.now)
    assert (gpus.decide(), gpus.given("a")) == ("a", "h100")


def test_observe_steers_nothing_and_reports_what_would_wait(w):
    w.queue("q", max={"gpu__l4": 1}, flavors=GPUS[:1], mode=Mode.OBSERVE)
    w.create("a b", gpu=1), w.create("c", gpu=1, pod=pinned("t4"))
    assert w.given("a b c") == "- - -"
    assert [it.observed and it.observed.reason for it in w.releases] == [None, "QuotaExceeded", "NoFlavor"]


def test_a_limit_on_limits_in_a_flavor_requires_them(w):
    w.queue("q", max={"limits_cpu__spot": 4}, flavors=flavors("spot"))
    w.create("a", cpu=1, pod={"unlimited": ("limits.cpu",)})
    assert w.reason("a") == "LimitsRequired"


def test_a_guarantee_in_a_flavor_is_saved_up_for(w):
    w.queue("root", max={"gpu__l4": 2, "gpu__h100": 2}, flavors=GPUS)
    w.queue("a", guaranteed={"gpu__h100": 2}, flavors=GPUS)
    w.queue("b")
    w.create("b1 b2 b3 b4 b5 b6", "b", gpu=1), w.create("big", "a", gpu=2)
    assert (w.end("b3"), w.reason("b5"), w.end("b1"), w.given("b5")) == ("", "SavingUp", "b5", "l4")
    assert (w.end("b4"), w.given("big")) == ("big", "h100")


def test_a_large_pod_gets_whichever_flavor_frees_up(gpus):
    gpus.create("a b c d", gpu=1), gpus.create("big", gpu=2), gpus.wait(6 * MINUTE), gpus.create("e", gpu=1)
    assert (gpus.end("c"), gpus.end("d"), gpus.given("big")) == ("", "big", "h100")


# Gangs.


def test_a_gang_is_not_split_over_flavors(gpus):
    gpus.create("other", gpu=1)
    assert (gpus.create("a b", app="g", size=2, gpu=1), gpus.given("a b")) == ("a b", "h100 h100")
    gpus.create("extra", app="g", size=2, gpu=1)
    assert (gpus.why("extra").resource, gpus.restart(), gpus.reason("extra")) == ("gpu@h100", "", "QuotaExceeded")


def test_members_with_one_kind_of_device_share_a_flavor_if_their_constraints_allow_it(gpus):
    gpus.add("a", app="g", size=2, gpu=1), gpus.create("b", app="g", size=2, gpu=1, pod=pinned("h100"))
    assert (gpus.given("a b"), gpus.end("a b")) == ("h100 h100", "")
    gpus.add("c", app="h", size=2, gpu=1, pod=pinned("l4")), gpus.add("d", app="h", size=2, gpu=1, pod=pinned("h100"))
    assert (gpus.decide(), gpus.given("c d")) == ("c d", "l4 h100")


HEAD_AND_WORKERS = GangSpec(
    roles=(Role("head", 1, Size(milli({"cpu": 4}))), Role("worker", 2, Size(milli({"cpu": 8, "gpu": 1}))))
)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("gang", [HEAD_AND_WORKERS, GangSpec(3)], ids=["by role", "by size"])
def test_a_head_stays_off_the_flavor_that_its_workers_fill(w, gang, restart):
    most = {"cpu__plain": 20, "gpu__plain": 0, "cpu__fast": 16, "gpu__fast": 2}
    head, worker = ({"role": name * bool(gang.roles)} for name in ("head", "worker"))
    w.queue("q", max=most, flavors=flavors("plain fast")), w.create("head", app="g", gang=gang, cpu=4, pod=head)
    w.create("w1 w2", app="g", gang=gang, cpu=8, gpu=1, pod=worker)
    assert w.given("head w1 w2") == "plain fast fast"
    w.queue("q", max={}, flavors=flavors("plain fast")), w.lose("w1"), restart and w.restart()
    assert (w.create("w3", app="g", gang=gang, cpu=8, gpu=1, pod=worker), w.given("w3")) == ("w3", "fast")


def test_roles_that_want_one_flavor_must_fit_it_together(w):
    w.queue("q", max={"cpu__a": 20, "cpu__b": 4}, flavors=flavors("a b")), w.create("x", cpu=1)
    w.create("y", cpu=1, pod=pinned("b"))
    assert w.create("head", app="g", gang=HEAD_AND_WORKERS, cpu=4, pod={"role": "head"}) == ""
    assert w.engine.view.explain_flavors("head") == {
        "a": "queue q is short of cpu: wanted 20, free 19, max 20",
        "b": "queue q is short of cpu: wanted 4, free 3, max 4",
    }
    assert (w.end("y"), w.given("head"), w.reserved("q", "cpu@a")) == ("head", "b", 16)


def test_a_volume_rules_out_the_flavors_that_cannot_reach_it(gpus):
    assert (gpus.create("a", gpu=1, pod={"volumes": (pool("h100"),)}), gpus.given("a")) == ("a", "h100")
    gpus.create("b", gpu=1, pod={"volumes": (pool("other"),)})
    assert "l4: its nodes cannot reach the pod's volumes" in gpus.why("b").message


@pytest.mark.parametrize("restart", [False, True])
def test_a_cpu_driver_reserves_its_workers_flavor(gpus, restart):
    gpus.create("other", gpu=1)
    assert (gpus.create("driver", app="g", reserve={"cpu": 3, "gpu": 2}, cpu=1), gpus.given("driver")) == (
        "driver",
        "-",
    )
    assert not (restart and gpus.restart())
    assert (gpus.reserved("q", "gpu@h100"), gpus.create("x y", gpu=1)) == (2, "x")
    assert (gpus.create("w1 w2", app="g", cpu=1, gpu=1), gpus.given("w1 w2")) == ("w1 w2", "h100 h100")
    assert gpus.reserved("q", "gpu@h100") == 0


def test_executors_may_run_on_spot_beside_a_driver_on_demand(w):
    w.queue("q", max={"cpu__spot": 4, "cpu__demand": 4}, flavors=flavors("spot demand"))
    w.create("driver", app="g", reserve={"cpu": 3}, cpu=1, pod=pinned("demand"))
    assert (w.create("e1 e2", app="g", cpu=1, pod=pinned("spot")), w.given("e1 e2")) == ("e1 e2", "spot spot")
    assert w.reserved("q", "cpu@demand") == 0


def test_a_role_with_no_pod_yet_is_reserved_where_its_template_asks(gpus):
    worker = Role("worker", 2, Size(milli({"gpu": 1})), pinned("h100")["constraints"])
    gpus.create("head", app="g", gang=GangSpec(roles=(Role("head", 1, None), worker)), cpu=1, pod={"role": "head"})
    assert (gpus.reserved("q", "gpu@h100"), gpus.reserved("q", "gpu@l4")) == (2, 0)


def test_a_lost_members_share_is_kept_in_its_flavor(gpus):
    gpus.create("a b", app="g", size=2, gpu=1), gpus.create("x y z", gpu=1)
    assert (gpus.lose("a"), gpus.create("a2", app="g", size=2, gpu=1), gpus.given("a2")) == ("", "a2", "l4")


# Selectors.


@pytest.mark.parametrize(
    ("requirements", "possible"),
    [
        ([("In", ("a", "b")), ("NotIn", ("a",))], True),
        ([("In", ("a",)), ("In", ("b",))], False),
        ([("In", ("a",)), ("DoesNotExist",)], False),
        ([("Exists",), ("DoesNotExist",)], False),
        ([("NotIn", ("a",)), ("DoesNotExist",)], True),
        ([("In", ("4", "x")), ("Gt", ("4",))], False),
        ([("In", ("3",)), ("Lt", ("4",))], True),
    ],
)
def test_whether_any_node_could_match(requirements, possible):
    assert is_satisfiable(tuple(Requirement("k", *each) for each in requirements)) is possible


def test_a_union_selects_just_what_its_terms_do():
    spot = (Requirement("capacity", "In", ("spot",)),)
    both = union([pool("a") + spot, spot + pool("b")])
    assert [matches(both, {"pool": name, "capacity": "spot"}) for name in "abc"] == [True, True, False]
    assert not matches(both, {"pool": "a"})
    assert union([pool("a") + spot, pool("b")]) is None


def on(key, operator, *values):
    return Requirement(key, operator, values)


SPOT_H100 = Flavor("spot", (*pool("h100"), on("spot", "Exists")), ("gpu",))
OTHER_H100 = Flavor("steady", (*pool("h100"), on("spot", "DoesNotExist")), ("gpu",))


@pytest.mark.parametrize(
    ("constraints", "given"),
    [
        (None, "-"),
        (Constraints(pool("general")), "-"),
        (Constraints(pool("l4")), "l4"),
        (Constraints((*pool("l4"), on("zone", "In", "a"))), "l4"),
        (Constraints((), (pool("l4", "general"),)), "-"),
        (Constraints((), (pool("l4"), pool("general"))), "-"),
        (Constraints((), (pool("a100", "l4"),)), "l4"),
        (Constraints(pool("h100")), "spot"),
        (Constraints((on("spot", "Exists"),)), "-"),
        (Constraints(pool("a100")), None),
        (Constraints((*pool("h100"), on("spot", "DoesNotExist"))), None),
    ],
)
def test_a_pod_without_a_gpu_takes_the_flavor_whose_nodes_it_requires(w, constraints, given):
    w.queue("q", flavors=(*flavors("l4", "gpu"), SPOT_H100), unlisted_flavors=(*flavors("a100", "gpu"), OTHER_H100))
    if w.create("p", pod={"constraints": constraints}, cpu=1):
        assert w.given("p") == given
    else:
        assert (w.reason("p"), given) == (Reason.NO_FLAVOR, None)


def test_a_pod_that_is_pinned_to_a_node_takes_that_nodes_flavor(w):
    w.queue("q", flavors=flavors("a b"))
    w.node("in-b", pool="b")
    w.node("elsewhere", pool="c")
    assert w.create("p", pod={"node": "in-b"}) + w.create("lost", pod={"node": "elsewhere"}) == "p"
    assert w.given("p") == "b"
    assert "pinned to node elsewhere" in w.why("lost").message
    assert w.node("elsewhere", pool="a") == "lost"
