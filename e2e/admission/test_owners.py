"""What a queue's owners may write, and who may raise a priority."""

import pytest

from e2e.admission.test_tenants import account, refusal
from e2e.harness.jobs import job_event, until_held
from e2e.harness.pods import template
from gatekeeper import names
from gatekeeper.kube.errors import ApiError

pytestmark = [pytest.mark.sandbox]


def queue(name, **spec):
    return {"apiVersion": f"{names.GROUP}/v1alpha1", "kind": "QuotaQueue", "metadata": {"name": name}, "spec": spec}


def priority(value, **more):
    return {"metadata": {"annotations": {names.PRIORITY: value, **more}}}


async def test_owners_write_their_subtree_and_its_priorities_and_nothing_else(team, gatekeeper, cli):
    ml, web = await team.queue("ml", max={"cpu": 1}), await team.queue("web", max={"cpu": 0})
    group = f"system:serviceaccounts:{team.namespace}"
    await gatekeeper.install(await gatekeeper.render(queueOwners={ml: [group], "other": ["others"]}))
    await gatekeeper.restart(f"--delegated={ml}")
    child = await team.queue("ml.a", eviction={"whenBorrowing": True})
    async with account(team, "lead", "edit") as lead:

        async def is_enforced():
            with pytest.raises(ApiError, match="you own only the queues below"):
                await lead.create(queue(f"{web}.x"), dry_run=True)
            return True

        await team.cluster.until(is_enforced, "the owners' policy")
        await lead.create(queue(f"{ml}.b", guaranteed={"cpu": 9}, mode="Hold", flavors=[{"name": "l4"}]))
        await lead.patch("QuotaQueue", child, {"spec": {"weight": 2}})
        await lead.delete("QuotaQueue", f"{ml}.b")
        for write in (lead.patch("QuotaQueue", ml, {"spec": {"max": None}}), lead.delete("QuotaQueue", web)):
            assert f"you own only the queues below {ml}" in await refusal(write)
        await refusal(lead.create(queue(f"{ml}x")))
        for field, spec in {
            "eviction": {"eviction": None},
            "unlent": {"unlent": {"cpu": 1}},
            "flavors[].unlent": {"flavors": [{"name": "l4", "unlent": {"cpu": 1}}]},
            "backfillFor": {"backfillFor": "0s"},
            "gangTimeout": {"gangTimeout": "9d"},
            "mode: Observe": {"mode": "Observe"},
            "waitingJobs: Gate": {"waitingJobs": "Gate"},
        }.items():
            assert f"spec.{field} bears on" in await refusal(lead.patch("QuotaQueue", child, {"spec": spec}))

        await team.pod("first", queue=child, cpu=1)
        await team.expect(released=1, settle=0)
        await team.pod("early", queue=child, cpu=1)
        await team.job("urgent", queue=child, cpu=1, job={"activeDeadlineSeconds": 30})
        await team.pod("theirs", queue=web, cpu=1)
        await until_held(team, "urgent")
        own = await team.cluster.kubeconfig_for(team.namespace, "lead")
        refused = await cli("prioritize", "theirs", "5", "-n", team.namespace, kubeconfig=own, check=False)
        assert f"or being an owner of queue {web}; anyone may write 0 or less" in refused.stderr
        await cli("prioritize", "theirs", "-5", "-n", team.namespace, kubeconfig=own)
        await cli("prioritize", "job/urgent", "5", "-n", team.namespace, kubeconfig=own)
        assert ":lead set the priority in its queue to 5" in (await job_event(team, "urgent", "Prioritized"))["message"]
        await lead.patch("Pod", "early", priority("1"), team.namespace)
        await refusal(lead.patch("Pod", "early", priority("1", **{names.QUEUE: web}), team.namespace))
        await team.finish("first")
        await team.expect(released=1, selector="app=urgent", settle=0)
        await team.expect(gated=["early", "theirs"], settle=0)


async def test_a_tenant_may_only_lower_a_priority(team):
    full = await team.queue("full", max={"cpu": 0})
    raised = {"queue": full, "cpu": 1, "annotations": {names.PRIORITY: "9"}}
    await team.deployment("web", **raised)
    (pod,) = (await team.expect(gated=1, settle=0))["gated"]
    await team.job("job", queue=full, cpu=1, job={"suspend": True})
    async with account(team, "tenant", "edit") as tenant:
        await tenant.patch("Deployment", "web", {"spec": {"replicas": 2}}, team.namespace)
        await tenant.patch("Pod", pod, priority("8"), team.namespace)
        await tenant.patch("Job", "job", priority("-1"), team.namespace)
        jobs = {"spec": {"template": template(**raised)}}
        cron = {"apiVersion": "batch/v1", "kind": "CronJob", "spec": {"schedule": "@daily", "jobTemplate": jobs}}
        launcher = {"apiVersion": "batch/v1", "kind": "Job", "name": "launcher", "uid": "1", "controller": True}
        as_a_child = {"metadata": priority("1")["metadata"] | {"ownerReferences": [launcher]}}
        for write in (
            tenant.patch("Job", "job", as_a_child, team.namespace),
            tenant.patch("Pod", pod, priority("9"), team.namespace),
            tenant.patch("Job", "job", priority("1"), team.namespace),
            tenant.patch("Deployment", "web", {"spec": {"template": priority("10")}}, team.namespace),
            tenant.create(team.manifest("bare", **raised)),
            tenant.create({**cron, "metadata": {"name": "cron", "namespace": team.namespace}}),
        ):
            assert "raising quota-gatekeeper.io/priority takes the verb release" in await refusal(write)
        assert "a whole number" in await refusal(tenant.patch("Job", "job", priority("high"), team.namespace))


async def test_unlent_quota_is_reserved_and_a_mistake_in_it_is_named(team):
    top = await team.queue("top", max={"cpu": 3})
    own = await team.queue("top.own", guaranteed={"cpu": 2}, unlent={"cpu": 2})
    await team.job("borrower", parallelism=3, queue=await team.queue("top.other"), cpu=1)
    await team.expect(released=1, gated=2)

    async def is_reserved():
        return (await team.status(top)).get("reserved") == {"cpu": "2"}

    await team.cluster.until(is_reserved, "the parent's status")
    await team.pod("mine", queue=own, cpu=2)
    await team.expect(released=2, gated=2, settle=0)
    assert "unlent takes no percentage" in await refusal(team.cluster.create(queue("x", unlent={"cpu": "50%"})))
