"""Why a pod waits: in its events, and from the command line."""

import asyncio
import json

from gatekeeper import names


async def full_queue(team):
    parent = await team.queue("ml", max={"cpu": 10})
    queue = await team.queue("ml.dev")
    await team.pod(
        "driver", queue=queue, cpu=1, annotations={names.APPLICATION: "etl\x1b[31m", names.GANG_RESERVE: "cpu=6"}
    )
    for name in ("p1", "p2", "p3"):
        await team.pod(name, queue=queue, cpu=3)
    await team.expect(released={"driver", "p1"}, gated={"p2", "p3"})
    return parent, queue


async def tenant(team, role):
    binding = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": role}}
    binding["roleRef"] = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role}
    await team.apply(
        binding | {"subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": team.namespace}]}
    )
    return await team.cluster.kubeconfig_for(team.namespace, "default")


async def test_a_waiting_pod_has_one_event_and_a_pod_released_at_once_has_none(team, kubectl):
    parent, queue = await full_queue(team)
    await team.events("p3", "QuotaExceeded")
    described = await kubectl("describe", "pod", "-n", team.namespace, "p3")
    assert f"Queue {parent} is short of cpu for this pod: wanted 3, free 1, max 10" in described.stdout
    await team.pod("tiny", queue=queue, cpu="1m")
    await asyncio.sleep(3)
    ours = [
        e for e in await team.cluster.list("Event", team.namespace) if e["source"].get("component") == names.PRODUCT
    ]
    assert sorted((event["involvedObject"]["name"], event["count"]) for event in ours) == [("p2", 1), ("p3", 1)]


async def test_kubectl_describes_why_a_job_and_a_deployment_wait(team, kubectl):
    queue = await team.queue("q", max={"cpu": 1})
    await team.job("train", parallelism=3, queue=queue, cpu=1)
    await team.expect(released=1, gated=2)
    await team.deployment("web", replicas=2, queue=queue, cpu=1)

    async def told():
        events = await team.cluster.list("Event", team.namespace, fields=f"source={names.PRODUCT}")
        kinds = sorted(event["involvedObject"]["kind"] for event in events)
        assert kinds == ["Deployment", "Job", "Pod", "Pod", "Pod", "Pod"]
        return True

    await team.cluster.until(told, "an event on each waiting pod and each owner")
    for workload in ("job/train", "deploy/web"):
        described = (await kubectl("describe", "-n", team.namespace, workload)).stdout
        assert described.count(f"waits. Queue {queue} is short of cpu for this pod: wanted 1, free 0") == 1


async def test_a_rollouts_surge_pod_is_told_the_way_out(team):
    await team.somewhere_to_run()
    queue = await team.queue("q", max={"pods": 1})
    await team.deployment("web", queue=queue, cpu="10m")
    await team.expect(running=1)
    await team.deployment("web", queue=queue, cpu="20m")
    (surge,) = (await team.expect(running=1, gated=1))["gated"]
    (event,) = await team.events(surge, "QuotaExceeded")
    assert "rollout of Deployment web" in event["message"]
    assert "maxUnavailable: 1" in event["message"]
    await team.deployment(
        "web", queue=queue, cpu="20m", deployment={"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}
    )
    await team.expect(running={surge}, gated=0, timeout=90)


async def test_why_gives_the_level_the_numbers_the_place_and_the_holders(team, cli):
    parent, queue = await full_queue(team)
    answer = json.loads((await cli("why", "p3", "-n", team.namespace, "-o", "json")).stdout)
    assert (answer["reason"], answer["queue"], answer["place"], answer["waitingPods"]) == (
        "QuotaExceeded",
        f"root.{queue}",
        2,
        2,
    )
    amounts = {"wanted": "3", "free": "1", "max": "10"}
    assert answer["limit"] == {"queue": f"root.{parent}", "resource": "cpu", "flavor": None, **amounts}
    assert [(holder["pods"], holder["amount"]) for holder in answer["holders"]] == [(1, "6"), (1, "3")]
    text = (await cli("why", "pod/p3", "-n", team.namespace)).stdout
    assert "2 of 2" in text
    assert "\x1b" not in text
    assert "was released at" in (await cli("why", "p1", "-n", team.namespace)).stdout
    missing = await cli("why", "nope", "-n", team.namespace, check=False)
    assert (missing.returncode, missing.stderr.count("\n"), "no pod nope" in missing.stderr) == (1, 1, True)


async def test_why_falls_back_to_events_for_a_user_of_one_namespace(team, cli):
    await full_queue(team)
    kubeconfig = await tenant(team, "view")
    await team.events("p2", "QuotaExceeded")
    answer = json.loads((await cli("why", "p2", "-n", team.namespace, "-o", "json", kubeconfig=kubeconfig)).stdout)
    assert (answer["source"], answer["reason"], "wanted 3" in answer["message"]) == ("events", "QuotaExceeded", True)
    refused = await cli("queues", kubeconfig=kubeconfig, check=False)
    assert (refused.returncode, refused.stderr.count("\n"), "cannot list" in refused.stderr) == (1, 1, True)


async def test_queues_and_why_work_while_the_controller_is_down(team, gatekeeper, cli):
    parent, _ = await full_queue(team)
    await gatekeeper.stop()
    shown = {queue["name"]: queue for queue in json.loads((await cli("queues", "-o", "json")).stdout)["queues"]}
    figures = shown[f"root.{parent}"]
    assert (figures["used"]["cpu"], figures["reserved"]["cpu"], figures["waitingPods"]) == ("4", "5", 2)
    assert "████▒▒▒▒" in (await cli("queues", env={"LC_ALL": "C.UTF-8"})).stdout
    await team.finish("p1")
    assert "check that the controller runs" in (await cli("why", "p2", "-n", team.namespace)).stdout


async def test_release_is_the_way_out_for_an_administrator_alone(team, cli):
    await full_queue(team)
    denied = await cli("release", "p2", "-n", team.namespace, kubeconfig=await tenant(team, "edit"), check=False)
    assert (denied.returncode, "verb release" in denied.stderr) == (1, True)
    await cli("release", "p2", "-n", team.namespace)
    await team.expect(gated={"p3"})
    unasked = await cli("release", "--all", "-n", team.namespace, check=False)
    assert (unasked.returncode, "--yes" in unasked.stderr) == (1, True)
    await team.expect(gated={"p3"})
    assert (await cli("release", "--all", "--yes", "-n", team.namespace)).stdout == f"{team.namespace}/p3 released\n"
    await team.expect(gated=0)
