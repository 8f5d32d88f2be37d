"""The workloads that can be suspended, with a controller that counts failures and time as Kubernetes 1.34's does.

- A pod that fails, or that anyone but the controller deletes, counts against `backoffLimit`. An `Ignore` rule spares
  an evicted pod, which is then replaced only once it has gone.
- The deadline runs from `status.startTime`, whether or not pods are gated. A batch Job keeps that time while it is
  suspended, and at a resumption the deadline is checked before the time is renewed.
"""

from tests.fuzz.pods import PREFIX
from tests.fuzz.workloads import Role, Workload

MARKER = PREFIX + "suspended"
_IGNORE = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]}


class Suspendable(Workload):
    can_be_suspended = True
    #: The keys from the spec down to the flag and the deadline, and whether a suspension leaves the start time.
    policy, keeps_its_start = (), False

    def __init__(self, *arguments):
        super().__init__(*arguments)
        has_deadline = "deadlines" in self._tenants.features and self._random.random() < 0.5
        self.deadline = self._random.choice((12, 30, 600)) if has_deadline else None
        self._backoff_limit, self._failures = self._random.choice((0, 2, 6, 6)), 0
        self.ignores_eviction = self.has_failed = self._was_suspended = False
        #: Whether its user has ever suspended it, and how often its user has resumed it while we held it.
        self.was_paused, self.resumed_by_hand = False, 0
        #: `status.startTime`, and when the flag was last cleared.
        self.start, self.resumed = None, self.created

    def _submit(self, plural, api_version, kind, spec):
        """As the webhook would, which may not have heard of the latest edit."""
        rules = self._tenants.rules()
        is_held = rules.nearest(self.queue, "waitingJobs") == "Suspend" and not rules.observes(self.queue)
        is_held = is_held and self._random.random() < 0.9
        settings = {"suspend": is_held, "backoffLimit": self._backoff_limit}
        settings |= {"activeDeadlineSeconds": self.deadline} if self.deadline else {}
        spec |= {self.policy[0]: settings} if self.policy else settings
        metadata = {"generation": 1, "annotations": {MARKER: "true"} if is_held else {}}
        self._own(plural, api_version, kind, spec, metadata, apiVersion=api_version, status={})
        self._tenants.jobs[self.uid] = self

    @property
    def body(self):
        return self._object[1]

    @property
    def uid(self):
        return self.body["metadata"]["uid"]

    @property
    def _settings(self):
        return self.body["spec"][self.policy[0]] if self.policy else self.body["spec"]

    @property
    def is_suspended(self):
        return self._settings["suspend"]

    @property
    def marker(self):
        return self.body["metadata"]["annotations"].get(MARKER)

    @property
    def is_held(self):
        return self.is_suspended and self.marker in ("true", "again") and not self.has_failed

    def store(self, was_suspended):
        """Its body has been edited."""
        if was_suspended != self.is_suspended:
            self.body["metadata"]["generation"] += 1
            self.resumed = self.resumed if self.is_suspended else self._clock.now
            self._tenants.on_job(self)
        if "startTime" not in self.body["status"]:
            self.start = None
        self._store.put(*self._object)
        self.changed()

    # Its user.

    def toggle(self):
        """Suspend it for a while, or resume it."""
        if self.withdrawn or self.has_failed:
            return
        was_suspended, self.resumed_by_hand = self.is_suspended, self.resumed_by_hand + self.is_held
        self._settings["suspend"] = not was_suspended
        self.was_paused |= not was_suspended
        self.store(was_suspended)
        if not was_suspended:
            self._tenants.in_working_time(self._random.uniform(1, 8), lambda: self.is_suspended and self.toggle())

    # Its controller.

    def _reconcile(self):
        self._is_due = False
        if self.withdrawn or self.has_failed:
            return
        if self._failures > self._backoff_limit:
            self._fail("BackoffLimitExceeded")
        elif self._is_past_its_deadline():
            self._tenants.on_deadline(self)
            self._fail("DeadlineExceeded")
        elif self.is_suspended:
            self._stop()
        else:
            if self.start is None or self._was_suspended:
                self._set_start(self._clock.now)
                if self.deadline:
                    self._clock.after(self.deadline, self.changed)
            self._was_suspended = False
            super()._reconcile()

    def _is_past_its_deadline(self):
        runs = self.deadline and self.start is not None and not self.is_suspended and self._tenants.replacing
        return runs and self._clock.now >= self.start + self.deadline

    def _stop(self):
        self._was_suspended = True
        for pod in list(self.pods):
            pod.is_counted = True
            self._pods.delete(pod)
        if self.start is not None and not self.keeps_its_start:
            self._set_start(None)
        if not self._tenants.replacing:
            self.withdraw()

    def _set_start(self, when):
        self.start = when
        self.body["status"].pop("startTime", None)
        self.body["status"] |= {} if when is None else {"startTime": self._store.timestamp()}
        self._store.put(*self._object)

    def _fail(self, reason):
        self.has_failed = True
        self.body["status"]["conditions"] = [{"type": "Failed", "status": "True", "reason": reason}]
        self._store.put(*self._object)
        self._stop()
        self._clock.after(1, self.withdraw)

    def would_count(self, pod):
        """Whether a pod's eviction would count as a failure."""
        return not (pod.is_counted or self.ignores_eviction or self.has_failed or self.withdrawn)

    def lost(self, pod):
        if not (pod.is_counted or (pod.is_evicted and self.ignores_eviction)):
            self._failures += self._tenants.replacing
        pod.is_counted = True
        self.changed()

    def _lacks(self, role):
        if self.ignores_eviction:
            return sum(pod.role is role for pod in self.pods) < self.wanted(role)
        return super()._lacks(role)

    def withdraw(self):
        self._tenants.jobs.pop(self.uid, None)
        super().withdraw()


class Job(Suspendable):
    """A plain one, or a gang in one or two waves."""

    keeps_its_start = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        gang = self._random.choice((None,) * (2 if "small" in self._tenants.features else 4) + ("gang-size", "gang"))
        self.at_once = count = self._random.randint(2, 5 if gang or "small" in self._tenants.features else 24)
        self.roles = [role := Role(self._size(), count + self._random.choice((0, 0, 2, count)), count if gang else 0)]
        self._annotations = {gang: "auto" if gang == "gang" else str(count)} if gang else {}
        self.needs_members, self.ignores_eviction = gang == "gang-size", self._random.random() < 0.3
        spec = {"parallelism": count, "completions": role.count, "template": self._template(role)}
        self._submit("jobs", "batch/v1", "Job", spec | ({"podFailurePolicy": _IGNORE} if self.ignores_eviction else {}))

    def wanted(self, role):
        return min(self.at_once, role.count - role.succeeded)

    def needed(self, role):
        return min(role.minimum, self.wanted(role))

    def ended(self, pod, succeeded):
        super().ended(pod, succeeded)
        if succeeded and self.is_gang:
            self.body["status"]["succeeded"] = pod.role.succeeded
            self._store.put(*self._object)


class PyTorchJob(Suspendable):
    policy = ("runPolicy",)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        key, counts = "training.kubeflow.org/", {"Master": 1, "Worker": self._random.randint(1, 4)}
        self.roles = [Role(self._size(), n, n, {f"{key}replica-type": name.lower()}) for name, n in counts.items()]
        self._labels |= {f"{key}operator-name": "pytorchjob-controller", f"{key}job-name": self.name}
        self._annotations = {"gang": "auto"}
        specs = [{"replicas": role.count, "template": self._template(role)} for role in self.roles]
        spec = {"pytorchReplicaSpecs": dict(zip(counts, specs, strict=True))}
        self._submit("pytorchjobs", "kubeflow.org/v1", "PyTorchJob", spec)

    def _stop(self):
        """The operator deletes the pods that have finished too, and so runs them again."""
        while self._finished:
            self._pods.delete(self._finished.pop())
        for role in self.roles:
            role.succeeded = 0
        super()._stop()
