"""What a release would add to the charge: over all flavors, and in each flavor that the request might take.

A gang's members share one flavor, which the reservation is held in. Only members that cannot use it, such as a launcher
with no GPU, take another. So a request has one `Part` for each flavor that it must choose.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from gatekeeper.core.model import resources
from gatekeeper.core.model.records import Claim, Principal, devices_of
from gatekeeper.core.model.resources import NOTHING, Resources, Size, add, excess, in_flavor, in_flavors, summed
from gatekeeper.core.quota.flavors import Candidates
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.workloads.application import Application, Request
from gatekeeper.core.workloads.gangs.gang import Gang
from gatekeeper.core.workloads.gangs.role import GangRole


class Need(NamedTuple):
    amounts: Resources
    flavor: str = ""
    #: Shared claims. Each adds its devices only at levels where no staying pod holds it, and only beyond `reserved`.
    claims: Collection[Claim] = ()
    reserved: Resources = NOTHING

    def at(self, level: Account, principal: Principal | None = None) -> Resources:
        if not self.claims:
            return self.amounts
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
    part = Part(_in_order(request, candidates), candidates, {request.role: member.demand}, member.pod.claims)
    if part.claims and (role := request.role) and len(part.flavors) == 1:
        part.spare = excess(resources.of_flavor(role.reserved, part.flavors[0]), member.demand)
    return [part]


def of_gang(application: Application, gang: Gang) -> list[Part]:
    """Split a gang's request into parts. No two parts have a flavor in common, so each can choose by itself."""
    found: list[Part] = []
    request = application.gang_request or Request(application, [])

    def join(role: GangRole, candidates: Candidates, size: Resources, exists: bool) -> Part:
        flavors = _in_order(request, candidates)
        part = next((part for part in found if not set(flavors).isdisjoint(part.flavors)), None)
        if part is None and exists:
            # Members that are alike but for their own constraints may not go separate ways.
            part = next((p for p in found if role in p.sizes and p.candidates.suited == candidates.suited), None)
        if part is None:
            found.append(part := Part(flavors, candidates, {}))
        part.flavors = tuple(name for name in part.flavors if name in flavors)
        part.sizes[role] = summed((part.sizes.get(role, NOTHING), size))
        return part

    for role in gang.roles.values():
        for (candidates, claims), alike in role.chosen_alike.items():
            if candidates:
                part = join(role, candidates, alike.size, exists=True)
                part.claims = {*part.claims, *claims}
    for name, role in gang.roles.items():
        if (to_come := _to_come(role)) and (candidates := _candidates_to_come(application, gang, name, to_come)):
            join(role, candidates, to_come, exists=False).spare = _spare([role])
    return found


def reserve_in(choice: Choice) -> None:
    """Count each role's new reservation in its chosen flavor too."""
    for part, (flavor,) in choice:
        for role in filter(None, part.sizes):
            add(role.need, part.need_of(role, flavor))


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


def _in_order(request: Request, candidates: Candidates) -> tuple[str, ...]:
    application, names = request.application, candidates.names
    if application.gang and (held := application.gang.flavors):
        names = tuple(name for name in names if name in held) or names
    if request.reclaim:
        return tuple(name for name in names if name in request.reclaim.flavors) or names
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
    return summed({key: n for key, n in _to_come(role).items() if key in role.reserve} for role in roles)


def _candidates_to_come(application: Application, gang: Gang, name: str, size: Resources) -> Candidates | None:
    """The flavors for a role's future members: a waiting member's, else by the template and the first member's wish."""
    spec, waiting, offer = gang.terms.roles.get(name), gang.roles[name].waiting, application.account.queue.offer
    if offer is None or (spec and waiting):
        return waiting[-1].candidates if offer else None
    constraints, wish = spec and spec.constraints, gang.waiting[0].pod.flavors if gang.waiting else ()
    wished = offer.candidates_for(size, constraints, wish)
    return wished if wished and wished.names else offer.candidates_for(size, constraints, ())
