"""When a queue's status is written. What the API server makes of it is in e2e/."""

import asyncio
import json
import time
from itertools import pairwise

import pytest

from gatekeeper.controller import status
from gatekeeper.kube.errors import ApiError, Unreachable
from gatekeeper.sandbox.waiting import in_background
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.queues.history import past_of
from tests.sources.objects import NOW, Fed, decode, pod
from tests.virtual_time import in_virtual_time

GPU = "nvidia.com/gpu"


@pytest.fixture
def queues(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW + time.monotonic())
    return Queues()


class Queues:
    """A source with a status writer, whose writes are noted and come back as a watch would bring them."""

    def __init__(self):
        self.source, self.objects, self.settled = Fed(), {}, True
        self.leads = True
        #: The time, the queue's name and the patch of each request.
        self.sent = []
        #: By queue: what its next requests fail with.
        self.failures = {}

    def apply(self, name, uid="first", **spec):
        old = self.objects.get(name)
        kept = old if old and old["metadata"]["uid"] == f"{name}-{uid}" else {"metadata": {"generation": 0}}
        metadata = {"name": name, "uid": f"{name}-{uid}", "generation": kept["metadata"]["generation"] + 1}
        self.store(kept | {"metadata": metadata, "spec": spec})

    def store(self, obj):
        self.objects[obj["metadata"]["name"]] = obj
        feed = next(feed for feed in self.source.feeds() if feed.kind == "QuotaQueue")
        feed.consumer.changed(decode(obj, feed.shape))

    def submit(self, name, queue):
        self.source.flush()
        self.source.changed(pod(name, annotations={"queue": queue}))
        self.source.released()

    def status(self, name):
        return self.objects[name].get("status")

    def conditions(self, name):
        return {each["type"]: each for each in self.status(name)["conditions"]}

    def times(self, name):
        return [when for when, queue, _ in self.sent if queue == name]

    async def request(self, method, path, patch, **options):
        name = path.split("/")[-2]
        self.sent.append((time.monotonic(), name, patch))
        await asyncio.sleep(0.001)
        if self.failures.get(name):
            raise self.failures[name].pop(0)
        if name in self.objects:
            self.store(self.objects[name] | {"status": json.loads(json.dumps(patch[-1]["value"]))})

    def running(self):
        return in_background(status.StatusWriter(self, self.source, lambda: self.leads).run(lambda: self.settled))


@in_virtual_time
async def test_a_status_is_written_once_and_neither_a_quiet_hour_nor_a_new_leader_repeats_it(queues):
    queues.apply("q", max={"cpu": 1})
    for name in ("runs", "waits"):
        queues.submit(name, "q")
    async with queues.running():
        await asyncio.sleep(3600)
    async with queues.running():
        await asyncio.sleep(60)
    shown = queues.status("q")
    assert (shown["max"], shown["used"]["cpu"]) == ({"cpu": "1"}, "1")
    assert (shown["admittedPods"], shown["waitingPods"]) == (1, 1)
    assert len(queues.sent) == 1


@in_virtual_time
async def test_nothing_is_written_before_the_watches_have_caught_up(queues):
    queues.apply("q")
    queues.settled = False
    async with queues.running():
        await asyncio.sleep(60)
        assert queues.sent == []
        queues.settled = True
        await asyncio.sleep(1)
    assert queues.conditions("q")["Ready"]["status"] == "True"


@in_virtual_time
async def test_nothing_is_written_once_the_lease_may_have_run_out(queues):
    queues.apply("q")
    queues.leads = False
    async with queues.running():
        await asyncio.sleep(60)
        assert queues.sent == []
        queues.leads = True
        await asyncio.sleep(10)
    assert len(queues.sent) == 1


@in_virtual_time
async def test_a_busy_queue_is_written_ever_less_often_but_its_last_figures_and_a_new_spec_are_not_lost(queues):
    first, longest = status.PAUSES
    queues.apply("q")
    async with queues.running():
        for number in range(300):
            queues.submit(f"p{number}", "q")
            await asyncio.sleep(0.1)
        gaps = [later - earlier for earlier, later in pairwise(queues.times("q"))]
        wanted = [min(first * 2**step, longest) for step in range(len(gaps))]
        assert gaps == pytest.approx(wanted, abs=1.1 * status.EVERY)
        await asyncio.sleep(longest + status.EVERY)
        assert queues.status("q")["admittedPods"] == 300

        for generation in (2, 3):
            queues.apply("q", max={"cpu": generation})
            await asyncio.sleep(1.1 * status.EVERY)
            assert queues.conditions("q")["Ready"]["observedGeneration"] == generation


@in_virtual_time
async def test_a_condition_keeps_its_time_until_it_changes(queues):
    async def ready_after(**spec):
        queues.apply("q", **spec)
        await asyncio.sleep(60)
        return queues.conditions("q")["Ready"]

    async with queues.running():
        valid, edited, broken = [await ready_after(max={"cpu": cpu}) for cpu in (1, 2, "25%")]
    assert valid["lastTransitionTime"] == edited["lastTransitionTime"] < broken["lastTransitionTime"]
    assert (edited["status"], broken["status"], broken["reason"]) == ("True", "False", "Invalid")


@in_virtual_time
async def test_an_edit_of_one_queue_reaches_the_status_of_its_sibling_and_its_child(queues):
    queues.apply("org", max={"cpu": 10})
    queues.apply("org.a", guaranteed={"cpu": 6})
    async with queues.running():
        await asyncio.sleep(60)
        assert queues.conditions("org.a").keys() == {"Ready"}
        queues.apply("org.b", guaranteed={"cpu": 6})
        await asyncio.sleep(60)
        assert queues.conditions("org.a")["Warning"]["reason"] == "GuaranteeTooLarge"
        queues.apply("org", max={"cpu": "25%"})
        await asyncio.sleep(60)
        assert [queues.conditions(name)["Ready"]["reason"] for name in ("org", "org.a")] == ["Invalid", "Valid"]
        queues.apply("root", max={"memory": "25%"})
        await asyncio.sleep(60)
        assert queues.conditions("org.a")["Ready"]["reason"] == "AncestorInvalid"


@in_virtual_time
async def test_a_status_that_someone_else_changed_is_put_right(queues):
    queues.apply("q")
    async with queues.running():
        await asyncio.sleep(60)
        right = queues.status("q")
        queues.store(queues.objects["q"] | {"status": right | {"waitingPods": 7}})
        await asyncio.sleep(60)
    assert queues.status("q") == right


@in_virtual_time
async def test_a_failed_write_is_repeated_no_sooner_than_asked_and_stops_no_other_queue(queues):
    for name in ("refused", "throttled", "well"):
        queues.apply(name)
    queues.failures["refused"] = [ApiError(403, "no")] * 1000
    queues.failures["throttled"] = [ApiError(429, "later", retry_after=20), Unreachable("no answer")]
    async with queues.running():
        await asyncio.sleep(120)
    assert [name for name in queues.objects if queues.status(name)] == ["throttled", "well"]
    first, second, _ = queues.times("throttled")
    assert second - first >= 20
    assert 2 < len(queues.times("refused")) < 120 / status.PAUSES[1] + 5


@in_virtual_time
async def test_a_write_names_the_object_it_is_for_and_a_queue_may_go_in_mid_pass(queues):
    for name in ("a", "b", "c"):
        queues.apply(name)
    queues.source.flush()
    async with queues.running():
        await asyncio.sleep(0.0005)
        assert len(queues.sent) == 1
        del queues.objects["b"]
        queues.source.remove("QuotaQueue", "b-first")
        queues.apply("a", uid="second", mode="Hold")
        await asyncio.sleep(60)
    assert [patch[0] for _, _, patch in queues.sent if patch[0]["value"] != "c-first"] == [
        {"op": "test", "path": "/metadata/uid", "value": uid} for uid in ("a-first", "a-second")
    ]
    assert queues.status("c")


@pytest.fixture
def timed(queues):
    """Its source has the writer's clock."""
    queues.source = QuotaQueues(time.time)
    Fed.put(queues.source, "Namespace", "ns")
    return queues


def run(queues, name, user="ada"):
    queues.source.flush()
    queues.source.changed(pod(name, gated=False, annotations={"queue": "q", "user": user}))


@in_virtual_time
async def test_history_adds_at_most_a_write_a_minute_and_none_once_it_has_decayed(timed):
    timed.apply("q", max={"cpu": 10}, usageHalfLife="30s")
    run(timed, "p")
    async with timed.running():
        await asyncio.sleep(600)
        assert past_of(timed.status("q"), time.time()).amounts["cpu"] == pytest.approx(1000, abs=1)
        assert min(later - earlier for earlier, later in pairwise(timed.times("q"))) >= 60
        timed.source.deleted("p", None)
        await asyncio.sleep(1800)
        assert "history" not in timed.status("q")
        timed.sent.clear()
        await asyncio.sleep(1800)
    assert timed.sent == []


@in_virtual_time
async def test_a_long_history_is_renewed_seldom_but_soon_after_a_change_that_the_figures_do_not_show(timed):
    timed.apply("q", max={"cpu": 10}, usageHalfLife="2h")
    run(timed, "first")
    async with timed.running():
        await asyncio.sleep(3570)
        assert 4 <= len(timed.sent) <= 6
        timed.source.deleted("first", None)
        run(timed, "second", user="bob")
        await asyncio.sleep(125)
        assert timed.status("q")["history"]["users"].keys() == {"ada", "bob"}
        timed.apply("q")
        await asyncio.sleep(1)
    assert "history" not in timed.status("q")


@in_virtual_time
async def test_a_binding_is_written_within_a_minute_and_a_steady_use_seldom(timed):
    timed.apply("q")
    run(timed, "p")
    async with timed.running():
        await asyncio.sleep(1)
        timed.source.changed(pod("p", gated=False, annotations={"queue": "q"}, spec={"nodeName": "n"}))
        await asyncio.sleep(60)
        assert (timed.status("q")["usage"]["holding"]["used"]["cpu"], len(timed.sent)) == ("1", 2)
        await asyncio.sleep(status.STEADY_USE_EVERY + 60)
    assert len(timed.sent) == 3


@in_virtual_time
async def test_many_new_queues_are_written_at_a_bounded_rate(queues):
    for number in range(500):
        queues.apply(f"q{number}")
    async with queues.running():
        await asyncio.sleep(10)
        assert 10 * status.PER_SECOND < len(queues.sent) < 13 * status.PER_SECOND
        await asyncio.sleep(60)
    assert sorted(name for _, name, _ in queues.sent) == sorted(queues.objects)


@pytest.mark.parametrize(
    ("entries", "summed"),
    [
        ({"l4": {GPU: 3}, "h100": {GPU: 4}, "plain": {}}, {GPU: "7"}),
        ({"l4": {GPU: 3}, "h100": {}}, None),
        ({"l4": {"cpu": 1}, "plain": {"cpu": 2}}, {"cpu": "3"}),
        ({"l4": {}, "plain": {"cpu": 2}}, None),
        # A pod with no GPU has no flavor here, so nothing limits its CPUs.
        ({"l4": {"cpu": 1}}, None),
    ],
)
@in_virtual_time
async def test_flavors_maxes_are_summed_only_where_the_sum_is_a_limit(queues, entries, summed):
    for name in entries:
        spec = {"nodes": {"matchLabels": {"pool": name}}, "resources": [] if name == "plain" else [GPU]}
        queues.source.put("QuotaFlavor", name, spec)
    queues.apply("q", flavors=[{"name": name, "max": most} for name, most in entries.items()])
    async with queues.running():
        await asyncio.sleep(1)
    assert (queues.conditions("q")["Ready"]["status"], queues.status("q").get("flavorsMax")) == ("True", summed)
