"""Which queues there are, and the settings in force in each. Only `Tree` changes either.

A name has a node for as long as a spec or a pod needs one, so the pods of a deleted queue still count against its
ancestors.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Self, TypeVar

from gatekeeper.core.model.calendar import DEFAULT_ZONE, Period, Zone
from gatekeeper.core.model.patterns import Patterns
from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import (
    DRIVERS,
    ROOT,
    EvictionRules,
    Flavor,
    Mode,
    Principal,
    QueueSpec,
    WaitingJobs,
    parent_name,
    short_name,
)
from gatekeeper.core.model.resources import (
    APPLICATIONS,
    NOTHING,
    Key,
    Resources,
    add,
    flavor_of,
    over_flavors,
    resource_of,
)
from gatekeeper.core.model.spelling import Names
from gatekeeper.core.quota.flavors import Offer, offer

T = TypeVar("T")

BACKFILL_FOR = 5 * 60.0
GANG_TIMEOUT = 15 * 60.0
EVICTION = EvictionRules(False, False, when_unstarted_for=0.0, min_runtime=5 * 60.0, when_running_for=0.0)


class Queue:
    def __init__(self, name: str, parent: Self | None, is_delegated: bool = False) -> None:
        self.name, self.parent, self.is_delegated = name, parent, is_delegated
        #: The nearest ancestor that is a key of `queueOwners`. What owners write must change nothing outside of it.
        self.fence: Self | None = parent and (parent if parent.is_delegated else parent.fence)
        #: The levels from the parent up to the root.
        self.ancestors: tuple[Self, ...] = parent.path if parent else ()
        self.children: dict[str, Queue] = {}
        self.spec: QueueSpec | None = None
        self.specs_below = 0
        #: Whether pods are in the queue.
        self.in_use = False
        self.namespaces: Patterns | None = None
        #: The sum of the children's guarantees.
        self.promised: dict[Key, int] = {}
        #: The queue's own guarantee or, in a resource where it has none, `promised`.
        self.guaranteed: Resources = NOTHING
        #: Grows with every change of the settings here or above.
        self.generation = 0
        #: The last generation that changed a setting in `_for_members`, so that every pod must be worked out again.
        self.rearranged = 0
        #: When the oldest object of a descendant queue was created.
        self.first_child = math.inf
        #: The shortest half-life by which the queue's children or users are ordered. 0 if none has a half-life.
        self.pace: float = parent.half_life if parent else 0.0
        #: The keys of its own budget that are spent or nearly so, and when the budget renews. `core/use` keeps these.
        self.spent: frozenset[Key] = frozenset()
        self.nearly_spent: frozenset[Key] = frozenset()
        self.renews_at = 0.0
        self.inherit()

    def inherit(self) -> None:
        """Work out the settings in force from the spec and the parent's.

        Nothing that a child inherits, but for `capacity`, may depend on an amount: an edit of amounts skips children.
        """
        spec, parent = self.spec or QueueSpec(self.name), self.parent
        self.mode: Mode = _own(spec.mode, parent.mode if parent else Mode.ENFORCE)
        self.backfill_for: float = _own(spec.backfill_for, parent.backfill_for if parent else BACKFILL_FOR)
        self.gang_timeout: float = _own(spec.gang_timeout, parent.gang_timeout if parent else GANG_TIMEOUT)
        self.gang_topology: str = _own(spec.gang_topology, parent.gang_topology if parent else "")
        self.time_zone: Zone = _own(spec.time_zone, parent.time_zone if parent else DEFAULT_ZONE)
        self.budget_period: Period = _own(spec.budget_period, parent.budget_period if parent else Period.MONTH)
        #: The path's levels that have a budget, and those that have windows, from the root down.
        self.budgeted: tuple[Queue, ...] = (parent.budgeted if parent else ()) + (self,) * bool(spec.budget)
        self.windowed: tuple[Queue, ...] = (parent.windowed if parent else ()) + (self,) * bool(spec.switches)
        self.waiting_jobs: WaitingJobs = _own(spec.waiting_jobs, parent.waiting_jobs if parent else WaitingJobs.AUTO)
        self.half_life: float = _own(spec.usage_half_life, parent.half_life if parent else 0.0)
        self.any_flavor: bool = _own(spec.any_flavor, parent.any_flavor if parent else False)
        self.prefer_fitting_nodes: bool = _own(
            spec.prefer_fitting_nodes, parent.prefer_fitting_nodes if parent else False
        )
        #: The path's topmost level that is in `Hold`, and its topmost level that is invalid.
        self.held_by: Queue | None = (parent and parent.held_by) or (self if spec.mode is Mode.HOLD else None)
        self.invalid_by: Queue | None = (parent and parent.invalid_by) or (self if spec.problem else None)
        self.observed: bool = self.mode is Mode.OBSERVE or bool(parent and parent.observed)
        self.unlent: Resources = _unlent(spec) if spec.unlent and not self.observed else NOTHING
        self.keeps_unlent: bool = bool(spec.unlent or (parent and parent.keeps_unlent))
        self.overdraft, self.weight = spec.overdraft, spec.weight
        self.surges: bool = bool(spec.surge or (parent and parent.surges))
        self.eviction: EvictionRules = parent.eviction if parent else EVICTION
        if own := {name: rule for name, rule in spec.eviction._asdict().items() if rule is not None}:
            self.eviction = self.eviction._replace(**own)
        self.limits_users: bool = bool(spec.user_limits or spec.group_limits or (parent and parent.limits_users))
        self.counts_users = self.limits_users or bool(self.half_life)
        enforces = self.mode is not Mode.OBSERVE
        self.limits_devices: bool = (spec.limits_devices and enforces) or bool(parent and parent.limits_devices)
        self.offer: Offer | None = _offer(self) if spec.flavors is not None else parent.offer if parent else None
        #: The path's levels that have a list of namespaces, from the root down.
        self.guards: tuple[Queue, ...] = (parent.guards if parent else ()) + ((self,) if self.namespaces else ())

        #: `max` is what would bind if the level enforced it. `limit` is what does bind: nothing under `Observe`.
        self.max: Resources = spec.max
        if spec.max_applications is not None:
            self.max = {**spec.max, APPLICATIONS: spec.max_applications * ONE}
        self.limit: Resources = self.max if enforces else NOTHING
        #: How far a rollout may pass each max.
        self.surge: Resources = _surge(spec) if spec.surge else NOTHING
        #: `max` by flavor, and `limit` as (key, resource, amount): laid out for the checks that every event makes.
        self.max_by_flavor: dict[str, dict[Key, int]] = {}
        for key, most in self.max.items():
            self.max_by_flavor.setdefault(flavor_of(key), {})[key] = most
        self.limited = [(key, resource_of(key), most) for key, most in self.limit.items() if key != APPLICATIONS]
        self.set_capacity(self.tightest())

    def tightest(self) -> Resources:
        """The tightest limits on the path: what could fit if nothing ran."""
        above = self.parent.capacity if self.parent else NOTHING
        return {**above, **{key: n for key, n in self.limit.items() if n <= above.get(key, n)}} if self.limit else above

    def set_capacity(self, capacity: Resources) -> None:
        self.capacity: Resources = capacity
        self.requires_limits = any(key.startswith("limits.") for key in capacity)

    @property
    def flavors(self) -> tuple[Flavor, ...]:
        return tuple(self.offer.flavors.values()) if self.offer else ()

    def max_for(self, principal: Principal) -> Resources:
        if self.spec is None:
            return NOTHING
        if principal.kind == DRIVERS.kind:
            whole = self.max_for(Principal("user", principal.name)) if principal.name else self.max
            return {key: most // 2 for key, most in whole.items() if key != APPLICATIONS}
        if principal.kind == "group":
            return self.spec.group_limits.get(principal.name, NOTHING)
        return self.spec.user_limits.get(principal.name, self.spec.user_limits.get("*", NOTHING))

    @property
    def path(self) -> tuple[Self, ...]:
        """The levels from this queue up to the root. Not stored, since only a full collection frees a cycle."""
        return self, *self.ancestors

    @property
    def exists(self) -> bool:
        """Whether the queue or a descendant has a spec, so that the queue is not just a name that a pod uses."""
        return self.spec is not None or self.specs_below > 0 or self.parent is None

    @property
    def is_leaf(self) -> bool:
        return self.specs_below == 0 and self.parent is not None

    @property
    def is_known(self) -> bool:
        """Whether the queue exists and is valid. A missing or invalid queue has lost its guarantee and its own eviction
        rules, so none of its pods is evicted. An owner must not gain that by deleting a queue."""
        return self.fence.is_known if self.fence else self.exists and not self.invalid_by

    def counts_at(self, other: Self) -> bool:
        """Whether this queue's guarantee counts at another queue. One that an owner may write counts only inside."""
        return self.fence is None or self.fence.contains(other)

    def was_leaf_at(self, time: float) -> bool:
        """Whether the queue was a leaf at some point since `time`, as far as the objects' creation times show."""
        return self.spec is not None and max(time, self.spec.created) < self.first_child

    def contains(self, other: Self) -> bool:
        return other is self or self in other.ancestors

    def subtree(self) -> Iterator["Queue"]:
        """This queue and its descendants, parents before their children."""
        stack: list[Queue] = [self]
        while stack:
            yield (queue := stack.pop())
            stack += queue.children.values()


class Tree:
    def __init__(self, rules_read: Callable[[Queue], object], delegated: Collection[str] = ()) -> None:
        """`rules_read` gives every setting of a queue that a refusal can rest on, apart from the queue's amounts.
        `delegated` names the queues whose descendants have owners."""
        self._rules_read, self._delegated, self.root = rules_read, frozenset(delegated), Queue(ROOT, None)
        self.queues = {ROOT: self.root}
        #: The short names of the queues that take pods.
        self.leaves = Names()
        #: How many queues set a rule by which pods are evicted for others.
        self.lenders = 0
        self._generations = itertools.count(1)

    def at(self, name: str) -> Queue:
        """The queue of this name, or else a stand-in outside the tree, with the settings that it would inherit."""
        return self.queues.get(name) or Queue(name, self.at(parent_name(name)))

    def use(self, name: str) -> Queue:
        """The queue of this name, which stays in the tree until `give_up`."""
        (queue := self._ensure(name)).in_use = True
        return queue

    def give_up(self, queue: Queue) -> None:
        queue.in_use = False
        self._prune(queue)

    def configure(self, changes: Mapping[str, QueueSpec | None]) -> dict[Queue, bool]:
        """Set or remove specs. Returns the queues affected, and whether more than amounts changed."""
        changed = [self._ensure(name) for name in changes]
        before = {level: self._rules(level) for level in dict.fromkeys(it for queue in changed for it in queue.path)}
        generation = next(self._generations)
        # Below a queue whose amounts alone have changed, only capacities can change.
        renewed = {queue for queue in changed if not _differs_only_in_amounts(queue.spec, changes[queue.name])}
        for queue in changed:
            self.lenders += _lends(changes[queue.name]) - _lends(queue.spec)
            _set_spec(queue, changes[queue.name])

        affected: dict[Queue, bool] = {}
        for top in sorted(changed, key=lambda queue: len(queue.ancestors)):
            if top not in affected:
                for queue in top.subtree():
                    affected[queue], queue.generation = False, generation
                    if queue.parent in renewed:
                        renewed.add(queue)
                    if queue in renewed or queue.name in changes:
                        before[queue] = before.get(queue) or self._rules(queue)
                        queue.inherit()
                    elif (capacity := queue.tightest()) != queue.capacity:
                        before[queue] = before.get(queue) or self._rules(queue)
                        queue.set_capacity(capacity)
        heirs = [(queue, queue.parent) for queue in affected if queue.parent and queue.parent in affected]
        for level in sorted(before, key=lambda queue: -len(queue.ancestors)):
            self.leaves.set(short_name(level.name), level.exists and level.is_leaf)
            _sum_up_children(level)
            rules = self._rules(level)
            affected[level] = before[level] != rules
            level.generation = generation
            if before[level][0] != rules[0]:
                level.rearranged = generation
        for queue, parent in heirs:
            affected[queue] |= affected[parent]
        for queue in changed:
            self._prune(queue)
        return affected

    def _rules(self, queue: Queue) -> tuple[object, object]:
        return _for_members(queue), self._rules_read(queue)

    def _ensure(self, name: str) -> Queue:
        if (queue := self.queues.get(name)) is None:
            parent = self._ensure(parent_name(name))
            queue = self.queues[name] = parent.children[name] = Queue(name, parent, name in self._delegated)
        return queue

    def _prune(self, queue: Queue) -> None:
        while queue.parent and not (queue.spec or queue.children or queue.in_use):
            if self.queues.get(queue.name) is queue:
                del self.queues[queue.name], queue.parent.children[queue.name]
            queue = queue.parent


def _own(setting: T | None, inherited: T) -> T:
    return inherited if setting is None else setting


def _set_spec(queue: Queue, spec: QueueSpec | None) -> None:
    for ancestor in queue.ancestors:
        ancestor.specs_below += (spec is not None) - (queue.spec is not None)
    queue.spec, queue.namespaces = spec, None
    if spec and spec.namespaces is not None:
        queue.namespaces = Patterns(spec.namespaces)


def _differs_only_in_amounts(old: QueueSpec | None, new: QueueSpec | None) -> bool:
    if not (old and new) or bool(old.switches) != bool(new.switches):
        return False
    amounts = replace(old, max=new.max, guaranteed=new.guaranteed, ceiling=new.ceiling, switches=new.switches)
    return replace(amounts, window=new.window) == new


def _lends(spec: QueueSpec | None) -> bool:
    return bool(spec and spec.eviction.for_others)


def _sum_up_children(queue: Queue) -> None:
    queue.promised, queue.first_child, queue.pace = {}, math.inf, queue.half_life
    for child in queue.children.values():
        add(queue.promised, child.guaranteed)
        queue.first_child = min(queue.first_child, child.first_child, child.spec.created if child.spec else math.inf)
        if child.half_life:
            queue.pace = min(queue.pace or child.half_life, child.half_life)
    queue.guaranteed = {
        **({} if queue.is_delegated else queue.promised),
        **(queue.spec.guaranteed if queue.spec else {}),
    }


def _offer(queue: Queue) -> Offer:
    """The flavors on offer, in the nearest list's order. Lists under `Observe` count only if no list is enforced."""
    lists = [(level, level.spec.flavors) for level in queue.path if level.spec and level.spec.flavors is not None]
    enforced = [(level, listed) for level, listed in lists if level.mode is not Mode.OBSERVE]
    (owner, nearest), *above = enforced or lists
    names = [(level.name, {flavor.name for flavor in listed}) for level, listed in above]
    barred = tuple((flavor.name, level) for flavor in nearest for level, listed in names if flavor.name not in listed)
    if owner.fence and owner.fence.offer:
        # Or a pod that none of the owner's flavors suits would escape the limits of the flavors above.
        covered = {resource for flavor in nearest for resource in flavor.resources or ("",)}
        more = tuple(it for it in owner.fence.flavors if not covered.issuperset(it.resources or ("",)))
        nearest, barred = nearest + more, barred + tuple((flavor.name, owner.name) for flavor in more)
    others = tuple(dict.fromkeys(flavor for _, listed in lists for flavor in listed if flavor not in nearest))
    return offer(nearest, owner.spec.unlisted_flavors if owner.spec else (), barred, bool(enforced), others)


def _unlent(spec: QueueSpec) -> Resources:
    """What is never lent: no more than the guarantee or the max. A flavor without either has the overall one."""

    def bounds(key: Key) -> Iterator[int]:
        yield spec.guaranteed.get(key, spec.guaranteed.get(resource_of(key), 0))
        yield from (spec.max[each] for each in (key, resource_of(key)) if each in spec.max)

    own = {key: least for key, amount in spec.unlent.items() if (least := min(amount, *bounds(key)))}
    return own | {key: max(own.get(key, 0), total) for key, total in over_flavors(own).items()}


def _surge(spec: QueueSpec) -> Resources:
    """The allowance above each max. It ends at the autoscaler's ceiling, past which no node can come."""
    allowed = {key: spec.surge.get(resource_of(key), 0) for key in spec.max}
    return allowed | {key: min(allowed[key], max(most - spec.max[key], 0)) for key, most in spec.ceiling.items()}


def _for_members(queue: Queue) -> tuple[object, ...]:
    """The settings from which something is worked out for each pod when it joins the queue."""
    has_deadline = queue.eviction.when_unstarted_for or queue.eviction.when_running_for
    eviction = queue.eviction, has_deadline and (queue.mode, queue.is_known)
    return (
        queue.exists,
        queue.is_leaf,
        queue.offer,
        queue.limits_users,
        bool(queue.half_life),
        eviction,
        queue.gang_timeout,
    )
