"""A bad object gives a problem, and a bad row an error. Each is one line that names the field."""

import copy
import random

import pytest

from gatekeeper.sources.gangs import Kinds, Outline, Problem
from tests.sources.gangs.objects import BY_NAME, FLINK, SPECS, body, pod, reduce, replicated, role, template


@pytest.mark.parametrize(
    ("kind", "changes", "text"),
    [
        ("Job", {"parallelism": "many"}, "spec.parallelism: 'many' is not a number"),
        ("Job", {"parallelism": True}, "spec.parallelism: true is not a number"),
        ("StatefulSet", {"replicas": -1}, "spec.replicas: -1 is not a whole number"),
        ("StatefulSet", {"replicas": 150_001}, "spec.replicas: the gang needs more than the 150,000 pods"),
        ("Job", {"template": None}, "spec.template.spec.containers: it is missing"),
        ("Job", {"template": template("2 cores")}, "spec.template.spec.containers[0].resources.requests.cpu: '2 c"),
        ("Job", {"template": {"spec": {"containers": [{}] * 129}}}, "spec.template.spec.containers: it has 129 entr"),
        ("JobSet", {"replicatedJobs": [replicated("a")] * 257}, "spec.replicatedJobs: it has 257 entries"),
        ("JobSet", {"replicatedJobs": [replicated("a")] * 2}, "spec.replicatedJobs[1].name: two roles are named a"),
        ("JobSet", {"replicatedJobs": [replicated("a", a="Ready")]}, "spec.replicatedJobs[0].dependsOn[0].name: 'a'"),
        ("TFJob", {"tfReplicaSpecs": {"a\nb": role(1)}}, "spec.tfReplicaSpecs['a\\nb']: 'a\\nb' is not a name"),
        ("RayCluster", {"headGroupSpec": []}, "spec.headGroupSpec: it is not a map"),
        ("SparkApplication", {"driver": {"memory": "lots"}}, "spec.driver.memory: 'lots' is not a size"),
        ("SparkApplication", {"driver": {"sidecars": [{"resources": 1}]}}, "spec.driver.sidecars[0].resources: 1 is"),
        ("SparkApplication", {"driver": {"memory": "9" * 18 + "p"}}, "spec.driver.memory: it is not a number"),
        ("Volcano", {"minResources": {"cpu": "-1"}}, "spec.minResources.cpu: '-1' is not a quantity"),
        (
            "FlinkDeployment",
            {"flinkConfiguration": {"taskmanager.numberOfTaskSlots": 0}},
            "spec.flinkConfiguration['taskmanager.numberOfTaskSlots']: 0 is not a number to divide by",
        ),
    ],
)
def test_a_problem_names_the_field(kind, changes, text):
    assert reduce(kind, **changes).text.startswith(text)


def test_reading_stops_at_a_limit_for_the_whole_object():
    groups = [
        {"groupName": f"g{i}", "replicas": 1, "template": {"spec": {"containers": [{}] * 128}}} for i in range(99)
    ]
    assert "the object has more than 8,192 containers" in reduce("RayCluster", workerGroupSpecs=groups).text


def test_too_many_groups_to_make_up_are_refused():
    found = BY_NAME["LeaderWorkerSet"].replicas(body(SPECS["LeaderWorkerSet"] | {"replicas": 2**31}))
    assert found == Problem("spec.replicas: it makes more than 10,000 sets of pods")


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"plural": "Flinks"}, "plural: Expected `str` matching"),
        ({"role": []}, "Object contains unknown field `role`"),
        ({"pods": {}}, "pods: Object missing required field `name`"),
        ({"pods": {"name": {"label": "a", "owner": True}}}, "pods.name: give one of label, annotation"),
        ({"pods": {"name": [{"label": "a b"}]}}, "pods.name[0]: 'a b' is not a label key"),
        ({"roles": [{"count": "spec.a +"}]}, "roles[0].count: 'spec.a +' is not an expression"),
        ({"roles": [{"count": "status.ready"}]}, "roles[0].count: a path begins with spec"),
        ({"roles": [{"count": "floor(spec.a)"}]}, "roles[0].count: there is no function 'floor'"),
        ({"roles": [{"count": "ceil(1, 2)"}]}, "roles[0].count: ceil takes 1 argument"),
        ({"roles": [{"count": "9 ** 9 ** 9"}]}, "roles[0].count: an expression has only"),
        ({"roles": [{"count": "1" + "+1" * 400}]}, "roles[0].count: an expression has at most 32 levels"),
        ({"roles": [{"count": "1" * 1001}]}, "roles[0].count: an expression has at most 1000 characters"),
        ({"roles": [{"count": "item.replicas"}]}, "roles[0]: item and key exist only"),
        ({"roles": [{"count": 1, "each": "spec.a"}]}, "roles[0]: a role with each needs nameFrom"),
        ({"roles": [{"count": 1, "containers": [{"limits": {"gpu": 1}}]}]}, "roles[0].containers[0]: no pod can"),
        ({"atMost": "item"}, "atMost: item and key exist only"),
    ],
)
def test_an_error_names_the_row_and_the_field(changes, text):
    with pytest.raises(ValueError, match=r"^row 2 \(Other\): ") as error:
        Kinds([FLINK, FLINK | {"kind": "Other"} | changes])
    assert str(error.value).removeprefix("row 2 (Other): ").startswith(text)


def test_a_users_row_replaces_ours_but_not_another_of_theirs():
    mine = FLINK | {"group": "ray.io", "kind": "RayCluster"}
    assert Kinds([mine]).locate(pod({"ray.io/cluster": "demo"})) is None
    with pytest.raises(ValueError, match=r"row 2 .* an earlier row"):
        Kinds([mine, mine])


SCALARS = [None, True, False, 0, -1, 3, 2**62, 10**400, 0.5, 1e-300, 1e308, float("nan"), float("inf")]
SCALARS += ["", "2", "-0.5", "1e99", "9" * 18 + "p", "9" * 5000, "a\nb\x1b\0", "\ud800", "Complete", "true", "item"]
KEYS = ["name", "cpu", "spec", "a\nb", "\ud800", "", "limits", "resources", "template", "Worker", "memoryOverhead"]


def arbitrary(rng, depth=0):
    if depth > 2 or rng.random() < 0.6:
        return rng.choice(SCALARS)
    items = [arbitrary(rng, depth + 1) for _ in range(rng.randrange(3))]
    return items if rng.random() < 0.5 else {rng.choice(KEYS): item for item in items}


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def damaged(rng, whole):
    """With arbitrary JSON in one or two places, since JSON that is all arbitrary gets no further than the top."""
    holder = [copy.deepcopy(whole)]
    for _ in range(rng.randint(1, 2)):
        parent, key = rng.choice(list(slots(holder)))
        parent[rng.choice(KEYS) if isinstance(parent, dict) and rng.random() < 0.2 else key] = arbitrary(rng)
    return holder[0]


def is_one_line(text):
    return text.isprintable() and len(text) <= 500


@pytest.mark.parametrize("name", SPECS)
def test_no_object_raises(name):
    rng, kind, seen = random.Random(name), BY_NAME[name], set()
    for _ in range(200):
        whole = body(damaged(rng, SPECS[name]))
        results = kind.reduce(whole), kind.replicas(whole)
        seen.add(type(results[0]))
        for problem in (each for each in results if isinstance(each, Problem)):
            assert is_one_line(problem.text)
            assert problem.text.startswith("spec")
    assert seen == {Outline, Problem}


def test_a_damaged_row_is_refused_in_one_line_or_works():
    rng, errors, results = random.Random(1), [], set()
    for _ in range(500):
        try:
            kind = next(iter(Kinds([damaged(rng, FLINK)])))
        except ValueError as error:
            errors.append(str(error))
        else:
            results.add(type(kind.reduce(body(SPECS["FlinkDeployment"]))))
    assert results == {Outline, Problem}
    assert errors
    assert [error for error in errors if not (is_one_line(error) and error.startswith("row 1"))] == []
