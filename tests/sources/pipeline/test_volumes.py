"""A waiting pod's volumes rule flavors out."""

import pytest

from gatekeeper.cli.flavors import steer
from gatekeeper.core.model.records import Reason
from gatekeeper.kube import wire
from gatekeeper.sources.volumes import ZONE
from tests.sources.pipeline.cluster import Cluster

KINDS = ["PersistentVolumeClaim", "PersistentVolume", "StorageClass"]


def mounting(*claims):
    return {"volumes": [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]}


def reachable_from(key, *values):
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}]
    return {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}


def bind(c, claim, *zones, key=ZONE):
    c.apply("PersistentVolume", f"pv-{claim}", reachable_from(key, *zones) if zones else {})
    c.apply("PersistentVolumeClaim", claim, {"volumeName": f"pv-{claim}"})


@pytest.fixture
def c():
    (cluster := Cluster()).flavors(ZONE, "a", "b", "c")
    return cluster


@pytest.mark.parametrize(
    ("key", "zones", "flavor"),
    [
        (ZONE, ["b"], "b"),
        (ZONE, [], "a"),
        ("topology.ebs.csi.aws.com/zone", ["c"], "c"),
        ("topology.disk.csi.azure.com/zone", [""], "a"),
    ],
)
def test_a_bound_volume_gives_the_flavor_that_reaches_it(c, key, zones, flavor):
    bind(c, "data", *zones, key=key)
    c.add("p", spec=mounting("data"))
    assert c.given() == {"p": flavor}


def test_every_volume_must_be_reached(c):
    bind(c, "x", "a", "c"), bind(c, "y", "b", "c"), bind(c, "far", "d")
    c.add("p", spec=mounting("x", "y")), c.add("stranded", spec=mounting("far"))
    assert c.given() == {"p": "c"}
    assert (c.why("stranded").reason, "volume" in c.why("stranded").message) == (Reason.NO_FLAVOR, True)


def test_the_replicas_of_one_statefulset_each_follow_their_own_volume(c):
    for index, zone in enumerate("cab"):
        bind(c, f"data-{index}", zone)
        c.add(f"db-{index}", owner=("StatefulSet", "db"), spec=mounting(f"data-{index}"))
    assert c.given() == {"db-0": "c", "db-1": "a", "db-2": "b"}


@pytest.mark.parametrize(("zones", "flavor"), [(["c", "b"], "b"), ([], "a")])
def test_a_claim_that_waits_for_its_pod_is_held_to_its_classs_topologies(c, zones, flavor):
    allowed = [{"matchLabelExpressions": [{"key": "topology.gke.io/zone", "values": [zone]}]} for zone in zones]
    c.apply("StorageClass", "fast", volumeBindingMode="WaitForFirstConsumer", allowedTopologies=allowed)
    c.apply("PersistentVolumeClaim", "p-scratch", {"storageClassName": "fast"})
    c.add("p", spec={"volumes": [{"name": "scratch", "ephemeral": {}}]})
    assert c.given() == {"p": flavor}


def test_a_pod_waits_for_a_claim_that_is_missing_or_unbound(c):
    c.add("p", spec=mounting("data"))
    assert "PersistentVolumeClaim data does not exist" in c.why("p").message
    c.apply("PersistentVolumeClaim", "data", {"storageClassName": "immediate"})
    assert "is not bound yet" in c.why("p").message
    c.apply("PersistentVolumeClaim", "data", {"volumeName": "pv-data"})
    assert "a volume that does not exist" in c.why("p").message
    bind(c, "data", "b")
    assert c.given() == {"p": "b"}


def test_a_local_volume_gives_its_nodes_flavor(c):
    c.nodes.store.changed(node("n1", {ZONE: "c", "kubernetes.io/hostname": "n1"}))
    bind(c, "data", "n1", key="kubernetes.io/hostname")
    c.add("p", spec=mounting("data"))
    assert c.given() == {"p": "c"}


def test_volumes_are_read_only_once_a_waiting_pods_queue_has_flavors():
    c = Cluster(cpu=0)
    bind(c, "data", "b")
    c.add("p", spec=mounting("data"))
    assert (c.released(), c.asked_for) == ([], [])
    c.flavors(ZONE, "a", "b")
    assert (c.given(), c.asked_for) == ({"p": "b"}, KINDS)
    c.deleted("p", None)
    assert not c.uids()


@pytest.mark.parametrize("kind", KINDS)
def test_a_pod_waits_for_the_first_lists_but_not_for_a_kind_that_cannot_be_read(kind):
    (c := Cluster(problems={kind: None})).flavors(ZONE, "a", "b")
    bind(c, "data", "b")
    c.add("p", spec=mounting("data")), c.add("plain")
    assert (c.released(), "has not been read yet" in c.why("p").message) == (["plain"], True)
    c.feed(kind).report("forbidden")
    assert c.given() == {"p": "a"}


def node(name, labels):
    return wire.Node(metadata=wire.Metadata(name=name, uid=name, labels=labels))


def test_a_claim_may_name_its_class_by_the_old_annotation(c):
    c.apply("StorageClass", "fast", volumeBindingMode="WaitForFirstConsumer")
    notes = {"volume.beta.kubernetes.io/storage-class": "fast"}
    c.apply("PersistentVolumeClaim", "d", metadata={"name": "d", "uid": "d", "namespace": "ns", "annotations": notes})
    c.add("p", spec=mounting("d"))
    assert c.given() == {"p": "a"}


def test_a_release_by_hand_leaves_a_pod_with_a_volume_every_flavor(c):
    given = [steer(c.engine.tree, c.add(name, spec=spec)).flavors for name, spec in (("p", mounting("d")), ("q", {}))]
    assert given == [["a", "b", "c"], ["a"]]
