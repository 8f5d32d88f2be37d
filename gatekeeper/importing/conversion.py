"""From documents to a plan, and from a plan to text."""

import re
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import Any

import yaml

from gatekeeper import names
from gatekeeper.core.model.records import ROOT, Mode
from gatekeeper.importing import resourcequota, volcano, yunikorn
from gatekeeper.importing.kueue import configuration as kueue_configuration
from gatekeeper.importing.kueue import queues as kueue
from gatekeeper.importing.kueue.access import Namespaces
from gatekeeper.importing.original import Original
from gatekeeper.importing.plan import Plan
from gatekeeper.offline.documents import Document, Invalid
from gatekeeper.offline.simulation import Simulation
from gatekeeper.offline.yunikorn import is_configuration
from gatekeeper.sources.gangs import Kinds

#: Limit (files): Objects for one `import`, besides Namespaces.
MOST_OBJECTS = 20_000

_GROUPS = {
    **dict.fromkeys(
        ("ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor", "WorkloadPriorityClass"), "kueue.x-k8s.io"
    ),
    "Queue": "scheduling.volcano.sh",
    "ResourceQuota": "",
}
_NAMESPACED = ("LocalQueue", "ResourceQuota")


def of_all(documents: list[Document], mode: Mode) -> Plan:
    """Plan the queues for all `documents`. The queues are in `mode`, and pass `simulate`. Raises Invalid."""
    plan = Plan()
    originals: dict[str, Original] = {}
    configuration, labels, skipped = [], {}, Counter[str]()
    of_kueue: list[Document] = []
    for document in documents:
        if found := kueue_configuration.within(document):
            of_kueue += found
        elif is_configuration(document):
            configuration.append(document)
        elif not document.kind:
            raise document.invalid("kind is missing")
        elif _is_ours(document):
            continue
        elif _GROUPS.get(document.kind) == document.group:
            _register(originals, Original(document, document.kind in _NAMESPACED))
        elif document.kind == "Namespace":
            metadata = document.metadata()
            labels[metadata.name] = metadata.labels
        else:
            skipped[f"{document.kind} ({document.text_at('apiVersion') or 'no apiVersion'})"[:200]] += 1
    kinds: defaultdict[str, list[Original]] = defaultdict(list)
    for _, original in sorted(originals.items()):
        kinds[original.kind].append(original)

    kueue.read(plan, kinds, Namespaces(labels), kueue_configuration.read(plan, of_kueue))
    volcano.read(plan, kinds["Queue"])
    resourcequota.read(plan, kinds["ResourceQuota"])
    if configuration:
        yunikorn.read(plan, configuration)
    plan.losses += (loss for _, original in sorted(originals.items()) for loss in original.losses())
    plan.losses += (f"{count} of the kind {kind}, which is not imported" for kind, count in sorted(skipped.items()))
    _finish(plan, mode)
    return plan


def as_yaml(plan: Plan) -> str:
    return yaml.dump_all((document.body for document in plan.documents()), Dumper=_ForKubectl, sort_keys=False)


def _is_ours(document: Document) -> bool:
    """Whether this is the chart's ResourceQuota, which only admits the replicas' priority class."""
    if document.kind != "ResourceQuota" or document.text_at("metadata.name") != names.PRODUCT:
        return False
    return document.metadata().labels.get("app.kubernetes.io/name") == names.PRODUCT


def _register(originals: dict[str, Original], original: Original) -> None:
    if (first := originals.setdefault(str(original), original)) is not original:
        where = f"{first.document.file}:{first.document.line}"
        raise original.document.invalid(f"metadata.name: it is already defined at {where}")
    if len(originals) > MOST_OBJECTS:
        raise original.document.invalid(f"there are more than {MOST_OBJECTS:,} objects to import")


def _finish(plan: Plan, mode: Mode) -> None:
    plan.name_queues()
    plan.queues.sort(key=lambda draft: draft.name.split("."))
    # A namespace with a default queue may use another only if a list names it.
    for namespace, default in plan.defaults.items():
        for draft in plan.uses[namespace].keys() - {default}:
            draft.spec.setdefault("namespaces", ["*"])
    # The mode is set on every queue, so that any part of the output is safe to apply alone.
    for draft in plan.drafts():
        draft.spec = {"mode": mode.value, **draft.spec}
    if plan.root:
        plan.warnings.append(f"the queue {ROOT} replaces any that you have, and your other queues inherit its mode")
    simulation = Simulation(plan.documents(), (), Kinds(()), datetime.now(UTC))
    if simulation.errors:
        raise Invalid(simulation.errors[0])
    plan.warnings += simulation.warnings


class _ForKubectl(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# kubectl takes `y`, `1e3` and `09` for other things than text, so they need the quotes that PyYAML would leave off.
_ForKubectl.add_implicit_resolver(
    "!quoted", re.compile(r"(?:[yYnN]|[0-9][0-9_.]*(?:[eE][-+]?[0-9]+)?|0[oOxXbB]\w+)$"), list("yYnN0123456789")
)
