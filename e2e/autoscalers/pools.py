"""The kinds of node that both autoscalers may buy."""

from typing import NamedTuple

POOL = "example.com/pool"
GPU = "nvidia.com/gpu"


class Pool(NamedTuple):
    resources: dict[str, str]
    price: float
    #: The key of its taint.
    taint: str | None = None
    #: A pool that is at its limit can make no node, like one whose cloud has run out.
    sold_out: bool = False

    @property
    def taints(self):
        return [{"key": self.taint, "effect": "NoSchedule"}] if self.taint else []


def _gpu(cpu, price, sold_out=False):
    return Pool({"cpu": cpu, "memory": "64Gi", GPU: "1", "pods": "110"}, price, GPU, sold_out)


POOLS = {
    "general": Pool({"cpu": "8", "memory": "64Gi", "pods": "110"}, 1),
    "l4": _gpu("16", 3),
    # Smaller and cheaper, so that either autoscaler left to itself takes this one.
    "h100": _gpu("8", 2),
    # Its taint is its own, so that no other test's pod is given such a node.
    "eight-gpus": Pool({"cpu": "64", "memory": "512Gi", GPU: "8", "pods": "110"}, 8, "eight-gpus"),
    "sold-out": _gpu("8", 1, sold_out=True),
    # Each node takes one pod and wastes the most, so cluster-autoscaler serves this pool last.
    "marker": Pool({"cpu": "1000", "memory": "8Ti", "ephemeral-storage": "1Gi", "pods": "110"}, 1, "marker"),
}
