"""ResourceFlavors as QuotaFlavors, and each member's quota within them.

Kueue gives a pod a flavor from each resource group that it draws on, and we give a pod one flavor in all. A flavor that
says nothing about nodes, and has no rival for its resources, is only a name for the queue's own `max`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from gatekeeper.core.model import resources
from gatekeeper.importing.kueue.names import ResourceNames
from gatekeeper.importing.kueue.quotas import Group, Member, Pair
from gatekeeper.importing.original import Original
from gatekeeper.importing.plan import Plan, present
from gatekeeper.importing.section import Section
from gatekeeper.offline.documents import Document

_EVERY_POD_REQUESTS = {"cpu", "memory", "pods"}
_EVERY_NODE = {"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}


class Flavors:
    """Adds the QuotaFlavors to the plan, and writes each member's max and guarantee within them."""

    def __init__(self, plan: Plan, originals: list[Original], tops: list[Member], names: ResourceNames) -> None:
        self._plan, self._names = plan, names
        self._given = {each.name: (each.document, _read(each.spec)) for each in originals}
        for name, (document, spec) in self._given.items():
            if spec:
                self._declare(name, document)
        #: For each tree, the flavors that its queues must list.
        self._listed = {top: self._declare_for(top) for top in tops}
        #: The flavors that some queue uses only for resources that not every pod requests, such as GPUs, each with
        #: those resources.
        self._only_for: defaultdict[str, set[str]] = defaultdict(set)
        for top in tops:
            for group in (each for member in top.subtree() for each in self._groups(top, member)):
                if _EVERY_POD_REQUESTS.isdisjoint(group.resources):
                    for name in group.flavors:
                        self._only_for[name].update(group.resources)
        for name, only in self._only_for.items():
            plan.flavors[name][1]["resources"] = sorted(only)

    def write_quotas(self, top: Member, forbidden: set[str]) -> None:
        """Write `max`, `guaranteed`, `unlent` and `flavors` for each member of one tree.

        A queue gets a max of 0 in each resource of `forbidden` that it has no quota for.
        """
        listed, names = self._listed[top], self._names
        inexact = [member for member in top.subtree() if member.is_queue and not self._is_exact(top, member)]
        for member in inexact:
            self._plan.losses.append(
                f"{member.draft.title}: a flavor for each resource group: here a pod takes at most one flavor, and "
                "what else it requests counts only against the sum over all flavors"
            )
        for member in top.subtree():
            by_flavor: dict[str, list[Pair]] = defaultdict(list)
            for pair in member.total:
                by_flavor[pair.flavor].append(pair)
            plain = [pair for pair in member.total if pair.flavor not in listed]
            most = _max(member, member.total if inexact else plain, names)
            if member.is_queue:
                most |= dict.fromkeys(names.ours(sorted(forbidden - {pair.resource for pair in member.total})), "0")
            entries = [
                present(name=name, max=_max(member, pairs, names), **_guarantee(member, pairs, names))
                for name, pairs in by_flavor.items()
                if name in listed
            ]
            member.draft.spec |= present(max=most, **_guarantee(member, plain, names), flavors=entries)

    def _declare_for(self, top: Member) -> set[str]:
        rivals: defaultdict[str, set[str]] = defaultdict(set)
        for pair in top.total:
            rivals[pair.resource].add(pair.flavor)
        listed = {name for names in rivals.values() if len(names) > 1 for name in names}
        for member in top.subtree():
            for name in (name for group in member.groups for name in group.flavors):
                if name not in self._given:
                    self._given[name] = member.draft.document, {}
                    self._plan.losses.append(f"ResourceFlavor {name}: it is not in the input, so it takes any node")
                if name in listed or self._given[name][1]:
                    listed.add(name)
                    self._declare(name, self._given[name][0])
        return listed

    def _declare(self, name: str, document: Document) -> None:
        self._plan.flavors.setdefault(name, (document, {"nodes": _EVERY_NODE} | self._given[name][1]))

    def _groups(self, top: Member, member: Member) -> list[Group]:
        return [group for group in member.groups if group.flavors[0] in self._listed[top]]

    def _is_exact(self, top: Member, member: Member) -> bool:
        """Whether every pod that draws on a listed flavor is sure to be given a flavor of that resource group."""
        groups = self._groups(top, member)
        return len(groups) < 2 and all(
            self._only_for[name] >= set(group.resources)
            for group in groups
            for name in group.flavors
            if name in self._only_for
        )


def _read(spec: Section) -> dict[str, Any]:
    labels = spec.get("nodeLabels", dict[str, str])
    tolerations = [_toleration(each) for each in spec.sections("tolerations")]
    taints = spec.get("nodeTaints", list[dict[str, Any]]) or []
    if any(taint.get("effect") != "PreferNoSchedule" and not _is_tolerated(taint, tolerations) for taint in taints):
        spec.lose("nodeTaints", "a pod may be given this flavor although it does not tolerate them")
    spec.lose_if_set("topologyName", "placement within a flavor is left to the scheduler")
    return present(nodes=labels and {"matchLabels": labels}, tolerations=tolerations)


def _toleration(given: Section) -> dict[str, Any]:
    texts = present(**{key: given.get(key, str) for key in ("key", "operator", "value", "effect")})
    seconds = given.get("tolerationSeconds", int)
    return texts if seconds is None else texts | {"tolerationSeconds": seconds}


def _is_tolerated(taint: Mapping[str, Any], tolerations: list[dict[str, Any]]) -> bool:
    return any(
        all(each.get(key) in (None, taint.get(key)) for key in ("key", "effect"))
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in tolerations
    )


def _max(member: Member, pairs: Iterable[Pair], names: ResourceNames) -> dict[str, str]:
    sums: dict[str, int] = defaultdict(int)
    binding = set()
    for pair in pairs:
        sums[pair.resource] += member.most[pair]
        if pair in member.binding:
            binding.add(pair.resource)
    return resources.render(names.amounts({resource: sums[resource] for resource in binding}))


def _guarantee(member: Member, pairs: list[Pair], names: ResourceNames) -> dict[str, dict[str, str]]:
    """The member's `unlent`, and its `guaranteed`: its subtree's total wherever it has a nominal quota or keeps some.

    A cohort with no quota of its own needs no entry, since it is guaranteed what its children are.
    """
    totals = names.amounts({pair.resource: member.total[pair] for pair in pairs})
    own = names.ours(pair.resource for pair in pairs if member.nominal.get(pair) or member.kept(pair))
    unlent = names.amounts({pair.resource: member.unlent(pair) for pair in pairs if member.kept(pair)})
    return {
        "guaranteed": resources.render({resource: totals[resource] for resource in own if totals[resource]}),
        "unlent": resources.render({resource: amount for resource, amount in unlent.items() if amount}),
    }
