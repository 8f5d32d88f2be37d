"""`whenRunningFor`"""

from gatekeeper.core.model.records import EvictionRules, JobTie, Mode
from tests.core.world import MINUTE

HOUR = 3600
LIMIT = EvictionRules(when_running_for=HOUR)


def run(w, names, queue="q", **more):
    assert w.create(names, queue, cpu=1, **more) == names
    w.bind(names)


def test_a_pod_is_warned_and_then_goes_if_another_waits(w):
    w.queue("q", max={"cpu": 1}, eviction=LIMIT), run(w, "old"), w.create("next", cpu=1), w.wait(50 * MINUTE)
    assert (w.evict(), [it.warns for it in w.evictions]) == ("", [True])
    assert "From Mon 1970-01-12 14:46 UTC it is stopped" in w.evictions[0].message
    assert (w.wait(10 * MINUTE - 1), w.evict(), w.wait(1), w.evict(), w.lose("old")) == ("", "", "", "old", "next")


def test_a_pod_that_nothing_waits_behind_runs_on(w):
    w.queue("q", max={"cpu": 2, "gpu": 0}, eviction=LIMIT), run(w, "a b"), w.create("huge", cpu=3)
    w.create("other", gpu=1), w.create("low", cpu=1, pod={"priority": -1}), w.wait(5 * HOUR)
    assert w.evict() == ""
    w.create("next", cpu=1), w.wait(MINUTE)
    assert len(w.evict().split()) == 1


def test_a_request_that_leaves_within_the_second_in_which_it_was_counted_stops_nothing_more(w):
    w.queue("q", max={"cpu": 2}, eviction=LIMIT), run(w, "a"), w.wait(0.5), run(w, "b"), w.create("next", cpu=2)
    w.wait(50 * MINUTE - 0.5), w.wait(0.5)
    assert (w.wait(10 * MINUTE - 0.5), w.evict()) == ("", "a")
    assert (w.lose("next"), w.wait(0.5), w.evict()) == ("", "", "")


def test_a_request_of_another_queue_under_the_same_max_counts(w):
    w.queue("root", max={"cpu": 1}), w.queue("q", eviction=LIMIT), w.queue("other"), run(w, "old")
    assert (w.create("next", "other", cpu=1), w.wait(HOUR), w.evict()) == ("", "", "old")


def test_a_job_goes_whole_and_to_the_back_of_the_line_under_a_new_leader_too(w):
    w.queue("q", max={"cpu": 2}, eviction=LIMIT), run(w, "j1 j2", app="job", pod={"job": JobTie("job")})
    created = w.now
    w.wait(MINUTE), w.create("first second", cpu=2), w.wait(HOUR)
    assert (sorted(w.evict().split()), w.evictions[-1].jobs, w.lose("j1 j2")) == (["j1", "j2"], {"job"}, "first")
    w.suspended("job", cpu=2), w.change("job", created=created)
    stored = w.engine.view.back_offs("root.q", w.now)
    w.new_engine(), w.engine.recall_back_offs("root.q", stored, w.now)
    assert (w.end("first"), w.end("second")) == ("second", "job")


def test_a_new_limit_gives_its_warning_first_and_a_new_leader_does_not_give_it_again(w):
    w.queue("q", max={"cpu": 1}), run(w, "old"), w.create("next", cpu=1), w.wait(5 * HOUR)
    w.queue("q", max={"cpu": 1}, eviction=LIMIT), w.wait(9 * MINUTE)
    assert (w.evict(), len(w.evictions), w.restart(), w.wait(10), w.evict()) == ("", 1, "", "", "old")


def test_observe_only_reports(w):
    w.queue("root", max={"cpu": 1}), w.queue("q", eviction=LIMIT, mode=Mode.OBSERVE), run(w, "old")
    w.create("next", cpu=1), w.wait(3 * HOUR)
    assert (w.evict(), [(it.observed, it.warns) for it in w.evictions]) == ("", [(True, False)])
