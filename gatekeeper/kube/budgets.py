"""Reads PodDisruptionBudgets.

A dry-run eviction spends no budget, so only counting shows that a budget allows some evictions but not all.
"""

import msgspec

from gatekeeper.kube import wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.listing import Listing


class _Expression(wire.Wire):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: dict[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class _Selector(wire.Wire):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[_Expression, ...] = ()


class _Spec(wire.Wire):
    selector: _Selector | None = None


class _Status(wire.Wire):
    disruptions_allowed: int = 0


class Budget(wire.Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    def is_spent_by(self, pod: wire.Pod) -> bool:
        """Whether evicting the pod counts against this budget.

        False for a pod that is not ready: its eviction may be free, and a dry run tells whether it is.
        """
        selector, labels = self.spec.selector, pod.metadata.labels
        is_ready = any((each.type, each.status) == ("Ready", "True") for each in pod.status.conditions)
        if selector is None or not is_ready:
            return False
        has_labels = selector.match_labels.items() <= labels.items()
        return has_labels and all(each.matches(labels) for each in selector.match_expressions)


async def allowing_fewer(client: Client, namespace: str, than: int) -> list[Budget]:
    """The namespace's budgets that allow at least one disruption, but fewer than `than`."""
    listing = Listing(client, f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets", Budget)
    return [budget async for budget in listing if 0 < budget.status.disruptions_allowed < than]
