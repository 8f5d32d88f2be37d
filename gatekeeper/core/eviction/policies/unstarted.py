"""`whenUnstartedFor`: a released pod that has no node, or has started no container, lets go of its quota.

Its gang goes with it if the gang would fall below its minimum. The next pods of that revision then wait, twice as long
after each such try, and take the flavors that failed last.
"""

from gatekeeper.core.eviction.victims import Unit
from gatekeeper.core.model.records import BackOff, EvictionCause
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.member import Member

CAUSE = EvictionCause.UNSTARTED
FIRST_PAUSE, LONGEST_PAUSE = 60.0, 3600.0


def due_at(member: Member, application: Application) -> float | None:
    pod, wait = member.pod, application.account.queue.eviction.when_unstarted_for
    return pod.admitted_at + wait if wait and pod.admitted_at is not None and not pod.started else None


def may_take(member: Member, unit: Unit, is_extra: bool) -> bool:
    """A Job whose other pods run is not stopped for one pod that it can do without."""
    return not (is_extra and any(it.pod.started for it in unit.members))


def words(member: Member, unit: Unit) -> str:
    subject = f"Pod {member.pod.name}" if len(unit.members) > 1 else "It"
    state = "started no container" if member.pod.bound else "no node"
    return f"{subject} had {state} {unit.application.account.queue.eviction.when_unstarted_for:g} s after its release."


def took_effect(member: Member, unit: Unit, roster: Roster, now: float) -> None:
    """Start a back-off. Pods that were released together count as one try."""
    pod, application = member.pod, unit.application
    before = roster.back_offs.of(application, pod.revision, now) or BackOff()
    flavors = dict.fromkeys(name for it in unit.members if not it.pod.started for name in it.flavors)
    backoff = before._replace(failed=(*(name for name in before.failed if name not in flavors), *flavors))
    if (pod.admitted_at or 0) >= int(before.began):
        pause = min(2 * before.pause, LONGEST_PAUSE) or FIRST_PAUSE
        wait = application.account.queue.eviction.when_unstarted_for or 0
        backoff = backoff._replace(pause=pause, began=now, forgotten_at=now + pause + wait + LONGEST_PAUSE)
    roster.back_off(application, pod.revision, backoff, now)


def note(member: Member, application: Application, roster: Roster, now: float) -> None:
    """End the doubling once a pod that was released after the back-off has started, and all of its gang has."""
    backoff, pod = roster.back_offs.of(application, member.pod.revision, now), member.pod
    if backoff and backoff.pause and pod.started and (pod.admitted_at or 0) >= backoff.began:
        gang = application.gang
        if gang is None or (gang.at_minimum and all(it.pod.started for it in reversed(application.charged))):
            roster.back_off(application, pod.revision, backoff._replace(pause=0), now)
