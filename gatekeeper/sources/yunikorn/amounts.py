"""Amounts under YuniKorn's names and in its units: `vcore` in thousandths, all else whole."""

import re
from collections.abc import Mapping
from contextlib import suppress

from gatekeeper.core.model import quantity
from gatekeeper.core.model.quantity import ONE, quote
from gatekeeper.sources import forms
from gatekeeper.sources.pods.annotations import MOST_RESOURCES
from gatekeeper.sources.yunikorn.document import Fields

Amounts = Mapping[str, int]

VCORE = "vcore"
_FORM = re.compile(r"([0-9]{1,19})\s*(|m|[kMGTPE]|[KMGTPE]i)")


def read(parent: Fields, key: str, bases: Amounts | None = None) -> Amounts:
    """Read the map of amounts under `key`. Percentages are accepted only if `bases` is given, even if it is empty."""
    fields, amounts = parent.map(key), {}
    if len(fields.values) > MOST_RESOURCES:
        raise parent.error(key, f"it has more than {MOST_RESOURCES} resources")
    for name in fields.values:
        text = fields.text(name).strip()
        try:
            if bases is not None and text.endswith("%"):
                amounts[name] = _part(name, text, bases)
                fields.warn(name, f"YuniKorn itself refuses percentages; write {render(name, amounts[name])} for it")
            else:
                amounts[name] = _parse(name, text)
        except ValueError as error:
            raise fields.error(name, error) from None
        if _core_name(name) is None:
            fields.warn(name, "this limits nothing: " + ("write vcore" if name == "cpu" else "no pod can request it"))
    return amounts


def _parse(name: str, text: str) -> int:
    match = _FORM.fullmatch(text)
    if match is None or (match[2] == "m" and name != VCORE):
        forms = "10 or 500m" if name == VCORE else "10, 500M or 10Gi"
        raise ValueError(f"{quote(text)} is not a quantity that YuniKorn takes: a whole number such as {forms}")
    amount = quantity.parse(match[1] + match[2]) // (1 if name == VCORE else ONE)
    if amount >= 2**63:
        raise ValueError(f"{quote(text)} is too large for YuniKorn")
    return amount


def _part(name: str, text: str, bases: Amounts) -> int:
    part = forms.percentage(text)
    if name not in bases:
        raise ValueError("it is a percentage with no base: give a queue above it a max for this resource")
    return int(part * bases[name])


def from_kubernetes(quantities: Mapping[str, str]) -> Amounts:
    """Convert Kubernetes quantities to YuniKorn's names and units. Raises ValueError."""
    parsed = {name: quantity.parse(text) for name, text in quantities.items()}
    return {VCORE if name == "cpu" else name: n if name == "cpu" else -(-n // ONE) for name, n in parsed.items()}


def in_force(amounts: Amounts) -> Amounts:
    """The amounts that YuniKorn enforces: none if all are 0. A 0 forbids a resource only beside a positive amount."""
    return amounts if any(amounts.values()) else {}


def for_core(amounts: Amounts) -> dict[str, int]:
    return {
        resource: amount if name == VCORE else amount * ONE
        for name, amount in in_force(amounts).items()
        if (resource := _core_name(name))
    }


def _core_name(name: str) -> str | None:
    """The core's name for a YuniKorn resource, or `None` if YuniKorn charges no pod for that resource.

    `cpu`, `limits.cpu` and the like give `None`, although they mean something to the core.
    """
    if name == VCORE:
        return "cpu"
    with suppress(ValueError):
        if forms.resource_name(name) == forms.explicit_name(name) != "cpu" and not name.startswith("limits."):
            return name
    return None


def render(name: str, amount: int) -> str:
    return quantity.render(name, amount if name == VCORE else amount * ONE)


def require_within(fields: Fields, key: str, amounts: Amounts, bound: Amounts, what: str, verb: str = "is") -> None:
    for name, amount in amounts.items():
        if amount > bound.get(name, amount):
            problem = f"{quote(name)} {verb} {render(name, amount)}, above {what}, {render(name, bound[name])}"
            raise fields.error(key, problem)


def tightest(one: Amounts, other: Amounts) -> Amounts:
    return {**one} | {name: min(amount, one.get(name, amount)) for name, amount in other.items()}
