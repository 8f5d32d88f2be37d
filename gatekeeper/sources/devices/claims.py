"""Counts the devices of one ResourceClaim, or of each claim that a template makes."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import msgspec

from gatekeeper.core.model.quantity import ONE, quote
from gatekeeper.core.model.resources import Size, add, raise_to
from gatekeeper.kube import wire
from gatekeeper.sources.forms import devices_name

#: The most devices that one claim can be allocated, and so what `allocationMode: All` may come to.
MOST_DEVICES = 32
MODES = ("ExactCount", "All")


class Choice(wire.Wire):
    """A request's `exactly`, or one of its `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    allocation_mode: str = "ExactCount"
    count: int = 1


class Request(wire.Wire):
    name: str = ""
    exactly: Choice | None = None
    first_available: tuple[Choice, ...] = ()

    @property
    def choices(self) -> dict[str, Choice]:
        """The request's choices, keyed by the name that an allocation result gives each."""
        if self.exactly:
            return {self.name: self.exactly}
        return {f"{self.name}/{choice.name}": choice for choice in self.first_available}


class _Requests(wire.Wire):
    requests: tuple[Request, ...] = ()


class Spec(wire.Wire):
    devices: _Requests = msgspec.field(default_factory=_Requests)


class _Result(wire.Wire):
    request: str = ""


class _Results(wire.Wire):
    results: tuple[_Result, ...] = ()


class _Allocation(wire.Wire):
    devices: _Results = msgspec.field(default_factory=_Results)


class _Status(wire.Wire):
    allocation: _Allocation | None = None


class ResourceClaim(wire.Object):
    spec: Spec = msgspec.field(default_factory=Spec)
    status: _Status = msgspec.field(default_factory=_Status)


class _TemplateSpec(wire.Wire):
    spec: Spec = msgspec.field(default_factory=Spec)


class ResourceClaimTemplate(wire.Object):
    spec: _TemplateSpec = msgspec.field(default_factory=_TemplateSpec)


class Counted(NamedTuple):
    """The devices that a claim, or each claim of a template, is charged for."""

    devices: Size
    #: Why no pod may be released on this count, if anything is wrong. Follows the object's name in a message.
    problem: str = ""
    uid: str = ""
    #: The UID of the pod that the claim was made for.
    owner: str = ""
    #: The name of the PodGroup that the claim was made for. The group's pods share such a claim.
    group: str = ""


def of_claim(claim: ResourceClaim) -> Counted:
    metadata, allocation = claim.metadata, claim.status.allocation
    counted = _allocated(claim.spec, allocation) if allocation else _at_worst(claim.spec)
    problem = "is being deleted. Create it again once it has gone" if metadata.deletion_timestamp else counted.problem
    owner = metadata.controller or wire.OwnerReference()
    return Counted(counted.devices, problem, metadata.uid, owner.uid, owner.name if owner.kind == "PodGroup" else "")


def of_template(template: ResourceClaimTemplate) -> Counted:
    return _at_worst(template.spec.spec)


def _at_worst(spec: Spec) -> Counted:
    """The most devices that a claim could get: each class that a request names, at its largest count.

    ResourceQuota counts in the same way, `adminAccess` included.
    """
    total: dict[str, int] = {}
    problem = ""
    for request in spec.devices.requests:
        largest: dict[str, int] = {}
        for choice in request.choices.values():
            count = max(choice.count, 1) if choice.allocation_mode == "ExactCount" else MOST_DEVICES
            raise_to(largest, {devices_name(choice.device_class_name): count * ONE})
            if choice.allocation_mode not in MODES:
                problem = f"has the unknown allocationMode {quote(choice.allocation_mode)}. Use ExactCount or All"
        if not largest:
            problem = "has a request of an unknown form. Use exactly or firstAvailable"
        add(total, largest)
    return Counted(shared(Size(total)), problem)


def _allocated(spec: Spec, allocation: _Allocation) -> Counted:
    choices = {name: choice for request in spec.devices.requests for name, choice in request.choices.items()}
    results = [result.request for result in allocation.devices.results]
    if not all(result in choices for result in results):
        return _at_worst(spec)
    counts = Counter(choices[result].device_class_name for result in results)
    return Counted(shared(Size({devices_name(name): count * ONE for name, count in counts.items()})))


@lru_cache(4096)
def shared(size: Size) -> Size:
    """One object for equal sizes, since claims come from a few templates."""
    return size
