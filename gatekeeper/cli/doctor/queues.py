"""Whether the queues can be stored and are valid, and whether pods wait for what will never come."""

import re
from collections.abc import Callable

from gatekeeper import names
from gatekeeper.cli.doctor import shapes
from gatekeeper.cli.doctor.facts import Facts
from gatekeeper.cli.doctor.report import REINSTALL, Finding, Findings, fault, ok, some, warning
from gatekeeper.core.model import selectors
from gatekeeper.core.model.records import QueueSpec, Reason, short_name
from gatekeeper.core.model.resources import Resources, resource_of
from gatekeeper.core.model.spelling import nearest
from gatekeeper.core.quota.tree import Queue
from gatekeeper.core.workloads.member import Member
from gatekeeper.kube.listing import Listing
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pods import annotations
from gatekeeper.sources.queues import figures, quotaflavor
from gatekeeper.sources.queues.warnings import warnings

#: The similarity from which a resource's name is taken for a misspelling of another: a letter or so differs.
_A_SLIP = 0.9
_DIGITS = re.compile("[0-9]")
#: The reasons that freed quota does not cure. An invalid queue has a finding of its own.
_HOPELESS: dict[str, Callable[[str, str], Finding]] = {
    Reason.QUEUE_NOT_FOUND: fault,
    Reason.QUEUE_NOT_LEAF: fault,
    Reason.NAMESPACE_NOT_ALLOWED: warning,
    Reason.EXCEEDS_MAX: warning,
    Reason.LIMITS_REQUIRED: warning,
    Reason.NO_FLAVOR: warning,
}


async def definitions(facts: Facts) -> Findings:
    if yunikorn := (await facts.settings).yunikorn_namespace:
        yield ok(f"None is needed: the queues are YuniKorn's, in namespace {yunikorn}.")
    elif not await facts.serves(names.GROUP, "quotaqueues"):
        yield fault("The cluster does not serve QuotaQueue.", REINSTALL)
    elif not await facts.serves(*quotaflavor.WHERE):
        yield fault("The cluster does not serve QuotaFlavor.", REINSTALL)
    else:
        yield ok("The cluster serves QuotaQueue and QuotaFlavor.")


async def validity(facts: Facts) -> Findings:
    source = await facts.queues
    if problem := source.queues.problem:
        remedy = "Correct it before the controller restarts: a leader that has seen no good one releases every pod."
        yield fault(f"YuniKorn's configuration is invalid: {problem}.", remedy)
    queues = [queue for _, queue in sorted(source.engine.tree.queues.items()) if queue.spec]
    for queue in queues:
        if queue.spec and (problem := queue.spec.problem or (queue.spec.flaw and figures.problem(queue))):
            name = short_name(queue.name)
            yield fault(f"Queue {name} is invalid: {problem}.", f"Correct it: kubectl edit quotaqueue {name}")
    # Siblings share a warning about their guarantees with their parent.
    for text, queue in {text: each for each in reversed(queues) for text in warnings(each)}.items():
        name = short_name(queue.name)
        yield warning(f"Queue {name}: {text}.", f"Correct it: kubectl edit quotaqueue {name}")
    yield ok(f"Queues: {len(queues)}, and none is invalid.")


async def misspellings(facts: Facts) -> Findings:
    source = await facts.everything
    tree, ledger = source.engine.tree, source.engine.ledger
    for queue in sorted(tree.queues.values(), key=lambda queue: queue.name):
        account = ledger.of(queue)
        used = {*account.charged, *ledger.demand(queue), *(key for level in queue.ancestors for key in level.max)}
        for field, amounts in _amounts_of(queue).items():
            known = set(map(resource_of, used if field == "max" else {*used, *queue.max}))
            for resource in sorted(set(map(resource_of, amounts)) - known):
                # Sizes of one device, such as nvidia.com/mig-1g.10gb and nvidia.com/mig-2g.10gb, are no slips.
                others = (each for each in known if _DIGITS.sub("", each) != _DIGITS.sub("", resource))
                if meant := nearest(resource, others, _A_SLIP):
                    name = short_name(queue.name)
                    message = f"Queue {name} has {resource} in its {field}, but its pods or its path have {meant}."
                    yield warning(message, f"If that is a slip, correct it: kubectl edit quotaqueue {name}")
    defaults = source.namespaces.values if isinstance(source, QuotaQueues) else {}
    for namespace, default in sorted(defaults.items()):
        if (
            default
            and not tree.at(default).exists
            and (verdict := source.engine.view.refusal(default, namespace, default))
        ):
            yield warning(f"Namespace {namespace} has a default queue that does not exist.", verdict.message)
    yield ok("No limit or default queue looks misspelt.")


def _amounts_of(queue: Queue) -> dict[str, Resources]:
    spec = queue.spec or QueueSpec(queue.name)
    user_max = spec.user_limits.get("*", {})
    return {
        "max": spec.max,
        "guaranteed": spec.guaranteed,
        "unlent": spec.unlent,
        "userMax": user_max,
        "surge": spec.surge,
    }


async def shared_nodes(facts: Facts) -> Findings:
    source = await facts.everything
    # Nodes with equal labels share one map of them.
    kinds = {id(node.labels): (name, node.labels) for name, node in sorted(source.nodes.store.values.items())[::-1]}
    lists = {queue.spec.flavors for queue in source.engine.tree.queues.values() if queue.spec and queue.spec.flavors}
    shared = {
        tuple(sorted(flavor.name for flavor in flavors if selectors.matches(flavor.nodes, labels))): name
        for flavors in lists
        for name, labels in kinds.values()
    }
    for flavors, node in sorted(shared.items()):
        if len(flavors) > 1:
            message = f"Node {node} is of the flavors {some(flavors)}, which one queue lists. A pod there pays for one."
            yield warning(message, "Keep the flavors' spec.nodes apart.")
    yield ok("No two flavors of a queue share a node.")


async def stuck_pods(facts: Facts) -> Findings:
    engine = (await facts.everything).engine
    for account in sorted(engine.view.backlogged, key=lambda account: account.queue.name):
        groups: dict[str, list[Member]] = {}
        for members, cause in engine.view.survey(account):
            # A policy lets in the malformed annotations that the webhook refuses.
            if cause and (cause.reason in _HOPELESS or _is_malformed(members[0])):
                groups.setdefault(cause.reason, []).extend(members)
        for _, members in sorted(groups.items()):
            if verdict := engine.view.explain(members[0].pod.uid):
                pods = some(f"{member.pod.namespace}/{member.pod.name}" for member in members)
                message = f"Waiting as {verdict.reason} in queue {short_name(account.queue.name)}: {pods}."
                yield _HOPELESS.get(verdict.reason, warning)(message, verdict.message)
    for queue, account in engine.ledger.accounts.items():
        if account.admitted and not (queue.exists or queue.children):
            message = f"Queue {short_name(queue.name)} does not exist, but released pods name it: {account.admitted}."
            yield warning(message, "Create it, or correct the workloads that name it.")
    yield ok("Every pod's queue exists, and can take it.")


def _is_malformed(member: Member) -> bool:
    return member.obstacle is not None and member.obstacle.message.endswith(annotations.REMEDY)


async def refused_releases(facts: Facts) -> Findings:
    """Find gated pods whose release was refused. Only the controller's events show a refusal, since the pods fit."""
    engine = (await facts.everything).engine
    selector = {"fieldSelector": f"reason={Reason.RELEASE_REFUSED},involvedObject.kind=Pod"}
    refused: dict[str, dict[str, str]] = {}
    async for event in Listing(facts.client, "/api/v1/events", shapes.Event, selector):
        if (pod := engine.view.pod(event.involved_object.uid)) and pod.gated:
            refused.setdefault(pod.namespace, {})[f"{pod.namespace}/{pod.name}"] = event.message
    for _, messages in sorted(refused.items()):
        yield fault(f"The gate could not be removed from {some(messages)}.", messages[min(messages)])
    yield ok("No waiting pod's release has been refused.")
