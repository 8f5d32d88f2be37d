"""The built-in kinds of workload, from the table that the product reads."""

import re

import yaml

from gatekeeper.sources.jobs import marker, suspending
from tests.reference.markdown import code, table
from tests.reference.source import ROOT, comment_above, sections

_TABLE = ROOT / "gatekeeper" / "sources" / "table.yaml"


def blocks():
    text = _TABLE.read_text("utf-8")
    lines, examples = text.splitlines(), dict(_examples())
    rows = [
        (
            row["kind"],
            code(row["group"]),
            comment_above(lines, node.start_mark.line),
            ", or ".join(_places(row["pods"]["name"])),
            "yes" if row.get("gang", True) else "no",
            examples.get((row["group"], row["kind"]), ""),
        )
        for row, node in zip(yaml.safe_load(text), yaml.compose(text).value, strict=True)
        if "roles" in row
    ]
    assert all(row[2] for row in rows), "each row needs a `#:` comment that gives its minimum"
    yield "# Kinds of gang"
    yield "`quota-gatekeeper.io/gang: auto` reads a minimum from these."
    yield table(("Kind", "Group", "Its minimum", "A pod names it by", "Under `gangs: Auto`", "Example"), rows)
    yield "## Kinds that can be suspended"
    yield "These rows have `suspend`, so their objects can [wait suspended](../guides/jobs.md)."
    yield table(("Kind", "Group", "Its flag", "Its deadline", "Never suspended if"), _suspendable(text))
    yield sections(suspending)
    yield sections(marker)
    yield "## The form of a row"
    yield f"For the chart's `gangKinds`. [table.yaml](../../{_TABLE.relative_to(ROOT)}) has the rows above."
    yield "\n".join(["```text", *(re.sub("^# ?", "", line) for line in lines[: lines.index("")]), "```"])


def _suspendable(text):
    for row in yaml.safe_load(text):
        if suspend := row.get("suspend"):
            cells = (code(suspend[key]) if key in suspend else "" for key in ("field", "deadline", "unless"))
            yield row["kind"], code(row["group"]), *cells


def _places(places):
    for place in places if isinstance(places, list) else [places]:
        where = next(iter(place))
        yield "its owner" if where == "owner" else f"the {where} {code(place[where])}"


def _examples():
    """Of several files with a kind, the one with the shortest name comes last."""
    for file in sorted(ROOT.glob("manifests/examples/*.yaml"), key=lambda file: (-len(file.name), file.name)):
        for obj in yaml.safe_load_all(file.read_text("utf-8")):
            if obj["kind"] not in ("Job", "StatefulSet") or "quota-gatekeeper.io/gang': 'auto" in str(obj):
                yield (obj["apiVersion"].split("/")[0], obj["kind"]), f"[{file.name}](../../{file.relative_to(ROOT)})"
