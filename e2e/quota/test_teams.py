"""Limits for each user, weights, history and chargeback."""

import json
import time

import pytest

from e2e.harness.prometheus import Prometheus, queries
from gatekeeper import names
from gatekeeper.core.model import quantity

GPU = "nvidia.com/gpu"
USAGE = "quota_gatekeeper_usage_seconds_total"


async def submit(team, queue, user, count, **pod):
    """As a hub would, whose service account names the person. A ReplicaSet's pods keep what its template says."""
    await team.deployment(user, replicas=count, queue=queue, annotations={names.USER: user}, **pod)


def owners(pods):
    return sorted(name.partition("-")[0] for name in pods)


async def until_history(team, queue, cores):
    """Until the status says that the queue has held at least this much of late."""

    async def found():
        history = (await team.status(queue)).get("history")
        assert history
        assert quantity.parse(history["used"].get("cpu", "0")) >= cores * quantity.ONE, history
        return history

    return await team.cluster.until(found, f"the history of {queue}")


async def test_a_user_is_held_to_their_part_of_a_subtree_and_holds_nobody_else_up(team, cli):
    await team.queue("ml", max={GPU: 8}, userMax={GPU: "25%"})
    train, tune = await team.queue("ml.train"), await team.queue("ml.tune")
    await team.pod("mine-1", queue=train, gpu=2)
    await team.expect(released={"mine-1"}, settle=0)
    await team.pod("mine-2", queue=tune, gpu=1)
    await submit(team, tune, "ada", 3, gpu=1)
    seen = await team.expect(released=3, gated=2)
    assert (owners(seen["released"]), owners(seen["gated"])) == (["ada", "ada", "mine"], ["ada", "mine"])
    (event,) = await team.events("mine-2", "UserLimit")
    assert (await team.get("Pod", "mine-2"))["metadata"]["annotations"][names.USER] in event["message"]
    answer = json.loads((await cli("why", "mine-2", "-n", team.namespace, "-o", "json")).stdout)
    assert [holder["application"] for holder in answer["holders"]] == [f"{team.namespace}/mine-1"]
    await team.finish("mine-1")
    assert owners((await team.expect(released=3, gated=1))["gated"]) == ["ada"]


@pytest.mark.sandbox
async def test_observe_counts_what_a_user_limit_would_have_held_and_no_label_names_the_user(team, gatekeeper):
    queue = await team.queue("trial", userMax={"cpu": 1}, mode="Observe")
    would_wait = {"queue": f"root.{queue}", "reason": "UserLimit"}
    assert await gatekeeper.metric("quota_gatekeeper_would_wait_pods_total", **would_wait) == 0
    await submit(team, queue, "lovelace", 3, cpu=1)
    await team.expect(released=3)
    assert await gatekeeper.metric("quota_gatekeeper_would_wait_pods_total", **would_wait) == 2
    assert "lovelace" not in (await (await gatekeeper.leader()).get("/metrics"))[1]


async def test_busy_siblings_share_by_weight(team):
    await team.queue("org", max={"cpu": 6}, mode="Hold")
    for name, weight in {"heavy": 2, "light": 1}.items():
        await submit(team, await team.queue(f"org.{name}", weight=weight), name, 6, cpu=1)
    await team.expect(gated=12)
    await team.queue("org", max={"cpu": 6})
    assert owners((await team.expect(released=6))["released"]) == 4 * ["heavy"] + 2 * ["light"]


@pytest.mark.sandbox
@pytest.mark.parametrize("between", ["queues", "users"])
async def test_a_new_leader_serves_first_whoever_has_used_less(team, gatekeeper, between):
    settings = {"max": {"cpu": 100}, "usageHalfLife": "5m"}
    await team.queue("org", **settings)
    ada = await team.queue("org.a")
    bob = await team.queue("org.b") if between == "queues" else ada
    await submit(team, ada, "ada", 1, cpu=100)
    (first,) = (await team.expect(released=1, settle=1))["released"]
    await team.queue("org", **settings, mode="Hold")
    # Her next pod is the older one, and her queue the first by name.
    await team.delete(first, grace=0)
    await team.expect(released=0, gated=1, settle=1)
    await submit(team, bob, "bob", 1, cpu=100)
    await team.expect(gated=2)
    assert (await until_history(team, ada, 0.1))["users"].keys() == {"ada"}

    await gatekeeper.restart()
    await team.queue("org", **settings)
    assert owners((await team.expect(released=1))["released"]) == ["bob"]


@pytest.mark.sandbox
async def test_a_history_that_is_malformed_or_from_the_future_counts_as_none(team, gatekeeper):
    await team.queue("org", max={"cpu": 3}, usageHalfLife="24h")
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    histories = {
        "sound": {"at": now, "used": {"cpu": "2"}},
        "malformed": {"at": now, "used": {"cpu": "3", "memory": "lots"}},
        "undated": {"used": {"cpu": "3"}},
        "future": {"at": "2999-01-01T00:00:00Z", "used": {"cpu": "3"}},
    }
    queues = {name: await team.queue(f"org.{name}") for name in histories}
    await team.queue("org", max={"cpu": 3}, usageHalfLife="24h", mode="Hold")
    for name, queue in queues.items():
        await team.pod(name, queue=queue, cpu=1)
    await gatekeeper.stop()
    for name, history in histories.items():
        await team.cluster.patch("QuotaQueue", queues[name], {"status": {"history": history}}, subresource="status")
    await gatekeeper.restart()
    await team.queue("org", max={"cpu": 3}, usageHalfLife="24h")
    await team.expect(gated={"sound"})


@pytest.mark.sandbox
@pytest.mark.slow
async def test_the_chargeback_dashboard_adds_up_across_a_failover(team, gatekeeper):
    other = await team.neighbour()
    await team.node(cpu=2000, allocatable={GPU: 2})
    long, brief = await team.queue("long"), await team.queue("brief")
    old, new = await gatekeeper.leader(), await gatekeeper.start()
    panels = queries("chargeback", queue=f"root.{team.prefix}.*", gpu=GPU, __range="1h")

    # One is scraped as by a job that puts its own namespace label in the place of ours.
    async with Prometheus.scraping(old, new, labels={old: {"namespace": names.PRODUCT}}) as prometheus:
        began = time.time()
        await team.pod("long", queue=long, cpu=6, gpu=2)
        await team.expect(running=1, settle=0)
        running = time.time()
        await other.pod("brief", queue=brief, cpu=1000)
        await other.expect(running=1, settle=0)
        await other.finish("brief")
        await prometheus.expect(f'{USAGE}{{queue="root.{long}",resource="{GPU}"}} > bool 8', [1])
        briefly = await old.metric(USAGE, queue=f"root.{brief}", resource="cpu")
        await prometheus.expect(f'{USAGE}{{queue="root.{brief}",resource="cpu"}}', [briefly])

        stopping = time.time()
        await old.process.stop()
        await new.until_leading()
        failover = time.time() - stopping
        await prometheus.expect(f'{USAGE}{{instance="replica-1",queue="root.{long}",resource="{GPU}"}} > bool 8', [1])
        finishing = time.time()
        await team.finish("long")
        ended = time.time()
        await prometheus.expect(f'idelta({USAGE}{{instance="replica-1",queue="root.{long}",resource="cpu"}}[1m])', [0])

        async def seconds(title, column, *labels):
            found = (await prometheus.get("query", query=panels[title, column]))["result"]
            return {tuple(map(each["metric"].get, labels)): float(each["value"][1]) * 3600 for each in found}

        # What the old leader counted after its last scrape is lost, and Prometheus guesses at up to one more interval.
        gpus, cores = (await seconds("GPU-hours", "A"))[()], (await seconds("CPU-hours", "A"))[()]
        assert finishing - running - failover - 2 <= gpus / 2 <= ended - began + 2
        by_queue = await seconds("By queue", "B", "queue")
        assert by_queue[f"root.{long}",] == pytest.approx(3 * gpus, rel=0.05)
        assert briefly <= by_queue[f"root.{brief}",] <= 1.5 * briefly
        for title, labels, ours, theirs in [
            ("By queue", ["queue"], (f"root.{long}",), (f"root.{brief}",)),
            ("By namespace", ["namespace"], (team.namespace,), (other.namespace,)),
            ("By flavor", ["flavor"], (None,), (None,)),
            (
                "By queue, namespace and flavor",
                ["queue", "namespace", "flavor"],
                (f"root.{long}", team.namespace, None),
                (f"root.{brief}", other.namespace, None),
            ),
        ]:
            assert await seconds(title, "A", *labels) == {ours: pytest.approx(gpus, rel=0.05)}
            assert (found := await seconds(title, "B", *labels)).keys() == {ours, theirs}
            assert sum(found.values()) == pytest.approx(cores, rel=0.05)
        for title, queues in {"GPUs held, by queue": 1, "CPU held, by queue": 2}.items():
            await prometheus.expect(panels[title, "{{queue}}"] + " > bool 0", [1] * queues)
