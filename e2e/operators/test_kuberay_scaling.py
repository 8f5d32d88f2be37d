"""KubeRay's replicas of several hosts, and a RayService's second cluster."""

from e2e.harness.pods import template
from e2e.operators.running import needs
from e2e.operators.test_kuberay import kuberay  # noqa: F401

# ruff: noqa: F811

pytestmark = needs("KUBERAY")


def cluster(queue, **group):
    pods = {"rayStartParams": {}, "template": template(queue=queue, cpu=1, memory="1Gi", restart="Always")}
    return {"headGroupSpec": pods, "workerGroupSpecs": [{"groupName": "g", "maxReplicas": 9, **pods, **group}]}


def ray(kind, spec):
    return {"apiVersion": "ray.io/v1", "kind": kind, "metadata": {"name": "demo"}, "spec": spec}


async def test_a_further_replica_of_four_hosts_starts_whole(kuberay, trial, team):
    async def scale(replicas):
        spec = cluster(trial.queue, replicas=replicas, minReplicas=1, numOfHosts=4)
        await team.apply(ray("RayCluster", spec | {"enableInTreeAutoscaling": True}))

    await trial.limit("7500m")
    await scale(1)
    await team.expect(running=5, timeout=60)
    await scale(3)
    await team.expect(running=5, gated=8, timeout=60)
    await trial.limit("12500m")
    await team.expect(running=9, gated=4)


async def test_a_services_upgrade_says_why_it_waits_and_then_uses_the_surge(kuberay, trial, team, cli):
    await trial.limit(2)
    spec = cluster(trial.queue, replicas=1, minReplicas=1)
    await team.apply(ray("RayService", {"rayClusterConfig": spec}))
    await team.expect(running=2, timeout=60)
    # No dashboard answers here, so the cluster is made active as the operator would once its applications run.
    (first,) = await team.cluster.list("RayCluster", team.namespace)
    status = {"activeServiceStatus": {"rayClusterName": first["metadata"]["name"]}, "pendingServiceStatus": None}
    await team.cluster.patch("RayService", "demo", {"status": status}, team.namespace, subresource="status")
    await team.apply(ray("RayService", {"rayClusterConfig": spec | {"rayVersion": "9.9.9"}}))
    waiting = min((await team.expect(running=2, gated=2, timeout=60))["gated"])
    assert "RayService demo" in " ".join((await cli("why", waiting, "-n", team.namespace)).stdout.split())
    await trial.limit(2, surge={"cpu": 2})
    await team.expect(running=4)
    # The operator may be stopped before it has removed its finalizer.
    await team.cluster.delete("RayService", "demo", team.namespace)

    async def gone():
        return not await team.cluster.find("RayService", "demo", team.namespace)

    await team.cluster.until(gone, "the service to go", 60)
