"""The pods that a request needs nodes for, in groups that are alike to a scheduler."""

from collections import Counter
from collections.abc import Hashable, Iterator

from gatekeeper.core.model.records import Flavor, Pod, Role, Shape, Workload
from gatekeeper.core.model.resources import Size, excess
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Request
from gatekeeper.core.workloads.gangs.role import GangRole
from gatekeeper.core.workloads.member import Member


def of(request: Request, choice: charges.Choice) -> Iterator[Shape]:
    offer, gang = request.application.account.queue.offer, request.gang

    def flavor_of(member: Member) -> Flavor | None:
        return offer.flavors.get(next(iter(charges.given_to(member, choice)), "")) if offer else None

    if gang is None:
        yield _like(request.pod, 1, flavor_of(request.members[0]))
        return
    of_role = {role: offer.flavors[names[0]] for part, names in choice for role in part.sizes} if offer else {}
    for name, role in gang.roles.items():
        alike = {_likeness(member): member for member in role.waiting[: role.chosen]}
        counts = Counter(map(_likeness, role.waiting[: role.chosen]))
        found = [_like(member.pod, counts[kind], flavor_of(member)) for kind, member in alike.items()]
        if found:
            found[-1] = found[-1]._replace(pods=found[-1].pods + _to_come(role, found[-1].size))
        elif (spec := gang.terms.roles.get(name)) and spec.size and (count := _to_come(role, spec.size)):
            found = [_by_template(spec, spec.size, count, of_role.get(role))]
        yield from found


def _likeness(member: Member) -> Hashable:
    return member.demand, member.candidates, member.pod.constraints, member.pod.tolerations, member.pod.node


def _like(pod: Pod, count: int, flavor: Flavor | None) -> Shape:
    sample = None if isinstance(pod, Workload) else pod
    return Shape(count, on_a_node(pod.demand), pod.constraints_with_volumes, pod.tolerations, flavor, sample)


def _by_template(spec: Role, size: Size, count: int, flavor: Flavor | None) -> Shape:
    return Shape(count, on_a_node(size), spec.constraints, spec.tolerations, flavor)


def _to_come(role: GangRole, size: Size) -> int:
    """How many of a role's members do not exist yet. A reserve counts as members of the given size."""
    left = excess(excess(role.reserve, role.used), role.chosen_size)
    by_reserve = min((left.get(key, 0) // size[key] for key in role.reserve if key in size), default=0)
    return max(role.count - role.running - role.chosen, by_reserve)


def on_a_node(size: Size) -> Size:
    """A node lists neither limits nor DRA devices."""
    return Size({key: n for key, n in size.items() if not (key.startswith("limits.") or key.endswith("/devices"))})
