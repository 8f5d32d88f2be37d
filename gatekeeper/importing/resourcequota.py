"""Kubernetes' own ResourceQuotas: a queue for each namespace.

## From ResourceQuotas

Each namespace with ResourceQuotas that have no scopes gets a queue. The queue's `max` is the least of those quotas'
requests, limits, `pods` and devices. The chart's own ResourceQuota is skipped.
"""

import re

from gatekeeper.core.model import resources
from gatekeeper.importing.original import Original
from gatekeeper.importing.plan import Plan
from gatekeeper.sources import forms

#: The keys that count what pods request. An extended resource counts only behind `requests.`.
_OF_PODS = re.compile(
    r"pods|(limits\.)?(cpu|memory|ephemeral-storage)|hugepages-.+|.+\.deviceclass\.resource\.k8s\.io/devices"
    r"|requests\.(cpu|memory|ephemeral-storage|hugepages-.+|(?!.*\.storageclass\.storage\.k8s\.io/).+/.+)"
)


def read(plan: Plan, quotas: list[Original]) -> None:
    limits: dict[str, tuple[Original, dict[str, int]]] = {}
    for quota in quotas:
        for resource, amount in _hard(quota):
            _, least = limits.setdefault(quota.namespace, (quota, {}))
            least[resource] = min(amount, least.get(resource, amount))
    for namespace, (first, least) in limits.items():
        draft = plan.add(str(first), first.document, namespace)
        draft.spec = {"max": resources.render(least), "namespaces": [namespace]}
        plan.route(namespace, draft, by_default=True)
    if limits:
        plan.warnings.append(
            "when you enforce, take the imported keys out of each ResourceQuota, or it goes on refusing the pods "
            "that should wait"
        )


def _hard(quota: Original) -> list[tuple[str, int]]:
    spec, found = quota.spec, []
    hard, scopes = spec.section("hard"), spec.get("scopes", list[str])
    if (spec.get("scopeSelector", dict[str, object]) or {}).get("matchExpressions") or scopes:
        hard.ignore(*hard)
        spec.lose("hard", "it has scopes, and a queue's max would bind every pod; keep this ResourceQuota")
        return []
    for key in hard:
        if not _OF_PODS.fullmatch(key):
            hard.lose(key, "it counts no request of a live pod; keep it in the ResourceQuota")
            continue
        try:
            found.append((forms.resource_name(key), hard.amount(key) or 0))
        except ValueError as error:
            raise hard.invalid(key, error) from None
    if not list(hard):
        spec.lose("hard", "it is empty")
    return found
