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

    def __str__(self) -> str:
        if self.values:
            return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"
        return self.key if self.operator == "Exists" else f"!{self.key}"


class _Selector(wire.Wire):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[_Expression, ...] = ()


class _Spec(wire.Wire):
    selector: _Selector | None = None
    unhealthy_pod_eviction_policy: str = ""


class _Status(wire.Wire):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0


class Budget(wire.Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def terms(self) -> object:
        """All that decides which evictions the budget allows."""
        return self.spec, self.status.disruptions_allowed, self._lets_unready_pods_go

    @property
    def _lets_unready_pods_go(self) -> bool:
        is_met = self.status.current_healthy >= self.status.desired_healthy > 0
        return is_met or self.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"

    def is_spent_by(self, pod: wire.Pod) -> bool:
        """Whether evicting the pod counts against this budget."""
        is_ready = any((each.type, each.status) == ("Ready", "True") for each in pod.status.conditions)
        return pod.status.phase == "Running" and (is_ready or not self._lets_unready_pods_go) and self.selects(pod)

    def selects(self, pod: wire.Pod) -> bool:
        selector, labels = self.spec.selector, pod.metadata.labels
        if selector is None:
            return False
        has_labels = selector.match_labels.items() <= labels.items()
        return has_labels and all(each.matches(labels) for each in selector.match_expressions)


async def of_namespace(client: Client, namespace: str) -> list[Budget]:
    return [it async for it in Listing(client, f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets", Budget)]


async def protected_by(client: Client, budget: Budget) -> list[str]:
    """The UIDs of the pods whose eviction would count against a budget."""
    return [pod.metadata.uid async for pod in selected_by(client, budget, "Running") if budget.is_spent_by(pod)]


def selected_by(client: Client, budget: Budget, phase: str) -> Listing[wire.Pod]:
    selector = budget.spec.selector or _Selector()
    terms = *(f"{key}={value}" for key, value in selector.match_labels.items()), *map(str, selector.match_expressions)
    params = {"labelSelector": ",".join(terms), "fieldSelector": f"status.phase={phase}"}
    return Listing(client, f"/api/v1/namespaces/{budget.metadata.namespace}/pods", wire.Pod, params)
