"""What a request may have at each level of its path. The search and the explanations both use this."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from gatekeeper.core.ledger import Pool, Queue
from gatekeeper.core.line import Shape
from gatekeeper.core.request import Lane, Request
from gatekeeper.core.resources import APPLICATIONS

if TYPE_CHECKING:
    from gatekeeper.core.saving import Claim

_UNBOUNDED = 1 << 128


class Bound(NamedTuple):
    dimension: int
    #: Never negative, so a request that needs none of a resource fits however far over it is.
    available: int
    pool: Pool
    resource: str
    #: Set if this is what is left once that claim is honoured.
    claim: Claim | None


def bounds(leaf: Queue, lane: Lane, rank: int, saver: Request | None = None) -> list[Bound]:
    """From the leaf upward, for a request at this place in the line. `saver` is it, if it saves up."""
    found = []
    reclaims = leaf.spec and leaf.spec.reclaims and lane.may_reclaim
    for level in reversed(leaf.path):
        pools: list[Pool] = [level]
        if lane.accounts:
            pools += [level.account(*key) for key in lane.accounts]
        for pool in pools:
            for resource in pool.limit:
                dimension, free = leaf.dimensions.index(resource), pool.free(resource)
                if reclaims and pool is level and level is not leaf:
                    free = max(free, leaf.guaranteed.get(resource, 0) - leaf.charged.get(resource, 0))
                found.append(Bound(dimension, max(free, 0), pool, resource, None))
                claim = pool.claims.get(resource)
                if claim and not lane.exempt and claim.holds_back(leaf, lane.priority, rank, saver):
                    found.append(Bound(dimension, max(free - claim.amount, 0), pool, resource, claim))
    return found


def room(leaf: Queue, found: list[Bound]) -> Shape:
    least = [_UNBOUNDED] * len(leaf.dimensions)
    for bound in found:
        if bound.available < least[bound.dimension]:
            least[bound.dimension] = bound.available
    return tuple(least)


def breached(request: Request) -> list[Bound]:
    """The bounds that keep a request in its line, from the leaf upward. Empty if it fits."""
    assert request.lane is not None
    leaf = request.application.queue
    found = bounds(leaf, request.lane, request.rank, request if saves(request) else None)
    return [bound for bound in found if request.shape[bound.dimension] > bound.available]


def saves(request: Request) -> bool:
    return any(claim.saver is request for level in request.application.queue.path for claim in level.claims.values())


def application_may_start(leaf: Queue) -> bool:
    return all(level.free(APPLICATIONS) > 0 for level in leaf.path if APPLICATIONS in level.limit)
