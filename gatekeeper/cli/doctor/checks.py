"""The checks in order, causes before their effects. One that cannot run stops no other."""

from collections.abc import Callable

from gatekeeper.cli.doctor import controller, gating, limits, queues, rights
from gatekeeper.cli.doctor.facts import Facts, NoQueues
from gatekeeper.cli.doctor.report import Finding, Findings, Report, Status, fault
from gatekeeper.cli.reader import denied_right
from gatekeeper.kube.errors import ClusterError

CHECKS: dict[str, Callable[[Facts], Findings]] = {
    "definitions": queues.definitions,
    "rights": rights.of_the_controller,
    "replicas": controller.replicas,
    "leader": controller.leader,
    "policies": gating.policies,
    "gating": gating.objects,
    "certificate": gating.certificate,
    "dry-run": gating.dry_run,
    "queues": queues.validity,
    "features": rights.for_what_queues_ask,
    "pods": queues.stuck_pods,
    "releases": queues.refused_releases,
    "resource-quotas": limits.resource_quotas,
    "ceiling": limits.ceiling,
}


async def run(facts: Facts) -> Report:
    """Raises ClusterError if the cluster does not answer at all."""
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
