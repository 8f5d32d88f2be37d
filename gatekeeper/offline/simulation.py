"""Documents applied to an empty cluster: first everything but workloads, then their pods in file order."""

import difflib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, NamedTuple

from gatekeeper import names
from gatekeeper.core.model import Verdict
from gatekeeper.core.quantity import quote
from gatekeeper.kube import wire
from gatekeeper.offline import workloads, yunikorn
from gatekeeper.offline.documents import Document, Invalid
from gatekeeper.queues import annotations, pods, quotaqueue
from gatekeeper.queues.native import QuotaQueues
from gatekeeper.queues.resolve import warnings
from gatekeeper.queues.source import Source
from gatekeeper.webhook.mutation import Mutation, gate, mutate
from gatekeeper.yunikorn.source import YuniKorn

#: No time passes, so nothing lapses and only strict queues and guarantees save up.
_NOW = datetime(2000, 1, 1, tzinfo=UTC)
_NEVER_GATED = ("kube-system", names.PRODUCT)
_SIMULATED = (*workloads.KINDS, "Namespace", "NodePool", "CapacityQuota", "QuotaQueue", "PriorityClass")


class Outcome(NamedTuple):
    namespace: str
    name: str
    #: `None` for a pod that is not ours.
    queue: str | None
    #: `None` for a pod that is released or was never gated.
    verdict: Verdict | None


class Simulation:
    def __init__(self, documents: list[Document], ignored_gates: tuple[str, ...] = ()) -> None:
        theirs = list(filter(yunikorn.is_configuration, documents))
        self.source: Source = (
            YuniKorn(_NOW.timestamp, "", ignored_gates, percentages=True)
            if theirs
            else QuotaQueues(_NOW.timestamp, ignored_gates)
        )
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self._feeds = {feed.kind: feed for feed in self.source.feeds()}
        self._priorities: dict[str, int] = {}
        self._seen: dict[str, Document] = {}
        self._pods: list[wire.Metadata] = []

        if isinstance(self.source, YuniKorn):
            with self._noting_errors():
                found = yunikorn.configure(self.source, theirs).warnings
                self.warnings += (str(theirs[-1].invalid(warning)) for warning in found)
        for document in documents:
            if document.kind not in workloads.KINDS and not yunikorn.is_configuration(document):
                with self._noting_errors():
                    self._apply(document)
        self.source.flush()
        self._check_queues()
        if theirs and self.errors:
            return
        for document in documents:
            if document.kind in workloads.KINDS:
                with self._noting_errors():
                    self._create(document)
        # A workload's pods all give the same warning.
        self.warnings = list(dict.fromkeys(self.warnings))

    def outcomes(self) -> Iterator[Outcome]:
        engine = self.source.engine
        for metadata in self._pods:
            pod = engine.pod(metadata.uid)
            yield Outcome(metadata.namespace, metadata.name, pod.queue if pod else None, engine.explain(metadata.uid))

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Invalid as error:
            self.errors.append(str(error))

    def _register(self, document: Document) -> wire.Metadata:
        metadata = workloads.metadata_of(document)
        if (first := self._seen.setdefault(metadata.uid, document)) is not document:
            raise document.invalid(f"metadata.name: it is already defined at {first.file}:{first.line}")
        return metadata

    def _apply(self, document: Document) -> None:
        kind, body = document.kind, document.body
        if not kind:
            raise document.invalid("kind is missing")
        if kind.lower() == "quotaqueue" or str(body.get("apiVersion")).startswith(f"{names.GROUP}/"):
            _check_fields(document)
            if isinstance(self.source, YuniKorn):
                raise document.invalid("queues come from QuotaQueues or from YuniKorn's configuration, not from both")
        if kind == "PriorityClass":
            value = workloads.convert(document, body.get("value"), int, "value")
            self._priorities[self._register(document).name] = value
            if body.get("globalDefault"):
                self._priorities[""] = value
        elif kind != "ConfigMap" and (feed := self._feeds.get(kind)):
            metadata = self._register(document)
            obj = workloads.convert(document, body | {"metadata": metadata, "status": None}, feed.shape)
            if isinstance(obj, wire.CustomObject):
                # As written: an amount that was left empty is an error, not an absence.
                obj.spec = body.get("spec")
            feed.consumer.changed(obj)
        elif (near := difflib.get_close_matches(kind.title(), _SIMULATED, 1, 0.85)) and near != [kind]:
            self.warnings.append(str(document.invalid(f"skipped, as an unknown kind; is it a {near[0]}?")))
        elif names.QUEUE in str(body.get("spec")):
            self.warnings.append(str(document.invalid("skipped: only its own controller knows which pods it makes")))

    def _check_queues(self) -> None:
        for document in self._seen.values():
            if document.kind == "QuotaQueue":
                name = workloads.metadata_of(document).name
                queue = self.source.engine.tree.queues[quotaqueue.path_of(name)]
                # Below an invalid ancestor, a percentage has no base through no fault of its own.
                own = quotaqueue.declare(name, document.body.get("spec")).settings.problem
                if problem := own or (queue.invalid_by is queue and queue.spec and queue.spec.problem):
                    self.errors.append(str(document.invalid(problem)))
                self.warnings += (str(document.invalid(warning)) for warning in warnings(queue))

    def _create(self, document: Document) -> None:
        owner, engine = self._register(document), self.source.engine
        namespace = owner.namespace
        if self._seen.setdefault(uid := f"Namespace//{namespace}", document) is document:
            self._feeds["Namespace"].consumer.changed(wire.Namespace(metadata=wire.Metadata(name=namespace, uid=uid)))
        if document.kind == "Job" and "Job" in self._feeds:
            job = workloads.convert(document, {"metadata": owner, "spec": document.body.get("spec")}, wire.Job)
            self._feeds["Job"].consumer.changed(job)
        ordered = document.kind != "Pod" and workloads.is_ordered(document)
        for pod in workloads.pods_of(document, self._priorities):
            if len(self._pods) == workloads.MOST_PODS:
                raise document.invalid(f"the files make more than {workloads.MOST_PODS:,} pods")
            try:
                self.warnings += (str(document.invalid(warning)) for warning in self._admit(pod))
            except annotations.Malformed as error:
                raise document.invalid(f"pod {pod.metadata.name} would be refused: {error}") from None
            self._pods.append(pod.metadata)
            self.source.changed(pod)
            self.source.flush()
            engine.decide(_NOW.timestamp())
            if (record := engine.pod(pod.metadata.uid)) and (notice := self.source.notice(record)):
                self.warnings.append(str(document.invalid(notice[1])))
            if ordered and engine.explain(pod.metadata.uid):
                break

    def _admit(self, pod: wire.Pod) -> list[str]:
        """What the API server and our webhook do to a new pod. Returns the webhook's warnings."""
        metadata = pod.metadata
        metadata.creation_timestamp, metadata.deletion_timestamp = _NOW, None
        metadata.annotations.pop(names.ADMITTED_AT, None)
        if isinstance(self.source, YuniKorn) and metadata.namespace not in _NEVER_GATED:
            # YuniKorn's own webhook overwrites it.
            pod.spec.scheduler_name = pods.YUNIKORN
        if metadata.namespace in _NEVER_GATED or pod.spec.node_name:
            return []
        mutation = Mutation(gate(pod), [])
        if isinstance(self.source, QuotaQueues):
            mutation = mutate(pod, self.source.namespaces.values.get(metadata.namespace), self.source.engine)
        if mutation.patch:
            pod.spec.scheduling_gates = [*pod.spec.scheduling_gates, wire.Gate(name=names.GATE)]
        return mutation.warnings


def _check_fields(document: Document) -> None:
    """The API server refuses an unknown field, where we would only overlook it."""
    body = document.body
    if (body.get("apiVersion"), document.kind) != (quotaqueue.API_VERSION, "QuotaQueue"):
        raise document.invalid(f"write apiVersion: {quotaqueue.API_VERSION} and kind: QuotaQueue")
    known: list[tuple[str, Any, tuple[str, ...]]] = [
        ("", body, ("apiVersion", "kind", "metadata", "spec", "status")),
        ("spec.", body.get("spec"), quotaqueue.FIELDS),
    ]
    for path, fields, allowed in known:
        for key in map(str, fields if isinstance(fields, dict) else ()):
            if key not in allowed:
                guess = "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(key, allowed, 1))
                raise document.invalid(f"unknown field {quote(path + key)}{guess}")
