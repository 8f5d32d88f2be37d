"""What a real Prometheus makes of the controller, through the shipped dashboards and alerts."""

import re
from functools import partial
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from e2e.harness.landing import refuse
from e2e.harness.pods import condition
from e2e.harness.prometheus import ALERTS, DASHBOARDS, Prometheus, queries
from gatekeeper import names
from gatekeeper.sandbox.waiting import until

pytestmark = pytest.mark.sandbox

P = "quota_gatekeeper_"
GPU = "nvidia.com/gpu"
MANUAL = (Path(__file__).parents[2] / "docs" / "reference" / "metrics.md").read_text()


async def samples(replica):
    _, text = await replica.get("/metrics")
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


async def expect(gatekeeper, value, name, **labels):
    async def holds():
        assert (seen := await gatekeeper.metric(P + name, **labels)) == value, seen
        return True

    await until(holds, f"{name}{labels} to be {value}")


async def lend_a_guarantee(team):
    """Returns what takes it back. One pod is then evicted, and a budget protects the other."""
    await team.may_evict()
    await team.queue("org.lent", max={"pods": 2}, eviction={"whenBorrowing": True, "minRuntime": "0s"})
    owner, borrower = await team.queue("org.lent.a", guaranteed={"pods": 2}), await team.queue("org.lent.b")
    for name in ("guarded", "victim"):
        await team.pod(name, queue=borrower, labels={"app": name, "lent": ""})
    await team.expect(running=2, selector="lent")
    await team.budget("guarded", minAvailable=1)
    return partial(team.job, "owed", parallelism=2, queue=owner)


@pytest.mark.webhook
async def test_under_load_every_panel_shows_data(gatekeeper, team):
    node = await team.node(cpu=64, memory="512Gi", allocatable={GPU: 8})
    limits = {"max": {"cpu": 40, "memory": "200Gi", GPU: 8}, "guaranteed": {"cpu": 4, "memory": "8Gi", GPU: 1}}
    linux, unlent = await team.flavor("linux", {"kubernetes.io/os": "linux"}), limits["guaranteed"]
    org = await team.queue("org", flavors=[{"name": linux, **limits}], budget={GPU: 5000}, unlent=unlent, **limits)
    busy = await team.queue("org.busy", max={"cpu": 10})
    unstarted = {"whenUnstartedFor": "1s"}
    trial = await team.queue("org.trial", max={"cpu": 1}, mode="Observe", gangTimeout="1s", eviction=unstarted)
    gangs = await team.queue("org.gangs")
    sweep = await team.queue("org.sweep", max={"pods": 1}, waitingJobs="Suspend")
    await team.queue("broken", max={"cpu": "25%"}, wait=False)
    bypassed = (await team.neighbour()).namespace
    await team.cluster.patch("Namespace", bypassed, {"metadata": {"labels": {names.BYPASS: "true"}}})
    reclaim, leader = await lend_a_guarantee(team), await gatekeeper.leader()
    async with Prometheus.scraping(leader) as prometheus:
        half = await team.queue("half")
        # A rate needs a sample from before the release.
        await prometheus.expect(f'{P}released_pods_total{{queue="root.{half}"}}', [0])
        await team.job("half", parallelism=2, queue=half, cpu=33, annotations={names.GANG: "auto"})
        await team.expect(released=2, running=1, selector="app=half", settle=0)
        await refuse(team, "half")
        await team.job("batch", parallelism=30, queue=busy, cpu=1, memory="1Gi")
        released = (await team.expect(released=10, gated=20, selector="app=batch"))["released"]
        await team.pod("gpus", queue=busy, cpu=1, gpu=2)
        await team.pod("too-big", queue=trial, cpu=2, node="nowhere")
        await team.pod("born-bound", queue=trial, cpu=1, spec={"nodeName": node})
        reserve = {names.GANG_RESERVE: f"cpu=5,memory=20Gi,{GPU}=2"}
        await team.pod("driver", queue=gangs, cpu=1, memory="1Gi", gpu=1, annotations=reserve)
        await prometheus.expect(f'{P}queue_waiting_pods{{queue="root.{busy}"}}', [21])
        await team.finish(*sorted(released)[:5])
        await reclaim()
        # One Job is resumed, and one goes on waiting.
        await team.pod("ahead", queue=sweep, labels={"app": "ahead"})
        await team.expect(running=1, selector="app=ahead")
        for name in ("resumed", "held"):
            await team.job(name, queue=sweep)
        await prometheus.expect(f'{P}queue_waiting_jobs{{queue="root.{sweep}"}}', [2])
        await prometheus.expect(f'{P}resumed_jobs_total{{queue="root.{sweep}"}}', [0])
        await team.finish("ahead")

        panels = {
            "overview": queries("overview", queue=".*"),
            "queue": queries("queue", queue=f"root.{org}", resource=GPU),
            "controller": queries("controller"),
            "chargeback": queries("chargeback", queue=".*", gpu=GPU, __range="1h"),
        }
        of_half = queries("queue", queue=f"root.{half}", resource=GPU)
        panels["queue"] |= {key: query for key, query in of_half.items() if "gangs" in key[0].lower()}
        assert panels.keys() == DASHBOARDS.keys()

        async def all_show_data():
            for dashboard, found in panels.items():
                for (title, legend), query in found.items():
                    values = await prometheus.values(query)
                    # A panel's own fallback gives 0, so only these two, which health keeps at 0, may show it.
                    idle = values and title in ("Releases pending", "API errors")
                    assert idle or any(value > 0 for value in values), (dashboard, title, legend, values)
            return True

        await until(all_show_data, "every panel to show data", 60)
        await prometheus.expect(panels["overview"]["CPU held back", "A"], [16])
        await prometheus.expect(panels["overview"]["CPU held back, by queue", "{{queue}}"], [16])
        await prometheus.expect(panels["overview"]["Releases", "{{queue}}"] + " > bool 0", [1] * 6)
        for legend, cores in {"used": 14, "reserved": 4, "held back": 16, "max": 40, "guaranteed": 4}.items():
            await prometheus.expect(panels["queue"]["CPU", legend], [cores])
        await prometheus.expect(panels["queue"]["CPU used, by child", "{{queue}}"], [0, 0, 1, 3, 10])

        async def variables_have_choices():
            for dashboard in DASHBOARDS.values():
                for variable in dashboard["templating"]["list"][1:]:
                    selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                    found = await prometheus.series(selector.replace("$queue", f"root.{org}"))
                    assert {f"root.{busy}", GPU} & {labels[label] for labels in found}, variable["name"]
            return True

        await until(variables_have_choices, "every variable to have choices")
        rules = [rule for group in (await prometheus.get("rules"))["groups"] for rule in group["rules"]]
        assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(ALERTS, "ok")

    documented = {
        name: set(re.findall(r"`(\w+)`", labels))
        for name, labels in re.findall(rf"^\| `({P}\w+)` \| \w+ \|(.*?)\|", MANUAL, re.MULTILINE)
    }
    exported = {
        re.sub(r"_(bucket|sum|count)$", "", sample.name): sample.labels.keys() - {"le"}
        for sample in await samples(leader)
        if sample.name.startswith(P)
    }
    assert exported == documented


@pytest.mark.slow
async def test_replicas_do_not_double_a_sum_even_while_two_seem_to_lead(gatekeeper, team):
    queue = await team.queue("dev", max={"cpu": 2}, gangTimeout="1s")
    for name in ("p1", "p2", "p3", "p4", "p5"):
        await team.pod(name, queue=queue, cpu=1, gpu=1)
    leader, standby = await gatekeeper.leader(), await gatekeeper.start()
    assert not [sample for sample in await samples(standby) if "queue" in sample.labels]

    # Just after a handover, Prometheus has the old leader's last scrape and the new one's first.
    async with Prometheus.scraping(leader, leader, standby) as prometheus:
        await prometheus.expect(f'sum({P}waiting_pods{{queue="root.{queue}",instance!="replica-0"}})', [3])
        await prometheus.expect(f'sum({P}waiting_pods{{queue="root.{queue}"}})', [6])
        overview, detail = queries("overview", queue=".*"), queries("queue", queue=f"root.{queue}", resource=GPU)
        for query, value in [
            (overview["CPU held back", "A"], 3),
            (overview["GPUs held back", "A"], 3),
            (overview["Waiting", "pods"], 3),
            (overview["Released, but no node", "A"], 2),
            (overview["CPU held back, by queue", "{{queue}}"], 3),
            (overview["Why pods wait", "{{reason}}"], 3),
            (detail["CPU", "used"], 2),
            (detail["Why pods wait", "{{reason}}"], 3),
            (detail["Released pods without a node", "overdue: {{overdue}}"], 2),
        ]:
            await prometheus.expect(query, [value])
    await standby.process.kill()


async def test_a_released_pod_that_no_node_can_hold_stays_charged_and_is_reported(gatekeeper, team):
    await team.node(cpu=4)
    queue = await team.queue("dev", max={"cpu": 16}, gangTimeout="2s")
    alert = f'ALERTS{{alertname="QuotaGatekeeperReleasedButUnbound",queue="root.{queue}"}}'
    await team.pod("huge", queue=queue, cpu=16)
    await team.pod("next", queue=queue, cpu=1)
    async with Prometheus.scraping(await gatekeeper.leader()) as prometheus:
        (event,) = await team.events("huge", "ReleasedButUnbound")
        assert event["type"] == "Warning"
        assert queue in event["message"]
        await prometheus.expect(f'{P}unbound_pods{{queue="root.{queue}",overdue="true"}}', [1])
        await prometheus.expect(f'{P}queue_used{{queue="root.{queue}",resource="cpu"}}', [16])
        await prometheus.expect(alert, [1])
        await team.expect(released={"huge"}, gated={"next"})
        assert condition(await team.get("Pod", "huge"), "PodScheduled")["reason"] == "Unschedulable"

        await team.delete("huge")
        await team.expect(running={"next"})
        await prometheus.expect(f'{P}unbound_pods{{queue="root.{queue}"}}', [])
        await prometheus.expect(alert, [])


async def test_a_deleted_queues_series_go_although_its_pods_stay(gatekeeper, team):
    queue = await team.queue("dev", max={"cpu": 1}, mode="Observe")
    await team.pod("observed", queue=queue, cpu=2)
    await team.expect(released={"observed"})
    await team.queue("dev", max={"cpu": 1})
    await team.pod("waiting", queue=queue, cpu=1)
    for name in ("would_wait_pods_total", "wait_seconds_count", "waiting_pods", "unbound_pods"):
        await expect(gatekeeper, 1, name, queue=f"root.{queue}")

    await team.cluster.delete("QuotaQueue", queue)
    await expect(gatekeeper, 1, "waiting_pods", queue="(missing)", reason="QueueNotFound")
    left = {each.name for each in await samples(await gatekeeper.leader()) if queue in str(each.labels)}
    assert not left
    await expect(gatekeeper, 2, "queue_used", queue="root", resource="cpu")


async def test_pods_cannot_make_series_of_their_own(gatekeeper, team):
    queue = await team.queue("dev", max={"pods": 0})
    for index in range(20):
        await team.pod(f"own-name-{index}", queue=f"made-up-{index}.below", cpu=1)
        await team.pod(f"own-resource-{index}", queue=queue, limits={f"example.com/thing-{index}": 1})
    await expect(gatekeeper, 20, "waiting_pods", queue="(missing)", reason="QueueNotFound")
    await expect(gatekeeper, 20, "waiting_pods", queue=f"root.{queue}")
    values = {value for sample in await samples(await gatekeeper.leader()) for value in sample.labels.values()}
    assert not [value for value in values if "made-up" in value or "own-" in value or value == team.namespace]
    assert len([value for value in values if value.startswith("example.com/")]) == 8


async def test_a_pod_that_never_passed_the_gate_is_counted_up_the_tree_until_it_ends(gatekeeper, team):
    node, queue = await team.node(), await team.queue("org.dev", max={"cpu": 4})
    await team.pod("released", queue=queue, cpu=1)
    await team.pod("born-bound", queue=queue, cpu=1, spec={"nodeName": node})
    await team.expect(running=2)
    for level in (f"root.{queue}", f"root.{team.prefix}org"):
        await expect(gatekeeper, 2, "queue_admitted_pods", queue=level)
        await expect(gatekeeper, 1, "queue_bypassed_pods", queue=level)
    await expect(gatekeeper, 1, "released_pods_total", queue=f"root.{queue}")
    await team.finish("born-bound")
    await expect(gatekeeper, 0, "queue_bypassed_pods", queue=f"root.{queue}")


async def test_observe_counts_from_zero_what_enforce_would_have_held(gatekeeper, team):
    queue = await team.queue("dev", max={"cpu": 4}, mode="Observe")
    label = f"root.{queue}"
    await expect(gatekeeper, 0, "would_wait_pods_total", queue=label, reason="QuotaExceeded")
    await expect(gatekeeper, 0, "released_pods_total", queue=label)
    for name, cpu in {"fits": 3, "over": 2, "also-over": 2, "never": 5}.items():
        await team.pod(name, queue=queue, cpu=cpu)
    await expect(gatekeeper, 4, "released_pods_total", queue=label)
    await expect(gatekeeper, 2, "would_wait_pods_total", queue=label, reason="QuotaExceeded")
    await expect(gatekeeper, 1, "would_wait_pods_total", queue=label, reason="ExceedsMax")
    await expect(gatekeeper, 3, "would_wait_pods_total", queue=label)
