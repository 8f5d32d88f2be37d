"""The answer to `why`: worked out by the same core as the controller's, or else read from the pod's events."""

import asyncio
import time
from collections.abc import Iterator
from datetime import datetime

import msgspec
from rich.console import RenderableType

from gatekeeper import names
from gatekeeper.cli.cluster import controller_leads, find_pod, source_like_the_controllers
from gatekeeper.cli.terminal import age, table, text
from gatekeeper.core import quantity
from gatekeeper.core.engine import Engine
from gatekeeper.core.model import Pod, Reason, Verdict, short_name
from gatekeeper.kube import wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError
from gatekeeper.kube.listing import Listing
from gatekeeper.sources import identity, pods
from gatekeeper.sources.mirror import Mirror

_HOLDERS = 5
#: What fits is released well within this.
_TIME_TO_RELEASE = 0.5


class Limit(msgspec.Struct):
    queue: str
    resource: str
    wanted: str
    free: str
    max: str


class Holder(msgspec.Struct):
    application: str
    queue: str
    pods: int
    #: Its reservation included.
    amount: str


class Answer(msgspec.Struct, rename="camel"):
    namespace: str
    name: str
    gated: bool
    message: str = ""
    reason: str | None = None
    queue: str | None = None
    waited_seconds: int | None = None
    limit: Limit | None = None
    place: int | None = None
    waiting_pods: int | None = None
    holders: list[Holder] = []
    #: `cluster`, or `events` for a user who may not read the whole cluster.
    source: str = "cluster"


class _Event(wire.Wire):
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None

    @property
    def seconds(self) -> float:
        return self.last_timestamp.timestamp() if self.last_timestamp else 0


async def about(client: Client, namespace: str | None, name: str, yunikorn_namespace: str | None) -> Answer:
    pod = await find_pod(client, namespace, name)
    metadata = pod.metadata
    answer = Answer(metadata.namespace, metadata.name, pods.is_gated(pod))
    if not answer.gated or pods.has_ended(pod) or metadata.deletion_timestamp:
        answer.message = _not_waiting(pod)
        return answer
    answer.waited_seconds = (
        int(time.time() - metadata.creation_timestamp.timestamp()) if metadata.creation_timestamp else 0
    )

    source = await source_like_the_controllers(client, yunikorn_namespace)
    try:
        await (mirror := Mirror(client, source)).load()
    except ApiError as error:
        if error.status != 403:
            raise
        return await _from_events(client, answer, metadata.uid)

    engine, uid = source.engine, metadata.uid
    source.flush()
    engine.decide(time.time(), release=False)
    answer.queue = record.queue if (record := engine.pod(uid)) else None
    answer.place, answer.waiting_pods = engine.place(uid) or (None, None)
    if verdict := engine.explain(uid):
        # The controller may be able to read a gang's object, or a claim, although this user cannot.
        if verdict.reason in (Reason.GANG_INCOMPLETE, Reason.CLAIM_NOT_FOUND) and mirror.unread:
            return await _from_events(client, answer, uid)
        _fill(answer, verdict, engine)
        return answer
    # It fits, but so may pods ahead of it that the controller has yet to release.
    due = [pod for release in engine.decide(time.time()) if release.queue == answer.queue for pod in release.pods]
    first = next((pod for pod in due if pod.namespace == metadata.namespace and pod.uid != uid), None)
    event = await _last_event(client, metadata.namespace, uid)
    if event and event.reason == Reason.RELEASE_REFUSED:
        answer.reason, answer.message = event.reason, event.message
    elif verdict := engine.explain(uid):
        _fill(answer, verdict, engine)
    # Events take time to reach the end of a long line.
    elif first and (failure := await _failure_of(client, first)):
        answer.reason = Reason.RELEASE_REFUSED
        answer.message = f"Releases from its queue fail. Pod {first.name} says: {failure}"
    elif await controller_leads(client):
        await _defer_to_the_controller(client, answer, uid)
    else:
        answer.message = (
            "It fits its queue, and its release is due. If it stays gated, check that the controller runs: "
            f"kubectl get pods -n {names.PRODUCT}."
        ) + (f" The controller last said: {event.message}" if event else "")
    return answer


async def _defer_to_the_controller(client: Client, answer: Answer, uid: str) -> None:
    """It knows what the cluster does not show: a share kept for a gang's lost member, and who is saving up."""
    await asyncio.sleep(_TIME_TO_RELEASE)
    pod = await find_pod(client, answer.namespace, answer.name)
    if not pods.is_gated(pod):
        answer.gated, answer.message = False, _not_waiting(pod)
        answer.waited_seconds = answer.place = answer.waiting_pods = None
    elif event := await _last_event(client, answer.namespace, uid):
        answer.reason, answer.message = event.reason, f"The controller last said: {event.message}"
    else:
        answer.message = (
            "The controller has not released it, and has yet to say why. Other releases may be ahead of it, "
            "or the free quota may be kept for a gang's lost member or for a request that saves up."
        )


async def _from_events(client: Client, answer: Answer, uid: str) -> Answer:
    answer.source = "events"
    answer.message = (
        "It has no event yet. Events come a few seconds after creation, and from the head of the line first."
    )
    if event := await _last_event(client, answer.namespace, uid):
        answer.reason, answer.message = event.reason, event.message
    return answer


async def _failure_of(client: Client, pod: Pod) -> str | None:
    event = await _last_event(client, pod.namespace, pod.uid)
    return event.message if event and event.reason == Reason.RELEASE_REFUSED else None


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


def _fill(answer: Answer, verdict: Verdict, engine: Engine) -> None:
    answer.reason, answer.message = verdict.reason, verdict.message
    _, _, level, resource, wanted, free, most = verdict
    if level is None or resource is None or wanted is None or free is None or most is None:
        return
    answer.limit = Limit(level, resource, *(quantity.render(resource, amount) for amount in (wanted, free, most)))
    holders = sorted(engine.holders(level, resource), key=lambda holder: -holder[2])
    answer.holders = [
        Holder(identity.application_name(pod), pod.queue, count, quantity.render(resource, amount))
        for pod, count, amount in holders[:_HOLDERS]
    ]


async def _last_event(client: Client, namespace: str, uid: str) -> _Event | None:
    selector = f"involvedObject.uid={uid},source={names.PRODUCT}"
    events = Listing(client, f"/api/v1/namespaces/{namespace}/events", _Event, {"fieldSelector": selector})
    last = None
    async for event in events:
        if last is None or event.seconds > last.seconds:
            last = event
    return last


def render(answer: Answer) -> Iterator[RenderableType]:
    pod = f"{answer.namespace}/{answer.name}"
    if answer.waited_seconds is None:
        yield text(f"{pod} does not wait for quota.", "bold")
    else:
        yield text(
            f"{pod} has waited {age(answer.waited_seconds)}{f': {answer.reason}' if answer.reason else '.'}", "bold"
        )
    yield text(answer.message)
    if answer.source == "events":
        yield text("(This is from its events, since you may not read the whole cluster.)", "dim")

    facts = table("", "")
    if answer.queue and answer.place:
        facts.add_row("In line", text(f"{answer.place} of {answer.waiting_pods} in queue {short_name(answer.queue)}"))
    if limit := answer.limit:
        facts.add_row("Blocked at", text(f"{short_name(limit.queue)}, on {limit.resource}"))
        facts.add_row("Numbers", text(f"wanted {limit.wanted}, free {limit.free}, max {limit.max}"))
    if facts.rows:
        yield from ("", facts)
    if limit and answer.holders:
        amount = limit.resource.upper()
        holders = table("BIGGEST HOLDERS", "QUEUE", "PODS", amount, numbers=("PODS", amount))
        for holder in answer.holders:
            holders.add_row(text(holder.application), text(short_name(holder.queue)), str(holder.pods), holder.amount)
        yield from ("", holders)
