"""A queue's `namespaces`: names, in which `*` stands for any text.

Nothing is compiled. A regular expression for one long list takes longer to build than the event loop can spare.
"""

from functools import cached_property


class Patterns:
    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._patterns = patterns

    def match(self, name: str) -> bool:
        if name in self._exact:
            return True
        return any(_matches(pattern, name) for piece, pattern in self._wildcards if piece in name)

    @cached_property
    def _exact(self) -> frozenset[str]:
        return frozenset(self._patterns)

    @cached_property
    def _wildcards(self) -> list[tuple[str, str]]:
        """The patterns that have a `*`, each with its longest literal piece, which rules most names out at once."""
        return [(max(pattern.split("*"), key=len), pattern) for pattern in self._patterns if "*" in pattern]


def _matches(pattern: str, name: str) -> bool:
    first, *middle, last = pattern.split("*")
    position = len(first)
    for piece in middle:
        if (found := name.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return name.startswith(first) and name.endswith(last, position)
