"""Parses a file's text as kubectl does: as a series of JSON objects if possible, and else as YAML."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from gatekeeper import bounded_yaml
from gatekeeper.bounded_yaml import Malformed, Parsed, Refused
from gatekeeper.core.model.quantity import quote

#: Limit (files): Bytes in a file for `simulate` or `import`, with aliases expanded.
LARGEST = 64 << 20
#: Limit (files): Levels in a file.
DEEPEST = 64
#: Limit (files): Values in a file, with aliases expanded.
MOST_VALUES = 10_000_000

_JSON_START = re.compile(r'\s*\{\s*"')
_SPACE = re.compile(r"\s*")
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(bounded_yaml.NULLS),
    **dict.fromkeys(("true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"), True),
    **dict.fromkeys(("false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"), False),
}
# What is too long for 64 bits stays text.
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,18}|0x[0-9a-fA-F]{1,16}|0o[0-7]{1,21}|0b[01]{1,64})")
_OCTAL = re.compile(r"[-+]?0[0-7]{1,21}")
_FRACTION = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TAGS: dict[str, tuple[type, ...]] = {"null": (type(None),), "bool": (bool,), "int": (int,), "float": (int, float)}


def parse(text: str) -> list[Parsed]:
    """Parse text into its documents. Raises Refused, with a problem that is ready to show."""
    as_json = None
    if _JSON_START.match(text):
        try:
            return list(_json_documents(text))
        except json.JSONDecodeError as error:
            as_json = Refused(error.lineno, f"this is not valid JSON: {error.msg}, at column {error.colno}")
    try:
        return list(bounded_yaml.documents(text, _KUBECTL))
    except Malformed as error:
        # The reading that got further is the one that was meant.
        if as_json and as_json.line >= error.line:
            raise as_json from None
        raise Refused(error.line, f"this is not valid YAML: {_explain(error, text)}") from None


def _explain(error: Malformed, text: str) -> str:
    before, line = ["", "", *text.splitlines()[: error.line]][-2:]
    # Quoted, so that a tab or a non-breaking space shows.
    problem = f"{error.problem}, in {quote(line)}"
    if isinstance(error, bounded_yaml.Repeated):
        return f"{problem}; is a '---' missing?"
    # After a colon, a non-breaking space makes the key part of some text, which is noticed only a line later.
    return f"{problem}; the line before has a non-breaking space" if "\xa0" in before else problem


def _resolve(text: str, tag: str | None) -> Any:
    """The value of a YAML scalar. As for kubectl, and unlike in PyYAML, a date, `12:30` and `=` are text."""
    if tag is None:
        return _plain(text)
    if (name := tag.removeprefix("tag:yaml.org,2002:")) not in _TAGS:
        return text
    if type(value := _plain(text)) not in _TAGS[name]:
        raise ValueError(f"{quote(text)} is not a !!{name}")
    return value


def _plain(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    digits = text if text.startswith("_") else text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    return float(digits) if _FRACTION.fullmatch(digits) else text


_KUBECTL = bounded_yaml.Dialect(
    _resolve, repeats_merges=True, deepest=DEEPEST, most_values=MOST_VALUES, most_characters=LARGEST
)


def _json_documents(text: str) -> Iterator[Parsed]:
    """Parse a series of JSON objects.

    The YAML parser will not do: YAML has no surrogate pairs, forbids some characters, and is far slower.
    """
    if text.count(",") > MOST_VALUES:
        raise Refused(1, f"it has more than {MOST_VALUES:,} values")
    decoder = json.JSONDecoder(object_pairs_hook=_json_object, parse_int=_plain)
    line, previous, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line += text.count("\n", previous, start)
        try:
            value, end = decoder.raw_decode(text, start)
            _check_depth(value)
            msgspec.json.encode(value)
        except RecursionError:
            raise Refused(line, f"it is nested more than {DEEPEST} levels deep") from None
        except KeyError as error:
            raise Refused(line, f"the key {quote(error.args[0])} comes twice in one object") from None
        except UnicodeEncodeError as error:
            raise Refused(line, f"{quote(error.object)} has half of a surrogate pair") from None
        yield Parsed(value, line, slice(start, end))
        previous = start


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(built := dict(pairs)) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return built


def _check_depth(value: Any, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > DEEPEST:
            raise RecursionError
        for each in value.values() if isinstance(value, dict) else value:
            _check_depth(each, depth + 1)
