"""Kueue's Configuration, which says what the names in its quotas stand for."""

import json

import pytest
import yaml

from tests.importing.commands import GPU, cluster_queue, group, imported, kueue, obj, run
from tests.importing.test_input import places

DEVICES = "gpu.example.com.deviceclass.resource.k8s.io/devices"
SMALL, LARGE = "nvidia.com/mig-1g.5gb", "nvidia.com/mig-2g.10gb"
MAPPING = {"name": "whole-gpus", "deviceClassNames": ["gpu.example.com"]}


def configuration(settings=None, **resources):
    head = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}
    return {**head, "resources": resources, **(settings or {})}


def config_map(text):
    return obj("v1", "ConfigMap", "kueue-manager-config") | {"data": {"controller_manager_config.yaml": text}}


def rule(source, outputs, strategy="Replace", **more):
    return {"input": source, "strategy": strategy, "outputs": outputs, **more}


def with_quotas(quotas, **resources):
    return imported(configuration(**resources), cluster_queue("a", group(plain=quotas)))


def test_a_mapped_name_becomes_its_device_class_from_a_file_or_the_config_map():
    queue, given = cluster_queue("a", group(plain={"whole-gpus": 2})), configuration(deviceClassMappings=[MAPPING])
    result = imported(given, queue)
    assert result.queues["a"]["max"] == result.queues["a"]["guaranteed"] == {DEVICES: "2"}
    assert "Configuration" not in result.notes
    assert imported(queue, config_map(yaml.safe_dump(given))) == result


def test_a_mapped_name_that_pods_can_request_limits_both():
    result = with_quotas({GPU: 2}, deviceClassMappings=[MAPPING | {"name": GPU}])
    assert result.queues["a"]["max"] == {DEVICES: "2", GPU: "2"}
    assert f"one quota of {GPU} for {DEVICES}, {GPU} together" in result.notes


def test_flavors_and_other_queues_go_by_the_device_class_too():
    flavors = [kueue("ResourceFlavor", name, {"nodeLabels": {"pool": name}}) for name in ("l4", "h100")]
    queues = cluster_queue("a", group(l4={"whole-gpus": 2}, h100={"whole-gpus": 1})), cluster_queue("b")
    result = imported(configuration(deviceClassMappings=[MAPPING]), *flavors, *queues)
    assert [each["max"] for each in result.queues["a"]["flavors"]] == [{DEVICES: "2"}, {DEVICES: "1"}]
    assert (result.flavors["l4"]["resources"], result.queues["b"]["max"][DEVICES]) == ([DEVICES], "0")


def test_a_quota_of_device_memory_is_not_taken_for_a_number_of_devices():
    mapping = MAPPING | {"sources": [{"counter": {"name": "memory", "driver": "gpu.example.com"}}]}
    result = with_quotas({"cpu": 1, "whole-gpus": "80Gi"}, deviceClassMappings=[mapping])
    assert result.queues["a"]["max"] == {"cpu": "1"}
    assert "deviceClassMappings[0].sources: " in result.notes


@pytest.mark.parametrize(
    ("quotas", "rules", "most", "loss"),
    [
        ({"credits": 25}, [rule(GPU, {"credits": 10})], {GPU: "2"}, None),
        ({"credits": 1}, [rule("cpu", {"credits": 4})], {"cpu": "250m"}, None),
        ({"credits": 8}, [rule("memory", {"credits": "1n"})], {"memory": "8G"}, None),
        ({"credits": 8}, [rule("memory", {"credits": 1e-9})], {"memory": "8G"}, None),
        ({"vram": "20Gi"}, [rule(SMALL, {"vram": "5Gi"})], {SMALL: "4"}, None),
        ({"credits": 30, GPU: 2}, [rule(GPU, {"credits": 10}, "Retain")], {GPU: "2"}, None),
        ({"credits": 10, GPU: 2}, [rule(GPU, {"credits": 10}, None)], {GPU: "1"}, None),
        ({"cpu": 4}, [rule("cpu", {"cpu": 0.5})], {"cpu": "8"}, None),
        ({"cpu": 1, GPU: 2}, [rule(GPU, None)], {"cpu": "1"}, f"Kueue ignores requests for '{GPU}'"),
        ({"vram": 20}, [rule(SMALL, {"vram": 5}), rule(LARGE, {"vram": 10})], {SMALL: "4", LARGE: "2"}, "together"),
        ({"total": 8}, [rule("a.io/cores", {"total": 1}, multiplyBy=GPU)], {"a.io/cores": "8"}, "multiplyBy"),
        ({"cpu": 1, "total": 8}, [rule(GPU, {"total": 1}, multiplyBy="cpu")], {"cpu": "1"}, "multiplyBy"),
        ({"cpu": 1, "n": 8}, [rule(SMALL, {"n": 1}), rule(GPU, {"n": -4})], {"cpu": "1"}, "outputs.n: "),
    ],
)
def test_a_transformations_quota_limits_its_inputs(quotas, rules, most, loss):
    result = with_quotas(quotas, transformations=rules)
    assert result.queues["a"]["max"] == result.queues["a"]["guaranteed"] == most
    assert loss in result.notes if loss else "Configuration" not in result.notes and "left out" not in result.notes


def test_a_cohort_is_summed_before_it_is_rounded():
    queues = (cluster_queue(name, group(plain={"credits": 15}), cohortName="c") for name in "ab")
    result = imported(configuration(transformations=[rule(GPU, {"credits": 10})]), *queues)
    assert result.admits(("c.a", {GPU: 3}), ("c.b", {GPU: 1})) == [True, False]


def test_an_excluded_resource_is_neither_limited_nor_transformed():
    quotas, rules = {"cpu": 1, GPU: 1, "credits": 1}, [rule(GPU, {"credits": 1}, "Retain")]
    result = with_quotas(quotas, excludeResourcePrefixes=["nvidia.com"], transformations=rules)
    assert result.queues["a"]["max"] == {"cpu": "1"}


def test_under_ignore_undeclared_a_queue_may_use_what_only_others_cover():
    queues = cluster_queue("a"), cluster_queue("b", group(plain={GPU: 1}))
    assert imported(configuration(quotaCheckStrategy="IgnoreUndeclared"), *queues).admits(("a", {GPU: 2})) == [True]


def test_settings_that_decide_admission_are_listed_and_those_of_the_process_are_not():
    settings = {"waitForPodsReady": {"timeout": "5m"}, "leaderElection": {"leaderElect": True}, "novel": 1}
    notes = imported(configuration(settings), cluster_queue("a")).notes
    assert [key for key in settings if f"Kueue's Configuration: {key}: " in notes] == ["waitForPodsReady", "novel"]


def test_each_workload_priority_class_is_listed_with_its_value():
    high = kueue("WorkloadPriorityClass", "high") | {"value": 1000, "description": "Urgent"}
    notes = imported(high, cluster_queue("a")).notes
    assert "not carried over: WorkloadPriorityClass high: its value, 1000," in notes
    assert "-l kueue.x-k8s.io/priority-class=high quota-gatekeeper.io/priority=1000" in notes


def test_the_configuration_is_asked_for_where_it_could_matter():
    assert "kueue-manager-config" in imported(cluster_queue("a", group(plain={"example.com/gpu": 1}))).notes
    assert "kueue-manager-config" not in imported(cluster_queue("a")).notes


def test_another_operators_configuration_is_not_kueues():
    other = configuration(deviceClassMappings=[MAPPING]) | {"apiVersion": "config.jobset.x-k8s.io/v1alpha1"}
    assert "1 of the kind ConfigMap" in imported(config_map(yaml.safe_dump(other)), cluster_queue("a")).notes


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([configuration(), configuration()], "already given at (stdin):1"),
        ([config_map("apiVersion: config.kueue.x-k8s.io/v1beta2\nresources: [")], "controller_manager_config.yaml: "),
        ([configuration(transformations=[rule(GPU, {"n": "5GB"})])], "outputs.n: '5GB' is not a quantity"),
        ([configuration(transformations=[rule(GPU, {}), rule(GPU, {})])], "already has a transformation"),
        ([configuration(deviceClassMappings=[{"name": "n"}])], "deviceClassNames: it is missing"),
    ],
)
def test_an_invalid_configuration_prints_no_queue(objects, cause):
    result = run(*objects, cluster_queue("a"))
    assert (result.exit_code, result.stdout, cause in result.stderr) == (1, "", True), result.stderr


def test_no_value_of_a_wrong_type_ends_in_a_traceback():
    given = configuration(deviceClassMappings=[MAPPING], transformations=[rule(GPU, {"n": 1}, multiplyBy=SMALL)])
    queue = cluster_queue("a", group(plain={"n": 1, "whole-gpus": 1}))
    for path, _ in list(places(given))[1:]:
        for wrong in (None, [[]], {"a": {}}, -1, "", "\x1b"):
            changed = inner = json.loads(json.dumps(given))
            for key in path[:-1]:
                inner = inner[key]
            inner[path[-1]] = wrong
            result = run(json.dumps({"kind": "List", "items": [changed, queue]}))
            assert not isinstance(result.exception, Exception), (path, wrong)
            assert "\x1b" not in result.output


def test_credits_in_a_group_of_their_own_cap_a_resource_over_all_its_flavors():
    flavors = [kueue("ResourceFlavor", name, {"nodeLabels": {"pool": name}}) for name in ("spot", "steady")]
    queue = cluster_queue("a", group(spot={"cpu": 9}, steady={"cpu": 9}), group(credits={"credits": 14}))
    result = imported(configuration(transformations=[rule("cpu", {"credits": 1}, "Retain")]), *flavors, queue)
    assert result.admits(("a", {"cpu": 9}), ("a", {"cpu": 6}), ("a", {"cpu": 5})) == [True, False, True]
