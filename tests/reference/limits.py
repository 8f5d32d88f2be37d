"""Limits, from each constant that has `#: Limit (TOPIC): ...` above it."""

from importlib import import_module

from tests.reference.markdown import table
from tests.reference.source import marked

_TOPICS = ("queues", "pods", "Jobs", "eviction", "automatic gangs", "the controller", "files", "YuniKorn")


def blocks():
    yield "# Limits on size and rate"
    yield "The [API](api.md) has the bounds of each field."
    rows = {topic: [] for topic in _TOPICS}
    for match, module, line in marked(r"Limit \(([\w ]+)\): (.*)"):
        value = eval(line.partition("=")[2].rstrip(","), vars(import_module(module)))
        rows[match[1]].append((match[2], _size(value) if match[2].startswith("Bytes") else f"{value:,}"))
    for topic in _TOPICS:
        yield f"## {topic[0].upper()}{topic[1:]}"
        yield table(("What", "At most"), rows[topic])


def _size(count):
    return next(
        f"{count >> bits:,}{unit}" for bits, unit in ((20, " MiB"), (10, " KiB"), (0, "")) if not count % 2**bits
    )
