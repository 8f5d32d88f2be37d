"""What a release would add to the charge: over all flavors, and in each flavor that the request might take.

A gang's members share a flavor if they request the same kinds of device and have the same candidates. Each such group
is a `Part` of the request. Parts that have a candidate in common compete for it, and so choose together as a `Joint`.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from gatekeeper.core.model import resources
from gatekeeper.core.model.records import Claim, Mode, Principal, devices_of
from gatekeeper.core.model.resources import NOTHING, Resources, Size, add, excess, in_flavor, in_flavors, summed
from gatekeeper.core.quota.flavors import Candidates
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.workloads.application import Application, Request
from gatekeeper.core.workloads.gangs.gang import Gang, Group, group_of
from gatekeeper.core.workloads.gangs.role import GangRole
from gatekeeper.core.workloads.member import Member

AND = "+"
#: Limit (automatic gangs): Choices of flavors that are tried for one gang's roles. Past it, roles share a flavor.
MOST_CHOICES = 256


class Need(NamedTuple):
    amounts: Resources
    flavor: str = ""
    #: Shared claims. Each adds its devices only at levels where no staying pod holds it, and only beyond `reserved`.
    claims: Collection[Claim] = ()
    reserved: Resources = NOTHING
    #: For a need in several flavors: the need in each.
    each: tuple["Need", ...] = ()

    def at(self, level: Account, principal: Principal | None = None) -> Resources:
        if not self.claims:
            return self.amounts
        if self.each:
            return summed(need.at(level, principal) for need in self.each)
        new = (each for each in devices_of(self.claims, (self.flavor,)) if not level.keeps(each, principal))
        return summed((self.amounts, excess(summed({each.key: each.amount} for each in new), self.reserved)))


@dataclass(slots=True)
class Part:
    """Members that take one flavor together, with what is to be reserved in the flavor for members to come."""

    #: The flavors that the members may take, best first. Empty if all are ruled out.
    flavors: tuple[str, ...]
    candidates: Candidates
    #: Each role's amounts, by resource. A pod of no gang is under `None`.
    sizes: dict[GangRole | None, Resources]
    claims: Collection[Claim] = ()
    #: The part of `sizes` that a `gang-reserve` holds for any member that comes.
    spare: Resources = field(default_factory=dict)
    #: A gang's groups of members that are in this part.
    groups: tuple[Group, ...] = ()

    def split(self, flavor: str) -> "list[Part]":
        """The parts that a choice of one of `flavors` stands for, each with its one flavor."""
        return [replace(self, flavors=(flavor,))]

    @property
    def lone_size(self) -> Size | None:
        """The pod's size, if it has no gang and no claims. Its need in any flavor is then just that size."""
        size = self.sizes.get(None)
        return size if isinstance(size, Size) and not self.claims else None

    def needs(self) -> Iterable[Need]:
        """The part's need in each of its flavors."""
        return _lone_needs(size, self.flavors) if (size := self.lone_size) else map(self.need, self.flavors)

    def in_each(self, level: Account) -> Resources:
        size = self.lone_size
        return in_flavors(size, self.flavors) if size else summed(need.at(level) for need in self.needs())

    def need(self, flavor: str) -> Need:
        amounts = [self.need_of(role, flavor) for role in self.sizes]
        need = amounts[0] if len(amounts) == 1 else summed(amounts)
        return Need(need, flavor, self.claims, in_flavor(self.spare, flavor) if self.claims else NOTHING)

    def need_of(self, role: GangRole | None, flavor: str) -> Resources:
        size = in_flavor(self.sizes[role], flavor)
        return excess(size, role.reserved) if role else size


@dataclass(slots=True)
class Joint(Part):
    """Parts that choose together. Each of its `flavors` names one flavor for each part, joined by `AND`."""

    parts: tuple[Part, ...] = ()
    capacity: Resources = field(default_factory=dict)

    def split(self, flavor: str) -> list[Part]:
        names = flavor.split(AND)
        in_each = ((name, [it for it, own in zip(self.parts, names, strict=True) if own == name]) for name in names)
        return [_merged(together, (name,)) for name, together in dict(in_each).items()]

    def need(self, flavor: str) -> Need:
        each = tuple(part.need(part.flavors[0]) for part in self.split(flavor))
        return Need(summed(need.amounts for need in each), flavor, self.claims, each=each)

    def in_each(self, level: Account) -> Resources:
        """Quota is saved up for one choice only: the first that could ever fit."""
        needs = (need.at(level) for need in self.needs())
        return next((it for it in needs if all(n <= self.capacity.get(key, n) for key, n in it.items())), NOTHING)


def _merged(parts: Sequence[Part], flavors: tuple[str, ...]) -> Part:
    roles = dict.fromkeys(role for part in parts for role in part.sizes)
    sizes: dict[GangRole | None, Resources] = {it: summed(p.sizes.get(it, NOTHING) for p in parts) for it in roles}
    claims, spare = {claim for part in parts for claim in part.claims}, summed(part.spare for part in parts)
    return Part(flavors, parts[0].candidates, sizes, claims, spare, tuple(it for part in parts for it in part.groups))


@lru_cache(4096)
def _lone_needs(size: Size, flavors: tuple[str, ...]) -> tuple[Need, ...]:
    return tuple(Need(in_flavor(size, flavor), flavor) for flavor in flavors)


#: The flavors that each part of a request is given.
Choice = list[tuple[Part, tuple[str, ...]]]


def overall(request: Request) -> Need:
    if not (claims := request.claims):
        return Need(request.need())
    if gang := request.gang:
        return Need(request.need(), "", claims, _spare(gang.roles.values()))
    role = request.role
    return Need(request.need(), "", claims, excess(role.reserved, request.members[0].demand) if role else NOTHING)


def parts(request: Request) -> list[Part]:
    application, member = request.application, request.members[0]
    if application.account.queue.offer is None:
        return []
    if gang := request.gang:
        return of_gang(application, gang)
    if (candidates := member.candidates) is None:
        return []
    flavors = _as_reclaimed(
        request,
        _in_order(
            request,
            candidates,
            request.role,
            group_of(member.demand, member.pod.claims, candidates) if application.gang else None,
        ),
    )
    part = Part(flavors, candidates, {request.role: member.demand}, member.pod.claims)
    if part.claims and (role := request.role) and len(part.flavors) == 1:
        part.spare = excess(resources.of_flavor(role.reserved, part.flavors[0]), member.demand)
    return [_within_budget(part, application) if application.account.queue.budgeted else part]


def of_gang(application: Application, gang: Gang) -> list[Part]:
    """Split a gang's request into parts. No two parts have a flavor in common, so each can choose by itself."""
    found: dict[Group, Part] = {}
    request = application.gang_request or Request(application, [])

    def join(role: GangRole, group: Group, candidates: Candidates, size: Resources) -> Part:
        if (part := found.get(group)) is None:
            part = found[group] = Part(_in_order(request, candidates, role, group), candidates, {}, groups=(group,))
        part.sizes[role] = summed((part.sizes.get(role, NOTHING), size))
        return part

    for role in gang.roles.values():
        for (candidates, claims, kinds), alike in role.chosen_alike.items():
            if candidates:
                part = join(role, Group(kinds, candidates.names), candidates, alike.size)
                part.claims = {*part.claims, *claims}
    for name, role in gang.roles.items():
        if (to_come := _to_come(role)) and (candidates := _candidates_to_come(application, gang, name, to_come)):
            claims = role.waiting[-1].pod.claims if role.waiting and name in gang.terms.roles else ()
            part = join(role, group_of(to_come, claims, candidates), candidates, to_come)
            part.spare = summed((part.spare, _spare([role])))
    # Those with devices get their first choice before the others do.
    in_order = sorted(found.values(), key=lambda part: not part.groups[0].kinds)
    apart = [it for parts in _competing(in_order) for it in _together(parts, application.account.queue.capacity)]
    for part in apart:
        part.flavors = _as_reclaimed(request, part.flavors)
    return [_within_budget(part, application) for part in apart]


def _within_budget(part: Part, application: Application) -> Part:
    """Leave out a part's flavors whose budget is spent, if it has any other."""
    levels = [it for it in application.account.queue.budgeted if it.spent and it.mode is not Mode.OBSERVE]
    if spent := levels and {key for level in levels for key in level.spent}:
        left = tuple(name for name in part.flavors if spent.isdisjoint(part.need(name).at(application.account)))
        part.flavors = left or part.flavors
    return part


def _competing(parts: list[Part]) -> list[list[Part]]:
    """The parts in sets, such that no two sets have a flavor in common."""
    sets: list[list[Part]] = []
    for part in parts:
        rivals = [each for each in sets if any(not set(part.flavors).isdisjoint(it.flavors) for it in each)]
        sets = [each for each in sets if each not in rivals] + [[*itertools.chain(*rivals), part]]
    return sets


def _together(parts: list[Part], capacity: Resources) -> Iterator[Part]:
    if len(parts) == 1:
        yield parts[0]
    elif math.prod(len(part.flavors) for part in parts) <= MOST_CHOICES:
        it = _merged(parts, _choices(tuple((part.groups[0].kinds, part.flavors) for part in parts)))
        yield Joint(it.flavors, it.candidates, it.sizes, it.claims, it.spare, it.groups, tuple(parts), capacity)
    else:
        sharing: list[Part] = []
        for part in parts:
            rival = next((it for it in sharing if not set(part.flavors).isdisjoint(it.flavors)), None)
            common = tuple(name for name in rival.flavors if name in part.flavors) if rival else ()
            sharing = [it for it in sharing if it is not rival] + [_merged([rival, part], common) if rival else part]
        yield from sharing


@lru_cache(256)
def _choices(parts: tuple[tuple[frozenset[str], tuple[str, ...]], ...]) -> tuple[str, ...]:
    """Each way to give the parts a flavor. Those that put one kind of device in fewer flavors come first."""

    def spread(names: tuple[str, ...]) -> int:
        return len({(kinds, name) for (kinds, _), name in zip(parts, names, strict=True) if kinds})

    return tuple(map(AND.join, sorted(itertools.product(*(flavors for _, flavors in parts)), key=spread)))


def chosen(request: Request, flavors: tuple[str, ...]) -> Choice:
    """The choice that gives each of a request's parts one of these flavors."""
    return [(it, it.flavors) for part, name in zip(parts(request), flavors, strict=True) for it in part.split(name)]


def given_to(member: Member, choice: Choice) -> tuple[str, ...]:
    """A waiting member's flavors under a choice."""
    group = group_of(member.demand, member.pod.claims, member.candidates) if member.candidates else None
    return next((flavors for part, flavors in choice if group and (group in part.groups or not part.groups)), ())


def reserve_in(choice: Choice) -> None:
    """Count each role's new reservation in its chosen flavor too."""
    for part, (flavor,) in choice:
        for role in filter(None, part.sizes):
            add(role.need, part.need_of(role, flavor))


def reserve_claims(gang: Gang, choice: Choice, leaf: Account) -> None:
    """Add the chosen members' shared claims to their roles' new reservations. A `gang-reserve` includes its claims.

    A member's release takes its claims from the reservation, which would else be short for the members to come.
    """
    for role in (role for role in gang.roles.values() if not role.reserve_has_claims):
        for claim in dict.fromkeys(claim for _, claims, _ in role.chosen_alike for claim in claims):
            flavors = (flavor for part, (flavor,) in choice if role in part.sizes and claim in part.claims)
            for each in devices_of([claim], ("", *flavors)):
                add(role.need, {each.key: each.amount * (not leaf.holds(each))})


def given(request: Request, choice: Choice) -> Resources:
    """All that a request would add to its leaf's charge, in the first of each part's chosen flavors."""
    leaf = request.application.account
    need = overall(request).at(leaf)
    return summed((need, *(part.need(flavors[0]).at(leaf) for part, flavors in choice))) if choice else need


def is_prepaid(request: Request) -> bool:
    """Whether a gang's reservation pays for a member's request, in every resource that is reserved or limited."""
    role, member, leaf = request.role, request.members[0], request.application.account
    if role is None or request.application.asks_as_one:
        return False
    terms, limited = role.reserve or role.first_minimum, leaf.queue.capacity
    draws = member.pod.placeholder or any(key in role.reserved and key in terms for key in member.demand)
    if not draws or any(key in terms or key in limited for key in overall(request).at(leaf)):
        return False
    options = ([part.need(flavor).at(leaf) for flavor in part.flavors] for part in parts(request))
    return all(any(limited.keys().isdisjoint(need) for need in each) for each in options)


def amounts(request: Request, level: Account) -> Resources:
    """What a request would add at a level: over all flavors, and in each candidate flavor that it could ever fit."""
    total = overall(request).at(level)
    for part in parts(request):
        found, most = part.in_each(level), request.application.account.queue.capacity
        if too_large := {resources.flavor_of(key) for key, wanted in found.items() if wanted > most.get(key, wanted)}:
            found = {key: wanted for key, wanted in found.items() if resources.flavor_of(key) not in too_large}
        total = {**found, **total}
    return total


def at_most(request: Request) -> Resources:
    """By resource, a bound on a request's need in any flavor, whatever becomes of its reservation and its claims."""
    most = request.members[0].demand if request.gang is None else request.need()
    if request.gang and request.application.account.queue.offer:
        resources.raise_to(most := dict(most), summed(size for part in parts(request) for size in part.sizes.values()))
    return summed((most, *(claim.devices for claim in claims))) if (claims := request.claims) else most


def _as_reclaimed(request: Request, flavors: tuple[str, ...]) -> tuple[str, ...]:
    return (request.reclaim and tuple(name for name in flavors if name in request.reclaim.flavors)) or flavors


def _in_order(request: Request, candidates: Candidates, role: GangRole | None, group: Group | None) -> tuple[str, ...]:
    application, names = request.application, candidates.names
    if application.gang and application.gang.flavors and role and group:
        names = application.gang.flavors_of(role, group)
    elif application.place and request.members and not request.pod.serving:
        # A resumed Job may have been owed only in the flavor that is kept for it.
        kept = set(map(resources.flavor_of, application.place.amounts))
        names = tuple(name for name in names if name in kept) or names
    if application.gang and application.gang.sold_out and len(names) > 1:
        names = tuple(sorted(names, key=application.gang.is_sold_out))
    if application.back_offs and request.members and (backoff := request.back_off):
        untried = tuple(name for name in names if name not in backoff.failed)
        names = untried if untried and backoff.moves else (*untried, *(it for it in backoff.failed if it in names))
    return names


def _to_come(role: GangRole) -> Resources:
    """What a role's reservation will hold once the chosen members are released."""
    return excess(summed((role.need, resources.of_flavor(role.reserved))), role.chosen_size) if role.need else NOTHING


def _spare(roles: Iterable[GangRole]) -> Resources:
    paying = (role for role in roles if role.reserve_has_claims)
    return summed({key: n for key, n in _to_come(role).items() if key in role.reserve} for role in paying)


def _candidates_to_come(application: Application, gang: Gang, name: str, size: Resources) -> Candidates | None:
    """The flavors for a role's future members: a waiting member's, else by the template and the first member's wish."""
    spec, waiting, offer = gang.terms.roles.get(name), gang.roles[name].waiting, application.account.queue.offer
    if offer is None or (spec and waiting):
        return waiting[-1].candidates if offer else None
    constraints, wish = spec and spec.constraints, gang.waiting[0].pod.flavors if gang.waiting else ()
    wished = offer.candidates_for(size, constraints, wish)
    return wished if wished and wished.names else offer.candidates_for(size, constraints, ())
