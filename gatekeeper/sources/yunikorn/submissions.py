"""What a pod says of its YuniKorn application. YuniKorn reads only the first pod that it sees of each application."""

import hashlib
import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from gatekeeper.core.model.records import GangSpec, Pod
from gatekeeper.kube import wire
from gatekeeper.sources.interning import intern
from gatekeeper.sources.pods import annotations
from gatekeeper.sources.yunikorn.queue import DEEPEST_QUEUE

PARAMETERS = "yunikorn.apache.org/schedulingPolicyParameters"
DEFAULT_TIMEOUT = 900
#: Limit (YuniKorn): Characters in `yunikorn.apache.org/user.info`. Past it, the pod is released as `NotPlaced`.
LONGEST_USER_INFO = 8192

_APPLICATION = "yunikorn.apache.org/app-id"
_QUEUE = "yunikorn.apache.org/queue"
_UNIQUE = "-uniqueautogen"
_TIMEOUT = "placeholderTimeoutInSeconds="
_SECONDS = re.compile(r"\+?[0-9]{1,9}")
_NOBODY = "nobody"
# An annotation may have 256 KiB, and is kept for each pod. A queue that is cut to this length is still no valid path.
_QUEUE_KEPT = DEEPEST_QUEUE * 65
_ID_KEPT = 253


class Submission(NamedTuple):
    """What one pod asks of YuniKorn for its application: a queue, a user and a gang."""

    namespace: str
    queue: str
    #: Empty if the `user.info` annotation is too long to read.
    user: str
    groups: tuple[str, ...]
    gang: GangSpec | None
    #: With a gang, the pod's scheduling policy parameters other than the timeout.
    parameters: str
    #: Why the pod's task groups are ignored, if they are.
    problem: str


class _UserInfo(msgspec.Struct):
    user: str | None = None
    groups: tuple[str, ...] | None = None


def application_id(metadata: wire.Metadata, unique: bool) -> str:
    labels = metadata.labels
    given = labels.get(_APPLICATION) or metadata.annotations.get(_APPLICATION)
    if given := given or labels.get("applicationId") or labels.get("spark-app-selector"):
        name = f"{given.removesuffix(_UNIQUE)}-{metadata.uid}" if given.endswith(_UNIQUE) else given
        return name if len(name) <= _ID_KEPT else f"{name[:_ID_KEPT]}-{hashlib.sha256(name.encode()).hexdigest()}"
    return (f"{metadata.namespace[:26]}-{metadata.uid}" if unique else f"yunikorn-{metadata.namespace}-autogen")[:63]


def read(metadata: wire.Metadata, record: Pod) -> Submission:
    labels, notes = metadata.labels, metadata.annotations
    queue = labels.get(_QUEUE) or notes.get(_QUEUE) or labels.get("queue", "")
    if info := notes.get("yunikorn.apache.org/user.info"):
        user, groups = _user(info) if len(info) <= LONGEST_USER_INFO else ("", ())
    else:
        user, groups = labels.get("yunikorn.apache.org/username") or _NOBODY, ()
    gang, others, problem = None, "", ""
    try:
        if notes.get(annotations.TASK_GROUPS):
            task_groups = annotations.read(notes, annotations.TASK_GROUPS, annotations.task_groups)
            if task_groups and (reserve := annotations.reserve_for(task_groups, notes, record.demand)):
                timeout, others = _parameters(notes.get(PARAMETERS, ""))
                # The release added the pod's wait to the timeout, so take it off again.
                waited = 0 if record.admitted_at is None else record.admitted_at - record.created
                gang = GangSpec(reserve=reserve, timeout=max(timeout - waited, 1), keeps_places=False)
    except annotations.Malformed as error:
        problem = str(error)
    return _shared(Submission(record.namespace, intern(queue[:_QUEUE_KEPT]), user, groups, gang, others, problem))


def parameters_after(submission: Submission, waited: float) -> dict[str, str]:
    """The annotation that lengthens a gang's timeout by the seconds `waited`. Empty if there is no timeout.

    YuniKorn counts the timeout from the creation of the gang's first pod, so the wait at the gate has to be added.
    """
    if submission.gang is None or submission.gang.timeout is None:
        return {}
    return {
        PARAMETERS: f"{_TIMEOUT}{math.ceil(submission.gang.timeout + max(waited, 0))} {submission.parameters}".rstrip()
    }


def _parameters(text: str) -> tuple[int, str]:
    words = text.split(" ")
    seconds = next((word.removeprefix(_TIMEOUT) for word in reversed(words) if word.startswith(_TIMEOUT)), "")
    others = " ".join(word for word in words if word and not word.startswith(_TIMEOUT))
    return (int(seconds) if _SECONDS.fullmatch(seconds) else 0) or DEFAULT_TIMEOUT, others


@lru_cache(1024)
def _user(text: str) -> tuple[str, tuple[str, ...]]:
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
        info = msgspec.convert({key.lower(): value for key, value in fields.items()}, _UserInfo)
    except (msgspec.DecodeError, RecursionError):
        return _NOBODY, ()
    return info.user or _NOBODY, info.groups or ()


@lru_cache(1024)
def _shared(submission: Submission) -> Submission:
    """One object for equal submissions, since the pods of one template all have the same."""
    return submission
