"""Who is evicted for a request. This only chooses, and changes nothing: `making_room` acts on the choice.

1. Quota that is on its way comes first. While that may be enough, nobody is chosen.
2. Each of the request's pods gets room on one node, where the victims there would do.
3. More victims are taken, in the order of `victims`, until the quota suffices. `policies` says who may go. Units that
   straddle a guarantee go after the other borrowers, and pods of the request's own queue after those.
4. Each victim that can be spared is put back. If the request would not fit, or a victim is too young, nobody goes.
"""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gatekeeper.core.eviction import coming, room
from gatekeeper.core.eviction.leaving import Leaving
from gatekeeper.core.eviction.policies import borrowed, outranked
from gatekeeper.core.eviction.protections import Protections
from gatekeeper.core.eviction.room import Room
from gatekeeper.core.eviction.victims import NEEDED, PROTECTED, Entry, Unit, Victims, released_at
from gatekeeper.core.eviction.want import Excuse, Findings, Lack, Want
from gatekeeper.core.model.records import Mode, Shape
from gatekeeper.core.model.resources import APPLICATIONS, Key, Resources, flavor_of, summed
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.rules import fit
from gatekeeper.core.rules.rule import Context
from gatekeeper.core.workloads import charges, shapes
from gatekeeper.core.workloads.application import Application, Request
from gatekeeper.core.workloads.member import Member

#: Limit (eviction): Choices of flavors in which victims are sought for one request.
_COMBINATIONS = 32
#: Limit (eviction): Nodes that are compared for a request, beyond one for each of its pods.
_MORE_NODES = 32
#: Limit (eviction): Other sets of victims that are tried, when those that come first in the order would not do.
_SECOND_TRIES = 2000
#: Saving up may pause with no change in any amount, so a search that it has hindered is repeated after this long.
_SAVING_LASTS = 60.0


@dataclass(slots=True)
class Scene:
    """All that a choice reads."""

    victims: Victims
    roster: Roster
    protections: Protections
    context: Context
    #: The room on nodes that other requests count on, and under `Observe` the pods that would have gone already.
    promised: Mapping[str, Resources]
    named: Collection[Member] = ()


class Plan(NamedTuple):
    #: One flavor for each of the request's parts, and all that the request then needs.
    flavors: tuple[str, ...]
    need: Resources
    lack: Lack
    units: list[Unit]
    #: What the request's pods will take on each node.
    nodes: Mapping[str, Resources]

    def members(self) -> dict[Member, Application]:
        return {member: home for unit in self.units for member, home in unit.members.items()}


def plan(request: Request, scene: Scene, findings: Findings) -> Plan | None:
    """A choice in the first flavor for which enough is on its way, or else in the first that has victims."""
    wants, base = [], scene.victims.leaving
    options = (
        dict.fromkeys((*fit.with_room(request, part, scene.context, True), *part.flavors))
        for part in charges.parts(request)
    )
    for flavors in itertools.islice(itertools.product(*options), _COMBINATIONS):
        need = need_in(request, flavors)
        if (lack := _lack(request, need, scene.context, findings)) is not None:
            findings.keys.update(key for _, key in lack)
            wants.append((flavors, Want(request, need, lack, base, Leaving(base), scene.victims.ending, findings)))
    for flavors, want in wants:
        if not want.still_lacks():
            levels = (it for it in want.leaf.path[:-1] if all(it.queue.counts_at(at.queue) for at, _ in want.lack))
            is_entitled = any(borrowed.is_owed(level, want.need, base.staying) for level in levels)
            homes = (
                scene.roster.homes[it.pod.uid] for it in scene.victims.going if it.pod.priority < request.pod.priority
            )
            if is_entitled or (outranked.lends(want.leaf, want) and any(it.account is want.leaf for it in homes)):
                return Plan(flavors, want.need, want.lack, [], {})
        if coming.suffices(want, scene.victims, scene.roster, scene.context.now):
            want.refuse(Excuse.ENDING)
            return None
    for flavors, want in wants:
        want.lack = {at: amount for at, amount in want.lack.items() if amount > want.gains(base, *at)}
        if scene.protections.pauses(want, scene.context.now):
            continue
        if found := _Search(want, scene).run(flavors):
            return found if _may_go_now(found, want, scene) else None
    return None


def need_in(request: Request, flavors: tuple[str, ...]) -> Resources:
    leaf = request.application.account
    in_flavors = (part.need(name).at(leaf) for part, name in zip(charges.parts(request), flavors, strict=True))
    return summed((fit.overall(request).at(leaf), *in_flavors))


def _lack(request: Request, need: Resources, context: Context, findings: Findings) -> Lack | None:
    """What is missing at each level, or `None` if no eviction would help. Another's savings are not free."""
    lack = Lack()
    for flavor in {flavor_of(key) for key in need}:
        for it in fit.shortages(request, charges.Need(need, flavor), context):
            if it.principal or it.exceeds_max():
                return None
            # Under `Observe`, what is past a max would not have been released.
            left = max(it.left, 0) if it.level.queue.mode is Mode.OBSERVE else it.left
            saved = min(it.saving.amount if it.saving else 0, max(left - it.credit, 0))
            findings.retry_at = min(findings.retry_at, context.now + _SAVING_LASTS if it.saving else math.inf)
            lack[it.level, it.key] = it.wanted - left + saved
    return lack


def _may_go_now(found: Plan, want: Want, scene: Scene) -> bool:
    """The best victims are waited for. So is quota on its way, if it would spare one of them."""
    ripens = max(
        min(released_at(it.pod) for it in unit.members) + (unit.application.account.queue.eviction.min_runtime or 0)
        for unit in found.units
    )
    if scene.context.now < ripens:
        want.findings.retry_at = min(want.findings.retry_at, ripens)
        return want.refuse(Excuse.TOO_YOUNG)
    members = found.members()
    if any(unit.awaits_an_extra for unit in found.units):
        return want.refuse(Excuse.ENDING)
    for unit in found.units[-_MORE_NODES:]:
        want.leaving.count(unit.tally, -1)
        is_spared = want.still_lacks() and coming.suffices(
            want, scene.victims, scene.roster, scene.context.now, members
        )
        want.leaving.count(unit.tally, 1)
        if is_spared:
            return want.refuse(Excuse.ENDING)
    return True


def may_take(unit: Unit, want: Want) -> bool:
    return (outranked.may_take if unit.application.account is want.leaf else borrowed.may_take)(unit, want)


def may_evict_from(leaf: Account, want: Want, context: Context) -> bool:
    if not (leaf.queue.is_known and (outranked if leaf is want.leaf else borrowed).lends(leaf, want)):
        return False
    return context.binds(leaf.queue) or want.refuse(Excuse.OBSERVED)


#: A pod's entry, and whether its gang or Job would go with it.
_Option = tuple[Entry, bool]


class _Search:
    def __init__(self, want: Want, scene: Scene) -> None:
        self._want, self._scene, self._victims = want, scene, scene.victims
        lenders = (leaf for leaf in scene.victims.lines if may_evict_from(leaf, want, scene.context))
        self._lenders = {leaf for leaf in lenders if leaf is want.leaf or borrowed.may_borrow(leaf, want)}
        self._shapes: list[Shape] = []
        self._room = Room(scene.roster.nodes, scene.victims.node_use, scene.promised)
        self._claims = {claim.uid for claim in want.request.claims}
        self._taken: dict[Unit, int] = {}
        self._gone: set[Member] = set()
        self._spent = Counter[Hashable]()
        #: One unit of each leaf and size among those taken. Equal units are borrowed, or are not, together.
        self._kinds: dict[Hashable, dict[Unit, None]] = {}
        self._tried: list[_Option] = []
        want.findings.work += len(scene.victims.lines)

    def run(self, flavors: tuple[str, ...]) -> Plan | None:
        want = self._want
        for level, key in want.lack:
            held = sum(leaf.charged.get(key, 0) for leaf in self._lenders if leaf is level or level in leaf.ancestors)
            if held < want.lack[level, key] - want.gains(want.base, level, key):
                want.refuse(Excuse.NOT_ENOUGH if held else Excuse.NO_HOLDER)
                return None
        needed = shapes.of(want.request, charges.chosen(want.request, flavors))
        self._shapes = sorted(needed, key=lambda shape: -sum(shape.size.values()))
        has_nodes = bool(self._room.nodes) and all(map(self._place, self._shapes))
        if not (has_nodes and self._cover()):
            self._room.placed.clear()
            self._put_back_from(0)
            if not self._cover():
                return None
        self._spare()
        return Plan(flavors, want.need, want.lack, self._merged(), self._room.placed)

    # Taking and putting back.

    def _take(self, option: _Option, keys: Collection[Key], straddling: bool = True) -> bool | None:
        """Take a unit that holds one of these keys, if it may go. `None` if it straddles and `straddling` is off."""
        ((position, member, application), whole), want, victims = option, self._want, self._victims
        if member in self._gone or member in victims.going or member in self._scene.named:
            return False
        if not (whole or member.pod.claims or APPLICATIONS in keys or not member.assignment.keys().isdisjoint(keys)):
            return False
        protections = self._scene.protections
        if not protections.allow([member], application, self._spent, want, self._scene.context.now):
            return False
        if whole and not (unit := victims.whole(member, application, self._gone)):
            return want.refuse(Excuse.WOULD_FAIL if member.pod.job else Excuse.NO_HOLDER)
        if not whole and (member.pod.deleted_at or not (unit := victims.alone(member, application, want.leaving))):
            return False
        assert unit is not None
        want.findings.work += 20 + len(unit.members)
        # To keep a claim that it shares with a victim, the request would need more.
        shares_a_claim = self._claims and any(it.uid in self._claims for m in unit.members for it in m.pod.claims)
        if shares_a_claim or (APPLICATIONS not in keys and unit.size.keys().isdisjoint(keys)):
            return False
        if not protections.allow(unit.members, application, self._spent, want, self._scene.context.now):
            return False
        self._count(unit, position, 1)
        leaf = application.account
        if not all(may_take(it, want) for it in self._to_check(unit)):
            self._count(unit, position, -1)
            return False
        if not straddling and leaf is not want.leaf and borrowed.straddles(unit, want):
            self._count(unit, position, -1)
            return None
        return True

    def _to_check(self, unit: Unit) -> Iterator[Unit]:
        """A new victim, and the earlier ones whose queues it may have taken within a guarantee."""
        yield unit
        guaranteed = [level for level in unit.application.account.path if borrowed.guarantee(level)]
        wholes = {it.application for it in self._taken if it.whole and it.application.gang} if guaranteed else ()
        for units in self._kinds.values() if guaranteed else ():
            first = next((it for it in units if it.whole or it.application not in wholes), None)
            if first and first is not unit and any(level in first.application.account.path for level in guaranteed):
                yield first

    def _count(self, unit: Unit, position: int, sign: int) -> None:
        self._want.leaving.count(unit.tally, sign)
        self._scene.protections.spend(unit.members, self._spent, sign)
        alike = self._kinds.setdefault((unit.application.account, frozenset(unit.size.items())), {})
        if sign > 0:
            self._taken[unit], alike[unit] = position, None
            self._gone.update(unit.members)
        else:
            del self._taken[unit], alike[unit]
            self._gone.difference_update(unit.members)

    def _put_back_from(self, count: int) -> None:
        while len(self._taken) > count:
            self._count(*next(reversed(self._taken.items())), -1)

    def _spare(self, since: int = 0, is_needed: Callable[[Unit], object] | None = None) -> None:
        """Put back each victim that is not needed, those with most to lose first."""

        moves = itertools.count()

        def for_quota_or_a_node(unit: Unit) -> object:
            nodes = (node for node in unit.tally if isinstance(node, str) and node in self._room.placed)
            if self._want.still_lacks():
                return True
            is_short = any(self._room.short(node, {}, self._want.leaving) for node in nodes)
            return is_short and not (next(moves) < _MORE_NODES and self._move())

        wholes = {unit.application: unit for unit in self._taken if unit.whole and unit.application.gang}
        for unit, position in sorted(list(self._taken.items())[since:], key=lambda it: (-it[0].whole, -it[1])):
            if wholes.get(unit.application, unit) is unit or wholes[unit.application] not in self._taken:
                self._count(unit, position, -1)
                if (is_needed or for_quota_or_a_node)(unit):
                    self._count(unit, position, 1)

    def _merged(self) -> list[Unit]:
        """The victims in order, with the extras of a gang that goes whole as part of that gang."""
        wholes = {unit.application: unit for unit in self._taken if unit.whole and unit.application.gang}
        units = sorted(
            (it for it in self._taken if it.whole or it.application not in wholes), key=self._taken.__getitem__
        )
        extras = [it for it in self._taken if not it.whole and it.application in wholes]
        for index, unit in enumerate(units):
            if more := [it.members for it in extras if it.application is unit.application]:
                members = {member: home for each in (*more, unit.members) for member, home in each.items()}
                units[index] = Unit(unit.application, members, True, unit.jobs)
        return units

    # The order.

    def _in_order(self, entries: Iterable[Entry]) -> Iterator[_Option]:
        """Each pod by itself, and its gang or Job once all of that unit's pods have had their turn."""
        later: list[Entry] = []
        seen, positions = set[Hashable](), self._victims.entries
        for entry in entries:
            self._want.findings.work += 1
            while later and later[0].position < entry.position:
                yield heapq.heappop(later), True
            _, member, application = entry
            pod = member.pod
            group: Hashable = application if application.gang or pod.gang or pod.in_gang else None
            group = group or (pod.job.suspends or member if pod.job and pod.job.loss_counts else None)
            if not (pod.job and pod.job.loss_counts) and pod.deleted_at is None:
                yield entry, False
            if group and group not in seen and pod.deleted_at is None and member not in self._gone:
                seen.add(group)
                fellows = (positions[it].position for it in application.charged if it in positions)
                last = max(fellows) if group is application else entry.position
                heapq.heappush(later, entry._replace(position=last | NEEDED))
        yield from ((entry, True) for entry in sorted(later))

    def _fill(self, lines: Iterable[list[Entry]], lacks: Callable[[Account], Collection[Key] | None]) -> bool:
        """Take victims in order until `lacks` gives `None`. Otherwise it gives the keys worth taking from a leaf."""
        leaf, lines = self._want.leaf, [line for line in lines if line]
        ours = self._in_order(heapq.merge(*(line for line in lines if line[0].application.account is leaf)))
        theirs = self._in_order(heapq.merge(*(line for line in lines if line[0].application.account is not leaf)))
        keys: dict[Account, Collection[Key] | None] = {}

        def suffices(option: _Option, straddling: bool, straddlers: list[_Option]) -> bool:
            if (home := option[0].application.account) not in keys:
                keys[home] = lacks(home)
            if len(self._tried) < _MORE_NODES and keys[home] and option not in self._tried:
                self._tried.append(option)
            if (taken := self._take(self._at_hand(option), keys[home] or (), straddling)) is None:
                straddlers.append(option)
            elif taken:
                keys.clear()
            return bool(taken) and lacks(home) is None

        if lacks(leaf) is None:
            return True
        sources = [itertools.groupby(each, lambda it: bool(it[0].position & PROTECTED)) for each in (theirs, ours)]
        heads = [next(source, None) for source in sources]
        for protected in (False, True):
            straddlers: list[_Option] = []
            for index, source in enumerate(sources):
                while (head := heads[index]) and head[0] <= protected:
                    if any(suffices(option, False, straddlers) for option in head[1]):
                        return True
                    heads[index] = next(source, None)
                if any(suffices(straddlers.pop(0), True, []) for _ in range(len(straddlers))):
                    return True
        return False

    def _at_hand(self, option: _Option) -> _Option:
        """A whole gang's option by a member that is still there, since the first member may have gone as an extra."""
        entry, whole = option
        if not (whole and (entry.member in self._gone or entry.member in self._victims.going)):
            return option
        left = (it for it in entry.application.charged if it not in self._gone and it not in self._victims.going)
        return entry._replace(member=next(left, entry.member)), True

    # Quota.

    def _cover(self) -> bool:
        want, start = self._want, len(self._taken)

        def lacks(leaf: Account) -> Collection[Key] | None:
            found = want.still_lacks()
            return {key for level, key in found if level is leaf or level in leaf.ancestors} if found else None

        self._tried = []
        if self._fill((self._victims.lines[leaf] for leaf in self._lenders), lacks):
            return True
        took_some = len(self._taken) > start
        self._put_back_from(start)
        if took_some and self._try_other_sets(0, itertools.count(), lacks):
            return True
        return want.refuse(Excuse.NOT_ENOUGH) if took_some else False

    def _try_other_sets(
        self, first: int, tries: Iterator[int], lacks: Callable[[Account], Collection[Key] | None]
    ) -> bool:
        """Small victims may use up what a guarantee or a budget can spare, where a larger victim would have done."""
        for index, option in enumerate(self._tried[first:], first):
            count, leaf = len(self._taken), option[0].application.account
            if next(tries) > _SECOND_TRIES:
                break
            if self._take(self._at_hand(option), self._want.lacked_at(leaf)):
                if lacks(leaf) is None or self._try_other_sets(index + 1, tries, lacks):
                    return True
                self._put_back_from(count)
        return False

    # Nodes.

    def _place(self, shape: Shape) -> bool:
        """Find room for pods of one shape: first where there is some, then where the victims have least to lose."""
        the_room, usable = self._room, self._usable(shape)
        left = the_room.fill(shape, usable, self._want.leaving)
        costs: list[tuple[tuple[int, ...], str]] = []
        lines = heapq.merge(*(self._victims.lines[leaf] for leaf in self._lenders)) if left else ()
        for node in itertools.islice(self._nodes_of(lines, usable), 8 * (left + _MORE_NODES)):
            if cost := self._cost_of(node, shape):
                heapq.heappush(costs, (cost, node))
            if len(costs) >= left + _MORE_NODES:
                break
        while left and costs:
            # A gang that went from another node may have changed this node's cost.
            if self._clear(node := heapq.heappop(costs)[1], shape):
                the_room.place(node, shape.size)
                if (left := left - 1) and (cost := self._cost_of(node, shape)):
                    heapq.heappush(costs, (cost, node))
        return not left

    def _usable(self, shape: Shape) -> dict[str, None]:
        self._want.findings.work += 5 * len(self._room.nodes)
        return {name: None for name, node in self._room.nodes.items() if room.may_use(shape, name, node)}

    def _move(self) -> bool:
        """Place the request's pods anew with no further victim, if that can be done."""
        before, self._room.placed = self._room.placed, {}
        if any(self._room.fill(shape, self._usable(shape), self._want.leaving) for shape in self._shapes):
            self._room.placed = before
        return self._room.placed is not before

    def _nodes_of(self, entries: Iterable[Entry], usable: dict[str, None]) -> Iterator[str]:
        for _, member, _ in entries:
            if member.pod.node in usable:
                del usable[member.pod.node]
                yield member.pod.node

    def _cost_of(self, node: str, shape: Shape) -> tuple[int, ...] | None:
        """What room for one more pod on a node costs: the class of its dearest victim, and then the number of pods."""
        count = len(self._taken)
        if not self._clear(node, shape):
            return None
        new = list(self._taken.items())[count:]
        own = any(unit.application.account is self._want.leaf for unit, _ in new)
        dearest = max((position for _, position in new), default=0)
        self._put_back_from(count)
        return bool(dearest & PROTECTED), own, dearest >> 96, sum(len(unit.members) for unit, _ in new), dearest

    def _clear(self, node: str, shape: Shape) -> bool:
        """Take as few victims as give one more pod room on a node, or take none."""
        want, count, entries = self._want, len(self._taken), self._victims.entries
        lines: dict[Account, list[Entry]] = {}
        short = self._room.short(node, shape.size, want.leaving)
        for entry in sorted(entries[it] for it in self._victims.on_node.get(node, ()) if it in entries):
            if entry.application.account in self._lenders and not entry.member.demand.keys().isdisjoint(short):
                lines.setdefault(entry.application.account, []).append(entry)

        def lacks(leaf: Account) -> Collection[Key] | None:
            return want.lacked_at(leaf) if self._room.short(node, shape.size, want.leaving) else None

        if not self._fill(lines.values(), lacks):
            self._put_back_from(count)
            return False
        self._spare(count, lambda unit: lacks(want.leaf) is not None)
        return True
