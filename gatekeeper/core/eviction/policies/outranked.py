"""`whenOutranked`: a request evicts pods of lower priority in its own queue. Priority only falls, so nothing loops."""

from gatekeeper.core.eviction.victims import Unit
from gatekeeper.core.eviction.want import Want
from gatekeeper.core.quota.ledger import Account


def lends(leaf: Account, want: Want) -> bool:
    return bool(leaf.queue.eviction.when_outranked) and want.request.pod.may_outrank


def may_take(unit: Unit, want: Want) -> bool:
    priority = want.request.pod.priority
    return unit.application is not want.request.application and all(it.pod.priority < priority for it in unit.members)
