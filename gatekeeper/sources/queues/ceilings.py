"""How far the autoscaler may grow the cluster: Karpenter's NodePools and cluster-autoscaler's CapacityQuotas."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from gatekeeper.core.model import quantity
from gatekeeper.core.model.resources import Resources
from gatekeeper.kube import wire
from gatekeeper.sources import forms
from gatekeeper.sources.queues.quotaqueue import CapacityFrom

NODE_POOLS = ("karpenter.sh", "nodepools")
CAPACITY_QUOTAS = ("autoscaling.x-k8s.io", "capacityquotas")


class Ceiling(NamedTuple):
    """The limits that a queue's `capacityFrom` yields."""

    #: `None` if every object that `capacityFrom` names is missing.
    limits: Resources | None
    #: A sentence for each missing object.
    missing: list[str]


def of_node_pool(pool: wire.CustomObject) -> Resources:
    return _limits(pool.spec, "limits")


def of_capacity_quota(quota: wire.CustomObject) -> Resources:
    return _limits(quota.spec, "limits", "resources")


def _limits(value: Any, *path: str) -> Resources:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if not isinstance(value, dict):
        return {}
    limits = {}
    for name, amount in value.items():
        # This skips what no pod can request, such as `nodes`.
        with suppress(ValueError):
            limits[forms.resource_name(name)] = quantity.parse(str(amount))
    return limits


def ceiling(source: CapacityFrom, pools: Mapping[str, Resources], quotas: Mapping[str, Resources]) -> Ceiling:
    kind, known, wanted = "NodePool", pools, dict.fromkeys(source.node_pools)
    if source.capacity_quota:
        kind, known, wanted = "CapacityQuota", quotas, {source.capacity_quota: None}
    found = [known[name] for name in wanted if name in known]
    missing = [f"{kind} {quantity.quote(name)} was not found or read" for name in wanted if name not in known]
    return Ceiling(total(found) if found else None, missing)


def total(each: Collection[Resources]) -> Resources:
    """Sum the pools' limits. A pool with no GPU limit buys no GPUs, but one with no CPU limit buys unlimited CPU."""
    return {
        resource: sum(limits.get(resource, 0) for limits in each)
        for resource in sorted(set[str]().union(*each))
        if forms.is_extended(resource) or all(resource in limits for limits in each)
    }
