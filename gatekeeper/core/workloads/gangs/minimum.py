"""What a gang asks for: which of its members go together, and what is reserved for members to come.

A `gang-size` waits until its members exist, but never for a member that has already run. A reserve, or a minimum by
role, waits only for quota. A gang whose minimum has grown asks for all of the difference.
"""

from collections.abc import Callable

from gatekeeper.core.model.lifecycle import GangEvent, GangState
from gatekeeper.core.model.records import Role
from gatekeeper.core.model.resources import NOTHING, Resources, Size, add, excess, least
from gatekeeper.core.workloads.gangs.gang import Gang, Terms
from gatekeeper.core.workloads.gangs.role import GangRole

#: A gang has settled once no member has come for this long. Only then do doubtful pods (`choose`) count as members.
SETTLES_AFTER = 10.0

#: Given a role, its count and whether the gang has settled: how many of the role's members have yet to run.
StillToRun = Callable[[str, int, bool], int]


def review(gang: Gang, still_to_run: StillToRun, now: float) -> bool:
    """Update what a gang would ask for and, once admitted, whether it must ask. Returns whether a reservation grew."""
    terms, spread = Terms.of(gang.declared), False
    if gang.state is GangState.FORMING:
        # Whatever is released declares no gang, or it would have admitted this one.
        choose(gang, terms, still_to_run, now, doubtful=gang.roles[""].running)
    elif gang.waiting or gang.state is not GangState.RESERVED:
        # The admitted minimum falls to what the members now declare, so a later, larger declaration asks again.
        gang.admitted_terms = gang.admitted_terms.at_most(terms) if gang.declared else gang.admitted_terms
        grown = _declares_more(gang, terms)
        # A resumed Job has reserved amounts. No node is bought for its first member before all of its size exists.
        is_early = terms.size > gang.admitted_terms.size and not any(role.running for role in gang.roles.values())
        asks = not gang.awaits_nodes or (is_early and not gang.landing.provision)
        if grown or terms.roles:
            choose(gang, terms, still_to_run, now)
        if terms.roles and not grown:
            spread = bool(terms.floor) and _spread_floor(gang)
            # Members that their role's reservation pays for go first. Then the others go together.
            waiting = [role for role in gang.roles.values() if role.chosen]
            grown = bool(waiting) and all(role.need for role in waiting)
        # Members that wait for their gang's nodes ask for nothing more until those have come.
        gang.advance(GangEvent.GREW if grown and asks else GangEvent.SUFFICES)
    if gang.state is not GangState.ADMITTED and gang.waiting and not any(r.chosen for r in gang.roles.values()):
        # The minimum needs none of the waiting members, but an admission must release at least one.
        gang.roles[gang.waiting[0].pod.role].choose(1)
        _add_floor(gang)
    return spread


def _declares_more(gang: Gang, terms: Terms) -> bool:
    if not gang.waiting:
        return False
    before, newest = gang.admitted_terms, gang.waiting[-1]
    larger = terms.size and newest.pod.revision and excess(newest.assignment, gang.roles[""].largest)
    return bool(terms.size > before.size or excess(terms.reserve, before.reserve) or larger)


def choose(gang: Gang, terms: Terms, still_to_run: StillToRun, now: float, doubtful: int = 0) -> None:
    """Choose each role's members. `doubtful` counts older running pods that declare no gang, so may be no members."""
    specs = {name: _sized(spec, gang.roles[name], terms.floor) for name, spec in terms.roles.items()}
    counts = {name: still_to_run(name, spec.count, True) for name, spec in specs.items()}
    # If every member has run, this is another run under the same name.
    counts = counts if any(counts.values()) else {name: spec.count for name, spec in specs.items()}
    gang.terms = terms._replace(roles=specs)
    gang.size = gang.missing = 0
    gang.roles[""].reserve = terms.reserve
    gang.roles[""].reserve_has_claims = bool(terms.reserve) and not any(it.claims_on_top for it in gang.declared)
    for name, role in list(gang.roles.items()):
        if spec := specs.get(name):
            role.count = counts[name]
            role.choose(role.count - role.running, (_is_new(gang, spec) and spec.size) or NOTHING)
            if role.running >= role.count and not terms.floor:
                role.drop_surplus()
        elif terms.size and not name:
            _choose_by_size(gang, role, still_to_run, now >= gang.last_arrival + SETTLES_AFTER, doubtful)
        else:
            role.count = 0
            role.choose(0)
            if not (role.waiting or role.running or role.used or role.need or role.reserved):
                del gang.roles[name]
    _add_floor(gang)


def _choose_by_size(gang: Gang, role: GangRole, still_to_run: StillToRun, settled: bool, doubtful: int) -> None:
    count, waiting = still_to_run("", gang.terms.size, False), len(role.waiting)
    wanted = count - role.running + doubtful
    if settled and wanted > waiting:
        count = still_to_run("", gang.terms.size, True)
        wanted = max(count - role.running, waiting)
        # Only its pods have grown. It may have been scaled below its size long ago.
        if gang.terms.size <= gang.admitted_terms.size:
            wanted = waiting
    gang.size = role.count = max(count, 1)
    gang.missing = max(wanted - waiting, 0)
    role.choose(wanted)


def _sized(spec: Role, role: GangRole, floor: Resources) -> Role:
    """A role's spec, sized by a live pod, else by the template. With no template, pods may differ: the floor wins."""
    size = role.waiting[-1].assignment if role.waiting else role.last_size or spec.size
    if size and floor and spec.size is None:
        size = Size({key: amount for key, amount in size.items() if key not in floor})
    return spec._replace(size=size)


def _is_new(gang: Gang, spec: Role) -> bool:
    """Whether to reserve for a role's members that do not exist. What has lapsed is not reserved again."""
    before = gang.admitted_terms.roles.get(spec.name)
    return not before or spec.count > before.count or bool(excess(spec.size or NOTHING, before.size or NOTHING))


def _add_floor(gang: Gang) -> None:
    """Add what the floor has above the roles' sum to the need of the role that lacks most members. The floor shrinks in
    proportion to the members that have run."""
    if gang.roles and excess(gang.terms.floor, gang.admitted_terms.floor):
        counted = sum(spec.count for spec in gang.terms.roles.values()) or 1
        left = sum(gang.roles[name].count for name in gang.terms.roles) or counted
        floor = {key: amount * left // counted for key, amount in gang.terms.floor.items()}
        neediest = max(gang.roles.values(), key=lambda role: (role.count - role.running - role.chosen, role.chosen))
        add(neediest.need, excess(floor, gang.whole()))


def _spread_floor(gang: Gang) -> bool:
    """Move spare reservation to roles whose chosen members lack some: nobody knew which role would need the floor."""
    spread = False
    for role in (role for role in gang.roles.values() if role.chosen and role.need):
        for other in gang.roles.values():
            if other is not role and (spare := least(role.need, excess(other.reserved, other.chosen_size))):
                other.give(spare, role)
                role.need, spread = excess(role.need, spare), True
    return spread
