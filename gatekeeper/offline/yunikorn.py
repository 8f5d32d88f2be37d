"""YuniKorn's configuration in a file: bare, in a ConfigMap or its data, or in its chart's values."""

from collections.abc import Iterable
from typing import Any

from gatekeeper.kube import wire
from gatekeeper.offline import workloads
from gatekeeper.offline.documents import Document
from gatekeeper.yunikorn.configuration import CONFIG_MAPS, Configuration
from gatekeeper.yunikorn.source import YuniKorn

_DEFAULTS, _CONFIGS = CONFIG_MAPS
_KEY = "queues.yaml"
_CHART_VALUE = "yunikornDefaults"


def is_configuration(document: Document) -> bool:
    if not document.kind and any(key in document.body for key in ("partitions", _KEY, _CHART_VALUE)):
        return True
    metadata, *parts = (document.body.get(key) for key in ("metadata", "data", "binaryData"))
    named = document.kind == "ConfigMap" and isinstance(metadata, dict) and metadata.get("name") in CONFIG_MAPS
    return named or any(isinstance(part, dict) and (_KEY in part or f"{_KEY}.gz" in part) for part in parts)


def configure(source: YuniKorn, documents: Iterable[Document]) -> Configuration:
    """Raises Invalid."""
    given: dict[str, Document] = {}
    for document in documents:
        name, content = _config_map(document)
        if (first := given.setdefault(name, document)) is not document:
            raise document.invalid(f"{name} is already given at {first.file}:{first.line}")
        source.config_maps[name].changed(
            workloads.convert(document, content | {"metadata": {"name": name}}, wire.ConfigMap)
        )
    source.flush()
    if source.problem:
        name, _, cause = source.problem.partition(": ")
        raise given[name].invalid(cause)
    assert source.partition.configuration is not None
    return source.partition.configuration


def _config_map(document: Document) -> tuple[str, dict[str, Any]]:
    body = document.body
    if document.kind or "data" in body or "binaryData" in body:
        if document.kind != "ConfigMap":
            raise document.invalid(f"kind: it holds a {_KEY}, so write ConfigMap")
        name = _DEFAULTS if workloads.metadata_of(document).name == _DEFAULTS else _CONFIGS
        return name, {key: body.get(key) for key in ("data", "binaryData")}
    if _CHART_VALUE in body:
        # The chart writes every value as text.
        values = workloads.convert(document, body[_CHART_VALUE] or {}, dict[str, str | bool | float], _CHART_VALUE)
        return _DEFAULTS, {"data": {key: str(value) for key, value in values.items()}}
    return _CONFIGS, {"data": body if _KEY in body else {_KEY: document.text}}
