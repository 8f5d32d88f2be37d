"""The one watch on nodes. It runs only while a source needs nodes' labels or sizes, and asks for no more than that."""

import asyncio
import logging
from collections.abc import Callable

from gatekeeper.kube import wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import Backoff, ClusterError
from gatekeeper.kube.watch import Watch
from gatekeeper.sources.nodes import PATH, Needs, Nodes

log = logging.getLogger(__name__)

#: Seconds for which every queue waits for a list of nodes. After that, only queues with flavors wait.
LIST_WAIT = 3.0


class NodeWatch:
    def __init__(self, client: Client, nodes: Nodes, on_tried: Callable[[], None], on_events: Callable[[], None]):
        self._client, self._nodes, self._on_tried, self._on_events = client, nodes, on_tried, on_events
        self._changed = asyncio.Event()
        #: Set while no list is awaited.
        self.settled = asyncio.Event()
        self.settled.set()
        #: The node watch, while pods are charged to flavors by their nodes' labels. Otherwise `None`.
        self.for_flavors: Watch[wire.Node] | None = None

    async def load(self) -> None:
        """List the nodes once, if flavors need their labels. Raises ClusterError."""
        if self._nodes.needs.label_keys or self._nodes.needs.room:
            await self._watch(self._nodes.needs).list()

    def start(self, tasks: asyncio.TaskGroup) -> None:
        self._nodes.on_need = self._needs_changed
        if any(self._nodes.needs):
            self._changed.set()
        tasks.create_task(self._run(), name="nodes")

    def _needs_changed(self) -> None:
        self.settled.clear()
        self._changed.set()

    async def _run(self) -> None:
        await self._changed.wait()
        while True:
            self._changed.clear()
            async with asyncio.TaskGroup() as tasks:
                following = tasks.create_task(self._follow(self._nodes.needs), name="watch Node")
                await self._changed.wait()
                following.cancel()

    async def _follow(self, needs: Needs) -> None:
        self.for_flavors = None
        if not any(needs):
            for uid in list(self._nodes.store.uids()):
                self._nodes.store.deleted(uid, None)
            self._tried(needs, None)
            return
        watch, backoff = self._watch(needs), Backoff(longest=5.0)
        self.for_flavors = watch if needs.label_keys else None
        slow = asyncio.get_running_loop().call_later(LIST_WAIT, self._tried, needs, "the list is under way")
        while not watch.synced.is_set():
            try:
                try:
                    await watch.list()
                finally:
                    slow.cancel()
            except ClusterError as error:
                log.warning("cannot read a kind of object", extra={"kind": "Node", "error": str(error)})
                self._tried(needs, str(error))
                await asyncio.sleep(backoff.delay(error))
        self._tried(needs, None)
        await watch.run()

    def _tried(self, needs: Needs, failure: str | None) -> None:
        self._nodes.tried(needs, failure)
        if not self._nodes.awaited:
            self.settled.set()
        self._on_tried()

    def _watch(self, needs: Needs) -> Watch[wire.Node]:
        watch = Watch(self._client, PATH, wire.Node, self._nodes.store, metadata_only=not needs.sizes)
        watch.on_change = self._on_events
        return watch
