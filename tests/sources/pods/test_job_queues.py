"""Where the pods go of a Job whose queue never reached its template."""

import pytest

from gatekeeper import names
from tests.sources.objects import Fed, decode, pod

OWN = {names.QUEUE: "q"}
POD = pod(gated=False, owner=("Job", "job"))


@pytest.fixture
def source():
    source = Fed()
    source.queue("q")
    return source


def put_job(source, labels, template=None):
    metadata = {"name": "job", "namespace": "ns", "uid": "uid-job", "labels": labels}
    spec = {"template": {"metadata": {"annotations": template or {}}}}
    feed = next(feed for feed in source.feeds() if feed.kind == "Job")
    feed.consumer.changed(decode({"metadata": metadata, "spec": spec}, feed.shape))


def queue_of(source):
    source.changed(POD)
    return (record := source.engine.view.pod("p")) and record.queue


def test_a_pod_that_overtakes_its_job_is_asked_for_again_and_keeps_the_queue_when_the_job_goes(source):
    assert queue_of(source) is None
    put_job(source, OWN)
    assert (source.wanted.rescan, queue_of(source)) == ({"ns"}, "root.q")
    source.remove("Job", "uid-job")
    assert queue_of(source) == "root.q"


@pytest.mark.parametrize(("labels", "template"), [({}, {}), (OWN, OWN), ({names.QUEUE: "no queue!"}, {})])
def test_no_other_job_and_no_later_edit_has_pods_listed_again(source, labels, template):
    queue_of(source)
    put_job(source, labels, template)
    put_job(source, OWN)
    assert (source.wanted.rescan, queue_of(source)) == (set(), None)
