"""Which pod gets an event, and when. What the API server makes of one is in e2e/."""

import asyncio
import time

import pytest

from gatekeeper.controller import events, survey
from gatekeeper.core.model.records import Owner, Reason, Verdict
from gatekeeper.core.view import Cause
from gatekeeper.sandbox.waiting import in_background, until
from tests.core.world import World


class Reporter:
    """The slow lane over a world, with its writes noted instead of sent."""

    def __init__(self):
        self.world, self.sent, self.releases_wait = World(), [], False
        self.world.now = time.time() - 60
        self.events = events.Events(self, self.world.engine, "test")
        self.survey = survey.Survey(self.world.engine, self.events)

    async def request(self, method, path, body, **options):
        self.message = body["message"]
        name = body["metadata"]["name"] if method == "POST" else path.rpartition("/")[2]
        self.sent.append((method, name.partition(".")[0]))

    def running(self):
        return in_background(self.survey.run(), self.events.run(lambda: self.releases_wait))


@pytest.fixture
def reporter():
    reporter = Reporter()
    for queue in "ab":
        reporter.world.queue(queue, max={"cpu": 1})
        reporter.world.create(f"{queue}0 {queue}1 {queue}2", queue, cpu=1)
    return reporter


async def test_events_wait_for_releases_and_then_take_the_head_of_each_line_first(reporter):
    reporter.releases_wait = True
    async with reporter.running():
        await until(lambda: reporter.events.has_work("root.a") and reporter.events.has_work("root.b"), "the survey")
        await asyncio.sleep(0.3)
        assert reporter.sent == []
        reporter.releases_wait = False
        await until(lambda: len(reporter.sent) >= 4, "the events")
    assert reporter.sent == [("POST", name) for name in ("a1", "b1", "a2", "b2")]


async def test_an_event_is_renewed_in_place_before_it_expires(reporter, monkeypatch):
    assert events.RENEW_AFTER < events.KEPT_FOR
    monkeypatch.setattr(events, "RENEW_AFTER", 0.2)
    async with reporter.running():
        await until(lambda: ("PATCH", "a1") in reporter.sent, "a renewal")
    assert reporter.sent.count(("POST", "a1")) == 1


async def test_a_count_that_keeps_changing_is_told_ever_less_often_but_a_new_reason_soon(reporter):
    pod, told = reporter.world.pods["a1"], reporter.events
    for missing in range(6):
        await told._tell(events.Due(pod, Cause("GangIncomplete", missing)), "GangIncomplete", "")
    same_reason, new_reason = (told.due_at(pod, Cause(reason, 99)) for reason in ("GangIncomplete", "QuotaExceeded"))
    assert round(same_reason - new_reason) == 2**6 - 2


async def test_an_owner_is_told_once_and_need_not_wait_for_the_pods_of_those_ahead(monkeypatch):
    monkeypatch.setattr(survey, "BATCH", 3)
    reporter = Reporter()
    reporter.world.queue("a", max={"cpu": 0})
    for job, pods in (("large", "l1 l2 l3 l4 l5"), ("small", "s1")):
        reporter.world.create(pods, "a", cpu=1, app=job, pod={"owner": Owner("batch/v1", "Job", job, job)})
    async with reporter.running():
        await until(lambda: ("POST", "s1") in reporter.sent, "the last event")
    assert [name for _, name in reporter.sent] == ["l1", "large", "l2", "small", "l3", "l4", "l5", "s1"]


async def test_an_obstacle_is_told_again_when_only_its_message_changes(monkeypatch):
    monkeypatch.setattr(events, "LONGEST_PAUSE", 0)
    reporter = Reporter()
    reporter.world.queue("a")
    reporter.world.create("p", "a", cpu=1, pod={"obstacle": Verdict(Reason.OTHER_GATE, "the first gate")})
    async with reporter.running():
        await until(lambda: reporter.sent, "the first event")
        reporter.world.change("p", obstacle=Verdict(Reason.OTHER_GATE, "the second gate"))
        await until(lambda: len(reporter.sent) > 1, "the second event")
    assert (reporter.sent, reporter.message) == ([("POST", "p"), ("PATCH", "p")], "the second gate")
