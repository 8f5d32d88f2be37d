"""YuniKorn's configuration, from its ConfigMaps' data to the one partition that pods go to."""

import gzip
import io
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gatekeeper.core.model.quantity import quote
from gatekeeper.core.model.records import ROOT
from gatekeeper.kube import wire
from gatekeeper.sources.yunikorn import document, rules
from gatekeeper.sources.yunikorn.document import Fields, Invalid
from gatekeeper.sources.yunikorn.queue import NAME, Queue
from gatekeeper.sources.yunikorn.rules import Rule

#: The ConfigMaps that YuniKorn reads. The second overrides the first, key by key.
CONFIG_MAPS = ("yunikorn-defaults", "yunikorn-configs")
#: Limit (YuniKorn): Bytes in a configuration, unpacked. Past this or the other limits on one, it is invalid.
LARGEST = 4 << 20
#: Limit (YuniKorn): Queues in a configuration.
MOST_QUEUES = 5000

_DEFAULT = "default"
_BUILT_IN = """
partitions:
  - placementrules: [{name: tag, value: namespace, create: true}]
    queues: [{name: root, submitacl: "*"}]
"""
_PARTITION_KEYS = "name queues placementrules limits preemption nodesortpolicy usergroupresolver"

#: A ConfigMap's entries, with `.gz` taken off the keys of those that are still compressed.
Entries = dict[str, str | bytes]


@dataclass(frozen=True)
class Configuration:
    root: Queue
    rules: list[Rule]
    preempts: bool
    resolves_groups: bool
    warnings: list[str] = field(default_factory=list)
    gangs: bool = True
    unique_ids: bool = False


def entries(config_map: wire.ConfigMap) -> Entries:
    packed = {key[:-3]: value for key, value in config_map.binary_data.items() if key.lower().endswith(".gz")}
    return {**config_map.data, **packed}


def read(config_maps: Mapping[str, Entries], percentages: bool = False) -> Configuration:
    """Parse the configuration in the ConfigMaps. Raises Invalid, naming the ConfigMap, key, queue and field."""
    merged = {key: (name, value) for name in CONFIG_MAPS for key, value in config_maps.get(name, {}).items()}

    def text(key: str) -> str:
        name, value = merged.get(key, ("", ""))
        return value if isinstance(value, str) else _unpack(value, f"{name}: {key}.gz")

    def flag(key: str) -> bool:
        return text(key) in ("1", "t", "T", "true", "True", "TRUE")

    key = f"{text('service.policyGroup') or 'queues'}.yaml"
    content = text(key) or _BUILT_IN
    try:
        configuration = _parse(document.load(content), percentages)
    except Invalid as error:
        raise Invalid(f"{merged[key][0]}: {key}: {error}") from None
    return replace(
        configuration,
        gangs=not flag("service.disableGangScheduling"),
        unique_ids=flag("admissionController.filtering.generateUniqueAppId"),
    )


def _unpack(packed: bytes, where: str) -> str:
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(LARGEST + 1)
        if len(content) <= LARGEST:
            return content.decode()
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise Invalid(f"{where}: it is not UTF-8 text in gzip ({error})") from None
    raise Invalid(f"{where}: it unpacks to more than {LARGEST >> 20} MiB")


def _parse(content: Any, percentages: bool) -> Configuration:
    warnings: list[str] = []
    top = Fields(content, "", warnings)
    top.expect("partitions checksum")
    partitions: dict[str, Configuration] = {}
    for fields in top.maps("partitions"):
        if (name := fields.text("name").lower() or _DEFAULT) in partitions:
            raise fields.error("name", f"there is already a partition {quote(name)}")
        if name != _DEFAULT:
            fields.warn("name", f"{quote(name)} is ignored, since pods go only to the partition {_DEFAULT}")
        fields.where = "" if name == _DEFAULT else f"partition {name if NAME.fullmatch(name) else quote(name)}: "
        partitions[name] = _partition(fields, percentages, warnings)
    if _DEFAULT not in partitions:
        top.warn("partitions", f"none is called {_DEFAULT}, so YuniKorn rejects every pod")
        return _partition(Fields({"queues": []}, "", warnings), percentages, warnings)
    return partitions[_DEFAULT]


def _partition(fields: Fields, percentages: bool, warnings: list[str]) -> Configuration:
    fields.expect(_PARTITION_KEYS)
    if fields.values.get("queues") is None:
        raise fields.error("queues", "a partition needs queues")
    tops = fields.maps("queues")
    explicit = len(tops) == 1 and tops[0].text("name").lower() == ROOT
    top = dict(tops[0].values) if explicit else {"queues": fields.values["queues"]}
    if fields.maps("limits"):
        if top.get("limits") and top["limits"] != fields.values["limits"]:
            raise fields.error("limits", f"they differ from the limits of {ROOT}; give them in one place")
        top["limits"] = fields.values["limits"]
    root = Queue(Fields(top, "", warnings), ROOT, None, fields.where, percentages)
    if sum(1 for _ in root.subtree()) > MOST_QUEUES:
        raise fields.error("queues", f"there are more than {MOST_QUEUES}")

    sorting = fields.map("nodesortpolicy", "type resourceweights")
    if sorting.text("type") not in ("", "fair", "binpacking"):
        raise sorting.error("type", f"{quote(sorting.text('type'))} is not fair or binpacking")
    return Configuration(
        root,
        rules.read(fields, root),
        fields.map("preemption", "enabled quotapreemptionenabled").flag("enabled", True),
        fields.map("usergroupresolver", "type").text("type") in ("os", "ldap"),
        warnings,
    )
