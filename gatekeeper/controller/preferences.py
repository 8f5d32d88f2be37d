"""`preferNodesFittingLimits`: a tie-break toward the instance types that cover a pod's limits."""

from fractions import Fraction
from typing import Any

from gatekeeper.core.model.records import Pod
from gatekeeper.core.model.resources import Resources
from gatekeeper.sources.forms import OVERCOMMITTED
from gatekeeper.sources.nodes import INSTANCE_TYPE


def preferences(pod: Pod, types: dict[str, Resources]) -> list[dict[str, Any]] | None:
    limits = {name: pod.demand[f"limits.{name}"] for name in OVERCOMMITTED if f"limits.{name}" in pod.demand}
    if pod.prefers_nodes or not limits or not types:
        return None
    covered = {
        name: min(1, *(Fraction(allocatable.get(resource, 0), limit) for resource, limit in limits.items()))
        for name, allocatable in types.items()
    }
    most = max(covered.values())
    best = sorted(name for name, part in covered.items() if part == most and name)
    if not best or len(best) == len(types):
        return None
    # kube-scheduler normalises affinity scores, so one term would outweigh load at any weight.
    # Beside a heavy term that every node matches, it only breaks ties.
    return [
        {"weight": 100, "preference": {"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}},
        {"weight": 1, "preference": {"matchExpressions": [{"key": INSTANCE_TYPE, "operator": "In", "values": best}]}},
    ]
