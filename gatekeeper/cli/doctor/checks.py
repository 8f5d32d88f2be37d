"""The checks in order, causes before their effects. A check that cannot run stops no other check."""

from collections.abc import Callable

from gatekeeper.cli.doctor import budgets, controller, gangs, gating, limits, queues, rights
from gatekeeper.cli.doctor.facts import Facts, NoQueues
from gatekeeper.cli.doctor.report import Finding, Findings, Report, Status, fault
from gatekeeper.cli.reader import denied_right
from gatekeeper.kube.errors import ClusterError

CHECKS: dict[str, Callable[[Facts], Findings]] = {
    #: A missing CRD.
    "definitions": queues.definitions,
    #: A right that the controller's service account lacks.
    "rights": rights.of_the_controller,
    #: Replicas that are not ready, and why.
    "replicas": controller.replicas,
    #: A Lease that nobody renews.
    "leader": controller.leader,
    #: An admission policy that is missing or not bound.
    "policies": gating.policies,
    #: No webhook or policy that adds the gate, an object left over from another mode, or a bypassed namespace.
    "gating": gating.objects,
    #: A certificate that is missing, expires or is not trusted.
    "certificate": gating.certificate,
    #: A trial pod that is refused, or gets no gate.
    "dry-run": gating.dry_run,
    #: An invalid queue or YuniKorn configuration, a missing pool, or guarantees that cannot all be honoured.
    "queues": queues.validity,
    #: A likely misspelling of a resource that pods request or an ancestor limits, or a missing default queue.
    "spelling": queues.misspellings,
    #: A node that belongs to two of one queue's flavors.
    "flavors": queues.shared_nodes,
    #: A queue that asks for eviction, flavors, devices or provisioning, where a right or an API is missing.
    "features": rights.for_what_queues_ask,
    #: Pods whose queue does not exist or can never take them, that have no flavor, or whose annotation is malformed.
    "pods": queues.stuck_pods,
    #: Pods whose release the API server refused, as their events say.
    "releases": queues.refused_releases,
    #: Released gangs that have lacked nodes for 30 s, with what the scheduler and the autoscaler say.
    "gangs": gangs.unplaced,
    #: A PodDisruptionBudget that waiting replicas have used up, which blocks drains and consolidation.
    "disruption-budgets": budgets.spent_by_waiting_pods,
    #: A ResourceQuota that will refuse a backlog, since it counts gated pods.
    "resource-quotas": limits.resource_quotas,
    #: Queues that may release more than all NodePools, or a CapacityQuota with no selector, can buy.
    "ceiling": limits.ceiling,
}


async def run(facts: Facts) -> Report:
    """Run every check. Raises ClusterError if the cluster does not answer at all."""
    await facts.client.request("GET", "/apis")
    return {name: await findings_of(check(facts)) for name, check in CHECKS.items()}


async def findings_of(check: Findings) -> list[Finding]:
    found = []
    try:
        async for finding in check:
            found.append(finding)
    except NoQueues:
        found.append(Finding(Status.SKIPPED, "There are no queues to read.", "Install the QuotaQueue definition."))
    except ClusterError as error:
        found.append(_unfinished(error))
    problems = [finding for finding in found if finding.status is not Status.OK]
    return sorted(problems, key=lambda finding: list(Status).index(finding.status)) or found


def _unfinished(error: ClusterError) -> Finding:
    if error.status != 403 or not (right := denied_right(str(error))):
        return fault(f"The check failed: {error}.", "Try again. If it lasts, look at the API server.")
    return Finding(Status.SKIPPED, f"You lack the right to {right}.", "Ask for it, or have an administrator run this.")
