"""A restore of etcd, in a sandbox of its own: it would leave any other test's scheduler behind."""

import pytest

from e2e.harness.pods import is_gated, template
from gatekeeper import names
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.install import install
from gatekeeper.sandbox.lease import vacate_lease
from gatekeeper.sandbox.processes import free_port
from gatekeeper.sandbox.replica import Replica, until_webhook_gates

pytestmark = pytest.mark.sandbox


@pytest.mark.slow
async def test_after_a_restore_the_books_are_those_of_the_restored_cluster(version, tmp_path):
    async def create(name):
        pod = template(queue="q")
        pod["metadata"]["name"] = name
        await cluster.create({"apiVersion": "v1", "kind": "Pod", **pod})

    async def allow(pods):
        queue = {"metadata": {"name": "q"}, "spec": {"max": {"pods": pods}}}
        await cluster.apply({"apiVersion": f"{names.GROUP}/v1alpha1", "kind": "QuotaQueue", **queue})

    async def expect(*wanted):
        async def holds():
            assert [pod["metadata"]["name"] for pod in await cluster.list("Pod") if not is_gated(pod)] == list(wanted)
            return True

        await cluster.until(holds, "the released pods")

    async with Sandbox.start(version, scheduler=False, controller_manager=False) as sandbox:
        cluster, port = sandbox.cluster, free_port()
        await install(cluster, port)
        await vacate_lease(cluster)
        replica = await Replica.start(sandbox, webhook_port=port)
        await allow(1)
        await until_webhook_gates(cluster)
        for name in "abc":
            await create(name)
        await expect("a")
        await sandbox.save_etcd(tmp_path / "snapshot")

        # More versions than the restored cluster will use up.
        for number in range(200):
            await cluster.patch("Namespace", "default", {"metadata": {"annotations": {"n": str(number)}}})
        await cluster.delete("Pod", "a", "default")
        await allow(2)
        await expect("b", "c")

        await sandbox.restore_etcd(tmp_path / "snapshot")
        await cluster.delete("Pod", "a", "default")
        await expect("b")
        await cluster.until(lambda: waits_alone(cluster), "the queue's status")
        await expect("b")
        replica.process.check()


async def waits_alone(cluster):
    status = (await cluster.get("QuotaQueue", "q"))["status"]
    return (status["admittedPods"], status["waitingPods"]) == (1, 1)
