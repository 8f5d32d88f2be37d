"""In front of YuniKorn, with the tests playing its part."""

import json

import pytest

from e2e.harness.pods import is_gated
from e2e.harness.webhooks import pod_as_changed_by_another_webhook
from e2e.harness.yunikorn import PARAMETERS, PLACEHOLDER, YuniKorn, gang, leaf, queues_yaml
from gatekeeper import names

pytestmark = [pytest.mark.sandbox, pytest.mark.own_replicas, pytest.mark.main]


@pytest.fixture
async def yunikorn(team, gatekeeper, sandbox):
    return await YuniKorn.install(team, gatekeeper, sandbox)


async def test_queues_follow_both_config_maps_and_outlast_a_broken_edit(team, gatekeeper, yunikorn, cli):
    await yunikorn.configure(queues_yaml(leaf("dev", 10)), "yunikorn-defaults")
    await yunikorn.pod("p0", "root.dev", cpu=5)
    if gatekeeper.has_webhook:
        await team.expect(released={"p0"})
    await yunikorn.guard()
    for name in ("p1", "p2", "p3"):
        await yunikorn.pod(name, "root.dev", cpu=5)
    await team.pod("of-another-scheduler", cpu=5)
    await team.expect(gated={"p2", "p3"})
    answer = json.loads((await cli("why", "p2", "-n", team.namespace, "-o", "json")).stdout)
    assert (answer["queue"], answer["reason"]) == ("root.dev", "QuotaExceeded")

    await yunikorn.configure(queues_yaml(leaf("dev", 15)), packed=True)
    await team.expect(gated={"p3"})

    async def refused():
        return await gatekeeper.metric("quota_gatekeeper_configuration_valid") == 0

    await yunikorn.configure(queues_yaml(leaf("dev", "20.5")))
    await team.cluster.until(refused, "the edit to be refused")
    cause = "yunikorn-configs: queues.yaml: queue root.dev: resources.max.vcore"
    assert cause in gatekeeper.log()
    assert cause in (await cli("queues")).stderr
    await team.expect(gated={"p3"})
    await team.finish("p0")
    await team.expect(gated=0)


async def test_a_gang_is_charged_once_through_its_placeholders_a_restart_and_the_swap(team, yunikorn):
    await yunikorn.configure(queues_yaml(leaf("dev", 10)))
    await yunikorn.guard()
    await yunikorn.pod("busy", "root.dev", cpu=6)
    annotations = gang(2, 4, "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=600")
    await yunikorn.pod("z-first", "root.dev", "gang", cpu=4, annotations=annotations)
    await team.events("z-first", "QuotaExceeded")
    await team.finish("busy")
    await team.expect(released={"z-first"})
    timeout, style = (await team.get("Pod", "z-first"))["metadata"]["annotations"][PARAMETERS].split()
    assert int(timeout.removeprefix("placeholderTimeoutInSeconds=")) > 600
    assert style == "gangSchedulingStyle=Hard"

    for name in ("tg-0", "tg-1"):
        await yunikorn.pod(name, app="gang", cpu=4, annotations=annotations | {PLACEHOLDER: "true"})
    await team.expect(released=3)
    await yunikorn.guard()
    await yunikorn.pod("over", "root.dev", cpu=3)
    await team.delete("tg-0", "tg-1")
    await yunikorn.pod("fits", "root.dev", cpu=2)
    await yunikorn.pod("second", app="gang", cpu=4, annotations=annotations)
    await team.expect(released={"z-first", "second", "fits"}, gated={"over"})


async def test_the_built_in_configuration_gives_a_namespace_its_annotated_quota(team, yunikorn):
    async def allow(cpu):
        annotations = {"yunikorn.apache.org/namespace.quota": json.dumps({"cpu": cpu})}
        await team.cluster.patch("Namespace", team.namespace, {"metadata": {"annotations": annotations}})

    await allow("1.5")
    await yunikorn.guard()
    for name in ("p1", "p2"):
        await yunikorn.pod(name, cpu=1)
    await team.expect(released={"p1"}, gated={"p2"})
    assert (await team.get("Pod", "p1"))["metadata"]["annotations"][names.QUEUE] == team.namespace
    await allow("2")
    await team.expect(gated=0)


async def test_a_pod_whose_scheduler_yunikorns_own_webhook_sets_is_gated(team, yunikorn, tmp_path):
    await yunikorn.guard()
    assert is_gated(await pod_as_changed_by_another_webhook(team, tmp_path, "/spec/schedulerName", "yunikorn"))


async def test_what_yunikorn_would_reject_or_ignore_is_released_with_an_event(team, yunikorn):
    await yunikorn.configure(queues_yaml(leaf("dev", 10)))
    await yunikorn.guard()
    await yunikorn.pod("lost", "root.nowhere", cpu=50)
    await yunikorn.pod("plain", "root.dev", cpu=1, annotations=gang(0, 50))
    await team.expect(released={"lost", "plain"})
    await team.events("lost", "NotPlaced")
    await team.events("plain", "InvalidTaskGroups")
