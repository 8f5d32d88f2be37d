"""The answer to `why`: worked out by the same core as the controller's, or else read from the pod's events."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from rich.console import RenderableType

from gatekeeper import names
from gatekeeper.cli import budgets, held, placement, starts, status, uncreated, workloads
from gatekeeper.cli.cluster import Controller, find_controller, find_pod, namespace_or_default, queue_path
from gatekeeper.cli.reader import Reader
from gatekeeper.cli.terminal import age, may_not, table, text
from gatekeeper.controller.events import SUSPENDED
from gatekeeper.core.engine import Engine
from gatekeeper.core.model import quantity
from gatekeeper.core.model.records import Principal, Reason, Verdict, short_name
from gatekeeper.core.model.resources import flavor_of, resource_of
from gatekeeper.kube import events, wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError
from gatekeeper.sources.gangs import identity
from gatekeeper.sources.jobs import kinds
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.pods import disruption, pods

_HOLDERS = 5
_VICTIMS = 10
#: Seconds to give the controller. A pod that fits is released well within this time.
_TIME_TO_RELEASE = 0.5


class Limit(msgspec.Struct):
    """The limit that blocks a waiting pod."""

    queue: str
    resource: str
    wanted: str
    free: str
    max: str
    #: The flavor, if the limit applies to one flavor only.
    flavor: str | None = None


class Holder(msgspec.Struct):
    """An application that holds some of the resource that the waiting pod lacks."""

    application: str
    queue: str
    pods: int
    #: How much of the resource the application holds, with its reservation.
    amount: str


class Victim(msgspec.Struct):
    """A pod that is evicted to make room for the waiting pod."""

    namespace: str
    name: str
    queue: str


class Workload(msgspec.Struct, rename="camel"):
    """The workload that was asked about, with counts of its pods."""

    kind: str
    name: str
    pods: int
    waiting_pods: int


class Answer(msgspec.Struct, rename="camel"):
    """What `why` found out about one pod."""

    namespace: str
    #: The pod's name. For a workload, its first pod in line, or `None` if the workload has no pods.
    name: str | None
    gated: bool
    message: str = ""
    #: Why the pod waits.
    reason: str | None = None
    queue: str | None = None
    waited_seconds: int | None = None
    #: The limit that blocks the pod.
    limit: Limit | None = None
    #: The pod's position in its queue's line, from 1.
    place: int | None = None
    #: The length of the queue's line.
    waiting_pods: int | None = None
    #: The applications that hold the most of the resource that the pod lacks.
    holders: list[Holder] = []
    #: The pods that are evicted for this pod, or would be if the controller ran.
    victims: list[Victim] = []
    #: For each flavor of the queue, why the pod is not released in that flavor.
    flavors: dict[str, str] = {}
    #: Where the answer comes from: `cluster`, or `events` for a user who may not read the whole cluster.
    source: str = "cluster"
    #: The workload, if the command named one.
    workload: Workload | None = None
    missing_rights: list[str] = []
    #: Whether the answer is for a suspended Job, whose name is then `name`.
    suspended: bool = False
    #: Set if released members of the pod's gang have no node.
    gang: placement.Gang | None = None
    expected_start: starts.Expected | None = None
    #: The disruption budgets that block drains because these pods wait.
    spent_budgets: list[budgets.SpentBudget] = []
    #: Set if some of the workload's pods cannot be created.
    failed_create: uncreated.FailedCreate | None = None
    #: The pod's priority in line, if `quota-gatekeeper.io/priority` sets it.
    priority: int | None = None


async def about(client: Client, namespace: str | None, name: str, yunikorn_namespace: str | None) -> Answer:
    reader, namespace = Reader(client), namespace_or_default(client, namespace)
    workload, found, stored = target = await workloads.find(reader, namespace, name)
    pod = min(found, key=_interest, default=None)
    answer = Answer(namespace, pod.metadata.name if pod else None, bool(pod and pods.is_gated(pod)))
    answer.missing_rights = reader.missing_rights
    if workload:
        answer.workload = Workload(workload.kind, workload.name, len(found), sum(map(_waits, found)))
        answer.failed_create = await uncreated.of(reader, workload, found)
    if not any(map(_waits, found)) and (jobs := await workloads.suspended_jobs(reader, target)):
        await _about_suspended(reader, answer, jobs[0], await find_controller(client, yunikorn_namespace))
    elif stored and not answer.gated and (ended := kinds.ending(stored)):
        answer.message = f"It has {'failed' if ended.failed else 'finished'}{ended.cause and f': {ended.cause}'}"
        answer.message = f"{answer.message.rstrip('.')}."
    elif (failure := answer.failed_create) and not any(map(_waits, found)):
        answer.message = f"{failure.in_words()} {failure.remedy}"
        return answer
    elif pod is None:
        answer.message = f"If it should have pods, kubectl describe -n {namespace} {name} may say why it has none."
    elif _waits(pod):
        answer.waited_seconds = int(time.time() - _created(pod))
        await _explain(reader, answer, pod.metadata, await find_controller(client, yunikorn_namespace))
        answer.spent_budgets = await budgets.spent_by(client, list(filter(_waits, found)))
    else:
        answer.message = _not_waiting(pod)
        if pod.metadata.deletion_timestamp:
            event = (await reader.last_events(namespace, pod.metadata.uid, disruption.STOPPED)).get(pod.metadata.uid)
            answer.message += f" {event.message}" if event else ""
    if answer.reason == Reason.PLACING or (pod and _may_be_in_a_released_gang(pod)):
        with reader.if_allowed():
            answer.gang = await placement.of_pods(reader, found, await find_controller(client, yunikorn_namespace))
        answer.message += f" {answer.gang.message}" if answer.gang else ""
    return answer


async def _about_suspended(reader: Reader, answer: Answer, job: held.Suspended, controller: Controller) -> None:
    answer.name, answer.suspended = job.address.name, True
    if job.marker.holds:
        answer.waited_seconds = int(time.time() - job.created)
        await _explain(reader, answer, wire.Metadata(uid=job.address.uid), controller)
        answer.message = answer.message if SUSPENDED in answer.message else SUSPENDED + answer.message
    else:
        by = "its owner" if job.owner else "its user or another controller"
        answer.message = (
            f"It was suspended by {by}, not by us, so it asks for no quota. "
            f"It joins the line once {'.'.join(job.address.flag)} is false."
        )


def _waits(pod: wire.Pod) -> bool:
    return pods.is_gated(pod) and not pods.has_ended(pod) and not pod.metadata.deletion_timestamp


def _may_be_in_a_released_gang(pod: wire.Pod) -> bool:
    notes = pod.metadata.annotations
    has_fellows = pod.metadata.controller or identity.describes_application(pod.metadata)
    return bool(has_fellows) and names.ADMITTED_AT in notes and not (pods.has_ended(pod) or pod.metadata.deleted_at)


def _created(pod: wire.Pod) -> float:
    return pod.metadata.creation_timestamp.timestamp() if pod.metadata.creation_timestamp else time.time()


def _interest(pod: wire.Pod) -> tuple[object, ...]:
    """Sort key for choosing the pod to explain: lowest for the first in line, or else for a pod with no node."""
    leaves = pod.metadata.deletion_timestamp is not None
    return not _waits(pod), leaves, bool(pod.spec.node_name), -pod.spec.priority, _created(pod)


async def _explain(reader: Reader, answer: Answer, pod: wire.Metadata, controller: Controller) -> None:
    source, uid = controller.source(), pod.uid
    if (mirror := await reader.whole_cluster(source)) is None:
        await _from_events(reader, answer, uid)
        await _from_status(reader, answer, pod, controller.source())
        with suppress(ApiError):
            await Reader(reader.client).one_namespace(source := controller.source(), answer.namespace)
            source.engine.decide(time.time(), release=False)
            answer.expected_start = starts.of(source.engine.expected_starts(time.time(), knows_all=False).get(uid))
        return
    engine = source.engine
    engine.decide(time.time(), release=False)
    answer.queue = record.queue if (record := engine.view.pod(uid)) else None
    answer.priority = record.priority_in_line if record and record.order is not None else None
    answer.place, answer.waiting_pods = engine.view.position(uid, time.time()) or (None, None)
    answer.flavors = engine.view.explain_flavors(uid)
    answer.expected_start = starts.of(engine.expected_starts(time.time()).get(uid))
    victims = engine.view.victims(uid)
    answer.victims = [Victim(each.namespace, each.name, each.queue) for each in victims]
    if (verdict := engine.view.explain(uid)) is None:
        await _although_it_fits(reader, answer, uid, engine, controller.leads)
    # The controller may be able to read a gang's object, or a claim, although this user cannot.
    elif verdict.reason in (Reason.GANG_INCOMPLETE, Reason.CLAIM_NOT_FOUND) and mirror.unread:
        await _from_events(reader, answer, uid)
    else:
        _fill(answer, verdict, engine, uid)
        if controller.leads and any(each.deleted_at is None for each in victims):
            await _although_it_has_victims(reader, answer, uid)


async def _although_it_has_victims(reader: Reader, answer: Answer, uid: str) -> None:
    """Answer with the pod's last event if it reports a refused eviction, which only the controller knows of."""
    event = (await reader.last_events(answer.namespace, uid)).get(uid)
    if event and event.action == events.EVICTION_REFUSED:
        answer.reason, answer.message, answer.victims = event.reason, f"The controller last said: {event.message}", []


async def _although_it_fits(reader: Reader, answer: Answer, uid: str, engine: Engine, controller_leads: bool) -> None:
    """Explain why a pod that fits is still gated, or report that it has just been released.

    The controller knows what the cluster does not show: a write that fails, a place kept for a gang's lost member, and
    which request is saving up.
    """
    if controller_leads and not answer.suspended:
        await asyncio.sleep(_TIME_TO_RELEASE)
        pod = await find_pod(reader.client, answer.namespace, answer.name or "")
        if not pods.is_gated(pod):
            answer.gated, answer.message = False, _not_waiting(pod)
            answer.waited_seconds = answer.place = answer.waiting_pods = answer.expected_start = None
            answer.flavors = {}
            return
    # Pods ahead of this pod, which the controller has yet to release, may fit too.
    due = [pod for release in engine.decide(time.time()) if release.queue == answer.queue for pod in release.pods]
    first = next((pod for pod in due if pod.namespace == answer.namespace and pod.uid != uid), None)
    latest = await reader.last_events(answer.namespace, None if first else uid)
    event = latest.get(uid)
    if event and event.reason == Reason.RELEASE_REFUSED:
        answer.reason, answer.message = event.reason, event.message
    elif verdict := engine.view.explain(uid):
        _fill(answer, verdict, engine, uid)
    # Events take time to reach the end of a long line.
    elif first and (failure := latest.get(first.uid)) and failure.reason == Reason.RELEASE_REFUSED:
        answer.reason = Reason.RELEASE_REFUSED
        answer.message = f"Releases from its queue fail. Pod {first.name} says: {failure.message}"
    elif not controller_leads:
        answer.message = (
            "It fits its queue, and its release is due. If it stays gated, check that the controller runs: "
            f"kubectl get pods -n {names.PRODUCT}. If it cannot wait for the repair, use gatekeeper release."
        ) + (f" The controller last said: {event.message}" if event else "")
    elif event:
        answer.reason, answer.message = event.reason, f"The controller last said: {event.message}"
    else:
        answer.message = (
            "The controller has not released it, and has yet to say why. Other releases may be ahead of it, "
            "or the free quota may be kept for a gang's lost member or for a request that saves up."
        )


async def _from_events(reader: Reader, answer: Answer, uid: str) -> None:
    answer.source, lacked = "events", len(reader.missing_rights)
    if event := (await reader.last_events(answer.namespace, uid)).get(uid):
        answer.reason, answer.message = event.reason, event.message
    elif len(reader.missing_rights) > lacked:
        answer.message = "The reason is in its events, which you may not read."
    else:
        answer.message = (
            "It has no event yet. Events come a few seconds after creation, and from the head of the line first."
        )


async def _from_status(reader: Reader, answer: Answer, pod: wire.Metadata, source: Source) -> None:
    """Fill in the pod's queue, and the length of its line from the queue's status. The pod's position is unknown."""
    if isinstance(source, QuotaQueues) and (name := pod.annotations.get(names.QUEUE)):
        answer.queue = queue_path(name)
        with reader.if_allowed():
            await reader.queues(source)
        answer.waiting_pods = (
            found.waiting_pods + found.waiting_jobs if (found := status.of(source, answer.queue)) else None
        )


def _not_waiting(pod: wire.Pod) -> str:
    metadata = pod.metadata
    if pods.has_ended(pod) or metadata.deletion_timestamp:
        return f"It has {pod.status.phase.lower()}." if pods.has_ended(pod) else "It is being deleted."
    past = "It never had our gate."
    if admitted := metadata.annotations.get(names.ADMITTED_AT):
        past = f"It was released at {admitted}, and counts against queue {metadata.annotations.get(names.QUEUE, '?')}."
    if pod.spec.scheduling_gates:
        return f"{past} It waits for another gate, {pod.spec.scheduling_gates[0].name}."
    if pod.spec.node_name:
        return f"{past} It is on node {pod.spec.node_name}."
    return f"{past} It waits for a node: kubectl describe pod -n {metadata.namespace} {metadata.name} says why."


def _fill(answer: Answer, verdict: Verdict, engine: Engine, uid: str) -> None:
    answer.reason, answer.message = verdict.reason, verdict.message
    level, key, wanted, free, most = verdict.queue, verdict.resource, verdict.wanted, verdict.free, verdict.max
    if level is None or key is None or wanted is None or free is None or most is None:
        return
    resource = resource_of(key)
    answer.limit = Limit(level, resource, *(quantity.render(resource, amount) for amount in (wanted, free, most)))
    answer.limit.flavor = flavor_of(key) or None
    holders = sorted(engine.view.holders(level, key), key=lambda holder: -holder[2])
    user = Principal("user", engine.view.user(uid))
    if verdict.reason is Reason.USER_LIMIT and engine.tree.queues[level].max_for(user).get(key) == most:
        holders = [holder for holder in holders if engine.view.user(holder[0].uid) == user.name]
    answer.holders = [
        Holder(identity.application_name(pod), pod.queue, count, quantity.render(resource, amount))
        for pod, count, amount in holders[:_HOLDERS]
    ]


def render(answer: Answer) -> Iterator[RenderableType]:
    if workload := answer.workload:
        count = f"{workload.waiting_pods} of {workload.pods} pods wait" if workload.pods else "no live pod was found"
        count = "suspended" if answer.suspended else count
        count = f"{answer.gang.placed} of {answer.gang.needed} pods have nodes" if answer.gang else count
        if failure := answer.failed_create:
            lacking = f"{failure.missing_pods} {'pod' if failure.missing_pods == 1 else 'pods'} cannot be created"
            count = f"{lacking}, and {count}" if workload.waiting_pods else lacking
        yield text(f"{workload.kind} {answer.namespace}/{workload.name}: {count}.", "bold")
        if failure:
            yield from map(text, (failure.in_words(), failure.remedy))
            if answer.waited_seconds is None:
                return
    pod = f"{answer.namespace}/{answer.name}"
    if answer.waited_seconds is not None:
        yield text(
            f"{pod} has waited {age(answer.waited_seconds)}{f': {answer.reason}' if answer.reason else '.'}", "bold"
        )
    elif answer.name:
        yield text(f"{pod} does not wait for quota.", "bold")
    yield text(answer.message)
    yield from (text(f"{budget.message} {budget.remedy}", "yellow") for budget in answer.spent_budgets)
    if answer.missing_rights:
        origin = "This is from its events" if answer.source == "events" else "This may not be all"
        yield text(f"({origin}, since {may_not(answer.missing_rights)}.)", "dim")

    facts = table("", "")
    if answer.queue and answer.waiting_pods:
        line = f"{answer.place or 'one'} of {answer.waiting_pods} in queue {short_name(answer.queue)}"
        facts.add_row("In line", text(line if answer.priority is None else f"{line}, with priority {answer.priority}"))
    if answer.expected_start:
        facts.add_row("Starts", text(starts.in_full(answer.expected_start)))
    if limit := answer.limit:
        within = f" in flavor {limit.flavor}" if limit.flavor else ""
        facts.add_row("Blocked at", text(f"{short_name(limit.queue)}, on {limit.resource}{within}"))
        facts.add_row("Numbers", text(f"wanted {limit.wanted}, free {limit.free}, max {limit.max}"))
    for flavor, why_not in answer.flavors.items():
        facts.add_row(text(f"On {flavor}"), text(why_not))
    if facts.rows:
        yield from ("", facts)
    if answer.victims:
        victims = table("MAKES ROOM FOR IT", "QUEUE")
        for victim in answer.victims[:_VICTIMS]:
            victims.add_row(text(f"{victim.namespace}/{victim.name}"), text(short_name(victim.queue)))
        if more := len(answer.victims[_VICTIMS:]):
            victims.add_row(f"and {more} more", "")
        yield from ("", victims)
    elif limit and answer.holders:
        amount = limit.resource.upper()
        holders = table("BIGGEST HOLDERS", "QUEUE", "PODS", amount, numbers=("PODS", amount))
        for holder in answer.holders:
            holders.add_row(text(holder.application), text(short_name(holder.queue)), str(holder.pods), holder.amount)
        yield from ("", holders)
