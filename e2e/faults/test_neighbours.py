"""Releases go on, or say why not, whatever other products and administrators do."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from e2e.harness.timings import shortened
from e2e.harness.webhooks import other_webhook
from gatekeeper import names
from gatekeeper.kube.client import MERGE
from gatekeeper.sandbox.waiting import until

pytestmark = pytest.mark.sandbox

WAITING = "quota_gatekeeper_waiting_pods"


@asynccontextmanager
async def hanging_webhook(team, directory, seconds):
    """Another product's fail-open webhook on updates of the team's pods. It never answers."""
    called = []

    async def hang(request):
        called.append(request)
        await asyncio.Event().wait()

    async def in_force():
        path = await team.cluster.path("Pod", "canary", team.namespace)
        await team.cluster.client.request("PATCH", path, {}, content_type=MERGE, params={"dryRun": "All"}, timeout=0.3)

    async with other_webhook(team, directory, "Validating", "UPDATE", hang, timeoutSeconds=seconds):
        await team.pod("canary")
        await until(lambda: called or in_force(), "the API server to call the webhook")
        await team.delete("canary", grace=0)
        yield


@pytest.mark.own_replicas
@pytest.mark.slow
async def test_releases_go_through_a_hanging_webhook_under_a_longer_lease(team, gatekeeper, tmp_path):
    await gatekeeper.restart(prelude=shortened(release_timeout=1))
    queue = await team.queue("dev", max={"cpu": 2})

    async def lease_covers_the_longer_timeout():
        return (await team.cluster.get("Lease", names.LEASE, names.PRODUCT))["spec"]["leaseDurationSeconds"] > 16

    async with hanging_webhook(team, tmp_path, seconds=2):
        await team.job("work", parallelism=3, queue=queue, cpu=1)
        await until(lease_covers_the_longer_timeout, "a longer lease")
        await team.expect(released=2, gated=1)


@pytest.mark.own_replicas
@pytest.mark.slow
async def test_a_release_that_keeps_timing_out_is_the_pods_reason_and_can_be_made_by_hand(
    team, gatekeeper, cli, tmp_path
):
    prelude = shortened(release_timeout=0.3, longer_release_timeouts=(0.5,), failing_after=0.5)
    replica = await gatekeeper.restart(prelude=prelude)
    queue = await team.queue("dev")
    async with hanging_webhook(team, tmp_path, seconds=6):
        await team.pod("stuck", queue=queue)
        [event] = await team.events("stuck", "ReleaseRefused")
        assert "slow admission webhook" in event["message"]
        assert await replica.metric(WAITING, queue=f"root.{queue}", reason="ReleaseRefused") == 1
        why = json.loads((await cli("why", "stuck", "-n", team.namespace, "-o", "json")).stdout)
        assert (why["reason"], why["message"]) == ("ReleaseRefused", event["message"])
        await cli("release", "stuck", "-n", team.namespace)
        await team.expect(released={"stuck"}, settle=0)


@pytest.mark.webhook
async def test_no_member_of_a_gang_goes_while_one_has_no_room_for_our_annotations(team):
    queue = await team.queue("dev")
    await team.default_queue(queue)
    gang = {names.APPLICATION: "g", names.GANG_SIZE: "2"}
    room = 256 * 1024 - len("".join((*gang, *gang.values(), "padding")))
    await team.pod("small", annotations=gang)
    await team.pod("full", annotations=gang | {"padding": "x" * room})
    [event] = await team.events("full", "ReleaseRefused")
    await team.expect(gated={"small", "full"}, settle=0)
    excess = int(event["message"].split()[-2])
    shorter = {"metadata": {"annotations": {"padding": "x" * (room - excess)}}}
    await team.cluster.patch("Pod", "full", shorter, team.namespace)
    await team.expect(released={"small", "full"}, settle=0)


async def test_pods_that_outlive_their_namespace_are_counted_and_hold_no_more_than_they_use(team, gatekeeper):
    queue, cluster, lost = await team.queue("dev", max={"cpu": 2}), team.cluster, await team.neighbour()
    await lost.pod("runs", queue=queue, cpu=1)
    await lost.expect(released={"runs"}, settle=0)
    await lost.pod("waits", queue=queue, cpu=2)
    # The namespace controller would begin to delete its pods after 5 s.
    await cluster.delete("Namespace", lost.namespace)
    namespace = await cluster.get("Namespace", lost.namespace) | {"spec": {"finalizers": []}}
    await cluster.client.request("PUT", f"/api/v1/namespaces/{lost.namespace}/finalize", namespace)
    assert await cluster.find("Namespace", lost.namespace) is None

    await team.queue(queue, max={"cpu": 3})
    await until(lambda: gatekeeper.metric(WAITING, queue=f"root.{queue}", reason="ReleaseRefused"), "the refusal")
    await gatekeeper.restart()
    await team.job("work", parallelism=3, queue=queue, cpu=1)
    await team.expect(released=2, gated=1)


async def backlog_under_a_parent(team):
    parent = await team.queue("ml", max={"cpu": 2})
    children = [await team.queue(f"ml.{name}") for name in "abc"]
    await team.job("work", parallelism=8, queue=children[-1], cpu=1)
    await team.expect(released=2, gated=6, settle=0)
    return parent, children


async def test_a_slow_deletion_of_a_tree_releases_nothing_even_across_a_change_of_leader(team, gatekeeper):
    parent, children = await backlog_under_a_parent(team)
    leader, standby = await gatekeeper.leader(), await gatekeeper.start()
    await team.cluster.delete("QuotaQueue", parent)
    await leader.process.stop()
    await team.cluster.delete("QuotaQueue", children[0])
    await standby.until_leading()
    for child in children[1:]:
        await team.expect(released=2, gated=6)
        await team.cluster.delete("QuotaQueue", child)
    await team.expect(released=2, gated=6)


@pytest.mark.own_replicas
async def test_deleting_only_a_parent_lifts_its_limits(team, gatekeeper):
    await gatekeeper.restart(prelude=shortened(deletions_quiet=0.5))
    parent, _ = await backlog_under_a_parent(team)
    await team.cluster.delete("QuotaQueue", parent)
    await team.expect(released=8, settle=0)


@pytest.mark.own_replicas
async def test_deleting_the_crd_releases_nothing(team, gatekeeper):
    await gatekeeper.restart(prelude=shortened(deletions_quiet=1))
    await backlog_under_a_parent(team)
    crd = "CustomResourceDefinition", f"quotaqueues.{names.GROUP}"

    async def gone():
        return await team.cluster.find(*crd) is None

    try:
        await team.cluster.delete(*crd)
        await until(gone, "the CRD to go")
        await team.expect(released=2, gated=6, settle=2)
    finally:
        await gatekeeper.stop()
        await gatekeeper.install()
