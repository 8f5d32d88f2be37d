"""The spine: pods are gated, charged and released."""

import asyncio
import json
from datetime import datetime

import pytest

from e2e.harness.pods import condition, container, is_gated
from gatekeeper import names
from gatekeeper.kube.errors import ApiError

OTHER_GATE = {"schedulingGates": [{"name": "example.com/other"}]}


async def status_is(team, queue, **wanted):
    async def matches():
        status = await team.status(queue)
        assert {key: status.get(key) for key in wanted} == wanted
        return True

    await team.cluster.until(matches, f"the status of {queue}")


@pytest.mark.main
async def test_pods_past_the_max_stay_gated_and_are_never_unschedulable(team):
    queue = await team.queue("dev", max={"cpu": 10, "memory": "100Gi"})
    for name in ("p1", "p2", "p3", "p4"):
        await team.pod(name, queue=queue, cpu=5, memory="50Gi")
    await team.expect(released={"p1", "p2"}, gated={"p3", "p4"})
    await status_is(team, queue, used={"cpu": "10", "memory": "100Gi", "pods": "2"}, admittedPods=2, waitingPods=2)
    pods = await team.pods()
    assert [condition(pods[name], "PodScheduled")["reason"] for name in ("p3", "p4")] == ["SchedulingGated"] * 2

    await team.finish("p1")
    await team.expect(released={"p2", "p3"}, gated={"p4"})
    await team.delete("p2", grace=0)
    await team.expect(released={"p3", "p4"})


@pytest.mark.main
async def test_a_release_changes_the_gate_and_two_annotations_and_nothing_else(team):
    """Our types lack most of a pod's fields, as they lack those of a Kubernetes newer than they are."""
    queue = await team.queue("q", max={"pods": 0})
    unknown_to_us = {"hostAliases": [{"ip": "127.0.0.1", "hostnames": ["x"]}], "os": {"name": "linux"}}
    before = await team.pod("p", labels={names.QUEUE: f"ROOT.{queue}"}, spec=unknown_to_us | {"schedulerName": "none"})
    await team.queue(queue)
    await team.expect(released={"p"})
    after = await team.get("Pod", "p")
    assert after["spec"] == {key: value for key, value in before["spec"].items() if key != "schedulingGates"}
    assert after["status"] == before["status"]
    assert after["metadata"]["annotations"].keys() == {names.QUEUE, names.USER, names.ADMITTED_AT}
    assert after["metadata"]["annotations"][names.QUEUE] == queue
    assert "finalizers" not in after["metadata"]


@pytest.mark.main
async def test_a_job_and_a_deployment_flow_through_a_full_queue(team):
    await team.somewhere_to_run()
    queue = await team.queue("q", max={"cpu": "200m"})
    await team.job("batch", parallelism=4, completions=6, queue=queue, cpu="100m")
    await team.expect(running=2, gated=2)
    await team.deployment("web", replicas=2, queue=queue, cpu="100m")

    async def job_done():
        for name in (await team.expect(selector="app=batch", settle=0))["running"]:
            await team.finish(name)
        assert len((await team.expect(settle=0))["released"]) <= 2
        if (await team.expect(selector="app=web", settle=0))["running"]:
            # The Deployment never finishes, so leave the Job room for one pod at a time.
            await team.deployment("web", replicas=1, queue=queue, cpu="100m")
        return (await team.get("Job", "batch"))["status"].get("succeeded") == 6

    await team.cluster.until(job_done, "the Job to complete", 120)
    await team.deployment("web", replicas=3, queue=queue, cpu="100m")
    await team.expect(running=2, gated=1)


@pytest.mark.parametrize(("gpu_max", "gpus"), [(5, 6), (0, 1)])
async def test_a_queue_over_its_lowered_gpu_max_still_releases_a_cpu_pod(team, gpu_max, gpus):
    queue = await team.queue("q")
    await team.pod("big", queue=queue, cpu=8, gpu=gpus)
    await team.expect(released={"big"})
    await team.queue(queue, max={"cpu": 10, "nvidia.com/gpu": gpu_max})
    await team.pod("gpu", queue=queue, gpu=1)
    await team.pod("small", queue=queue, cpu=1, requests={"ephemeral-storage": "1Ti"})
    await team.expect(released={"big", "small"}, gated={"gpu"})


async def test_a_sidecar_and_overhead_count_toward_the_max(team):
    queue = await team.queue("q", max={"cpu": 3})
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": team.namespace}}
    await team.apply(runtime | {"handler": "runc", "overhead": {"podFixed": {"cpu": "250m"}}})
    spec = {"runtimeClassName": team.namespace, "initContainers": [container("side", cpu=1, restartPolicy="Always")]}
    await team.pod("p", queue=queue, cpu=2, spec=spec)
    (event,) = await team.events("p", "ExceedsMax")
    assert "wanted 3250m, max 3" in event["message"]


@pytest.mark.slow
async def test_a_pod_on_a_dead_node_gives_its_quota_back_a_minute_past_its_deletion_time(team, sandbox):
    queue, node = await team.queue("q", max={"cpu": 1}), await team.node()
    for name in ("stuck", "next"):
        await team.pod(name, queue=queue, cpu=1, node=node)
    await team.expect(running={"stuck"}, gated={"next"})
    sandbox.kubelets.mark_dead(node)
    await team.delete("stuck", grace=1)
    await team.expect(released={"next"}, timeout=120)
    pods = await team.pods()
    times = pods["stuck"]["metadata"]["deletionTimestamp"], pods["next"]["metadata"]["annotations"][names.ADMITTED_AT]
    deleted, admitted = map(datetime.fromisoformat, times)
    assert (admitted - deleted).total_seconds() >= 60


async def test_an_admins_pod_born_with_a_node_is_accepted_ungated_and_charged(team):
    queue = await team.queue("q", max={"cpu": 2})
    assert not is_gated(await team.pod("pinned", queue=queue, cpu=3, spec={"nodeName": await team.node()}))
    await status_is(team, queue, admittedPods=1)
    await team.pod("p", queue=queue, cpu=1)
    await team.expect(released={"pinned"}, gated={"p"})


@pytest.mark.webhook
async def test_with_the_webhook_down_only_our_pods_are_refused(team, gatekeeper):
    queue = await team.queue("q")
    await gatekeeper.stop()
    assert not is_gated(await team.pod("no-queue"))
    system = team.manifest("system", queue=queue)
    system["metadata"]["namespace"] = "kube-system"
    assert not is_gated(await team.cluster.create(system, dry_run=True))
    with pytest.raises(ApiError, match="failed calling webhook"):
        await team.pod("ours", queue=queue)


async def test_an_invalid_queue_says_why_and_stops_no_other(team):
    bad = await team.queue("bad", max={"cpu": 1, "vcore": 2}, wait=False)
    good = await team.queue("good")

    async def cause():
        return condition(await team.get("QuotaQueue", bad), "Ready")

    ready = await team.cluster.until(cause, "a Ready condition")
    assert (ready["status"], "names cpu twice" in ready["message"]) == ("False", True)
    await team.pod("waits", queue=bad)
    await team.pod("goes", queue=good)
    await team.expect(released={"goes"}, gated={"waits"})


@pytest.mark.webhook
async def test_a_pod_for_a_missing_queue_gets_a_warning_and_goes_once_it_is_applied_or_corrected(team, kubectl):
    queue = await team.queue("training")
    typo = queue.replace("training", "trainig")
    created = await kubectl("create", "-f", "-", stdin=json.dumps(team.manifest("corrected", queue=typo)))
    assert f"Did you mean {queue}?" in created.stderr
    await team.pod("early", queue=f"{team.prefix}later")
    await team.expect(gated=2)
    await kubectl("annotate", "--overwrite", "-n", team.namespace, "pod", "corrected", f"{names.QUEUE}={queue}")
    await team.queue("later")
    await team.expect(released=2)


async def test_generated_names_dry_runs_and_copied_release_times(team):
    queue = await team.queue("q", max={"pods": 0})
    pod = team.manifest("", queue=queue, annotations={names.ADMITTED_AT: "2020-01-01T00:00:00Z"})
    pod["metadata"]["generateName"] = "p-"
    for dry_run in (True, False):
        stored = await team.cluster.create(pod, dry_run=dry_run)
        assert is_gated(stored)
        assert names.ADMITTED_AT not in stored["metadata"]["annotations"]
    await status_is(team, queue, waitingPods=1)


@pytest.mark.main
async def test_a_pod_with_another_gate_takes_no_quota_until_ours_is_the_last(team):
    queue = await team.queue("q", max={"pods": 1})
    stored = await team.pod("twice", queue=queue, spec=OTHER_GATE)
    assert stored["spec"]["schedulingGates"] == [*OTHER_GATE["schedulingGates"], {"name": names.GATE}]
    await team.pod("once", queue=queue)
    await team.expect(released={"once"}, gated={"twice"})
    await team.finish("once")
    await team.expect(gated={"twice"})
    await team.cluster.patch("Pod", "twice", {"spec": {"schedulingGates": [{"name": names.GATE}]}}, team.namespace)
    await team.expect(released={"twice"})


@pytest.mark.own_replicas
async def test_an_ignored_gate_is_left_on_the_released_pod(team, gatekeeper):
    await gatekeeper.restart("--ignore-gate", "example.com/other")
    await team.pod("p", queue=await team.queue("q"), spec=OTHER_GATE)
    await team.expect(released={"p"})
    assert (await team.get("Pod", "p"))["spec"]["schedulingGates"] == OTHER_GATE["schedulingGates"]


@pytest.mark.main
async def test_a_default_queue_charges_running_pods_and_closes_other_queues(team):
    home, other = await team.queue("home", max={"cpu": 2}), await team.queue("other")
    await team.pod("from-before", cpu=1)
    await team.default_queue(home)
    await status_is(team, home, admittedPods=1)
    for name in ("fits", "waits"):
        await team.pod(name, cpu=1)
    await team.pod("escapes", queue=other, cpu=1)
    await team.expect(released={"from-before", "fits"}, gated={"waits", "escapes"})
    await team.queue(other, namespaces=[f"{team.namespace[:3]}*"])
    await team.expect(gated={"waits"})


@pytest.mark.main
async def test_a_daemonsets_pods_are_neither_gated_nor_charged_to_the_default_queue(team):
    queue, node = await team.queue("q", max={"pods": 0}), await team.node()
    await team.default_queue(queue)
    await team.daemonset("agent", node=node)
    await team.pod("p")
    await team.expect(running=1, gated={"p"})
    await status_is(team, queue, admittedPods=0, waitingPods=1)


async def test_many_pods_created_at_once_fill_the_queue_exactly(team):
    queue = await team.queue("q", max={"memory": "1Gi"})
    await asyncio.gather(*(team.pod(f"p{n}", queue=queue, memory="0.1Gi") for n in range(40)))
    await team.expect(released=10, gated=30)
