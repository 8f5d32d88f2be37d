"""Our pod sizes against an independent oracle: the real ResourceQuota controller."""

import random
from decimal import Decimal

from e2e.harness import controller_manager
from e2e.harness.pods import container

PODS = 40
AMOUNTS = {
    "cpu": ["1", "250m", "1m", "1.5", "3"],
    "memory": ["1Gi", "0.1Gi", "1e3", "10k", "129M"],
    "ephemeral-storage": ["1Gi", "500M"],
}
COMPARED = {"cpu": "requests.cpu", "memory": "requests.memory", "ephemeral-storage": "requests.ephemeral-storage"}
COMPARED |= {f"limits.{name}": f"limits.{name}" for name in AMOUNTS} | {"nvidia.com/gpu": "requests.nvidia.com/gpu"}
UNITS = {"m": "0.001", "k": "1e3", "M": "1e6", "G": "1e9", "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}


def value(text):
    number = text.rstrip("mkKMGi")
    return Decimal(number) * Decimal(UNITS.get(text[len(number) :], 1))


def random_container(rng, name, **fields):
    """A ResourceQuota on CPU and memory demands both a request and a limit, and the limit alone gives both."""
    limits = {name: rng.choice(options) for name, options in AMOUNTS.items() if name[0] != "e" or rng.random() < 0.5}
    requests = {
        name: min(limit, rng.choice(AMOUNTS[name]), key=value) for name, limit in limits.items() if rng.random() < 0.7
    }
    return container(name, requests=requests, limits=limits, gpu=rng.choice([None, None, 1, 2]), **fields)


def random_spec(rng, runtime_class, pod_level):
    inits = [
        random_container(rng, f"i{n}", **rng.choice([{}, {"restartPolicy": "Always"}]))
        for n in range(rng.randint(0, 4))
    ]
    spec = {"containers": [random_container(rng, f"c{n}") for n in range(rng.randint(1, 3))], "initContainers": inits}
    if rng.random() < 0.3:
        spec["runtimeClassName"] = runtime_class
    if pod_level and rng.random() < 0.3:
        spec["resources"] = {"limits": {"cpu": "40"}, **rng.choice([{}, {"requests": {"cpu": "30", "memory": "9Gi"}}])}
    return spec | {"schedulerName": "none"}


async def test_generated_pods_cost_what_the_resource_quota_controller_says(team, version):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": team.namespace}}
    await team.apply(runtime | {"handler": "runc", "overhead": {"podFixed": {"cpu": "250m", "memory": "120Mi"}}})
    rng, samples = random.Random(7), []
    for _ in range(PODS):
        # A namespace, a queue and a quota for each pod, so that no two errors can cancel out.
        own = await team.neighbour()
        queue = await own.queue("q", max=dict.fromkeys(COMPARED, "1P"), wait=False)
        spec = random_spec(rng, team.namespace, pod_level=version >= "1.34")
        await own.pod("p", queue=queue, spec=spec)
        samples.append((own, queue, spec))

    # Created after the pods, so that the controller does the sum and not the admission plugin.
    await controller_manager.until_it_knows_every_pod(team.cluster)
    quota = {"hard": dict.fromkeys([*COMPARED.values(), "pods"], "1P")}
    for own, _, _ in samples:
        await own.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "oracle"}, "spec": quota})

    for own, queue, spec in samples:

        async def counted(own=own, queue=queue):
            ours = (await own.status(queue)).get("used", {})
            theirs = (await own.get("ResourceQuota", "oracle"))["status"].get("used", {})
            assert (ours.get("pods"), theirs.get("pods")) == ("1", "1")
            return ours, theirs

        ours, theirs = await team.cluster.until(counted, f"both to count the pod of {queue}")
        expected = {name: value(theirs[their_name]) for name, their_name in COMPARED.items()}
        assert {name: value(ours[name]) for name in COMPARED} == expected, spec
