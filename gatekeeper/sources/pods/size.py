"""A pod's size, as kube-scheduler computes it from the stored pod."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from cachetools import FIFOCache

from gatekeeper.core.model import quantity
from gatekeeper.core.model.resources import PODS, Size, add, raise_to
from gatekeeper.kube import wire
from gatekeeper.sources.forms import OVERCOMMITTED

#: A queue that caps `limits.*` of one of these resources takes only pods that set that limit.
_REQUIRED_LIMITS = ("cpu", "memory")


class Measure(NamedTuple):
    """A pod's size, and the limits that the pod does not set."""

    #: Requests, `limits.*` and `pods: 1`.
    size: Size
    #: The `limits.*` that some container leaves open.
    unlimited: tuple[str, ...]


# Pods come from templates, so a few cached measures serve most pods, which also saves memory.
_measures: FIFOCache[bytes, Measure] = FIFOCache(16_384)
_encode = msgspec.msgpack.Encoder().encode


def measure(pod: wire.Pod) -> Measure:
    spec, status = pod.spec, pod.status
    statuses = [each for each in status.container_statuses + status.init_container_statuses if each.resources]
    whole = None
    if spec.resources and status.resources:
        whole = wire.ContainerStatus(allocated_resources=status.allocated_resources, resources=status.resources)
    infeasible = bool(statuses or whole) and _resize_is_infeasible(status)
    inputs = (
        spec.containers,
        spec.init_containers,
        spec.resources,
        spec.overhead,
        [(it.name, it.allocated_resources, it.resources) for it in statuses],
        whole,
        infeasible,
    )
    key = hashlib.blake2b(_encode(inputs), digest_size=16).digest()
    try:
        return _measures[key]
    except KeyError:
        found = _measures[key] = _measure(spec, {each.name: each for each in statuses}, whole, infeasible)
        return found


def _resize_is_infeasible(status: wire.PodStatus) -> bool:
    reasons = [condition.reason for condition in status.conditions if condition.type == "PodResizePending"]
    return "Infeasible" in (status.resize, *reasons)


def _measure(
    spec: wire.PodSpec, statuses: dict[str, wire.ContainerStatus], whole: wire.ContainerStatus | None, infeasible: bool
) -> Measure:
    """Compute a pod's size and unset limits. `whole` is the status of the pod-level resources."""

    # During a resize a container holds the larger of what it has and what it wants, unless the node has said no.
    def requests_of(container: wire.Container) -> dict[str, int]:
        if (status := statuses.get(container.name)) and status.resources:
            wanted = {} if infeasible else container.resources.requests
            return _largest(wanted, status.resources.requests, status.allocated_resources)
        return _largest(container.resources.requests)

    def limits_of(container: wire.Container) -> dict[str, int]:
        if (status := statuses.get(container.name)) and status.resources:
            return _largest({} if infeasible else container.resources.limits, status.resources.limits)
        return _largest(container.resources.limits)

    pod_level = spec.resources or wire.Requirements()
    overhead, pod_requests, pod_limits = (
        _amounts(spec.overhead),
        _amounts(pod_level.requests),
        _amounts(pod_level.limits),
    )
    if whole and whole.resources:
        held = _largest(whole.resources.requests, whole.allocated_resources)
        pod_requests = _resized(pod_requests, held, overhead, infeasible)
        pod_limits = _resized(pod_limits, _amounts(whole.resources.limits), overhead, infeasible)
    size = _peak(spec, requests_of) | pod_requests
    add(size, overhead)
    size[PODS] = quantity.ONE
    for resource, limit in (_peak(spec, limits_of) | pod_limits).items():
        if resource in OVERCOMMITTED:
            size[f"limits.{resource}"] = limit + overhead.get(resource, 0)

    each = [limits_of(container) for container in spec.containers + spec.init_containers]
    unlimited = (r for r in _REQUIRED_LIMITS if not pod_limits.get(r) and not all(r in limits for limits in each))
    return Measure(Size(size), tuple(f"limits.{resource}" for resource in unlimited))


def _resized(
    wanted: dict[str, int], held: dict[str, int], overhead: dict[str, int], infeasible: bool
) -> dict[str, int]:
    """The pod-level amounts during a resize: the larger of held and wanted, or held alone if the resize is infeasible.

    `held` includes the pod's overhead. That is taken off here, since the caller adds it later.
    """
    amounts = dict(wanted)
    for resource in wanted.keys() & held.keys():
        amounts[resource] = max(held[resource] - overhead.get(resource, 0), 0 if infeasible else wanted[resource])
    return amounts


def _peak(spec: wire.PodSpec, amounts_of: Callable[[wire.Container], dict[str, int]]) -> dict[str, int]:
    """The most of each resource that the pod's containers need at one time.

    Init containers run one at a time, beside the sidecars declared before them. Then all the rest run.
    """
    peak: dict[str, int] = {}
    running: dict[str, int] = {}
    for container in spec.init_containers:
        amounts = amounts_of(container)
        if container.restart_policy == "Always":
            add(running, amounts)
        else:
            raise_to(peak, {resource: amount + running.get(resource, 0) for resource, amount in amounts.items()})
    for container in spec.containers:
        add(running, amounts_of(container))
    raise_to(peak, running)
    return peak


def _largest(*sets: wire.Quantities) -> dict[str, int]:
    largest: dict[str, int] = {}
    for quantities in sets:
        raise_to(largest, _amounts(quantities))
    return largest


def _amounts(quantities: wire.Quantities) -> dict[str, int]:
    return {resource: quantity.stored(text) for resource, text in quantities.items()}
