"""A map in a document that remembers what was read from it, so that the rest can be reported."""

from collections.abc import Iterator
from typing import Any, TypeVar

from gatekeeper.core.model import quantity
from gatekeeper.offline.documents import Document, Invalid

T = TypeVar("T")


class Section:
    """A map in a document, which tracks its unread keys and its losses: the fields that do not carry over.

    Its methods raise Invalid. A key with nothing after it counts as absent.
    """

    def __init__(self, document: Document, values: Any, path: str = "") -> None:
        self.document, self._path = document, path
        self._values = document.convert({} if values is None else values, dict[str, Any], path)
        self._unread = dict.fromkeys(self._values)
        self._inner: list[Section] = []
        self._losses: list[str] = []

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def get(self, key: str, shape: type[T]) -> T | None:
        self.ignore(key)
        return self.document.convert(self._values[key], shape, self._at(key)) if key in self else None

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def name(self, key: str) -> str:
        if not (name := self.get(key, str)):
            raise self.invalid(key, "it is missing")
        return name

    def choice(self, key: str, default: str, *others: str) -> str:
        """Read a key whose value is one of the given choices, or else return `default`.

        A later version of the other system may have more choices, so an unknown choice is a loss and no error.
        """
        if (chosen := self.get(key, str) or default) in (default, *others):
            return chosen
        self.lose(key, f"{quantity.quote(chosen)} has no equivalent, and is read as {default}")
        return default

    def amount(self, key: str) -> int | None:
        self.ignore(key)
        try:
            return quantity.parse(str(self._values[key])) if key in self else None
        except ValueError as error:
            raise self.invalid(key, error) from None

    def section(self, key: str) -> "Section":
        self.ignore(key)
        self._inner.append(inner := Section(self.document, self._values.get(key), self._at(key)))
        return inner

    def sections(self, key: str) -> list["Section"]:
        items = self.get(key, list[Any]) or []
        inner = [Section(self.document, item, f"{self._at(key)}[{index}]") for index, item in enumerate(items)]
        self._inner += inner
        return inner

    def ignore(self, *keys: str) -> None:
        for key in keys:
            self._unread.pop(key, None)

    def lose(self, key: str, why: str) -> None:
        self.ignore(key)
        self._losses.append(f"{self._at(key)}: {why}")

    def lose_if_set(self, key: str, why: str) -> None:
        self.ignore(key)
        if self._values.get(key):
            self.lose(key, why)

    def losses(self) -> Iterator[str]:
        yield from self._losses
        yield from (f"{self._at(key)}: an unknown field" for key in self._unread)
        for inner in self._inner:
            yield from inner.losses()

    def invalid(self, key: str, cause: object) -> Invalid:
        return self.document.invalid(f"{self._at(key)}: {cause}")

    def _at(self, key: str) -> str:
        return f"{self._path}.{key}".lstrip(".")
