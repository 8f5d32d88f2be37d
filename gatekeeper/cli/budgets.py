"""What `why` and `doctor` say of a PodDisruptionBudget that waiting pods have used up.

A gated replica counts as unavailable. Once a budget allows no disruption, no node with one of its running pods can be
drained, and neither autoscaler consolidates that node.
"""

from collections.abc import AsyncIterator, Iterable

import msgspec

from gatekeeper.cli.reader import Reader
from gatekeeper.kube import budgets, wire
from gatekeeper.kube.client import Client
from gatekeeper.sources.pods import pods


class SpentBudget(msgspec.Struct, rename="camel"):
    """A PodDisruptionBudget that allows no disruption, and would allow one if its waiting pods ran."""

    namespace: str
    name: str
    waiting_pods: int
    #: How many of its pods are ready. Their nodes cannot be drained.
    ready_pods: int

    @property
    def message(self) -> str:
        waiting = "1 pod waits" if self.waiting_pods == 1 else f"{self.waiting_pods} pods wait"
        return (
            f"PodDisruptionBudget {self.namespace}/{self.name} allows no disruption while {waiting} for quota. "
            "That blocks drains and consolidation of its running pods' nodes."
        )

    @property
    def remedy(self) -> str:
        return (
            "Give the queue room, scale the workload down to what fits, "
            f"or give the budget a whole-number minAvailable below {self.ready_pods}."
        )


async def spent(client: Client, candidates: Iterable[budgets.Budget]) -> AsyncIterator[SpentBudget]:
    for budget in candidates:
        status = budget.status
        # Some budgets, such as `maxUnavailable: 0`, allow nothing however many pods run.
        if status.disruptions_allowed or not status.current_healthy or status.expected_pods <= status.desired_healthy:
            continue
        pending = [pod async for pod in budgets.selected_by(client, budget, "Pending")]
        waiting = sum(pods.is_gated(pod) and not pod.metadata.deletion_timestamp for pod in pending)
        if waiting and status.current_healthy + waiting > status.desired_healthy:
            yield SpentBudget(budget.metadata.namespace, budget.metadata.name, waiting, status.current_healthy)


async def spent_by(client: Client, waiting: list[wire.Pod]) -> list[SpentBudget]:
    """The spent budgets of some waiting pods of one namespace. A user who may not read budgets is told of none."""
    with Reader(client).if_allowed():
        found = await budgets.of_namespace(client, waiting[0].metadata.namespace)
        return [each async for each in spent(client, (it for it in found if any(map(it.selects, waiting))))]
    return []
