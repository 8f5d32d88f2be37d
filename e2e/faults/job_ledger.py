"""The judge of Jobs: it replays the changes to Jobs and their pods in the API server's own order.

Like the observer, it imports nothing from the product. It knows only one parent with leaves below it, two resources,
and Jobs of like pods. The queues leave room for all guarantees together, so a request that is owed must get in.

The tenants act in waves. Each starts when the controller has nothing left to do, so it is certain which settings a
decision was made under. The end of a Job reaches the controller at some time during its wave.
"""

from collections import Counter

from e2e.faults.observer import PREFIX

CHIPS, LINKS = "example.com/chips", "example.com/links"
PARENT = "soak-jobs"
#: The label of a Job that its user has suspended.
PARKED = "parked"
_MARKER = PREFIX + "suspended"


def _amounts(written):
    return Counter({resource: int(amount) for resource, amount in written.items()})


def _requests(pod, count=1):
    each = _amounts(pod["spec"]["containers"][0]["resources"]["requests"])
    return Counter({resource: amount * count for resource, amount in each.items()})


def _name(obj):
    return obj["metadata"]["name"]


def _notes(obj):
    return obj["metadata"].get("annotations", {})


def _queue(obj):
    return _notes(obj["spec"].get("template", obj))[PREFIX + "queue"]


def _is_gang(job):
    return PREFIX + "gang" in _notes(job["spec"]["template"])


def _is_parked(job):
    return PARKED in job["metadata"].get("labels", {})


def _whole(job):
    return _requests(job["spec"]["template"], job["spec"]["parallelism"])


def _is_released(pod):
    return not pod["spec"].get("schedulingGates")


def _stays(pod):
    return "deletionTimestamp" not in pod["metadata"]


def _has_condition(obj, *kinds):
    return any(it["type"] in kinds and it["status"] == "True" for it in obj["status"].get("conditions", ()))


class JobLedger:
    def __init__(self, specs):
        #: Each queue's `spec` that is in force, by the queue's name.
        self.specs = dict(specs)
        #: The changes that have yet to be replayed. Jobs and pods come on two watches, in no common order.
        self.unread = []
        #: By name: the Jobs, and the pods that have not ended.
        self.jobs, self.pods = {}, {}
        self.violations, self.counts = [], Counter()
        self._is_fixed = False
        #: In this wave: the Jobs that their tenants end, and those that were resumed. Each counts whole.
        self._ending, self._resumed = {}, set()

    def see(self, obj, deleted=False):
        self.unread.append((obj, deleted))

    def begin_wave(self, ending=()):
        self._is_fixed, self._ending = False, {name: self.jobs[name] for name in ending}

    def end_wave(self):
        """Call when nothing is `owed`. Until the next wave, nobody may be evicted."""
        self._is_fixed, self._ending, self._resumed = True, {}, set()

    def replay(self):
        """Call only when both watches have caught up."""
        changes, self.unread = self.unread, []
        for obj, deleted in sorted(changes, key=lambda change: int(change[0]["metadata"]["resourceVersion"])):
            (self._job_changed if "template" in obj["spec"] else self._pod_changed)(obj, deleted)

    def _blame(self, obj, words):
        self.violations.append(f"{_name(obj)} at version {obj['metadata']['resourceVersion']} {words}")

    def _pod_changed(self, pod, deleted):
        before = self.pods.pop(_name(pod), None)
        if deleted or pod["status"]["phase"] in ("Succeeded", "Failed"):
            return
        self.pods[_name(pod)] = pod
        if not _is_released(pod) or (before and _is_released(before)):
            return
        self.counts["pods released"] += 1
        if not before:
            self._blame(pod, "was never gated")
        if self._is_on_hold(_queue(pod)):
            self._blame(pod, "was released from a queue on hold")
        for level in (PARENT, _queue(pod)):
            for resource, limit in _amounts(self.specs[level]["max"]).items():
                if _requests(pod)[resource] and (used := self._used(level)[resource]) > limit:
                    self._blame(pod, f"took {level} to {used} {resource}, past its max of {limit}")

    def _job_changed(self, job, deleted):
        before, status = self.jobs.get(_name(job)), job["status"]
        uncounted = status.get("uncountedTerminatedPods", {}).get("failed")
        if status.get("failed") or uncounted or _has_condition(job, "Failed", "FailureTarget"):
            self._blame(job, "has counted a failure")
        if _is_parked(job) and not job["spec"]["suspend"]:
            self._blame(job, "was resumed, although its user had suspended it")
        if before and before["spec"]["suspend"] and not job["spec"]["suspend"]:
            self.counts["resumed"] += 1
            self._resumed.add(_name(job))
        elif job["spec"]["suspend"] and not (_is_parked(job) or (before and before["spec"]["suspend"])):
            if any(map(_is_released, filter(_stays, self._pods_of(job)))):
                self._judge_eviction(job)
            else:
                self.counts["suspended to wait" if before else "suspended at creation"] += 1
        self.jobs[_name(job)] = job
        if deleted:
            del self.jobs[_name(job)]

    def _judge_eviction(self, job):
        self.counts["reclaimed"] += 1
        if self._is_fixed:
            self._blame(job, "was evicted, although the workloads were fixed and every guarantee was met")
        if self._is_owed(_queue(job), _whole(job), held := self._held(_queue(job))):
            self._blame(job, f"was evicted, although it was owed: {_queue(job)} held {dict(held)}")

    def _pods_of(self, job):
        return [pod for pod in self.pods.values() if pod["metadata"]["ownerReferences"][0]["name"] == _name(job)]

    def _used(self, level):
        pods = (pod for pod in self.pods.values() if _is_released(pod) and level in (PARENT, _queue(pod)))
        return sum(map(_requests, pods), Counter())

    def _held(self, leaf):
        """What a leaf holds, without the Jobs that have been evicted."""
        held = Counter()
        for name, job in (self._ending | self.jobs).items():
            if _queue(job) == leaf and not job["spec"]["suspend"]:
                released = list(filter(_is_released, filter(_stays, self._pods_of(job))))
                is_whole = name in self._ending or name in self._resumed or (released and _is_gang(job))
                held += _whole(job) if is_whole else sum(map(_requests, released), Counter())
        return held

    def _is_owed(self, leaf, unit, held_with_it):
        guarantees = _amounts(self.specs[leaf].get("guaranteed", {}))
        used = [resource for resource, amount in guarantees.items() if amount and unit[resource]]
        return bool(used) and all(held_with_it[resource] <= guarantees[resource] for resource in used)

    def _is_on_hold(self, leaf):
        return self.specs[leaf].get("mode") == "Hold"

    def running(self, job):
        """The names of a Job's pods that run."""
        return [_name(pod) for pod in self._pods_of(job) if pod["status"]["phase"] == "Running"]

    def describe(self, name):
        job = self.jobs[name]
        pods, state = (
            job["spec"]["parallelism"],
            "suspended" if job["spec"]["suspend"] else f"{len(self.running(job))} run",
        )
        return (
            f"{name} in {_queue(job)}: {'a gang of ' * _is_gang(job)}{pods} pods, {dict(_whole(job))} in all, {state}"
        )

    def owed(self):
        """What the controller, or Kubernetes, has yet to do. After each wave, this must come to be empty."""
        staying = {_name(pod) for job in self.jobs.values() for pod in self._pods_of(job) if _stays(pod)}
        found = [f"{name} has yet to go" for name in self.pods.keys() - staying]
        return found + [f"{name} {words}" for name, job in self.jobs.items() if (words := self._owed_to(job))]

    def _owed_to(self, job):
        spec, pods, marker = job["spec"], self._pods_of(job), _notes(job).get(_MARKER)
        released = list(filter(_is_released, pods))
        if bool(marker) != (spec["suspend"] and not _is_parked(job)):
            return f"has the marker {marker}, and suspend is {spec['suspend']}"
        if len(pods) != spec["parallelism"] * (not spec["suspend"]) or len(self.running(job)) < len(released):
            return "has pods that have yet to come, to start or to go"
        if _is_parked(job) or len(released) == spec["parallelism"]:
            return None
        if released and _is_gang(job):
            return "is released in part"
        if "activeDeadlineSeconds" in spec and not (released or spec["suspend"]):
            return "waits while its deadline runs"
        return self._owed_to_request(_queue(job), _whole(job) if _is_gang(job) else _requests(spec["template"]))

    def _owed_to_request(self, leaf, need):
        if self._is_on_hold(leaf):
            return None
        if self._is_owed(leaf, need, self._used(leaf) + need):
            return "is within its guarantee, yet waits"
        fits = all(
            self._used(level)[resource] + need[resource] <= limit
            for level in (PARENT, leaf)
            for resource, limit in _amounts(self.specs[level]["max"]).items()
            if need[resource]
        )
        return "fits, yet waits" if fits else None


def left_behind(objects, queues):
    """What is wrong once every workload has been deleted. `objects` are all that the namespaces still have."""
    found = [f"{_name(obj)} is still there" for obj in objects]
    for queue in queues:
        status = queue["status"]
        shown = {field: status.get(field) for field in ("admittedPods", "waitingPods", "waitingJobs")}
        shown |= {f"{field} {name}": n for field in ("used", "reserved") for name, n in status.get(field, {}).items()}
        shown["finalizers"] = queue["metadata"].get("finalizers")
        found += (f"{_name(queue)} still has {what}: {n}" for what, n in shown.items() if n and n != "0")
    return found
