"""The state of one search for victims: the quota that a request lacks, and the reason if no victim is found."""

import math
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from gatekeeper.core.eviction.leaving import Leaving
from gatekeeper.core.model.resources import Key, Resources
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.workloads.application import Request
from gatekeeper.core.workloads.charges import Need

Lack = dict[tuple[Account, Key], int]


class Excuse(IntEnum):
    """Why a request has no victims. Of several causes, the first says most."""

    NO_RIGHT = auto()
    ENDING = auto()
    TOO_MANY = auto()
    TOO_YOUNG = auto()
    REFUSED = auto()
    BY_HAND = auto()
    OBSERVED = auto()
    WOULD_FAIL = auto()
    THEIR_GUARANTEE = auto()
    NOT_ENOUGH = auto()
    OWN_GUARANTEE = auto()
    NO_HOLDER = auto()


WORDS = {
    Excuse.NO_RIGHT: "this install has no right to evict",
    Excuse.ENDING: "quota that is about to come free may make room",
    Excuse.TOO_MANY: "too many pods would have to be compared to find its victims",
    Excuse.TOO_YOUNG: "the pods that would be evicted have not run for their minRuntime yet",
    Excuse.BY_HAND: "a release by hand has just taken a queue past its max",
    Excuse.OBSERVED: "a queue only observes",
    Excuse.WOULD_FAIL: "the eviction would count against a Job that cannot be suspended",
    Excuse.THEIR_GUARANTEE: "the other queues' pods are within their own guarantees",
    Excuse.NOT_ENOUGH: "evicting all that may be evicted would not make enough room",
    Excuse.OWN_GUARANTEE: "it is beyond its queue's guarantee",
    Excuse.NO_HOLDER: "no pod that may be evicted holds what it lacks",
}


class Why(NamedTuple):
    excuse: Excuse = Excuse.NO_HOLDER
    words: str = ""


@dataclass(slots=True)
class Findings:
    """What a search has learnt besides its victims."""

    why: Why = field(default_factory=lambda: Why(Excuse.NO_HOLDER, WORDS[Excuse.NO_HOLDER]))
    #: When time alone may change the answer, and the keys in which a change of some pod may.
    retry_at: float = math.inf
    keys: set[Key] = field(default_factory=set)
    #: The search's cost, in entries read.
    work: int = 0


@dataclass(slots=True)
class Want:
    """One request, in one choice of flavors."""

    request: Request
    need: Need
    #: What is missing at each level, even once the pods of `base` have left.
    lack: Lack
    base: Leaving
    #: `base`, and the victims that are being tried.
    leaving: Leaving
    #: The other terminating pods, whose quota may be kept for their replacements.
    ending: Leaving
    findings: Findings
    #: Other requests' victims that may yet be spared. `None` once `need` is held for the request.
    chosen: Leaving | None = None

    @property
    def leaf(self) -> Account:
        return self.request.application.account

    @property
    def amounts(self) -> Resources:
        """The need at the request's own queue, which is the largest. Every level holds that much during evictions."""
        return self.need.at(self.leaf)

    def shared_at(self, level: Account, key: Key) -> int:
        """The part of `amounts` that a level is charged already: a claim that another queue's pod holds."""
        return self.amounts.get(key, 0) - self.need.at(level).get(key, 0) if self.need.claims else 0

    def lacked_at(self, leaf: Account) -> set[Key]:
        """The keys that a leaf's pods would free for the request."""
        return {key for level, key in self.lack if level is leaf or level in leaf.ancestors}

    def settled(self, level: Account, key: Key) -> int:
        """What a level holds for certain: without victims, terminating pods and what is held for evictions."""
        return self.leaving.staying(level, key) - self.ending.at(level, key) - level.for_evictions.get(key, 0)

    def at_most(self, level: Account, key: Key) -> int:
        """The most that a level may hold beside the request. Holds that came after the request's own do not count."""
        if self.chosen is None:
            return self.settled(level, key)
        return self.base.staying(level, key) + self.chosen.at(level, key)

    def gains(self, leaving: Leaving, level: Account, key: Key) -> int:
        """How much of what `leaving` frees at a level the request can use.

        A queue that falls below its unlent quota keeps the difference reserved, so that part is taken off.
        """
        amount = leaving.frees(level, key)
        keepers = [it for it in leaving.keepers() if level in it.ancestors and it not in self.leaf.path]
        stays: dict[Account, int] = {}
        for keeper in sorted(keepers, key=lambda it: -len(it.ancestors)):
            below = sum(n for it, n in stays.items() if keeper in it.ancestors)
            holds = leaving.staying(keeper, key) + below
            stays[keeper] = max(keeper.queue.unlent.get(key, 0) - holds - keeper.idle.get(key, 0), 0)
        return amount - sum(stays.values())

    def is_met_by(self, leaving: Leaving) -> bool:
        return all(amount <= self.gains(leaving, *at) for at, amount in self.lack.items())

    def still_lacks(self) -> list[tuple[Account, Key]]:
        return [at for at, amount in self.lack.items() if amount > self.gains(self.leaving, *at)]

    def refuse(self, excuse: Excuse, words: str = "") -> bool:
        """Note why something is not taken, and return False."""
        if excuse < self.findings.why.excuse:
            self.findings.why = Why(excuse, words or WORDS[excuse])
        return False
