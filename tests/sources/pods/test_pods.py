"""Which queue and application a pod belongs to."""

import pytest

from gatekeeper import names
from gatekeeper.core.model.records import Reason
from gatekeeper.kube import wire
from gatekeeper.sources.gangs import jobs
from gatekeeper.sources.gangs.identity import application_name, join
from gatekeeper.sources.pods import annotations
from gatekeeper.sources.pods.placement import translate
from tests.sources.objects import Fed, decode, pod

Q = {"queue": "q"}


def record(default=None, ignored=(), **keywords):
    return translate(pod(**keywords), default, ignored)


def test_the_annotation_beats_the_label_which_beats_the_namespaces_default():
    labels = {names.QUEUE: "label"}
    assert record("root.default", annotations=Q, labels=labels).queue == "root.q"
    assert record("root.default", labels=labels).queue == "root.label"
    assert record("root.default").queue == "root.default"
    assert record(gated=False) is None


def test_a_daemonsets_pod_counts_only_if_it_names_a_queue():
    assert record("root.default", gated=False, owner=("DaemonSet", "d")) is None
    assert record("root.default", gated=False, owner=("DaemonSet", "d"), annotations=Q).queue == "root.q"


@pytest.mark.parametrize(
    ("keywords", "name"),
    [
        ({"annotations": Q | {"application": "mine", "application-label": "run"}, "labels": {"run": "r1"}}, "ns/mine"),
        ({"annotations": Q | {"application-label": "run"}, "labels": {"run": "r1", "ray.io/cluster": "c"}}, "ns/r1"),
        ({"annotations": Q | {"application-label": "absent"}, "labels": {"ray.io/cluster": "c"}}, "ns/c"),
        ({"annotations": Q, "labels": {"spark-app-selector": "s"}, "owner": ("Pod", "driver")}, "ns/s"),
        (
            {"annotations": Q, "labels": {"pod-template-hash": "5d8"}, "owner": ("ReplicaSet", "web-5d8")},
            "ns/Deployment/web",
        ),
        ({"annotations": Q, "owner": ("Job", "j")}, "ns/Job/j"),
        ({"annotations": Q}, "ns/p"),
    ],
)
def test_applications_in_order_of_precedence(keywords, name):
    join(placed := record(**keywords), pod(**keywords).metadata)
    assert application_name(placed) == name


def test_another_gate_is_an_obstacle_unless_ignored():
    spec = {"schedulingGates": [{"name": "other"}, {"name": names.GATE}]}
    assert record(annotations=Q, spec=spec).obstacle.reason == Reason.OTHER_GATE
    assert record(annotations=Q, spec=spec, ignored={"other"}).obstacle is None


@pytest.mark.parametrize(
    ("edited", "reason"),
    [
        ({}, Reason.QUEUE_NOT_FOUND),
        ({"queue": "a b"}, Reason.QUEUE_NOT_FOUND),
        (Q | {"gang-size": "x"}, Reason.GANG_INCOMPLETE),
    ],
)
def test_a_gated_pod_that_its_owner_has_spoilt_waits_and_says_why(edited, reason):
    source = Fed()
    source.queue("q")
    source.changed(pod(annotations=edited))
    assert (source.released(), source.engine.view.explain("p").reason) == ([], reason)


def test_a_running_pod_with_spoilt_annotations_is_still_charged():
    assert record("root.default", gated=False, annotations={"queue": "a b"}).queue == "root.default"
    assert record(gated=False, annotations=Q | {"gang-size": "x", "admitted-at": "soon"}).admitted_at is None


def test_a_pod_that_overtakes_its_namespace_is_asked_for_again():
    source = Fed()
    source.queue("q")
    source.remove("Namespace", "ns")
    source.changed(pod(annotations=Q))
    assert source.released() == []
    source.put("Namespace", "ns")
    assert source.wanted.rescan == {"ns"}


def test_nothing_is_kept_of_a_pod_that_has_ended_or_has_no_queue():
    source = Fed()
    source.changed(pod("foreign", gated=False))
    source.changed(pod("done", annotations=Q))
    source.changed(pod("done", annotations=Q, status={"phase": "Succeeded"}))
    assert (list(source.uids()), list(source.engine.tree.queues)) == ([], ["root"])


GROUPS = {annotations.TASK_GROUPS: '[{"name": "w", "minMember": 1, "minResource": {"cpu": "1"}}]'}
RELEASED = {"admitted-at": "2027-01-15T08:00:00Z"}


def placeholder(name, owner="driver", scheduler="yunikorn", gated=True):
    marked = Q | GROUPS | {"internal.yunikorn.apache.org/placeholder": "true"} | ({} if gated else RELEASED)
    stored = pod(name, annotations=marked, gated=gated, spec={"schedulerName": scheduler})
    stored.metadata.owner_references = [wire.OwnerReference(kind="Pod", uid=owner)]
    return stored


def test_placeholders_are_free_only_under_yunikorn_and_up_to_their_owners_reserve():
    source = Fed()
    source.queue("q", max={"cpu": 2})
    source.changed(pod("driver", annotations=Q | GROUPS))
    assert source.released() == ["driver"]
    source.changed(placeholder("other-scheduler", scheduler="default-scheduler"))
    source.changed(placeholder("orphan", owner="nobody"))
    for name in ("p1", "p2", "p3"):
        source.changed(placeholder(name))
    assert source.released() == ["p1", "p2"]


def test_a_placeholder_listed_before_its_owner_is_not_charged_twice():
    source = Fed()
    queue = source.queue("q", max={"cpu": 2})
    source.changed(placeholder("a-first", gated=False))
    source.changed(pod("driver", annotations=Q | GROUPS | RELEASED, gated=False))
    source.flush(), source.released()
    assert (source.engine.ledger.of(queue).used["cpu"], source.engine.ledger.of(queue).reserved["cpu"]) == (1000, 1000)


@pytest.mark.parametrize(
    ("spec", "status", "left"),
    [
        ({"completions": 10}, {"succeeded": 4, "uncountedTerminatedPods": {"succeeded": ["a"]}}, 5),
        ({"completions": 10}, {"failedIndexes": "1,3-5"}, 6),
        ({}, {"active": 3}, None),
        ({}, {"active": 2, "succeeded": 1}, 2),
        ({"completions": 10}, {"conditions": [{"type": "Failed", "status": "True"}]}, 0),
        ({"completions": 10}, {"conditions": [{"type": "Failed", "status": "False"}]}, 10),
    ],
)
def test_the_completions_that_a_job_has_left(spec, status, left):
    assert jobs.completions_left(decode({"spec": spec, "status": status}, wire.Job)) == left


@pytest.mark.parametrize(
    ("named", "spec", "user"),
    [
        ({"user": "ada@example.com"}, {"serviceAccountName": "hub"}, "ada@example.com"),
        ({"user": ""}, {"serviceAccountName": "hub"}, "system:serviceaccount:ns:hub"),
        ({}, {}, "system:serviceaccount:ns:default"),
        ({"user": "x" * 100_000}, {}, "x" * 512),
    ],
    ids=["named", "empty", "from before the install", "too long"],
)
def test_a_pods_user_is_its_annotation_or_else_its_service_account(named, spec, user):
    one, two = (record(annotations=Q | named, spec=spec) for _ in range(2))
    assert one.user == user
    assert one.user is two.user
