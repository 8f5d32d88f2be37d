"""The rules on a pod itself, which no amount of free quota satisfies."""

from gatekeeper.core.model.records import Reason, short_name
from gatekeeper.core.model.resources import key
from gatekeeper.core.rules import explain, fit, of_quota
from gatekeeper.core.rules.refusal import Refusal
from gatekeeper.core.rules.rule import Context, Rule
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Request


def _obstacle(request: Request, context: Context) -> Refusal | None:
    obstacle = request.members[0].obstacle
    return obstacle and Refusal(obstacle.reason, obstacle.message)


def _backing_off(request: Request, context: Context) -> Refusal | None:
    backoff, queue = request.back_off, request.application.account.queue
    if request.application.victims and not (request.application.gang or request.reclaim):
        # A new pod would keep the application's slot under maxApplications, which the eviction may be meant to free.
        # A pod for which others are being evicted still goes, or those evictions would be in vain.
        return Refusal(Reason.BACKING_OFF, "Its Job was stopped, and queues afresh once the Job's old pods have ended.")
    if not (backoff and context.now < (ends := backoff.began + backoff.pause) and context.binds(queue)):
        return None
    flavors = [name for part in charges.parts(request) if part.flavors for name in part.flavors[0].split(charges.AND)]
    cause, no_room = backoff.cause or "This application's last pods found no nodes, or did not start.", None
    if backoff.moves and not any(name in backoff.failed for name in ("", *flavors)):
        if request.gang is None or (no_room := of_quota.FITS.check(request, context)) is None:
            return None
        cause += " No other flavor has room for it."
    failed = ", ".join(name for name in backoff.failed if name and "/" not in name)
    words = f"{cause} Its next pods wait {backoff.pause:g} s{failed and f', and then try flavor {failed} last'}."
    return Refusal(Reason.BACKING_OFF, words, until=no_room and no_room.until, retry_at=ends)


def _claim_not_found(request: Request, context: Context) -> Refusal | None:
    if not request.application.account.queue.limits_devices:
        return None
    members = request.members[:1] if request.gang is None else request.gang.missing_claims
    words = next((member.pod.missing_claim for member in members), "")
    return Refusal(Reason.CLAIM_NOT_FOUND, words) if words else None


def _no_flavor(request: Request, context: Context) -> Refusal | None:
    queue = request.application.account.queue
    if not (queue.offer and (queue.offer.steers or context.as_if_enforced)):
        return None
    has_flavors = all(part.flavors for part in charges.parts(request))
    return None if has_flavors else Refusal(Reason.NO_FLAVOR, explain.no_flavor, queue)


def _limits_required(request: Request, context: Context) -> Refusal | None:
    leaf = request.application.account
    if not (context.as_if_enforced or leaf.queue.requires_limits) or not (unlimited := request.unlimited()):
        return None
    flavors = ("", *(it for part in charges.parts(request) for each in part.flavors for it in each.split(charges.AND)))
    for resource, flavor in ((resource, flavor) for resource in unlimited for flavor in flavors):
        for level in reversed(leaf.path):
            if (most := fit.limits(level, None, context.as_if_enforced).get(key(resource, flavor))) is not None:
                words = (
                    f"Queue {short_name(level.queue.name)} limits {resource}, so every container must set it. "
                    f"Create {'every pod of the gang' if request.gang else 'the pod'} again with resources.{resource}."
                )
                return Refusal(Reason.LIMITS_REQUIRED, words, level.queue, resource, max=most)
    return None


NO_OBSTACLE = Rule(_obstacle)
NOT_BACKING_OFF = Rule(_backing_off, lambda queue: queue.mode, ("revision",))
DEVICES_KNOWN = Rule(_claim_not_found, lambda queue: queue.limits_devices, ("missing_claim",))
HAS_FLAVOR = Rule(_no_flavor, lambda queue: queue.offer)
SETS_LIMITS = Rule(_limits_required, lambda queue: queue.capacity.keys(), ("unlimited",))
