"""What a rule answers when it keeps a request waiting: why, and until when."""

from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import Any, NamedTuple

from gatekeeper.core.model.records import Principal, Reason
from gatekeeper.core.model.resources import Key
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.quota.tree import Queue
from gatekeeper.core.workloads.application import Request


class Gauge(NamedTuple):
    """An amount that a refusal rests on, such as what is free of a resource at some level."""

    #: Reads the amount, as the requests under the given account see it.
    read: Callable[["Gauge", Account], float | Fraction]
    account: Account
    key: Key
    principal: Principal | None = None
    #: Whatever else `read` needs.
    detail: Any = None


#: A refusal stands until one of these gauges reaches its amount, and the backlog asks no rule again before that.
#: The backlog does ask at `retry_at`, when the request's first member changes, when a setting that some rule reads
#: changes, when the gang keeps a place or is reviewed while it forms, and when the application's `Standing` improves.
Thresholds = dict[Gauge, int | Fraction]


def lower(until: Thresholds, thresholds: Thresholds) -> None:
    """Make `until` end no later than `thresholds` do."""
    for gauge, amount in thresholds.items():
        if amount < until.setdefault(gauge, amount):
            until[gauge] = amount


class Refusal(NamedTuple):
    reason: Reason
    #: The message, with the numbers and the way out. A function, if the numbers change often or cost time to find.
    words: "str | Callable[[Request, Refusal], str]"
    #: The level whose setting or limit is the cause.
    queue: Queue | None = None
    key: Key | None = None
    wanted: int | None = None
    free: int | None = None
    max: int | None = None
    principal: Principal | None = None
    until: Thresholds | None = None
    #: When time alone ends the refusal.
    retry_at: float | None = None
    #: What else the message rests on, if `words` is a function. The pod gets a new event when `detail` changes.
    detail: Hashable = None

    @property
    def lacks_room(self) -> bool:
        """Whether a level has too little free of some key, so that saving up could help."""
        return self.reason is Reason.QUOTA_EXCEEDED and self.principal is None and self.key is not None

    @property
    def frees_by_eviction(self) -> bool:
        """Whether victims might end the refusal. A victim that frees quota may free a `maxApplications` slot too."""
        return self.lacks_room or self.reason is Reason.MAX_APPLICATIONS
