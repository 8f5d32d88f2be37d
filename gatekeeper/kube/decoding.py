"""Decodes the API server's JSON. Every answer, event and review goes through `decode`.

The API server stores more than Python reads: values nested 10,000 deep, bytes that are no UTF-8 and
years outside 1 to 9999. No decision rests on such values, so they are replaced and the rest of the object is kept.
"""

import re
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from gatekeeper.kube.errors import Undecodable

T = TypeVar("T")

#: Lists and maps below this depth are read as empty. The deepest field that we read is at 10.
DEEPEST = 64
#: The API server's own limit on nesting, plus room for a list or review around the object.
_DEEPEST_STORED = 10_100

_UP_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+(?:([\[{])|[\]}])')
_LONE_SURROGATE = re.compile(rb"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)
_YEAR_OUT_OF_RANGE = re.compile(rb'Timestamp":\s*"(?:(0000|-\d+)|\d{5,})-\d\d-\d\dT\d\d:\d\d:\d\dZ"')
_EARLIEST, _LATEST = b'Timestamp":"0001-01-01T00:00:00Z"', b'Timestamp":"9999-12-31T23:59:59Z"'
_FAILURES = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def decode(data: bytes | msgspec.Raw, shape: type[T]) -> T:
    """Decode JSON into `shape`. Raises Undecodable if the data is not JSON of that shape."""
    decoder, holds_any = _decoder(shape)  # type: ignore[arg-type]
    found: T
    # An `Any` that is just shallow enough to decode would fail later, when it is compared or printed.
    if not holds_any:
        try:
            found = decoder.decode(data)
            return found
        except _FAILURES:
            pass
    try:
        found = decoder.decode(_readable(bytes(data)))
        return found
    except _FAILURES as error:
        raise Undecodable(str(error)) from None


@cache
def _decoder(shape: Any) -> tuple[msgspec.json.Decoder[Any], bool]:
    return msgspec.json.Decoder(shape), _holds_any(inspect.type_info(shape))


def _holds_any(kind: inspect.Type) -> bool:
    match kind:
        case inspect.StructType(fields=fields):
            return any(_holds_any(field.type) for field in fields)
        case inspect.UnionType(types=choices):
            return any(map(_holds_any, choices))
        case inspect.CollectionType(item_type=inner) | inspect.DictType(value_type=inner):
            return _holds_any(inner)
    return isinstance(kind, inspect.AnyType)


def _readable(data: bytes) -> bytes:
    data = _shallow(data).decode(errors="replace").encode()
    data = _LONE_SURROGATE.sub(lambda match: match[1] or rb"\ufffd", data)
    return _YEAR_OUT_OF_RANGE.sub(lambda match: _EARLIEST if match[1] else _LATEST, data)


def _shallow(data: bytes) -> bytes:
    kept, kept_from, position, depth = [], 0, 0, 0
    while bracket := _UP_TO_BRACKET.match(data, position):
        position = bracket.end()
        if bracket.lastindex:
            depth += 1
            if depth == DEEPEST:
                kept.append(data[kept_from:position])
            elif depth > _DEEPEST_STORED:
                raise Undecodable("it is nested too deeply")
        else:
            if depth == DEEPEST:
                kept_from = position - 1
            depth -= 1
    return b"".join(kept) + (data[kept_from:] if depth < DEEPEST else b"")
