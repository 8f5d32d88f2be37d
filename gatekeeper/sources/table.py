"""The one table of kinds of workload, `table.yaml`, as it is written. `gangs.rows` checks and compiles its rows."""

from functools import cache
from importlib import resources
from typing import Any

import yaml


@cache
def rows() -> list[dict[str, Any]]:
    return list(yaml.load(resources.files(__package__).joinpath("table.yaml").read_bytes(), yaml.CSafeLoader))
