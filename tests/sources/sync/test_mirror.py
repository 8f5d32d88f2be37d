"""The order of things within a mirror, with each answer given by hand. How the API server answers is in e2e/."""

import asyncio
import json
from collections import defaultdict

import pytest

from gatekeeper import names
from gatekeeper.kube.errors import ApiError, Backoff, Unreachable
from gatekeeper.sandbox.waiting import in_background, until
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pods.pods import PODS
from gatekeeper.sources.queues.quotaqueue import PATH as QUEUES
from gatekeeper.sources.sync import mirror
from gatekeeper.sources.sync.mirror import Mirror
from tests.sources.objects import NOW, manifest

NAMESPACES, JOBS, RESCAN = "/api/v1/namespaces", "/apis/batch/v1/jobs", "/api/v1/namespaces/ns/pods"


class Script:
    """In place of a client. A request waits until the test answers it."""

    def __init__(self):
        self.source = QuotaQueues(lambda: NOW)
        self.mirror = Mirror(self, self.source)
        self.requests = defaultdict(asyncio.Queue)
        self._watches = defaultdict(asyncio.Queue)

    async def request(self, method, path, **options):
        self.requests[path].put_nowait(answer := asyncio.Future())
        return await answer

    async def get(self, path, shape):
        return shape()

    async def lines(self, path, params, timeout, accept):
        while lines := await self._watches[path].get():
            yield lines
            self._watches[path].task_done()
        self._watches[path].task_done()

    async def asked(self, path):
        return await asyncio.wait_for(self.requests[path].get(), 10)

    async def answer(self, path, *items, version=10):
        (await self.asked(path)).set_result(page(*items, version=version))

    async def send(self, path, kind, obj):
        """Returns once the mirror has taken it."""
        obj["metadata"]["resourceVersion"] = "11"
        self._watches[path].put_nowait([json.dumps({"type": kind, "object": obj}).encode()])
        await asyncio.wait_for(self._watches[path].join(), 10)

    def end_watch(self, path):
        self._watches[path].put_nowait(None)

    async def start(self, *pods):
        for path, items in ((QUEUES, ()), (NAMESPACES, [namespace()]), (JOBS, ()), (PODS, pods)):
            await self.answer(path, *items)
        await self.completes()

    async def begin_rescan(self):
        await self.start(running("old"))
        await self.send(NAMESPACES, "MODIFIED", namespace({names.DEFAULT_QUEUE: "q"}))
        return await self.asked(RESCAN)

    async def completes(self):
        await until(lambda: self.mirror.complete, "the mirror to be complete", 10)


def page(*items, version=10):
    return json.dumps({"metadata": {"resourceVersion": str(version)}, "items": items}).encode()


def namespace(labels=None):
    return {"metadata": {"name": "ns", "uid": "ns", "labels": labels or {}}}


def running(name, **keywords):
    return manifest(name, gated=False, **keywords)


def queued(name, gated=False):
    return manifest(name, gated=gated, annotations={"queue": "q"})


@pytest.fixture
async def script(monkeypatch):
    monkeypatch.setattr(Backoff, "delay", lambda self, error=None: 0)
    script = Script()
    async with in_background(script.mirror.run()):
        yield script


async def test_pods_are_listed_last_and_it_is_complete_only_then(script):
    await script.answer(QUEUES)
    await script.answer(JOBS)
    namespaces = await script.asked(NAMESPACES)
    await asyncio.sleep(0.05)
    assert script.requests[PODS].empty()
    namespaces.set_result(page(namespace()))
    pods = await script.asked(PODS)
    assert not script.mirror.complete
    pods.set_result(page(queued("p")))
    await script.completes()
    assert set(script.source.uids()) == {"p"}


async def test_it_is_not_complete_until_a_rescan_has_succeeded(script):
    rescan = await script.begin_rescan()
    assert not script.mirror.complete
    rescan.set_exception(ApiError(500, "down"))
    again = await script.asked(RESCAN)
    assert not script.mirror.complete
    again.set_result(page(running("old")))
    await script.completes()
    assert set(script.source.uids()) == {"old"}


async def test_a_rescan_does_not_undo_what_the_watch_has_said_meanwhile(script):
    rescan = await script.begin_rescan()
    await script.send(PODS, "DELETED", running("old"))
    await script.send(PODS, "MODIFIED", running("resized", cpu="2"))
    rescan.set_result(page(running("old"), running("resized"), running("quiet")))
    await script.completes()
    assert set(script.source.uids()) == {"resized", "quiet"}
    assert script.source.engine.view.pod("resized").demand["cpu"] == 2000


async def test_a_watch_that_is_behind_a_rescan_is_no_restore(script):
    (await script.begin_rescan()).set_result(page(queued("p")))
    await script.completes()
    await script.send(PODS, "MODIFIED", queued("p", gated=True))
    assert script.mirror.complete


@pytest.mark.parametrize(("version", "restored"), [(9, True), (10, False), (100, False)])
async def test_a_watch_resumes_unless_the_version_has_gone_back(script, version, restored):
    await script.start(queued("p"))
    script.end_watch(PODS)
    await script.answer(PODS, version=version)
    if restored:
        await script.answer(PODS, queued("p"), version=version)
    await script.send(PODS, "ADDED", queued("next"))
    assert (script.mirror.restored.is_set(), script.mirror.complete) == (restored, not restored)


@pytest.mark.parametrize("gated", [False, True])
async def test_after_an_outage_it_lists_again_and_a_gate_that_is_back_shows_a_restore(script, gated):
    await script.start(queued("p"), queued("gone"))
    script.end_watch(PODS)
    (await script.asked(PODS)).set_exception(Unreachable("down"))
    await script.answer(PODS, version=100)
    await script.answer(PODS, queued("p", gated), version=100)
    await until(lambda: "gone" not in script.source.uids(), "the list", 10)
    assert script.mirror.restored.is_set() == gated


SETS = "/apis/apps/v1/statefulsets"


def member(name, gated):
    notes = {"queue": "q", "gang": "auto"} | ({} if gated else {"admitted-at": "2027-01-15T08:00:00Z"})
    return manifest(name, gated=gated, annotations=notes, owner=("StatefulSet", "db"))


@pytest.fixture
def served(monkeypatch):
    async def served_path(client, group, plural):
        return SETS if plural == "statefulsets" else None

    monkeypatch.setattr(mirror, "served_path", served_path)


async def list_pods(script, *pods):
    for path, items in ((QUEUES, ()), (NAMESPACES, [namespace()]), (JOBS, ()), (PODS, pods)):
        await script.answer(path, *items)


@pytest.mark.parametrize("fails", [False, True])
async def test_the_first_decision_waits_until_the_kinds_that_its_pods_need_have_been_tried(
    served, script, monkeypatch, fails
):
    monkeypatch.setattr(mirror, "FIRST_LISTS_WAIT", 600)
    await list_pods(script, member("db-0", gated=False))
    sets = await script.asked(SETS)
    await asyncio.sleep(0.05)
    assert not script.mirror.complete
    sets.set_exception(ApiError(403, "forbidden")) if fails else sets.set_result(page())
    await script.completes()


async def test_a_kind_that_hangs_holds_up_the_first_decision_only_for_a_moment(served, script, monkeypatch):
    monkeypatch.setattr(mirror, "FIRST_LISTS_WAIT", 0.05)
    await list_pods(script, member("db-0", gated=False))
    await script.completes()
    assert not (await script.asked(SETS)).done()


async def test_a_kind_that_is_needed_later_holds_up_nothing(served, script):
    await script.start(queued("p"))
    assert script.requests[SETS].empty()
    await script.send(PODS, "ADDED", member("db-0", gated=True))
    await script.asked(SETS)
    assert script.mirror.complete
