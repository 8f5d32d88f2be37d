"""The dashboards, the alerts and the manual agree with the metrics, and each alert fires when it should."""

import itertools
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from e2e.harness.prometheus import ALERTS, DASHBOARDS, RULES, queries
from gatekeeper.controller.metrics import PREFIX, Metrics, TermMetrics
from gatekeeper.controller.survey import Survey
from gatekeeper.core.model.records import Reason
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "reference" / "metrics.md").read_text()
RUNBOOK = (ROOT / "docs" / "runbook.md").read_text()


@pytest.fixture(scope="module")
async def exposition():
    source, metrics = QuotaQueues(time.time), Metrics((), time.time)
    metrics.term = TermMetrics(source, Survey(source.engine, None))
    return (await metrics.render()).decode()


@pytest.fixture(scope="module")
def exported(exposition):
    """Each metric's type, by name."""
    return dict(re.findall(rf"^# TYPE ({PREFIX}\w+) (\w+)$", exposition, re.MULTILINE))


@pytest.fixture
def promtool(tmp_path):
    if not (path := shutil.which("promtool")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Prometheus's promtool on PATH")

    def run(*arguments, document=None, stdin=""):
        if document is not None:
            (file := tmp_path / "input.yaml").write_text(yaml.safe_dump(document))
            arguments = (*arguments, file)
        done = subprocess.run([path, *arguments], input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_no_panel_rule_or_page_names_a_metric_that_is_not_exported(exported):
    histograms = [name for name, kind in exported.items() if kind == "histogram"]
    series = {*exported, *(name + suffix for name in histograms for suffix in ("_bucket", "_sum", "_count"))}
    files = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("manifests/chart/dashboards/*"), RULES]
    # A name that ends in * stands for several, and a wheel's has a version.
    named = {(file.name, name) for file in files for name in re.findall(rf"\b{PREFIX}\w+\b(?![*-])", file.read_text())}
    assert {(file, name) for file, name in named if name not in series} == set()


def test_the_manual_lists_every_metric_with_its_type(exported):
    assert dict(re.findall(rf"^\| `({PREFIX}\w+)` \| (\w+) \|", MANUAL, re.MULTILINE)) == exported


def test_every_metric_is_on_a_dashboard(exported):
    assert [name for name in exported if name not in str(DASHBOARDS)] == []


def test_the_metrics_follow_prometheuss_conventions(promtool, exposition):
    promtool("check", "metrics", stdin=exposition)


def test_the_manuals_queries_parse(promtool):
    guide = (ROOT / "docs" / "guides" / "monitoring.md").read_text()
    (examples,) = re.findall(r"```promql\n(.*?)```", guide, re.DOTALL)
    expressions = examples.split("\n\n") + [f"up {tail}" for tail in re.findall(r"```text\n(.*?)```", guide, re.DOTALL)]
    rules = [{"record": f"example{index}", "expr": expression} for index, expression in enumerate(expressions)]
    promtool("check", "rules", document={"groups": [{"name": "manual", "rules": rules}]})


@pytest.mark.parametrize("name", DASHBOARDS)
def test_every_panel_has_a_description_a_unit_and_the_chosen_data_source(name):
    for panel in DASHBOARDS[name]["panels"]:
        if panel["type"] != "row":
            assert panel["description"], panel["title"]
            assert panel["fieldConfig"]["defaults"]["unit"], panel["title"]
            assert panel["datasource"] == {"type": "prometheus", "uid": "${datasource}"}, panel["title"]


@pytest.mark.parametrize("name", DASHBOARDS)
def test_queries_use_only_their_dashboards_variables_and_none_hides_another(name):
    variables = {variable["name"]: "any" for variable in DASHBOARDS[name]["templating"]["list"]}
    assert "datasource" in variables
    targets = [target for panel in DASHBOARDS[name]["panels"] for target in panel.get("targets", ())]
    assert len(queries(name, **variables, __range="1h")) == len(targets)


@pytest.mark.parametrize("name", DASHBOARDS)
def test_panels_have_their_own_ids_and_do_not_overlap(name):
    panels = DASHBOARDS[name]["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels)
    cells = [
        cell
        for at in (panel["gridPos"] for panel in panels)
        for cell in itertools.product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert len(set(cells)) == len(cells)
    assert max(x for x, _ in cells) < 24


def test_every_alert_has_a_runbook_entry_with_its_severity():
    entries = re.findall(r"^### (\w+)\n\n(\w+)\.", RUNBOOK, re.MULTILINE)
    assert dict(entries) == {name: rule["labels"]["severity"].title() for name, rule in ALERTS.items()}


def test_the_reasons_in_the_alert_exist_and_the_runbook_names_each():
    (pattern,) = re.findall(r'reason=~"(.*?)"', ALERTS["QuotaGatekeeperPodsCannotRun"]["expr"])
    for reason in pattern.split("|"):
        assert f"`{Reason(reason)}`" in RUNBOOK


class Story(NamedTuple):
    """Series without the prefix, a sample a minute. The alert is looked at after `minutes`."""

    minutes: int
    firing: dict[str, str]
    quiet: dict[str, str]
    labels: dict[str, str] | None = None
    #: Where the rule's description is a template.
    description: str | None = None


def reviews(slow, fast):
    """A replica's histogram, with this many reviews a minute that take over a second, and under one."""
    counts = {"1.0": fast, "2.5": fast + slow, "+Inf": fast + slow}
    return {f'webhook_duration_seconds_bucket{{instance="a",le="{le}"}}': f"0+{n}x20" for le, n in counts.items()}


STORIES = {
    "Down": Story(
        10,
        firing={'build_info{instance="a"}': "1 1 stale"},
        quiet={'build_info{instance="a"}': "1 1 stale", 'build_info{instance="b"}': "1x10"},
    ),
    "NoLeader": Story(
        10,
        firing={'leader{instance="a"}': "1 1 0x8", 'leader{instance="b"}': "0x10"},
        quiet={'leader{instance="a"}': "1 1 0x8", 'leader{instance="b"}': "0x8 1 1"},
    ),
    "LeaderFlapping": Story(
        20,
        firing={'leader{instance="a"}': "1 0 1 0 1x16", 'leader{instance="b"}': "0 1 0 1 0x16"},
        quiet={'leader{instance="a"}': "1 0 0 0 1x16", 'leader{instance="b"}': "0 1 1 1 0x16"},
        description="Replicas took or lost the lead 8 times in an hour. Releases pause at each change.",
    ),
    "ReleasesStuck": Story(
        15,
        firing={"releases_pending": "40x15", "release_latency_seconds_count": "0 9x14"},
        quiet={"releases_pending": "40x15", "release_latency_seconds_count": "0+100x15"},
        description="40 pods wait for the write that removes their gate.",
    ),
    "ApiErrors": Story(
        25,
        firing={'api_errors_total{instance="a",code="403"}': "0+2x25"},
        quiet={'api_errors_total{code="409"}': "0+60x25", 'api_errors_total{code="network"}': "0x9 500x15"},
        labels={"instance": "a", "code": "403"},
        description="Requests from a fail with 403.",
    ),
    "WebhookSlow": Story(
        20,
        firing=reviews(slow=5, fast=95),
        quiet=reviews(slow=1, fast=999),
        labels={"instance": "a"},
        description="a takes over a second for more than 1% of pods. The timeout is 10 s.",
    ),
    "CertificateExpiring": Story(
        20,
        firing={"certificate_expiry_timestamp_seconds": f"{13 * 86400}x20"},
        quiet={"certificate_expiry_timestamp_seconds": f"{15 * 86400}x20"},
    ),
    "ConfigurationRefused": Story(
        15, firing={"configuration_valid": "1 0x14"}, quiet={"configuration_valid": "1x9 0x5"}
    ),
    "QueueInvalid": Story(
        15,
        firing={
            'queue_ready{queue="root"}': "1x15",
            'queue_ready{queue="root.ml"}': "0x15",
            'queue_ready{queue="root.ml.training"}': "0x15",
            'queue_info{queue="root.ml",parent="root"}': "1x15",
            'queue_info{queue="root.ml.training",parent="root.ml"}': "1x15",
        },
        quiet={'queue_ready{queue="root.ml"}': "0x8 1x6"},
        labels={"queue": "root.ml"},
        description=(
            "Edits of root.ml have no effect. Its last valid settings stay in force, and if it was never valid, its "
            "pods and its descendants' wait."
        ),
    ),
    "PodsCannotRun": Story(
        20,
        firing={
            'waiting_pods{instance="a",queue="root.ml",reason="ExceedsMax"}': "3x20",
            'waiting_pods{instance="b",queue="root.ml",reason="ExceedsMax"}': "_x19 3 3",
        },
        quiet={'waiting_pods{queue="root.ml",reason="QuotaExceeded"}': "900x20"},
        labels={"queue": "root.ml", "reason": "ExceedsMax"},
        description="3 pods or Jobs of root.ml wait as ExceedsMax.",
    ),
    "ReleasesFailing": Story(
        12,
        firing={'waiting_pods{queue="root.ml",reason="ReleaseRefused"}': "3x4 stale 3x6"},
        quiet={
            'waiting_pods{queue="root.ml",reason="ReleaseRefused"}': "3x4 stale",
            'waiting_pods{queue="root.ml",reason="QuotaExceeded"}': "900x12",
        },
        labels={"queue": "root.ml"},
        description="The release of 3 pods or Jobs of root.ml is refused, fails or times out.",
    ),
    "ReleasedButUnbound": Story(
        6,
        firing={
            'unbound_pods{instance="a",queue="root.ml",overdue="true"}': "2x3 stale",
            'unbound_pods{instance="b",queue="root.ml",overdue="true"}': "_ _ _ 2x3",
        },
        quiet={'unbound_pods{queue="root.ml",overdue="false"}': "50x6"},
        labels={"queue": "root.ml"},
        description="2 pods of root.ml have had no node for longer than its gangTimeout.",
    ),
    "NodesIdle": Story(
        40,
        firing={
            'idle_seconds_total{instance="a",queue="root.ml",flavor="h100",resource="cpu"}': "0+600x15 9000x4 stale",
            'idle_seconds_total{instance="b",queue="root.ml",flavor="h100",resource="cpu"}': "_x20 0+600x20",
        },
        quiet={
            'idle_seconds_total{queue="root.once",flavor="h100",resource="cpu"}': "0x20 0+600x15 9000x4",
            'idle_seconds_total{queue="root.never",flavor="h100",resource="cpu"}': "9000x40",
        },
        labels={"queue": "root.ml", "flavor": "h100"},
        description="Partly placed gangs of root.ml held nodes for 37 minutes of the last hour.",
    ),
    "GuaranteeUnmet": Story(
        35,
        firing={
            'guarantee_unmet{instance="a",queue="root.ml",resource="cpu"}': "1x19 stale",
            'guarantee_unmet{instance="b",queue="root.ml",resource="cpu"}': "_x21 1x14",
        },
        quiet={'guarantee_unmet{queue="root.ml",resource="cpu"}': "1x14 stale _x5 1x14"},
        labels={"queue": "root.ml", "resource": "cpu"},
        description="Pods or Jobs of root.ml have waited half an hour for guaranteed cpu.",
    ),
    "BudgetNearlySpent": Story(
        10,
        firing={
            'queue_budget_used_hours{queue="root.ml",resource="cpu"}': "75+1x10",
            'queue_budget_hours{queue="root.ml",resource="cpu"}': "100x10",
        },
        quiet={
            'queue_budget_used_hours{queue="root.ml",resource="cpu"}': "79x10",
            'queue_budget_hours{queue="root.ml",resource="cpu"}': "100x10",
            'queue_budget_used_hours{queue="root.ml",flavor="banned",resource="cpu"}': "5x10",
            'queue_budget_hours{queue="root.ml",flavor="banned",resource="cpu"}': "0x10",
        },
        labels={"queue": "root.ml", "resource": "cpu"},
        description="root.ml has used 85% of its budget of cpu.",
    ),
    "LongWait": Story(
        10,
        firing={'oldest_wait_seconds{queue="root.ml"}': "21600+60x10"},
        quiet={
            'oldest_wait_seconds{queue="root.ml"}': "18000+60x10",
            'oldest_wait_seconds{queue="root.held"}': "90000+60x10",
            'queue_info{queue="root.held",mode="Hold"}': "1x10",
        },
        labels={"queue": "root.ml"},
        description="The oldest pod or Job of root.ml has waited 6h 10m 0s.",
    ),
    "QueueOverMax": Story(
        65,
        firing={
            'queue_used{queue="root.ml",resource="cpu"}': "11x65",
            'queue_max{queue="root.ml",resource="cpu"}': "10x65",
        },
        quiet={
            'queue_used{queue="root.full",resource="cpu"}': "10x65",
            'queue_max{queue="root.full",resource="cpu"}': "10x65",
            'queue_used{queue="root.trial",resource="cpu"}': "11x65",
            'queue_max{queue="root.trial",resource="cpu"}': "10x65",
            'queue_info{queue="root.trial",mode="Observe"}': "1x65",
        },
        labels={"queue": "root.ml", "resource": "cpu"},
        description="root.ml has been over its max of cpu for an hour.",
    ),
    "NamespaceBypassed": Story(
        20,
        firing={'namespace_bypassed{namespace="shop"}': "1x8 stale 1x12"},
        quiet={'namespace_bypassed{namespace="shop"}': "1x10 stale"},
        labels={"namespace": "shop"},
        description="No max holds back the new pods of namespace shop.",
    ),
    "PodsBypassGate": Story(
        30,
        firing={'queue_bypassed_pods{queue="root"}': "20x9 23x20"},
        quiet={'queue_bypassed_pods{queue="root"}': "20x9 15x20"},
        description="Their number grew by 3 within an hour.",
    ),
}


def replay(promtool, alert, story, series, expected):
    test = {
        "interval": "1m",
        "input_series": [{"series": PREFIX + name, "values": values} for name, values in series.items()],
        "alert_rule_test": [{"alertname": alert, "eval_time": f"{story.minutes}m", "exp_alerts": expected}],
    }
    promtool("test", "rules", document={"rule_files": [str(RULES)], "tests": [test]})


@pytest.mark.parametrize("alert", ALERTS)
def test_an_alert_fires_once_on_its_fault(promtool, alert):
    rule, story = ALERTS[alert], STORIES[alert.removeprefix("QuotaGatekeeper")]
    annotations = rule["annotations"] | ({"description": story.description} if story.description else {})
    expected = {"exp_labels": rule["labels"] | (story.labels or {}), "exp_annotations": annotations}
    replay(promtool, alert, story, story.firing, [expected])


@pytest.mark.parametrize("alert", ALERTS)
def test_an_alert_is_quiet_on_what_resembles_its_fault(promtool, alert):
    story = STORIES[alert.removeprefix("QuotaGatekeeper")]
    replay(promtool, alert, story, story.quiet, [])


@pytest.mark.parametrize("name", ["PodsCannotRun", "ReleasesFailing"])
@pytest.mark.parametrize("with_pods", [False, True])
def test_an_alert_on_waiting_pods_counts_suspended_jobs_too(promtool, name, with_pods):
    alert, story = f"QuotaGatekeeper{name}", STORIES[name]

    def of_jobs(series):
        jobs = {key.replace("waiting_pods", "waiting_jobs"): values for key, values in series.items()}
        return jobs | (series if with_pods else {})

    rule, description = ALERTS[alert], story.description.replace("3", "6" if with_pods else "3")
    annotations = rule["annotations"] | {"description": description}
    expected = {"exp_labels": rule["labels"] | story.labels, "exp_annotations": annotations}
    replay(promtool, alert, story, of_jobs(story.firing), [expected])
    replay(promtool, alert, story, of_jobs(story.quiet), [])
