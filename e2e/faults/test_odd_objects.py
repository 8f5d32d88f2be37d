"""Objects that the API server stores and that no ordinary client would write."""

import json
import re
from pathlib import Path

import msgspec
import pytest

from e2e.harness.pods import container, template
from gatekeeper import names
from gatekeeper.kube.client import MERGE, METADATA_ONLY
from gatekeeper.sandbox.replica import until_webhook_gates

ODD = "an odd value goes here"
DEEP_FIELDS = b'{"f:a":' * 1500 + b"{}" + b"}" * 1500


def managed(version):
    return [{"manager": "odd", "operation": "Update", "apiVersion": version, "fieldsType": "FieldsV1", "fieldsV1": ODD}]


async def send(cluster, method, path, obj, odd, **options):
    """With `odd` in place of ODD, since no encoder would write it. Returns the answer's bytes."""
    body = msgspec.Raw(json.dumps(obj).encode().replace(f'"{ODD}"'.encode(), odd))
    return await cluster.client.request(method, path, body, **options)


async def deepen(cluster, kind, name, namespace=None):
    path = await cluster.path(kind, name, namespace)
    patch = {"metadata": {"managedFields": managed((await cluster.get(kind, name, namespace))["apiVersion"])}}
    stored = await send(cluster, "PATCH", path, patch, DEEP_FIELDS, content_type=MERGE, accept=METADATA_ONLY)
    assert DEEP_FIELDS in stored


async def test_a_deeply_nested_pod_is_gated_released_and_charged(team, gatekeeper, cli):
    queue = await team.queue("q", max={"cpu": 1})
    await team.pod("first", queue=queue, cpu=1)
    await team.expect(released=["first"])
    deep = team.manifest("deep", queue=queue, cpu=1)
    deep["metadata"]["managedFields"] = managed("v1")
    path = await team.cluster.path("Pod", None, team.namespace)
    assert DEEP_FIELDS in await send(team.cluster, "POST", path, deep, DEEP_FIELDS)
    await team.expect(released=["first"], gated=["deep"])
    assert queue in (await cli("why", "deep", "-n", team.namespace)).stdout
    assert queue in (await cli("queues")).stdout

    await team.delete("first", grace=0)
    await team.pod("last", queue=queue, cpu=1)
    await team.expect(released=["deep"], gated=["last"])
    await gatekeeper.restart()
    await team.expect(released=["deep"], gated=["last"])


@pytest.mark.webhook
async def test_deep_nesting_in_the_controllers_own_objects_stops_nothing(team, gatekeeper):
    queue = await team.queue("q", max={"cpu": 1})
    await deepen(team.cluster, "Namespace", team.namespace)
    await deepen(team.cluster, "Secret", names.CERTIFICATE_SECRET, names.PRODUCT)
    await deepen(team.cluster, "MutatingWebhookConfiguration", names.PRODUCT)
    await deepen(team.cluster, "Lease", names.LEASE, names.PRODUCT)
    old = await gatekeeper.leader()
    new = await gatekeeper.start()
    await old.process.stop()
    await new.until_leading()
    for name in ("a", "b"):
        await team.pod(name, queue=queue, cpu=1)
    await team.expect(released=1, gated=1)


async def test_a_pod_whose_grace_period_overflows_is_charged_until_it_is_gone(team, sandbox):
    queue = await team.queue("q", max={"cpu": 1})
    # The simulated kubelet would end it at once.
    sandbox.kubelets.mark_dead(team.prefix + "node")
    spec = {"nodeName": team.prefix + "node", "terminationGracePeriodSeconds": 10**10}
    await team.pod("slow", queue=queue, cpu=1, spec=spec)
    await team.cluster.until(lambda: is_charged(team, queue), "the pod to be charged")
    await team.delete("slow")
    assert (await team.get("Pod", "slow"))["metadata"]["deletionTimestamp"] < "1970"
    await team.pod("next", queue=queue, cpu=1)
    await team.expect(gated=["next"], settle=1)
    await team.delete("slow", grace=0)
    await team.expect(released=["next"])


async def is_charged(team, queue):
    return (await team.status(queue)).get("admittedPods")


@pytest.mark.webhook
async def test_a_job_with_a_year_out_of_range_still_runs_its_short_gang(team):
    queue = await team.queue("q")
    # The API server cannot patch such a Job, so this one has its user already.
    body = template(queue=queue, annotations={names.GANG_SIZE: "3", names.USER: "admin"})
    body["metadata"]["creationTimestamp"] = "9999-12-31T23:59:59-23:00"
    spec = {"parallelism": 3, "completions": 2, "template": body}
    metadata = {"name": "j", "namespace": team.namespace}
    await team.cluster.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
    await team.expect(released=2, timeout=10)


async def test_a_strangers_lease_of_our_name_does_not_stop_the_commands(team, gatekeeper, cli):
    queue = await team.queue("q")
    await gatekeeper.stop()
    await team.cluster.delete("Lease", names.LEASE, names.PRODUCT)
    metadata = {"name": names.LEASE, "annotations": {f"{names.GROUP}/settings": "["}}
    await team.apply({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata})
    assert queue in (await cli("queues")).stdout


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads a process's peak memory from /proc")
@pytest.mark.slow
async def test_large_pods_after_small_ones_are_listed_in_bounded_memory(team, gatekeeper):
    def peak(replica):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{replica.process.pid}/status").read_text())[1]) * 1024

    async def new_leader():
        await gatekeeper.stop()
        replica = await gatekeeper.start(prelude="from gatekeeper.kube import listing; listing.PAGE_BYTES = 2**21")
        await replica.until_leading()
        await until_webhook_gates(team.cluster)
        return replica

    queue = await team.queue("q", mode="Hold")
    usual = peak(await new_leader())
    large = {"containers": [container(env=[{"name": "A", "value": "a" * 500_000}])]}
    for number in range(20):
        await team.pod(f"a{number}", queue=queue)
    for number in range(50):
        await team.pod(f"b{number}", queue=queue, spec=large)
    replica = await new_leader()
    await team.pod("c", queue=queue)

    async def all_are_known():
        return (await team.status(queue))["waitingPods"] == 71

    await team.cluster.until(all_are_known, "every pod to be counted")
    assert peak(replica) - usual < 20 * 2**20, "the pods weigh 25 MB"
