"""The Jobs that we hold suspended, found without the controller."""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

from gatekeeper.cli.cluster import find_controller
from gatekeeper.cli.reader import Reader
from gatekeeper.kube import wire
from gatekeeper.kube.discovery import served_path
from gatekeeper.kube.listing import Listing
from gatekeeper.kube.suspension import Address
from gatekeeper.sources.gangs import Kinds
from gatekeeper.sources.gangs.objects import parsed
from gatekeeper.sources.jobs import kinds, marker
from gatekeeper.sources.jobs.kinds import JobKind
from gatekeeper.sources.jobs.marker import Marker


class Suspended(NamedTuple):
    address: Address
    marker: Marker
    created: float
    #: The UID of the Job's controlling owner, such as a CronJob.
    owner: str


async def known_kinds(reader: Reader) -> list[JobKind]:
    """The kinds that can be suspended, with the rows that the last leader had."""
    rows = (await find_controller(reader.client, None)).settings.gang_kinds
    return [kind for kind in kinds.job_kinds(Kinds(rows)).values() if kind.flag]


def suspended(kind: JobKind, obj: wire.Unparsed) -> Suspended | None:
    """An unfinished Job that is suspended, by us or by anyone."""
    body, own = parsed(obj), obj.metadata
    is_suspended = kind.terms(body).is_suspended if isinstance(body, wire.CustomObject) else marker.of(own).holds
    if not is_suspended or own.deletion_timestamp or kinds.ending(obj):
        return None
    created = own.creation_timestamp.timestamp() if own.creation_timestamp else 0
    return Suspended(kind.address(obj), marker.of(own), created, own.controller.uid if own.controller else "")


async def jobs(reader: Reader, namespace: str | None, among: Iterable[JobKind] | None = None) -> list[Suspended]:
    """The Jobs that we hold, oldest first, in one namespace or in all."""
    found = []
    for kind in await known_kinds(reader) if among is None else among:
        with reader.if_allowed():
            if path := await served_path(reader.client, kind.group, kind.plural):
                scope = f"namespaces/{quote(namespace, safe='')}/" if namespace else ""
                async for obj in Listing(
                    reader.client, path.removesuffix(kind.plural) + scope + kind.plural, wire.Unparsed
                ):
                    if marker.of(obj.metadata).holds and (job := suspended(kind, obj)):
                        found.append(job)
    # A child has the marker only because its owner's operator copied it. A batch Job has no operator.
    uids = {job.address.uid for job in found if job.address.kind != "Job"}
    return sorted((job for job in found if job.owner not in uids), key=lambda job: job.created)
