"""Which application and queue each pod is in. Every change ends in `_settle`, which tells the ledger and backlog."""

import itertools
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter

from gatekeeper.core.backlog.backlog import Backlog
from gatekeeper.core.model.agenda import Agenda
from gatekeeper.core.model.dependents import Dependents
from gatekeeper.core.model.lifecycle import Ending, GangEvent, PodEvent, PodState
from gatekeeper.core.model.records import BackOff, Node, Pod, QueueSpec, Verdict, Workload
from gatekeeper.core.model.timers import Timers
from gatekeeper.core.quota.ledger import Account, Ledger
from gatekeeper.core.quota.meter import Meter
from gatekeeper.core.quota.tree import Queue, Tree
from gatekeeper.core.roster.back_offs import BackOffs, digest
from gatekeeper.core.roster.gang_states import GangStates
from gatekeeper.core.rules import admission, of_queues
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Application, Effects, Reclaim, Request
from gatekeeper.core.workloads.member import Member, created
from gatekeeper.core.workloads.serving import SharedRollouts

#: A pod this long past its deletion time is on a dead node, and no longer charged.
DEAD_NODE_GRACE = 60.0

_billed = attrgetter("bound", "demand", "claims", "placeholder")


class Roster:
    def __init__(self, tree: Tree, ledger: Ledger, backlog: Backlog) -> None:
        self._tree, self._ledger, self._backlog = tree, ledger, backlog
        self.members: dict[str, Member] = {}
        #: Each member's application. A pod that skipped the gate and has no queue to be charged to has none.
        self.homes: dict[str, Application] = {}
        self.unbound: dict[str, Pod] = {}
        self.timers: Timers[str | Application] = Timers()
        self._applications: dict[Hashable, Application] = {}
        self._rollouts: SharedRollouts[Application] = SharedRollouts()
        self._arrivals = itertools.count()
        self.meter = Meter()
        #: Called once a released member has come or changed, and with no application once any member has gone.
        self.on_member: Callable[[Member, Application | None, float], None] = lambda member, application, now: None
        self.back_offs = BackOffs()
        #: Called when a pod runs that this engine did not release.
        self.on_unasked: Callable[[Member, Application, float], None] = lambda member, application, now: None
        #: Each node's labels, and each node's pods that may be charged to a flavor.
        self.nodes: dict[str, Node] = {}
        self._on_nodes: Dependents[str] = Dependents()
        #: Pods that never passed the gate. Where they are charged depends on which queues exist.
        self._bypassed: dict[str, None] = {}

        self.agenda = Agenda(self.timers, self._expire)
        self._to_refresh = self.agenda.chore(self._refresh)
        #: The accounts that are held open for their unlent quota.
        self._keepers: dict[Queue, Account] = {}
        self._to_keep = self.agenda.chore(self._keep_unlent)
        self._with_new_rules = self.agenda.chore(self._apply_rules)
        self._with_new_amounts: dict[Account, None] = self.agenda.chore(
            lambda account, now: backlog.new_amounts(account)
        )
        self._to_note = self.agenda.chore(self._note)
        self._recalled = self.agenda.chore(self._apply_recalled)
        self._to_rehome = self.agenda.chore(self._rehome)
        self.gang_states = GangStates(self.agenda, self._settle, self._regroup, self.back_offs.sold_out)
        #: Called after each change to an application that has a gang, or has just lost it.
        self.on_gang: Callable[[Application], None] = lambda application: None

    def configure(self, changes: Mapping[str, QueueSpec | None]) -> Collection[Queue]:
        """Set or remove specs. Returns the queues that this affects."""
        affected = self._tree.configure(changes)
        for queue, new_rules in affected.items():
            if queue.unlent or queue in self._keepers:
                self._to_keep[queue] = None
            if account := self._ledger.accounts.get(queue):
                (self._with_new_rules if new_rules else self._with_new_amounts)[account] = None
            elif not queue.exists:
                self._ledger.forget_past(queue.name)
        if any(affected.values()):
            self._to_rehome.update(self._bypassed)
        if stale := {
            queue for queue in affected if queue.rearranged == queue.generation and queue in self._ledger.accounts
        }:
            self._to_refresh.update({uid: None for uid, home in self.homes.items() if home.account.queue in stale})
        return affected

    def observe_node(self, name: str, node: Node | None) -> None:
        before = self.nodes.pop(name, None)
        if node is not None:
            self.nodes[name] = node
            if before is None or node.labels != before.labels:
                self._to_refresh.update(dict.fromkeys(self._on_nodes.of(name)))

    def ask_again(self, level: Queue) -> None:
        """Have the rules asked again about all that waits at or below a level."""
        accounts = filter(None, map(self._ledger.accounts.get, level.subtree()))
        self._with_new_rules.update(dict.fromkeys(accounts))

    def note_all(self) -> None:
        """Have `on_member` called again for every released pod."""
        self._to_note.update(dict.fromkeys(self.homes))

    def _note(self, uid: str, now: float) -> None:
        if (home := self.homes.get(uid)) and not self.members[uid].pod.gated:
            self.on_member(self.members[uid], home, now)

    def _labels(self, node: str) -> Mapping[str, str] | None:
        return self.nodes[node].labels if node in self.nodes else None

    def observe(self, pod: Pod, now: float) -> None:
        member = self.members.get(pod.uid)
        if pod.deleted_at is not None:
            will_not_run = pod.gated and (member is None or member.waits)
            if will_not_run or pod.deleted_at + DEAD_NODE_GRACE <= now:
                self.forget(pod.uid, Ending.LOST, now)
                return
            self.timers.set(pod.uid, pod.deleted_at + DEAD_NODE_GRACE)
        if member and member.state is PodState.EVICTING and (was := member.pod).role != pod.role:
            # A gang's roles go with its object. A victim that moved would count as spared, and another would be chosen.
            pod = replace(pod, role=was.role, gang=was.gang)
        if member is None or member.waits:
            if member is None or pod != member.pod:
                self._place(pod, now)
        elif pod.gated:
            # Our release is under way, or this is from before it. The charge stays where it was made.
            member.newer = pod if pod != member.pod else None
        elif (application := self.homes.get(pod.uid)) and self._stays(application, member.pod, pod):
            member.advance(PodEvent.SEEN_UNGATED)
            member.newer = None
            if pod != member.pod:
                self._update(member, application, pod, now)
        elif pod != member.pod:
            self._place(pod, now)

    def forget(self, uid: str, ending: Ending, now: float) -> None:
        if member := self.members.pop(uid, None):
            self.timers.cancel(uid)
            self.unbound.pop(uid, None)
            self._bypassed.pop(uid, None)
            self._on_nodes.note(uid)
            if application := self.homes.pop(uid, None):
                self._bill(member, application, -1, now)
                ending = Ending.EVICTED if member.pod.condemned or member.state is PodState.EVICTING else ending
                application.leave(member, ending, now, effects := Effects())
                self._settle(application, effects, now)
                self.on_member(member, None, now)

    def charge(self, request: Request, choice: charges.Choice, now: float) -> list[Member]:
        """Charge a request's first member, or admit its gang and charge the chosen members.

        A gang that awaits its nodes only gets its reservation. Its members then ask one by one.
        """
        application, effects, members = request.application, Effects(served=now), request.members[:1]
        if gang := request.gang:
            application.set_reclaim(request, None, effects)
            charges.reserve_in(choice)
            charges.reserve_claims(gang, choice, application.account)
            gang.given |= {group: flavors[0] for part, flavors in choice for group in part.groups}
            members = gang.admit(application.charged, application.account.queue.gang_timeout)
            for role in gang.roles.values():
                role.hold.keep(role.need, now + gang.timeout)
            if gang.awaits_nodes:
                application.touch_all(effects)
                self._settle(application, effects, now)
                return []
        application.dequeue(members, effects)
        for member in members:
            member.advance(PodEvent.DECIDED)
            if member.candidates:
                member.assign(charges.given_to(member, choice) if application.gang else choice[0][1] if choice else ())
        application.charge(members, effects)
        self._settle(application, effects, now)
        return members

    def take_back(self, members: list[Member], admission: bool, now: float, refusal: Verdict | None = None) -> None:
        """Return members of one application to the line. None of their writes may have been applied."""
        application, effects = self.homes[members[0].pod.uid], Effects()
        gang, all_of_it = application.gang, admission or len(application.charged) == len(members)
        if gang and gang.is_admitted and all_of_it:
            gang.advance(GangEvent.EMPTIED)
        for member in members:
            member.advance(PodEvent.TAKEN_BACK)
            member.write_failure = refusal
        application.uncharge(members, Ending.LOST, now, effects)
        for member in members:
            member.assign(())
            self._line_up(member, application.account.queue)
            application.enqueue(member, effects)
        self._settle(application, effects, now)
        for member in members:
            if newer := member.newer:
                member.newer = None
                self.observe(newer, now)

    def drop_reservation(self, workload: Workload, now: float) -> None:
        if application := self._applications.get((self._tree.queues.get(workload.queue), workload.application)):
            application.place = None
            if application.gang:
                application.gang.pods_due = now
            self.review(application, now)

    # What eviction does to an application.

    def reclaim(self, request: Request, reclaim: Reclaim | None, now: float) -> Request:
        """Reserve for a gang or a request's first member, or stop with `None`. Returns the request that results."""
        application, effects = request.application, Effects()
        if request.gang is None:
            application.dequeue([member := request.members[0]], effects)
            member.makes_room = reclaim is not None
            application.enqueue(member, effects)
            request = application.requests[member.kind]
        if reclaim or request.gang:
            application.set_reclaim(request, reclaim, effects)
        self._settle(application, effects, now)
        return request

    def review(self, application: Application, now: float, evicted: bool = False) -> None:
        """Ask the rules about an application again. With `evicted`, its gang first loses its reservation."""
        if evicted and application.gang:
            application.gang.advance(GangEvent.CHOSEN)
        application.touch_all(effects := Effects())
        self._settle(application, effects, now)

    def give_back(self, application: Application, now: float) -> None:
        """Take back the admission of a gang that has no released member."""
        assert application.gang is not None
        application.gang.advance(GangEvent.EMPTIED)
        self.review(application, now)

    def back_off(self, application: Application, revision: str, backoff: BackOff, now: float) -> None:
        self.back_offs.put(application.account.queue.name, digest(application.name), revision, backoff, now)
        self.apply_back_offs(self._applications.get(application.key), now)

    def apply_back_offs(self, application: Application | None, now: float) -> None:
        if application:
            application.back_offs = self.back_offs.of_application(application)
            waiting = [member for request in application.requests.values() for member in request.members]
            for member in [it for it in waiting if created(it.rank) < application.back_of_line(it.pod)]:
                self._place(member.pod, now)
            self.review(application, now)

    def recall(self, queue: str, stored: Mapping[tuple[str, str], BackOff], now: float) -> None:
        for (name, revision), backoff in stored.items():
            self.back_offs.put(queue, name, revision, backoff, now)
        self.back_offs.age(queue, now)
        self._recalled[None] = None

    def _apply_recalled(self, _: None, now: float) -> None:
        for application in [it for it in self._applications.values() if self.back_offs.of_application(it)]:
            self.apply_back_offs(application, now)

    def age_back_offs(self, queue: str, now: float) -> None:
        self.back_offs.age(queue, now)
        account = self._ledger.accounts.get(self._tree.at(queue))
        for application in {it.application for it in self._backlog.requests.get(account, ())} if account else ():
            if application.back_offs is not None:
                self.apply_back_offs(application, now)

    def _regroup(self, application: Application) -> None:
        """Refresh the charged pods that declare no gang: being in a gang, or not, changes their order as victims."""
        if application.account.queue.eviction.for_others:
            self._to_refresh.update({member.pod.uid: None for member in application.charged if not member.declares})

    # Chores, which all come before any release.

    def _expire(self, due: str | Application, now: float) -> None:
        if isinstance(due, Application):
            self._settle(due, Effects(), now)
        elif (pod := self.members[due].newer or self.members[due].pod).deleted_at is not None:
            self.observe(pod, now)
        elif self.members[due].write_failure:
            self._place(pod, now)

    def _refresh(self, uid: str, now: float) -> None:
        """Work a pod out again after its queue or node has changed. A release under way is left to end first."""
        if (application := self.homes.get(uid)) is None:
            return
        member = self.members[uid]
        if member.waits:
            application.dequeue([member], effects := Effects())
            self._line_up(member, application.account.queue)
            application.enqueue(member, effects)
            self._settle(application, effects, now)
        elif not member.pod.gated:
            self._update(member, application, member.pod, now)

    def _keep_unlent(self, queue: Queue, now: float) -> None:
        """Bring a queue's unlent quota into the ledger after an edit. Its account stays open even with no pods."""
        if queue.unlent and queue not in self._keepers:
            self._keepers[queue] = self._ledger.open(self._tree.use(queue.name))
        if account := self._keepers.get(queue):
            self._ledger.keep_unlent(account, now)
            self._with_new_amounts.update(dict.fromkeys(account.path))
            if not queue.unlent:
                self._close(self._keepers.pop(queue))

    def _apply_rules(self, account: Account, now: float) -> None:
        self._ledger.begin_past(account, now)
        self.gang_states.new_rules(account)
        self._backlog.new_rules(account)

    def _rehome(self, uid: str, now: float) -> None:
        member, home = self.members.get(uid), self.homes.get(uid)
        if member and self._home(member.pod) != (home.account.queue.name if home else None):
            self._place(member.pod, now)

    # Where a pod belongs.

    def _home(self, pod: Pod) -> str | None:
        """The queue to charge a pod to. A pod that skipped the gate cannot spend a queue that it could not join."""
        if not pod.bypassed or pod.queue == pod.default_queue:
            return pod.queue
        queue = self._tree.queues.get(pod.queue)
        usable = queue and queue.exists and not of_queues.closed_to(queue, pod.namespace, pod.default_queue)
        return pod.queue if usable else pod.default_queue

    def _stays(self, application: Application, was: Pod, pod: Pod) -> bool:
        same = was.application == pod.application and was.role == pod.role and was.serving == pod.serving
        return same and application.account.queue.name == self._home(pod)

    def _place(self, pod: Pod, now: float) -> None:
        """Move a pod to the application where it now belongs. No place is kept in the old one: the pod is not lost."""
        known, old, left = self.members.get(pod.uid), self.homes.pop(pod.uid, None), None
        if known and old:
            self._bill(known, old, -1, now)
            old.leave(known, Ending.SUCCEEDED, now, left := Effects())
        member = self.members[pod.uid] = Member(pod, known.arrival if known else next(self._arrivals))
        self._index(pod)
        new = None
        if (home := self._home(pod)) is not None:
            new = self.homes[pod.uid] = self._application(self._tree.use(home), pod)
            joined = left if left and new is old else Effects()
            joined.arrived = pod.created if pod.gated else None
            if pod.gated:
                if new.back_offs:
                    member.count_from(new.back_of_line(pod))
                member.had_leaf = bool(known and known.had_leaf and old and old.account is new.account)
                self._line_up(member, new.account.queue)
            else:
                member.assign(self._flavors(pod, new, known.flavors if known else ()))
                self._bill(member, new, 1, now)
            if pod.deployment and pod.named and new.rollout is None:
                new.rollout = self._rollouts.join(new, (new.account, pod.namespace, pod.deployment))
            new.join(member, joined)
            self._settle(new, joined, now)
        if old and left and old is not new:
            self._settle(old, left, now)
        if known and not known.waits:
            self.on_member(known, None, now)
        if new and not pod.gated:
            self.on_member(member, new, now)
            if known.waits if known else pod.bypassed:
                self.on_unasked(member, new, now)

    def _update(self, member: Member, application: Application, pod: Pod, now: float) -> None:
        flavors = self._flavors(pod, application, member.flavors)
        if bills_anew := _billed(member.pod) != _billed(pod) or flavors != member.flavors:
            self._bill(member, application, -1, now)
        application.update(member, pod, flavors, now, effects := Effects())
        if bills_anew:
            self._bill(member, application, 1, now)
        self._settle(application, effects, now)
        self._index(pod)
        self.on_member(member, application, now)

    def _flavors(self, pod: Pod, application: Application, so_far: tuple[str, ...]) -> tuple[str, ...]:
        if (offer := application.account.queue.offer) is None:
            return ()
        if pod.node:
            self._on_nodes.note(pod.uid, pod.node)
        return offer.of_released(pod, self._labels(pod.node), so_far)

    def _bill(self, member: Member, application: Application, sign: int, now: float) -> None:
        if member.pod.bound:
            self.meter.count(application.account.queue.name, member.pod, member.demand, member.flavors, sign, now)

    def _line_up(self, member: Member, queue: Queue) -> None:
        """Work out a waiting member's candidates and `alike`. Both decide its request, so it must be in no request."""
        pod, member.candidates = member.pod, None
        if queue.offer:
            if pod.node:
                self._on_nodes.note(pod.uid, pod.node)
            member.candidates = queue.offer.candidates(pod, self._labels(pod.node))
        member.had_leaf |= queue.exists if queue.is_leaf else queue.was_leaf_at(pod.created)
        if pod.application:
            own = member.adds_to_place, member.demand, member.candidates, member.had_leaf, member.obstacle
            member.alike = _shared((isinstance(pod, Workload), *own, *admission.pod_as_read(pod)))

    def _application(self, queue: Queue, pod: Pod) -> Application:
        key = (queue, pod.application) if pod.application else None
        if (application := self._applications.get(key)) is None:
            application = Application(self._ledger.open(queue), key, pod)
            if key:
                self._applications[key], application.back_offs = application, self.back_offs.of_application(application)
        return application

    def _index(self, pod: Pod) -> None:
        if pod.bypassed:
            self._bypassed[pod.uid] = None
        else:
            self._bypassed.pop(pod.uid, None)
        if pod.gated or pod.bound or pod.admitted_at is None:
            self.unbound.pop(pod.uid, None)
        else:
            self.unbound[pod.uid] = pod

    def _settle(self, application: Application, effects: Effects, now: float, reviewed: bool = False) -> None:
        """Work out what else a change means for its application, and post the whole to the ledger and the backlog."""
        if application.gang:
            self.gang_states.settle(application, effects, now, reviewed)
            self.on_gang(application)
        application.settle(effects, now)
        self.timers.set(application, None if application.is_over else effects.deadline)
        claims = self._ledger.post(application.account, application.principals, effects, now)
        for principals, change in effects.of_others:
            self._ledger.move(application.account, application.principals, principals, change, now)
            self._backlog.moved(application.account, change, application.principals, principals)
        if (principals := application.rightful_principals()) != (old := application.principals):
            self._ledger.move(application.account, old, principals, whole := application.whole_charge(True), now)
            self._backlog.moved(application.account, whole, old, principals)
            application.principals = principals
            application.touch_all(effects)
        if application.rollout is not None:
            # What this revision holds is what a later one may take of the surge.
            for other in self._rollouts.others(application) if effects.admitted else ():
                other.touch_all(effects)
            if application.is_over:
                self._rollouts.leave(application)
        self._backlog.posted(application, effects, claims)
        if application.is_over and not application.is_closed:
            application.is_closed = True
            self._applications.pop(application.key, None)
            self._close(application.account)

    def _close(self, account: Account) -> None:
        for queue in self._ledger.close(account):
            self._tree.give_up(queue)


@lru_cache(1024)
def _shared(alike: Hashable) -> Hashable:
    """One object for equal keys. A key is as large as its request, and most applications have the same few."""
    return alike
