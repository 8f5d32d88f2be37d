"""Karpenter and cluster-autoscaler, each started afresh for one test, on a cluster with no nodes."""

import json
from collections import Counter
from contextlib import asynccontextmanager

import yaml

from e2e.autoscalers.pools import POOL, POOLS
from e2e.harness.pods import condition
from e2e.operators.running import Operator

_TIMEOUT = 120


class Autoscaler:
    #: The prefix of its environment variables.
    NAME = ""
    #: The kind of object that it makes for each purchase.
    PURCHASE = "Node"
    #: The files in its source tree that have its CRDs.
    DEFINITIONS = ()

    def __init__(self, sandbox, operator, team, markers):
        self._sandbox, self._cluster, self._operator = sandbox, sandbox.cluster, operator
        self._team, self._markers = team, markers

    @classmethod
    @asynccontextmanager
    async def open(cls, sandbox, team):
        async with Operator.open(cls.NAME, sandbox, *cls.DEFINITIONS) as operator:
            self = cls(sandbox, operator, team, await team.neighbour())
            operator.cleanup.push_async_callback(self._remove_purchases)
            await self._start()
            yield self

    async def bought(self, *, running, gated):
        """The nodes in each pool, once the pods are as given and the autoscaler wants no more.

        No wait could show that. So a last pod needs a node of its own, and when it has one, the autoscaler has
        looked at every pod before it.
        """
        await self._team.expect(running=running, gated=gated, timeout=_TIMEOUT)
        count = len(await self._markers.pods()) + 1
        spec = {"nodeSelector": {POOL: "marker"}, "tolerations": [{"key": "marker", "operator": "Exists"}]}
        await self._markers.pod(f"marker-{count}", requests={"ephemeral-storage": "1Gi"}, spec=spec)
        await self._markers.expect(running=count, timeout=_TIMEOUT)
        await self._team.expect(running=running, gated=gated, timeout=0, settle=0)
        pools = (each["metadata"]["labels"][POOL] for each in await self._cluster.list(self.PURCHASE, selector=POOL))
        return dict(Counter(pool for pool in pools if pool != "marker"))

    async def _remove_purchases(self):
        for kind in {self.PURCHASE, "Node"}:
            for each in await self._cluster.list(kind, selector=POOL):
                await self._cluster.patch(kind, each["metadata"]["name"], {"metadata": {"finalizers": None}})
                await self._cluster.delete(kind, each["metadata"]["name"])


class Karpenter(Autoscaler):
    NAME = "KARPENTER"
    PURCHASE = "NodeClaim"
    DEFINITIONS = ("kwok/charts/crds/karpenter*.yaml", "kwok/apis/crds/*.yaml")

    async def _start(self):
        node_class = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}
        await self._operator.apply(
            {"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass", "metadata": {"name": "default"}}
        )
        for name, pool in POOLS.items():
            own_type = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": [name]}
            node = {"requirements": [own_type], "taints": pool.taints, "nodeClassRef": node_class}
            spec = {
                "template": {"metadata": {"labels": {POOL: name}}, "spec": node},
                "limits": {"cpu": 0} if pool.sold_out else {},
                # It takes the first pool that will do, by weight, and compares prices only within it.
                "weight": 10 - pool.price,
                "disruption": {"consolidateAfter": "Never"},
            }
            await self._operator.apply(
                {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec}
            )
        types = self._operator.home / "instance-types.json"
        types.write_text(json.dumps([_instance_type(name, pool) for name, pool in POOLS.items()]))
        flags = ("--disable-leader-election", f"--instance-types-file-path={types}")
        await self._operator.start(self._operator.program, *flags)

        async def ready():
            return all(
                condition(pool, "Ready").get("status") == "True" for pool in await self._cluster.list("NodePool")
            )

        # Or it would choose among those that happen to be ready first.
        await self._cluster.until(ready, "the NodePools to be Ready", _TIMEOUT)


class ClusterAutoscaler(Autoscaler):
    NAME = "CLUSTER_AUTOSCALER"

    async def _start(self):
        templates = {"apiVersion": "v1", "kind": "List", "items": [_node(name, pool) for name, pool in POOLS.items()]}
        config = {
            "apiVersion": "v1alpha1",
            "readNodesFrom": "configmap",
            "configmap": {"name": "templates"},
            "nodegroups": {"fromNodeLabelKey": POOL},
            "nodes": {"skipTaint": True},
        }
        for name, key, value in (("templates", "templates", templates), ("kwok-provider-config", "config", config)):
            data = {key: yaml.safe_dump(value)}
            await self._team.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
        flags = [
            "--cloud-provider=kwok",
            f"--kubeconfig={self._sandbox.kubeconfig}",
            f"--namespace={self._team.namespace}",
            "--leader-elect=false",
            "--scan-interval=1s",
            "--scale-down-enabled=false",
        ]
        env = {"KWOK_PROVIDER_MODE": "local", "POD_NAMESPACE": self._team.namespace}
        await self._operator.start(self._operator.program, *flags, **env)


def _instance_type(name, pool):
    where = {"karpenter.sh/capacity-type": "on-demand", "topology.kubernetes.io/zone": "a"}
    requirements = [{"key": key, "operator": "In", "values": [value]} for key, value in where.items()]
    return {
        "name": name,
        "architecture": "amd64",
        "operatingSystems": ["linux"],
        "resources": pool.resources,
        "offerings": [{"Price": pool.price, "Requirements": requirements}],
    }


def _node(name, pool):
    labels = {POOL: name, "node.kubernetes.io/instance-type": name, "kubernetes.io/os": "linux"}
    most = {"cluster-autoscaler.kwok.nodegroup/max-count": "0" if pool.sold_out else "100"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": most},
        "spec": {"taints": pool.taints},
        "status": {
            "capacity": pool.resources,
            "allocatable": pool.resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }
