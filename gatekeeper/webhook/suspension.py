"""Suspends a new Job of a queue that has `waitingJobs: Suspend`, so that the Job makes no pod before its turn."""

from contextlib import suppress
from typing import Any

import msgspec

from gatekeeper import names
from gatekeeper.core.model.records import Mode, WaitingJobs
from gatekeeper.kube import wire
from gatekeeper.sources.jobs.kinds import JobKind
from gatekeeper.sources.jobs.marker import Marker
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pods import annotations
from gatekeeper.webhook.mutation import Operation, set_keys


def suspend(kind: JobKind, job: wire.CustomObject, default_queue: str | None, source: QuotaQueues) -> list[Operation]:
    """The patch for a new Job. The leader suspends a Job that this misses, once the Job's pods wait."""
    terms = kind.terms(job)
    if terms.is_suspended or not terms.may_suspend or source.jobs.tracker.parent_of(job.metadata):
        return []
    if (name := _queue(kind, job) or default_queue) is None:
        return []
    queue = source.engine.tree.at(name)
    if queue.waiting_jobs is not WaitingJobs.SUSPEND or queue.mode is Mode.OBSERVE:
        return []
    marker = set_keys("/metadata/annotations", job.metadata.annotations, {names.SUSPENDED: Marker.HELD})
    _, *parents, flag = kind.flag
    value: Any = True
    if parents and job.spec.get(parents[0]) is None:
        parents, flag, value = [], parents[0], {flag: True}
    return [*marker, {"op": "add", "path": "/".join(("/spec", *parents, flag)), "value": value}]


def _queue(kind: JobKind, job: wire.CustomObject) -> str | None:
    """The queue that the Job's first pod will name. A batch Job's pods take the Job's own."""
    with suppress(annotations.Malformed):
        first = kind.first_pod(job)
        named = annotations.queue(msgspec.msgpack.decode(first.encoded, type=wire.Pod).metadata) if first else None
        return named or (annotations.queue(job.metadata) if kind.name == "Job" else None)
    return None
