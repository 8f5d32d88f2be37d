"""When a request fits: at every level of its path, and within its user's and group's limits there,
it needs no more of any limited resource than is free, less what is being saved up for another.

Only what it needs more than 0 of counts, so a queue over its GPU max still admits a CPU-only pod.
An application's first release also needs a place among `maxApplications`. A level that only
observes does not bind.

Drivers, heads and launchers with no released worker may hold half of each limit, or the first of them any amount.
Otherwise they could fill a queue, and all wait for a worker for ever.

It must fit over all flavors, and also in one of its candidates. It takes the first of those that has
room, or under `Any` every one.

What is kept for the request itself, and its rollout's surge, count as free (`credit`). So does what is reserved
for it while pods are evicted, and once its victims have gone, what is reserved for others who still await theirs.

In a resource for which its leaf has an overdraft, a pod that `may_overdraw` needs nothing to be free
above the leaf while it stays within that. Every max and every principal's limit must still cover it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import DRIVERS, Mode, Principal, Reason
from gatekeeper.core.model.resources import APPLICATIONS, NOTHING, Key, Resources, flavor_of, keys, summed
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.rules.refusal import Gauge, Refusal, Thresholds, lower
from gatekeeper.core.rules.saving import Saving, Savings
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Request
from gatekeeper.core.workloads.charges import Choice, Need, Part

#: Of several shortages the first in this order is the reason, since it is the last that waiting would cure.
_PRECEDENCE = (Reason.EXCEEDS_MAX, Reason.MAX_APPLICATIONS, Reason.USER_LIMIT, Reason.QUOTA_EXCEEDED, Reason.SAVING_UP)


@dataclass(slots=True)
class Shortage:
    level: Account
    principal: Principal | None
    key: Key
    wanted: int
    #: With its credit.
    left: int
    credit: int
    most: int
    saving: Saving | None

    def exceeds_max(self) -> bool:
        return self.wanted > self.most and self.key != APPLICATIONS and not _is_drivers(self.principal)

    def reason(self) -> Reason:
        if self.exceeds_max():
            return Reason.EXCEEDS_MAX
        if self.principal:
            return Reason.QUOTA_EXCEEDED if _is_drivers(self.principal) else Reason.USER_LIMIT
        if self.key == APPLICATIONS:
            return Reason.MAX_APPLICATIONS
        return Reason.QUOTA_EXCEEDED if self.wanted > self.left else Reason.SAVING_UP

    def lack(self) -> int:
        return self.wanted - self.left + (self.saving.amount if self.saving else 0)

    def depth(self) -> float:
        """What is lacking, as a part of the limit."""
        return self.lack() / (self.most or 1)


def check(request: Request, savings: Savings | None, as_if_enforced: bool) -> Refusal | None:
    """With `as_if_enforced`, the limits of levels that only observe bind too."""
    found = [check_need(request, overall(request), savings, as_if_enforced)]
    for part in charges.parts(request):
        found.append(_check_part(request, part, savings, as_if_enforced))
    refusal = min(filter(None, found), key=_precedence, default=None)
    if refusal and request.reclaim and (refusal.lacks_room or refusal.reason is Reason.SAVING_UP):
        return refusal._replace(reason=Reason.RECLAIMING, detail=None)
    return refusal


def _check_part(request: Request, part: Part, savings: Savings | None, as_if_enforced: bool) -> Refusal | None:
    """The refusal of the flavor that is nearest to having room. It ends when that of any flavor does."""
    refusals, until = [], Thresholds()
    for need in part.needs():
        if (refusal := check_need(request, need, savings, as_if_enforced)) is None:
            return None
        refusals.append(refusal)
        lower(until, refusal.until or {})
    return max(refusals, key=_precedence)._replace(until=until) if refusals else None


def check_need(request: Request, need: Need, savings: Savings | None, as_if_enforced: bool = False) -> Refusal | None:
    if not (found := list(shortages(request, need, savings, as_if_enforced))):
        return None
    return _refusal(request, reduce(_worse, found), savings)


def _refusal(request: Request, it: Shortage, savings: Savings | None) -> Refusal:
    reason, free, until = it.reason(), max(it.left, 0), _until(request, it, savings)
    detail = it.saving if reason is Reason.SAVING_UP else None
    return Refusal(reason, it.level.queue, it.key, it.wanted, free, it.most, it.principal, until, detail)


def waits_for(request: Request, savings: Savings | None) -> Thresholds | None:
    """For a search, which needs no reason."""
    if until := _waits_for(request, overall(request), savings):
        return until
    for part in charges.parts(request):
        if until := _waits_for_any(request, part, savings):
            return until
        until = {}
        for need in part.needs():
            if (thresholds := _waits_for(request, need, savings)) is None:
                break
            until.update(thresholds)
        else:
            return until
    return None


def _waits_for_any(request: Request, part: Part, savings: Savings | None) -> Thresholds | None:
    """Where pods wait, one level mostly lacks one resource in every flavor. One gauge then stands for them all."""
    leaf, size = request.application.account, part.lone_size
    if not (size and part.flavors) or request.application.serving or request.reclaim or leaf.queue.overdraft:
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


def _waits_for(request: Request, need: Need, savings: Savings | None) -> Thresholds | None:
    """Any shortage will do, and the deepest is likely to last longest."""
    for level in request.application.account.path:
        if found := _shortages(request, need, level, savings, as_if_enforced=False):
            return _until(request, max(found, key=Shortage.depth), savings)
    return None


def lacks_only_room(request: Request) -> bool:
    """Whether `check`, with no savings, can give no reason but QuotaExceeded. In doubt it says no."""
    application = request.application
    most = application.account.queue.capacity
    if request.principals or request.reclaim or request.claims or APPLICATIONS in most:
        return False

    def could_fit(amounts: Resources) -> bool:
        return all(wanted <= most.get(key, wanted) for key, wanted in amounts.items())

    parts = charges.parts(request)
    return could_fit(request.need()) and all(any(could_fit(need.amounts) for need in part.needs()) for part in parts)


def choose(request: Request, savings: Savings | None) -> Choice:
    """The flavors of a request that fits. Under `Observe`, those that it would have had, if there are any."""
    queue, choice = request.application.account.queue, Choice()
    for part in charges.parts(request):
        assert queue.offer is not None
        several = queue.any_flavor and request.application.gang is None
        flavors = with_room(request, part, savings, True, several) if queue.observed else ()
        flavors = flavors or with_room(request, part, savings, False, several)
        if len(flavors) > 1 and not queue.offer.can_hold_to_any(part.candidates, flavors):
            flavors = flavors[:1]
        if flavors:
            choice.append((part, flavors))
    return choice


def with_room(
    request: Request, part: Part, savings: Savings | None, as_if_enforced: bool, several: bool
) -> tuple[str, ...]:
    found = []
    for need in part.needs():
        if not any(shortages(request, need, savings, as_if_enforced)):
            found.append(need.flavor)
            if not several:
                break
    return tuple(found)


def check_size(request: Request, size: Resources, as_if_enforced: bool) -> Refusal | None:
    """Whether that much could fit if nothing else ran."""
    for level in request.application.account.path:
        for key, most in limits(level, None, as_if_enforced).items():
            shortage = Shortage(level, None, key, size.get(key, 0), most - level.charged.get(key, 0), 0, most, None)
            if shortage.exceeds_max():
                return _refusal(request, shortage, None)
    return None


def overall(request: Request) -> Need:
    need = charges.overall(request)
    return need if request.application.charged else Need({**need.amounts, APPLICATIONS: ONE}, *need[1:])


def shortages(request: Request, need: Need, savings: Savings | None, as_if_enforced: bool) -> Iterator[Shortage]:
    for level in request.application.account.path:
        yield from _shortages(request, need, level, savings, as_if_enforced)


def _shortages(
    request: Request, need: Need, level: Account, savings: Savings | None, as_if_enforced: bool
) -> list[Shortage]:
    application, queue, found = request.application, level.queue, list[Shortage]()
    if queue.mode is Mode.OBSERVE and not as_if_enforced:
        return found
    saves, reclaim = savings if savings and level in savings.levels else None, request.reclaim
    for principal in (None, *request.principals):
        if not (maxima := limits(level, principal, True) if principal else queue.max_by_flavor.get(need.flavor)):
            continue
        # What is kept for an application is charged to its principals, who may not be this request's.
        pays = principal is None or principal in application.principals
        charged, amounts = level.charged_to(principal), need.at(level, principal) if need.claims else need.amounts
        credits = credit(request, level, principal) if application.serving and pays else NOTHING
        for key, most in maxima.items():
            if wanted := amounts.get(key):
                own = credits.get(key, 0)
                # Only what is free can be saved up.
                may_be_held = saves and not principal and wanted > own
                if reclaim and _is_paid(request, key) and not principal:
                    own, may_be_held = own + level.claimed[key], False
                elif reclaim and pays:
                    own += reclaim.amounts.get(key, 0)
                left = most - charged.get(key, 0) + own
                saving = saves.holding_back(request, level, key) if saves and may_be_held else None
                if wanted > (left - saving.amount if saving else left):
                    found.append(Shortage(level, principal, key, wanted, left, own, most, saving))
    if application.account.queue.overdraft:
        return [shortage for shortage in found if not _overdraws(request, shortage)]
    return found


def credit(request: Request, level: Account, principal: Principal | None) -> Resources:
    if (serving := request.application.serving) is None:
        return NOTHING
    kept = serving.kept.amounts if serving.kept else NOTHING
    if level.queue.surge and not principal:
        return summed((kept, serving.surge(request.members[0], level.queue.surge)))
    return kept


def _is_paid(request: Request, key: Key) -> bool:
    return request.reclaim is not None and key in request.reclaim.amounts and not request.reclaim.victims


def _overdraws(request: Request, shortage: Shortage) -> bool:
    gauge = _overdraft_for(request, shortage)
    return gauge is not None and shortage.wanted <= _overdraft(gauge, gauge.account)


def _overdraft_for(request: Request, shortage: Shortage) -> Gauge | None:
    leaf = request.application.account
    if shortage.key not in leaf.queue.overdraft or not request.pod.may_overdraw or shortage.level is leaf:
        return None
    return None if shortage.principal or shortage.exceeds_max() else Gauge(_overdraft, leaf, shortage.key)


def _is_drivers(principal: Principal | None) -> bool:
    return principal is not None and principal.kind == DRIVERS.kind


def _precedence(refusal: Refusal) -> tuple[int, bool]:
    return _PRECEDENCE.index(refusal.reason), not _is_drivers(refusal.principal)


def _worse(first: Shortage, later: Shortage) -> Shortage:
    """Ties go to the level nearest the leaf; for what can never fit, to the lowest max."""
    if first.exceeds_max() and later.exceeds_max():
        return later if later.key == first.key and later.most < first.most else first
    return min(first, later, key=lambda each: _precedence(Refusal(each.reason(), principal=each.principal)))


def limits(level: Account, principal: Principal | None, as_if_enforced: bool = False) -> Resources:
    queue = level.queue
    if principal is None:
        return queue.max if as_if_enforced else queue.limit
    maxima = queue.max_for(principal) if as_if_enforced or queue.mode is not Mode.OBSERVE else NOTHING
    if _is_drivers(principal):
        return {key: most for key, most in maxima.items() if key in level.charged_to(principal)}
    return maxima


def free(account: Account, key: Key, principal: Principal | None = None) -> float:
    """The least that any level of the path has left. It may be negative, or infinite."""
    return min(_room(Gauge(_room, level, key, principal), level) for level in account.path)


# What a shortage waits for.


def _until(request: Request, shortage: Shortage, savings: Savings | None) -> Thresholds:
    level, principal, key = shortage.level, shortage.principal, shortage.key
    if shortage.exceeds_max():
        return {Gauge(_max, level, key, principal): shortage.wanted}
    until: Thresholds = {}
    wanted = shortage.wanted - shortage.credit
    if _is_paid(request, key) and not principal:
        return {Gauge(_room_but_for_claims, level, key): wanted + level.claimed.get(key, 0)}
    # In a line of equal requests each saves in its turn, and thresholds that leave the saver out last longer.
    # Not so in flavors, where they would have to be learnt anew for each one that comes free.
    if shortage.saving is None or (shortage.saving.amount == shortage.wanted > shortage.left and not flavor_of(key)):
        until[Gauge(_room, level, key, principal)] = wanted
    else:
        until[Gauge(_room_beside_saving, level, key, None, ((key,), savings, request.pod.priority))] = wanted
        until[Gauge(_savers_rank, request.application.account, key, None, ((key,), savings, level))] = request.rank
    if overdraft := _overdraft_for(request, shortage):
        until[overdraft] = wanted
    return until


def _max(gauge: Gauge, asker: Account) -> float:
    return limits(gauge.account, gauge.principal).get(gauge.key, math.inf)


def _room(gauge: Gauge, asker: Account) -> float:
    _, level, key, principal, _ = gauge
    if principal:
        return _max(gauge, asker) - level.charged_to(principal).get(key, 0)
    return level.queue.limit.get(key, math.inf) - level.charged.get(key, 0)


def _room_but_for_claims(gauge: Gauge, asker: Account) -> float:
    return _room(gauge, asker) + gauge.account.claimed.get(gauge.key, 0)


# These three read the best of several keys.


def _most_room(gauge: Gauge, asker: Account) -> float:
    limit, charged = gauge.account.queue.limit, gauge.account.charged
    return max([limit.get(key, math.inf) - charged.get(key, 0) for key in gauge.detail])


def _room_beside_saving(gauge: Gauge, asker: Account) -> float:
    """It counts as reached once the asker is not held back, or the levels above would go on taking it as held."""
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
    """In its own leaf, a saver holds back only those behind it."""
    _, leaf, _, _, (each, savings, level) = gauge
    found: list[Saving | None] = list(map(savings.levels.get(level, {}).get, each))
    return max([saving.rank for saving in found if saving and saving.leaf is leaf], default=-math.inf)


def _overdraft(gauge: Gauge, asker: Account) -> float:
    return gauge.account.queue.overdraft.get(gauge.key, 0) - gauge.account.charged.get(gauge.key, 0)
