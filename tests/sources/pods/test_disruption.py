"""Which pods keep their place, and which are evicted last or never."""

import pytest

from gatekeeper.core.model.records import Protection
from gatekeeper.sources.pods.placement import translate
from tests.sources.objects import pod

JOB = ("Job", "j")
KARPENTER, AUTOSCALER = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/safe-to-evict"
RELEASED = {"admitted-at": "2027-01-15T08:00:00Z"}
SYSTEM_PODS = [
    {"owner": ("DaemonSet", "d")},
    {"owner": JOB, "annotations": {"kubernetes.io/config.mirror": "abc"}},
    {"owner": JOB, "spec": {"priority": 2_000_000_000}},
    {"owner": JOB, "spec": {"serviceAccountName": "quota-gatekeeper"}},
]


def record(annotations=(), **keywords):
    return translate(pod(annotations={"queue": "q", **dict(annotations)}, **keywords), None, ())


@pytest.mark.parametrize(
    ("owner", "serving"),
    [(("ReplicaSet", "web-abc"), True), (("StatefulSet", "db"), True), (("ReplicaSet", "own"), False), (JOB, False)],
)
def test_only_a_deployment_or_statefulset_serves(owner, serving):
    assert record(owner=owner, labels={"pod-template-hash": "abc"}).serving is serving


@pytest.mark.parametrize(
    ("keywords", "last"),
    [
        ({}, False),
        ({"owner": None}, True),
        ({"owner": ("ConfigMap", "c")}, True),
        ({"labels": {"spark-role": "driver"}}, True),
        ({"labels": {"spark-role": "executor"}}, False),
        ({"labels": {"ray.io/node-type": "head"}}, True),
        ({"labels": {"leaderworkerset.sigs.k8s.io/worker-index": "0"}}, True),
        ({"labels": {"leaderworkerset.sigs.k8s.io/worker-index": "1"}}, False),
        ({"annotations": {KARPENTER: "true"}}, True),
        ({"annotations": {KARPENTER: "1h30m"}}, True),
        ({"annotations": {KARPENTER: "0s"}}, False),
        ({"annotations": {KARPENTER: "false"}}, False),
        ({"annotations": {AUTOSCALER: "false"}}, True),
        ({"annotations": {AUTOSCALER: "on-completion"}}, True),
        ({"annotations": {AUTOSCALER: "true"}}, False),
    ],
)
def test_who_goes_last(keywords, last):
    assert record(**{"owner": JOB} | keywords).protection is (Protection.GOES_LAST if last else Protection.NONE)


@pytest.mark.parametrize("keywords", SYSTEM_PODS)
def test_a_system_pod_is_no_victim_unless_it_came_through_the_gate(keywords):
    assert record(gated=False, **keywords).protection is Protection.NEVER
    released = keywords | {"annotations": RELEASED | keywords.get("annotations", {})}
    assert record(gated=False, **released).protection is Protection.NONE


def test_any_other_pod_that_never_had_the_gate_can_be_a_victim():
    assert record(gated=False, owner=JOB, spec={"priority": 1_000_000_000}).protection is Protection.NONE


def test_a_pod_that_never_preempts_outranks_nobody():
    policies = ("PreemptLowerPriority", "Never")
    assert [record(spec={"preemptionPolicy": policy}).may_outrank for policy in policies] == [True, False]
