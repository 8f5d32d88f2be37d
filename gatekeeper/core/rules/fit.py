"""When a request fits: at every level of its path, and within its user's and group's limits there, the request needs no
more of any limited resource than is free, less what is being saved up for another request.

Only resources that the request needs count, so a queue over its GPU max still admits a CPU-only pod. An application's
first release also needs a slot among `maxApplications`. A level that only observes does not bind.

Drivers, heads and launchers with no released worker may hold half of each limit, or the first of them any amount.
Otherwise they could fill a queue, and all wait for a worker for ever.

A request must fit over all flavors, and in one of its candidates: the first with room or, under `Any`, every one.

A request's own kept place, its rollout's surge and its queue's unlent quota count as free (`credit`). So does its
reservation while pods are evicted for it and, once its victims have gone, the reservations of other requests that still
await their victims.

In a resource for which the leaf has an overdraft, a pod that `may_overdraw` needs nothing to be free above the leaf
while the leaf stays within the overdraft. Every max and every principal's limit must still cover the pod.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import DRIVERS, Mode, Principal, Reason
from gatekeeper.core.model.resources import APPLICATIONS, NOTHING, Key, Resources, least, summed
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.rules.rule import Context
from gatekeeper.core.rules.saving import Saving
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Request
from gatekeeper.core.workloads.charges import Choice, Joint, Need, Part


@dataclass(slots=True)
class Shortage:
    level: Account
    principal: Principal | None
    key: Key
    wanted: int
    #: What is free, with the request's credit.
    left: int
    credit: int
    most: int
    saving: Saving | None

    def exceeds_max(self) -> bool:
        return self.wanted > self.most and self.key != APPLICATIONS and not is_drivers(self.principal)

    def reason(self) -> Reason:
        if self.exceeds_max():
            return Reason.EXCEEDS_MAX
        if self.principal:
            return Reason.QUOTA_EXCEEDED if is_drivers(self.principal) else Reason.USER_LIMIT
        if self.key == APPLICATIONS:
            return Reason.MAX_APPLICATIONS
        return Reason.QUOTA_EXCEEDED if self.wanted > self.left else Reason.SAVING_UP

    def lack(self) -> int:
        return self.wanted - self.left + (self.saving.amount if self.saving else 0)

    def depth(self) -> float:
        """What is lacking, as a part of the limit."""
        return self.lack() / (self.most or 1)


def overall(request: Request) -> Need:
    """A request's need over all flavors, with a slot among `maxApplications` if its application has none yet."""
    need = charges.overall(request)
    return need if request.application.has_slot else Need({**need.amounts, APPLICATIONS: ONE}, *need[1:])


def shortages(request: Request, need: Need, context: Context) -> Iterator[Shortage]:
    for level in request.application.account.path:
        yield from shortages_at(request, need, level, context)


def shortages_at(request: Request, need: Need, level: Account, context: Context) -> list[Shortage]:
    application, queue, found = request.application, level.queue, list[Shortage]()
    if queue.mode is Mode.OBSERVE and not context.as_if_enforced:
        return found
    savings, reclaim, has_credit = (
        context.savings,
        request.reclaim,
        application.place or queue.surge or level.unlent_below,
    )
    saves = savings if savings and level in savings.levels else None
    own_limits = queue.max if need.each else queue.max_by_flavor.get(need.flavor)
    for principal in (None, *request.principals):
        if not (maxima := limits(level, principal, True) if principal else own_limits):
            continue
        # What is kept for an application is charged to its principals, who may not be this request's.
        pays = principal is None or principal in application.principals
        charged, amounts = level.charged_to(principal), need.at(level, principal) if need.claims else need.amounts
        credits = credit(request, level, principal) if has_credit and pays else NOTHING
        for key, most in maxima.items():
            if wanted := amounts.get(key):
                own = credits.get(key, 0)
                # Only what is free can be saved up.
                may_be_held = saves and not principal and wanted > own
                if reclaim and is_paid(request, key) and not principal:
                    own, may_be_held = own + application.account.yielding_at(level, key), False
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
    """What is free for this request, and not for all: its kept place, its rollout's surge and its unlent quota."""
    place, rollout = request.application.place, request.application.rollout
    kept = place.amounts if place else NOTHING
    if kept and request.members[0].adds_to_place:
        kept = least(kept, {APPLICATIONS: ONE})
    if level.unlent_below and not principal:
        kept = summed((kept, request.application.account.idle_below(level)))
    if rollout and level.queue.surge and not (principal or request.application.surges_from):
        surge = least(rollout.replaced_by(request.members[0]), level.queue.surge)
        return summed((kept, {key: n for key, n in surge.items() if not awaits_evictions(request, level, key)}))
    return kept


def awaits_evictions(request: Request, level: Account, key: Key) -> bool:
    """Whether a request may not surge yet, since it would take the room that victims are making for others."""
    return key in level.for_evictions and not request.reclaim


def is_paid(request: Request, key: Key) -> bool:
    """Whether pods were evicted to free this resource for the request, and have all gone."""
    return request.reclaim is not None and key in request.reclaim.amounts and not request.reclaim.victims


def limits(level: Account, principal: Principal | None, as_if_enforced: bool = False) -> Resources:
    queue = level.queue
    if principal is None:
        return queue.max if as_if_enforced else queue.limit
    maxima = queue.max_for(principal) if as_if_enforced or queue.mode is not Mode.OBSERVE else NOTHING
    if is_drivers(principal):
        return {key: most for key, most in maxima.items() if key in level.charged_to(principal)}
    return maxima


def free(account: Account, key: Key, principal: Principal | None = None) -> float:
    """The least that any level of an account's path has left of a key. It may be negative, or infinite."""
    least_left, own = math.inf, 0
    for level in account.path:
        left = limits(level, principal).get(key, math.inf) - level.charged_to(principal).get(key, 0)
        least_left, own = min(least_left, left + own), own + (0 if principal else level.idle.get(key, 0))
    return least_left


def may_overdraw(request: Request, shortage: Shortage) -> bool:
    """Whether the leaf's overdraft, while it lasts, makes up for a shortage."""
    leaf = request.application.account
    is_above = shortage.level is not leaf and not (shortage.principal or shortage.exceeds_max())
    return is_above and shortage.key in leaf.queue.overdraft and request.pod.may_overdraw


def _overdraws(request: Request, shortage: Shortage) -> bool:
    leaf, key = request.application.account, shortage.key
    return may_overdraw(request, shortage) and shortage.wanted <= leaf.queue.overdraft[key] - leaf.charged.get(key, 0)


def is_drivers(principal: Principal | None) -> bool:
    return principal is not None and principal.kind == DRIVERS.kind


def choose(request: Request, context: Context) -> Choice:
    """The flavors of a request that fits. Under `Observe`, the flavors that it would have had, if there are any."""
    queue, choice = request.application.account.queue, Choice()
    for part in charges.parts(request):
        assert queue.offer is not None
        several = queue.any_flavor and request.application.gang is None
        flavors = with_room(request, part, context._replace(as_if_enforced=True), several) if queue.observed else ()
        flavors = flavors or with_room(request, part, context, several)
        if len(flavors) > 1 and not queue.offer.can_hold_to_any(part.candidates, flavors):
            flavors = flavors[:1]
        if isinstance(part, Joint):
            choice += ((it, it.flavors) for name in flavors for it in part.split(name))
        elif flavors:
            choice.append((part, flavors))
    return choice


def with_room(request: Request, part: Part, context: Context, several: bool) -> tuple[str, ...]:
    """A part's first flavor that has room or, with `several`, every one."""
    found = (need.flavor for need in part.needs() if not any(shortages(request, need, context)))
    return tuple(itertools.islice(found, None if several else 1))
