"""Writing for people and for programs. Text from the cluster is never taken as markup or as an escape code."""

import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from gatekeeper.core.model.resources import PODS

_PIPE_WIDTH = 10_000


def console() -> Console:
    """A console for standard output, which honours NO_COLOR and wraps nothing that goes to a pipe."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)


def safe(text: object) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def text(content: object, style: str = "") -> Text:
    return Text(safe(content), style)


def table(*headers: str, numbers: tuple[str, ...] = ()) -> Table:
    """An empty table in kubectl's style. A cell that does not fit is folded, never cut."""
    columns = (Column(name, justify="right" if name in numbers else "left", overflow="fold") for name in headers)
    return Table(*columns, box=None, pad_edge=False, header_style="bold", show_header=any(headers))


def columns(rows: list[list[str]]) -> Iterator[str]:
    """Align rows as plain lines. This folds no cell, and is far cheaper than `table`."""
    rows = [[cell if cell.isprintable() else safe(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()


def show(output: Console, *parts: Any) -> None:
    """Print without the spaces that pad each line to the table's width."""
    with output.capture() as capture:
        for part in parts:
            output.print(part)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), flush=True)


def print_json(value: Any, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent), flush=True)


def complain(kind: str, message: object) -> None:
    print(f"{kind}: {safe(message)}", file=sys.stderr)


def requests(amounts: Mapping[str, str]) -> str:
    """Format amounts as in the `gang-reserve` annotation, leaving out `limits.*` and the count of pods."""
    shown = (pair for pair in amounts.items() if pair[0] != PODS and not pair[0].startswith("limits."))
    return ",".join(map("=".join, shown))


def may_not(rights: list[str]) -> str:
    return f"you may not {', nor '.join(rights)}"


def age(seconds: float) -> str:
    """Format a duration as kubectl does, such as `90s` or `5m`."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(int(seconds), 0)}s"
