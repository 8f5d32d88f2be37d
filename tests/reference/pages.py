"""The pages, by file name."""

from tests.reference import annotations, api, cli, gang_kinds, limits, metrics, reasons, values
from tests.reference.source import ROOT

DIRECTORY = ROOT / "docs" / "reference"
PAGES = {
    "annotations.md": annotations,
    "api.md": api,
    "cli.md": cli,
    "gang-kinds.md": gang_kinds,
    "limits.md": limits,
    "metrics.md": metrics,
    "reasons.md": reasons,
    "values.md": values,
}


def render(name):
    notice = (
        f"<!-- Do not edit: `make reference` writes this, with tests/reference/{name[:-3].replace('-', '_')}.py. -->"
    )
    return "\n\n".join([notice, *filter(None, PAGES[name].blocks())]) + "\n"
