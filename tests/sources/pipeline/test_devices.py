"""DRA devices, from the objects to the engine's decisions."""

import pytest

from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import Reason
from gatekeeper.kube.errors import ApiError
from gatekeeper.sources import forms
from gatekeeper.webhook.mutation import mutate
from tests.sources.objects import container, decode, pod
from tests.sources.pipeline.claims import (
    claim,
    claim_template,
    device_class,
    devices,
    exactly,
    first_available,
    from_template,
    naming,
)
from tests.sources.pipeline.gangs import AUTO, Gangs, template

GPUS, NICS, EXTENDED, IMPLICIT = devices(), devices("nic"), "nvidia.com/gpu", "deviceclass.resource.kubernetes.io/gpu"


class Cluster(Gangs):
    """It answers for each kind once that is asked for, unless the kind is among the `silent`."""

    def __init__(self, most=None, silent=(), **spec):
        self.silent, self._listed, self._objects = set(silent), set(), {}
        super().__init__()
        self.queue("q", max={GPUS: 4} if most is None else most, **spec)

    def apply(self, body, *results, uid=None, owner=None, **metadata):
        """`results` name the request that each allocated device is for."""
        kind, name = body["kind"], body["metadata"]["name"]
        metadata |= {"name": name, "uid": uid or name, "namespace": "" if kind == "DeviceClass" else "ns"}
        if owner:
            metadata["ownerReferences"] = [{"kind": "Pod", "uid": owner, "controller": True}]
        status = {"allocation": {"devices": {"results": [{"request": each} for each in results]}}} if results else {}
        self._objects[kind, uid or name] = body = body | {"metadata": metadata, "status": status}
        if kind in self._listed:
            self.feed(kind).consumer.changed(decode(body, self.feed(kind).shape))

    def delete(self, kind, uid):
        del self._objects[kind, uid]
        self.feed(kind).consumer.deleted(uid, None)

    def flush(self):
        super().flush()
        for feed in self.wanted.feeds:
            if feed.kind not in self._listed | self.silent:
                self._listed.add(feed.kind)
                for (kind, _), body in self._objects.items():
                    if kind == feed.kind:
                        feed.consumer.changed(decode(body, feed.shape))
                feed.report(None)
                super().flush()

    def claiming(self, name, *requests, results=(), **keywords):
        """A pod, and the claim that has been made for it from the template `t`."""
        self.apply(claim(f"{name}-own", *requests), *results, owner=name)
        status = {"resourceClaimStatuses": [{"name": "own", "resourceClaimName": f"{name}-own"}]}
        return self.add(name, spec=from_template("t"), status=status, **keywords)

    def requesting(self, name, resource, count, **keywords):
        return self.add(name, spec={"containers": [container(requests={resource: str(count)})]}, **keywords)

    def charged(self):
        self.flush()
        amounts = self.engine.ledger.of(self.engine.tree.root).charged
        return {name: amount // ONE for name, amount in amounts.items() if "/" in name}

    def waits_for(self, uid):
        assert uid not in self.released()
        verdict = self.engine.view.explain(uid)
        assert verdict.reason == Reason.CLAIM_NOT_FOUND
        return verdict.message


@pytest.mark.parametrize(
    ("requests", "results", "expected"),
    [
        ([exactly(None)], [], {GPUS: 1}),
        ([exactly(2), exactly(3, name="s"), exactly(1, "nic", "t")], [], {GPUS: 5, NICS: 1}),
        ([exactly(2, adminAccess=True)], [], {GPUS: 2}),
        ([exactly(None, allocationMode="All")], [], {GPUS: 32}),
        ([exactly(None, allocationMode="All")], ["r"] * 3, {GPUS: 3}),
        ([first_available((1, "gpu"), (4, "nic"), (2, "gpu")), exactly(1, name="s")], [], {GPUS: 3, NICS: 4}),
        ([first_available((1, "gpu"), (2, "nic")), exactly(1, name="s")], ["r/c1", "r/c1", "s"], {GPUS: 1, NICS: 2}),
        ([exactly(None, allocationMode="Some")], ["r"], {GPUS: 1}),
        ([], [], {}),
    ],
)
def test_a_claim_counts_at_its_worst_until_it_is_allocated(requests, results, expected):
    cluster = Cluster()
    cluster.claiming("p", *requests, results=results, gated=False)
    assert cluster.charged() == expected


def test_an_allocation_gives_back_what_was_not_taken():
    cluster, request = Cluster(), first_available((4, "gpu"), (1, "gpu"))
    cluster.claiming("a", request)
    cluster.claiming("b", exactly(3))
    assert cluster.released() == ["a"]
    cluster.claiming("a", request, results=["r/c1"], gated=False)
    assert cluster.released() == ["b"]


def test_nothing_is_followed_or_kept_until_a_pod_or_a_queue_needs_it():
    cluster = Cluster({EXTENDED: 4})
    cluster.requesting("plain", EXTENDED, 1)
    assert (cluster.released(), cluster.asked_for) == (["plain"], [])
    cluster.queue("other", guaranteed={GPUS: 1})
    assert cluster.asked_for == ["DeviceClass"]
    stored = cluster.claiming("p", exactly())
    cluster.flush()
    assert sorted(cluster.asked_for) == ["DeviceClass", "ResourceClaim", "ResourceClaimTemplate"]
    assert list(cluster.devices.uids()) == ["p"]
    cluster.deleted("p", stored)
    assert not cluster.devices.uids()


def test_a_pod_waits_for_its_claim_only_where_devices_are_limited():
    cluster = Cluster()
    cluster.queue("free", max={"cpu": 9, EXTENDED: 1})
    cluster.add("p", spec=naming("c"))
    cluster.add("elsewhere", {"queue": "free"}, spec=naming("c"))
    assert cluster.released() == ["elsewhere"]
    assert "ResourceClaim c does not exist" in cluster.waits_for("p")
    cluster.apply(claim("c", exactly()))
    assert cluster.released() == ["p"]


def test_a_pod_waits_for_the_claim_that_is_made_for_it_and_takes_no_other_pods():
    cluster = Cluster()
    cluster.add("p", spec=from_template("t"))
    assert "ResourceClaimTemplate t does not exist" in cluster.waits_for("p")
    cluster.apply(claim_template("t", exactly()))
    assert "has not made" in cluster.waits_for("p")
    cluster.claiming("p", exactly())
    cluster.apply(claim("p-own", exactly()), owner="another")
    assert "has not made" in cluster.waits_for("p")


@pytest.mark.parametrize(
    ("request_", "metadata", "words"),
    [
        (exactly(None, allocationMode="Some"), {}, "unknown allocationMode 'Some'"),
        ({"name": "r"}, {}, "unknown form"),
        (exactly(), {"deletionTimestamp": "2027-01-15T08:00:00Z"}, "being deleted"),
    ],
)
def test_a_claim_that_cannot_be_relied_on_holds_only_its_own_pod(request_, metadata, words):
    cluster = Cluster()
    cluster.apply(claim("c", request_), **metadata)
    cluster.add("p", spec=naming("c"))
    cluster.claiming("next", exactly())
    assert cluster.released() == ["next"]
    assert words in cluster.waits_for("p")


def test_a_status_with_no_claim_needs_none():
    cluster = Cluster()
    cluster.apply(claim_template("t", exactly(9)))
    cluster.add("p", spec=from_template("t"), status={"resourceClaimStatuses": [{"name": "own"}]})
    assert (cluster.released(), cluster.charged()) == (["p"], {})


def test_a_shared_claim_is_charged_once_until_its_last_pod_goes():
    cluster = Cluster()
    cluster.apply(claim("c", exactly(3)))
    first, second = cluster.add("a", spec=naming("c", "c")), cluster.add("b", spec=naming("c"))
    assert (cluster.released(), cluster.charged()) == (["a", "b"], {GPUS: 3})
    cluster.deleted("a", first)
    assert cluster.charged() == {GPUS: 3}
    cluster.deleted("b", second)
    assert cluster.charged() == {}


def test_a_released_pod_keeps_the_charge_of_a_claim_that_has_gone_and_takes_that_of_the_next():
    cluster = Cluster()
    cluster.apply(claim("c", exactly(3)))
    cluster.add("p", spec=naming("c"), gated=False)
    cluster.claiming("own", exactly(1), gated=False)
    assert cluster.charged() == {GPUS: 4}
    cluster.delete("ResourceClaim", "c")
    cluster.delete("ResourceClaim", "own-own")
    assert cluster.charged() == {GPUS: 4}
    cluster.apply(claim("c", exactly(1)), uid="again")
    assert cluster.charged() == {GPUS: 2}


def test_a_new_leader_charges_a_missing_claim_by_its_template_or_says_that_it_cannot():
    cluster = Cluster()
    cluster.apply(claim_template("t", exactly(3)))
    status = {"resourceClaimStatuses": [{"name": "own", "resourceClaimName": "gone"}]}
    cluster.add("a", spec=from_template("t"), status=status, gated=False)
    cluster.add("b", spec=naming("c"), gated=False)
    assert cluster.charged() == {GPUS: 3}
    spec = cluster.engine.tree.queues["root.q"].spec
    assert "is missing for 1 of its released pods" in cluster.devices.warning(spec)
    cluster.apply(claim("c", exactly(1)))
    assert (cluster.charged(), cluster.devices.warning(spec)) == ({GPUS: 4}, "")


@pytest.mark.parametrize("limit", [GPUS, EXTENDED])
@pytest.mark.parametrize("late", ["ResourceClaim", "DeviceClass"])
def test_a_new_leader_releases_nothing_into_a_device_limit_before_its_lists(limit, late):
    cluster = Cluster({limit: 4}, silent=[late])
    cluster.apply(device_class(extendedResourceName=EXTENDED))
    cluster.requesting("large", EXTENDED, 2)
    cluster.requesting("small", EXTENDED, 1)
    cluster.add("cpu")
    cluster.claiming("running", exactly(3), gated=False)
    assert cluster.released() == ["cpu"]
    assert "until the controller has listed" in cluster.waits_for("small")
    cluster.silent.clear()
    assert cluster.released() == ["small"]


@pytest.mark.parametrize(
    ("status", "limit", "released"), [(404, GPUS, True), (403, EXTENDED, True), (403, GPUS, False)]
)
def test_with_dra_out_of_reach_only_a_limit_that_names_a_class_and_lacks_the_rights_holds_pods(status, limit, released):
    cluster = Cluster({limit: 4}, silent=["DeviceClass", "ResourceClaim", "ResourceClaimTemplate"])
    cluster.claiming("p", exactly())
    cluster.requesting("plain", EXTENDED, 1)
    for feed in cluster.wanted.feeds:
        feed.refused(ApiError(status, "no"))
    assert cluster.released() == (["p", "plain"] if released else ["plain"])
    assert released or "may not list and watch resourceclaims" in cluster.waits_for("p")


@pytest.mark.parametrize("limit", [GPUS, EXTENDED, IMPLICIT, f"requests.{IMPLICIT}"])
def test_a_class_with_an_extended_resource_is_one_quota_under_every_name(limit):
    cluster = Cluster({limit: 4})
    cluster.apply(device_class(extendedResourceName=EXTENDED))
    cluster.claiming("a", exactly(2))
    # kube-scheduler's own claim for the request.
    cluster.apply(claim("b-extended", exactly()), "r", owner="b")
    cluster.requesting("b", EXTENDED, 1, status={"extendedResourceClaimStatus": {"resourceClaimName": "b-extended"}})
    cluster.requesting("c", IMPLICIT, 1)
    cluster.requesting("d", EXTENDED, 1)
    assert (cluster.released(), cluster.charged()) == (["a", "b", "c"], {GPUS: 4, EXTENDED: 4})


def test_a_guarantee_under_one_name_holds_against_a_max_under_the_other():
    cluster = Cluster({})
    cluster.apply(device_class(extendedResourceName=EXTENDED))
    cluster.queue("root", max={EXTENDED: 3})
    cluster.queue("owed", guaranteed={GPUS: 3})
    cluster.requesting("running", EXTENDED, 2, annotations={"queue": "owed"}, gated=False)
    cluster.requesting("borrower", EXTENDED, 1)
    cluster.requesting("within", EXTENDED, 1, annotations={"queue": "owed"})
    assert cluster.released() == ["within"]


def test_running_pods_follow_the_newest_class_that_has_their_extended_resource():
    cluster = Cluster()
    cluster.requesting("p", EXTENDED, 2, gated=False)
    cluster.apply(device_class(extendedResourceName=EXTENDED), creationTimestamp="2027-01-01T00:00:00Z")
    assert cluster.charged() == {EXTENDED: 2, GPUS: 2}
    cluster.apply(device_class("nic", extendedResourceName=EXTENDED), creationTimestamp="2027-01-02T00:00:00Z")
    assert cluster.charged() == {EXTENDED: 2, NICS: 2}
    cluster.delete("DeviceClass", "nic")
    cluster.apply(device_class())
    assert cluster.charged() == {EXTENDED: 2}
    assert not cluster.devices.uids()


@pytest.mark.parametrize("reserve", [f"{GPUS}=3", f"{EXTENDED}=3", f"{IMPLICIT}=3", f"{GPUS}=3,{EXTENDED}=3"])
def test_a_gang_reserves_devices_by_any_name_and_the_webhook_knows_them_all(reserve):
    cluster = Cluster()
    cluster.apply(device_class(extendedResourceName=EXTENDED))
    driver = cluster.add("driver", {"application": "app", "gang-reserve": reserve})
    assert (cluster.released(), cluster.charged()) == (["driver"], {GPUS: 3, EXTENDED: 3})
    assert mutate(driver, None, cluster).warnings == []
    cluster.claiming("outsider", exactly(2))
    cluster.claiming("worker", exactly(3), annotations={"application": "app"})
    assert cluster.released() == ["worker"]


def test_the_webhook_warns_of_a_reserve_that_omits_limited_devices():
    (warning,) = mutate(pod(annotations={"queue": "q", "gang-reserve": "cpu=2"}), None, Cluster()).warnings
    assert f"omits {GPUS}" in warning


def test_an_automatic_gang_reserves_the_devices_of_members_that_do_not_exist():
    cluster, workers = Cluster(), template()
    workers["spec"] |= from_template("t")
    cluster.add(
        "head", AUTO, labels={"ray.io/cluster": "ray", "ray.io/group": "headgroup"}, owner=("RayCluster", "ray")
    )
    groups = [{"groupName": "w", "replicas": 2, "minReplicas": 2, "template": workers}]
    cluster.store("RayCluster", "ray", {"headGroupSpec": {"template": template()}, "workerGroupSpecs": groups})
    assert "ResourceClaimTemplate t does not exist" in cluster.waits_for("head")
    cluster.apply(claim_template("t", exactly(3)))
    assert cluster.released() == []
    assert cluster.engine.view.explain("head")[2:5] == ("root.q", GPUS, 6 * ONE)
    cluster.apply(claim_template("t", exactly(2)), uid="again")
    assert (cluster.released(), cluster.charged()) == (["head"], {GPUS: 4})


@pytest.mark.parametrize("name", [GPUS[:-1], "deviceclass.resource.k8s.io/gpu", "gpu.resource.k8s.io/devices"])
def test_a_misspelt_name_for_devices_is_refused(name):
    with pytest.raises(ValueError, match=r"CLASS\.deviceclass\.resource\.k8s\.io/devices"):
        forms.resource_name(name)
