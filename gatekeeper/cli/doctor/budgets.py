"""Whether waiting pods keep nodes from being drained."""

from gatekeeper.cli.budgets import spent
from gatekeeper.cli.doctor.facts import Facts
from gatekeeper.cli.doctor.report import Findings, ok, warning
from gatekeeper.kube.budgets import Budget
from gatekeeper.kube.listing import Listing


async def spent_by_waiting_pods(facts: Facts) -> Findings:
    view = (await facts.everything).engine.view
    if namespaces := {pod.namespace for pod in map(view.pod, view.uids()) if pod and pod.gated}:
        everywhere = Listing(facts.client, "/apis/policy/v1/poddisruptionbudgets", Budget)
        candidates = [budget async for budget in everywhere if budget.metadata.namespace in namespaces]
        async for budget in spent(facts.client, candidates):
            yield warning(budget.message, budget.remedy)
    yield ok("No waiting pod uses up a PodDisruptionBudget.")
