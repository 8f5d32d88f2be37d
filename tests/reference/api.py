"""The two kinds, from their definitions as they are installed."""

import yaml

from tests.reference.markdown import code, prose, table
from tests.reference.schemas import allowed
from tests.reference.source import ROOT


def blocks():
    yield "# QuotaQueue and QuotaFlavor"
    yield "`kubectl explain qq.spec` and `kubectl explain qf.spec` print the same descriptions."
    objects = yaml.safe_load_all((ROOT / "manifests" / "install.yaml").read_text("utf-8"))
    definitions = [obj["spec"] for obj in objects if obj and obj["kind"] == "CustomResourceDefinition"]
    for definition in sorted(definitions, key=lambda each: each["names"]["kind"], reverse=True):
        (version,), names = definition["versions"], definition["names"]
        schema = version["schema"]["openAPIV3Schema"]
        yield f"## {names['kind']}"
        name = schema["properties"]["metadata"]["properties"]["name"]
        row = code(f"{definition['group']}/{version['name']}"), definition["scope"], code(*names["shortNames"])
        yield table(("`apiVersion`", "Scope", "Short name", "Name"), [(*row, allowed(name))])
        yield prose(schema["description"])
        for part in ("spec", "status"):
            if part in schema["properties"]:
                yield f"### {names['kind']} {part}"
                yield prose(schema["properties"][part]["description"])
                yield table(("Field", "Type", "Meaning"), _fields(schema["properties"][part], "", {}))


def _fields(schema, prefix, seen):
    for name, field in schema.get("properties", {}).items():
        path, meaning = prefix + name, prose(field["description"])
        # The chart includes some fields twice.
        first = seen.setdefault((name, meaning), path)
        kind = allowed(field) + ", required" * (name in schema.get("required", ()))
        yield code(path), kind, meaning if first == path else f"As {code(first)}."
        yield from _fields(field, f"{path}.", seen)
        yield from _fields(field.get("items", {}), f"{path}[].", seen)
