"""The released pods that may be evicted, in the order in which they go, and the units that they go in.

First go pods with no node; then members beyond a gang's minimum; then the lowest priority; then the newest. Protected
pods go after all others. A gang or a Job goes where the last of its members would.
"""

import itertools
from bisect import bisect_left, insort
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gatekeeper.core.eviction.leaving import Leaving, Tally, least_members, tally_of
from gatekeeper.core.model.lifecycle import PodState
from gatekeeper.core.model.records import Devices, Pod, Protection, WaitingJobs
from gatekeeper.core.model.resources import Resources, add, resource_of, summed
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.member import Member

_FIELD = 48
#: A position packs the order into one integer. These are its three highest bits.
PROTECTED, _BOUND, NEEDED = (1 << 3 * _FIELD + shift for shift in (2, 1, 0))


@dataclass(eq=False)
class Unit:
    """What goes together: one pod, or with `whole` a gang or a Job."""

    application: Application
    members: dict[Member, Application]
    whole: bool = False
    #: The Jobs that are suspended, by UID. The other members are evicted.
    jobs: frozenset[str] = frozenset()

    @cached_property
    def tally(self) -> Tally:
        tally, gang = tally_of(self.members), self.application.gang
        for level in self.application.account.path if gang and self.whole else ():
            add(tally.setdefault(level, {}), gang.reserved if gang else {})
        return tally

    @cached_property
    def devices(self) -> list[Devices]:
        """The devices of the members' shared claims."""
        return [it for it in self.tally.get(self.application.account, ()) if isinstance(it, Devices)]

    @cached_property
    def size(self) -> Resources:
        """What the unit holds in its queue. A gang is judged by its minimum, which is what it would ask for again."""
        held, gang = self.tally.get(self.application.account, {}), self.application.gang
        size = summed({it.key: it.amount} if isinstance(it, Devices) else {it: n} for it, n in held.items())
        minimum = summed(role.minimum for role in gang.roles.values()) if gang and self.whole else {}
        if self.whole and not gang and (count := least_members(next(iter(self.members)).pod)):
            minimum = summed(member.assignment for member in itertools.islice(self.members, count))
        # A reserve that another leader admitted is known over all flavors only.
        return {key: min(n, minimum.get(key) or minimum.get(resource_of(key)) or n) for key, n in size.items()}

    @property
    def awaits_an_extra(self) -> bool:
        """Whether an extra of its gang is to go by itself. That may yet be spared, and would then run on alone."""
        fellows = self.application.charged if self.whole else ()
        return any(it.state is PodState.EVICTING and it.pod.deleted_at is None for it in fellows)


class Entry(NamedTuple):
    position: int
    member: Member
    application: Application


def is_gang(member: Member, application: Application) -> bool:
    """Whether a member is in a gang, even in one that never passed the gate."""
    return bool(application.gang or member.pod.gang or member.pod.in_gang)


def released_at(pod: Pod) -> float:
    return pod.created if pod.admitted_at is None else pod.admitted_at


class Victims:
    def __init__(self) -> None:
        #: For each leaf whose pods may be evicted for others: its released pods in order, and their priorities.
        self.lines: dict[Account, list[Entry]] = {}
        self.priorities: dict[Account, dict[int, int]] = {}
        self.entries: dict[Member, Entry] = {}
        #: For each node: every charged pod on it, and what they request in all.
        self.on_node: dict[str, dict[Member, Application]] = {}
        self.node_use: dict[str, dict[str, int]] = {}
        self.terminating: dict[Member, Application] = {}
        self._of_job: dict[str, dict[Member, Application]] = {}
        self._filed: dict[Member, tuple[Pod, Resources]] = {}
        #: The victims, and the terminating pods for whose replacements nothing will be kept.
        self.leaving = Leaving()
        self.going: dict[Member, Tally] = {}
        #: The part of `leaving` that shows no sign of going yet, and so may still be spared.
        self.chosen = Leaving()
        self._chosen: set[Member] = set()
        #: The other terminating pods.
        self.ending = Leaving()
        self._ending: dict[Member, Tally] = {}

    def note(self, member: Member, application: Application | None, indexed: bool) -> None:
        """File a released member anew or, with no application, drop it. Only `indexed` members can be chosen."""
        if before := self._filed.pop(member, None):
            self._file(member, None, *before)
        pod = member.pod
        if application and (indexed or pod.job):
            self._filed[member] = pod, member.demand
            self._file(member, application, pod, member.demand)
        if tally := self.going.pop(member, None):
            self.leaving.count(tally, -1)
            if member in self._chosen:
                self._chosen.remove(member)
                self.chosen.count(tally, -1)
        if tally := self._ending.pop(member, None):
            self.ending.count(tally, -1)
        if application and (member.state is PodState.EVICTING or (indexed and pod.deleted_at is not None)):
            is_going = member.state is PodState.EVICTING or not (pod.serving or application.gang)
            tally = (self.going if is_going else self._ending)[member] = tally_of({member: application})
            (self.leaving if is_going else self.ending).count(tally, 1)
            if pod.deleted_at is None and not pod.condemned:
                self._chosen.add(member)
                self.chosen.count(tally, 1)

    def _file(self, member: Member, application: Application | None, pod: Pod, demand: Resources) -> None:
        self.terminating.pop(member, None)
        if application and pod.deleted_at is not None:
            self.terminating[member] = application
        for groups, name in (self.on_node, pod.bound and pod.node), (self._of_job, pod.job and pod.job.suspends):
            if name and application:
                groups.setdefault(name, {})[member] = application
            elif name and groups[name].pop(member) and not groups[name]:
                del groups[name]
        if pod.bound and pod.node:
            add(self.node_use.setdefault(pod.node, {}), demand, 1 if application else -1)
            if pod.node not in self.on_node:
                del self.node_use[pod.node]
        if entry := self.entries.pop(member, None):
            line = self.lines[leaf := entry.application.account]
            del line[bisect_left(line, (entry.position,))]
            add(self.priorities[leaf], {pod.priority: -1})
            if not line:
                del self.lines[leaf], self.priorities[leaf]
        if application and application.account.queue.eviction.for_others and pod.protection is not Protection.NEVER:
            newness = (1 << 2 * _FIELD) - 1 - (max(int(released_at(pod)), 0) << _FIELD | member.arrival)
            kind = PROTECTED * bool(pod.protection) | _BOUND * pod.bound | NEEDED * (not (application.gang or pod.gang))
            entry = self.entries[member] = Entry(
                kind | pod.priority + 2**31 << 2 * _FIELD | newness, member, application
            )
            insort(self.lines.setdefault(application.account, []), entry)
            add(self.priorities.setdefault(application.account, {}), {pod.priority: 1})

    def alone(self, member: Member, application: Application, leaving: Leaving) -> Unit | None:
        """A pod as a unit by itself, if its loss can count against no Job and leaves its gang the minimum."""
        if (member.pod.job and member.pod.job.loss_counts) or not leaving.is_extra(member, application):
            return None
        return Unit(application, {member: application})

    def whole(self, member: Member, application: Application, but: Container[Member] = ()) -> Unit | None:
        """A pod's gang and Jobs as one unit. `None` if a Job would count a failure, or while a release is under way."""
        members = dict.fromkeys(application.charged if is_gang(member, application) else (member,), application)
        ties = {it.pod.job for it in members if it.pod.job and it.pod.deleted_at is None}
        may_suspend = application.account.queue.waiting_jobs is not WaitingJobs.GATE
        jobs = frozenset(tie.suspends for tie in ties if tie.suspends and may_suspend)
        if any(tie.loss_counts and tie.suspends not in jobs for tie in ties):
            return None
        for job in jobs:
            members |= self._of_job.get(job, {})
        members = {it: home for it, home in members.items() if it not in self.going and it not in but}
        if any(it.state is not PodState.RELEASED or it.pod.protection is Protection.NEVER for it in members):
            return None
        return Unit(application, members, True, jobs) if members else None
