"""Who is evicted for a request. This only chooses, and changes nothing: `making_room` acts on the choice.

Quota that is on its way comes first. While that may be enough, nobody is chosen. Otherwise `search` looks for victims
in each choice of flavors in turn. If the best victims are too young, the request waits for them.
"""

import itertools

from gatekeeper.core.eviction import coming
from gatekeeper.core.eviction.leaving import Leaving, tally_of
from gatekeeper.core.eviction.policies import borrowed, outranked
from gatekeeper.core.eviction.search import MORE_NODES, GivenUp, Plan, Scene, Search
from gatekeeper.core.eviction.victims import released_at
from gatekeeper.core.eviction.want import Excuse, Findings, Lack, Want
from gatekeeper.core.model.records import Mode
from gatekeeper.core.model.resources import summed
from gatekeeper.core.rules import fit
from gatekeeper.core.rules.rule import Context
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Request

#: Limit (eviction): Choices of flavors in which victims are sought for one request.
_COMBINATIONS = 32


def plan(request: Request, scene: Scene, findings: Findings) -> Plan | None:
    """A choice in the first flavor for which enough is on its way, or else in the first that has victims."""
    wants, base = [], scene.victims.leaving
    options = (
        dict.fromkeys((*fit.with_room(request, part, scene.context, True), *part.flavors))
        for part in charges.parts(request)
    )
    for flavors in itertools.islice(itertools.product(*options), _COMBINATIONS):
        need = need_in(request, flavors)
        if (lack := _lack(request, need, scene.context)) is not None:
            findings.keys.update(key for _, key in lack)
            want = Want(request, need, lack, base, Leaving(base), scene.victims.ending, findings, scene.victims.chosen)
            wants.append((flavors, want))
    for flavors, want in wants:
        if not want.still_lacks():
            levels = (it for it in want.leaf.path[:-1] if all(it.queue.counts_at(at.queue) for at, _ in want.lack))
            is_entitled = any(borrowed.would_be_owed(level, want, base.staying) for level in levels)
            homes = (
                scene.roster.homes[it.pod.uid] for it in scene.victims.going if it.pod.priority < request.pod.priority
            )
            if is_entitled or (outranked.lends(want.leaf, want) and any(it.account is want.leaf for it in homes)):
                return Plan(flavors, want.amounts, want.lack, [], {})
        if want.is_met_by(coming.hoped_for(want, scene.victims, scene.roster, scene.context.now)):
            want.refuse(Excuse.ENDING)
            return None
    for flavors, want in wants:
        want.lack = {at: amount for at, amount in want.lack.items() if amount > want.gains(base, *at)}
        if scene.protections.pauses(want, scene.context.now):
            continue
        try:
            if found := Search(want, scene).run(flavors):
                return found if _may_go_now(found, want, scene) else None
        except GivenUp as end:
            want.refuse(end.args[0])
            break
    return None


def need_in(request: Request, flavors: tuple[str, ...]) -> charges.Need:
    """A request's need over all flavors, and in one flavor for each of its parts."""
    in_flavors = (part.need(name) for part, name in zip(charges.parts(request), flavors, strict=True))
    each = fit.overall(request), *in_flavors
    return charges.Need(summed(need.amounts for need in each), claims=request.claims, each=each)


def _lack(request: Request, need: charges.Need, context: Context) -> Lack | None:
    """What is missing at each level, or `None` if no eviction would help.

    Quota that is saved up for another request counts as free: nobody is evicted for quota that stands idle.
    """
    lack = Lack()
    for it in fit.shortages(request, need, context._replace(savings=None)):
        if it.principal or it.exceeds_max():
            return None
        # Under `Observe`, what is past a max would not have been released.
        left = max(it.left, 0) if it.level.queue.mode is Mode.OBSERVE else it.left
        lack[it.level, it.key] = it.wanted - left
    return lack


def _may_go_now(found: Plan, want: Want, scene: Scene) -> bool:
    """The best victims are waited for. So is quota on its way, if it would spare one of them."""
    ripens = max(
        min(released_at(it.pod) for it in unit.members) + (unit.application.account.queue.eviction.min_runtime or 0)
        for unit in found.units
    )
    if scene.context.now < ripens:
        want.findings.retry_at = min(want.findings.retry_at, ripens)
        return want.refuse(Excuse.TOO_YOUNG)
    members = found.members()
    if any(unit.awaits_an_extra for unit in found.units):
        return want.refuse(Excuse.ENDING)
    hoped = coming.hoped_for(want, scene.victims, scene.roster, scene.context.now, members)
    for unit in found.units[-MORE_NODES:]:
        want.leaving.count(unit.tally, -1)
        # A unit's own members that are ending anyway are on their way too.
        hoped.count(ending := tally_of({it: home for it, home in unit.members.items() if it.pod.deleted_at}), 1)
        is_spared = want.still_lacks() and want.is_met_by(hoped)
        hoped.count(ending, -1)
        want.leaving.count(unit.tally, 1)
        if is_spared:
            return want.refuse(Excuse.ENDING)
    return True
