"""The search for one request's victims, in one choice of flavors.

1. Each of the request's pods gets room on one node, where the victims there would do.
2. More victims are taken, in the order of `victims`, until the quota suffices. `policies` says who may go. Units that
   straddle a guarantee go after the other borrowers, and pods of the request's own queue after those.
3. Each victim that can be spared is put back. If the request would still not fit, nobody goes.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gatekeeper.core.eviction import coming, room
from gatekeeper.core.eviction.leaving import is_at_its_minimum
from gatekeeper.core.eviction.policies import borrowed, may_evict_from, may_take
from gatekeeper.core.eviction.protections import Protections
from gatekeeper.core.eviction.room import Room
from gatekeeper.core.eviction.victims import NEEDED, PROTECTED, Entry, Unit, Victims, is_gang
from gatekeeper.core.eviction.want import Excuse, Lack, Want
from gatekeeper.core.model.records import Shape
from gatekeeper.core.model.resources import APPLICATIONS, Key, Resources
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.rules.rule import Context
from gatekeeper.core.workloads import charges, shapes
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.member import Member

#: Limit (eviction): Nodes that are compared for a request, beyond one for each of its pods.
MORE_NODES = 32
#: Limit (eviction): Other sets of victims that are tried, when those that come first in the order would not do.
_SECOND_TRIES = 2000
#: Limit (eviction): Units that straddle a guarantee, which are passed over for units that lie wholly beyond theirs.
_STRADDLERS = 64
#: Limit (eviction): Steps in one search for victims, where a pod that is read is 1, a node 5 and a unit that is tried
#: 20. Past a third of these, victims are chosen by quota alone. Past all, the request waits and says so.
_MOST_WORK = 300_000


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


#: A pod's entry, and whether its gang or Job would go with it.
_Option = tuple[Entry, bool]
#: Gives the keys that are worth taking from a leaf, or `None` once nothing is lacking.
_Lacks = Callable[[Account], Collection[Key] | None]


class GivenUp(Exception):
    """A search has ended early, with this `Excuse`."""


class Search:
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
        #: By each level with a guarantee, the units taken under it. Units of one kind are borrowed, or not, together.
        self._kinds: dict[Account, dict[Hashable, dict[Unit, None]]] = {}
        #: The gangs that are taken whole.
        self._wholes = Counter[Application]()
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
        return Plan(flavors, want.amounts, want.lack, self._merged(), self._room.placed)

    # Taking and putting back.

    def _take(self, option: _Option, keys: Collection[Key], straddling: bool = True) -> bool | None:
        """Take a unit that holds one of these keys, if it may go. `None` if it straddles and `straddling` is off."""
        ((position, member, application), whole), want, victims = option, self._want, self._victims
        if not keys or member in self._gone or member in victims.going or member in self._scene.named:
            return False
        if application.account is want.leaf and member.pod.priority >= want.request.pod.priority:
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
        if want.findings.work > _MOST_WORK:
            raise GivenUp(Excuse.TOO_MANY)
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
        for level in unit.application.account.path:
            if any(self._want.settled(level, key) < amount for key, amount in borrowed.guarantee(level).items()):
                for units in self._kinds[level].values():
                    self._want.findings.work += 3
                    first = next((it for it in units if it.whole or not self._wholes[it.application]), None)
                    if first and first is not unit:
                        yield first

    def _count(self, unit: Unit, position: int, sign: int) -> None:
        want, home = self._want, unit.application
        want.leaving.count(unit.tally, sign)
        self._scene.protections.spend(unit.members, self._spent, sign)
        if sign > 0:
            self._taken[unit] = position
            self._gone.update(unit.members)
        else:
            del self._taken[unit]
            self._gone.difference_update(unit.members)
        if unit.whole and is_gang(next(iter(unit.members)), home):
            self._wholes[home] += sign
        if levels := [level for level in home.account.path if borrowed.guarantee(level)]:
            keys = want.lacked_at(home.account).union(*map(borrowed.guarantee, levels))
            kind = home.account, frozenset(it for it in unit.size.items() if it[0] in keys)
            for kinds in (self._kinds.setdefault(level, {}) for level in levels):
                if sign > 0:
                    kinds.setdefault(kind, {})[unit] = None
                elif len(kinds[kind]) > 1:
                    del kinds[kind][unit]
                else:
                    del kinds[kind]

    def _taken_since(self, count: int) -> list[tuple[Unit, int]]:
        return list(itertools.islice(reversed(self._taken.items()), len(self._taken) - count))[::-1]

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
            return is_short and not (next(moves) < MORE_NODES and self._move())

        for unit, position in sorted(self._taken_since(since), key=lambda it: (-it[0].whole, -it[1])):
            if unit.whole or not self._wholes[unit.application]:
                self._count(unit, position, -1)
                if (is_needed or for_quota_or_a_node)(unit):
                    self._count(unit, position, 1)

    def _merged(self) -> list[Unit]:
        """The victims in order, with the extras of a gang that goes whole as part of that gang."""
        units: list[Unit] = []
        extras: dict[Application, list[dict[Member, Application]]] = {}
        for unit in self._taken:
            if unit.whole or not self._wholes[unit.application]:
                units.append(unit)
            else:
                extras.setdefault(unit.application, []).append(unit.members)
        units.sort(key=self._taken.__getitem__)
        for index, unit in enumerate(units):
            if more := extras.get(unit.application):
                members = {member: home for each in (*more, unit.members) for member, home in each.items()}
                units[index] = Unit(unit.application, members, True, unit.jobs)
        return units

    # The order.

    def _in_order(self, entries: Iterable[Entry]) -> Iterator[_Option]:
        """Each pod by itself, and its gang or Job once all of that unit's pods have had their turn."""
        later: list[Entry] = []
        seen, positions, findings = set[Hashable](), self._victims.entries, self._want.findings
        #: The gangs that have had their turn and have no member to spare.
        minimal: set[Application] = set()
        for entry in entries:
            findings.work += 1
            if entry.application in minimal:
                continue
            while later and later[0].position < entry.position:
                yield heapq.heappop(later), True
            _, member, application = entry
            pod = member.pod
            group: Hashable = application if is_gang(member, application) else None
            group = group or (pod.job.suspends or member if pod.job and pod.job.loss_counts else None)
            if not (pod.job and pod.job.loss_counts) and pod.deleted_at is None:
                yield entry, False
            if group and group not in seen and pod.deleted_at is None and member not in self._gone:
                seen.add(group)
                if group is application and is_at_its_minimum(application, pod):
                    minimal.add(application)
                fellows = (positions[it].position for it in application.charged if it in positions)
                last = max(fellows) if group is application else entry.position
                heapq.heappush(later, entry._replace(position=last | NEEDED))
        yield from ((entry, True) for entry in sorted(later))

    def _fill(self, lines: Collection[list[Entry]], lacks: _Lacks) -> bool:
        """Take victims in order until nothing is lacking."""
        leaf, keys = self._want.leaf, dict[Account, Collection[Key] | None]()
        #: The other queues that can spare no more. The rest of their lines is not read.
        spent: set[Account] = set()

        def in_order(ours: bool) -> Iterator[_Option]:
            chosen = (line for line in lines if line and (line[0].application.account is leaf) == ours)
            unspent = (itertools.takewhile(lambda it: it.application.account not in spent, line) for line in chosen)
            return self._in_order(heapq.merge(*unspent))

        def suffices(option: _Option, straddlers: list[_Option] | None) -> bool:
            """Take an option, or add it to `straddlers` if those are given and it straddles."""
            if (home := option[0].application.account) not in keys:
                keys[home] = lacks(home)
                if len(self._tried) >= MORE_NODES and not (home is leaf or borrowed.may_borrow(home, self._want)):
                    keys[home] = ()
                    spent.add(home)
            if len(self._tried) < MORE_NODES and keys[home] and option not in self._tried:
                self._tried.append(option)
            taken = self._take(self._at_hand(option), keys[home] or (), straddling=straddlers is None)
            if taken:
                keys.clear()
            elif taken is None and straddlers is not None:
                straddlers.append(option)
            return bool(taken) and lacks(home) is None

        def with_straddlers(straddlers: list[_Option], least: int = 1) -> bool:
            return len(straddlers) >= least and any(suffices(straddlers.pop(0), None) for _ in range(len(straddlers)))

        if lacks(leaf) is None:
            return True
        sources = [
            itertools.groupby(each, lambda it: bool(it[0].position & PROTECTED))
            for each in map(in_order, (False, True))
        ]
        heads = [next(source, None) for source in sources]
        for protected in (False, True):
            straddlers: list[_Option] = []
            for index, source in enumerate(sources):
                while (head := heads[index]) and head[0] <= protected:
                    for option in head[1]:
                        if suffices(option, straddlers) or with_straddlers(straddlers, _STRADDLERS):
                            return True
                    heads[index] = next(source, None)
                if with_straddlers(straddlers):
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
        want, scene = self._want, self._scene
        # A look at the quota on its way is made as often as its cost allows.
        every = 1 + coming.cost(scene.victims, scene.roster) // 64
        next_look = len(self._taken) + every

        def lacks(leaf: Account) -> Collection[Key] | None:
            nonlocal next_look
            if (found := want.still_lacks()) and len(self._taken) >= next_look:
                # Quota on its way would spare each further victim, so the request would wait after all.
                next_look = len(self._taken) + every * (1 + len(self._taken) // 16)
                if want.is_met_by(coming.hoped_for(want, scene.victims, scene.roster, scene.context.now, self._gone)):
                    raise GivenUp(Excuse.ENDING)
            return {key for level, key in found if level is leaf or level in leaf.ancestors} if found else None

        return self._find([self._victims.lines[leaf] for leaf in self._lenders], lacks, _SECOND_TRIES)

    def _find(self, lines: Collection[list[Entry]], lacks: _Lacks, tries: int) -> bool:
        """Take the first victims in order that leave nothing lacking, or else another set of them, or else none."""
        start, self._tried = len(self._taken), []
        if self._fill(lines, lacks):
            return True
        took_some = len(self._taken) > start
        self._put_back_from(start)
        if took_some and self._try_other_sets(0, iter(range(tries, 0, -1)), lacks):
            return True
        return self._want.refuse(Excuse.NOT_ENOUGH) if took_some else False

    def _try_other_sets(self, first: int, tries: Iterator[int], lacks: _Lacks) -> bool:
        """Small victims may use up what a guarantee or a budget can spare, where a larger victim would have done."""
        for index, option in enumerate(self._tried[first:], first):
            count, leaf = len(self._taken), option[0].application.account
            if not next(tries, 0):
                break
            if self._take(self._at_hand(option), self._want.lacked_at(leaf)):
                if lacks(leaf) is None or self._try_other_sets(index + 1, tries, lacks):
                    return True
                self._put_back_from(count)
        return False

    # Nodes.

    def _place(self, shape: Shape) -> bool:
        """Find room for pods of one shape: first where there is some, then where the victims have least to lose."""
        if self._is_long:
            return False
        the_room, usable = self._room, self._usable(shape)
        left = the_room.fill(shape, usable, self._want.leaving)
        costs: list[tuple[tuple[int, ...], str]] = []
        lines = heapq.merge(*(self._victims.lines[leaf] for leaf in self._lenders)) if left else ()
        for node in itertools.islice(self._nodes_of(lines, usable), 8 * (left + MORE_NODES)):
            if cost := self._cost_of(node, shape):
                heapq.heappush(costs, (cost, node))
            if len(costs) >= left + MORE_NODES or self._is_long:
                break
        while left and costs and not self._is_long:
            # A gang that went from another node may have changed this node's cost.
            if self._clear(node := heapq.heappop(costs)[1], shape):
                the_room.place(node, shape.size)
                if (left := left - 1) and (cost := self._cost_of(node, shape)):
                    heapq.heappush(costs, (cost, node))
        return not left

    @property
    def _is_long(self) -> bool:
        return self._want.findings.work > _MOST_WORK // 3

    def _usable(self, shape: Shape) -> dict[str, None]:
        self._want.findings.work += 5 * len(self._room.nodes)
        return {name: None for name, node in self._room.nodes.items() if room.may_use(shape, name, node)}

    def _move(self) -> bool:
        """Place the request's pods anew with no further victim, if that can be done."""
        before, self._room.placed = self._room.placed, {}
        if any(self._is_long or self._room.fill(it, self._usable(it), self._want.leaving) for it in self._shapes):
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
        new = self._taken_since(count)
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

        if not self._find(lines.values(), lacks, MORE_NODES):
            return False
        self._spare(count, lambda unit: lacks(want.leaf) is not None)
        return True
