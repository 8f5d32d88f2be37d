"""The flags that change decisions. The leader notes them on its Lease, so that the CLI decides alike."""

from typing import Any, Self

import msgspec

from gatekeeper import names
from gatekeeper.kube.decoding import decode
from gatekeeper.sources.gangs import Kinds
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.protocols import Clock
from gatekeeper.sources.yunikorn.source import YuniKorn

_ANNOTATION = f"{names.GROUP}/settings"


class Settings(msgspec.Struct, frozen=True, rename="camel"):
    """The controller's flags that change decisions."""

    ignored_gates: tuple[str, ...] = ()
    yunikorn_namespace: str | None = None
    #: The rows that `--gang-kinds` adds to the table of gang kinds.
    gang_kinds: tuple[Any, ...] = ()
    #: The full paths of the queues whose descendants have owners.
    delegated: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        Kinds(self.gang_kinds)

    def source(self, clock: Clock) -> Source:
        if self.yunikorn_namespace:
            return YuniKorn(clock, self.yunikorn_namespace, self.ignored_gates)
        return QuotaQueues(clock, self.ignored_gates, Kinds(self.gang_kinds), self.delegated)

    def annotations(self) -> dict[str, str]:
        return {_ANNOTATION: msgspec.json.encode(self).decode()}

    @classmethod
    def from_annotations(cls, annotations: dict[str, str]) -> Self:
        return decode(annotations.get(_ANNOTATION, "{}").encode(), cls)
