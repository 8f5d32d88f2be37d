"""Ray's replicas of several hosts, and a RayService's upgrade."""

import pytest

from gatekeeper.core.model.records import Reason
from tests.sources.pipeline.cluster import Cluster
from tests.sources.pipeline.gangs import template


def cluster(c, name="ray", least=1, hosts=4, owner=None):
    group = {"groupName": "tpu", "replicas": 9, "minReplicas": least, "numOfHosts": hosts, "template": template()}
    spec = {"enableInTreeAutoscaling": True, "autoscalerOptions": {"resources": {}}, "workerGroupSpecs": [group]}
    c.apply("RayCluster", name, spec | {"headGroupSpec": {"template": template()}}, owner=owner)


def add(c, pod, group, labels=None, of="ray", **keywords):
    labels = {"ray.io/cluster": of, "ray.io/group": group} | (labels or {})
    c.add(pod, labels=labels, owner=("RayCluster", of), **keywords)


def replica(c, name, index, hosts="0123", **keywords):
    labels = {"ray.io/worker-group-replica-name": name, "ray.io/worker-group-replica-index": str(index)}
    for host in hosts:
        add(c, name + host, "tpu", labels, **keywords)
    return [name + host for host in hosts]


@pytest.mark.parametrize("owner", [None, ("RayJob", "job")])
def test_each_replica_beyond_the_minimum_starts_whole_or_not_at_all(owner):
    cluster(c := Cluster(cpu=7), owner=owner)
    add(c, "head", "headgroup")
    first = replica(c, "z", 0)
    assert c.released() == ["head", *first]
    second = replica(c, "b", 1, "0")
    assert (c.why("b0").reason, c.why("b0").wanted) == (Reason.QUOTA_EXCEEDED, 4000)
    second += replica(c, "b", 1, "123")
    replica(c, "a", 2)
    c.queue("q", max={"cpu": 12})
    assert (c.released(), c.charged()) == (second, "9")
    assert c.application("b0") == ("ns/RayJob/job/b" if owner else "ns/RayCluster/ray/b")


def test_a_replica_is_whole_where_the_minimum_has_none():
    cluster(c := Cluster(cpu=4), least=0)
    add(c, "head", "headgroup"), replica(c, "a", 0)
    assert c.released() == ["head"]


def test_nothing_is_kept_for_a_replica_of_the_minimum_while_another_can_take_its_place():
    cluster(c := Cluster())
    add(c, "head", "headgroup", gated=False)
    first = replica(c, "a", 0, gated=False)
    replica(c, "b", 1, gated=False)
    assert (c.charged(), c.application("b0")) == ("9", "ns/RayCluster/ray/b")
    for name in first:
        c.deleted(name, None)
    assert (c.charged(), c.application("b0")) == ("5", "ns/RayCluster/ray")


def test_a_new_leader_finds_the_same_minimum_in_any_order():
    cluster(c := Cluster())
    (
        replica(c, "a", 1, gated=False),
        c.flush(),
        replica(c, "b", 0, gated=False),
        add(c, "head", "headgroup", gated=False),
    )
    assert (c.application("a0"), c.application("b0"), c.charged()) == ("ns/RayCluster/ray/a", "ns/RayCluster/ray", "9")


def serve(c, name):
    cluster(c, name, hosts=1, owner=("RayService", "llm"))
    for group in ("headgroup", "tpu"):
        add(c, f"{name}/{group}", group, {"ray.io/serve": "true"}, of=name)
    return [f"{name}/headgroup", f"{name}/tpu"]


def test_a_services_second_cluster_uses_the_surge_or_says_why_it_waits():
    c = Cluster(cpu=2, surge={"cpu": 1})
    assert serve(c, "llm-old") == c.released()
    new, _ = serve(c, "llm-new"), serve(c, "other-new")
    assert "the rollout of RayService llm" in c.why(new[0]).message
    c.queue("q", max={"cpu": 2}, surge={"cpu": 4})
    assert (c.released(), c.charged()) == (new, "4")


def test_the_surge_grows_with_what_the_old_cluster_holds():
    c = Cluster(cpu=2, surge={"cpu": 2})
    cluster(c, "llm-old", least=0, owner=("RayService", "llm"))
    add(c, "head", "headgroup", {"ray.io/serve": "true"}, of="llm-old", gated=False)
    c.add("other", gated=False)
    new = serve(c, "llm-new")
    assert c.released() == []
    add(c, "worker", "tpu", {"ray.io/serve": "true"}, of="llm-old", gated=False), c.deleted("other", None)
    assert c.released() == new
