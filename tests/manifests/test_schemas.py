"""The chart's objects and dashboards for other projects, against the schemas that those projects publish.

`PUBLISHED_SCHEMAS` names a directory of those files. docs/explanation/testing.md lists them.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from e2e.harness.prometheus import CHART, DASHBOARDS
from gatekeeper.sandbox.programs import program

SCHEMAS = os.environ.get("PUBLISHED_SCHEMAS")
pytestmark = pytest.mark.skipif(not SCHEMAS, reason="needs other projects' schemas: set PUBLISHED_SCHEMAS")


def faults(schema, value):
    return [f"{error.json_path}: {error.message}" for error in Draft7Validator(schema).iter_errors(value)]


def closed(schema):
    """A CRD's schema, refusing the unknown fields that the API server would drop."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(schema[key]) for key in ("items", "additionalProperties") if key in schema}
    if "properties" in schema:
        inner["properties"] = {name: closed(each) for name, each in schema["properties"].items()}
        inner.setdefault("additionalProperties", schema.get("x-kubernetes-preserve-unknown-fields", False))
    return schema | inner


@pytest.fixture(scope="module")
async def helm():
    return await program("helm")


@pytest.mark.parametrize("kind", ["ServiceMonitor", "PrometheusRule", "Issuer", "Certificate"])
def test_an_object_meets_its_definition(kind, helm):
    flags = [f"--set={value}.enabled=true" for value in ("serviceMonitor", "prometheusRule", "certManager")]
    command = [helm, "template", CHART, *flags, "--set=prometheusRule.runbookUrl=https://example.com"]
    rendered = subprocess.run(command, capture_output=True, check=True).stdout
    (obj,) = (each for each in yaml.load_all(rendered, yaml.CSafeLoader) if each and each["kind"] == kind)
    group, version = obj["apiVersion"].split("/")
    definition = yaml.load(Path(SCHEMAS, f"{group}_{kind.lower()}s.yaml").read_bytes(), yaml.CSafeLoader)
    (schema,) = (it["schema"]["openAPIV3Schema"] for it in definition["spec"]["versions"] if it["name"] == version)
    assert faults(closed(schema), obj) == []
    assert faults(closed(schema), obj | {"spec": obj["spec"] | {"novel": 1}})


def grafana(package, name):
    definitions = json.loads(Path(SCHEMAS, f"{package}.jsonschema.json").read_text())["definitions"]
    # These two take any value, and the generator of the published files writes that as "any object".
    for owner, field in (("MatcherConfig", "options"), ("DynamicConfigValue", "value")):
        if owner in definitions:
            definitions[owner]["properties"][field] = {}
    return {"definitions": definitions, "$ref": f"#/definitions/{name}"} if name in definitions else False


@pytest.mark.parametrize("name", DASHBOARDS)
def test_a_dashboard_meets_grafanas_schemas(name):
    found = faults(grafana("dashboard", "Dashboard"), DASHBOARDS[name] | {"panels": []})
    for panel in DASHBOARDS[name]["panels"]:
        parts = [("dashboard", "RowPanel" if panel["type"] == "row" else "Panel", panel)]
        parts += (("prometheus", "Dataquery", target) for target in panel.get("targets", ()))
        if "options" in panel:
            parts.append((panel["type"], "Options", panel["options"]))
        if custom := panel.get("fieldConfig", {}).get("defaults", {}).get("custom"):
            parts.append((panel["type"], "FieldConfig", custom))
        found += (f"{panel['title']}: {fault}" for *where, value in parts for fault in faults(grafana(*where), value))
    assert found == []
