"""`whenRunningFor`: a unit that has run that long is stopped if others wait for its quota, and goes to the back.

Its owner is warned first. No more units are stopped than the requests at the head of the lines need.
"""

import heapq
from collections.abc import Iterator
from functools import partial

from gatekeeper.core.backlog.backlog import Backlog
from gatekeeper.core.eviction.deadlines import Sentence
from gatekeeper.core.eviction.victims import Unit, Victims
from gatekeeper.core.model import calendar
from gatekeeper.core.model.records import BackOff, EvictionCause, Pod, Reason
from gatekeeper.core.model.resources import APPLICATIONS
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.rules import admission, fit
from gatekeeper.core.rules.fit import Shortage
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Application, Request
from gatekeeper.core.workloads.member import Member

#: A unit is warned this long before its limit, or a fifth of the limit if that is less.
WARNING = 600.0
#: A new leader takes it that the units which are due in its first moments were warned by the last leader.
_FIRST_MOMENTS = 30.0
_REMEMBERED_FOR = 30 * 24 * 3600.0
_FIRST_REQUESTS = 20
_FOR_QUOTA = (Reason.QUOTA_EXCEEDED, Reason.USER_LIMIT, Reason.MAX_APPLICATIONS)


def began(pod: Pod) -> float:
    return pod.started_at or pod.admitted_at or pod.created


def lead(limit: float) -> float:
    return min(WARNING, limit / 5)


class RunLimit:
    cause = EvictionCause.RUN_LIMIT

    def __init__(self, roster: Roster, backlog: Backlog, victims: Victims) -> None:
        self._roster, self._backlog, self._victims = roster, backlog, victims
        #: When this engine began to lead.
        self.leads_since: float | None = None
        #: What the first requests of each line lack, by level, and when that was worked out.
        self._lacking: tuple[object, dict[Account, list[tuple[Request, Shortage]]]] = None, {}

    def due_at(self, member: Member, application: Application) -> float | None:
        limit = application.account.queue.eviction.when_running_for
        if not (limit and member.pod.started):
            return None
        ends = began(member.pod) + limit
        return max(ends, member.warned_at + lead(limit)) if member.warned_at else ends - lead(limit)

    def sentence(self, member: Member, application: Application, now: float) -> Sentence | None:
        victims, queue = self._victims, application.account.queue
        if (unit := victims.alone(member, application, victims.leaving) or victims.whole(member, application)) is None:
            return None
        limit, ran = queue.eviction.when_running_for or 0, now - began(member.pod)
        if not member.warned_at:
            is_news = now >= (self.leads_since or now) + _FIRST_MOMENTS or ran < limit - lead(limit) + 1
            for each in unit.members:
                each.warned_at = now if is_news else began(member.pod)
            when = calendar.in_words(self.due_at(member, application) or now, queue.time_zone)
            words = f"Its queue's whenRunningFor is {_in_hours(limit)}. From {when} it is stopped if others wait."
            return Sentence(unit, words, warns=True) if is_news else None
        if not self._is_wanted(unit, now):
            return None
        words = f"It had run for {_in_hours(ran)}, and others wait. Its queue's whenRunningFor is {_in_hours(limit)}."
        return Sentence(unit, words, on_effect=partial(self._requeue, member, application))

    def _requeue(self, member: Member, application: Application, now: float) -> None:
        if application.key:
            backoff = BackOff(0, now, now + _REMEMBERED_FOR, requeues=True)
            self._roster.back_off(application, member.pod.revision, backoff, now)

    def _is_wanted(self, unit: Unit, now: float) -> bool:
        """Whether a request that would go before the unit's replacement lacks what the unit holds."""
        home, priority = unit.application, max(it.pod.priority_in_line for it in unit.members)
        principals = {None, *(it for member in unit.members for it in member.principals or home.principals)}
        for level in home.account.path:
            wanted: dict[object, int] = {}
            # A request may have left the line since its shortages were worked out.
            for request, it in (each for each in self._lacks(now).get(level, ()) if each[0].in_line):
                is_behind = request.application.account is home.account and request.pod.priority_in_line < priority
                holds = it.principal in principals and (it.key in unit.size or it.key == APPLICATIONS)
                if holds and not (is_behind or request.application is home):
                    key = it.principal, it.key
                    wanted[key] = wanted.get(key, 0) + it.wanted * (1 if request.gang else len(request.members))
                    if wanted[key] > it.left + self._victims.leaving.frees(level, it.key):
                        return True
        return False

    def _lacks(self, now: float) -> dict[Account, list[tuple[Request, Shortage]]]:
        if self._lacking[0] != int(now):
            found: dict[Account, list[tuple[Request, Shortage]]] = {}
            for request, shortage in self._shortages():
                found.setdefault(shortage.level, []).append((request, shortage))
            self._lacking = int(now), found
        return self._lacking[1]

    def _shortages(self) -> Iterator[tuple[Request, Shortage]]:
        context = self._backlog.context._replace(savings=None)
        for requests in self._backlog.requests.values():
            for request in heapq.nsmallest(
                _FIRST_REQUESTS, (it for it in requests if it.in_line), key=lambda it: it.rank
            ):
                if (refusal := admission.check(request, context)) and refusal.reason in _FOR_QUOTA and refusal.key:
                    needs = fit.overall(request), *(need for part in charges.parts(request) for need in part.needs())
                    found = (it for need in needs for it in fit.shortages(request, need, context))
                    yield from ((request, it) for it in found if not it.exceeds_max())


def _in_hours(seconds: float) -> str:
    return f"{seconds / 3600:.3g} h" if seconds >= 3600 else f"{seconds:.0f} s"
