"""A released pod that no node takes lets go of its quota after `when_unstarted_for`.

Its gang goes with it if it would fall below its minimum. Its application's next pods then wait, twice as
long after each such try, and take the flavors that failed last. A new leader starts that afresh.
"""

from functools import partial

from gatekeeper.core.eviction.orders import RETRY_AFTER, Evictions, Order
from gatekeeper.core.eviction.victims import Victim
from gatekeeper.core.model.agenda import Agenda
from gatekeeper.core.model.lifecycle import PodState
from gatekeeper.core.model.records import Eviction, EvictionCause, Mode, Protection
from gatekeeper.core.model.timers import Timers
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.workloads.application import Application, BackOff
from gatekeeper.core.workloads.member import Member

FIRST_PAUSE, LONGEST_PAUSE = 60.0, 3600.0


class Unstarted:
    def __init__(self, roster: Roster, evictions: Evictions) -> None:
        self._roster, self._evictions = roster, evictions
        self.timers: Timers[Member | BackOff] = Timers()
        self.agenda = Agenda(self.timers, self._expire)
        self._reported: set[Member] = set()

    def note(self, member: Member, application: Application | None) -> None:
        """A released member has come or changed, or with `None` has gone."""
        self.timers.set(member, _deadline(member, application) if application else None)
        if application is None:
            self._reported.discard(member)
        elif (backoff := application.backoff) and member.pod.bound and (member.pod.admitted_at or 0) >= backoff.began:
            backoff.pause = 0

    def _expire(self, due: Member | BackOff, now: float) -> None:
        if isinstance(due, Member):
            self._evict(due, self._roster.homes[due.pod.uid], now)
        elif now < due.forgotten_at:
            self.timers.set(due, due.forgotten_at)
        else:
            self._roster.back_off(due.key, None, now)

    def _evict(self, member: Member, application: Application, now: float) -> None:
        queue, deadline = application.account.queue, _deadline(member, application)
        observed = queue.mode is Mode.OBSERVE
        if deadline is None or (member in self._reported if observed else not self._evictions.permitted):
            return
        whole = not self._evictions.leaving.is_extra(member, application)
        members = [it for it in application.charged if it.pod.protection is not Protection.NEVER] if whole else [member]
        # This looks again, in case it is spared or a write for its gang is under way.
        self.timers.set(member, deadline if now < deadline else None if observed else now + RETRY_AFTER)
        if now < deadline or not all(it.state is PodState.RELEASED or it.pod.deleted_at for it in members):
            return
        members = [it for it in members if it.state is PodState.RELEASED]
        subject = f"Pod {member.pod.name} of its gang" if whole else "It"
        message = f"{subject} had no node {queue.eviction.when_unstarted_for:g} s after its release."
        pods = [it.pod for it in members if it.pod.deleted_at is None]
        eviction = Eviction(queue.name, pods, EvictionCause.UNSTARTED, message, observed=observed)
        if observed:
            self._reported.update(members)
            self._evictions.outbox.append([eviction])
        else:
            order = Order(Victim(application, members, whole), eviction, partial(self._stands, member))
            order.on_effect = partial(self._back_off, member, application) if application.key else None
            self._evictions.begin([order], now)

    def _stands(self, member: Member, order: Order, now: float) -> bool:
        application, leaving = order.victim.application, self._evictions.leaving
        deadline = _deadline(member, application) if member in leaving.members else None
        stands = deadline is not None and deadline <= now and application.account.queue.mode is not Mode.OBSERVE
        if stands and not order.victim.whole:
            leaving.remove(member)
            stands = leaving.is_extra(member, application)
            leaving.add(member, application)
        return stands and self._evictions.permitted

    def _back_off(self, member: Member, application: Application, now: float) -> None:
        """Pods that were released together count as one try."""
        backoff = application.backoff or BackOff(application.key)
        backoff.failed = (*(name for name in backoff.failed if name not in member.flavors), *member.flavors)
        if (member.pod.admitted_at or 0) >= backoff.began:
            backoff.pause = min(2 * backoff.pause, LONGEST_PAUSE) or FIRST_PAUSE
            backoff.began, backoff.until = now, now + backoff.pause
        wait = application.account.queue.eviction.when_unstarted_for or 0
        backoff.forgotten_at = backoff.until + wait + LONGEST_PAUSE
        self.timers.set(backoff, backoff.forgotten_at)
        self._roster.back_off(application.key, backoff, now)


def _deadline(member: Member, application: Application) -> float | None:
    pod, wait = member.pod, application.account.queue.eviction.when_unstarted_for
    if not wait or pod.bound or pod.admitted_at is None or pod.deleted_at is not None:
        return None
    return pod.admitted_at + wait if application.account.queue.is_known else None
