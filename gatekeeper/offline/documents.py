"""YAML and JSON files, read as `kubectl apply` would read them."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from gatekeeper.core.quantity import quote

LARGEST_FILE = 64 * 2**20
DEEPEST = 64
#: Values in one file, with each alias counted at the size that it stands for.
MOST_VALUES = 10_000_000


class Invalid(Exception):
    """Its text names the file and the field."""


@dataclass(frozen=True)
class Document:
    file: str
    line: int
    body: dict[str, Any]
    #: For a document without a kind, its YAML. Its reader may not want `no` and `010` taken for values.
    text: str = ""

    @property
    def kind(self) -> str:
        return str(self.body.get("kind") or "")

    def invalid(self, cause: object) -> Invalid:
        metadata = self.body.get("metadata")
        name = metadata.get("name", "") if isinstance(metadata, dict) else ""
        subject = f"{self.kind} {name}".strip()[:120]
        return Invalid(f"{self.file}:{self.line}: {subject}{': ' if subject else ''}{cause}")


def read(file: str) -> list[Document]:
    """`-` is standard input. A `List` gives its items."""
    name = "(stdin)" if file == "-" else file
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            data = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise Invalid(f"{name}: {error.strerror}") from None
    if len(data) > LARGEST_FILE:
        raise Invalid(f"{name}: it is larger than {LARGEST_FILE >> 20} MiB; split it")
    try:
        lines = _check(data)
        bodies = list(_load(data))
    except yaml.MarkedYAMLError as error:
        # The scanner notices a broken token only once it is past it.
        mark = (isinstance(error, yaml.scanner.ScannerError) and error.context_mark) or error.problem_mark
        number = mark.line + 1 if mark else 1
        # Quoted, so that a tab or a non-breaking space shows.
        text = b"".join(data.splitlines()[number - 1 : number]).decode(errors="replace")
        raise Invalid(f"{name}:{number}: this is not valid YAML: {error.problem}, in {quote(text)}") from None
    except yaml.reader.ReaderError as error:
        raise Invalid(f"{name}: {error.reason} at byte {error.position}; save it as UTF-8") from None
    # A value that does not match its tag, such as `!!bool maybe`.
    except (ValueError, LookupError, AttributeError) as error:
        raise Invalid(f"{name}: this is not valid YAML: {error}") from None
    return [each for line, loaded in zip(lines, bodies, strict=True) for each in _objects(name, line, *loaded)]


class _Constructor(yaml.constructor.SafeConstructor):
    """To PyYAML alone, a bare `=` is not text."""


_Constructor.add_constructor("tag:yaml.org,2002:value", _Constructor.construct_yaml_str)  # type: ignore[type-var]


def _load(data: bytes) -> Iterator[tuple[Any, str]]:
    for node in yaml.compose_all(data, yaml.CSafeLoader):
        kindless = isinstance(node, yaml.MappingNode) and all(key.value != "kind" for key, _ in node.value)
        text = yaml.serialize(node, Dumper=yaml.CSafeDumper) if kindless else ""
        yield _Constructor().construct_document(node), text


def _objects(file: str, line: int, body: Any, text: str = "") -> Iterator[Document]:
    if body is None:
        return
    if not isinstance(body, dict):
        raise Invalid(f"{file}:{line}: this document is not a Kubernetes object, with a kind and a name")
    if str(body.get("kind")).endswith("List") and isinstance(body.get("items"), list):
        for item in body["items"]:
            yield from _objects(file, line, item)
    else:
        yield Document(file, line, body, text)


@dataclass
class _Open:
    anchor: str | None
    values_before: int
    #: For a mapping, its keys so far.
    keys: set[str] | None
    children: int = 0


def _check(data: bytes) -> list[int]:
    """Each document's first line. Refuses, before anything is built, what would crash the loader, blow up, or
    silently lose a value."""
    lines: list[int] = []
    stack: list[_Open] = []
    sizes: dict[str | None, int] = {}
    values = 0
    for event in yaml.parse(data, yaml.CSafeLoader):
        problem = None
        if isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            sizes[closed.anchor] = values - closed.values_before
        elif isinstance(event, yaml.NodeEvent):
            if not stack:
                lines.append(event.start_mark.line + 1 if event.start_mark else 1)
            elif (keys := stack[-1].keys) is not None:
                stack[-1].children += 1
                if stack[-1].children % 2 and isinstance(event, yaml.ScalarEvent) and event.value != "<<":
                    if event.value in keys:
                        problem = f"the key {quote(event.value)} comes twice; is a '---' missing?"
                    keys.add(event.value)
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append(_Open(event.anchor, values, set() if isinstance(event, yaml.MappingStartEvent) else None))
            if isinstance(event, yaml.AliasEvent) and any(each.anchor == event.anchor for each in stack):
                problem = "an alias stands inside its own anchor"
            values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
            if len(stack) > DEEPEST or values > MOST_VALUES:
                problem = f"it has more than {DEEPEST} levels or {MOST_VALUES:,} values"
        if problem:
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]
    return lines
