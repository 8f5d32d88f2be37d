"""Comments and docstrings, as the pages take them."""

import inspect
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
CHART = ROOT / "manifests" / "chart"


def comment_above(lines, index, mark="#:"):
    """As one paragraph. Empty if there is none."""
    start = index
    while start and lines[start - 1].lstrip().startswith(mark):
        start -= 1
    return " ".join(line.lstrip().removeprefix(mark).strip() for line in lines[start:index])


def comments(owner):
    """By name, for the constants of a module, the fields of a class, or the keys of a dict in either."""
    lines = inspect.getsource(owner).splitlines()
    named = ((re.match(r'\s*"?([\w-]+)"?(:| =)', line), comment_above(lines, at)) for at, line in enumerate(lines))
    return {name[1]: comment for name, comment in named if name and comment}


def marked(pattern):
    """Each comment in the package that ends in a match: the match, its module's name, and the line below it."""
    for file in sorted(ROOT.glob("gatekeeper/**/*.py")):
        lines = file.read_text("utf-8").splitlines()
        for at, line in enumerate(lines):
            if not line.lstrip().startswith("#") and (match := re.search(f"{pattern}$", comment_above(lines, at))):
                yield match, ".".join(file.relative_to(ROOT).with_suffix("").parts), line.strip()


def sections(module, deeper=0):
    """The part of a module's docstring that is for users."""
    start = module.__doc__.index("\n## ")
    return module.__doc__[start:].replace("\n## ", f"\n{'#' * deeper}## ").strip()
