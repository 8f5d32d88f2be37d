"""The chart under the tools and constraints of managed clusters. The replicas are scheduled, but run no code."""

from pathlib import Path

import pytest

from e2e.harness.commands import Command
from e2e.harness.pods import is_live
from gatekeeper import names
from gatekeeper.kube.client import STRATEGIC_MERGE
from gatekeeper.kube.discovery import served_path
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.programs import program

pytestmark = [pytest.mark.sandbox, pytest.mark.slow]

CHART = Path(__file__).parents[2] / "manifests" / "chart"
RELEASE = (names.PRODUCT, CHART, f"--namespace={names.PRODUCT}")
WEBHOOKS = ("MutatingWebhookConfiguration", names.WEBHOOK_CONFIGURATION)


@pytest.fixture(scope="module")
async def cluster(version):
    """Of its own, with as many nodes as the chart has replicas."""
    async with Sandbox.start(version) as sandbox:
        for node in ("one", "two"):
            await sandbox.kubelets.add_node(node)
        yield sandbox.cluster


@pytest.fixture(scope="module")
async def tools(cluster, version):
    return {
        name: Command([await program(name, version)], cluster.kubeconfig, cluster.kubeconfig.parent)
        for name in ("helm", "helm@4", "kubectl")
    }


@pytest.fixture
async def apply(tools):
    """Runs `kubectl apply` on what the chart renders. The last that was applied is deleted after the test."""
    rendered = []

    async def run(*values, flags=()):
        rendered.append((await tools["helm"]("template", *RELEASE, "--set=createNamespace=true", *values)).stdout)
        return await tools["kubectl"]("apply", "-f-", *flags, stdin=rendered[-1])

    yield run
    # A namespace takes seconds to go.
    kept = "--selector=!pod-security.kubernetes.io/enforce"
    await tools["kubectl"]("delete", "-f-", kept, stdin=rendered[-1])


async def edit_webhooks(cluster, manager, edit):
    entries = [{"name": entry["name"], **edit(entry)} for entry in (await cluster.get(*WEBHOOKS))["webhooks"]]
    path, params = await cluster.path(*WEBHOOKS), {"fieldManager": manager}
    await cluster.client.request("PATCH", path, {"webhooks": entries}, params=params, content_type=STRATEGIC_MERGE)
    return (await cluster.get(*WEBHOOKS))["webhooks"]


async def write_ca_bundle(cluster):
    return await edit_webhooks(cluster, names.PRODUCT, lambda entry: {"clientConfig": {"caBundle": "Y2E="}})


def narrowed_as_by_aks(entry):
    term = {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}
    return {"namespaceSelector": {"matchExpressions": [*entry["namespaceSelector"]["matchExpressions"], term]}}


async def test_on_the_hosts_network_a_rollout_ends_although_every_node_has_a_replica(cluster, apply):
    async def running(image):
        pods = [pod for pod in await cluster.list("Pod", names.PRODUCT) if is_live(pod)]
        seen = [(pod["spec"]["containers"][0]["image"], pod["status"]["phase"]) for pod in pods]
        assert seen == [(image, "Running")] * 2
        return [pod["spec"] for pod in pods]

    for tag in ("old", "new"):
        applied = await apply("--set=hostNetwork=true,ports.webhook=9443", f"--set=image.tag={tag}")
        assert not applied.stderr
        specs = await cluster.until(lambda tag=tag: running(f"{names.PRODUCT}:{tag}"), f"the {tag} replicas")
    assert {spec["nodeName"] for spec in specs} == {"one", "two"}
    for spec in specs:
        assert spec["dnsPolicy"] == "ClusterFirstWithHostNet"
        assert [port["hostPort"] for port in spec["containers"][0]["ports"]] == [9443, 8080]


async def test_a_gitops_tool_finds_no_drift_once_the_controller_has_written_its_ca_bundle(cluster, tools, apply):
    """Argo CD compares as a client-side apply does, and Flux as a forced server-side one."""
    values = []
    if path := await served_path(cluster.client, "admissionregistration.k8s.io", "mutatingadmissionpolicies"):
        version = path.removeprefix("/apis/").rpartition("/")[0]
        values = ["--set=gating=Both", f"--api-versions={version}/MutatingAdmissionPolicy"]
    await apply(*values)
    written = await write_ca_bundle(cluster)
    # A default that the chart leaves out of a list's entry shows here. kubectl resends any budget's selector.
    patched = [line for line in (await apply(*values)).stdout.splitlines() if not line.endswith(" unchanged")]
    assert [line for line in patched if not line.startswith("poddisruptionbudget")] == []

    rendered = (await tools["helm"]("template", *RELEASE, "--set=createNamespace=true", *values)).stdout
    as_flux = ("--server-side", "--force-conflicts", "--field-manager=helm-controller")
    difference = await tools["kubectl"]("diff", *as_flux, "-f-", stdin=rendered, check=False)
    assert difference.returncode == 0, difference.stdout + difference.stderr
    assert (await cluster.get(*WEBHOOKS))["webhooks"] == written


@pytest.mark.parametrize(("tool", "flags"), [("helm", ()), ("helm@4", ("--force-conflicts",))])
async def test_an_upgrade_takes_back_a_selector_that_another_manager_has_edited(cluster, tools, tool, flags):
    helm = tools[tool]
    await helm("install", *RELEASE, "--create-namespace")
    try:
        assert (await cluster.get(*WEBHOOKS))["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true"
        ours = await write_ca_bundle(cluster)
        assert await edit_webhooks(cluster, "admissionsenforcer", narrowed_as_by_aks) != ours

        await helm("upgrade", *RELEASE, *flags)
        assert (await cluster.get(*WEBHOOKS))["webhooks"] == ours
        # Once is enough, and the controller's own field is no conflict.
        await helm("upgrade", *RELEASE, "--set=logLevel=debug")
        assert (await cluster.get(*WEBHOOKS))["webhooks"] == ours
    finally:
        await helm("uninstall", names.PRODUCT, f"--namespace={names.PRODUCT}")
