"""The rules on an admitted gang's members, whose quota is reserved: they may have to wait for the gang's nodes."""

from gatekeeper.core.model.records import Reason, Workload
from gatekeeper.core.rules.refusal import Refusal
from gatekeeper.core.rules.rule import Context, Rule
from gatekeeper.core.workloads.application import Request
from gatekeeper.core.workloads.gangs.landing import hardness

#: How long after its latest member a gang waits for a role that is harder to place, and has no pod yet. Creation
#: times have whole seconds.
HARDER_COMES_WITHIN = 3.0


def _provisioning(request: Request, context: Context) -> Refusal | None:
    if not ((gang := request.application.gang) and (provision := gang.landing.provision)):
        return None
    words = (
        f"This pod's gang has its quota. ProvisioningRequest {provision.name} asks for the nodes of "
        f"{sum(shape.pods for shape in provision.shapes)} pods in flavor {provision.flavor.name}. If they do not come "
        f"within {gang.timeout:g} s, the gang tries its next flavor or backs off."
    )
    answer = gang.landing.answer
    return Refusal(Reason.PROVISIONING, f"{words} The autoscaler says: {answer.rstrip('.')}." if answer else words)


def _placing(request: Request, context: Context) -> Refusal | None:
    """Until a gang has a zone, only its member that is hardest to place is released."""
    application, gang = request.application, request.application.gang
    if not (gang and gang.is_admitted and gang.awaits_nodes) or request.gang or isinstance(request.pod, Workload):
        return None
    words = f"This pod's gang has its quota, and runs on nodes with one value of {gang.topology}. "
    if first := next((it.pod for it in application.charged if it.pod.deleted_at is None), None):
        return Refusal(Reason.PLACING, f"{words}This pod is released once pod {first.name} has a node.")
    words += "The member that is hardest to place goes first."
    reserved = (it for it in application.requests.values() if it.in_line and it.role and it.role.reserved)
    own = bool(request.role and request.role.reserved), hardness(request.pod.demand)
    if any((True, hardness(other.pod.demand)) > own for other in reserved):
        return Refusal(Reason.PLACING, words)
    to_come = (spec.size for name, spec in gang.terms.roles.items() if spec.size and not gang.roles[name].waiting)
    until = gang.last_arrival + HARDER_COMES_WITHIN
    if context.now < until and any(hardness(size) > own[1] for size in to_come):
        return Refusal(Reason.PLACING, words, retry_at=until)
    return None


PROVISIONED = Rule(_provisioning)
PLACED = Rule(_placing, lambda queue: queue.gang_topology)
