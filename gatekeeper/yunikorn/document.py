"""YAML as YuniKorn reads it: every scalar is text, so that a queue may be called `no` or `010`."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from gatekeeper.core.quantity import quote

MOST_VALUES = 200_000
DEEPEST = 80

_NULLS = ("", "~", "null", "Null", "NULL")
_TRUTHS = dict.fromkeys(("true", "yes", "on", "y"), True) | dict.fromkeys(("false", "no", "off", "n"), False)
_COUNT = re.compile(r"\+?[0-9]{1,19}")


class Invalid(ValueError):
    """Its text says where, and what is wrong."""


def load(text: str) -> Any:
    """The first document, as dicts, lists, strings and `None`."""
    try:
        events = yaml.parse(text, yaml.CSafeLoader)
        first = next((event for event in events if isinstance(event, yaml.NodeEvent)), None)
        return first and _Builder(events).value(first, 0)
    except yaml.MarkedYAMLError as error:
        raise Invalid(f"line {error.problem_mark.line + 1 if error.problem_mark else 1}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise Invalid(str(error).splitlines()[0]) from None


class _Builder:
    """Builds from events, so that it can stop early. An alias costs as much as what it stands for."""

    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._cost = 0

    def value(self, event: Any, depth: int) -> Any:
        before, value = self._cost, None
        if depth > DEEPEST:
            raise _at(event, f"it is nested more than {DEEPEST} deep")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _at(event, f"the alias {quote(str(event.anchor))} has no finished anchor before it")
            value, cost = self._anchors[event.anchor]
            self._spend(event, cost)
            return value
        if isinstance(event, yaml.ScalarEvent):
            self._spend(event, 1 + len(event.value) // 64)
            value = None if not event.style and event.value in _NULLS else event.value
        else:
            self._spend(event, 1)
            items = []
            while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
                items.append(self.value(inner, depth + 1))
            value = items if isinstance(event, yaml.SequenceStartEvent) else _mapping(event, items)
        if event.anchor:
            self._anchors[event.anchor] = value, self._cost - before
        return value

    def _spend(self, event: Any, cost: int) -> None:
        self._cost += cost
        if self._cost > MOST_VALUES:
            raise _at(event, f"it has more than {MOST_VALUES} values, with aliases expanded")


def _mapping(event: Any, items: list[Any]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str):
            raise _at(event, "a key of this map is not text")
        if key in mapping:
            raise _at(event, f"this map has the key {quote(key)} twice")
        mapping[key] = value
    merged = mapping.pop("<<", [])
    for other in merged if isinstance(merged, list) else [merged]:
        if not isinstance(other, dict):
            raise _at(event, "<< takes a map or a list of maps")
        mapping = other | mapping
    return mapping


def _at(event: Any, problem: str) -> Invalid:
    return Invalid(f"line {event.start_mark.line + 1}: {problem}")


class Fields:
    """One map of a document, which knows where it is. An absent or null field has its type's zero value."""

    def __init__(self, value: Any, where: str, warnings: list[str]) -> None:
        #: What goes before a field's name in a message, such as `queue root.a: resources.`.
        self.where = where
        self._warnings = warnings
        if not isinstance(value, dict | None):
            raise Invalid(f"{where.rstrip('.: ') or 'the document'}: it must be a map")
        self.values: dict[str, Any] = value or {}

    def error(self, key: str, problem: object) -> Invalid:
        return Invalid(f"{self._name(key)}: {problem}")

    def warn(self, key: str, problem: str) -> None:
        self._warnings.append(f"{self._name(key)}: {problem}")

    def expect(self, keys: str) -> None:
        for key in sorted(self.values.keys() - keys.split()):
            self.warn(key, "unknown key, ignored; YuniKorn 1.9 refuses a file that has it")

    def text(self, key: str) -> str:
        if not isinstance(value := self.values.get(key), str | None):
            raise self.error(key, "it must be text")
        return value or ""

    def flag(self, key: str, default: bool = False) -> bool:
        if (text := self.text(key)) and text.lower() not in _TRUTHS:
            raise self.error(key, f"{quote(text)} is not true or false")
        return _TRUTHS.get(text.lower(), default)

    def count(self, key: str) -> int:
        if not _COUNT.fullmatch(text := self.text(key) or "0"):
            raise self.error(key, f"{quote(text)} is not a whole number such as 10")
        return int(text)

    def texts(self, key: str) -> list[str]:
        if not all(isinstance(item, str) for item in self._list(key)):
            raise self.error(key, "it must be a list of names")
        return self._list(key)

    def map(self, key: str, keys: str = "") -> "Fields":
        """`keys` are those that it may have, if they are not free."""
        inner = Fields(self.values.get(key), f"{self.where}{key}.", self._warnings)
        if keys:
            inner.expect(keys)
        return inner

    def maps(self, key: str) -> list["Fields"]:
        return [Fields(item, f"{self.where}{key}[{i}].", self._warnings) for i, item in enumerate(self._list(key))]

    def _list(self, key: str) -> list[Any]:
        if not isinstance(value := self.values.get(key), list | None):
            raise self.error(key, "it must be a list")
        return [item for item in value or () if item is not None]

    def _name(self, key: str) -> str:
        return self.where + (key if key.isprintable() and len(key) <= 80 else quote(key))
