"""A queue's last valid settings, which stay in force while its object is invalid.

The leader writes them to `status.lastValid` for the next leader: the queue's spec with its percentages and ceilings
resolved into amounts, and the spec of each flavor that the queue lists.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import msgspec

from gatekeeper.core.model import quantity
from gatekeeper.core.model.records import Flavor, QueueSpec, short_name
from gatekeeper.core.model.resources import of_flavor, render, resource_of
from gatekeeper.sources.queues import amounts, quotaflavor, quotaqueue
from gatekeeper.sources.queues.quotaqueue import Declared

Json = dict[str, Any]


class _Stored(msgspec.Struct):
    generation: int
    spec: Json
    flavors: Json = {}
    #: By resource, or by `resource@flavor`.
    ceiling: dict[str, str] = {}


class _Status(msgspec.Struct, rename="camel"):
    last_valid: _Stored


@dataclass
class LastValid:
    #: The queue as its object declared it when last valid, and the object's `metadata.generation` then.
    declared: Declared
    generation: int
    settings: QueueSpec
    #: The spec of each flavor that the queue listed, by name.
    flavors: Mapping[str, Any]

    @cached_property
    def status(self) -> Json:
        """The value of `status.lastValid`."""
        settings, spec = self.settings, _without_ceiling(self.declared.written)
        resolved = {
            **self._amounts_of(""),
            "userMax": render(settings.user_limits.get("*", {})),
            "surge": render(settings.surge),
            "flavors": [{"name": name, **_present(self._amounts_of(name))} for name in self.declared.flavors],
        }
        ceiling = {key: quantity.render(resource_of(key), amount) for key, amount in settings.ceiling.items()}
        stored = {"generation": self.generation, "spec": spec | _present(resolved)}
        return stored | _present({"flavors": dict(self.flavors), "ceiling": ceiling})

    def _amounts_of(self, flavor: str) -> Json:
        settings = self.settings
        return {
            "max": render(of_flavor(settings.max, flavor)),
            "guaranteed": render(of_flavor(settings.guaranteed, flavor)),
            "unlent": render(of_flavor(settings.unlent, flavor)),
            "budget": render(of_flavor(settings.budget, flavor)),
        }

    @classmethod
    def from_status(cls, queue: Declared, status: Any) -> Self | None:
        """The settings that an earlier leader stored in `status.lastValid`. `None` if missing or malformed."""
        try:
            stored = msgspec.convert(status, _Status).last_valid
            ceiling = {key: quantity.parse(text) for key, text in stored.ceiling.items()}
        except ValueError:
            return None
        declared = replace(quotaqueue.declare(short_name(queue.settings.name), stored.spec), uid=queue.uid)
        parsed = (quotaflavor.declare(name, stored.flavors.get(name)) for name in declared.flavors)
        flavors = tuple(flavor for flavor in parsed if isinstance(flavor, Flavor))
        if declared.settings.problem or len(flavors) < len(declared.flavors):
            return None
        user_max, surge = (amounts.only(int, each) for each in (declared.user_max, declared.surge))
        settings = replace(
            declared.settings,
            flavors=flavors or None,
            user_limits={"*": user_max} if user_max else {},
            surge=surge,
            ceiling={key: amount for key, amount in ceiling.items() if key in declared.settings.max},
            created=queue.settings.created,
        )
        return cls(declared, stored.generation, settings, stored.flavors)


def _without_ceiling(spec: Json) -> Json:
    return {field: value for field, value in spec.items() if value is not None and field != "capacityFrom"}


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
