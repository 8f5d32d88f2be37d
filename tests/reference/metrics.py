"""Metrics, from the collectors that export them, and alerts, from their rules."""

from collections import Counter

import yaml

from gatekeeper.controller import metrics, usage
from tests.reference.markdown import code, prose, table
from tests.reference.source import CHART, sections


def blocks():
    yield "# Metrics and alerts"
    families = sorted(_families())
    for title, inclusive in (("A queue with its descendants", True), ("A queue's own pods", False)):
        rows = [row for row in families if "`queue`" in row[2] and (f"{metrics.PREFIX}queue_" in row[0]) == inclusive]
        yield f"## {title}"
        yield table(("Name", "Type", "Labels", "Meaning"), rows)
    yield "## The controller"
    yield table(("Name", "Type", "Labels", "Meaning"), [row for row in families if "`queue`" not in row[2]])
    yield sections(metrics)
    yield sections(usage)
    yield "## Alerts"
    yield "The expressions are in [rules.yaml](../../manifests/chart/alerts/rules.yaml)."
    yield table(("Alert", "Severity", "For", "Summary"), _alerts())


def _families():
    """A scrape has no labels for a family without series, so they are taken from prometheus_client's objects."""
    registries = metrics.Metrics((), lambda: None)._registry, metrics.TermMetrics(None, None).registry
    collectors = [collector for registry in registries for collector in registry._collector_to_names]
    for collector in [*collectors, metrics._Snapshot([], Counter(), [usage.Usage().scrape()])]:
        for family in collector.collect():
            if family.name.startswith(metrics.PREFIX):
                labels = (family if hasattr(family, "_labelnames") else collector)._labelnames
                name = family.name + "_total" * (family.type == "counter")
                yield code(name), family.type, code(*labels), prose(family.documentation)


def _alerts():
    for group in yaml.safe_load((CHART / "alerts" / "rules.yaml").read_text("utf-8"))["groups"]:
        for rule in group["rules"]:
            link = f"[{code(rule['alert'])}](../runbook.md#{rule['alert'].lower()})"
            yield link, rule["labels"]["severity"], rule.get("for", ""), prose(rule["annotations"]["summary"])
