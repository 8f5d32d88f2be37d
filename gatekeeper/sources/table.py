"""The one table of kinds of workload, `table.yaml`, as it is written. `gangs.rows` checks and compiles its rows."""

from functools import cache
from importlib import resources
from typing import Any

import yaml


@cache
def rows() -> list[dict[str, Any]]:
    return list(yaml.load(resources.files(__package__).joinpath("table.yaml").read_bytes(), yaml.CSafeLoader))


@cache
def _made_anew() -> set[tuple[str, str]]:
    return {(row["kind"], row["runsAs"]["kind"]) for row in rows() if "spec" in row.get("runsAs", ())}


def makes_anew(owner: str, kind: str) -> bool:
    """Whether an owner makes an object of this kind, under a new name, each time that the owner is resumed."""
    return (owner, kind) in _made_anew()
