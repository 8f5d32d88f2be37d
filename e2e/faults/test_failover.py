"""One replica releases at a time, and another takes over whatever becomes of it."""

import asyncio
import signal
import ssl
from base64 import b64decode
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import aiohttp
import pytest

from e2e.faults import proxy as wire
from e2e.faults.proxy import Proxy
from e2e.faults.traffic import steady_creation
from e2e.harness.timings import shortened
from gatekeeper import names
from gatekeeper.kube import lease, release
from gatekeeper.sandbox.waiting import until

pytestmark = pytest.mark.sandbox


async def lease_spec(cluster):
    return (await cluster.get("Lease", names.LEASE, names.PRODUCT))["spec"]


async def one_running_and_two_waiting(team):
    queue = await team.queue("dev", max={"cpu": 1})
    for name in ("first", "second", "third"):
        await team.pod(name, queue=queue, cpu=1)
    await team.expect(released={"first"}, gated={"second", "third"})


async def test_after_a_crash_the_standby_waits_out_the_lease_and_frees_what_was_deleted_meanwhile(team, gatekeeper):
    leader, standby = await gatekeeper.leader(), await gatekeeper.start()
    await one_running_and_two_waiting(team)
    assert not await standby.leading()
    old = await lease_spec(team.cluster)

    await leader.process.kill()
    await team.delete("first", grace=0)

    await team.expect(released={"second"}, gated={"third"}, timeout=90)
    new = await lease_spec(team.cluster)
    gap = datetime.fromisoformat(new["acquireTime"]) - datetime.fromisoformat(old["renewTime"])
    assert gap.total_seconds() >= old["leaseDurationSeconds"]
    assert new["leaseTransitions"] == old["leaseTransitions"] + 1


@pytest.mark.slow
async def test_a_replica_that_finds_no_lease_waits_out_the_term_of_a_paused_leader(team, gatekeeper):
    await one_running_and_two_waiting(team)
    (await gatekeeper.leader()).process.send_signal(signal.SIGSTOP)
    await team.cluster.delete("Lease", names.LEASE, names.PRODUCT)
    deleted = datetime.now(UTC)
    await team.delete("first", grace=0)
    await gatekeeper.start()

    await team.expect(released={"second"}, gated={"third"}, timeout=90)
    acquired = datetime.fromisoformat((await lease_spec(team.cluster))["acquireTime"])
    assert (acquired - deleted).total_seconds() >= lease.DURATION


@pytest.mark.own_replicas
@pytest.mark.main
async def test_a_graceful_stop_hands_the_lease_over(team, gatekeeper):
    # This lease would outlast the test.
    leader = await gatekeeper.restart(prelude="from gatekeeper.kube import lease; lease.DURATION = 3600")
    await gatekeeper.start()
    await one_running_and_two_waiting(team)

    assert await leader.process.stop() == 0
    await team.delete("first", grace=0)

    await team.expect(released={"second"}, gated={"third"})


@pytest.mark.own_replicas
async def test_the_lease_is_not_handed_over_while_a_release_may_still_be_applied(team, gatekeeper, sandbox):
    async with Proxy.open(sandbox) as proxy:
        leader = await gatekeeper.restart(server=proxy.url)
        queue = await team.queue("dev")
        with proxy.fault(wire.is_release, wire.refuse(504)) as releases:
            await team.pod("p", queue=queue)
            await until(lambda: releases.hits, "a release")
            with proxy.fault(wire.is_lease, wire.pass_on) as writes:
                assert await leader.process.stop() == 0
    assert not (await lease_spec(team.cluster)).get("holderIdentity")
    # Not the whole timeout, which began some time before the proxy saw the request.
    assert writes.hits[-1] - releases.hits[0] > release.TIMEOUT / 2


@pytest.mark.own_replicas
async def test_a_leader_that_cannot_renew_sends_no_release_that_could_outlast_its_lease(team, gatekeeper, sandbox):
    async with Proxy.open(sandbox) as proxy:
        leader = await gatekeeper.restart(server=proxy.url)
        queue = await team.queue("dev")
        with proxy.fault(wire.is_lease, wire.hang_up) as renewals, proxy.fault(wire.is_release, wire.pass_on) as sent:
            await until(lambda: renewals.hits, "a renewal to fail")
            # It still leads, but for less than a release's timeout.
            await asyncio.sleep(lease.DURATION - lease.RENEW_EVERY - release.TIMEOUT)
            await team.pod("p", queue=queue)
            await until(lambda: "lost the lease" in leader.process.log(), "the term to end")
            assert not sent.hits
            assert await leader.ready()
        await team.expect(released={"p"})


async def test_a_new_leader_releases_nothing_before_it_has_listed_every_pod(team, gatekeeper, sandbox):
    queue = await team.queue("dev", max={"cpu": 10})
    await team.pod("z-running", queue=queue, cpu=10)
    await team.expect(released={"z-running"})
    waiting = {f"waiting-{index}" for index in range(5)}
    for name in waiting:
        await team.pod(name, queue=queue, cpu=1)
    await gatekeeper.stop()
    reached, resumed = asyncio.Event(), asyncio.Event()

    async def hold_the_running_pod(request, forward):
        page = await forward()
        if b'"name":"z-running"' in page.body:
            reached.set()
            await resumed.wait()
        return page

    async with Proxy.open(sandbox) as proxy:
        with proxy.fault(wire.is_pod_list, hold_the_running_pod):
            replica = await gatekeeper.start(
                server=proxy.url, prelude="from gatekeeper.kube import listing; listing.PAGE=2"
            )
            await until(reached.is_set, "the last page")
            await team.expect(gated=waiting, settle=1)
            resumed.set()
            await replica.until_leading()
        await team.expect(gated=waiting)
        await team.delete("z-running", grace=0)
        await team.expect(released=waiting)


@asynccontextmanager
async def standing_by(gatekeeper, sandbox, prelude=""):
    """Yields the proxy of a standby that has listed everything, and a function that makes it the leader."""
    leader = await gatekeeper.leader()
    async with Proxy.open(sandbox) as proxy:
        standby = await gatekeeper.start(server=proxy.url, prelude=prelude)
        await until(lambda: proxy.watches(wire.is_pod_watch), "the standby to watch pods")

        async def hand_over():
            await leader.process.stop()
            await standby.until_leading()

        yield proxy, hand_over


async def test_a_standby_whose_pod_watch_is_held_back_does_not_spend_quota_again(team, gatekeeper, sandbox):
    await team.queue("ml", max={"cpu": 1})
    held, other = await team.queue("ml.held", mode="Hold"), await team.queue("ml.other")
    await team.pod("waiting", queue=held, cpu=1)
    async with standing_by(gatekeeper, sandbox) as (proxy, hand_over):
        for stream in proxy.watches(wire.is_pod_watch):
            stream.stall()
        await team.pod("unseen", queue=other, cpu=1)
        await team.expect(released={"unseen"}, gated={"waiting"}, settle=0)
        await team.queue("ml.held", mode="Enforce")
        await hand_over()
        await team.expect(released={"unseen"}, gated={"waiting"})
        await team.delete("unseen", grace=0)
        await team.expect(released={"waiting"}, settle=0)


async def test_a_standby_writes_nothing_and_takes_over_with_the_present_queues_and_no_list_of_pods(
    team, gatekeeper, sandbox
):
    # However slow the machine is, the watch is not given up.
    async with standing_by(gatekeeper, sandbox, "import gatekeeper.sources.sync.proof as p; p.PATIENCE = 60") as pair:
        proxy, hand_over = pair
        with proxy.fault(
            lambda request: request.method != "GET" and not wire.is_review(request), wire.pass_on
        ) as writes:
            await one_running_and_two_waiting(team)
            for stream in proxy.watches(lambda request: request.path.endswith("/quotaqueues")):
                stream.stall()
            queue = await team.queue("dev", max={"cpu": 0})
            await until(lambda: is_closed(gatekeeper, queue), "the leader to see the lower max")
            await team.delete("first", grace=0)
        assert not writes.hits
        with proxy.fault(wire.is_pod_list, wire.pass_on) as lists:
            await hand_over()
            await team.expect(gated={"second", "third"})
        assert not lists.hits
        await team.queue("dev", max={"cpu": 2})
        await team.expect(released={"second", "third"}, settle=0)
    for pod in await team.cluster.list("Pod", team.namespace):
        assert names.TAKEOVER not in pod["metadata"]["annotations"]


async def is_closed(gatekeeper, queue):
    return await gatekeeper.metric("quota_gatekeeper_queue_max", queue=f"root.{queue}", resource="cpu") == 0


async def test_a_takeover_that_cannot_list_a_kind_again_starts_from_nothing(team, gatekeeper, sandbox):
    await one_running_and_two_waiting(team)
    async with standing_by(gatekeeper, sandbox, shortened(takeover_lists_wait=0.5)) as (proxy, hand_over):
        with proxy.fault(lambda request: request.path.endswith("/quotaflavors"), wire.refuse(500)):
            await hand_over()
            assert "starting from nothing" in gatekeeper.log()
            await team.delete("first", grace=0)
            await team.expect(released={"second"}, gated={"third"})


@pytest.mark.own_replicas
@pytest.mark.slow
async def test_a_rolling_update_fails_no_pod_creation(team, gatekeeper):
    old = [await gatekeeper.restart("--shutdown-delay=2"), await gatekeeper.start("--shutdown-delay=2")]
    queue = await team.queue("dev", max={"cpu": 5})
    async with steady_creation(team, queue) as created:
        for replica in old:
            await gatekeeper.start("--shutdown-delay=2")
            assert await replica.process.stop() == 0
        await until(lambda: len(created) > 5, "a full queue")
    await team.expect(released=5, gated=len(created) - 5)


@pytest.mark.webhook
async def test_a_stopping_replica_is_not_ready_but_answers_and_closes_each_connection(gatekeeper, cluster):
    replica = await gatekeeper.start("--shutdown-delay=600")
    secret = await cluster.get("Secret", names.CERTIFICATE_SECRET, names.PRODUCT)
    tls = ssl.create_default_context(cadata=b64decode(secret["data"]["ca.crt"]).decode())

    async def connection_header():
        url, host = f"https://127.0.0.1:{replica.webhook_port}/mutate", f"{names.SERVICE}.{names.PRODUCT}.svc"
        async with aiohttp.ClientSession() as session, session.post(url, ssl=tls, server_hostname=host) as response:
            return response.headers.get("Connection")

    assert await connection_header() is None
    replica.process.send_signal(signal.SIGTERM)
    await until(lambda: "stopping" in replica.process.log(), "the replica to begin to stop")
    assert await replica.get("/readyz") == (503, "stopping\n")
    assert await connection_header() == "close"
    await replica.process.kill()


@pytest.mark.parametrize("outage", [wire.hang_up, wire.swallow])
@pytest.mark.own_replicas
async def test_a_stop_is_clean_while_the_api_server_is_down(gatekeeper, sandbox, outage):
    async with Proxy.open(sandbox) as proxy:
        leader = await gatekeeper.restart(server=proxy.url)
        with proxy.fault(wire.anything, outage) as requests:
            for stream in proxy.watches():
                stream.cut()
            await until(lambda: requests.hits, "a request to fail")
            assert (await leader.get("/healthz"))[0] == 200
            assert await leader.process.stop() == 0


@pytest.mark.parametrize(
    ("loop", "defect"),
    [
        ("lease", "lease.Lease._renew = lambda *_: asyncio.Future()"),
        ("decision", "leader.TICK = 3600"),
    ],
)
@pytest.mark.own_replicas
async def test_healthz_fails_when_a_loop_is_stuck(gatekeeper, loop, defect):
    imports = "import asyncio; from gatekeeper.kube import lease; from gatekeeper.controller import leader"
    hurry = shortened(stuck_after=2, renew_every=0.2, tick=0.2)
    replica = await gatekeeper.start(prelude=f"{imports}; {hurry}; {defect}")

    async def reported():
        return await replica.get("/healthz") == (503, f"the {loop} loop is stuck\n")

    await until(reported, "/healthz to fail")


@pytest.mark.parametrize(
    ("module", "method"),
    [
        ("core.engine", "Engine.decide"),
        ("webhook.certificates", "Certificates._reconcile"),
    ],
)
@pytest.mark.own_replicas
async def test_a_task_that_dies_ends_the_process_and_says_why(gatekeeper, module, method):
    gatekeeper.tolerate("Traceback")
    defect = f"import gatekeeper.{module} as module; module.{method} = lambda *_, **__: 1 / 0"
    replica = await gatekeeper.start(prelude=defect, wait=False)
    assert await replica.process.wait(timeout=60) == 1
    assert "ZeroDivisionError" in replica.process.log()
