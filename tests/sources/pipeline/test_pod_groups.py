"""Kubernetes' own PodGroups, Volcano's automatic ones, floors, and the claims that a group owns."""

import pytest

from gatekeeper.core.model.records import Reason
from tests.sources.objects import NOW, container
from tests.sources.pipeline.claims import devices, exactly, from_template
from tests.sources.pipeline.cluster import Cluster
from tests.sources.pipeline.gangs import AUTO, template

OWN, VOLCANO = "scheduling.k8s.io", "scheduling.volcano.sh"
IN_GROUP, BY_VOLCANO = {"schedulingGroup": {"podGroupName": "g"}}, {"schedulerName": "volcano"}
NAMES_GROUP = {"scheduling.k8s.io/group-name": "g"}


def replica(c, name, revision="1", **keywords):
    labels = {"pod-template-hash": revision}
    c.add(name, labels=labels, owner=("ReplicaSet", f"web-{revision}"), **{"spec": BY_VOLCANO} | keywords)


def test_a_gang_of_kubernetes_own_waits_for_its_min_count():
    c = Cluster(cpu=2)
    c.apply("PodGroup", "g", {"schedulingPolicy": {"gang": {"minCount": 3}}}, OWN)
    c.add("a", spec=IN_GROUP), c.add("b", spec=IN_GROUP)
    assert (c.why("a").reason, c.application("a")) == (Reason.EXCEEDS_MAX, "ns/PodGroup/g")
    c.apply("PodGroup", "g", {"schedulingPolicy": {"gang": {"minCount": 2}}}, OWN)
    assert c.released() == ["a", "b"]


def test_a_basic_group_leaves_its_pods_as_they_would_be():
    c = Cluster(cpu=2)
    c.apply("PodGroup", "g", {"schedulingPolicy": {"basic": {}}}, OWN)
    c.apply("Job", "j", {"parallelism": 3, "template": template(AUTO)})
    replica(c, "web", spec=IN_GROUP), c.add("job", AUTO, owner=("Job", "j"), spec=IN_GROUP)
    assert (c.released(), c.application("web"), c.why("job").wanted) == (["web"], "ns/Deployment/web", 3000)


@pytest.mark.parametrize(("least", "released", "application"), [(3, [], "PodGroup"), (1, ["a", "b"], "Deployment")])
def test_a_pod_waits_for_the_group_that_volcano_makes_for_its_owner(least, released, application):
    c = Cluster(cpu=2)
    replica(c, "a"), replica(c, "b"), replica(c, "c")
    assert "PodGroup podgroup-uid-web-1: it does not exist" in c.why_incomplete("a")
    c.apply("PodGroup", "podgroup-uid-web-1", {"minMember": least, "minResources": {"cpu": least}}, VOLCANO)
    assert (c.released(), c.application("a").split("/")[1]) == (released, application)


def test_without_volcanos_group_a_job_is_the_gang_that_it_asks_to_be():
    c = Cluster(cpu=2)
    c.apply("Job", "j", {"parallelism": 2, "template": template(AUTO)})
    c.add("a", AUTO, owner=("Job", "j"), spec=BY_VOLCANO)
    assert c.released() == []
    c.now = NOW + 10
    assert (c.released(), c.charged()) == (["a"], "2")


def test_a_pod_for_which_volcano_reads_no_minimum_waits_for_nothing():
    c = Cluster()
    c.add("bare", spec=BY_VOLCANO), c.add("step", owner=("Workflow", "w"), spec=BY_VOLCANO)
    assert (c.released(), c.asked_for) == (["bare", "step"], [])


def test_a_deployment_of_volcano_gangs_rolls_within_its_surge():
    c = Cluster(cpu=2, surge={"cpu": 2})
    for revision in "12":
        c.apply("PodGroup", f"podgroup-uid-web-{revision}", {"minMember": 2}, VOLCANO)
        replica(c, f"a{revision}", revision), replica(c, f"b{revision}", revision)
        assert c.released() == [f"a{revision}", f"b{revision}"]


def test_a_job_reserves_nothing_for_the_members_of_its_group_that_have_run():
    c = Cluster()
    spec = {"parallelism": 3, "completions": 3, "template": {"spec": BY_VOLCANO}}
    c.apply("Job", "j", spec, status={"succeeded": 2})
    c.apply("PodGroup", "podgroup-uid-j", {"minMember": 3}, VOLCANO)
    c.add("last", owner=("Job", "j"), spec=BY_VOLCANO)
    assert (c.released(), c.charged()) == (["last"], "1")


def test_a_floor_is_kept_for_the_pods_that_a_lone_driver_will_make():
    c = Cluster(cpu=4)
    usage = {"cpu": 4, "requests.cpu": 4, "count/pods": 4, "pods": 4}
    c.apply("PodGroup", "g", {"minMember": 1, "minResources": usage}, VOLCANO)
    c.add("driver", NAMES_GROUP, labels={"spark-role": "driver"})
    assert (c.released(), c.charged()) == (["driver"], "4")
    c.add("other"), c.add("e1", NAMES_GROUP), c.add("e2", NAMES_GROUP), c.add("e3", NAMES_GROUP)
    assert (c.released(), c.charged()) == (["e1", "e2", "e3"], "4")


@pytest.mark.parametrize("least", [1, 3])
def test_a_floors_devices_are_kept_in_a_flavor_that_has_them(least):
    c, gpu = Cluster(), "nvidia.com/gpu"
    c.flavors("pool", "plain", "gpus", most={"plain": {gpu: 0}, "gpus": {gpu: 2, "cpu": 3}})
    c.apply("PodGroup", "g", {"minMember": least, "minResources": {"cpu": 3, gpu: 2}}, VOLCANO)
    c.add("driver", NAMES_GROUP)
    assert c.given() == {"driver": "plain"}
    worker = {"containers": [container(requests={"cpu": "1", gpu: "1"})]}
    c.add("other", spec=worker), c.add("w1", NAMES_GROUP, spec=worker), c.add("w2", NAMES_GROUP, spec=worker)
    assert (c.given(), c.charged(), c.charged(gpu)) == ({"w1": "gpus", "w2": "gpus"}, "3", "2")


@pytest.mark.parametrize(("owner", "released"), [("g", ["a", "b"]), ("another", [])])
def test_the_claim_that_a_group_owns_is_charged_once_for_its_pods(owner, released):
    c, claim = Cluster(), {"devices": {"requests": [exactly(2)]}}
    c.queue("q", max={devices(): 2})
    c.apply("PodGroup", "g", {"schedulingPolicy": {"gang": {"minCount": 2}}}, OWN)
    c.apply("ResourceClaimTemplate", "t", {"spec": claim})
    c.apply("ResourceClaim", "g-own", claim, owner=("PodGroup", owner))
    status = {"resourceClaimStatuses": [{"name": "own", "resourceClaimName": "g-own"}]}
    for name in "ab":
        c.add(name, spec=IN_GROUP | from_template("t"), status=status)
    assert (c.released(), c.charged(devices())) == (released, str(len(released)))
