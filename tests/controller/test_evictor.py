"""When the evictor writes, and what it tells the engine. What the API server makes of a write is in e2e/."""

import asyncio
import time
from unittest.mock import Mock

import msgspec
import pytest

from gatekeeper import names
from gatekeeper.controller import budgets, evictor
from gatekeeper.controller.suspender import Suspender
from gatekeeper.kube import eviction, wire
from gatekeeper.kube.budgets import Budget
from gatekeeper.kube.errors import ApiError, Unreachable
from gatekeeper.sandbox.waiting import in_background, until
from tests.sources.objects import NOW, Fed, decode, pod
from tests.virtual_time import in_virtual_time

RUNNING = {"queue": "borrower", "admitted-at": "2027-01-15T07:00:00Z"}
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
DONE = {"phase": "Succeeded"}
GANG = {"application": "train", "gang-size": "3"}
SPENT = ApiError(429, "no", budget="The disruption budget b needs 2")


class Reclaim:
    """An evictor with one request, for which every borrower must go. `errors` answer their real writes in turn.

    With `job`, the borrowers are a Job's. `budget` is how many disruptions a budget over all of them allows.
    """

    def __init__(self, victims=1, errors=(), annotations=None, job=False, budget=None):
        self.source, self.errors, self.sent, self.requests = Fed(), list(errors), [], []
        #: Every write and dry run, in order, and the pods whose dry run is refused.
        self.log, self.protected = [], ()
        self.delay, self.budget, self.read_errors, self.pardon_errors = 0, budget, [], []
        self.leads, self.is_current, self.must_stay = True, True, 0
        self.source.queue("root", max={"cpu": victims})
        self.source.queue("owner", guaranteed={"cpu": victims})
        self.source.queue("borrower", eviction={"whenBorrowing": True})
        self.source.permit_eviction(True)
        if job:
            self.source.put("Job", "j", {"parallelism": victims}, uid="uid-j")
        fields = {"gated": False, "annotations": RUNNING | (annotations or {}), "spec": {"nodeName": "n"}}
        fields |= {"owner": ("Job" if job else "Workflow", "j"), "status": READY}
        self.pods = {f"v{n}": pod(f"v{n}", **fields) for n in range(victims)}
        for each in self.pods.values():
            each.metadata.controller.api_version = "batch/v1" if job else "argoproj.io/v1alpha1"
        for each in (*self.pods.values(), pod("owed", annotations={"queue": "owner"}, cpu=str(victims))):
            self.source.changed(each)
        self.events, self.metrics, lease = Mock(), Mock(), Mock(permits_write=lambda timeout: self.leads)
        suspender = Suspender(self, lease, self.source.jobs, Mock())
        self.evictor = evictor.Evictor(
            self, lease, self.source, suspender, self.events, self.metrics, Mock(), lambda: self.is_current
        )
        self.decide()

    def decide(self):
        self.source.flush()
        self.source.engine.decide(self.source.now)
        self.evictor.submit()

    async def request(self, method, path, body=None, params=None, **options):
        if path.endswith("/eviction"):
            return self._evict(body["metadata"]["name"], dry_run=bool(params))
        if method == "GET":
            if self.read_errors:
                raise self.read_errors.pop()
            budget = {"metadata": {"name": "b"}, "spec": {"selector": {}}}
            status = {"disruptionsAllowed": self.budget, "desiredHealthy": self.must_stay}
            budgets = [] if self.budget is None else [budget | {"status": status}]
            items = list(self.pods.values()) if path.endswith("/pods") else budgets
            return msgspec.json.encode({"metadata": {}, "items": items})
        if "/pods/" in path:
            self._write_intent(self.pods[path.rpartition("/")[2]], body["metadata"]["annotations"][names.EVICTING])
        elif path.endswith("/jobs/j"):
            self._write("suspend" if body["spec"] == {"suspend": True} else body)
        await asyncio.sleep(self.delay)
        return b'{"metadata": {}, "status": {"allowed": true}}'

    def _evict(self, name, dry_run):
        self.requests.append(time.monotonic())
        if not dry_run:
            self._write(f"evict {name}")
            return b""
        self.log.append(f"try {name}")
        if name in self.protected:
            raise SPENT
        return b""

    def _write(self, what):
        self.log.append(what), self.sent.append(time.monotonic())
        if self.errors and (error := self.errors.pop(0)):
            raise error

    def _write_intent(self, stored, cause):
        if self.pardon_errors and not cause:
            raise self.pardon_errors.pop()
        self.log.append(f"{'condemn' if cause else 'pardon'} {stored.metadata.name}")
        others = {key: text for key, text in stored.metadata.annotations.items() if key != names.EVICTING}
        stored.metadata.annotations = others | ({names.EVICTING: str(cause)} if cause else {})
        self.source.changed(stored)

    async def find(self, path, shape):
        if path.endswith("/jobs/j"):
            return decode({"metadata": {"uid": "uid-j", "resourceVersion": "1"}}, shape)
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


@pytest.mark.parametrize(("edit", "refusals"), [({"suspend": True}, 0), ({"managedBy": "x"}, 1)])
@in_virtual_time
async def test_our_marker_never_lands_on_a_victims_job_that_has_changed_since_the_choice(edit, refusals):
    reclaim = Reclaim(2, job=True)
    job = {"metadata": {"name": "j", "namespace": "ns", "uid": "uid-j", "generation": 2, "resourceVersion": "2"}}
    jobs = reclaim.source.jobs
    jobs.tracker.consumers[jobs.kinds["batch", "Job"]].changed(decode(job | {"spec": edit}, wire.Unparsed))
    await reclaim.run(1)
    assert ("suspend" in reclaim.log, reclaim.metrics.eviction_refused.call_count) == (False, refusals)


@in_virtual_time
async def test_a_victim_is_spared_if_its_request_goes_between_two_tries():
    reclaim = Reclaim(errors=[ApiError(429, "slow down", retry_after=30)])
    async with in_background(reclaim.evictor.run()):
        await asyncio.sleep(1)
        reclaim.source.deleted("owed", None)
        reclaim.source.engine.decide(NOW)
        await asyncio.sleep(60)
    assert (len(reclaim.sent), reclaim.reasons, reclaim.source.engine.is_evicting("v0")) == (1, [], False)


@in_virtual_time
async def test_an_intent_is_carried_out_although_its_request_has_gone():
    reclaim = Reclaim(3, annotations=GANG)
    reclaim.delay = 2
    async with in_background(reclaim.evictor.run()):
        await until(lambda: "condemn v2" in reclaim.log, "the intent")
        reclaim.source.deleted("owed", None), reclaim.decide()
        await asyncio.sleep(60)
    assert reclaim.log[-4:] == ["condemn v2", "evict v0", "evict v1", "evict v2"]


@in_virtual_time
async def test_an_intent_is_taken_back_although_that_is_refused_at_first():
    reclaim = Reclaim(3, errors=[SPENT], annotations=GANG)
    reclaim.pardon_errors = [ApiError(403, "a webhook is out of order")] * 2
    await reclaim.run(60)
    assert reclaim.log[-3:] == ["condemn v2", "evict v0", "pardon v2"]


@in_virtual_time
async def test_a_hand_over_waits_until_a_suspension_with_no_answer_cannot_land_and_nothing_follows_it():
    reclaim = Reclaim(2, errors=[ApiError(504, "timed out")], job=True)
    async with in_background(reclaim.evictor.run()):
        await until(lambda: reclaim.sent, "the suspension")
        await reclaim.evictor.stop()
        assert time.monotonic() >= reclaim.sent[0] + eviction.TIMEOUT
        await asyncio.sleep(30)
    assert len(reclaim.sent) == 1


@pytest.mark.parametrize(("node", "status", "sent"), [("", {}, 1), ("n", {}, 1), ("n", READY, 0), ("n", DONE, 0)])
@in_virtual_time
async def test_a_pod_that_started_while_the_watch_was_behind_is_not_evicted_as_unstarted(node, status, sent):
    reclaim, fields = Reclaim(victims=0), {"gated": False, "annotations": RUNNING}
    reclaim.source.queue("borrower", eviction={"whenUnstartedFor": "1m"})
    reclaim.source.changed(pod("stuck", **fields))
    reclaim.pods["stuck"] = pod("stuck", spec={"nodeName": node}, status=status, **fields)
    reclaim.decide()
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
async def test_the_rate_is_bounded_dry_runs_included():
    reclaim = Reclaim(victims=4 * evictor.PER_SECOND)
    await reclaim.run(20)
    assert (len(reclaim.sent), len(reclaim.requests)) == (4 * evictor.PER_SECOND, 8 * evictor.PER_SECOND)
    assert reclaim.requests[-1] - reclaim.requests[0] > 6.9


@in_virtual_time
async def test_an_owner_is_told_once_of_all_that_go_for_one_request():
    reclaim = Reclaim(victims=3)
    await reclaim.run(5)
    assert (reclaim.reasons, reclaim.events.note_owner.call_count) == (["Evicted"] * 3, 1)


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
    reclaim = Reclaim(3, [None, SPENT], GANG)
    await reclaim.run(5)
    assert (len(reclaim.sent), reclaim.reasons) == (2, ["Evicted", "PartlyEvicted"])
    assert "budget b needs 2" in reclaim.events.note_owner.call_args.args[2]


@in_virtual_time
async def test_a_job_is_suspended_after_dry_runs_and_none_of_its_pods_is_evicted():
    reclaim = Reclaim(2, job=True)
    await reclaim.run(5)
    assert (reclaim.log, reclaim.reasons) == (["try v1", "try v0", "suspend"], ["Evicted"] * 2)
    assert "Its Job is suspended" in reclaim.events.note_owner.call_args.args[2]


@pytest.mark.parametrize(
    ("budget", "protected", "errors", "log"),
    [
        (1, (), [], []),
        (None, ("v0",), [], ["try v1", "try v0"]),
        (None, (), [ApiError(403, "forbidden")], ["try v1", "try v0", "suspend"]),
    ],
)
@in_virtual_time
async def test_a_job_that_a_budget_protects_or_that_cannot_be_suspended_runs_on(budget, protected, errors, log):
    reclaim = Reclaim(2, errors, job=True, budget=budget)
    reclaim.protected = protected
    await reclaim.run(5)
    assert (reclaim.log, reclaim.reasons, reclaim.source.engine.is_evicting("v0")) == (log, [], False)
    assert reclaim.metrics.eviction_refused.call_count == 1


@in_virtual_time
async def test_a_gangs_intent_is_written_before_the_first_eviction_on_the_pod_that_goes_last():
    reclaim = Reclaim(3, annotations=GANG)
    await reclaim.run(5)
    assert reclaim.log == ["try v0", "try v1", "try v2", "condemn v2", "evict v0", "evict v1", "evict v2"]


@in_virtual_time
async def test_the_intent_is_taken_back_after_a_refusal():
    reclaim = Reclaim(3, [SPENT], GANG)
    async with in_background(reclaim.evictor.run()):
        await asyncio.sleep(5)
        reclaim.decide()
        await asyncio.sleep(5)
    assert (reclaim.log[3:], reclaim.reasons) == (["condemn v2", "evict v0", "pardon v2"], [])
    assert not any(map(reclaim.source.engine.is_evicting, reclaim.pods))


@pytest.mark.parametrize(("after", "sent"), [("try v0", 0), ("evict v0", 64)])
@in_virtual_time
async def test_a_stop_finishes_a_gang_that_has_begun_to_go_and_begins_none(after, sent):
    reclaim = Reclaim(64, annotations=GANG | {"gang-size": "64"})
    async with in_background(reclaim.evictor.run()):
        await until(lambda: after in reclaim.log, after)
        assert len(reclaim.sent) < 64
        await reclaim.evictor.stop()
        assert len(reclaim.sent) == sent
        await asyncio.sleep(30)
    assert len(reclaim.sent) == sent


@pytest.mark.parametrize(("status", "failures", "suspended"), [(500, 1, False), (500, 9, False), (403, 9, True)])
@in_virtual_time
async def test_a_budget_that_cannot_be_read_just_now_still_protects_a_job(status, failures, suspended):
    reclaim = Reclaim(2, job=True, budget=1)
    reclaim.read_errors = [ApiError(status, "no")] * failures
    await reclaim.run(30)
    assert ("suspend" in reclaim.log) == suspended


@pytest.mark.parametrize("then_allowed", [1, 2], ids=["no other starts", "another starts"])
@in_virtual_time
async def test_a_pod_that_ends_during_the_count_does_not_make_room_in_its_budget(then_allowed):
    reclaim = Reclaim(3, job=True, budget=2)
    find, reclaim.must_stay = reclaim.find, 1

    async def find_after_an_end(path, shape):
        reclaim.budget = then_allowed
        return None if path.endswith("/v0") else await find(path, shape)

    reclaim.find = find_after_an_end
    await reclaim.run(5)
    assert "suspend" not in reclaim.log


@in_virtual_time
async def test_a_budget_is_remembered_until_it_changes():
    reclaim = Reclaim(2, budget=1)
    async with in_background(reclaim.evictor.run()):
        for minute in range(5):
            await asyncio.sleep(60)
            reclaim.source.now += 60
            reclaim.source.queue("other", max={"cpu": minute}), reclaim.decide()
        assert (reclaim.log, reclaim.metrics.eviction_refused.call_count) == ([], 1)
        assert "disruption budget b" in reclaim.source.engine.view.explain("owed").message
        reclaim.budget = 2
        await asyncio.sleep(budgets.READ_EVERY + 1)
        reclaim.decide()
        await asyncio.sleep(1)
    assert len(reclaim.sent) == 2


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
    ready = pod(labels={"app": "a"}, status=READY)
    assert (budget.is_spent_by(ready), budget.is_spent_by(pod(labels={"app": "a"}))) == (spent, False)
