"""An object of another system, as `kubectl get` prints it or as it was written."""

import re
from collections.abc import Iterator
from contextlib import suppress

from gatekeeper.core.model.quantity import quote
from gatekeeper.importing.section import Section
from gatekeeper.offline.documents import Document
from gatekeeper.sources import forms

#: What the API server and controllers keep in `metadata`. None of it is a setting.
_BOOKKEEPING = (
    *("uid", "resourceVersion", "generation", "selfLink", "managedFields", "ownerReferences", "finalizers"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "generateName"),
)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_NAMESPACE = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")


class Original:
    """An object of another system that is being imported."""

    def __init__(self, document: Document, namespaced: bool) -> None:
        """Read and check the document's metadata. Raises Invalid."""
        self.document, self.kind = document, document.kind
        self.body = Section(document, document.body)
        self.body.ignore("apiVersion", "kind", "status")
        metadata = self.body.section("metadata")
        metadata.ignore(*_BOOKKEEPING)
        self.name, given = metadata.name("name"), metadata.get("namespace", str)
        if len(self.name) > forms.LONGEST_NAME:
            raise metadata.invalid("name", f"it is longer than {forms.LONGEST_NAME} characters")
        self.namespace = given or "default" if namespaced else ""
        if namespaced and not _NAMESPACE.fullmatch(self.namespace):
            raise metadata.invalid("namespace", f"{quote(self.namespace)} is not a namespace's name")
        if namespaced and not given:
            metadata.lose("namespace", "it is missing, and is read as default")
        for part in ("labels", "annotations"):
            if keys := sorted((metadata.get(part, dict[str, object]) or {}).keys() - {_LAST_APPLIED}):
                metadata.lose(part, ", ".join(keys))
        self.spec = self.body.section("spec")

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"

    def losses(self) -> Iterator[str]:
        """The object's fields that do not carry over. Complete only once its system's reader has finished."""
        return (f"{self}: {loss}" for loss in self.body.losses())


def is_requested(resource: str) -> bool:
    """Whether a pod can request a resource under this very name. `vcore` and `limits.cpu` are our own spellings."""
    with suppress(ValueError):
        return forms.resource_name(resource) == resource and not resource.startswith("limits.")
    return False
