import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatekeeper import names
from gatekeeper.sources.yunikorn import submissions
from tests.core.world import account
from tests.sources.yunikorn.cluster import YK, Cluster, partition, task_groups

TWO = "[{name: a, resources: {max: {vcore: 10}}}, {name: b, resources: {max: {vcore: 10}}}]"
PARAMETERS = f"{YK}schedulingPolicyParameters"
PLACEHOLDER = {"internal.yunikorn.apache.org/placeholder": "true"}


@pytest.fixture
def cluster():
    return Cluster(partition(TWO))


def test_the_first_pod_fixes_the_queue_until_the_application_ends(cluster):
    assert [cluster.pod("z", "a", 10, app="x"), cluster.pod("y", "b", app="x")] == ["a", "a"]
    cluster.restart()
    assert cluster.waiting == {"y": "QuotaExceeded"}
    cluster.finish("z")
    assert (cluster.queue_of("y"), cluster.waiting) == ("b", {})


def test_a_pod_that_overtakes_the_oldest_decides_for_the_application(cluster):
    cluster.pod("huge", "a", 11, app="x")
    cluster.pod("small", "b", app="x")
    assert (cluster.queue_of("huge"), cluster.charged("b"), cluster.charged("a")) == ("b", 1, 0)
    cluster.restart()
    assert (cluster.queue_of("huge"), cluster.charged("b")) == ("b", 1)


@pytest.mark.parametrize(
    ("app", "unique", "second"),
    [("", "false", "a"), ("", "true", "b"), ("team-uniqueautogen", "false", "b")],
)
def test_pods_without_an_id_are_one_application_unless_ids_are_unique(app, unique, second):
    cluster = Cluster(partition(TWO), **{"admissionController.filtering.generateUniqueAppId": unique})
    assert [cluster.pod("p1", "a", app=app), cluster.pod("p2", "b", app=app)] == ["a", second]


def test_a_gated_pods_owner_may_correct_its_queue(cluster):
    cluster.pod("full", "a", 10)
    cluster.pod("p", "a")
    assert (cluster.pod("p", "b"), cluster.waiting) == ("b", {})


def test_new_rules_move_waiting_applications_and_leave_running_ones(cluster):
    cluster.pod("running", "a", 10)
    cluster.pod("waiting", "a")
    cluster.configure(partition(TWO, placementrules="[{name: fixed, value: b}]"))
    for _ in range(2):
        assert (cluster.queue_of("running"), cluster.queue_of("waiting"), cluster.waiting) == ("a", "b", {})
        cluster.restart()


@pytest.mark.parametrize(
    "after", ["[{name: c}]", "[{name: a}]", "[{name: a, queues: [{name: b, queues: [{name: c}]}]}]"]
)
def test_a_running_application_goes_on_whatever_becomes_of_its_queue(after):
    cluster = Cluster(partition("[{name: a, queues: [{name: b}]}]"))
    cluster.pod("driver", "root.a.b", app="x")
    cluster.configure(partition(after))
    cluster.pod("executor", app="x")
    cluster.restart()
    cluster.pod("other", "a")
    assert (cluster.waiting, cluster.queue_of("executor")) == ({}, cluster.queue_of("driver"))
    assert cluster.charged("a") >= 2


@pytest.mark.parametrize("gated", [True, False])
def test_a_tenant_cannot_choose_a_queue_with_our_annotation(cluster, gated):
    assert cluster.pod("p", "a", annotations={names.QUEUE: "b"}, gated=gated) == "a"


def test_another_schedulers_pod_loses_our_gate_and_takes_no_quota(cluster):
    cluster.pod("p", "a", 50, schedulerName="default-scheduler")
    assert (cluster.waiting, list(cluster.source.uids())) == ({}, [])


def test_nothing_is_saved_up(cluster):
    cluster.pod("running", "a", 5)
    cluster.pod("large", "a", 10)
    cluster.now += 3600
    cluster.pod("small", "a", 5)
    assert cluster.waiting == {"large": "QuotaExceeded"}


def test_the_first_pod_waits_for_its_task_groups_and_itself(cluster):
    cluster.pod("busy", "a", 2)
    cluster.pod("driver", "a", 1, annotations=task_groups(4, 2, member=False))
    assert cluster.waiting == {"driver": "QuotaExceeded"}
    cluster.finish("busy")
    assert cluster.charged("a") == 9


@pytest.mark.parametrize("restarts", [False, True])
def test_a_placeholder_and_its_replacement_are_charged_once_to_the_first_pods_user(restarts):
    cluster = Cluster(partition(TWO, limits="[{users: ['*'], maxresources: {vcore: 8}}]"))

    def check():
        if restarts:
            cluster.restart()
        accounts = {key: charged.get("cpu") for key, charged in account(cluster.engine, "root").principals.items()}
        assert (cluster.charged("a"), accounts, cluster.waiting) == (8, {("user", "jo"): 8000}, {})

    cluster.pod("z", "a", 4, app="x", user="jo", annotations=task_groups(2, 4))
    for name in ("tg-0", "tg-1"):
        cluster.pod(name, "", 4, app="x", user="scheduler", annotations=task_groups(2, 4) | PLACEHOLDER)
        check()
    cluster.finish("tg-0", "tg-1")
    check()
    cluster.pod("y", "", 4, app="x", user="operator")
    check()


def test_a_reservation_outlasts_its_timeout_only_while_placeholders_live(cluster):
    annotations = task_groups(2, 4) | {PARAMETERS: "placeholderTimeoutInSeconds=60"}
    cluster.pod("first", "a", 4, app="x", annotations=annotations)
    cluster.pod("tg", "a", 4, app="x", annotations=annotations | PLACEHOLDER)
    cluster.now += 61
    cluster.settle()
    assert cluster.charged("a") == 8
    cluster.finish("tg")
    assert cluster.charged("a") == 4


def test_a_gang_that_missed_the_gate_waits_as_a_whole_only_through_its_placeholders(cluster):
    cluster.pod("busy", "a", 5)
    cluster.pod("first", "a", 2, app="x", annotations=task_groups(4, 2), gated=False)
    cluster.pod("second", "a", 2, app="x", annotations=task_groups(4, 2))
    cluster.pod("tg", "a", 2, app="x", annotations=task_groups(4, 2) | PLACEHOLDER)
    assert cluster.waiting == {"tg": "QuotaExceeded"}
    cluster.finish("busy")
    assert (cluster.waiting, cluster.charged("a")) == ({}, 8)


def test_a_placeholder_without_a_reservation_pays_for_itself(cluster):
    cluster.pod("forged", "a", 11, annotations=PLACEHOLDER)
    cluster.pod("from-before-us", "b", 4, annotations=task_groups(2, 4) | PLACEHOLDER, gated=False)
    assert (cluster.waiting, cluster.charged("b")) == ({"forged": "ExceedsMax"}, 4)


@pytest.mark.parametrize(
    ("written", "released"),
    [
        ("", "placeholderTimeoutInSeconds=1900"),
        ("placeholderTimeoutInSeconds=-5", "placeholderTimeoutInSeconds=1900"),
        (
            "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=60",
            "placeholderTimeoutInSeconds=1060 gangSchedulingStyle=Hard",
        ),
    ],
)
def test_the_release_adds_the_wait_to_yunikorns_timeout_but_not_to_ours(cluster, written, released):
    cluster.pod("busy", "a", 10)
    cluster.pod("first", "a", annotations=task_groups(8, 1) | {PARAMETERS: written})
    cluster.now += 1000
    cluster.finish("busy")
    assert cluster.pods["first"].metadata.annotations[PARAMETERS] == released
    cluster.now += 901
    cluster.restart()
    assert cluster.charged("a") == 1


def test_invalid_task_groups_make_a_plain_application_with_a_notice(cluster):
    cluster.pod("p", "a", annotations={f"{YK}task-groups": '[{"name": "g", "minMember": 50}]'})
    reason, message = cluster.source.notice(cluster.engine.view.pod("p"))
    assert (cluster.charged("a"), reason, "minresource" in message) == (1, "InvalidTaskGroups", True)


def test_task_groups_mean_nothing_where_gang_scheduling_is_disabled():
    cluster = Cluster(partition(TWO), **{"service.disableGangScheduling": "true"})
    cluster.pod("p", "a", annotations=task_groups(50, 1))
    assert (cluster.waiting, cluster.charged("a")) == ({}, 1)


CONFIGURATIONS = [
    partition(TWO),
    partition("[{name: a, queues: [{name: x}]}]", placementrules="[{name: provided, create: true}]"),
    partition(TWO, placementrules="[{name: user, create: true}]", limits="[{users: ['*'], maxapplications: 1}]"),
    "partitions: 7",
]
PODS = st.fixed_dictionaries(
    {
        "queue": st.sampled_from(["", "a", "b", "root.a.x", "root.b.x"]),
        "cpu": st.sampled_from([1, 6]),
        "app": st.sampled_from("xyz"),
        "user": st.sampled_from("ab"),
        "gated": st.booleans(),
        "annotations": st.sampled_from([{}, task_groups(2, 4), task_groups(2, 4) | PLACEHOLDER]),
    }
)


@given(st.lists(PODS | st.sampled_from(CONFIGURATIONS) | st.integers(0, 9) | st.none(), min_size=8, max_size=30))
def test_in_any_history_pods_wait_only_for_quota_and_leave_nothing_behind(history):
    cluster = Cluster(CONFIGURATIONS[0])
    for index, step in enumerate(history):
        if isinstance(step, dict):
            cluster.pod(f"p{-index % 7}-{index}", **step)
        elif isinstance(step, str):
            cluster.configure(step)
        elif step is None:
            cluster.restart()
        else:
            cluster.finish(*list(cluster.pods)[step : step + 1])
        assert set(cluster.waiting.values()) <= {"QuotaExceeded", "UserLimit", "ExceedsMax"}
        root = account(cluster.engine, "root")
        assert (root.admitted + root.waiting, root.waiting) == (len(cluster.pods), len(cluster.waiting))
        homes = {(pod.application, pod.queue, pod.user) for pod in map(cluster.engine.view.pod, cluster.pods)}
        assert len(homes) == len({application for application, _, _ in homes})
    cluster.finish(*cluster.pods)
    cluster.configure(partition())
    assert (list(cluster.engine.tree.queues), cluster.engine.ledger.accounts) == (["root"], {})


def test_little_is_kept_of_a_huge_queue_or_application_id_and_ids_stay_distinct():
    cluster, long = Cluster(partition("[{name: q}]")), "x" * 100_000
    for name, ending in ("a", "1"), ("b", "1"), ("c", "2"):
        cluster.pod(name, app="", annotations={f"{YK}app-id": long + ending, f"{YK}queue": f"root.{long}"})
    a, b, c = (cluster.engine.view.pod(name).application for name in "abc")
    assert (a == b, a == c, len(a) < 400, cluster.queue_of("a")) == (True, False, True, "(unplaced)")
    assert len(submissions.read(cluster.pods["a"].metadata, cluster.engine.view.pod("a")).queue) < 3000
