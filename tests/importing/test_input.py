"""What holds for every system: names, unknown fields, the forms of a file, and bad input."""

import copy
import json

import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper.cli.main import app
from gatekeeper.importing import conversion
from tests.importing.commands import cluster_queue, cohort, group, imported, kueue, obj, resource_quota, run, volcano

SAMPLES = [
    cluster_queue(
        "a",
        group(f={"cpu": {"nominalQuota": 1, "borrowingLimit": 1}}),
        cohortName="c",
        namespaceSelector={
            "matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["n"]}]
        },
        preemption={"borrowWithinCohort": {"policy": "Never"}},
        flavorFungibility={"whenCanBorrow": "Borrow"},
        fairSharing={"weight": 2},
        admissionScope={"admissionMode": "NoAdmissionFairSharing"},
    ),
    cohort("c", group(f={"cpu": 1})),
    kueue("ResourceFlavor", "f", {"tolerations": [{"key": "k", "operator": "Exists"}]}),
    kueue("LocalQueue", "l", {"clusterQueue": "a", "fairSharing": {"weight": 1}}, namespace="n"),
    volcano("v", capability={"cpu": 1}, guarantee={"resource": {"cpu": 1}}, weight=2, reclaimable=True),
    resource_quota("m", {"cpu": 1}),
]


def places(value, path=()):
    """The path of every value."""
    yield path, value
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(each, (*path, key))


def with_value(path, value):
    changed = inner = json.loads(json.dumps(SAMPLES))
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = copy.deepcopy(value)
    return changed


def test_a_field_that_we_have_never_heard_of_is_listed_wherever_it_is():
    maps = [path for path, value in places(SAMPLES) if isinstance(value, dict)]
    assert len(maps) > 30
    assert "unknown" not in imported(*SAMPLES).notes
    assert [path for path in maps if "novel: " not in run(*with_value((*path, "novel"), 1)).stderr] == []


def test_no_value_of_a_wrong_type_ends_in_a_traceback():
    for path, _ in list(places(SAMPLES))[1:]:
        for wrong in (None, [[]], {"a": {}}, -1, "\x1b"):
            result = run(json.dumps({"kind": "List", "items": with_value(path, wrong)}))
            assert not isinstance(result.exception, Exception), (path, wrong)
            assert "\x1b" not in result.output


def test_labels_and_annotations_are_listed_but_for_kubectls_own():
    queue = volcano("a")
    queue["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "{}", "volcano.sh/x": "y"}
    assert "Queue a: metadata.annotations: volcano.sh/x\n" in imported(queue).notes


def test_a_list_json_several_files_and_another_order_give_the_same(tmp_path):
    expected = imported(*SAMPLES)
    assert imported({"apiVersion": "v1", "kind": "List", "items": SAMPLES}) == expected
    assert imported(*reversed(SAMPLES)) == expected
    (first := tmp_path / "first.json").write_text(json.dumps(SAMPLES[0], indent=2), "utf-16", newline="\r\n")
    result = CliRunner().invoke(app, ["import", str(first), "-"], input=yaml.safe_dump_all(SAMPLES[1:]))
    assert (result.stdout, result.stderr) == (expected.text, expected.notes)


def test_dots_make_no_levels_and_no_two_queues_share_a_name():
    result = imported(
        *(cluster_queue(name, cpu=n) for n, name in enumerate(("a.b", "a-b", "a-b-2", "root", "same"), 1)),
        cluster_queue("inner", cohortName="same", cpu=6),
    )
    assert {name: spec.get("max", {}).get("cpu") for name, spec in result.queues.items()} == {
        "a-b": "2",
        "a-b-2": "3",
        "a-b-3": "1",
        "root-2": "4",
        "same": "5",
        "same-2": "6",
        "same-2.inner": None,
    }
    assert "ClusterQueue a.b: its name: it becomes a-b-3" in result.notes


@pytest.mark.parametrize("name", ["y", "n", "no", "1e3", "09", "0o7", "2024"])
def test_a_name_that_kubectl_would_not_take_for_text_is_quoted(name):
    assert f"name: '{name}'\n" in imported(json.dumps(resource_quota(name, {"cpu": 1}))).text


def chain(length):
    return [cohort(f"c{n}", parentName=f"c{n + 1}") for n in range(length)]


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([cohort("a", parentName="b"), cohort("b", parentName="a")], "Cohort a: its parents make a cycle: a -> b -> a"),
        ([volcano("a", parent="b"), volcano("b", parent="b")], "Queue b: its parents make a cycle: b -> b"),
        (chain(2000), "more than 16 levels deep"),
        ([cluster_queue("a" * 200, cohortName="b" * 200)], "is not a queue name"),
        ([cluster_queue("a"), cluster_queue("a", version="v1beta1")], "already defined at (stdin):1"),
        ([cluster_queue("a", cpu="10GB")], "flavors[0].resources[0].nominalQuota: '10GB' is not a quantity"),
        ([cluster_queue("a", cpu={"nominalquota": 1})], "nominalQuota: it is missing"),
        ([cluster_queue("a", group(f={"cpu": 1}, g={"memory": 1}))], "must name each of coveredResources"),
        ([cluster_queue("a", group(f={"cpu": 1}), group(f={"cpu": 2}))], "already has a quota"),
        ([cluster_queue("a", group(f={f"a.io/r{n}": 1 for n in range(65)}))], "more than 64 resources"),
        ([volcano("a", weight=-1)], "weight"),
        ([resource_quota("a; rm", {"cpu": 1})], "is not a namespace's name"),
        ([obj("scheduling.run.ai/v2", "Queue", "a")], "1 of the kind Queue (scheduling.run.ai/v2)"),
        ([{"metadata": {"name": "a"}}], "kind is missing"),
        ([""], "it gives no queue"),
    ],
)
def test_bad_input_prints_its_cause_and_no_object(objects, cause):
    result = run(*objects)
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr


def test_too_many_objects_are_refused(monkeypatch):
    monkeypatch.setattr(conversion, "MOST_OBJECTS", 3)
    assert "more than 3 objects" in run(*chain(4)).stderr
