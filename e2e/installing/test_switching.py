"""Switching the way of gating, and leaving, with Helm itself and under a stream of new pods."""

import asyncio
import itertools
import math
import sys
from contextlib import asynccontextmanager

import pytest

from e2e.harness.balancer import Balancer
from e2e.harness.commands import Command, post_renderer
from e2e.harness.definitions import definition
from e2e.harness.jobs import marker, until_held
from e2e.harness.pods import is_gated, template
from e2e.harness.product import CHART, Gatekeeper
from gatekeeper import names
from gatekeeper.kube import provisioning
from gatekeeper.kube.discovery import served_path
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.lease import vacate_lease
from gatekeeper.sandbox.programs import program
from gatekeeper.sandbox.replica import until_webhook_gates
from gatekeeper.sandbox.waiting import in_background

pytestmark = pytest.mark.sandbox

HERE = f"--namespace={names.PRODUCT}"
RELEASE = (names.PRODUCT, CHART, HERE, "--create-namespace")
GATED = {"schedulingGates": [{"name": names.GATE}]}


@pytest.fixture(scope="module")
async def own_sandbox(version):
    """One that only Helm installs into."""
    async with Sandbox.start(version, scheduler=False) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def cluster(own_sandbox):
    return own_sandbox.cluster


@pytest.fixture
async def helm(cluster, tmp_path):
    return Command([await program("helm")], cluster.kubeconfig, tmp_path)


@pytest.fixture
async def kubectl(cluster, version, tmp_path):
    return Command([await program("kubectl", version)], cluster.kubeconfig, tmp_path)


@pytest.fixture
def cli(cluster, tmp_path):
    return Command([sys.executable, "-m", "gatekeeper"], cluster.kubeconfig, tmp_path)


@pytest.fixture
def balancer():
    return Balancer()


@pytest.fixture
async def gatekeeper(cluster, own_sandbox, balancer, helm):
    async with in_background(balancer.run()):
        await vacate_lease(cluster)
        yield (gatekeeper := Gatekeeper(cluster, own_sandbox, balancer))
        await gatekeeper.stop()
        await helm("uninstall", names.PRODUCT, HERE, "--ignore-not-found")


@pytest.fixture
def deploy(gatekeeper, cluster, helm, balancer, tmp_path):
    """Installs or upgrades, and rolls the replicas as the Deployment would. Returns the ways that are installed."""
    renderer = post_renderer(tmp_path, balancer.port)
    running = []

    async def run(gating, *flags):
        if gating == "Policy":
            await gatekeeper.require_policies()
        await helm("upgrade", "--install", *RELEASE, f"--post-renderer={renderer}", f"--set=gating={gating}", *flags)
        deployment = await cluster.get("Deployment", names.PRODUCT, names.PRODUCT)
        arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        if arguments != running:
            running[:], old = arguments, gatekeeper.replicas
            new = await gatekeeper.start(*(flag for flag in arguments if flag.startswith("--gating")))
            for replica in old:
                assert await replica.process.stop() == 0
            await new.until_leading()
        await until_webhook_gates(cluster)
        manifest = (await helm("get", "manifest", names.PRODUCT, HERE)).stdout
        kinds = {"Webhook": "MutatingWebhookConfiguration", "Policy": "MutatingAdmissionPolicy"}
        return {way for way, kind in kinds.items() if f"kind: {kind}\n" in manifest}

    return run


@asynccontextmanager
async def stream(team, queue, pause, stored=math.inf):
    """Creates pods for the length of the block, which fails if one is refused. Yields whether each was born gated.

    Those after the first `stored` are dry runs, which pass the same admission and leave nothing to clean up.
    """
    born_gated = []

    async def create():
        for number in itertools.count():
            new = team.manifest(f"new-{number}", queue=queue)
            born_gated.append(is_gated(await team.cluster.create(new, dry_run=number >= stored)))
            await asyncio.sleep(pause)

    async with in_background(create()):
        await team.cluster.until(lambda: born_gated, "the first pod")
        yield born_gated


@pytest.mark.slow
async def test_no_pod_is_refused_or_slips_past_a_switch_either_way(deploy, gatekeeper, plain_team):
    await gatekeeper.require_policies()
    # A replica outlives the rights that only the webhook needs.
    gatekeeper.tolerate("mutatingwebhookconfigurations")
    assert await deploy("Webhook") == {"Webhook"}
    queue = await plain_team.queue("q", max={"pods": 3})
    async with stream(plain_team, queue, pause=0.03, stored=10) as born_gated:
        for way in ("Policy", "Webhook"):
            assert await deploy(way) == {"Webhook", "Policy"}
            assert await deploy(way) == {way}
        # An API server applies a deleted policy for up to a second more.
        await asyncio.sleep(1.5)
    assert all(born_gated)
    seen = await plain_team.expect(released=3, gated=7)
    await plain_team.delete(min(seen["released"]))
    await plain_team.expect(released=3, gated=6, settle=0)


@pytest.mark.parametrize("gating", ["Webhook", "Policy"])
@pytest.mark.slow
async def test_uninstall_leaves_no_pod_gated_although_more_keep_coming(
    gating, deploy, gatekeeper, plain_team, cli, kubectl, helm
):
    team = plain_team
    # No kubelet stops the replica when its Deployment and its rights go.
    gatekeeper.tolerate("is forbidden")
    await team.apply(definition("monitoring.coreos.com", "ServiceMonitor", "servicemonitors", "v1", "Namespaced"))
    await team.cluster.path("ServiceMonitor")
    await deploy(gating, "--set=serviceMonitor.enabled=true")
    flavor = await team.flavor("spot", {"spot": "true"})
    queue = await team.queue("q", max={"pods": 0}, flavors=[{"name": flavor}])
    label = {"app.kubernetes.io/name": names.PRODUCT, "app.kubernetes.io/version": "1"}
    await team.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "theirs", "labels": label}})
    await team.pod("waits", queue=queue)
    unasked = await cli("uninstall", check=False)
    assert (unasked.returncode, unasked.stdout, "pass --yes" in unasked.stderr) == (1, "", True)
    await team.expect(gated={"waits"}, settle=0)
    async with stream(team, queue, pause=0.1) as born_gated:
        done = await cli("uninstall", "--yes")
    assert (born_gated[0], born_gated[-1]) == (True, False)
    await team.expect(gated=0, settle=0, timeout=0)
    assert f"Helm still lists the release {names.PRODUCT}" in done.stdout

    manifest = (await helm("get", "manifest", names.PRODUCT, HERE)).stdout
    left = (await kubectl("get", "-f-", "--ignore-not-found", "-oname", stdin=manifest)).stdout.split()
    assert {name.partition(".")[0] for name in left} == {"customresourcedefinition"}
    assert await team.get("QuotaQueue", queue)
    assert await team.get("QuotaFlavor", flavor)
    assert (await team.get("Pod", "new-0"))["metadata"]["annotations"][names.FLAVOR] == flavor
    assert await team.get("ConfigMap", "theirs")


@pytest.fixture
def hasty(cluster, tmp_path):
    """The command, with no wait for late pods."""
    prelude = "from gatekeeper.cli import removal; removal._QUIET = 0; import gatekeeper.__main__"
    return Command([sys.executable, "-c", prelude], cluster.kubeconfig, tmp_path)


@pytest.mark.slow
async def test_a_bare_helm_uninstall_releases_nothing_and_says_how_to(gatekeeper, plain_team, hasty, helm):
    policies = await served_path(plain_team.cluster.client, "admissionregistration.k8s.io", "mutatingadmissionpolicies")
    await helm("install", *RELEASE, f"--set=gating={'Both' if policies else 'Webhook'}")
    await plain_team.pod("waits", spec=GATED)
    said = (await helm("uninstall", names.PRODUCT, HERE)).stdout
    assert "waiting-pods-stay-gated:run-gatekeeper-uninstall-to-release-them" in said
    await plain_team.expect(gated={"waits"})

    assert "Helm" not in (await hasty("uninstall", "--yes")).stdout
    await plain_team.expect(released={"waits"}, settle=0)
    assert "is not installed" in (await hasty("uninstall")).stdout


async def test_uninstall_resumes_only_the_jobs_that_we_hold_after_the_controller_has_gone(
    deploy, gatekeeper, plain_team, hasty, helm
):
    team = plain_team
    await deploy("Webhook")
    queue = await team.queue("q", max={"pods": 0}, waitingJobs="Suspend")
    await team.job("paused", queue=queue, job={"suspend": True})
    await team.job("held", queue=queue, job={"activeDeadlineSeconds": 600})
    await until_held(team, "held")
    await gatekeeper.stop()
    await helm("uninstall", names.PRODUCT, HERE)
    # As a leader would leave it that died between its two writes, long ago.
    stale = {"status": {"startTime": "2020-01-01T00:00:00Z"}}
    await team.cluster.patch("Job", "held", stale, team.namespace, subresource="status")
    assert f"Job {team.namespace}/held resumed" in (await hasty("uninstall", "--yes")).stdout
    await team.expect(released=1, gated=0, selector="app=held")
    assert marker(await team.get("Job", "held")) is None
    assert (await team.get("Job", "paused"))["spec"]["suspend"]


@pytest.mark.slow
async def test_uninstall_deletes_our_requests_for_nodes_and_no_others(plain_team, hasty, helm):
    team, kinds = plain_team, {"ProvisioningRequest": f"{provisioning.GROUP}/v1", "PodTemplate": "v1"}
    await team.apply(definition(provisioning.GROUP, "ProvisioningRequest", "provisioningrequests", "v1", "Namespaced"))
    await team.cluster.path("ProvisioningRequest")
    await helm("install", *RELEASE)
    for kind, version in kinds.items():
        body = {"apiVersion": version, "kind": kind} | ({"template": template()} if kind == "PodTemplate" else {})
        for name, labels in ("ours", {names.PROVISION: "ours"}), ("theirs", {}):
            await team.apply(body | {"metadata": {"name": name, "namespace": team.namespace, "labels": labels}})
    await hasty("uninstall", "--yes")
    for kind in kinds:
        assert [it["metadata"]["name"] for it in await team.cluster.list(kind, team.namespace)] == ["theirs"]


async def test_a_pod_that_cannot_be_released_fails_the_uninstall_and_stops_no_other(
    gatekeeper, plain_team, hasty, helm
):
    team = plain_team
    await helm("install", *RELEASE)
    await team.pod("stuck", spec=GATED, annotations={"padding": "x" * (256 * 1024 - 10)})
    await team.pod("waits", spec=GATED)
    done = await hasty("uninstall", "--yes", check=False)
    assert (done.returncode, f"{team.namespace}/stuck: " in done.stderr, "1 pods are" in done.stderr) == (1, True, True)
    await team.expect(released={"waits"}, gated={"stuck"}, settle=0)
    assert await team.cluster.get("Deployment", names.PRODUCT, names.PRODUCT)
