"""Credits each owner in a dump with the pods and workloads that it has made, so that each pod counts once."""

from collections import defaultdict
from collections.abc import Iterator

from gatekeeper.kube import wire
from gatekeeper.offline.documents import uid_of
from gatekeeper.offline.operated import Operated
from gatekeeper.offline.workloads import Made, Workload
from gatekeeper.sources.gangs import Kinds, Membership
from gatekeeper.sources.gangs.identity import APPLICATION_LABELS
from gatekeeper.sources.pods import pods


def is_live(pod: wire.Pod) -> bool:
    return not pods.has_ended(pod) and pod.metadata.deletion_timestamp is None


def census(found: list[wire.Pod], workloads: list[Workload], operated: list[Operated], kinds: Kinds) -> dict[str, Made]:
    """What each owner has already made, by UID, whatever its kind. An owner with nothing in the files is absent."""
    made: defaultdict[str, Made] = defaultdict(Made)
    by_uid = {workload.metadata.uid: workload for workload in workloads}
    for pod in found:
        for owner in _owners(pod.metadata, by_uid, kinds):
            _count(made[owner], pod)
    for uid, workload in by_uid.items():
        if controller := workload.metadata.controller:
            made[controller.uid].pods += workload.missing(made.get(uid))
    if operated:
        _credit_operated(made, found, workloads, {each.metadata.uid: each for each in operated}, kinds)
    return dict(made)


def _credit_operated(
    made: defaultdict[str, Made],
    found: list[wire.Pod],
    workloads: list[Workload],
    objects: dict[str, Operated],
    kinds: Kinds,
) -> None:
    """Credit each operator's object with its pods and workloads, by role.

    They are matched by the labels that the operator sets, since each operator has its own chain of owners.
    """

    def locate(pod: wire.Pod) -> tuple[Operated, Membership] | None:
        if isinstance(member := kinds.locate(pod), Membership):
            owner = objects.get(uid_of(member.kind.name, pod.metadata.namespace, member.name))
            return (owner, member) if owner else None
        return None

    for pod in found:
        if located := locate(pod):
            owner, member = located
            owner.adopt(pod.metadata)
            owner.labels[member.part] = {k: v for k, v in pod.metadata.labels.items() if k in APPLICATION_LABELS}
            _count(owner.made[member.part, member.role], pod)
            made[owner.metadata.uid].pods += is_live(pod)
    for workload in workloads:
        if located := locate(workload.pod(0)):
            owner, member = located
            owner.adopt(workload.template)
            owner.delegated.add((member.part, member.role))
            made[owner.metadata.uid].pods += workload.missing(made.get(workload.metadata.uid))
        elif (controller := workload.metadata.controller) and controller.uid in objects:
            objects[controller.uid].delegated.add(("", ""))
    for each in objects.values():
        if controller := each.metadata.controller:
            made.setdefault(controller.uid, Made())


def _count(made: Made, pod: wire.Pod) -> None:
    made.succeeded += pods.has_succeeded(pod)
    if is_live(pod):
        made.pods += 1
        made.names.add(pod.metadata.name)


def _owners(pod: wire.Metadata, workloads: dict[str, Workload], kinds: Kinds) -> Iterator[str]:
    """The UIDs of a pod's controller and of that controller's own controller.

    Where the files lack the pod's ReplicaSet or Job, its name gives away the Deployment, Rollout or CronJob.
    """
    if (owner := pod.controller) is None:
        return
    yield owner.uid
    stem, _, suffix = owner.name.rpartition("-")
    if owner.uid in workloads:
        if above := workloads[owner.uid].metadata.controller:
            yield above.uid
    elif (replica := kinds.serving.replica(pod)) and replica.of.owner:
        yield uid_of(replica.of.kind, pod.namespace, replica.name)
    elif owner.kind == "Job" and suffix.isdigit():
        yield uid_of("CronJob", pod.namespace, stem)
