"""Asks what the scheduler and the autoscalers say of a gang's pods that have no node.

## What is read of an autoscaler

While a gang lacks nodes, the events of `karpenter` and of `cluster-autoscaler` in its namespace are listed every 10 s.

| Autoscaler | Has refused a pod | Is starting a node for it |
|---|---|---|
| Karpenter | `FailedScheduling` | `Nominated` on any member, while that NodeClaim is launched and not yet initialized |
| cluster-autoscaler | `NotTriggerScaleUp` | `TriggeredScaleUp`, for 15 minutes or until a refusal |

With another autoscaler, or none, `gangTimeout` alone decides.
"""

import re
from collections.abc import Iterable, MutableMapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from gatekeeper.core.landing.landings import Unplaced
from gatekeeper.core.model.records import Pod, Supply
from gatekeeper.kube import wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ClusterError
from gatekeeper.kube.events import Event
from gatekeeper.kube.listing import Listing
from gatekeeper.kube.release import pod_path

_KARPENTER, _AUTOSCALER = "karpenter", "cluster-autoscaler"
_REFUSALS, _STARTS = ("FailedScheduling", "NotTriggerScaleUp"), ("Nominated", "TriggeredScaleUp")
_NODE_CLAIM = re.compile(r"nodeclaim/([-a-z0-9.]+)")
#: What the scheduler adds about the remedies that it has tried.
_AFTERTHOUGHTS = re.compile(" (?:preemption:|no new claims to deallocate)")
#: cluster-autoscaler's default for the time that a node may take.
_PROVISION_TIME = 15 * 60.0
#: Limit (the controller): NodeClaims that are read for one unplaced gang in one round. The next round gets further.
_MOST_CLAIMS = 10
#: Limit (the controller): Characters that are quoted of a scheduler's or an autoscaler's message.
_LONGEST_WORDS = 300


class _Condition(wire.Condition):
    message: str = ""


class _Status(wire.Wire):
    conditions: tuple[_Condition, ...] = ()


class _WithConditions(wire.Object):
    status: _Status = msgspec.field(default_factory=_Status)


class _Said(NamedTuple):
    source: str
    event: Event


class Sayings:
    """What the autoscalers have last said of one namespace's pods."""

    def __init__(self, client: Client, namespace: str, settled: MutableMapping[str, bool]) -> None:
        """`settled` has the names of the NodeClaims that have started or have gone, which are not read again."""
        self._client, self._namespace, self._settled = client, namespace, settled
        #: By a pod's UID, and by whether the event is a refusal.
        self._latest: dict[tuple[str, bool], _Said] = {}

    async def load(self) -> None:
        """Raises ClusterError."""
        path = f"/api/v1/namespaces/{quote(self._namespace, safe='')}/events"
        for source in (_KARPENTER, _AUTOSCALER):
            selector = {"fieldSelector": f"source={source},involvedObject.kind=Pod"}
            async for event in Listing(self._client, path, Event, selector):
                key, said = (event.involved_object.uid, event.reason in _REFUSALS), _Said(source, event)
                if event.reason in _REFUSALS + _STARTS and event.seconds >= self._latest.get(key, said).event.seconds:
                    self._latest[key] = said

    async def supply(self, gang: Unplaced, now: float) -> Supply:
        refusal, start = None, await self._starting_claim((*gang.lacking, *gang.bound))
        is_claiming = start is not None
        for pod in gang.lacking:
            no, yes = self._latest.get((pod.uid, True)), self._latest.get((pod.uid, False))
            stands = yes and (is_claiming if yes.source == _KARPENTER else now < yes.event.seconds + _PROVISION_TIME)
            if yes and stands and not (no and no.event.seconds >= yes.event.seconds):
                start = start or yes
            else:
                refusal = refusal or no
        heard = refusal or start
        words = f"{heard.source} says: {_sentence(heard.event.message)}" if heard else ""
        return Supply(bool(refusal), bool(start), words, await self._scheduler_says(gang.lacking[0]))

    async def _starting_claim(self, members: Iterable[Pod]) -> _Said | None:
        """Some member's nomination for a NodeClaim that is starting, or that may be.

        Members with nodes count too. The scheduler gives a new node to whichever member it likes, and Karpenter is
        minutes late in nominating the others again.
        """
        claims: dict[str, _Said] = {}
        for said in filter(None, (self._latest.get((pod.uid, False)) for pod in members)):
            if (found := _NODE_CLAIM.search(said.event.message)) and found[1] not in self._settled:
                claims.setdefault(found[1], said)
        has_settled_one = False
        for count, (name, said) in enumerate(claims.items()):
            if count == _MOST_CLAIMS:
                # The next round gets further.
                return said if has_settled_one else None
            try:
                conditions = await self._conditions(f"/apis/karpenter.sh/v1/nodeclaims/{name}")
            except ClusterError as error:
                return None if error.status == 403 else said
            holds = {it.type for it in conditions or () if it.status == "True"}
            if conditions is None or "Initialized" in holds:
                self._settled[name] = has_settled_one = True
            elif "Launched" in holds:
                return said
        return None

    async def _scheduler_says(self, pod: Pod) -> str:
        with suppress(ClusterError):
            for it in await self._conditions(pod_path(pod.namespace, pod.name)) or ():
                if (it.type, it.status) == ("PodScheduled", "False") and it.message:
                    return f"The scheduler says: {_sentence(_AFTERTHOUGHTS.split(it.message)[0])}"
        return ""

    async def _conditions(self, path: str) -> tuple[_Condition, ...] | None:
        """`None` if the object has gone, or is going. Raises ClusterError."""
        stored = await self._client.find(path, _WithConditions)
        return stored.status.conditions if stored and not stored.metadata.deletion_timestamp else None


def _sentence(message: str) -> str:
    return " ".join(message[:_LONGEST_WORDS].split()).rstrip(".,:") + ("..." if len(message) > _LONGEST_WORDS else ".")
