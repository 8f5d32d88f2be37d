"""`whenBorrowing`: a request that would be owed evicts units that are borrowed. `is_owed` decides both.

Nothing can loop, because an eviction never makes anyone owed. The request is owed once it is released, so it is
nobody's victim. Each victim must be borrowed even with all the other victims gone, so its replacement is not owed and
evicts nobody. And of the resource that is taken, the victim's queue holds more than its guarantee.
"""

from collections.abc import Callable

from gatekeeper.core.eviction.victims import Unit
from gatekeeper.core.eviction.want import Excuse, Want
from gatekeeper.core.model.resources import APPLICATIONS, Key, Resources
from gatekeeper.core.quota.ledger import Account

_Holds = Callable[[Account, Key], int]


def is_owed(level: Account, size: Resources, holds: _Holds) -> bool:
    """Whether a level is guaranteed something that a unit uses, and with the unit is within each such guarantee.

    `holds` gives what the level holds without the unit. In doubt, a request counts more and a victim less.
    """
    used = [(key, amount) for key, amount in guarantee(level).items() if amount and size.get(key)]
    return bool(used) and all(holds(level, key) + size[key] <= most for key, most in used)


def would_be_owed(level: Account, want: Want, holds: _Holds) -> bool:
    """`is_owed` for a request. `holds` may count a claim that the request shares."""
    return is_owed(level, want.amounts, lambda at, key: holds(at, key) - want.shared_at(at, key))


def guarantee(level: Account) -> Resources:
    """Only what a queue declares counts here."""
    return level.queue.spec.guaranteed if level.queue.spec else {}


def lends(leaf: Account, want: Want) -> bool:
    """Whether a request may evict the borrowed units of another queue."""
    if not (leaf.queue.eviction.when_borrowing and any(key in leaf.charged for key in want.lacked_at(leaf))):
        return False
    is_entitled = any(would_be_owed(level, want, want.at_most) for level in _below_both(want.leaf, leaf))
    return is_entitled or want.refuse(Excuse.OWN_GUARANTEE)


def may_borrow(leaf: Account, want: Want) -> bool:
    """Whether another queue's pods are worth a look."""
    theirs = _below_both(leaf, want.leaf)
    borrows = any(_exceeds(theirs, key, 0, want.settled) for key in want.lacked_at(leaf))
    return borrows or want.refuse(Excuse.THEIR_GUARANTEE)


def may_take(unit: Unit, want: Want) -> bool:
    """Whether a unit is borrowed. Call it with the unit among the victims, like all the others."""
    leaf, theirs = unit.application.account, _below_both(unit.application.account, want.leaf)

    def stays(level: Account, key: Key) -> int:
        """The unit's shared devices that other pods go on holding. `settled` counts those already."""
        return sum(it.amount for it in unit.devices if it.key == key and not want.leaving.gives_up(level, it))

    def holds(level: Account, key: Key) -> int:
        return want.settled(level, key) - stays(level, key)

    size = {key: min(n, want.leaving.frees(leaf, key) + stays(leaf, key)) or n for key, n in unit.size.items()}
    keys = [key for key in want.lacked_at(leaf) if key in size or key == APPLICATIONS]
    is_borrowed = not any(is_owed(level, size, holds) for level in theirs)
    is_borrowed = is_borrowed and any(_exceeds(theirs, key, size.get(key, 1), holds) for key in keys)
    return is_borrowed or want.refuse(Excuse.THEIR_GUARANTEE)


def straddles(unit: Unit, want: Want) -> bool:
    """Whether taking a unit, which is among the victims, leaves its queue below a guarantee of what is lacked."""
    leaf = unit.application.account
    keys = [key for key in want.lacked_at(leaf) if key in unit.size]
    return not any(_exceeds(_below_both(leaf, want.leaf), key, 1, want.settled) for key in keys) and bool(keys)


def _exceeds(levels: list[Account], key: Key, more: int, holds: _Holds) -> bool:
    return all(holds(level, key) + more > guarantee(level).get(key, 0) for level in levels)


def _below_both(leaf: Account, other: Account) -> list[Account]:
    """The levels of a leaf's path that lie below its common ancestor with another, and whose guarantees count there."""
    below = (level for level in leaf.path if level is not other and level not in other.ancestors)
    return [level for level in below if level.queue.counts_at(other.queue)]
