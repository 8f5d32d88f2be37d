"""The keys on pods and namespaces, from the comments on their names."""

from gatekeeper import names
from gatekeeper.sources.gangs import identity
from gatekeeper.sources.pods import annotations
from gatekeeper.webhook import cleanup, jobs
from tests.reference.markdown import code, table
from tests.reference.source import comments, sections


def blocks():
    yield "# Annotations, labels and the gate"
    rows = [*_keys(names, f"{names.GROUP}/"), *_keys(annotations, "yunikorn.apache.org/")]
    yield table(("Key", "Is", "Meaning"), rows)
    yield sections(annotations)
    yield sections(jobs)
    yield sections(cleanup)
    yield sections(identity)
    yield f"{comments(identity)['APPLICATION_LABELS']} {code(*identity.APPLICATION_LABELS)}."


def _keys(module, prefix):
    described = comments(module)
    for name, value in vars(module).items():
        if name.isupper() and isinstance(value, str) and value.startswith(prefix):
            yield code(value), *described[name].split(". ", 1)
