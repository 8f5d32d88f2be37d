"""The series as they are written out. Their values under load are in e2e/."""

import time

from gatekeeper.controller.metrics import Metrics, TermMetrics
from gatekeeper.controller.survey import Survey
from tests.sources.objects import Fed


async def test_a_deleted_queues_series_go():
    source, metrics = Fed(), Metrics((), time.time)
    metrics.term = TermMetrics(source, Survey(source.engine, None))
    source.queue("short-lived")
    assert b'released_pods_total{queue="root.short-lived"} 0' in await metrics.render()
    source.remove("QuotaQueue", "short-lived")
    assert b"short-lived" not in await metrics.render()


async def test_unlent_quota_has_a_series_only_where_it_is_set():
    source, metrics = Fed(), Metrics((), time.time)
    metrics.term = TermMetrics(source, Survey(source.engine, None))
    source.queue("lends", guaranteed={"cpu": 4}), source.queue("keeps", guaranteed={"cpu": 4}, unlent={"cpu": 3})
    lines = [
        line for line in (await metrics.render()).splitlines() if line.startswith(b"quota_gatekeeper_queue_unlent")
    ]
    assert lines == [b'quota_gatekeeper_queue_unlent{flavor="",queue="root.keeps",resource="cpu"} 3.0']
