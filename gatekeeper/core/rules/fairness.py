"""Who goes next, among the requests that fit.

Within a leaf, the request of lowest rank (`Member.rank`): higher priority, then older, then seen first. A gang has the
priority of its first member and the age of its oldest.

Between sibling queues, a queue that is owed its first fitting request (`until_owed`) goes first. Otherwise `turn`
decides: the lowest dominant share for the queue's weight, and then the longest time unserved. `backlog.search` only
walks the tree in this order.

With a half-life, a queue's share is blended with its history, and a leaf's users take turns by their own blends, after
priority. A queue or user that holds nothing then goes first, so that no history starves anyone.
"""

import math
from collections.abc import Mapping
from fractions import Fraction

from gatekeeper.core.model.records import Principal
from gatekeeper.core.model.resources import APPLICATIONS, Key, Resources, resource_of
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.rules.refusal import Gauge, Thresholds

_SHARE_PRECISION = 2**32
#: The weight of present use in a blend with history. More would leave shares off their weights when jobs are large, and
#: less would let a burst take everything before its history caught up.
_PRESENT = 0.2
#: A turn is worked out again only if it is about to be taken, and is older than this part of a half-life.
_PERIOD = 1 / 64


def turn(account: Account, now: float) -> tuple[int, float, str]:
    """A queue's sort key among its siblings. The lowest goes first."""
    queue, parent = account.queue, account.queue.parent
    assert parent is not None
    if parent.pace:
        share = _blend(account, None, parent.capacity, queue.weight, period(parent.pace, now), now)
    else:
        share = int(dominant_share(account.charged, parent.capacity)) // queue.weight
    return share, account.unserved_since, queue.name


def users_turn(leaf: Account, user: Principal, now: float) -> int:
    """A user's sort key in a leaf with a half-life. The lowest goes first. 0 for a group, and in any other leaf."""
    queue = leaf.queue
    return (
        _blend(leaf, user, queue.capacity, 1, period(queue.pace, now), now)
        if queue.half_life and user.kind == "user"
        else 0
    )


def period(half_life: float, now: float) -> int:
    return int(now / (max(half_life, 1) * _PERIOD)) if half_life else 0


def dominant_share(amounts: Mapping[Key, float], capacity: Resources) -> float:
    """The largest fraction of any resource's capacity that `amounts` take, times `_SHARE_PRECISION`."""
    largest = 0.0
    for key, total in capacity.items():
        if key in amounts and amounts[key] > largest * total and total and key != APPLICATIONS:
            largest = amounts[key] / total
    return largest * _SHARE_PRECISION // 1


def _blend(account: Account, user: Principal | None, capacity: Resources, weight: int, period: int, now: float) -> int:
    """Present share blended with history, as a logarithm, on a scale that doubles with each half-life.

    On this scale decay changes nothing, and holding quota only adds. So time reorders no one, and a turn that is out of
    date is too early, never too late.
    """
    held, half_life = account.charged_to(user), account.queue.half_life
    present = dominant_share(held, capacity) if held else 0
    if not half_life:
        past = present
    elif average := account.past.get(user):
        average.advance(now, held, account.queue.capacity, half_life)
        past = dominant_share(average.amounts, capacity)
    else:
        past = 0
    blend = (_PRESENT * present + (1 - _PRESENT) * past) / weight
    return (present > 0) << 62 | (round((64 + math.log2(blend) + period * _PERIOD) * 2**20) if blend else 0)


def guarantee_left(account: Account, key: Key) -> int:
    """What is left of a guarantee. A flavor with none has the overall one. With no overall one, flavors' add up."""
    guaranteed, charged = account.queue.guaranteed, account.charged
    if guaranteed and key not in guaranteed:
        if (resource := resource_of(key)) == key:
            return sum(max(n - charged.get(each, 0), 0) for each, n in guaranteed.items() if resource_of(each) == key)
        key = resource
    return guaranteed.get(key, 0) - charged.get(key, 0)


def within_guarantee(account: Account, key: Key, amount: int = 1) -> bool:
    """Whether a queue stays within its guarantee with `amount` more. By default: whether it is below the guarantee."""
    return amount <= guarantee_left(account, key)


def is_owed_at(level: Account, account: Account, key: Key, amount: int = 1) -> bool:
    """`within_guarantee`, if the queue's guarantee counts at an ancestor's level."""
    return account.queue.counts_at(level.queue) and within_guarantee(account, key, amount)


def below_guarantee(account: Account) -> list[Key]:
    return [key for key, amount in account.queue.guaranteed.items() if account.charged.get(key, 0) < amount]


def until_owed(account: Account, need: Resources) -> Thresholds | None:
    """The thresholds at which a queue may be owed a request with this need, or `None` if it is owed the request now.

    A queue is owed while below its guarantee in a contested resource: one of which the request would take the largest
    part of what the siblings have left. So guaranteed CPU does not jump the line for GPUs.
    """
    parent, until = account.parent, Thresholds()
    assert parent is not None
    parts = {key: Fraction(n, max(_left(parent, key), n)) for key, n in need.items() if key in parent.queue.capacity}
    for key in [key for key in parts if within_guarantee(account, key)]:
        contested = max(parts, key=parts.__getitem__)
        if parts[key] == parts[contested]:
            return None
        # It is contested once it runs out, or is as scarce as the other.
        until[Gauge(_scarcity, parent, key)] = -need[key]
        until[Gauge(_scarcity_against, parent, key, None, contested)] = Fraction(need[contested], need[key])
    return until


def until_owed_in(account: Account, key: Key) -> Thresholds | None:
    """`until_owed` for a given contested resource, as in choosing which request saves up for the resource."""
    return None if within_guarantee(account, key) else {}


def _left(parent: Account, key: Key) -> int:
    limited = (level for level in parent.path if key in level.queue.limit)
    return min((level.queue.limit[key] - level.charged.get(key, 0) for level in limited), default=0)


def _scarcity(gauge: Gauge, asker: Account) -> float:
    return -_left(gauge.account, gauge.key)


def _scarcity_against(gauge: Gauge, asker: Account) -> Fraction:
    return Fraction(_left(gauge.account, gauge.detail), max(_left(gauge.account, gauge.key), 1))
