"""What a pod's annotations say. The webhook and the controller read them with the same code.

## A malformed annotation

The webhook refuses the pod, and names the annotation and its right form. For a workload's pod, look for the owner's
`FailedCreate` event. A waiting pod whose gang annotation is edited into a malformed one waits as `GangIncomplete`.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from cachetools import LRUCache, cached

from gatekeeper import names
from gatekeeper.core.model import quantity
from gatekeeper.core.model.quantity import quote
from gatekeeper.core.model.records import Reason, Verdict
from gatekeeper.core.model.resources import PODS, Size, add
from gatekeeper.kube import wire
from gatekeeper.sources import forms
from gatekeeper.sources.interning import intern

T = TypeVar("T")

#: Annotation of a pod. YuniKorn's way to declare a reserve, which works under any scheduler: the sum of `minMember`
#: times `minResource` over all groups, and `pods: 1` for each member. A declared size or reserve comes first.
TASK_GROUPS = "yunikorn.apache.org/task-groups"
#: Annotation of a pod. The task group that it is in. If it names none of them, the pod is added to the reserve.
TASK_GROUP_NAME = "yunikorn.apache.org/task-group-name"

#: Limit (pods): Bytes in an annotation that is read.
LONGEST_ANNOTATION = 128 * 1024
#: Limit (queues): Resources in `max`, `guaranteed`, `userMax`, `surge` or `quota-gatekeeper.io/gang-reserve`.
MOST_RESOURCES = 64
MOST_PRIORITY = 999_999_999
REMEDY = "Correct the annotation."

_INDEX_KEYS = ("batch.kubernetes.io/job-completion-index", "apps.kubernetes.io/pod-index")
_COUNT = re.compile(r"[0-9]{1,9}")
_SIGNED = re.compile(r"[-+]?[0-9]{1,9}")
_decode = msgspec.json.Decoder(float_hook=str).decode


class Malformed(ValueError):
    """An annotation is invalid. The error's text names the annotation and its right form."""

    def verdict(self, reason: Reason) -> Verdict:
        """The verdict for a pod that exists despite its malformed annotation."""
        return Verdict(reason, f"{self}. {REMEDY}")


class TaskGroups(NamedTuple):
    """A pod's parsed YuniKorn task groups."""

    names: frozenset[str]
    #: The summed size of all the groups' members, each costing `pods: 1` too.
    total: Size


def read(values: Mapping[str, str], key: str, parse: Callable[[str], T]) -> T | None:
    if (text := values.get(key)) is None:
        return None
    if len(text) > LONGEST_ANNOTATION:
        raise Malformed(f"{key} is longer than {LONGEST_ANNOTATION // 1024} KiB")
    try:
        return parse(text)
    except ValueError as error:
        raise Malformed(f"{key}: {error}") from None


# On the path of every event, where cachetools would cost more than it saves.
_queue_path = lru_cache(8192)(forms.queue_path)


def queue_path(text: str) -> str:
    # Stripped first, so that the cache keeps nothing longer than a name.
    return _queue_path(text.strip())


def queue(metadata: wire.Metadata) -> str | None:
    """The queue that the pod itself names."""
    return read(metadata.annotations, names.QUEUE, queue_path) or read(metadata.labels, names.QUEUE, queue_path)


def application(metadata: wire.Metadata) -> str | None:
    """The name that our own annotations give the pod's application."""
    label = _said(metadata.annotations, names.APPLICATION_LABEL)
    name: str | None = _said(metadata.annotations, names.APPLICATION)
    return name or metadata.labels.get(label or "")


def flavors(annotations: Mapping[str, str]) -> tuple[str, ...]:
    """The flavors that the pod's annotation names, best first."""
    return read(annotations, names.FLAVOR, _flavor_names) or ()


def priority(annotations: Mapping[str, str]) -> int | None:
    """The priority in its queue's order that a pod or a Job has been given."""
    return read(annotations, names.PRIORITY, whole_number)


def whole_number(text: str) -> int:
    if not _SIGNED.fullmatch(text):
        raise ValueError(f'{quote(text)} is not a whole number of up to nine digits, such as "100" or "-5"')
    return int(text)


def is_automatic(annotations: Mapping[str, str]) -> bool | None:
    """Whether the pod asks for its minimum to be read from its object, or `None` if it leaves that to its queue."""
    word: str | None = _said(annotations, names.GANG)
    return None if word is None else word == "auto"


def topology(annotations: Mapping[str, str]) -> str | None:
    """The node label that the pod's gang must agree in. Empty for none, and `None` if the queue decides."""
    label: str | None = _said(annotations, names.GANG_TOPOLOGY)
    return label


def minimum(annotations: Mapping[str, str], own: Size) -> tuple[int, Size | None]:
    """The gang size and the reserve that a pod of size `own` declares. At most one is set."""
    size, reserve = _said(annotations, names.GANG_SIZE), _said(annotations, names.GANG_RESERVE)
    if size and reserve:
        raise Malformed(
            f"{names.GANG_SIZE} and {names.GANG_RESERVE} are both set: use gang-size if all members "
            "are created together, and gang-reserve if some come later"
        )
    if size or reserve or not (groups := _said(annotations, TASK_GROUPS)):
        return size or 0, reserve
    return 0, reserve_for(groups, annotations, own)


def reserve_for(groups: TaskGroups, annotations: Mapping[str, str], own: Size) -> Size | None:
    """The reserve that task groups declare: their total, plus the pod's `own` size if the pod is in none of them."""
    if not groups.names:
        return None
    if annotations.get(TASK_GROUP_NAME) in groups.names:
        return groups.total
    total = dict(groups.total)
    add(total, own)
    return Size(total)


def node_selector(pod: wire.Pod) -> dict[str, str]:
    """The labels that `index-node-labels` gives this pod."""
    metadata = pod.metadata
    lists = read(metadata.annotations, names.INDEX_NODE_LABELS, index_node_labels)
    if not lists:
        return {}
    indexes = (values.get(key, "") for key in _INDEX_KEYS for values in (metadata.annotations, metadata.labels))
    if (index := next((int(text) for text in indexes if _COUNT.fullmatch(text)), None)) is None:
        raise Malformed(
            f"{names.INDEX_NODE_LABELS}: this pod has no index; use it in a StatefulSet or a Job with "
            "completionMode: Indexed"
        )
    own = pod.spec.node_selector or {}
    for key, values in lists.items():
        if index >= len(values):
            raise Malformed(
                f"{names.INDEX_NODE_LABELS}: this pod has index {index}, but {key} lists only {len(values)} values"
            )
        if own.get(key, values[index]) != values[index]:
            raise Malformed(
                f"{names.INDEX_NODE_LABELS}: it gives this pod {key}={values[index]}, but its own nodeSelector "
                f"has {quote(own[key])}; remove one of them"
            )
    return {key: values[index] for key, values in lists.items()}


def _application_name(text: str) -> str:
    if not 0 < len(text.strip()) <= forms.LONGEST_NAME:
        raise ValueError(f"it must be a name of 1 to {forms.LONGEST_NAME} characters")
    return text.strip()


def _flavor_names(text: str) -> tuple[str, ...]:
    form = 'write it as "h100" or "h100,l4"'
    parts = [part.strip().lower() for part in text.split(",", forms.MOST_FLAVORS)]
    if len(parts) > forms.MOST_FLAVORS or not any(parts):
        raise ValueError(f"it must name 1 to {forms.MOST_FLAVORS} flavors; {form}")
    try:
        return _distinct_flavors(tuple(filter(None, parts)))
    except ValueError as error:
        raise ValueError(f"{error}; {form}") from None


@lru_cache(1024)
def _distinct_flavors(parts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(forms.flavor_name, parts)))


def gang(text: str) -> str:
    if (word := text.strip().lower()) not in ("auto", "none"):
        raise ValueError(f"{quote(text)} is not auto or none")
    return word


def gang_size(text: str) -> int:
    if not _COUNT.fullmatch(text.strip()) or int(text) == 0:
        raise ValueError(f'{quote(text)} is not a positive whole number such as "9"')
    return int(text)


@cached(LRUCache(256))
def gang_reserve(text: str) -> Size:
    form = "write it as cpu=5,memory=20Gi"
    amounts: dict[str, int] = {}
    parts = text.split(",", MOST_RESOURCES)
    if len(parts) > MOST_RESOURCES:
        raise ValueError(f"it has more than {MOST_RESOURCES} parts; {form}")
    for part in filter(str.strip, parts):
        name, equals, amount = map(str.strip, part.partition("="))
        if not equals:
            raise ValueError(f"{quote(part.strip())} has no '='; {form}")
        if (resource := forms.resource_name(name)) in amounts:
            raise ValueError(f"it names {resource} twice")
        try:
            amounts[resource] = quantity.parse(amount)
        except ValueError as error:
            raise ValueError(f"{error}; {form}") from None
    if not any(amounts.values()):
        raise ValueError(f"it reserves nothing; {form}")
    return Size(amounts)


@cached(LRUCache(64))
def index_node_labels(text: str) -> dict[str, list[str]]:
    lists = _from_json(text, dict[str, list[str]], '{"my-key": ["1", "2", "3"]}')
    return {forms.label_key(key): [forms.label_value(value) for value in values] for key, values in lists.items()}


class _TaskGroup(msgspec.Struct, rename="lower"):
    name: str
    minMember: int
    minResource: dict[str, str | int]


@cached(LRUCache(256))
def task_groups(text: str) -> TaskGroups:
    form = '[{"name": "workers", "minMember": 4, "minResource": {"cpu": "1"}}]'
    entries = _from_json(text, list[dict[str, Any]], form)
    try:
        # YuniKorn takes the keys in any letter case.
        groups = msgspec.convert([{k.lower(): v for k, v in entry.items()} for entry in entries], list[_TaskGroup])
    except msgspec.ValidationError as error:
        raise ValueError(f"{error}; write it as {form}") from None
    total: dict[str, int] = {}
    for group in groups:
        if not group.name or not 0 < group.minMember < 2**31:
            raise ValueError(f"each group needs a name and a minMember above 0; write it as {form}")
        member = {resource: quantity.parse(str(amount)) for resource, amount in group.minResource.items()}
        # Only real resources: any other name could pass for one of the ledger's own counters.
        member = {name: n for name, n in member.items() if name in forms.OVERCOMMITTED or forms.is_extended(name)}
        add(total, member | {PODS: quantity.ONE}, group.minMember)
    return TaskGroups(frozenset(group.name for group in groups), Size(total))


def _from_json(text: str, shape: type[T], form: str) -> T:
    try:
        return msgspec.convert(_decode(text), shape)
    except (msgspec.DecodeError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise ValueError(f"{cause}; write it as JSON such as {form}") from None


_PARSERS: dict[str, Callable[[str], Any]] = {
    names.APPLICATION: _application_name,
    names.APPLICATION_LABEL: lambda text: forms.label_key(text.strip()),
    names.GANG: gang,
    names.GANG_SIZE: gang_size,
    names.GANG_RESERVE: gang_reserve,
    names.GANG_TOPOLOGY: lambda text: text.strip() and intern(forms.label_key(text.strip())),
    TASK_GROUPS: task_groups,
    TASK_GROUP_NAME: str,
}
#: The annotations that bear on a pod's application or gang.
OF_APPLICATION = frozenset(_PARSERS)


def _said(annotations: Mapping[str, str], key: str) -> Any:
    return read(annotations, key, _PARSERS[key])
