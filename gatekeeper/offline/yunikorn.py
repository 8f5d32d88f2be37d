"""YuniKorn's configuration in a file: bare, in a ConfigMap or its data, or in its chart's values.

## A YuniKorn configuration

A YuniKorn configuration takes the place of QuotaQueues. It may be bare, in its ConfigMap, or in the `yunikornDefaults`
or `configuration` of YuniKorn's chart values. The values may be under a subchart's key, or in a HelmRelease, an Argo CD
Application or a k3s HelmChart. Each pod is then YuniKorn's, whatever its `schedulerName`. A pod's user is `nobody`
unless the pod has `yunikorn.apache.org/user.info` or the label `yunikorn.apache.org/username`.

Percentages are taken too: in `max`, of the nearest ancestor's max, and in `guaranteed`, of the queue's own max or else
the nearest ancestor's. YuniKorn refuses percentages, so each gives a warning with the amount to write instead.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from gatekeeper import bounded_yaml
from gatekeeper.kube import wire
from gatekeeper.offline import syntax
from gatekeeper.offline.documents import Document
from gatekeeper.sources.yunikorn.configuration import CONFIG_MAPS, Configuration
from gatekeeper.sources.yunikorn.source import YuniKorn

_DEFAULTS, _CONFIGS = CONFIG_MAPS
_KEY = "queues.yaml"
_CHART_VALUE, _OLD_CHART_VALUE = "yunikornDefaults", "configuration"
#: What may hold a chart's values: a values file, and the objects of Flux, Argo CD and k3s.
_HOLDERS = ("", "HelmRelease", "ConfigMap", "Application", "HelmChart", "HelmChartConfig")
#: The keys under which such objects hold a chart's values as text.
_VALUES_AS_TEXT = ("values", "values.yaml", "valuesContent")


def is_configuration(document: Document) -> bool:
    """Whether the document holds a YuniKorn configuration in any of its forms. Raises Invalid."""
    return _is_config_map(document) or _is_bare(document) or any(_chart_values(document))


def configure(source: YuniKorn, documents: Iterable[Document]) -> Configuration:
    """Load the documents into `source` as YuniKorn's ConfigMaps, and return the configuration. Raises Invalid."""
    given: dict[str, Document] = {}
    for document in documents:
        for name, content in _config_maps(document):
            if first := given.get(name):
                raise document.invalid(f"{name} is already given at {first.file}:{first.line}")
            given[name] = document
            source.queues.config_maps[name].changed(
                document.convert(content | {"metadata": {"name": name}}, wire.ConfigMap)
            )
    source.flush()
    if source.queues.problem:
        name, _, cause = source.queues.problem.partition(": ")
        raise given[name].invalid(cause)
    assert source.queues.partition.configuration is not None
    return source.queues.partition.configuration


def _is_config_map(document: Document) -> bool:
    named = document.kind == "ConfigMap" and document.at("metadata.name") in CONFIG_MAPS
    parts = (document.at("data"), document.at("binaryData"))
    return named or any(isinstance(part, dict) and (_KEY in part or f"{_KEY}.gz" in part) for part in parts)


def _is_bare(document: Document) -> bool:
    return not document.kind and ("partitions" in document.body or _KEY in document.body)


def _config_maps(document: Document) -> Iterator[tuple[str, dict[str, Any]]]:
    body = document.body
    if _is_config_map(document):
        if document.kind != "ConfigMap":
            raise document.invalid(f"kind: it holds a {_KEY}, so write ConfigMap")
        name = _DEFAULTS if document.metadata().name == _DEFAULTS else _CONFIGS
        yield name, {key: body.get(key) for key in ("data", "binaryData")}
    elif _is_bare(document):
        if not (_KEY in body or document.text):
            raise document.invalid("a list's item needs a kind; put the configuration in a ConfigMap")
        yield _CONFIGS, {"data": body if _KEY in body else {_KEY: document.text}}
    else:
        for values in _chart_values(document):
            yield _DEFAULTS, {"data": _rendered(document, values)}


def _chart_values(document: Document) -> Iterator[dict[str, Any]]:
    """The values of YuniKorn's chart, at any depth: a subchart's are under a key that its parent chooses."""
    if document.kind not in _HOLDERS:
        return
    for outer in _maps(document.body):
        inner = [each for key in _VALUES_AS_TEXT for each in _maps(_embedded(document, key, outer.get(key)))]
        yield from filter(_are_chart_values, [outer, *inner])


def _are_chart_values(values: dict[str, Any]) -> bool:
    # Other charts have a `configuration` too.
    old = values.get(_OLD_CHART_VALUE)
    unquoted = isinstance(old, dict) and isinstance(old.get("partitions"), list)
    return _CHART_VALUE in values or unquoted or (isinstance(old, str) and _has_queues(old))


def _has_queues(text: str) -> bool:
    return "partitions" in text and "queues" in text


def _embedded(document: Document, key: str, text: Any) -> list[Any]:
    if not (isinstance(text, str) and (_CHART_VALUE in text or _has_queues(text))):
        return []
    try:
        return [parsed.value for parsed in syntax.parse(text)]
    except bounded_yaml.Refused as error:
        raise document.invalid(f"{key}: {error}") from None


def _maps(top: Any) -> Iterator[dict[str, Any]]:
    """Every map within `top`, at any depth. Each comes once, however many aliases it has."""
    left, seen = [top], set()
    while left:
        if isinstance(value := left.pop(), dict | list) and id(value) not in seen:
            seen.add(id(value))
            left += value.values() if isinstance(value, dict) else value
            if isinstance(value, dict):
                yield value


def _rendered(document: Document, values: dict[str, Any]) -> dict[str, str]:
    """The data of `yunikorn-defaults`, as the chart writes it: every value as text."""
    given = document.convert(values.get(_CHART_VALUE) or {}, dict[str, str | bool | int | float], _CHART_VALUE)
    data = {key: str(value) for key, value in given.items()}
    if not data.get(_KEY) and values.get(_OLD_CHART_VALUE):
        data[_KEY] = values[_OLD_CHART_VALUE]
        if not isinstance(data[_KEY], str):
            raise document.invalid(f"{_OLD_CHART_VALUE}: the chart takes it as text; write '{_OLD_CHART_VALUE}: |'")
    return data
