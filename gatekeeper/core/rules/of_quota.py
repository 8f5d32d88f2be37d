"""The rule that a request must fit. `fit` finds the shortages, and this module picks the one that is the reason."""

from functools import reduce

from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import Principal, Reason
from gatekeeper.core.model.resources import APPLICATIONS, Resources, resource_of
from gatekeeper.core.quota.tree import Queue
from gatekeeper.core.rules import explain, fit, thresholds
from gatekeeper.core.rules.fit import Shortage
from gatekeeper.core.rules.refusal import Refusal, Thresholds, lower
from gatekeeper.core.rules.rule import Context, Rule
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Request
from gatekeeper.core.workloads.charges import Need, Part

#: Of several shortages, the earliest in this order is the reason, since waiting would cure that shortage last.
_PRECEDENCE = (Reason.EXCEEDS_MAX, Reason.MAX_APPLICATIONS, Reason.USER_LIMIT, Reason.QUOTA_EXCEEDED, Reason.SAVING_UP)


def _check(request: Request, context: Context) -> Refusal | None:
    found = [check_need(request, fit.overall(request), context)]
    found += (_check_part(request, part, context) for part in charges.parts(request))
    refusal = min(filter(None, found), key=lambda it: _precedence(it.reason, it.principal), default=None)
    if refusal and request.reclaim and (refusal.frees_by_eviction or refusal.reason is Reason.SAVING_UP):
        return refusal._replace(reason=Reason.RECLAIMING, words=explain.reclaiming, detail=None)
    return refusal


def _check_part(request: Request, part: Part, context: Context) -> Refusal | None:
    """If no flavor of a part has room, the mildest flavor's refusal. It ends when any flavor's refusal does."""
    refusals, until = [], Thresholds()
    for need in part.needs():
        if (refusal := check_need(request, need, context)) is None:
            return None
        refusals.append(refusal)
        lower(until, refusal.until or {})
    return (
        max(refusals, key=lambda it: _precedence(it.reason, it.principal))._replace(until=until) if refusals else None
    )


def check_need(request: Request, need: Need, context: Context) -> Refusal | None:
    found = list(fit.shortages(request, need, context))
    return _refusal(request, reduce(_worse, found), context) if found else None


def check_size(request: Request, size: Resources, context: Context) -> Refusal | None:
    """Refuse a size that could not fit even if nothing else ran."""
    for level in request.application.account.path:
        for key, most in fit.limits(level, None, context.as_if_enforced).items():
            shortage = Shortage(level, None, key, size.get(key, 0), most - level.charged.get(key, 0), 0, most, None)
            if shortage.exceeds_max():
                return _refusal(request, shortage, context)
    return None


def lacks_only_room(request: Request) -> bool:
    """Whether `FITS`, with no savings, can refuse a request only as QuotaExceeded. In doubt the answer is no."""
    if request.reclaim or APPLICATIONS in request.application.account.queue.capacity:
        return False
    return exceeds_no_max(request) and all(_has_room_for(request, it) for it in request.principals)


def exceeds_no_max(request: Request) -> bool:
    """Whether a request would fit its queues if nothing else ran. In doubt the answer is no."""
    most = request.application.account.queue.capacity

    def could_fit(amounts: Resources) -> bool:
        return all(wanted <= most.get(key, wanted) for key, wanted in amounts.items())

    if request.claims or not could_fit(request.need()):
        return False
    return all(any(could_fit(need.amounts) for need in part.needs()) for part in charges.parts(request))


def _has_room_for(request: Request, principal: Principal) -> bool:
    """Whether a principal's limits have room for the most that a request can need."""
    for level in request.application.account.path:
        for key, most in fit.limits(level, principal).items():
            wanted = ONE if key == APPLICATIONS else charges.at_most(request).get(resource_of(key), 0)
            if wanted and wanted > most - level.charged_to(principal).get(key, 0):
                return False
    return True


def _refusal(request: Request, it: Shortage, context: Context) -> Refusal:
    reason, until = it.reason(), thresholds.until(request, it, context)
    numbers, saving = (it.wanted, max(it.left, 0), it.most), it.saving if reason is Reason.SAVING_UP else None
    return Refusal(reason, explain.shortage, it.level.queue, it.key, *numbers, it.principal, until, detail=saving)


def _precedence(reason: Reason, principal: Principal | None) -> tuple[int, bool]:
    return _PRECEDENCE.index(reason), not fit.is_drivers(principal)


def _worse(first: Shortage, later: Shortage) -> Shortage:
    """The graver shortage. Ties go to the level nearest the leaf or, if neither can ever fit, to the lowest max."""
    if first.exceeds_max() and later.exceeds_max():
        return later if later.key == first.key and later.most < first.most else first
    return min(first, later, key=lambda it: _precedence(it.reason(), it.principal))


def _settings(queue: Queue) -> object:
    """The settings that `FITS` reads. Thresholds follow amounts, but `capacity` decides a saver's flavors too."""
    own = queue.spec and (queue.spec.user_limits, queue.spec.group_limits, queue.spec.guaranteed.keys())
    limits = queue.capacity if queue.offer else queue.capacity.keys()
    return own, limits, queue.mode, queue.backfill_for, queue.surge, queue.overdraft.keys(), queue.unlent


_FIELDS = "priority", "claims", "user", "group", "driver", "deployment", "revision", "may_overdraw", "may_outrank"
FITS = Rule(_check, _settings, _FIELDS)
