"""The flavors that a release by hand gives, whatever the quota: a pod's first candidate, or all if it has volumes."""

import time

from gatekeeper.cli.terminal import complain
from gatekeeper.core.model.records import Flavor
from gatekeeper.core.quota.tree import Tree
from gatekeeper.kube import wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ClusterError
from gatekeeper.kube.listing import Listing
from gatekeeper.kube.release import Steering
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pods import steering
from gatekeeper.sources.pods.placement import translate
from gatekeeper.sources.queues import quotaflavor, quotaqueue


async def read_tree(client: Client) -> Tree | None:
    """Read the queue tree with its flavors. `None` if there are no flavors.

    Flavors that cannot be read give a warning and `None` too: an emergency does not wait for a user who may read them.
    """
    source = QuotaQueues(time.time)
    consumers = {feed.kind: feed.consumer for feed in source.queues.feeds()}
    try:
        for kind, path in (("QuotaFlavor", quotaflavor.PATH), ("QuotaQueue", quotaqueue.PATH)):
            async for obj in Listing(client, path, wire.CustomObject):
                consumers[kind].changed(obj)
            if not consumers[kind].uids():
                return None
    except ClusterError as error:
        if error.status != 404:
            complain("warning", f"no pod is held to a flavor, since those cannot be read: {error}")
        return None
    source.flush()
    return source.engine.tree


def steer(tree: Tree, pod: wire.Pod) -> Steering | None:
    flavors = _given(tree, pod)
    return steering.steer(steering.basis_of(pod), flavors) if flavors else None


def _given(tree: Tree, pod: wire.Pod) -> list[Flavor]:
    record = translate(pod, None, ())
    # Neither the pod's devices nor the node that it is pinned to are read here, and a flavor might rule them out.
    if record is None or pod.spec.resource_claims or record.node:
        return []
    offer = queue.offer if (queue := tree.queues.get(record.queue)) else None
    if not (offer and offer.steers and (candidates := offer.candidates(record, None))):
        return []
    # The pod's volumes are not read here, and only some flavors may reach them.
    has_volumes = any(it.persistent_volume_claim or it.ephemeral for it in pod.spec.volumes)
    given = candidates.names[: None if has_volumes else 1]
    return [offer.flavors[name] for name in given] if len(given) < 2 or offer.can_hold_to_any(candidates, given) else []
