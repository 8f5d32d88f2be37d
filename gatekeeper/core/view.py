"""The questions that an engine answers. No answer changes the engine."""

import heapq
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

from gatekeeper.core.backlog.backlog import Backlog
from gatekeeper.core.eviction.making_room import MakingRoom
from gatekeeper.core.eviction.search import Plan
from gatekeeper.core.eviction.want import Excuse, Why
from gatekeeper.core.landing.landings import Landings
from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import BackOff, Pod, Reason, Verdict
from gatekeeper.core.model.resources import APPLICATIONS, Key, Resources, add, raise_to, summed
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.rules import admission, explain, fairness, fit, of_queues, of_quota
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Application, Request
from gatekeeper.core.workloads.member import Member

_FIRST_REQUESTS = 20


class Cause(NamedTuple):
    """Why a pod waits: a `Verdict` without the cost of a message, or the numbers that change with every pod."""

    reason: str
    detail: Hashable
    #: When time alone ends the cause.
    retry_at: float | None = None


class Portion(NamedTuple):
    """An application's released pods, or its waiting ones."""

    queue: str
    pods: list[Pod]
    #: The pods' total, with what is or would be reserved for their gang.
    size: Resources
    #: Why the first of the pods waits.
    reason: str | None = None


class View:
    def __init__(self, roster: Roster, backlog: Backlog, making_room: MakingRoom, landings: Landings) -> None:
        self._roster, self._backlog, self._making_room = roster, backlog, making_room
        #: The gangs that lack nodes, and the ProvisioningRequests that gangs need.
        self.unplaced, self.provisions = landings.unplaced, landings.provisions.wanted
        #: Released pods that no node holds yet.
        self.unbound: Mapping[str, Pod] = self._roster.unbound
        #: The accounts of the queues in which pods wait.
        self.backlogged: Collection[Account] = self._backlog.requests.keys()

    def uids(self) -> Collection[str]:
        return self._roster.members.keys()

    def pod(self, uid: str) -> Pod | None:
        return member.pod if (member := self._roster.members.get(uid)) else None

    def latest(self, uid: str) -> Pod | None:
        """A pod's last observed record. While a release is under way, `pod` gives the record as it was decided."""
        return (member.newer or member.pod) if (member := self._roster.members.get(uid)) else None

    def flavors(self, uid: str) -> tuple[str, ...]:
        """The flavors that a pod is charged in."""
        return member.flavors if (member := self._roster.members.get(uid)) else ()

    def user(self, uid: str) -> str:
        """The user that a pod counts for."""
        principals = home.principals_of(self._roster.members[uid].pod) if (home := self._roster.homes.get(uid)) else ()
        return next((principal.name for principal in principals if principal.kind == "user"), "")

    def holders(self, queue: str, key: Key) -> Iterator[tuple[Pod, int, int]]:
        """For each application charged `key` within a queue: one pod, the pod count and the amount. Walks all pods."""
        level = self._backlog.context.tree.queues[queue]
        for application in dict.fromkeys(self._roster.homes.values()):
            if (members := list(application.charged)) and level.contains(application.account.queue):
                amount = ONE if key == APPLICATIONS else _charge(application).get(key, 0)
                if amount:
                    yield members[0].pod, len(members), amount

    def holding(self) -> Iterator[Portion]:
        """Each application that is charged. Walks all pods."""
        for application in dict.fromkeys(self._roster.homes.values()):
            if pods := [member.pod for member in application.charged]:
                yield Portion(application.account.queue.name, pods, _charge(application))

    def waiting(self, now: float) -> Iterator[Portion]:
        """Each application that waits, in line order within its queue. Walks all waiting pods."""
        lines: dict[Application, tuple[list[Member], Cause | None]] = {}
        for account in self.backlogged:
            for members, cause in sorted(self.survey(account), key=lambda group: self._order(group[0][0], now)):
                lines.setdefault(self._roster.homes[members[0].pod.uid], ([], cause))[0].extend(members)
        for application, (members, cause) in lines.items():
            size = summed(member.assignment for member in members)
            for claim in {claim for member in members for claim in member.pod.claims}:
                add(size, claim.devices)
            if application.forming and application.gang:
                raise_to(size, application.gang.need())
            yield Portion(application.account.queue.name, [each.pod for each in members], size, cause and cause.reason)

    def explain(self, uid: str) -> Verdict | None:
        """Why a pod waits. `None` if it does not, or is about to be released."""
        if (request := self._in_line(uid)) is None or not (refusal := admission.check(request, self._backlog.context)):
            return None
        outlook = self._making_room.outlook(request) if refusal.frees_by_eviction else Why()
        if isinstance(outlook, Plan):
            words = explain.reclaiming(request, refusal, outlook.members())
            return explain.verdict(request, refusal._replace(reason=Reason.RECLAIMING, words=words))
        verdict, (excuse, words) = explain.verdict(request, refusal), outlook
        message = f"{verdict.message} Nothing is evicted for it: {words}." if words else verdict.message
        return verdict._replace(message=message, eviction_refused=excuse is Excuse.REFUSED)

    def victims(self, uid: str) -> list[Pod]:
        """The pods that are being evicted for a waiting pod, or would be by an engine that decides."""
        if (request := self._in_line(uid)) is None:
            return []
        if request.reclaim:
            return [victim.pod for victim in request.reclaim.victims]
        outlook = self._making_room.outlook(request)
        return [victim.pod for victim in self._making_room.awaited(outlook)] if isinstance(outlook, Plan) else []

    def unmet(self, leaf: Account) -> list[Key]:
        """The keys in which one of a leaf's first requests is within the leaf's guarantee, yet an ancestor is full."""
        if not leaf.queue.guaranteed:
            return []
        in_line = (request for request in self._backlog.requests.get(leaf, ()) if request.in_line)
        context, keys = self._backlog.context._replace(savings=None), set()
        for request in heapq.nsmallest(_FIRST_REQUESTS, in_line, key=lambda request: request.rank):
            refusal = admission.check(request, context)
            if refusal and (refusal.frees_by_eviction or refusal.reason is Reason.RECLAIMING):
                needs = fit.overall(request), *(need for part in charges.parts(request) for need in part.needs())
                for it in (it for need in needs for it in fit.shortages(request, need, context)):
                    is_owed = fairness.is_owed_at(it.level, leaf, it.key, 0 if request.reclaim else it.wanted)
                    keys.update([it.key] * (is_owed and it.level is not leaf and not it.principal))
        return sorted(keys - {APPLICATIONS})

    def explain_flavors(self, uid: str) -> dict[str, str]:
        """For each flavor of a waiting pod's queue, why the pod does not take that flavor."""
        if (request := self._in_line(uid)) is None:
            return {}
        member, context = self._roster.members[uid], self._backlog.context
        if self.refusal(request.application.account.queue.name, member.pod.namespace, member.pod.default_queue, False):
            return {}
        return explain.of_flavors(request, member, lambda need: of_quota.check_need(request, need, context))

    def back_offs(self, queue: str, now: float) -> dict[tuple[str, str], BackOff]:
        """A queue's back-offs, by their application's digest and their revision."""
        stored = self._roster.back_offs.get(queue, {}).items()
        return {(name, revision): it for name, each in stored for revision, it in each.items() if now < it.forgotten_at}

    def survey(self, account: Account) -> Iterator[tuple[list[Member], Cause | None]]:
        """A queue's waiting pods, in line order, in groups that wait for one cause.

        The engine may be used between two groups, which only makes the rest slightly out of date.
        """
        for request in sorted(self._requests(account), key=lambda request: request.members[0].rank):
            if request.members:
                it = admission.check(checked := request.as_asked(), self._backlog.context)
                level, excuse = it and (it.queue or account.queue).name, self._making_room.excuse(checked)
                detail = it and (level, it.principal, it.key, it.max, it.detail, it.words, excuse)
                yield request.members, it and Cause(it.reason, detail, it.retry_at)

    def version(self, account: Account) -> Hashable:
        """A value that changes whenever the reasons why a queue's own pods wait may have changed."""
        levels = (level for level in account.path if level is account or level.queue.limit or level.principals)
        pauses = [
            (saving.saver, saving.ripe, saving.paused_until) for _, saving in self._backlog.savings.on_path(account)
        ]
        return account.queue.generation, self._making_room.news, *(level.version for level in levels), *pauses

    def refusal(
        self, name: str, namespace: str, default_queue: str | None, as_if_enforced: bool = True
    ) -> Verdict | None:
        """Why a queue would not take a new pod from this namespace. Without `as_if_enforced`, why it will not."""
        context = self._backlog.context._replace(as_if_enforced=as_if_enforced)
        it = of_queues.refuses(context.tree.at(name), namespace, default_queue, context, had_leaf=False)
        return it and Verdict(it.reason, str(it.words), it.queue.name if it.queue else None)

    def position(self, uid: str, now: float) -> tuple[int, int] | None:
        """A waiting pod's position in its queue's line, and the number of pods in the line. Walks the queue."""
        if (member := self._roster.members.get(uid)) is None or not member.waits:
            return None
        line = [other for request in self._requests(self._roster.homes[uid].account) for other in request.members]
        own = self._order(member, now)
        return 1 + sum(self._order(other, now) < own for other in line), len(line)

    def _order(self, member: Member, now: float) -> tuple[int, int, int]:
        """A member's sort key in its leaf's present line. Where users take turns, each release can change the key."""
        home = self._roster.homes[member.pod.uid]
        turn = sum(fairness.users_turn(home.account, principal, now) for principal in home.principals_of(member.pod))
        return -member.pod.priority_in_line, turn, member.rank

    def _requests(self, account: Account) -> list[Request]:
        filed = self._backlog.requests.get(account, ())
        return [request for request in filed if request.members and request is not request.application.gang_request]

    def _in_line(self, uid: str) -> Request | None:
        """The request that stands in line for a pod, or `None` if the pod does not wait."""
        member = self._roster.members.get(uid)
        return self._roster.homes[uid].requests[member.kind].as_asked() if member and member.waits else None


def _charge(application: Application) -> Resources:
    whole = application.whole_charge()
    return summed([whole.charged, *({each.key: each.amount} for each in whole.devices or {})])
