"""Reads YuniKorn's annotations on a namespace. As in YuniKorn, a malformed annotation is ignored."""

import re
from typing import NamedTuple

import msgspec

from gatekeeper.kube import wire
from gatekeeper.sources.pods.annotations import MOST_RESOURCES
from gatekeeper.sources.yunikorn import amounts
from gatekeeper.sources.yunikorn.amounts import Amounts
from gatekeeper.sources.yunikorn.queue import Terms

_PREFIX = "yunikorn.apache.org/"
_COUNT = re.compile(r"\+?[0-9]{1,18}")


class Namespace(NamedTuple):
    parent_queue: str
    max: Amounts
    guaranteed: Amounts
    applications: int

    @property
    def has_quota(self) -> bool:
        return bool(self.max or self.guaranteed or self.applications)

    def over(self, template: Terms) -> Terms:
        """Apply the namespace's quota over a child template. Either resource annotation replaces both resource maps."""
        if self.max or self.guaranteed:
            template = template._replace(max=self.max, guaranteed=self.guaranteed)
        return template._replace(applications=self.applications or template.applications)


PLAIN = Namespace("", {}, {}, 0)


def read(namespace: wire.Namespace) -> Namespace:
    def text(key: str) -> str:
        return namespace.metadata.annotations.get(_PREFIX + key, "")

    legacy = {name: amount for name in ("cpu", "memory") if (amount := text(f"namespace.max.{name}"))}
    return Namespace(
        text("parentqueue"),
        _amounts(text("namespace.quota") or legacy),
        _amounts(text("namespace.guaranteed")),
        int(count) if _COUNT.fullmatch(count := text("namespace.maxApps")) else 0,
    )


def _amounts(written: str | dict[str, str]) -> Amounts:
    try:
        quantities = msgspec.json.decode(written, type=dict[str, str]) if isinstance(written, str) else written
        return amounts.in_force(amounts.from_kubernetes(quantities)) if len(quantities) <= MOST_RESOURCES else {}
    except (msgspec.DecodeError, ValueError):
        return {}
