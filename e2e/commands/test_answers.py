"""`pods`, `queues QUEUE`, and `why` and `release` for a workload: for an administrator, and for a tenant."""

import json
import sys
from pathlib import Path

import pytest
import yaml

from e2e.harness.commands import Command
from e2e.harness.definitions import definition
from e2e.harness.pods import template
from e2e.harness.yunikorn import YuniKorn, leaf, queues_yaml
from gatekeeper import names

CHART = Path(__file__).parents[2] / "manifests" / "chart"
ALL_PODS = "list pods across the cluster"


def asking(cli, team, **options):
    async def ask(*arguments):
        return json.loads((await cli(*arguments, "-n", team.namespace, "-o", "json", **options)).stdout)

    return ask


def brief(entries):
    return [(each["name"], each["pods"], each["size"]["cpu"], each["reason"]) for each in entries]


async def tenant(team, *rules):
    """The stock `view` in its own namespace, or else only these rules there."""
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "tenant"}}
    role = {"kind": "Role", "name": "tenant"} if rules else {"kind": "ClusterRole", "name": "view"}
    if rules:
        await team.apply({**rbac, "kind": "Role", "rules": rules})
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": team.namespace}]
    await team.apply({**rbac, "kind": "RoleBinding", "roleRef": role, "subjects": subjects})
    return await team.cluster.kubeconfig_for(team.namespace, "default")


async def make_queue_reader(team, helm, *flags):
    group = f"--set=queueReaders={{system:serviceaccounts:{team.namespace}}}"
    only = ("--show-only=templates/queue-readers.yaml", "--kube-version=1.30.0")
    for each in yaml.safe_load_all((await helm("template", names.PRODUCT, CHART, group, *only, *flags)).stdout):
        await team.apply(each)


async def shared_queue(team):
    """A neighbour holds 2 of 4 CPUs and wants 1 more. One pod of our Job runs, and our Deployment waits."""
    parent, other = await team.queue("ml", max={"cpu": 4}), await team.neighbour()
    queue = await team.queue("ml.dev")
    await other.pod("theirs", queue=queue, cpu=2)
    await other.expect(released=1, settle=0)
    await team.job("train", parallelism=3, queue=queue, cpu=2)
    await team.expect(released=1, gated=2, settle=0)
    await team.deployment("web", queue=queue, cpu=5)
    await team.expect(gated=3, settle=1)  # Creation times have whole seconds.
    await other.pod("next", queue=queue, cpu=1)
    for pod in (await team.expect(released=1, gated=3, settle=0))["gated"]:
        await team.events(pod, "ExceedsMax" if pod.startswith("web") else "QuotaExceeded")
    return parent, queue, other


@pytest.mark.slow
async def test_an_administrator_sees_who_holds_and_who_waits_in_a_subtree(team, cli, tmp_path):
    parent, queue, other = await shared_queue(team)
    await team.pod("elsewhere", queue=await team.queue("other"), cpu=1)
    report = await asking(cli, team)("pods", parent, "-A")
    assert sorted(brief(report["holding"])) == [("Job/train", 1, "2", None), ("theirs", 1, "2", None)]
    assert brief(report["waiting"]) == [
        ("Job/train", 2, "4", "QuotaExceeded"),
        ("Deployment/web", 1, "5", "ExceedsMax"),
        ("next", 1, "1", "QuotaExceeded"),
    ]
    assert (report["namespace"], report["missingRights"]) == (None, [])
    lines = [line.split() for line in (await cli("pods", queue, "-A")).stdout.splitlines()]
    assert [other.namespace, "next", queue] in [line[:3] for line in lines]

    shown = json.loads((await cli("queues", parent, "-o", "json")).stdout)
    assert ([each["name"] for each in shown["queues"]], shown["source"]) == (
        [f"root.{parent}", f"root.{queue}"],
        "cluster",
    )
    typo = await cli("queues", queue + "v", check=False)
    assert (typo.returncode, f"did you mean {queue}?" in typo.stderr) == (1, True)

    shell = {"_GATEKEEPER_COMPLETE": "complete_bash", "COMP_WORDS": f"gatekeeper pods {parent}", "COMP_CWORD": "2"}
    installed = Command([Path(sys.executable).with_name("gatekeeper")], team.cluster.kubeconfig, tmp_path)
    assert (await installed(env=shell)).stdout.split() == [parent, queue]
    assert (await installed(env=shell, kubeconfig=tmp_path / "absent")).stdout.split() == []


async def test_a_tenant_sees_its_own_part_and_is_told_what_it_may_not_read(team, cli, helm):
    parent, queue, _ = await shared_queue(team)
    kubeconfig = await tenant(team)
    ask = asking(cli, team, kubeconfig=kubeconfig)
    ours = [("Job/train", 2, "4", "QuotaExceeded"), ("Deployment/web", 1, "5", "ExceedsMax")]
    report = await ask("pods")
    assert brief(report["waiting"]) == ours
    assert report["missingRights"] == [f"list quotaqueues.{names.GROUP} across the cluster"]

    await make_queue_reader(team, helm)

    async def counted():
        return (await team.status(queue))["waitingPods"] == (await team.status(parent))["waitingPods"] == 4

    await team.cluster.until(counted, "the queues' status")
    report = await ask("pods", "-A")
    assert (brief(report["holding"]), brief(report["waiting"])) == ([("Job/train", 1, "2", None)], ours)
    assert (report["namespace"], report["missingRights"]) == (team.namespace, [ALL_PODS])
    assert report["otherNamespaces"] == [{"queue": f"root.{queue}", "admittedPods": 1, "waitingPods": 1}]

    theirs, whole = [await cli("queues", parent, "-o", "json", kubeconfig=each) for each in (kubeconfig, None)]
    assert json.loads(theirs.stdout) == json.loads(whole.stdout) | {"source": "status", "missingRights": [ALL_PODS]}
    assert f"you may not {ALL_PODS}" in theirs.stderr

    answer = await ask("why", "job/train")
    assert (answer["reason"], answer["source"], answer["missingRights"]) == ("QuotaExceeded", "events", [ALL_PODS])
    assert (answer["queue"], answer["place"], answer["waitingPods"]) == (f"root.{queue}", None, 4)

    acting = f"--as=system:serviceaccount:{team.namespace}:default", "--as-group=system:authenticated"
    as_tenant = await asking(cli, team)("pods", "-A", *acting, f"--as-group=system:serviceaccounts:{team.namespace}")
    assert (brief(as_tenant["waiting"]), as_tenant["missingRights"]) == (ours, [ALL_PODS])
    assert len((await asking(cli, team)("pods", "-A", *acting))["missingRights"]) > 1
    refused = await cli("queues", "--as=admin", kubeconfig=kubeconfig, check=False)
    assert (refused.returncode, "cannot impersonate" in refused.stderr) == (1, True)


@pytest.mark.slow
async def test_a_workload_is_found_through_its_owners_and_its_release_names_who_made_it(team, cli, kubectl):
    queue, ask = await team.queue("q", max={"pods": 0}), asking(cli, team)
    await team.deployment("web", replicas=2, queue=queue)
    job = {"spec": {"template": template(queue=queue)}}
    spec = {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": job}
    await team.apply({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "web"}, "spec": spec})
    assert (await ask("why", "cj/web"))["workload"] == {"kind": "CronJob", "name": "web", "pods": 0, "waitingPods": 0}
    await kubectl("create", "job", "run", "--from=cronjob/web", "-n", team.namespace)
    gated = (await team.expect(gated=3, settle=0))["gated"]
    answer = await ask("why", "cronjobs.v1.batch/web")
    assert (answer["name"][:4], answer["reason"], answer["workload"]["waitingPods"]) == ("run-", "ExceedsMax", 1)
    for name, complaint in (("deploy/nope", "no Deployment nope"), ("deplyo/web", "no kind 'deplyo'")):
        wrong = await cli("release", name, "-n", team.namespace, check=False)
        assert (wrong.returncode, complaint in wrong.stderr) == (1, True)

    pods_only = await tenant(team, {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]})
    blind = await cli("why", "deploy/web", "-n", team.namespace, kubeconfig=pods_only)
    assert f"list replicasets.apps in namespace {team.namespace}" in blind.stdout

    released = await ask("release", "deploy/web")
    assert {(pod["name"], pod["result"]) for pod in released["pods"]} == {
        (name, "released") for name in gated - {answer["name"]}
    }
    await team.expect(gated={answer["name"]})
    me = (await kubectl("auth", "whoami", "-o", "jsonpath={.status.userInfo.username}")).stdout
    assert (
        f"{me} released 2 of its pods by hand" in (await kubectl("describe", "-n", team.namespace, "deploy/web")).stdout
    )
    (event,) = await team.events(released["pods"][0]["name"], "ReleasedByHand")
    assert event["message"].startswith(f"{me} released this pod")


@pytest.mark.sandbox
async def test_an_operators_object_is_told_and_answers_for_the_pods_of_its_pods(team, cli, kubectl):
    await team.apply(
        definition("sparkoperator.k8s.io", "SparkApplication", "sparkapplications", "v1beta2", "Namespaced")
    )
    metadata = {"name": "etl", "namespace": team.namespace}
    body = {"apiVersion": "sparkoperator.k8s.io/v1beta2", "kind": "SparkApplication", "metadata": metadata}
    owner = await team.cluster.until(lambda: team.cluster.create(body), "the kind to be served")
    queue = await team.queue("q", max={"pods": 1}, gangs="Declared")
    for name in ("driver", "executor"):
        pod = team.manifest(name, queue=queue, labels={"sparkoperator.k8s.io/app-name": "etl"})
        reference = {key: (owner | owner["metadata"])[key] for key in ("apiVersion", "kind", "name", "uid")}
        pod["metadata"]["ownerReferences"] = [reference | {"controller": True}]
        owner = await team.cluster.create(pod)
    answer = await asking(cli, team)("why", "sparkapplication/etl")
    assert (answer["name"], answer["workload"]["pods"], answer["reason"]) == ("executor", 2, "QuotaExceeded")

    async def described():
        return "Pod executor waits." in (await kubectl("describe", "-n", team.namespace, "sparkapplication/etl")).stdout

    await team.cluster.until(described, "the event")


@pytest.mark.sandbox
@pytest.mark.own_replicas
@pytest.mark.slow
async def test_in_front_of_yunikorn_a_tenant_sees_the_limits_and_its_own_pods(team, gatekeeper, sandbox, helm, cli):
    yunikorn = await YuniKorn.install(team, gatekeeper, sandbox)
    await yunikorn.configure(queues_yaml(leaf("dev", 10), leaf("prod", 1)))
    await yunikorn.guard()
    await yunikorn.pod("p0", "root.dev", app="etl", cpu=6)
    await team.job(
        "train", cpu=6, labels={"queue": "root.dev", "applicationId": "train"}, spec={"schedulerName": "yunikorn"}
    )
    await team.events((await team.expect(released={"p0"}, gated=1))["gated"].pop(), "QuotaExceeded")
    kubeconfig = await tenant(team)
    ask = asking(cli, team, kubeconfig=kubeconfig)
    (entry,) = (await ask("pods"))["waiting"]
    assert (entry["queue"], entry["reason"]) == (None, "QuotaExceeded")
    assert (await ask("why", "job/train"))["reason"] == "QuotaExceeded"

    await make_queue_reader(team, helm, f"--set=yunikorn.namespace={yunikorn.namespace}")
    for report in (await ask("pods", "dev"), await asking(cli, team)("pods", "dev", "-A")):
        assert (brief(report["holding"]), report["missingRights"]) == ([("etl", 1, "6", None)], [])
        assert brief(report["waiting"]) == [("train", 1, "6", "QuotaExceeded")]
    (shown,) = json.loads((await cli("queues", "dev", "-o", "json", kubeconfig=kubeconfig)).stdout)["queues"]
    assert (shown["max"], shown["used"], shown["waitingPods"]) == ({"cpu": "10"}, None, None)
