"""`gatekeeper simulate` on the kinds of the table of gangs, and on keys that are on a workload itself."""

import copy
import json

import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper import names
from gatekeeper.cli.main import app
from gatekeeper.sources.gangs import Kinds
from tests.offline.test_simulate import QUEUE, reasons, simulate, workload  # noqa: F401
from tests.offline.test_simulate_dumps import dump, ended, pod, saved, verdicts
from tests.sources.gangs.objects import BY_NAME, FLINK, SPECS, replicated, template

# ruff: noqa: F811

NAMESPACE = json.dumps({"kind": "Namespace", "metadata": {"name": "default", "labels": {names.DEFAULT_QUEUE: "dev"}}})
DEV = {names.QUEUE: "dev"}
#: The pods that each object of `SPECS` makes, and the CPUs of each of its gangs.
EXPECTED = {
    "JobSet": (7, ["7"]),
    "LeaderWorkerSet": (8, ["5", "5"]),
    "PyTorchJob": (5, ["6"]),
    "TFJob": (7, ["7"]),
    "MPIJob": (3, ["8500m"]),
    "RayCluster": (7, ["7"]),
    "SparkApplication": (3, ["5"]),
    "DaskCluster": (4, ["7"]),
}


def auto(cpu=100):
    return f"{QUEUE.replace('10', str(cpu))}  gangs: Auto\n---\n{NAMESPACE}"


def custom(kind, spec=None, status=None, **metadata):
    head = {"apiVersion": f"{BY_NAME[kind].group}/v1", "kind": BY_NAME[kind].name}
    spec = copy.deepcopy(SPECS[kind] | (spec or {}))
    return head | {"metadata": {"name": "demo", **metadata}, "spec": spec, "status": status}


def with_own(text, **metadata):
    """A workload whose template has no key of ours."""
    obj = yaml.safe_load(text)
    obj["metadata"] |= metadata
    obj["spec"]["template"]["metadata"] = {}
    return obj


def gangs(result):
    assert (result.exit_code, result.stderr) == (0, "")
    return json.loads(result.stdout)["gangs"]


def test_every_kind_that_makes_pods_is_tried():
    assert {kind.name for kind in Kinds()} - set(EXPECTED) == {"Job", "StatefulSet", "PodGroup"}


@pytest.mark.parametrize("kind", EXPECTED)
def test_a_gang_runs_whole_in_a_queue_that_is_exact_and_not_at_all_in_a_smaller_one(simulate, kind):
    count, minimums = EXPECTED[kind]
    obj = dump(custom(kind))
    assert [gang["minimum"]["cpu"] for gang in gangs(simulate(auto(), obj))] == minimums
    cpus = [int(cpu.removesuffix("m")) * (1 if cpu.endswith("m") else 1000) for cpu in minimums]
    assert reasons(simulate(auto(f"{sum(cpus)}m"), obj)) == [None] * count
    assert set(reasons(simulate(auto(f"{cpus[0] - 1}m"), obj))) == {"ExceedsMax"}


def test_the_minimum_is_shown_by_role(simulate):
    obj = dump(custom("MPIJob"))
    assert gangs(simulate(auto(), obj)) == [
        {
            "application": "default/MPIJob/demo",
            "queue": "root.dev",
            "source": "MPIJob demo: 1 launcher, 2 worker",
            "roles": [
                {"name": "launcher", "count": 1, "each": {"cpu": "500m", "pods": "1"}},
                {"name": "worker", "count": 2, "each": {"cpu": "4", "pods": "1"}},
            ],
            "minimum": {"cpu": "8500m", "pods": "3"},
        }
    ]
    shown = CliRunner().invoke(app, ["simulate", "-"], input=f"{auto()}\n---\n{obj}").stdout
    assert (
        " ".join(shown.split()).count("MPIJob/demo dev 3 cpu=8500m launcher 1 cpu=500m each worker 2 cpu=4 each") == 1
    )


@pytest.mark.parametrize(
    ("kind", "annotations", "roles", "cpu"),
    [
        ("Job", {"gang": "auto"}, ["pod"], "12"),
        ("StatefulSet", {"gang": "auto"}, ["pod"], "12"),
        ("Job", {"gang-size": "2"}, [], "8"),
        ("Deployment", {"gang-reserve": "cpu=9"}, [], "9"),
    ],
)
def test_a_built_in_workloads_gang_is_shown_too(simulate, kind, annotations, roles, cpu):
    (gang,) = gangs(simulate(QUEUE, workload(kind, annotations=annotations, parallelism=3, replicas=3)))
    assert ([role["name"] for role in gang["roles"]], gang["minimum"]["cpu"]) == (roles, cpu)


def test_a_podgroup_gives_the_minimum_of_the_pods_that_name_it(simulate):
    member = yaml.safe_load(workload("Pod", annotations={"gang": "auto"}))
    member["metadata"]["labels"] = {"scheduling.x-k8s.io/pod-group": "demo"}
    assert verdicts(simulate(QUEUE, dump(member), dump(custom("PodGroup")))) == {"w": "ExceedsMax"}
    assert "PodGroup demo: it does not exist" in simulate(QUEUE, dump(member)).stdout


def test_a_declared_gang_spans_an_objects_roles_and_not_its_groups(simulate):
    pods = {"size": 2, "workerTemplate": template("4", annotations=DEV | {names.GANG_SIZE: "2"})}
    shown = verdicts(simulate(QUEUE, dump(custom("LeaderWorkerSet", {"leaderWorkerTemplate": pods}))))
    waits = dict.fromkeys(("demo-1-leader-0", "demo-1-worker-0"), "QuotaExceeded")
    assert shown == {"demo-0-leader-0": None, "demo-0-worker-0": None, **waits}


def test_pods_that_await_others_are_made_only_if_those_run_and_a_later_stage_never(simulate):
    assert list(verdicts(simulate(auto(1), dump(custom("SparkApplication"))))) == ["demo-driver-0"]
    stages = {"replicatedJobs": [replicated("fetch"), replicated("train", fetch="Complete")]}
    assert list(verdicts(simulate(auto(), dump(custom("JobSet", stages))))) == ["demo-fetch-0"]


def test_a_users_rows_come_from_a_values_file_a_list_or_the_flag_itself(tmp_path):
    def run(rows):
        text = f"{auto()}\n---\n{dump(custom('FlinkDeployment'))}"
        return CliRunner().invoke(app, ["simulate", "-o", "json", "--gang-kinds", str(rows), "-"], input=text)

    (values := tmp_path / "values.yaml").write_text(yaml.safe_dump({"replicas": 2, "gangKinds": [FLINK]}), "utf-16")
    (rows := tmp_path / "rows.yaml").write_text(yaml.safe_dump([FLINK]))
    for given in (values, rows, json.dumps([FLINK]), yaml.safe_dump([FLINK])):
        assert [gang["minimum"]["cpu"] for gang in gangs(run(given))] == ["6500m"]
    for given, cause in [(tmp_path / "no.yaml", "no.yaml: No such file"), ("[{kind: A}]", "row 1 (A)")]:
        result = run(given)
        assert (result.exit_code, cause in result.output) == (1, True)


def test_an_object_that_cannot_be_read_is_an_error_only_if_it_is_being_written_for_a_queue(simulate):
    spec = {"headGroupSpec": {"template": template("10GB", annotations=DEV)}}
    cause = "RayCluster demo: spec.headGroupSpec.template.spec.containers[0].resources.requests.cpu: '10GB'"
    for obj, code in [
        (custom("RayCluster", spec), 1),
        (custom("RayCluster", spec, uid="saved"), 0),
        (custom("RayCluster", {"headGroupSpec": {"template": template("10GB")}}), 0),
    ]:
        result = simulate(QUEUE, dump(obj))
        assert (result.exit_code, cause in result.stderr) == (code, True)


def test_a_misspelt_kind_gets_the_nearest_of_the_tables(simulate):
    assert "is it a RayCluster?" in simulate(QUEUE, dump(custom("RayCluster") | {"kind": "Raycluster"})).stderr


def test_an_object_with_too_many_pods_is_refused_at_once(simulate):
    group = {"groupName": "g", "replicas": 10**9, "minReplicas": 0, "template": template(annotations=DEV)}
    obj = custom("RayCluster", {"enableInTreeAutoscaling": True, "workerGroupSpecs": [group]})
    assert "at most 150,000" in simulate(QUEUE, dump(obj)).stderr


def in_jobset(role):
    keys = {"jobset-name": "demo", "jobset-uid": "uid-demo", "replicatedjob-name": role}
    return {f"jobset.sigs.k8s.io/{key}": value for key, value in keys.items()}


def job_of(role, name, **fields):
    job = saved("Job", name, "JobSet/demo", **fields)
    job["spec"]["template"]["metadata"]["labels"] = in_jobset(role)
    return job


def ray_pod(name, group, phase="Running"):
    return pod(name, "RayCluster/demo", phase, labels={"ray.io/cluster": "demo", "ray.io/group": group})


JOBSET = custom("JobSet", {"replicatedJobs": [replicated("a"), replicated("b", 2)]}, uid="uid-demo")
JOBS = [job_of("a", "a-0"), job_of("b", "b-0"), job_of("b", "b-1")]
PODS = [pod(f"{job}-x", f"Job/{job}", "Pending", labels=in_jobset(job[0])) for job in ("a-0", "b-0", "b-1")]
RAY = custom("RayCluster", {"workerGroupSpecs": [{"groupName": "g", "replicas": 2, "template": template()}]})
RAY_JOB = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "j"}, "spec": {"a": DEV}}
OWNED = {"name": "demo", "ownerReferences": [{"kind": "RayJob", "name": "j", "controller": True}]}
DUMPS = {
    "a JobSet, its Jobs and its pods": ([JOBSET, *JOBS, *PODS], "a-0-x b-0-x b-1-x"),
    "a JobSet and its Jobs": ([JOBSET, *JOBS], "a-0-0 b-0-0 b-1-0"),
    "a JobSet and its pods": ([*PODS, JOBSET], "a-0-x b-0-x b-1-x"),
    "a JobSet with one role's Jobs": ([JOBSET, JOBS[0], PODS[0]], "demo-b-0 demo-b-1 a-0-x"),
    "a JobSet with a finished Job": ([JOBSET, JOBS[0] | {"status": ended("Complete")}, *PODS[1:]], "b-0-x b-1-x"),
    "a finished JobSet": ([JOBSET | {"status": ended("Completed")}, pod("p")], "p"),
    "a finished Spark run": (
        [custom("SparkApplication", None, {"applicationState": {"state": "FAILED"}}), pod("p")],
        "p",
    ),
    "a RayCluster short of a worker": (
        [RAY, ray_pod("h", "headgroup"), ray_pod("w", "g"), ray_pod("lost", "g", "Failed")],
        "demo-g-0 h w",
    ),
    "a RayJob and its cluster": ([RAY_JOB, RAY | {"metadata": OWNED}], "demo-headgroup-0 demo-g-0 demo-g-1"),
}


@pytest.mark.parametrize("case", DUMPS)
def test_each_pod_of_a_saved_object_counts_once_and_finds_its_minimum(simulate, case):
    items, expected = DUMPS[case]
    assert verdicts(simulate(auto(), dump(*items))) == dict.fromkeys(expected.split())


def test_a_saved_gang_does_not_wait_for_a_member_that_has_succeeded(simulate):
    members = [pod(name, "Herd/h", phase, {"gang-size": "2"}) for name, phase in (("a", "Succeeded"), ("b", "Pending"))]
    assert verdicts(simulate(QUEUE, dump(*members))) == {"b": None}


def test_a_jobs_own_keys_apply_wherever_the_job_comes_from(simulate):
    job = with_own(workload(parallelism=3), labels=DEV, annotations={names.GANG: "auto"})
    cron = {"kind": "CronJob", "metadata": {"name": "c"}, "spec": {"jobTemplate": job}}
    jobset = custom("JobSet", {"replicatedJobs": [{"name": "a", "template": job}]})
    for obj in (job, cron, jobset):
        assert list(verdicts(simulate(QUEUE, dump(obj))).values()) == ["ExceedsMax"] * 3
    job["metadata"]["namespace"] = "kube-system"
    assert list(verdicts(simulate(QUEUE, dump(job))).values()) == [None] * 3


def test_a_malformed_key_on_a_job_is_an_error(simulate):
    result = simulate(QUEUE, dump(with_own(workload(), annotations={names.GANG: "yes"})))
    assert (result.exit_code, f"Job w: it would be refused: {names.GANG}: 'yes'" in result.stderr) == (1, True)


def test_a_key_that_no_pod_will_have_gets_the_policys_warning(simulate):
    def warned(obj):
        return [
            line.split(": ", 3)[3] for line in simulate(QUEUE, dump(obj)).stderr.splitlines() if "no effect" in line
        ]

    said = "no effect on the metadata of the Deployment itself. Such keys belong in spec.template.metadata."
    assert warned(with_own(workload("Deployment"), labels=DEV)) == [f"{names.QUEUE}: {said}"]
    assert warned(custom("JobSet", annotations=DEV | {names.PRIORITY: "5"})) == []
    for obj in (
        with_own(workload("DaemonSet"), annotations=DEV),
        custom("JobSet", labels=DEV),
        custom("SparkApplication", annotations=DEV),
        RAY_JOB | {"metadata": {"name": "j", "labels": DEV}},
        yaml.safe_load(workload()) | {"metadata": {"name": "j", "labels": {names.QUEUE: "other"}}},
    ):
        assert len(warned(obj)) == 1, obj["kind"]
    for obj in (
        yaml.safe_load(workload("Deployment")) | {"metadata": {"name": "d", "labels": DEV}},
        custom("SparkApplication", labels=DEV),
        custom("DaskCluster", annotations=DEV),
        RAY | {"metadata": OWNED | {"labels": DEV}},
        custom("JobSet", labels=DEV, namespace="kube-system"),
        {"kind": "Service", "metadata": {"name": "s", "labels": DEV}},
    ):
        assert not warned(obj), obj["kind"]
