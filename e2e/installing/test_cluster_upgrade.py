"""A Helm release under `gating: Policy`, on a cluster that moves to 1.36, where the policy's API is `v1`.

The sandbox cannot fetch that version, so `KUBE_APISERVER_1_36` names the program.
"""

import os
from pathlib import Path

import pytest

from e2e.harness.commands import Command
from e2e.harness.pods import is_gated, template
from e2e.harness.product import CHART
from gatekeeper import names
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.programs import program

NEWER = os.environ.get("KUBE_APISERVER_1_36", "")
pytestmark = [pytest.mark.sandbox, pytest.mark.skipif(not NEWER, reason="needs 1.36: set KUBE_APISERVER_1_36")]

GROUP = "admissionregistration.k8s.io"
HERE = f"--namespace={names.PRODUCT}"
UPGRADE = ("upgrade", names.PRODUCT, CHART, HERE, "--reset-then-reuse-values")


@pytest.fixture
async def own_sandbox():
    async with Sandbox.start("1.34", scheduler=False, controller_manager=False) as sandbox:
        yield sandbox


@pytest.fixture
async def kubectl(own_sandbox, tmp_path):
    return Command([await program("kubectl")], own_sandbox.kubeconfig, tmp_path)


@pytest.fixture(params=["helm", "helm@4"])
async def helm(request, own_sandbox, tmp_path):
    helm = Command([await program(request.param)], own_sandbox.kubeconfig, tmp_path)
    await helm("install", names.PRODUCT, CHART, HERE, "--create-namespace", "--set=gating=Policy")
    return helm


async def policies(kubectl):
    kinds = "mutatingadmissionpolicies,mutatingadmissionpolicybindings"
    return (await kubectl("get", kinds, "-o=jsonpath={.items[*].metadata.uid}")).stdout.split()


async def until_gating(cluster):
    pod = {"apiVersion": "v1", "kind": "Pod", **template(queue="q")}
    pod["metadata"] |= {"name": "probe", "namespace": "default"}

    async def gates():
        return is_gated(await cluster.create(pod, dry_run=True))

    await cluster.until(gates, "the policy to gate a pod")


async def test_an_upgrade_while_both_versions_are_served_moves_the_release_to_v1(own_sandbox, helm, kubectl):
    before = await policies(kubectl)
    await own_sandbox.upgrade_apiserver(Path(NEWER), "1.36", f"--runtime-config={GROUP}/v1beta1=true")
    await helm(*UPGRADE)
    assert await policies(kubectl) == before != []
    await own_sandbox.upgrade_apiserver(Path(NEWER), "1.36")
    await helm(*UPGRADE)
    await until_gating(own_sandbox.cluster)


async def test_once_the_beta_is_off_the_release_is_installed_anew_over_its_objects(own_sandbox, helm, kubectl):
    before = await policies(kubectl)
    await own_sandbox.upgrade_apiserver(Path(NEWER), "1.36")
    await until_gating(own_sandbox.cluster)
    refused = await helm(*UPGRADE, check=False)
    assert 'no matches for kind "MutatingAdmissionPolicy"' in refused.stderr

    values = (await helm("get", "values", names.PRODUCT, HERE, "--output=yaml")).stdout
    await kubectl("delete", "secret", HERE, f"--selector=owner=helm,name={names.PRODUCT}")
    await helm("install", names.PRODUCT, CHART, HERE, "--values=-", stdin=values)
    await helm(*UPGRADE)
    assert await policies(kubectl) == before != []
    await until_gating(own_sandbox.cluster)
