"""The one entry to the core: tell it what the cluster holds, then ask it whom to release.

It works from current state, so an observation may be repeated, and may stand for several that were
missed. The caller must not `decide` before it has passed on every queue and every pod.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping

from gatekeeper.core import explain
from gatekeeper.core.application import Application, Member, Request
from gatekeeper.core.backlog import Backlog
from gatekeeper.core.explain import Cause
from gatekeeper.core.line import by_rank
from gatekeeper.core.model import JobProgress, Pod, QueueSpec, Reason, Release, Verdict
from gatekeeper.core.quantity import ONE
from gatekeeper.core.resources import APPLICATIONS
from gatekeeper.core.timers import Timers
from gatekeeper.core.tree import Change, Queue, Tree

#: A pod this long past its deletion time is on a dead node, and no longer charged.
DEAD_NODE_GRACE = 60.0


class Engine:
    def __init__(self) -> None:
        self.tree = Tree()
        #: Released pods that no node holds yet.
        self.unbound: dict[str, Pod] = {}
        #: After `decide`: whether it ran out of steps, and should be called again at once.
        self.busy = False
        self._backlog = Backlog(self.tree)
        self._members: dict[str, Member] = {}
        self._applications: dict[object, Application] = {}
        self._timers: Timers[Member | Application] = Timers()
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
        self._forming: dict[Application, None] = {}

    # What the cluster holds.

    def configure(self, changes: Mapping[str, QueueSpec | None], now: float) -> None:
        """Set these queues' specs, or with `None` remove them. Other queues stay as they are."""
        for queue, new_rules in self.tree.configure(changes).items():
            self._reconfigured[queue] = new_rules or self._reconfigured.get(queue, False)
            self._rehome_all |= new_rules

    def observe(self, pod: Pod, now: float) -> None:
        """A live pod, new or changed."""
        member = self._members.get(pod.uid)
        if pod.deleted_at is not None:
            will_not_run = pod.gated and not (member and member.charged)
            if will_not_run or pod.deleted_at + DEAD_NODE_GRACE <= now:
                self.forget(pod.uid, now)
                return
        if member is None:
            member = self._members[pod.uid] = Member(pod, next(self._arrivals))
            self._move(member, pod, now)
        elif member.charged and pod.gated:
            # Our release is under way, or this is from before it. The charge stays where it was made.
            member.newer = pod if pod != member.pod else None
        elif member.charged and (application := member.application) and application.queue.name == self._home(pod):
            change = Change()
            if pod != member.pod:
                application.update(member, pod, now, change)
                self._settle(application, change, now)
                self._index(member)
            member.newer = None
        elif pod != member.pod:
            self._move(member, pod, now)
        if pod.deleted_at is not None:
            self._timers.set(member, pod.deleted_at + DEAD_NODE_GRACE)

    def forget(self, uid: str, now: float, succeeded: bool = False) -> None:
        """A pod has ended or gone. One that did not succeed is expected to be replaced."""
        if member := self._members.pop(uid, None):
            self._timers.cancel(member)
            self.unbound.pop(uid, None)
            self._bypassed.pop(member, None)
            self._to_rehome.pop(member, None)
            if application := member.application:
                change = Change()
                application.leave(member, not succeeded, now, change, self._backlog.stale)
                self._settle(application, change, now)

    def observe_job(self, uid: str, progress: JobProgress | None) -> None:
        """How many completions a Job with a gang has left, or `None` once it is gone."""
        if progress != self._backlog.jobs.get(uid):
            if progress is None:
                del self._backlog.jobs[uid]
            else:
                self._backlog.jobs[uid] = progress
            for application in self._forming:
                if application.whole and application.gang and application.gang.job == uid:
                    self._backlog.stale[application.whole] = None

    # Decisions.

    def decide(self, now: float, steps: int | None = None, release: bool = True) -> list[Release]:
        """Charge and return whatever fits. With `release` false, only bring the books up to date."""
        releases: list[Release] = []
        for _ in itertools.count() if steps is None else range(steps):
            if self._step(now) or self._backlog.step(now):
                continue
            if not release or (request := self._backlog.first()) is None:
                self.busy = False
                return releases
            if self._backlog.approve(request):
                releases.append(self._release(request, now))
        self.busy = True
        return releases

    def next_deadline(self) -> float | None:
        """When `decide` may have something to do although nothing was observed."""
        return min(
            (when for when in (self._timers.next(), self._backlog.timers.next()) if when is not None),
            default=None,
        )

    def confirm(self, release: Release, now: float) -> bool:
        """Call just before a release's first write. If its queue or its pods have changed since it
        was decided, this takes it back, to be decided again, and returns False."""
        members = [m for pod in release.pods if (m := self._members.get(pod.uid)) and m.pod is pod and m.charged]
        if release.generation is None or not members or not (application := members[0].application):
            return True
        intact = len(members) == len(release.pods) and not any(member.newer for member in members)
        if intact and application.queue.generation == release.generation:
            return True
        if release.gang and len(application.charged) > len(members):
            return True
        for member in members:
            self._take_back(member, now)
        return False

    def is_releasing(self, uid: str) -> bool:
        """Whether a pod that `decide` returned still needs its write."""
        member = self._members.get(uid)
        return bool(member and member.charged and member.pod.gated and (member.newer or member.pod).deleted_at is None)

    def refused(self, uid: str, cause: str, now: float, retry_at: float) -> None:
        """The pod's write was certainly not applied. It gives its quota back, and is tried again later."""
        if self.is_releasing(uid):
            message = f"The API server refused to release this pod: {cause}. Correct that; the release is tried again."
            self._take_back(self._members[uid], now, Verdict(Reason.RELEASE_REFUSED, message))
            self._timers.set(self._members[uid], retry_at)

    # Questions. The queues and requests that these return are not to be changed.

    def uids(self) -> Collection[str]:
        return self._members.keys()

    def pod(self, uid: str) -> Pod | None:
        return member.pod if (member := self._members.get(uid)) else None

    def holders(self, queue: str, resource: str) -> Iterator[tuple[Pod, int, int]]:
        """Each application charged within a queue: a pod of it, their number and its charge. Walks all pods."""
        level = self.tree.queues[queue]
        for application in dict.fromkeys(m.application for m in self._members.values() if m.charged):
            if application and level.contains(application.queue):
                pods = [member.pod for member in application.charged]
                amount = ONE if resource == APPLICATIONS else sum(pod.size.get(resource, 0) for pod in pods)
                if amount := amount + (application.gang.slack.get(resource, 0) if application.gang else 0):
                    yield pods[0], len(pods), amount

    def explain(self, uid: str) -> Verdict | None:
        """Why a pod waits. `None` if it does not, or is about to be released."""
        member = self._members.get(uid)
        return explain.verdict(self.tree, self._deciding(member.request)) if member and member.request else None

    def survey(self, queue: Queue) -> Iterator[tuple[list[Member], Cause | None]]:
        """A queue's waiting pods, in line order, in groups that wait for the same cause.

        The engine may be used between two items. That only makes the rest slightly out of date.
        """
        known: dict[object, Cause | None] = {}
        ranks = [claim.saver.rank for level in queue.path for claim in level.claims.values() if claim.leaf is queue]
        for request in sorted((r for r in queue.requests if r is not r.application.whole), key=by_rank):
            if not request.members:
                continue
            key = (request.lane, request.shape) if request.lane and request.rank > max(ranks, default=0) else None
            if key is None or key not in known:
                known[key] = explain.cause(self._deciding(request))
            yield request.members, known[key]

    def _deciding(self, request: Request) -> Request:
        """The request that stands in line for this one, which is its gang's while that forms."""
        whole = request.application.whole
        self._backlog.refresh(request)
        if whole and request.lane is None and request.parked is None:
            self._backlog.refresh(whole)
            return whole
        return request

    def refusal(self, pod: Pod) -> Verdict | None:
        """Why the queue of a pod that does not exist yet would not take it."""
        queue = self.tree.ensure(pod.queue)
        verdict = explain.refusal(self.tree, queue, pod)
        self.tree.prune(queue)
        return verdict

    def place(self, uid: str) -> tuple[int, int] | None:
        """A waiting pod's place among its queue's waiting pods, and their number. This walks the queue."""
        member = self._members.get(uid)
        if member is None or member.request is None:
            return None
        requests = (r for r in member.request.application.queue.requests if r is not r.application.whole)
        ranks = [other.rank for request in requests for other in request.members]
        return 1 + sum(rank < member.rank for rank in ranks), len(ranks)

    # The books.

    def _step(self, now: float) -> bool:
        if self._reconfigured:
            queue, new_rules = self._reconfigured.popitem()
            self._backlog.reconfigured(queue, new_rules)
            for request in [r for r in queue.requests if r is r.application.whole] if new_rules else ():
                self._settle(request.application, Change(), now)
        elif self._rehome_all:
            self._rehome_all, self._to_rehome = False, self._bypassed.copy()
        elif due := self._timers.pop_due(now):
            self._expire(due, now)
        elif self._to_rehome:
            member = self._to_rehome.popitem()[0]
            if self._home(member.pod) != (member.application.queue.name if member.application else None):
                self._move(member, member.pod, now)
        elif self._adopting:
            self._adopt(self._adopting.pop(), now)
        elif self._to_adopt:
            # The latest admission is taken first: it is the one that a crash may have cut short.
            self._adopting, self._to_adopt = (
                sorted(self._to_adopt, key=lambda a: _admitted_at(a, now) or 0),
                {},
            )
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
        if pod.gated or pod.admitted_at is not None or pod.queue == pod.default_queue:
            return pod.queue
        queue = self.tree.queues.get(pod.queue)
        usable = queue and queue.exists and not queue.closed_to(pod.namespace, pod.default_queue)
        return pod.queue if usable else pod.default_queue

    def _move(self, member: Member, pod: Pod, now: float, refusal: Verdict | None = None, lost: bool = False) -> None:
        """Take a member out of its application, if it has one, and put it where `pod` belongs."""
        stale, change = self._backlog.stale, Change()
        if old := member.application:
            old.leave(member, lost, now, change, stale)
        member.pod, member.newer, member.refusal = pod, None, refusal
        self._index(member)
        new = None
        if (home := self._home(pod)) is not None:
            queue = self.tree.ensure(home)
            if (new := self._applications.get(Application.key_of(queue, pod))) is None:
                new = Application(queue, pod)
                queue.applications += 1
                if new.key:
                    self._applications[new.key] = new
            for level in queue.path if pod.gated else ():
                level.since = min(level.since, pod.created) if level.waiting else pod.created
            joined = change if new is old else Change()
            new.join(member, joined, stale)
            self._settle(new, joined, now)
        if old and old is not new:
            self._settle(old, change, now)

    def _index(self, member: Member) -> None:
        pod = member.pod
        if pod.gated or pod.admitted_at is not None:
            self._bypassed.pop(member, None)
        else:
            self._bypassed[member] = None
        if pod.gated or pod.bound or pod.admitted_at is None:
            self.unbound.pop(pod.uid, None)
        else:
            self.unbound[pod.uid] = pod

    def _settle(self, application: Application, change: Change, now: float) -> None:
        """Post a change, after working out what else follows from it for the application."""
        queue, stale = application.queue, self._backlog.stale
        empty = not application.charged and not application.requests
        if gang := application.gang:
            gang.lapse(now, change)
            if gang.admitted and not application.charged and (empty or not gang.slack):
                gang.reset(change)
            if not gang.admitted and not gang.declared:
                application.disband(stale)
            if (when := gang.next_lapse()) is None:
                self._timers.cancel(application)
            else:
                self._timers.set(application, when)
            self._forming.pop(application, None)
            if application.whole and not gang.admitted:
                stale[application.whole] = self._forming[application] = None
                if application.forming and application.charged:
                    self._to_adopt[application] = None

        opens = not application.charged and APPLICATIONS in queue.dimensions
        stance = (application.forming is not None) | application.exempt << 1 | opens << 2
        if stance != application.stance or any(amount > 0 for amount in change.reserved.values()):
            application.stance = stance
            stale.update(dict.fromkeys(application.all_requests()))

        queue.post(change, application.accounts)
        if change.used or change.reserved:
            self._backlog.review_path(queue)
        if change.used.get(APPLICATIONS, 0) > 0:
            self._backlog.application_started(queue)
        if empty:
            self._applications.pop(application.key, None)
            queue.applications -= 1
            self.tree.prune(queue)

    def _release(self, request: Request, now: float) -> Release:
        application, change = request.application, Change()
        queue, members = application.queue, request.members[:1]
        observed = None
        if queue.observed:
            if application.gang and not application.gang.admitted:
                application.gang.choose(self._backlog.jobs, application.named)
            observed = explain.if_enforced(request)
        if gang := application.forming:
            members, need = request.members[: gang.chosen], gang.need()
            gang.admit(need, need, now, queue.gang_timeout, change)
        for member in members:
            application.dequeue(member, change, self._backlog.stale)
            application.charge(member, change)
        prepaid = not gang and any(change.reserved.values())
        self._settle(application, change, now)
        for level in queue.path:
            level.since = now
        # A new leader knows an admitted gang by a released member that declares it, so those go first.
        pods = [member.pod for member in sorted(members, key=lambda member: member.declares is None)]
        return Release(queue.name, pods, gang is not None, observed, None if prepaid else queue.generation)

    def _take_back(self, member: Member, now: float, refusal: Verdict | None = None) -> None:
        application, pod = member.application, member.newer or member.pod
        if application and application.gang:
            # Its share is kept only until the gang's first reservation lapses, however often this happens.
            application.gang.complete = False
            if len(application.charged) == 1:
                # Nothing of this gang runs, so it has no claim on a reservation at all.
                change = Change()
                application.gang.reset(change)
                application.queue.post(change, application.accounts)
        if pod.deleted_at is None:
            self._move(member, pod, now, refusal, lost=True)
        else:
            self.forget(pod.uid, now)

    def _adopt(self, application: Application, now: float) -> None:
        """Rebuild the reservation of a gang that was admitted before we knew it, from free quota only."""
        gang, queue = application.forming, application.queue
        if gang is None or (admitted_at := _admitted_at(application, now)) is None:
            return
        gang.choose(self._backlog.jobs, application.named, at_least=0)
        need, change = gang.need(), Change()
        granted = {
            resource: max(min([amount, *(q.free(resource) for q in queue.path if resource in q.limit)]), 0)
            for resource, amount in need.items()
        }
        gang.admit(need, granted, admitted_at, queue.gang_timeout, change)
        self._settle(application, change, now)


def _admitted_at(application: Application, now: float) -> float | None:
    return min((m.pod.admitted_at or now for m in application.charged if m.declares), default=None)
