"""What each kind's object says of suspending it."""

import msgspec
import pytest

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.sources.jobs import kinds, marker
from gatekeeper.sources.jobs.kinds import Terms
from tests.sources.gangs.objects import KINDS, body, template
from tests.sources.gangs.objects import SPECS as GANGS
from tests.sources.objects import decode

BY_NAME = {kind.name: kind for kind in kinds.job_kinds(KINDS).values() if kind.flag}
SPECS = GANGS | {"TrainJob": {}, "RayJob": {"shutdownAfterJobFinishes": True, "rayClusterSpec": GANGS["RayCluster"]}}
#: Each kind's own manager, and the count and CPUs of each role that starts at once.
EXPECTED = {
    "Job": ("kubernetes.io/job-controller", [(3, 1)]),
    "JobSet": ("jobset.sigs.k8s.io/jobset-controller", [(1, 1)]),
    "TrainJob": ("trainer.kubeflow.org/trainjob-controller", None),
    "PyTorchJob": ("kubeflow.org/training-operator", [(1, 2), (4, 1)]),
    "TFJob": ("kubeflow.org/training-operator", [(1, 1), (2, 1), (3, 1), (1, 1)]),
    "MPIJob": ("kubeflow.org/mpi-operator", [(1, 0.5), (2, 4)]),
    "RayJob": ("ray.io/kuberay-operator", [(1, 1), (6, 1)]),
}
KUBEFLOW = ("PyTorchJob", "TFJob", "MPIJob")


def job(kind, metadata=None, **fields):
    return body(SPECS[kind] | ({"runPolicy": fields} if kind in KUBEFLOW else fields), **metadata or {})


def terms(kind="Job", metadata=None, **fields):
    return BY_NAME[kind].terms(job(kind, metadata, **fields))


@pytest.mark.parametrize("kind", BY_NAME)
def test_each_kinds_flag_deadline_and_manager(kind):
    assert BY_NAME[kind].flag == (("spec", "runPolicy", "suspend") if kind in KUBEFLOW else ("spec", "suspend"))
    assert terms(kind) == terms(kind, managedBy=EXPECTED[kind][0]) == Terms(may_suspend=True)
    assert terms(kind, suspend=True).is_suspended
    assert terms(kind, activeDeadlineSeconds=30).deadline == (None if kind == "JobSet" else 30)
    assert not terms(kind, managedBy="kueue.x-k8s.io/multikueue").may_suspend


@pytest.mark.parametrize("kind", EXPECTED)
def test_a_suspended_job_is_sized_by_the_roles_that_start_at_once(kind):
    first = BY_NAME[kind].first_pod(job(kind, suspend=True))
    assert (first and [(count, size["cpu"] / 1000) for count, size in first.sizes]) == EXPECTED[kind][1]


@pytest.mark.parametrize("fields", [{"shutdownAfterJobFinishes": False}, {"clusterSelector": {"ray.io/cluster": "c"}}])
def test_a_rayjob_is_not_suspended_where_its_operator_would_refuse(fields):
    assert not terms("RayJob", **fields).may_suspend


def test_a_malformed_job_is_not_suspended_and_has_no_first_pod():
    assert not terms(activeDeadlineSeconds="soon").may_suspend
    assert BY_NAME["Job"].first_pod(job("Job", parallelism="many")) is None


def test_the_first_pod_has_what_places_it_but_no_node_and_nothing_that_names_its_job():
    pod = template(labels={"team": "ml", "job-name": "demo"}, annotations={names.QUEUE: "q"})
    pod["spec"] |= {"nodeName": "n", "nodeSelector": {"pool": "a"}, "priorityClassName": "high"}
    first = BY_NAME["Job"].first_pod(job("Job", template=pod))
    made = msgspec.msgpack.decode(first.encoded, type=wire.Pod)
    assert (made.metadata.labels, made.metadata.annotations) == ({"team": "ml"}, {names.QUEUE: "q"})
    assert (made.spec.node_name, made.spec.node_selector, first.priority_class) == ("", {"pool": "a"}, "high")


@pytest.mark.parametrize(
    ("metadata", "may_suspend"),
    [
        ({"labels": {"kueue.x-k8s.io/queue-name": "q"}}, False),
        ({"annotations": {"argocd.argoproj.io/hook": "PreSync"}}, False),
        ({"annotations": {"argocd.argoproj.io/sync-wave": "1"}}, False),
        ({"annotations": {"helm.sh/hook": "pre-install"}, "labels": {"argocd.argoproj.io/instance": "a"}}, False),
        ({"annotations": {"helm.sh/hook": "pre-install"}}, True),
        ({"annotations": {"argocd.argoproj.io/tracking-id": "a"}}, True),
        ({"annotations": {names.SUSPENDED: "never"}}, False),
        ({"annotations": {names.SUSPENDED: "resumed-by-hand"}}, True),
    ],
)
def test_a_job_that_another_tool_waits_for_or_manages_is_not_suspended(metadata, may_suspend):
    assert terms(metadata=metadata).may_suspend is may_suspend


def test_only_two_markers_let_us_resume():
    texts = "", "true", "True", "again", "resumed-by-hand", "never"
    markers = (marker.of(wire.Metadata(annotations={names.SUSPENDED: text})) for text in texts)
    assert [each for each in markers if each.holds] == ["true", "again"]


IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
ON_A_CODE = {"onExitCodes": {"operator": "In", "values": [137]}}


@pytest.mark.parametrize(
    ("rules", "ignores"),
    [
        ([], False),
        ([IGNORE], True),
        ([ON_A_CODE | {"action": "Ignore"}, IGNORE], True),
        ([ON_A_CODE | {"action": "FailJob"}, IGNORE], False),
        ([IGNORE | {"action": "Count"}], False),
        ([IGNORE | {"onPodConditions": [{"type": "DisruptionTarget", "status": "False"}]}], False),
    ],
)
def test_an_eviction_is_ignored_only_if_no_earlier_rule_could_count_it(rules, ignores):
    assert terms(podFailurePolicy={"rules": rules}).ignores_eviction is ignores


@pytest.mark.parametrize(
    ("status", "ending"),
    [
        ({"conditions": [{"type": "Suspended", "status": "True"}, {"type": "Failed", "status": "False"}]}, None),
        ({"conditions": [{"type": "Complete", "status": "True"}]}, (False, "")),
        ({"conditions": [{"type": "FailureTarget", "status": "True", "reason": "Late"}]}, (True, "Late")),
        ({"jobDeploymentStatus": "Failed", "reason": "AppFailed", "message": "oops"}, (True, "AppFailed: oops")),
    ],
)
def test_how_a_job_has_ended(status, ending):
    assert kinds.ending(decode({"metadata": {}, "status": status}, wire.Unparsed)) == ending
