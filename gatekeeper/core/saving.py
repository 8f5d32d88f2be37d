"""Saving up: quota set aside so that small requests cannot starve a large one.

Each limited resource of each level has at most one claim. It goes to the first request, in fair
order, that is short there, once that request has waited `backfill_for` or is within its queue's
guarantee. It stays with that saver, whatever happens to shares, or saving would never finish.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from gatekeeper.core.ledger import Queue
from gatekeeper.core.line import by_rank
from gatekeeper.core.order import by_turn
from gatekeeper.core.request import Request
from gatekeeper.core.resources import APPLICATIONS
from gatekeeper.core.room import application_may_start

#: Saving pauses when the shortfall has not shrunk for this long. It is also the first pause's length.
PATIENCE = 15 * 60.0
_LAST_IN_LINE = 1 << 256


@dataclass(slots=True, eq=False)
class Claim:
    saver: Request
    leaf: Queue
    resource: str
    priority: int
    amount: int
    #: Whether the saver has waited `backfill_for`. Until then it holds back only borrowers.
    ripe: bool
    #: The smallest shortfall since saving began or resumed, and when that was reached.
    least_short: int
    shrank_at: float
    paused_until: float | None = None
    next_pause: float = PATIENCE

    def holds_back(self, queue: Queue, priority: int, rank: int = _LAST_IN_LINE, saver: Request | None = None) -> bool:
        """Whether it binds work from `queue`, which is at `rank` and is `saver` if it saves up too."""
        if self.paused_until is not None or priority > self.priority:
            return False
        if queue is self.leaf and not (self.ripe and rank > self.saver.rank):
            return False
        # Savers are in one total order, so no two wait for each other.
        if saver and _seniority(saver) < _seniority(self.saver):
            return False
        for level in reversed(queue.path):
            if level.contains(self.leaf):
                break
            if level.below_guarantee(self.resource):
                return False
        return True


def _seniority(saver: Request) -> tuple[int, int]:
    path = saver.application.queue.path
    return min(q.depth for q in path for claim in q.claims.values() if claim.saver is saver), saver.rank


def review(level: Queue, now: float, is_current: Callable[[Request], bool]) -> float | None:
    """Bring one level's claims up to date. Returns when they next change by themselves.

    `is_current` plans a request again, and says whether that left it as it was.
    """
    times = []
    for resource in level.limit:
        if resource == APPLICATIONS:
            continue
        free = max(level.free(resource), 0)
        claim = level.claims.get(resource)
        if claim and not _still_saves(level, claim, now, is_current):
            drop(level, resource)
            claim = None

        while (first := _first_short(level, resource, free)) and not is_current(first):
            pass
        if first and not (claim and claim.saver is first):
            if not _may_save(level, first, resource, now):
                times.append(_ripens(first))
            elif claim is None or claim.amount <= free or _outranks(level, first, claim):
                drop(level, resource)
                leaf, amount = first.application.queue, _amount(first, resource)
                claim = Claim(first, leaf, resource, first.pod.priority, amount, False, amount - free, now)
                level.claims[resource] = claim
                _changed(level, claim)
        if claim:
            times += _advance(level, claim, free, now)
    return min(times, default=None)


def drop(level: Queue, resource: str) -> None:
    if claim := level.claims.pop(resource, None):
        _changed(level, claim)


def drop_all(saver: Request) -> None:
    for level in saver.application.queue.path:
        for resource in [name for name, claim in level.claims.items() if claim.saver is saver]:
            drop(level, resource)


def note_need(request: Request) -> None:
    """Keep `Queue.largest` an upper bound as a request joins a line."""
    leaf = request.application.queue
    if leaf.backfill_for != math.inf:
        for resource, amount in zip(leaf.dimensions, request.shape, strict=True):
            for level in reversed(leaf.path):
                if level.largest.get(resource, 0) >= amount:
                    break
                level.largest[resource] = amount


def _changed(level: Queue, claim: Claim) -> None:
    """Stalls cannot see who the saver is, nor which savers it now outranks."""
    level.version += 1
    claim.leaf.wake()
    for ancestor in claim.leaf.path:
        for other in ancestor.claims.values():
            other.leaf.wake()


def _advance(level: Queue, claim: Claim, free: int, now: float) -> list[float]:
    before = claim.ripe, claim.paused_until
    claim.ripe = now >= _ripens(claim.saver)
    short = max(claim.amount - free, 0)
    resumes = claim.paused_until is not None and now >= claim.paused_until
    if resumes or (claim.paused_until is None and short < claim.least_short):
        claim.least_short, claim.shrank_at, claim.paused_until = short, now, None

    times = [] if claim.ripe else [_ripens(claim.saver)]
    if claim.leaf.backfill_for == 0:
        claim.paused_until = None
    else:
        if claim.paused_until is None and now >= claim.shrank_at + PATIENCE:
            claim.paused_until = now + claim.next_pause
            claim.next_pause *= 2
        times.append(claim.paused_until or claim.shrank_at + PATIENCE)
    if before != (claim.ripe, claim.paused_until):
        _changed(level, claim)
    return times


def _still_saves(level: Queue, claim: Claim, now: float, is_current: Callable[[Request], bool]) -> bool:
    # A saver whose plan changes loses its claims on the way out of its line.
    if not is_current(claim.saver) or claim.saver.lane is None:
        return False
    if claim.saver.lane.opens and not application_may_start(claim.leaf):
        return False
    return _may_save(level, claim.saver, claim.resource, now)


def _first_short(queue: Queue, resource: str, free: int) -> Request | None:
    if queue.largest.get(resource, 0) <= free:
        return None
    if not queue.lines:
        children = [child for child in queue.children.values() if child.largest.get(resource, 0) > free]
        children.sort(key=by_turn)
        if queue.guaranteed:
            children.sort(key=lambda child: not child.below_guarantee(resource))
        for child in children:
            if request := _first_short(child, resource, free):
                return request
        queue.largest[resource] = max((child.largest.get(resource, 0) for child in queue.children.values()), default=0)
        return None
    if queue.backfill_for == math.inf or resource not in queue.dimensions:
        queue.largest[resource] = 0
        return None
    index = queue.dimensions.index(resource)
    queue.largest[resource] = max(line.largest(index) for line in queue.lines.values())
    lines = [line for lane, line in queue.lines.items() if not lane.opens or application_may_start(queue)]
    return min(filter(None, (line.first_needing_more(index, free) for line in lines)), key=by_rank, default=None)


def _amount(request: Request, resource: str) -> int:
    return request.shape[request.application.queue.dimensions.index(resource)]


def _ripens(request: Request) -> float:
    # Strict order must not depend on our clock agreeing with the API server's.
    wait = request.application.queue.backfill_for
    return request.created + wait if wait else -math.inf


def _may_save(level: Queue, request: Request, resource: str, now: float) -> bool:
    return now >= _ripens(request) or _within_guarantee(level, request, resource)


def _within_guarantee(level: Queue, request: Request, resource: str) -> bool:
    amount = _amount(request, resource)
    below = request.application.queue.path[level.depth + 1 :]
    return any(q.charged.get(resource, 0) + amount <= q.guaranteed.get(resource, 0) for q in below)


def _outranks(level: Queue, request: Request, claim: Claim) -> bool:
    if request.application.queue is claim.leaf:
        return request.rank < claim.saver.rank
    owed, incumbent_owed = (_within_guarantee(level, each, claim.resource) for each in (request, claim.saver))
    return (owed, request.pod.priority) > (incumbent_owed, claim.priority)
