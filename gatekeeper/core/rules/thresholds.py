"""What must come free before a request that does not fit is worth asking again. This decides nothing."""

import math

from gatekeeper.core.model.resources import Key, flavor_of, keys
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.rules import fit
from gatekeeper.core.rules.fit import Shortage
from gatekeeper.core.rules.refusal import Gauge, Thresholds
from gatekeeper.core.rules.rule import Context
from gatekeeper.core.rules.saving import Saving
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Request
from gatekeeper.core.workloads.charges import Need, Part


def waits_for(request: Request, context: Context) -> Thresholds | None:
    """The thresholds that a request waits for, or `None` if it fits. This is cheaper than finding the reason."""
    if found := _waits_for(request, fit.overall(request), context):
        return found
    for part in charges.parts(request):
        if found := _waits_for_any(request, part, context):
            return found
        found = {}
        for need in part.needs():
            if (thresholds := _waits_for(request, need, context)) is None:
                break
            found.update(thresholds)
        else:
            return found
    return None


def _waits_for_any(request: Request, part: Part, context: Context) -> Thresholds | None:
    """One threshold for all of a part's flavors, in the usual case that one level lacks one resource in each."""
    application, size, savings = request.application, part.lone_size, context.savings
    leaf = application.account
    has_credit = application.place or request.reclaim or (application.rollout is not None and leaf.queue.surges)
    if not (size and part.flavors) or has_credit or leaf.queue.overdraft or leaf.queue.keeps_unlent:
        return None
    for level in leaf.path:
        limit, saves = level.queue.limit, savings and level is not leaf and level in savings.levels
        for resource, wanted in size.items():
            if (each := keys(resource, part.flavors))[0] not in limit:
                continue
            if saves and savings and savings.is_ordinary(request):
                room = Gauge(_room_beside_saving, level, resource, None, (each, savings, request.pod.priority))
                rank = Gauge(_savers_rank, leaf, resource, None, (each, savings, level))
                if room.read(room, leaf) < wanted and rank.read(rank, leaf) < request.rank:
                    return {room: wanted, rank: request.rank}
            for key in each:
                if limit.get(key, math.inf) - level.charged.get(key, 0) >= wanted:
                    break
            else:
                return {Gauge(_most_room, level, resource, None, each): wanted}
    return None


def _waits_for(request: Request, need: Need, context: Context) -> Thresholds | None:
    """The thresholds of the deepest shortage at the lowest level that has any, since that is likely to last longest."""
    for level in request.application.account.path:
        if short := fit.shortages_at(request, need, level, context):
            return until(request, max(short, key=Shortage.depth), context)
    return None


def until(request: Request, shortage: Shortage, context: Context) -> Thresholds:
    """The thresholds at which a shortage may have ended."""
    level, principal, key, savings = shortage.level, shortage.principal, shortage.key, context.savings
    if shortage.exceeds_max():
        return {Gauge(_max, level, key, principal): shortage.wanted}
    found: Thresholds = {}
    wanted = shortage.wanted - shortage.credit
    keepers: list[Account] = []
    if (leaf := request.application.account).queue.keeps_unlent and not principal:
        keepers = [it for it in leaf.path if key in it.queue.unlent and level in it.ancestors]
        found = {Gauge(_idle, it, key): it.idle.get(key, 0) + 1 for it in keepers}
    if request.application.rollout and key in level.queue.surge and fit.awaits_evictions(request, level, key):
        found[Gauge(_less_for_evictions, level, key)] = 1 - level.for_evictions[key]
    if fit.is_paid(request, key) and not principal:
        found |= {Gauge(_spoken_for, it, key): it.spoken_for.get(key, 0) + 1 for it in keepers}
        return found | {Gauge(_room_but_for_evictions, level, key): wanted + _yielding(level, key)}
    # In a line of equal requests each saves in its turn, and thresholds that leave the saver out last longer.
    # Not so in flavors, where they would have to be learnt anew for each one that comes free.
    if shortage.saving is None or (shortage.saving.amount == shortage.wanted > shortage.left and not flavor_of(key)):
        found[Gauge(_room, level, key, principal)] = wanted
    else:
        found[Gauge(_room_beside_saving, level, key, None, ((key,), savings, request.pod.priority))] = wanted
        found[Gauge(_savers_rank, request.application.account, key, None, ((key,), savings, level))] = request.rank
    if fit.may_overdraw(request, shortage):
        found[Gauge(_overdraft, request.application.account, key)] = wanted
    return found


def _max(gauge: Gauge, asker: Account) -> float:
    return fit.limits(gauge.account, gauge.principal).get(gauge.key, math.inf)


def _room(gauge: Gauge, asker: Account) -> float:
    _, level, key, principal, _ = gauge
    if principal:
        return _max(gauge, asker) - level.charged_to(principal).get(key, 0)
    return level.queue.limit.get(key, math.inf) - level.charged.get(key, 0)


def _idle(gauge: Gauge, asker: Account) -> float:
    return gauge.account.idle.get(gauge.key, 0)


def _less_for_evictions(gauge: Gauge, asker: Account) -> float:
    return -gauge.account.for_evictions.get(gauge.key, 0)


def _spoken_for(gauge: Gauge, asker: Account) -> float:
    return gauge.account.spoken_for.get(gauge.key, 0)


def _room_but_for_evictions(gauge: Gauge, asker: Account) -> float:
    return _room(gauge, asker) + _yielding(gauge.account, gauge.key)


def _yielding(level: Account, key: Key) -> int:
    return level.for_evictions.get(key, 0) - level.spoken_for_below.get(key, 0)


# These three read the best of several keys.


def _most_room(gauge: Gauge, asker: Account) -> float:
    limit, charged = gauge.account.queue.limit, gauge.account.charged
    return max([limit.get(key, math.inf) - charged.get(key, 0) for key in gauge.detail])


def _room_beside_saving(gauge: Gauge, asker: Account) -> float:
    """What is free beyond a saving. Infinite once the asker is not held back, so that the levels above ask again."""
    _, level, _, _, (each, savings, priority) = gauge
    limit, charged, most = level.queue.limit, level.charged, 0.0
    for key in each:
        # Without guarantees all askers are held alike, so with no room there is no need to ask.
        if (room := limit.get(key, math.inf) - charged.get(key, 0)) > 0 or level.queue.promised:
            if (saving := savings.holding_back_all(level, key, asker, priority)) is None:
                return math.inf
            most = max(most, room - saving.amount)
    return most


def _savers_rank(gauge: Gauge, asker: Account) -> float:
    """The rank of the leaf's saver, which holds back only the requests behind it."""
    _, leaf, _, _, (each, savings, level) = gauge
    found: list[Saving | None] = list(map(savings.levels.get(level, {}).get, each))
    return max([saving.rank for saving in found if saving and saving.leaf is leaf], default=-math.inf)


def _overdraft(gauge: Gauge, asker: Account) -> float:
    return gauge.account.queue.overdraft.get(gauge.key, 0) - gauge.account.charged.get(gauge.key, 0)
