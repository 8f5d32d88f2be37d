"""The one entry to the core: tell the engine what the cluster holds, then ask which pods to release.

The engine works from current state, so an observation may be repeated, and may stand for several that were missed. The
caller must not `decide` before it has passed on every queue and every pod.
"""

import itertools
from collections.abc import Collection, Mapping

from gatekeeper.core.backlog.backlog import Backlog
from gatekeeper.core.eviction.evictions import Evictions
from gatekeeper.core.landing.landings import Landings
from gatekeeper.core.model.lifecycle import Ending, PodEvent, PodState
from gatekeeper.core.model.records import (
    BackOff,
    Eviction,
    Name,
    Node,
    Past,
    Pod,
    Progress,
    Provisioned,
    QueueSpec,
    Reason,
    Release,
    Start,
    Statement,
    Supply,
    Verdict,
    Workload,
)
from gatekeeper.core.model.resources import Key, Size
from gatekeeper.core.quota.ledger import Ledger
from gatekeeper.core.quota.meter import Usage
from gatekeeper.core.quota.tree import Queue, Tree
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.rules import admission, explain, fit
from gatekeeper.core.rules.rule import Context
from gatekeeper.core.use import waits
from gatekeeper.core.use.books import Books
from gatekeeper.core.use.run_limit import RunLimit
from gatekeeper.core.use.starts import Starts
from gatekeeper.core.view import View
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Request
from gatekeeper.core.workloads.member import created


class Engine:
    def __init__(self, delegated: Collection[str] = ()) -> None:
        """`delegated` names the queues whose descendants have owners."""
        self.tree, self.ledger = Tree(admission.settings_as_read, delegated), Ledger()
        self._backlog = Backlog(self.tree)
        self._roster = Roster(self.tree, self.ledger, self._backlog)
        self._evictions = Evictions(self._roster, self._backlog)
        self._making_room = self._evictions.making_room
        self._landings = Landings(self._roster, self._evictions)
        self._books, self._waits = Books(self.tree, self._roster), waits.Waits()
        self._run_limit = RunLimit(self._roster, self._backlog, self._evictions.victims)
        self._evictions.deadlines.policies = *self._evictions.deadlines.policies, self._run_limit
        self.view = View(self._roster, self._backlog, self._making_room, self._landings)
        #: Whether the last `decide` ran out of steps, and should be called again at once.
        self.busy = False
        #: The last generation of settings whose limits were too tight for a release decided before that generation.
        self._tightened = 0

    # What the cluster holds.

    def configure(self, changes: Mapping[str, QueueSpec | None]) -> None:
        """Set these queues' specs, or with `None` remove them. Other queues stay as they are."""
        self._books.configured(self._roster.configure(changes))
        for name in [name for name, spec in changes.items() if spec is None]:
            self._waits.forget(name)

    def observe(self, pod: Pod, now: float) -> None:
        """Take in a live pod or a Workload, new or changed."""
        self._roster.observe(pod, now)

    def forget(self, uid: str, now: float, succeeded: bool = False) -> None:
        """Drop a pod that has ended or gone. Unless the pod succeeded, a replacement is expected."""
        self._roster.forget(uid, Ending.SUCCEEDED if succeeded else Ending.LOST, now)

    def drop_reservation(self, workload: Workload, now: float) -> None:
        """Free what is kept for a resumed Job whose pods will not come after all."""
        self._roster.drop_reservation(workload, now)

    def observe_progress(self, uid: str, progress: Progress | None) -> None:
        """Take in a Job's or a succeeded pod's count of members that have run, or `None` once the object is gone."""
        self._roster.gang_states.observe_progress(uid, progress)

    def observe_node(self, name: str, node: Node | None) -> None:
        """Take in a node's labels, or `None` once the node is gone. Its pods then stay charged as they are."""
        self._roster.observe_node(name, node)
        self._landings.nodes_changed()

    # Nodes for gangs.

    def observe_supply(self, uid: str, supply: Supply, now: float) -> None:
        """Take in what the autoscaler and the scheduler say of an unplaced gang, by one member's UID."""
        self._landings.observe_supply(uid, supply, now)

    def observe_provision(self, name: Name, state: Provisioned | None) -> None:
        """Take in the state of one of our ProvisioningRequests, or `None` once the request is gone."""
        self._landings.observe_provision(name, state)

    def permit_provisioning(self, permitted: bool) -> None:
        """Say whether ProvisioningRequests can be made. Without them, a gang is released as in any other flavor."""
        self._landings.permit_provisioning(permitted)

    def expect_no_nodes(self) -> None:
        """Have no gang wait for its nodes, since no pod will ever get a node. Call before the first pod."""
        self._roster.gang_states.expects_nodes = False

    # What has been used.

    def past(self, queue: Queue, now: float) -> Past | None:
        """A queue's history of use. `None` if the queue has no half-life, or its history has decayed to nothing."""
        return self.ledger.past(queue, now)

    def remember(self, name: str, past: Past, now: float) -> None:
        """Restore an earlier leader's history. Call once every pod is known: the pods count as having run since."""
        if (queue := self.tree.queues.get(name)) and queue.half_life:
            self.ledger.remember(queue, past)
            if account := self.ledger.accounts.get(queue):
                self._backlog.new_amounts(account)

    def recall_back_offs(self, queue: str, stored: Mapping[tuple[str, str], BackOff], now: float) -> None:
        """Take an earlier leader's back-offs, as `View.back_offs` gave them."""
        self._roster.recall(queue, stored, now)

    def statement(self, queue: str, now: float) -> Statement | None:
        """What a queue's subtree has used on nodes. `None` if none of its pods has been seen on a node."""
        return self._books.statement(queue, now)

    def budget_used(self, queue: Queue, now: float) -> Mapping[Key, float]:
        return self._books.used(queue, now)

    def recall_statement(self, queue: str, stored: Statement, seen_until: float, now: float) -> None:
        """Go on from the statement of a leader that was last seen at `seen_until`. Call once every pod is known."""
        self._books.recall(queue, stored, seen_until, now)

    def recent_waits(self, queue: str) -> dict[Size, float]:
        return self._waits.recent(queue)

    def recall_waits(self, queue: str, stored: Mapping[Size, float]) -> None:
        self._waits.recall(queue, stored)

    def expected_starts(self, now: float, knows_all: bool = True) -> dict[str, Start]:
        """By each waiting pod's UID, when its application is expected to start, if that can be said. Walks all pods."""
        starts = Starts(self._roster, self._backlog, self._books, self._waits, self._evictions.orders.permitted, now)
        found = starts.of_all(knows_all).items()
        return {it.pod.uid: start for home, start in found for each in home.requests.values() for it in each.members}

    def take_usage(self, now: float) -> Usage:
        """What pods have held on nodes since the last call."""
        return self._roster.meter.take(now)

    def take_idle(self, now: float) -> dict[tuple[str, Key], float]:
        """By queue and key, what the placed members of unplaced gangs have held since the last call."""
        return self._landings.idle.take(now)

    # Decisions.

    def stand_by(self) -> None:
        """Become a standby. Call before the first pod. Until `take_over`, `decide` must not release.

        No gang is adopted meanwhile. The leader may have given away what we would reserve, and a reservation releases
        its members whatever the max.
        """
        self._roster.gang_states.stand_by()

    def take_over(self) -> None:
        """Become the leader and adopt the admitted gangs. Call once all that the last leader did has been observed."""
        self._roster.gang_states.take_over()

    @property
    def has_work(self) -> bool:
        """Whether `decide` has work. Most changes to a running pod give none. Time can, so also call it regularly."""
        return (
            self._backlog.has_work
            or self._roster.agenda.has_work
            or self._landings.agenda.has_work
            or self._books.agenda.has_work
            or self._making_room.has_work
            or self._evictions.orders.agenda.has_work
        )

    def decide(self, now: float, steps: int | None = None, release: bool = True) -> list[Release]:
        """Charge and return whatever fits. With `release` false, only bring the ledger up to date."""
        releases: list[Release] = []
        self._backlog.context = Context(self.tree, now, self._backlog.savings)
        if release and not self._evictions.orders.leads:
            self._evictions.orders.leads, self._run_limit.leads_since = True, now
            self._evictions.orders.end_inherited(now)
        for _ in (left := itertools.count() if steps is None else iter(range(steps))):
            # 1. Catch up with what has been observed.
            if self._roster.agenda.step(now) or self._books.agenda.step(now) or self._landings.step(now):
                continue
            if self._backlog.agenda.drain(now, left) or self._evictions.catch_up(now):
                continue
            # 2. Evict what is due.
            if release and self._evictions.deadlines.agenda.step(now):
                continue
            # 3. Pick the next request.
            request = self._backlog.first(now, self._making_room) if release else None
            if request is None and not (release and self._backlog.has_work):
                self.busy = False
                return releases
            # 4. Make room for that request, or release it.
            if request and not self._making_room.begin(request, now) and (made := self._release(request, now)):
                releases.append(made)
            # 5. Yield after a long search for victims, a large gang, or a Job whose further pods must get in line.
            last, searched_long = releases[-1].pods if releases else [], self._making_room.needs_a_break()
            if steps and (searched_long or len(last) > steps or any(type(pod) is Workload for pod in last)):
                break
        self.busy = True
        return releases

    def _release(self, request: Request, now: float) -> Release | None:
        """Charge a request. `None` if that only admits a gang, whose members then wait for its nodes."""
        application, context = request.application, self._backlog.context
        queue, observed = application.account.queue, None
        admits, generation = request.gang is not None, None if charges.is_prepaid(request) else queue.generation
        if queue.observed:
            # Gang rules would have been applied when its first member was released.
            whole = application.gang_request if application.asks_as_one and not application.charged else None
            if refusal := admission.check(whole or request, Context(self.tree, now, as_if_enforced=True)):
                observed = explain.verdict(whole or request, refusal)
                if refusal.frees_by_eviction and self._making_room.is_active:
                    self._making_room.report(whole or request)
        choice, reclaim, first = fit.choose(request, context), request.reclaim, request.members[0]
        if (waited := now - created(request.rank)) > waits.SHORTEST and not (application.place or request.role):
            self._waits.note(queue.name, request.need(), waited)
        if admits:
            self._landings.admitting(request, choice, now)
        members = self._roster.charge(request, choice, now)
        if reclaim:
            self._making_room.released(reclaim, members[-1] if members else first, now)
        if not members:
            return None
        # A new leader knows an admitted gang by a released member that declares it, so those go first.
        pods = [member.pod for member in sorted(members, key=lambda member: member.declares is None)]
        flavors = {}
        if (offer := queue.offer) and offer.steers:
            flavors = {m.pod.uid: tuple(offer.flavors[name] for name in m.flavors) for m in members if m.flavors}
        consumes = self._landings.steer(application, members, flavors, now) if application.gang else {}
        release = Release(queue.name, pods, admits, observed, generation, flavors, consumes)
        for member in members:
            member.release = release
        return release

    def confirm(self, release: Release, now: float) -> bool:
        """Whether a release still stands. If its pods have changed, or its queue no longer allows it, take it back to
        be decided again. Call for each queue's releases in order, just before a release's first write."""
        members = [m for pod in release.pods if (m := self._roster.members.get(pod.uid)) and m.release is release]
        if not members:
            return False
        application = self._roster.homes[members[0].pod.uid]
        stands = len(members) == len(release.pods) and not any(member.newer for member in members)
        if stands and release.generation is not None and release.generation != application.account.queue.generation:
            stands = release.generation >= max(self._tightened, application.account.queue.rearranged)
            stands = stands and admission.still_takes(application, members, Context(self.tree, now))
            if stands and admission.exceeds_a_limit(application, members, release.gang):
                # Those behind it go back too, or they would keep the quota of those that were ahead of them.
                stands, self._tightened = False, max(self._tightened, application.account.queue.generation)
        if stands:
            for member in members:
                member.advance(PodEvent.CONFIRMED)
            return True
        if release.gang:
            # What was released after the gang's admission rests on it.
            members = [member for member in application.charged if member.state is PodState.ASSUMED]
        self._roster.take_back(members, release.gang, now)
        return False

    def is_releasing(self, uid: str) -> bool:
        """Whether a pod that `decide` returned still needs its write."""
        member = self._roster.members.get(uid)
        if member is None or member.state not in (PodState.ASSUMED, PodState.SENT):
            return False
        return (member.newer or member.pod).deleted_at is None

    def refused(self, uid: str, cause: str, now: float, retry_at: float, message: str = "") -> None:
        """Take back a pod's release, whose write was certainly not applied. The pod is tried again at `retry_at`.

        `message` replaces the usual words, which blame the API server.
        """
        if self.is_releasing(uid):
            usual = f"The API server refused to release this pod: {cause}. Correct that; the release is tried again."
            member = self._roster.members[uid]
            self._making_room.release_refused(member, self._roster.homes[uid], now)
            self._roster.timers.set(uid, retry_at)
            self._roster.take_back([member], False, now, Verdict(Reason.RELEASE_REFUSED, message or usual))

    # Evictions.

    def permit_eviction(self, permitted: bool) -> None:
        """Allow or forbid choosing victims. Either way, `Observe` reports the pods that would be chosen."""
        self._evictions.permit(permitted)

    def observe_budget(self, namespace: str, name: str, allowed: int, uids: Collection[str] | None) -> None:
        """Remember how many of these pods a disruption budget lets go or, with `None`, forget that budget."""
        self._evictions.observe_budget((namespace, name), allowed, uids)

    def take_evictions(self) -> list[list[Eviction]]:
        """The evictions that `decide` has chosen since the last call. Each list is all that one request needs."""
        taken, self._evictions.orders.outbox = self._evictions.orders.outbox, []
        return taken

    def confirm_eviction(self, eviction: Eviction, now: float) -> bool:
        """Call before each write: whether an eviction stands. One that does not, and has taken no pod, is spared."""
        while self._roster.agenda.step(now) or self._landings.step(now):
            pass
        return self._evictions.orders.confirm(eviction, now)

    def is_evicting(self, uid: str) -> bool:
        """Whether a victim still needs its write."""
        return self._evictions.orders.is_due(uid)

    def evicted(self, uid: str) -> None:
        """Note that a victim's eviction was accepted, or that the pod is gone."""
        self._evictions.orders.accepted(uid)

    def eviction_refused(self, uid: str, cause: str, now: float) -> bool:
        """Spare a refused victim and its set, and try others. Returns whether a gang is left half evicted."""
        return self._evictions.refused(uid, cause, now)
