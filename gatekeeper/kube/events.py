"""Writes and reads our Kubernetes Events. An object has one Event for each reason, which is updated in place."""

import re
from collections.abc import Container
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote

import msgspec

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.kube.client import JSON, MERGE, METADATA_ONLY, Client
from gatekeeper.kube.errors import ApiError
from gatekeeper.kube.listing import Listing

#: Limit (the controller): Characters in an event's message. The rest is cut off.
LONGEST_MESSAGE = 1024
#: The `action` of a waiting pod's event once an eviction for that pod has been refused.
EVICTION_REFUSED = "EvictionRefused"


class Subject(wire.Wire):
    """The object that an event is about. `kubectl describe` shows the event only if the UID is right."""

    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


@dataclass(frozen=True)
class Recorder:
    """Creates or updates Events in the name of one replica."""

    client: Client
    instance: str

    async def record(
        self,
        subject: Subject,
        reason: str,
        message: str,
        at: str,
        *,
        normal: bool,
        count: int,
        action: str = "",
        key: str = "",
    ) -> None:
        """Write a subject's one event for a reason, or with a `key` its one event for that reason and key."""
        events = f"/api/v1/namespaces/{subject.namespace}/events"
        # An owner reference may hold any text.
        name = re.sub("[^a-z0-9.-]", "-", f"{subject.name[:180].rstrip('.-')}.{subject.uid[:40]}.{reason}{key}".lower())
        update = {"message": message[:LONGEST_MESSAGE], "lastTimestamp": at, "count": count, "action": action}
        event = {
            "metadata": {"name": name},
            "involvedObject": subject,
            "type": "Normal" if normal else "Warning",
            "reason": reason,
            "source": {"component": names.PRODUCT},
            "reportingComponent": names.PRODUCT,
            "reportingInstance": self.instance,
            "firstTimestamp": at,
            **update,
        }
        create = ("POST", events, event, JSON)
        patch = ("PATCH", f"{events}/{name}", update, MERGE)
        # An earlier leader may have created the Event, and the API server may have dropped it.
        for method, path, body, content_type in (create, patch) if count == 1 else (patch, create):
            try:
                await self.client.request(method, path, body, content_type=content_type, accept=METADATA_ONLY)
                return
            except ApiError as error:
                if error.status not in (404, 409):
                    raise


class Event(wire.Wire):
    involved_object: Subject = msgspec.field(default_factory=Subject)
    reason: str = ""
    message: str = ""
    action: str = ""
    last_timestamp: datetime | None = None

    @property
    def seconds(self) -> float:
        return self.last_timestamp.timestamp() if self.last_timestamp else 0


async def latest(client: Client, namespace: str, reasons: Container[str], uid: str | None = None) -> dict[str, Event]:
    """By an object's UID, our latest Event that has one of these reasons. With `uid`, only that object's."""
    fields = f"source={names.PRODUCT}" + (f",involvedObject.uid={uid}" if uid else "")
    return await _latest(client, namespace, fields, reasons)


async def failed_creates(client: Client, namespace: str) -> dict[str, Event]:
    """The latest FailedCreate event, which Kubernetes' own controllers write, on each object in the namespace."""
    return await _latest(client, namespace, "reason=FailedCreate", ("FailedCreate",))


async def _latest(client: Client, namespace: str, fields: str, reasons: Container[str]) -> dict[str, Event]:
    selector = {"fieldSelector": fields}
    found: dict[str, Event] = {}
    async for event in Listing(client, f"/api/v1/namespaces/{quote(namespace, safe='')}/events", Event, selector):
        if event.reason in reasons and event.seconds >= found.get(event.involved_object.uid, event).seconds:
            found[event.involved_object.uid] = event
    return found
