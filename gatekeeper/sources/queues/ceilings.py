"""How far the autoscaler may grow the cluster: Karpenter's NodePools and cluster-autoscaler's CapacityQuotas."""

from collections.abc import Collection, Container, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from gatekeeper.core.model import quantity
from gatekeeper.core.model.quantity import ONE, quote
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
    #: The resources that only some of the pools limit, each with a sentence that names the other pools.
    unlimited: Mapping[str, str]
    #: A sentence for each static pool that has no nodes.
    empty: list[str]


class Pool(NamedTuple):
    """The most that a NodePool's nodes may come to."""

    limits: Resources
    #: A static pool keeps a number of nodes, and never grows for a pod. Its `limits` are those nodes' capacity.
    is_static: bool = False


def of_node_pool(pool: wire.CustomObject) -> Pool:
    if not isinstance(replicas := _at(pool.spec, "replicas"), int):
        return Pool(_limits(_at(pool.spec, "limits")))
    if not isinstance(nodes := _at(pool.status, "nodes"), int) or min(nodes, replicas) <= 0:
        return Pool({}, is_static=True)
    # By the average node, so that the ceiling stays put while a node is replaced.
    capacity = _limits(_at(pool.status, "resources"))
    return Pool({name: amount * replicas // nodes // ONE * ONE for name, amount in capacity.items() if amount}, True)


def of_capacity_quota(quota: wire.CustomObject) -> Resources:
    return _limits(_at(quota.spec, "limits", "resources"))


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _limits(value: Any) -> Resources:
    if not isinstance(value, dict):
        return {}
    limits = {}
    for name, amount in value.items():
        # This skips what no pod can request, such as `nodes`.
        with suppress(ValueError):
            limits[forms.resource_name(name)] = quantity.parse(str(amount))
    return limits


def ceiling(source: CapacityFrom, pools: Mapping[str, Pool], quotas: Mapping[str, Resources]) -> Ceiling:
    if name := source.capacity_quota:
        return Ceiling(quotas.get(name), _missing("CapacityQuota", [name], quotas), {}, [])
    found = {name: pools[name] for name in source.node_pools if name in pools}
    limits = total(found.values())
    growing = {name: pool.limits for name, pool in found.items() if not pool.is_static}
    unlimited = {}
    for resource in sorted(set[str]().union(*growing.values()) - limits.keys()):
        first, *more = (name for name, own in growing.items() if resource not in own)
        subject = f"NodePool {quote(first)} and {len(more)} more have" if more else f"NodePool {quote(first)} has"
        unlimited[resource] = f"{subject} no limit on {resource}, so the sum has none"
    bare = (name for name, pool in found.items() if pool.is_static and not pool.limits)
    empty = [f"the static NodePool {quote(name)} has no nodes, so it adds nothing" for name in bare]
    return Ceiling(limits if found else None, _missing("NodePool", source.node_pools, pools), unlimited, empty)


def _missing(kind: str, wanted: Iterable[str], known: Container[str]) -> list[str]:
    return [f"{kind} {quote(name)} was not found or read" for name in dict.fromkeys(wanted) if name not in known]


def total(pools: Collection[Pool]) -> Resources:
    """Sum the pools' limits. A pool with no GPU limit buys no GPUs, but one with no CPU limit buys unlimited CPU.

    Beside pools that grow, a static pool only adds to what those limit: its nodes have resources that nobody meant to
    limit, such as network interfaces.
    """
    if growing := [pool.limits for pool in pools if not pool.is_static]:
        limited = set[str]().union(*growing)
    else:
        limited = {"cpu", "memory"}.union(*(pool.limits for pool in pools))
    return {
        resource: min(sum(pool.limits.get(resource, 0) for pool in pools), quantity.LARGEST)
        for resource in sorted(limited)
        if forms.is_extended(resource) or all(resource in limits for limits in growing)
    }
