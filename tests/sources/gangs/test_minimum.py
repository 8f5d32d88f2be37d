"""What each kind needs at least."""

import pytest

from gatekeeper.core.model.resources import render
from tests.sources.gangs.objects import (
    BY_NAME,
    KINDS,
    SPECS,
    counts,
    minimum,
    reduce,
    replicated,
    role,
    sizes,
    template,
)


def at_most(members):
    return {"runPolicy": {"schedulingPolicy": {"minAvailable": members}}}


def ray_group(**fields):
    return {"workerGroupSpecs": [{"groupName": "g", "template": template(), **fields}]}


def test_every_kind_has_an_object_here_and_all_but_two_are_gangs_by_nature():
    assert {BY_NAME[name] for name in SPECS} == set(KINDS)
    assert {kind.name for kind in KINDS if not kind.is_gang} == {"Job", "StatefulSet"}


@pytest.mark.parametrize(
    ("kind", "changes", "expected"),
    [
        ("Job", {}, {"pod": 3}),
        ("Job", {"completions": None}, {"pod": 4}),
        ("Job", {"parallelism": None}, {"pod": 1}),
        ("Job", {"parallelism": 0}, {}),
        ("StatefulSet", {}, {"pod": 3}),
        ("JobSet", {}, {"driver": 1, "workers": 6}),
        ("LeaderWorkerSet", {}, {"leader": 1, "worker": 3}),
        ("LeaderWorkerSet", {"leaderWorkerTemplate": {"workerTemplate": template()}}, {"leader": 1}),
        ("PyTorchJob", {}, {"master": 1, "worker": 4}),
        ("PyTorchJob", at_most(3), {"master": 1, "worker": 2}),
        ("PyTorchJob", at_most(30), {"master": 1, "worker": 4}),
        ("PyTorchJob", {"elasticPolicy": {"minReplicas": 2, "maxReplicas": 9}}, {"master": 1, "worker": 2}),
        ("PyTorchJob", {"elasticPolicy": {"maxReplicas": 9}}, {"master": 1, "worker": 4}),
        ("PyTorchJob", {"pytorchReplicaSpecs": {"WORKER": role(2)}}, {"worker": 2}),
        ("TFJob", {}, {"chief": 1, "ps": 2, "worker": 3, "evaluator": 1}),
        ("TFJob", at_most(4), {"chief": 1, "ps": 2, "worker": 1}),
        ("MPIJob", {}, {"launcher": 1, "worker": 2}),
        ("MPIJob", at_most(2), {"launcher": 1, "worker": 1}),
        ("MPIJob", {"mpiReplicaSpecs": {"Launcher": role(1)}}, {"launcher": 1}),
        ("RayCluster", {}, {"headgroup": 1, "tpu": 6}),
        ("RayCluster", {"enableInTreeAutoscaling": True}, {"headgroup": 1, "tpu": 2}),
        ("RayCluster", ray_group(replicas=9, maxReplicas=5), {"headgroup": 1, "g": 5}),
        ("RayCluster", ray_group(minReplicas=2), {"headgroup": 1, "g": 2}),
        ("RayCluster", ray_group(replicas=2, suspend=True), {"headgroup": 1}),
        ("SparkApplication", {}, {"driver": 1, "executor": 2}),
        ("SparkApplication", {"executor": {}}, {"driver": 1, "executor": 1}),
        (
            "SparkApplication",
            {"executor": {}, "sparkConf": {"spark.executor.instances": "7"}},
            {"driver": 1, "executor": 7},
        ),
        ("SparkApplication", {"dynamicAllocation": {"enabled": True, "minExecutors": 5}}, {"driver": 1, "executor": 5}),
        ("SparkApplication", {"sparkConf": {"spark.dynamicAllocation.enabled": "True"}}, {"driver": 1}),
        ("DaskCluster", {}, {"scheduler": 1, "demo-default": 3}),
        ("Volcano", {}, {"master": 1, "worker": 2}),
        ("Volcano", {"minMember": 5}, {"master": 1, "worker": 2, "pod": 2}),
        ("Volcano", {"minMember": 2}, {"pod": 2}),
        ("Volcano", {"minTaskMember": None}, {"pod": 3}),
        ("PodGroup", {}, {"pod": 5}),
        ("FlinkDeployment", {}, {"jobmanager": 1, "taskmanager": 3}),
        ("FlinkDeployment", {"flinkConfiguration": {}}, {"jobmanager": 1, "taskmanager": 5}),
        ("FlinkDeployment", {"taskManager": {"replicas": 9}}, {"jobmanager": 1, "taskmanager": 9}),
        ("FlinkDeployment", {"job": None}, {"jobmanager": 1}),
    ],
)
def test_counts(kind, changes, expected):
    assert counts(kind, **changes) == expected


def test_a_jobset_stage_never_adds_up_with_one_that_it_awaits():
    jobs = [
        replicated("data"),
        replicated("model"),
        replicated("node", 4, data="Complete", model="Complete"),
        replicated("launcher", node="Ready"),
        replicated("spare", 0, node="Ready"),
        replicated("upload", launcher="Complete"),
        replicated("report", data="Complete"),
    ]
    gangs = {job["name"]: minimum("JobSet", job["name"], replicatedJobs=jobs) for job in jobs}
    assert [gang.part for gang in gangs.values()] == ["", "", "node", "node", "node", "upload", "report"]
    assert gangs["model"].source == "JobSet demo: 1 data, 1 model"
    assert gangs["launcher"].source == "JobSet demo, stage node: 4 node, 1 launcher"


def test_a_template_is_sized_as_the_stored_pod_will_be():
    spec = {
        "initContainers": [{"restartPolicy": "Always", "resources": {"requests": {"cpu": 0.1}}}],
        "containers": [{"resources": {"limits": {"cpu": 2, "nvidia.com/gpu": 1}}}],
    }
    expected = {"cpu": "2100m", "limits.cpu": "2", "nvidia.com/gpu": "1", "pods": "1"}
    assert sizes("Job", template={"spec": spec}) == {"pod": expected}


def test_containers_that_operators_add_are_counted():
    assert sizes("RayCluster")["headgroup"]["cpu"] == "1"
    ray = sizes("RayCluster", enableInTreeAutoscaling=True)
    assert (ray["headgroup"]["cpu"], ray["tpu"]["cpu"], ray["tpu"]["memory"]) == ("1500m", "1", "256Mi")
    options = {"resources": {"requests": {"cpu": "2"}}}
    assert sizes("RayCluster", enableInTreeAutoscaling=True, autoscalerOptions=options)["headgroup"]["cpu"] == "3"
    assert sizes("PyTorchJob")["worker"]["memory"] == "10Mi"
    assert "memory" not in sizes("PyTorchJob", pytorchReplicaSpecs={"Worker": role(2)})["worker"]


OFF_HEAP = {"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": "1g"}


@pytest.mark.parametrize(
    ("changes", "driver", "executor"),
    [
        ({}, 512 + 384, 8192 + 819),
        ({"type": "Python"}, 512 + 384, 8192 + 3276),
        ({"type": "Python", "memoryOverheadFactor": "1"}, 1024, 16384),
        ({"sparkConf": {"spark.executor.memoryOverheadFactor": "0.5", "spark.driver.memory": "9g"}}, 896, 12288),
        ({"driver": {"memory": "1G", "memoryOverhead": "100"}, "executor": {}}, 1124, 1024 + 384),
        ({"type": "Python", "sparkConf": OFF_HEAP | {"spark.executor.pyspark.memory": "200"}}, 896, 11468 + 1224),
    ],
)
def test_sparks_memory(changes, driver, executor):
    found = [role.size["memory"] // (1000 * 2**20) for role in minimum("SparkApplication", **changes).roles]
    assert found == [driver, executor]


def test_sparks_other_resources():
    given = {"spec": {"containers": template("7")["spec"]["containers"] + template("20m")["spec"]["containers"]}}
    driver = {"cores": 4, "coreRequest": "100m", "coreLimit": "2", "template": given}
    found = sizes("SparkApplication", driver=driver | {"sidecars": template("3m")["spec"]["containers"]})
    assert (found["driver"]["cpu"], found["driver"]["limits.cpu"]) == ("123m", "2")
    assert (found["executor"]["cpu"], found["executor"]["nvidia.com/gpu"]) == ("2", "1")


def test_a_users_row_reads_the_jvms_sizes():
    found = sizes("FlinkDeployment")
    assert [(size["cpu"], size["memory"]) for size in found.values()] == [("500m", "1Gi"), ("2", "4Gi")]


def test_a_podgroup_has_a_floor_and_no_sizes():
    found = minimum("Volcano", minResources={"cpu": 6, "requests.cpu": "6", "count/pods": "3", "limits.memory": "1Gi"})
    assert render(found.floor) == {"cpu": "6", "limits.memory": "1Gi"}
    assert [role.size for role in found.roles] == [None, None]
    assert minimum("PodGroup").floor is None


def test_a_role_that_a_podgroup_does_not_list_counts_toward_its_members():
    assert minimum("Volcano", "worker").role == "worker"
    found = minimum("Volcano", "worker", minTaskMember=None)
    assert (found.role, found.source) == ("pod", "PodGroup demo: 3 pods")


def test_what_is_kept_changes_only_with_the_minimum():
    def scaled(replicas, least=1):
        return reduce("RayCluster", enableInTreeAutoscaling=True, **ray_group(replicas=replicas, minReplicas=least))

    assert len({scaled(1), scaled(50)}) == 1
    assert scaled(50) != scaled(50, least=2)
    assert reduce("Job") == reduce("Job", parallelism=9, suspend=True, template=template("1000m", labels={"a": "b"}))
