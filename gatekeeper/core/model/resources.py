"""Arithmetic on sets of amounts. A resource that is absent is 0, and sums keep no zeros."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TypeVar

from gatekeeper.core.model import quantity

K = TypeVar("K")

#: What the ledger counts: a resource in one flavor (`cpu@l4`), or over all flavors (`cpu`). The second is just the
#: resource's name, so a cluster with no flavors pays nothing for flavors.
Key = str
Resources = Mapping[Key, int]

PODS = "pods"
#: Counted like a resource, so that `maxApplications` is one more limit. No pod can request this name.
APPLICATIONS = "applications"


class Size(dict[str, int]):
    """Amounts that never change, so that equal ones can be shared and used as a key."""

    __slots__ = ("_hash",)

    def __init__(self, amounts: Resources) -> None:
        super().__init__((resource, amount) for resource, amount in amounts.items() if amount)
        self._hash = hash(frozenset(self.items()))

    def __hash__(self) -> int:  # type: ignore[override]
        return self._hash


NOTHING = Size({})


@lru_cache(4096)
def key(resource: str, flavor: str = "") -> Key:
    """The ledger's key for a resource in a flavor. No resource's name has an `@`."""
    return f"{resource}@{flavor}" if flavor else resource


@lru_cache(4096)
def keys(resource: str, flavors: tuple[str, ...]) -> tuple[Key, ...]:
    return tuple(key(resource, flavor) for flavor in flavors)


def resource_of(key: Key) -> str:
    return key.partition("@")[0]


def flavor_of(key: Key) -> str:
    return key.partition("@")[2]


def in_words(key: Key) -> str:
    return f"{resource_of(key)} in flavor {flavor_of(key)}" if flavor_of(key) else key


def in_flavor(amounts: Resources, flavor: str) -> Size:
    """Amounts by resource, put under one flavor's keys."""
    return in_flavors(amounts if isinstance(amounts, Size) else Size(amounts), (flavor,))


@lru_cache(8192)
def in_flavors(size: Size, flavors: tuple[str, ...]) -> Size:
    return Size({key(resource, flavor): amount for flavor in flavors for resource, amount in size.items()})


def of_flavor(amounts: Resources, flavor: str = "") -> dict[str, int]:
    """One flavor's amounts, by resource. With no flavor, the amounts over all flavors."""
    return {resource_of(key): amount for key, amount in amounts.items() if flavor_of(key) == flavor}


def add(total: dict[K, int], amounts: Mapping[K, int], sign: int = 1) -> None:
    for resource, amount in amounts.items():
        if result := total.get(resource, 0) + sign * amount:
            total[resource] = result
        else:
            total.pop(resource, None)


def summed(parts: Iterable[Resources]) -> dict[Key, int]:
    """The sum of `parts`, whose amounts must all be above 0."""
    total: dict[Key, int] = {}
    for part in parts:
        for key, amount in part.items():
            total[key] = total.get(key, 0) + amount
    return total


def raise_to(total: dict[str, int], amounts: Resources) -> bool:
    """Raise each amount in `total` to at least the one in `amounts`. Returns whether `total` changed."""
    raised = False
    for resource, amount in amounts.items():
        if amount > total.get(resource, 0):
            total[resource], raised = amount, True
    return raised


def excess(amounts: Resources, over: Resources) -> dict[str, int]:
    return {resource: more for resource, amount in amounts.items() if (more := amount - over.get(resource, 0)) > 0}


def least(one: Resources, other: Resources) -> dict[Key, int]:
    return {key: min(amount, other[key]) for key, amount in one.items() if other.get(key)}


def render(amounts: Resources) -> dict[str, str]:
    return {name: quantity.render(name, amounts[name]) for name in sorted(amounts) if name != APPLICATIONS}


def over_flavors(amounts: Resources) -> dict[Key, int]:
    """For each resource, the sum of its amounts in flavors."""
    sums: dict[Key, int] = {}
    for each, amount in amounts.items():
        if flavor_of(each):
            sums[resource_of(each)] = sums.get(resource_of(each), 0) + amount
    return sums
