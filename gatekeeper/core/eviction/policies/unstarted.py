"""`whenUnstartedFor`: a released pod that has no node, or has started no container, lets go of its quota.

Its gang goes with it if the gang would fall below its minimum. The next pods of that revision then wait, twice as long
after each such try, and take the flavors that failed last.
"""

from functools import partial

from gatekeeper.core.eviction.deadlines import Sentence
from gatekeeper.core.eviction.victims import Victims
from gatekeeper.core.model.records import EvictionCause
from gatekeeper.core.roster import back_offs
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.member import Member


class Unstarted:
    cause = EvictionCause.UNSTARTED

    def __init__(self, roster: Roster, victims: Victims) -> None:
        self._roster, self._victims = roster, victims

    def due_at(self, member: Member, application: Application) -> float | None:
        pod, wait = member.pod, application.account.queue.eviction.when_unstarted_for
        return pod.admitted_at + wait if wait and pod.admitted_at is not None and not pod.started else None

    def sentence(self, member: Member, application: Application, now: float) -> Sentence | None:
        victims, pod = self._victims, member.pod
        if (unit := victims.alone(member, application, victims.leaving) or victims.whole(member, application)) is None:
            return None
        # A Job whose other pods run is not stopped for one pod that it can do without.
        if victims.leaving.is_extra(member, application) and any(it.pod.started for it in unit.members):
            return None
        wait = application.account.queue.eviction.when_unstarted_for or 0
        state = f"had {'started no container' if pod.bound else 'no node'} {wait:g} s after its release."
        words = f"Pod {pod.name} {state}" if len(unit.members) > 1 else f"It {state}"
        cause = f"A pod of this application was evicted, since it {state}"
        flavors = tuple(dict.fromkeys(name for it in unit.members if not it.pod.started for name in it.flavors))
        # With no flavors, the empty name stands for every place, so that the gang's next try may take any zone again.
        if not flavors and application.gang and application.gang.topology:
            flavors = ("",)
        on_effect = partial(self._back_off, member, application, flavors, cause) if application.key else None
        return Sentence(unit, words, on_effect=on_effect)

    def _back_off(
        self, member: Member, application: Application, flavors: tuple[str, ...], cause: str, now: float
    ) -> None:
        """Begin a back-off in which these flavors have failed. Pods that were released together count as one try."""
        pod = member.pod
        backoff = self._roster.back_offs.of(application, pod.revision, now)
        if backoff is None or (pod.admitted_at or 0) >= int(backoff.began):
            wait = application.account.queue.eviction.when_unstarted_for or 0
            backoff = back_offs.after_failure(backoff, True, wait, now)
        failed = *(name for name in backoff.failed if name not in flavors), *flavors
        self._roster.back_off(application, pod.revision, backoff._replace(failed=failed, cause=cause), now)

    def note(self, member: Member, application: Application, now: float) -> None:
        """End the doubling once a pod that was released after the back-off has started, and all of its gang has."""
        backoff, pod = self._roster.back_offs.of(application, member.pod.revision, now), member.pod
        if backoff and backoff.pause and pod.started and (pod.admitted_at or 0) >= int(backoff.began):
            gang = application.gang
            if gang is None or (gang.at_minimum and all(it.pod.started for it in reversed(application.charged))):
                self._roster.back_off(application, pod.revision, backoff._replace(pause=0, moves=False), now)
