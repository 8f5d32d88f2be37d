"""What each queue has been charged. Only `Ledger` changes the amounts.

    used      the assignments of released live pods
    reserved  the holds, which are kept for pods that are not released yet, and the descendants' idle unlent quota
    charged   used + reserved: what counts against a max. Above the max if the max was lowered, or a
              pod skipped the gate

A level's figures include all its descendants'. A claim that pods share is charged once at each level.
"""

import heapq
import itertools
from dataclasses import dataclass, field
from typing import Self

from gatekeeper.core.model.records import Devices, Past, Principal
from gatekeeper.core.model.resources import (
    APPLICATIONS,
    NOTHING,
    Key,
    Resources,
    add,
    excess,
    over_flavors,
    raise_to,
    summed,
)
from gatekeeper.core.quota.average_use import Average
from gatekeeper.core.quota.tree import Queue

#: Limit (queues): Users of a leaf, the heaviest, whose past use a new leader takes over.
MOST_USERS = 64


@dataclass(slots=True)
class Change:
    """What one step does to the ledger. It is posted once, however many pods the step moves."""

    charged: dict[Key, int] = field(default_factory=dict)
    reserved: Resources = NOTHING
    for_evictions: Resources = NOTHING
    #: How many more pods hold each claim's devices.
    devices: dict[Devices, int] | None = None
    demand: dict[Key, int] = field(default_factory=dict)
    admitted: int = 0
    waiting: int = 0
    waiting_jobs: int = 0
    bypassed: int = 0
    #: When the pod that this change puts in line was created, and when this change releases a pod.
    arrived: float | None = None
    served: float | None = None


class Account:
    """One queue's amounts."""

    def __init__(self, queue: Queue, parent: Self | None) -> None:
        self.queue, self.parent = queue, parent
        self.ancestors: tuple[Self, ...] = parent.path if parent else ()
        self.charged: dict[Key, int] = {}
        self.reserved: dict[Key, int] = {}
        #: The part of `reserved` that is for requests for which pods are being evicted.
        self.for_evictions: dict[Key, int] = {}
        #: What the queue leaves unused of its unlent quota. Its ancestors reserve that.
        self.idle: Resources = NOTHING
        #: The part of `reserved` that is the sum of the descendants' `idle`.
        self.unlent_below: dict[Key, int] = {}
        #: The part of `for_evictions` that the queue's unlent quota would be idle without; and its descendants' sum.
        self.spoken_for: Resources = NOTHING
        self.spoken_for_below: dict[Key, int] = {}
        #: Each user's and group's part of `charged`.
        self.principals: dict[Principal, dict[Key, int]] = {}
        #: How many charged pods hold each claim's devices: in all, and of each principal.
        self.devices: dict[tuple[Principal | None, Devices], int] = {}
        #: How many of each claim's holders are being evicted. Eviction keeps this count.
        self.devices_of_victims: dict[Devices, int] = {}
        #: The history of the queue, under `None`, and of each user. The ledger keeps it after the account closes.
        self.past: dict[Principal | None, Average] = {}
        #: What the queue's own waiting pods request. No decision needs the sum, so it is not posted to ancestors.
        self.own_demand: dict[Key, int] = {}
        #: `waiting` counts pods and Workloads, and `waiting_jobs` the Workloads.
        self.admitted = self.waiting = self.waiting_jobs = self.bypassed = 0
        #: How many keep the account open: the queue's applications and unlent quota, and its children's open accounts.
        self.holders = 0
        self.unserved_since = 0.0
        #: Changes with every change to the account, so that a reader can skip an unchanged queue.
        self.version = 0

    @property
    def path(self) -> tuple[Self, ...]:
        return (self,) + self.ancestors  # noqa: RUF005, twice as fast

    @property
    def waiting_pods(self) -> int:
        return self.waiting - self.waiting_jobs

    @property
    def used(self) -> Resources:
        return excess(self.charged, self.reserved)

    def holds(self, each: Devices) -> bool:
        """Whether this level is charged for a claim's devices."""
        return (None, each) in self.devices

    def keeps(self, each: Devices, principal: Principal | None) -> bool:
        """Whether this level is charged for a claim's devices, and still will be once the victims have gone."""
        return self.devices.get((principal, each), 0) > (0 if principal else self.devices_of_victims.get(each, 0))

    def idle_below(self, level: Self) -> Resources:
        """What an ancestor reserves for the unlent quota of this queue and of the queues between the two."""
        path = self.path
        return summed(it.idle for it in path[: path.index(level)])

    def yielding_at(self, level: Self, key: Key) -> int:
        """What a level holds for evictions, less other queues' unlent quota. A paid request may go before that."""
        path = self.path
        ours = sum(it.spoken_for.get(key, 0) for it in path[: path.index(level)]) if level.spoken_for_below else 0
        return level.for_evictions[key] - level.spoken_for_below.get(key, 0) + ours

    def charged_to(self, principal: Principal | None) -> Resources:
        return self.principals.get(principal, NOTHING) if principal else self.charged


class Ledger:
    """The queues' accounts. A queue has an account only while it or a descendant has an application or unlent quota."""

    def __init__(self) -> None:
        self.accounts: dict[Queue, Account] = {}
        self._versions = itertools.count(1)
        self._pasts: dict[str, dict[Principal | None, Average]] = {}

    def of(self, queue: Queue) -> Account:
        """A queue's account, or an empty account if the queue has none."""
        return self.accounts.get(queue) or Account(queue, self.of(queue.parent) if queue.parent else None)

    def demand(self, queue: Queue) -> Resources:
        """What the waiting pods of a queue and its descendants request. Walks the subtree."""
        demand: dict[Key, int] = {}
        for account in filter(None, map(self.accounts.get, queue.subtree())):
            add(demand, account.own_demand)
        return demand

    def open(self, queue: Queue) -> Account:
        if (account := self.accounts.get(queue)) is None:
            account = self.accounts[queue] = Account(queue, self.open(queue.parent) if queue.parent else None)
            account.past = self._pasts.pop(queue.name, account.past)
        account.holders += 1
        return account

    def close(self, account: Account) -> list[Queue]:
        """Undo one `open`. Returns the queues that this leaves without an account."""
        account.holders -= 1
        if account.holders:
            return []
        del self.accounts[account.queue]
        if account.past and account.queue.exists:
            self._pasts[account.queue.name] = account.past
        return [account.queue, *(self.close(account.parent) if account.parent else ())]

    def post(self, account: Account, principals: tuple[Principal, ...], change: Change, now: float) -> set[str]:
        """Apply a change along an account's path. Returns the claims that a level has begun or ceased to pay for."""
        version, arrived, claims = next(self._versions), change.arrived, set[str]()
        add(account.own_demand, change.demand)
        for level in account.path:
            level.version = version
            if change.served is not None:
                level.unserved_since = change.served
            elif arrived is not None and (arrived < level.unserved_since or not level.waiting):
                level.unserved_since = arrived
            level.admitted += change.admitted
            level.waiting += change.waiting
            level.waiting_jobs += change.waiting_jobs
            level.bypassed += change.bypassed
            if change.reserved:
                add(level.reserved, change.reserved)
            if change.for_evictions:
                add(level.for_evictions, change.for_evictions)
            if change.charged or change.devices:
                for principal in (None, *principals):
                    _charge(level, principal, change, claims, now)
        if account.queue.keeps_unlent and (change.charged or change.for_evictions or claims):
            self.keep_unlent(account, now)
        return claims

    def keep_unlent(self, account: Account, now: float) -> None:
        """Have the ancestors of each level on a path reserve what the level leaves unused of its unlent quota."""
        for level in account.path:
            if not (level.queue.unlent or level.idle or level.spoken_for):
                continue
            idle = dict(excess(level.queue.unlent, level.charged))
            # What is idle in one flavor takes room under a max over all flavors too.
            raise_to(idle, over_flavors(idle))
            certain = summed((excess(level.charged, level.for_evictions), level.spoken_for_below))
            spoken_for = excess(excess(level.queue.unlent, certain), idle) if level.for_evictions else NOTHING
            for above in level.ancestors if spoken_for != level.spoken_for else ():
                add(above.spoken_for_below, level.spoken_for, -1)
                add(above.spoken_for_below, spoken_for)
            level.spoken_for = spoken_for
            if idle != level.idle:
                add(more := dict(idle), level.idle, -1)
                level.idle, level.version = idle, next(self._versions)
                for above in level.ancestors:
                    above.version = level.version
                    add(above.reserved, more)
                    add(above.unlent_below, more)
                    _charge(above, None, Change(more), set(), now)

    def move(
        self, account: Account, old: tuple[Principal, ...], new: tuple[Principal, ...], whole: Change, now: float
    ) -> None:
        """Move the charge `whole` from the `old` principals to the `new` ones, at every level of an account's path."""
        undone = Change({key: -n for key, n in whole.charged.items()})
        undone.devices = {each: -n for each, n in (whole.devices or {}).items()}
        for level in account.path:
            for principals, change in ((old, undone), (new, whole)):
                for principal in principals:
                    _charge(level, principal, change, set(), now)

    # The past.

    def past(self, queue: Queue, now: float) -> Past | None:
        """A queue's history as of `now`, with its heaviest users'. Also drops averages that have decayed to nothing."""
        account = self.of(queue)
        averages, amounts = account.past or self._pasts.get(queue.name, {}), {}
        for principal, average in list(averages.items()):
            if queue.half_life:
                average.advance(now, account.charged_to(principal), queue.capacity, queue.half_life)
                amounts[principal] = {key: n for key, n in average.rounded().items() if key != APPLICATIONS}
            if not (queue.half_life and (amounts[principal] or account.charged_to(principal))):
                del averages[principal]
        if not (own := amounts.pop(None, None)):
            return None
        heaviest = heapq.nlargest(MOST_USERS, amounts.items(), key=lambda item: _weight(item[1], own))
        return Past(now, own, {principal.name: each for principal, each in heaviest if principal and each})

    def remember(self, queue: Queue, past: Past) -> None:
        averages = self.accounts[queue].past if queue in self.accounts else self._pasts.setdefault(queue.name, {})
        # A user whose first pod was the cause of the write had no past to store yet.
        averages.update({principal: Average(past.at) for principal in averages})
        averages[None] = Average(past.at, dict(past.amounts))
        for name, amounts in past.users.items():
            averages[Principal("user", name)] = Average(past.at, dict(amounts))

    def begin_past(self, account: Account, now: float) -> None:
        """Start the averages of a queue that has just got a half-life."""
        if account.queue.half_life:
            for principal in (None, *account.principals):
                _charge(account, principal, Change(), set(), now)

    def forget_past(self, name: str) -> None:
        self._pasts.pop(name, None)


def _charge(level: Account, principal: Principal | None, change: Change, claims: set[str], now: float) -> None:
    queue, charged = level.queue, level.principals.setdefault(principal, {}) if principal else level.charged
    if queue.half_life and (principal is None or (queue.is_leaf and principal.kind == "user")):
        average = level.past.get(principal) or level.past.setdefault(principal, Average(now))
        average.advance(now, charged, queue.capacity, queue.half_life)
    add(charged, change.charged)
    if change.devices:
        for each, more in change.devices.items():
            was_held = (principal, each) in level.devices
            add(level.devices, {(principal, each): more})
            if was_held != ((principal, each) in level.devices):
                add(charged, {each.key: each.amount}, -1 if was_held else 1)
                claims.add(each.claim)
    if principal and not charged:
        del level.principals[principal]


def _weight(amounts: Resources, total: Resources) -> float:
    return max((amount / total[key] for key, amount in amounts.items() if key in total), default=0)
