"""People: they keep the queues full, disturb their pods, and now and then rest."""

from tests.fuzz.jobs import Job, PyTorchJob
from tests.fuzz.pods import PREFIX
from tests.fuzz.workloads import Bare, Bypassing, Deployment, Driven, PodGroup, RayCluster, Sized, StatefulSet

#: How often each is submitted.
KINDS = {
    Bare: 8,
    Job: 12,
    Sized: 2,
    Driven: 2,
    RayCluster: 1,
    PyTorchJob: 1,
    PodGroup: 1,
    StatefulSet: 1,
    Deployment: 2,
}


class Tenants:
    NAMESPACES = ("north", "south")
    USERS = ("u1", "u2", "u3")

    def __init__(self, clock, random, store, pods, queues, recount):
        self.clock, self.random, self.store, self.pods, self._queues = clock, random, store, pods, queues
        self.features, self.flavors = queues.features, queues.flavors
        self.rules, self.on_job, self.on_deadline = lambda: recount.rules, recount.job_changed, recount.deadline_passed
        #: All that exist, and by UID those that can be suspended.
        self.workloads, self.jobs = {}, {}
        #: Whether controllers replace pods. They do so during a rest too.
        self.replacing = True
        self._kinds = {kind: weight for kind, weight in KINDS.items() if weight > 2 or random.random() < 0.6}
        if "small" in self.features:
            self._kinds |= {Bare: 3, Job: 8, PyTorchJob: 2}
        #: How many live pods they keep up.
        self._load = random.randint(20, 40) if "small" in self.features else random.randint(40, 110)
        self._submitted = 0
        #: During a rest, what has been put off.
        self._put_off = None
        for name in self.NAMESPACES:
            store.create("namespaces", name)
            pods.prepare(name)

    def start(self):
        self._every(0.25, self._fill)
        self._every(1, self._disturb)
        self._every(8, self._queues.edit)
        self._every(60, self._relabel)
        self._every(60, lambda: self.pods.nodes.sell_out(self.random.uniform(3, 12)))
        if "sold-out" in self.features:
            self.in_working_time(self.random.uniform(0, 20), self._sell_out)
        if "by-hand" in self.features:
            self._every(3, lambda: self.jobs and self.random.choice(list(self.jobs.values())).toggle())
        if "bypass" in self.features:
            self._every(20, lambda: self.submit(Bypassing, self._lasting_leaf()))

    def _every(self, seconds, action):
        def repeat():
            action()
            self._every(seconds, action)

        self.in_working_time(self.random.expovariate(1 / seconds), repeat)

    def in_working_time(self, seconds, action, *arguments):
        self.clock.after(seconds, self._unless_resting, action, arguments)

    def _unless_resting(self, action, arguments):
        if self._put_off is None:
            action(*arguments)
        else:
            self._put_off.append((action, arguments))

    def rest(self):
        """No pod ends by itself, and nothing is submitted or edited."""
        self._put_off = []

    def resume(self):
        put_off, self._put_off = self._put_off, None
        for action, arguments in put_off:
            self.in_working_time(self.random.uniform(0, 10), action, *arguments)

    def submit(self, kind, queue):
        self._submitted += 1
        workload = kind(self, f"{kind.__name__.lower()}{self._submitted}", queue)
        self.workloads[workload] = None
        self.in_working_time(self.random.uniform(5, 30) * (1 + workload.can_be_suspended), workload.withdraw)
        if workload.is_held:
            self.on_job(workload)
        workload.changed()
        return workload

    def _fill(self):
        load = self.pods.live + 2 * sum(job.is_suspended for job in self.jobs.values())
        for _ in range(min((self._load - load + 3) // 4, 8)):
            (kind,) = self.random.choices(list(self._kinds), list(self._kinds.values()))
            self.submit(kind, self.random.choice(self._queues.leaves))

    def _sell_out(self):
        self.pods.nodes.sell_out(self.random.uniform(20, 60))
        self.in_working_time(self.random.expovariate(1 / 60), self._sell_out)

    def _lasting_leaf(self):
        return self.random.choice([name for name in self._queues.leaves if name != self._queues.mortal])

    def _disturb(self):
        if self.workloads and (pods := self.random.choice(list(self.workloads)).pods):
            self.random.choice((self.pods.delete, self.pods.touch))(self.random.choice(pods))

    def _relabel(self):
        """Every pod names its queue, so this changes nothing. But the controller has to list the pods to know that."""
        namespace = self.store.get("namespaces", self.random.choice(self.NAMESPACES))
        namespace["metadata"]["labels"] = {PREFIX + "default-queue": self.random.choice(self._queues.leaves)}
        self.store.put("namespaces", namespace)
