"""Gangs whose minimum is read from the object that runs them. The tests stand in for custom kinds' operators."""

import json

import pytest

from e2e.harness.definitions import definition
from e2e.harness.pods import template
from e2e.harness.timings import shortened
from gatekeeper import names

AUTO = {names.GANG: "auto"}
GROUP = "example.com"
#: A user's kind, which the shipped role may not read.
HERDS = {
    "group": GROUP,
    "kind": "Herd",
    "plural": "herds",
    "pods": {"name": {"label": "herd"}},
    "roles": [{"count": "spec.size", "containers": [{"requests": {"cpu": 1}}]}],
}


def crd(group, kind):
    return definition(group, kind, f"{kind.lower()}s", "v1", "Namespaced")


async def create(team, group, kind, name, spec):
    obj = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": name, "namespace": team.namespace}}

    # A CRD is served a moment after it is made.
    async def applied():
        await team.cluster.apply(obj | {"spec": spec})
        return True

    await team.cluster.until(applied, f"{kind} to be served")


async def pytorchjob(team, name, workers, least=None):
    template = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}]}}
    roles = {"Master": {"template": template}, "Worker": {"replicas": workers, "template": template}}
    elastic = {"elasticPolicy": {"minReplicas": least}} if least else {}
    await create(team, "kubeflow.org", "PyTorchJob", name, {"pytorchReplicaSpecs": roles} | elastic)


async def members(team, queue, *pods, annotations=AUTO):
    """Each is named JOB-ROLE or JOB-ROLE-NUMBER."""
    for name in pods:
        job, role, *_ = name.split("-")
        labels = {"operator-name": "pytorchjob-controller", "job-name": job, "replica-type": role}
        labels = {f"training.kubeflow.org/{key}": value for key, value in labels.items()}
        await team.pod(name, queue=queue, cpu=1, labels=labels, annotations=annotations)


async def grant(team, rules, account, namespace):
    rbac, metadata = "rbac.authorization.k8s.io", {"name": f"{team.prefix}reads"}
    await team.apply({"apiVersion": f"{rbac}/v1", "kind": "ClusterRole", "metadata": metadata, "rules": rules})
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", **metadata},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    }
    await team.apply({"apiVersion": f"{rbac}/v1", "kind": "ClusterRoleBinding", "metadata": metadata, **binding})


async def why(cli, team, pod, **options):
    return json.loads((await cli("why", pod, "-n", team.namespace, "-o", "json", **options)).stdout)


async def incomplete(team, pod, words):
    async def said():
        messages = [event["message"] for event in await team.events(pod) if event["reason"] == "GangIncomplete"]
        assert any(words in message for message in messages), messages
        return True

    await team.cluster.until(said, f"{pod} to say why it waits")


@pytest.fixture
async def pytorchjobs(team):
    await team.apply(crd("kubeflow.org", "PyTorchJob"))


@pytest.mark.parametrize("kind", ["Job", "StatefulSet"])
async def test_a_workload_waits_whole_in_a_queue_that_is_one_cpu_short(team, cli, kind):
    queue = await team.queue("q", max={"cpu": 3})
    await team.pod("other", queue=queue, cpu=1)
    if kind == "Job":
        await team.job("x", parallelism=3, queue=queue, cpu=1, annotations=AUTO)
    else:
        parallel = {"podManagementPolicy": "Parallel"}
        await team.statefulset("x", replicas=3, statefulset=parallel, queue=queue, cpu=1, annotations=AUTO)
    waiting = await team.expect(released={"other"}, gated=3)
    answer = await why(cli, team, min(waiting["gated"]))
    assert (answer["reason"], f"{kind} x: 3 pods" in answer["message"]) == ("QuotaExceeded", True)
    await team.delete("other", grace=0)
    await team.expect(released=3, gated=0)


@pytest.mark.sandbox
@pytest.mark.own_replicas
async def test_a_kind_is_watched_only_once_a_pod_needs_it_and_its_crd_may_come_and_go(team, gatekeeper):
    async def watches():
        lines = (await team.cluster.client.request("GET", "/metrics", accept="*/*")).decode().splitlines()
        wanted = ("apiserver_longrunning_requests{", 'resource="statefulsets"', 'verb="WATCH"')
        return sum(int(line.split()[-1]) for line in lines if all(part in line for part in wanted))

    await gatekeeper.restart(prelude=shortened(discovery_interval=0.3))
    queue = await team.queue("q", max={"cpu": 10})
    await team.statefulset("plain", queue=queue, cpu=1)
    await team.expect(released={"plain-0"})
    before = await watches()
    await team.statefulset("auto", queue=queue, cpu=1, annotations=AUTO)
    await team.expect(released={"plain-0", "auto-0"})
    assert await watches() == before + 1

    for job in "ab":
        await members(team, queue, f"{job}-master")
        await incomplete(team, f"{job}-master", "does not serve that kind")
        await team.apply(crd("kubeflow.org", "PyTorchJob"))
        await pytorchjob(team, job, workers=1)
        await team.expect(gated=0)
        await team.cluster.delete("CustomResourceDefinition", "pytorchjobs.kubeflow.org")

        async def gone():
            return not await team.cluster.find("CustomResourceDefinition", "pytorchjobs.kubeflow.org")

        await team.cluster.until(gone, "the CRD to go")


@pytest.mark.sandbox
async def test_under_auto_the_master_keeps_its_share_although_the_workers_come_first(team, pytorchjobs, cli):
    parent = await team.queue("ml", gangs="Auto")
    queue = await team.queue(f"{parent}.q", max={"cpu": 3})
    await pytorchjob(team, "a", workers=4, least=2)
    await members(team, queue, *(f"a-worker-{number}" for number in range(4)), annotations={})
    await team.expect(released=2, gated=2)
    await members(team, queue, "a-master", annotations={})
    seen = await team.expect(released=3, gated=2)
    assert "a-master" in seen["released"]
    holders = (await why(cli, team, min(seen["gated"])))["holders"]
    assert [holder["application"] for holder in holders] == [f"{team.namespace}/PyTorchJob/a"]


@pytest.mark.sandbox
async def test_a_change_of_the_queues_setting_takes_effect_on_waiting_pods(team, pytorchjobs):
    queue = await team.queue("q", max={"cpu": 2}, mode="Hold")
    await pytorchjob(team, "a", workers=2)
    await members(team, queue, "a-master", "a-worker-0", "a-worker-1", annotations={})
    await team.queue("q", max={"cpu": 2}, gangs="Auto")
    await team.events("a-master", "ExceedsMax")
    await team.expect(released=0, gated=3)
    await team.queue("q", max={"cpu": 2}, gangs="Declared")
    await team.expect(released=2, gated=1)


@pytest.mark.sandbox
@pytest.mark.own_replicas
@pytest.mark.slow
async def test_an_unreadable_or_malformed_object_stops_only_its_own_pods(team, pytorchjobs, gatekeeper, cli):
    gatekeeper.tolerate(r"herds\.example\.com is forbidden")
    await team.apply(crd(GROUP, "Herd"))
    await gatekeeper.restart("--gang-kinds", json.dumps([HERDS]), prelude=shortened(discovery_interval=0.3))
    queue = await team.queue("q", max={"cpu": 10})
    await create(team, GROUP, "Herd", "h", {"size": 2})
    await team.pod("cow", queue=queue, cpu=1, labels={"herd": "h"}, annotations=AUTO)
    await pytorchjob(team, "bad", workers="many")
    await pytorchjob(team, "good", workers=1)
    await members(team, queue, "bad-master", "good-master")
    await team.expect(released={"good-master"}, gated={"cow", "bad-master"})
    await incomplete(team, "cow", "herds.example.com is forbidden")
    answer = await why(cli, team, "bad-master")
    assert (answer["reason"], "Worker.replicas: 'many'" in answer["message"]) == ("GangIncomplete", True)

    rules = [{"apiGroups": [GROUP], "resources": ["herds"], "verbs": ["list", "watch"]}]
    await grant(team, rules, names.PRODUCT, names.PRODUCT)
    await pytorchjob(team, "bad", workers=1)
    await team.expect(released=3, gated=0)
    # Each of the three gangs keeps one CPU, and the CLI knows the herd's row from the Lease.
    shown = json.loads((await cli("queues", "-o", "json")).stdout)["queues"]
    assert next(each for each in shown if each["name"].endswith(queue))["reserved"]["cpu"] == "3"


@pytest.mark.sandbox
async def test_a_new_leader_finishes_a_half_released_gang_first_and_counts_members_that_have_run(
    team, pytorchjobs, gatekeeper
):
    queue = await team.queue("q", max={"cpu": 3})
    await pytorchjob(team, "a", workers=2)
    await members(team, queue, "a-master", "a-worker-0")
    await team.expect(released={"a-master", "a-worker-0"})
    await team.pod("other", queue=queue, cpu=1)
    await team.expect(released={"a-master", "a-worker-0"}, gated={"other"})
    await gatekeeper.restart()
    await members(team, queue, "a-worker-1")
    await team.expect(released=3, gated={"other"})

    await team.queue("q", max={"cpu": 2}, mode="Hold")
    await team.finish("a-master", "a-worker-0")
    await team.delete("a-worker-1", grace=0)
    await members(team, queue, "a-worker-retry")
    await gatekeeper.restart()
    await team.queue("q", max={"cpu": 2})
    await team.expect(released={"other", "a-worker-retry"})


@pytest.mark.sandbox
async def test_a_user_who_may_not_read_a_kind_is_told_what_the_controller_says(team, cli):
    resources = ["pods", "events", "namespaces", "jobs", "quotaqueues"]
    rules = [{"apiGroups": ["", "batch", names.GROUP], "resources": resources, "verbs": ["get", "list"]}]
    await team.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "reader"}})
    await grant(team, rules, "reader", team.namespace)
    kubeconfig = await team.cluster.kubeconfig_for(team.namespace, "reader")
    queue = await team.queue("q", max={"cpu": 1})
    await team.statefulset("x", replicas=2, queue=queue, cpu=1, annotations=AUTO)
    await team.events("x-0", "ExceedsMax")
    answer = await why(cli, team, "x-0", kubeconfig=kubeconfig)
    assert (answer["reason"], answer["source"]) == ("ExceedsMax", "events")
    assert "cannot list each StatefulSet" in (await cli("queues", kubeconfig=kubeconfig)).stderr


@pytest.mark.sandbox
@pytest.mark.own_replicas
@pytest.mark.slow
async def test_a_custom_kind_with_a_flag_is_suspended_at_its_creation_and_resumed_at_its_turn(team, gatekeeper):
    roles = [{"count": 1, "template": "spec.template"}]
    row = HERDS | {"kind": "Sweep", "plural": "sweeps", "suspend": {"field": "spec.suspend"}, "roles": roles}
    await team.apply(crd(GROUP, "Sweep"))
    await gatekeeper.install(await gatekeeper.render(gangKinds=[row]))
    await gatekeeper.restart("--gang-kinds", json.dumps([row]))
    queue = await team.queue("q", max={"cpu": 0}, waitingJobs="Suspend")
    await create(team, GROUP, "Sweep", "s", {"template": template(queue=queue, cpu=1)})
    assert (await team.get("Sweep", "s"))["spec"]["suspend"]
    await team.queue("q", max={"cpu": 1}, waitingJobs="Suspend")

    async def is_resumed():
        return not (await team.get("Sweep", "s"))["spec"]["suspend"]

    await team.cluster.until(is_resumed, "the resumption")
