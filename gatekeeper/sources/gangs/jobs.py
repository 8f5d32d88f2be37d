"""How far a Job has got."""

import re

import msgspec

from gatekeeper.kube import wire

PATH = "/apis/batch/v1/jobs"
#: The annotation that has the index of an Indexed Job's pod.
INDEX = "batch.kubernetes.io/job-completion-index"
#: Indexes that have used up their retries are written as "1,3-5". The API server takes any run of leading zeros.
_INDEXES = re.compile(r"0*([0-9]{1,10})(?:-\+?0*([0-9]{1,10}))?")
_ENDINGS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")


def completions_left(job: wire.Job) -> int | None:
    """How many more pods the Job will run to their end. `None` if it sets no `completions` and has had no success."""
    status = job.status
    if any(each.type in _ENDINGS and each.status == "True" for each in status.conditions):
        return 0
    done = status.succeeded + len(status.uncounted_terminated_pods.succeeded)
    if job.spec.completions is None:
        # A work-queue Job creates no more pods once one has succeeded.
        return status.active if done else None
    for first, last in _INDEXES.findall(status.failed_indexes):
        done += int(last or first) - int(first) + 1
    return max(job.spec.completions - done, 0)


def pods_at_once(job: wire.Job) -> int:
    spec = job.spec
    return spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)


def pod_of(job: wire.Job) -> wire.Pod:
    """A made-up pod of the Job, with only the fields that decide a pod's application."""
    own, template = job.metadata, job.spec.template.metadata
    owner = wire.OwnerReference(kind="Job", name=own.name, uid=own.uid, controller=True)
    labels, annotations = template.labels, template.annotations
    if job.spec.completion_mode == "Indexed":
        annotations = annotations | {INDEX: "0"}
    metadata = wire.Metadata(namespace=own.namespace, labels=labels, annotations=annotations, owner_references=[owner])
    return wire.Pod(metadata=metadata, spec=wire.PodSpec(**msgspec.structs.asdict(job.spec.template.spec)))


def has_peers(pod: wire.Pod) -> bool:
    """Whether a pod is of an Indexed Job with a subdomain, which is how such pods find each other."""
    return bool(pod.spec.subdomain) and INDEX in pod.metadata.annotations
