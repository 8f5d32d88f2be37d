"""Finds the disruption budget that objects to some evictions, and has the engine remember it until it changes."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection

from gatekeeper.controller.pacing import Rate
from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import Pod
from gatekeeper.kube import budgets, eviction
from gatekeeper.kube.budgets import Budget
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import Backoff, ClusterError

log = logging.getLogger(__name__)

#: Seconds between two reads of the budgets that are remembered.
READ_EVERY = 3.0
#: A budget that has not changed is forgotten after this many reads, since its pods' labels may have.
_MOST_READS = 200
ATTEMPTS = 3


class Budgets:
    def __init__(self, client: Client, engine: Engine, rate: Rate, wake: Callable[[], None]) -> None:
        self._client, self._engine, self._rate, self._wake = client, engine, rate, wake
        #: By namespace and name: each remembered budget, and how often it has been read since.
        self._remembered: dict[str, dict[str, tuple[Budget, int]]] = {}

    async def objection(self, pods: Collection[Pod]) -> tuple[Pod, str] | None:
        """The first pod that is one too many for a budget, and that budget's words.

        `None` also if we may not read budgets, since the API server still enforces them one pod at a time. Any other
        failure is an objection: a suspension ignores budgets, and a gang would be left in part.
        """
        by_namespace = defaultdict[str, list[Pod]](list)
        for pod in pods:
            by_namespace[pod.namespace].append(pod)
        for namespace, together in by_namespace.items():
            if found := await self._ask(namespace, together):
                return found
        return None

    async def _ask(self, namespace: str, pods: list[Pod]) -> tuple[Pod, str] | None:
        backoff, attempts = Backoff(), 0
        while True:
            try:
                return await self._one_too_many(namespace, pods)
            except ClusterError as error:
                log.warning("cannot read disruption budgets", extra={"error": str(error)})
                if error.status in (403, 404):
                    return None
                if (attempts := attempts + 1) == ATTEMPTS:
                    return pods[0], f"the disruption budgets could not be read: {str(error)[:600].rstrip('.')}"
                await asyncio.sleep(backoff.delay(error))

    async def _one_too_many(self, namespace: str, pods: list[Pod]) -> tuple[Pod, str] | None:
        await self._rate.take()
        all_budgets, spent = await budgets.of_namespace(self._client, namespace), Counter[str]()
        tight = [it for it in all_budgets if it.status.disruptions_allowed < len(pods)]
        for pod in pods if tight else ():
            await self._rate.take()
            stored = await eviction.find_live(self._client, namespace, pod.name, pod.uid)
            for budget in (it for it in tight if stored and it.is_spent_by(stored)):
                name, most = budget.metadata.name, budget.status.disruptions_allowed
                spent[name] += 1
                if spent[name] > most:
                    self._engine.observe_budget(namespace, name, most, await budgets.protected_by(self._client, budget))
                    self._remembered.setdefault(namespace, {})[name] = budget, 0
                    return pod, f"The disruption budget {name} allows {most} of the pods that must go"
        # Pods may have ended or become ready during the count. So read each budget again, and count the pods that stay.
        for budget in await budgets.of_namespace(self._client, namespace) if spent else ():
            name, most = budget.metadata.name, budget.status.disruptions_allowed
            if spent[name] > most or (spent[name] and await self._leaves_too_few(budget, pods)):
                return pods[0], f"The disruption budget {name} allows {most} of the pods that must go"
        return None

    async def _leaves_too_few(self, budget: Budget, victims: list[Pod]) -> bool:
        staying = set(await budgets.protected_by(self._client, budget)).difference(pod.uid for pod in victims)
        return len(staying) < budget.status.desired_healthy

    async def run(self) -> None:
        while True:
            await asyncio.sleep(READ_EVERY)
            for namespace in list(self._remembered):
                await self._forget_changed(namespace)

    async def _forget_changed(self, namespace: str) -> None:
        await self._rate.take()
        try:
            terms = {it.metadata.name: it.terms for it in await budgets.of_namespace(self._client, namespace)}
        except ClusterError:
            terms = {}
        remembered = self._remembered[namespace]
        for name, (budget, reads) in list(remembered.items()):
            remembered[name] = budget, reads + 1
            if terms.get(name) != budget.terms or reads == _MOST_READS:
                del remembered[name]
                self._engine.observe_budget(namespace, name, 0, None)
                self._wake()
        if not remembered:
            del self._remembered[namespace]
