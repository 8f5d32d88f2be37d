"""The stage that gives a pod its application and its gang: declared by the pod, or read from the pod's object."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from enum import StrEnum, auto
from functools import lru_cache
from typing import NamedTuple

from gatekeeper import names
from gatekeeper.core.engine import Engine
from gatekeeper.core.model.dependents import Dependents
from gatekeeper.core.model.records import GangSpec, Pod, Reason, Verdict, Workload, parent_name
from gatekeeper.core.model.timers import Timers
from gatekeeper.kube import provisioning, wire
from gatekeeper.sources.feeds import Wanted
from gatekeeper.sources.gangs import Kind, Kinds, Membership, Minimum, Problem, identity
from gatekeeper.sources.gangs.objects import Objects
from gatekeeper.sources.gangs.progress import Progresses
from gatekeeper.sources.gangs.slices import Slices
from gatekeeper.sources.interning import intern
from gatekeeper.sources.pods import pods
from gatekeeper.sources.pods.annotations import Malformed
from gatekeeper.sources.protocols import Clock, Stage, Steps
from gatekeeper.sources.queues import quotaqueue
from gatekeeper.sources.queues.queues import NativeQueues

NO_KIND = (
    f"The pod has {names.GANG}: auto, but belongs to no kind of object whose minimum can be read. "
    f"Set {names.GANG_SIZE} or {names.GANG_RESERVE} instead, or add its kind to the chart's gangKinds."
)
#: A pod that is in a gang only by its queue's setting is an ordinary pod once its object has been unreadable this long.
PATIENCE = 10.0


class _Word(StrEnum):
    """What a pod's annotations say of its gang. That also holds for the application's pods with no annotation."""

    DECLARED = auto()
    AUTOMATIC = auto()
    NOTHING = auto()


class _Member(NamedTuple):
    membership: Membership
    #: Whether an annotation asks for the gang, and not just the queue's setting.
    is_asked: bool


class Gangs(Stage):
    def __init__(self, engine: Engine, clock: Clock, wanted: Wanted, queues: NativeQueues, kinds: Kinds) -> None:
        self._engine, self._clock, self._wanted, self._queues, self.kinds = engine, clock, wanted, queues, kinds
        self.objects = Objects(wanted, kinds)
        self.progress = Progresses(engine, wanted, kinds, self.objects)
        #: The pods of automatic gangs.
        self._members: dict[str, _Member] = {}
        #: The pods with a gang, by their word and by the application that they would have without their object.
        self._words: Dependents[str] = Dependents()
        #: The queues' `gangs` settings by which pods are now read.
        self._settings = queues.gangs
        self.patience = PATIENCE
        #: For each pod that is a member only by its queue's setting: since when its object cannot be read, and why.
        self._unread: dict[str, tuple[float, str]] = {}
        self._timers: Timers[str] = Timers()
        #: The pods whose slice may have joined or left its gang's minimum.
        self._moved: set[str] = set()
        self._slices = Slices(self._moved.update)

    def read(self, record: Pod, pod: wire.Pod) -> None:
        member = self._join(record, pod)
        if record.topology:
            self._queues.follow_nodes()
        if not (record.gated or record.bound) and record.application:
            record.consumes = pod.metadata.annotations.get(provisioning.CONSUME, "")[:253]
        if member and not pods.is_placeholder(pod):
            for membership in member.membership.in_turn():
                self.objects.want(membership.kind)
            self._members[record.uid] = member
        elif self._members:
            self._forget_member(record.uid)
        if (member or (record.gang and record.gang.size)) and not isinstance(record, Workload):
            self.progress.need(pod.metadata)

    def forget(self, uid: str) -> None:
        self._words.note(uid)
        self._forget_member(uid)
        self.progress.succeeded.no_longer_live(uid)

    def ended(self, pod: wire.Pod) -> None:
        if names.GANG_SIZE in pod.metadata.annotations and pods.has_succeeded(pod):
            self.progress.need(pod.metadata)

    def uids(self) -> Collection[str]:
        return self._members.keys()

    @property
    def has_work(self) -> bool:
        return bool(self.objects.outdated or self._moved) or self._settings is not self._queues.gangs

    def catch_up(self, paused: bool) -> Steps | None:
        if self._settings is not self._queues.gangs:
            old, self._settings = self._settings, self._queues.gangs
            if quotaqueue.Gangs.ALL in self._settings.values():
                self.objects.want_every_job()
            if old != self._settings:
                return self._rescan(old)
        if self._unread and (uid := self._timers.pop_due(self._clock())):
            return iter((uid,))
        if moved := sorted(self._moved):
            self._moved.clear()
            return iter(moved)
        return self._outdated() if self.objects.outdated and not paused else None

    def _join(self, record: Pod, pod: wire.Pod) -> _Member | None:
        """Complete a record by what the pod itself says. Returns the pod's membership, if its gang is automatic."""
        self._words.note(record.uid)
        try:
            automatic = identity.join(record, pod.metadata, self.kinds)
        except Malformed as error:
            if record.gated and not record.unreleasable:
                record.obstacle = error.verdict(Reason.GANG_INCOMPLETE)
            return None
        if record.gang and record.application:
            followers = record.application, _Word.NOTHING
            if self._words.of(followers) and not self._says(record, _Word.DECLARED):
                self.objects.outdated[followers] = None
            self._words.note(record.uid, (record.application, _Word.DECLARED))
        if automatic is False:
            return None
        is_asked = automatic or self._says(record, _Word.AUTOMATIC)
        setting = _setting(self._settings, record.queue)
        if not is_asked and setting is quotaqueue.Gangs.DECLARED:
            return None
        every_job = setting is quotaqueue.Gangs.ALL
        if not (automatic or every_job or pod.spec.subdomain or self.kinds.may_be_in_gang(pod)):
            return None
        found = self.kinds.locate(pod)
        if found is None and automatic:
            record.obstacle = _obstacle(record, NO_KIND)
        if not (
            isinstance(found, Membership) and (found := self.objects.as_gang(found, pod, bool(automatic), every_job))
        ):
            return None
        if record.application:
            self._words.note(record.uid, (record.application, _Word.AUTOMATIC if automatic else _Word.NOTHING))
        return _Member(found, bool(is_asked))

    def _says(self, record: Pod, word: _Word) -> bool:
        """Whether some pod of a record's application has annotations that say `word`."""
        return bool(self._words.of((record.application, word)))

    def complete(self, record: Pod) -> Pod:
        if (member := self._members.get(uid := record.uid)) is None:
            return record
        if uid in self._words.of((record.application, _Word.NOTHING)) and self._says(record, _Word.DECLARED):
            return record
        is_unread = False
        for membership, minimum in self.objects.minimums(uid, record.namespace, member.membership):
            if isinstance(minimum, Minimum):
                if not is_unread:
                    self._forget_unread(uid)
                return self._with_gang(record, membership, self._own(record, membership, minimum))
            # A suspended Job's PodGroup may be made only with its pods.
            if membership.if_several and isinstance(record, Workload):
                continue
            is_unread = True
            if (member.is_asked and not membership.if_several) or self._still_waits(record, membership.kind, minimum):
                return replace(record, obstacle=_obstacle(record, minimum.text), in_gang=True)
        if is_unread:
            return replace(record, in_gang=True)
        self._forget_unread(uid)
        return record

    def _own(self, record: Pod, membership: Membership, minimum: Minimum) -> Minimum:
        """The minimum that binds a pod: its slice's, if the slice is beyond the object's minimum."""
        if not (minimum.slice and membership.slice):
            self._slices.forget(record.uid)
            return minimum
        needed = sum(role.count for role in minimum.roles if role.name == minimum.role) // minimum.slice.roles[0].count
        role = record.namespace, membership.kind, membership.name, membership.part, membership.role
        is_extra = self._slices.is_extra(record.uid, record.created, role, membership.slice, needed)
        return minimum.slice._replace(wrapper=minimum.wrapper) if is_extra else minimum

    def _with_gang(self, record: Pod, membership: Membership, minimum: Minimum) -> Pod:
        application, named = identity.of_object(record.namespace, membership, minimum)
        record = replace(record, application=intern(application), named=named)
        if named:
            record.revision = record.deployment and record.revision
        if minimum.roles or minimum.floor:
            record.gang = _shared(minimum._replace(slice=None) if minimum.slice else minimum)
            record.role, record.driver = intern(minimum.role), record.driver and minimum.is_alone
        return record

    def _still_waits(self, record: Pod, kind: Kind, problem: Problem) -> bool:
        """Whether a pod whose object cannot be read still waits for the object. If not, it is an ordinary pod."""
        uid, now, known = record.uid, self._clock(), self._engine.view.pod(record.uid)
        # An old pod must not lose its gang to a list that is under way, or because its object is deleted first.
        is_news = kind in self.objects.unanswered or kind is self.objects.job or bool(known and known.gang)
        since = self._unread[uid][0] if uid in self._unread else now if is_news else min(record.created, now)
        self._unread[uid] = since, problem.text
        waits = now < since + self.patience
        self._timers.set(uid, since + self.patience if waits else None)
        return waits

    def notice(self, pod: Pod) -> tuple[str, str] | None:
        if pod.uid in self._unread and not pod.gang:
            #: Event GangUnreadable: The object that gives the pod's gang could not be read for 10 s, so the pod was
            #: released as an ordinary pod. It says why.
            return "GangUnreadable", f"This pod was queued as an ordinary pod. {self._unread[pod.uid][1]}"
        return None

    def _forget_unread(self, uid: str) -> None:
        if self._unread.pop(uid, None):
            self._timers.cancel(uid)

    def _forget_member(self, uid: str) -> None:
        if self._members.pop(uid, None):
            self._forget_unread(uid)
            self._slices.forget(uid)
            self.objects.dependents.note(uid)

    def _outdated(self) -> Steps:
        subjects, self.objects.outdated = self.objects.outdated, {}
        for subject in subjects:
            for dependent in [*self.objects.dependents.of(subject), *self._words.of(subject)]:
                self.progress.show(dependent)
                yield dependent if dependent in self._members else None

    def _rescan(self, old: Mapping[str, quotaqueue.Gangs]) -> Steps:
        """List again the pods whose queue's `gangs` setting has changed, since nothing is kept of a pod's labels."""
        for uid in list(self._engine.view.uids()):
            if (pod := self._engine.view.pod(uid)) and _setting(old, pod.queue) != _setting(self._settings, pod.queue):
                self._wanted.pods_of(pod.namespace)
            yield None


@lru_cache(1024)
def _shared(minimum: Minimum) -> GangSpec:
    """A minimum as a `GangSpec`: one object for all members that have this minimum."""
    templates = minimum.claim_templates
    return GangSpec(roles=minimum.roles, floor=minimum.floor, origin=minimum.source, claim_templates=templates)


def _setting(settings: Mapping[str, quotaqueue.Gangs], queue: str) -> quotaqueue.Gangs:
    while settings and queue and queue not in settings:
        queue = parent_name(queue)
    return settings.get(queue, quotaqueue.Gangs.AUTO)


def _obstacle(record: Pod, message: str) -> Verdict | None:
    return record.obstacle or (Verdict(Reason.GANG_INCOMPLETE, message) if record.gated else None)
