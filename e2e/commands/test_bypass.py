"""`gatekeeper bypass`: getting work through an outage, and who may."""

import json

import pytest

from e2e.admission.test_tenants import MIRROR, account, refusal, used, workload
from e2e.harness.pods import is_gated, template
from gatekeeper import names
from gatekeeper.kube.errors import ApiError

pytestmark = [pytest.mark.sandbox, pytest.mark.main]

LABELLED = {"metadata": {"labels": {names.BYPASS: "true"}}}


def job(team, name, queue):
    """A Job that names its queue on its own metadata alone."""
    metadata = {"name": name, "namespace": team.namespace, "labels": {names.QUEUE: queue}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": template(cpu=4)}}


async def findings(cli, team):
    found = json.loads((await cli("doctor", "-n", team.namespace, "-o", "json", check=False)).stdout)["findings"]
    return {(each["check"], each["status"]) for each in found if "bypassed" in each["message"]}


@pytest.mark.webhook
async def test_workloads_get_through_an_outage_and_are_charged_to_their_queues(team, gatekeeper, cli):
    full, here = {"max": {"cpu": 0}, "namespaces": [team.namespace]}, ("-n", team.namespace)
    queue, of_job, home = [await team.queue(name, **full) for name in ("q", "jobs", "home")]
    await team.default_queue(home)
    await team.pod("before", cpu=1)
    other = await team.neighbour()
    await gatekeeper.stop()
    await team.deployment("api", replicas=2, queue=queue, cpu=1)
    await team.statefulset("db", replicas=2, cpu=1)
    await team.job("batch", queue=queue, cpu=1)

    async def refused():
        events = await team.cluster.list("Event", team.namespace, fields="reason=FailedCreate")
        return {each["involvedObject"]["kind"] for each in events} == {"ReplicaSet", "StatefulSet", "Job"}

    await team.cluster.until(refused, "the FailedCreate events")
    said = (await cli("why", "deploy/api", *here)).stdout
    assert "2 pods cannot be created" in said
    assert "failed calling webhook" in said
    assert f"gatekeeper bypass -n {team.namespace} --yes" in said
    assert "pass --yes" in (await cli("bypass", *here, check=False)).stderr

    done = await cli("bypass", *here, "--yes")
    assert (done.stdout.count("creates its pods"), done.stderr) == (3, "")
    assert "Still waiting from before: 1 pod." in done.stdout
    for kind in ("ReplicaSet", "StatefulSet", "Job"):
        (maker,) = await team.cluster.list(kind, team.namespace)
        assert names.RETRIED_AT in maker["metadata"]["annotations"]
    await team.cluster.create(job(team, "labelled", of_job))
    await team.expect(released=5, gated={"before"}, settle=0)
    with pytest.raises(ApiError, match="failed calling webhook"):
        await other.pod("theirs", queue=queue)
    # The StatefulSet still lacks its second pod, but its event is history.
    assert json.loads((await cli("why", "sts/db", *here, "-o", "json")).stdout)["failedCreate"] is None
    assert await findings(cli, team) == {("gating", "warning"), ("dry-run", "skipped")}

    await gatekeeper.restart()
    for name, cpu in ((queue, "3"), (of_job, "4"), (home, "1")):
        await used(team, name, cpu=cpu)
    assert await gatekeeper.metric("quota_gatekeeper_namespace_bypassed", namespace=team.namespace) == 1
    assert (await cli("bypass", *here, "--off")).stderr == ""
    assert is_gated(await team.pod("after", cpu=1))
    await team.expect(released=5, gated={"before", "after"})


async def test_only_release_begins_a_bypass_in_which_no_job_is_suspended_and_other_guards_stay(team, gatekeeper, cli):
    queue, here = await team.queue("q", max={"cpu": 0}, waitingJobs="Suspend"), ("-n", team.namespace)
    rules = [{"apiGroups": ["", "apps"], "resources": ["*"], "verbs": ["*"]}]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": rules}
    await team.apply(role | {"metadata": {"name": team.prefix + "owner"}})
    async with account(team, "owner", team.prefix + "owner", "ClusterRoleBinding") as owner:
        acting = f"--as=system:serviceaccount:{team.namespace}:owner"
        assert "takes the verb release" in (await cli("bypass", *here, "--yes", acting, check=False)).stderr
        await refusal(owner.patch("Namespace", team.namespace, LABELLED, subresource="status"))
        new = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "new", **LABELLED["metadata"]}}
        await refusal(owner.create(new, dry_run=True))
        final = await team.get("Namespace", team.namespace)
        final["metadata"]["labels"] |= LABELLED["metadata"]["labels"]
        await refusal(owner.client.request("PUT", f"/api/v1/namespaces/{team.namespace}/finalize", final))

        await cli("bypass", *here, "--yes")
        await owner.patch("Namespace", team.namespace, {"metadata": {"labels": {"other": "label"}}})
        pinned = {"queue": queue, "cpu": 1, "spec": {"nodeName": await team.node()}}
        await owner.create(team.manifest("pinned", **pinned))
        await team.cluster.create(job(team, "labelled", queue))
        await team.expect(released=2, gated=0)
        await used(team, queue, cpu="5")
        assert not (await team.get("Job", "labelled"))["spec"]["suspend"]

        static = team.manifest("static", annotations=MIRROR, **pinned)
        static["spec"]["volumes"] = static["spec"]["containers"][0]["volumeMounts"] = []
        await refusal(owner.create(static))
        await refusal(owner.create(workload(team, "DaemonSet", "everywhere", queue=queue)))
        await refusal(owner.patch("Pod", "pinned", {"metadata": {"annotations": {names.QUEUE: None}}}, team.namespace))

    await cli("bypass", *here, "--off", acting)
    assert is_gated(await team.pod("after", queue=queue, cpu=1))
    assert "there is no namespace" in (await cli("bypass", "-n", "absent", "--yes", check=False)).stderr
