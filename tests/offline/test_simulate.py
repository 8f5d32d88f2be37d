"""`gatekeeper simulate` on QuotaQueues."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper.cli.main import app

QUEUE = """\
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata:
  name: dev
spec:
  max:
    cpu: 10
"""


def workload(kind="Job", name="w", annotations=None, resources=None, pod=None, **spec):
    template = {
        "metadata": {
            "annotations": {f"quota-gatekeeper.io/{k}": v for k, v in {"queue": "dev", **(annotations or {})}.items()}
        },
        "spec": {"containers": [{"name": "c", "resources": resources or {"requests": {"cpu": 4}}}], **(pod or {})},
    }
    if kind == "Pod":
        return yaml.safe_dump(
            {"kind": kind, "metadata": template["metadata"] | {"name": name}, "spec": template["spec"]}
        )
    return yaml.safe_dump({"kind": kind, "metadata": {"name": name}, "spec": spec | {"template": template}})


@pytest.fixture
def simulate(tmp_path):
    def run(*contents):
        files = [tmp_path / f"{index}.yaml" for index in range(len(contents))]
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return CliRunner().invoke(app, ["simulate", "-o", "json", *map(str, files)])

    return run


def reasons(result):
    assert result.exit_code == 0, result.stderr
    return [pod["reason"] for pod in json.loads(result.stdout)["pods"]]


def test_the_json_has_the_resolved_tree_and_each_pods_verdict(simulate):
    shown = json.loads(simulate(workload(parallelism=3), QUEUE + "  guaranteed: {cpu: 25%}").stdout)
    assert shown["queues"][-1] == {"name": "root.dev", "max": {"cpu": "10"}, "guaranteed": {"cpu": "2500m"}}
    assert [pod["admitted"] for pod in shown["pods"]] == [True, True, False]
    last = shown["pods"][2]
    assert "wanted 4, free 2, max 10" in last.pop("message")
    assert last == {
        "namespace": "default",
        "name": "w-2",
        "queue": "root.dev",
        "admitted": False,
        "reason": "QuotaExceeded",
        "flavors": [],
    }


@pytest.mark.parametrize(
    ("example", "queue", "limits", "expected"),
    [
        ("gpus", "gpus.notebooks", {"nvidia.com/gpu": 8}, [["l4"], [], []]),
        ("gpus", "gpus.training", {"nvidia.com/gpu": 8}, [["h100"], ["h100"], ["l4"]]),
        ("spot", "nightly", {"cpu": 60}, [["spot", "on-demand"], ["spot"], ["spot"]]),
    ],
)
def test_the_examples_of_flavors_give_each_pod_its_own(simulate, example, queue, limits, expected):
    queues = (Path(__file__).parents[2] / "manifests" / "examples" / f"flavors-{example}.yaml").read_text()
    job = workload(parallelism=3, annotations={"queue": queue}, resources={"limits": limits})
    pods = json.loads(simulate(queues, job).stdout)["pods"]
    assert [(pod["admitted"], pod["flavors"]) for pod in pods] == [(bool(each), each) for each in expected]


def test_a_queue_that_limits_only_its_flavors_shows_its_gpus_over_all_of_them():
    queues = (Path(__file__).parents[2] / "manifests" / "examples" / "flavors-gpus.yaml").read_text()
    job = workload(parallelism=3, annotations={"queue": "gpus.training"}, resources={"limits": {"nvidia.com/gpu": 8}})
    shown = CliRunner().invoke(app, ["simulate", "-"], input=f"{queues}---\n{job}").stdout
    assert ["gpus", "3", "0", "nvidia.com/gpu", "24", "-", "-"] in [line.split() for line in shown.splitlines()]


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (workload(parallelism=5, completions=2), [None, None]),
        (workload(suspend=True), []),
        (workload(parallelism=3, annotations={"gang-size": "3"}), ["ExceedsMax"] * 3),
        (workload(parallelism=2, completions=2, annotations={"gang-size": "4"}), [None, None]),
        (workload("Deployment", replicas=2, resources={"limits": {"cpu": 5.5}}), [None, "QuotaExceeded"]),
        (workload("StatefulSet", replicas=9), [None, None, "QuotaExceeded"]),
        (workload("Pod", resources={"requests": {"cpu": 99}}, pod={"nodeName": "n"}), ["ExceedsMax"]),
        (workload("Pod", annotations={"queue": "nope"}), ["QueueNotFound"]),
    ],
    ids=range(8),
)
def test_workloads_make_the_pods_that_their_controllers_would(simulate, document, expected):
    assert reasons(simulate(QUEUE, document)) == expected


def test_each_user_has_a_limit_whether_a_template_or_a_job_names_them(simulate):
    job = yaml.safe_load(workload(name="c"))
    job["metadata"]["annotations"] = {"quota-gatekeeper.io/user": "ada"}
    files = workload(name="a", annotations={"user": "ada"}), workload(name="b"), yaml.safe_dump(job)
    assert reasons(simulate(QUEUE + "  userMax: {cpu: 50%}\n", *files)) == [None, None, "UserLimit"]


def test_the_tree_shows_a_limit_for_each_user_unlent_quota_and_a_weight(tmp_path):
    kept = "  guaranteed: {cpu: 4}\n  unlent: {cpu: 2}\n"
    (file := tmp_path / "queue.yaml").write_text(QUEUE + "  userMax: {cpu: 50%}\n  weight: 3\n" + kept)
    shown = CliRunner().invoke(app, ["simulate", str(file)]).stdout
    assert "dev: each user may hold cpu=5\ndev: never lends cpu=2; " in shown
    assert "dev: has weight 3" in shown


def test_a_queue_with_no_max_shows_the_devices_that_it_holds(tmp_path):
    (file := tmp_path / "all.yaml").write_text(
        QUEUE.partition("spec")[0] + "---\n" + workload(resources={"limits": {"nvidia.com/gpu": 2}})
    )
    lines = [line.split() for line in CliRunner().invoke(app, ["simulate", str(file)]).stdout.splitlines()]
    assert ["dev", "1", "0", "nvidia.com/gpu", "2", "-"] in lines


def test_a_namespaces_default_queue_applies(simulate):
    labels = "{quota-gatekeeper.io/default-queue: dev}"
    namespace = f"{{kind: Namespace, metadata: {{name: default, namespace: from-kustomize, labels: {labels}}}}}"
    pod = "{kind: Pod, metadata: {name: p}, spec: {containers: [{args: [=], resources: {requests: {cpu: 11}}}]}}"
    assert reasons(simulate(QUEUE, pod, namespace)) == ["ExceedsMax"]


@pytest.mark.parametrize(
    "saved",
    [
        QUEUE.replace("\n", "\r\n").encode("utf-8-sig"),
        QUEUE.encode("utf-16"),
        f"---\n# ours\n---\n{QUEUE}  guaranteed:\n---\n",
        json.dumps({"kind": "List", "items": [yaml.safe_load(QUEUE)]}, indent="\t"),
    ],
    ids=["Notepad", "PowerShell", "empty documents and keys", "a JSON List"],
)
def test_a_file_gives_the_same_however_it_was_saved(simulate, saved):
    assert simulate(saved).stdout == simulate(QUEUE).stdout


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
INVALID = {
    "0.yaml:1: QuotaQueue dev: spec.max.cpu: '10GB'": QUEUE.replace("10", "10GB"),
    "spec.max.cpu: it needs an amount": QUEUE.replace(" 10", ""),
    "spec.max.cpu is a percentage with no base": QUEUE.replace("10", "10%"),
    "unknown field 'spec.maxx'; did you mean max?": QUEUE.replace("max", "maxx"),
    "without 'root.'": QUEUE.replace("dev", "root.dev"),
    "already defined at": f"{QUEUE}---\n{QUEUE}",
    "0.yaml:8: this is not valid YAML: the key 'apiVersion' comes twice": QUEUE + QUEUE,
    r"'\tname: dev'": QUEUE.replace("  name", "\tname"),
    r"'kind:\xa0QuotaQueue'": QUEUE.replace("kind: ", "kind:\xa0"),
    "save it as UTF-8": f"# caf\xe9\n{QUEUE}".encode("latin-1"),
    "not valid YAML: 'maybe'": "kind: !!bool maybe",
    "holds no objects": "",
    "put the value in quotes": workload(annotations={"gang-size": 3}),
    "gang-size: '0' is not a positive": workload(annotations={"gang-size": "0"}),
    "spec.template.spec.containers[0].resources.requests.gpu": workload(resources={"requests": {"gpu": 1}}),
    "unknown field 'request'": workload(resources={"request": {"cpu": 1}}),
    "at most 150,000": workload(parallelism=10**9),
    "10,000,000 values": BOMB,
    "64 levels": "[" * 100 + "]" * 100,
    "longer than 253": QUEUE.replace("dev", "a." * 5000),
}


@pytest.mark.parametrize("cause", INVALID)
def test_invalid_input_exits_with_1_and_names_its_cause(simulate, cause):
    result = simulate(INVALID[cause])
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr


def test_only_the_cause_is_reported_and_not_the_descendants_that_it_spoils(simulate):
    child = QUEUE.replace("dev", "dev.child").replace("10", "50%")
    assert simulate(QUEUE.replace("10", "ten"), child).stderr.count("error:") == 1


def test_the_webhooks_warnings_are_shown_once_for_a_workload(simulate):
    result = simulate(QUEUE, workload(parallelism=2, annotations={"gangsize": "2"}))
    assert (result.exit_code, result.stderr.count("Did you mean quota-gatekeeper.io/gang-size?")) == (0, 1)


def test_a_workload_that_it_cannot_expand_is_said_to_be_skipped(simulate):
    assert "JobSet w: skipped" in simulate(QUEUE, workload("JobSet")).stderr


def test_help_imports_nothing_heavy():
    code = "import sys, gatekeeper.cli.main; print({'aiohttp', 'yaml', 'asyncio'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
