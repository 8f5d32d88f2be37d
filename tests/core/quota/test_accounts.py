"""A queue has one account, for as long as any of its applications lives."""

from gatekeeper.core.model.records import Workload


def test_a_late_timer_of_an_application_that_has_ended_does_not_close_its_neighbours_account(w):
    w.queue("q", max={"cpu": 3})
    w.create("runs", cpu=2), w.create("ends", app="short", cpu=1)
    roster = w.engine._roster
    application = roster.homes["ends"]
    w.end("ends")
    roster.timers.set(application, w.now + 1)
    w.wait(1)
    assert (w.create("next", cpu=2), w.used()) == ("", 2)


def test_a_resumed_job_takes_one_slot_however_often_more_is_kept_for_its_pods(w):
    w.queue("q", max_applications=1), w.suspended("job", cpu=1)
    assert w.create("more", app="job", kind=Workload, pod={"is_extra": True}, cpu=1) == "more"
    assert (w.create("a b", app="job", cpu=1), w.create("next", cpu=1), w.end("a b")) == ("a b", "", "next")
