"""The kinds that can be suspended, and what one of their objects says: its flag, its deadline and its first pod."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, cast

import msgspec

from gatekeeper import names
from gatekeeper.core.model.resources import Size
from gatekeeper.kube import wire
from gatekeeper.kube.listing import decode_or_skip
from gatekeeper.kube.suspension import Address
from gatekeeper.sources import table
from gatekeeper.sources.gangs import Kind, Kinds, marks, replicas, roles, rows
from gatekeeper.sources.gangs.expressions import Expression
from gatekeeper.sources.gangs.jobs import INDEX, completions_left
from gatekeeper.sources.gangs.values import Malformed, Value
from gatekeeper.sources.interning import intern
from gatekeeper.sources.jobs import marker

T = TypeVar("T")

#: The types of condition, and a RayJob's states, of an object that makes no more pods.
_SUCCESSES, _FAILURES = ("Complete", "Completed", "Succeeded", "SuccessCriteriaMet"), ("Failed", "FailureTarget")
#: The Job controller writes these on each template. They name the Job, as the pod's owner does.
_OWN_LABELS = frozenset(
    ("controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name")
)
_EMPTY_SPEC = msgspec.to_builtins(wire.PodSpec())


class _Condition(wire.Condition):
    message: str = ""


class _RoleStatus(wire.Wire):
    name: str = ""
    succeeded: int = 0
    active: int = 0
    suspended: int = 0


class _Status(wire.Wire):
    replicated_jobs_status: list[_RoleStatus] | None = None
    conditions: list[_Condition] = msgspec.field(default_factory=list)
    job_deployment_status: str = ""
    reason: str = ""
    message: str = ""


class Ending(NamedTuple):
    failed: bool
    cause: str


class Terms(NamedTuple):
    """What a Job's spec says of suspending it."""

    is_suspended: bool = False
    may_suspend: bool = False
    deadline: float | None = None
    #: Whether the Job's `podFailurePolicy` ignores an evicted pod.
    ignores_eviction: bool = False


class FirstPod(NamedTuple):
    """The first pod that a suspended Job would make, and the sizes of all that start with that pod."""

    #: A `wire.Pod` with no name, namespace or owner, encoded without its defaults. The Jobs of a sweep share one.
    encoded: bytes
    priority_class: str
    #: For each role that starts at once: the number of its pods and their size. The first pod's role comes first.
    sizes: tuple[tuple[int, Size], ...]


class JobKind:
    def __init__(self, row: rows.Row | rows.Wrapper, runs_as: Kind) -> None:
        """`runs_as` is the kind that has the pod templates: the row's own, unless the row is a wrapper."""
        self.group, self.name, self.plural, self.runs_as = row.group, row.kind, row.plural, runs_as
        self.is_wrapper, self._suspend = isinstance(row, rows.Wrapper), row.suspend
        self._inner_spec = row.runs_as.spec if isinstance(row, rows.Wrapper) else None
        self.flag = tuple(row.suspend.field.split(".")) if row.suspend else ()
        self._flag = Expression(row.suspend.field) if row.suspend else None
        self.spares = row.suspend.spares if row.suspend else None
        named = () if isinstance(row, rows.Wrapper) else row.pods.name
        self._pod_label = next((it.label for it in (named if isinstance(named, tuple) else (named,)) if it.label), "")

    def address(self, obj: wire.Unparsed) -> Address:
        metadata, version = obj.metadata, intern(obj.api_version or f"{self.group}/v1")
        where = intern(metadata.namespace), metadata.name, metadata.uid
        return Address(version, self.name, self.plural, self.flag, *where, self._pod_label)

    def terms(self, body: wire.CustomObject) -> Terms:
        if self._suspend is None:
            return Terms()
        scope, is_suspended = roles.scope_of(body), False
        try:
            is_suspended = bool(roles.evaluate(self._flag, scope).data)
            is_barred = marker.is_off_limits(body.metadata) or roles.evaluate(self._suspend.unless, scope).data
            deadline = roles.evaluate(self._suspend.deadline, scope)
            seconds = None if deadline.data is None else float(deadline.number())
            return shared(Terms(is_suspended, not is_barred, seconds, _ignores_eviction(scope["spec"])))
        except Malformed:
            # A Job that we hold must still be known to be suspended, or nothing would resume it.
            return Terms(is_suspended)

    def inner(self, body: wire.CustomObject) -> wire.CustomObject | None:
        """The object that has the pod templates: the Job itself, or the one that a RayJob would make.

        `None` for a TrainJob, whose JobSet exists and is read by itself.
        """
        if not self.is_wrapper:
            return body
        if self._inner_spec is None:
            return None
        own = body.metadata
        owner = wire.OwnerReference(kind=self.name, name=own.name, uid=own.uid, controller=True)
        metadata = wire.Metadata(name=inner_name(own.name), namespace=own.namespace, owner_references=[owner])
        return wire.CustomObject(metadata=metadata, spec=self._inner_spec(roles.scope_of(body)).data)

    def first_pod(self, body: wire.CustomObject, finished: Collection[str] = ()) -> FirstPod | None:
        """The first pod of the roles that are not `finished`. `None` if there is none, or a template cannot be read."""
        try:
            if (inner := self.inner(body)) is None:
                return None
            left = [it for it in replicas.make(self.runs_as.row, inner, resumed=True) if it.role not in finished]
            made = [it for it in left if not it.later] or [it for it in left if finished and it.role == left[0].role]
            made = [it for it in made if names.QUEUE in it.metadata.annotations | it.metadata.labels] or made
            return _first_pod(self.runs_as.row, inner, made) if made else None
        except (Malformed, msgspec.ValidationError, OverflowError):
            return None


def job_kinds(kinds: Kinds) -> dict[tuple[str, str], JobKind]:
    """By group and name: the kinds that can be suspended, and the kinds that link such a kind to its pods."""
    by_name = {kind.name: kind for kind in kinds}
    wrappers = [rows.wrapper(row) for row in table.rows() if "runsAs" in row]
    found = [JobKind(row, by_name[row.runs_as.kind]) for row in wrappers]
    links = {each.runs_as for each in found}
    found += (JobKind(kind.row, kind) for kind in kinds if kind.row.suspend or kind in links)
    return {(each.group, each.name): each for each in found}


def inner_name(wrapper: str) -> str:
    return f"{wrapper}.to-come"


def _status_of(obj: wire.Unparsed) -> _Status:
    return decode_or_skip(obj.status, _Status, "a Job's status") or _Status()


def ending(obj: wire.Unparsed) -> Ending | None:
    """How a Job has ended, or `None` if it has not."""
    status = _status_of(obj)
    states = [(each.type, each.reason, each.message) for each in status.conditions if each.status == "True"]
    for state, reason, message in (*states, (status.job_deployment_status, status.reason, status.message)):
        if state in _SUCCESSES or state in _FAILURES:
            return Ending(state in _FAILURES, ": ".join(filter(None, (reason, message))))
    return None


def finished_roles(obj: wire.Unparsed) -> set[str]:
    """The steps of a JobSet that have completed, and so make no pods when the JobSet is resumed."""
    status = _status_of(obj)
    return {it.name for it in status.replicated_jobs_status or () if it.succeeded and not (it.active or it.suspended)}


def pods_left(obj: wire.Unparsed) -> int | None:
    """How many more pods a batch Job will run to their end. `None` if nothing bounds that."""
    spec = decode_or_skip(obj.spec, wire.JobSpec, "a Job's spec") or wire.JobSpec()
    status = decode_or_skip(obj.status, wire.JobStatus, "a Job's status") or wire.JobStatus()
    return completions_left(wire.Job(metadata=obj.metadata, spec=spec, status=status))


def _first_pod(row: rows.Row, inner: wire.CustomObject, made: list[replicas.Replicas]) -> FirstPod:
    first, spec = made[0], made[0].spec
    metadata, pod = first.metadata, msgspec.convert(_without_sizes(spec), wire.PodSpec)
    marks.write(metadata, row.pods.uid, inner.metadata.uid, wire.OwnerReference())
    if names.APPLICATION_LABEL not in metadata.annotations:
        metadata.labels = {key: value for key, value in metadata.labels.items() if key not in _OWN_LABELS}
    if Value(inner.spec).at("completionMode").data == "Indexed" or names.INDEX_NODE_LABELS in metadata.annotations:
        metadata.annotations[INDEX] = "0"
    given = {key: value for key, value in msgspec.to_builtins(pod).items() if value != _EMPTY_SPEC[key]}
    kept = {"metadata": {"labels": metadata.labels, "annotations": metadata.annotations}, "spec": given}
    sizes = shared(tuple((each.count, each.size) for each in made))
    return shared(FirstPod(msgspec.msgpack.encode(kept), Value(spec).at("priorityClassName").text(), sizes))


def _without_sizes(spec: dict[str, Any]) -> dict[str, Any]:
    """A template's spec without what `FirstPod.sizes` has, and without a node, which the gate would take off."""
    dropped = "containers", "initContainers", "resources", "overhead", "nodeName", "schedulingGates"
    return {key: value for key, value in spec.items() if key not in dropped and value is not None}


def _ignores_eviction(spec: Value) -> bool:
    """The first rule that matches a failed pod decides, and an evicted pod may exit with any code."""
    for rule in spec.at("podFailurePolicy").at("rules").items(20):
        if rule.at("action").data != "Ignore":
            return False
        patterns = rule.at("onPodConditions").items(20)
        if any(it.at("type").data == "DisruptionTarget" and it.at("status").data in (None, "True") for it in patterns):
            return True
    return False


@lru_cache(1024)
def _one_of_equals(value: Any) -> Any:
    return value


def shared(value: T) -> T:
    """One object for equal values, since tens of thousands of Jobs may wait."""
    return cast(T, _one_of_equals(value))
