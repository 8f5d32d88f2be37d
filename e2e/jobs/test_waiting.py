"""Jobs that wait suspended, on the real Job controller."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from e2e.harness.jobs import job_event, marker, run_to_its_end, until_held
from e2e.harness.pods import template
from e2e.harness.timings import shortened
from gatekeeper import names
from gatekeeper.kube.client import MERGE
from gatekeeper.kube.errors import ApiError
from gatekeeper.sandbox.cluster import Cluster

DEADLINE = {"activeDeadlineSeconds": 600, "backoffLimit": 0}
GANG = {names.GANG: "auto"}


async def full_queue(team, cpu=1, **spec):
    """A queue that the pod `first` fills."""
    await team.somewhere_to_run()
    queue = await team.queue("q", max={"cpu": cpu}, **spec)
    await team.pod("first", queue=queue, cpu=cpu)
    await team.expect(released={"first"}, settle=0)
    return queue


async def set_flag(team, name, suspend):
    await team.cluster.patch("Job", name, {"spec": {"suspend": suspend}}, team.namespace)


@pytest.mark.main
async def test_a_job_waits_past_its_deadline_and_then_runs_ahead_of_a_later_pod(team):
    queue = await full_queue(team)
    await team.job("work", queue=queue, cpu=1, job=DEADLINE | {"activeDeadlineSeconds": 6})
    await until_held(team, "work")
    await team.pod("later", queue=queue, cpu=1)
    event = await job_event(team, "work", "QuotaExceeded")
    assert "short of cpu for this Job: wanted 1, free 0, max 1" in event["message"]
    await asyncio.sleep(5)
    await team.finish("first")
    await run_to_its_end(team, "work", 1)
    await team.expect(released={"later"})


async def test_only_a_job_with_a_deadline_is_suspended_under_auto_and_none_under_gate(team):
    queue, gate = await full_queue(team), await team.queue("gate", max={"cpu": 0}, waitingJobs="Gate")
    await team.job("plain", queue=queue, cpu=1)
    await team.job("gated", queue=gate, cpu=1, job=DEADLINE)
    await team.job("fits", queue=queue, job=DEADLINE)
    await team.job("timed", queue=queue, cpu=1, job=DEADLINE)
    await until_held(team, "timed")
    assert [(await team.get("Job", name))["metadata"]["generation"] for name in ("plain", "gated", "fits")] == [1, 1, 1]


@pytest.mark.main
@pytest.mark.parametrize("notes", [GANG, {names.GANG_SIZE: "4"}, {}], ids=["gang", "declared gang", "no gang"])
async def test_under_suspend_only_the_job_that_has_room_has_pods(team, notes):
    queue, jobs = await full_queue(team, cpu=4, waitingJobs="Suspend"), [f"job{index}" for index in range(4)]
    for name in jobs:
        await team.job(name, queue=queue, parallelism=4, cpu=1, annotations=notes)
        await until_held(team, name)
    await team.finish("first")
    await team.expect(released=4, gated=0, selector="app")
    for name in jobs:
        await run_to_its_end(team, name, 4)


@pytest.mark.webhook
async def test_the_webhook_suspends_a_new_job_unless_another_has_a_say(team):
    queue = await full_queue(team, waitingJobs="Suspend")
    observing = await team.queue("observing", waitingJobs="Suspend", mode="Observe")

    async def is_suspended(metadata=None, spec=None, queue=queue):
        metadata = {"name": "work", "namespace": team.namespace, **(metadata or {})}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata}
        made = await team.cluster.create(
            job | {"spec": {"template": template(queue=queue), **(spec or {})}}, dry_run=True
        )
        return marker(made) == "true"

    await team.cluster.until(is_suspended, "the webhook to know the queue")
    assert await is_suspended({"labels": {names.QUEUE: queue}}, queue=None)
    assert not await is_suspended(queue=observing)
    assert not await is_suspended(spec={"suspend": True})
    assert not await is_suspended({"labels": {"kueue.x-k8s.io/queue-name": "theirs"}})
    for key, value in ("argocd.argoproj.io/hook", "PreSync"), ("argocd.argoproj.io/sync-wave", "1"):
        assert not await is_suspended({"annotations": {key: value}})
    assert not await is_suspended({"annotations": {names.SUSPENDED: "never"}})


async def test_a_job_that_its_user_suspended_stays_so_and_why_says_that(team, cli):
    queue = await team.queue("q", max={"cpu": 1}, waitingJobs="Suspend")
    await team.job("paused", queue=queue, cpu=1, job={"suspend": True})
    await team.pod("other", queue=queue, cpu=1)
    await team.expect(released={"other"}, gated=0)
    assert (await team.get("Job", "paused"))["spec"]["suspend"]
    assert "suspended by its user" in (await cli("why", "job/paused", "-n", team.namespace)).stdout


async def test_why_gives_the_cause_of_a_job_that_has_failed(team, cli):
    await team.somewhere_to_run()
    await team.job("work", queue=await team.queue("q"), job={"backoffLimit": 0})
    await team.finish(*(await team.expect(running=1))["running"], succeeded=False)

    async def says_so():
        return "It has failed: BackoffLimitExceeded" in (await cli("why", "job/work", "-n", team.namespace)).stdout

    await team.cluster.until(says_so, "why to give the cause")


async def test_every_answer_counts_and_explains_a_waiting_job(team, cli, gatekeeper, kubectl, tmp_path):
    queue = await full_queue(team, cpu=2, waitingJobs="Suspend")
    await team.job("work", queue=queue, parallelism=2, cpu=1, annotations=GANG)
    await until_held(team, "work")

    async def ask(*arguments):
        return json.loads((await cli(*arguments, "-o", "json")).stdout)

    why = await ask("why", "job/work", "-n", team.namespace)
    assert (why["suspended"], why["reason"], why["place"], why["limit"]["wanted"]) == (True, "QuotaExceeded", 1, "2")
    for scope in (["-A"], ["-n", team.namespace]):
        (entry,) = (await ask("pods", queue, *scope))["waiting"]
        assert (entry["name"], entry["suspended"], entry["pods"], entry["size"]["cpu"]) == ("Job/work", True, 0, "2")
    (row,) = (await ask("queues", queue))["queues"]
    assert (row["waitingPods"], row["waitingJobs"]) == (0, 1)

    async def reported():
        labels = {"queue": f"root.{queue}", "reason": "QuotaExceeded"}
        count = await gatekeeper.metric("quota_gatekeeper_waiting_jobs", **labels) if gatekeeper.replicas else 1
        return (count, (await team.status(queue)).get("waitingJobs")) == (1, 1)

    await team.cluster.until(reported, "the metric and the status")
    dump = tmp_path / "dump.yaml"
    dump.write_text((await kubectl("get", "quotaqueues,pods,jobs", "-n", team.namespace, "-o", "yaml")).stdout)
    assert [(job["name"], job["reason"]) for job in (await ask("simulate", dump))["suspendedJobs"]] == [
        ("work", "QuotaExceeded")
    ]


async def apply_job(team, kubectl, queue, parallelism, *flags):
    # The API server fills in a default in the usual volume, on which kubectl's two ways of applying would conflict.
    volumes = {"volumes": [{"name": "pod", "emptyDir": {}}]}
    pod = template(queue=queue, cpu=1, labels={"app": "scaled"}, annotations=GANG, spec=volumes)
    spec = {"parallelism": parallelism, "template": pod}
    manifest = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "scaled"}, "spec": spec}
    await kubectl("apply", "-n", team.namespace, *flags, "-f", "-", stdin=json.dumps(manifest))


@pytest.mark.webhook
async def test_a_change_to_server_side_apply_resumes_a_job_which_then_waits_at_the_gate(team, kubectl):
    """kubectl takes over the fields that its first apply owned, with the flag's default, and drops the flag."""
    queue = await full_queue(team, waitingJobs="Suspend")
    await apply_job(team, kubectl, queue, 1)
    await until_held(team, "scaled")
    await apply_job(team, kubectl, queue, 1, "--server-side")
    await team.expect(released=0, gated=1, selector="app=scaled")
    await team.finish("first")
    await team.expect(released=1, selector="app=scaled", settle=0)


@pytest.mark.parametrize("flags", [[], ["--server-side"]], ids=["client-side", "server-side"])
async def test_a_held_job_can_be_scaled_applied_again_kept_suspended_or_deleted(team, kubectl, flags):
    queue = await full_queue(team, cpu=3, waitingJobs="Suspend")
    for name in ("deleted", "kept"):
        await team.job(name, queue=queue, cpu=3)
        await until_held(team, name)
    for parallelism in 1, 1, 3:
        await apply_job(team, kubectl, queue, parallelism, *flags)
        await until_held(team, "scaled")
    await team.cluster.delete("Job", "deleted", team.namespace)
    await kubectl("annotate", "-n", team.namespace, "job/kept", f"{names.SUSPENDED}-")
    await team.finish("first")
    await team.expect(released=3, gated=0, selector="app=scaled")
    assert (await team.get("Job", "kept"))["spec"]["suspend"]


async def test_a_job_that_is_resumed_by_hand_waits_at_the_gate_and_may_then_be_suspended_by_hand(team):
    queue = await full_queue(team, waitingJobs="Suspend")
    await team.job("work", queue=queue, cpu=1)
    await until_held(team, "work")
    await set_flag(team, "work", False)
    await team.expect(gated=1, selector="app=work", settle=1.5)
    assert marker(await team.get("Job", "work")) == "resumed-by-hand"
    await set_flag(team, "work", True)
    await team.finish("first")
    await team.expect(released=0, gated=0, settle=1.5)


async def test_a_held_job_that_opts_out_is_resumed_and_keeps_its_annotation(team):
    await team.job("work", queue=await full_queue(team, waitingJobs="Suspend"), cpu=1)
    await until_held(team, "work")
    await team.cluster.patch("Job", "work", {"metadata": {"annotations": {names.SUSPENDED: "never"}}}, team.namespace)
    await team.expect(gated=1, selector="app=work", settle=0)
    assert marker(await team.get("Job", "work")) == "never"


async def test_a_tool_that_keeps_resuming_a_job_is_not_fought(team, gatekeeper, sandbox):
    await gatekeeper.restart(prelude=shortened(by_hand_patience=(0.5, 0.25)))
    await team.job("work", queue=await full_queue(team), cpu=1, job=DEADLINE)
    for _ in range(2):
        await until_held(team, "work")
        await set_flag(team, "work", False)
    await job_event(team, "work", "LeftAlone")
    await gatekeeper.restart(prelude=shortened(by_hand_patience=(0.5, 0.25)))
    await team.expect(gated=1, selector="app=work", settle=3)
    assert marker(await team.get("Job", "work")) == "never"


async def test_pods_that_are_larger_than_their_template_gain_nothing_and_cause_no_loop(team):
    await team.somewhere_to_run()
    queue = await team.queue("q", max={"cpu": 3}, waitingJobs="Suspend")
    await team.pod("first", queue=queue, cpu=2)
    limits = [{"type": "Container", "defaultRequest": {"cpu": "2"}}]
    await team.apply(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "big"}, "spec": {"limits": limits}}
    )

    async def applies():
        return (await team.cluster.create(team.manifest("probe"), dry_run=True))["spec"]["containers"][0]["resources"]

    await team.cluster.until(applies, "the LimitRange")
    await team.job("work", queue=queue, job=DEADLINE)
    assert "wanted 2, free 1" in (await job_event(team, "work", "QuotaExceeded"))["message"]
    generation = (await until_held(team, "work"))["metadata"]["generation"]
    await team.expect(released={"first"}, gated=0, settle=3)
    assert (await team.get("Job", "work"))["metadata"]["generation"] == generation
    await team.finish("first")
    await run_to_its_end(team, "work", 1)


async def test_the_reservation_of_a_job_whose_pods_never_come_lapses(team, gatekeeper, sandbox):
    await gatekeeper.restart(prelude=shortened(pods_come_within=3))
    queue = await full_queue(team, waitingJobs="Suspend")
    await team.job("work", queue=queue, cpu=1, spec={"serviceAccountName": "missing"})
    await team.pod("later", queue=queue, cpu=1)
    if not gatekeeper.has_webhook:
        pytest.skip("a Job without pods is suspended only by the webhook")
    await until_held(team, "work")
    await team.finish("first")
    await team.expect(gated={"later"}, settle=1)
    await team.expect(released={"later"})


async def test_a_held_job_has_its_templates_priority_and_follows_the_default_queue(team):
    await full_queue(team, waitingJobs="Suspend")
    closed = await team.queue("closed", max={"cpu": 0}, waitingJobs="Suspend")
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 10}
    await team.apply(urgent | {"metadata": {"name": f"{team.prefix}urgent"}})
    await team.default_queue(closed)
    for name, spec in ("usual", {}), ("urgent", {"priorityClassName": f"{team.prefix}urgent"}):
        await team.job(name, cpu=1, spec=spec)
        await until_held(team, name)
    await team.default_queue(f"{team.prefix}q")
    await job_event(team, "usual", "QuotaExceeded")
    await team.finish("first")
    await run_to_its_end(team, "urgent", 1)
    await run_to_its_end(team, "usual", 1)


@pytest.mark.parametrize("policy", ["Allow", "Forbid", "Replace"])
async def test_a_cronjobs_run_waits_suspended_under_each_policy(team, policy):
    queue = await full_queue(team, waitingJobs="Suspend")
    run = {"spec": {"template": template(queue=queue, cpu=1, labels={"app": "cron"})}}
    now = datetime.now(UTC)

    def schedule(hours_ago):
        """A run's name has its time, so each schedule gives another."""
        return f"{(now - timedelta(hours=hours_ago)).minute} {(now - timedelta(hours=hours_ago)).hour} * * *"

    spec = {"schedule": schedule(2), "timeZone": "Etc/UTC", "concurrencyPolicy": policy, "jobTemplate": run}
    await team.apply({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "cron"}, "spec": spec})
    path = f"/apis/batch/v1/namespaces/{team.namespace}/cronjobs/cron"

    async def is_on_record():
        """An edit before this would fail the controller's write of the status, which then never learns of the run."""
        return (await team.cluster.client.get(path, dict))["status"].get("active")

    async def held(count, but=()):
        jobs = await team.cluster.list("Job", team.namespace)
        found = {job["metadata"]["name"] for job in jobs if marker(job)}
        return len(found) == len(jobs) == count and found.isdisjoint(but) and found

    yesterday = {"status": {"lastScheduleTime": f"{now - timedelta(days=1):%Y-%m-%dT%H:%M:%SZ}"}}
    await team.cluster.client.request("PATCH", f"{path}/status", yesterday, content_type=MERGE)
    first = await team.cluster.until(lambda: held(1), "the first run to be suspended")
    await team.cluster.until(is_on_record, "the CronJob's status to name the run")
    await team.cluster.client.request("PATCH", path, {"spec": {"schedule": schedule(1)}}, content_type=MERGE)
    # A new schedule only sets the controller's timer. Any other edit has the controller look now.
    await team.cluster.client.request("PATCH", path, {"metadata": {"labels": {"look": "now"}}}, content_type=MERGE)
    expected = {"Allow": (2,), "Forbid": (1,), "Replace": (1, first)}[policy]
    await team.cluster.until(lambda: held(*expected), "the second run's turn")
    await team.finish("first")
    await team.expect(released=1, gated=0, selector="app=cron")


@pytest.mark.own_replicas
@pytest.mark.parametrize("step", ["before the suspension", "while held", "at its turn"])
async def test_no_crash_fails_a_job_or_leaves_it_suspended(team, gatekeeper, sandbox, step):
    async def crash_if(now):
        if now == step:
            await gatekeeper.restart()

    await gatekeeper.restart()
    await team.job("work", queue=await full_queue(team, cpu=2), parallelism=2, cpu=1, annotations=GANG, job=DEADLINE)
    await team.expect(gated=2, settle=0)
    await crash_if("before the suspension")
    await until_held(team, "work")
    await crash_if("while held")
    await team.finish("first")
    await crash_if("at its turn")
    await run_to_its_end(team, "work", 2)


async def test_release_resumes_a_job_and_lets_its_pods_through_with_the_controller_down(team, gatekeeper, cli, sandbox):
    await gatekeeper.require_policies()
    queue = await full_queue(team, waitingJobs="Suspend")
    await team.job("work", queue=queue, parallelism=2, cpu=1)
    await until_held(team, "work")
    await gatekeeper.install(await gatekeeper.render(gating="Policy"))
    await gatekeeper.stop()
    done = json.loads((await cli("release", "job/work", "-n", team.namespace, "-o", "json")).stdout)
    assert [[each["result"] for each in done[key]] for key in ("jobs", "pods")] == [["released"], ["released"] * 2]
    await run_to_its_end(team, "work", 2)


async def test_the_controllers_account_can_write_only_the_flag_and_the_marker(team, sandbox):
    await team.job("work", job={"suspend": True})
    path = f"/apis/batch/v1/namespaces/{team.namespace}/jobs/work"
    async with Cluster.connect(await team.cluster.kubeconfig_for(names.PRODUCT, names.PRODUCT)) as controller:
        client = controller.client
        allowed = {"metadata": {"annotations": {names.SUSPENDED: "never"}}, "spec": {"suspend": False}}
        await client.request("PATCH", path, allowed, content_type=MERGE)
        for patch in (
            {"spec": {"parallelism": 5}},
            {"spec": {"activeDeadlineSeconds": 1}},
            {"metadata": {"labels": {"new": "label"}}},
            {"metadata": {"annotations": {"new": "note"}}},
        ):
            with pytest.raises(ApiError, match="may only suspend and resume"):
                await client.request("PATCH", path, patch, content_type=MERGE)


async def test_of_a_jobs_status_the_controllers_account_can_only_remove_a_suspended_jobs_start_time(team, sandbox):
    await team.job("running")
    await team.job("paused", job={"suspend": True})
    start, no_start = {"startTime": "2020-01-01T00:00:00Z"}, {"startTime": None}

    async def has(name, field):
        return field in (await team.get("Job", name))["status"]

    await team.cluster.until(lambda: has("running", "startTime"), "the Job to start")
    await team.cluster.until(lambda: has("paused", "conditions"), "the Job to be seen")
    await team.cluster.patch("Job", "paused", {"status": start}, team.namespace, subresource="status")
    async with Cluster.connect(await team.cluster.kubeconfig_for(names.PRODUCT, names.PRODUCT)) as controller:

        async def write(name, **patch):
            path = f"/apis/batch/v1/namespaces/{team.namespace}/jobs/{name}/status"
            await controller.client.request("PATCH", path, patch, content_type=MERGE)

        # From Kubernetes 1.32, the API server refuses this before it asks a policy.
        with pytest.raises(ApiError, match=r"may only remove the start time|cannot be removed for unsuspended"):
            await write("running", status=no_start)
        for patch in (
            {"status": {"startTime": "2021-01-01T00:00:00Z"}},
            {"status": no_start | {"failed": 1}},
            {"status": no_start | {"conditions": None}},
            {"status": no_start, "metadata": {"annotations": {"new": "note"}}},
            {"status": no_start, "metadata": {"labels": {"new": "label"}}},
        ):
            with pytest.raises(ApiError, match="may only remove the start time"):
                await write("paused", **patch)
        await write("paused", status=no_start)
    assert not await has("paused", "startTime")
