"""What is odd about a valid queue's settings. The status, `doctor`, `queues` and `simulate` all show these."""

from collections.abc import Iterator

from gatekeeper.core.model.quantity import render
from gatekeeper.core.model.records import short_name
from gatekeeper.core.model.resources import Key, flavor_of, in_words, resource_of
from gatekeeper.core.quota.tree import Queue


def warnings(queue: Queue) -> list[str]:
    """Warn of a queue's missing pools, and of guarantees that cannot all be honoured.

    The guarantees checked are the queue's own, its children's together, and its own together with its siblings'.
    """
    found = list(queue.spec.warnings) if queue.spec else []
    own = queue.spec.guaranteed if queue.spec else {}
    for resource, amount in own.items():
        if amount > (most := _tightest_max(queue, resource, amount)):
            found.append(
                f"guaranteed {in_words(resource)} is {_amount(resource, amount)}, "
                f"above the max of {_amount(resource, most)}"
            )
    found += _of_unlent(queue)
    for parent in filter(None, (queue, queue.parent)):
        for resource, total in parent.promised.items():
            most = min(_tightest_max(parent, resource, total), parent.guaranteed.get(resource, total))
            if total > most and (parent is queue or most >= queue.guaranteed.get(resource, 0) > 0):
                found.append(
                    f"the guarantees of {in_words(resource)} under {short_name(parent.name)} add up to "
                    f"{_amount(resource, total)}, but it has only {_amount(resource, most)}"
                )
    return found


def _of_unlent(queue: Queue) -> Iterator[str]:
    for key, amount in queue.spec.unlent.items() if queue.spec and not queue.observed else ():
        if amount > (kept := queue.unlent.get(key, 0)):
            yield (
                f"unlent {in_words(key)} is {_amount(key, amount)}, but only {_amount(key, kept)} is kept, "
                "since unlent is a part of guaranteed"
            )
        elif amount and not any(each in level.max for level in queue.ancestors for each in (key, resource_of(key))):
            yield f"unlent {in_words(key)} keeps nothing, since no ancestor has a max for it" + (
                "; set unlent in a flavor's entry" if queue.offer and not flavor_of(key) else ""
            )


def _amount(key: Key, amount: int) -> str:
    return render(resource_of(key), amount)


def _tightest_max(queue: Queue, key: Key, default: int) -> int:
    """The lowest max for `key` on the queue's path, or `default`. A max over all flavors binds each flavor."""
    keys = key, resource_of(key)
    return min((level.max[each] for level in queue.path for each in keys if each in level.max), default=default)
