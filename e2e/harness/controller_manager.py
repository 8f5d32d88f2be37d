"""Waiting for kube-controller-manager, whose controllers share one cache of pods."""

import uuid


async def until_it_knows_every_pod(cluster):
    """A pod that it has yet to see is deleted rather than orphaned, and a new ResourceQuota misses it for minutes.

    It sees pods in order, so it has seen them all once it collects a new one whose owner does not exist.
    """
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": str(uuid.uuid4())}
    metadata = {"name": f"garbage-{owner['uid']}", "namespace": "default", "ownerReferences": [owner]}
    spec = {"schedulerName": "none", "containers": [{"name": "main", "image": "main"}]}
    await cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    async def is_gone():
        return not await cluster.find("Pod", metadata["name"], "default")

    await cluster.until(is_gone, "the garbage collector to catch up")
