"""The chart's values, from their comments and their schema."""

import json

import yaml

from tests.reference.markdown import code, literal, prose, table
from tests.reference.schemas import allowed
from tests.reference.source import CHART, comment_above


def blocks():
    text = (CHART / "values.yaml").read_text("utf-8")
    lines, defaults = text.splitlines(), yaml.safe_load(text)
    top = json.loads((CHART / "values.schema.json").read_text("utf-8"))

    def rows(node, values, schema, prefix):
        for key, value in node.value:
            name, field = key.value, schema["properties"][key.value]
            field = top["definitions"][field["$ref"].split("/")[-1]] if "$ref" in field else field
            if comment := comment_above(lines, key.start_mark.line, "#"):
                yield code(prefix + name), allowed(field), literal(values[name]), prose(comment)
            else:
                assert isinstance(values[name], dict), f"{prefix}{name} has no comment"
                assert values[name], f"{prefix}{name} has no comment"
                yield from rows(value, values[name], field, f"{prefix}{name}.")

    without_default = [
        (code(name), allowed(field), "", prose(field["description"]))
        for name, field in top["properties"].items()
        if name not in defaults
    ]
    yield "# Chart values"
    yield prose(comment_above(lines, lines.index(""), "#"))
    yield table(
        ("Value", "Type", "Default", "Meaning"), [*rows(yaml.compose(text), defaults, top, ""), *without_default]
    )
