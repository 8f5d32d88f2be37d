"""What a tenant with the stock `edit` role can and cannot do: each row of the security page's two tables."""

import json
from contextlib import asynccontextmanager

import pytest

from e2e.harness.pods import is_gated, template
from gatekeeper import names
from gatekeeper.kube.errors import ApiError
from gatekeeper.sandbox.cluster import Cluster

pytestmark = [pytest.mark.sandbox, pytest.mark.main]

GPU = "nvidia.com/gpu"
MIRROR = {"kubernetes.io/config.mirror": "hash"}
PLACEHOLDER = {"internal.yunikorn.apache.org/placeholder": "true"}


def binding(name, role, subject, kind="RoleBinding"):
    return {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    }


@asynccontextmanager
async def account(team, name, role, kind="RoleBinding"):
    await team.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    subject = {"kind": "ServiceAccount", "name": name, "namespace": team.namespace}
    await team.apply(binding(team.prefix + name, role, subject, kind))
    async with Cluster.connect(await team.cluster.kubeconfig_for(team.namespace, name)) as user:

        async def has_rights():
            return await user.list("Pod", team.namespace) is not None

        await user.until(has_rights, f"the rights of {name}")
        yield user


@pytest.fixture
async def tenant(team):
    async with account(team, "tenant", "edit") as user:
        yield user


def workload(team, kind, name, **pod):
    body = template(restart="Always", labels={"app": name}, **pod)
    spec = {"selector": {"matchLabels": {"app": name}}, "template": body}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": team.namespace},
        "spec": spec,
    }


async def refusal(request):
    with pytest.raises(ApiError, match="ValidatingAdmissionPolicy 'quota-gatekeeper") as refused:
        await request
    return str(refused.value)


async def used(team, queue, **amounts):
    async def reported():
        found = (await team.status(queue)).get("used", {})
        assert {resource: found.get(resource) for resource in amounts} == amounts
        return True

    await team.cluster.until(reported, f"the status of {queue}")


async def test_a_pod_born_with_a_node_waits_for_quota_and_then_runs_on_that_node(team, tenant):
    queue = await team.queue("q", max={GPU: 0})
    await team.node("other", allocatable={GPU: 32})
    pinned = {"queue": queue, "gpu": 8, "spec": {"nodeName": await team.node(allocatable={GPU: 16})}}
    await tenant.create(team.manifest("bare", **pinned))
    await tenant.create(workload(team, "Deployment", "owned", **pinned))
    await team.expect(released=0, gated=2)

    await team.queue(queue, max={GPU: 16})
    await team.expect(running=2)
    assert {pod["spec"]["nodeName"] for pod in (await team.pods()).values()} == {pinned["spec"]["nodeName"]}


async def test_a_pinned_pod_takes_its_nodes_flavor(team, tenant):
    l4, h100 = [await team.flavor(name, {"pool": team.prefix + name}) for name in ("l4", "h100")]
    node = await team.node(labels={"pool": h100})
    queue = await team.queue("q", flavors=[{"name": l4}, {"name": h100, "max": {"pods": 1}}])
    for name in ("first", "second"):
        await tenant.create(team.manifest(name, queue=queue, spec={"nodeName": node}))
    await team.expect(running={"first"}, gated={"second"})


async def test_only_an_admin_and_a_kubelet_put_a_pod_straight_on_a_node(team, tenant, kubectl):
    await team.default_queue(queue := await team.queue("q", max={"pods": 0}))
    node = await team.node()
    static = team.manifest("static", annotations=MIRROR, spec={"nodeName": node, "volumes": []})
    static["spec"]["containers"][0]["volumeMounts"] = []
    assert "remove nodeName" in await refusal(tenant.create(static))

    kubelet = {"kind": "Group", "name": "system:nodes"}
    await team.apply(binding("kubelets", "edit", kubelet))
    as_kubelet = f"--as=system:node:{node}", "--as-group=system:nodes"

    async def mirrored():
        return not (await kubectl("create", "-f-", *as_kubelet, stdin=json.dumps(static), check=False)).returncode

    await team.cluster.until(mirrored, "the kubelet's rights")
    await kubectl("debug", f"node/{node}", "--image=busybox", "-n", team.namespace)
    await team.expect(running=2, gated=0)
    await used(team, queue, pods="2")


async def test_a_daemonset_takes_the_verb_release_where_its_pods_would_skip_a_queue(team, tenant):
    queue, node = await team.queue("q", max={"pods": 0}), await team.node()
    assert "verb release" in await refusal(tenant.create(workload(team, "DaemonSet", "named", queue=queue)))
    await tenant.create(workload(team, "DaemonSet", "old", node=node))
    [old] = (await team.expect(running=1))["running"]

    await team.default_queue(queue)
    assert "verb release" in await refusal(tenant.create(workload(team, "DaemonSet", "new")))
    larger = {"spec": {"template": template(restart="Always", gpu=8)}}
    assert "verb release" in await refusal(tenant.patch("DaemonSet", "old", larger, team.namespace))
    orphaning = {"metadata": {"labels": {"app": "mine"}}}
    assert "verb release" in await refusal(tenant.patch("Pod", old, orphaning, team.namespace))

    # One that already runs goes on, and an admin installs another.
    await tenant.patch("DaemonSet", "old", {"spec": {"minReadySeconds": 1}}, team.namespace)
    await tenant.patch("Pod", old, {"metadata": {"labels": {"note": "mine"}}}, team.namespace)
    await tenant.delete("Pod", old, team.namespace)
    await team.daemonset("agent", node=node)
    assert old not in (await team.expect(running=2, gated=0))["running"]


async def test_an_admins_helm_installs_a_daemonset_beside_a_default_queue(team, helm, tmp_path):
    await team.default_queue(await team.queue("q", max={"pods": 0}))
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: agent, version: 1.0.0}")
    (tmp_path / "templates/agent.yaml").write_text(json.dumps(workload(team, "DaemonSet", "a", node=await team.node())))
    await helm("install", "agent", tmp_path, "-n", team.namespace)
    await team.expect(running=1, gated=0)


async def test_only_a_scheduler_makes_a_placeholder(team, tenant):
    queue = await team.queue("q", max={"cpu": 4})
    reserve = {names.GANG_RESERVE: "cpu=4,pods=2"}
    owner = await tenant.create(team.manifest("owner", queue=queue, cpu=1, annotations=reserve))
    await team.expect(released={"owner"}, settle=0)
    reference = {"apiVersion": "v1", "kind": "Pod", "name": "owner", "uid": owner["metadata"]["uid"]}

    def placeholder(name, **marks):
        pod = team.manifest(name, queue=queue, cpu=3, spec={"schedulerName": "yunikorn"}, **marks)
        pod["metadata"]["ownerReferences"] = [reference]
        return pod

    for marks in ({"annotations": PLACEHOLDER}, {"labels": {"placeholder": "true"}}):
        assert "only YuniKorn" in await refusal(tenant.create(placeholder("forged", **marks)))
    await tenant.create(placeholder("plain"))
    marking = {"metadata": {"annotations": PLACEHOLDER}}
    assert "only YuniKorn" in await refusal(tenant.patch("Pod", "plain", marking, team.namespace))

    async with account(team, "yunikorn", "system:kube-scheduler", "ClusterRoleBinding") as scheduler:
        subject = {"kind": "ServiceAccount", "name": "yunikorn", "namespace": team.namespace}
        await team.apply(binding("yunikorn", "edit", subject))
        await scheduler.until(lambda: scheduler.create(placeholder("real", annotations=PLACEHOLDER)), "its rights")
    await team.expect(released={"owner", "real"}, gated={"plain"})
    new_image = [{"op": "replace", "path": "/spec/containers/0/image", "value": "mine"}]
    patch = tenant.patch("Pod", "real", new_image, team.namespace, content_type="application/json-patch+json")
    assert "only YuniKorn" in await refusal(patch)


async def test_a_pod_that_requires_a_flavors_nodes_needs_quota_in_that_flavor(team, tenant, cli):
    l4, h100 = [await team.flavor(name, {"pool": team.prefix + name}, resources=[GPU]) for name in ("l4", "h100")]
    queue = await team.queue("q", flavors=[{"name": l4, "max": {"cpu": 1}}])
    for name, pool in (("a", l4), ("b", l4), ("unlisted", h100)):
        await tenant.create(team.manifest(name, queue=queue, cpu=1, spec={"nodeSelector": {"pool": pool}}))
    await tenant.create(team.manifest("anywhere", queue=queue, cpu=1))
    await team.expect(released={"a", "anywhere"}, gated={"b", "unlisted"})
    [event] = await team.events("unlisted", "NoFlavor")
    assert f"{h100}: the pod requires its nodes, but the queue does not list it" in event["message"]


async def test_what_is_still_open_stays_within_a_max_or_is_charged(team, tenant):
    """The rows that need no more than a pod. Devices, priorities and ResourceQuotas have tests of their own."""
    queue = await team.queue("q", max={"cpu": 4}, maxApplications=1)
    assert not is_gated(await tenant.create(team.manifest("no-queue", cpu=100), dry_run=True))

    one_application = {names.APPLICATION: "all", names.GANG_RESERVE: "cpu=4"}
    for name in "abcde":
        pod = team.manifest(name, queue=queue, cpu=1, limits={"cpu": 64}, annotations=one_application)
        await tenant.create(pod)
    await team.expect(released=set("abcd"), gated={"e"})

    await tenant.delete("Pod", "a", team.namespace, grace=0)
    await team.expect(released=set("bcde"))
    await used(team, queue, cpu="4")
    for subresource in ("status", "resize"):
        with pytest.raises(ApiError) as refused:
            await tenant.patch("Pod", "b", {}, team.namespace, subresource=subresource)
        assert refused.value.status == 403
