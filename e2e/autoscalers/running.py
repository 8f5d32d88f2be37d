"""Karpenter and cluster-autoscaler, each started afresh for one test, on a cluster with no nodes."""

import asyncio
import json
from collections import Counter
from contextlib import asynccontextmanager, suppress

import yaml

from e2e.autoscalers.pools import POOL, POOLS, STARTING
from e2e.harness.landing import ZONE
from e2e.harness.pods import condition
from e2e.operators.running import Operator
from gatekeeper.kube.errors import ApiError
from gatekeeper.sandbox.waiting import in_background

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
    async def open(cls, sandbox, team, pools=POOLS, **options):
        """With the option `consolidates`, it removes empty nodes."""
        async with Operator.open(cls.NAME, sandbox, *cls.DEFINITIONS) as operator:
            self = cls(sandbox, operator, team, await team.neighbour())
            operator.cleanup.push_async_callback(self._remove_purchases)
            await self._start(pools | {"marker": POOLS["marker"]}, **options)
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
        return await self.purchases()

    async def purchases(self):
        """The nodes in each pool just now."""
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

    @classmethod
    @asynccontextmanager
    async def open(cls, *arguments, **options):
        async with super().open(*arguments, **options) as self, in_background(self._report_nodes_ready()):
            yield self

    async def _report_nodes_ready(self):
        """Do a kubelet's part. Karpenter takes a node to be starting, and never removes it, until it is Ready."""
        status = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
        while True:
            for node in await self._cluster.list("Node", selector=f"{POOL},!karpenter.sh/initialized"):
                if not condition(node, "Ready"):
                    with suppress(ApiError):
                        await self._cluster.patch("Node", node["metadata"]["name"], status, subresource="status")
            await asyncio.sleep(0.5)

    async def _start(self, pools, consolidates=False, faster=1):
        """`faster` divides the time for which it gathers pods before it buys."""
        for name, pool in pools.items():
            node_class = {"kind": "KWOKNodeClass", "metadata": {"name": name}}
            delay = {"nodeRegistrationDelay": f"{pool.delay}s"}
            await self._operator.apply({"apiVersion": "karpenter.kwok.sh/v1alpha1", **node_class, "spec": delay})
            node = {
                "requirements": [{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": [name]}],
                "taints": pool.taints,
                "startupTaints": [STARTING] if pool.delay else [],
                "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": name},
            }
            spec = {
                "template": {"metadata": {"labels": {POOL: name}}, "spec": node},
                "limits": {"cpu": pool.most * int(pool.resources["cpu"])},
                # It takes the first pool that will do, by weight, and compares prices only within it.
                "weight": 10 - pool.price,
                "disruption": {"consolidateAfter": "0s" if consolidates else "Never"},
            }
            await self._operator.apply(
                {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec}
            )
        types = self._operator.home / "instance-types.json"
        types.write_text(json.dumps([_instance_type(name, pool) for name, pool in pools.items()]))
        flags = ("--disable-leader-election", f"--instance-types-file-path={types}")
        batches = (f"--batch-idle-duration={1 / faster:.3f}s", f"--batch-max-duration={10 / faster:.3f}s")
        await self._operator.start(self._operator.program, *flags, *batches)

        async def ready():
            return all(
                condition(pool, "Ready").get("status") == "True" for pool in await self._cluster.list("NodePool")
            )

        # Or it would choose among those that happen to be ready first.
        await self._cluster.until(ready, "the NodePools to be Ready", _TIMEOUT)


class ClusterAutoscaler(Autoscaler):
    NAME = "CLUSTER_AUTOSCALER"

    async def _start(self, pools, consolidates=False, provisions=False):
        """With `provisions` it serves ProvisioningRequests, whose CRD is in its source tree."""
        for definition in self._operator.read("apis/config/crd/*_provisioningrequests.yaml") if provisions else ():
            await self._operator.define(definition)
        templates = {"apiVersion": "v1", "kind": "List", "items": [_node(name, pool) for name, pool in pools.items()]}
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
            f"--scale-down-enabled={consolidates}",
            "--scale-down-unneeded-time=1s",
            "--scale-down-delay-after-add=1s",
            f"--enable-provisioning-requests={provisions}",
            # With the default, a ProvisioningRequest never gets any condition.
            "--kube-api-content-type=application/json",
        ]
        env = {"KWOK_PROVIDER_MODE": "local", "POD_NAMESPACE": self._team.namespace}
        await self._operator.start(self._operator.program, *flags, **env)


def _instance_type(name, pool):
    where = {"karpenter.sh/capacity-type": "on-demand", ZONE: pool.zone}
    requirements = [{"key": key, "operator": "In", "values": [value]} for key, value in where.items()]
    return {
        "name": name,
        "architecture": "amd64",
        "operatingSystems": ["linux"],
        "resources": pool.resources,
        "offerings": [{"Price": pool.price, "Requirements": requirements}],
    }


def _node(name, pool):
    labels = {POOL: name, ZONE: pool.zone, "node.kubernetes.io/instance-type": name, "kubernetes.io/os": "linux"}
    notes = {"cluster-autoscaler.kwok.nodegroup/max-count": str(pool.most), "kwok.x-k8s.io/node": "fake"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": notes},
        "spec": {"taints": pool.taints + [STARTING] * bool(pool.delay)},
        "status": {
            "capacity": pool.resources,
            "allocatable": pool.resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }
