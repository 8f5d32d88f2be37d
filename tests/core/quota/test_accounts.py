"""A queue has one account, for as long as any of its applications lives."""


def test_a_late_timer_of_an_application_that_has_ended_does_not_close_its_neighbours_account(w):
    w.queue("q", max={"cpu": 3})
    w.create("runs", cpu=2), w.create("ends", app="short", cpu=1)
    roster = w.engine._roster
    application = roster.homes["ends"]
    w.end("ends")
    roster.timers.set(application, w.now + 1)
    w.wait(1)
    assert (w.create("next", cpu=2), w.used()) == ("", 2)
