"""A start that cannot succeed ends in one line that names the remedy."""

import socket
from functools import partial

import pytest

from e2e.faults import proxy as wire
from e2e.faults.proxy import Proxy
from e2e.harness.commands import failed_start
from gatekeeper import names
from gatekeeper.sandbox.install import shipped_manifest
from gatekeeper.sandbox.kubeconfig import write_kubeconfig
from gatekeeper.sandbox.processes import LOOPBACK
from gatekeeper.sandbox.waiting import until

pytestmark = pytest.mark.sandbox


@pytest.fixture
def failure(cli):
    return partial(failed_start, cli)


async def test_bad_credentials_are_named(failure, sandbox, tmp_path):
    cluster = {"server": sandbox.server, "certificate-authority": str(sandbox.certificate)}
    assert "check the credentials" in await failure(write_kubeconfig(tmp_path / "config", cluster, "expired"))


async def test_missing_rights_are_listed(failure, cluster):
    line = await failure(await cluster.kubeconfig_for("default", "default"))
    assert "may not list pods, watch pods, patch pods" in line
    assert "create tokenreviews, create subjectaccessreviews" in line
    assert "apply manifests/install.yaml" in line


async def test_a_missing_crd_is_named(failure, installed, cluster):
    definition = ("CustomResourceDefinition", f"quotaqueues.{names.GROUP}")
    await installed.stop()
    # As a manifest of the test's own, so that the next test gets a fresh install.
    await installed.install(shipped_manifest())
    await cluster.delete(*definition)

    async def gone():
        return not await cluster.find(*definition)

    await until(gone, "the definition to go")
    line = await failure(await cluster.kubeconfig_for(names.PRODUCT, names.PRODUCT))
    assert "no QuotaQueue resource: install it with kubectl apply" in line


@pytest.mark.parametrize("which", ["webhook", "metrics"])
@pytest.mark.webhook
async def test_a_busy_port_is_named_with_its_flag(failure, installed, cluster, which):
    kubeconfig = await cluster.kubeconfig_for(names.PRODUCT, names.PRODUCT)
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        line = await failure(kubeconfig, **{which: port})
    assert f"cannot listen on port {port}" in line
    assert f"choose another --{which}-address" in line


@pytest.mark.own_replicas
async def test_a_busy_api_server_delays_a_start_and_a_stop_meanwhile_is_clean(gatekeeper, sandbox):
    async with Proxy.open(sandbox) as proxy:
        with proxy.fault(wire.anything, wire.refuse(429)):
            patient, stopped = [await gatekeeper.start(server=proxy.url, wait=False) for _ in range(2)]
            await until(lambda: all("cannot start yet" in each.process.log() for each in (patient, stopped)), "tries")
            assert await stopped.process.stop() == 0
        await patient.until_ready()
        await patient.process.kill()
