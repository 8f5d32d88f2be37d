"""Hints for a misspelt name. Any tenant can ask for one with each pod, so none costs a walk of all the names."""

from bisect import bisect_left
from collections.abc import Iterable

_ALIKE = 0.6


class Names:
    """Names, sorted forwards and backwards. A typo spares a name's start or end, so the right name is a neighbour."""

    def __init__(self) -> None:
        self._forwards: list[str] = []
        self._backwards: list[str] = []

    def set(self, name: str, present: bool) -> None:
        for names, key in ((self._forwards, name), (self._backwards, name[::-1])):
            index = bisect_left(names, key)
            names[index : index + (names[index : index + 1] == [key])] = [key] * present

    def nearest(self, name: str) -> str | None:
        by_end = (other[::-1] for other in _neighbours(self._backwards, name[::-1]))
        return nearest(name, dict.fromkeys((*_neighbours(self._forwards, name), *by_end)), _ALIKE)

    def first(self, prefix: str) -> str | None:
        index = bisect_left(self._forwards, prefix)
        return next((name for name in self._forwards[index : index + 1] if name.startswith(prefix)), None)


def nearest(name: str, few: Iterable[str], at_least: float = 0) -> str | None:
    likeness, best = max(((_likeness(name, other), other) for other in few), default=(0, None))
    return best if likeness >= at_least else None


def _neighbours(names: list[str], name: str) -> list[str]:
    index = bisect_left(names, name)
    return names[max(index - 1, 0) : index + 1]


def _likeness(one: str, other: str) -> float:
    """The fraction of two names that is their common start and end. Two swapped letters count as one right letter."""
    letters, start = len(one) + len(other), _common_start(one, other)
    one, other = one[start:], other[start:]
    end = _common_start(one[::-1], other[::-1])
    swapped = len(one) == len(other) == end + 2 and one[:2] == other[1::-1]
    return 2 * (start + end + swapped) / letters


def _common_start(one: str, other: str) -> int:
    """The length of two ASCII names' common start. As numbers, they first differ in the top byte of their XOR."""
    length = min(len(one), len(other))
    difference = int.from_bytes(one[:length].encode("ascii", "replace"))
    difference ^= int.from_bytes(other[:length].encode("ascii", "replace"))
    return length - (difference.bit_length() + 7) // 8
