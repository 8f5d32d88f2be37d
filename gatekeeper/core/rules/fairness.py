"""Who goes next, among the requests that fit.

Within a leaf, the one of lowest rank (`Member.rank`): higher priority, then older, then the one that
we saw first. A gang has the priority of its first member and the age of its oldest.

Between siblings, one that is owed its first fitting request (`until_owed`) goes before the others.
Among equals in that, their `turn` decides: the lowest dominant share for its weight, and then the one
that has gone unserved for longest. `backlog.search` only walks the tree in this order.

With a half-life the share is blended with its past, and a leaf's users take turns in the same way, after
priority. One that holds nothing then goes first, so that no past starves anyone.
"""

import math
from collections.abc import Mapping
from fractions import Fraction

from gatekeeper.core.model.records import Principal
from gatekeeper.core.model.resources import APPLICATIONS, Key, Resources, resource_of
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.rules.refusal import Gauge, Thresholds

_SHARE_PRECISION = 2**32
#: The present's part of a blend. More would leave shares off their weights when jobs are large, and less would
#: let a burst take everything before its past caught up.
_PRESENT = 0.2
#: A turn is worked out again only if it is about to be taken, and is older than this part of a half-life.
_PERIOD = 1 / 64


def turn(account: Account, now: float) -> tuple[int, float, str]:
    """Its place among its siblings. The lowest goes first."""
    queue, parent = account.queue, account.queue.parent
    assert parent is not None
    if parent.pace:
        share = _blend(account, None, parent.capacity, queue.weight, period(parent.pace, now), now)
    else:
        share = int(dominant_share(account.charged, parent.capacity)) // queue.weight
    return share, account.unserved_since, queue.name


def users_turn(leaf: Account, user: Principal, now: float) -> int:
    """Groups take no turns."""
    queue = leaf.queue
    return (
        _blend(leaf, user, queue.capacity, 1, period(queue.pace, now), now)
        if queue.half_life and user.kind == "user"
        else 0
    )


def period(half_life: float, now: float) -> int:
    return int(now / (max(half_life, 1) * _PERIOD)) if half_life else 0


def dominant_share(amounts: Mapping[Key, float], capacity: Resources) -> float:
    """The largest fraction that they are of anything that is limited."""
    largest = 0.0
    for key, total in capacity.items():
        if key in amounts and amounts[key] > largest * total and total and key != APPLICATIONS:
            largest = amounts[key] / total
    return largest * _SHARE_PRECISION // 1


def _blend(account: Account, user: Principal | None, capacity: Resources, weight: int, period: int, now: float) -> int:
    """The logarithm of the blend, on a scale that doubles with each half-life.

    On that scale decay changes nothing, and holding only adds. So time reorders no one, and a turn that is
    out of date is too early, never too late.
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
    """A guarantee over all flavors holds in each that has none, and those in flavors add up to one over all."""
    guaranteed, charged = account.queue.guaranteed, account.charged
    if guaranteed and key not in guaranteed:
        if (resource := resource_of(key)) == key:
            return sum(max(n - charged.get(each, 0), 0) for each, n in guaranteed.items() if resource_of(each) == key)
        key = resource
    return guaranteed.get(key, 0) - charged.get(key, 0)


def within_guarantee(account: Account, key: Key, amount: int = 1) -> bool:
    """Whether it would be with that much more. With the least amount that there is: whether it is below it."""
    return amount <= guarantee_left(account, key)


def below_guarantee(account: Account) -> list[Key]:
    return [key for key, amount in account.queue.guaranteed.items() if account.charged.get(key, 0) < amount]


def until_owed(account: Account, need: Resources) -> Thresholds | None:
    """`None` if it is owed a request: it is below its guarantee in a resource that is contested.

    Those are the ones of which the request would take the largest part of what the siblings have
    left, so that guaranteed CPU does not jump the line for GPUs.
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
    """The same where the contested resource is given, as in choosing who saves up for it."""
    return None if within_guarantee(account, key) else {}


def _left(parent: Account, key: Key) -> int:
    limited = (level for level in parent.path if key in level.queue.limit)
    return min((level.queue.limit[key] - level.charged.get(key, 0) for level in limited), default=0)


def _scarcity(gauge: Gauge, asker: Account) -> float:
    return -_left(gauge.account, gauge.key)


def _scarcity_against(gauge: Gauge, asker: Account) -> Fraction:
    return Fraction(_left(gauge.account, gauge.detail), max(_left(gauge.account, gauge.key), 1))
