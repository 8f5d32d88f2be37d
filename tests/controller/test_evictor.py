"""When the evictor writes, and what it tells the engine. What the API server makes of a write is in e2e/."""

import asyncio
import time
from unittest.mock import Mock

import pytest

from gatekeeper.controller import evictor
from gatekeeper.kube import eviction
from gatekeeper.kube.budgets import Budget
from gatekeeper.kube.errors import ApiError, Unreachable
from gatekeeper.sandbox.waiting import in_background
from tests.sources.objects import NOW, Fed, decode, pod
from tests.virtual_time import in_virtual_time

RUNNING = {"queue": "borrower", "admitted-at": "2027-01-15T07:00:00Z"}


class Reclaim:
    """An evictor with one request, for which every borrower must go. `errors` answer their real writes in turn."""

    def __init__(self, victims=1, errors=(), annotations=None):
        self.source, self.errors, self.sent, self.requests = Fed(), list(errors), [], []
        self.delay = 0
        self.leads = self.is_current = True
        self.source.queue("root", max={"cpu": victims})
        self.source.queue("owner", guaranteed={"cpu": victims})
        self.source.queue("borrower", eviction={"whenBorrowing": True})
        self.source.permit_eviction(True)
        fields = {"gated": False, "annotations": RUNNING | (annotations or {}), "spec": {"nodeName": "n"}}
        self.pods = {f"v{n}": pod(f"v{n}", owner=("Job", "j"), **fields) for n in range(victims)}
        for each in (*self.pods.values(), pod("owed", annotations={"queue": "owner"}, cpu=str(victims))):
            self.source.changed(each)
        self.events, self.metrics, lease = Mock(), Mock(), Mock(permits_write=lambda timeout: self.leads)
        self.evictor = evictor.Evictor(
            self, lease, self.source, None, self.events, self.metrics, Mock(), lambda: self.is_current
        )
        self.source.flush()
        self.source.engine.decide(NOW)
        self.evictor.submit()

    async def request(self, method, path, body=None, params=None, **options):
        if not path.endswith("/eviction"):
            await asyncio.sleep(self.delay)
            return b'{"metadata": {}, "status": {"allowed": true}}'
        self.requests.append(time.monotonic())
        if not params:
            self.sent.append(time.monotonic())
            if self.errors and (error := self.errors.pop(0)):
                raise error
        return b""

    async def find(self, path, shape):
        return self.pods.get(path.rpartition("/")[2])

    async def run(self, seconds):
        async with in_background(self.evictor.run()):
            await asyncio.sleep(seconds)

    @property
    def reasons(self):
        return [call.args[1] for call in self.events.note.call_args_list]


@pytest.mark.parametrize("condition", ["leads", "is_current"])
@in_virtual_time
async def test_nothing_is_sent_without_the_lease_or_during_a_relist(condition):
    reclaim = Reclaim()
    setattr(reclaim, condition, False)
    async with in_background(reclaim.evictor.run()):
        await asyncio.sleep(30)
        assert reclaim.requests == []
        setattr(reclaim, condition, True)
        await asyncio.sleep(1)
    assert (len(reclaim.sent), reclaim.reasons) == (1, ["Evicted"])
    assert reclaim.metrics.evicted.call_args.args[1] == 3600


@in_virtual_time
async def test_decisions_wait_only_briefly_for_a_slow_answer_on_the_right_and_it_is_learnt_later():
    reclaim, started = Reclaim(), time.monotonic()
    reclaim.delay = 3
    reclaim.source.permit_eviction(None)
    assert reclaim.evictor.must_ask
    await reclaim.evictor.ask()
    assert (time.monotonic() - started < 2, reclaim.evictor.must_ask, reclaim.source.may_evict) == (True, False, None)
    await reclaim.run(evictor.RIGHT_EVERY + 4)
    assert reclaim.source.may_evict


@in_virtual_time
async def test_a_victim_is_spared_if_its_request_goes_while_the_write_waits():
    reclaim = Reclaim()
    reclaim.leads = False
    async with in_background(reclaim.evictor.run()):
        await asyncio.sleep(1)
        reclaim.source.deleted("owed", None)
        reclaim.leads = True
        await asyncio.sleep(1)
    assert reclaim.requests == []


@in_virtual_time
async def test_a_victim_is_spared_if_its_request_goes_between_two_tries():
    reclaim = Reclaim(errors=[ApiError(429, "slow down", retry_after=30)])
    async with in_background(reclaim.evictor.run()):
        await asyncio.sleep(1)
        reclaim.source.deleted("owed", None)
        reclaim.source.engine.decide(NOW)
        await asyncio.sleep(60)
    assert (len(reclaim.sent), reclaim.reasons, reclaim.source.engine.is_evicting("v0")) == (1, [], False)


@pytest.mark.parametrize(("node", "sent"), [("", 1), ("n", 0)])
@in_virtual_time
async def test_a_pod_that_got_its_node_while_the_watch_was_behind_is_not_evicted_as_unstarted(node, sent):
    reclaim, fields = Reclaim(victims=0), {"gated": False, "annotations": RUNNING}
    reclaim.source.queue("borrower", eviction={"whenUnstartedFor": "1m"})
    reclaim.source.changed(pod("stuck", **fields))
    reclaim.pods["stuck"] = pod("stuck", spec={"nodeName": node}, **fields)
    reclaim.source.flush()
    reclaim.source.engine.decide(NOW)
    reclaim.evictor.submit()
    assert reclaim.source.engine.is_evicting("stuck")
    async with in_background(reclaim.evictor.run()):
        await asyncio.sleep(30)
        reclaim.source.changed(reclaim.pods["stuck"])
        await asyncio.sleep(30)
    assert (len(reclaim.sent), reclaim.source.engine.is_evicting("stuck")) == (sent, False)


@in_virtual_time
async def test_a_hand_over_waits_until_a_write_with_no_answer_cannot_land_and_nothing_follows_it():
    reclaim = Reclaim(errors=[Unreachable("no answer")])
    async with in_background(reclaim.evictor.run()):
        await asyncio.sleep(1)
        await reclaim.evictor.stop()
        assert time.monotonic() > reclaim.sent[0] + eviction.TIMEOUT - 0.001
        await asyncio.sleep(30)
    assert len(reclaim.sent) == 1


@in_virtual_time
async def test_the_rate_is_bounded_dry_runs_included_and_the_owner_is_told_once():
    reclaim = Reclaim(victims=4 * evictor.PER_SECOND)
    await reclaim.run(20)
    assert (len(reclaim.sent), len(reclaim.requests)) == (4 * evictor.PER_SECOND, 8 * evictor.PER_SECOND)
    assert reclaim.requests[-1] - reclaim.requests[0] > 6.9
    assert reclaim.events.note_owner.call_count == 1


@pytest.mark.parametrize(
    ("errors", "sent", "evicted"),
    [
        ([ApiError(429, "slow down"), ApiError(503, "busy")], 3, True),
        ([Unreachable("no answer")] * 9, evictor.ATTEMPTS, False),
        ([ApiError(429, "no", budget="The disruption budget b needs 1")], 1, False),
        ([ApiError(429, 'admission webhook "w" denied the request')], 1, False),
        ([ApiError(500, "This pod has more than one PodDisruptionBudget")], 1, False),
        ([ApiError(403, "forbidden")], 1, False),
        ([ApiError(404, 'namespaces "ns" not found')], 1, False),
    ],
)
@in_virtual_time
async def test_a_failure_is_tried_again_and_a_refusal_is_not(errors, sent, evicted):
    reclaim = Reclaim(errors=errors)
    await reclaim.run(60)
    assert (len(reclaim.sent), reclaim.reasons) == (sent, ["Evicted"] * evicted)
    assert reclaim.metrics.eviction_refused.called is not evicted
    assert not reclaim.source.engine.is_evicting("v0")


@in_virtual_time
async def test_a_refusal_halfway_spares_the_rest_of_a_gang_and_is_reported():
    gang = {"application": "train", "gang-size": "3"}
    reclaim = Reclaim(3, [None, ApiError(429, "no", budget="The disruption budget b needs 2")], gang)
    await reclaim.run(5)
    assert (len(reclaim.sent), reclaim.reasons) == (2, ["Evicted", "PartlyEvicted"])
    assert "budget b needs 2" in reclaim.events.note_owner.call_args.args[2]


@pytest.mark.parametrize(
    ("selector", "spent"),
    [
        (None, False),
        ({}, True),
        ({"matchLabels": {"app": "a"}}, True),
        ({"matchLabels": {"app": "a", "tier": ""}}, False),
        *(
            ({"matchExpressions": [{"key": key, "operator": operator, "values": values}]}, spent)
            for key, operator, values, spent in [
                ("app", "In", ["a", "b"], True),
                ("app", "NotIn", ["a"], False),
                ("tier", "NotIn", ["a"], True),
                ("tier", "Exists", [], False),
                ("tier", "DoesNotExist", [], True),
            ]
        ),
    ],
)
def test_only_a_ready_pod_that_a_budget_selects_spends_it(selector, spent):
    budget = decode({"metadata": {}, "spec": {"selector": selector}}, Budget)
    ready = pod(labels={"app": "a"}, status={"conditions": [{"type": "Ready", "status": "True"}]})
    assert (budget.is_spent_by(ready), budget.is_spent_by(pod(labels={"app": "a"}))) == (spent, False)
