"""The waiting requests. Keeps the indexes and the savings in step with the ledger, and finds the next request.

Changes only mark work here, so a burst of events costs each request one look.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterable
from typing import Protocol

from gatekeeper.core.backlog.branch import Branch
from gatekeeper.core.backlog.search import Search, Unfinished
from gatekeeper.core.model.agenda import Agenda
from gatekeeper.core.model.dependents import Dependents
from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import DRIVERS, Principal
from gatekeeper.core.model.resources import APPLICATIONS, Key, Resources, raise_to, resource_of
from gatekeeper.core.model.timers import Timers
from gatekeeper.core.quota.ledger import Account, Change
from gatekeeper.core.quota.tree import Tree
from gatekeeper.core.rules import admission, fairness, fit, of_quota, thresholds
from gatekeeper.core.rules.refusal import Gauge, Refusal, Thresholds
from gatekeeper.core.rules.rule import Context
from gatekeeper.core.rules.saving import Firsts, Savings
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Application, Effects, Request
from gatekeeper.core.workloads.member import with_turn


class Reclaimer(Protocol):
    """What the search asks about evicting for a request that does not fit."""

    @property
    def is_active(self) -> bool: ...

    def until_victims(self, request: Request) -> Thresholds | None:
        """The thresholds at which to look for a request's victims again, or `None` if it has victims now."""

    def need_of(self, request: Request) -> Resources | None:
        """What a request would need in the flavors of the victims that were found for it."""


class Backlog:
    def __init__(self, tree: Tree) -> None:
        self.savings = Savings()
        #: The context for every rule's check. The engine moves its time on.
        self.context = Context(tree, 0.0, self.savings)
        self.timers: Timers[Account | Request] = Timers()
        #: Each queue's own requests, with their index keys: rank, id and branch. `None` for a request not in line.
        self.requests: dict[Account, dict[Request, tuple[int, int, Branch] | None]] = {}
        self._branches: dict[Account, Branch] = {}
        self._principals: Dependents[Branch] = Dependents()
        self._claims: Dependents[Request] = Dependents()
        #: Levels that save up for an application that has yet to start.
        self._saving_for_new: dict[Account, None] = {}
        self._root: Branch | None = None
        self._searched = True
        self._reviewed: set[Account] = set()

        self.agenda = Agenda(self.timers, self._expire)
        self._to_file = self.agenda.chore(self._file)
        self._to_touch = self.agenda.chore(self._touch)
        self._to_review = self.agenda.chore(self._review)
        self._to_retest = self.agenda.chore(self._retest)
        self._new_rules: set[Account] = set()
        #: Caches `_other_reason` until the ledger or the rules change, since reviews ask for each level and resource.
        self._other_reasons: dict[Request, Thresholds | None] = {}

    # What has changed.

    def posted(self, application: Application, effects: Effects, claims: Collection[str]) -> None:
        self._to_file.update(effects.requests)
        if claims:
            self.claims_changed(claims)
        account = application.account
        if effects.charged or claims or effects.waiting:
            self.look_at(account)
        if effects.charged or claims:
            self._other_reasons.clear()
            if claims or max(effects.charged.values()) > 0:
                self._tighten(account.path)
            if application.principals:
                self.moved(account, effects, application.principals)
            # If that took the last slot under some level, savers there now wait for another reason than quota.
            if effects.charged.get(APPLICATIONS, 0) > 0 and APPLICATIONS in account.queue.capacity:
                limits = ((level, level.queue.limit.get(APPLICATIONS, math.inf)) for level in account.ancestors)
                if any(level.charged[APPLICATIONS] >= most for level, most in limits):
                    self._to_review.update(self._saving_for_new)

    def claims_changed(self, claims: Iterable[str]) -> None:
        for claim in claims:
            self._to_file.update(dict.fromkeys(self._claims.of(claim)))

    def moved(self, account: Account, change: Change, *principals: tuple[Principal, ...]) -> None:
        """Note a change in what these principals are charged in a leaf, so that their branches are searched again."""
        self._other_reasons.clear()
        for principal in itertools.chain(*principals):
            branches: Iterable[Branch] = self._principals.of(principal)
            if not self._may_bind(principal, account, change):
                # Only the principal's turn in this leaf has changed.
                branches = (branch for branch in branches if branch.account is account)
            self._to_touch.update(dict.fromkeys(branches))

    def _may_bind(self, principal: Principal, leaf: Account, change: Change) -> bool:
        """Whether a principal's limit above a leaf is too tight for some request, or was so before a change."""
        if change.devices or fit.is_drivers(principal):
            return True
        for level in leaf.ancestors:
            if (maxima := fit.limits(level, principal, True)) and (branch := self._branches.get(level)):
                charged = level.charged_to(principal)
                for key, most in maxima.items():
                    wanted = ONE if key == APPLICATIONS else branch.largest.get(resource_of(key), 0)
                    if wanted > most - charged.get(key, 0) - abs(change.charged.get(key, 0)):
                        return True
        return False

    def new_amounts(self, account: Account) -> None:
        self._other_reasons.clear()
        self.look_at(account)
        self._tighten([account])
        self._to_review[account] = None
        # Its drivers' limit and its users' turns rest on its amounts, and its children's turns on its pace.
        branch = self._branches.get(account)
        if branch and (branch.pace or account.queue.pace or DRIVERS in branch.principals):
            self._to_touch.update(dict.fromkeys(branch.principals.values()))
            if branch.pace != account.queue.pace:
                self._to_touch.update({child: None for child in self._branches.values() if child.parent is branch})
            branch.pace = account.queue.pace

    def new_rules(self, account: Account) -> None:
        self.new_amounts(account)
        self._to_file.update(dict.fromkeys(self.requests.get(account, ())))
        self._new_rules.add(account)

    def refile(self, request: Request) -> None:
        self._to_file[request] = None

    def search_again(self) -> None:
        """Have `first` search again, because a gauge outside the ledger has moved."""
        self._searched = False

    def look_at(self, account: Account) -> None:
        """Forget the failures that rest on an account's own gauges."""
        while account not in self._branches and account.parent:
            account = account.parent
        if branch := self._branches.get(account):
            self._to_touch[branch] = None

    def _tighten(self, accounts: Iterable[Account]) -> None:
        for account in accounts:
            if branch := self._branches.get(account):
                branch.is_roomy = False

    # The work that follows.

    @property
    def has_work(self) -> bool:
        return not self._searched or self.agenda.has_work

    def _expire(self, due: Account | Request, now: float) -> None:
        if isinstance(due, Request):
            self._to_file[due] = None
        else:
            self._to_review[due] = None

    def _file(self, request: Request, now: float) -> None:
        self.timers.cancel(request)
        self._other_reasons.pop(request, None)
        application = request.application
        filed = self.requests.setdefault(application.account, {})
        before = filed.pop(request, None)
        key = (request.rank, id(request), self._branch_of(request)) if request.in_line else None
        # What has not moved is left in place, or new rules would leave a backlog's worth for one collection to visit.
        key = before if key == before else key
        if request.members:
            filed[request] = key
        elif not filed:
            del self.requests[application.account]
        self._claims.note(request, *({claim.uid for claim in request.claims} if key else ()))
        if before is not None and before is not key:
            before[2].line.remove(before)
            self._to_touch[before[2]] = None
        if key is None:
            return
        branch = key[2]
        if before is key:
            branch.line.touch(key)
        else:
            branch.line.add(key, request)
        most = charges.at_most(request)
        level: Branch | None = branch
        while level and raise_to(level.largest, most):
            level.is_roomy, level = False, level.parent
        self._to_touch[branch] = None
        # Until a new branch has its place, its parent may look empty.
        if branch.position is None:
            self._touch(branch, now)

    def _touch(self, branch: Branch | None, now: float) -> None:
        self._searched = False
        while branch:
            self._to_touch.pop(branch, None)
            is_empty = branch.is_empty
            branch.move(is_empty, now)
            if is_empty:
                self._drop(branch)
            if is_empty or branch.account in self.savings.levels or branch.may_be_short():
                self._to_review[branch.account] = None
            # It is likely to be next, and finding it out of date only then would waste a search.
            if branch.pace and (front := branch.children.first()) and front.is_stale(now):
                self._to_touch[front] = None
            branch = branch.parent

    def _review(self, level: Account, now: float) -> None:
        afresh = level in self._new_rules
        self._new_rules.discard(level)
        try:
            when = self.savings.review(level, now, self, afresh)
        except Unfinished:
            self._to_review[level] = None
            return
        self.timers.set(level, when)
        if any(not saving.saver.application.has_slot for saving in self.savings.levels.get(level, {}).values()):
            self._saving_for_new[level] = None
        else:
            self._saving_for_new.pop(level, None)

    def first(self, now: float, reclaimer: Reclaimer) -> Request | None:
        """The next request to release, or to evict for. After `None`, there may be more work to step through."""
        if self._searched:
            return None
        try:
            request = self._first_admitted(self._root, self.context, reclaimer if reclaimer.is_active else None)
        except Unfinished:
            return None
        if request is None:
            self._searched = True
        elif stale := self._stale_turn(request, now):
            self._to_touch[stale] = None
            return None
        # A slot for an application may have opened elsewhere, so that someone in its leaf can now save up.
        elif APPLICATIONS in (leaf := request.application.account).queue.capacity and leaf not in self._reviewed:
            self._reviewed.add(leaf)
            self.look_at(leaf)
            return None
        self._reviewed.clear()
        return request

    def _first_admitted(
        self, branch: Branch | None, context: Context, reclaimer: Reclaimer | None = None
    ) -> Request | None:
        def test(request: Request) -> Thresholds | None:
            # Most that wait do not fit, and that is much cheaper to learn than why.
            if until := thresholds.waits_for(request, context):
                if reclaimer is None:
                    return until
                return None if (more := reclaimer.until_victims(request)) is None else until | more
            refusal = admission.but_for_quota(request, context)
            return refusal and self._until(request, refusal)

        def until_owed(child: Account, request: Request) -> Thresholds | None:
            need = reclaimer.need_of(request) if reclaimer else None
            return fairness.until_owed(child, need or charges.given(request, fit.choose(request, context)))

        kind = "victims" if reclaimer else context.savings is None
        return Search(kind, test, self._order, until_owed).first(branch, {}) if branch else None

    def _until(self, request: Request, refusal: Refusal) -> Thresholds:
        if refusal.retry_at is not None:
            self.timers.set(request, refusal.retry_at)
        return refusal.until or {}

    def _line_of(self, request: Request) -> Branch:
        key = self.requests[request.application.account][request]
        assert key is not None
        return key[2]

    def _order(self, request: Request) -> int:
        return with_turn(request.rank, self._line_of(request).turn)

    def _stale_turn(self, request: Request, now: float) -> Branch | None:
        branch = self._line_of(request)
        while branch.parent and not branch.is_stale(now):
            branch = branch.parent
        return branch if branch.parent else None

    # What saving up asks.

    def may_save(self, request: Request) -> bool:
        return self._other_reason(request) is None

    def first_short(self, level: Account, free: Resources, amounts: Callable[[Request], Resources]) -> Firsts:
        found = self._first_short(level, free, amounts)
        for request in set(found.values()):
            if stale := self._stale_turn(request, self.context.now):
                self._to_touch[stale] = None
                raise Unfinished
        return found

    def _first_short(self, level: Account, free: Resources, amounts: Callable[[Request], Resources]) -> Firsts:
        if (branch := self._branches.get(level)) is None:
            return {}
        largest = branch.largest
        keys = [key for key, resource, _ in level.queue.limited if largest.get(resource, 0) > free.get(key, math.inf)]
        found = {}
        if len(keys) > 1:
            # The order differs by key only if a queue below its guarantee has a request that may save. `owed` collects
            # such queues. With none, the first request is the first for every key that the request is short of.
            owed: list[Account] = []
            search = Search("savers", self._other_reason, self._order, lambda child, _: owed.append(child))
            if (first := search.first(branch, {})) is None:
                return {}
            wanted = amounts(first)
            found = {} if owed else {key: first for key in keys if wanted.get(key, 0) > free[key]}
        for key in keys:
            if key not in found and (first := self._first_short_of(branch, key, free[key])):
                found[key] = first
        return found

    def _first_short_of(self, branch: Branch, key: Key, free: int) -> Request | None:
        level = branch.account

        def test(request: Request) -> Thresholds | None:
            role = request.role
            if (amount := charges.amounts(request, level).get(key, 0)) > free:
                return self._other_reason(request)
            if role and key in role.reserved:
                return {Gauge(_scarcity, level, key, None, role): 1 - charges.at_most(request).get(resource_of(key), 0)}
            return {Gauge(_scarcity, level, key): 1 - amount}

        search = Search((level, key), test, self._order, lambda child, _: fairness.until_owed_in(child, key))
        return search.first(branch, {})

    def first_but_for_savings(self, level: Account) -> Request | None:
        return self._first_admitted(self._branches.get(level), self.context._replace(savings=None))

    def _other_reason(self, request: Request) -> Thresholds | None:
        if request.application.account.queue.backfill_for == math.inf:
            return {}
        if request not in self._other_reasons:
            check = admission.but_for_quota if of_quota.lacks_only_room(request) else admission.check
            it = check(request, Context(self.context.tree, self.context.now))
            self._other_reasons[request] = None if it is None or it.lacks_room else self._until(request, it)
        return self._other_reasons[request]

    def changed(self, saver: Request) -> None:
        self._to_retest[saver] = None

    def _retest(self, saver: Request, now: float) -> None:
        if key := self.requests.get(saver.application.account, {}).get(saver):
            branch: Branch | None = key[2]
            key[2].line.touch(key)
            # No level remembers anything of a branch that remembers nothing itself.
            while branch and branch.failures:
                branch.touch()
                branch = branch.parent
        self._searched = False

    # Branches exist only while something waits in them.

    def _branch_of(self, request: Request) -> Branch:
        branch = self._branch(request.application.account)
        for principal in reversed(request.principals):
            if principal not in branch.principals:
                branch.principals[principal] = Branch(branch.account, branch, principal)
                self._principals.note(branch.principals[principal], principal)
            branch = branch.principals[principal]
        return branch

    def _branch(self, account: Account) -> Branch:
        if (branch := self._branches.get(account)) is None:
            branch = self._branches[account] = Branch(account, self._branch(account.parent) if account.parent else None)
            self._root = self._root if account.parent else branch
        return branch

    def _drop(self, branch: Branch) -> None:
        if branch.parent and branch.principal:
            branch.parent.principals.pop(branch.principal, None)
            self._principals.note(branch)
        else:
            self._branches.pop(branch.account, None)
            self._root = None if branch is self._root else self._root


def _scarcity(gauge: Gauge, asker: Account) -> float:
    """How scarce a key is at a level: the negative of what is free there plus what a gang's role has reserved."""
    _, level, key, _, role = gauge
    free = max(level.queue.limit[key] - level.charged.get(key, 0), 0)
    return -free - (role.reserved.get(key, 0) if role else 0)
