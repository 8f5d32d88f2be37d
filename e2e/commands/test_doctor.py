"""`gatekeeper doctor`, on a cluster of its own that each test breaks in another way."""

import base64
import json
import re
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import yaml
from cryptography.x509 import DNSName

from e2e.harness.balancer import Balancer
from e2e.harness.commands import Command
from e2e.harness.definitions import definition
from e2e.harness.product import Gatekeeper
from e2e.harness.timings import shortened
from e2e.harness.yunikorn import YuniKorn, leaf, queues_yaml
from gatekeeper import names
from gatekeeper.cli.doctor import checks, gating
from gatekeeper.cli.doctor.facts import Facts
from gatekeeper.kube import lease
from gatekeeper.kube.client import Client
from gatekeeper.kube.discovery import served_path
from gatekeeper.kube.errors import ApiError
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.install import shipped_manifest
from gatekeeper.sandbox.kubeconfig import write_kubeconfig
from gatekeeper.sandbox.processes import LOOPBACK, free_port
from gatekeeper.sandbox.programs import program
from gatekeeper.sandbox.waiting import in_background
from gatekeeper.webhook import x509

pytestmark = pytest.mark.sandbox

RBAC = "rbac.authorization.k8s.io"
UNGATE = {"spec": {"schedulingGates": None}}
WEBHOOKS = "MutatingWebhookConfiguration"


@pytest.fixture(scope="module")
async def own_sandbox(version):
    async with Sandbox.start(version, audit=True) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def cluster(own_sandbox):
    return own_sandbox.cluster


@pytest.fixture(scope="module")
async def product(cluster, own_sandbox):
    helm = Command([await program("helm")], cluster.kubeconfig, own_sandbox.directory)
    balancer = Balancer()
    async with in_background(balancer.run()):
        yield Gatekeeper(cluster, own_sandbox, balancer, helm)


@pytest.fixture(scope="module")
def cli(cluster, own_sandbox):
    return Command([sys.executable, "-m", "gatekeeper", "doctor"], cluster.kubeconfig, own_sandbox.directory)


@pytest.fixture
def finds(cluster):
    """Waits until a check finds exactly this, as the API server's caches catch up. Each is `status: a pattern`."""

    async def wait(check, *expected, namespace=None, client=cluster.client):
        async def found():
            findings = await checks.findings_of(checks.CHECKS[check](Facts(client, namespace, None)))
            lines = [f"{status}: {message} -> {remedy}" for status, message, remedy in findings]
            assert len(lines) == len(expected), lines
            assert all(map(re.match, expected, lines)), lines
            assert all(bool(remedy) == (status != "ok") for status, _, remedy in findings)
            return True

        await cluster.until(found, f"the findings of {check}", 20)

    return wait


def shipped():
    return [obj for obj in yaml.safe_load_all(shipped_manifest()) if obj]


def without_rights(*resources):
    objects = shipped()
    for role in objects:
        if role["kind"] == "ClusterRole":
            for rule in (rule for rule in role["rules"] if "resources" in rule):
                rule["resources"] = [each for each in rule["resources"] if each not in resources] or ["none"]
    return yaml.safe_dump_all(objects)


async def grant(team, role, kind="ClusterRoleBinding"):
    subject = {"kind": "ServiceAccount", "name": "default", "namespace": team.namespace}
    binding = {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": {"name": f"{team.prefix}{role}"}}
    await team.apply(
        binding | {"roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}, "subjects": [subject]}
    )
    return await team.cluster.kubeconfig_for(team.namespace, "default")


def statuses(done):
    """Each check's gravest, which comes first."""
    found = {}
    for finding in json.loads(done.stdout)["findings"]:
        found.setdefault(finding["check"], finding["status"])
    return found


async def test_before_an_install_it_says_what_is_missing_and_exits_with_1(cli):
    done = await cli("-o", "json", check=False)
    found = statuses(done)
    assert (done.returncode, done.stderr, list(found)) == (1, "", list(checks.CHECKS))
    faults = {"definitions", "rights", "replicas", "leader", "policies", "gating", "certificate", "dry-run"}
    assert {check for check in found if found[check] == "fault"} == faults


async def test_a_sound_installation_passes_every_check_and_is_left_unchanged(team, cli, own_sandbox):
    queue = await team.queue("dev", max={"cpu": 1})
    for name in ("running", "waiting"):
        await team.pod(name, queue=queue, cpu=1)
    kubeconfig = await grant(team, "cluster-admin")
    await team.expect(released=1, gated=1)
    assert statuses(await cli("-o", "json", kubeconfig=kubeconfig)) == dict.fromkeys(checks.CHECKS, "ok")

    writes = map(json.loads, own_sandbox.audit_log.read_text().splitlines())
    user = f"system:serviceaccount:{team.namespace}:default"
    sent = {
        (each["objectRef"]["resource"], "dryRun=All" in each["requestURI"])
        for each in writes
        if each["user"]["username"] == user
    }
    assert sent == {("subjectaccessreviews", False), ("pods", True)}


async def test_a_tenant_is_told_each_right_that_a_check_lacks_and_they_are_all_that_it_takes(team, cli):
    kubeconfig = await grant(team, "edit", "RoleBinding")
    found = statuses(await cli("-o", "json", "-n", team.namespace, kubeconfig=kubeconfig))
    assert found == dict.fromkeys(checks.CHECKS, "skipped") | {"definitions": "ok", "dry-run": "ok"}

    await grant(team, team.namespace)
    rules = []
    async with Client.connect(kubeconfig) as client:

        async def all_run():
            findings = [
                each for part in (await checks.run(Facts(client, team.namespace, None))).values() for each in part
            ]
            for finding in findings:
                if finding.status != "ok":
                    verb, resource, group = re.match(
                        r"You lack the right to (\w+) (\w+)\.?(\S*) ", finding.message
                    ).groups()
                    rules.append({"verbs": [verb], "resources": [resource], "apiGroups": [group]})
            await team.apply(
                {
                    "apiVersion": f"{RBAC}/v1",
                    "kind": "ClusterRole",
                    "metadata": {"name": team.namespace},
                    "rules": rules,
                }
            )
            return {finding.status for finding in findings} == {"ok"}

        await team.cluster.until(all_run, "every check to run", 60)


async def test_a_viewer_gets_the_checks_of_queues_and_pods(team, cli):
    found = statuses(await cli("-o", "json", kubeconfig=await grant(team, "view")))
    assert {check for check in found if found[check] == "ok"} >= {"queues", "pods", "resource-quotas"}


async def test_invalid_queues_and_pods_that_can_never_run(team, cli, finds):
    good = await team.queue("training", max={"cpu": 1})
    bad = await team.queue("bad", wait=False, max={"cpu": "50%"})
    await finds("queues", f"fault: Queue {bad} is invalid: spec.max.cpu is a percentage with no base")
    await team.job("typo", parallelism=5, queue=good[:-1], cpu=1)
    await team.pod("huge", queue=good, cpu=2)
    gone = await team.queue("gone")
    await team.pod("orphan", queue=gone)
    await team.expect(released={"orphan"}, settle=0)
    await team.cluster.delete("QuotaQueue", gone)
    await finds(
        "pods",
        f"fault: Waiting as QueueNotFound in queue {good[:-1]}: {team.namespace}/typo-.* and 2 more.* mean {good}",
        f"warning: Waiting as ExceedsMax in queue {good}: {team.namespace}/huge",
        f"warning: Queue {gone} does not exist, but released pods name it: 1",
    )
    for index in range(12):
        await team.queue(f"bad-{index}", wait=False, max={"cpu": "50%"})
    done = await cli(check=False)
    assert (done.returncode, done.stdout.count("-> Correct it: kubectl edit quotaqueue")) == (1, 10)
    assert "3 more: -o json lists them all" in done.stdout
    assert done.stdout.endswith("Faults: 14. Warnings: 2. Skipped: 0.\n")


async def test_slips_that_leave_every_queue_valid(team, finds):
    queue = await team.queue("ml", max={"nvidia.com/gpus": 1, "cpu": 1}, guaranteed={"cpu": 2})
    await finds("queues", f"warning: Queue {queue}: guaranteed cpu is 2, above the max of 1")
    await finds("spelling", "ok")
    await team.pod("big", queue=queue, gpu=2)
    await team.cluster.patch("Namespace", team.namespace, {"metadata": {"labels": {names.DEFAULT_QUEUE: queue[:-1]}}})
    await finds(
        "spelling",
        f"warning: Queue {queue} has nvidia.com/gpus in its max, but its pods or its path have nvidia.com/gpu",
        f"warning: Namespace {team.namespace} has .* mean {queue}.* correct the default-queue label",
    )


async def test_a_slip_is_found_where_an_ancestor_limits_the_right_resource(team, finds):
    await team.queue("org", max={"nvidia.com/gpu": 8, "nvidia.com/mig-1g.10gb": 8})
    await team.queue("org.sliced", max={"nvidia.com/mig-2g.10gb": 1})
    await finds("spelling", "ok")
    queue = await team.queue("org.ml", max={"nvidia.com/gpus": 1})
    await finds("spelling", f"warning: Queue {queue} has nvidia.com/gpus in its max, .* have nvidia.com/gpu\\.")


async def test_a_node_of_two_listed_flavors(team, finds):
    spot, l4 = await team.flavor("spot", {"capacity": "spot"}), await team.flavor("l4", {"gpu": "l4"})
    await team.queue("ml", flavors=[{"name": spot}, {"name": l4}])
    await team.node("apart", labels={"gpu": "l4"})
    await finds("flavors", "ok")
    node = await team.node("both", labels={"gpu": "l4", "capacity": "spot"})
    await finds("flavors", f"warning: Node {node} is of the flavors {l4}, {spot}")


async def test_flavors_that_are_missing_and_pods_that_have_none_or_a_malformed_annotation(team, finds):
    queue = await team.queue("ml", wait=False, flavors=[{"name": f"{team.prefix}l4"}])
    await finds("queues", f"fault: Queue {queue} is invalid: spec.flavors: QuotaFlavor {team.prefix}l4 does not exist")
    await team.flavor("l4", {"pool": "l4"})
    for name in ("incomplete", "malformed"):
        await team.pod(name, queue=queue, annotations={names.APPLICATION: name, names.GANG_SIZE: "2"})
    await team.cluster.patch("Pod", "malformed", {"metadata": {"annotations": {names.GANG_SIZE: "x"}}}, team.namespace)
    await team.pod("picky", queue=queue, spec={"nodeSelector": {"pool": "t4"}})
    await finds(
        "pods",
        f"warning: Waiting as GangIncomplete in queue {queue}: {team.namespace}/malformed. -> .*positive whole number",
        f"warning: Waiting as NoFlavor in queue {queue}: {team.namespace}/picky. -> .*node selector rules it out",
    )


async def test_a_release_that_another_policy_refuses_is_a_fault_until_it_goes_through(team, finds):
    queue = await team.queue("dev", mode="Hold")
    await team.pod("stuck", queue=queue)
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": team.namespace}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    refusal = {"expression": "object.metadata.name != 'stuck'", "message": "no fitting constraint"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [refusal]}
    await team.apply(common | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    binding = {"policyName": team.namespace, "validationActions": ["Deny"]}
    await team.apply(common | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})

    async def refusing():
        with suppress(ApiError):
            return not await team.cluster.patch("Pod", "stuck", {}, team.namespace)
        return True

    await team.cluster.until(refusing, "the policy to take effect")
    await team.queue("dev")
    await finds("releases", f"fault: .* from {team.namespace}/stuck. -> .*no fitting constraint")
    await team.cluster.delete("ValidatingAdmissionPolicyBinding", team.namespace)
    await team.cluster.until(lambda: team.cluster.patch("Pod", "stuck", UNGATE, team.namespace), "the gate to go")
    await finds("releases", "ok")


async def test_a_resource_quota_matters_where_pods_queue(team, finds):
    async def limit(**hard):
        await team.apply(
            {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "old"}, "spec": {"hard": hard}}
        )

    await limit(cpu="4", **{"requests.storage": "1Ti", "gold.storageclass.storage.k8s.io/requests.storage": "1Ti"})
    await finds("resource-quotas", "ok")
    queue = await team.queue("dev", namespaces=[team.namespace])
    await finds("resource-quotas", f"warning: ResourceQuota {team.namespace}/old counts gated pods against its cpu, so")
    await team.queue("dev")
    await limit(pods="2", **{"requests.nvidia.com/gpu": "0"})
    await team.cluster.until(lambda: team.pod("first", queue=queue), "the quota to be counted")
    await finds("resource-quotas", "ok")
    await team.pod("second", queue=queue)
    await finds("resource-quotas", "warning: .* is at its limit of pods")
    await finds("dry-run", "skipped: .*not by us: .*exceeded quota", namespace=team.namespace)


async def test_the_trial_pod_suits_a_restricted_namespace(team, finds):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    await team.cluster.patch("Namespace", team.namespace, {"metadata": {"labels": labels}})
    await finds("dry-run", "ok", namespace=team.namespace)
    await finds("dry-run", "skipped: .* never gated", namespace="kube-system")
    await finds("dry-run", "skipped: .*not found", namespace="no-such")


async def test_queues_above_the_autoscalers_ceiling(installed, plain_team, finds):
    team = plain_team
    await team.apply(definition("karpenter.sh", "NodePool", "nodepools", "v1"))
    await team.apply(definition("autoscaling.x-k8s.io", "CapacityQuota", "capacityquotas", "v1alpha1"))
    for name in ("a", "b"):
        pool = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}}
        await team.apply(pool | {"spec": {"limits": {"cpu": 5, "memory": "8Gi"}}})
        await team.queue(name, wait=False, max={"cpu": 6})
    await finds("ceiling", r"warning: .* 12 of cpu against 10, any amount of memory against 16Gi.*nodePools: \[a, b\]")
    await team.queue("root", wait=False, max={"cpu": 11, "memory": "16Gi"})
    await finds("ceiling", r"warning: .* can buy: 11 of cpu against 10\. ")
    gpus = await team.flavor("gpus", {"pool": "a"}, resources=["nvidia.com/gpu"])
    flavors = [{"name": name, "max": {"cpu": 4}} for name in (gpus, await team.flavor("any", {"pool": "b"}))]
    await team.queue("root", wait=False, max={"memory": "16Gi"}, flavors=flavors)
    await finds("ceiling", "ok: The queues stay within")
    await team.queue("root", wait=False, max={"memory": "16Gi"}, flavors=flavors[:1])
    await finds("ceiling", r"warning: .* can buy: 12 of cpu against 10\. ")
    await team.queue("root", wait=False, capacityFrom={"nodePools": ["a", "b"]})
    await finds("ceiling", "ok: The queues stay within")

    for name, selector in (("all", {}), ("part", {"selector": {"matchLabels": {"spot": "true"}}})):
        quota = {"apiVersion": "autoscaling.x-k8s.io/v1alpha1", "kind": "CapacityQuota", "metadata": {"name": name}}
        await team.apply(quota | {"spec": {"limits": {"resources": {"cpu": 8}}, **selector}})
    await finds("ceiling", "warning: .* CapacityQuota all can buy: 10 of cpu against 8")


async def test_with_the_controller_down_and_its_certificate_wrong(gatekeeper, cluster, finds, monkeypatch):
    async def store(lifetime):
        data = x509.issue(DNSName(f"{names.SERVICE}.{names.PRODUCT}.svc"), datetime.now(UTC), lifetime)
        encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
        await cluster.patch("Secret", names.CERTIFICATE_SECRET, {"data": encoded}, names.PRODUCT)

    # An hour's error in our clock does not hide a leader that renews.
    ahead = SimpleNamespace(time=lambda: time.time() + 3600, monotonic=time.monotonic)
    with monkeypatch.context() as clock:
        clock.setattr("gatekeeper.cli.doctor.controller.time", ahead)
        await finds("leader", "ok")
    await gatekeeper.replicas[0].process.kill()
    monkeypatch.setattr(lease, "RENEW_EVERY", 0.1)
    await cluster.patch("Lease", names.LEASE, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}, names.PRODUCT)
    await finds("leader", "fault: No replica holds the Lease")
    await finds("dry-run", "fault: .* cannot be created .*failed calling webhook.* -> .*cannot reach the replicas")

    await store(timedelta(days=3))
    await finds("certificate", "fault: The caBundle of .* does not vouch", "warning: The certificate lasts until")
    await store(timedelta(minutes=-1))
    await finds("certificate", "fault: .* has no current certificate")
    await cluster.delete("Secret", names.CERTIFICATE_SECRET, names.PRODUCT)


async def test_the_trial_pod_shows_a_namespace_that_is_left_out(installed, finds):
    await installed.install(shipped_manifest().replace('["kube-system",', '["default",'))
    await finds("dry-run", "fault: .* gets no gate", namespace="default")


async def test_replicas_that_do_not_come_up_say_why(installed, plain_team, own_sandbox, finds):
    team, (deployment,) = plain_team, [obj for obj in shipped() if obj["kind"] == "Deployment"]
    await team.apply(deployment)
    await finds("replicas", "fault: 0 of 2 .* Unschedulable: no nodes .* -> Add a node")
    node = await team.node()
    await finds("replicas", "ok: 2 of 2")

    own_sandbox.kubelets.mark_dead(node)
    pod, _ = await team.cluster.list("Pod", names.PRODUCT)
    (container,) = pod["status"]["containerStatuses"]
    container |= {"ready": False, "started": False, "state": {"waiting": {"reason": "ImagePullBackOff"}}}
    status = {"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [container]}
    await team.cluster.patch("Pod", pod["metadata"]["name"], {"status": status}, names.PRODUCT, subresource="status")
    await finds("replicas", "warning: 1 of 2 .* ImagePullBackOff.* -> Set image.repository")
    own_sandbox.kubelets.revive(node)
    await team.cluster.patch("Deployment", names.PRODUCT, {"spec": {"replicas": 0}}, names.PRODUCT)
    await finds("replicas", "fault: The Deployment is scaled to 0")


@pytest.mark.own_replicas
async def test_just_after_an_install_the_first_leader_is_waited_for(gatekeeper, team, cluster, finds):
    await team.node()
    await team.apply(*(obj for obj in shipped() if obj["kind"] == "Deployment"))
    await finds("replicas", "ok: 2 of 2")
    await cluster.delete("Lease", names.LEASE, names.PRODUCT)
    await gatekeeper.start(prelude=shortened(lease_duration=4))
    (finding,) = await checks.findings_of(checks.CHECKS["leader"](Facts(cluster.client, None, None)))
    assert finding.status == "ok", finding


async def test_a_right_that_the_controller_lacks_is_as_grave_as_what_needs_it(installed, plain_team, finds):
    team = plain_team
    await finds("features", "ok")
    await team.queue("evicting", wait=False, eviction={"whenBorrowing": True})
    await finds("features", "warning: Queue .*evicting asks for eviction.*pods/eviction.* -> .*eviction.enabled")
    await team.queue("evicting", wait=False, eviction={"whenBorrowing": False})

    await installed.install(without_rights("events", "tokenreviews", "statefulsets", "resourceclaims", "rayclusters"))
    dra = "resourceclaims, " * bool(await served_path(team.cluster.client, "resource.k8s.io", "resourceclaims"))
    await finds(
        "rights",
        r"fault: .* may not create events, create tokenreviews\.",
        f"warning: .* may not list and watch {dra}statefulsets, so",
    )
    await finds("features", "ok")
    await team.queue("gpu", wait=False, max={"gpu.example.com.deviceclass.resource.k8s.io/devices": 8})
    await finds("features", "fault: Queue .*gpu asks for a limit on devices.* list resourceclaims")


async def test_every_shipped_policy_is_missed_and_so_is_the_definition_of_flavors(installed, cluster, finds):
    kind = "ValidatingAdmissionPolicy"
    assert {obj["metadata"]["name"] for obj in shipped() if obj["kind"] == kind} == set(gating.POLICIES) - {
        f"{names.PRODUCT}-queue-owners"
    }
    await installed.install(shipped_manifest())
    await cluster.patch(f"{kind}Binding", names.PRODUCT, {"spec": {"validationActions": ["Audit"]}})
    await cluster.delete(f"{kind}Binding", f"{names.PRODUCT}-owners")
    await cluster.delete(kind, f"{names.PRODUCT}-workloads")
    await finds(
        "policies",
        "fault: .* quota-gatekeeper has no binding with the action Deny, so whoever may edit",
        "fault: .*-owners has no binding",
        "warning: .*-workloads is missing",
    )
    await cluster.delete("CustomResourceDefinition", f"quotaflavors.{names.GROUP}")
    await finds("definitions", "fault: The cluster does not serve QuotaFlavor")


async def test_gating_by_policy_needs_a_certificate_but_no_webhook(installed, plain_team, cluster, finds):
    await installed.stop()
    await installed.install(await installed.render(gating="Both"))
    await finds("gating", "warning: Both the webhook and the policy")
    by_policy = await installed.render(gating="Policy")
    (deployment,) = [obj for obj in yaml.safe_load_all(by_policy) if obj and obj["kind"] == "Deployment"]
    await plain_team.apply(deployment)
    await finds("gating", f"fault: .* left from another mode.* -> kubectl delete {WEBHOOKS.lower()} quota-gatekeeper")

    await installed.install(by_policy)
    await cluster.delete("Secret", names.CERTIFICATE_SECRET, names.PRODUCT)
    await finds("certificate", "fault: .* has no current certificate")
    await installed.start()
    for check in ("rights", "policies", "gating", "certificate", "dry-run"):
        await finds(check, "ok")
    await cluster.delete("MutatingAdmissionPolicy", f"{names.PRODUCT}-jobs")
    await finds("gating", "fault: .* a Job's own queue is ignored")
    await cluster.delete("MutatingAdmissionPolicyBinding", names.PRODUCT)
    await finds("gating", "fault: Neither")


@pytest.mark.own_replicas
async def test_in_front_of_yunikorn(team, gatekeeper, own_sandbox, cli, finds):
    yunikorn = await YuniKorn.install(team, gatekeeper, own_sandbox)
    await yunikorn.configure(queues_yaml(leaf("dev", 4)))
    await yunikorn.guard()
    assert statuses(await cli("-o", "json")) == dict.fromkeys(checks.CHECKS, "ok")
    await gatekeeper.replicas[0].process.kill()
    await finds("dry-run", "fault: .* gets no gate.* -> .*cannot reach the replicas")
    await yunikorn.configure(queues_yaml(leaf("dev", "many")))
    await finds("queues", "fault: YuniKorn's configuration is invalid")


async def test_a_cluster_that_does_not_answer_is_one_line(cli, tmp_path):
    kubeconfig = write_kubeconfig(tmp_path / "config", {"server": f"https://{LOOPBACK}:{free_port()}"}, "token")
    done = await cli(kubeconfig=kubeconfig, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith("error: no answer from")
