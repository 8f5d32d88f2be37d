"""The queues that exist under one configuration, dynamic ones included, and where an application goes."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gatekeeper.core.model.quantity import quote
from gatekeeper.core.model.records import ROOT, QueueSpec, parent_name
from gatekeeper.sources.interning import intern
from gatekeeper.sources.yunikorn import access, amounts
from gatekeeper.sources.yunikorn.access import Unplaced, User
from gatekeeper.sources.yunikorn.configuration import Configuration
from gatekeeper.sources.yunikorn.limits import OTHERS
from gatekeeper.sources.yunikorn.namespaces import PLAIN, Namespace
from gatekeeper.sources.yunikorn.queue import DEEPEST_QUEUE, NO_TERMS, PREEMPTION_POLICY, SORT_POLICY, Queue, Terms
from gatekeeper.sources.yunikorn.rules import Applicant
from gatekeeper.sources.yunikorn.submissions import LONGEST_USER_INFO, Submission

# No queue of YuniKorn's can have a name in brackets.
#: A leaf without limits, for the pods that are left to YuniKorn.
UNPLACED = f"{ROOT}.(unplaced)"
#: A leaf for the applications that still run in a queue which has become a parent.
REMAINING = ".(remaining)"


class Seat(NamedTuple):
    """An application's place in a queue. A dynamic queue exists until its last seat is given up."""

    partition: "Partition"
    queue: str
    user: str = ""
    group: str = ""
    #: Why the application was not placed, if `queue` is `UNPLACED`.
    doubt: str = ""


class Partition:
    def __init__(self, configuration: Configuration | None, namespaces: Mapping[str, Namespace]) -> None:
        self.configuration = configuration
        self.namespaces = namespaces
        self._configured = {queue.path: queue for queue in configuration.root.subtree()} if configuration else {}
        rules = configuration.rules if configuration else []
        self._creates = any(rule.create for rule in rules)
        self._instructions = sum(link.filter.instructions for rule in rules for link in rule.chain)
        #: The number of seats in each dynamic leaf, and below each dynamic parent.
        self._leaves: Counter[str] = Counter()
        self._parents: Counter[str] = Counter()
        #: For a leaf that a rule has created, the last namespace to give it a quota, if any has.
        self._created: dict[str, str] = {}
        #: The queues whose `spec` the engine has yet to hear of, parents first.
        self.changed: dict[str, None] = dict.fromkeys([ROOT, *self._configured])

    def seat(self, submission: Submission, running_in: str | None) -> Seat:
        """Give an application a seat in a queue. A running one stays in `running_in`, whatever the rules now say."""
        if self.configuration is None:
            return self.leave_out("no valid YuniKorn configuration has been seen")
        user = User(
            submission.user, submission.groups or (None if self.configuration.resolves_groups else (submission.user,))
        )
        try:
            placed = self._place(self.configuration, submission, user)
        except Unplaced as doubt:
            if running_in is None:
                return self.leave_out(str(doubt))
            placed = None
        path = self._leaf_for(running_in) if running_in else placed
        assert path is not None
        if path == placed and path not in self._configured:
            giver = submission.namespace if self.namespaces.get(submission.namespace, PLAIN).has_quota else ""
            if path not in self._created or giver not in ("", self._created[path]):
                self._created[path], self.changed[path] = giver, None
        self._count(path, 1)
        # Where no user is limited, the ledger is spared an account for each.
        limited = any(queue.users.own for queue in self._nearest(path).lineage)
        return Seat(self, intern(path), submission.user if limited else "", self._group(path, user))

    def leave_out(self, doubt: str) -> Seat:
        self._count(UNPLACED, 1)
        return Seat(self, UNPLACED, doubt=doubt)

    def give_up(self, seat: Seat) -> None:
        self._count(seat.queue, -1)

    def namespace_changed(self, name: str) -> None:
        self.changed |= {path: None for path, giver in self._created.items() if giver == name}

    def names(self) -> list[str]:
        return [*self._configured, *self._leaves, *self.changed]

    def spec(self, path: str) -> QueueSpec | None:
        queue = self._configured.get(path)
        if queue is None and path not in self._leaves and path != ROOT:
            return None
        terms = self._terms(path)
        return QueueSpec(
            path,
            max=amounts.for_core(terms.max),
            guaranteed=amounts.for_core(terms.guaranteed),
            max_applications=terms.applications or None,
            backfill_for=math.inf if path == ROOT else None,
            user_limits=queue.users.own if queue else {},
            group_limits=queue.groups.own if queue else {},
            # Gating must not disable YuniKorn's preemption, which takes back a guarantee from a full ancestor.
            overdraft=amounts.for_core(terms.guaranteed) if self._can_preempt(path, terms) else {},
        )

    def _place(self, configuration: Configuration, submission: Submission, user: User) -> str:
        if not user.name:
            raise Unplaced(f"its user.info annotation is longer than {LONGEST_USER_INFO} characters")
        if self._instructions * user.steps > access.MOST_STEPS:
            raise Unplaced("matching its user and groups against the placement filters could take too long")
        if submission.groups and not access.USER_NAME.fullmatch(user.name):
            raise Unplaced(f"{quote(user.name)} is not a valid user name")
        parent_queue = self.namespaces.get(submission.namespace, PLAIN).parent_queue
        applicant = Applicant(
            user, submission.queue, {"namespace": submission.namespace, "namespace.parentqueue": parent_queue}
        )
        for path in self._proposals(configuration, applicant):
            if not path.startswith(f"{ROOT}.") and path != ROOT:
                raise Unplaced(f"{path} is not under {ROOT}")
            acls = [acl for queue in self._nearest(path).lineage for acl in queue.acls]
            if self._is_leaf(path) is False or not access.admits(acls, user):
                continue
            if path.count(".") >= DEEPEST_QUEUE:
                raise Unplaced(f"its queue would be more than {DEEPEST_QUEUE} levels deep")
            if leaf := self._leaf_above(path):
                raise Unplaced(f"{path} would be under the leaf {leaf}")
            terms = self._configured[path].terms if path in self._configured else self._nearest(path).template
            if submission.gang and configuration.gangs and terms.policy(SORT_POLICY) == "fair":
                raise Unplaced(f"{path} sorts applications fairly, and so takes no gang")
            return path
        raise Unplaced(f"no placement rule gives a leaf queue that {quote(user.name)} may submit to")

    def _proposals(self, configuration: Configuration, applicant: Applicant) -> Iterator[str]:
        yield from filter(None, (rule.propose(applicant, self._is_leaf) for rule in configuration.rules))
        if self._is_leaf(fallback := f"{ROOT}.default"):
            yield fallback

    def _is_leaf(self, path: str) -> bool | None:
        if queue := self._configured.get(path):
            return queue.is_leaf
        return True if path in self._leaves else False if path in self._parents else None

    def _nearest(self, path: str) -> Queue:
        """The nearest configured queue at or above `path`."""
        while path not in self._configured:
            path = parent_name(path)
        return self._configured[path]

    def _leaf_above(self, path: str) -> str | None:
        while (is_leaf := self._is_leaf(path := parent_name(path))) is None:
            pass
        return path if is_leaf else None

    def _leaf_for(self, path: str) -> str:
        """The leaf in which to charge an application that runs in the queue `path`.

        The engine releases only into leaves, so a queue that has gone must not make a parent of another.
        """
        return path + REMAINING if self._is_leaf(path) is False else self._leaf_above(path) or path

    def _group(self, path: str, user: User) -> str:
        if not user.groups:
            return ""
        groups = set(user.groups)
        for queue in self._nearest(path).lineage:
            # `*` is always last.
            for name in queue.groups.own:
                if name in groups or name == OTHERS:
                    return name
        return ""

    def _terms(self, path: str) -> Terms:
        if queue := self._configured.get(path):
            return queue.terms
        if path not in self._created:
            return NO_TERMS
        return self.namespaces.get(self._created[path], PLAIN).over(self._nearest(path).template)

    def _can_preempt(self, path: str, terms: Terms) -> bool:
        """Whether YuniKorn could preempt pods for this leaf.

        A fence confines the victims, but their quota is freed at every level.
        """
        policy = terms.policy(PREEMPTION_POLICY)
        if not (self.configuration and self.configuration.preempts and terms.guaranteed and self._is_leaf(path)):
            return False
        lineage = self._nearest(path).lineage
        fence = next((queue for queue in lineage if queue.terms.policy(PREEMPTION_POLICY) == "fence"), lineage[-1])
        return policy != "fence" and (self._creates or fence.victims > (policy != "disabled"))

    def _count(self, leaf: str, sign: int) -> None:
        path, seats = leaf, self._leaves
        while path not in self._configured and path != ROOT:
            if path not in seats or not seats[path] + sign:
                self.changed[leaf] = None
            seats[path] += sign
            if not seats[path]:
                del seats[path]
                self._created.pop(path, None)
            path, seats = parent_name(path), self._parents
