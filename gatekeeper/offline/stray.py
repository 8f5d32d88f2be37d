"""The warning of the policy quota-gatekeeper-workloads: a key on a workload's own metadata that no pod will have."""

from contextlib import suppress
from typing import Any

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.offline.documents import Document, Invalid
from gatekeeper.sources import table
from gatekeeper.sources.gangs import Kinds
from gatekeeper.webhook.jobs import PLACES
from gatekeeper.webhook.mutation import KEYS

_BUILT_IN_TEMPLATES = ("spec.template", "spec.jobTemplate", "spec.jobTemplate.spec.template")


def warning(document: Document, kinds: Kinds, template: wire.Metadata | None) -> str | None:
    """The warning for a workload, if any. `template` is its pods' metadata as the webhook has left it, if known."""
    kind = kinds.get(document.group, document.kind)
    belongs = next((row.get("belongs") for row in table.rows() if _is_of(document, row)), None)
    if not (kind or belongs):
        return None
    with suppress(Invalid):
        own, templates = document.field("metadata", wire.Metadata), []
        if not document.is_custom or document.group == "argoproj.io":
            templates = [document.field(path, wire.Object).metadata for path in _BUILT_IN_TEMPLATES]
            templates += filter(None, [template])
        passed_on = {each for inner in templates for place in PLACES for each in getattr(inner, place).items()}
        places = [getattr(own, place) for place in PLACES if not (kind and place in kind.copies)]
        stray = [key for key in KEYS if any(key in keys and (key, keys[key]) not in passed_on for keys in places)]
        if names.PRIORITY in own.annotations and names.QUEUE in stray:
            # Beside a priority, the queue says whose owners may raise that priority.
            stray.remove(names.QUEUE)
        if stray and not own.controller:
            return (
                f"{', '.join(stray)}: no effect on the metadata of the {document.kind} itself. "
                f"Such keys belong in {belongs or 'the metadata of its pods'}."
            )
    return None


def _is_of(document: Document, row: dict[str, Any]) -> bool:
    """A built-in kind is known by its name alone."""
    return bool(row["kind"] == document.kind and (row["group"] == document.group or not document.is_custom))
