"""`why` and `doctor` on a PodDisruptionBudget that gated replicas use up."""

import pytest

from e2e.commands.test_answers import asking, tenant
from gatekeeper.cli.doctor import checks
from gatekeeper.cli.doctor.facts import Facts
from gatekeeper.kube.errors import ApiError

#: For three replicas, of which one waits.
SPENT = {"one": {"maxUnavailable": 1}, "part": {"minAvailable": "60%"}, "whole": {"minAvailable": 2}}
NOT_BY_US = {"loose": {"maxUnavailable": 2}, "shut": {"maxUnavailable": 0}}


async def set_budgets(team, budgets, healthy):
    for name, spec in budgets.items():
        head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}}
        await team.apply(head | {"spec": {"selector": {"matchLabels": {"app": "web"}}, **spec}})

    async def counted():
        found = [(await team.get("PodDisruptionBudget", name))["status"] for name in budgets]
        return all((each["currentHealthy"], each["expectedPods"]) == (healthy, 3) for each in found)

    await team.cluster.until(counted, "the budgets to count their pods")


async def doctor(team):
    findings = await checks.findings_of(checks.CHECKS["disruption-budgets"](Facts(team.cluster.client, None, None)))
    return [f"{status}: {message}" for status, message, _ in findings]


async def try_to_drain(team, pod):
    path = f"/api/v1/namespaces/{team.namespace}/pods/{pod}/eviction"
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    await team.cluster.client.request("POST", path, eviction | {"deleteOptions": {"dryRun": ["All"]}})


@pytest.mark.slow
async def test_a_budget_is_named_for_as_long_as_a_gated_replica_blocks_drains(team, cli):
    await team.somewhere_to_run()
    queue, ask = await team.queue("q", max={"pods": 2}), asking(cli, team)
    await team.deployment("web", replicas=3, queue=queue)
    running = min((await team.expect(running=2, gated=1))["running"])
    await team.pod("other", queue=await team.queue("closed", max={"pods": 0}))
    await set_budgets(team, {"one": SPENT["one"]}, healthy=2)
    with pytest.raises(ApiError, match="disruption budget"):
        await try_to_drain(team, running)
    said = f"PodDisruptionBudget {team.namespace}/one allows no disruption while 1 pod waits for quota. That blocks"
    assert [line.startswith(f"warning: {said}") for line in await doctor(team)] == [True]
    shown = await cli("why", "deploy/web", "-n", team.namespace, kubeconfig=await tenant(team))
    assert said in " ".join(shown.stdout.split())
    assert (await ask("why", "other"))["spentBudgets"] == []

    await set_budgets(team, SPENT | NOT_BY_US, healthy=2)
    assert [each["name"] for each in (await ask("why", "deploy/web"))["spentBudgets"]] == list(SPENT)

    for name in {*SPENT, *NOT_BY_US} - {"one"}:
        await team.cluster.delete("PodDisruptionBudget", name, team.namespace)
    await team.queue(queue, max={"pods": 3})
    await set_budgets(team, {"one": SPENT["one"]}, healthy=3)
    await try_to_drain(team, running)
    assert await doctor(team) == ["ok: No waiting pod uses up a PodDisruptionBudget."]


async def test_a_user_who_may_not_read_budgets_still_learns_why(team, cli):
    await team.pod("waits", queue=await team.queue("closed", max={"pods": 0}))
    await team.events("waits", "ExceedsMax")
    kubeconfig = await tenant(team, {"apiGroups": [""], "resources": ["pods", "events"], "verbs": ["get", "list"]})
    answer = await asking(cli, team, kubeconfig=kubeconfig)("why", "waits")
    assert (answer["reason"], answer["spentBudgets"]) == ("ExceedsMax", [])
    assert "disruption" not in str(answer["missingRights"])
