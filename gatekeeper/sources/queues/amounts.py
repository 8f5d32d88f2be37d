"""Reads a map of amounts in a QuotaQueue, such as its `max`."""

from collections.abc import Callable
from fractions import Fraction
from typing import Annotated, Any, TypeVar

import msgspec

from gatekeeper.core.model import quantity, resources
from gatekeeper.core.model.resources import Key
from gatekeeper.sources import forms
from gatekeeper.sources.forms import in_field
from gatekeeper.sources.pods.annotations import MOST_RESOURCES

T = TypeVar("T", int, Fraction)

Quantities = Annotated[dict[str, Any], msgspec.Meta(max_length=MOST_RESOURCES)]
FewQuantities = Annotated[dict[str, Any], msgspec.Meta(max_length=16)]
#: Plain amounts, and percentages.
Written = dict[Key, int | Fraction]


def only(kind: type[T], amounts: Written) -> dict[str, T]:
    """The plain amounts, with `int`, or the percentages, with `Fraction`."""
    return {resource: amount for resource, amount in amounts.items() if isinstance(amount, kind)}


def read(part: str, written: dict[str, Any] | None, flavor: str = "") -> Written:
    amounts: Written = {}
    for key, value in (written or {}).items():
        with in_field(f"spec.{part}"):
            if (resource := forms.resource_name(key)) in amounts:
                raise ValueError(f"it names {resource} twice, once as {key}")
        with in_field(f"spec.{part}.{key}"):
            if not isinstance(value, str | int | float):
                raise ValueError("it needs an amount such as 10, 500m, 10Gi or 50%")
            text = str(value)
            parse: Callable[[str], int | Fraction] = forms.percentage if text.endswith("%") else quantity.parse
            amounts[resource] = parse(text)
    return {resources.key(resource, flavor): amount for resource, amount in amounts.items()}


def plain(part: str, written: dict[str, Any] | None, flavor: str = "") -> dict[Key, int]:
    """Amounts that have no base, and so take no percentage."""
    if percentages := only(Fraction, amounts := read(part, written, flavor)):
        raise ValueError(f"spec.{part}.{resources.resource_of(min(percentages))}: it takes no percentage")
    return only(int, amounts)
