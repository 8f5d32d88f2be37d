"""Proves that the pod watch has passed on all that the cluster held at some moment, without listing the pods.

A consistent read gives the cluster's version, and a watch reports changes in the order of their versions. So once
the watch has reported that version or a later one, it has reported everything before. But every kind of object draws
on the one counter, so quiet pods never reach that version. Nor do bookmarks help: they come seconds apart at best, with
the version of the API server's cache, which may be that of the last pod's change. So we change a pod ourselves.
"""

import asyncio
import itertools
import logging
import time

from gatekeeper import names
from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import Pod
from gatekeeper.kube import wire
from gatekeeper.kube.client import MERGE, METADATA_ONLY, Client
from gatekeeper.kube.errors import ClusterError
from gatekeeper.kube.release import pod_path
from gatekeeper.kube.watch import Watch, is_before

log = logging.getLogger(__name__)

#: Seconds that the watch may go without progress before the pods are listed instead.
PATIENCE = 1.0
_LOOK_EVERY = 0.005
#: How many pods we try to mark: a pod may have gone, or someone's policy may refuse the write.
_PODS_TRIED = 3
_TIMEOUT = 2.0


async def prove_current(client: Client, watch: Watch[wire.Pod], engine: Engine) -> None:
    """Returns once the watch's consumer knows all that happened before this call."""
    # A list that is under way may be nearly done, and a watch from its version needs no second one.
    while not watch.following:  # noqa: ASYNC110
        await asyncio.sleep(_LOOK_EVERY)
    try:
        doubt = await _doubt(client, watch, engine)
    except ClusterError as error:
        doubt = str(error)
    if doubt:
        log.info("listing the pods, since the watch may be behind", extra={"cause": doubt})
        watch.list_again()
        await watch.fresh.wait()


async def _doubt(client: Client, watch: Watch[wire.Pod], engine: Engine) -> str | None:
    seen = watch.version
    goal = await watch.present_version()
    if is_before(goal, seen):
        return "the cluster has gone back to an earlier version"
    moved, marked = time.monotonic(), False
    while is_before(watch.version, goal):
        # With no pod waiting there is none to mark, but the next pod to be created moves the watch as well.
        if not marked and engine.ledger.of(engine.tree.root).waiting_pods:
            await _mark_a_pod(client, engine, goal)
            moved, marked = time.monotonic(), True
        elif seen != (seen := watch.version) or not watch.following:
            moved = time.monotonic()
        elif time.monotonic() > moved + PATIENCE:
            return f"it has stayed at version {seen}, and the cluster is at {goal}"
        await asyncio.sleep(_LOOK_EVERY)
    return None


async def _mark_a_pod(client: Client, engine: Engine, version: str) -> None:
    """Annotate one pod, so that the watch gets an event. Only a gated pod is marked: its release takes the mark off."""
    pods = (
        pod
        for pod in map(engine.view.pod, engine.view.uids())
        if type(pod) is Pod and pod.gated and not pod.unreleasable
    )
    for pod in list(itertools.islice(pods, _PODS_TRIED)):
        patch = {"metadata": {"uid": pod.uid, "annotations": {names.TAKEOVER: version}}}
        path = pod_path(pod.namespace, pod.name)
        try:
            await client.request("PATCH", path, patch, content_type=MERGE, accept=METADATA_ONLY, timeout=_TIMEOUT)
        except ClusterError as error:
            if not 400 <= error.status < 500:
                return
        else:
            return
