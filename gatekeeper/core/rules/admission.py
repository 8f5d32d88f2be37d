"""Whether a request may be released: every rule, in the order in which their reasons are given.

The decision, `why`, the events and `Observe` all call `check`, so they cannot disagree. A new rule is
a function that returns a `Refusal`, and a line in `_conditions`.
"""

from gatekeeper.core.model.lifecycle import GangState
from gatekeeper.core.model.records import Mode, Reason
from gatekeeper.core.model.resources import APPLICATIONS, key, resource_of
from gatekeeper.core.quota.tree import Queue
from gatekeeper.core.rules import fit
from gatekeeper.core.rules.refusal import Refusal
from gatekeeper.core.rules.saving import Savings
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Application, Request
from gatekeeper.core.workloads.member import Member


def check(request: Request, savings: Savings | None, as_if_enforced: bool = False) -> Refusal | None:
    """With `as_if_enforced`, levels that only observe bind too."""
    return but_for_quota(request, as_if_enforced) or fit.check(request, savings, as_if_enforced)


def but_for_quota(request: Request, as_if_enforced: bool = False) -> Refusal | None:
    """For a caller that knows already whether it fits."""
    return _conditions(request, as_if_enforced) or _outgrown(request, as_if_enforced)


def _conditions(request: Request, as_if_enforced: bool) -> Refusal | None:
    """Everything but quota."""
    queue = request.application.account.queue
    return (
        _obstacle(request)
        or _wrong_queue(request, queue, as_if_enforced)
        or _held(request, queue)
        or _backing_off(request, queue)
        or _gang_incomplete(request)
        or _claim_not_found(request, queue)
        or _no_flavor(request, queue, as_if_enforced)
        or _limits_required(request, as_if_enforced)
    )


def _obstacle(request: Request) -> Refusal | None:
    obstacle = request.members[0].obstacle
    return obstacle and Refusal(obstacle.reason, message=obstacle.message)


def _wrong_queue(request: Request, queue: Queue, as_if_enforced: bool) -> Refusal | None:
    """`Observe` holds nothing back for a queue's own faults, and a queue that gains children keeps its backlog."""
    pod = request.pod
    if (refusal := queue_refuses(queue, pod.namespace, pod.default_queue)) is None:
        return None
    observes = queue.mode is Mode.OBSERVE and not as_if_enforced
    if not observes and not (refusal.reason is Reason.QUEUE_NOT_LEAF and request.members[0].had_leaf):
        return refusal
    return binds_anyway(queue, pod.namespace, pod.default_queue, observes)


def binds_anyway(queue: Queue, namespace: str, default_queue: str | None, observes: bool) -> Refusal | None:
    """For a pod that is let into a queue which is missing or no leaf, or which `observes` and is invalid."""
    for level in reversed(queue.path):
        if level.spec and level.spec.problem and not (observes and level.mode is Mode.OBSERVE):
            return Refusal(Reason.QUEUE_INVALID, level)
    closed = closed_to(queue, namespace, default_queue)
    return Refusal(Reason.NAMESPACE_NOT_ALLOWED, closed) if closed else None


def queue_refuses(queue: Queue, namespace: str, default_queue: str | None) -> Refusal | None:
    """Why the queue takes no pod from this namespace."""
    if not queue.exists:
        return Refusal(Reason.QUEUE_NOT_FOUND, queue)
    if not queue.is_leaf:
        return Refusal(Reason.QUEUE_NOT_LEAF, queue)
    if queue.invalid_by:
        return Refusal(Reason.QUEUE_INVALID, queue.invalid_by)
    if level := closed_to(queue, namespace, default_queue):
        return Refusal(Reason.NAMESPACE_NOT_ALLOWED, level)
    return None


def closed_to(queue: Queue, namespace: str, default_queue: str | None) -> Queue | None:
    """The level that keeps a namespace out: the queue itself, if the namespace's default queue does."""
    for level in queue.guards:
        if not (level.namespaces and level.namespaces.match(namespace)):
            return level
    return None if queue.guards or default_queue in (None, queue.name) else queue


def _held(request: Request, queue: Queue) -> Refusal | None:
    return Refusal(Reason.QUEUE_HELD, queue.held_by) if queue.held_by and not is_prepaid(request) else None


def is_prepaid(request: Request) -> bool:
    """Whether its gang's reservation pays for it, in every resource that is reserved or limited."""
    role, member = request.role, request.members[0]
    if role is None or request.application.asks_as_one:
        return False
    terms, limited = role.reserve or role.reservation.first_minimum, request.application.account.queue.capacity
    draws = member.pod.placeholder or any(key in role.reserved and key in terms for key in member.demand)
    leaf = request.application.account
    if not draws or any(key in terms or key in limited for key in charges.overall(request).at(leaf)):
        return False
    options = ([part.need(flavor).at(leaf) for flavor in part.flavors] for part in charges.parts(request))
    return all(any(limited.keys().isdisjoint(need) for need in each) for each in options)


def _backing_off(request: Request, queue: Queue) -> Refusal | None:
    if (backoff := request.application.backoff) and backoff.is_waiting and queue.mode is not Mode.OBSERVE:
        after = f", and then tries flavor {', '.join(backoff.failed)} last" if backoff.failed else ""
        message = (
            f"A pod of this application was evicted because no node took it. Its next pods wait {backoff.pause:g} s"
            f"{after}. See the scheduler's events for what no node could meet."
        )
        return Refusal(Reason.BACKING_OFF, detail=backoff.pause, message=message)
    return None


def _gang_incomplete(request: Request) -> Refusal | None:
    if request.gang and request.gang.state is GangState.EVICTING:
        message = "This pod's gang is being evicted. It queues afresh once all its old members have ended."
        return Refusal(Reason.GANG_INCOMPLETE, message=message)
    # A gang with a size has counted out an unreleasable member. One with a reserve cannot tell whether it needs it.
    if (gang := request.gang) and (gang.missing if gang.size else request.application.unreleasable):
        return Refusal(Reason.GANG_INCOMPLETE, detail=gang.missing)
    return None


def _claim_not_found(request: Request, queue: Queue) -> Refusal | None:
    if not queue.limits_devices:
        return None
    members = request.members[:1] if request.gang is None else request.gang.missing_claims
    message = next((member.pod.missing_claim for member in members), "")
    return Refusal(Reason.CLAIM_NOT_FOUND, message=message) if message else None


def _no_flavor(request: Request, queue: Queue, as_if_enforced: bool) -> Refusal | None:
    if queue.offer and (queue.offer.steers or as_if_enforced) and not all(p.flavors for p in charges.parts(request)):
        return Refusal(Reason.NO_FLAVOR, queue)
    return None


def _outgrown(request: Request, as_if_enforced: bool) -> Refusal | None:
    """What a growing gang has already is not in its need, but counts in whether it can ever fit."""
    gang = request.gang
    if gang and gang.state is GangState.GROWING and not gang.at_minimum:
        return fit.check_size(request, gang.whole(), as_if_enforced)
    return None


def _limits_required(request: Request, as_if_enforced: bool) -> Refusal | None:
    leaf, unlimited = request.application.account, request.unlimited()
    if not unlimited or not (as_if_enforced or leaf.queue.requires_limits):
        return None
    flavors = ("", *(flavor for part in charges.parts(request) for flavor in part.flavors))
    for each in (key(resource, flavor) for resource in unlimited for flavor in flavors):
        for account in reversed(leaf.path):
            if (most := fit.limits(account, None, as_if_enforced).get(each)) is not None:
                return Refusal(Reason.LIMITS_REQUIRED, account.queue, resource_of(each), max=most)
    return None


# For members that are charged already, after a change of their queue's settings.


def still_takes(application: Application, members: list[Member]) -> bool:
    """A reservation that this very release has made must not get it past a hold."""
    if application.account.queue.held_by or application.forming:
        return False
    return not any(_conditions(Request(application, [member]), False) for member in members)


def is_over(application: Application, members: list[Member], admits: bool) -> bool:
    """Whether a limit is now passed in something that they need."""
    keys = {key for member in members for key in (*member.assignment, *(share.key for share in member.shares))}
    if admits and application.gang:
        keys.update(application.gang.reserved)
    if next(iter(application.charged)).release:
        keys.add(APPLICATIONS)
    principals = None, *application.principals_of(members[0].pod)
    return any(fit.free(application.account, key, principal) < 0 for key in keys for principal in principals)
