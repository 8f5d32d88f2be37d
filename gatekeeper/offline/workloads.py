"""The pods that a document would make, as the API server would store them."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from gatekeeper.core import quantity
from gatekeeper.kube import wire
from gatekeeper.offline.documents import Document
from gatekeeper.queues import forms

T = TypeVar("T")

KINDS = ("Pod", "Job", "Deployment", "ReplicaSet", "StatefulSet")
#: Kubernetes' own limit for a cluster.
MOST_PODS = 150_000

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class _Controls(wire.Wire):
    replicas: _Count = 1
    parallelism: _Count = 1
    completions: _Count | None = None
    suspend: bool = False
    completion_mode: str = ""
    pod_management_policy: str = "OrderedReady"


def convert(document: Document, value: Any, shape: type[T], path: str = "") -> T:
    try:
        return msgspec.convert(_without_nulls(value), shape)
    except msgspec.ValidationError as error:
        advice = "; put the value in quotes" if "Expected `str`, got" in str(error) else ""
        raise document.invalid(forms.located(error, path) + advice) from None


def metadata_of(document: Document) -> wire.Metadata:
    metadata = convert(document, document.body.get("metadata") or {}, wire.Metadata, "metadata")
    prefix = (document.body.get("metadata") or {}).get("generateName")
    if not (metadata.name or prefix):
        raise document.invalid("metadata.name is missing")
    if len(metadata.name) > forms.LONGEST_NAME:
        raise document.invalid(f"metadata.name is longer than {forms.LONGEST_NAME} characters")
    metadata.name = (
        metadata.name or f"{prefix}{zlib.crc32(f'{document.file}:{document.line}:{document.body}'.encode()):08x}"
    )
    # The API server ignores a namespace on a kind that has none, and kustomize often sets one.
    metadata.namespace = metadata.namespace or "default" if document.kind in KINDS else ""
    metadata.uid = f"{document.kind}/{metadata.namespace}/{metadata.name}"
    return metadata


def is_ordered(document: Document) -> bool:
    """Whether each pod is created only once the one before it runs."""
    return document.kind == "StatefulSet" and _controls(document).pod_management_policy == "OrderedReady"


def pods_of(document: Document, priorities: Mapping[str, int]) -> Iterator[wire.Pod]:
    """`priorities` has the PriorityClasses by name, and the default one under the empty name."""
    kind, owner = document.kind, metadata_of(document)
    if kind == "Pod":
        yield wire.Pod(metadata=owner, spec=_spec(document, document.body.get("spec"), "spec", priorities))
        return
    controls = _controls(document)
    template = document.body["spec"].get("template")
    base = convert(document, template, wire.Object, "spec.template").metadata
    spec = _spec(document, template.get("spec"), "spec.template.spec", priorities)
    count = controls.replicas
    if kind == "Job":
        limit = controls.parallelism if controls.completions is None else controls.completions
        count = 0 if controls.suspend else min(controls.parallelism, limit)
    if count > MOST_PODS:
        raise document.invalid(f"it makes {count:,} pods, and a cluster holds at most {MOST_PODS:,}")
    index_label = (
        "apps.kubernetes.io/pod-index" if kind == "StatefulSet" else "batch.kubernetes.io/job-completion-index"
    )
    indexed = kind == "StatefulSet" or controls.completion_mode == "Indexed"
    for index in range(count):
        metadata = wire.Metadata(
            name=f"{owner.name}-{index}",
            namespace=owner.namespace,
            uid=f"{owner.uid}/{index}",
            labels=base.labels | ({index_label: str(index)} if indexed else {}),
            annotations=dict(base.annotations),
            owner_references=[wire.OwnerReference(kind=kind, name=owner.name, uid=owner.uid, controller=True)],
        )
        yield wire.Pod(metadata=metadata, spec=msgspec.structs.replace(spec))


def _controls(document: Document) -> _Controls:
    return convert(document, document.body.get("spec"), _Controls, "spec")


def _spec(document: Document, written: Any, path: str, priorities: Mapping[str, int]) -> wire.PodSpec:
    fields = convert(document, written, dict[str, Any], path)
    if not fields.get("containers"):
        raise document.invalid(f"{path}.containers is missing")
    requested: set[str] = set()
    for key in ("containers", "initContainers"):
        fields[key] = convert(document, fields.get(key, []), list[dict[str, Any]], f"{path}.{key}")
        for index, container in enumerate(fields[key]):
            resources = _resources(document, container.get("resources"), f"{path}.{key}[{index}].resources", set())
            container["resources"] = resources
            requested.update(resources["requests"])
    fields["resources"] = _resources(document, fields.get("resources"), f"{path}.resources", requested)
    fields["overhead"] = _quantities(document, fields.get("overhead"), f"{path}.overhead")
    fields.setdefault("priority", priorities.get(str(fields.get("priorityClassName", "")), 0))
    # Only whether a pod has node preferences matters, and not here.
    fields.pop("affinity", None)
    return convert(document, fields, wire.PodSpec, path)


def _resources(document: Document, written: Any, path: str, requested: set[str]) -> dict[str, wire.Quantities]:
    """A limit stands in for a missing request, except at pod level where containers have `requested` it."""
    parts = convert(document, written or {}, dict[str, Any], path)
    if unknown := sorted(parts.keys() - {"requests", "limits", "claims"}):
        raise document.invalid(f"{path}: unknown field {quantity.quote(unknown[0])}; use requests or limits")
    requests, limits = (_quantities(document, parts.get(key), f"{path}.{key}") for key in ("requests", "limits"))
    return {
        "requests": {name: text for name, text in limits.items() if name not in requested} | requests,
        "limits": limits,
    }


def _quantities(document: Document, written: Any, path: str) -> wire.Quantities:
    amounts = {
        name: str(value) for name, value in convert(document, written or {}, dict[str, str | int | float], path).items()
    }
    for name, text in amounts.items():
        try:
            if name not in forms.OVERCOMMITTED and not forms.is_extended(name):
                raise ValueError("a pod can request cpu, memory, ephemeral-storage or a name such as nvidia.com/gpu")
            quantity.parse(text)
        except ValueError as error:
            raise document.invalid(f"{path}.{name}: {error}") from None
    return amounts


def _without_nulls(value: Any) -> Any:
    """A key with nothing after it means the same as no key."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
