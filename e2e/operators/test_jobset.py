"""JobSet's samples have no requests, so each test adds some."""

import pytest

from e2e.admission.test_tenants import account, refusal
from e2e.gangs.test_recipes import example
from e2e.harness.jobs import until_held
from e2e.operators.running import needs
from e2e.operators.samples import request, templates
from e2e.operators.suspension import DEADLINE, WAYS, Life
from gatekeeper import names

pytestmark = needs("JOBSET")
SAMPLES = "site/static/examples"


async def test_jobs_that_start_together(jobset, trial):
    (sample,) = jobset.read(f"{SAMPLES}/simple/paralleljobs.yaml")
    request(sample, 2, 1)
    await trial.waits_then_runs(sample, "9", "9Gi", first=5, pods=5)


async def test_a_driver_that_starts_first_waits_for_room_for_its_workers(jobset, trial):
    (sample,) = jobset.read(f"{SAMPLES}/startup-policy/startup-driver-ready.yaml")
    request(sample, 1, 2)
    await trial.waits_then_runs(sample, "9", "9Gi", first=1, pods=5)


async def test_exclusive_topology_refuses_followers_until_their_leader_has_a_node(jobset, trial, team):
    (sample,) = jobset.read(f"{SAMPLES}/simple/exclusive-placement.yaml")
    request(sample, 1)
    for pool in "abc":
        await team.node(pool, labels={"cloud.google.com/gke-nodepool": pool})
    await trial.waits_then_runs(sample, "9", "9Gi", first=3, pods=9)


async def test_a_stage_that_must_complete_first_is_a_gang_apart(jobset, trial, team):
    (sample,) = jobset.read(f"{SAMPLES}/depends-on/depends-on.yaml")
    request(sample, 3, 1, 2)
    await trial.waits_then_runs(sample, "3", "3Gi", first=1, pods=1)
    await trial.limit(8)
    await team.finish(*await team.pods())
    await trial.waits(1)
    await trial.limit(9)
    await trial.runs(5, "9")


async def test_our_example(jobset, trial):
    await trial.waits_then_runs(example("jobset.yaml"), "900m", "576Mi", first=5, pods=5)


@pytest.fixture
def life(jobset, team, gatekeeper):
    (sample,) = jobset.read(f"{SAMPLES}/simple/paralleljobs.yaml")
    request(sample, 2, 1)
    for job in sample["spec"]["replicatedJobs"]:
        job["template"]["spec"] |= {"backoffLimit": 0, "activeDeadlineSeconds": DEADLINE}
    return Life(team, gatekeeper, sample, cpu=9, pods=5)


@WAYS
async def test_a_jobset_waits_suspended_and_is_reclaimed_with_no_failure(life, waiting, crashes):
    await life.waits_runs_and_is_reclaimed(waiting, crashes)
    await life.succeeds()


async def test_a_jobset_that_has_room_again_while_its_pods_are_stopping_counts_no_failure(life):
    await life.has_room_again_before_its_pods_have_stopped()
    await life.succeeds()


async def test_a_queues_owner_moves_a_suspended_jobset_ahead(jobset, team, gatekeeper, cli):
    ml = await team.queue("ml", max={"cpu": 9}, waitingJobs="Suspend")
    queue = await team.queue("ml.a")
    await gatekeeper.install(await gatekeeper.render(queueOwners={ml: [f"system:serviceaccounts:{team.namespace}"]}))
    await team.pod("first", queue=queue, cpu=9)
    await team.expect(released=1, settle=0)
    await team.pod("early", queue=queue, cpu=9)
    (sample,) = jobset.read(f"{SAMPLES}/simple/paralleljobs.yaml")
    request(sample, 2, 1)
    for template in templates([sample]):
        template.setdefault("metadata", {})["annotations"] = {names.QUEUE: queue}
    sample["metadata"] = {"name": "urgent", "namespace": team.namespace}
    await team.apply(sample)
    await until_held(team, "urgent", "JobSet")
    rules = [{"apiGroups": ["", "batch", "jobset.x-k8s.io"], "resources": ["*"], "verbs": ["get", "list", "patch"]}]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": rules}
    await team.apply(role | {"metadata": {"name": f"{team.prefix}jobsets"}})
    async with account(team, "lead", f"{team.prefix}jobsets") as lead:
        raised = {"metadata": {"annotations": {names.PRIORITY: "5"}}}
        assert "takes the verb release" in await refusal(lead.patch("JobSet", "urgent", raised, team.namespace))
        own = await team.cluster.kubeconfig_for(team.namespace, "lead")
        await cli("prioritize", "jobset/urgent", "5", "-n", team.namespace, kubeconfig=own)
    assert (
        f"1 of 2 in queue {queue}, with priority 5" in (await cli("why", "jobset/urgent", "-n", team.namespace)).stdout
    )
    assert "PRIORITY" in (await cli("pods", "-n", team.namespace)).stdout
    await team.finish("first")
    await team.expect(released=5, selector="jobset.sigs.k8s.io/jobset-name=urgent", settle=0)
    await team.expect(gated=["early"], settle=0)
