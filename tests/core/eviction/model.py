"""A brute-force model of who may be evicted for whom. The model imports nothing of the product.

Amounts are whole units in a `Counter`. The key `gpu@l4` is a flavor's GPUs, and is a resource of its own.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache


class Property(StrEnum):
    STOPS = "evictions stop"
    OWED = "only an owed request evicts, and only borrowed units go"
    GETS_IN = "an owed request gets in"
    LEAST = "no victim could have been spared"
    NODE = "victims leave room on one node"
    NO_JOB_FAILS = "no Job counts a failure"
    WHOLE = "no gang is left in part"
    MAX = "no release passes a max"


@dataclass(frozen=True)
class Queue:
    """A level's settings, with nothing left to inherit."""

    max: dict = field(default_factory=dict)
    guaranteed: dict = field(default_factory=dict)
    when_borrowing: bool = True
    when_outranked: bool = False
    min_runtime: int = 0
    observes: bool = False


@dataclass(frozen=True, eq=False)
class App:
    """A workload whose controller keeps `replicas` pods of one size, for ever."""

    name: str
    queue: str
    #: `deployment`, `job` (a lost pod counts), `gated job` (the same, but never suspended), `tolerant job` or `other`.
    kind: str
    size: dict
    replicas: int = 1
    #: A gang's minimum in members, or 0.
    minimum: int = 0
    #: A gang's reserve, if its first member declares the gang and then makes the others.
    reserve: dict | None = None
    priority: int = 0
    #: The flavors that the pods ask for. Empty: any.
    wish: tuple = ()
    #: The `maxUnavailable` of the pods' disruption budget.
    budget: int | None = None
    #: Whether the first pods run without ever having passed the gate.
    bypasses: bool = False
    #: Seconds that a pod takes to bind, and to stop.
    binds_in: int = 0
    stops_in: int = 0

    @property
    def loss_counts(self):
        return self.kind in ("job", "gated job")


@dataclass(eq=False)
class Pod:
    uid: str
    app: App
    created: float
    #: Whether the pod stands for its suspended Job.
    is_workload: bool = False
    bypassed: bool = False
    released_at: float | None = None
    flavors: tuple = ()
    node: str = ""
    started: bool = False
    condemned: bool = False
    deleted_at: float | None = None

    def __repr__(self):
        return self.uid

    @property
    def amounts(self):
        return charge(self.app.size, self.flavors)


@dataclass(frozen=True)
class Reservation:
    app: App
    amounts: Counter
    #: `gang`, `place`, or `promise` for a request that pods are being evicted for.
    cause: str
    lapses_soon: bool = False


@dataclass(frozen=True)
class Request:
    """The pods of an application's next release, in one flavor."""

    app: App
    count: int
    flavor: str
    amounts: Counter
    #: The part of `amounts` that is not reserved for the application yet.
    need: Counter


@dataclass(eq=False)
class Unit:
    """Pods that go together."""

    app: App
    pods: list
    #: What the unit frees, and the part of that by which the unit is judged.
    amounts: Counter
    judged: Counter
    is_whole: bool = False

    def __repr__(self):
        return "+".join(pod.uid for pod in self.pods)


@cache
def path(queue):
    parts = queue.split(".")
    return tuple(".".join(parts[: index + 1]) for index in range(len(parts)))


@cache
def apart(queue, other):
    """The levels of `queue` below its common ancestor with `other`."""
    return tuple(level for level in path(queue) if level not in path(other))


def charge(size, flavors=(), count=1):
    amounts = Counter({key: amount * count for key, amount in size.items()})
    amounts.update({f"gpu@{flavor}": amounts["gpu"] for flavor in flavors if flavor})
    return amounts


def total(parts):
    amounts = Counter()
    for part in parts:
        amounts.update(part)
    return amounts


def fitting(size, free):
    """How many pods of this size fit in `free`."""
    return max(min(free.get(key, 0) // amount for key, amount in size.items()), 0)


class Scene:
    """One moment of a cluster, less the pods that are already on their way out."""

    def __init__(self, queues, flavors, nodes, pods, reservations, disruptions, now):
        """`nodes` gives each node's pool and allocatable, and `disruptions` what each application's budget allows."""
        self.queues, self.flavors, self.nodes, self.pods = queues, flavors, nodes, pods
        self.reservations, self.disruptions, self.now = reservations, disruptions, now
        self.held, self.passing = defaultdict(Counter), defaultdict(Counter)
        for each in (*pods, *reservations):
            for level in path(each.app.queue):
                self.held[level].update(each.amounts)
                if isinstance(each, Reservation) and each.lapses_soon:
                    self.passing[level].update(each.amounts)
                elif isinstance(each, Pod) and len(each.flavors) > 1:
                    self.passing[level].update({key: n for key, n in each.amounts.items() if "@" in key})

    def members(self, app):
        """An application's pods, in the order of their release."""
        return sorted((pod for pod in self.pods if pod.app is app), key=lambda pod: (pod.released_at, pod.created))

    def kept_for(self, app):
        return total(each.amounts for each in self.reservations if each.app is app and each.cause != "promise")

    # Requests and units.

    def requests(self, app):
        """An application's next release, once for each flavor that the release may take."""
        members, kept = self.members(app), self.kept_for(app)
        flavors = (app.wish or self.flavors) if self.flavors and "gpu" in app.size else ("",)
        size, count, pods = app.size, 1, 0
        if app.minimum and (members or kept):
            held = total([kept, *(pod.amounts for pod in members)])
            flavors = [flavor for flavor in flavors if held[f"gpu@{flavor}"]] or flavors
            count = max(app.minimum - len(members), 1) if app.loss_counts else 1
        elif app.minimum:
            size, count, pods = (app.reserve, 1, app.minimum) if app.reserve else (size, app.minimum, 0)
        options = {flavor: charge(size, [flavor], count) for flavor in flavors}
        return [Request(app, pods or count, flavor, amounts, amounts - kept) for flavor, amounts in options.items()]

    def whole(self, app):
        pods, kept = self.members(app), self.kept_for(app)
        amounts, judged = (total([kept, *(pod.amounts for pod in it)]) for it in (pods, pods[: app.minimum or None]))
        return Unit(app, pods, amounts, judged, is_whole=True)

    def alone(self, pod):
        return Unit(pod.app, [pod], pod.amounts, pod.amounts)

    def units(self):
        """Every unit that can go without failing a Job or cutting a gang."""
        for app in dict.fromkeys(pod.app for pod in self.pods):
            if not app.loss_counts:
                yield from map(self.alone, self.members(app)[app.minimum :])
            if app.kind == "job" or (app.minimum and not app.loss_counts):
                yield self.whole(app)

    # The predicate.

    def holds(self, level, key, gone=()):
        return self.held[level][key] - sum(unit.amounts[key] for unit in gone if level in path(unit.app.queue))

    def lacks(self, request, gone=(), patient=False):
        """The levels and keys that have no room for a request. A `patient` request waits for quota that passes."""
        own = total(it.amounts for it in self.reservations if it.app is request.app and it.lapses_soon)
        return [
            (level, key)
            for level in path(request.app.queue)
            if not self.queues[level].observes
            for key, most in self.queues[level].max.items()
            if request.amounts[key]
            and self.holds(level, key, gone) + request.need[key] - patient * (self.passing[level][key] - own[key])
            > most
        ]

    def is_owed(self, level, uses, change, gone):
        """Whether `uses` has a guaranteed key, and the level is within each such guarantee after `change`."""
        guaranteed = [(key, amount) for key, amount in self.queues[level].guaranteed.items() if amount and uses[key]]
        return bool(guaranteed) and all(self.holds(level, key, gone) + change[key] <= n for key, n in guaranteed)

    def would_be_owed(self, request, levels, gone=()):
        return any(self.is_owed(level, request.amounts, request.need, gone) for level in levels)

    def objection(self, request, unit, victims):
        """Why a unit may not go for a request together with the other victims, or `None` if the unit may."""
        ours, theirs = request.app.queue, unit.app.queue
        rules, others = self.queues[theirs], [other for other in victims if other is not unit]
        if rules.observes or self.queues[ours].observes:
            return "a queue only observes"
        lacked = {key for level, key in self.lacks(request) if level in path(theirs) and unit.amounts[key]}
        if not lacked:
            return "the unit holds nothing that the request lacks"
        if ours == theirs:
            return None if rules.when_outranked and unit.app.priority < request.app.priority else "it is not outranked"
        if not rules.when_borrowing:
            return "the unit's queue has no whenBorrowing"
        if not self.would_be_owed(request, apart(ours, theirs), victims):
            return "the request would not be owed"
        levels, extras = apart(theirs, ours), Counter({key: unit.judged[key] - n for key, n in unit.amounts.items()})
        if any(self.is_owed(level, unit.judged, extras, others) for level in levels):
            return "the unit is owed"
        for key in lacked:
            if all(self.holds(it, key, others) + extras[key] > self.queues[it].guaranteed.get(key, 0) for it in levels):
                return None
        return "the unit's queue is within its guarantee of all that the request lacks"

    def placed(self, request, gone):
        """How many of a request's pods have room on nodes that they may use."""
        leaving = {pod for unit in gone for pod in unit.pods}
        free = {name: Counter(room) for name, (pool, room) in self.nodes.items() if request.flavor in ("", pool)}
        for pod in self.pods:
            if pod.node in free and pod not in leaving:
                free[pod.node].subtract(pod.app.size)
        return min(sum(fitting(request.app.size, room) for room in free.values()), request.count)

    # The search.

    def budgets_allow(self, victims):
        taken = Counter(pod.app for unit in victims for pod in unit.pods if pod.started)
        return all(count <= self.disruptions.get(app, count) for app, count in taken.items())

    def search(self, request, units, on_a_node=False):
        """Some allowed set of these units that lets a request in, or `None`. Every set is tried.

        A subset of a set whose victims are all borrowed is such a set too, so a refused set needs no extending.
        """

        def works(victims):
            return not self.lacks(request, victims) and (not on_a_node or self.placed(request, victims))

        def extend(victims, rest):
            if works(victims):
                return victims
            if not works([*victims, *rest]):
                return None
            for index, unit in enumerate(rest):
                more = [*victims, unit]
                if self.budgets_allow(more) and not any(self.objection(request, each, more) for each in more):
                    left = [other for other in rest[index + 1 :] if set(other.pods).isdisjoint(unit.pods)]
                    if (found := extend(more, left)) is not None:
                        return found
            return None

        return extend([], [it for it in units if self.budgets_allow([it]) and not self.objection(request, it, [it])])

    # Verdicts. Each is a list of broken properties, with the reasons.

    def as_units(self, pods):
        units = []
        for app in dict.fromkeys(pod.app for pod in pods):
            own = [pod for pod in pods if pod.app is app]
            left = len(self.members(app)) - len(own)
            is_whole = not left and (app.minimum or app.loss_counts)
            units += [self.whole(app)] if is_whole else map(self.alone, own)
        return units

    def judge(self, app, pods):
        """Judge the eviction of `pods` for an application, in the flavor that makes the best case for the eviction."""
        victims = self.as_units(pods)
        verdicts = (list(self._judge(request, victims)) for request in self.requests(app))
        faults = min(verdicts, key=lambda faults: (any(it is Property.OWED for it, _ in faults), len(faults)))
        for other in dict.fromkeys(pod.app for pod in pods):
            if 0 < sum(pod not in pods for pod in self.members(other)) < other.minimum:
                faults.append((Property.WHOLE, f"{other.name} is cut below its minimum"))
        return [(broken, f"{victims} go for {app.name}, but {why}") for broken, why in faults]

    def _judge(self, request, victims):
        for unit in victims:
            if why := self.objection(request, unit, victims):
                yield Property.OWED, f"{unit}: {why}"
            if unit.pods[0].released_at + self.queues[unit.app.queue].min_runtime > self.now:
                yield Property.OWED, f"{unit} is younger than minRuntime"
        if lacks := self.lacks(request, victims):
            yield Property.LEAST, f"the request still lacks {lacks}"
            return
        if not self.lacks(request, patient=True):
            yield Property.LEAST, "quota that is on its way would do"
        placed = self.placed(request, victims)
        for unit in victims:
            others = [other for other in victims if other is not unit]
            extras = unit.pods[unit.app.minimum :] if unit.app.minimum and not unit.app.loss_counts else []
            for fewer in (others, [*others, *map(self.alone, extras)]):
                if not self.lacks(request, fewer) and self.placed(request, fewer) >= placed:
                    yield Property.LEAST, f"{fewer} would do"
        if request.count == 1 and not placed and (better := self.search(request, self.units(), on_a_node=True)):
            yield Property.NODE, f"no node has room, and {better} would leave some"

    def owed_flavors(self, app, pods):
        """The flavors in which an application's request is owed against each of these victims of other queues."""
        victims, queues = self.as_units(pods), {pod.app.queue for pod in pods} - {app.queue}
        return {
            request.flavor
            for request in self.requests(app)
            if all(self.would_be_owed(request, apart(app.queue, queue), victims) for queue in queues)
        }

    def judge_waiting(self, app):
        """Judge that an application still waits, in a cluster at rest."""
        for request in self.requests(app):
            if not self.queues[app.queue].observes and self.would_be_owed(request, path(app.queue)[1:]):
                borrowed = [
                    unit
                    for unit in self.units()
                    if self.would_be_owed(request, apart(app.queue, unit.app.queue))  # Never so in the same queue.
                ]
                if (victims := self.search(request, borrowed)) is not None:
                    return [(Property.GETS_IN, f"{app.name} waits, but evicting {victims} would let it in")]
        return []


def judge_release(queues, running, released):
    """Judge a release. `running` has every other pod that holds quota, terminating or not."""
    added = total(pod.amounts for pod in released)
    for level in path(released[0].app.queue):
        held = total(pod.amounts for pod in running if level in path(pod.app.queue))
        for key, most in queues[level].max.items():
            if added[key] and held[key] + added[key] > most and not queues[level].observes:
                yield Property.MAX, f"{released} take {level} past its max of {key}"
