"""`gangTopology`: where a gang's first member is sent, and the zone that the other members then follow it to.

The first member is sent to a zone whose present nodes hold the whole gang, if one is known. Otherwise the scheduler and
the autoscaler choose, among the zones that have not failed.
"""

from collections.abc import Iterable, Iterator, Mapping

from gatekeeper.core.eviction import room
from gatekeeper.core.eviction.leaving import Leaving
from gatekeeper.core.eviction.room import Room
from gatekeeper.core.eviction.victims import Victims
from gatekeeper.core.landing import places
from gatekeeper.core.model import selectors
from gatekeeper.core.model.records import Constraints, Node, Pod, Shape, Workload
from gatekeeper.core.model.resources import Resources, add
from gatekeeper.core.model.selectors import Requirement, Term
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.gangs.gang import Gang
from gatekeeper.core.workloads.gangs.landing import Landing, digest_of, hardness


def of_gang(application: Application, gang: Gang, nodes: Mapping[str, Node]) -> str | None:
    """The zone of a gang's live members. `None` while that is not known, or there are none."""
    if not any(role.running for role in gang.roles.values()):
        return None
    if gang.landing.zone is not None:
        return gang.landing.zone
    live = [member.pod for member in application.charged if member.pod.deleted_at is None]
    if node := next((nodes[pod.node] for pod in live if pod.bound and pod.node in nodes), None):
        return node.labels.get(gang.topology, "")
    # Members that were released together have no first, and may have been held to a zone whose nodes have gone.
    return (held_to(live[-1], gang.topology, "In") or [""])[0] if len(live) > 1 and not live[0].bound else None


def held_to(pod: Pod, key: str, operator: str) -> list[str]:
    """The values of a label that a released pod's affinity names: the only one that it allows, or those it forbids."""
    term = pod.constraints.terms[0] if pod.constraints and pod.constraints.terms else ()
    found = (it.values for it in term if (it.key, it.operator) == (key, operator))
    return [value for values in found if operator != "In" or len(values) == 1 for value in values]


def for_the_first(roster: Roster, application: Application, gang: Gang, pod: Pod, flavor: str, now: float) -> Term:
    """What the first member's node must meet: a value of the label that all members and earlier tries allow."""
    key, backoff = gang.topology, roster.back_offs.of(application, pod.revision, now)
    others = [it.pod.constraints_with_volumes for it in gang.waiting] + [
        it.constraints for it in gang.terms.roles.values()
    ]
    term = Requirement(key, "Exists"), *dict.fromkeys(_on_label(key, others))
    # A gang that cannot let go would be stuck for good if no zone were left.
    if not (isinstance(pod, Workload) or places.may_leave(pod, application)):
        return term
    shunned = places.failed_zones(backoff, flavor)
    # `whenUnstartedFor` records no shape and no zone, and may have ended a try that skipped every zone there is.
    was_unstarted = backoff and backoff.failed and not backoff.shape
    if not (places.THE_REST in shunned or was_unstarted):
        sold_out = (it for it, _ in roster.back_offs.sold_out if it.startswith(f"{flavor}/"))
        shunned += (it.partition("/")[2] for it in sold_out if _is_sold_out(gang, pod, it))
    avoiding = *term, Requirement(key, "NotIn", tuple(sorted(set(shunned) - {places.THE_REST})))
    own = tuple(_on_label(key, [pod.constraints_with_volumes]))
    return avoiding if avoiding[-1].values and selectors.is_satisfiable(avoiding + own) else term


def _is_sold_out(gang: Gang, pod: Pod, place: str) -> bool:
    return gang.is_sold_out(place) or (place, digest_of(pod.demand, pod.constraints)) in gang.sold_out


def _on_label(key: str, constraints: Iterable[Constraints | None]) -> Iterator[Requirement]:
    for each in filter(None, set(constraints)):
        only_term = each.terms[0] if each.terms and len(each.terms) == 1 else ()
        yield from (it for it in each.selector + only_term if it.key == key)


def with_room(gang: Gang, term: Term, nodes: Mapping[str, Node], victims: Victims, others: Iterable[Landing]) -> str:
    """The smallest zone that meets `term` and has room for the whole gang, or else an empty string.

    The gang's landing keeps that room, so that the next gang does not count on it.
    """
    promised: dict[str, dict[str, int]] = {}
    for node, amounts in (item for landing in others for item in landing.promised.items()):
        add(promised.setdefault(node, {}), amounts)
    by_zone: dict[str, dict[str, Node]] = {}
    for name, each in nodes.items():
        if selectors.matches(term, each.labels):
            by_zone.setdefault(each.labels[gang.topology], {})[name] = each
    shapes = sorted(gang.landing.shapes, key=lambda shape: hardness(shape.size), reverse=True)
    for zone in sorted(by_zone, key=lambda zone: (len(by_zone[zone]), zone)) if shapes else ():
        if placed := _place(shapes, Room(by_zone[zone], victims.node_use, promised)):
            gang.landing.promised = placed
            return zone
    return ""


def _place(shapes: list[Shape], zone: Room) -> Mapping[str, Resources] | None:
    for shape in shapes:
        if zone.fill(shape, (name for name, node in zone.nodes.items() if room.may_use(shape, name, node)), Leaving()):
            return None
    return zone.placed
