"""A gang that waits for a ProvisioningRequest."""

import pytest

from gatekeeper.core.model.records import Constraints, Outcome, Provisioned, Provisioning
from gatekeeper.core.model.selectors import Requirement
from tests.core.landing.cloud import ZONE
from tests.core.world import MINUTE, flavors, many


def queue(c, names="asks", **settings):
    first, *others = flavors(names)
    c.queue("q", flavors=(first._replace(provisioning=Provisioning("atomic")), *others), **settings)


def answer(c, outcome, **more):
    (name,) = c.engine.view.provisions()
    c.engine.observe_provision(name, Provisioned(outcome, c.now, "atomic", "No nodes", **more))
    return c.decide()


def test_a_gang_keeps_its_quota_while_it_waits_and_then_consumes_the_request(c):
    queue(c, max={"cpu": 3})
    assert (c.job("g", 3), c.create("other", cpu=1), c.reason("g0.0"), c.reserved()) == ("", "", "Provisioning", 3)
    ((name, provision),) = c.engine.view.provisions().items()
    assert [(it.pods, dict(it.size)) for it in provision.shapes] == [(3, {"pods": 1000, "cpu": 1000})]
    c.wait(14 * MINUTE), c.restart()
    assert answer(c, Outcome.PROVISIONED) == "g0.0 g0.1 g0.2"
    assert (set(c.consumes.values()), c.engine.view.provisions()) == ({(name[1], "atomic")}, {name: None})
    c.restart()
    assert c.engine.view.provisions() == {name: None}
    c.grow(3, "asks"), c.lose("g0.0"), c.create("new", app="g", gang=c.pods["g0.1"].gang, cpu=1)
    assert (c.pods["new"].gated, "new" in c.consumes, c.engine.view.provisions()) == (False, False, {})


def test_a_pod_of_no_gang_and_an_extra_ask_for_nothing_and_consume_nothing(c):
    queue(c)
    assert (c.create("lone", cpu=1), c.engine.view.provisions()) == ("lone", {})
    c.create("g1 g2 extra", app="g", size=2, cpu=1)
    assert (answer(c, Outcome.PROVISIONED), sorted(c.consumes)) == ("g1 g2 extra", ["g1", "g2"])


@pytest.mark.parametrize(("outcome", "seconds"), [(Outcome.FAILED, 0), (Outcome.SHORT, 60), (Outcome.PENDING, 900)])
def test_a_gang_goes_to_its_next_flavor(c, outcome, seconds):
    queue(c, "asks plain"), c.job("g", 2)
    released = answer(c, outcome)
    assert not seconds or (released, c.wait(seconds - 1)) == ("", "")
    assert (released or c.wait(1), c.given("g0.0"), c.engine.view.provisions()) == ("g0.0 g0.1", "plain", {})


def test_with_no_other_flavor_it_backs_off_frees_its_quota_and_asks_anew(c):
    queue(c, max={"cpu": 2}), c.job("g", 2), c.create("other", cpu=1)
    (first,) = c.engine.view.provisions()
    assert (answer(c, Outcome.SHORT), c.wait(15 * MINUTE), c.reason("g0.0")) == ("", "other", "BackingOff")
    assert "was not met in time: No nodes" in c.why("g0.0").message
    c.end("other"), c.wait(MINUTE)
    assert (c.reason("g0.0"), first in c.engine.view.provisions()) == ("Provisioning", False)


def test_a_provisioned_gang_that_finds_no_nodes_lets_go_and_asks_again_while_suspended(c):
    queue(c), c.job("g", 2), answer(c, Outcome.PROVISIONED), c.wait(16 * MINUTE)
    assert (c.where("g"), c.reason("g")) == ("suspended", "Provisioning")
    assert (answer(c, Outcome.PROVISIONED), "g1.1" in c.consumes) == ("g1.0 g1.1", True)


def test_a_gang_with_too_many_shapes_or_no_api_is_released_as_usual(c):
    queue(c)
    for name in many("p", 33).split():
        c.add(name, app="g", size=33, pod={"constraints": Constraints((Requirement("rack", "In", (name,)),))})
    assert (len(c.decide().split()), c.job("h", 2)) == (33, "")
    c.engine.permit_provisioning(False)
    assert (c.decide(), c.consumes, c.engine.view.provisions()) == ("h0.0 h0.1", {}, {})


def test_a_deleted_gang_wants_no_request(c):
    queue(c), c.job("g", 2), c.lose("g0.0 g0.1")
    assert (c.engine.view.provisions(), c.engine.ledger.accounts) == ({}, {})


def test_with_a_topology_the_request_comes_first_and_then_one_member(c):
    queue(c, gang_topology=ZONE), c.job("g", 3)
    assert answer(c, Outcome.PROVISIONED) == "g0.0"
    c.grow(3, "asks", "b")
    assert (c.where("g", ZONE), len(c.consumes)) == ("b b b", 3)


def test_an_engine_that_is_never_asked_for_its_requests_keeps_nothing_of_a_gang_that_has_gone(c):
    queue(c), c.job("g", 2), answer(c, Outcome.PROVISIONED), c.restart()
    c.end("g0.0 g0.1"), c.wait(60 * MINUTE)
    assert c.engine.view.provisions.__self__.of == {}


def test_a_gang_that_is_released_by_hand_drops_its_request(c):
    queue(c), c.job("g", 3)
    for pod in c.of("g"):
        c.change(pod.name, gated=False, admitted_at=c.now, flavors=("asks",))
    assert c.engine.view.provisions() == {}
