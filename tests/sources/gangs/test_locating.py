"""From a pod to its object, and from an object to its pods."""

import pytest

from gatekeeper.kube import wire
from gatekeeper.sources.gangs import Outsider
from tests.sources.gangs.objects import BY_NAME, KINDS, SPECS, body, pod, replicated, template

JOBSET, LWS, KUBEFLOW = "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/", "training.kubeflow.org/"
GROUP = "scheduling.k8s.io/group-name"
HEAD = {"ray.io/cluster": "demo", "ray.io/node-type": "head", "ray.io/group": "headgroup"}


def kubeflow(operator, key, role):
    return {f"{KUBEFLOW}operator-name": operator, f"{KUBEFLOW}job-name": "demo", KUBEFLOW + key: role}


def lws(worker):
    return {f"{LWS}name": "demo", f"{LWS}group-index": "1", f"{LWS}worker-index": worker}


def dask(component, group=None):
    labels = {"dask.org/cluster-name": "demo", "dask.org/component": component}
    return labels | ({"dask.org/workergroup-name": group} if group else {})


@pytest.mark.parametrize(
    ("member", "kind", "uid", "part", "role"),
    [
        (pod(owner=("Job", "demo")), "Job", "owner", "", "pod"),
        (pod(owner=("StatefulSet", "demo")), "StatefulSet", "owner", "", "pod"),
        (
            pod(
                {f"{JOBSET}jobset-name": "demo", f"{JOBSET}jobset-uid": "set", f"{JOBSET}replicatedjob-name": "node"},
                owner=("Job", "demo-node-0"),
            ),
            *("JobSet", "set", "", "node"),
        ),
        (pod(lws("0"), owner=("StatefulSet", "demo")), "LeaderWorkerSet", "", "1", "leader"),
        (pod(lws("10"), owner=("StatefulSet", "demo-1")), "LeaderWorkerSet", "", "1", "worker"),
        (pod(kubeflow("mpi-operator", "job-role", "launcher"), owner=("Job", "x")), "MPIJob", "", "", "launcher"),
        (
            pod(kubeflow("mpi-operator", "job-role", "worker"), owner=("MPIJob", "demo")),
            "MPIJob",
            "owner",
            "",
            "worker",
        ),
        (pod(kubeflow("pytorchjob-controller", "replica-type", "master")), "PyTorchJob", "", "", "master"),
        (pod(kubeflow("tfjob-controller", "replica-type", "ps")), "TFJob", "", "", "ps"),
        (pod(HEAD, {GROUP: "ray-demo-pg"}, ("RayCluster", "demo")), "RayCluster", "owner", "", "headgroup"),
        (pod({"sparkoperator.k8s.io/app-name": "demo", "spark-role": "driver"}), "SparkApplication", "", "", "driver"),
        (pod(dask("scheduler")), "DaskCluster", "", "", "scheduler"),
        (pod(dask("worker", "demo-default")), "DaskCluster", "", "", "demo-default"),
        (pod(dask("worker", "highmem")), "DaskCluster", "", "", "highmem"),
        (pod({}, {GROUP: "demo", "volcano.sh/task-spec": "ps"}, ("Job", "x")), "Volcano", "", "", "ps"),
        (pod({}, {"scheduling.volcano.sh/group-name": "demo"}), "Volcano", "", "", "pod"),
        (pod({}, {GROUP: "podgroup-0f8fad5b-d9cb-469f-a165-70867728950e"}, ("Job", "demo")), "Job", "owner", "", "pod"),
        (pod({"scheduling.x-k8s.io/pod-group": "demo"}, owner=("Job", "x")), "PodGroup", "", "", "pod"),
        (
            pod({"type": "flink-native-kubernetes", "app": "demo", "component": "taskmanager"}),
            *("FlinkDeployment", "", "", "taskmanager"),
        ),
    ],
)
def test_a_pod_names_the_outermost_object_that_runs_it(member, kind, uid, part, role):
    assert KINDS.locate(member).in_turn()[-1][:5] == (BY_NAME[kind], "demo", uid, part, role)


@pytest.mark.parametrize(
    "stranger",
    [
        pod({"app": "demo"}, owner=("ReplicaSet", "demo")),
        pod(kubeflow("xgboostjob-controller", "replica-type", "master")),
        pod(annotations={GROUP: "../secrets\n"}),
        pod(annotations={GROUP: "x" * 254}),
    ],
)
def test_other_pods_are_of_no_known_kind(stranger):
    assert KINDS.locate(stranger) is None


@pytest.mark.parametrize(
    "labels", [HEAD | {"ray.io/node-type": "redis-cleanup"}, {"ray.io/originated-from-crd": "RayJob"}]
)
def test_rays_clean_up_and_submitter_are_no_members(labels):
    assert KINDS.locate(pod(labels, owner=("Job", "x"))) == Outsider(BY_NAME["RayCluster"])


@pytest.mark.parametrize("name", sorted(SPECS.keys() - {"Volcano", "PodGroup", "Kubernetes"}))
def test_made_up_pods_find_their_object_and_make_up_its_minimum(name):
    kind, whole = BY_NAME[name], body(SPECS[name])
    made = kind.replicas(whole)
    assert made
    for each in made:
        member = KINDS.locate(wire.Pod(metadata=each.metadata))
        assert (member.kind, member.name, member.part, member.role) == (kind, "demo", each.part, each.role)
        wanted = {role.name: role.count for role in member.minimum(kind.reduce(whole)).roles}
        assert wanted == {other.role: other.count for other in made if other.part == each.part}


def replicas(kind, **changes):
    return BY_NAME[kind].replicas(body(SPECS[kind] | changes, labels={"team": "ml"}, annotations={"note": "n"}))


def test_the_operator_makes_what_is_wanted_and_not_only_the_minimum():
    head, workers = replicas("RayCluster", enableInTreeAutoscaling=True)
    assert (workers.count, len(head.spec["containers"]), workers.path) == (6, 2, "spec.workerGroupSpecs[0].template")
    assert [(each.role, each.part) for each in replicas("LeaderWorkerSet")] == [
        (role, part) for role in ("leader", "worker") for part in "01"
    ]
    assert replicas("RayCluster", suspend=True) == replicas("Volcano") == []


@pytest.mark.parametrize(
    ("kind", "changes", "later"),
    [
        ("SparkApplication", {}, {"executor"}),
        ("MPIJob", {}, set()),
        ("MPIJob", {"launcherCreationPolicy": "WaitForWorkersReady"}, {"launcher"}),
        ("LeaderWorkerSet", {"startupPolicy": "LeaderReady"}, {"worker"}),
        ("JobSet", {}, {"workers"}),
        (
            "JobSet",
            {"replicatedJobs": [replicated("a"), replicated("b")], "startupPolicy": {"startupPolicyOrder": "InOrder"}},
            {"b"},
        ),
    ],
)
def test_some_roles_are_made_later(kind, changes, later):
    assert {each.role for each in replicas(kind, **changes) if each.later} == later


@pytest.mark.parametrize(
    ("kind", "copied"),
    [("RayCluster", (False, False)), ("SparkApplication", (True, False)), ("DaskCluster", (True, True))],
)
def test_only_some_operators_copy_the_objects_keys(kind, copied):
    metadata = replicas(kind)[0].metadata
    assert ("team" in metadata.labels, "note" in metadata.annotations) == copied


def test_made_up_pods_carry_their_templates_keys():
    assert replicas("Job", template=template(annotations={"a": "b"}))[0].metadata.annotations == {"a": "b"}
    driver = replicas("SparkApplication", sparkConf={"spark.kubernetes.driver.annotation.x.io/q": "ml"})[0].metadata
    assert (driver.labels["a"], driver.annotations) == ("b", {"x.io/q": "ml"})
