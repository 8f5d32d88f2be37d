"""Whom to evict for a request. This only chooses: `making_room` acts on it.

A request may take from a queue with `when_borrowing` what it lacks, if it stays within its own guarantee of
that, and the victim's queue does not fall below its own. So nothing can evict back. In its own queue, with
`when_outranked`, it may take from pods of lower priority, after any borrowers. Only guarantees that a queue
declares count here, at any level below the one that the two queues share.

Pods that are ending anyway count first. Others are taken in the order of `victims` until the request
would fit, and then each that can be spared is put back. If it would not fit, nobody is taken.
"""

import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from gatekeeper.core.eviction.scene import Excuse, Lender, Scene
from gatekeeper.core.eviction.victims import NEEDED, PROTECTED, Entry, Victim, released_at
from gatekeeper.core.model.lifecycle import PodState
from gatekeeper.core.model.records import Mode
from gatekeeper.core.model.resources import APPLICATIONS, NOTHING, Key, Resources, add, flavor_of, resource_of, summed
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.rules import fit
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Application, Request
from gatekeeper.core.workloads.charges import Need
from gatekeeper.core.workloads.gangs.gang import Gang
from gatekeeper.core.workloads.member import Member

#: Of a gang whose parts each have several flavors, only so many combinations are tried.
_COMBINATIONS = 32
#: Small victims may use up what their queue can spare before a large one, which would do alone, has its turn.
_SECOND_TRIES = 3

Lack = dict[tuple[Account, Key], int]


class Plan(NamedTuple):
    #: One for each of the request's parts, and all that it then needs.
    flavors: tuple[str, ...]
    need: Resources
    lack: Lack
    victims: list[Victim]

    def members(self) -> dict[Member, Application]:
        return {member: victim.application for victim in self.victims for member in victim.members}


def identity(application: Application, member: Member) -> object:
    return application.key or member.pod.uid


def plan(request: Request, scene: Scene) -> Plan | None:
    """In the first flavor for which enough is ending already, or else the first for which there are victims."""
    options = []
    for flavors in itertools.islice(itertools.product(*_flavors(request, scene)), _COMBINATIONS):
        if (need := need_in(request, flavors)) is not None and (lack := _lack(request, need, scene)) is not None:
            options.append((flavors, need, lack))
    for evicts in (False, True):
        for flavors, need, lack in options:
            if (victims := Chooser(request, need, lack, scene).choose(evicts)) is not None:
                return Plan(flavors, need, lack, victims)
    return None


def need_in(request: Request, flavors: tuple[str, ...]) -> Resources | None:
    """`None` if it can no longer take those."""
    parts, leaf = charges.parts(request), request.application.account
    if len(parts) != len(flavors) or any(name not in part.flavors for part, name in zip(parts, flavors, strict=True)):
        return None
    in_flavors = (part.need(name).at(leaf) for part, name in zip(parts, flavors, strict=True))
    return summed((fit.overall(request).at(leaf), *in_flavors))


def _flavors(request: Request, scene: Scene) -> Iterator[tuple[str, ...]]:
    for part in charges.parts(request):
        yield fit.with_room(request, part, scene.context, several=False) or part.flavors


def _lack(request: Request, need: Resources, scene: Scene) -> Lack | None:
    """`None` if no eviction would help. What is being saved up for another is not its to take."""
    lack = Lack()
    for flavor in {flavor_of(key) for key in need}:
        for it in fit.shortages(request, Need(need, flavor), scene.context):
            if it.principal or it.exceeds_max():
                return None
            # Under `Observe`, what is past a max would not have been released.
            left = max(it.left, 0) if it.level.queue.mode is Mode.OBSERVE else it.left
            lack[it.level, it.key] = (
                it.wanted - left + min(it.saving.amount if it.saving else 0, max(left - it.credit, 0))
            )
    return lack


class Chooser:
    """For one request in one set of flavors. It leaves `scene.leaving` as it found it."""

    def __init__(self, request: Request, need: Resources, lack: Lack, scene: Scene, is_owed: bool = False) -> None:
        """`is_owed`: it was within its guarantee when its need was reserved, and what came later does not undo that."""
        self._request, self._leaf, self._scene = request, request.application.account, scene
        self._need, self._lack, self._was_owed, self._leaving = need, lack, is_owed, scene.leaving
        self._contested = [(level, key) for level, key in lack if lack[level, key] > scene.leaving.frees(level, key)]
        self._claims = {claim.uid for claim in request.claims}
        self._taken: dict[Victim, None] = {}
        #: What whole gangs would give up besides their members.
        self._unreserved: Lack = {}
        self._guarded: dict[Account, list[tuple[Account, Key, int]] | None] = {}
        self._too_large: list[Victim] = []

    def choose(self, evicts: bool) -> list[Victim] | None:
        if (victims := self._try(evicts, None)) is None:
            for first in self._too_large[:_SECOND_TRIES]:
                if (victims := self._try(evicts, first)) is not None:
                    break
        return victims

    def _try(self, evicts: bool, first: Victim | None) -> list[Victim] | None:
        try:
            for victim in itertools.chain(self._ending(), self._to_evict(first) if evicts else ()):
                self._take(victim)
                if not self.lacking():
                    break
            if self.lacking():
                if self._taken:
                    self._scene.note(Excuse.NOT_ENOUGH)
                return None
            for victim in reversed(list(self._taken)):
                self._put_back(victim)
                if self.lacking():
                    self._take(victim)
            if any(not victim.by_chance for victim in self._taken) or self._may_take_leftovers():
                return list(reversed(self._taken))
            self._scene.note(Excuse.ENDING)
            return None
        finally:
            for victim in list(self._taken):
                self._put_back(victim)

    def lacking(self) -> list[tuple[Account, Key]]:
        frees, lack = self._leaving.frees, self._lack
        return [at for at in self._contested if lack[at] > frees(*at) + self._unreserved.get(at, 0)]

    def _take(self, victim: Victim) -> None:
        if victim.whole:
            for extra in [each for each in self._taken if each.application is victim.application]:
                self._put_back(extra)
        self._taken[victim] = None
        for member in victim.members:
            self._leaving.add(member, victim.application)
        self._count_reservation(victim, 1)

    def _put_back(self, victim: Victim) -> None:
        del self._taken[victim]
        for member in victim.members:
            self._leaving.remove(member)
        self._count_reservation(victim, -1)

    def _count_reservation(self, victim: Victim, sign: int) -> None:
        if victim.whole and victim.application.gang and (reserved := victim.application.gang.reserved):
            levels = victim.application.account.path
            add(self._unreserved, {(level, key): n for level in levels for key, n in reserved.items()}, sign)

    # Who is next.

    def _ending(self) -> Iterator[Victim]:
        """Terminating pods. One that it has no right to counts only if nothing will be kept for its replacement."""
        for by_chance in (False, True):
            for member, application in self._scene.victims.terminating.items():
                if not self.lacking():
                    return
                self._scene.entries_read += 10
                victim = None if member in self._leaving.members else self._without_a_place(member, application)
                if victim and self.helps(victim):
                    victim.by_chance = by_chance
                    if not member.pod.serving if by_chance else self.has_right(victim):
                        yield victim

    def _without_a_place(self, member: Member, application: Application) -> Victim | None:
        """A terminating pod, unless its gang would keep its place. A gang that is ending does so whole."""
        gang = application.gang
        if gang is None or not gang.is_admitted or self._leaving.is_extra(member, application):
            return Victim(application, [member])
        goes_on = application.requests or any(role.running for role in gang.roles.values())
        return None if goes_on else self._whole(application)

    def _to_evict(self, first: Victim | None) -> Iterator[Victim]:
        if not self.lacking():
            return
        index = self._scene.victims
        for victim in filter(None, (first, *map(self._whole, index.partly_evicted()))):
            if not (victim is first and victim.members[0] in self._leaving.members) and self._may_take(victim):
                yield victim
        own = index.outrankable.get(self._leaf, []) if self._request.pod.may_outrank else []
        lists = self._in_order(index.borrowers, own=False), self._in_order(own, own=True)
        for _, _, victim in heapq.merge(*lists, key=lambda found: found[:2]):
            if self._may_take(victim):
                yield victim

    def _in_order(self, entries: list[Entry], own: bool) -> Iterator[tuple[bool, bool, Victim]]:
        """This may read every released pod, so what it learns of a queue or a gang it learns once."""
        scene, priority = self._scene, self._request.pod.priority
        lenders: dict[Account, Lender | None] = {}
        #: Where each gang has its turn as a whole, or 0 if it has none; and the gangs that have no extras.
        whole_at: dict[Gang, int] = {}
        rigid: set[Gang] = set()
        for place, member, application in entries:
            scene.entries_read += 1
            if (gang := application.gang) and (whole_at.get(gang, place) != place if place & NEEDED else gang in rigid):
                continue
            if (leaf := application.account) not in lenders:
                lenders[leaf] = self._lender(leaf) if (leaf is self._leaf) == own else None
            if (lender := lenders[leaf]) is None or (own and member.pod.priority >= priority):
                continue
            victim = None
            if gang and place & NEEDED:
                if gang not in whole_at:
                    places = map(scene.victims.places.get, application.charged, itertools.repeat(0))
                    whole_at[gang] = max(places) if lender.may_lend_whole(application, gang) else 0
                victim = self._whole(application) if place == whole_at[gang] else None
            elif gang and not any(role.running > role.count for role in gang.roles.values()):
                rigid.add(gang)
            elif lender.may_lend(member) and self._leaving.is_extra(member, application):
                victim = Victim(application, [member])
            if victim:
                yield bool(place & PROTECTED), own, victim
                # One that the queue could have spared at first may be worth a second try.
                if (after := self._lender(leaf)) and len(self._too_large) < _SECOND_TRIES:
                    after.spare = lender.spare
                lenders[leaf] = after

    def _lender(self, leaf: Account) -> Lender | None:
        if (guards := self._guards(leaf)) is None:
            return None
        spare: dict[Key, int] = {}
        for account, key, guaranteed in guards:
            left = self._staying(account, key) - guaranteed
            spare[key] = min(left, spare.get(key, left))
        lacked = {key for level, key in self.lacking() if level is leaf or level in leaf.ancestors}
        if lacked and all(spare.get(key, 1) <= 0 for key in lacked):
            self._scene.note(Excuse.THEIR_GUARANTEE)
            return None
        return Lender(self._scene, leaf.queue.eviction.min_runtime or 0, lacked, spare)

    def _staying(self, account: Account, key: Key) -> int:
        return account.charged.get(key, 0) - account.reserved.get(key, 0) - self._leaving.frees(account, key)

    def _whole(self, application: Application) -> Victim | None:
        """`None` while a release or another eviction of a member is under way."""
        own = {member for victim in self._taken if victim.application is application for member in victim.members}
        members = [member for member in application.charged if member in own or member not in self._leaving.members]
        for member in application.charged:
            is_settled = member in own or (member.state is PodState.RELEASED and member not in self._leaving.members)
            if member not in self._scene.victims.places or not (is_settled or member.pod.deleted_at is not None):
                return None
        has_reservation = bool(application.gang and application.gang.reserved)
        return Victim(application, members, whole=True, has_reservation=has_reservation) if members else None

    # Whether it may be taken.

    def _may_take(self, victim: Victim) -> bool:
        application, scene, first = victim.application, self._scene, victim.members[0]
        if first in scene.named or not self.helps(victim) or self._guards(application.account) is None:
            return False
        if not victim.whole and (first in self._leaving.members or not self._leaving.is_extra(first, application)):
            return False
        released = min(released_at(member.pod) for member in victim.members)
        if not (
            scene.is_ripe(released, application.account.queue.eviction.min_runtime or 0) and self.has_right(victim)
        ):
            return False
        if cause := scene.refused.get(identity(application, first)):
            scene.note_refusal(application.account.queue.name, cause)
        return not cause

    def helps(self, victim: Victim) -> bool:
        """One that shares a claim with the request does not: to keep that claim, the request would need more."""
        if self._claims and any(claim.uid in self._claims for it in victim.members for claim in it.pod.claims):
            return False
        leaf, gang = victim.application.account, victim.application.gang
        amounts, reserved = victim.amounts(), gang.reserved if gang and victim.whole else NOTHING
        lacking = self.lacking() if self._taken else self._contested
        return any((key in amounts or key in reserved) and (at is leaf or at in leaf.ancestors) for at, key in lacking)

    def has_right(self, victim: Victim) -> bool:
        application, pod = victim.application, self._request.pod
        if (guards := self._guards(application.account)) is None:
            return False
        if application.account is self._leaf:
            is_lower = all(member.pod.priority < pod.priority for member in victim.members)
            return is_lower and pod.may_outrank and application is not self._request.application
        fresh = [member for member in victim.members if member not in self._leaving.members]
        amounts = Victim(application, fresh).amounts()
        for account, key, guaranteed in guards:
            if key in amounts and self._staying(account, key) - amounts[key] < guaranteed:
                self._scene.note(Excuse.THEIR_GUARANTEE)
                if self._taken and len(self._too_large) < _SECOND_TRIES:
                    self._too_large.append(victim)
                return False
        return True

    def _guards(self, leaf: Account) -> list[tuple[Account, Key, int]] | None:
        """The guarantees that must be left whole in taking from a leaf, or `None` if nothing may be taken from it."""
        if leaf not in self._guarded:
            guards = self._guarded[leaf] = self._find_guards(leaf)
            if guards is not None and not self._scene.context.binds(leaf.queue):
                self._guarded[leaf], self._scene.met_an_observer = None, True
        return self._guarded[leaf]

    def _find_guards(self, leaf: Account) -> list[tuple[Account, Key, int]] | None:
        if not leaf.queue.is_known:
            return None
        if leaf is self._leaf:
            return [] if leaf.queue.eviction.when_outranked else None
        ours, theirs = self._leaf.path, leaf.path
        keys = {key for level, key in self._contested or self._lack if level in theirs and key != APPLICATIONS}
        if not (keys and leaf.queue.eviction.when_borrowing):
            return None
        if not any(all(self._is_owed(account, key) for key in keys) for account in ours if account not in theirs):
            self._scene.note(Excuse.OWN_GUARANTEE)
            return None
        resources = set(map(resource_of, keys))
        declared = [
            (account, *each) for account in theirs if account not in ours for each in declared_by(account).items()
        ]
        guards = [(account, key, amount) for account, key, amount in declared if resource_of(key) in resources]
        full = {key for account, key, amount in guards if account.charged.get(key, 0) <= amount}
        return None if all(key in full or resource_of(key) in full for key in keys) else guards

    def _is_owed(self, account: Account, key: Key) -> bool:
        """By its guarantee in the flavor that it takes, or else by that over all flavors."""
        guaranteed, resource = declared_by(account), resource_of(key)
        in_flavor = [each for each in self._need if each != resource == resource_of(each) and key in (each, resource)]
        key = next((each for each in in_flavor if each in guaranteed), resource)
        return self._was_owed or account.charged.get(key, 0) + self._need.get(key, 0) <= guaranteed.get(key, 0)

    def _may_take_leftovers(self) -> bool:
        """Whether it has a right to what other requests' victims leave over."""
        homes = ((member, counted.application) for member, counted in self._leaving.members.items())
        return any(
            self.has_right(Victim(home, [member]))
            if home.account is self._leaf
            else self._guards(home.account) is not None
            for member, home in homes
            if member.state is PodState.EVICTING
        )


def declared_by(account: Account) -> Resources:
    return account.queue.spec.guaranteed if account.queue.spec else NOTHING
