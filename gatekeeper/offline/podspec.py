"""A pod's spec as the API server would store it: checked, and with its defaults."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from gatekeeper import names
from gatekeeper.core.model import quantity
from gatekeeper.kube import wire
from gatekeeper.offline.documents import Document
from gatekeeper.sources import forms
from gatekeeper.sources.gangs.templates import with_defaults
from gatekeeper.sources.pods import constraints

#: By name, what each PriorityClass sets in a pod's spec. The default class is under the empty name too.
Priorities = Mapping[str, Mapping[str, Any]]


def read(document: Document, path: str, priorities: Priorities, built: Any = None) -> wire.PodSpec:
    """Read and check the pod spec at `path`, and add its defaults.

    `built`, if given, is what an operator makes of that spec, and is read instead.
    """
    fields = document.convert(built, dict[str, Any], path) if built else document.field(path, dict[str, Any])
    if not fields.get("containers"):
        raise document.invalid(f"{path}.containers is missing")
    requested: set[str] = set()
    for key in ("containers", "initContainers"):
        fields[key] = document.convert(fields.get(key, []), list[dict[str, Any]], f"{path}.{key}")
        for index, container in enumerate(fields[key]):
            resources = _resources(document, container.get("resources"), f"{path}.{key}[{index}].resources", set())
            container["resources"] = resources
            requested.update(resources.requests)
    fields["resources"] = _resources(document, fields.get("resources"), f"{path}.resources", requested)
    fields["overhead"] = _quantities(document, fields.get("overhead"), f"{path}.overhead")
    fields = {**priorities.get(str(fields.get("priorityClassName", "")), {}), **fields}
    # Only a release's write reads the tolerations.
    fields.pop("tolerations", None)
    return document.convert(fields, wire.PodSpec, path)


def _resources(document: Document, written: Any, path: str, requested: set[str]) -> wire.Requirements:
    parts = document.convert(written or {}, dict[str, Any], path)
    if unknown := sorted(parts.keys() - {"requests", "limits", "claims"}):
        raise document.invalid(f"{path}: unknown field {quantity.quote(unknown[0])}; use requests or limits")
    requests, limits = (_quantities(document, parts.get(key), f"{path}.{key}") for key in ("requests", "limits"))
    return with_defaults(requests, limits, requested)


def _quantities(document: Document, written: Any, path: str) -> wire.Quantities:
    amounts = {
        name: str(value) for name, value in document.convert(written or {}, dict[str, str | int | float], path).items()
    }
    for name, text in amounts.items():
        try:
            if name not in forms.OVERCOMMITTED and not forms.is_extended(name):
                raise ValueError("a pod can request cpu, memory, ephemeral-storage or a name such as nvidia.com/gpu")
            quantity.parse(text)
        except ValueError as error:
            raise document.invalid(f"{path}.{name}: {error}") from None
    return amounts


def gated(spec: wire.PodSpec) -> wire.PodSpec:
    """The spec as the webhook leaves it: with our gate, and with a required node affinity in place of `nodeName`."""
    spec = replace(spec, scheduling_gates=[*spec.scheduling_gates, wire.Gate(name=names.GATE)])
    if not spec.node_name:
        return spec
    pin, terms = constraints.pin_to(spec.node_name), spec.required_terms or (wire.NodeSelectorTerm(),)
    required = wire.NodeSelector(node_selector_terms=tuple(replace(term, match_fields=(pin,)) for term in terms))
    nodes = wire.NodeAffinity(required_during_scheduling_ignored_during_execution=required)
    return replace(spec, node_name="", affinity=wire.Affinity(node_affinity=nodes))
