"""Feeds a source from a live cluster, and says when it has seen enough to decide."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from gatekeeper.kube import wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.discovery import served_path
from gatekeeper.kube.errors import ApiError, Backoff, ClusterError
from gatekeeper.kube.listing import Listing
from gatekeeper.kube.watch import Watch
from gatekeeper.sources.feeds import Feed
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.pods.pods import PODS, is_gated
from gatekeeper.sources.sync.node_watch import NodeWatch
from gatekeeper.sources.sync.proof import prove_current

log = logging.getLogger(__name__)

#: How often to look for a CRD that is not installed.
DISCOVERY_INTERVAL = 15.0
#: A pod that needs a kind which was not served brings the next look forward, to no sooner than this after the last.
_SOONEST_DISCOVERY = 1.0
#: How long the first decision waits for the collections that only some pods need.
FIRST_LISTS_WAIT = 3.0
#: How long a takeover waits for its lists. A cold start can do without some kinds, and so may be quicker.
TAKEOVER_LISTS_WAIT = 10.0
_NOT_SERVED = "the cluster does not serve that kind"
#: About a third of a pod's events come after it has succeeded. Failed pods are still watched, or the two
#: ends would look alike.
_UNTIL_SUCCEEDED = {"fieldSelector": "status.phase!=Succeeded"}


class Mirror:
    """Runs the lists and watches that one source needs."""

    def __init__(
        self, client: Client, source: Source, *, pods: bool = True, on_change: Callable[[], None] = lambda: None
    ) -> None:
        """With `pods` false, the source learns only the queues, which is all that the webhook needs."""
        self._client = client
        self._source, self._wanted = source, source.wanted
        if pods:
            source.follow_jobs()
        self._feeds = [feed for feed in source.feeds() if pods or feed.kind != "Job"]
        self._pods = Watch(client, PODS, wire.Pod, self, watch_params=_UNTIL_SUCCEEDED) if pods else None
        self._nodes = NodeWatch(client, source.nodes, on_change, self._wake_for_work)
        self._follows_nodes = pods
        self._on_change = on_change
        self._rescan_wanted, self._feed_wanted = asyncio.Event(), asyncio.Event()
        #: For each wanted feed that is followed: set once its first list has ended, well or not.
        self._tried: list[asyncio.Event] = []
        #: After `load`: a message for each wanted feed that could not be listed, with the cause.
        self.unread: list[str] = []
        #: During a rescan: the UIDs of pods that the watch has reported since the rescan began. The rescan skips them.
        self._overtaken: set[str] | None = None
        self.synced = asyncio.Event()
        #: Set once etcd is found to have been restored. Releases may have been undone, and the core never takes a
        #: release back, so only a new source can be complete again.
        self.restored = asyncio.Event()
        #: Set if a takeover's lists take too long. As after a restore, a new source must then start from nothing.
        self.unproven = asyncio.Event()
        self._in_doubt = False
        self._proof_wanted = asyncio.Event()
        #: The watches of the feeds that bear on quota, by the feed's `id`.
        self._bearing: dict[int, Watch[wire.Object]] = {}
        self._watches: dict[str, Watch[wire.Object]] = {}
        self._missed: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    @property
    def complete(self) -> bool:
        """Whether the source knows every pod that is charged. Until then, nothing may be released."""
        rescanning = bool(self._wanted.rescan) or self._overtaken is not None
        unsure = self._in_doubt or self._source.nodes.awaited or self.restored.is_set()
        return self.synced.is_set() and not (rescanning or unsure)

    def prove(self) -> None:
        """Start to prove that the source is current. Call once, on taking over from another leader.

        The mirror is not `complete` until the source knows all that happened before the takeover.
        """
        self._in_doubt = True
        self._proof_wanted.set()
        for watch in self._relisted():
            watch.list_again()

    async def load(self, *, lenient: bool = False) -> None:
        """List everything once. Raises ClusterError, naming the remedy. With `lenient`, a forbidden feed is skipped."""
        for feed in self._feeds:
            path = await self._path(feed)
            try:
                if path:
                    await self._watch(feed, path).list()
            except ApiError as error:
                if error.status == 404:
                    remedy = "kubectl apply -f manifests/install.yaml"
                    raise ClusterError(f"the cluster has no {feed.kind} resource: install it with {remedy}") from error
                # A user may well lack the right to read an autoscaler that no queue refers to.
                if (feed.needed(feed.kind) and not lenient) or error.status != 403:
                    raise
                _report(feed, error)
        self._source.flush()
        while self._wanted.relist:
            if watch := self._watches.get(self._wanted.relist.pop()):
                await watch.list()
        if self._pods:
            try:
                await self._nodes.load()
            except ClusterError as error:
                # A caller that only looks at the cluster can do without nodes.
                self._follows_nodes = False
                self.unread.append(f"cannot list each Node: {error}")
            await self._pods.list()
        while self._wanted.rescan:
            await self._rescan(self._wanted.rescan.pop())
        self._source.flush()
        # One list may call for another feed, which is appended to `feeds` during this loop.
        for feed in self._wanted.feeds:
            try:
                await self._list_if_served(feed)
            except ClusterError as error:
                _report(feed, error)
                if error.status != 404 and feed.needed(feed.kind):
                    self.unread.append(f"cannot list each {feed.kind}: {error}")
            self._source.flush()
        await self._recall()

    async def run(self) -> None:
        self._wanted.on_change, self._wanted.on_miss = self._wants_more, lambda kind: self._missed[kind].set()
        async with asyncio.TaskGroup() as tasks:
            listed = []
            for feed in self._feeds:
                if isinstance(feed.where, str):
                    watch = self._watch(feed, feed.where)
                    listed.append(watch.synced)
                    tasks.create_task(watch.run(), name=f"watch {feed.kind}")
                else:
                    listed.append(tried := asyncio.Event())
                    tasks.create_task(self._follow_if_served(feed, tried), name=f"watch {feed.kind}")
            for event in listed:
                await event.wait()
            if self._follows_nodes:
                self._nodes.start(tasks)
            await self._catch_up(tasks)
            if self._pods:
                self._pods.on_change, self._pods.on_restore = self._wake_for_work, self.restored.set
                tasks.create_task(self._pods.run(), name="watch Pod")
                await self._pods.synced.wait()
            await self._await_first_lists(tasks)
            await self._recall()
            tasks.create_task(self._rescan_as_needed(), name="rescans")
            if self._pods:
                tasks.create_task(self._prove(self._pods, tasks), name="proof")
            self._wants_more()
            self.synced.set()
            self._on_change()
            while await self._feed_wanted.wait():
                self._feed_wanted.clear()
                self._follow_wanted(tasks)

    async def _await_first_lists(self, tasks: asyncio.TaskGroup) -> None:
        """Wait, up to `FIRST_LISTS_WAIT`, for the first list of each wanted feed.

        An earlier leader may have released half a gang, which must be finished before others take its quota.
        """
        await self._catch_up(tasks)
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_LISTS_WAIT):
                for tried in self._tried:
                    await tried.wait()
                    await self._catch_up(tasks)

    async def _prove(self, pods: Watch[wire.Pod], tasks: asyncio.TaskGroup) -> None:
        await self._proof_wanted.wait()
        await prove_current(self._client, pods, self._source.engine)
        try:
            async with asyncio.timeout(TAKEOVER_LISTS_WAIT):
                # A watch that has yet to end its first list has given nothing that a decision would rest on.
                while any(it.synced.is_set() and not it.fresh.is_set() for it in self._relisted()):  # noqa: ASYNC110
                    await asyncio.sleep(0.005)
        except TimeoutError:
            log.warning("starting from nothing, since some kind of object could not be listed again")
            self.unproven.set()
            return
        await self._await_first_lists(tasks)
        await self._recall()
        self._in_doubt = False
        self._on_change()

    def _relisted(self) -> list[Watch[Any]]:
        """The watches that a takeover lists again, since no write of ours can show that they are current."""
        return [*self._bearing.values(), *filter(None, [self._nodes.for_flavors])]

    async def _catch_up(self, tasks: asyncio.TaskGroup) -> None:
        """Let the source process what has been listed, then follow any further feeds that it now wants."""
        while self._source.catch_up() or self._source.nodes.awaited:
            await asyncio.sleep(0)
            await self._nodes.settled.wait()
        self._follow_wanted(tasks)

    async def _recall(self) -> None:
        if self._pods:
            for _ in self._source.recall():
                await asyncio.sleep(0)

    def _wants_more(self) -> None:
        self._rescan_wanted.set()
        self._feed_wanted.set()
        while self._wanted.relist:
            if watch := self._watches.get(self._wanted.relist.pop()):
                watch.list_again()

    def _follow_wanted(self, tasks: asyncio.TaskGroup) -> None:
        for feed in self._wanted.feeds[len(self._tried) :]:
            self._tried.append(tried := asyncio.Event())
            tasks.create_task(self._follow_if_served(feed, tried), name=f"watch {feed.kind}")

    async def _path(self, feed: Feed) -> str | None:
        return feed.where if isinstance(feed.where, str) else await served_path(self._client, *feed.where)

    def _watch(self, feed: Feed, path: str) -> Watch[wire.Object]:
        watch = self._watches[feed.kind] = Watch(self._client, path, feed.shape, feed.consumer, feed.params)
        watch.on_change, watch.on_restore = self._on_change, self.restored.set
        if feed.bears_on_quota:
            self._bearing[id(feed)] = watch
        return watch

    def _wake_for_work(self) -> None:
        if self._source.has_work:
            self._on_change()

    async def _list_if_served(self, feed: Feed) -> Watch[wire.Object] | None:
        watch = self._watch(feed, path) if (path := await self._path(feed)) else None
        if watch:
            await watch.list()
        feed.report(None if watch else _NOT_SERVED)
        return watch

    async def _follow_if_served(self, feed: Feed, tried: asyncio.Event) -> None:
        """Follow a feed whenever the cluster serves it, and retry after any failure.

        A failure holds up only the queues and pods that use this feed, and they keep its last values.
        """
        backoff = Backoff(longest=DISCOVERY_INTERVAL)
        while True:
            pause, missed = None, self._missed[feed.kind]
            missed.clear()
            try:
                if watch := await self._list_if_served(feed):
                    tried.set()
                    self._on_change()
                    await watch.run(while_served=True)
            except ClusterError as error:
                if error.status != 404:
                    log.warning("cannot read a kind of object", extra={"kind": feed.kind, "error": str(error)})
                _report(feed, error)
                pause = backoff.delay(error)
            self._bearing.pop(id(feed), None)
            tried.set()
            self._on_change()
            await asyncio.sleep(min(_SOONEST_DISCOVERY, DISCOVERY_INTERVAL) if pause is None else pause)
            with suppress(TimeoutError):
                async with asyncio.timeout(DISCOVERY_INTERVAL - _SOONEST_DISCOVERY if pause is None else 0):
                    await missed.wait()

    async def _rescan_as_needed(self) -> None:
        backoff = Backoff()
        while True:
            await self._rescan_wanted.wait()
            self._rescan_wanted.clear()
            while self._wanted.rescan:
                namespace = self._wanted.rescan.pop()
                try:
                    await self._rescan(namespace)
                    backoff.reset()
                except ClusterError as error:
                    log.warning("cannot list a namespace's pods", extra={"namespace": namespace, "error": str(error)})
                    self._wanted.rescan.add(namespace)
                    await asyncio.sleep(backoff.delay(error))
                self._on_change()

    async def _rescan(self, namespace: str) -> None:
        assert self._pods is not None
        overtaken = self._overtaken = set()
        path = f"/api/v1/namespaces/{namespace}/pods"
        try:
            async with self._pods.listing:
                async for pod in Listing(self._client, path, wire.Pod):
                    if pod.metadata.uid not in overtaken:
                        self._source.changed(pod)
        finally:
            self._overtaken = None

    def _is_gated_again(self, pod: wire.Pod) -> bool:
        """Whether a list shows a released pod with our gate again.

        No gate can be put back, so this reveals a restore of etcd that the versions did not. Only a list counts: the
        watch may still be behind a rescan that saw the pod released.
        """
        assert self._pods is not None
        if self._pods.following or not is_gated(pod):
            return False
        known = self._source.engine.view.pod(pod.metadata.uid)
        return known is not None and not known.gated

    # The pod watch's consumer.

    def changed(self, pod: wire.Pod) -> None:
        if self._overtaken is not None:
            self._overtaken.add(pod.metadata.uid)
        if self.synced.is_set() and not self.restored.is_set() and self._is_gated_again(pod):
            log.warning("a released pod has its gate again, so the cluster has gone back to an earlier state")
            self.restored.set()
        self._source.changed(pod)

    def deleted(self, uid: str, last: wire.Pod | None) -> None:
        if self._overtaken is not None:
            self._overtaken.add(uid)
        self._source.deleted(uid, last)

    def uids(self) -> Collection[str]:
        return self._source.uids()


def _report(feed: Feed, error: ClusterError) -> None:
    feed.report(_NOT_SERVED if error.status == 404 else str(error))
    if error.status in (403, 404):
        feed.refused(error)
