"""Parses YAML from users in one pass that stops at a limit on depth or size.

An alias counts as all that it expands to, so code that walks the result is bounded too. A key is always text, and a key
that comes twice is refused, since one of its values would be lost.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from gatekeeper.core.model.quantity import quote

NULLS = ("", "~", "null", "Null", "NULL")
TEXT = "tag:yaml.org,2002:str"
_MERGE = "<<"


@dataclass(frozen=True)
class Dialect:
    """One program's rules for reading YAML, and our limits. The limits cover all of a text's documents together."""

    #: The value of a scalar that has no quotes or has a tag, given its text and its tag. May raise ValueError.
    resolve: Callable[[str, str | None], Any]
    #: Whether one map may have `<<` more than once.
    repeats_merges: bool
    deepest: int
    most_values: int
    most_characters: int


class Refused(ValueError):
    """The text is malformed or passes a limit. `line` says where."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.line, self.problem = line, problem


class Malformed(Refused):
    """The text is not valid YAML, as opposed to too large."""


class Repeated(Malformed):
    """A map has a key twice."""


class Map(dict[str, Any]):
    """A YAML map that knows the line on which it starts."""

    __slots__ = ("line",)
    line: int


class Parsed(NamedTuple):
    """One YAML document: its value and its first line."""

    value: Any
    line: int
    #: Where the document is in the text.
    span: slice


def documents(text: str, dialect: Dialect) -> Iterator[Parsed]:
    """Parse each document in the text. Raises Refused."""
    try:
        yield from _Builder(text, dialect).documents()
    except yaml.MarkedYAMLError as error:
        # The scanner notices a broken token only once it is past it.
        mark = (isinstance(error, yaml.scanner.ScannerError) and error.context_mark) or error.problem_mark
        raise Malformed(mark.line + 1 if mark else 1, str(error.problem)) from None
    except yaml.reader.ReaderError as error:
        raise Malformed(text.encode().count(b"\n", 0, error.position) + 1, error.reason) from None


class _Anchored(NamedTuple):
    value: Any
    values: int
    characters: int
    levels: int


class _Builder:
    def __init__(self, text: str, dialect: Dialect) -> None:
        self._next: Callable[[], Any] = yaml.CSafeLoader(text).get_event
        self._dialect = dialect
        self._anchors: dict[str, _Anchored] = {}
        #: Caches of unquoted scalars and of keys. Most repeat in a dump, so each is resolved once and stored once.
        self._plain: dict[str, Any] = {}
        self._keys: dict[str, str] = {}
        self._values = self._characters = 0
        #: The deepest level reached since the innermost open anchor began.
        self._reached = 0

    def documents(self) -> Iterator[Parsed]:
        self._next()
        while isinstance(start := self._next(), yaml.DocumentStartEvent):
            self._anchors.clear()
            first = self._next()
            value = self._node(first, 0)
            assert start.start_mark is not None
            yield Parsed(value, _line(first), slice(start.start_mark.index, self._next().end_mark.index))

    def _node(self, event: Any, depth: int) -> Any:
        if event.anchor is None:
            return self._build(event, depth)
        if isinstance(event, yaml.AliasEvent):
            if (anchored := self._anchors.get(event.anchor)) is None:
                raise Malformed(_line(event), f"the alias {quote(event.anchor)} has no finished anchor before it")
            self._reach(event, depth + anchored.levels)
            self._spend(event, anchored.values, anchored.characters)
            return anchored.value
        values, characters, reached = self._values, self._characters, self._reached
        self._reached = depth
        value = self._build(event, depth)
        self._anchors[event.anchor] = _Anchored(
            value, self._values - values, self._characters - characters, self._reached - depth
        )
        self._reached = max(self._reached, reached)
        return value

    def _build(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.ScalarEvent:
            return self._scalar(event)
        self._reach(event, depth + 1)
        self._spend(event, 1, 0)
        if type(event) is yaml.MappingStartEvent:
            return self._map(event, depth + 1)
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._node(event, depth + 1))
        return items

    def _scalar(self, event: Any) -> Any:
        text = event.value
        self._spend(event, 1, len(text))
        if event.tag:
            try:
                return self._dialect.resolve(text, event.tag)
            except ValueError as error:
                raise Malformed(_line(event), str(error)) from None
        if event.style:
            return text
        if text not in self._plain:
            self._plain[text] = self._dialect.resolve(text, None)
        return self._plain[text]

    def _map(self, start: Any, depth: int) -> Map:
        built = Map()
        built.line = _line(start)
        merged: list[Any] = []
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._key(event, depth)
            if key in built or (key == _MERGE and merged and not self._dialect.repeats_merges):
                raise Repeated(_line(event), f"the key {quote(key)} comes twice")
            value = self._node(self._next(), depth)
            if key == _MERGE and not getattr(event, "style", None):
                merged = (value if isinstance(value, list) else [value]) + merged
            else:
                built[key] = value
        for other in merged:
            if not isinstance(other, dict):
                raise Malformed(built.line, f"{_MERGE} takes a map or a list of maps")
            built.update({key: value for key, value in other.items() if key not in built})
        return built

    def _key(self, event: Any, depth: int) -> str:
        if type(event) is yaml.ScalarEvent and event.anchor is None:
            self._spend(event, 1, len(event.value))
            return self._keys.setdefault(event.value, event.value)
        if not isinstance(key := self._node(event, depth), str):
            raise Malformed(_line(event), "a key is not text; is this a template that was not rendered?")
        return key

    def _reach(self, event: Any, depth: int) -> None:
        if depth > self._reached:
            self._reached = depth
            if depth > self._dialect.deepest:
                raise _past(event, f"it is nested more than {self._dialect.deepest} levels deep")

    def _spend(self, event: Any, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > self._dialect.most_values:
            raise _past(event, f"it has more than {self._dialect.most_values:,} values")
        if self._characters > self._dialect.most_characters:
            raise _past(event, f"it has more than {self._dialect.most_characters >> 20} MiB of text")


def _past(event: Any, limit: str) -> Refused:
    return Refused(_line(event), f"{limit}, with aliases expanded")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
