"""Whether a request may be released. Decisions, `why`, events and `Observe` all call `check`, so they cannot disagree.

A new rule is a module with a `Rule`, and a line in `RULES` above `FITS`.
"""

from operator import attrgetter

from gatekeeper.core.model.resources import APPLICATIONS
from gatekeeper.core.quota.tree import Queue
from gatekeeper.core.rules import fit, of_gangs, of_landing, of_pods, of_queues, of_quota, of_time
from gatekeeper.core.rules.refusal import Refusal
from gatekeeper.core.rules.rule import Context
from gatekeeper.core.workloads.application import Application, Request
from gatekeeper.core.workloads.member import Member

#: The first refusal is the reason. `FITS` must be last: waiting cures only quota, and `_BUT_FOR_QUOTA` drops the last.
RULES = (
    of_pods.NO_OBSTACLE,
    of_queues.TAKES_POD,
    of_queues.NOT_HELD,
    of_pods.NOT_BACKING_OFF,
    of_gangs.COMPLETE,
    of_pods.DEVICES_KNOWN,
    of_pods.HAS_FLAVOR,
    of_pods.SETS_LIMITS,
    of_gangs.NOT_OUTGROWN,
    of_time.WITHIN_BUDGET,
    of_time.NOT_BEFORE_A_WINDOW,
    of_landing.PROVISIONED,
    of_landing.PLACED,
    of_quota.FITS,
)
_BUT_FOR_QUOTA = tuple(rule.check for rule in RULES if rule is not of_quota.FITS)
pod_as_read = attrgetter(*dict.fromkeys(field for rule in RULES for field in rule.reads_pod))


def settings_as_read(queue: Queue) -> object:
    return [rule.reads_settings(queue) for rule in RULES]


def check(request: Request, context: Context) -> Refusal | None:
    return but_for_quota(request, context) or of_quota.FITS.check(request, context)


def but_for_quota(request: Request, context: Context) -> Refusal | None:
    """The first refusal by any rule but quota, for a caller that already knows whether the request fits."""
    for rule in _BUT_FOR_QUOTA:
        if refusal := rule(request, context):
            return refusal
    return None


def still_takes(application: Application, members: list[Member], context: Context) -> bool:
    """Whether a queue with new settings still takes these charged members. No reservation gets them past `Hold`."""
    if application.account.queue.held_by or application.forming:
        return False
    return not any(but_for_quota(Request(application, [member]), context) for member in members)


def exceeds_a_limit(application: Application, members: list[Member], admits: bool) -> bool:
    """Whether a limit is exceeded in a resource that these charged members use."""
    keys = {key for member in members for key in (*member.assignment, *(each.key for each in member.devices))}
    if admits and application.gang:
        keys.update(application.gang.reserved)
    if next(iter(application.charged)).release:
        keys.add(APPLICATIONS)
    principals = None, *application.principals_of(members[0].pod)
    return any(fit.free(application.account, key, principal) < 0 for key in keys for principal in principals)
