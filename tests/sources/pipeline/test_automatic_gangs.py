"""Gangs whose minimum is read from the object that runs them."""

import json

import pytest

from gatekeeper.cli.options import rows_of
from gatekeeper.controller.settings import Settings
from gatekeeper.core.model.records import Reason
from gatekeeper.kube import wire
from gatekeeper.kube.errors import Undecodable
from gatekeeper.sources.gangs.objects import LARGEST_SPEC
from gatekeeper.sources.pipeline import source as source_module
from tests.sources.objects import NOW
from tests.sources.pipeline.gangs import AUTO, SUCCEEDED, Gangs, template

ROW = "[{group: example.com, kind: Herd, plural: herds, pods: {name: {label: herd}}, roles: [{count: spec.size}]}]"


def torch(workers=2, least=None):
    roles = {"Master": {"template": template()}, "Worker": {"replicas": workers, "template": template()}}
    return {"pytorchReplicaSpecs": roles, "elasticPolicy": {"minReplicas": least}}


def add(source, name, notes=AUTO, job="train", **keywords):
    """A PyTorchJob's pod: the master, or a worker."""
    labels = {"operator-name": "pytorchjob-controller", "job-name": job}
    labels["replica-type"] = "master" if name.startswith("master") else "worker"
    labels = {f"training.kubeflow.org/{key}": value for key, value in labels.items()}
    return source.add(name, notes, labels=labels, owner=("PyTorchJob", job), **keywords)


def test_a_gang_waits_whole_for_a_minimum_that_follows_its_object():
    source = Gangs(cpu=3)
    add(source, "master")
    source.store("PyTorchJob", "train", torch(workers=3))
    assert source.released() == []
    verdict = source.engine.view.explain("master")
    assert (verdict.reason, "PyTorchJob train: 1 master, 3 worker" in verdict.message) == (Reason.EXCEEDS_MAX, True)
    source.store("PyTorchJob", "train", torch(workers=2))
    source.add("later")
    assert (source.released(), source.application("master")) == (["master"], "ns/PyTorchJob/train")


def test_the_masters_word_stands_for_workers_that_say_nothing():
    source = Gangs(cpu=3)
    add(source, "master")
    source.store("PyTorchJob", "train", torch(workers=2))
    assert source.released() == ["master"]
    for name in ("w0", "w1"):
        add(source, name, {})
    assert source.released() == ["w0", "w1"]


@pytest.mark.parametrize("order", [("master", "w0", "w1"), ("w0", "w1", "master")])
def test_a_reserve_on_the_master_alone_still_pays_for_its_workers_under_gangs_auto(order):
    source = Gangs(cpu=3, gangs="Auto")
    for name in order:
        add(source, name, {"gang-reserve": "cpu=3"} if name == "master" else {})
    source.store("PyTorchJob", "train", torch(workers=2))
    assert sorted(source.released()) == ["master", "w0", "w1"]


def test_extra_workers_that_come_first_do_not_take_the_masters_share():
    source = Gangs(cpu=3)
    for number in range(4):
        add(source, f"w{number}")
    source.store("PyTorchJob", "train", torch(workers=4, least=2))
    assert source.released() == ["w0", "w1"]
    add(source, "master")
    assert source.released() == ["master"]


@pytest.mark.parametrize(
    ("kind", "spec"), [("Job", {"parallelism": 3, "completions": 9}), ("StatefulSet", {"replicas": 3})]
)
def test_a_job_or_a_statefulset_keeps_its_application_and_is_a_gang_only_on_request(kind, spec):
    source = Gangs(cpu=2, gangs="Auto")
    source.add("plain", owner=(kind, "x"))
    assert (source.released(), source.asked_for) == (["plain"], [])
    source.add("asks", AUTO, owner=(kind, "x"))
    source.store(kind, "x", spec | {"template": template(AUTO)})
    assert (source.released(), source.asked_for) == ([], [] if kind == "Job" else [kind])
    assert source.engine.view.pod("asks").application == source.engine.view.pod("plain").application


def test_an_automatic_jobs_last_wave_needs_only_what_is_left():
    source = Gangs(cpu=1)
    source.store("Job", "j", {"parallelism": 3, "completions": 4, "template": template(AUTO)}, {"succeeded": 3})
    source.add("last", AUTO, owner=("Job", "j"))
    assert source.released() == ["last"]


def test_a_retry_needs_no_room_for_peers_that_have_succeeded():
    source = Gangs(cpu=1)
    for name in "w0", "w1":
        source.succeed(add(source, name, gated=False))
    add(source, "master")
    source.store("PyTorchJob", "train", torch())
    assert source.released() == ["master"]


def test_a_jobsets_finished_job_counts_under_its_queues_setting_with_no_pod_left():
    def labels(role):
        return {"jobset.sigs.k8s.io/jobset-name": "set", "jobset.sigs.k8s.io/replicatedjob-name": role}

    source, job = Gangs(cpu=2, gangs="Auto"), {"parallelism": 2, "completions": 2}
    source.store("Job", "a", job | {"template": template(labels=labels("a"))}, {"succeeded": 2})
    assert source.asked_for == []
    source.add("b0", owner=("Job", "b"), labels=labels("b"))
    jobs = [{"name": name, "template": {"spec": job | {"template": template()}}} for name in "ab"]
    source.store("JobSet", "set", {"replicatedJobs": jobs})
    assert (source.released(), source.asked_for) == (["b0"], ["JobSet"])


def test_each_group_of_a_leaderworkerset_is_a_gang():
    source = Gangs(cpu=3)
    for group in "01":
        labels = {"name": "llm", "group-index": group, "worker-index": "0"}
        source.add(group, AUTO, labels={f"leaderworkerset.sigs.k8s.io/{key}": text for key, text in labels.items()})
    source.store("LeaderWorkerSet", "llm", {"leaderWorkerTemplate": {"size": 2, "workerTemplate": template()}})
    assert (source.released(), source.application("1")) == (["0"], "ns/LeaderWorkerSet/llm/1")


def test_one_application_annotation_does_not_merge_two_objects_minimums():
    source = Gangs(cpu=4)
    for job in "ab":
        add(source, f"master-{job}", AUTO | {"application": "same"}, job)
        source.store("PyTorchJob", job, torch())
    assert source.released() == ["master-a"]


@pytest.mark.parametrize(
    "notes", [{"gang": "none"}, AUTO | {"gang-size": "1"}, {"gang-reserve": "cpu=1"}, {"gang": " None "}]
)
def test_none_and_a_declared_minimum_come_first(notes):
    source = Gangs(gangs="Auto")
    add(source, "master", notes)
    assert (source.released(), "PyTorchJob" in source.asked_for) == (["master"], False)


def test_a_malformed_value_or_no_known_kind_is_said_only_of_a_pod_that_asks():
    source = Gangs(gangs="Auto")
    source.add("typo", {"gang": "yes"})
    source.add("unknown", AUTO, owner=("Herd", "h"))
    source.add("ordinary", owner=("Herd", "other"))
    assert source.released() == ["ordinary"]
    assert "'yes' is not auto or none" in source.why_incomplete("typo")
    assert "no kind of object" in source.why_incomplete("unknown")


def test_an_ordinary_pod_is_never_looked_up_in_the_table(monkeypatch):
    source = Gangs()
    source.queue("other", gangs="Declared")
    monkeypatch.setattr(source.gangs.kinds, "locate", None)
    add(source, "master", {"queue": "other"})
    source.add("plain", labels={"app": "web"}, owner=("Job", "sweep"))
    assert (source.released(), source.asked_for) == (["master", "plain"], [])


def test_the_setting_is_inherited_and_a_change_asks_again_for_the_pods_that_it_affects():
    source = Gangs(gangs="Declared")
    source.queue("ml.a")
    add(source, "opted-out", {})
    source.queue("root", gangs="Auto")
    assert source.wanted.rescan == set()
    add(source, "master", {"queue": "ml.a"})
    assert source.asked_for == ["PyTorchJob", SUCCEEDED]
    source.queue("ml", gangs="Declared")
    assert source.wanted.rescan == {"ns"}
    add(source, "master", {"queue": "ml.a"})
    assert source.released() == ["master", "opted-out"]


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda source: None, "has not been listed yet"),
        (
            lambda source: source.feed("PyTorchJob").report("it is forbidden."),
            "it is forbidden. Check that pytorchjobs",
        ),
        (lambda source: source.store("PyTorchJob", "train", torch(), namespace="other", uid="o"), "does not exist"),
        (lambda source: source.store("PyTorchJob", "train", torch(), uid="new"), "an earlier one of that name"),
        (lambda source: source.store("PyTorchJob", "train", torch("many")), "Worker.replicas: 'many' is not"),
        (lambda source: source.store("PyTorchJob", "train", torch() | {"x": "x" * LARGEST_SPEC}), "larger than 256"),
        (lambda source: source.store("PyTorchJob", "train", torch() | {"x": [[]] * 25_000}), "maps and lists"),
    ],
)
def test_an_object_that_gives_no_minimum_stops_only_its_own_pods_and_only_for_so_long(spoil, said):
    source = Gangs()
    add(source, "master")
    add(source, "w0", gated=False)
    source.add("other")
    spoil(source)
    assert source.released() == ["other"]
    assert said in source.why_incomplete("master")
    assert source.engine.view.pod("w0").gang is None
    source.store("PyTorchJob", "train", torch())
    assert source.released() == ["master"]


def test_a_deleted_object_takes_its_reservation_with_it():
    source = Gangs(cpu=3)
    add(source, "master", gated=False)
    source.store("PyTorchJob", "train", torch())
    source.add("other")
    assert source.released() == []
    source.feed("PyTorchJob").consumer.deleted("uid-train", None)
    assert source.released() == ["other"]


def test_a_large_objects_pods_are_observed_again_in_parts_and_only_if_its_minimum_changes(monkeypatch):
    source = Gangs()
    for number in range(50):
        add(source, f"w{number}")
    source.store("PyTorchJob", "train", torch())
    source.flush()
    monkeypatch.setattr(source_module, "_SLICE", -1)
    source.store("PyTorchJob", "train", torch(), {"conditions": ["news"]})
    assert not source.catch_up()
    source.store("PyTorchJob", "train", torch(workers=50))
    assert len(list(iter(source.catch_up, False))) == 50


def test_nothing_is_kept_of_pods_and_objects_that_have_gone():
    source = Gangs()
    source.succeed(add(source, "w0", gated=False))
    add(source, "master")
    source.store("PyTorchJob", "train", torch())
    source.deleted("master", None)
    source.feed(SUCCEEDED).consumer.deleted("w0", None)
    source.flush()
    source.feed("PyTorchJob").consumer.deleted("uid-train", None)
    objects = source.gangs.objects
    assert not any([source.uids(), objects.outdated, *map(objects.dependents.of, objects.stores)])


def test_an_object_from_a_file_needs_no_cluster():
    source = Gangs(cpu=3)
    body = wire.CustomObject(metadata=wire.Metadata(name="train", namespace="ns", uid="uid-train"), spec=torch())
    source.gangs.objects.put(source.gangs.kinds.get("kubeflow.org", "PyTorchJob"), body)
    add(source, "master")
    assert (source.released(), "PyTorchJob" in source.asked_for) == (["master"], False)


def test_a_users_rows_reach_the_cli_through_the_lease():
    rows = rows_of(ROW)
    assert (rows_of(json.dumps(rows)), rows_of(""), rows_of("[]")) == (rows, (), ())
    source = Settings.from_annotations(Settings(gang_kinds=rows).annotations()).source(lambda: NOW)
    assert source.gangs.kinds.get("example.com", "Herd").plural == "herds"
    spoilt = {key: text.replace("count", "cont") for key, text in Settings(gang_kinds=rows).annotations().items()}
    with pytest.raises(Undecodable):
        Settings.from_annotations(spoilt)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (ROW.replace("count", "cont"), "row 1 (Herd)"),
        (ROW[:-1], "line "),
        (ROW[1:-1], "a list"),
        ("[]\n---\n[]", "one"),
    ],
)
def test_a_bad_row_ends_the_command_with_one_line(text, said):
    with pytest.raises(SystemExit, match=r"\Aerror: --gang-kinds: .*\Z") as ended:
        rows_of(text)
    assert said in str(ended.value)


def test_a_pytorchjob_with_only_a_queue_waits_whole():
    source = Gangs(cpu=4)
    source.add("holder", gated=False, cpu="2")
    for name in ("master", "w0", "w1"):
        add(source, name, {})
    source.store("PyTorchJob", "train", torch(workers=2))
    assert source.released() == []
    source.deleted("holder", None)
    assert source.released() == ["master", "w0", "w1"]


@pytest.mark.parametrize("was_read", [False, True])
def test_a_member_by_default_waits_ten_seconds_for_its_object_however_old_the_pod_is(was_read):
    source = Gangs(cpu=1)
    source.now += 3600
    add(source, "master", {})
    if was_read:
        source.store("PyTorchJob", "train", torch(workers=2))
        assert source.released() == []
        source.now += 3600
        source.feed("PyTorchJob").consumer.deleted("uid-train", None)
        source.flush()
    source.now += 9
    assert "cannot be read" in source.why_incomplete("master")
    source.now += 1
    assert source.released() == ["master"]
    assert source.notice(source.engine.view.pod("master"))[0] == "GangUnreadable"


@pytest.mark.parametrize(("least", "released"), [(0, 2), (1, 2), (None, 4)])
def test_a_head_whose_gang_reserves_for_no_worker_is_a_lone_driver(least, released):
    """With no minimum, the cluster has no workers at all."""
    source = Gangs(cpu=4)
    groups = [{"groupName": "w", "replicas": least, "minReplicas": least, "template": template(cpu="0.5")}]
    spec = {"headGroupSpec": {"template": template()}, "workerGroupSpecs": [] if least is None else groups}
    for name in "abcd":
        source.add(name, labels={"ray.io/cluster": name, "ray.io/group": "headgroup", "ray.io/node-type": "head"})
        source.store("RayCluster", name, spec)
    assert len(source.released()) == released
    assert [source.engine.view.pod(name).driver for name in "abcd"] == [least == 0] * 4
