"""`gatekeeper simulate` on kinds that run their pods through other objects, on volumes, and on what it skips."""

import json

import pytest
import yaml

from gatekeeper import names
from gatekeeper.sources.volumes import ZONE
from tests.offline.test_simulate import QUEUE, reasons, simulate, workload  # noqa: F401
from tests.offline.test_simulate_dumps import dump, verdicts
from tests.offline.test_simulate_operators import DEV, auto, custom, gangs
from tests.sources.gangs.objects import SPECS, role, template
from tests.sources.pipeline.claims import claim_template, devices, exactly, from_template
from tests.sources.pipeline.test_volumes import reachable_from

# ruff: noqa: F811

RAY = {"headGroupSpec": {"template": template()}, "workerGroupSpecs": [role(1, groupName="g")]}
TRAINER = "trainer.kubeflow.org"


def obj(group, kind, spec, name="demo", **metadata):
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def step(name, ancestor=None):
    pod = {"spec": {"containers": [{"name": "node", "resources": {"requests": {"cpu": 1, "memory": "1Gi"}}}]}}
    labels = {f"{TRAINER}/trainjob-ancestor-step": ancestor} if ancestor else {}
    return {"name": name, "template": {"metadata": {"labels": labels}, "spec": {"template": pod}}}


def runtime(policy, *steps):
    spec = {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": list(steps)}}}
    return obj(TRAINER, "ClusterTrainingRuntime", spec, "r")


def train_job(**spec):
    trainer = {"numNodes": 3, "resourcesPerNode": {"requests": {"cpu": 2}}}
    return obj(TRAINER, "TrainJob", {"runtimeRef": {"name": "r"}, "trainer": trainer, **spec})


TORCH = runtime({"numNodes": 1, "torch": {}}, step("node", "trainer"))


@pytest.mark.parametrize(
    ("spec", "minimum", "pods"),
    [({}, "2", 3), ({"submissionMode": "SidecarMode"}, "2500m", 2), ({"submissionMode": "HTTPMode"}, "2", 2)],
)
def test_a_ray_job_is_its_cluster_and_then_its_submitter(simulate, spec, minimum, pods):
    job = dump(obj("ray.io", "RayJob", {"rayClusterSpec": RAY} | spec))
    (gang,) = gangs(result := simulate(auto(), job))
    assert (gang["application"], gang["minimum"]["cpu"], len(reasons(result))) == ("default/RayJob/demo", minimum, pods)
    assert reasons(simulate(auto(1), job)) == ["ExceedsMax"] * 2


def test_a_ray_job_that_waits_with_a_deadline_would_be_suspended(simulate):
    spec = {"rayClusterSpec": RAY, "shutdownAfterJobFinishes": True, "activeDeadlineSeconds": 60}
    shown = json.loads(simulate(auto(1), dump(obj("ray.io", "RayJob", spec))).stdout)
    assert [each["kind"] for each in shown["suspendedJobs"]] == ["RayJob"]


@pytest.mark.parametrize(
    ("wrapper", "pods"),
    [
        (obj("ray.io", "RayService", {"rayClusterConfig": RAY}), 2),
        (obj("ray.io", "RayCronJob", {"jobTemplate": {"rayClusterSpec": RAY}}), 3),
        (obj("ray.io", "RayJob", {"clusterSelector": {"ray.io/cluster": "other"}}), 1),
        (obj("sparkoperator.k8s.io", "ScheduledSparkApplication", {"template": SPECS["SparkApplication"]}), 3),
        (obj("argoproj.io", "Rollout", role(4)), 4),
    ],
)
def test_each_kind_makes_its_pods(simulate, wrapper, pods):
    result = simulate(auto(), dump(wrapper))
    assert (reasons(result), "skipped" in result.stderr) == ([None] * pods, False)


def test_a_suspended_wrapper_makes_no_pods(simulate):
    assert reasons(simulate(auto(), dump(obj("ray.io", "RayJob", {"rayClusterSpec": RAY, "suspend": True})))) == []


def test_a_malformed_wrapper_is_named_with_the_object_that_it_would_make(simulate):
    spec = {"rayClusterConfig": {"headGroupSpec": {"template": template("x", annotations=DEV)}}}
    result = simulate(QUEUE, dump(obj("ray.io", "RayService", spec)))
    assert (result.exit_code, "RayService demo: its RayCluster: spec.headGroupSpec" in result.stderr) == (1, True)


def test_a_further_ray_replica_is_a_gang(simulate):
    ray = dump(custom("RayCluster", {"enableInTreeAutoscaling": True}))
    assert reasons(simulate(auto("6500m"), ray)) == [None] * 5 + ["QuotaExceeded"] * 2


@pytest.mark.parametrize(
    ("its_runtime", "roles"),
    [
        (TORCH, {"node": (3, "2")}),
        (
            runtime({"mpi": {"runLauncherAsNode": True}}, step("node"), step("launcher", "trainer")),
            {"node": (2, "2"), "launcher": (1, "2")},
        ),
        (runtime({"mpi": {}}, step("node"), step("launcher", "trainer")), {"node": (3, "1"), "launcher": (1, "2")}),
    ],
)
def test_a_train_job_sizes_its_runtime(simulate, its_runtime, roles):
    (gang,) = gangs(simulate(auto(), dump(train_job()), dump(its_runtime)))
    assert {each["name"]: (each["count"], each["each"]["cpu"]) for each in gang["roles"]} == roles
    assert {each["each"]["memory"] for each in gang["roles"]} == {"1Gi"}


def test_a_train_job_gets_its_queue_from_the_field_that_the_warning_names(simulate):
    job = train_job() | {"metadata": {"name": "demo", "labels": DEV}}
    field = simulate(QUEUE, dump(job, TORCH)).stderr.split("belong in spec.")[1].split(".\n")[0]
    patch = {"annotations": DEV}
    for key in reversed(field.split(".")):
        patch = {key[:-2]: [patch | {"name": "node"}]} if key.endswith("[]") else {key: patch}
    assert [gang["queue"] for gang in gangs(simulate(QUEUE, dump(train_job(**patch), TORCH)))] == ["root.dev"]


@pytest.mark.parametrize(
    ("skipped", "said"),
    [
        (train_job(), "TrainJob demo: skipped: add its ClusterTrainingRuntime r"),
        (obj("argoproj.io", "Rollout", {"workloadRef": {"name": "web"}}), "Rollout demo: skipped"),
        (obj("ray.io", "RayJob", {"rayClusterSpec": RAY, "suspend": True}), "RayJob demo: skipped: it makes no pods"),
        (obj("ray.io", "RayCluster", RAY | {"suspend": True}), "while spec.suspend is true"),
        (obj("batch", "Job", {"template": template(), "suspend": True}), "while spec.suspend is true"),
        (
            obj("kubeflow.org", "PyTorchJob", SPECS["PyTorchJob"] | {"runPolicy": {"suspend": True}}),
            "while spec.runPolicy.suspend is true",
        ),
        (obj("example.com", "Herd", {"a": [template()]}), "Herd demo: skipped"),
        (obj("sparkoperator.k8s.io", "SparkConnect", {"image": "spark"}), "SparkConnect demo: skipped"),
        (obj("example.com", "Model", {"uri": "x"}), "the objects of kind Model"),
        (obj("apps", "DaemonSet", role(1)), "DaemonSet demo: skipped"),
    ],
)
def test_nothing_that_may_make_pods_is_skipped_in_silence(simulate, skipped, said):
    ingress = obj("networking.k8s.io", "Ingress", {"rules": []})
    result = simulate(f"{QUEUE}---\n{dump(skipped, ingress)}")
    assert (result.exit_code, said in result.stderr, result.stderr.count("\n")) == (0, True, 1)


@pytest.mark.parametrize(("least", "waits"), [("3", ["ExceedsMax"] * 3), ("1", [None, None, "QuotaExceeded"])])
def test_volcano_makes_a_group_of_a_workload(simulate, least, waits):
    web = yaml.safe_load(workload("Deployment", replicas=3, pod={"schedulerName": "volcano"}))
    web["metadata"]["annotations"] = {"scheduling.volcano.sh/group-min-member": least}
    assert list(verdicts(simulate(QUEUE, dump(web))).values()) == waits


def test_a_groups_pods_share_its_claim(simulate):
    group = obj("scheduling.k8s.io", "PodGroup", {"schedulingPolicy": {"gang": {"minCount": 2}}} | from_template("t"))
    job = workload(parallelism=2, pod={"schedulingGroup": {"podGroupName": "demo"}} | from_template("t"))
    queue = f"{QUEUE}    {devices()}: 2\n"
    assert reasons(simulate(queue, job, dump(group, claim_template("t", exactly(2))))) == [None, None]


def test_a_statefulsets_volume_decides_its_flavor(simulate):
    head = {"apiVersion": f"{names.GROUP}/v1alpha1"}
    zones = [obj("", "QuotaFlavor", {"nodes": {"matchLabels": {ZONE: name}}}, name) | head for name in "ab"]
    volumes = [
        obj("", "PersistentVolume", reachable_from(ZONE, "b"), "pv"),
        obj("", "PersistentVolumeClaim", {"volumeName": "pv"}, "data-w-0"),
    ]
    replicas = workload("StatefulSet", replicas=2, volumeClaimTemplates=[{"metadata": {"name": "data"}}])
    result = simulate(f"{QUEUE}  flavors: [{{name: a}}, {{name: b}}]\n", dump(*zones, *volumes), replicas)
    assert [pod["flavors"] for pod in json.loads(result.stdout)["pods"]] == [["b"], ["a"]]
