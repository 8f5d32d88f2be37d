"""Shortens the table of `pods`: like applications share a row, and a long line shows only its head."""

import re
from collections import Counter
from collections.abc import Hashable
from itertools import groupby

Row = dict[str, str]

#: The fewest like applications that share a row, and the most rows of one queue's line.
FEWEST, HEAD = 4, 20
#: An application's kind and the first word of its name, which the members of a sweep have in common.
_STEM = re.compile(r"(\w+/)?[A-Za-z]*")
_MAY_DIFFER = ("APPLICATION", "AGE", "STARTS")


def holders(rows: list[Row]) -> list[Row]:
    """The rows of released applications, with like ones joined wherever they stand."""
    groups: dict[Hashable, list[Row]] = {}
    for row in rows:
        groups.setdefault(_likeness(row), []).append(row)
    joined = {id(row): each for group in groups.values() for row, each in zip(group, _joined(group), strict=False)}
    return [joined[id(row)] for row in rows if id(row) in joined]


def line(rows: list[Row]) -> tuple[list[Row], Counter[str]]:
    """The head of each queue's line, and how many applications of each queue are behind that.

    Only neighbours are joined, so that the rows stay in line order.
    """
    head, shown, behind = list[Row](), Counter[str](), Counter[str]()
    for _, run in groupby(rows, _likeness):
        group = list(run)
        queue, joined = group[0]["QUEUE"], _joined(group)
        fitting = joined[: HEAD - shown[queue]]
        head += fitting
        shown[queue] += len(fitting)
        if len(fitting) < len(joined):
            behind[queue] += len(group) - len(fitting)
    return head, behind


def _likeness(row: Row) -> Hashable:
    stem = _STEM.match(row["APPLICATION"])
    return stem and stem[0], *(cell for header, cell in row.items() if header not in _MAY_DIFFER)


def _joined(group: list[Row]) -> list[Row]:
    if len(group) < FEWEST:
        return group
    return [group[0] | {"APPLICATION": f"{group[0]['APPLICATION']} and {len(group) - 1} more"}]
