"""Applications, gangs and their reservations, with the real Job and StatefulSet controllers."""

import json
import time
from datetime import datetime

import pytest

from e2e.harness.pods import condition
from gatekeeper import names
from gatekeeper.kube.errors import ApiError
from gatekeeper.sources.pods.pods import timestamp

TASK_GROUPS = "yunikorn.apache.org/task-groups"
INDEXED = {"completionMode": "Indexed"}
PARALLEL = {"podManagementPolicy": "Parallel"}


def member(application, *, size=None, reserve=None):
    """Annotations. Without `application`, a label or the owner has to name it."""
    values = {names.APPLICATION: application, names.GANG_SIZE: size, names.GANG_RESERVE: reserve}
    return {key: str(value) for key, value in values.items() if value is not None}


def by_index(**lists):
    return {names.INDEX_NODE_LABELS: json.dumps(lists)}


def pinned_to(rack):
    terms = [{"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


async def told(team, name, reason, text):
    """Wait until the object of that name has such an event."""

    async def found():
        events = await team.cluster.list("Event", team.namespace, fields=f"involvedObject.name={name}")
        seen = [(event["reason"], event["message"]) for event in events]
        assert any(each == reason and text in message for each, message in seen), seen
        return True

    await team.cluster.until(found, f"a {reason} event on {name} that says {text!r}")


async def cpus(team, queue, *, used, reserved):
    """Wait until the queue's status has these figures."""

    async def shown():
        status = await team.status(queue)
        assert [status[figure].get("cpu", "0") for figure in ("used", "reserved")] == [str(used), str(reserved)], status
        return True

    await team.cluster.until(shown, f"the status of {queue}")


# Applications


async def test_an_application_is_named_by_annotation_then_chosen_label_then_well_known_label(team):
    queue = await team.queue("dev", maxApplications=1)
    by_run = {names.APPLICATION_LABEL: "run"}
    await team.pod("first", queue=queue, annotations=member("a"))
    await team.pod("annotation", queue=queue, annotations=member("a") | by_run, labels={"run": "b"})
    await team.pod("chosen", queue=queue, annotations=by_run, labels={"run": "a", "ray.io/cluster": "b"})
    await team.pod("well-known", queue=queue, labels={"ray.io/cluster": "a"})
    await team.pod("other", queue=queue, annotations=by_run, labels={"run": "b", "ray.io/cluster": "a"})
    await team.expect(released={"first", "annotation", "chosen", "well-known"}, gated={"other"})


async def test_one_name_in_two_namespaces_is_two_gangs(team):
    queue, neighbour = await team.queue("dev"), await team.neighbour()
    await team.pod("ours", queue=queue, annotations=member("train", size=2))
    await neighbour.pod("theirs", queue=queue, annotations=member("train", size=2))
    await team.pod("ours-too", queue=queue, annotations=member("train", size=2))
    await team.expect(released={"ours", "ours-too"})
    await neighbour.expect(gated={"theirs"})


async def test_one_application_annotation_makes_a_gang_of_two_jobs(team):
    queue = await team.queue("dev", max={"cpu": 10})
    await team.job("servers", parallelism=1, queue=queue, cpu=4, annotations=member("train", size=4))
    await team.expect(released=0, gated=1)
    await team.job("workers", parallelism=3, queue=queue, cpu=2, annotations=member("train", size=4))
    await team.expect(released=4)


# gang-size


@pytest.mark.parametrize("size", [9, 40])
async def test_members_that_each_have_their_own_node_affinity_are_released_together(team, size):
    queue = await team.queue("dev", max={"cpu": size})
    gang = {"queue": queue, "cpu": 1, "annotations": member("train", size=size)}
    for index in range(size - 1):
        await team.pod(f"p{index}", spec=pinned_to(f"r{index}"), **gang)
    await team.expect(released=0, gated=size - 1)
    await team.pod("last", spec=pinned_to("last"), **gang)
    await team.expect(released=size)


@pytest.mark.main
async def test_no_pod_of_a_job_that_fits_only_in_part_is_shown_to_an_autoscaler(team):
    queue = await team.queue("dev", max={"cpu": 10})
    await team.pod("running", queue=queue, cpu=5)
    await team.job("train", parallelism=3, queue=queue, cpu=2, annotations=member(None, size=3))
    gated = (await team.expect(released={"running"}, gated=3))["gated"]
    await told(team, min(gated), "QuotaExceeded", "gang of 3: wanted 6, free 5, max 10")
    pods = await team.pods("app=train")
    assert {condition(pod, "PodScheduled")["reason"] for pod in pods.values()} == {"SchedulingGated"}

    await team.finish("running")
    await team.expect(released=gated, gated=0)


async def test_a_gang_within_quota_is_released_although_the_nodes_cannot_hold_it(team):
    queue, node = await team.queue("dev", max={"cpu": 16}), await team.node(cpu=4)
    await team.job("train", parallelism=4, queue=queue, cpu=4, node=node, annotations=member(None, size=4))
    await team.expect(released=4, running=1)

    async def three_ask_for_a_node():
        reasons = [condition(pod, "PodScheduled").get("reason") for pod in (await team.pods()).values()]
        return reasons.count("Unschedulable") == 3

    await team.cluster.until(three_ask_for_a_node, "three pods to be Unschedulable")


async def test_the_short_last_wave_of_a_job_runs(team):
    queue = await team.queue("dev", max={"cpu": 3})
    await team.job("waves", parallelism=3, completions=5, queue=queue, cpu=1, annotations=member(None, size=3))
    first = (await team.expect(released=3))["released"]
    # With the queue on hold the first wave ends whole, so the last has to form a gang of its own.
    await team.queue(queue, max={"cpu": 3}, mode="Hold")
    await team.finish(*first)
    await team.expect(released=0, gated=2)
    await team.queue(queue, max={"cpu": 3})
    await team.expect(released=2, gated=0)


async def test_an_index_that_has_used_up_its_retries_is_not_waited_for(team):
    queue, job = await team.queue("dev", mode="Hold"), {**INDEXED, "backoffLimitPerIndex": 0}
    await team.job("train", parallelism=3, job=job, queue=queue, annotations=member(None, size=3))
    failed, *others = (await team.expect(gated=3))["gated"]
    await team.finish(failed, succeeded=False)
    await team.queue(queue, mode="Enforce")
    await team.expect(released=others, gated=0)


async def test_where_members_disagree_the_largest_size_counts_and_the_event_says_so(team):
    queue = await team.queue("dev")
    await team.pod("says-3", queue=queue, annotations=member("train", size=3))
    await team.pod("says-2", queue=queue, annotations=member("train", size=2))
    await told(team, "says-2", "GangIncomplete", "disagree about gang-size, from 2 to 3, and the largest counts")
    await team.expect(released=0)

    await team.cluster.patch("Pod", "says-3", {"metadata": {"annotations": {names.GANG_SIZE: "2"}}}, team.namespace)
    await team.expect(released=2)


async def test_a_launcher_that_waits_for_its_workers_is_told_that_four_of_five_exist(team):
    queue = await team.queue("dev", max={"cpu": 5})
    for index in range(4):
        await team.pod(f"worker-{index}", queue=queue, cpu=1, annotations=member("mpi", size=5))
    await told(team, "worker-0", "GangIncomplete", "Only 4 of 5 members")
    await told(team, "worker-0", "GangIncomplete", "use gang-reserve instead")
    await team.expect(released=0)


# gang-reserve


@pytest.mark.main
async def test_a_reserve_keeps_room_for_a_launcher_that_comes_after_its_workers(team):
    queue = await team.queue("dev", max={"cpu": 5})
    for index in range(4):
        await team.pod(f"worker-{index}", queue=queue, cpu=1, annotations=member("mpi", reserve="cpu=5"))
    await team.pod("rival", queue=queue, cpu=1)
    await team.expect(released=4, gated={"rival"})
    await team.pod("launcher", queue=queue, cpu=1, annotations=member("mpi", reserve="cpu=5"))
    await team.expect(released=5, gated={"rival"})


async def test_with_room_for_a_driver_and_one_executor_one_of_five_is_released(team):
    queue, spark = await team.queue("dev", max={"cpu": 2}), {"spark-app-selector": "etl"}
    await team.pod("driver", queue=queue, cpu=1, labels=spark, annotations=member(None, reserve="cpu=2"))
    await team.expect(released={"driver"})
    for index in range(5):
        await team.pod(f"executor-{index}", queue=queue, cpu=1, labels=spark)
    await team.expect(released={"driver", "executor-0"}, gated=4)


async def test_of_ten_drivers_that_each_reserve_half_the_queue_two_run_and_get_their_executors(team):
    queue = await team.queue("dev", max={"cpu": 10})
    for index in range(10):
        await team.pod(f"driver-{index}", queue=queue, cpu=1, annotations=member(f"app-{index}", reserve="cpu=5"))
    await team.expect(released={"driver-0", "driver-1"}, gated=8)
    await cpus(team, queue, used=2, reserved=8)
    for index in range(8):
        await team.pod(f"executor-{index}", queue=queue, cpu=1, annotations=member(f"app-{index % 2}"))
    await team.expect(released=10, gated={f"driver-{index}" for index in range(2, 10)})
    await cpus(team, queue, used=10, reserved=0)


@pytest.mark.slow
async def test_executors_that_do_not_fit_cost_one_event_each_and_no_other_write(team):
    queue, spark = await team.queue("dev", max={"cpu": 31}), {"spark-app-selector": "etl"}
    await team.pod("driver", queue=queue, cpu=1, labels=spark, annotations=member(None, reserve="cpu=3"))
    created = [await team.pod(f"e{index}", queue=queue, cpu=1, labels=spark) for index in range(100)]
    await team.expect(released=31, gated={f"e{index}" for index in range(30, 100)})

    async def writes():
        events = await team.cluster.list("Event", team.namespace, fields="reason=QuotaExceeded")
        return {event["involvedObject"]["name"]: event["count"] for event in events}

    async def all_told():
        return len(await writes()) == 70

    await team.cluster.until(all_told, "an event on each waiting pod", 60)
    await team.finish("e0")
    # Longer than the pause after which a changed cause would be reported again.
    await team.expect(released=31, gated=69, settle=3)
    assert set((await writes()).values()) == {1}
    stored = await team.pods()
    assert [stored[pod["metadata"]["name"]]["metadata"] for pod in created[31:]] == [
        p["metadata"] for p in created[31:]
    ]


async def test_leaders_of_one_statefulset_are_admitted_as_whole_groups(team):
    queue, group = await team.queue("dev", max={"nvidia.com/gpu": 4}), "apps.kubernetes.io/pod-index"
    annotations = {names.APPLICATION_LABEL: group, names.GANG_RESERVE: "nvidia.com/gpu=2"}
    await team.statefulset("leader", replicas=4, statefulset=PARALLEL, queue=queue, gpu=1, annotations=annotations)
    leaders = (await team.expect(released=2, gated=2))["released"]
    for index in range(4):
        await team.pod(f"worker-{index}", queue=queue, gpu=1, annotations=annotations, labels={group: str(index)})
    await team.expect(released=leaders | {name.replace("leader", "worker") for name in leaders}, gated=4)


async def test_task_groups_reserve_for_all_their_members_and_for_a_pod_that_is_in_none(team):
    queue, label = await team.queue("dev", max={"cpu": 5}), {"applicationId": "etl"}
    groups = json.dumps([{"name": "workers", "minMember": 2, "minResource": {"cpu": "2"}}])
    await team.pod("running", queue=queue, cpu=1)
    await team.pod("driver", queue=queue, cpu=1, labels=label, annotations={TASK_GROUPS: groups})
    await team.expect(released={"running"}, gated={"driver"})

    await team.finish("running")
    await cpus(team, queue, used=1, reserved=4)
    await team.pod("rival", queue=queue, cpu=1)
    worker = {"yunikorn.apache.org/task-group-name": "workers"}
    for name in ("w1", "w2"):
        await team.pod(name, queue=queue, cpu=2, labels=label, annotations=worker)
    await team.expect(released={"driver", "w1", "w2"}, gated={"rival"})


async def test_the_unused_part_of_a_reservation_lapses_after_the_gang_timeout(team):
    queue = await team.queue("dev", max={"cpu": 5}, gangTimeout="3s")
    await team.pod("driver", queue=queue, cpu=1, annotations=member("etl", reserve="cpu=5"))
    await team.pod("rival", queue=queue, cpu=4)
    await team.expect(released={"driver", "rival"})
    pods = await team.pods()
    first, second = (datetime.fromisoformat(pods[p]["metadata"]["annotations"][names.ADMITTED_AT]) for p in pods)
    # The stamps have whole seconds, and the first is taken a moment after the admission.
    assert (second - first).total_seconds() >= 2

    await team.pod("executor", queue=queue, cpu=1, annotations=member("etl"))
    await team.expect(released={"driver", "rival"}, gated={"executor"})


# Lost members and restarts


async def test_the_replacement_of_a_failed_member_goes_before_an_older_pod(team):
    queue = await team.queue("dev", max={"cpu": 3})
    await team.job("train", parallelism=3, job=INDEXED, queue=queue, cpu=1, annotations=member(None, size=3))
    lost = min((await team.expect(released=3))["released"])
    await team.pod("rival", queue=queue, cpu=1)
    await team.finish(lost, succeeded=False)
    # The Job controller backs off for some seconds, in which only the reservation keeps the rival out.
    await team.expect(released=3, gated={"rival"})


async def test_the_replacement_of_a_deleted_member_goes_before_an_older_pod(team):
    await team.somewhere_to_run()
    queue, gang = await team.queue("dev", max={"pods": 3}), member(None, size=3)
    await team.statefulset("db", replicas=3, statefulset=PARALLEL, queue=queue, annotations=gang)
    await team.expect(running=3)
    await team.pod("rival", queue=queue)
    await team.delete("db-1")
    await team.expect(running={"db-0", "db-1", "db-2"}, gated={"rival"})


@pytest.mark.parametrize("how", ["by force", "by eviction", "with its collection", "before it has a node"])
async def test_a_member_that_is_removed_is_not_taken_to_have_succeeded(team, how):
    await team.somewhere_to_run()
    queue, gang = await team.queue("dev", max={"cpu": 2}), member("train", size=2)
    placed = how != "before it has a node"
    await team.pod("stays", queue=queue, cpu=1, annotations=gang)
    spec = {} if placed else {"schedulerName": "none"}
    await team.pod("goes", queue=queue, cpu=1, annotations=gang, labels={"goes": "yes"}, spec=spec)
    await team.expect(released=2, running=1 + placed, settle=0)
    if how == "by eviction":
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "goes"}}
        eviction["deleteOptions"] = {"gracePeriodSeconds": 0}
        path = await team.cluster.path("Pod", "goes", team.namespace)
        await team.cluster.client.request("POST", f"{path}/eviction", eviction)
    elif how == "with its collection":
        await team.cluster.delete_all("Pod", team.namespace, "goes", grace=0)
    else:
        await team.delete("goes", grace=0 if placed else None)
    await cpus(team, queue, used=1, reserved=1)


async def test_a_member_that_succeeded_frees_its_share(team):
    queue = await team.queue("dev", max={"cpu": 3})
    await team.job("train", parallelism=3, queue=queue, cpu=1, annotations=member(None, size=3))
    done, *others = (await team.expect(released=3))["released"]
    await team.pod("rival", queue=queue, cpu=1)
    await team.finish(done)
    await team.expect(released={*others, "rival"})


async def test_a_gang_that_has_lost_every_member_keeps_nothing_and_queues_afresh(team):
    queue = await team.queue("dev", max={"cpu": 2})
    gang = {"queue": queue, "cpu": 1, "annotations": member("train", size=2)}
    for name in ("m1", "m2"):
        await team.pod(name, **gang)
    await team.expect(released=2)
    await team.pod("rival", queue=queue, cpu=1)
    await team.finish("m1", "m2", succeeded=False)
    for name in ("r1", "r2"):
        await team.pod(name, **gang)
    await team.expect(released={"rival"}, gated={"r1", "r2"})


async def test_a_restart_does_not_give_a_gang_back_the_quota_that_others_took_after_its_lapse(team, gatekeeper):
    queue = await team.queue("dev", max={"cpu": 4}, gangTimeout="1s")
    gang = {"queue": queue, "cpu": 1, "annotations": member("train", size=4)}
    for index in range(4):
        await team.pod(f"m{index}", **gang)
    await team.expect(released=4)
    await team.finish("m1", "m2", "m3", succeeded=False)
    await team.pod("rival", queue=queue, cpu=3)
    await team.expect(released={"m0", "rival"})
    for name in ("r1", "r2", "r3"):
        await team.pod(name, **gang)
    # By the stamps alone, the new leader now takes the gang's reservation to be still in force.
    await team.queue(queue, max={"cpu": 4}, gangTimeout="1h")

    await gatekeeper.restart()
    await team.pod("probe", queue=queue)
    await team.expect(released={"m0", "rival", "probe"}, gated={"r1", "r2", "r3"})
    await team.finish("rival")
    await team.expect(released={"m0", "r1", "r2", "r3", "probe"})


async def test_a_new_leader_finishes_a_half_released_gang_before_an_older_pod(team, gatekeeper):
    queue = await team.queue("dev", max={"cpu": 4}, mode="Hold")
    await team.pod("older", queue=queue, cpu=2)
    await team.job("train", parallelism=4, queue=queue, cpu=1, annotations=member(None, size=4))
    gang = (await team.expect(gated=4, selector="app=train"))["gated"]

    # What a leader leaves behind if it dies after two of its four writes.
    await gatekeeper.stop()
    await team.queue(queue, max={"cpu": 4}, wait=False)
    release = {
        "metadata": {"annotations": {names.ADMITTED_AT: timestamp(time.time())}},
        "spec": {"schedulingGates": []},
    }
    for name in sorted(gang)[:2]:
        await team.cluster.patch("Pod", name, release, team.namespace)

    await gatekeeper.restart()
    await team.expect(released=gang, gated={"older"})


async def test_a_new_leader_rebuilds_the_reservation_for_members_that_do_not_exist_yet(team, gatekeeper):
    queue = await team.queue("dev", max={"cpu": 5})
    await team.pod("driver", queue=queue, cpu=1, annotations=member("etl", reserve="cpu=5"))
    await team.pod("rival", queue=queue, cpu=1)
    await team.expect(released={"driver"}, gated={"rival"})
    await gatekeeper.restart()
    await team.pod("executor", queue=queue, cpu=4, annotations=member("etl"))
    await team.expect(released={"driver", "executor"}, gated={"rival"})


# index-node-labels


async def test_each_pod_of_an_indexed_job_runs_on_the_node_of_its_index(team):
    nodes = [await team.node(f"n{index}", labels={"rack": f"r{index}"}) for index in range(3)]
    annotations = member(None, size=3) | by_index(rack=["r2", "r0", "r1"])
    await team.job("train", parallelism=3, job=INDEXED, queue=await team.queue("dev"), cpu=1, annotations=annotations)
    await team.expect(running=3)
    assert [pod["spec"]["nodeName"] for pod in (await team.pods()).values()] == [nodes[2], nodes[0], nodes[1]]


@pytest.mark.main
async def test_each_pod_of_a_statefulset_gets_its_labels_beside_its_own_selector(team):
    queue, own = await team.queue("dev"), {"nodeSelector": {"disk": "ssd"}}
    annotations = by_index(rack=["r1", "r2"], row=["a", "b"])
    await team.statefulset("db", replicas=2, statefulset=PARALLEL, queue=queue, spec=own, annotations=annotations)
    await team.expect(released=2)
    assert {name: pod["spec"]["nodeSelector"] for name, pod in (await team.pods()).items()} == {
        "db-0": {"disk": "ssd", "rack": "r1", "row": "a"},
        "db-1": {"disk": "ssd", "rack": "r2", "row": "b"},
    }


@pytest.mark.webhook
async def test_an_index_past_the_list_is_refused_and_the_job_says_why(team):
    queue = await team.queue("dev")
    await team.job("train", parallelism=3, job=INDEXED, queue=queue, annotations=by_index(rack=["r0", "r1"]))
    await told(team, "train", "FailedCreate", "this pod has index 2, but rack lists only 2 values")
    await team.expect(released=2, gated=0)


@pytest.mark.webhook
async def test_a_clash_with_the_pods_own_selector_is_refused_and_the_statefulset_says_why(team):
    queue, own = await team.queue("dev"), {"nodeSelector": {"rack": "r0"}}
    annotations = by_index(rack=["r0", "r1"])
    await team.statefulset("db", replicas=2, statefulset=PARALLEL, queue=queue, spec=own, annotations=annotations)
    await told(team, "db", "FailedCreate", "it gives this pod rack=r1, but its own nodeSelector has")
    await team.expect(released={"db-0"}, gated=0)


# Bad input

MALFORMED = [
    *(({names.GANG_SIZE: size}, 'positive whole number such as "9"') for size in ("0", "-3", "2.5", "nine", "")),
    *(({names.GANG_RESERVE: text}, "cpu=5,memory=20Gi") for text in ("5", "cpu:5", "memory=20GB", "cpu=-1", "cpu=0")),
    ({names.GANG_RESERVE: "gpu=1"}, "nvidia.com/gpu"),
    ({names.GANG_SIZE: "2", names.GANG_RESERVE: "cpu=2"}, "use gang-size if all members are created together"),
    ({names.APPLICATION: " "}, "a name of 1 to"),
    ({names.APPLICATION_LABEL: "not a key"}, "label"),
    ({TASK_GROUPS: '[{"name": "workers"}]'}, '"minMember": 4'),
    ({names.INDEX_NODE_LABELS: '{"rack": [1, 2]}'}, '{"my-key": ["1", "2", "3"]}'),
    (by_index(rack=["r0"]), "completionMode: Indexed"),
]


@pytest.mark.webhook
async def test_a_malformed_annotation_is_refused_at_creation_with_its_name_and_right_form(team):
    queue = await team.queue("dev")
    for annotations, form in MALFORMED:
        with pytest.raises(ApiError, match="denied the request") as refusal:
            await team.pod("bad", queue=queue, annotations=annotations)
        assert all(text in str(refusal.value) for text in (*annotations, form)), refusal.value


async def test_a_gated_pod_whose_annotation_is_edited_into_nonsense_waits_and_says_why(team):
    await team.pod("alone", queue=await team.queue("dev"), annotations=member("train", size=2))
    await team.cluster.patch("Pod", "alone", {"metadata": {"annotations": {names.GANG_SIZE: "one"}}}, team.namespace)
    await told(team, "alone", "GangIncomplete", "'one' is not a positive whole number")
    await team.expect(gated={"alone"})


@pytest.mark.webhook
async def test_a_reserve_that_omits_a_limited_resource_is_accepted_with_a_warning(team, kubectl):
    await team.queue("ml", max={"memory": "10Gi"})
    queue = await team.queue("ml.dev", max={"cpu": 10})

    async def warnings(name, reserve):
        pod = team.manifest(name, queue=queue, annotations=member(name, reserve=reserve))
        return (await kubectl("create", "-f", "-", stdin=json.dumps(pod))).stderr

    assert f"omits memory, which queue {queue} limits" in await warnings("part", "cpu=2")
    assert await warnings("whole", "cpu=2,memory=1Gi") == ""
    await team.expect(released={"part", "whole"})
