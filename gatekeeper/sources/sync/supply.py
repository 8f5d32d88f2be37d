"""Asks what the scheduler and the autoscalers say of a gang's pods that have no node.

## What is read of an autoscaler

While a gang lacks nodes, the events of `karpenter` and of `cluster-autoscaler` in its namespace are listed every 10 s.

| Autoscaler | Has refused a pod | Is starting a node for it |
|---|---|---|
| Karpenter | `FailedScheduling` | `Nominated`, while that NodeClaim is launched and not yet initialized |
| cluster-autoscaler | `NotTriggerScaleUp` | `TriggeredScaleUp`, for 15 minutes or until a refusal |

With another autoscaler, or none, `gangTimeout` alone decides.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

import msgspec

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
#: cluster-autoscaler's default for the time that a node may take.
_PROVISION_TIME = 15 * 60.0
_MOST_CLAIMS, _LONGEST_WORDS = 5, 300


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

    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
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

    async def supply(self, pods: Sequence[Pod], now: float) -> Supply:
        refusal = start = None
        claims: dict[str, bool] = {}
        for pod in pods:
            no, yes = self._latest.get((pod.uid, True)), self._latest.get((pod.uid, False))
            if yes and not (no and no.event.seconds >= yes.event.seconds) and await self._starts(yes, claims, now):
                start = start or yes
            elif no and refusal is None:
                refusal = no
        heard = refusal or start
        words = f"{heard.source} says: {_sentence(heard.event.message)}" if heard else ""
        return Supply(bool(refusal), bool(start), words, await self._scheduler_says(pods[0]))

    async def _starts(self, said: _Said, claims: dict[str, bool], now: float) -> bool:
        if said.source == _AUTOSCALER:
            return now < said.event.seconds + _PROVISION_TIME
        name = found[1] if (found := _NODE_CLAIM.search(said.event.message)) else ""
        if name and name not in claims and len(claims) < _MOST_CLAIMS:
            holds = {
                it.type
                for it in await self._conditions(f"/apis/karpenter.sh/v1/nodeclaims/{name}")
                if it.status == "True"
            }
            claims[name] = "Launched" in holds and "Initialized" not in holds
        return claims.get(name, bool(name) and any(claims.values()))

    async def _scheduler_says(self, pod: Pod) -> str:
        conditions = await self._conditions(pod_path(pod.namespace, pod.name))
        message = next((it.message for it in conditions if (it.type, it.status) == ("PodScheduled", "False")), "")
        return message and f"The scheduler says: {_sentence(message.partition(' preemption:')[0])}"

    async def _conditions(self, path: str) -> tuple[_Condition, ...]:
        with suppress(ClusterError):
            if (stored := await self._client.find(path, _WithConditions)) and not stored.metadata.deletion_timestamp:
                return stored.status.conditions
        return ()


def _sentence(message: str) -> str:
    return " ".join(message[:_LONGEST_WORDS].split()).rstrip(".,:") + ("..." if len(message) > _LONGEST_WORDS else ".")
