"""The rules that only the calendar ends: a spent budget, and a max that is too low until a window opens."""

from gatekeeper.core.model import calendar
from gatekeeper.core.model.quantity import render
from gatekeeper.core.model.records import Reason, short_name
from gatekeeper.core.model.resources import APPLICATIONS, Key, in_words, resource_of
from gatekeeper.core.quota.tree import Queue
from gatekeeper.core.rules import fit, of_quota
from gatekeeper.core.rules.refusal import Refusal
from gatekeeper.core.rules.rule import Context, Rule
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Request


def _budget_spent(request: Request, context: Context) -> Refusal | None:
    leaf = request.application.account
    if not (levels := [it for it in leaf.queue.budgeted if it.spent and context.binds(it)]) or _replaces(request):
        return None
    # A part is left with a flavor whose budget is spent only if it has no other.
    needs = fit.overall(request), *(part.need(part.flavors[0]) for part in charges.parts(request) if part.flavors)
    keys = {*(key for need in needs for key in need.at(leaf)), *(() if request.gang else request.members[0].demand)}
    if not (spent := [(level, key) for level in levels for key in sorted(level.spent & keys)]):
        return None
    level, key = max(spent, key=lambda it: it[0].renews_at)
    words = (
        f"Queue {short_name(level.name)} has spent this {level.budget_period.lower()}'s budget of "
        f"{_hours(level, key)}. It renews on {calendar.in_words(level.renews_at, level.time_zone)}. "
        "Wait for that, or have the budget raised."
    )
    return Refusal(Reason.BUDGET_SPENT, words, level, retry_at=level.renews_at)


def _hours(level: Queue, key: Key) -> str:
    return f"{render(resource_of(key), level.spec.budget.get(key, 0) if level.spec else 0)} hours of {in_words(key)}"


def _replaces(request: Request) -> bool:
    """Whether a request only keeps up work that runs: a gang's minimum, a replica, or a Job that has been resumed."""
    application, role = request.application, request.role
    if role and application.gang and application.gang.is_admitted:
        return role.running < role.count or charges.is_prepaid(request)
    # Once its pods have come, a place may still hold a slot under maxApplications, which stands for no pod.
    has_place = application.place and application.place.amounts.keys() - {APPLICATIONS}
    return bool(has_place or (application.rollout and application.rollout.replaced_by(request.members[0])))


def _awaits_a_window(request: Request, context: Context) -> Refusal | None:
    """A request that exceeds a max only until a window opens is not hopeless, but must not save up meanwhile."""
    if not request.application.account.queue.windowed:
        return None
    if not context.as_if_enforced and of_quota.exceeds_no_max(request):
        return None
    it = of_quota.FITS.check(request, context)
    if not (it and it.reason is Reason.EXCEEDS_MAX and it.queue and it.queue.spec and it.key and not it.principal):
        return None
    wanted, most = it.wanted or 0, render(resource_of(it.key), it.max or 0)
    if (
        switch := next((each for each in it.queue.spec.switches if wanted <= each.max.get(it.key, wanted)), None)
    ) is None:
        return None
    words = (
        f"Queue {short_name(it.queue.name)} has too low a max of {in_words(it.key)} for now: wanted "
        f"{render(resource_of(it.key), wanted)}, max {most}. Its windows allow that much from "
        f"{calendar.in_words(switch.at, it.queue.time_zone)}. Wait for that, or request less."
    )
    return Refusal(Reason.QUOTA_EXCEEDED, words, it.queue, until=it.until, retry_at=switch.at)


WITHIN_BUDGET = Rule(_budget_spent, lambda queue: queue.mode)
NOT_BEFORE_A_WINDOW = Rule(_awaits_a_window)
