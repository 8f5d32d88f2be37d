"""The files in manifests/examples. Each gang waits whole while it is short of quota, and runs on exactly its minimum.

Jobs and StatefulSets are applied as they are. For the other kinds no controller is installed, so the
tests create pods from the files' templates, with the labels that the controller would add.
"""

import re
from pathlib import Path

import pytest
import yaml

from e2e.harness.pods import condition

EXAMPLES = Path(__file__).parents[1] / "manifests" / "examples"
#: In thousandths, as queues.yaml gives them.
CPUS = {"ml.training": 30_000, "ml.serving": 40_000, "analytics": 20_000}


def example(name):
    return yaml.safe_load((EXAMPLES / name).read_text())


@pytest.fixture(autouse=True)
async def _queues(team):
    queues = list(yaml.safe_load_all((EXAMPLES / "queues.yaml").read_text()))
    for queue in queues:
        await team.apply(queue)

    async def ready():
        stored = [await team.get("QuotaQueue", queue["metadata"]["name"]) for queue in queues]
        return all(condition(queue, "Ready").get("status") == "True" for queue in stored)

    await team.cluster.until(ready, "the example queues to be Ready")


async def almost_room_for(team, queue, millicpus):
    """Fill the queue from another namespace. Returns the step that frees the one thousandth that is missing."""
    others = await team.neighbour()
    await others.pod("most", queue=queue, cpu=f"{CPUS[queue] - millicpus}m")
    await others.pod("rest", queue=queue, cpu="1m")
    await others.expect(released=2, settle=0)
    return lambda: others.delete("rest", grace=0)


async def create(team, name, template, labels):
    metadata = template["metadata"] | {"name": name, "namespace": team.namespace, "labels": labels}
    await team.cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})


async def nothing_stays_reserved(team, queue, admitted):
    """A reserve that is larger than its gang would leave a remainder."""

    async def settled():
        status = await team.status(queue)
        assert (status["admittedPods"], status["reserved"]) == (admitted, {}), status
        return True

    await team.cluster.until(settled, f"the status of {queue}")


async def test_the_indexed_job_starts_whole(team):
    make_room = await almost_room_for(team, "ml.training", 400)
    await team.apply(example("indexed-job.yaml"))
    await team.expect(released=0, gated=4)
    await make_room()
    await team.expect(released=4)


async def test_the_indexed_job_with_racks_gives_each_pod_its_own(team):
    await team.apply(example("indexed-job-racks.yaml"))
    await team.expect(released=3)
    selectors = [pod["spec"]["nodeSelector"] for pod in (await team.pods()).values()]
    assert selectors == [{"example.com/rack": rack} for rack in "abc"]


async def test_the_first_pod_of_the_statefulset_waits_until_all_three_fit(team):
    await team.somewhere_to_run()
    make_room = await almost_room_for(team, "analytics", 300)
    await team.apply(example("statefulset.yaml"))
    await team.expect(released=0, gated={"store-0"})
    await make_room()
    await team.expect(running=3, timeout=120)
    await nothing_stays_reserved(team, "analytics", admitted=1 + 3)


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


async def test_the_spark_driver_waits_for_room_for_its_least_executors_and_further_ones_wait_alone(team):
    make_room, label = await almost_room_for(team, "analytics", 3000), {"spark-app-selector": "spark-1"}
    await create(team, "driver", spark_template("driver"), label)
    await team.expect(gated={"driver"})
    await make_room()
    await team.expect(released={"driver"})
    for index in range(4):
        await create(team, f"exec-{index}", spark_template("executor"), label)
    await team.expect(released={"driver", "exec-0", "exec-1"}, gated=2)
    await nothing_stays_reserved(team, "analytics", admitted=1 + 3)


async def test_the_ray_head_starts_with_its_least_workers_and_a_further_one_waits_alone(team):
    spec, label = example("ray.yaml")["spec"], {"ray.io/cluster": "tune"}
    head, (workers,) = spec["headGroupSpec"]["template"], spec["workerGroupSpecs"]
    sidecar = {"name": "autoscaler", "image": "ray", "resources": {"limits": {"cpu": "500m", "memory": "512Mi"}}}
    head["spec"]["containers"].append(sidecar)
    make_room = await almost_room_for(team, "ml.training", 5500)
    await create(team, "head", head, label)
    for index in range(workers["minReplicas"]):
        await create(team, f"worker-{index}", workers["template"], label)
    await team.expect(released=0, gated=3)
    await make_room()
    await create(team, "extra", workers["template"], label)
    await team.expect(released=3, gated={"extra"})


async def test_the_dask_scheduler_and_workers_are_one_gang_although_each_has_its_own_deployment(team):
    cluster = example("dask.yaml")
    make_room = await almost_room_for(team, "analytics", 5000)
    for index, role in enumerate(["scheduler"] + ["worker"] * cluster["spec"]["worker"]["replicas"]):
        await team.deployment(
            f"{role}-{index}",
            annotations=cluster["metadata"]["annotations"],
            labels={"dask.org/cluster-name": cluster["metadata"]["name"]},
            spec=cluster["spec"][role]["spec"],
        )
    await team.expect(released=0, gated=3)
    await make_room()
    await team.expect(released=3)


async def test_the_jobs_of_the_jobset_are_one_gang(team):
    make_room = await almost_room_for(team, "ml.training", 900)
    for replicated in example("jobset.yaml")["spec"]["replicatedJobs"]:
        spec = replicated["template"]["spec"] | {"completionMode": "Indexed"}
        spec["template"]["metadata"]["labels"] = {"jobset.sigs.k8s.io/jobset-uid": "1"}
        for index in range(replicated["replicas"]):
            metadata = {"name": f"{replicated['name']}-{index}"}
            await team.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
    await team.expect(released=0, gated=5)
    await make_room()
    await team.expect(released=5)


async def test_the_leaderworkerset_runs_as_many_whole_groups_as_fit(team):
    spec, others = example("leaderworkerset.yaml")["spec"], await team.neighbour()
    await others.pod("gpus", queue="ml.training", gpu=3)
    await others.expect(released=1, settle=0)
    group = spec["leaderWorkerTemplate"]
    # All the leaders come first. One at a time, the five GPUs would go to four leaders and one worker.
    for member in range(group["size"]):
        for index in range(spec["replicas"]):
            label = {"leaderworkerset.sigs.k8s.io/group-key": f"key-{index}"}
            await create(team, f"serve-{index}-{member}", group["workerTemplate"], label)
    await team.expect(released={"serve-0-0", "serve-0-1", "serve-1-0", "serve-1-1"}, gated=4)


async def test_the_mpi_workers_keep_room_for_their_launcher(team):
    roles, label = example("mpi.yaml")["spec"]["mpiReplicaSpecs"], {"training.kubeflow.org/job-name": "pi"}
    make_room = await almost_room_for(team, "ml.training", 5000)
    for index in range(roles["Worker"]["replicas"]):
        await create(team, f"worker-{index}", roles["Worker"]["template"], label)
    await team.expect(released=0, gated=4)
    await make_room()
    await team.expect(released=4)
    await team.pod("rival", queue="ml.training", cpu=1)
    await create(team, "launcher", roles["Launcher"]["template"], label)
    await team.expect(released=5, gated={"rival"})
    await nothing_stays_reserved(team, "ml.training", admitted=1 + 5)
