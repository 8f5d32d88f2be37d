"""The pods that a document is, or that its controller would make."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.offline import podspec
from gatekeeper.offline.documents import Document
from gatekeeper.sources.gangs import Kinds, jobs
from gatekeeper.sources.gangs.jobs import INDEX
from gatekeeper.sources.pods.annotations import Malformed
from gatekeeper.webhook.jobs import inherited
from gatekeeper.webhook.mutation import check

KINDS = ("Pod", "Job", "CronJob", "Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")
#: Kubernetes' own limit for a cluster.
#: Limit (files): Pods in all the files of one `simulate`.
MOST_PODS = 150_000

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class _Controls(wire.Wire):
    replicas: _Count = 1
    parallelism: _Count = 1
    completions: _Count | None = None
    suspend: bool = False
    completion_mode: str = ""
    pod_management_policy: str = "OrderedReady"
    volume_claim_templates: tuple[wire.Object, ...] = ()


@dataclass
class Made:
    """The pods of one owner that the files already account for."""

    #: The number of live pods, with the pods that the owner's ReplicaSets or Jobs are still to make.
    pods: int = 0
    succeeded: int = 0
    #: The names of the live pods.
    names: set[str] = field(default_factory=set)


def is_workload(document: Document) -> bool:
    """Whether the document is a pod, or one of `KINDS` that makes pods from a template.

    Other API groups use these kinds' names too. Volcano's Job, for one, has no pod template.
    """
    return document.kind in KINDS and not (document.is_custom and document.at("spec.template") is None)


def is_serving(document: Document, kinds: Kinds) -> bool:
    """Whether the document is of a serving kind that, like a Deployment, has `replicas` of one template."""
    return bool(kinds.serving.get(document.group, document.kind) and document.at("spec.template.spec.containers"))


def copy_keys(document: Document, job: wire.Metadata, template: wire.Metadata) -> None:
    try:
        check(keys := inherited(job, template))
    except Malformed as error:
        raise document.invalid(f"{'it' if document.kind == 'Job' else 'its Job'} would be refused: {error}") from None
    template.labels |= keys.labels
    template.annotations |= keys.annotations
    if user := template.annotations.get(names.USER) or job.annotations.get(names.USER):
        template.annotations[names.USER] = user


def refuse_too_many(document: Document, pods: int) -> None:
    if pods > MOST_PODS:
        raise document.invalid(f"it makes {pods:,} pods, and a cluster holds at most {MOST_PODS:,}")


class SinglePod:
    """A document of the kind Pod, newly written or saved from a cluster."""

    def __init__(self, document: Document, metadata: wire.Metadata, priorities: podspec.Priorities) -> None:
        self.document = document
        spec, status = podspec.read(document, "spec", priorities), document.field("status", wire.PodStatus)
        self.pod = wire.Pod(metadata=metadata, spec=spec, status=status)
        #: Whether the pod was saved from a cluster, and so exists already.
        self.saved = bool(status.phase) or document.is_saved


class Workload:
    """An object whose controller makes pods from a template. A CronJob stands for one of its runs."""

    def __init__(self, document: Document, metadata: wire.Metadata, priorities: podspec.Priorities) -> None:
        self.document, self.metadata = document, metadata
        self._path = path = "spec.jobTemplate.spec" if document.kind == "CronJob" else "spec"
        self._controls = document.field(path, _Controls)
        #: The metadata of the pods' owner, as it is written.
        self.own_metadata = document.field(path.removesuffix("spec") + "metadata", wire.Metadata)
        self.template = document.field(f"{path}.template", wire.Object).metadata
        self.spec = podspec.read(document, f"{path}.template.spec", priorities)
        self._stopped = metadata.deletion_timestamp is not None
        self.job: wire.Job | None = None
        if document.kind in ("Job", "CronJob"):
            self.job = wire.Job(metadata=metadata, spec=document.field(path, wire.JobSpec))
            self.job.spec.template.metadata = self.template
            self._stopped |= self._controls.suspend or document.field("spec", _Controls).suspend
        if self.job and document.kind == "Job":
            self.job.status = document.field("status", wire.JobStatus)

    @property
    def kind(self) -> str:
        """The kind that owns the pods: Job for a CronJob, else the document's own kind."""
        return "Job" if self.job else self.document.kind

    @property
    def body(self) -> wire.CustomObject:
        """The pods' owner, in the shape that the table of gangs reads."""
        return wire.CustomObject(metadata=self.metadata, spec=self.document.field(self._path, dict[str, object]))

    def copy_job_keys(self) -> None:
        """Copy our keys from a Job's metadata to its pod template, as our webhook does."""
        if self.job:
            copy_keys(self.document, self.own_metadata, self.template)

    @property
    def is_ordered(self) -> bool:
        """Whether each pod is created only once the one before it runs."""
        return self.document.kind == "StatefulSet" and self._controls.pod_management_policy == "OrderedReady"

    def missing(self, made: Made | None) -> int:
        """How many more pods the workload's controller would make now."""
        if self._stopped or (made and self.document.kind == "CronJob"):
            return 0
        made = made or Made()
        wanted = self._controls.replicas
        if self.job:
            # A Job's status lags behind its pods.
            self.job.status.succeeded = max(self.job.status.succeeded, made.succeeded)
            wanted = self._controls.parallelism
            if (left := jobs.completions_left(self.job)) is not None:
                wanted = min(wanted, left)
        return max(wanted - made.pods, 0)

    def pods(self, made: Made | None) -> Iterator[wire.Pod]:
        refuse_too_many(self.document, count := self.missing(made))
        taken = made.names if made else set()
        pods = (self.pod(index) for index in itertools.count() if f"{self.metadata.name}-{index}" not in taken)
        return itertools.islice(pods, count)

    def pod(self, index: int) -> wire.Pod:
        owner, kind, labels = self.metadata, self.kind, dict(self.template.labels)
        if kind == "StatefulSet":
            labels["apps.kubernetes.io/pod-index"] = str(index)
        elif self._controls.completion_mode == "Indexed":
            labels[INDEX] = str(index)
        metadata = wire.Metadata(
            name=f"{owner.name}-{index}",
            namespace=owner.namespace,
            uid=f"{owner.uid}/{index}",
            labels=labels,
            annotations=dict(self.template.annotations),
            owner_references=[
                wire.OwnerReference(
                    api_version="batch/v1" if self.job else "apps/v1",
                    kind=kind,
                    name=owner.name,
                    uid=owner.uid,
                    controller=True,
                )
            ],
        )
        claims = (f"{each.metadata.name}-{metadata.name}" for each in self._controls.volume_claim_templates)
        volumes = (wire.Volume(persistent_volume_claim=wire.VolumeClaim(claim_name=name)) for name in claims)
        spec = msgspec.structs.replace(self.spec, volumes=(*self.spec.volumes, *volumes))
        return wire.Pod(metadata=metadata, spec=spec)
