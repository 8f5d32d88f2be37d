"""What a new pod gets, as a JSON Patch. Applied to its own result, the mutation adds nothing."""

from functools import partial
from typing import Any, NamedTuple

from gatekeeper import names
from gatekeeper.core.model.quantity import quote
from gatekeeper.core.model.records import short_name
from gatekeeper.core.model.resources import APPLICATIONS, Size, resource_of
from gatekeeper.core.model.spelling import nearest
from gatekeeper.core.quota.tree import Queue
from gatekeeper.kube import wire
from gatekeeper.sources.gangs import identity
from gatekeeper.sources.pipeline.gangs import NO_KIND
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pods import annotations, constraints, pods
from gatekeeper.sources.pods.placement import translate

Operation = dict[str, Any]

_PREFIX = f"{names.GROUP}/"
_NODE_AFFINITY = "/spec/affinity/nodeAffinity"
_REQUIRED = f"{_NODE_AFFINITY}/requiredDuringSchedulingIgnoredDuringExecution"
#: The keys that users write, grouped by setting. The keys of one setting are alternatives.
SETTINGS = (
    (names.QUEUE,),
    (names.APPLICATION, names.APPLICATION_LABEL),
    (names.GANG, names.GANG_SIZE, names.GANG_RESERVE),
    (names.GANG_TOPOLOGY,),
    (names.INDEX_NODE_LABELS,),
    (names.FLAVOR,),
)
KEYS = tuple(key for setting in SETTINGS for key in setting)
_ANNOTATIONS = (*KEYS, names.PRIORITY, names.USER, names.ADMITTED_AT, names.DEFAULT_QUEUE)
_LABELS = (names.QUEUE, names.DEFAULT_QUEUE)


class Mutation(NamedTuple):
    """A JSON Patch for the reviewed object, and the warnings for its creator."""

    patch: list[Operation]
    warnings: list[str]


def gate(pod: wire.Pod, stamps: dict[str, str] | None = None) -> list[Operation]:
    """A patch that adds our gate beside any others and the annotations `stamps`, and drops a copied release time."""
    patch: list[Operation] = []
    if names.ADMITTED_AT in pod.metadata.annotations:
        patch.append({"op": "remove", "path": f"/metadata/annotations/{_escaped(names.ADMITTED_AT)}"})
    patch += set_keys("/metadata/annotations", pod.metadata.annotations, stamps or {})
    if pod.spec.node_name:
        patch += _unbind(pod.spec)
    if not pods.is_gated(pod):
        ours = {"name": names.GATE}
        path, value = ("/-", ours) if pod.spec.scheduling_gates else ("", [ours])
        patch.append({"op": "add", "path": f"/spec/schedulingGates{path}", "value": value})
    return patch


def _unbind(spec: wire.PodSpec) -> list[Operation]:
    """Turn `nodeName` into a required node affinity, since the API server refuses a gate on a pod with a node."""
    pin = constraints.pin_to(spec.node_name)
    patch: list[Operation] = [{"op": "remove", "path": "/spec/nodeName"}]
    if not spec.required_terms:
        parents = {"/spec/affinity": spec.affinity, _NODE_AFFINITY: spec.affinity and spec.affinity.node_affinity}
        patch += ({"op": "add", "path": path, "value": {}} for path, value in parents.items() if value is None)
        return [*patch, {"op": "add", "path": _REQUIRED, "value": {"nodeSelectorTerms": [{"matchFields": [pin]}]}}]
    # An empty term selects no node, and must go on doing so.
    return patch + [
        {"op": "add", "path": f"{_REQUIRED}/nodeSelectorTerms/{index}/matchFields", "value": [*term.match_fields, pin]}
        for index, term in enumerate(spec.required_terms)
        if not term.is_empty
    ]


def check(metadata: wire.Metadata) -> None:
    """Check our annotations and labels. Raises Malformed for a value that no pod could have."""
    annotations.queue(metadata)
    annotations.application(metadata)
    annotations.minimum(metadata.annotations, Size({}))
    annotations.is_automatic(metadata.annotations)
    annotations.flavors(metadata.annotations)
    annotations.read(metadata.annotations, names.INDEX_NODE_LABELS, annotations.index_node_labels)


def mutate(pod: wire.Pod, default_queue: str | None, source: QuotaQueues, user: str = "") -> Mutation:
    """The patch and warnings for a new pod: its gate, queue, user and node selector. Raises Malformed.

    `source` knows the queues and the kinds, and is used only for warnings.
    """
    metadata = pod.metadata
    queue = annotations.queue(metadata) or default_queue
    if queue is None:
        return Mutation([], [])
    if described := identity.describes_application(metadata):
        check(metadata)
    wish = annotations.flavors(metadata.annotations)
    annotations.priority(metadata.annotations)
    selector = annotations.node_selector(pod)

    stamps = {} if names.QUEUE in metadata.annotations else {names.QUEUE: short_name(queue)}
    if stamps and names.QUEUE not in metadata.labels:
        stamps[names.DEFAULT_QUEUE] = stamps[names.QUEUE]
    # The stamp may come from the namespace's label, which nothing has checked.
    annotations.read({names.DEFAULT_QUEUE: queue}, names.DEFAULT_QUEUE, annotations.queue_path)
    if user:
        stamps[names.USER] = user
    # With the stamps the annotations would be too large, and the pod refused. The leader can do without the stamps.
    if pods.excess_bytes(metadata.annotations, stamps):
        stamps = {}
    patch = gate(pod, stamps) + set_keys("/spec/nodeSelector", pod.spec.node_selector or {}, selector)
    refusal = partial(source.engine.view.refusal, queue, metadata.namespace, default_queue)
    if verdict := pods.no_room(metadata, queue) or refusal(as_if_enforced=False):
        warnings = [f"{verdict.message} Until then the pod waits."]
    elif verdict := refusal():
        warnings = [f"{verdict.message} Mode Observe releases the pod all the same."]
    else:
        warnings = _gang_warnings(pod, default_queue, source) if described else []
        warnings += _unlisted(wish, source.engine.tree.queues[queue])
    return Mutation(patch, warnings + overruled(metadata, user) + _misspelt(metadata))


def overruled(metadata: wire.Metadata, user: str) -> list[str]:
    if user and (metadata.annotations.get(names.USER) or user) != user:
        return [f"{names.USER} is now {quote(user)}: only a service account may name another user."]
    return []


def _gang_warnings(pod: wire.Pod, default_queue: str | None, source: QuotaQueues) -> list[str]:
    if (record := translate(pod, default_queue, ())) is None:
        return []
    kinds = source.gangs.kinds
    if identity.join(record, pod.metadata, kinds) and kinds.locate(pod) is None:
        return [NO_KIND]
    gang, warnings = record.gang, []
    if gang and gang.size > 1 and not record.application:
        warnings.append(
            f"{names.GANG_SIZE} is {gang.size}, but this pod is alone: give its gang one {names.APPLICATION}."
        )
    if gang and gang.reserve and names.GANG_RESERVE in pod.metadata.annotations:
        limited = set(map(resource_of, source.engine.tree.queues[record.queue].capacity))
        if omitted := source.queues.classes.omitted(gang.reserve, limited - {APPLICATIONS}):
            warnings.append(
                f"{names.GANG_RESERVE} omits {', '.join(sorted(omitted))}, which queue {short_name(record.queue)} "
                "limits: later members may have to wait for it."
            )
    return warnings


def _unlisted(wish: tuple[str, ...], queue: Queue) -> list[str]:
    listed = [flavor.name for flavor in queue.flavors] if wish else []
    if unlisted := [name for name in wish if name not in listed]:
        has = f"only {', '.join(listed)}" if listed else "no flavors"
        return [f"{names.FLAVOR} names {', '.join(unlisted)}, but queue {short_name(queue.name)} has {has}."]
    return []


def _misspelt(metadata: wire.Metadata) -> list[str]:
    """Warn of a key with our prefix that we do not read. Such a key would leave a gang unprotected, in silence."""
    for key in metadata.annotations:
        if key.startswith(_PREFIX) and key not in _ANNOTATIONS:
            return [f"The annotation {quote(key)} has no effect. Did you mean {nearest(key, _ANNOTATIONS)}?"]
    misplaced = (key for key in _ANNOTATIONS if key in metadata.labels and key not in metadata.annotations)
    return [f"{key} has no effect as a label: make it an annotation." for key in misplaced if key not in _LABELS]


def set_keys(path: str, present: dict[str, str], wanted: dict[str, str]) -> list[Operation]:
    if wanted and not present:
        return [{"op": "add", "path": path, "value": wanted}]
    new = {key: value for key, value in wanted.items() if present.get(key) != value}
    return [{"op": "add", "path": f"{path}/{_escaped(key)}", "value": value} for key, value in new.items()]


def _escaped(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")
