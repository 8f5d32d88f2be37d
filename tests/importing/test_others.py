"""Volcano, ResourceQuota and YuniKorn."""

import yaml

from gatekeeper.sandbox.install import shipped_manifest
from tests.importing.commands import GPU, imported, resource_quota, volcano
from tests.sources.yunikorn.cluster import partition

DEVICES = "gpu.nvidia.com.deviceclass.resource.k8s.io/devices"


def test_volcanos_queues_keep_their_tree_and_their_limits():
    result = imported(
        volcano("root", weight=1, reclaimable=False, guarantee={}),
        volcano("ml", parent="root", capability={"cpu": 10, "memory": 0, GPU: 0}, reclaimable=False),
        volcano(
            "a", parent="ml", deserved={"cpu": 4, "deviceclass/gpu.nvidia.com": 2}, dequeueStrategy="fifo", weight=3
        ),
    )
    assert result.queues == {
        "ml": {"max": {"cpu": "10", GPU: "0"}, "backfillFor": "8760h", "eviction": {"whenBorrowing": False}},
        "ml.a": {
            "guaranteed": {"cpu": "4", DEVICES: "2"},
            "weight": 3,
            "backfillFor": "0s",
            "eviction": {"whenBorrowing": True},
        },
    }
    assert "action reclaim" in result.notes


def test_what_volcano_has_and_we_lack_is_listed():
    spec = {"priority": 5, "affinity": {"nodeGroupAffinity": {}}, "capability": {"cores.deviceclass/x": 1, "gpu": 1}}
    queue = volcano("a", parent="absent", deserved={"cpu": 1}, guarantee={"resource": {"cpu": 2}}, **spec)
    result = imported(queue | {"status": {"state": "Closed"}})
    assert result.queues["absent.a"]["guaranteed"] == result.queues["absent.a"]["unlent"] == {"cpu": "2"}
    for field in ("priority", "affinity", "cores.deviceclass/x", "capability.gpu", "parent"):
        assert f"{field}: " in result.notes
    assert "status.state" in result.notes


def test_volcanos_root_is_printed_only_for_a_ceiling_and_with_a_warning():
    result = imported(volcano("root", capability={"cpu": 100}))
    assert result.queues == {"root": {"max": {"cpu": "100"}}}
    assert "replaces any that you have" in result.notes


def test_a_namespace_gets_the_least_of_its_quotas():
    result = imported(
        resource_quota("a", {"cpu": 10, "requests.memory": "8Gi", "limits.cpu": 40, f"requests.{GPU}": 0, DEVICES: 2}),
        resource_quota("a", {"requests.cpu": 6, "memory": "9Gi", "pods": "1k", "hugepages-2Mi": "1Gi"}, "second"),
        resource_quota("a", {"cpu": 1}, "scoped", scopes=["BestEffort"]),
        resource_quota(
            "a", {"cpu": 1}, "selected", scopeSelector={"matchExpressions": [{"scopeName": "PriorityClass"}]}
        ),
    )
    most = {
        "cpu": "6",
        "memory": "8Gi",
        "limits.cpu": "40",
        GPU: "0",
        DEVICES: "2",
        "pods": "1k",
        "hugepages-2Mi": "1Gi",
    }
    assert result.queues == {"a": {"max": most, "namespaces": ["a"]}}
    assert result.notes.count("it has scopes") == 2
    assert "next: kubectl label namespace a quota-gatekeeper.io/default-queue=a" in result.notes


def test_keys_that_count_no_request_stay_in_the_resource_quota():
    others = [
        *("requests.storage", "gold.storageclass.storage.k8s.io/requests.storage", "persistentvolumeclaims"),
        *("count/pods", "count/jobs.batch", "services", "openshift.io/imagestreams", GPU, f"limits.{GPU}", "vcore"),
    ]
    result = imported(resource_quota("a", {"pods": 5} | dict.fromkeys(others, 1)), resource_quota("b", {"secrets": 1}))
    assert result.queues == {"a": {"max": {"pods": "5"}, "namespaces": ["a"]}}
    assert [key for key in (*others, "secrets") if f"spec.hard.{key}: " not in result.notes] == []


def test_yunikorns_limit_for_every_user_and_its_preemption_carry_over():
    everyone = "{users: ['*'], maxresources: {vcore: 2}, maxapplications: 3}"
    queues = [
        f"{{name: a, resources: {{guaranteed: {{vcore: 1}}}}, limits: [{everyone}]}}",
        f"{{name: b, limits: [{{users: [jo], maxresources: {{vcore: 9}}}}, {everyone}]}}",
        "{name: c, properties: {preemption.policy: disabled}}",
    ]
    result = imported(partition(f"[{', '.join(queues)}]"))
    evicts = {"eviction": {"whenBorrowing": True}}
    assert result.queues == {"a": {"guaranteed": {"cpu": "1"}, "userMax": {"cpu": "2"}, **evicts}, "b": evicts, "c": {}}
    assert "root.a: maxapplications for each user" in result.notes
    assert "root.b: limits for users" in result.notes


def test_the_charts_own_resource_quota_is_skipped_in_silence():
    (ours,) = (it for it in yaml.safe_load_all(shipped_manifest()) if it and it["kind"] == "ResourceQuota")
    namesake = resource_quota("a", {"cpu": 1}, ours["metadata"]["name"])
    assert imported(ours, namesake) == imported(namesake)
    assert list(imported(namesake).queues) == ["a"]
