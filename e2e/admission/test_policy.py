"""What the shipped policies let each user do to a pod, and which pods are sent to the webhook.

No controller runs here, so pods are gated by hand and stay as they are put.
"""

import os
import secrets
import ssl
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp
import pytest
import yaml

from e2e.harness import controller_manager
from e2e.harness.commands import Command
from gatekeeper import names
from gatekeeper.kube.client import STRATEGIC_MERGE
from gatekeeper.kube.errors import ApiError
from gatekeeper.sandbox.cluster import Cluster, Json
from gatekeeper.sandbox.control_plane import CONTROLLER_MANAGER, Sandbox
from gatekeeper.sandbox.install import install
from gatekeeper.sandbox.processes import free_port
from gatekeeper.sandbox.programs import program

pytestmark = pytest.mark.sandbox

CHART = Path(__file__).parents[2] / "manifests" / "chart"

# Namespaces: one plain, one with a default queue, and YuniKorn's own.
PLAIN, DEFAULTED, YUNIKORN = "plain", "defaulted", "yunikorn"
# Nothing listens at the webhook's port. Only a pod whose label names a configuration can be sent to it.
PROBE = "probe"

NEVER_READ_FROM_A_POD = (
    names.GATE,
    names.DEFAULT_QUEUE,
    names.TAKEOVER,
    names.BYPASS,
    names.PROVISION,
    names.RETRIED_AT,
    names.SUSPENDED,
)
#: A priority has a policy of its own, and has no effect once a pod is released.
NOT_FROZEN = (*NEVER_READ_FROM_A_POD, names.PRIORITY)
POD_KEYS = sorted(
    value
    for value in vars(names).values()
    if isinstance(value, str) and value.startswith(f"{names.GROUP}/") and value not in NOT_FROZEN
)
OTHER_GATE = "example.com/other"
THEN = "2025-01-01T00:00:00Z"
DAEMONSET = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": True}


def pod(namespace: str = PLAIN, spec: Json | None = None, **metadata: Any) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"pod-{secrets.token_hex(4)}", "namespace": namespace, **metadata},
        "spec": {"containers": [{"name": "main", "image": "main"}], **(spec or {})},
    }


def gated(*others: str) -> Json:
    gates = [{"name": name} for name in (names.GATE, *others)]
    return pod(spec={"schedulingGates": gates}, annotations={names.QUEUE: "ml"})


def released(**annotations: str) -> Json:
    return pod(annotations={names.QUEUE: "ml", names.ADMITTED_AT: THEN, **annotations})


def without_gate(name: str) -> Json:
    return {"spec": {"schedulingGates": [{"$patch": "delete", "name": name}]}}


def annotate(key: str, value: str | None) -> Json:
    return {"metadata": {"annotations": {key: value}}}


async def patch(user: Cluster, target: Json, change: Json, subresource: str | None = None) -> Json:
    name, namespace = target["metadata"]["name"], target["metadata"]["namespace"]
    return await user.patch("Pod", name, change, namespace, subresource=subresource, content_type=STRATEGIC_MERGE)


async def refusal(request: Awaitable[object]) -> str:
    """What our policy says against a request, or nothing. Any other failure is raised."""
    try:
        await request
    except ApiError as error:
        if error.status != 403 or "ValidatingAdmissionPolicy 'quota-gatekeeper" not in str(error):
            raise
        return str(error)
    return ""


async def is_sent(user: Cluster, new: Json, configuration: str = names.WEBHOOK_CONFIGURATION) -> bool:
    new["metadata"].setdefault("labels", {})[PROBE] = configuration
    try:
        await user.create(new, dry_run=True)
    except ApiError as error:
        if "failed calling webhook" not in str(error):
            raise
        return True
    return False


@pytest.fixture(scope="module")
async def plane(version: str, tmp_path_factory: pytest.TempPathFactory) -> AsyncIterator[Sandbox]:
    """A cluster of its own, with the webhook configurations of both modes."""
    template = [await program("helm"), "template", CHART, f"--namespace={names.PRODUCT}"]
    render = Command(template, os.devnull, tmp_path_factory.mktemp("home"))
    usual = await render()
    other = await render(f"--set=yunikorn.namespace={YUNIKORN}", "--show-only=templates/webhook.yaml")
    objects = [obj for obj in yaml.safe_load_all(usual.stdout + other.stdout) if obj]
    for obj in objects:
        for webhook in obj.get("webhooks", ()):
            webhook["objectSelector"] = {"matchLabels": {PROBE: obj["metadata"]["name"]}}
            webhook["failurePolicy"] = "Fail"
    async with Sandbox.start(version) as sandbox:
        admin = sandbox.cluster
        await install(admin, free_port(), yaml.safe_dump_all(objects))
        await sandbox.kubelets.add_node("node")
        for name in (PLAIN, DEFAULTED, YUNIKORN, names.PRODUCT, "kube-system"):
            labels = {} if name == PLAIN else {names.DEFAULT_QUEUE: "ml"}
            await admin.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
            await admin.until(lambda name=name: admin.find("ServiceAccount", "default", name), name)
        for configuration in (names.WEBHOOK_CONFIGURATION, names.YUNIKORN_WEBHOOK_CONFIGURATION):
            await admin.until(
                lambda c=configuration: is_sent(admin, pod(DEFAULTED, {"schedulerName": "yunikorn"}), c),
                f"{configuration} to take effect",
            )
        yield sandbox


@pytest.fixture(scope="module")
def admin(plane: Sandbox) -> Cluster:
    return plane.cluster


@asynccontextmanager
async def account(admin: Cluster, name: str, role: str, *namespaces: str) -> AsyncIterator[Cluster]:
    """A new service account that has a ClusterRole in these namespaces."""
    subject = {"kind": "ServiceAccount", "name": name, "namespace": "default"}
    await admin.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    for namespace in namespaces:
        await admin.apply(
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "RoleBinding",
                "metadata": {"name": name, "namespace": namespace},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
                "subjects": [subject],
            }
        )
    async with Cluster.connect(await admin.kubeconfig_for("default", name)) as user:
        for namespace in namespaces:
            await admin.until(lambda n=namespace: user.create(pod(n), dry_run=True), f"{name}'s rights")
        yield user


@pytest.fixture(scope="module")
async def tenant(admin: Cluster) -> AsyncIterator[Cluster]:
    """Has the stock `edit` role. Both policies on pods are in effect by the time it is returned."""
    async with account(admin, "tenant", "edit", PLAIN, DEFAULTED) as user:
        for forged in (released(), pod(DEFAULTED, ownerReferences=[DAEMONSET])):
            await admin.until(lambda f=forged: refusal(user.create(f, dry_run=True)), "the policies")
        yield user


@pytest.fixture(scope="module")
async def owner(admin: Cluster, tenant: Cluster) -> AsyncIterator[Cluster]:
    """Has every verb on everything, but in one namespace."""
    async with account(admin, "owner", "cluster-admin", PLAIN) as user:
        yield user


@pytest.fixture(scope="module")
async def system(plane: Sandbox, tenant: Cluster) -> AsyncIterator[dict[str, Cluster]]:
    """Our controller, and Kubernetes' own under both ways of running them."""
    admin = plane.cluster
    # Without --use-service-account-credentials, the manager's own user is given every controller's rights.
    await admin.apply(
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "manager"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"},
            "subjects": [{"kind": "User", "name": f"system:{CONTROLLER_MANAGER}"}],
        }
    )
    kubeconfigs = {
        "ours": await admin.kubeconfig_for(names.PRODUCT, names.PRODUCT),
        "daemonsets": await admin.until(
            lambda: admin.kubeconfig_for("kube-system", "daemon-set-controller"), "the DaemonSet controller"
        ),
        "manager": plane.directory / f"{CONTROLLER_MANAGER}.kubeconfig",
    }
    async with AsyncExitStack() as stack:
        users = {name: await stack.enter_async_context(Cluster.connect(f)) for name, f in kubeconfigs.items()}
        await admin.until(lambda: users["manager"].create(pod(), dry_run=True), "the manager's rights")
        yield users


async def test_a_tenant_cannot_remove_the_gate(tenant: Cluster, owner: Cluster) -> None:
    waiting = await tenant.create(gated(OTHER_GATE))
    for user in (tenant, owner):
        for change in (without_gate(names.GATE), {"spec": {"schedulingGates": None}}):
            assert "takes the verb release" in await refusal(patch(user, waiting, change))


async def test_the_controller_and_a_cluster_admin_can_release(admin: Cluster, system: dict[str, Cluster]) -> None:
    for user in (system["ours"], admin):
        waiting = await admin.create(gated())
        after = await patch(user, waiting, without_gate(names.GATE) | annotate(names.ADMITTED_AT, THEN))
        assert "schedulingGates" not in after["spec"]
        assert not await refusal(patch(user, waiting, annotate(names.QUEUE, "other")))


async def test_another_controller_can_remove_its_own_gate(admin: Cluster, tenant: Cluster) -> None:
    after = await patch(tenant, await admin.create(gated(OTHER_GATE)), without_gate(OTHER_GATE))
    assert after["spec"]["schedulingGates"] == [{"name": names.GATE}]
    ahead = released()
    ahead["spec"]["schedulingGates"] = [{"name": OTHER_GATE}]
    after = await patch(tenant, await admin.create(ahead), without_gate(OTHER_GATE))
    assert "schedulingGates" not in after["spec"]


@pytest.mark.parametrize("place", ["annotations", "labels"])
@pytest.mark.parametrize("key", POD_KEYS)
async def test_our_keys_are_frozen_on_a_pod_that_is_not_gated(
    admin: Cluster, tenant: Cluster, place: str, key: str
) -> None:
    having, lacking = await admin.create(pod(**{place: {key: "a"}})), await admin.create(pod())
    for target, value in [(having, "b"), (having, ""), (having, None), (lacking, "a"), (lacking, "")]:
        change = {"metadata": {place: {key: value}}}
        assert "only while it is gated" in await refusal(patch(tenant, target, change))


async def test_a_charge_cannot_be_erased_wholesale_or_through_the_status(admin: Cluster, owner: Cluster) -> None:
    running = await admin.create(released())
    for subresource in (None, "status"):
        for change in ({"metadata": {"annotations": None}}, annotate(names.QUEUE, "other")):
            assert "only while it is gated" in await refusal(patch(owner, running, change, subresource))
    assert not await refusal(patch(owner, running, {"status": {"message": "well"}}, "status"))


async def test_a_released_pods_queue_can_be_respelled_and_nothing_more(admin: Cluster, tenant: Cluster) -> None:
    running = await admin.create(released())
    for same in ("root.ml", "Root.ML", "ml"):
        assert not await refusal(patch(tenant, running, annotate(names.QUEUE, same)))
    for other in ("root.root.ml", "ml.", "root"):
        assert await refusal(patch(tenant, running, annotate(names.QUEUE, other)))
    for metadata in (
        {"annotations": {names.QUEUE: "root.ml", names.GANG_SIZE: "2"}},
        {"annotations": {names.QUEUE: "root.ml"}, "labels": {names.QUEUE: "other"}},
    ):
        assert await refusal(patch(tenant, running, {"metadata": metadata}))


@pytest.mark.parametrize("key", POD_KEYS)
async def test_a_gated_pods_owner_can_correct_every_key_but_admitted_at(tenant: Cluster, key: str) -> None:
    waiting = await tenant.create(gated())
    why = await refusal(patch(tenant, waiting, annotate(key, "2")))
    if key == names.ADMITTED_AT:
        assert "written only when a pod is released" in why
    else:
        assert not why
        assert not await refusal(patch(tenant, waiting, annotate(key, None)))


async def test_no_edit_after_a_release_opens_another_flavors_nodes(admin: Cluster, tenant: Cluster) -> None:
    def requiring(*terms: Json) -> Json:
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        return {"affinity": {"nodeAffinity": required}}

    def within(*pools: str) -> Json:
        return {"matchExpressions": [{"key": "pool", "operator": "In", "values": pools}]}

    # While any gate remains, the API server takes some edits of a pod's placement.
    for gates in ([], [{"name": OTHER_GATE}]):
        new = released(**{names.FLAVOR: "l4"})
        new["spec"] |= requiring(within("l4")) | {"schedulingGates": gates}
        steered = await admin.create(new)
        wider = [(within("h100"),), (within("l4", "h100"),), (within("l4"), within("h100")), ({},)]
        for spec in ({"affinity": None}, *(requiring(*terms) for terms in wider)):
            with pytest.raises(ApiError) as refused:
                await patch(tenant, steered, {"spec": spec})
            assert refused.value.status == 422
        assert "only while it is gated" in await refusal(patch(tenant, steered, annotate(names.FLAVOR, "h100")))


async def test_a_person_cannot_give_a_gated_pod_another_user(admin: Cluster, system: dict[str, Cluster]) -> None:
    # The controller manager's own user is no service account, and has the role edit here.
    why = await refusal(patch(system["manager"], await admin.create(gated()), annotate(names.USER, "ada")))
    assert "only a service account may name another user" in why


async def test_a_pod_born_on_a_node_cannot_claim_to_have_been_released(tenant: Cluster) -> None:
    copy = released()
    del copy["metadata"]["annotations"][names.QUEUE]
    copy["spec"]["nodeName"] = "node"
    assert "written only when a pod is released" in await refusal(tenant.create(copy))


async def test_a_queues_pod_that_still_has_its_node_name_is_refused(admin: Cluster, tenant: Cluster) -> None:
    """No webhook is called here, as if another had put the name back."""
    for new in (pod(DEFAULTED, {"nodeName": "node"}), pod(PLAIN, {"nodeName": "node"}, labels={names.QUEUE: "ml"})):
        assert "would skip its queue" in await refusal(tenant.create(new, dry_run=True))
        assert not await refusal(admin.create(new, dry_run=True))
    assert not await refusal(tenant.create(pod(PLAIN, {"nodeName": "node"}), dry_run=True))


async def test_the_controller_can_write_what_a_release_does_and_no_more(
    admin: Cluster, system: dict[str, Cluster]
) -> None:
    crowded = gated(OTHER_GATE)
    crowded["metadata"]["annotations"] |= {f"{number:x}": "" for number in range(20_000)}
    for new in (gated(OTHER_GATE), crowded, pod("kube-system", annotations={"1": "theirs"})):
        target = await admin.create(new)
        for change in (
            {"spec": {"containers": [{"name": "main", "image": "mine"}]}},
            {"spec": {"activeDeadlineSeconds": 1}},
            {"metadata": {"labels": {"app": "kube-dns"}}},
            {"metadata": {"finalizers": ["example.com/hold"]}},
            {"metadata": {"ownerReferences": [DAEMONSET | {"kind": "Gone"}]}},
            annotate("example.com/new", "mine"),
            without_gate(OTHER_GATE) if "schedulingGates" in new["spec"] else annotate("1", "mine"),
        ):
            assert "quota-gatekeeper may only" in await refusal(patch(system["ours"], target, change)), change
        assert not await refusal(patch(system["ours"], target, annotate(names.TAKEOVER, "1")))
        tolerating = {"spec": {"tolerations": [*target["spec"]["tolerations"], {"operator": "Exists"}]}}
        assert bool(await refusal(patch(system["ours"], target, tolerating))) == ("schedulingGates" not in new["spec"])
        await admin.delete("Pod", new["metadata"]["name"], new["metadata"]["namespace"], grace=0)


async def test_the_controller_can_write_its_ca_bundle_and_cannot_widen_its_webhook(system: dict[str, Cluster]) -> None:
    def entry(**fields: Any) -> Awaitable[Json]:
        change = {"webhooks": [{"name": "queue.quota-gatekeeper.io", **fields}]}
        kind, name = "MutatingWebhookConfiguration", names.WEBHOOK_CONFIGURATION
        return system["ours"].patch(kind, name, change, content_type=STRATEGIC_MERGE)

    elsewhere = {"service": {"name": "other", "namespace": "default"}}
    for fields in ({"namespaceSelector": None}, {"matchConditions": None}, {"clientConfig": elsewhere}):
        assert "only write the caBundle" in await refusal(entry(**fields))
    assert not await refusal(entry(clientConfig={"caBundle": ""}))


async def test_a_tenant_cannot_pass_a_pod_off_as_a_daemonsets(tenant: Cluster) -> None:
    forged = pod(DEFAULTED, ownerReferences=[DAEMONSET])
    assert "only the DaemonSet controller" in await refusal(tenant.create(forged))
    honest = await tenant.create(pod(DEFAULTED))
    change = {"metadata": {"ownerReferences": [DAEMONSET]}}
    assert "only the DaemonSet controller" in await refusal(patch(tenant, honest, change))
    # Neither of these is an exemption.
    for harmless in (
        pod(PLAIN, ownerReferences=[DAEMONSET]),
        pod(DEFAULTED, ownerReferences=[DAEMONSET | {"controller": False}]),
    ):
        assert not await refusal(tenant.create(harmless, dry_run=True))


async def test_ordinary_updates_pass(admin: Cluster, tenant: Cluster) -> None:
    crowded = released(**{f"{number:x}": "" for number in range(20_000)})
    for new in (pod(), gated(), released(), crowded):
        target = await admin.create(new)
        for change in (
            {"metadata": {"labels": {"spark-exec-inactive": "true"}}},
            annotate("yunikorn.apache.org/scheduled-at", "1"),
            {"metadata": {"finalizers": ["example.com/hold"]}},
            {"metadata": {"finalizers": None, "labels": None}},
            {"spec": {"containers": [{"name": "main", "image": "newer"}]}},
        ):
            assert not await refusal(patch(tenant, target, change))
        await tenant.delete("Pod", target["metadata"]["name"], PLAIN)


@pytest.mark.parametrize("kind", ["Job", "ReplicaSet", "StatefulSet", "DaemonSet"])
async def test_kubernetes_controllers_can_create_orphan_and_adopt_released_pods(
    admin: Cluster, tenant: Cluster, kind: str
) -> None:
    name = kind.lower()
    template = {"metadata": {"labels": {"app": name}}, "spec": pod()["spec"]}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    if kind == "Job":
        spec["manualSelector"], template["spec"]["restartPolicy"] = True, "Never"
    if kind == "StatefulSet":
        spec["serviceName"] = name
    workload = {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": DEFAULTED},
        "spec": spec,
    }

    async def owned_by(*uids: str) -> Json | None:
        for each in await admin.list("Pod", DEFAULTED, f"app={name}"):
            if tuple(ref["uid"] for ref in each["metadata"].get("ownerReferences", ())) == uids:
                return each
        return None

    creator = admin if kind == "DaemonSet" else tenant
    first = await creator.create(workload)
    child = await admin.until(lambda: owned_by(first["metadata"]["uid"]), "the pod to be created")
    # The finalizer keeps the pod in sight if the second owner makes one of its own before adopting it.
    hold = ["example.com/hold"]
    release = {"annotations": released()["metadata"]["annotations"], "finalizers": hold}
    await patch(admin, child, {"metadata": release})
    assert not await refusal(patch(tenant, child, annotate("note", "mine")))

    await controller_manager.until_it_knows_every_pod(admin)
    path = await admin.path(kind, name, DEFAULTED)
    await tenant.client.request("DELETE", path, {"propagationPolicy": "Orphan"})
    await admin.until(owned_by, "the garbage collector to orphan the pod")
    second = await admin.until(lambda: creator.create(workload), "the name to be free")

    async def adopted() -> bool:
        metadata = (await admin.get("Pod", child["metadata"]["name"], DEFAULTED))["metadata"]
        return [ref["uid"] for ref in metadata.get("ownerReferences", ())] == [second["metadata"]["uid"]]

    await admin.until(adopted, "the pod to be adopted")
    await patch(tenant, child, {"metadata": {"$deleteFromPrimitiveList/finalizers": hold}})

    async def gone() -> bool:
        return not await admin.list("Pod", DEFAULTED, f"app={name}")

    # A Job's pod goes only once its finalizer has been removed.
    await tenant.delete(kind, name, DEFAULTED)
    await admin.until(gone, "the pod to be deleted")


async def test_only_our_pods_are_sent_to_the_webhook(admin: Cluster) -> None:
    ours = {names.QUEUE: "ml"}
    for new in (
        pod(annotations=ours),
        pod(labels=dict(ours)),
        pod(DEFAULTED),
        pod(DEFAULTED, annotations=ours),
    ):
        assert await is_sent(admin, new), new
    for new in (
        pod(),
        pod(annotations={names.GANG_SIZE: "2"}),
        pod(spec={"nodeName": "node"}, annotations=ours),
        pod(DEFAULTED, {"nodeName": "node"}),
        pod("kube-system", annotations=ours),
        pod(names.PRODUCT, annotations=ours),
    ):
        assert not await is_sent(admin, new), new


async def test_skipping_the_webhook_takes_the_daemonset_controller_and_its_owner_reference(
    tenant: Cluster, system: dict[str, Cluster]
) -> None:
    for namespace in (PLAIN, DEFAULTED):
        plain = {"annotations": {names.QUEUE: "ml"}}
        owned = plain | {"ownerReferences": [DAEMONSET]}
        assert not await is_sent(system["daemonsets"], pod(namespace, **owned))
        assert not await is_sent(system["manager"], pod(namespace, **owned))
        assert await is_sent(system["manager"], pod(namespace, **plain))
        assert await is_sent(tenant, pod(namespace, **owned))


async def test_in_front_of_yunikorn_its_pods_are_sent_and_no_others(admin: Cluster) -> None:
    theirs = {"schedulerName": "yunikorn"}
    assert await is_sent(admin, pod(PLAIN, theirs), names.YUNIKORN_WEBHOOK_CONFIGURATION)
    for new in (
        pod(DEFAULTED, annotations={names.QUEUE: "ml"}),
        pod(PLAIN, theirs | {"nodeName": "node"}),
        *(pod(namespace, theirs) for namespace in (YUNIKORN, "kube-system", names.PRODUCT)),
    ):
        assert not await is_sent(admin, new, names.YUNIKORN_WEBHOOK_CONFIGURATION), new


async def test_the_stock_view_role_reads_queues(admin: Cluster) -> None:
    async def verbs() -> list[str] | None:
        rules = (await admin.get("ClusterRole", "view"))["rules"] or ()
        return next((rule["verbs"] for rule in rules if rule["apiGroups"] == [names.GROUP]), None)

    assert await admin.until(verbs, "the role to be aggregated") == ["get", "list", "watch"]


async def test_lease_renewals_do_not_queue_behind_releases(plane: Sandbox) -> None:
    admin = plane.cluster
    kubeconfig = yaml.safe_load((await admin.kubeconfig_for(names.PRODUCT, names.PRODUCT)).read_text())
    headers = {"Authorization": f"Bearer {kubeconfig['users'][0]['user']['token']}"}
    trust = ssl.create_default_context(cafile=plane.certificate)
    levels = {
        level["metadata"]["uid"]: level["metadata"]["name"] for level in await admin.list("PriorityLevelConfiguration")
    }
    async with aiohttp.ClientSession(plane.server, headers=headers) as session:

        async def level(method: str, kind: str, namespace: str) -> str:
            path = await admin.path(kind, names.LEASE, namespace)
            async with session.request(method, path, json={}, ssl=trust) as response:
                return levels[response.headers["X-Kubernetes-PF-PriorityLevel-UID"]]

        assert await level("PUT", "Lease", names.PRODUCT) == "leader-election"
        assert await level("PATCH", "Pod", PLAIN) == "workload-low"
        # Where ours would land without the FlowSchema.
        assert await level("PUT", "Lease", PLAIN) == "workload-low"
