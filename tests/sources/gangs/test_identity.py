"""A gang is its members' present application, with the members that have already run."""

import pytest

from tests.sources.pipeline.gangs import SUCCEEDED, Gangs, as_succeeded, template

THREE = {"gang-size": "3"}
NAMED = THREE | {"application": "run"}


def of_job(name, prefix="batch.kubernetes.io/"):
    return {f"{prefix}job-name": name, f"{prefix}controller-uid": f"uid-{name}"}


def of_statefulset(name):
    return {"statefulset.kubernetes.io/pod-name": name, "controller-revision-hash": "r1"}


@pytest.mark.parametrize("owner", [None, ("Service", "vcluster"), ("ConfigMap", "c"), ("Node", "n")])
@pytest.mark.parametrize(
    ("real", "labels"),
    [(("Job", "j"), of_job("j")), (("Job", "j"), of_job("j", "")), (("StatefulSet", "d-b"), of_statefulset("d-b-0"))],
)
def test_without_an_owner_that_makes_pods_the_labels_name_the_real_owners_application(owner, real, labels):
    source = Gangs()
    source.add("owned", owner=real, labels=labels)
    source.add("other", owner=owner, labels=labels)
    source.add("unlabelled", owner=owner)
    owned, other, unlabelled = map(source.engine.view.pod, ("owned", "other", "unlabelled"))
    assert (other.application, other.revision, unlabelled.application) == (owned.application, owned.revision, "")
    assert source.application("other") == f"ns/{real[0]}/{real[1]}"


def test_two_jobs_whose_pods_have_one_service_as_their_owner_are_two_gangs():
    source = Gangs()
    for name in ("a1", "a2", "b1", "b2", "a3"):
        source.add(name, THREE, owner=("Service", "vcluster"), labels=of_job(name[0]))
    assert source.released() == ["a1", "a2", "a3"]


def test_statefulsets_of_one_name_in_two_virtual_namespaces_are_two_applications():
    source = Gangs()
    for name in "ab":
        source.add(name, labels=of_statefulset("db-0") | {"vcluster.loft.sh/namespace": name})
    assert source.engine.view.pod("a").application != source.engine.view.pod("b").application


def test_a_replacement_joins_the_pods_that_a_new_statefulset_has_adopted():
    source = Gangs()
    for owner in ("StatefulSet", "db"), None:
        pods = [source.add(f"db-{n}", THREE, gated=False, owner=owner, labels=of_statefulset(f"db-{n}")) for n in "012"]
        source.released()
    source.deleted("db-2", None)
    new = source.add("new", THREE, owner=("StatefulSet", "db"), labels=pods[2].metadata.labels)
    new.metadata.owner_references[0].uid = "made-again"
    source.changed(new)
    assert source.released() == ["new"]


def test_a_job_that_is_made_again_is_a_new_application():
    source = Gangs()
    source.add("old", owner=("Job", "j"))
    source.add("new", labels=of_job("j") | {"batch.kubernetes.io/controller-uid": "made-again"})
    assert source.engine.view.pod("old").application != source.engine.view.pod("new").application


def test_a_jobset_is_known_by_its_name_where_it_sets_no_uid():
    source, name = Gangs(), {"jobset.sigs.k8s.io/jobset-name": "set"}
    source.add("old", owner=("Job", "j"), labels=name)
    source.add("new", owner=("Job", "j"), labels=name | {"jobset.sigs.k8s.io/jobset-uid": "u"})
    assert (source.application("old"), source.application("new")) == ("ns/set", "ns/u")


@pytest.mark.parametrize("copied", [THREE, NAMED, {"gang-reserve": "cpu=5"}, {"gang": "auto"}, {}])
def test_rays_clean_up_pod_is_in_no_gang_whatever_it_has_copied_from_the_head(copied):
    source = Gangs(cpu=1, gangs="Auto")
    labels = {"ray.io/cluster": "c", "ray.io/node-type": "redis-cleanup"}
    source.add("p", copied, owner=("Job", "clean-up"), labels=labels)
    assert (source.released(), source.application("p"), source.asked_for) == (["p"], "ns/Job/clean-up", [])


def test_succeeded_pods_are_asked_for_only_by_a_gang_that_no_job_records():
    source = Gangs()
    source.add("plain", {"application": "named"})
    source.add("reserves", {"gang-reserve": "cpu=2"})
    for kind in "Job", "StatefulSet":
        source.add(kind, THREE, owner=(kind, "x"))
    assert source.asked_for == []
    for name in "ab":
        source.add(name, NAMED)
    assert source.asked_for == [SUCCEEDED]


def test_a_list_that_holds_a_gangs_succeeded_pod_asks_for_the_others():
    source = Gangs()
    source.add("done", NAMED, gated=False, status={"phase": "Succeeded"})
    assert source.asked_for == [SUCCEEDED]


def test_succeeded_members_count_while_their_pods_exist():
    source = Gangs()
    for name in "ab":
        source.succeed(source.add(name, NAMED, gated=False))
    source.feed(SUCCEEDED).consumer.deleted("b", None)
    source.add("retry", NAMED)
    assert source.released() == []
    source.succeed(source.add("b", NAMED, gated=False))
    assert source.released() == ["retry"]


def test_a_pod_that_one_watch_has_as_succeeded_and_the_other_as_live_counts_once():
    source = Gangs()
    first = source.add("first", NAMED)
    source.feed(SUCCEEDED).consumer.changed(as_succeeded(first))
    source.add("second", NAMED)
    assert source.released() == []
    source.deleted("first", first)
    source.add("third", NAMED)
    assert source.released() == ["second", "third"]


def test_a_jobs_succeeded_pods_are_counted_by_the_job_alone():
    source = Gangs()
    source.add("waits", NAMED)
    source.store("Job", "j", {"completions": 1, "template": template(NAMED)}, {"succeeded": 1})
    source.succeed(source.add("done", NAMED, gated=False, owner=("Job", "j")))
    assert source.released() == []
    source.add("last", NAMED)
    assert source.released() == ["last", "waits"]


@pytest.mark.parametrize("notes", [THREE, NAMED])
def test_a_jobs_short_last_wave_runs_while_the_job_exists(notes):
    source = Gangs()
    source.store("Job", "j", {"parallelism": 3, "completions": 4, "template": template(notes)}, {"succeeded": 3})
    source.add("last", notes, owner=("Job", "j"))
    assert source.released() == ["last"]
    source.deleted("last", None)
    source.remove("Job", "uid-j")
    source.now += 3600
    source.add("stray", notes, owner=("Job", "j"))
    assert source.released() == []


def test_a_job_that_has_no_part_in_a_gang_is_kept_only_for_its_suspension_and_only_until_it_goes():
    source = Gangs()
    source.store("Job", "j", {"completions": 4, "template": template({"queue": "q"})})
    assert not source.gangs.progress.jobs.uids()
    assert not any(store.values for store in source.gangs.objects.stores.values())
    assert source.jobs.tracker.jobs["uid-j"].first_pod is None
    source.remove("Job", "uid-j")
    assert not source.feed("Job").consumer.uids()
