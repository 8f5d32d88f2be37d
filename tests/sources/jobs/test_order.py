"""The priority annotation, on pods and on Jobs."""

import pytest

from gatekeeper import names
from gatekeeper.core.model.records import EvictionRules
from tests.core.world import World
from tests.sources.jobs.test_waiting import full
from tests.sources.pipeline.gangs import template


def annotate(c, name, **notes):
    c.objects[name]["metadata"]["annotations"] |= {f"{names.GROUP}/{key}": value for key, value in notes.items()}
    return c.edit(name)


@pytest.mark.parametrize(("written", "first"), [("1", "late"), ("0", "early"), ("-1", "early"), ("high", "early")])
def test_a_pods_annotation_orders_its_queue(written, first):
    c = full()
    c.make("early")
    c.make("late", notes={"priority": written})
    assert c.end("first") == first


@pytest.mark.parametrize("held", [True, False])
def test_a_jobs_annotation_moves_the_job_and_its_pods(held):
    c = full()
    c.make("early")
    c.job(held=held)
    if not held:
        c.make("pod", "job", notes={"priority": "-5"})
    annotate(c, "job", priority="7")
    assert c.end("first") == ("job" if held else "pod")


def test_a_raised_priority_holds_only_in_the_queue_for_which_it_was_allowed():
    c = full()
    c.make("early")
    c.job(notes={"queue": "mine"})
    c.make("pod", "job")
    annotate(c, "job", priority="7")
    assert c.end("first") == "early"


def held_jobset(c, notes=None):
    job = {"name": "w", "template": {"spec": {"template": template({"queue": "q", **(notes or {})}, cpu="1")}}}
    c.create("JobSet", "set", {"suspend": True, "replicatedJobs": [job]}, "true")


@pytest.mark.parametrize(("notes", "first"), [({}, "set"), ({"queue": "q"}, "set"), ({"queue": "mine"}, "early")])
def test_a_jobsets_annotation_holds_in_the_queue_that_is_named_beside_it(notes, first):
    c = full()
    c.make("early"), held_jobset(c), annotate(c, "set", priority="7", **notes)
    assert c.end("first") == first


def test_a_template_raises_a_held_job_only_where_the_admission_policy_has_read_it():
    c = full()
    c.make("early"), held_jobset(c, {"priority": "9"}), c.job(held=True, notes={"priority": "7"})
    assert (c.end("first"), c.end("job")) == ("job", "early")


def test_a_raised_pod_evicts_nobody_and_0_raises_nobody():
    w = World()
    w.queue("q", max={"cpu": 1}, eviction=EvictionRules(False, True, min_runtime=0))
    w.create("running early", cpu=1, pod={"priority": -5})
    w.create("zero", cpu=1, pod={"priority": -5, "order": 0})
    w.create("raised", cpu=1, pod={"priority": -5, "order": 9})
    assert (w.evict(), w.end("running"), w.end("raised")) == ("", "raised", "early")
