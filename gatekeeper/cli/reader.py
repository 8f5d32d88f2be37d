"""Reading as much of the cluster as the user may, and keeping the names of the rights that the user lacks."""

import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from urllib.parse import quote

from gatekeeper.cli import status
from gatekeeper.core.model.records import Reason
from gatekeeper.kube import discovery, events, wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError
from gatekeeper.kube.listing import Listing
from gatekeeper.kube.watch import Watch
from gatekeeper.sources import nodes
from gatekeeper.sources.feeds import Feed
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.pods.pods import PODS
from gatekeeper.sources.sync.mirror import Mirror

#: The API server words a refusal like this, whichever authorizer it has.
_DENIAL = re.compile(r'cannot (\w+) resource "(.*?)" in API group "(.*?)"(?: in the namespace "(.*?)")?')


class Reader:
    """Reads the cluster with the user's rights, and notes each right that is missing."""

    def __init__(self, client: Client) -> None:
        self.client = client
        #: The rights that the user lacks, such as `list pods across the cluster`. Whoever shows what was read must show
        #: this list too.
        self.missing_rights: list[str] = []
        self._resources: list[discovery.Resource] | None = None

    @contextmanager
    def if_allowed(self) -> Iterator[None]:
        """End the block quietly at a forbidden request, and note the missing right."""
        try:
            yield
        except ApiError as error:
            if error.status != 403:
                raise
            self._note(str(error))

    def _note(self, message: str) -> None:
        if (right := right_in(message)) not in self.missing_rights:
            self.missing_rights.append(right)

    async def resources(self) -> list[discovery.Resource]:
        if self._resources is None:
            self._resources = await discovery.resources(self.client)
        return self._resources

    async def whole_cluster(self, source: Source) -> Mirror | None:
        """Load the whole cluster into `source`. Returns `None` if forbidden, and `source` is then of no more use."""
        with self.if_allowed():
            # First, since of all the rights that a tenant lacks this is the one that matters.
            await Listing(self.client, PODS, wire.Pod).present_version()
            await (mirror := Mirror(self.client, source)).load()
            for problem in mirror.unread:
                self._note(problem)
            source.permit_eviction(not status.lacks_right_to_evict(source))
            return mirror
        return None

    async def queues(self, source: Source) -> None:
        """Load only the queues into `source`.

        Raises ClusterError if their definitions may not be read. Their ceilings need not be readable.
        """
        for feed in source.queues.feeds():
            if isinstance(feed.where, str):
                await self._read(feed, feed.where)
        source.flush()

    async def one_namespace(self, source: Source, namespace: str) -> None:
        """Load the queues and one namespace's pods into `source`. Raises ClusterError if the pods may not be read."""
        source.follow_jobs()
        for feed in source.feeds():
            await self._read_within(feed, namespace)
        source.flush()
        async for pod in self.pods(namespace):
            source.changed(pod)
        source.flush()
        for feed in source.wanted.feeds:
            await self._read_within(feed, namespace)
            source.flush()
        source.recall_in_part()

    async def nodes(self, source: Source) -> None:
        """Load the nodes' labels into `source`, which tell the flavors of the pods on those nodes."""
        with self.if_allowed():
            await Watch(self.client, nodes.PATH, wire.Node, source.nodes.store, metadata_only=True).list()
        source.flush()

    def pods(self, namespace: str) -> Listing[wire.Pod]:
        """The namespace's pods that have not ended."""
        live = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
        return Listing(self.client, f"/api/v1/namespaces/{quote(namespace, safe='')}/pods", wire.Pod, live)

    async def last_events(
        self, namespace: str, uid: str | None = None, reasons: Container[str] = frozenset(Reason)
    ) -> dict[str, events.Event]:
        """By UID, each object's latest event with one of these reasons: by default, a reason to wait."""
        with self.if_allowed():
            return await events.latest(self.client, namespace, reasons, uid)
        return {}

    async def _read_within(self, feed: Feed, namespace: str) -> None:
        if feed.kind == "Namespace":
            # A role in a namespace can allow `get` on it, but never `list`.
            found = feed.shape(metadata=wire.Metadata(name=namespace))
            with self.if_allowed():
                found = await self.client.find(f"{feed.where}/{quote(namespace, safe='')}", feed.shape) or found
            feed.consumer.changed(found)
        elif feed.needed(feed.kind):
            served = (each for each in await self.resources() if feed.where in (each.path(), (each.group, each.plural)))
            path = resource.path(namespace) if (resource := next(served, None)) else feed.where
            with self.if_allowed():
                if isinstance(path, str):
                    await self._read(feed, path)

    async def _read(self, feed: Feed, path: str) -> None:
        async for obj in Listing(self.client, path, feed.shape, feed.params):
            feed.consumer.changed(obj)
        feed.report(None)


def right_in(denial: str) -> str:
    """The right that the API server's message names, or else the whole message."""
    return denied_right(denial) or f"read everything ({denial})"


def denied_right(denial: str) -> str | None:
    if (found := _DENIAL.search(denial)) is None:
        return None
    verb, resource, group, namespace = found.groups()
    where = f"in namespace {namespace}" if namespace else "across the cluster"
    return f"{verb} {resource}{group and f'.{group}'} {where}"
