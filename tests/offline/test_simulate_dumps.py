"""`gatekeeper simulate` on what was saved from a cluster, and on the ways that a file can hold it."""

import json
import tracemalloc

import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper.cli.main import app
from tests.offline.test_simulate import QUEUE, reasons, simulate, workload  # noqa: F401

# ruff: noqa: F811

GATE = [{"name": "quota-gatekeeper.io/quota"}]
HASH = {"pod-template-hash": "5d8f"}


def saved(kind, name, owner=None, status=None, annotations=None, **spec):
    """As kubectl prints it. Each pod asks for 4 of the queue's 10 CPUs."""
    obj = yaml.safe_load(workload(kind, name, annotations, **spec))
    obj["metadata"] |= {"uid": f"uid-{name}", "namespace": "default", "creationTimestamp": "2031-01-01T00:00:00Z"}
    if owner:
        kind, name = owner.split("/")
        obj["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}]
    return obj | {"status": status or {}}


def pod(name, owner=None, phase="Running", annotations=None, spec=None, **metadata):
    spec = ({"schedulingGates": GATE} if phase == "Pending" else {"nodeName": "node"}) if spec is None else spec
    obj = saved("Pod", name, owner, {"phase": phase}, annotations, pod=spec)
    obj["metadata"] |= metadata
    return obj


def cron_job(**spec):
    job = saved("Job", "cron", parallelism=2)
    return job | {"kind": "CronJob", "spec": {"schedule": "@daily", "jobTemplate": {"spec": job["spec"]}, **spec}}


def dump(*items):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


def verdicts(result):
    assert (result.exit_code, result.stderr) == (0, "")
    return {each["name"]: each["reason"] for each in json.loads(result.stdout)["pods"]}


def ended(how):
    return {"conditions": [{"type": how, "status": "True"}]}


DEPLOYMENT = saved("Deployment", "web", replicas=2)
REPLICA_SET = saved("ReplicaSet", "web-5d8f", "Deployment/web", replicas=2)
OLD_REPLICA_SET = saved("ReplicaSet", "web-77c4", "Deployment/web", replicas=0)
WEB = [pod(f"web-5d8f-{each}", "ReplicaSet/web-5d8f", labels=HASH) for each in "ab"]
RUN, RUN_POD = saved("Job", "cron-2997", "CronJob/cron"), pod("cron-2997-a", "Job/cron-2997")
DUMPS = {
    "a CronJob": ([cron_job()], "cron-0 cron-1"),
    "a suspended CronJob": ([cron_job(suspend=True), pod("p")], "p"),
    "a CronJob, its Job and its pod": ([RUN_POD, cron_job(), RUN], "cron-2997-a"),
    "a CronJob and its Job": ([cron_job(), RUN], "cron-2997-0"),
    "a CronJob and its pod": ([cron_job(), RUN_POD], "cron-2997-a"),
    "a CronJob between runs": ([cron_job(), RUN | {"status": ended("Complete")}, pod("p")], "p"),
    "a ReplicationController": ([saved("ReplicationController", "rc", replicas=2)], "rc-0 rc-1"),
    "a Deployment and all below": ([*WEB, DEPLOYMENT, REPLICA_SET, OLD_REPLICA_SET], "web-5d8f-a web-5d8f-b"),
    "a Deployment and its ReplicaSets": ([DEPLOYMENT, REPLICA_SET, OLD_REPLICA_SET], "web-5d8f-0 web-5d8f-1"),
    "a Deployment and its pods": ([DEPLOYMENT, *WEB], "web-5d8f-a web-5d8f-b"),
    "a ReplicaSet short of a pod": ([DEPLOYMENT, REPLICA_SET, WEB[0]], "web-5d8f-0 web-5d8f-a"),
    "a namesake in another namespace": (
        [saved("ReplicaSet", "rs"), pod("p", "ReplicaSet/rs", namespace="other")],
        "rs-0 p",
    ),
    "a StatefulSet that grows": ([saved("StatefulSet", "db", replicas=2), pod("db-0", "StatefulSet/db")], "db-1 db-0"),
    "a StatefulSet whose pod waits": (
        [saved("StatefulSet", "db", replicas=5), pod("db-0", "StatefulSet/db", "Pending", {"queue": "nope"})],
        "db-0",
    ),
    "finished Jobs": (
        [*(saved("Job", how.lower(), status=ended(how)) for how in ("Complete", "Failed")), pod("p")],
        "p",
    ),
    "a Job's last wave": ([saved("Job", "j", status={"succeeded": 4}, parallelism=3, completions=5)], "j-0"),
    "a Job that has yet to count a success": ([saved("Job", "j"), pod("a", "Job/j", "Succeeded"), pod("p")], "p"),
    "a Job that replaced a pod": ([saved("Job", "j"), pod("a", "Job/j", "Failed"), pod("b", "Job/j")], "b"),
    "a pod that is going": ([pod("a", deletionTimestamp="2031-01-01T00:00:30Z"), pod("p")], "p"),
    "another kind of owner": ([saved("JobSet", "s"), saved("Job", "j", "JobSet/s"), pod("a", "Job/j")], "a"),
}


@pytest.mark.parametrize("case", DUMPS)
def test_each_live_pod_counts_once(simulate, case):
    items, expected = DUMPS[case]
    assert list(verdicts(simulate(QUEUE, dump(*items)))) == expected.split()


def test_an_owner_is_matched_with_its_pods_in_another_file(simulate):
    assert reasons(simulate(QUEUE, workload("Deployment", "web", replicas=3), dump(*WEB))) == [
        "QuotaExceeded",
        None,
        None,
    ]


def test_pods_that_were_released_hold_their_quota_before_any_other_is_decided(simulate):
    released = [pod(name, None, "Pending", {"admitted-at": "2031-01-01T00:00:00Z"}, {}) for name in "bc"]
    shown = verdicts(simulate(QUEUE, workload(), dump(pod("a", phase="Pending"), *released, pod("d"))))
    assert shown == {"w-0": "QuotaExceeded", "a": "QuotaExceeded", "b": None, "c": None, "d": None}


def test_saved_pods_wait_in_order_of_age_and_not_of_name(simulate):
    waiting = [pod(f"p{n}", phase="Pending", creationTimestamp=f"2031-01-0{9 - n}T00:00:00Z") for n in range(3)]
    assert reasons(simulate(QUEUE, dump(*waiting))) == ["QuotaExceeded", None, None]


def test_a_saved_gang_knows_how_much_its_job_has_left(simulate):
    gang = {"gang-size": "2"}
    job = saved("Job", "j", None, {"succeeded": 2}, gang, parallelism=2, completions=3)
    assert verdicts(simulate(QUEUE, dump(pod("a", "Job/j", "Pending", gang), job))) == {"a": None}


def test_a_daemon_sets_pod_is_never_gated(simulate):
    unbound = pod("a", "DaemonSet/d", "Pending", spec={})
    assert reasons(simulate(QUEUE.replace("10", "1"), dump(unbound, saved("DaemonSet", "d")))) == [None]


def test_a_job_of_another_group_is_skipped(simulate):
    job = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": {"name": "v"}}
    result = simulate(QUEUE, dump(job | {"spec": {"tasks": [saved("Job", "j")["spec"]]}}))
    assert (reasons(result), "Job v: skipped" in result.stderr) == ([], True)


ROCKET = [pod(name, annotations={"application": "a"}, labels={}) for name in "ab"]
ROCKET[0]["metadata"]["annotations"]["note"] = "\U0001f680 \x7f"
KINDLESS = [{key: value for key, value in each.items() if key != "kind"} for each in ROCKET]


@pytest.mark.parametrize(
    "text",
    [
        dump(*ROCKET),
        json.dumps({"kind": "List", "items": ROCKET}, ensure_ascii=False).encode("utf-16"),
        "\n".join(map(json.dumps, ROCKET)),
        json.dumps({"kind": "PodList", "apiVersion": "v1", "items": KINDLESS}),
        yaml.safe_dump({"kind": "PodList", "items": KINDLESS}) + "---\n{kind: JobList, items: }",
    ],
    ids=["escaped", "PowerShell", "jq", "a raw PodList", "typed lists in YAML"],
)
def test_pods_are_read_however_they_were_listed(simulate, text):
    assert verdicts(simulate(QUEUE, text)) == {"a": None, "b": None}


@pytest.mark.parametrize("word", ["2031-01-01", "2031-13-45", "12:30", "0x" + "f" * 5000, "0x_"], ids=range(5))
def test_what_kubectl_takes_for_text_is_text(simulate, word):
    text = workload("Pod").replace("annotations:", f"annotations:\n    1: {word}")
    assert verdicts(simulate(QUEUE, text)) == {"w": None}


@pytest.mark.parametrize(
    "text",
    ["{kind: Service, metadata: {name: s}}", dump(pod("a", phase="Succeeded")), dump(), "# nothing"],
    ids=range(4),
)
def test_a_file_that_gives_no_queue_and_no_pod_says_so(simulate, text):
    result = simulate(QUEUE, text, "{kind: Namespace, metadata: {name: ns}}")
    assert (reasons(result), result.stderr.count("\n")) == ([], 1)
    assert "1.yaml: it gives no queue and no pod" in result.stderr
    assert "no queue and no pod" in simulate(text).stderr


CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))
INVALID = {
    "0.yaml:3: it has more than 64 MiB of text": f"kind: X\na: &a {'x' * 2**20}\nb: [{'*a, ' * 100}]",
    "0.yaml:64: it is nested more than 64 levels": CHAIN + "kind: Pod\nmetadata: {name: p}\nspec: *a1999",
    "0.yaml:1: QuotaQueue: metadata.name: Expected `str`, got `int`; put": QUEUE.replace("dev", "0x1f"),
    "longer than 253": QUEUE.replace("dev", "0x" + "f" * 5000),
    "0.yaml:4: Pod b: spec.containers": "kind: List\nitems:\n- {kind: X}\n- {kind: Pod, metadata: {name: b}}",
    "0.yaml:2: this is not valid JSON": '{"kind": "Pod",\n"a": "\\ud83d\\ude80" "b"}',
    "0.yaml:1: the key 'kind' comes twice": '{"kind": "Pod", "kind": "Job"}',
    "half of a surrogate pair": '{"kind": "\\ud83d"}',
    "0.yaml:1: it is nested more than 64 levels": '{"a":' * 5000 + "1" + "}" * 5000,
    "a template that was not rendered": "kind: Pod\nmetadata:\n  name: {{ .Release.Name }}",
    "the line before has a non-breaking space": QUEUE.replace("apiVersion: ", "apiVersion:\xa0"),
    "metadata.creationTimestamp": dump(pod("p", creationTimestamp="0001-01-01T00:00:00")),
}


@pytest.mark.parametrize("cause", INVALID)
def test_one_line_names_the_cause(simulate, cause):
    result = simulate(INVALID[cause])
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr


@pytest.mark.parametrize("write", [yaml.safe_dump, lambda value: json.dumps(value, indent=4)], ids=["YAML", "JSON"])
def test_a_dump_takes_memory_in_a_small_proportion_to_its_size(simulate, write):
    env = [{"name": f"SETTING_{n}", "value": "some value"} for n in range(40)]
    items = [pod(f"p{n}", spec={"nodeName": "node", "ephemeralContainers": [{"env": env}]}) for n in range(60)]
    text = write({"kind": "List", "items": items})
    simulate(QUEUE, workload())
    tracemalloc.start()
    try:
        # Reading a file sets aside room for the largest, which this would count though it is never touched.
        assert len(reasons(CliRunner().invoke(app, ["simulate", "-o", "json", "-"], input=text))) == 60
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 * len(text)
