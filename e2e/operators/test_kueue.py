"""A move from a real Kueue, by the manual's steps: the imported queues admit the pods that it did."""

import pytest
import yaml

from e2e.harness.pods import condition, is_gated, template
from e2e.operators import kueue
from e2e.operators.running import needs
from gatekeeper import names

pytestmark = needs("KUEUE")

GPU, POOL = "nvidia.com/gpu", "example.com/pool"
#: Each flavor's node labels.
FLAVORS = {"anywhere": {}} | {name: {POOL: name} for name in ("spot", "on-demand", "l4", "h100")}


def group(resource, **flavors):
    """Each flavor has a nominal quota, or all of a quota's fields."""
    quotas = {name: each if isinstance(each, dict) else {"nominalQuota": each} for name, each in flavors.items()}
    listed = [{"name": name.replace("_", "-"), "resources": [{"name": resource, **it}]} for name, it in quotas.items()]
    return {"coveredResources": [resource], "flavors": listed}


def quotas(*groups, **spec):
    return {"resourceGroups": list(groups), **spec}


#: Cohorts, ClusterQueues, and the Jobs in their order: queue, CPUs, GPUs, and where Kueue must put it if anywhere.
CASES = {
    "a tree of cohorts": (
        {
            "org": quotas(group("cpu", anywhere=2)),
            "research": quotas(group("cpu", anywhere={"nominalQuota": 1, "borrowingLimit": 3}), parentName="org"),
        },
        {
            "a": quotas(group("cpu", anywhere={"nominalQuota": 4, "borrowingLimit": 2}), cohortName="research"),
            "b.1": quotas(group("cpu", anywhere=3), cohortName="research"),
            "c": quotas(group("cpu", anywhere=5), cohortName="org"),
        },
        [
            ("a", 6, 0, ""),
            ("a", 1, 0, None),
            ("b.1", 6, 0, None),
            ("b.1", 5, 0, ""),
            ("c", 5, 0, None),
            ("c", 4, 0, ""),
        ],
    ),
    "a lending limit and strict order": (
        {},
        {
            "a": quotas(group("cpu", anywhere={"nominalQuota": 9, "lendingLimit": 1}), cohortName="pair"),
            "b": quotas(group("cpu", anywhere=3), cohortName="pair"),
            "strict": quotas(group("cpu", anywhere=4), queueingStrategy="StrictFIFO"),
        },
        [
            *[("b", 5, 0, None), ("b", 4, 0, ""), ("a", 9, 0, None), ("a", 8, 0, "")],
            *[("strict", 3, 0, ""), ("strict", 2, 0, None), ("strict", 1, 0, None)],
        ],
    ),
    "flavors": (
        {},
        {
            "web": quotas(group("cpu", spot=4, on_demand=3)),
            "ml": quotas(group("cpu", anywhere=10), group(GPU, l4=1, h100=1), cohortName="gpus"),
            "idle": quotas(group("cpu", anywhere=0), group(GPU, h100=1), cohortName="gpus"),
        },
        [
            *[("web", 1, 1, None), ("web", 3, 0, "spot"), ("web", 2, 0, "on-demand"), ("web", 2, 0, None)],
            *[("web", 1, 0, "spot"), ("ml", 1, 0, ""), ("idle", 1, 2, "h100"), ("ml", 1, 1, "l4"), ("ml", 1, 1, None)],
        ],
    ),
}


@pytest.fixture
async def running(sandbox, team):
    async with kueue.running(sandbox, (await team.neighbour()).namespace, "batch/job"):
        yield


async def configure(team, cohorts, queues):
    used = {each["name"] for spec in queues.values() for it in spec["resourceGroups"] for each in it["flavors"]}
    objects = [kueue.manifest("ResourceFlavor", name, {"nodeLabels": FLAVORS[name]}) for name in used]
    objects += (kueue.manifest("Cohort", name, spec) for name, spec in cohorts.items())
    objects += (kueue.manifest("ClusterQueue", name, spec | {"namespaceSelector": {}}) for name, spec in queues.items())
    objects += (kueue.manifest("LocalQueue", name, {"clusterQueue": name}, namespace=team.namespace) for name in queues)
    # They go with their CRDs.
    await team.cluster.apply(*objects)
    await kueue.until_active(team.cluster, team.namespace)


async def submit_to_kueue(team, name, local_queue, pod):
    """Returns once Kueue has admitted it, refused it, or put it behind one that it has refused."""
    metadata = {"name": name, "labels": {kueue.QUEUE: local_queue}}
    spec = {"template": template(**pod, labels={"app": name})}
    await team.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})

    async def decided():
        workloads = await team.cluster.list("Workload", team.namespace)
        (own,) = [each for each in workloads if each["metadata"]["ownerReferences"][0]["name"] == name] or [None]
        if own and (verdict := condition(own, "QuotaReserved")):
            return verdict["status"] == "False" or await team.pods(f"app={name}")
        queue = await team.get("ClusterQueue", local_queue)
        return queue["spec"]["queueingStrategy"] == "StrictFIFO" and queue["status"]["pendingWorkloads"] > 1

    await team.cluster.until(decided, f"Kueue to decide on {name}")


async def apply(team, text):
    """Returns the queues' names by their last level."""
    objects = list(yaml.safe_load_all(text))
    for obj in objects:
        await team.apply(obj)
    paths = [obj["metadata"]["name"] for obj in objects if obj["kind"] == "QuotaQueue"]

    async def ready():
        queues = [await team.get("QuotaQueue", path) for path in paths]
        seen = [(condition(queue, "Ready"), queue["metadata"]["generation"]) for queue in queues]
        return all((it.get("status"), it.get("observedGeneration")) == ("True", number) for it, number in seen)

    await team.cluster.until(ready, "the imported queues to be Ready")
    return {path.rpartition(".")[2]: path for path in paths}


def flavors_of(pods):
    return {
        pod["metadata"]["labels"]["app"]: pod["metadata"]["annotations"].get(f"{names.GROUP}/flavor", "")
        for pod in pods.values()
        if not is_gated(pod)
    }


@pytest.mark.parametrize("case", CASES)
async def test_the_imported_queues_admit_what_kueue_admits(case, running, team, gatekeeper, kubectl, cli):
    cohorts, queues, jobs = CASES[case]
    await configure(team, cohorts, queues)
    dump = await kubectl("get", "clusterqueues,cohorts,resourceflavors,localqueues,namespaces", "-A", "-o", "yaml")
    imported = await cli("import", "-", stdin=dump.stdout)
    assert "unknown" not in imported.stderr
    paths = await apply(team, imported.stdout)
    pods = {
        f"job-{index}": (queue, {"queue": paths[queue.replace(".", "-")], "cpu": cpu, "gpu": gpu or None})
        for index, (queue, cpu, gpu, _) in enumerate(jobs)
    }
    expected = {name: job[-1] for name, job in zip(pods, jobs, strict=True) if job[-1] is not None}

    # Both run: Kueue decides, and we observe.
    for name, (queue, pod) in pods.items():
        await submit_to_kueue(team, name, queue, pod)
    await team.expect(released=len(expected), gated=0)
    made = await team.pods()
    pools = {
        pod["metadata"]["labels"]["app"]: pod["spec"].get("nodeSelector", {}).get(POOL, "") for pod in made.values()
    }
    assert pools == expected
    assert await team.cluster.list("Event", team.namespace, fields="reason=WouldWait") == []

    # We alone decide.
    await team.cluster.delete_all("Job", team.namespace)
    await team.expect(released=0)
    await apply(team, imported.stdout.replace("mode: Observe", "mode: Enforce"))
    for count, (name, (_, pod)) in enumerate(pods.items(), 1):
        await team.pod(name, **pod, labels={"app": name})
        await team.expect(released=len(expected.keys() & list(pods)[:count]))
    assert flavors_of(await team.pods()) == expected
