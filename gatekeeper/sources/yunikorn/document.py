"""YAML as YuniKorn reads it: every scalar is text, so that a queue may be called `no` or `010`."""

import re
from typing import Any

from gatekeeper import bounded_yaml
from gatekeeper.core.model.quantity import quote

_DIALECT = bounded_yaml.Dialect(
    resolve=lambda text, tag: None if text in bounded_yaml.NULLS and tag != bounded_yaml.TEXT else text,
    repeats_merges=False,
    deepest=80,
    #: Limit (YuniKorn): YAML values in a configuration, with aliases expanded.
    most_values=200_000,
    #: Limit (YuniKorn): Bytes in a configuration, with aliases expanded.
    most_characters=16 << 20,
)
_TRUTHS = dict.fromkeys(("true", "yes", "on", "y"), True) | dict.fromkeys(("false", "no", "off", "n"), False)
_COUNT = re.compile(r"\+?[0-9]{1,19}")


class Invalid(ValueError):
    """The configuration is invalid. The error's text says where, and what is wrong."""


def load(text: str) -> Any:
    """The first document, as dicts, lists, strings and `None`."""
    try:
        return next((document.value for document in bounded_yaml.documents(text, _DIALECT)), None)
    except bounded_yaml.Refused as error:
        raise Invalid(str(error)) from None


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
        """The nested map under `key`. If `keys` lists the allowed keys, separated by spaces, any other is warned of."""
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
