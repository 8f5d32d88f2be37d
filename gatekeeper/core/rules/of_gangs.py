"""The rules on a gang's request for its minimum: the members must exist, and the whole gang must be able to fit."""

from gatekeeper.core.model.lifecycle import GangState
from gatekeeper.core.model.records import Reason
from gatekeeper.core.rules import of_quota
from gatekeeper.core.rules.refusal import Refusal
from gatekeeper.core.rules.rule import Context, Rule
from gatekeeper.core.workloads.application import Request


def _incomplete(request: Request, context: Context) -> Refusal | None:
    if request.application.victims and request.application.gang:
        words = "This pod's gang is being evicted. It queues afresh once all its old members have ended."
    elif (gang := request.gang) is None:
        return None
    elif gang.size and gang.missing:
        words = f"Only {gang.size - gang.missing} of {gang.size} members of this pod's gang exist and can be released."
        if len(sizes := sorted({spec.size for spec in gang.declared if spec.size})) > 1:
            words += f" Its members disagree about gang-size, from {sizes[0]} to {sizes[-1]}, and the largest counts."
        words += (
            " Create the others or lower gang-size. If they come only once these run, use gang-reserve instead."
            if request.pod.application
            else " The pod has no owner and names no application: give all members one application annotation."
        )
    # A gang with a size has counted out an unreleasable member. A gang with a reserve may need that member.
    elif not gang.size and request.application.unreleasable:
        words = "A member of this pod's gang waits as ReleaseRefused. Correct that pod, or delete it."
    else:
        return None
    return Refusal(Reason.GANG_INCOMPLETE, words)


def _outgrown(request: Request, context: Context) -> Refusal | None:
    """Refuse a growing gang that can never fit whole. `FITS` sees only what the gang still lacks."""
    if (gang := request.gang) and gang.state is GangState.GROWING and not gang.at_minimum:
        return of_quota.check_size(request, gang.whole(), context)
    return None


COMPLETE = Rule(_incomplete, reads_pod=("role",))
NOT_OUTGROWN = Rule(_outgrown)
