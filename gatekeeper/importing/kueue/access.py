"""Which namespaces may use each ClusterQueue, and which queue each namespace's pods go to."""

from collections import Counter, defaultdict

from gatekeeper.core.model.quantity import ONE, quote
from gatekeeper.importing.kueue.quotas import Member
from gatekeeper.importing.original import Original
from gatekeeper.importing.plan import Plan
from gatekeeper.importing.section import Section

_NAME = "kubernetes.io/metadata.name"
#: Limit (files): Namespaces that `import` lists for one selector. Past it, only those with a LocalQueue are listed.
_MOST_NAMESPACES = 1000


class Namespaces:
    """The Namespaces in the input, indexed by label."""

    def __init__(self, labels: dict[str, dict[str, str]]) -> None:
        self.names = set(labels)
        self._index: defaultdict[tuple[str, str | None], set[str]] = defaultdict(set)
        for name, own in labels.items():
            for key, value in (own | {_NAME: name}).items():
                self._index[key, value].add(name)
                self._index[key, None].add(name)

    def having(self, key: str, values: list[str] | None) -> set[str]:
        """The namespaces whose label `key` has one of `values`, or any value if `values` is `None`."""
        if values is None:
            return self._index[key, None]
        return set().union(*(self._index[key, value] for value in values))


def write(plan: Plan, queues: dict[str, Member], local_queues: list[Original], namespaces: Namespaces) -> None:
    users: defaultdict[str, set[str]] = defaultdict(set)
    targets = []
    for local in local_queues:
        if local.spec.choice("stopPolicy", "None", "Hold", "HoldAndDrain") != "None":
            local.spec.lose("stopPolicy", "only a whole queue can be held")
        sharing = local.spec.section("fairSharing")
        if sharing.amount("weight") not in (None, ONE):
            sharing.lose("weight", "the namespaces of one queue have no weights")
        if (name := local.spec.name("clusterQueue")) in queues:
            users[name].add(local.namespace)
            targets.append((local, queues[name].draft))
        else:
            local.spec.lose("clusterQueue", f"{quote(name)} is not in the input")

    for name, member in queues.items():
        assert member.original
        if (allowed := _allowed(member.original.spec, namespaces, users[name])) is not None:
            member.draft.spec["namespaces"] = sorted(allowed)
    choices = Counter(namespace for namespace, _ in {(local.namespace, draft) for local, draft in targets})
    for local, draft in targets:
        if local.namespace not in draft.spec.get("namespaces", [local.namespace]):
            local.spec.lose("clusterQueue", f"{draft.title} does not admit this namespace")
        else:
            plan.route(local.namespace, draft, by_default=local.name == "default" or choices[local.namespace] == 1)


def _allowed(spec: Section, namespaces: Namespaces, users: set[str]) -> set[str] | None:
    """The namespaces that a ClusterQueue admits, or `None` for all. `users` have a LocalQueue for the queue."""
    if "namespaceSelector" not in spec:
        spec.lose("namespaceSelector", "it is missing, so as in Kueue no namespace may use the queue")
        return set()
    if not (terms := _terms(spec.section("namespaceSelector"))):
        return None
    lists = [set(values) for key, wanted, values in terms if key == _NAME and wanted and values]
    # Of namespaces that are not in the input, we know only the names.
    unseen = (lists[0] if lists else users) - namespaces.names
    seen = set(namespaces.names)
    for key, wanted, values in terms:
        matching = namespaces.having(key, values)
        seen = seen & matching if wanted else seen - matching
        if key == _NAME:
            unseen = {name for name in unseen if (values is None or name in values) == wanted}
    if len(allowed := seen | unseen) > _MOST_NAMESPACES:
        spec.lose("namespaceSelector", "it matches too many to list, so only those with a LocalQueue are listed")
        return allowed & users
    if lists and all(key == _NAME for key, _, _ in terms):
        return allowed
    if unseen or not namespaces.names:
        why = "add `kubectl get namespaces -o yaml` to the input, which lacks their labels; for now it lists"
        spec.lose("namespaceSelector", f"{why} {', '.join(sorted(allowed)) or 'none'}")
    else:
        spec.lose("namespaceSelector", "namespaces lists those that match now, and will not follow their labels")
    return allowed


def _terms(selector: Section) -> list[tuple[str, bool, list[str] | None]]:
    """A label selector's terms.

    Each term is a label's key, whether a namespace must have the label or must not, and the label's values, or `None`
    for any value.
    """
    labels = selector.get("matchLabels", dict[str, str]) or {}
    terms: list[tuple[str, bool, list[str] | None]] = [(key, True, [value]) for key, value in labels.items()]
    for expression in selector.sections("matchExpressions"):
        operator, values = expression.name("operator"), expression.get("values", list[str]) or []
        if operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
            raise expression.invalid("operator", f"{quote(operator)} is not In, NotIn, Exists or DoesNotExist")
        terms.append((expression.name("key"), operator in ("In", "Exists"), values if "In" in operator else None))
    return terms
