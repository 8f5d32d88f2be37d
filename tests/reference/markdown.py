"""Tables, and text that was written for a terminal."""

import json
import re

_CODE = re.compile(
    r"""(?x) `[^`]*`
    | \[[^]]*\] | \{[^}]*\} | \* | ""
    | (?<![\w-]) --?[A-Za-z][-a-z]*
    | \$?\b[A-Z]+_[A-Z]+\b | \$[A-Z]+ | ~/[\w./]*\w | (?<=\s)/\w+
    | \b[-\w]+ (?:[./][A-Za-z][-\w]*)+
    | \b[a-z]+[A-Z]\w*"""
)


def code(*words):
    return ", ".join(f"`{word}`" for word in words)


def literal(value):
    return code(value if value and isinstance(value, str) else json.dumps(value))


def prose(text):
    """Examples, flags, paths and fields become code, so that none of their characters is taken for markup."""
    return _CODE.sub(lambda found: code(found[0].strip("`")), text)


def table(header, rows):
    def line(cells):
        return "|" + "".join(" ".join(["", *str(cell).replace("|", r"\|").split(), "|"]) for cell in cells)

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])
