"""The soak's judge of Jobs finds each broken promise, and passes the history that keeps it."""

from itertools import count

import pytest

from e2e.faults.job_ledger import CHIPS, PARENT, PARKED, JobLedger, left_behind
from e2e.faults.observer import PREFIX

SPECS = {
    PARENT: {"max": {CHIPS: "4"}},
    "a": {"max": {CHIPS: "3"}, "guaranteed": {CHIPS: "2"}},
    "b": {"max": {CHIPS: "4"}},
}


class History(JobLedger):
    """Each pod has one chip. The Job `j` has the pods `j-0` and so on."""

    def __init__(self):
        super().__init__(SPECS)
        self._versions = count(1)

    def job(self, name, queue, pods=1, *, held=False, gang=False, labels=(), status=None, **spec):
        notes = {PREFIX + "queue": queue} | ({PREFIX + "gang": "auto"} if gang else {})
        template = {"metadata": {"annotations": notes}, "spec": _pod_spec()}
        metadata = {"labels": labels, "annotations": {PREFIX + "suspended": "true"} if held else {}}
        self._store(name, metadata, {"parallelism": pods, "suspend": held, "template": template, **spec}, status or {})

    def pod(self, name, queue, *gates):
        for gated in gates:
            metadata = {"annotations": {PREFIX + "queue": queue}, "ownerReferences": [{"name": name.partition("-")[0]}]}
            spec = _pod_spec() | {"schedulingGates": [{}] * gated}
            self._store(name, metadata, spec, {"phase": "Pending" if gated else "Running"})

    def run(self, name, queue, pods=1, **keywords):
        self.job(name, queue, pods, **keywords)
        for index in range(pods):
            self.pod(f"{name}-{index}", queue, True, False)

    def _store(self, name, metadata, spec, status):
        metadata = metadata | {"name": name, "resourceVersion": str(next(self._versions))}
        self.see({"metadata": metadata, "spec": spec, "status": status})

    def found(self):
        self.replay()
        return [f"{text.split()[0]} {text.split(maxsplit=4)[4]}" for text in self.violations] + self.owed()


def _pod_spec():
    return {"containers": [{"resources": {"requests": {CHIPS: "1"}}}]}


@pytest.fixture
def h():
    return History()


@pytest.mark.parametrize(("queue", "pods", "level", "most"), [("a", 1, "a", 3), ("b", 2, PARENT, 4)])
def test_a_release_past_a_max_is_found(h, queue, pods, level, most):
    h.run("j", "a", 3)
    assert not h.found()
    h.run("k", queue, pods)
    assert h.found() == [f"k-{pods - 1} took {level} to {most + 1} {CHIPS}, past its max of {most}"]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"max": {CHIPS: "1"}}, f"took b to 3 {CHIPS}, past its max of 1"),
        ({"mode": "Hold"}, "was released from a queue on hold"),
    ],
)
def test_an_edit_binds_the_next_release_and_not_what_runs(h, edit, words):
    h.run("j", "b", 2), h.replay()
    h.specs["b"] = SPECS["b"] | edit
    h.pod("j-0", "b", False)
    assert not h.found()
    h.run("k", "b")
    assert h.found() == [f"k-0 {words}"]


def test_a_pod_that_missed_the_gate_is_found(h):
    h.job("j", "b"), h.pod("j-0", "b", False)
    assert h.found() == ["j-0 was never gated"]


@pytest.mark.parametrize(
    "status",
    [
        {"failed": 1},
        {"uncountedTerminatedPods": {"failed": ["uid"]}},
        {"conditions": [{"type": "FailureTarget", "status": "True"}]},
    ],
)
def test_a_failure_is_found(h, status):
    h.run("j", "b", status=status)
    assert h.found() == ["j has counted a failure"]


def test_a_job_that_its_user_suspended_is_owed_nothing_and_must_stay_so(h):
    h.job("j", "a", labels={PARKED}, suspend=True)
    assert not h.found()
    h.run("j", "a", labels={PARKED})
    assert h.found() == ["j was resumed, although its user had suspended it"]


@pytest.mark.parametrize(
    ("others", "queue", "keywords", "words"),
    [
        (4, "b", {"held": True}, None),
        (3, "b", {"held": True, "gang": True}, None),
        (3, "b", {"held": True}, "fits, yet waits"),
        (4, "a", {"held": True, "gang": True}, "is within its guarantee, yet waits"),
        (4, "b", {"suspend": True}, "has the marker None, and suspend is True"),
        (4, "b", {"held": True, "suspend": False}, "has the marker true, and suspend is False"),
    ],
)
def test_a_job_that_is_left_suspended_or_marked_is_found(h, others, queue, keywords, words):
    h.run("other", "b", others), h.job("j", queue, 2, **keywords)
    assert h.found() == [f"j {words}"] * bool(words)


def test_a_wait_that_uses_up_a_deadline_and_a_gang_in_part_are_found(h):
    h.run("other", "b", 3)
    h.job("g", "b", 2, gang=True), h.pod("g-0", "b", True, False), h.pod("g-1", "b", True)
    h.job("j", "b", activeDeadlineSeconds=9), h.pod("j-0", "b", True)
    assert h.found() == ["g is released in part", "j waits while its deadline runs"]


@pytest.mark.parametrize("order", [list, reversed])
def test_a_victim_that_is_owed_is_found_in_whichever_order_the_watches_tell(h, order):
    for name in "jkl":
        h.run(name, "a")
    h.job("l", "a", held=True), h.job("k", "a", held=True)
    h.unread = list(order(h.unread))
    h.replay()
    [violation] = h.violations
    assert violation == f"k at version 11 was evicted, although it was owed: a held { ({CHIPS: 2}) }"


@pytest.mark.parametrize("is_fixed", [False, True])
def test_an_eviction_between_two_waves_is_found(h, is_fixed):
    h.run("j", "b"), h.replay(), h.end_wave()
    if not is_fixed:
        h.begin_wave()
    h.job("j", "b", held=True), h.replay()
    assert ["the workloads were fixed" in it for it in h.violations] == [True] * is_fixed


def test_what_is_left_behind_is_found():
    def queue(metadata=(), **status):
        return {"metadata": {"name": "q", **dict(metadata)}, "status": {"used": {CHIPS: "0"}, **status}}

    assert not left_behind([], [queue(admittedPods=0)])
    queues = [queue(reserved={CHIPS: "2"}), queue(waitingJobs=1), queue({"finalizers": ["ours"]})]
    assert left_behind([{"metadata": {"name": "p"}}], queues) == [
        "p is still there",
        f"q still has reserved {CHIPS}: 2",
        "q still has waitingJobs: 1",
        "q still has finalizers: ['ours']",
    ]
