"""Mistakes and workloads that an install with no options has to get right."""

import json

import pytest

from e2e.harness.definitions import definition
from e2e.harness.pods import condition, template
from gatekeeper import names

INDEXED = {"completionMode": "Indexed"}
PEERS = {"subdomain": "peers"}


async def waits_as(team, cli, pod):
    answer = json.loads((await cli("why", pod, "-n", team.namespace, "-ojson")).stdout)
    return answer["reason"], answer["message"]


async def test_an_indexed_job_with_a_subdomain_is_a_gang_and_under_all_so_is_any_job(team):
    queue = await team.queue("q", max={"cpu": 4})
    await team.pod("holder", queue=queue, cpu=2)
    await team.job("ranks", parallelism=3, queue=queue, cpu=1, job=INDEXED, spec=PEERS)
    await team.expect(released={"holder"}, gated=3)
    await team.job("sweep", parallelism=3, queue=queue, cpu=1, job=INDEXED)
    await team.expect(released=2, gated=1, selector="app=sweep")

    held = await team.queue("other", max={"cpu": 2}, mode="Hold")
    await team.job("before", parallelism=3, queue=held, cpu=1)
    await team.expect(gated=3, selector="app=before", settle=0)
    await team.queue(held, max={"cpu": 2}, gangs="All")
    await team.job("fits", parallelism=2, queue=held, cpu=1)
    await team.expect(released=2, selector="app=fits")
    await team.expect(gated=3, selector="app=before")


async def test_a_member_by_default_whose_object_is_missing_becomes_an_ordinary_pod(team):
    labels = {"training.kubeflow.org/operator-name": "pytorchjob-controller", "training.kubeflow.org/job-name": "lost"}
    queue = await team.queue("q")
    await team.pod("silent", queue=queue, labels=labels)
    await team.pod("asks", queue=queue, labels=labels, annotations={names.GANG: "auto"})
    await team.events("silent", "GangIncomplete")
    await team.expect(released={"silent"}, gated={"asks"})
    [event] = await team.events("silent", "GangUnreadable")
    assert "cannot be read from PyTorchJob lost" in event["message"]


async def test_drivers_leave_half_of_a_queue_to_executors(team, cli):
    queue = await team.queue("q", max={"cpu": 6})

    async def spark(name, role):
        await team.pod(f"{role}-{name}", queue=queue, cpu=1, labels={"spark-app-selector": name, "spark-role": role})

    for name in "abcdefgh":
        await spark(name, "driver")
    await team.expect(released={"driver-a", "driver-b", "driver-c"})
    reason, message = await waits_as(team, cli, "driver-d")
    assert (reason, "half of the queue's max" in message) == ("QuotaExceeded", True)
    await spark("a", "executor")
    await team.expect(released={"driver-a", "driver-b", "driver-c", "driver-d", "executor-a"})


@pytest.mark.main
async def test_a_bad_edit_leaves_the_last_valid_settings_in_force_under_the_next_leader(team, gatekeeper, cli):
    flavor = await team.flavor("h100", {"pool": "h100"}, resources=["nvidia.com/gpu"])
    parent = await team.queue("ml", max={"cpu": 4}, flavors=[{"name": flavor, "max": {"nvidia.com/gpu": 1}}])
    queue = await team.queue(f"{parent}.a", max={"cpu": "50%"})
    typo = {"max": {"cpu": 100}, "flavors": [{"name": f"{flavor}0"}]}
    await team.queue(parent, wait=False, **typo)
    await team.cluster.delete("QuotaFlavor", flavor)
    await gatekeeper.restart()

    for name in "abc":
        await team.pod(f"cpu-{name}", queue=queue, cpu=1)
        await team.pod(f"gpu-{name}", queue=queue, gpu=1)
    await team.expect(released={"cpu-a", "cpu-b", "gpu-a"})
    assert (await team.get("Pod", "gpu-a"))["metadata"]["annotations"][names.FLAVOR] == flavor
    assert (await waits_as(team, cli, "cpu-c"))[0] == "QuotaExceeded"
    ready = condition(await team.get("QuotaQueue", parent), "Ready")
    assert (ready["status"], ready["reason"]) == ("False", "Invalid")
    assert f"{flavor}0 does not exist" in ready["message"]
    assert await gatekeeper.metric("quota_gatekeeper_queue_ready", queue=f"root.{parent}") == 0
    assert "stay in force" in (await cli("queues", parent)).stdout.replace("\n", " ")

    await team.queue(parent, wait=False, mode="Hold", **typo)
    await team.events("cpu-c", "QueueHeld")
    await team.queue(parent, max={"cpu": 100})
    await team.expect(released=6)


@pytest.mark.main
async def test_a_waiting_pod_follows_its_namespaces_default_queue(team):
    old = await team.queue("old", max={"pods": 0}, namespaces=[team.namespace])
    await team.default_queue(old)
    await team.pod("defaulted")
    await team.pod("named", queue=old)
    await team.default_queue(new := await team.queue("new"))
    await team.expect(released={"defaulted"}, gated={"named"})
    assert (await team.get("Pod", "defaulted"))["metadata"]["annotations"][names.QUEUE] == new


async def test_a_deployment_that_changes_its_user_does_not_wait_on_the_old_one(team):
    queue = await team.queue("q", userMax={"pods": 1})
    await team.somewhere_to_run()
    for name in ("first", "second"):
        await team.deployment(name, queue=queue, annotations={names.USER: "alice"})
        await team.expect(running=1, gated=int(name == "second"))
    await team.deployment("second", queue=queue, annotations={names.USER: "bob"})
    await team.expect(running=2, gated=0)


@pytest.mark.main
async def test_a_training_job_stops_the_pods_that_would_outlive_it(team):
    await team.apply(definition("kubeflow.org", "MPIJob", "mpijobs", "v2beta1", "Namespaced"))
    await team.apply(definition("kubeflow.org", "TFJob", "tfjobs", "v1", "Namespaced"))
    ours, theirs = {"template": template(queue="q")}, {"template": template()}

    async def run_policy(kind, roles, within=team, **spec):
        version, field = ("v2beta1", "mpiReplicaSpecs") if kind == "MPIJob" else ("v1", "tfReplicaSpecs")
        metadata = {"name": "train", "namespace": within.namespace}
        new = {
            "apiVersion": f"kubeflow.org/{version}",
            "kind": kind,
            "metadata": metadata,
            "spec": {field: roles} | spec,
        }
        return (await team.cluster.create(new, dry_run=True))["spec"].get("runPolicy")

    running = {"cleanPodPolicy": "Running"}
    # The API server takes a moment to apply a policy to a new kind.
    for kind in ("MPIJob", "TFJob"):
        assert await team.cluster.until(lambda kind=kind: run_policy(kind, {"PS": ours}), kind) == running
    assert await run_policy("MPIJob", {"Worker": ours}, runPolicy={"suspend": True}) == running | {"suspend": True}
    assert await run_policy("MPIJob", {"Worker": ours}, runPolicy={"cleanPodPolicy": "None"}) != running
    assert await run_policy("MPIJob", {"Worker": theirs}) is None
    assert await run_policy("TFJob", {"Worker": ours}) is None
    assert await run_policy("TFJob", {"PS": ours, "Evaluator": ours}) is None
    await (defaulted := await team.neighbour()).default_queue("q")
    assert await run_policy("MPIJob", {"Worker": theirs}, defaulted) == running
