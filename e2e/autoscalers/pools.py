"""The kinds of node that both autoscalers may buy."""

from typing import NamedTuple

from e2e.harness.landing import POOL as POOL

GPU = "nvidia.com/gpu"
#: cluster-autoscaler knows a node that is still starting by this key's prefix.
STARTING = {"key": "startup-taint.cluster-autoscaler.kubernetes.io/starting", "effect": "NoSchedule"}


class Pool(NamedTuple):
    resources: dict[str, str]
    price: float
    #: The key of its taint.
    taint: str | None = None
    #: The most nodes that it may have. A pool at its limit is like one whose cloud has run out.
    most: int = 100
    zone: str = "a"
    #: The seconds until a node of Karpenter's registers. If set, a new node has the taint `STARTING`.
    delay: int = 0

    @property
    def taints(self):
        return [{"key": self.taint, "effect": "NoSchedule"}] if self.taint else []


def plain(price=1, **fields):
    """A dearer pool has more memory to waste, so that either autoscaler prefers the cheaper one."""
    return Pool({"cpu": "8", "memory": f"{64 * price}Gi", "pods": "110"}, price, **fields)


def _gpu(cpu, price, **fields):
    return Pool({"cpu": cpu, "memory": "64Gi", GPU: "1", "pods": "110"}, price, GPU, **fields)


POOLS = {
    "general": plain(),
    "l4": _gpu("16", 3),
    # Smaller and cheaper, so that either autoscaler left to itself takes this one.
    "h100": _gpu("8", 2),
    # Its taint is its own, so that no other test's pod is given such a node.
    "eight-gpus": Pool({"cpu": "64", "memory": "512Gi", GPU: "8", "pods": "110"}, 8, "eight-gpus"),
    "sold-out": _gpu("8", 1, most=0),
    # Each node takes one pod and wastes the most, so cluster-autoscaler serves this pool last.
    "marker": Pool({"cpu": "1000", "memory": "8Ti", "ephemeral-storage": "1Gi", "pods": "110"}, 1, "marker"),
}
