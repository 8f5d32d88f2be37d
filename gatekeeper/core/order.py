"""The first request that fits: by rank within a queue, by guarantee and share between siblings.

A search that fails leaves a *stall* on each queue that it visited: the least that some ancestor
would have to offer for anything in that subtree to fit. Until one does, or the subtree itself
changes (`Queue.wake`), later searches skip it. A subtree blocked by its own limits alone has an
empty stall and leaves its parent's `awake` altogether.

A queue keeps its last few stalls, since each stays true: what is left of a full ancestor's quota
is short of one resource after one release, and of another after the next.
"""

from fractions import Fraction
from operator import attrgetter

from gatekeeper.core.ledger import Pool, Queue
from gatekeeper.core.line import Shape
from gatekeeper.core.request import Request
from gatekeeper.core.resources import APPLICATIONS
from gatekeeper.core.room import Bound, bounds, breached, room

#: (pool, resource, the priority that a claim there held back, if one did) -> the least amount refused.
Stall = dict[tuple[Pool, str, int | None], int]

_STALLS_KEPT = 8

by_turn = attrgetter("share", "since")


def first_fitting(queue: Queue) -> Request | None:
    """If nothing fits, the queue's first stall is one that stands."""
    stalls = queue.stalls
    for index, stall in enumerate(stalls):
        if _stands(queue, stall):
            stalls[0], stalls[index] = stall, stalls[0]
            return None
    stall = {}
    request = _first_in_leaf(queue, stall) if queue.lines else _first_among_children(queue, stall)
    if request is None:
        stalls[:] = stall, *stalls[: _STALLS_KEPT - 1]
    return request


def _stands(queue: Queue, stall: Stall) -> bool:
    for (pool, resource, priority), amount in stall.items():
        free = pool.free(resource)
        if free >= amount:
            claim = pool.claims.get(resource)
            if claim is None or priority is None or free - claim.amount >= amount:
                return False
            if not claim.holds_back(queue, priority):
                return False
    return True


def _first_among_children(queue: Queue, stall: Stall) -> Request | None:
    children = sorted(queue.awake, key=by_turn)
    for child in children if len(children) > 1 else ():
        if child.guaranteed and any(map(child.below_guarantee, child.guaranteed)):
            request = first_fitting(child)
            if request and any(map(child.below_guarantee, _scarcest(queue, request))):
                return request
    for child in children:
        if request := first_fitting(child):
            return request
        if not child.stalls[0]:
            del queue.awake[child]
            continue
        for key, amount in child.stalls[0].items():
            if key[0].depth < queue.depth and amount < stall.get(key, amount + 1):
                stall[key] = amount
    return None


def _scarcest(parent: Queue, request: Request) -> list[str]:
    """The resources of which it would take the largest part of what the siblings have left.

    A guarantee counts only there, so that guaranteed CPU does not jump the line for GPUs.
    """
    parts: dict[str, Fraction] = {}
    for resource, amount in zip(request.application.queue.dimensions, request.shape, strict=True):
        if amount and resource in parent.capacity and resource != APPLICATIONS:
            free = min(level.free(resource) for level in parent.path if resource in level.limit)
            parts[resource] = Fraction(amount, max(free, amount))
    largest = max(parts.values(), default=None)
    return [resource for resource, part in parts.items() if part == largest]


def _first_in_leaf(leaf: Queue, stall: Stall) -> Request | None:
    best: Request | None = None
    refusals: list[tuple[int, list[Bound], list[Shape]]] = []
    savers = {claim.saver: None for level in leaf.path for claim in level.claims.values() if claim.leaf is leaf}
    for lane, line in leaf.lines.items():
        # A claim from this leaf binds only those behind its saver. So start at the head of the
        # line, and tighten the room each time the answer turns out to be behind one.
        rank = 0
        while True:
            found, refused = bounds(leaf, lane, rank), list[Shape]()
            request = line.first_fitting(room(leaf, found), refused)
            refusals.append((lane.priority, found, refused))
            if request is None or not any(rank <= saver.rank < request.rank for saver in savers):
                break
            rank = request.rank
        if request and (best is None or request.rank < best.rank):
            best = request
    # A saver may pass claims that bind the rest of its line.
    for saver in savers:
        if saver.lane and (best is None or saver.rank < best.rank):
            if found := breached(saver):
                refusals.append((saver.lane.priority, found, [saver.shape]))
            else:
                best = saver
    if best is None:
        for priority, found, refused in refusals:
            for shape in refused:
                _note(stall, leaf, priority, next(b for b in found if shape[b.dimension] > b.available), shape)
    return best


def _note(stall: Stall, leaf: Queue, priority: int, bound: Bound, shape: Shape) -> None:
    if bound.pool.depth < leaf.depth:
        key, amount = (bound.pool, bound.resource, priority if bound.claim else None), shape[bound.dimension]
        stall[key] = min(amount, stall.get(key, amount))
