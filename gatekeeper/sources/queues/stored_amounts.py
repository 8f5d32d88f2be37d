"""The form in which a queue's status stores amounts: over all flavors, and in each flavor."""

from typing import Any

import msgspec

from gatekeeper.core.model import quantity
from gatekeeper.core.model.resources import Key, Resources, flavor_of, key, of_flavor, render


class StoredAmounts(msgspec.Struct):
    used: dict[str, str] = {}
    flavors: dict[str, dict[str, str]] = {}

    def read(self) -> dict[Key, int]:
        parts = (self.flavors | {"": self.used}).items()
        return {key(name, flavor): quantity.parse(text) for flavor, part in parts for name, text in part.items()}


def to_store(amounts: Resources) -> dict[str, Any]:
    flavors = {flavor: render(of_flavor(amounts, flavor)) for flavor in set(map(flavor_of, amounts))}
    return {"used": flavors.pop("", {}), **({"flavors": flavors} if flavors else {})}
