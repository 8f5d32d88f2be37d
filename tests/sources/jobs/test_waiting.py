"""Which waiting Jobs are suspended, how they stand in line, and what is kept for their pods."""

import pytest

from gatekeeper.core.model.records import JobTie
from gatekeeper.kube import wire
from gatekeeper.sources.jobs.suspending import RETRY_AFTER
from gatekeeper.sources.pods.pods import timestamp
from tests.core.world import account
from tests.sources.jobs.cluster import Cluster
from tests.sources.jobs.test_kinds import IGNORE, SPECS
from tests.sources.objects import decode, manifest
from tests.sources.pipeline.claims import claim, claim_template, devices, exactly, from_template, naming
from tests.sources.pipeline.gangs import AUTO, template

DEADLINE = {"activeDeadlineSeconds": 100}


def full(cpu=1, **spec):
    c = Cluster(cpu, **spec)
    c.make("first", cpu=str(cpu))
    return c


@pytest.mark.parametrize(
    ("queue", "job", "after"),
    [
        ({}, {}, None),
        ({}, DEADLINE, 2),
        ({}, {"activeDeadlineSeconds": 10}, 1),
        ({}, DEADLINE | {"managedBy": "another"}, None),
        ({"waitingJobs": "Suspend"}, {}, 0),
        ({"waitingJobs": "Suspend", "mode": "Observe"}, DEADLINE, None),
        ({"waitingJobs": "Gate"}, DEADLINE, None),
    ],
)
def test_when_a_waiting_job_is_suspended(queue, job, after):
    c = full(**queue)
    c.job(**job), c.make("p", "job")
    assert next((second for second in range(30) if c.written or c.wait(1)), None) == after
    assert c.written == [("job", "true")] * (after is not None)


def test_a_change_of_waiting_jobs_reaches_a_job_that_waits_already():
    c = full(waitingJobs="Gate")
    c.job(**DEADLINE), c.make("p", "job"), c.wait(10), c.queue("q", max={"cpu": 1}), c.wait(3)
    assert c.written == [("job", "true")]


def test_a_job_is_not_suspended_while_one_of_its_pods_runs():
    c = Cluster()
    c.job(parallelism=2, **DEADLINE)
    assert (c.make("p1 p2", "job"), c.wait(30), c.written) == ("p1", "", [])


def test_a_job_is_not_suspended_for_a_wait_that_only_its_pods_can_end():
    c = Cluster(9)
    c.job(parallelism=2, notes={"gang-size": "2"}, **DEADLINE), c.make("p1", "job", {"gang-size": "2"})
    assert (c.wait(30), c.reason("p1"), c.written) == ("", "GangIncomplete", [])


def test_a_suspension_that_failed_puts_the_pods_back_in_line_and_is_tried_again():
    c = full()
    c.job(**DEADLINE), c.make("p", "job")
    c.now += 2
    (write,) = c.jobs.writes()
    c.flush()
    assert c.reason("p") is None
    c.jobs.suspending.failed(write, c.now)
    assert (c.settle(), c.reason("p"), c.written) == ("", "QuotaExceeded", [])
    assert (c.wait(int(RETRY_AFTER)), c.written) == ("", [("job", "true")])


@pytest.mark.parametrize("marker", ["true", ""])
def test_a_suspension_that_is_undone_before_the_watch_shows_it_leaves_no_pod_out_of_line(marker):
    c = full()
    c.job(**DEADLINE), c.make("p", "job")
    c.now += 2
    assert (len(list(c.jobs.writes())), c.end("first"), c.edit("job", marker, suspend=False)) == (1, "", "p")


def test_a_held_job_whose_deadline_cannot_be_read_is_still_resumed():
    c = full()
    c.job(held=True), c.edit("job", activeDeadlineSeconds="soon")
    assert (c.end("first"), c.written) == ("job", [("job", "")])


def test_a_suspended_job_keeps_its_age_and_so_do_its_new_pods():
    c = full()
    c.job(**DEADLINE), c.make("p", "job"), c.wait(1), c.make("later"), c.wait(1), c.end("p")
    assert (c.reason("job"), c.end("first"), c.reserved) == ("QuotaExceeded", "job", 1)
    assert (c.wait(5), c.make("p2", "job"), c.reserved, c.written) == ("", "p2", 0, [("job", "true"), ("job", "")])


def test_a_job_that_its_user_suspended_asks_for_nothing():
    c = Cluster()
    assert (c.job(suspend=True), c.wait(10), c.make("p"), c.written) == ("", "", "p", [])


@pytest.mark.parametrize(
    "leave",
    [
        lambda c: c.end("job"),
        lambda c: c.edit("job", marker=""),
        lambda c: c.edit("job", status={"conditions": [{"type": "Failed", "status": "True"}]}),
    ],
)
def test_a_job_that_ends_or_loses_the_marker_leaves_the_line(leave):
    c = full()
    c.job(held=True), leave(c)
    assert (c.end("first"), c.reserved, c.written) == ("", 0, [])


def test_a_list_of_pods_does_not_forget_a_held_job():
    c = full()
    c.job(held=True)
    assert (c.reason("job"), list(c.uids())) == ("QuotaExceeded", ["first"])


def test_a_held_job_has_its_priority_class():
    c, urgent = full(), template({"queue": "q"})
    urgent["spec"]["priorityClassName"] = "high"
    c.job("older", held=True), c.wait(1), c.job("urgent", held=True, template=urgent)
    c.priority_class("high", 9)
    assert c.end("first") == "urgent"


@pytest.mark.parametrize("job", [{"template": template()}, {"notes": {"gang-size": "2"}}])
def test_a_held_job_that_cannot_stand_in_line_is_let_go(job):
    c = full()
    c.job(held=True, **job)
    assert (c.written, c.objects["job"]["spec"]["suspend"], c.reserved) == ([("job", "")], False, 0)


# What is kept for a resumed Job.


@pytest.mark.parametrize("notes", [AUTO, {"gang-size": "3"}])
def test_a_gangs_job_waits_for_its_whole_minimum(notes):
    c = Cluster(3)
    assert (c.make("first"), c.job(held=True, parallelism=3, notes=notes)) == ("first", "")
    assert (c.end("first"), c.reserved, c.make("later")) == ("job", 3, "")
    assert (c.make("p1 p2 p3", "job", notes), c.reserved) == ("p1 p2 p3", 0)


def test_a_gang_size_reserves_each_pods_own_devices_and_a_shared_claim_once():
    c, pod = Cluster(9), template({"queue": "q", "gang-size": "3"})
    pod["spec"]["resourceClaims"] = from_template("own")["resourceClaims"] + naming("shared")["resourceClaims"]
    c.queue("q", max={devices(): 4})
    c.job(held=True, parallelism=3, template=pod)
    for body in claim_template("own", exactly(1)), claim("shared", exactly(2)):
        body["metadata"] |= {"namespace": "ns", "uid": body["kind"]}
        c.feed(body["kind"]).consumer.changed(decode(body, c.feed(body["kind"]).shape))
    for feed in c.wanted.feeds:
        feed.report(None)
    assert (c.settle(), c.reason("job")) == ("", "ExceedsMax")
    c.queue("q", max={devices(): 5})
    assert (c.settle(), account(c.engine, "q").reserved[devices()]) == ("job", 5000)


def test_room_for_one_job_of_four_pods_resumes_one_job():
    c = full(4)
    for name in "abcd":
        c.job(name, held=True, parallelism=4)
    assert (c.end("first"), c.make("later")) == ("a", "")
    assert ([c.make(name, "a") for name in "wxyz"], c.reserved) == (list("wxyz"), 0)


@pytest.mark.parametrize(
    ("completions", "status"), [(5, {"succeeded": 4}), (5, {"succeeded": 2, "failedIndexes": "2-3"})]
)
def test_a_partly_completed_job_reserves_only_for_the_pods_that_it_has_left(completions, status):
    c = full(4)
    c.job(held=True, parallelism=4, completions=completions), c.edit("job", status=status)
    assert (c.end("first"), c.reserved) == ("job", 1)


@pytest.mark.parametrize("notes", [{}, AUTO])
def test_what_no_pod_takes_up_lapses(notes):
    c = Cluster(2)
    assert (c.job(held=True, parallelism=2, notes=notes), c.make("later", cpu="2")) == ("job", "")
    assert (c.wait(59), c.wait(1), c.reserved) == ("", "later", 0)


@pytest.mark.parametrize("notes", [{}, AUTO])
@pytest.mark.parametrize("stop", [lambda c: c.end("job"), lambda c: c.edit("job", suspend=True)])
def test_a_resumed_job_that_is_deleted_or_suspended_by_its_user_frees_its_quota_at_once(stop, notes):
    c = Cluster(2)
    c.job(held=True, parallelism=2, notes=notes), c.make("later", cpu="2")
    assert (stop(c), c.reserved) == ("later", 0)


def test_a_job_whose_pods_are_larger_than_its_template_waits_again_at_their_size():
    c = Cluster(2)
    assert (c.make("first"), c.job(held=True, **DEADLINE), c.make("p", "job", cpu="2")) == ("first", "job", "")
    assert (c.wait(2), c.end("p"), c.wait(30), c.engine.view.explain("job").wanted) == ("", "", "", 2000)
    assert (c.end("first"), c.make("p2", "job", cpu="2")) == ("job", "p2")


# Someone else's resumption.


def test_a_job_is_suspended_once_its_only_release_has_been_taken_back():
    c = Cluster()
    c.job(**DEADLINE), c.queue("q", mode="Hold"), c.make("p", "job"), c.queue("q"), c.flush()
    (release,) = c.engine.decide(c.now)
    c.now += 5
    assert not list(c.jobs.writes())
    c.queue("q", mode="Hold"), c.flush()
    assert not c.engine.confirm(release, c.now)
    assert (c.wait(3), c.written) == ("", [("job", "true")])


def test_a_job_is_suspended_while_its_last_released_pod_is_still_stopping():
    c = Cluster()
    c.job(**DEADLINE), c.make("p1 p2", "job"), c.wait(10)
    c.pods["p1"]["metadata"]["deletionTimestamp"] = timestamp(c.now + 600)
    c.changed(decode(c.pods["p1"], wire.Pod))
    assert (c.wait(3), c.written) == ("", [("job", "true")])


def test_a_job_that_is_resumed_by_hand_waits_at_the_gate():
    c = full(waitingJobs="Suspend")
    c.job(held=True), c.edit("job", suspend=False), c.make("p", "job"), c.wait(60)
    assert (c.written, c.reason("p"), c.reserved) == ([("job", "resumed-by-hand")], "QuotaExceeded", 0)
    assert (c.edit("job", suspend=True), c.end("p first"), len(c.written)) == ("", "", 1)


def test_a_job_that_is_resumed_by_hand_before_its_suspension_is_seen_gets_back_in_line():
    c = full()
    c.job(**DEADLINE), c.make("p", "job")
    c.now += 5
    assert [write.action.name for write in c.jobs.writes()] == ["SUSPEND"]
    c.edit("job", "true", suspend=False)
    assert c.end("first") == "p"


@pytest.mark.parametrize(
    ("marker", "written"),
    [(None, ["resumed-by-hand", "again", "never"]), ("", ["again", "never"])],
    ids=["by a patch", "by a tool that replaces the Job"],
)
def test_a_job_that_is_resumed_twice_is_left_alone(marker, written):
    c = full()
    c.job(held=True, **DEADLINE)
    c.edit("job", marker, suspend=False), c.make("p1", "job"), c.wait(10), c.end("p1")
    c.edit("job", marker, suspend=False), c.make("p2", "job"), c.wait(60)
    assert ([marker for _, marker in c.written], c.end("first")) == (written, "p2")


# What eviction is told of a pod's Job.


@pytest.mark.parametrize(
    ("job", "tie"),
    [
        ({}, JobTie("job")),
        ({"podFailurePolicy": {"rules": [IGNORE]}}, JobTie("job", loss_counts=False)),
        ({"managedBy": "another"}, JobTie("")),
    ],
)
def test_a_pods_tie_to_its_job(job, tie):
    c = Cluster()
    c.job(**job), c.make("p", "job")
    assert c.engine.view.pod("p").job == tie
    c.edit("job", status={"conditions": [{"type": "Complete", "status": "True"}]})
    assert c.engine.view.pod("p").job is None


def test_a_pod_whose_job_is_not_known_is_taken_to_count_against_it():
    c = Cluster()
    c.job(), c.make("p", "job"), c.end("job")
    assert c.engine.view.pod("p").job == JobTie("")


def test_the_topmost_job_is_suspended_for_its_childs_deadline_and_a_child_never():
    c = full()
    c.create("JobSet", "set", SPECS["JobSet"]), c.create("Job", "child", SPECS["Job"] | DEADLINE, owner="set")
    c.make("p", "child")
    assert (c.engine.view.pod("p").job, c.wait(2), c.written) == (JobTie("set", True, 100), "", [("set", "true")])


def test_a_rayjob_can_spare_a_worker_but_not_its_head():
    c = Cluster(2)
    c.create("RayJob", "ray", SPECS["RayJob"]), c.create("RayCluster", "cluster", SPECS["RayCluster"], owner="ray")
    for role in ("head", "worker"):
        c.make(role, "cluster", labels={"ray.io/node-type": role})
    assert [c.engine.view.pod(role).job for role in ("head", "worker")] == [JobTie("ray"), JobTie("ray", False)]


def test_the_released_pods_of_a_held_job_are_known_to_be_going():
    c = Cluster()
    c.job(), c.make("p", "job"), c.edit("job", "true", suspend=True)
    assert c.engine.view.pod("p").condemned
    assert (c.wait(10), c.end("p")) == ("", "job")


@pytest.mark.parametrize("status", [{}, {"conditions": [{"type": "Complete", "status": "True"}]}])
def test_a_job_that_another_batch_job_owns_is_suspended_by_itself(status):
    c = full()
    c.job("launcher"), c.edit("launcher", status=status)
    c.create("Job", "child", {"template": template({"queue": "q"}), **DEADLINE}, owner="launcher"), c.make("p", "child")
    assert c.engine.view.pod("p").job == JobTie("child", True, 100)
    assert (c.wait(2), c.written) == ("", [("child", "true")])


def test_a_held_job_that_opts_out_is_resumed_to_wait_at_the_gate():
    c = full()
    c.job(held=True, **DEADLINE), c.edit("job", "never"), c.make("p", "job"), c.wait(60)
    assert (c.written, c.objects["job"]["spec"]["suspend"], c.end("first")) == ([("job", "never")], False, "p")


def test_a_job_that_had_no_size_is_suspended_again_once_an_edit_gives_it_one():
    c = full()
    c.job(held=True, parallelism=0, **DEADLINE), c.edit("job", parallelism=1), c.make("p", "job"), c.wait(2)
    assert c.written == [("job", ""), ("job", "true")]


def test_a_refused_suspension_is_tried_less_often_but_at_least_ten_times_within_the_deadline():
    c, tries = full(), []
    c.job(activeDeadlineSeconds=500), c.make("p", "job")
    for second in range(200):
        c.now += 1
        c.flush(), c.engine.decide(c.now)
        for write in list(c.jobs.writes()):
            tries.append(second), c.jobs.suspending.failed(write, c.now)
    assert tries == [1, 11, 31, 71, 121, 171]


def test_a_held_job_of_a_huge_gang_size_is_sized_without_counting_its_pods():
    c = full()
    c.job(held=True, parallelism=10**9 - 1, notes={"gang-size": str(10**9 - 1)})
    assert c.reason("job") == "ExceedsMax"


def step(name, cpu, pods=1, notes=None, **more):
    spec = {"parallelism": pods, "completions": pods, "template": template(notes or {"queue": "q"}, cpu=cpu)}
    return {"name": name, "template": {"spec": spec}, **more}


def test_a_held_jobset_asks_for_the_step_that_comes_next():
    c = Cluster(5)
    c.make("other", cpu="3")
    steps = [step("init", "1"), step("node", "2", 2, dependsOn=[{"name": "init", "status": "Complete"}])]
    c.create("JobSet", "set", {"replicatedJobs": steps})
    status = {"replicatedJobsStatus": [{"name": "init", "succeeded": 1}, {"name": "node", "active": 1}]}
    assert (c.edit("set", "true", status, suspend=True), c.reason("set")) == ("", "QuotaExceeded")
    assert (c.end("other"), c.reserved) == ("set", 4)


def test_a_held_job_waits_in_the_queue_of_the_first_role_that_names_one():
    c = full(2)
    steps = [step("head", "1", notes={"gang": "none"}), step("node", "1")]
    c.create("JobSet", "set", {"replicatedJobs": steps, "suspend": True}, "true")
    assert (c.written, c.reason("set")) == ([], "QuotaExceeded")


def test_a_job_whose_pods_came_just_before_its_queue_stopped_observing_is_suspended():
    c = full(mode="Observe")
    c.job(**DEADLINE)
    body = manifest("p", annotations={"queue": "q"})
    body["metadata"] |= c._metadata("p", "job")
    c.changed(decode(body, wire.Pod)), c.queue("q", max={"cpu": 1}), c.wait(4)
    assert c.written == [("job", "true")]
