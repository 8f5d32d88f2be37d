"""Which resource names mean DRA devices, and which two names stand for one quota."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import msgspec

from gatekeeper.core.model.records import QueueSpec
from gatekeeper.core.model.resources import Resources, Size, flavor_of, key, resource_of
from gatekeeper.kube import wire
from gatekeeper.sources import forms
from gatekeeper.sources.devices.claims import shared
from gatekeeper.sources.devices.dra import Followed, State
from gatekeeper.sources.feeds import Wanted


class _Spec(wire.Wire):
    extended_resource_name: str = ""


class DeviceClass(wire.Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


class _Class(NamedTuple):
    created: float
    extended_resource: str


class DeviceClasses:
    """Follows the DeviceClasses, and pairs each class's device name with its extended resource."""

    def __init__(self, wanted: Wanted, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self.followed = Followed(wanted, DeviceClass, _reduce, self._class_changed, self._changed)
        #: Maps a class's device name to its extended resource, and back. Only for classes that have both.
        self._other: dict[str, str] = {}
        #: Grows whenever the meaning of a resource name may have changed.
        self.version = 0
        #: Whether a size may include devices. Cached, since it is called for every pod.
        self.touches = lru_cache(4096)(self._touches)

    def may_mean_devices(self, resource: str) -> bool:
        """Whether a resource name may stand for DRA devices. Until the classes are listed, any extended name may."""
        unknown = self.followed.state is State.PENDING and "/" in resource
        return unknown or resource in self._other or forms.names_devices(resource)

    def under_both_names(self, amounts: Resources, combine: Callable[[Iterable[int]], int] = sum) -> Size:
        """The amounts, with each class's devices under both its device name and its extended resource.

        `combine` merges the amounts that are written under different names of one quota.
        """
        parts: dict[str, list[int]] = {}
        for written, amount in amounts.items():
            name = forms.explicit_name(written)
            for each in filter(None, (name, self._other.get(name))):
                parts.setdefault(each, []).append(amount)
        return shared(Size({name: combine(each) for name, each in parts.items()}))

    def omitted(self, amounts: Resources, resources: Iterable[str]) -> list[str]:
        """The `resources` that are certainly missing from `amounts`, under any of their names."""
        if any(map(forms.names_devices, amounts)):
            self.followed.want()
        named = self.under_both_names(amounts)
        unsure = self.followed.state is State.PENDING and self.touches(named)
        return [name for name in resources if name not in named and not (unsure and self.may_mean_devices(name))]

    def follow_for(self, specs: Iterable[QueueSpec]) -> None:
        if self.followed.state is State.UNWANTED and any(map(names_a_class, specs)):
            self.followed.want()

    def mark(self, spec: QueueSpec) -> QueueSpec:
        """The spec, marked if the queue limits devices.

        A guarantee of devices is copied to the class's other name, so that it holds against a max under either.
        """
        if self.followed.state is State.UNWANTED or not any(map(self.may_mean_devices, _resources(spec))):
            return spec
        others = {
            key(self._other[resource_of(written)], flavor_of(written)): amount
            for written, amount in spec.guaranteed.items()
            if resource_of(written) in self._other
        }
        return replace(spec, limits_devices=True, guaranteed={**others, **spec.guaranteed})

    def _touches(self, size: Size) -> bool:
        return any(map(self.may_mean_devices, size))

    def _class_changed(self, _: str) -> None:
        if self.followed.state is State.LISTED and self._pairs() != self._other:
            self._changed()

    def _changed(self) -> None:
        self._other = self._pairs()
        self.version += 1
        self.touches.cache_clear()
        self._on_change()

    def _pairs(self) -> dict[str, str]:
        """Pair each extended resource with its class's device name, in both directions.

        As in kube-scheduler, the newest class gets a contested extended resource. A tie goes to the first by name.
        """
        classes: dict[str, str] = {}
        for name, each in sorted(self.followed.store.values.items(), key=lambda item: (-item[1].created, item[0])):
            if each.extended_resource:
                classes.setdefault(each.extended_resource, forms.devices_name(name))
        return classes | {devices: extended for extended, devices in classes.items()}


def names_a_class(spec: QueueSpec) -> bool:
    return any(map(forms.names_devices, _resources(spec)))


def _resources(spec: QueueSpec) -> Iterator[str]:
    for amounts in (spec.max, spec.guaranteed, *spec.user_limits.values()):
        yield from map(resource_of, amounts)
    for flavor in spec.flavors or ():
        yield from flavor.resources


def _reduce(obj: DeviceClass) -> _Class:
    created = obj.metadata.creation_timestamp
    return _Class(created.timestamp() if created else 0, obj.spec.extended_resource_name)
