"""What is wrong with a QuotaQueue's or a QuotaFlavor's document."""

import difflib
from typing import Any

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.quantity import quote
from gatekeeper.offline.documents import Document
from gatekeeper.sources.queues import quotaflavor, quotaqueue
from gatekeeper.sources.queues.warnings import warnings

#: Our own kinds, each with the fields of its spec.
KINDS = {"QuotaQueue": quotaqueue.FIELDS, "QuotaFlavor": quotaflavor.FIELDS}


def check_fields(document: Document) -> None:
    """Raise Invalid for a wrong apiVersion or kind, or an unknown field.

    The API server refuses an unknown field, where we would only overlook it.
    """
    body = document.body
    kind = "QuotaFlavor" if "flavo" in document.kind.lower() else "QuotaQueue"
    if (body.get("apiVersion"), document.kind) != (quotaqueue.API_VERSION, kind):
        raise document.invalid(f"write apiVersion: {quotaqueue.API_VERSION} and kind: {kind}")
    known: list[tuple[str, Any, tuple[str, ...]]] = [
        ("", body, ("apiVersion", "kind", "metadata", "spec", "status")),
        ("spec.", body.get("spec"), KINDS[kind]),
    ]
    for path, fields, allowed in known:
        if not isinstance(fields, dict):
            continue
        for key in map(str, fields):
            if key not in allowed:
                guess = "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(key, allowed, 1))
                raise document.invalid(f"unknown field {quote(path + key)}{guess}")


def check_flavor(document: Document) -> None:
    if isinstance(problem := quotaflavor.declare(document.metadata().name, document.body.get("spec")), str):
        raise document.invalid(problem)


def review(document: Document, engine: Engine) -> tuple[str | None, list[str]]:
    """A QuotaQueue's own problem, if any, and its warnings. Call once `engine` has all the queues."""
    name = document.metadata().name
    queue = engine.tree.queues[quotaqueue.path_of(name)]
    problem = quotaqueue.declare(name, document.body.get("spec")).settings.problem
    # Below an invalid ancestor, a percentage has no base through no fault of its own.
    if not problem and queue.invalid_by is queue and queue.spec:
        problem = queue.spec.problem
    return problem, list(warnings(queue))
