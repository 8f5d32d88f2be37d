import base64
import gzip
import json

import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper.cli.main import app
from tests.sources.yunikorn.cluster import manifest, partition

TEXT = partition("[{name: no, resources: {max: {vcore: 10, memory: 100Gi}}}]")


def run(*arguments, stdin):
    return CliRunner().invoke(app, [*arguments, "-"], input=stdin)


def simulate(*documents):
    result = run("simulate", "-o", "json", stdin="\n---\n".join(documents))
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def config_map(name, **content):
    return yaml.safe_dump({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, **content})


@pytest.mark.parametrize(
    "document",
    [
        TEXT,
        config_map("yunikorn-configs", data={"queues.yaml": TEXT}),
        config_map("any", binaryData={"queues.yaml.gz": base64.b64encode(gzip.compress(TEXT.encode())).decode()}),
        yaml.safe_dump({"queues.yaml": TEXT}),
        yaml.safe_dump({"yunikornDefaults": {"queues.yaml": TEXT, "service.disableGangScheduling": False}}),
    ],
    ids=["bare", "config-map", "gzip", "data", "chart-values"],
)
def test_simulate_reads_the_configuration_in_any_wrapper(document):
    unrelated = config_map("settings", data={"key": "value"})
    answer = simulate(*(manifest(f"p{n}", 5, "root.no") for n in range(3)), unrelated, document)
    assert answer["queues"][1] == {"name": "root.no", "max": {"cpu": "10", "memory": "100Gi"}, "guaranteed": {}}
    assert [pod["reason"] for pod in answer["pods"]] == [None, None, "QuotaExceeded"]


OTHER = partition("[{name: other}]")
VALUES = {"yunikornDefaults": {"queues.yaml": TEXT}}
CHART_VALUES = {
    "configuration": {"configuration": TEXT},
    "configuration beside defaults": {"configuration": TEXT, "yunikornDefaults": {"log.level": 0}},
    "defaults before configuration": {"parent": VALUES | {"configuration": OTHER}},
    "subchart": {"global": {}, "kafka": {"configuration": "partitions: 3"}, "scheduler": VALUES},
    "Flux": {"kind": "HelmRelease", "spec": {"values": VALUES}},
    "Flux, subchart": {"kind": "HelmRelease", "spec": {"values": {"yunikorn": {"configuration": TEXT}}}},
    "Flux, valuesFrom": {"kind": "ConfigMap", "data": {"values.yaml": yaml.safe_dump(VALUES)}},
    "Argo CD": {"kind": "Application", "spec": {"sources": [{"helm": {"values": yaml.safe_dump(VALUES)}}]}},
}


@pytest.mark.parametrize("where", CHART_VALUES)
def test_the_charts_values_are_found_wherever_they_are_kept(where):
    text = yaml.safe_dump(CHART_VALUES[where])
    assert simulate(text) == simulate(TEXT)
    assert run("import", stdin=text).stdout == run("import", stdin=TEXT).stdout


def test_a_bare_configuration_is_cut_whole_from_among_other_documents():
    before = "# \N{ROCKET}\r\n" * 50 + config_map("settings")
    assert simulate(before, TEXT, config_map("more")) == simulate(TEXT)


def test_simulate_takes_percentages_and_warns_that_yunikorn_does_not():
    child = "{name: b, resources: {max: {vcore: 25%, nvidia.com/gpu: 50%}, guaranteed: {vcore: 50%}}}"
    text = partition(f"[{{name: a, resources: {{max: {{vcore: 10, nvidia.com/gpu: 5}}}}, queues: [{child}]}}]")
    resolved = simulate(text)["queues"][2]
    assert (resolved["max"], resolved["guaranteed"]) == ({"cpu": "2500m", "nvidia.com/gpu": "2"}, {"cpu": "1250m"})
    assert (
        "queue root.a.b: resources.max.vcore: YuniKorn itself refuses percentages" in run("simulate", stdin=text).stderr
    )


QUOTA_QUEUE = "{apiVersion: quota-gatekeeper.io/v1alpha1, kind: QuotaQueue, metadata: {name: a}}"


@pytest.mark.parametrize(
    ("command", "text", "cause"),
    [
        ("simulate", partition("[{name: a, resources: {max: {vcore: 5%}}}]"), "queue root.a: resources.max.vcore"),
        ("simulate", config_map("any", kind="configmap", data={"queues.yaml": TEXT}), "write ConfigMap"),
        ("simulate", f"{TEXT}\n---\n{TEXT}", "already given at (stdin):1"),
        ("simulate", f"{TEXT}\n---\n{QUOTA_QUEUE}", "not from both"),
        ("simulate", partition('[{name: "\\e[2J"}]'), r"'\x1b[2J' is not"),
        ("simulate", yaml.safe_dump({"configuration": yaml.safe_load(TEXT)}), "write 'configuration: |'"),
        ("simulate", yaml.safe_dump({"a": VALUES, "b": {"configuration": OTHER}}), "already given"),
        ("import", QUOTA_QUEUE, "it gives no queue"),
        ("import", partition("[{name: a_b}, {name: a-b}]"), "would both be the QuotaQueue a-b"),
        ("import", partition("[{name: _}]"), "queue root._:"),
    ],
)
def test_invalid_input_ends_with_its_cause(command, text, cause):
    result = run(command, stdin=text)
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr


def test_imported_queues_give_the_same_tree_and_the_rest_is_listed():
    child = "{name: b, maxapplications: 2, resources: {guaranteed: {vcore: 500m}}, properties: {priority.offset: 1}}"
    parent = f"{{name: a, submitacl: jo, resources: {{max: {{vcore: 2, memory: 100, pods: 0}}}}, queues: [{child}]}}"
    text = partition(f"[{parent}]", limits="[{users: [jo], maxapplications: 1}]")
    result = run("import", "--mode", "Enforce", stdin=text)
    assert simulate(result.stdout) == simulate(text)
    assert "maxApplications: 2" in result.stdout
    assert {queue["spec"]["mode"] for queue in yaml.safe_load_all(result.stdout)} == {"Enforce"}
    assert run("import", stdin=text).stdout == result.stdout.replace("mode: Enforce", "mode: Observe")
    for loss in (
        "placement rules",
        "root: limits",
        "root.a: submitacl",
        "root.a.b: properties: priority",
    ):
        assert loss in result.stderr
