"""What the files say of gangs, and each gang's resulting minimum."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gatekeeper import names
from gatekeeper.core.model.records import Pod, Role
from gatekeeper.core.model.resources import NOTHING, Resources, add, raise_to
from gatekeeper.core.workloads.gangs.gang import Terms
from gatekeeper.kube import wire
from gatekeeper.offline.operated import Operated
from gatekeeper.offline.workloads import SinglePod, Workload
from gatekeeper.sources.gangs import identity
from gatekeeper.sources.pipeline.gangs import Gangs

_GROUP_NAME, _MIN_MEMBER = "scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-min-member"


class Minimum(NamedTuple):
    """The least that one gang needs in order to start, by role and in total."""

    application: str
    queue: str
    #: Where the minimum comes from: the gang's object and roles, or the annotation that declares it.
    source: str
    #: The gang's roles. Empty for a gang that is declared.
    roles: list[Role]
    total: Resources


def tell(gangs: Gangs, singles: list[SinglePod], made: list[Workload], operated: list[Operated]) -> None:
    """Tell `gangs` what the controller would learn from its watches of gangs' objects, Jobs and succeeded pods."""
    # An object that the files lack is not going to come.
    gangs.patience = 0
    if volcano := gangs.kinds.get("scheduling.volcano.sh", "PodGroup"):
        for group in filter(None, map(_automatic_group, made)):
            gangs.objects.put(volcano, group)
    for each in operated:
        gangs.objects.put(each.kind, each.body)
    for workload in made:
        if kind := gangs.kinds.get(workload.document.group or ("batch" if workload.job else "apps"), workload.kind):
            gangs.objects.put(kind, workload.body)
        if workload.job:
            gangs.progress.of_job(workload.job)
    for single in singles:
        gangs.progress.succeeded.changed(single.pod)


def _automatic_group(workload: Workload) -> wire.CustomObject | None:
    """The PodGroup that Volcano would make for a workload. The workload's pods are annotated with it."""
    document, own, notes = workload.document, workload.metadata, workload.template.annotations
    if workload.spec.scheduler_name != "volcano" or notes.get(_GROUP_NAME):
        return None
    name = notes[_GROUP_NAME] = (
        f"podgroup-{document.text_at('metadata.uid') or uuid.uuid5(uuid.NAMESPACE_URL, own.uid)}"
    )
    least = workload.own_metadata.annotations.get(_MIN_MEMBER, "")
    metadata = wire.Metadata(name=name, namespace=own.namespace, uid=name)
    return wire.CustomObject(metadata=metadata, spec={"minMember": least if least.isdecimal() else 1})


def minimums(pods: Iterable[Pod]) -> Iterator[Minimum]:
    gangs: defaultdict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in pods:
        gangs[pod.queue, pod.application or pod.uid].append(pod)
    for members in gangs.values():
        if specs := list(dict.fromkeys(pod.gang for pod in members if pod.gang)):
            terms, first = Terms.of(specs), members[0]
            # A pod knows better than its template.
            sizes = {pod.role: pod.demand for pod in members}
            roles = {role.name: terms.roles[role.name] for spec in specs for role in spec.roles}.values()
            sized = [role._replace(size=sizes.get(role.name, role.size)) for role in roles]
            source = specs[0].origin or (f"{names.GANG_SIZE}: {terms.size}" if terms.size else "its declared reserve")
            yield Minimum(identity.application_name(first), first.queue, source, sized, _total(terms, sized, members))


def _total(terms: Terms, roles: list[Role], members: list[Pod]) -> Resources:
    total: dict[str, int] = {}
    for role in roles:
        add(total, role.size or NOTHING, role.count)
    for pod in members[: terms.size]:
        add(total, pod.demand)
    raise_to(total, terms.reserve)
    raise_to(total, terms.floor)
    return total
