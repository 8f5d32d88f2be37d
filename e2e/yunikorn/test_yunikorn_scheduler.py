"""In front of the real scheduler, whose path is in `YUNIKORN_BIN`. The manual's table comes from here."""

import asyncio

import pytest

from e2e.harness.yunikorn import YuniKorn, gang, leaf, queues_yaml, require_scheduler
from gatekeeper import names

pytestmark = pytest.mark.sandbox
TIMED_OUT = "ResourceReservationTimeout"
GUARDED = pytest.mark.parametrize("guarded", [False, True], ids=["alone", "guarded"])


@pytest.fixture(scope="session", autouse=True)
def _scheduler_is_there():
    require_scheduler()


@pytest.fixture
async def yunikorn(team, gatekeeper, sandbox):
    return await YuniKorn.install(team, gatekeeper, sandbox)


@GUARDED
@pytest.mark.parametrize(
    ("applications", "cpu", "alone", "behind_us"),
    [("aaaa", 5, 2, 2), ("abcd", 5, 4, 2), ("abc", 10, 3, 1)],
    ids=["four-pods", "four-applications", "three-applications"],
)
async def test_only_what_fits_the_queue_asks_for_nodes(team, yunikorn, guarded, applications, cpu, alone, behind_us):
    await yunikorn.configure(queues_yaml(leaf("dev", 10)))
    await team.node(cpu=1)
    if guarded:
        await yunikorn.guard()
    async with yunikorn.scheduler():
        for index, application in enumerate(applications):
            await yunikorn.pod(f"p{index}", "root.dev", application, cpu=cpu)
        expected = behind_us if guarded else alone
        assert await yunikorn.unschedulable(at_least=expected) == expected


@GUARDED
async def test_a_gang_over_headroom_asks_for_no_node_until_all_of_it_fits(team, yunikorn, guarded):
    await yunikorn.configure(queues_yaml(leaf("dev", 10)))
    await team.node(cpu=6)
    if guarded:
        await yunikorn.guard()
    async with yunikorn.scheduler():
        await yunikorn.pod("busy", "root.dev", cpu=6)
        await team.expect(running={"busy"})
        for index in range(4):
            await yunikorn.pod(f"m{index}", "root.dev", "gang", cpu=2, annotations=gang(4, 2))
        flagged, placeholders = (0, 0) if guarded else (2, 4)
        assert await yunikorn.unschedulable(at_least=flagged) == flagged
        assert len(await yunikorn.placeholders()) == placeholders

        await team.node("bought", cpu=6)
        await team.finish("busy")
        await team.expect(running={"m0", "m1", "m2", "m3"}, gated=0)
        if guarded:
            await yunikorn.pod("fits", "root.dev", cpu=2)
            await yunikorn.pod("over", "root.dev", cpu=1)
            await team.expect(running=5, gated={"over"})


@pytest.mark.parametrize("given_back", [False, True], ids=["plain-gate", "guarded"])
async def test_a_hard_gang_held_past_its_timeout_runs_only_if_it_gets_the_time_back(team, yunikorn, given_back):
    timeout = 15
    await yunikorn.configure(queues_yaml(leaf("dev", 4)))
    await team.node(cpu=2)
    if given_back:
        await yunikorn.guard()
    async with yunikorn.scheduler():
        await yunikorn.pod("busy", "root.dev", cpu=2)
        await team.expect(running={"busy"})
        annotations = gang(2, 2, f"placeholderTimeoutInSeconds={timeout} gangSchedulingStyle=Hard")
        for name in ("m0", "m1"):
            labels = {"yunikorn.apache.org/app-id": "gang", "yunikorn.apache.org/queue": "root.dev"}
            spec = {"schedulerName": "yunikorn", "schedulingGates": [{"name": names.GATE}]}
            await team.pod(name, cpu=2, labels=labels, annotations=annotations, spec=spec)
        await team.expect(gated={"m0", "m1"}, settle=timeout + 1)
        await team.finish("busy")

        for name in () if given_back else ("m0", "m1"):
            await team.cluster.patch("Pod", name, {"spec": {"schedulingGates": None}}, team.namespace)

        async def outcomes():
            statuses = {name: pod["status"] for name, pod in (await team.pods()).items()}
            return {name: status.get("reason", status["phase"]) for name, status in statuses.items()}

        async def clock_started():
            return {"Running", TIMED_OUT} & {*(await outcomes()).values()}

        async def ended_as_expected():
            seen = await outcomes()
            assert [seen["m0"], seen["m1"]] == ["Running" if given_back else TIMED_OUT] * 2, seen
            return True

        # The first placeholder to be placed starts the clock. The second has to wait for a node.
        await team.cluster.until(clock_started, "a placeholder to be placed")
        await asyncio.sleep(1)
        await team.node("bought", cpu=2)
        await team.cluster.until(ended_as_expected, "the gang")


async def test_a_queue_below_its_guarantee_still_preempts(team, yunikorn):
    owner = leaf("owner", guaranteed=4, properties={"preemption.delay": "1s"})
    fenced = {"name": "tenants", "properties": {"preemption.policy": "fence"}, "queues": [owner, leaf("borrower")]}
    await yunikorn.configure(queues_yaml(leaf("shared", 10, queues=[fenced])))
    await team.node(cpu=10)
    await yunikorn.guard()
    async with yunikorn.scheduler():
        for index in range(5):
            await yunikorn.pod(f"b{index}", "root.shared.tenants.borrower", cpu=2)
        await team.expect(running=5)
        await yunikorn.pod("owed", "root.shared.tenants.owner", cpu=4)
        await yunikorn.pod("beyond", "root.shared.tenants.owner", cpu=2)
        assert "owed" in (await team.expect(running=4, gated={"beyond"}, timeout=60))["running"]
