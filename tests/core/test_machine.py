"""Random histories, checked after every step against a recount that shares no code with the ledger.

`HISTORIES=5000 pytest tests/core/test_machine.py` runs many more, from a fresh seed.
"""

import itertools
import math
import os
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import GangSpec, Mode, Pod, Progress, QueueSpec, Role, Workload
from gatekeeper.core.model.resources import Size
from tests.core.world import account, next_deadline

LEAVES = ("root.a.x", "root.a.y", "root.b", "root.c.z")
LEVELS = ("root", "root.a", "root.c", *LEAVES)
TIMEOUT, SETTLES, RETRY = 600, 10, 30
#: A new leader keeps quota this long for the waiting members of a gang that is half released.
TIME_TO_FINISH = 10
#: A resumed Job's quota is kept this long for its first pod.
PODS_COME_WITHIN = 60
RESOURCES = ("cpu", "gpu")
NAMES = itertools.count()

leaves = st.sampled_from(LEAVES)
sizes = st.fixed_dictionaries({"cpu": st.integers(0, 5), "gpu": st.sampled_from([0, 0, 1, 2])})
rules = st.fixed_dictionaries(
    {
        "max": st.fixed_dictionaries({}, optional={"cpu": st.integers(4, 12), "gpu": st.integers(0, 4)}),
        "guaranteed": st.fixed_dictionaries({}, optional={"cpu": st.integers(1, 6), "gpu": st.integers(1, 2)}),
        "max_applications": st.sampled_from([None, None, None, 2, 4]),
        "backfill_for": st.sampled_from([None, None, 0, 60]),
        "mode": st.sampled_from([None] * 9 + list(Mode)),
    }
)
picks = st.integers(0, 1000)
#: Whether the step's events reach the engine now, or are coalesced with the next step's.
now_or_later = st.sampled_from([True, True, False])


@dataclass
class Reservation:
    """The most that the manual lets one role of a gang hold for members that are not released."""

    minimum: Counter = field(default_factory=Counter)
    kept: Counter = field(default_factory=Counter)
    lapses: float = 0

    def at(self, now):
        return self.kept if now < self.lapses else Counter()

    def keep(self, amounts, now, lapses):
        if amounts:
            self.kept, self.lapses = self.at(now) + amounts, max(self.lapses, lapses)


@dataclass
class App:
    queue: str
    name: str = field(default_factory=lambda: f"app{next(NAMES)}")
    size: int = 0
    reserve: dict | None = None
    #: For a minimum by role: each role's count, and the size of its members.
    roles: dict | None = None
    #: Its pods that have succeeded and still exist.
    finished: list = field(default_factory=list)
    #: For a driver: the worker that it creates once it runs, and cannot finish without.
    worker: dict | None = None
    needs_worker: bool = False
    ran: bool = False
    last_loss: float = -1e9
    last_arrival: float = 0
    #: By role. A gang that is declared by a size or a reserve has one, with no name.
    reservations: dict = field(default_factory=lambda: defaultdict(Reservation))
    #: By role, a size that none of its pods has passed.
    largest: dict = field(default_factory=lambda: defaultdict(Counter))
    #: For a Job that began suspended: its template's size, and how many pods it has yet to make.
    template: dict | None = None
    to_make: int = 0
    has_made_a_pod: bool = False
    #: What its resumption left for its pods unless it was admitted as a gang, and the deadline for its first pod.
    place: Reservation = field(default_factory=Reservation)
    pods_due: float | None = None

    @property
    def is_gang(self):
        return bool(self.size or self.reserve or self.roles)

    @property
    def counts(self):
        """How many members of each role its minimum has."""
        if self.roles:
            return {role: count for role, (count, _) in self.roles.items()}
        return {"": self.size} if self.is_gang else {}


@dataclass
class Fake:
    uid: str
    app: App
    size: dict
    priority: int
    created: float
    driver: bool = False
    role: str = ""
    #: Whether it is a suspended Job, which its release resumes.
    is_job: bool = False
    #: Whether its last release admitted its gang.
    admits: bool = False
    #: From the decision on, unless it is taken back.
    charged: bool = False
    admitted_at: float | None = None
    refused_until: float = 0
    #: The resources in which its gang's reservation paid for all of its last release.
    prepaid: frozenset = frozenset()


def milli(amounts):
    return Size({name: 1000 * n for name, n in amounts.items()})


def total(pods):
    return sum((Counter(pod.size) for pod in pods), Counter())


def within(queue, level):
    return f"{queue}.".startswith(f"{level}.")


class Cluster(RuleBasedStateMachine):
    @initialize(queues=st.fixed_dictionaries(dict.fromkeys(LEVELS, rules)))
    def start(self, queues):
        self.now, self.queues, self.pods, self.serial = 1000.0, queues, {}, itertools.count()
        self.untold, self.apps = {}, []
        #: Releases whose turn has not come, and pods whose write has an unknown outcome.
        self.unsent, self.unknown, self.slow = [], [], False
        self.restart(False)

    # What can happen.

    @rule(queue=leaves, size=sizes, count=st.integers(1, 3), priority=st.sampled_from([0, 0, 0, 1]), now=now_or_later)
    def create(self, queue, size, count, priority, now):
        for _ in range(count):
            self.add(App(queue), size, priority)
        self.tell(now)

    @rule(queue=leaves, members=st.lists(sizes, min_size=1, max_size=4), size=st.integers(2, 3), now=now_or_later)
    def create_gang(self, queue, members, size, now):
        app = App(queue, size=size)
        for member in members:
            self.add(app, member)
        self.tell(now)

    @rule(queue=leaves, worker=sizes, reserves=st.booleans())
    def create_driver(self, queue, worker, reserves):
        reserve = {"cpu": worker["cpu"] + 1, "gpu": worker["gpu"]} if reserves else None
        self.add(App(queue, reserve=reserve, worker=worker, needs_worker=True), {"cpu": 1, "gpu": 0}).driver = True
        self.tell()

    @rule(queue=leaves, head=sizes, worker=sizes, workers=st.integers(1, 2), exist=st.integers(1, 3))
    def create_gang_by_role(self, queue, head, worker, workers, exist):
        app = App(queue, roles={"head": (1, head), "worker": (workers, worker)})
        for _ in range(exist):
            self.add(app, worker, role="worker")
        self.tell()

    @rule(queue=leaves, size=sizes, pods=st.integers(1, 3), is_gang=st.booleans(), now=now_or_later)
    def create_suspended_job(self, queue, size, pods, is_gang, now):
        app = App(queue, roles={"worker": (pods, size)} if is_gang else None, template=size, to_make=pods)
        self.add(app, size, role="worker" * is_gang).is_job = True
        self.tell(now)

    @precondition(lambda self: self.resumed())
    @rule(pick=picks, count=st.integers(1, 3), more=st.sampled_from([0, 0, 0, 1, 3]), now=now_or_later)
    def make_a_resumed_jobs_pods(self, pick, count, more, now):
        """They come in time, late or never, and may be larger than the template."""
        app = self.pick(pick, self.resumed())
        for _ in range(min(count, app.to_make)):
            app.to_make, app.has_made_a_pod = app.to_make - 1, True
            self.add(app, app.template | {"cpu": app.template["cpu"] + more}, role="worker" * app.is_gang)
        self.tell(now)

    @precondition(lambda self: self.others())
    @rule(pick=picks, size=sizes, role=st.sampled_from(["head", "worker"]), now=now_or_later)
    def add_or_retry_a_member(self, pick, size, role, now):
        app = self.pick(pick, self.others())
        self.add(app, app.roles[role][1], role=role) if app.roles else self.add(app, size)
        self.tell(now)

    @precondition(lambda self: self.others())
    @rule(pick=picks)
    def change_owner(self, pick):
        self.send_all()
        app = self.pick(pick, self.others())
        app.name = f"app{next(NAMES)}"
        self.adopt(app)
        for pod in self.pods.values():
            if pod.app is app:
                self.untold[pod.uid], pod.refused_until = None, 0
        self.tell_finished(app)
        self.tell()

    @rule(slow=st.booleans())
    def slow_down_writes(self, slow):
        self.slow = slow
        self.tell()

    @precondition(lambda self: self.unsent)
    @rule(outcome=st.sampled_from(["applied", "refused", "unknown"]))
    def send_a_release(self, outcome):
        self.tell()
        if self.unsent:
            self.send(outcome)
        self.tell()

    @precondition(lambda self: any(pod.admitted_at for pod in self.pods.values()))
    @rule(pick=picks, succeeded=st.booleans(), now=now_or_later)
    def finish_or_fail(self, pick, succeeded, now):
        self.end(self.pick(pick, [pod for pod in self.running() if pod.admitted_at]), succeeded)
        self.tell(now)

    @precondition(lambda self: self.pods)
    @rule(pick=picks, now=now_or_later)
    def delete(self, pick, now):
        pod = self.pick(pick, self.pods.values())
        self.delete_job(pod) if pod.is_job else self.end(pod, False)
        self.tell(now)

    @precondition(lambda self: self.pods)
    @rule(pick=picks, cpu=st.integers(0, 6))
    def resize(self, pick, cpu):
        self.send_all()
        if not self.pods:
            return
        pod = self.pick(pick, self.pods.values())
        if cpu != pod.size["cpu"]:
            pod.size, pod.refused_until = pod.size | {"cpu": cpu}, 0
        if pod.is_job:
            pod.app.template = pod.size
            pod.app.roles = pod.app.roles and {"worker": (pod.app.to_make, pod.size)}
        self.untold[pod.uid] = None
        pod.app.largest[pod.role] |= Counter(pod.size)
        self.tell()

    @rule(level=st.sampled_from(LEVELS), new=rules)
    def change_quota(self, level, new):
        observed = [app for app in self.apps if self.observes(app.queue)]
        self.queues[level] = new
        for app in observed:
            if not self.observes(app.queue):
                self.adopt(app, afresh=False)
        self.engine.configure({level: self.spec(level)})
        self.tell()

    @rule(seconds=st.sampled_from([1, 11, 61, 301, 901]))
    def advance(self, seconds):
        self.tell()
        until = self.now + seconds
        while (deadline := next_deadline(self.engine)) is not None and deadline <= until:
            self.now = max(self.now, deadline)
            self.tell()
        self.now = until
        assert self.engine.decide(self.now) == [], "a release was due, but no deadline was set for it"

    @precondition(lambda self: self.pods)
    @rule(pick=picks, stale=st.booleans())
    def repeat_an_event(self, pick, stale):
        self.tell()
        if not self.pods:
            return
        pod = self.pick(pick, self.pods.values())
        self.engine.observe(self.record(pod, gated=stale or None), self.now)
        self.tell()

    @rule(applied=st.booleans())
    def restart(self, applied):
        for pod in self.unknown if applied else []:
            self.apply(pod)
        self.unsent, self.unknown = [], []
        for pod in self.pods.values():
            pod.charged, pod.refused_until = pod.admitted_at is not None, 0
        # A new leader cannot tell a member that finished from one that was lost, and may reserve for either.
        for pod in self.running():
            pod.app.last_loss = self.now
        self.engine = Engine()
        self.engine.configure({level: self.spec(level) for level in LEVELS})
        self.untold = dict.fromkeys(sorted(self.pods))
        for app in self.apps:
            app.place, app.pods_due = Reservation(), None
            self.tell_finished(app)
            self.adopt(app)
        self.tell()

    # Playing the API server.

    def add(self, app, size, priority=0, role=""):
        pod = Fake(f"p{next(self.serial)}", app, size, priority, self.now, role=role)
        app.last_arrival = self.now
        app.largest[role] |= Counter(size)
        if not any(other is app for other in self.apps):
            self.apps.append(app)
        self.pods[pod.uid], self.untold[pod.uid] = pod, None
        return pod

    def end(self, pod, succeeded):
        del self.pods[pod.uid]
        self.untold[pod.uid] = succeeded
        if succeeded:
            pod.app.finished.append(pod)
            self.tell_finished(pod.app)
        elif pod.charged:
            self.lose(pod)
        if not pod.driver:
            pod.app.needs_worker = False

    def delete_job(self, job):
        """As in the source, nothing is kept for a Job that goes while its resumption is under way."""
        del self.pods[job.uid]
        self.untold[job.uid], job.app.to_make = True, 0
        job.app.reservations.clear()

    def resume(self, job):
        app = job.app
        self.end(job, False)
        app.pods_due = self.now + PODS_COME_WITHIN
        app.place.minimum = total([job] * (app.to_make if job.admits else 1))
        if not job.admits:
            app.place.keep(Counter(job.size) + Counter(applications=1), self.now, app.pods_due)

    def tell_finished(self, app):
        for pod in app.finished:
            self.engine.observe_progress(pod.uid, Progress(app.name, pod.role, 1, 0, app.size))

    def send(self, outcome):
        release = self.unsent.pop(0)
        pods = [self.pods[pod.uid] for pod in release.pods if pod.uid in self.pods]
        if not self.engine.confirm(release, self.now):
            for pod in self.running():
                if not pod.admitted_at and not self.engine.is_releasing(pod.uid):
                    self.lose(pod)
            return
        self.check_write(pods)
        if outcome == "refused":
            pod = pods.pop()
            pod.refused_until = self.now + RETRY
            self.lose(pod)
            self.engine.refused(pod.uid, "no", self.now, pod.refused_until)
        for pod in pods:
            self.unknown.append(pod) if outcome == "unknown" else self.apply(pod)

    def send_all(self):
        slow, self.slow = self.slow, False
        self.tell()
        self.slow = slow

    def apply(self, pod):
        if pod.uid in self.pods and pod.is_job:
            self.resume(pod)
        elif pod.uid in self.pods:
            pod.admitted_at, self.untold[pod.uid] = self.now, None
            if pod.driver:
                self.add(pod.app, pod.app.worker)

    def spec(self, level):
        own = self.queues[level]
        amounts = ({name: 1000 * n for name, n in own[part].items()} for part in ("max", "guaranteed"))
        extra = {key: own[key] for key in ("max_applications", "backfill_for", "mode")}
        return QueueSpec(level, *amounts, gang_timeout=TIMEOUT, **extra)

    def record(self, pod, gated=None):
        app, gated = pod.app, gated or pod.admitted_at is None
        reserve = app.reserve and pod.driver and milli(app.reserve)
        roles = tuple(Role(name, count, milli(size)) for name, (count, size) in (app.roles or {}).items())
        return (Workload if pod.is_job else Pod)(
            uid=pod.uid,
            namespace="ns",
            name=pod.uid,
            queue=app.queue,
            demand=milli(pod.size),
            created=pod.created,
            gated=gated,
            priority=pod.priority,
            application=app.name,
            named=bool(app.size or app.worker or roles),
            gang=GangSpec(app.size, reserve or None, roles=roles) if app.size or reserve or roles else None,
            role=pod.role,
            admitted_at=None if gated else pod.admitted_at,
        )

    def tell(self, now=True):
        while now:
            for uid, succeeded in self.untold.items():
                if uid in self.pods:
                    self.engine.observe(self.record(self.pods[uid]), self.now)
                else:
                    self.engine.forget(uid, self.now, bool(succeeded))
            self.untold = {}
            self.note_minimums()
            expected = self.engine.has_work or (next_deadline(self.engine) or math.inf) <= self.now
            for release in self.engine.decide(self.now):
                assert expected, "a release was due, but the engine had claimed to have no work"
                self.release([self.pods[pod.uid] for pod in release.pods], release.gang)
                self.unsent.append(release)
            if not self.slow and (self.unsent or self.unknown):
                while self.unknown:
                    self.apply(self.unknown.pop())
                while self.unsent:
                    self.send("applied")
            elif not self.untold:
                self.check_ledger()
                self.check_reasons()
                return

    # The recount.

    def pick(self, index, pods):
        return list(pods)[index % len(list(pods))]

    def others(self):
        return [app for app in self.apps if app.template is None]

    def resumed(self):
        return [
            app
            for app in self.apps
            if app.to_make and not any(it.app is app and it.is_job for it in self.pods.values())
        ]

    def expecting(self, level):
        """The resumed Jobs whose first pod is neither released nor overdue."""
        return [app for app in self.apps if within(app.queue, level) and self.now < (app.pods_due or 0)]

    def running(self, level="root", app=None):
        released = (pod for pod in self.pods.values() if pod.charged)
        return [pod for pod in released if within(pod.app.queue, level) and (app is None or pod.app is app)]

    def waiting(self, app=None):
        return [pod for pod in self.pods.values() if not pod.charged and (app is None or pod.app is app)]

    def use(self, level, resource):
        return sum(pod.size[resource] for pod in self.running(level))

    def applications(self, level):
        return len({id(pod.app) for pod in self.running(level)})

    def path(self, app):
        return [level for level in LEVELS if within(app.queue, level)]

    def observes(self, level):
        modes = [self.queues[each]["mode"] for each in LEVELS if within(level, each)]
        return next(filter(None, reversed(modes)), None) is Mode.OBSERVE

    def limit(self, level):
        return {} if self.observes(level) else self.queues[level]["max"]

    def is_held(self, app):
        return any(self.queues[level]["mode"] is Mode.HOLD for level in self.path(app))

    def fits(self, app, need):
        return not self.is_held(app) and self.has_room(app, need)

    def has_room(self, app, need):
        for level in (level for level in self.path(app) if not self.observes(level)):
            own = self.queues[level]
            if any(need[name] and self.use(level, name) + need[name] > most for name, most in own["max"].items()):
                return False
            if not self.running(app=app) and self.applications(level) >= (own["max_applications"] or 99):
                return False
        return True

    def members(self, app, role):
        return [pod for pod in self.running(app=app) if pod.role == role]

    def reserve(self, app, lapses):
        """Keep the part of a gang's minimum that no released member fills, as far as it is kept already or free."""
        for role, count in app.counts.items():
            own, members = app.reservations[role], self.members(app, role)
            if app.roles:
                sizes = [app.largest[role] | Counter(app.roles[role][1])] * count
            else:
                sizes = [pod.size for pod in self.waiting(app)]
            lacking = max(count - len(members), 0)
            unfilled = Counter({name: sum(sorted(it[name] for it in sizes)[::-1][:lacking]) for name in RESOURCES})
            unfilled |= Counter(app.reserve) - total(members)
            own.minimum = total(members) + (unfilled | own.at(self.now))
            free = Counter({name: self.free(app, name) for name in RESOURCES})
            own.keep((unfilled & free) - own.at(self.now), self.now, lapses)

    def free(self, app, name):
        return min(self.limit(level).get(name, math.inf) - self.use(level, name) for level in self.path(app))

    def adopt(self, app, afresh=True):
        """Rebuild the reservation of a gang that the engine did not see admitted."""
        if afresh:
            app.reservations.clear()
        if members := self.running(app=app):
            # The workers of a driver declare no gang.
            first = min((pod.admitted_at or self.now for pod in members if pod.driver or not app.reserve), default=0)
            self.reserve(app, max(first + TIMEOUT, self.now + TIME_TO_FINISH))

    def lose(self, pod):
        """A charged pod has failed or gone, or its release was taken back. Its part of the minimum is kept."""
        app = pod.app
        pod.charged, app.last_loss = False, self.now
        if pod.role in app.counts:
            own = app.reservations[pod.role]
            gap = own.minimum - total(self.members(app, pod.role)) - own.at(self.now)
            own.keep(Counter(pod.size) & gap, self.now, self.now + TIMEOUT)

    def note_minimums(self):
        """While a role has no more members than its count, all that they hold is part of its minimum."""
        for app in self.apps:
            for role, count in app.counts.items():
                if len(members := self.members(app, role)) <= count:
                    app.reservations[role].minimum |= total(members)

    def release(self, pods, admits):
        app, need = pods[0].app, total(pods)
        starts = not self.running(app=app) and self.now >= app.last_loss + TIMEOUT and not self.observes(app.queue)
        if starts:
            # Extras that outlive a gang, and are too few to form another, are ordinary requests.
            leftovers = app.ran and len(self.waiting(app)) < app.size
            app.ran = True
            assert len(pods) + len(app.finished) >= app.size or leftovers, "a gang was admitted in part"
            if pods[0].driver and app.reserve:
                need |= Counter(app.reserve)
        if not self.running(app=app) and admits:
            app.reservations.clear()
        unpaid, draws = Counter(), False
        for role in {pod.role for pod in pods}:
            own, size = app.reservations[role], total(pod for pod in pods if pod.role == role)
            unpaid += size - own.at(self.now)
            draws |= bool(size & own.at(self.now))
            own.kept -= size
        unpaid |= need - total(pods)
        assert self.has_room(app, Counter({name: need[name] for name in unpaid})), "a release passed a max"
        is_prepaid = draws and not admits and all(self.free(app, name) == math.inf for name in unpaid)
        assert is_prepaid or not self.is_held(app), "a release went through a hold"
        if not (app.is_gang or app.worker or app.place.at(self.now)):
            self.check_order(pods[0])
        app.place.kept -= total(pods) + Counter(applications=1)
        app.pods_due = None
        for pod in pods:
            pod.charged, pod.prepaid = True, frozenset(RESOURCES - unpaid.keys() if draws else ())
            pod.admits = admits
        if admits:
            self.reserve(app, self.now + TIMEOUT)

    def check_write(self, pods):
        """Only what a reservation has paid for may pass a max or a hold that was set after the decision."""
        app = pods[0].app
        unpaid = {name for pod in pods for name in total([pod]) if name not in pod.prepaid}
        assert all(self.free(app, name) >= 0 for name in unpaid), "a write passed a max"
        is_prepaid = all(pod.prepaid for pod in pods) and all(self.free(app, name) == math.inf for name in unpaid)
        assert is_prepaid or not self.is_held(app), "a write went through a hold"

    def check_order(self, pod):
        for other in self.waiting():
            plain = other.app.queue == pod.app.queue and not (
                other.app.is_gang or other.app.worker or other.refused_until
            )
            if plain and other.size == pod.size and self.fits(other.app, other.size) and other.uid not in self.untold:
                assert (-other.priority, other.created) >= (-pod.priority, pod.created), "a pod jumped the line"

    def check_ledger(self):
        for level in LEVELS:
            queue = account(self.engine, level)
            gangs = [pod for pod in self.pods.values() if within(pod.app.queue, level) and pod.app.is_gang]
            apps = [app for app in self.apps if within(app.queue, level)]
            in_time = [app for app in apps if app.has_made_a_pod or self.now < (app.pods_due or math.inf)]
            kept = sum((own.at(self.now) for app in in_time for own in app.reservations.values()), Counter())
            places = sum((app.place.at(self.now) for app in apps), Counter())
            due = sum((app.place.minimum for app in self.expecting(level)), Counter())
            for resource in RESOURCES:
                assert queue.used.get(resource, 0) == 1000 * self.use(level, resource)
                reserved = queue.reserved.get(resource, 0)
                assert reserved <= 1000 * (kept[resource] + places[resource]), "too much is reserved"
                assert reserved >= 1000 * due[resource], "too little is kept for a resumed Job"
                assert gangs or places or self.expecting(level) or not queue.reserved
            assert queue.used.get("applications", 0) == 1000 * self.applications(level)
            assert queue.admitted == len(self.running(level))
            demand = sum(pod.size["cpu"] for pod in self.waiting() if within(pod.app.queue, level))
            assert self.engine.ledger.demand(queue.queue).get("cpu", 0) == 1000 * demand
            assert queue.waiting == sum(within(pod.app.queue, level) for pod in self.waiting())

    def check_reasons(self):
        for pod in self.waiting():
            verdict, app = self.engine.view.explain(pod.uid), pod.app
            assert verdict, f"{pod} fits, but waits"
            if verdict.reason == "ReleaseRefused":
                assert self.now < pod.refused_until
                continue
            if verdict.reason == "QueueHeld":
                assert self.is_held(app)
                continue
            if verdict.reason == "GangIncomplete":
                self.check_incomplete(app)
                continue
            level, resource, own = verdict.queue, verdict.resource, self.queues[verdict.queue]
            assert within(app.queue, level)
            if verdict.reason == "MaxApplications":
                assert not self.running(app=app)
                assert self.applications(level) + len(self.expecting(level)) >= own["max_applications"]
                continue
            # What its own Job's resumption left counts as free for a pod.
            reserved = account(self.engine, level).reserved.get(resource, 0) - 1000 * app.place.at(self.now)[resource]
            assert verdict.free == max(1000 * (own["max"][resource] - self.use(level, resource)) - reserved, 0)
            assert app.is_gang or verdict.wanted == 1000 * pod.size[resource]
            if verdict.reason == "SavingUp":
                assert any(self.may_save(other, level) for other in self.waiting() if other is not pod)
            else:
                least = {"QuotaExceeded": verdict.free, "ExceedsMax": 1000 * own["max"][resource]}[verdict.reason]
                assert verdict.wanted > least

    def check_incomplete(self, app):
        """Liveness: a gang waits for members only while some have neither run nor exist, or may still be coming."""
        assert not self.running(app=app)
        assert not self.observes(app.queue)
        able = [pod for pod in self.waiting(app) if self.now >= pod.refused_until]
        assert len(able) < app.size
        assert len(able) + len(app.finished) < app.size or self.now < app.last_arrival + SETTLES, f"{app} is stuck"

    def may_save(self, pod, level):
        path = [self.queues[each] for each in LEVELS if within(pod.app.queue, each)]
        wait = next((own["backfill_for"] for own in reversed(path) if own["backfill_for"] is not None), 300)
        guaranteed = any(self.queues[each]["guaranteed"] for each in LEVELS if within(each, level))
        return within(pod.app.queue, level) and (self.now >= pod.created + wait or guaranteed)

    def teardown(self):
        """All work is finite. So everything that fits an empty queue runs in the end, and nothing is left."""
        if not hasattr(self, "engine") or sys.exception():
            return
        self.slow = False
        for level, own in self.queues.items():
            if own["mode"] is Mode.HOLD:
                self.change_quota(level, own | {"mode": None})
        self.advance(RETRY)
        idle = 0
        while idle < 2 or self.running():
            if done := [pod for pod in self.running() if not (pod.driver and pod.app.needs_worker)]:
                idle = 0
                self.end(done[0], True)
            elif (idle := idle + 1) <= 2:
                self.advance(2 * TIMEOUT)
            else:
                # Only drivers run. If a worker could run beside them, it is we who are in the way.
                lone = [pod for pod in self.running() if len(self.running(app=pod.app)) == 1]
                assert not any(self.fits(d.app, pod.size) for d in lone for pod in self.waiting(d.app)), "deadlock"
                idle = 0
                self.end(self.running()[0], False)
            self.tell()
        for pod in self.waiting():
            assert self.engine.view.explain(pod.uid).reason in ("ExceedsMax", "GangIncomplete"), f"{pod} starved"
        for pod in self.waiting():
            self.delete_job(pod) if pod.is_job else self.end(pod, False)
        self.tell()
        self.engine.configure(dict.fromkeys(LEVELS))
        self.engine.decide(self.now)
        assert (self.engine.ledger.accounts, self.engine.tree.root.children) == ({}, {})
        assert (list(self.engine.view.backlogged), self.engine._backlog.savings.levels) == ([], {})
        assert (list(self.engine.view.uids()), self.engine.view.unbound, next_deadline(self.engine)) == ([], {}, None)


TestHistories = Cluster.TestCase
TestHistories.settings = settings(
    max_examples=int(os.environ.get("HISTORIES", "150")),
    stateful_step_count=60,
    derandomize="HISTORIES" not in os.environ,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
