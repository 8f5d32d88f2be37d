"""Other limits that the queues run into: Kubernetes' ResourceQuotas, and the autoscaler's ceiling."""

import math
from collections.abc import AsyncIterator
from contextlib import suppress

from gatekeeper.cli.doctor import shapes
from gatekeeper.cli.doctor.facts import Facts
from gatekeeper.cli.doctor.report import Findings, ok, some, warning
from gatekeeper.core.model import quantity, resources
from gatekeeper.core.model.resources import Resources
from gatekeeper.core.quota.tree import Queue
from gatekeeper.kube import wire
from gatekeeper.kube.discovery import served_path
from gatekeeper.kube.listing import Listing
from gatekeeper.sources import forms
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.queues import ceilings

_POD_COUNTS = ("pods", "count/pods")


async def resource_quotas(facts: Facts) -> Findings:
    source, exempt = await facts.everything, await facts.exempt
    engine = source.engine
    in_use = {pod.namespace for pod in map(engine.view.pod, engine.view.uids()) if pod}
    if isinstance(source, QuotaQueues):
        in_use |= {namespace for namespace, default_queue in source.namespaces.values.items() if default_queue}
    lists = [queue.namespaces for queue in engine.tree.queues.values() if queue.namespaces]
    async for quota in Listing(facts.client, "/api/v1/resourcequotas", shapes.ResourceQuota):
        namespace = quota.metadata.namespace
        if namespace in exempt or not (namespace in in_use or any(each.match(namespace) for each in lists)):
            continue
        # A limit of 0 forbids a resource, and is meant to.
        hard = {key: amount for key, text in quota.spec.hard.items() if (amount := _amount(text))}
        name = f"ResourceQuota {namespace}/{quota.metadata.name}"
        if keys := [key for key in hard if _is_requested(key)]:
            message = f"{name} counts gated pods against its {some(keys)}, so it will refuse a backlog."
            yield warning(message, "Once a queue enforces those limits, remove them from the ResourceQuota.")
        # A cap on pods is a sound guard against an endless backlog, until it is reached.
        if full := [key for key in _POD_COUNTS if _amount(quota.status.used.get(key, "0")) >= hard.get(key, math.inf)]:
            yield warning(f"{name} is at its limit of {full[0]}, and refuses new ones.", "Raise that limit.")
    yield ok("No ResourceQuota will refuse a backlog.")


def _amount(text: str) -> float:
    with suppress(ValueError):
        return quantity.parse(text)
    return math.inf


def _is_requested(key: str) -> bool:
    with suppress(ValueError):
        return forms.resource_name(key) != "pods" and ".storageclass.storage.k8s.io/" not in key
    return False


async def ceiling(facts: Facts) -> Findings:
    root, found = (await facts.queues).engine.tree.root, False
    async for name, limits, field in _ceilings(facts):
        found |= bool(limits)
        excesses = []
        for resource, limit in sorted(limits.items()):
            if (most := _most(root, resource)) > limit:
                allowed = "any amount" if most == math.inf else quantity.render(resource, int(most))
                excesses.append(f"{allowed} of {resource} against {quantity.render(resource, limit)}")
        if excesses:
            message = f"The queues may release more than {name} can buy: {', '.join(excesses)}."
            remedy = f"Give root {field}" if not (await facts.settings).yunikorn_namespace else "Lower the queues' max"
            yield warning(message, f"{remedy}, unless other nodes make up the difference.")
    yield ok("The queues stay within the autoscaler's ceiling." if found else "No autoscaler declares a ceiling.")


async def _ceilings(facts: Facts) -> AsyncIterator[tuple[str, Resources, str]]:
    """Each autoscaler ceiling on the whole cluster: its name, its limits, and the `capacityFrom` that follows it."""
    pools = {pool.metadata.name: ceilings.of_node_pool(pool) for pool in await _all(facts, ceilings.NODE_POOLS)}
    if pools:
        field = f"capacityFrom: {{nodePools: [{', '.join(pools)}]}}"
        yield "the NodePools", ceilings.total(pools.values()), field
    for quota in await _all(facts, ceilings.CAPACITY_QUOTAS):
        if isinstance(quota.spec, dict) and not quota.spec.get("selector"):
            name = quota.metadata.name
            yield f"CapacityQuota {name}", ceilings.of_capacity_quota(quota), f"capacityFrom: {{capacityQuota: {name}}}"


async def _all(facts: Facts, collection: tuple[str, str]) -> list[wire.CustomObject]:
    path = await served_path(facts.client, *collection)
    return [each async for each in Listing(facts.client, path, wire.CustomObject)] if path else []


def _most(queue: Queue, resource: str) -> float:
    """The most of a resource that the queue's pods could hold at once, if every level enforced its max."""
    below = math.inf if queue.is_leaf else sum(_most(child, resource) for child in queue.children.values())
    return min(queue.max.get(resource, math.inf), below, _most_in_flavors(queue, resource))


def _most_in_flavors(queue: Queue, resource: str) -> float:
    flavors = [flavor for flavor in queue.flavors if resource in flavor.resources]
    # Unless a flavor is for the resource, or for any pod, a pod can request it and have none.
    if not flavors and any(not flavor.resources for flavor in queue.flavors):
        flavors = list(queue.flavors)
    limits = [queue.max.get(resources.key(resource, flavor.name), math.inf) for flavor in flavors]
    return sum(limits) if limits else math.inf
