"""The objects in a file, each of which knows where it came from."""

import gc
import json
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from gatekeeper import bounded_yaml
from gatekeeper.kube import wire
from gatekeeper.offline import syntax
from gatekeeper.sources import forms

T = TypeVar("T")


class Invalid(Exception):
    """An error in an input file. The message names the file and the field."""


@dataclass(frozen=True, eq=False)
class Document:
    """One object from a file, with the file's name and the line where the object starts."""

    file: str
    line: int
    body: dict[str, Any]
    #: The raw text of a document without a kind. Its reader may not want `no` and `010` taken for values.
    text: str = ""
    #: For an object that an operator would make: the document that it would be made for.
    origin: "Document | None" = None

    @property
    def kind(self) -> str:
        return self.text_at("kind")

    @property
    def group(self) -> str:
        return self.text_at("apiVersion").rpartition("/")[0]

    @property
    def is_custom(self) -> bool:
        return "." in self.group

    @property
    def is_saved(self) -> bool:
        """Whether the object was saved from a cluster."""
        return self.origin.is_saved if self.origin else bool(self.at("metadata.uid"))

    def at(self, path: str) -> Any:
        """The value at a path such as `spec.jobs[0].template`, or `None`."""
        value: Any = self.body
        for key in path.replace("]", "").replace("[", ".").split("."):
            if isinstance(value, list) and key.isdecimal():
                value = dict(enumerate(value)).get(int(key))
            else:
                value = value.get(key) if isinstance(value, dict) else None
        return value

    def text_at(self, path: str) -> str:
        return value if isinstance(value := self.at(path), str) else ""

    def field(self, path: str, shape: type[T]) -> T:
        """The map at `path`, converted to `shape`. An absent map is read as empty."""
        return self.convert({} if (value := self.at(path)) is None else value, shape, path)

    def convert(self, value: Any, shape: type[T], path: str = "") -> T:
        """Convert `value` to `shape`, or raise Invalid naming `path`. The result shares nothing with `value`."""
        try:
            return msgspec.convert(_without_nulls(value), shape)
        except msgspec.ValidationError as error:
            advice = "; put the value in quotes" if "Expected `str`, got" in str(error) else ""
            raise self.invalid(forms.located(error, path) + advice) from None

    def metadata(self, namespaced: bool = False) -> wire.Metadata:
        """The object's checked metadata.

        Its UID and its owners' UIDs are made from names, since only a saved object has a real UID.
        """
        metadata = self.field("metadata", wire.Metadata)
        if not metadata.name:
            if not (prefix := self.text_at("metadata.generateName")):
                raise self.invalid("metadata.name is missing")
            metadata.name = f"{prefix}{zlib.crc32(ascii((self.file, self.line, self.body)).encode()):08x}"
        if max(len(metadata.name), len(metadata.namespace)) > forms.LONGEST_NAME:
            raise self.invalid(f"metadata.name or metadata.namespace is longer than {forms.LONGEST_NAME} characters")
        if metadata.creation_timestamp and not metadata.creation_timestamp.tzinfo:
            raise self.invalid("metadata.creationTimestamp: it needs a time zone, such as Z")
        # The API server ignores a namespace on a kind that has none, and kustomize often sets one.
        metadata.namespace = metadata.namespace or "default" if namespaced else ""
        metadata.uid = uid_of(self.kind, metadata.namespace, metadata.name)
        for owner in metadata.owner_references:
            owner.uid = uid_of(owner.kind, metadata.namespace, owner.name)
        return metadata

    def makes(self, api_version: str, kind: str, name: str, spec: Any, **metadata: Any) -> "Document":
        """An object that this one's operator would make, and this one would control."""
        own = self.metadata(namespaced=True)
        owner = {"apiVersion": self.text_at("apiVersion"), "kind": self.kind, "name": own.name, "controller": True}
        metadata |= {"name": name, "namespace": own.namespace, "ownerReferences": [owner]}
        body = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": _without_nulls(spec)}
        return Document(self.file, self.line, body, origin=self)

    def invalid(self, cause: object) -> Invalid:
        if self.origin:
            return self.origin.invalid(f"its {self.kind}: {cause}")
        subject = f"{self.kind} {self.text_at('metadata.name')}".strip()[:120]
        return Invalid(f"{self.file}:{self.line}: {subject}{': ' if subject else ''}{cause}")


def uid_of(kind: str, namespace: str, name: str) -> str:
    return f"{kind}/{namespace}/{name}"


def name_of(file: str) -> str:
    return "(stdin)" if file == "-" else file


def read(file: str) -> list[Document]:
    """Read the documents in a file, or in standard input for `-`. A list gives a document for each item."""
    name, text = name_of(file), text_of(file)
    # Parsing makes millions of containers and no cycle, so the garbage collector would only slow it.
    gc.disable()
    try:
        parsed = syntax.parse(text)
    except bounded_yaml.Refused as error:
        raise Invalid(f"{name}:{error.line}: {error.problem}") from None
    finally:
        gc.enable()
    documents: list[Document] = []
    for body, line, span in parsed:
        if isinstance(body, dict) and not body.get("kind"):
            documents.append(Document(name, line, body, text[span]))
        else:
            documents += _objects(name, line, body, {})
    return documents


def text_of(file: str) -> str:
    """The decoded text of a file, or of standard input for `-`. Raises Invalid."""
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            data = stream.read(syntax.LARGEST + 1)
        if len(data) > syntax.LARGEST:
            raise Invalid(f"{name_of(file)}: it is larger than {syntax.LARGEST >> 20} MiB; split it")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise Invalid(f"{name_of(file)}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise Invalid(f"{name_of(file)}: {error.reason} at byte {error.start}; save it as UTF-8") from None


def _objects(file: str, line: int, body: Any, implied: dict[str, Any]) -> Iterator[Document]:
    if body is None:
        return
    if not isinstance(body, dict):
        raise Invalid(f"{file}:{line}: this document is not a Kubernetes object, with a kind and a name")
    document = Document(file, body.line if isinstance(body, bounded_yaml.Map) else line, implied | body)
    if not (document.kind.endswith("List") and "items" in body):
        yield document
        return
    if not isinstance(body["items"], list | None):
        raise document.invalid("items: it must be a list")
    # The API server leaves the kind off the items of a PodList.
    implied = {"apiVersion": body.get("apiVersion"), "kind": document.kind.removesuffix("List")}
    for item in body["items"] or []:
        yield from _objects(file, document.line, item, implied)


def _without_nulls(value: Any) -> Any:
    """Copy a value without its null keys: a key with nothing after it counts as absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
