"""The faults. One counts only if it strikes: a mishap that meets no request is none."""

from collections import Counter
from functools import partial

from tests.fuzz.network import Fate, Mishap
from tests.fuzz.workloads import StatefulSet

#: Time for the next leader to begin, once it may.
_TAKEOVER = 20.0
_TARGETS = {
    "a workload's write": lambda request: (
        request.method != "GET" and any(it in request.path for it in ("/pods/", "jobs/"))
    ),
    "the lease": lambda request: "/leases" in request.path,
    "a read": lambda request: request.method == "GET" and "/leases" not in request.path,
    "any request": lambda request: True,
}


class Faults:
    def __init__(self, clock, random, store, pods, server, network, replicas, log):
        self._clock, self._random, self._store, self._pods, self._server = clock, random, store, pods, server
        self._network, self._replicas, self._log = network, replicas, log
        self.struck = Counter()

    def inject(self):
        faults = {
            self._in_mid_write: 4,
            self.change_leader: 2,
            self._crash_any: 1,
            self._lose_lease: 1,
            self._befall_writes: 5,
            self._befall_requests: 3,
            self._stall_watch: 4,
            self._break_watch: 4,
            self._take_over_behind: 2,
            self._hide_outcomes: 2,
            self._recreate_in_mid_write: 2,
            self._withdraw_in_mid_eviction: 1,
        }
        self._random.choices(list(faults), list(faults.values()))[0]()

    def _strike(self, name, troubles_for, detail=""):
        self.struck[name] += 1
        self._log(f"FAULT {name} {detail}")
        self._network.troubles.last_until(self._clock.now + troubles_for)

    # Processes.

    def change_leader(self):
        self._random.choice((self._crash, self._terminate, self._pause))(self._server.leader)

    def after_next(self, kind, action, concerns=lambda pod: True):
        """Once such a write has been applied, and before it is answered or very soon after."""

        def on_write(written, pod):
            if written == kind and concerns(pod):
                self._server.on_write = lambda written, pod: None
                self._clock.after(self._random.choice((0, 0, 0.02, 1)), action)

        self._server.on_write = on_write

    def _in_mid_write(self):
        if (
            kind := self._random.choice(("release", "release", "eviction", "intent", "suspension", "resumption"))
        ) != "release":
            self.after_next(kind, self.change_leader)
        else:
            self.after_next("release", self.change_leader, lambda pod: pod.workload.is_gang)

    def disarm(self):
        self._server.on_write = lambda written, pod: None

    def _crash_any(self):
        for replica in list(self._replicas):
            if self._random.random() < 0.7:
                self._crash(replica)

    def _lease_lasts(self):
        lease = next(iter(self._store.collections["leases"].bodies.values()), None)
        return lease["spec"]["leaseDurationSeconds"] if lease else 0

    def _crash(self, replica):
        if replica and replica.alive:
            down = self._random.choice((0.1, 2, 12))
            self._strike("crash", down + self._lease_lasts() + _TAKEOVER, replica.name)
            self._replicas.kill(replica)
            self._clock.after(down, self._replicas.start)

    def _terminate(self, replica):
        if replica and replica.alive:
            self._strike("SIGTERM", _TAKEOVER, replica.name)
            self._replicas.terminate(replica)

    def _pause(self, replica):
        if replica and replica.alive and not replica.loop.frozen:
            seconds = self._random.uniform(0.3, 1.6) * self._lease_lasts()
            self._strike("pause", seconds + _TAKEOVER, f"{replica.name} for {seconds:.1f} s")
            replica.loop.frozen = True
            self._clock.after(seconds, replica.loop.thaw)

    # Requests.

    def _befall_writes(self):
        self._befall(self._random.choice(list(Fate)), "a workload's write", None, self._random.uniform(1, 10))

    def _befall_requests(self):
        fate = self._random.choice((Fate.DELAYED, Fate.LOST, Fate.UNKNOWN, Fate.FAILED))
        sender = self._random.choice((None, *self._replicas))
        self._befall(fate, self._random.choice(list(_TARGETS)), sender, self._random.uniform(1, 20))

    def _lose_lease(self):
        """The leader cannot renew, while its writes are slow."""
        leader, seconds = self._server.leader, 1.5 * self._lease_lasts()
        self._befall(self._random.choice((Fate.LOST, Fate.FAILED)), "the lease", leader, seconds, chance=1)
        self._befall(Fate.DELAYED, "a workload's write", leader, seconds, chance=1)

    def _befall(self, fate, target, sender, seconds, chance=None, then=lambda: None):
        chance, struck = chance or self._random.choice((0.3, 1)), []

        def befalls(request):
            return sender in (None, request.sender) and _TARGETS[target](request) and self._random.random() < chance

        def strike():
            if not struck:
                struck.append(True)
                whose = sender.name if sender else "anyone"
                self._strike(f"requests {fate.name.lower()}", 0, f"{target} of {whose}, for {seconds:.1f} s")
                then()

        self._network.mishaps.append(Mishap(fate, self._clock.now + seconds, befalls, strike))

    # Watches.

    def _some_watch(self):
        collections = self._store.collections
        watched = [plural for plural, collection in collections.items() if collection.watches]
        plural = self._random.choice(watched + ["pods"] * len(watched) + ["quotaqueues"] * 3)
        return plural, list(collections[plural].watches)

    def _stall_watch(self):
        plural, watches = self._some_watch()
        if watches:
            self._stall(plural, self._random.choice(watches).sender, self._random.uniform(0.5, 20))

    def _stall(self, plural, sender, seconds):
        self._strike("events delayed", seconds + 2, f"{plural} of {sender.name}, for {seconds:.1f} s")
        self._network.stalled[plural, sender] = self._clock.now + seconds

    def _break_watch(self):
        plural, watches = self._some_watch()
        if not watches:
            return
        watch, how = self._random.choice(watches), self._random.choice(("repeat", "cut", "silence", "relist", "relist"))
        detail = f"{plural} of {watch.sender.name}"
        if how == "repeat":
            self._strike("event repeated", 0, detail)
            watch.repeat()
        elif how == "cut":
            self._strike("watch cut", 6, detail)
            watch.cut()
        elif how == "silence":
            self._strike("watch silent", 45, detail)
            watch.silence()
        else:
            self._strike("events lost, and a relist", 20, detail)
            watch.silence()
            self._clock.after(self._random.uniform(0, 8), self._compact, watch)

    def _compact(self, watch):
        self._store.compacted = self._store.version
        watch.expire()

    # Coincidences that a safety rule is there for, and that chance would seldom bring about.

    def _hold_back_leader(self, seconds):
        """Quota comes free unseen, so that it then releases many pods at once."""
        leader = self._server.leader
        if leader and leader.alive:
            self._stall("pods", leader, seconds)
            return leader
        return None

    def _take_over_behind(self):
        """The standby has seen quota come free, but not the leader's last releases."""
        if leader := self._hold_back_leader(4):
            for standby in (replica for replica in self._replicas if replica is not leader):
                self._clock.after(2, self._stall, "pods", standby, self._random.uniform(4, 15))
            self._clock.after(self._random.uniform(4.1, 5), self._terminate, leader)

    def _hide_outcomes(self):
        """Neither the answers nor the watch say that writes were applied."""
        if leader := self._hold_back_leader(2):
            blind = partial(self._stall, "pods", leader, 4)
            self._clock.after(2, self._befall, Fate.UNKNOWN, "a workload's write", leader, 3, 1, blind)

    def _withdraw_in_mid_eviction(self):
        """The requests go while an intent is being written for one of them."""

        def withdraw():
            self._strike("requests withdrawn in mid eviction", 0)
            for workload in {pod.workload: None for pod in self._pods.by_uid.values() if pod.waits}:
                if not workload.running():
                    workload.withdraw()

        self.after_next("intent", withdraw)

    def _recreate_in_mid_write(self):
        """A StatefulSet's pod is replaced, and again while its replacement's release is on the way."""
        pods = [pod for pod in self._pods.by_uid.values() if isinstance(pod.workload, StatefulSet) and pod.is_running]
        if not pods:
            return
        first = self._random.choice(pods)

        def befalls(request):
            return request.method == "PATCH" and request.path.endswith(f"/pods/{first.name}")

        def strike():
            mishap.until = 0
            for pod in (pod for pod in first.workload.pods if pod.name == first.name):
                self._strike("pod recreated in mid write", 0, pod.name)
                self._clock.after(0, self._pods.delete, pod)

        self._network.mishaps.append(mishap := Mishap(Fate.DELAYED, self._clock.now + 10, befalls, strike))
        self._pods.delete(first)
