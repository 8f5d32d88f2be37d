"""The files in manifests/examples. Each gang waits whole while it is short of quota, and runs on exactly its minimum.

The built-in kinds run as they are. The others have a CRD here but no operator, so the tests create pods
from the files' templates, with the labels that the operator would add. e2e/operators has the real ones.
"""

import asyncio
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from e2e.harness.team import Team

EXAMPLES = Path(__file__).parents[2] / "manifests" / "examples"
CUSTOM = ("argo", "dask", "jobset", "leaderworkerset", "mpi", "pytorchjob", "ray", "sparkapplication")
#: In thousandths, as queues.yaml gives them.
CPUS = {"ml.training": 30_000, "ml.serving": 40_000, "analytics": 20_000}


def example(name):
    return yaml.safe_load((EXAMPLES / name).read_text())


def definition(obj):
    """As much of an example's CRD as the API server needs to serve it."""
    (group, version), plural = obj["apiVersion"].split("/"), f"{obj['kind'].lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        # Spark's group is under k8s.io.
        "metadata": {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": obj["kind"], "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
async def owners(product, cluster, own_sandbox):
    """The team that has the queues and the CRDs."""
    await product.ensure_installed()
    async with Team.open(cluster, own_sandbox) as owners:
        for queue in yaml.safe_load_all((EXAMPLES / "queues.yaml").read_text()):
            await owners.apply(queue)
        await asyncio.gather(*(owners.apply(definition(example(f"{name}.yaml"))) for name in CUSTOM))
        yield owners


class Room:
    def __init__(self, team, owners, gatekeeper):
        self._team, self._owners, self._gatekeeper = team, owners, gatekeeper

    async def almost(self, queue, millicpus):
        """Fill the queue from another namespace, until one thousandth is missing."""
        self._queue = queue
        for name, size in ("most", CPUS[queue] - millicpus), ("rest", 1):
            # No scheduler has this name, so none spends time on them.
            await self._owners.pod(name, queue=queue, cpu=f"{size}m", spec={"schedulerName": "none"})
        await self._owners.expect(released=2, settle=0)

    async def is_awaited_by(self, pods, then=None):
        """They wait for quota, not for their object to be read, and the missing thousandth releases them."""

        async def judged():
            labels = {"queue": f"root.{self._queue}", "reason": "QuotaExceeded"}
            return await self._gatekeeper.metric("quota_gatekeeper_waiting_pods", **labels) == pods

        await self._team.cluster.until(judged, f"{pods} pods to wait for quota")
        await self._team.expect(released=0, gated=pods, settle=0)
        await self._owners.delete("rest", grace=0)
        await self._team.expect(released=then or pods, settle=0, timeout=120)


@pytest.fixture(autouse=True)
async def room(team, owners, gatekeeper):
    yield Room(team, owners, gatekeeper)
    await team.cluster.delete_all("Pod", owners.namespace, grace=0)


async def submit(team, name):
    await team.apply(obj := example(name))
    return obj


async def create(team, name, template, labels=None):
    metadata = template["metadata"] | {"name": name, "namespace": team.namespace, "labels": labels}
    await team.cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})


async def test_the_indexed_job_starts_whole(team, room):
    await room.almost("ml.training", 400)
    await team.apply(example("indexed-job.yaml"))
    await room.is_awaited_by(4)


async def test_the_indexed_job_with_racks_gives_each_pod_its_own(team):
    await team.apply(example("indexed-job-racks.yaml"))
    await team.expect(released=3, settle=0)
    selectors = [pod["spec"]["nodeSelector"] for pod in (await team.pods()).values()]
    assert selectors == [{"example.com/rack": rack} for rack in "abc"]


async def test_a_run_of_the_cronjob_starts_whole(team, room):
    await room.almost("analytics", 300)
    await team.apply(example("cronjob.yaml"))
    # It makes up for a run that it has missed.
    status = {"lastScheduleTime": f"{datetime.now(UTC) - timedelta(days=2):%Y-%m-%dT%H:%M:%SZ}"}
    await team.cluster.patch("CronJob", "report", {"status": status}, team.namespace, subresource="status")
    await room.is_awaited_by(3)


async def test_the_first_pod_of_the_statefulset_waits_until_all_three_fit(team, room):
    await team.somewhere_to_run()
    await room.almost("analytics", 300)
    await team.apply(example("statefulset.yaml"))
    await room.is_awaited_by(1, then=3)


def spark_template(role):
    lines = (EXAMPLES / "spark.conf").read_text().splitlines()
    conf = dict(line.split() for line in lines if line and not line.startswith("#"))
    sizes = (re.fullmatch(r"(\d+)([mg])", conf[f"spark.{role}.{key}"]) for key in ("memory", "memoryOverhead"))
    mebibytes = sum(int(size[1]) * {"m": 1, "g": 1024}[size[2]] for size in sizes)
    resources = {"requests": {"cpu": conf[f"spark.{role}.cores"], "memory": f"{mebibytes}Mi"}}
    prefix = f"spark.kubernetes.{role}.annotation."
    annotations = {key.removeprefix(prefix): value for key, value in conf.items() if key.startswith(prefix)}
    container = {"name": role, "image": conf["spark.kubernetes.container.image"], "resources": resources}
    return {"metadata": {"annotations": annotations}, "spec": {"containers": [container]}}


async def test_the_spark_submit_driver_reserves_for_its_least_executors_and_further_ones_wait_alone(team, room):
    await room.almost("analytics", 3000)
    label = {"spark-app-selector": "spark-1"}
    await create(team, "driver", spark_template("driver"), label)
    await room.is_awaited_by(1)
    for index in range(4):
        await create(team, f"exec-{index}", spark_template("executor"), label)
    await team.expect(released={"driver", "exec-0", "exec-1"}, gated=2)


async def test_the_sparkapplications_driver_waits_for_room_for_its_executors(team, room):
    await room.almost("analytics", 5000)
    spec = (await submit(team, "sparkapplication.yaml"))["spec"]

    async def start(name, role, memory):
        labels = {"sparkoperator.k8s.io/app-name": "pi", "spark-app-selector": "spark-1", "spark-role": role}
        cores, annotations = spec[role]["cores"], spec[role]["annotations"]
        await team.pod(name, cpu=cores, memory=memory, labels=labels, annotations=annotations)

    await start("driver", "driver", "1433Mi")
    await room.is_awaited_by(1)
    for index in range(2):
        await start(f"exec-{index}", "executor", "7Gi")
    await team.expect(released=3, settle=0)


async def test_the_ray_head_starts_with_its_least_workers_and_a_further_one_waits_alone(team, room):
    await room.almost("ml.training", 5500)
    spec = (await submit(team, "ray.yaml"))["spec"]
    head, (workers,) = spec["headGroupSpec"]["template"], spec["workerGroupSpecs"]
    limits = {"cpu": "500m", "memory": "512Mi"}
    head["spec"]["containers"].append({"name": "autoscaler", "image": "ray", "resources": {"limits": limits}})
    await create(team, "head", head, {"ray.io/cluster": "tune", "ray.io/group": "headgroup"})
    labels = {"ray.io/cluster": "tune", "ray.io/group": workers["groupName"]}
    for index in range(workers["minReplicas"]):
        await create(team, f"worker-{index}", workers["template"], labels)
    await room.is_awaited_by(3)
    await create(team, "extra", workers["template"], labels)
    await team.expect(released=3, gated={"extra"})


async def test_the_dask_scheduler_and_workers_are_one_gang_although_each_has_its_own_deployment(team, room):
    await room.almost("analytics", 5000)
    cluster = await submit(team, "dask.yaml")
    for index, role in enumerate(["scheduler"] + ["worker"] * cluster["spec"]["worker"]["replicas"]):
        labels = {"dask.org/cluster-name": "frames", "dask.org/component": role}
        await team.deployment(
            f"{role}-{index}",
            annotations=cluster["metadata"]["annotations"],
            labels=labels | ({"dask.org/workergroup-name": "frames-default"} if role == "worker" else {}),
            spec=cluster["spec"][role]["spec"],
        )
    await room.is_awaited_by(3)


async def test_the_jobs_of_the_jobset_are_one_gang(team, room):
    await room.almost("ml.training", 900)
    for replicated in (await submit(team, "jobset.yaml"))["spec"]["replicatedJobs"]:
        spec = replicated["template"]["spec"] | {"completionMode": "Indexed"}
        spec["template"]["metadata"]["labels"] = {
            "jobset.sigs.k8s.io/jobset-name": "pretrain",
            "jobset.sigs.k8s.io/replicatedjob-name": replicated["name"],
        }
        for index in range(replicated["replicas"]):
            metadata = {"name": f"{replicated['name']}-{index}"}
            await team.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
    await room.is_awaited_by(5)


async def test_the_leaderworkerset_runs_as_many_whole_groups_as_fit(team, owners):
    spec = (await submit(team, "leaderworkerset.yaml"))["spec"]
    await owners.pod("gpus", queue="ml.training", gpu=3)
    await owners.expect(released=1, settle=0)
    group = spec["leaderWorkerTemplate"]
    # All the leaders come first. One at a time, the five GPUs would go to four leaders and one worker.
    for member in range(group["size"]):
        for index in range(spec["replicas"]):
            marks = {"name": "serve", "group-index": str(index), "worker-index": str(member)}
            labels = {f"leaderworkerset.sigs.k8s.io/{key}": value for key, value in marks.items()}
            await create(team, f"serve-{index}-{member}", group["workerTemplate"], labels)
    await team.expect(released={"serve-0-0", "serve-0-1", "serve-1-0", "serve-1-1"}, gated=4)


def kubeflow_labels(marks):
    return {f"training.kubeflow.org/{key}": value for key, value in marks.items()}


async def test_the_pytorch_master_and_workers_start_together(team, room):
    await room.almost("ml.training", 6000)
    for role, spec in (await submit(team, "pytorchjob.yaml"))["spec"]["pytorchReplicaSpecs"].items():
        marks = {"operator-name": "pytorchjob-controller", "job-name": "mnist", "replica-type": role.lower()}
        for index in range(spec["replicas"]):
            await create(team, f"{role.lower()}-{index}", spec["template"], kubeflow_labels(marks))
    await room.is_awaited_by(3)


async def test_the_mpi_workers_keep_room_for_their_launcher(team, room):
    await room.almost("ml.training", 5000)
    roles = (await submit(team, "mpi.yaml"))["spec"]["mpiReplicaSpecs"]

    async def start(name, role):
        marks = {"operator-name": "mpi-operator", "job-name": "pi", "job-role": role.lower()}
        await create(team, name, roles[role]["template"], kubeflow_labels(marks))

    for index in range(roles["Worker"]["replicas"]):
        await start(f"worker-{index}", "Worker")
    await room.is_awaited_by(4)
    await team.pod("rival", queue="ml.training", cpu=1)
    await start("launcher", "Launcher")
    await team.expect(released=5, gated={"rival"})


async def start_step(team, workflow, name, template):
    """Argo lays the template's annotations over the workflow's, and the workflow owns the pod."""
    stored = await team.get("Workflow", workflow["metadata"]["name"])
    spec, uid = stored["spec"], stored["metadata"]["uid"]
    (step,) = (each for each in spec["templates"] if each["name"] == template)
    annotations = spec["podMetadata"]["annotations"] | step.get("metadata", {}).get("annotations", {})
    owner = {"apiVersion": stored["apiVersion"], "kind": "Workflow", "name": stored["metadata"]["name"], "uid": uid}
    metadata = {
        "annotations": {key: value.replace("{{workflow.uid}}", uid) for key, value in annotations.items()},
        "ownerReferences": [owner | {"controller": True}],
    }
    await create(team, name, {"metadata": metadata, "spec": {"containers": [step["container"] | {"name": "main"}]}})


async def test_the_argo_shards_start_together_and_an_earlier_step_is_none_of_them(team, room):
    await room.almost("analytics", 600)
    workflow = await submit(team, "argo.yaml")
    await start_step(team, workflow, "prepare", "prepare")
    await team.expect(released=1, settle=0)
    await team.finish("prepare")
    for index in range(3):
        await start_step(team, workflow, f"shard-{index}", "shard")
    await room.is_awaited_by(3)


async def test_the_argo_daemon_keeps_room_for_the_step_that_it_serves(team, room):
    await room.almost("analytics", 300)
    workflow = await submit(team, "argo-daemon.yaml")
    await start_step(team, workflow, "server", "server")
    await room.is_awaited_by(1)
    await team.pod("rival", queue="analytics", cpu="200m")
    await start_step(team, workflow, "client", "client")
    await team.expect(released={"server", "client"}, gated={"rival"})
