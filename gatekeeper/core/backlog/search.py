"""Finds the first request, in fair order, that passes a test.

A failed test gives thresholds. Every node and branch in which nothing passed keeps the lowest thresholds, and until one
is reached, later searches look only at the entries that have changed. So a search costs the depth of the indexes,
whatever the size of the backlog.
"""

from collections.abc import Callable, Hashable

from gatekeeper.core.backlog.branch import Branch
from gatekeeper.core.backlog.index import Index, tick
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.rules import fairness
from gatekeeper.core.rules.refusal import Thresholds, lower
from gatekeeper.core.workloads.application import Request

#: Failures cached per node. A full level is short of one resource after one release, and of another after the next.
_FAILURES_KEPT = 8
_TESTS_AT_ONCE = 16


class Unfinished(Exception):
    """A search has run all the tests that one step allows. Its failures are cached, so the next search gets further."""


class Search:
    def __init__(
        self,
        kind: Hashable,
        test: Callable[[Request], Thresholds | None],
        order: Callable[[Request], int],
        until_owed: Callable[[Account, Request], Thresholds | None] | None = None,
    ) -> None:
        """Searches of one `kind` share their failures. `test` gives `None` for a request that passes. `until_owed`
        gives `None` for a request that its queue is owed; omit it to ignore guarantees. `order` sorts a line with
        users."""
        self._kind, self._test, self._order, self._until_owed = kind, test, order, until_owed
        self._refused = self._passed_over = 0

    def first(self, branch: Branch, until: Thresholds) -> Request | None:
        """A branch's first request that passes the test. If none does, add the branch's thresholds to `until`."""
        account, found, own = branch.account, None, branch.failures.get(self._kind)
        if own is None or (own and not _stands(own, account)):
            own = {}
            if branch.line.keys:
                found = self._scan(branch.line, account, own, ranked=bool(branch.principals))
            if not found and branch.children.keys:
                if account.queue.promised and self._until_owed:
                    found = self._scan(branch.children, account, {}, owed=True)
                found = found or self._scan(branch.children, account, own)
            if found:
                return found
            own = branch.failures[self._kind] = own and branch.not_its_own(own)
        if own:
            lower(until, own)
        return None

    def _scan(
        self,
        node: Index[Request | Branch],
        account: Account,
        until: Thresholds,
        ranked: bool = False,
        owed: bool = False,
    ) -> Request | None:
        """An index node's first passing request. If `ranked`, read on: a branch's key is only its first rank."""
        kind = (self._kind, "owed") if owed else self._kind
        failures, known, since = node.failures.get(kind, []), None, -1
        for at, failure in enumerate(failures):
            if not failure[0] or _stands(failure[0], account):
                known, since = failure
                if at:
                    failures.insert(0, failures.pop(at))
                break
        if known is not None and since > max(node.changed):
            lower(until, known)
            return None
        if self._refused >= _TESTS_AT_ONCE:
            raise Unfinished
        best, own, refused, passed_over = None, known.copy() if known else {}, 0, self._passed_over
        for at, changed in enumerate(node.changed):
            if changed < since:
                continue
            if best and (not ranked or node.keys[at][0] > self._order(best)):
                break
            entry = node.entries[at]
            if node.is_inner:
                found = self._scan(entry, account, own, ranked, owed)
            elif isinstance(entry, Branch):
                found = self._if_owed(entry, own) if owed else self.first(entry, own)
            elif (thresholds := self._test(entry)) is None:
                found = entry
            else:
                found, refused = None, refused + 1
                lower(own, thresholds)
            if found and (best is None or self._order(found) < self._order(best)):
                best = found
        if best:
            return best
        if passed_over == self._passed_over:
            # The failure that it extends stays if it rests on fewer gauges, since it may outlast this one.
            others = failures[known is not None and len(known) == len(own) :]
            node.failures[kind] = [(own, tick()), *others[: _FAILURES_KEPT - 1]]
            # A threshold may be reached from the start. Were such tests counted, a search might never get further.
            if refused and _stands(own, account):
                self._refused += refused
        if own:
            lower(until, own)
        return None

    def _if_owed(self, child: Branch, until: Thresholds) -> Request | None:
        account, test, until_owed = child.account, self._test, self._until_owed
        if not (below := fairness.below_guarantee(account)) or not (found := self.first(child, until)):
            return None
        assert until_owed is not None
        if until_owed(account, found) is None:
            return found

        def may_be_owed(request: Request) -> Thresholds | None:
            # What a request needs changes unannounced with its gang's reservation, and with the flavor that has room.
            role = request.role
            varies = (role and role.reserved) or request.application.account.queue.offer
            thresholds = None if varies else until_owed(account, request)
            return test(request) if thresholds is None else thresholds

        # A later request that is owed goes first once this one no longer passes, and no threshold says when that is.
        search = Search((self._kind, account, *below), may_be_owed, self._order)
        self._passed_over += search.first(child, until) is not None
        self._refused += search._refused
        return None


def _stands(thresholds: Thresholds, account: Account) -> bool:
    for gauge, amount in thresholds.items():  # noqa: SIM110, on the path of every event
        if gauge.read(gauge, account) >= amount:
            return False
    return True
