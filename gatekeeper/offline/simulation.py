"""Documents applied to an empty cluster: first everything but workloads, then the pods that were saved from a
cluster, then new pods in file order.

## What is read

- QuotaQueue, QuotaFlavor, Namespace, NodePool, CapacityQuota and PriorityClass.
- Pod, Job, CronJob, Deployment, ReplicaSet, ReplicationController and StatefulSet. Their pods are named `NAME-0`,
  `NAME-1` and so on. A CronJob stands for one run. A Job's own keys apply, and keys on the other kinds get the warning
  that kubectl would show. A limit stands in for a missing request. LimitRanges, RuntimeClasses and other webhooks are
  not applied.
- Every kind that a gang's minimum is read from. Their pods are named `NAME-ROLE-0`, or `NAME-GROUP-ROLE-0` in a
  LeaderWorkerSet. Pods that an operator makes only once earlier pods run, such as Spark's executors, appear if the
  earlier pods are admitted. A JobSet's stage that awaits another's completion is left out. A PodGroup makes no pods. An
  object that cannot be read is only skipped, with a warning, if it was saved or has no key of ours.
- RayJob, RayService and TrainJob, as the RayCluster or JobSet that each makes. A RayJob's submitter appears once its
  cluster is admitted. A TrainJob needs its runtime in the files. A RayCronJob or a ScheduledSparkApplication stands for
  one run.
- Argo's Rollout, and any other serving kind that has `replicas` of one template.
- PersistentVolumeClaim, PersistentVolume and StorageClass. A claim that is missing or unbound holds no pod up.
- DeviceClass, ResourceClaim and ResourceClaimTemplate. Each new pod gets its claims from the templates. No claim is
  allocated, unless it was saved as allocated.
- The items of a List, a PodList and the like.

Any other kind is skipped, with a warning if it may make pods and none of them is in the files. A file that gives no
queue and no pod gets a warning, and so does a workload that is written as suspended.

## Objects saved from a cluster

- Saved pods, which have a UID or a phase, come before all new pods. Saved pods that have a node or were released hold
  their quota, even past a max. The rest stand in line by age.
- A Job that we hold suspended stands in line with its pods. A Job that its user suspended makes none.
- Finished Jobs and other workloads, and pods that have finished or are being deleted, are left out.
- An owner adds only the pods that it still lacks, so each pod counts once. A CronJob adds no pod if one of its runs is
  in the files, and an operator's object leaves a role to that role's Jobs, StatefulSets or Deployments.
- `kubectl get all` leaves out most custom kinds. Name the kinds of your automatic gangs too, or their pods count as
  ordinary pods, or wait if they have `quota-gatekeeper.io/gang: auto`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, NamedTuple

from gatekeeper import names
from gatekeeper.core.model.records import Eviction, Verdict
from gatekeeper.kube import wire
from gatekeeper.offline import (
    devices,
    gangs,
    jobs,
    owners,
    podspec,
    queues,
    skipped,
    stray,
    trainjobs,
    workloads,
    yunikorn,
)
from gatekeeper.offline.documents import Document, Invalid, uid_of
from gatekeeper.offline.evictions import Evictions
from gatekeeper.offline.operated import Operated
from gatekeeper.offline.workloads import Made, SinglePod, Workload
from gatekeeper.offline.wrappers import Unresolved, Wrappers
from gatekeeper.sources.gangs import Kinds
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.pods import annotations, pods
from gatekeeper.sources.yunikorn.source import YuniKorn
from gatekeeper.webhook.mutation import Mutation, gate, mutate

_NEVER_GATED = ("kube-system", names.PRODUCT)
_SIMULATED = (
    *workloads.KINDS,
    "Namespace",
    "NodePool",
    "CapacityQuota",
    *queues.KINDS,
    "PriorityClass",
    *devices.KINDS,
    *("RayJob", "RayService", "TrainJob"),
)


class Outcome(NamedTuple):
    """What becomes of one simulated pod."""

    namespace: str
    name: str
    #: The pod's queue. `None` for a pod that is not ours.
    queue: str | None
    #: Why the pod waits. `None` for a pod that is released or was never gated.
    verdict: Verdict | None
    #: The flavors that the pod is charged in.
    flavors: tuple[str, ...]
    eviction: Eviction | None
    #: Whether the pod goes by its Job's suspension, and so is not evicted itself.
    suspended: bool


class _Added(NamedTuple):
    namespace: str
    name: str
    uid: str


class Simulation:
    """Applies documents to an empty cluster, and keeps the errors, the warnings and each pod's outcome."""

    def __init__(
        self,
        documents: list[Document],
        ignored_gates: tuple[str, ...],
        kinds: Kinds,
        at: datetime,
        delegated: tuple[str, ...] = (),
    ) -> None:
        """No time passes from `at`, so nothing lapses, and only strict queues and guarantees save up."""
        self._kinds, self._now = kinds, at.astimezone(UTC).replace(microsecond=0)
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self._priorities: dict[str, dict[str, Any]] = {}
        self._seen: dict[str, Document] = {}
        #: Each workload's pods, in file order.
        self._pods: dict[Document, list[_Added]] = {}
        self._count = 0
        self._nodes: list[wire.Node] = []
        #: The pods that the files already account for, by their owner's UID.
        self._made: dict[str, Made] = {}

        self._wrappers = Wrappers(documents)
        #: The objects that run their pods through others, each with its metadata.
        self._wrapping: dict[Document, wire.Metadata] = {}

        self._theirs: list[Document] = []
        rest: list[Document] = []
        for document in documents:
            with self._noting_errors():
                (self._theirs if yunikorn.is_configuration(document) else rest).append(document)
        self.source: Source = (
            YuniKorn(self._now.timestamp, "", ignored_gates, percentages=True)
            if self._theirs
            else QuotaQueues(self._now.timestamp, ignored_gates, kinds, delegated)
        )
        self._feeds = {feed.kind: feed for feed in self.source.feeds()}
        self._devices = devices.Files(self.source.devices) if isinstance(self.source, QuotaQueues) else None
        storage = self.source.volumes.volumes.feeds if isinstance(self.source, QuotaQueues) else ()
        self._storage = {feed.kind: feed for feed in storage}
        unread = self._configure([document for document in rest if not self._list_workload(document)])
        self._evictions = Evictions(self.source) if self.source.evicting else None
        if not (self._theirs and self.errors):
            self._populate()
        for document in (*self._wrapping, *unread):
            self._warn_of_stray_keys(document)
        known = {*_SIMULATED, *(each.name for each in kinds)}
        self.warnings += skipped.warnings([each for each in unread if not self._has_made_pods(each)], known)
        self.warnings += skipped.suspended((*self._pods, *self._wrapping), kinds)
        # A workload's pods all give the same warning.
        self.warnings = list(dict.fromkeys(self.warnings))

    def outcomes(self) -> Iterator[Outcome]:
        engine = self.source.engine
        for added in self._pods.values():
            for namespace, name, uid in added:
                queue = pod.queue if (pod := engine.view.pod(uid)) else None
                eviction = self._evictions.of(uid) if self._evictions else None
                suspended = bool(eviction and pod and pod.job and pod.job.suspends in eviction.jobs)
                verdict, flavors = engine.view.explain(uid), engine.view.flavors(uid)
                yield Outcome(namespace, name, queue, verdict, flavors, eviction, suspended)

    def suspended(self) -> list[jobs.Suspended]:
        evictions = self._evictions.standing() if self._evictions else ()
        return list(jobs.suspended(self.source.jobs, evictions)) if isinstance(self.source, QuotaQueues) else []

    def minimums(self) -> Iterator[gangs.Minimum]:
        records = (self.source.engine.view.pod(pod.uid) for added in self._pods.values() for pod in added)
        return gangs.minimums(filter(None, records))

    def files_that_count(self) -> set[str]:
        """The files that give a queue or a pod.

        If there are any, the files that bear on a queue or a pod count too, such as a file with a Namespace.
        """
        giving = [*self._theirs, *(document for document, added in self._pods.items() if added)]
        giving += (document for document in self._seen.values() if document.kind in queues.KINDS)
        if giving:
            owning = {uid for uid, made in self._made.items() if made.pods}
            giving += (each for uid, each in self._seen.items() if each not in self._pods or uid in owning)
        return {document.file for document in giving}

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Invalid as error:
            self.errors.append(str(error))

    def _warn(self, document: Document, warning: str) -> None:
        self.warnings.append(str(document.invalid(warning)))

    def _register(self, document: Document, namespaced: bool = False) -> wire.Metadata:
        metadata = document.metadata(namespaced=namespaced or document in self._pods or devices.is_namespaced(document))
        if (first := self._seen.setdefault(metadata.uid, document)) is not document:
            raise document.invalid(f"metadata.name: it is already defined at {first.file}:{first.line}")
        return metadata

    def _list_workload(self, document: Document) -> bool:
        """List a document that makes pods, or the objects through which it does. Returns False for any other."""
        kinds = self._kinds
        if (
            kinds.get(document.group, document.kind)
            or workloads.is_workload(document)
            or workloads.is_serving(document, kinds)
        ):
            self._pods[document] = []
        elif self._wrappers.knows(document):
            with self._noting_errors():
                self._wrapping[document] = self._register(document, namespaced=True)
                if isinstance(self.source, QuotaQueues):
                    jobs.resume_if_held(document, self.source.jobs, self._wrappers.children(document))
                with self._skipping_if_unreadable(document):
                    for made in self._wrappers.missing(document):
                        self._list_workload(made)
        else:
            return False
        return True

    @contextmanager
    def _skipping_if_unreadable(self, document: Document) -> Iterator[None]:
        try:
            yield
        except Unresolved as warning:
            self.warnings.append(str(warning))
        except Invalid as error:
            # The operator may know better than our table. That matters only for an object being written for a queue.
            if names.GROUP in str(document.body) and not document.is_saved:
                raise
            self.warnings.append(f"{error}; so it is skipped")

    # Queues, and all else that is there before the first pod.

    def _configure(self, documents: list[Document]) -> list[Document]:
        """Apply everything but the workloads. Returns the documents of kinds that we do not read."""
        self.source.expect_no_nodes()
        if isinstance(self.source, YuniKorn):
            with self._noting_errors():
                for warning in yunikorn.configure(self.source, self._theirs).warnings:
                    self._warn(self._theirs[-1], warning)
        unread = []
        for document in documents:
            with self._noting_errors():
                if not self._apply(document):
                    unread.append(document)
        self.source.flush()
        # Only now is it known which of the nodes' labels matter.
        for node in self._nodes:
            self.source.nodes.store.changed(node)
        self._check_queues()
        return unread

    def _apply(self, document: Document) -> bool:
        kind, body = document.kind, document.body
        if not kind:
            raise document.invalid("kind is missing")
        if kind.lower() in map(str.lower, queues.KINDS) or document.text_at("apiVersion").startswith(f"{names.GROUP}/"):
            queues.check_fields(document)
            if isinstance(self.source, YuniKorn):
                raise document.invalid("queues come from QuotaQueues or from YuniKorn's configuration, not from both")
        if kind == "PriorityClass":
            value = document.convert(body.get("value"), int, "value")
            fields = {"priority": value, "preemptionPolicy": document.text_at("preemptionPolicy")}
            self._priorities[self._register(document).name] = fields
            if body.get("globalDefault"):
                self._priorities[""] = fields
        elif self._devices and kind in devices.KINDS:
            self._devices.put(document, self._register(document))
        elif feed := self._storage.get(kind):
            obj = document.convert(body, feed.shape)
            obj.metadata = self._register(document, namespaced=kind == "PersistentVolumeClaim")
            feed.consumer.changed(obj)
        elif trainjobs.is_runtime(document):
            self._register(document, namespaced=not kind.startswith("Cluster"))
        elif kind == "Node" and not document.is_custom:
            self._nodes.append(wire.Node(metadata=self._register(document)))
        elif kind not in ("ConfigMap", "Job") and (feed := self._feeds.get(kind)):
            obj = feed.shape(metadata=self._register(document))
            if isinstance(obj, wire.CustomObject):
                # As written: an amount that was left empty is an error, not an absence.
                obj.spec = body.get("spec")
                # Only its status says how large a static pool is.
                obj.status = body.get("status") if kind == "NodePool" else obj.status
            feed.consumer.changed(obj)
            if kind == "QuotaFlavor":
                queues.check_flavor(document)
        else:
            return False
        return True

    def _check_queues(self) -> None:
        for document in self._seen.values():
            if document.kind == "QuotaQueue":
                problem, warnings = queues.review(document, self.source.engine)
                if problem:
                    self.errors.append(str(document.invalid(problem)))
                for warning in warnings:
                    self._warn(document, warning)

    def _has_made_pods(self, document: Document) -> bool:
        namespace = document.text_at("metadata.namespace") or "default"
        return uid_of(document.kind, namespace, document.text_at("metadata.name")) in self._made

    # Pods.

    def _populate(self) -> None:
        read: list[SinglePod | Workload | Operated] = []
        for document in self._pods:
            with self._noting_errors():
                read.append(self._read(document))
        singles = [each for each in read if isinstance(each, SinglePod)]
        controllers = [each for each in read if isinstance(each, Workload)]
        operated = [each for each in read if isinstance(each, Operated)]
        self._made = owners.census([each.pod for each in singles], controllers, operated, self._kinds)
        if isinstance(self.source, QuotaQueues):
            gangs.tell(self.source.gangs, singles, controllers, operated)
            jobs.tell(self.source.jobs, controllers, operated, self._wrapping)
        self._restore([each for each in singles if each.saved and owners.is_live(each.pod)])
        for each in read:
            with self._noting_errors():
                if isinstance(each, Operated):
                    self._operate(each)
                elif isinstance(each, Workload):
                    self._create_pods(each)
                elif not each.saved:
                    self._create(each.document, each.pod)

    def _read(self, document: Document) -> SinglePod | Workload | Operated:
        if isinstance(self.source, QuotaQueues):
            jobs.resume_if_held(document, self.source.jobs)
        metadata, kind = self._register(document), self._kinds.get(document.group, document.kind)
        if kind and (document.is_custom or not workloads.is_workload(document)):
            self._warn_of_stray_keys(document)
            if self._devices and (kind.group, kind.name) == ("scheduling.k8s.io", "PodGroup"):
                self._devices.put_group(document, metadata)
            return Operated(document, metadata, kind, self._priorities, self._sees_workload(document))
        if document.kind == "Pod":
            return SinglePod(document, metadata, self._priorities)
        workload = Workload(document, metadata, self._priorities)
        if self._sees_workload(document):
            workload.copy_job_keys()
        self._warn_of_stray_keys(document, workload.template)
        return workload

    def _sees_workload(self, document: Document) -> bool:
        """Whether our webhook and our policy would look at the keys on the workload's own metadata."""
        return isinstance(self.source, QuotaQueues) and document.text_at("metadata.namespace") not in _NEVER_GATED

    def _warn_of_stray_keys(self, document: Document, template: wire.Metadata | None = None) -> None:
        if self._sees_workload(document) and (warning := stray.warning(document, self._kinds, template)):
            self._warn(document, warning)

    def _restore(self, saved: list[SinglePod]) -> None:
        """Add the saved pods as a new leader would find them: all at once, in line by age. A dump is in name order."""
        for each in sorted(saved, key=lambda each: each.pod.metadata.creation_timestamp or self._now):
            (pod := each.pod).status.start_time = None
            with self._noting_errors():
                if released := names.ADMITTED_AT in pod.metadata.annotations:
                    pod.metadata.annotations[names.ADMITTED_AT] = pods.timestamp(self._now.timestamp())
                # A pod from a cluster without our webhook is put through the webhook, to show what would happen.
                self._add(each.document, pod, admit=not (released or pods.is_gated(pod) or pod.spec.node_name))
        self._decide()
        for each in saved:
            self._warn_of_notice(each.document, each.pod)

    def _create_pods(self, workload: Workload) -> None:
        made, namespace = self._made.get(workload.metadata.uid), workload.metadata.namespace
        before = [uid_of("Pod", namespace, name) for name in made.names] if made else []
        cluster = self._wrappers.awaits.get(workload.document)
        if cluster and any(self.source.engine.view.explain(pod.uid) for pod in self._pods[cluster]):
            return
        for pod in workload.pods(made):
            if workload.is_ordered and any(map(self.source.engine.view.explain, before)):
                return
            self._create(workload.document, pod)
            before = [pod.metadata.uid]

    def _operate(self, operated: Operated) -> None:
        document, parts = operated.document, []
        with self._skipping_if_unreadable(document):
            parts = operated.parts()
        for batches in parts:
            before: list[str] = []
            for later, saved, missing in batches:
                if later and any(map(self.source.engine.view.explain, before)):
                    break
                before += (uid_of("Pod", operated.metadata.namespace, name) for name in saved)
                for pod in missing:
                    self._create(document, pod)
                    before.append(pod.metadata.uid)

    def _create(self, document: Document, pod: wire.Pod) -> None:
        pod.metadata.annotations.pop(names.ADMITTED_AT, None)
        self._add(document, pod, admit=True)
        self._decide()
        self._warn_of_notice(document, pod)

    def _add(self, document: Document, pod: wire.Pod, admit: bool) -> None:
        metadata = pod.metadata
        if self._count == workloads.MOST_PODS:
            raise document.invalid(f"the files make more than {workloads.MOST_PODS:,} pods")
        if (uid := uid_of("Namespace", "", metadata.namespace)) not in self._seen:
            self._seen[uid] = document
            self._feeds["Namespace"].consumer.changed(
                wire.Namespace(metadata=wire.Metadata(name=metadata.namespace, uid=uid))
            )
        metadata.creation_timestamp, metadata.deletion_timestamp = self._now, None
        if isinstance(self.source, YuniKorn) and metadata.namespace not in _NEVER_GATED:
            # YuniKorn's own webhook overwrites the scheduler's name.
            pod.spec.scheduler_name = pods.YUNIKORN
        if admit:
            self._admit(document, pod)
        self._count += 1
        self._pods[document].append(_Added(metadata.namespace, metadata.name, metadata.uid))
        if self._devices and pod.spec.resource_claims:
            for warning in self._devices.make_claims(pod):
                self._warn(document, warning)
        if self._evictions:
            self._evictions.add(pod)
        self.source.changed(pod)

    def _admit(self, document: Document, pod: wire.Pod) -> None:
        """Do to a new pod what our webhook would do."""
        metadata, owner = pod.metadata, pod.metadata.controller
        if metadata.namespace in _NEVER_GATED or (owner and owner.kind == "DaemonSet"):
            return
        if metadata.namespace in self.source.bypasses.namespaces:
            self._warn(document, f"namespace {metadata.namespace} is bypassed, so its new pods skip the gate")
            return
        mutation = Mutation(gate(pod), [])
        if isinstance(self.source, QuotaQueues):
            try:
                mutation = mutate(pod, self.source.namespaces.values.get(metadata.namespace), self.source)
            except annotations.Malformed as error:
                raise document.invalid(f"pod {metadata.name} would be refused: {error}") from None
        if mutation.patch and not pods.is_gated(pod):
            pod.spec = podspec.gated(pod.spec)
        for warning in mutation.warnings:
            self._warn(document, warning)

    def _decide(self) -> None:
        # The files hold all that there is of any kind.
        while self.source.wanted.feeds:
            self.source.wanted.feeds.pop().report(None)
        self.source.flush()
        releases = self.source.engine.decide(self._now.timestamp())
        if self._evictions:
            self._evictions.after_decision(releases)
            if releases:
                self._decide()

    def _warn_of_notice(self, document: Document, pod: wire.Pod) -> None:
        if (record := self.source.engine.view.pod(pod.metadata.uid)) and (notice := self.source.notice(record)):
            self._warn(document, notice[1])
