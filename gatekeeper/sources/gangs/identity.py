"""Finds a pod's application, and the gang minimum that the pod declares. In front of YuniKorn, YuniKorn's rules apply.

## Which application a pod is in

An application lies within one namespace and one queue. The first of these that a pod has decides:

1. The annotation `quota-gatekeeper.io/application`.
2. The value of the label that `quota-gatekeeper.io/application-label` names.
3. The value of a well-known label.
4. On a pod with a task-group annotation: `yunikorn.apache.org/app-id` or `applicationId`, as label or annotation.
5. Its controlling owner, such as a Job. All the ReplicaSets of a Deployment or a Rollout are one, and a StatefulSet
   that is made again under its name is the same one. An owner that makes no pods, such as a Service, names
   none.
6. The Job or StatefulSet that its labels name, for a pod that is orphaned, restored or copied by a syncer.
7. Otherwise the pod is an application by itself.

The first four all give a name, and equal names are one application, whichever gave them.
"""

from gatekeeper.core.model.records import GangSpec, Pod
from gatekeeper.kube import wire
from gatekeeper.sources.gangs import Kinds, Membership, Minimum
from gatekeeper.sources.pods import annotations, owners

#: The well-known labels, in order:
APPLICATION_LABELS = (
    "spark-app-selector",
    "ray.io/cluster",
    "dask.org/cluster-name",
    "leaderworkerset.sigs.k8s.io/group-key",
    "jobset.sigs.k8s.io/jobset-uid",
    # JobSet sets no UID label before 0.9.
    "jobset.sigs.k8s.io/jobset-name",
)
_LABELS = frozenset(APPLICATION_LABELS)
_TASK_GROUP_APPLICATION_KEYS = ("yunikorn.apache.org/app-id", "applicationId")
#: A separator in an application's key. The text after it tells applications of one name apart, and is not shown.
_UNSHOWN = "\0"


def describes_application(metadata: wire.Metadata) -> bool:
    """Whether the pod has a label or annotation about its application or gang. Most have none, and skip the parsers."""
    return not (annotations.OF_APPLICATION.isdisjoint(metadata.annotations) and _LABELS.isdisjoint(metadata.labels))


def join(record: Pod, metadata: wire.Metadata, kinds: Kinds | None = None) -> bool | None:
    """Set the record's application and declared gang. Raises Malformed.

    Returns whether the gang is to be read from the object that runs the pod instead, or `None` if the queue decides.
    """
    _follow_owner(record, metadata)
    if not describes_application(metadata):
        return None
    if kinds and kinds.is_outsider(metadata):
        return False
    if name := _given_name(metadata):
        record.application, record.named = f"{metadata.namespace}//{name}", True
        # The StatefulSets of one named application have unrelated revisions.
        record.revision = record.deployment and record.revision
    automatic, record.topology = (
        annotations.is_automatic(metadata.annotations),
        annotations.topology(metadata.annotations),
    )
    size, reserve = annotations.minimum(metadata.annotations, record.demand)
    if size or reserve:
        record.gang, record.driver = GangSpec(size, reserve), False
        return False
    return automatic


def of_owner(namespace: str, kind: str, name: str, uid: str) -> str:
    """The application key for the pods of one owner.

    A StatefulSet that is made again adopts its pods, so its key has no UID. Any other owner starts a new run.
    """
    return f"{namespace}/{kind}/{name}{_UNSHOWN}{'' if kind == 'StatefulSet' else uid}"


def of_object(namespace: str, membership: Membership, minimum: Minimum) -> tuple[str, bool]:
    """An automatic gang's application key, and whether the application counts as named.

    No annotation changes the key, since a minimum belongs to one object.
    """
    kind, name, part = membership.kind, membership.name, minimum.part
    if minimum.wrapper:
        return f"{namespace}/{'/'.join(minimum.wrapper)}{part and f'/{part}'}{_UNSHOWN}{kind.group}", True
    if (kind.group, kind.name) in (("batch", "Job"), ("apps", "StatefulSet")) and not part:
        return of_owner(namespace, kind.name, name, membership.uid), False
    return f"{namespace}/{kind.name}/{name}{part and f'/{part}'}{_UNSHOWN}{kind.group}", True


def _follow_owner(record: Pod, metadata: wire.Metadata) -> None:
    """Set the record's application from the pod's owner.

    Without an owner that makes pods, the labels that a Job or a StatefulSet has put on the pod stand in.
    """
    namespace, labels, owner = metadata.namespace, metadata.labels, metadata.controller
    if record.deployment:
        record.application = f"{namespace}/{record.deployment}"
    elif owner and owner.kind not in owners.MAKE_NO_PODS:
        record.application = of_owner(namespace, owner.kind, owner.name, owner.uid)
        if owner.kind == "StatefulSet":
            record.revision = labels.get("controller-revision-hash", "")
    elif job := labels.get("batch.kubernetes.io/job-name") or labels.get("job-name"):
        uid = labels.get("batch.kubernetes.io/controller-uid") or labels.get("controller-uid", "")
        record.application = of_owner(namespace, "Job", job, uid)
    elif pod_name := labels.get("statefulset.kubernetes.io/pod-name"):
        # vcluster folds all its namespaces into one.
        within = labels.get("vcluster.loft.sh/namespace", "")
        record.application = of_owner(namespace, "StatefulSet", pod_name.rpartition("-")[0], "") + within
        record.revision = labels.get("controller-revision-hash", "")


def _given_name(metadata: wire.Metadata) -> str | None:
    labels, notes = metadata.labels, metadata.annotations
    name = annotations.application(metadata) or next(filter(None, map(labels.get, APPLICATION_LABELS)), None)
    if not name and (annotations.TASK_GROUPS in notes or annotations.TASK_GROUP_NAME in notes):
        ids = (values.get(key) for key in _TASK_GROUP_APPLICATION_KEYS for values in (labels, notes))
        name = next(filter(None, ids), None)
    return name


def application_name(pod: Pod) -> str:
    """The pod's application as people see it: `team-a/training`, `team-a/Job/import`, or the pod's own name."""
    return pod.application.partition(_UNSHOWN)[0].replace("//", "/", 1) or f"{pod.namespace}/{pod.name}"
