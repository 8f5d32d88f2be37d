"""The soak's queues, and the objects that they and the pods refer to."""

import yaml

from e2e.faults.job_ledger import CHIPS, LINKS, PARENT
from e2e.faults.observer import DEVICES, GPU, POOL
from e2e.harness.team import EVICTION
from gatekeeper import names
from gatekeeper.kube.discovery import served_path
from tests.sources.pipeline.claims import device_class

HIGH = "soak-high"


def _flavors(**most):
    return [{"name": name, "max": {GPU: str(count)}} for name, count in most.items()]


#: Children add up to more than their parent, so that every level binds at times.
SPECS = {
    "root": {"max": {"cpu": "150", "memory": "320Gi", GPU: "14", DEVICES: "10"}, "flavors": _flavors(l4=8, h100=8)},
    "soak-a": {"max": {"cpu": "82", "pods": "42", DEVICES: "6"}},
    "soak-a.x": {"max": {"cpu": "46", GPU: "5"}, "flavors": _flavors(h100=2, l4=4)},
    "soak-a.y": {"max": {"memory": "100Gi", "pods": "24"}, "flavorChoice": "Any"},
    "soak-b": {
        "max": {"cpu": "72", "memory": "170Gi"},
        "guaranteed": {"cpu": "36"},
        "waitingJobs": "Gate",
        "eviction": {"whenBorrowing": True, "whenOutranked": True, "minRuntime": "0s"},
    },
    "soak-b.x": {"max": {"cpu": "44"}, "guaranteed": {"cpu": "36"}},
    "soak-b.y": {"max": {"cpu": "50", "pods": "22"}},
}
LEAVES = [name for name in SPECS if "." in name]

#: The Jobs' queues. Their pods request nothing that the root limits, so each ledger knows all that bears on its own.
JOB_SPECS = {
    PARENT: {"max": {CHIPS: "22", LINKS: "16"}, "eviction": {"whenBorrowing": True, "minRuntime": "0s"}},
    f"{PARENT}.a": {"max": {CHIPS: "20"}, "guaranteed": {CHIPS: "8"}, "waitingJobs": "Suspend"},
    f"{PARENT}.b": {"max": {CHIPS: "20"}, "guaranteed": {CHIPS: "8", LINKS: "4"}, "waitingJobs": "Auto"},
    f"{PARENT}.c": {"max": {CHIPS: "20"}, "guaranteed": {}, "waitingJobs": "Suspend"},
}
JOB_LEAVES = [name for name in JOB_SPECS if "." in name]


def edited(specs, random):
    """One of the Jobs' queues, a new `spec` for it, and whether that is valid. Every max has room for any guarantee."""

    def between(least, most):
        return str(random.randint(least, most))

    name = random.choice(list(specs))
    spec = {field: value for field, value in specs[name].items() if field != "mode"}
    if random.random() < 0.15:
        return name, spec | {"max": {CHIPS: "99"}, "timeZone": "No/Where"}, False
    if name == PARENT:
        return name, spec | {"max": {CHIPS: between(18, 24), LINKS: between(15, 18)}}, True
    guaranteed = {resource: between(*{CHIPS: (4, 9), LINKS: (0, 6)}[resource]) for resource in spec["guaranteed"]}
    spec |= {"max": {CHIPS: between(9, 24)}, "guaranteed": guaranteed}
    spec |= {"waitingJobs": random.choice(("Auto", "Suspend"))}
    return name, spec | ({"mode": "Hold"} if random.random() < 0.15 else {}), True


def with_no_lapses(spec):
    """With nothing saved up for its age and nothing lapsing, a pod that waits must be one that does not fit."""
    return spec | {"backfillFor": "100h", "gangTimeout": "100h"}


async def furnish(cluster, namespaces, specs):
    def named(version, kind, name, **fields):
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}

    ours = f"{names.GROUP}/v1alpha1"
    objects = [named("scheduling.k8s.io/v1", "PriorityClass", HIGH, value=10)]
    for namespace in namespaces:
        objects += named("v1", "Namespace", namespace), (account := named("v1", "ServiceAccount", "default"))
        account["metadata"]["namespace"] = namespace
    if await served_path(cluster.client, "resource.k8s.io", "deviceclasses"):
        objects.append(device_class())
    for name in ("l4", "h100"):
        objects.append(
            named(ours, "QuotaFlavor", name, spec={"nodes": {"matchLabels": {POOL: name}}, "resources": [GPU]})
        )
    objects += (named(ours, "QuotaQueue", name, spec=with_no_lapses(spec)) for name, spec in specs.items())
    for each in (*objects, *filter(None, yaml.safe_load_all(EVICTION.read_text()))):
        await cluster.apply(each)
