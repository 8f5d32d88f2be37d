"""Installing the manifests with kubectl and Helm, and what the API server then makes of a QuotaQueue.

No controller runs here: every refusal is the API server's own.
"""

import re
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

import pytest
import yaml

from e2e.harness.commands import Command
from gatekeeper import names
from gatekeeper.kube.errors import ApiError
from gatekeeper.sandbox.cluster import Cluster, Json
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.programs import program

pytestmark = pytest.mark.sandbox

MANIFESTS = Path(__file__).parents[2] / "manifests"
GOOD_AMOUNTS = [0, 0.5, 1e3, "0.5", ".5", "500m", "1e3", "31450G", "1.5Ti", "0%", "12.5%", "100%", "100.0%"]
BAD_AMOUNTS = ["10GB", "10gi", "10 Gi", "", -1, -0.5, "-1", "100.1%", "-5%", "%", "1e999", True, [1], {}, None]


async def command(name: str, version: str, cluster: Cluster) -> Command:
    return Command([await program(name, version)], cluster.kubeconfig, cluster.kubeconfig.parent)


def queue(spec: str = "{}", name: str = "ml") -> Json:
    return {
        "apiVersion": f"{names.GROUP}/v1alpha1",
        "kind": "QuotaQueue",
        "metadata": {"name": name},
        "spec": yaml.safe_load(spec),
    }


async def refusal(cluster: Cluster, obj: Json) -> str:
    """Why the object would be refused, or nothing."""
    try:
        await cluster.create(obj, dry_run=True)
    except ApiError as error:
        if error.status != 422:
            raise
        return str(error)
    return ""


@pytest.fixture(scope="module")
async def api(version: str) -> AsyncIterator[Cluster]:
    """A cluster of its own, after one `kubectl apply` of the file as it is shipped."""
    async with Sandbox.start(version, scheduler=False) as sandbox:
        cluster = sandbox.cluster
        kubectl = await command("kubectl", version, cluster)
        applied = await kubectl("apply", "-f", MANIFESTS / "install.yaml")
        assert not applied.stderr
        await cluster.until(lambda: refusal(cluster, queue("{max: {gpu: 1}}")), "the policy to take effect")
        yield cluster


@pytest.fixture(scope="module")
async def kubectl(api: Cluster, version: str) -> Command:
    return await command("kubectl", version, api)


@pytest.mark.parametrize(
    "spec",
    [
        "null",
        "{}",
        "{max: {}, guaranteed: {}}",
        "{max: {cpu: 10, memory: 100Gi, nvidia.com/gpu: 50%, limits.cpu: 40, pods: 200}}",
        *(f"{{max: {{cpu: {amount!r}}}, guaranteed: {{cpu: {amount!r}}}}}" for amount in GOOD_AMOUNTS),
        "{max: {vcore: 1, ephemeral-storage: 1Gi, hugepages-2Mi: 1Gi, rdma/hca: 1}}",
        "{max: {requests.cpu: 1, requests.nvidia.com/gpu: 1, limits.memory: 1Gi, limits.hugepages-1Gi: 1Gi}}",
        "{capacityFrom: {nodePools: [general, gpu]}}",
        "{capacityFrom: {capacityQuota: all}}",
        "{maxApplications: 0}",
        "{namespaces: []}",
        "{namespaces: [team-a, 'ml-*', '*', '*-dev-*']}",
        "{mode: Enforce, backfillFor: 0s, gangTimeout: 90s, gangs: Auto, preferNodesFittingLimits: true}",
        "{mode: Observe, backfillFor: 1h30m, gangTimeout: 0h0.5m, gangs: Declared}",
        "{mode: Hold, backfillFor: 1.5h, gangTimeout: 500ms}",
        "{userMax: {nvidia.com/gpu: 4, cpu: 25%}, weight: 2, usageHalfLife: 168h, surge: {cpu: 10%, memory: 0.5}}",
        "{usageHalfLife: 0s, eviction: {whenUnstartedFor: ''}}",
        "{eviction: {whenBorrowing: true, whenOutranked: false, whenUnstartedFor: 30m, minRuntime: 0s}}",
        "{backfillFor: 1d, usageHalfLife: 7d, budget: null, windows: null}",
        """
        timeZone: Europe/Berlin
        eviction: {whenRunningFor: 3d}
        budget: {nvidia.com/gpu: 5000}
        budgetPeriod: Month
        flavors: [{name: l4, budget: {nvidia.com/gpu: 0.5}}, {name: a100}]
        windows:
          - {from: "20:00", until: "07:00", days: [Mon, Tue, Wed, Thu, Fri], max: {nvidia.com/gpu: 32}}
          - {from: "2027-03-01T00:00:00Z", until: "2027-03-15T00:00:00Z", guaranteed: {nvidia.com/gpu: 16}}
          - {days: [Sun], flavors: [{name: l4, max: {nvidia.com/gpu: 50%}}]}
        """,
    ],
)
async def test_a_good_queue_is_stored_with_no_defaults(api: Cluster, spec: str) -> None:
    wanted = queue(spec)
    assert (await api.create(wanted, dry_run=True)).get("spec") == wanted["spec"]


@pytest.mark.parametrize("field", ["max", "guaranteed", "userMax", "surge"])
@pytest.mark.parametrize("amount", BAD_AMOUNTS, ids=repr)
async def test_a_bad_amount_is_refused_with_the_right_form(api: Cluster, field: str, amount: object) -> None:
    bad = queue() | {"spec": {field: {"cpu": 1, "memory": amount}}}
    assert f"spec.{field}.memory: must be a quantity of 0 or more, such as" in await refusal(api, bad)


@pytest.mark.parametrize("field", ["max", "guaranteed", "userMax", "surge"])
@pytest.mark.parametrize(
    "name",
    [
        "gpu",
        "mem",
        "CPU",
        "storage",
        "limits.gpu",
        "limits.pods",
        "count/pods",
        "hugepages-",
        "nvidia.com/",
        "gpu.deviceclass.resource.k8s.io/device",
        "deviceclass.resource.k8s.io/devices",
    ],
)
async def test_a_resource_that_no_pod_can_request_is_refused(api: Cluster, field: str, name: str) -> None:
    bad = queue() | {"spec": {field: {"cpu": 1, name: 1}}}
    assert f'spec.{field}: no pod can request "{name}"; write cpu, memory' in await refusal(api, bad)


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ("{backfillFor: '5'}", "a duration such as 90s"),
        ("{backfillFor: 1w}", "a duration such as 90s"),
        ("{backfillFor: -5m}", "a duration such as 90s"),
        ("{backfillFor: 5 min}", "a duration such as 90s"),
        ("{backfillFor: 300}", "must be of type string"),
        ("{gangs: auto}", '"Auto", "All", "Declared"'),
        ("{gangTimeout: soon}", "a duration above zero"),
        ("{gangTimeout: 0s}", "a duration above zero"),
        ("{gangTimeout: 0h0.0m}", "a duration above zero"),
        ("{weight: 0}", "greater than or equal to 1"),
        ("{weight: 0.5}", "must be of type integer"),
        ("{usageHalfLife: 1w}", "such as 24h or 7d"),
        ("{usageHalfLife: 1ms}", "from 1s to 8760h"),
        ("{usageHalfLife: 9000h}", "from 1s to 8760h"),
        ("{eviction: {whenBorrowing: 'yes'}}", "must be of type boolean"),
        ("{eviction: {whenUnstartedFor: never}}", 'or "" for never'),
        ("{eviction: {minRuntime: ''}}", "a duration such as 90s"),
        ("{budget: {gpu: 1}}", 'no pod can request "gpu"'),
        ("{budget: {cpu: 5000h}}", "must be a quantity"),
        ("{windows: [{max: {cpu: 1}}, {max: {gpu: 1}}]}", 'max: no pod can request "gpu"'),
        ("{windows: [{flavors: [{name: l4, guaranteed: {cpu: 1GB}}]}]}", "guaranteed.cpu: must be a quantity"),
        ("{windows: [{from: 20:00, max: {cpu: 1}}]}", "must be of type string"),
        ("{windows: [{from: '20:00'}]}", "a window changes nothing"),
        ("{mode: enforce}", '"Enforce", "Observe", "Hold"'),
        ("{capacityFrom: {}}", "exactly one of"),
        ("{capacityFrom: {nodePools: [a], capacityQuota: b}}", "exactly one of"),
        ("{capacityFrom: {nodePools: []}}", "at least one NodePool"),
        ("{capacityFrom: {nodePools: [a, a]}}", "Duplicate value"),
        ("{capacityFrom: {capacityQuota: ''}}", "at least 1 chars long"),
        ("{maxApplications: -1}", "greater than or equal to 0"),
        ("{namespaces: [Team-A]}", "a namespace's name"),
        ("{namespaces: ['ml-.*']}", "a namespace's name"),
        ("{namespaces: ['']}", "a namespace's name"),
    ],
)
async def test_a_bad_setting_is_refused_with_the_right_form(api: Cluster, spec: str, advice: str) -> None:
    bad = queue(spec)
    (field,) = bad["spec"]
    why = await refusal(api, bad)
    assert f"spec.{field}" in why
    assert advice in why


def flavor(spec: str) -> Json:
    return queue(spec, "l4") | {"kind": "QuotaFlavor"}


NODES = "nodes: {matchLabels: {karpenter.sh/nodepool: l4}}"


@pytest.mark.parametrize(
    ("bad", "advice"),
    [
        (flavor("{}"), "spec.nodes: Required"),
        (flavor("{nodes: {}}"), "it would select every node"),
        (flavor("{nodes: {matchLabels: {}, matchExpressions: []}}"), "it would select every node"),
        (flavor("{nodes: {matchLabels: {'node pool': l4}}}"), "each key must be a label's"),
        (flavor("{nodes: {matchExpressions: [{key: pool, operator: In}]}}"), "In and NotIn need values"),
        (flavor(f"{{{NODES}, resources: [gpu]}}"), "no pod can request it"),
        (flavor(f"{{{NODES}, tolerations: [{{key: a, operator: Exists, value: b}}]}}"), "Exists takes no value"),
        (flavor(f"{{{NODES}, tolerations: [{{value: b}}]}}"), "it needs a key"),
        (queue("{flavors: [{name: l4}, {name: l4}]}"), "a flavor is listed twice"),
        (queue("{flavors: [{name: l4, max: {gpu: 1}}]}"), 'spec.flavors[l4].max: no pod can request "gpu"'),
        (queue("{flavors: [{name: l4, guaranteed: {cpu: 1GB}}]}"), "spec.flavors[l4].guaranteed.cpu: must be"),
        (queue("{flavors: [{name: l4, budget: {gpu: 1}}]}"), 'spec.flavors[l4].budget: no pod can request "gpu"'),
        (queue("{flavors: [{name: l4, budget: {cpu: 5%}}]}"), "a budget takes no percentage"),
        (queue("{budget: {cpu: 5%}}"), "a budget takes no percentage"),
        (queue("{flavors: [{name: l4, capacityFrom: {}}]}"), "exactly one of"),
        (queue("{flavorChoice: any}"), '"First", "Any"'),
    ],
)
async def test_a_bad_flavor_or_entry_is_refused_with_the_right_form(api: Cluster, bad: Json, advice: str) -> None:
    assert advice in await refusal(api, bad)


async def test_the_examples_of_flavors_are_accepted(kubectl: Command) -> None:
    files = [f"--filename={MANIFESTS}/examples/flavors-{name}.yaml" for name in ("gpus", "spot")]
    applied = await kubectl("apply", "--dry-run=server", *files)
    assert (applied.stdout.count("created"), applied.stderr) == (8, "")


async def test_kubectl_takes_a_time_of_day_with_no_quotes(kubectl: Command) -> None:
    """Its YAML reader, which is Helm's too, has no numbers in base 60."""
    text = yaml.safe_dump(queue("{windows: [{from: FROM, max: {cpu: 1}}]}")).replace("FROM", "20:00")
    applied = await kubectl("apply", "--dry-run=server", "-f-", "-o=jsonpath={.spec.windows[0].from}", stdin=text)
    assert applied.stdout == "20:00"


async def test_a_name_is_a_path_below_the_root(api: Cluster) -> None:
    for name in ("root", "rooted.ml", "ml.root", ".".join("a" * 16)):
        assert not await refusal(api, queue(name=name))
    assert "write ml, not root.ml" in await refusal(api, queue(name="root.ml"))
    assert "at most 16 levels" in await refusal(api, queue(name=".".join("a" * 17)))


async def test_the_largest_queue_is_accepted_and_one_more_entry_is_not(api: Cluster) -> None:
    resources = {f"{'d' * 240}.com/{number:063}": "1" * 18 for number in range(64)}
    namespaces = [f"{number:063}" for number in range(1000)]
    largest = {"max": resources, "guaranteed": resources, "namespaces": namespaces}
    largest |= {"userMax": resources, "surge": resources}
    assert not await refusal(api, queue() | {"spec": largest})
    for field, more in [
        ("max", resources | {"cpu": 1}),
        ("guaranteed", resources | {"cpu": 1}),
        ("namespaces", [*namespaces, "more"]),
    ]:
        assert f"spec.{field}: Too many" in await refusal(api, queue() | {"spec": largest | {field: more}})


async def test_an_edit_is_checked_like_a_new_queue(api: Cluster) -> None:
    await api.create(queue("{max: {cpu: 1}}", "edited"))
    with pytest.raises(ApiError, match="no pod can request"):
        await api.patch("QuotaQueue", "edited", {"spec": {"max": {"gpu": 1}}})


async def test_a_server_side_apply_may_remove_the_last_limit(api: Cluster) -> None:
    for spec in ("{max: {cpu: 1}, guaranteed: {cpu: 1}}", "{max: {}, guaranteed: {}}", "{mode: Hold}", "{}"):
        await api.apply(queue(spec, "emptied"))
    assert not (await api.get("QuotaQueue", "emptied"))["spec"]
    await api.delete("QuotaQueue", "emptied")


async def test_kubectl_explains_every_field(api: Cluster, kubectl: Command) -> None:
    for part, field in [("spec", "backfillFor"), ("status", "waitingPods")]:
        # The OpenAPI document is published a moment after the definition.
        text = (await api.until(partial(kubectl, "explain", f"qq.{part}"), "kubectl explain")).stdout
        assert re.search(rf"^  {field}\t", text, re.MULTILINE)
        assert "<no description>" not in text
    assert "0 forbids it" in " ".join((await kubectl("explain", "qq.spec.max")).stdout.split())


async def test_kubectl_get_shows_the_figures_in_100_columns(api: Cluster, kubectl: Command) -> None:
    name = "research.training"
    await api.create(queue("{mode: Hold}", name))
    ready = {"type": "Ready", "status": "True", "reason": "Valid", "message": "fine"}
    warning = {"type": "Warning", "status": "False", "reason": "None", "message": "other"}
    status = {
        "max": {"cpu": "4080", "memory": "100Gi", "nvidia.com/gpu": "64"},
        "guaranteed": {"cpu": "816"},
        "used": {"cpu": "1250500m", "memory": "50Gi", "nvidia.com/gpu": "8"},
        "reserved": {"cpu": "3"},
        "admittedPods": 12000,
        "waitingPods": 100000,
        "conditions": [each | {"lastTransitionTime": "2025-01-01T00:00:00Z"} for each in (warning, ready)],
    }
    assert (await api.patch("QuotaQueue", name, {"status": status}, subresource="status"))["status"] == status

    header, row = (await kubectl("get", "qq", name)).stdout.splitlines()
    assert header.split() == [
        "NAME",
        "READY",
        "ADMITTED",
        "WAITING",
        "CPU-USED",
        "CPU-MAX",
        "GPU-USED",
        "GPU-MAX",
        "AGE",
    ]
    assert row.split()[:-1] == [name, "True", "12000", "100000", "1250500m", "4080", "8", "64"]
    assert max(len(header), len(row)) <= 100
    _, row = (await kubectl("get", "qq", name, "-o", "wide")).stdout.splitlines()
    assert row.split()[-4:] == ["50Gi", "100Gi", "Hold", "fine"]


async def test_the_deployments_pods_pass_the_restricted_standard_and_their_quota(api: Cluster) -> None:
    namespace = await api.get("Namespace", names.PRODUCT)
    assert namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"

    async def both_counted() -> bool:
        quota = await api.get("ResourceQuota", names.PRODUCT, names.PRODUCT)
        return quota["status"].get("used") == {"pods": "2"}

    await api.until(both_counted, "two replicas to be created")


async def test_the_policies_pass_the_type_checker(api: Cluster) -> None:
    async def checked() -> list[Json] | None:
        policies = await api.list("ValidatingAdmissionPolicy")
        return policies if all("typeChecking" in policy["status"] for policy in policies) else None

    policies = await api.until(checked, "the policies to be type-checked")
    assert len(policies) > 10
    assert [policy["status"]["typeChecking"] for policy in policies] == [{}] * len(policies)


@pytest.mark.slow
async def test_queues_and_the_ca_bundle_survive_helm(version: str) -> None:
    async with Sandbox.start(version, scheduler=False, controller_manager=False) as sandbox:
        cluster = sandbox.cluster
        helm = await command("helm", version, cluster)
        release = (names.PRODUCT, MANIFESTS / "chart", "--namespace=elsewhere")
        kind = "MutatingWebhookConfiguration"

        await helm("install", *release, "--create-namespace")
        await cluster.until(lambda: cluster.create(queue("{max: {cpu: 1}}")), "a queue to be accepted")
        bundle = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "Y2E="}]
        await cluster.patch(kind, names.WEBHOOK_CONFIGURATION, bundle, content_type="application/json-patch+json")

        await helm("upgrade", *release, "--set=daemonSetControllerUsers={manager}")
        webhook, *_ = (await cluster.get(kind, names.WEBHOOK_CONFIGURATION))["webhooks"]
        assert '["manager"]' in webhook["matchConditions"][1]["expression"]
        assert webhook["clientConfig"]["caBundle"] == "Y2E="

        await helm("upgrade", *release, "--set=yunikorn.namespace=default")
        assert [each["metadata"]["name"] for each in await cluster.list(kind)] == [names.YUNIKORN_WEBHOOK_CONFIGURATION]

        # As gatekeeper uninstall does.
        await cluster.delete(kind, names.YUNIKORN_WEBHOOK_CONFIGURATION)
        await helm("uninstall", names.PRODUCT, "--namespace=elsewhere")
        assert not await cluster.list("ValidatingAdmissionPolicy")
        assert not await cluster.list("Deployment")

        await helm("install", *release)
        assert (await cluster.get("QuotaQueue", "ml"))["spec"] == {"max": {"cpu": 1}}
