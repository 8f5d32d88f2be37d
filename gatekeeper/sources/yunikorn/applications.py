"""Pods grouped into applications, and charged where YuniKorn will charge them.

An application takes its queue, user and gang from its founder: the first of its pods that YuniKorn
saw or, while all are gated, the oldest. Pods can arrive in any order, so the founder can change.
"""

import itertools
from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from gatekeeper import names
from gatekeeper.core.engine import Engine
from gatekeeper.core.model.dependents import Dependents
from gatekeeper.core.model.records import ROOT, GangSpec, Pod, short_name
from gatekeeper.kube import wire
from gatekeeper.sources.pods import pods
from gatekeeper.sources.protocols import Clock, Stage, Steps
from gatekeeper.sources.yunikorn import submissions
from gatekeeper.sources.yunikorn.partition import REMAINING, Partition, Seat
from gatekeeper.sources.yunikorn.rules import is_path
from gatekeeper.sources.yunikorn.submissions import Submission


@dataclass(slots=True, eq=False)
class _Member:
    application: "_Application"
    record: Pod
    submission: Submission
    placeholder: bool

    @property
    def seniority(self) -> tuple[bool, bool, float, bool]:
        """A sort key, lowest for the founder. Of two pods released in one second, the one with task groups is first."""
        record = self.record
        plain = not (record.gated or self.submission.gang)
        return record.gated, self.placeholder, record.admitted_at or record.created, plain


@dataclass(slots=True, eq=False)
class _Application:
    id: str
    members: dict[str, _Member] = field(default_factory=dict)
    #: How many members are without our gate. While there are any, YuniKorn knows the application.
    released: int = 0
    #: The pod that gives the application its queue, user and gang. In a running application it may have ended.
    founder: _Member | None = None
    running_in: str | None = None
    seat: Seat | None = None
    gang: GangSpec | None = None
    #: Whether the founder passed the gate. If not, the gang has no reservation.
    reserves: bool = False
    #: Whether some member's record is from before `seat`, `gang` or `reserves` last changed.
    stale: bool = False


class Applications(Stage):
    def __init__(self, engine: Engine, clock: Clock, partition: Partition) -> None:
        self._engine, self._clock = engine, clock
        self.partition = partition
        self._members: dict[str, _Member] = {}
        self._applications: dict[str, _Application] = {}
        #: The applications that `catch_up` has yet to place again.
        self._unsettled: OrderedDict[_Application, None] = OrderedDict()
        #: The applications, by their founder's namespace.
        self._by_namespace: Dependents[_Application] = Dependents()

    @property
    def has_work(self) -> bool:
        return bool(self._unsettled)

    def catch_up(self, paused: bool) -> Steps | None:
        return self._settle_next() if self._unsettled else None

    def uids(self) -> Collection[str]:
        return self._members.keys()

    def read(self, record: Pod, pod: wire.Pod) -> None:
        member = self._members.get(record.uid)
        if member and not (member.record.gated and record.gated):
            self._update(member, record, pod)
        else:
            self._enter(member, record, pod)

    def forget(self, uid: str) -> None:
        if member := self._members.pop(uid, None):
            self._leave(member)

    def move_to(self, partition: Partition) -> Steps:
        self.partition = partition
        # Running applications first: their dynamic queues exist, and the rules may depend on that.
        applications = list(self._applications.values())
        for running, application in itertools.product((True, False), applications):
            if bool(application.released) == running and application.members:
                self._unsettled[application] = None
            yield None

    def namespace_changed(self, name: str) -> None:
        self.partition.namespace_changed(name)
        self._unsettled.update(dict.fromkeys(self._by_namespace.of(name)))

    def _settle_next(self) -> Steps:
        application = self._unsettled.popitem(last=False)[0]
        if not application.released:
            application.founder = min(application.members.values(), key=lambda member: member.seniority)
            application.running_in = None
        self._seat(application, keep_group=application.released > 0)
        members, application.stale = list(application.members.values()) if application.stale else [], False
        yield None
        yield from (member.record.uid for member in members)

    def release_annotations(self, pod: Pod) -> dict[str, str]:
        member = self._members.get(pod.uid)
        if member is None or member.placeholder:
            return {}
        application, founder = member.application, member.application.founder
        written = submissions.parameters_after(member.submission, self._clock() - pod.created)
        differs = (
            founder and founder.submission != member.submission and not self._engine.is_releasing(founder.record.uid)
        )
        if differs and application.id and not application.released:
            # It overtakes the founder, so YuniKorn will place the application by this pod's word.
            seat = self.partition.seat(member.submission, None)
            self.partition.give_up(seat)
            written[names.QUEUE] = short_name(seat.queue)
        return written

    def notice(self, pod: Pod) -> tuple[str, str] | None:
        member = self._members.get(pod.uid)
        if member and (seat := member.application.seat) and seat.doubt:
            #: Event NotPlaced: YuniKorn's rules gave the pod no queue, so it was released without a check of quota.
            return "NotPlaced", f"This pod is left to its scheduler without a check of quota: {seat.doubt}."
        if member and member.submission.problem:
            #: Event InvalidTaskGroups: In front of YuniKorn, the pod's task groups are malformed, so it is no gang.
            return "InvalidTaskGroups", f"This pod declares no gang, because of {member.submission.problem}."
        return None

    def _enter(self, member: _Member | None, record: Pod, pod: wire.Pod) -> None:
        """Put a new or gated pod in its application. A gated pod's owner may have corrected its annotations."""
        unique = bool(self.partition.configuration and self.partition.configuration.unique_ids)
        key = submissions.application_id(pod.metadata, unique) if pod.spec.scheduler_name == pods.YUNIKORN else ""
        if member and member.application.id != key:
            self._leave(member)
            member = None
        if (application := self._applications.get(key)) is None:
            application = self._applications[key] = _Application(key)
        submission, placeholder = submissions.read(pod.metadata, record), pods.is_placeholder(pod)
        if member:
            if member.submission != submission and not application.released:
                self._unsettled[application] = None
            member.record, member.submission, member.placeholder = record, submission, placeholder
        else:
            member = _Member(application, record, submission, placeholder)
            self._members[record.uid] = application.members[record.uid] = member
            application.released += not record.gated
            if application.founder is None or member.seniority < application.founder.seniority:
                self._found(application, member, _released_into(record, pod))

    def _update(self, member: _Member, record: Pod, pod: wire.Pod) -> None:
        """Take a released pod's new record. Its application stays, since YuniKorn reads a pod's labels only once."""
        application, was_gated = member.application, member.record.gated
        if record.gated:
            # A stale copy: no pod gets a gate back.
            return
        member.record = record
        application.released += was_gated
        if was_gated and application.released == 1:
            # Its write may have overtaken the founder's, and then names the founder's queue and not its own.
            agrees = application.founder is not None and application.founder.submission == member.submission
            self._found(application, member, _released_into(record, pod) if agrees else None)

    def _leave(self, member: _Member) -> None:
        application = member.application
        del application.members[member.record.uid]
        application.released -= not member.record.gated
        if not application.members:
            del self._applications[application.id]
            self._unsettled.pop(application, None)
            self._by_namespace.note(application)
            # Its founder refers to it, and a frozen cycle is never collected.
            application.founder = None
            if application.seat:
                application.seat.partition.give_up(application.seat)
        elif not application.released and (member is application.founder or not member.record.gated):
            self._unsettled[application] = None

    def _found(self, application: _Application, founder: _Member, running_in: str | None) -> None:
        application.founder, application.running_in = founder, running_in
        self._seat(application)
        application.stale &= len(application.members) > 1
        if application.stale:
            self._unsettled[application] = None

    def _seat(self, application: _Application, keep_group: bool = False) -> None:
        """Give an application its queue, user and gang, by its founder's submission."""
        assert application.founder is not None
        submission, partition, old = application.founder.submission, self.partition, application.seat
        self._by_namespace.note(application, submission.namespace)
        if old:
            old.partition.give_up(old)
        if application.id:
            seat = partition.seat(submission, application.running_in)
        else:
            seat = partition.leave_out("its schedulerName is not yunikorn")
        if keep_group and old and (old.queue, old.user) == (seat.queue, seat.user):
            seat = seat._replace(group=old.group)
        if application.released and not seat.doubt:
            application.running_in = application.running_in or seat.queue
        gang = submission.gang if partition.configuration and partition.configuration.gangs and not seat.doubt else None
        reserves = not application.founder.record.bypassed
        application.stale |= not old or (old[1:], application.gang, application.reserves) != (seat[1:], gang, reserves)
        application.seat, application.gang, application.reserves = seat, gang, reserves

    def complete(self, record: Pod) -> Pod:
        """Write a pod's application on its record. No copy is made, since every field is overwritten each time."""
        member = self._members[record.uid]
        if record.gated and not member.record.gated:
            record = replace(member.record)
        application, known = member.application, self._engine.view.pod(record.uid)
        seat = application.seat
        assert seat is not None
        paid = member.placeholder and application.gang is not None and (application.reserves or not record.bypassed)
        record.namespace, record.application, record.named = member.submission.namespace, application.id, True
        # The default keeps a pod that missed the gate in its queue, which the engine may not have heard of yet.
        record.queue = record.default_queue = seat.queue
        record.user, record.group, record.placeholder = seat.user, seat.group, paid
        # A gang that missed the gate may be long complete. Only new placeholders show that it is not.
        record.gang = application.gang if application.reserves or member.placeholder else None
        # It joins afresh, so that its gang is admitted again on the new founder's terms.
        if known and not record.gated and _membership(known) != _membership(record):
            self._engine.forget(record.uid, self._clock())
        member.record = known if known and known == record else record
        return record


def _membership(record: Pod) -> tuple[object, ...]:
    return record.application, record.user, record.group, record.gang


def _released_into(record: Pod, pod: wire.Pod) -> str | None:
    """The queue that our release wrote on a pod. Anyone can write a queue, but only a release writes its time too."""
    name = pod.metadata.annotations.get(names.QUEUE, "").removesuffix(REMAINING)
    return f"{ROOT}.{name.lower()}" if record.admitted_at is not None and is_path(name) else None
