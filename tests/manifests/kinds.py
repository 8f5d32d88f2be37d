"""Writes the chart's kinds.yaml from the table of kinds. A chart can read only its own files."""

import yaml

from gatekeeper.sources import table

_FIELDS = ("group", "kind", "plural", "version", "belongs", "copies")


def _uses(row):
    suspend = {"suspend": {"field": row["suspend"]["field"]}} if "suspend" in row else {}
    return {"read": "roles" in row or "runsAs" in row, **suspend}


def text():
    rows = [{field: row[field] for field in _FIELDS if field in row} | _uses(row) for row in table.rows()]
    head = "# Do not edit: `make manifests` writes this from gatekeeper/sources/table.yaml.\n"
    return head + yaml.safe_dump({"kinds": rows}, sort_keys=False, width=120)


if __name__ == "__main__":
    print(text(), end="")
