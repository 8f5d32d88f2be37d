"""Parts of an object whose schema is not ours. Each knows its path, so that a problem can name the field."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from gatekeeper.core.model import quantity

#: What a role or an object may be called. Such text is safe in a message and in a URL.
NAME = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_.]{0,252}")
_LARGEST = 2**63
_DECIMAL = re.compile(r"-?[0-9]{1,18}(?:\.[0-9]{1,18})?")
_JVM_SIZE = re.compile(r"([0-9]{1,18}) ?(?:([kmgtp])b?|(b))?", re.IGNORECASE | re.ASCII)


class Problem(NamedTuple):
    """Why an object gives no minimum, in one line that begins with the field."""

    text: str


class Malformed(ValueError):
    """An object's field is invalid. The error's text becomes a `Problem`."""


@dataclass(frozen=True, slots=True)
class Value:
    """A field of an object, or a constant of a row, with checked conversions that raise Malformed."""

    #: `None` if the field is absent.
    data: Any
    #: The field's path in the object. Empty for a constant of the row.
    path: str = ""

    def at(self, key: str) -> "Value":
        """A field of this map. Below an absent field, all are absent."""
        if self.data is not None and not isinstance(self.data, dict):
            raise self.is_not("a map")
        step = f".{key}" if key.isidentifier() and NAME.fullmatch(key) else f"[{quantity.quote(key)}]"
        return Value((self.data or {}).get(key), self.path + step)

    def entries(self, most: int) -> Iterator[tuple[str, "Value"]]:
        """A map's entries in the order of their keys, which is the API server's."""
        if not isinstance(self.data, dict | None):
            raise self.is_not("a map")
        self._limit(most)
        return ((key, self.at(key)) for key in sorted(self.data or ()))

    def items(self, most: int) -> list["Value"]:
        if not isinstance(self.data, list | None):
            raise self.is_not("a list")
        self._limit(most)
        return [Value(item, f"{self.path}[{index}]") for index, item in enumerate(self.data or ())]

    def _limit(self, most: int) -> None:
        if len(self.data or ()) > most:
            raise self.malformed(f"it has {len(self.data):,} entries, and at most {most} are read")

    def text(self) -> str:
        if not isinstance(self.data, str | None):
            raise self.is_not("text")
        return self.data or ""

    def name(self) -> str:
        if not NAME.fullmatch(text := self.text()):
            raise self.is_not("a name of letters, digits, '-', '_' and '.'")
        return text

    def number(self) -> Fraction:
        """The value as a number. Text is accepted too, since Spark's and Flink's settings are maps of text."""
        data = self.data
        if type(data) in (int, float, Fraction) and abs(data) < _LARGEST:
            return Fraction(str(data) if isinstance(data, float) else data)
        if isinstance(data, str) and _DECIMAL.fullmatch(data):
            return Fraction(data)
        raise self.is_not("a number below 2^63")

    def count(self) -> int:
        if (number := self.number()) < 0 or number.denominator != 1:
            raise self.is_not("a whole number from 0 up")
        return int(number)

    def quantity(self) -> str:
        text = self.data if isinstance(self.data, str) else f"{math.ceil(self.number() * quantity.ONE)}m"
        try:
            quantity.parse(text)
        except ValueError:
            raise self.is_not("a quantity such as 2, 0.5, 500m or 10Gi") from None
        return text

    def bytes(self, unit: int = 1) -> int:
        """The value in bytes, read as JVM programs write sizes: `512m` is 512Mi, and a bare number counts in `unit`."""
        if not isinstance(self.data, str):
            return self.count() * unit
        if match := _JVM_SIZE.fullmatch(self.data):
            suffix = (match[2] or match[3] or "").lower()
            return int(match[1]) * (1 << 10 * "bkmgtp".index(suffix) if suffix else unit)
        try:
            return quantity.parse(self.data) // quantity.ONE
        except ValueError:
            raise self.is_not("a size such as 512m or 2g") from None

    def is_not(self, form: str) -> Malformed:
        if self.data is None:
            return self.malformed("it is missing")
        if isinstance(self.data, str):
            return self.malformed(f"{quantity.quote(self.data)} is not {form}")
        if isinstance(self.data, int | float | Fraction) and -_LARGEST < self.data < _LARGEST:
            return self.malformed(f"{str(self.data).lower()[:40]} is not {form}")
        return self.malformed(f"it is not {form}")

    def malformed(self, cause: str) -> Malformed:
        return Malformed(f"{self.path or 'a constant in its row'}: {cause}")


def first(*values: Value) -> Value:
    """The first value that is present. If all are absent, the first, so that an error names its field."""
    return next((value for value in values if value.data is not None), values[0])
