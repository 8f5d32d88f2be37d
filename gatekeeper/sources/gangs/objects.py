"""The objects that run automatic gangs. A kind is asked for once a pod needs it, and only outlines are kept."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from gatekeeper import names
from gatekeeper.core.model.dependents import Dependents
from gatekeeper.kube import wire
from gatekeeper.kube.decoding import decode
from gatekeeper.kube.errors import Undecodable
from gatekeeper.kube.watch import Consumer
from gatekeeper.sources import table
from gatekeeper.sources.feeds import Both, Feed, Store, Wanted
from gatekeeper.sources.gangs import Kind, Kinds, Membership, Minimum, Outline, Problem, jobs
from gatekeeper.sources.interning import intern

#: The most that `kubectl apply` can write. A larger spec is not even decoded.
#: Limit (automatic gangs): Bytes in the `spec` of a gang's object.
LARGEST_SPEC = 256 * 1024
#: A limit on brackets, since each map and list takes time to decode.
#: Limit (automatic gangs): Maps and lists in the `spec` of a gang's object.
_MOST_BRACKETS = 25_000
_LONGEST_ERROR = 400
_REMEDY = f"or set {names.GANG_SIZE} or {names.GANG_RESERVE} on its pods"


class _Known(NamedTuple):
    uid: str
    outline: Outline | Problem
    wrapper: tuple[str, str] | None = None


class Objects:
    """Keeps the outline of each object that runs an automatic gang, and looks up a gang's minimum."""

    def __init__(self, wanted: Wanted, kinds: Kinds) -> None:
        self._wanted = wanted
        #: Whether some queue has `gangs: All`. Until then nothing is kept of a Job that is no gang.
        self.every_job = False
        #: The kinds that the API server has neither listed nor refused yet.
        self.unanswered: set[Kind] = set()
        self.stores = {kind: Store(partial(_reduce, kind), partial(self._changed, kind), _name_of) for kind in kinds}
        #: The Job kind. Its objects come from the watch that already follows every Job's progress.
        self.job = next(kind for kind in kinds if (kind.group, kind.name) == ("batch", "Job"))
        #: For each kind that has been asked for: why it cannot be read, if it cannot.
        self._problems: dict[Kind, str | None] = {self.job: None}
        #: What has asked for a minimum, indexed both by the object and by the object's kind.
        self.dependents: Dependents[str] = Dependents()
        #: The objects and kinds that have changed since their dependents last looked.
        self.outdated: dict[Hashable, None] = {}
        #: The objects that suspended RayJobs would make.
        self._to_come: dict[tuple[Kind, str], _Known] = {}

    def want(self, kind: Kind, also: Consumer[wire.Unparsed] | None = None) -> None:
        """Follow a kind's objects from now on. The first call may name a second consumer of that watch."""
        if kind not in self._problems:
            self._problems[kind] = "that kind has not been listed yet"
            self.unanswered.add(kind)
            consumer = Both(self.stores[kind], also) if also else self.stores[kind]
            feed = Feed(kind.name, (kind.group, kind.plural), wire.Unparsed, consumer, bears_on_quota=False)
            self._wanted.feed(replace(feed, report=partial(self._report, kind)))
        elif self._problems[kind]:
            self._wanted.on_miss(kind.name)

    def expect(self, kind: Kind, namespace: str, name: str, body: wire.CustomObject | None) -> None:
        """Stand in for an object that does not exist yet or, with `None`, no longer."""
        self._to_come.pop((kind, f"{namespace}/{name}"), None)
        if body:
            self._to_come[kind, f"{namespace}/{name}"] = _reduce(kind, body)

    def want_every_job(self) -> None:
        if not self.every_job:
            self.every_job = True
            self._wanted.again("Job")

    def as_gang(self, found: Membership | None, pod: wire.Pod, is_asked: bool, every_job: bool) -> Membership | None:
        """A pod's membership, as far as it makes a gang. Unless an annotation asks, that depends on the kind."""
        if found is None or is_asked:
            return found
        otherwise = self.as_gang(found.otherwise, pod, is_asked, every_job)
        if found.kind.is_gang or (found.kind is self.job and (every_job or jobs.has_peers(pod))):
            return found if otherwise is found.otherwise else found._replace(otherwise=otherwise)
        return otherwise

    def put(self, kind: Kind, body: wire.CustomObject) -> None:
        """Add an object that was read from a file. The cluster is then never asked for that kind."""
        self._problems[kind] = None
        self.stores[kind].changed(body)

    def minimums(self, dependent: str, namespace: str, first: Membership) -> list[tuple[Membership, Minimum | Problem]]:
        """Each membership of a pod that may make a gang, in order, with its minimum or why that cannot be read.

        Only the last can have a minimum. `dependent` is noted, so that it is found when the answer changes.
        """
        found: list[tuple[Membership, Minimum | Problem]] = []
        subjects: list[Hashable] = []
        for membership in first.in_turn():
            subjects += membership.kind, (membership.kind, f"{namespace}/{membership.name}")
            minimum = self._minimum(namespace, membership)
            if isinstance(minimum, Problem):
                found.append((membership, minimum))
            elif not membership.if_several or sum(role.count for role in minimum.roles) > 1:
                found.append((membership, minimum))
                break
        self.dependents.note(dependent, *subjects)
        return found

    def _minimum(self, namespace: str, membership: Membership) -> Minimum | Problem:
        kind, name = membership.kind, f"{namespace}/{membership.name}"
        known = self.stores[kind].values.get(name) or self._to_come.get((kind, name))
        if known is None or membership.uid not in ("", known.uid):
            cause = self._why_missing(kind, replaced=known is not None)
        elif isinstance(known.outline, Problem):
            cause = f"{known.outline.text}. Correct that"
        else:
            minimum = membership.minimum(known.outline)
            return minimum._replace(wrapper=known.wrapper) if known.wrapper else minimum
        text = f"The gang's minimum cannot be read from {kind.name} {membership.name}: {cause}, {_REMEDY}."
        return Problem(intern(text))

    def _why_missing(self, kind: Kind, replaced: bool) -> str:
        if problem := self._problems.get(kind):
            return f"{problem}. Check that {kind.plural}.{kind.group} is installed and can be read"
        if replaced:
            return "the pod belongs to an earlier one of that name. Delete the pod"
        if kind is self.job and not (kind.is_gang or self.every_job):
            return f"it does not exist, or its pod template lacks {names.GANG}: auto. Create it with that"
        return "it does not exist. Create it"

    def _report(self, kind: Kind, problem: str | None) -> None:
        problem = problem and problem[:_LONGEST_ERROR].rstrip(".")
        if problem != self._problems[kind]:
            self.unanswered.discard(kind)
            self._problems[kind], self.outdated[kind] = problem, None

    def _changed(self, kind: Kind, name: str) -> None:
        if self.dependents.of((kind, name)):
            self.outdated[kind, name] = None


def _name_of(metadata: wire.Metadata) -> str:
    return f"{metadata.namespace}/{metadata.name}"


def _reduce(kind: Kind, obj: wire.Unparsed | wire.CustomObject) -> _Known:
    body = parsed(obj) if isinstance(obj, wire.Unparsed) else obj
    owner = obj.metadata.controller
    wrapper = (owner.kind, owner.name) if owner and table.makes_anew(owner.kind, kind.name) else None
    return _Known(obj.metadata.uid, body if isinstance(body, Problem) else kind.reduce(body), wrapper)


def parsed(obj: wire.Unparsed) -> wire.CustomObject | Problem:
    spec = bytes(obj.spec)
    if len(spec) > LARGEST_SPEC:
        return Problem(f"spec: it is larger than {LARGEST_SPEC // 1024} KiB")
    if spec.count(b"{") + spec.count(b"[") > _MOST_BRACKETS:
        return Problem(f"spec: it has more than {_MOST_BRACKETS:,} maps and lists")
    try:
        return wire.CustomObject(metadata=obj.metadata, spec=decode(spec, Any))
    except Undecodable as error:
        return Problem(f"spec: {error.cause}")
