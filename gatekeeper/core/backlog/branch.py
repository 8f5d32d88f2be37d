"""The waiting requests of one queue's subtree, or of one user or group within a leaf."""

from collections.abc import Hashable
from typing import Any, Self

from gatekeeper.core.backlog.index import Index
from gatekeeper.core.model.records import Principal
from gatekeeper.core.model.resources import Key
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.rules import fairness
from gatekeeper.core.rules.refusal import Thresholds
from gatekeeper.core.workloads.application import Request
from gatekeeper.core.workloads.member import with_turn


class Branch:
    """A node of the backlog's tree. A change to its own account or principal must `touch` the branch. So its cached
    failures rest only on the levels above, and a queue that is full by itself costs a search nothing."""

    __slots__ = (
        *("account", "children", "failures", "is_roomy", "largest", "line", "pace", "parent"),
        *("period", "position", "principal", "principals", "turn"),
    )

    def __init__(self, account: Account, parent: Self | None, principal: Principal | None = None) -> None:
        self.account, self.parent, self.principal = account, parent, principal
        #: The branch's own requests by rank, and its principals' branches by the rank of their first request.
        self.line: Index[Request | Branch] = Index()
        self.principals: dict[Principal, Branch] = {}
        #: The child queues' branches, by their turn.
        self.children: Index[Request | Branch] = Index()
        #: The branch's key in its parent's index. Keys end in an id, since the rest may be stale and so not unique.
        self.position: Any = None
        #: A user's turn; the period in which `position` was worked out; and the pace by which the entries were sorted.
        self.turn = self.period = 0
        self.pace = account.queue.pace
        #: By resource, the most that any request filed under this branch has needed, in any flavor.
        self.largest: dict[Key, int] = {}
        #: Whether `largest` was found to fit in what is free, and nothing has become tighter since.
        self.is_roomy = False
        #: For each kind of search, the thresholds of its last failure here.
        self.failures: dict[Hashable, Thresholds] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.line.keys or self.children.keys)

    def may_be_short(self) -> bool:
        """Whether a request here may need more than this level has free. Only a queue's branch ever says yes."""
        if self.is_roomy or self.principal:
            return False
        charged, largest = self.account.charged, self.largest
        for key, resource, most in self.account.queue.limited:
            if largest.get(resource, 0) > most - charged.get(key, 0):
                return True
        self.is_roomy = True
        return False

    def not_its_own(self, thresholds: Thresholds) -> Thresholds:
        if self.principal:
            return {gauge: amount for gauge, amount in thresholds.items() if gauge.principal != self.principal}
        return {gauge: amount for gauge, amount in thresholds.items() if gauge.account is not self.account}

    def touch(self) -> None:
        """Forget this branch's cached failures, and mark the branch as changed in its parent."""
        self.failures.clear()
        if self.parent and self.position:
            (self.parent.line if self.principal else self.parent.children).touch(self.position)

    def is_stale(self, now: float) -> bool:
        """Whether the branch's turn may be later than its key shows. Only holding quota makes a turn later."""
        if self.parent is None or not (pace := self.parent.account.queue.pace):
            return False
        return self.period != fairness.period(pace, now) and bool(self.account.charged_to(self.principal))

    def move(self, is_empty: bool, now: float) -> None:
        """Forget cached failures. Re-sort this branch in its parent, or remove an empty branch."""
        self.failures.clear()
        if self.parent is None:
            return
        index = self.parent.line if self.principal else self.parent.children
        position: Any = None
        pace = self.parent.account.queue.pace
        self.period = fairness.period(pace, now) if pace else 0
        if self.principal and not is_empty:
            self.turn = fairness.users_turn(self.account, self.principal, now)
            position = with_turn(self.line.keys[0][0], self.turn), id(self)
        elif not is_empty:
            position = *fairness.turn(self.account, now), id(self)
        if position and position == self.position:
            index.touch(position)
            return
        if self.position:
            index.remove(self.position)
        if position:
            index.add(position, self)
        self.position = position
