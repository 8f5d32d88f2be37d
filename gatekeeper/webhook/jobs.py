"""Copies our keys from a Job's own metadata, where Kueue's label goes, to its pod template, and adds the Job's user.

## Keys on a workload

The keys that users write also work on a Job's own metadata. They are copied to its pod template when it is created, and
not later. The template's own win, in any form. A CronJob's go in `spec.jobTemplate.metadata`. Of other kinds, only a
DaskCluster passes on its own, and a SparkApplication its labels. Nothing is copied in front of YuniKorn.
"""

import msgspec

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.sources.gangs.jobs import INDEX
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pods import annotations, pods
from gatekeeper.webhook.mutation import SETTINGS, Mutation, Operation, check, mutate, overruled, set_keys

PLACES = ("labels", "annotations")


class _Spec(wire.Wire):
    completions: int | None = None
    completion_mode: str = ""
    template: wire.Pod = msgspec.field(default_factory=wire.Pod)


class Job(wire.Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)

    @property
    def names_queue(self) -> bool:
        own_and_pods = self.metadata, self.spec.template.metadata
        return any(names.QUEUE in getattr(metadata, place) for metadata in own_and_pods for place in PLACES)


def inherited(own: wire.Metadata, template: wire.Metadata) -> wire.Metadata:
    """The labels and annotations that `template` inherits from `own`. A setting in the template wins, in any form."""
    made = template.annotations.keys() | (template.labels.keys() & {names.QUEUE})
    keys = [key for setting in SETTINGS if made.isdisjoint(setting) for key in setting]
    return wire.Metadata(
        labels={key: own.labels[key] for key in keys if key in own.labels and key not in template.labels},
        annotations={key: own.annotations[key] for key in keys if key in own.annotations},
    )


def create(job: Job, default_queue: str | None, source: QuotaQueues, user: str) -> Mutation:
    """Copy a new Job's keys and user to its pod template. Raises Malformed.

    Warnings about the Job's pods are given here, since only the Job controller sees the answers about the pods.
    """
    template = job.spec.template.metadata
    check(keys := inherited(job.metadata, template))
    annotations.priority(job.metadata.annotations)
    warnings = []
    if (default_queue or job.names_queue) and not pods.excess_bytes(template.annotations, {names.USER: user}):
        keys.annotations[names.USER] = user
        warnings = overruled(template, user) or overruled(job.metadata, user)
    if not (patch := _patch(template, keys)):
        return Mutation([], [])
    try:
        warnings += mutate(_last_pod(job, keys), default_queue, source).warnings
    except annotations.Malformed as error:
        warnings.append(f"A pod of this Job will be refused: {error}")
    return Mutation(patch, warnings)


def update(job: Job, old: Job) -> Mutation:
    """Put back the keys that `create` wrote on the pod template, if an update drops them.

    A Job's template cannot change. So a manifest that is sent again gets back what was written, and nothing new.
    """
    template, own = job.spec.template.metadata, job.metadata.labels.keys() | job.metadata.annotations.keys()
    lost = inherited(old.spec.template.metadata, template)
    for place in PLACES:
        setattr(lost, place, {key: value for key, value in getattr(lost, place).items() if key in own})
    if user := old.spec.template.metadata.annotations.get(names.USER):
        lost.annotations[names.USER] = user
    return Mutation(_patch(template, lost), [])


def _last_pod(job: Job, keys: wire.Metadata) -> wire.Pod:
    spec, template = job.spec, job.spec.template.metadata
    index = {INDEX: str(max((spec.completions or 0) - 1, 0))} if spec.completion_mode == "Indexed" else {}
    metadata = wire.Metadata(
        namespace=job.metadata.namespace,
        labels=template.labels | keys.labels | index,
        annotations=template.annotations | keys.annotations,
        owner_references=[wire.OwnerReference(kind="Job", name=job.metadata.name or "job", controller=True)],
    )
    return wire.Pod(metadata=metadata, spec=spec.template.spec)


def _patch(template: wire.Metadata, keys: wire.Metadata) -> list[Operation]:
    return [
        operation
        for place in PLACES
        for operation in set_keys(f"/spec/template/metadata/{place}", getattr(template, place), getattr(keys, place))
    ]
