"""The usage counter's series, from their start to their end. What Prometheus makes of them is in e2e/."""

import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gatekeeper.controller import usage
from gatekeeper.controller.metrics import Metrics
from gatekeeper.sources.queues.figures import MOST_UNLIMITED
from tests.sources.objects import Fed, container, pod

GPU = "nvidia.com/gpu"
RELEASED = {"admitted-at": "2027-01-15T08:00:00Z"}


class Leader(Fed):
    def __init__(self):
        super().__init__()
        self.leads, self.metrics = True, Metrics((), time.time)
        self.metrics.meter = usage.Meter(self, self.metrics.usage, lambda: self.leads)
        self.queue("q")

    def run(self, name, namespace="ns", queue="q", gated=False, **requests):
        spec = {"containers": [container(requests={"cpu": "1"} | requests)]} | ({} if gated else {"nodeName": "n"})
        each = pod(name, gated=gated, annotations={"queue": queue} | ({} if gated else RELEASED), spec=spec)
        each.metadata.namespace = namespace
        self.put("Namespace", namespace)
        self.changed(each)

    async def scrape(self, after, resource="cpu"):
        """By queue and namespace, or for all resources by their name."""
        self.now += after
        families = text_string_to_metric_families((await self.metrics.render()).decode())
        (samples,) = (family.samples for family in families if family.name == usage.NAME)
        if resource is None:
            return {labels["resource"]: value for _, labels, value, *_ in samples}
        samples = [sample for sample in samples if sample.labels["resource"] == resource]
        return {(labels["queue"], labels["namespace"]): value for _, labels, value, *_ in samples}


@pytest.fixture
def leader(monkeypatch):
    leader = Leader()
    monkeypatch.setattr(usage, "time", type("Clock", (), {"monotonic": lambda: leader.now}))
    return leader


async def test_it_counts_whole_units_times_seconds_and_first_shows_a_series_at_zero(leader):
    leader.run("brief", cpu="500m", memory="1Ki", **{GPU: "2"})
    leader.run("waits", gated=True)
    leader.now += 10
    leader.deleted("brief", None)
    assert await leader.scrape(10, None) == {"cpu": 0, "memory": 0, GPU: 0, "pods": 0}
    assert await leader.scrape(30, None) == {"cpu": 5, "memory": 10240, GPU: 20, "pods": 10}


async def test_what_was_held_long_before_the_first_scrape_is_not_shown_as_new(leader):
    leader.run("p")
    await leader.metrics.meter.read()
    assert await leader.scrape(3600) == {("root.q", "ns"): 3600}


@pytest.mark.parametrize("gone", [("Namespace", "ns"), ("QuotaQueue", "q")])
async def test_an_idle_series_stays_until_its_namespace_or_queue_has_gone(leader, gone):
    leader.run("p")
    await leader.scrape(10)
    leader.deleted("p", None)
    await leader.scrape(0)
    assert await leader.scrape(3600) == {("root.q", "ns"): 10}
    leader.remove(*gone)
    assert await leader.scrape(1) == {}


async def test_a_deleted_namespaces_last_figure_can_still_be_scraped(leader):
    leader.run("p")
    leader.now += 10
    leader.deleted("p", None)
    leader.remove("Namespace", "ns")
    assert [await leader.scrape(60) for _ in range(4)] == [{("root.q", "ns"): n} for n in (0, 10, 10)] + [{}]


async def test_a_replica_that_lost_its_lease_counts_no_more_and_then_drops_its_series(leader):
    leader.run("p")
    await leader.scrape(10)
    leader.leads = False
    assert await leader.scrape(60) == {("root.q", "ns"): 10}
    leader.metrics.meter = None
    assert await leader.scrape(30) == {("root.q", "ns"): 10}
    assert await leader.scrape(usage.LINGER) == {}


async def test_pods_cannot_make_series_without_end(leader):
    leader.queue("q", max={GPU: 1})
    for number in range(20):
        leader.run(f"resource-{number}", **{f"example.com/thing-{number}": "1"})
        leader.run(f"queue-{number}", queue=f"made-up-{number}")
        await leader.scrape(1)
    leader.run("gpu", **{GPU: "1"})
    assert (await leader.scrape(1)).keys() == {("root.q", "ns"), (usage.MISSING, "ns")}
    resources = (await leader.scrape(1, None)).keys()
    assert (GPU in resources, len(resources - {"cpu", "pods", GPU})) == (True, MOST_UNLIMITED)


async def test_past_the_bound_namespaces_share_a_series_until_idle_ones_have_made_room(leader, monkeypatch):
    monkeypatch.setattr(usage, "MOST_SERIES", 4)
    for name in "abcd":
        leader.run(name, namespace=name)
        await leader.scrape(0)
    assert await leader.scrape(10) == {("root.q", "a"): 10, ("root.q", "b"): 10, ("root.q", usage.OTHER): 20}
    for name in "abc":
        leader.deleted(name, None)
    for _ in range(5):
        await leader.scrape(usage.LINGER)
    assert (await leader.scrape(1)).keys() == {("root.q", "d")}
