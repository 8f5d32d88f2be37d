"""Which application and queue each pod is in, and what that puts in the ledger.

Every change goes through `_settle`, which posts it and marks what the backlog must look at again.
"""

import itertools
from collections.abc import Hashable, Mapping

from gatekeeper.core.application import Application
from gatekeeper.core.backlog import Backlog
from gatekeeper.core.ledger import Change, Queue
from gatekeeper.core.model import JobProgress, Pod, QueueSpec, Verdict
from gatekeeper.core.request import Member, Request
from gatekeeper.core.resources import APPLICATIONS
from gatekeeper.core.timers import Timers
from gatekeeper.core.tree import Tree

#: A pod this long past its deletion time is on a dead node, and no longer charged.
DEAD_NODE_GRACE = 60.0


class Books:
    def __init__(self, tree: Tree, backlog: Backlog) -> None:
        self._tree, self._backlog = tree, backlog
        self.members: dict[str, Member] = {}
        self.unbound: dict[str, Pod] = {}
        self.timers: Timers[Member | Application] = Timers()
        self._applications: dict[Hashable, Application] = {}
        self._arrivals = itertools.count()
        #: Queues whose requests have yet to hear of a change, and whether more than amounts changed.
        self._reconfigured: dict[Queue, bool] = {}
        #: Pods that never passed the gate. Where they are charged depends on which queues exist.
        self._bypassed: dict[Member, None] = {}
        self._rehome_all = False
        self._to_rehome: dict[Member, None] = {}
        #: Forming gangs with a released member, which an earlier leader may have admitted.
        self._to_adopt: dict[Application, None] = {}
        self._adopting: list[Application] = []
        #: Forming gangs by the Job that may cap them, and the other way round.
        self._gangs_of_job: dict[str, dict[Application, None]] = {}
        self._job_of_gang: dict[Application, str] = {}

    def configure(self, changes: Mapping[str, QueueSpec | None]) -> None:
        for queue, new_rules in self._tree.configure(changes).items():
            self._reconfigured[queue] = new_rules or self._reconfigured.get(queue, False)
            self._rehome_all |= new_rules

    def observe(self, pod: Pod, now: float) -> None:
        member = self.members.get(pod.uid)
        if pod.deleted_at is not None:
            will_not_run = pod.gated and not (member and member.charged)
            if will_not_run or pod.deleted_at + DEAD_NODE_GRACE <= now:
                self.forget(pod.uid, now)
                return
        if member is None:
            member = self.members[pod.uid] = Member(pod, next(self._arrivals))
            self._move(member, pod, now)
        elif member.charged and pod.gated:
            # Our release is under way, or this is from before it. The charge stays where it was made.
            member.newer = pod if pod != member.pod else None
        elif member.charged and (application := member.application) and application.queue.name == self._home(pod):
            if pod != member.pod:
                change = Change()
                application.update(member, pod, now, change)
                self._settle(application, change, now)
                self._index(member)
            member.newer = None
        elif pod != member.pod:
            self._move(member, pod, now)
        if pod.deleted_at is not None:
            self.timers.set(member, pod.deleted_at + DEAD_NODE_GRACE)

    def forget(self, uid: str, now: float, succeeded: bool = False) -> None:
        if member := self.members.pop(uid, None):
            self.timers.cancel(member)
            self.unbound.pop(uid, None)
            self._bypassed.pop(member, None)
            self._to_rehome.pop(member, None)
            if application := member.application:
                change = Change()
                application.leave(member, not succeeded, now, change, self._backlog.stale)
                self._settle(application, change, now)

    def observe_job(self, uid: str, progress: JobProgress | None) -> None:
        if progress == self._backlog.jobs.get(uid):
            return
        if progress is None:
            del self._backlog.jobs[uid]
        else:
            self._backlog.jobs[uid] = progress
        for application in self._gangs_of_job.get(uid, ()):
            if application.whole:
                self._backlog.stale[application.whole] = None

    def charge(self, request: Request, now: float) -> list[Member]:
        """Charge a request's first member, or admit its gang and charge the chosen ones."""
        application, change, members = request.application, Change(), request.members[:1]
        if gang := application.forming:
            members = request.members[: gang.chosen]
            gang.admit(application.charged, gang.need(), now, application.queue.gang_timeout, change)
        application.dequeue(members, change, self._backlog.stale)
        application.charge(members, change)
        self._settle(application, change, now)
        return members

    def take_back(self, members: list[Member], admission: bool, now: float, refusal: Verdict | None = None) -> None:
        """Return members of one application, none of whose writes was applied, to its line."""
        application, change, stale = members[0].application, Change(), self._backlog.stale
        assert application is not None
        gang = application.gang
        if gang and (admission or len(application.charged) == len(members)):
            gang.reset(change)
        if gang and refusal:
            # However often it is refused, its share is kept only until the gang's first reservation lapses.
            gang.complete = False
        application.uncharge(members, True, now, change)
        for member in members:
            member.refusal = refusal
            application.enqueue(member, change, stale)
        if gang:
            gang.complete = gang.admitted and (gang.complete or gang.at_minimum)
        self._settle(application, change, now)
        for member in members:
            if newer := member.newer:
                member.newer = None
                self.observe(newer, now)

    @property
    def has_work(self) -> bool:
        return bool(self._reconfigured or self._rehome_all or self._to_rehome or self._adopting or self._to_adopt)

    def step(self, now: float) -> bool:
        """Do one piece of the work that must come before any release. False if there is none."""
        if self._reconfigured:
            queue, new_rules = self._reconfigured.popitem()
            self._backlog.reconfigured(queue, new_rules)
            for request in [r for r in queue.requests if r is r.application.whole] if new_rules else ():
                self._settle(request.application, Change(), now)
        elif self._rehome_all:
            self._rehome_all, self._to_rehome = False, self._bypassed.copy()
        elif due := self.timers.pop_due(now):
            self._expire(due, now)
        elif self._to_rehome:
            member = self._to_rehome.popitem()[0]
            if self._home(member.pod) != (member.application.queue.name if member.application else None):
                self._move(member, member.pod, now)
        elif self._adopting:
            self._adopt(self._adopting.pop(), now)
        elif self._to_adopt:
            # The latest admission is taken first: it is the one that a crash may have cut short.
            self._adopting, self._to_adopt = sorted(self._to_adopt, key=lambda a: _admitted_at(a, now) or 0), {}
        else:
            return False
        return True

    def _expire(self, due: Member | Application, now: float) -> None:
        if isinstance(due, Application):
            self._settle(due, Change(), now)
        elif (pod := due.newer or due.pod).deleted_at is not None:
            self.observe(pod, now)
        elif due.refusal:
            self._move(due, pod, now)

    def _home(self, pod: Pod) -> str | None:
        """A pod that skipped the gate must not be able to spend a queue that it could not have joined."""
        if not pod.bypassed or pod.queue == pod.default_queue:
            return pod.queue
        queue = self._tree.queues.get(pod.queue)
        usable = queue and queue.exists and not queue.closed_to(pod.namespace, pod.default_queue)
        return pod.queue if usable else pod.default_queue

    def _move(self, member: Member, pod: Pod, now: float) -> None:
        """Take a member out of its application, if it has one, and put it where `pod` belongs."""
        stale, change = self._backlog.stale, Change()
        if old := member.application:
            old.leave(member, False, now, change, stale)
        member.pod, member.newer, member.refusal = pod, None, None
        self._index(member)
        new = None
        if (home := self._home(pod)) is not None:
            queue = self._tree.ensure(home)
            if (new := self._applications.get(Application.key_of(queue, pod))) is None:
                new = Application(queue, pod)
                queue.applications += 1
                if new.key:
                    self._applications[new.key] = new
            for level in queue.path if pod.gated else ():
                if pod.created < level.since or not level.waiting:
                    level.since = pod.created
            joined = change if new is old else Change()
            new.join(member, joined, stale)
            self._settle(new, joined, now)
        if old and old is not new:
            self._settle(old, change, now)

    def _index(self, member: Member) -> None:
        pod = member.pod
        if pod.bypassed:
            self._bypassed[member] = None
        else:
            self._bypassed.pop(member, None)
        if pod.gated or pod.bound or pod.admitted_at is None:
            self.unbound.pop(pod.uid, None)
        else:
            self.unbound[pod.uid] = pod

    def _settle(self, application: Application, change: Change, now: float) -> None:
        """Post a change, after working out what else follows from it for the application."""
        queue = application.queue
        if application.gang:
            self._settle_gang(application, change, now)
        application.mark_stale(change, self._backlog.stale)
        queue.post(change, application.accounts)
        if change.used or change.reserved:
            self._backlog.review_path(queue)
        if change.used.get(APPLICATIONS, 0) > 0:
            self._backlog.application_started(queue)
        if not application.charged and not application.requests:
            self._applications.pop(application.key, None)
            queue.applications -= 1
            self._tree.prune(queue)

    def _settle_gang(self, application: Application, change: Change, now: float) -> None:
        gang = application.gang
        assert gang is not None
        gang.lapse(now, change)
        if gang.admitted and not application.charged and not (application.requests and gang.outlasts_its_members):
            gang.reset(change)
        if not gang.admitted and not gang.declared:
            application.disband(self._backlog.stale)
        if (when := gang.next_lapse()) is None:
            self.timers.cancel(application)
        else:
            self.timers.set(application, when)

        if job := self._job_of_gang.pop(application, None):
            del self._gangs_of_job[job][application]
            if not self._gangs_of_job[job]:
                del self._gangs_of_job[job]
        if application.whole and not gang.admitted:
            self._backlog.stale[application.whole] = None
            if gang.job:
                self._job_of_gang[application] = gang.job
                self._gangs_of_job.setdefault(gang.job, {})[application] = None
            if application.forming and application.charged:
                self._to_adopt[application] = None

    def _adopt(self, application: Application, now: float) -> None:
        """Rebuild the reservation of a gang that was admitted before we knew it, from free quota only."""
        gang, queue, change = application.forming, application.queue, Change()
        if gang is None or (admitted_at := _admitted_at(application, now)) is None:
            return
        gang.choose(self._backlog.jobs, application.named, at_least=0)
        granted = {
            resource: max(min([amount, *(q.free(resource) for q in queue.path if resource in q.limit)]), 0)
            for resource, amount in gang.need().items()
        }
        gang.admit(application.charged, granted, admitted_at, queue.gang_timeout, change)
        self._settle(application, change, now)


def _admitted_at(application: Application, now: float) -> float | None:
    return min((m.pod.admitted_at or now for m in application.charged if m.declares), default=None)
