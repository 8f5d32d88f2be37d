"""Whatever a well-formed file holds, `simulate` and `import` answer, or name the file and the cause."""

import copy
import json

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from gatekeeper import bounded_yaml
from gatekeeper.cli.main import app
from tests.offline.test_simulate import QUEUE, workload
from tests.offline.test_simulate_dumps import DEPLOYMENT, REPLICA_SET, RUN, RUN_POD, WEB, cron_job, ended, pod, saved

GANG = {"gang-size": "2", "application": "a", "gang-reserve": "cpu=4"}
PODS = [
    *(DEPLOYMENT, REPLICA_SET, *WEB, cron_job(), RUN, RUN_POD),
    saved("Job", "j", None, ended("Suspended") | {"failedIndexes": "1-2"}, GANG, parallelism=2, completions=9),
    saved("StatefulSet", "db", replicas=2),
    pod("gated", "Job/j", "Pending", GANG),
    yaml.safe_load(workload("Pod", pod={"priority": 1, "priorityClassName": "high", "overhead": {"cpu": 1}})),
    {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 5, "globalDefault": True},
    {"kind": "Namespace", "metadata": {"name": "default", "labels": {"quota-gatekeeper.io/default-queue": "dev"}}},
    {"kind": "PodList", "items": [pod("listed")]},
]
NATIVE = [
    yaml.safe_load(QUEUE + "  guaranteed: {cpu: 50%}\n  capacityFrom: {nodePools: [pool]}\n  namespaces: ['*']"),
    {"kind": "NodePool", "metadata": {"name": "pool"}, "spec": {"limits": {"cpu": 20}}},
]
LEAF = {"name": "dev", "resources": {"max": {"vcore": 10}}, "limits": [{"users": ["jo"], "maxapplications": 1}]}
BARE = {
    "partitions": [
        {
            "placementrules": [{"name": "fixed", "value": "root.dev"}],
            "queues": [{"name": "root", "submitacl": "*", "queues": [LEAF]}],
        }
    ]
}
TEXT = yaml.safe_dump(BARE)
THEIRS = [
    BARE,
    {"kind": "ConfigMap", "metadata": {"name": "yunikorn-configs"}, "data": {"queues.yaml": TEXT}},
    {"kind": "HelmRelease", "spec": {"values": {"yunikornDefaults": {"a": 1}, "configuration": TEXT}}},
    {"kind": "HelmChart", "spec": {"valuesContent": yaml.safe_dump({"yunikornDefaults": {"queues.yaml": TEXT}})}},
]


def places(value):
    """Each container within a value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


FOUND = list(places(PODS + NATIVE + THEIRS))
WORDS = sorted({each for outer, key in FOUND for each in (key, outer[key]) if isinstance(each, str)})
ODD = ["", "root", "a..b", "A/b", "-1", "0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59", "\U0001f680", "x" * 300]
TEXTS = st.sampled_from(WORDS) | st.sampled_from(ODD) | st.text(max_size=5)
NUMBERS = st.integers(-2, 5) | st.sampled_from([2**31, 2**63, -(2**63), 10**30]) | st.floats()
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=5,
)


@st.composite
def files(draw):
    """Real objects with a few parts replaced, so that most are read far in."""
    queues = draw(st.sampled_from([NATIVE, *([each] for each in THEIRS)]))
    documents = copy.deepcopy(queues + draw(st.lists(st.sampled_from(PODS), max_size=3, unique_by=id)))
    for _ in range(draw(st.integers(1, 3))):
        outer, key = draw(st.sampled_from(list(places(documents))))
        if isinstance(outer, dict) and draw(st.integers(0, 4)) == 4:
            key = draw(TEXTS)
        outer[key] = draw(TEXTS | VALUES)
    if draw(st.booleans()):
        return "\n".join(map(json.dumps, documents))
    return yaml.dump_all(documents, Dumper=yaml.CSafeDumper)


@settings(max_examples=400)
@given(files())
def test_any_document_gets_an_answer_or_its_cause(text):
    for command in ("simulate", "import"):
        result = CliRunner().invoke(app, [command, "-"], input=text, catch_exceptions=False)
        errors = [
            line for line in result.stderr.splitlines() if not line.startswith(("warning: ", "not carried", "next: "))
        ]
        assert result.exit_code == bool(errors)
        assert all(line.startswith("error: (stdin):") for line in errors)


@given(st.recursive(TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=10))
def test_within_its_limits_the_builder_agrees_with_pyyaml(value):
    text = yaml.safe_dump({"a": (shared := {"x": value, "y": "1"}), "b": [shared]}) + "c: {y: '2', <<: *id001}"
    dialect = bounded_yaml.Dialect(lambda text, tag: text, True, 64, 10**6, 10**6)
    (parsed,) = bounded_yaml.documents(text, dialect)
    assert (parsed.value, text[parsed.span].strip()) == (yaml.safe_load(text), text)
