"""The causes of an eviction, one to a module, and the choice between the two that evict for a request."""

from gatekeeper.core.eviction.policies import borrowed, outranked
from gatekeeper.core.eviction.victims import Unit
from gatekeeper.core.eviction.want import Excuse, Want
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.rules.rule import Context


def may_take(unit: Unit, want: Want) -> bool:
    return (outranked.may_take if unit.application.account is want.leaf else borrowed.may_take)(unit, want)


def may_evict_from(leaf: Account, want: Want, context: Context) -> bool:
    if not (leaf.queue.is_known and (outranked if leaf is want.leaf else borrowed).lends(leaf, want)):
        return False
    return context.binds(leaf.queue) or want.refuse(Excuse.OBSERVED)
