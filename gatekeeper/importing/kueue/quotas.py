"""Kueue's tree of cohorts, and the most that each member could ever use.

The names are Kueue's: a member has a nominal quota for each pair of a flavor and a resource. It lends what it does
not keep for itself, and may borrow what the rest of its tree lends.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gatekeeper.core.model.quantity import quote
from gatekeeper.importing.kueue.names import ResourceNames
from gatekeeper.importing.original import Original
from gatekeeper.importing.plan import Draft
from gatekeeper.importing.section import Section


class Pair(NamedTuple):
    flavor: str
    resource: str


class Group(NamedTuple):
    """A Kueue resource group: a pod takes all of these resources from one of these flavors."""

    #: Under the names that pods request them by.
    resources: list[str]
    flavors: list[str]


@dataclass(eq=False)
class Member:
    """A ClusterQueue or a cohort."""

    draft: Draft
    #: The member's object in the input. `None` for a cohort that has no object.
    original: Original | None = None
    children: list["Member"] = field(default_factory=list)
    #: The names in its `coveredResources`, even those that are left out.
    covered: set[str] = field(default_factory=set)
    groups: list[Group] = field(default_factory=list)
    nominal: dict[Pair, int] = field(default_factory=dict)
    borrowing: dict[Pair, int] = field(default_factory=dict)
    lending: dict[Pair, int] = field(default_factory=dict)
    #: The nominal quota of the member's subtree, and the part of that quota which its descendants do not keep.
    total: dict[Pair, int] = field(default_factory=dict)
    shared: dict[Pair, int] = field(default_factory=dict)
    #: The most that the member's subtree could use if nothing else ran, and the pairs that need a max on this member
    #: because the parent's figure does not imply it.
    most: dict[Pair, int] = field(default_factory=dict)
    binding: set[Pair] = field(default_factory=set)

    @property
    def is_queue(self) -> bool:
        return self.original is not None and self.original.kind == "ClusterQueue"

    def subtree(self) -> Iterator["Member"]:
        yield self
        for child in self.children:
            yield from child.subtree()

    def kept(self, pair: Pair) -> int:
        return max(0, self.shared[pair] - self.lending[pair]) if pair in self.lending else 0

    def unlent(self, pair: Pair) -> int:
        """What the member's subtree keeps in all, if the member itself keeps anything."""
        return self.kept(pair) and self.total[pair] - self.shared[pair] + self.kept(pair)


def read(member: Member, spec: Section, names: ResourceNames) -> None:
    for group in spec.sections("resourceGroups"):
        covered, flavors = group.get("coveredResources", list[str]) or [], []
        member.covered.update(covered)
        for unused in (name for name in covered if not names.weights(name)):
            group.lose("coveredResources", f"{names.why_unused(unused)}, so it is left out")
        for flavor in group.sections("flavors"):
            flavors.append(name := flavor.name("name"))
            quotas = flavor.sections("resources")
            if sorted(quota.name("name") for quota in quotas) != sorted(covered):
                raise flavor.invalid("resources", "it must name each of coveredResources once, and nothing else")
            for quota in quotas:
                _read_quota(member, Pair(name, quota.name("name")), quota, names)
        if flavors and (known := names.ours(covered)):
            member.groups.append(Group(known, flavors))


def _read_quota(member: Member, pair: Pair, quota: Section, names: ResourceNames) -> None:
    nominal, borrowing, lending = map(quota.amount, ("nominalQuota", "borrowingLimit", "lendingLimit"))
    if nominal is None:
        raise quota.invalid("nominalQuota", "it is missing")
    if pair in member.nominal:
        raise quota.invalid("name", f"{quote(pair.resource)} already has a quota in the flavor {quote(pair.flavor)}")
    if not names.weights(pair.resource):
        return
    member.nominal[pair] = nominal
    if borrowing is not None:
        member.borrowing[pair] = borrowing
    if lending is not None:
        member.lending[pair] = lending


def add_up(top: Member) -> None:
    for member in reversed(list(top.subtree())):
        member.total, member.shared = dict(member.nominal), dict(member.nominal)
        for child in member.children:
            for pair, amount in child.total.items():
                member.total[pair] = member.total.get(pair, 0) + amount
                member.shared[pair] = member.shared.get(pair, 0) + child.shared[pair] - child.kept(pair)
    top.most, top.binding = top.total, set(top.total)
    for parent in top.subtree():
        for child in parent.children:
            for pair, total in child.total.items():
                most = parent.most[pair]
                child.most[pair] = min(most, total + child.borrowing.get(pair, most))
                if pair in child.borrowing:
                    child.binding.add(pair)
