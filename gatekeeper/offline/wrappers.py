"""The objects through which a RayJob, a RayService, a TrainJob and the like run their pods."""

from collections.abc import Callable, Iterable

from gatekeeper.offline import trainjobs
from gatekeeper.offline.documents import Document
from gatekeeper.offline.operated import has_ended
from gatekeeper.sources.gangs import ray
from gatekeeper.sources.gangs.values import Malformed, Value

_RAY, _SPARK = "ray.io/v1", "sparkoperator.k8s.io/v1beta2"
_Key = tuple[str, str, str]


class Wrappers:
    def __init__(self, documents: Iterable[Document]) -> None:
        self._runtimes: dict[_Key, Document] = {}
        #: The files' objects, by their controller's kind, namespace and name.
        self._children: dict[_Key, list[Document]] = {}
        #: For each RayJob's submitter: the cluster whose pods must run first.
        self.awaits: dict[Document, Document] = {}
        self._makers: dict[tuple[str, str], Callable[[Document, str], list[Document]]] = {
            ("ray.io", "RayJob"): self._of_ray_job,
            ("ray.io", "RayService"): _of_ray_service,
            ("ray.io", "RayCronJob"): _of_ray_cron_job,
            ("sparkoperator.k8s.io", "ScheduledSparkApplication"): _of_scheduled_spark,
            (trainjobs.GROUP, "TrainJob"): self._of_train_job,
        }
        for document in documents:
            namespace, owners = _namespace(document), document.at("metadata.ownerReferences")
            if trainjobs.is_runtime(document):
                self._runtimes[_runtime_key(document.kind, namespace, document.text_at("metadata.name"))] = document
            for index in range(len(owners)) if isinstance(owners, list) else ():
                kind, name = (document.text_at(f"metadata.ownerReferences[{index}].{key}") for key in ("kind", "name"))
                self._children.setdefault((kind, namespace, name), []).append(document)

    def knows(self, document: Document) -> bool:
        return (document.group, document.kind) in self._makers

    def children(self, document: Document) -> list[Document]:
        """The objects in the files that a wrapper has made."""
        return self._children.get((document.kind, _namespace(document), document.text_at("metadata.name")), [])

    def missing(self, document: Document) -> list[Document]:
        """The objects that a wrapper would make, and the files lack. A schedule stands for one run. Raises Invalid."""
        metadata, made = document.metadata(namespaced=True), {each.kind for each in self.children(document)}
        if metadata.deletion_timestamp or has_ended(document) or document.at("spec.suspend"):
            return []
        if not made.isdisjoint(("JobSet", "RayCluster")):
            return []
        try:
            wanted = self._makers[document.group, document.kind](document, metadata.name)
        except Malformed as error:
            raise document.invalid(error) from None
        return [each for each in wanted if each.kind not in made]

    def _of_ray_job(self, job: Document, name: str) -> list[Document]:
        made = []
        if not job.at("spec.clusterSelector"):
            spec = ray.cluster(Value(job.at("spec"), "spec"))
            if spec.data is None:
                raise spec.is_not("a map")
            made.append(job.makes(_RAY, "RayCluster", job.text_at("status.rayClusterName") or f"{name}-ray", spec.data))
        if job.text_at("spec.submissionMode") in ("", "K8sJobMode"):
            template = job.field("spec.submitterPodTemplate", dict[str, object])
            marks = {"metadata": {"labels": {"ray.io/originated-from-crd": "RayJob"}}}
            template = trainjobs.merged(template or {"spec": {"containers": [ray.SUBMITTER]}}, marks)
            submitter = job.makes("batch/v1", "Job", name, {"template": template})
            if made:
                self.awaits[submitter] = made[0]
            made.append(submitter)
        return made

    def _of_train_job(self, job: Document, name: str) -> list[Document]:
        kind, wanted = job.text_at("spec.runtimeRef.kind") or trainjobs.RUNTIMES[0], job.text_at("spec.runtimeRef.name")
        if runtime := self._runtimes.get(_runtime_key(kind, _namespace(job), wanted)):
            return [job.makes("jobset.x-k8s.io/v1alpha2", "JobSet", name, trainjobs.job_set(job, runtime))]
        raise Unresolved(str(job.invalid(f"skipped: add its {kind} {wanted} to the files, since that has its pods")))


class Unresolved(Exception):
    """A wrapper rests on an object that the files lack. The message is a warning."""


def _of_ray_service(service: Document, name: str) -> list[Document]:
    name = service.text_at("status.activeServiceStatus.rayClusterName") or f"{name}-serve"
    return [service.makes(_RAY, "RayCluster", name, service.at("spec.rayClusterConfig"))]


def _of_ray_cron_job(schedule: Document, name: str) -> list[Document]:
    return [schedule.makes(_RAY, "RayJob", name, schedule.at("spec.jobTemplate"))]


def _of_scheduled_spark(schedule: Document, name: str) -> list[Document]:
    labels = schedule.at("metadata.labels")
    return [schedule.makes(_SPARK, "SparkApplication", name, schedule.at("spec.template"), labels=labels)]


def _namespace(document: Document) -> str:
    return document.text_at("metadata.namespace") or "default"


def _runtime_key(kind: str, namespace: str, name: str) -> _Key:
    return kind, "" if kind.startswith("Cluster") else namespace, name
