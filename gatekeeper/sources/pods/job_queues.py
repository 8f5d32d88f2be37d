"""The queues that Jobs name on their own metadata, where the queue never reached the pod template.

That happens to a Job that is created in a bypassed namespace while the webhook is down, or before the install.
"""

from collections.abc import Callable, Collection
from contextlib import suppress

import msgspec

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.kube.listing import decode_or_skip
from gatekeeper.sources.pods import annotations


class _Spec(wire.Wire):
    template: wire.Object = msgspec.field(default_factory=wire.Object)


class JobQueues:
    """A consumer of the Job watch."""

    def __init__(self, on_found: Callable[[str], None]) -> None:
        """`on_found` is called with the namespace of each such Job, whose pods may have been seen first."""
        self._on_found = on_found
        #: By the UID of every Job. A Job is read only once, or its tenant could have its pods listed again at will.
        self.queues: dict[str, str | None] = {}

    def changed(self, obj: wire.Unparsed) -> None:
        if obj.metadata.uid not in self.queues:
            self.queues[obj.metadata.uid] = queue = _uncopied_queue(obj)
            if queue:
                self._on_found(obj.metadata.namespace)

    def deleted(self, uid: str, last: wire.Unparsed | None) -> None:
        self.queues.pop(uid, None)

    def uids(self) -> Collection[str]:
        return self.queues.keys()


def _uncopied_queue(job: wire.Unparsed) -> str | None:
    with suppress(annotations.Malformed):
        if (queue := annotations.queue(job.metadata)) and (spec := decode_or_skip(job.spec, _Spec, "a Job's spec")):
            template = spec.template.metadata
            return None if names.QUEUE in template.annotations or names.QUEUE in template.labels else queue
    return None
