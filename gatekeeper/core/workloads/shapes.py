"""The pods that a request needs nodes for, in groups that are alike to a scheduler."""

from collections import Counter
from collections.abc import Hashable, Iterator

from gatekeeper.core.model.records import Flavor, Pod, Role, Shape, Workload
from gatekeeper.core.model.resources import Size, excess
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Request
from gatekeeper.core.workloads.gangs.role import GangRole
from gatekeeper.core.workloads.member import Member


def of(request: Request, flavors: tuple[str, ...]) -> Iterator[Shape]:
    """`flavors` has one flavor for each of the request's parts."""
    offer, gang = request.application.account.queue.offer, request.gang

    def flavor_of(member: Member) -> Flavor | None:
        names = (name for name in flavors if member.candidates and name in member.candidates.names)
        return offer.flavors.get(next(names, "")) if offer else None

    if gang is None:
        yield _like(request.pod, 1, flavor_of(request.members[0]))
        return
    parts = zip(charges.parts(request), flavors, strict=True)
    of_role = {role: offer.flavors[name] for part, name in parts for role in part.sizes} if offer else {}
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
    return Shape(count, on_a_node(pod.demand), pod.constraints, pod.tolerations, flavor, sample)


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
