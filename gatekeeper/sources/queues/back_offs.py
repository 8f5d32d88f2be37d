"""A queue's back-offs as `status.backOffs`, where they wait for the next leader."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any

import msgspec

from gatekeeper.core.model.records import BackOff
from gatekeeper.sources.pods.pods import timestamp

#: Limit (queues): Back-offs of a queue, the latest, that a new leader takes over.
MOST_BACK_OFFS = 128

BackOffs = Mapping[tuple[str, str], BackOff]
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class _Stored(msgspec.Struct, rename="camel"):
    application: str
    pause_seconds: Annotated[int, msgspec.Meta(ge=0, le=86400)]
    began: _Time
    forgotten_at: _Time
    revision: str = ""
    failed: tuple[str, ...] = ()
    moves: bool = False
    shape: str = ""
    requeues: bool = False


class _Status(msgspec.Struct, rename="camel"):
    back_offs: list[_Stored] = []


def status_of(back_offs: BackOffs) -> list[dict[str, Any]]:
    latest = sorted(back_offs.items(), key=lambda item: -item[1].began)[:MOST_BACK_OFFS]
    return [
        {
            "application": application,
            "revision": revision,
            "pauseSeconds": round(it.pause),
            "began": timestamp(it.began),
            "forgottenAt": timestamp(it.forgotten_at),
            "failed": list(it.failed),
            "moves": it.moves,
            "shape": it.shape,
            "requeues": it.requeues,
        }
        for (application, revision), it in latest
    ]


def from_status(status: Any) -> BackOffs:
    """Empty if the field is missing or malformed."""
    try:
        stored = msgspec.convert(status, _Status).back_offs
    except msgspec.ValidationError:
        return {}
    return {
        (it.application, it.revision): BackOff(
            it.pause_seconds,
            it.began.timestamp(),
            it.forgotten_at.timestamp(),
            it.failed,
            it.moves,
            it.shape,
            it.requeues,
        )
        for it in stored
    }
