"""The priority in line that a Job's own annotation gives the Job and its pods."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

from gatekeeper import names
from gatekeeper.core.model.records import Pod
from gatekeeper.kube import wire
from gatekeeper.sources.gangs.values import Value
from gatekeeper.sources.pods import annotations

P = TypeVar("P", bound=Pod)

#: Stands for the default queue of the Job's namespace.
_DEFAULT = ""


class Order(NamedTuple):
    priority: int
    #: The queue by which the admission policy judged who may raise the priority. `None` if it let no owner do so.
    queue: str | None

    def given_to(self, pod: P) -> P:
        """The pod with this priority. A raised one holds only in `queue`: another queue's owners never allowed it."""
        holds = self.priority <= 0 or self.queue is None or pod.queue == (self.queue or pod.default_queue)
        return replace(pod, order=self.priority) if holds else pod


def read_from(metadata: wire.Metadata) -> tuple[str | None, ...]:
    """What `of` reads that can change without a new generation."""
    if (written := metadata.annotations.get(names.PRIORITY)) is None:
        return ()
    return written, metadata.annotations.get(names.QUEUE), metadata.labels.get(names.QUEUE)


def of(body: wire.CustomObject, is_batch_job: bool) -> Order | None:
    """The priority on a Job's own metadata. Its queue is found as `policy-priority.yaml` finds it."""
    try:
        if (priority := annotations.priority(body.metadata.annotations)) is None:
            return None
        queue = annotations.queue(body.metadata)
        if is_batch_job:
            template = Value(body.spec).at("template").at("metadata")
            written = (template.at(place).at(names.QUEUE).text() for place in ("annotations", "labels"))
            queue = next(map(annotations.queue_path, filter(None, written)), queue or _DEFAULT)
        return Order(priority, queue)
    except ValueError:
        return None
