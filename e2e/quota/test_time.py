"""Budgets, windows, run limits and the expected start on the real control plane. The calendar is in tests/core."""

import asyncio
import csv
import json
import time
from datetime import datetime

import pytest

from e2e.harness.pods import condition
from e2e.harness.timings import shortened
from gatekeeper.core.model import quantity
from gatekeeper.sandbox.waiting import until
from gatekeeper.sources.pods.pods import timestamp

pytestmark = pytest.mark.sandbox

GPU = "nvidia.com/gpu"
#: This many GPUs use an hour in a second.
MANY = 3600


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def far_from_midnight():
    """A zone in which it is about noon, so that no period ends during a test."""
    return f"Etc/GMT{time.gmtime().tm_hour - 12:+}"


async def answers(cli, *commands):
    return [it.stdout for it in await asyncio.gather(*(cli(*command.split()) for command in commands))]


async def usage(team, queue):
    return (await team.status(queue)).get("usage", {})


def hours(usage):
    return quantity.parse(usage["current"]["used"].get(GPU, "0")) / quantity.ONE


async def test_a_spent_budget_holds_pods_back_under_the_next_leader_too(team, gatekeeper, cli):
    queue = await team.queue("q", budget={GPU: 2}, budgetPeriod="Day", timeZone=far_from_midnight())
    await team.pod("spender", queue=queue, gpu=MANY)
    await team.expect(released=1, settle=1)
    assert await gatekeeper.metric("quota_gatekeeper_queue_budget_used_hours", queue=f"root.{queue}") == 0
    began = time.time()
    await team.node(allocatable={GPU: 2 * MANY})

    async def warned():
        return condition(await team.get("QuotaQueue", queue), "Warning").get("reason") == "BudgetSpent"

    await until(warned, "the budget to be spent")
    await team.pod("late", queue=queue, gpu=1)
    await team.pod("no-gpu", queue=queue, cpu=1)
    assert "budget of 2 hours of nvidia.com/gpu" in (await team.events("late", "BudgetSpent"))[0]["message"]
    await team.expect(running={"spender", "no-gpu"}, gated={"late"})
    await team.finish("spender")

    async def stored():
        return GPU not in (found := await usage(team, queue))["holding"]["used"] and found

    used = hours(before := await until(stored, "the use to be stored"))
    assert 2 <= used <= time.time() - began
    await gatekeeper.restart()
    await team.expect(gated={"late"})

    commands = (f"usage {queue}{form}" for form in ("", " -o json", " -o csv"))
    text, as_json, as_csv, why = await answers(cli, *commands, f"why late -n {team.namespace} -o json")
    (row,) = (it for it in json.loads(as_json)["usage"] if it["resource"] == GPU)
    renews = before["current"]["until"]
    assert (row["queue"], row["used"], row["budget"], row["until"]) == (f"root.{queue}", used, 2, renews)
    (cells,) = (it for it in csv.DictReader(as_csv.splitlines()) if it["resource"] == GPU)
    assert cells == {key: "" if value is None else str(value) for key, value in row.items()}
    assert f" {used / 2:.0%} " in next(line for line in text.splitlines() if GPU in line)
    start = json.loads(why)["expectedStart"]
    assert (json.loads(why)["reason"], start["kind"], start["at"]) == ("BudgetSpent", "earliest", renews)

    await team.queue("q", budget={GPU: 1000}, budgetPeriod="Month", timeZone=far_from_midnight())
    await team.expect(gated=0)
    assert ((after := await usage(team, queue))["period"], hours(after)) == ("Month", pytest.approx(used, abs=0.01))


@pytest.mark.own_replicas
@pytest.mark.slow
async def test_steady_use_costs_no_writes_and_a_standby_goes_on_from_it_and_from_the_waits(team, gatekeeper, cli):
    prelude = shortened(status_renewals_every=0.5)
    old, new = await gatekeeper.restart(prelude=prelude), await gatekeeper.start(prelude=prelude)
    await team.node(allocatable={GPU: MANY})
    queue = await team.queue("q", max={GPU: 0}, timeZone=far_from_midnight())
    await team.pod("first", queue=queue, gpu=MANY)
    await team.expect(gated=1, settle=3)
    began = time.time()
    await team.queue("q", max={GPU: MANY}, timeZone=far_from_midnight())
    await team.expect(running=1, settle=0)
    running = time.time()

    async def holds():
        return GPU in (await usage(team, queue)).get("holding", {}).get("used", {})

    await until(holds, "the use to be stored")
    stored = await team.status(queue)
    await asyncio.sleep(2)
    assert await team.status(queue) == stored
    (wait,) = stored["recentWaits"]
    assert (wait["size"], wait["seconds"] >= 3) == ({GPU: str(MANY)}, True)

    await old.process.stop()
    await new.until_leading()
    second = await team.pod("second", queue=queue, gpu=MANY)

    async def written_again():
        return (status := await team.status(queue))["waitingPods"] and status

    status = await until(written_again, "the new leader's status")
    at = seconds(status["usage"]["at"])
    assert at - running - 1 <= hours(status["usage"]) <= at - began + 2
    assert status["recentWaits"] == [wait]
    (why,) = await answers(cli, f"why second -n {team.namespace} -o json")
    start, expected = json.loads(why)["expectedStart"], seconds(second["metadata"]["creationTimestamp"])
    assert (start["kind"], seconds(start["at"])) == ("estimate", expected + wait["seconds"])


async def test_a_window_is_announced_and_opens_and_its_end_evicts_nothing(team, cli):
    async def open_from(opens, closes):
        window = {"from": timestamp(opens), "until": timestamp(closes), "max": {"cpu": 4}}
        return await team.queue("q", max={"cpu": 1}, windows=[window]), f"{window['from']} to {window['until']}"

    queue, name = await open_from(opens := time.time() + 3600, opens + 60)
    await team.pod("large", queue=queue, cpu=3)
    assert "Its windows allow that much from" in (await team.events("large", "QuotaExceeded"))[0]["message"]
    here = f"-n {team.namespace}"
    text, as_json, why, pods = await answers(
        cli, f"queues {queue}", f"queues {queue} -o json", f"why large {here}", f"pods {here} -o json"
    )
    assert f"no window is open; the window {name} opens on" in " ".join(text.split())
    (row,) = json.loads(as_json)["queues"]
    assert (row["window"], row["nextChange"]) == (None, timestamp(opens))
    assert f"by {timestamp(opens)}, unless" in " ".join(why.split())
    assert json.loads(pods)["waiting"][0]["expectedStart"]["at"] == timestamp(opens)

    _, name = await open_from(opens := int(time.time()) + 2, opens + 3600)
    await team.expect(released={"large"}, settle=0)
    assert time.time() >= opens

    async def shows(window, most):
        return ((status := await team.status(queue)).get("window"), status["max"]) == (window, {"cpu": most})

    await until(lambda: shows(name, "4"), "the window in the status")
    await open_from(opens, time.time() + 2)
    await until(lambda: shows(None, "1"), "the window to close")
    await team.expect(released={"large"})


async def test_a_job_at_its_run_limit_is_warned_and_then_suspended_behind_the_one_that_waits(team, cli):
    await team.may_evict()
    await team.node()
    queue = await team.queue("q", max={"cpu": 1}, eviction={"whenRunningFor": "1d"})
    await team.job("long", queue=queue, cpu=1, job={"backoffLimit": 0})
    (name,) = (await team.expect(running=1))["running"]
    await team.pod("next", queue=queue, cpu=1)
    (text,) = await answers(cli, f"pods {queue} -A")
    assert ("STARTS" in text, "within 25h" in text) == (True, True), text

    await team.queue("q", max={"cpu": 1}, eviction={"whenRunningFor": "5s"})
    assert "whenRunningFor is 5 s" in (await team.events(name, "NearRunLimit"))[0]["message"]
    await team.expect(running={"next"})
    job = await team.get("Job", "long")
    assert (job["spec"]["suspend"], job["status"].get("failed", 0)) == (True, 0)
    await team.queue("q", max={"cpu": 1})
    await team.finish("next")
    await team.expect(running=1, selector="app=long")
