"""A leader's source with Jobs. Its writes are applied at once, and pods come and go only when a test says so."""

from itertools import count

from gatekeeper import names
from gatekeeper.core.model.records import Workload
from gatekeeper.kube import wire
from gatekeeper.sources.jobs.suspending import Action
from gatekeeper.sources.pods.pods import timestamp
from tests.core.world import account
from tests.sources.objects import decode, manifest
from tests.sources.pipeline.gangs import Gangs, template

VERSIONS = {"Job": "batch/v1", "JobSet": "jobset.x-k8s.io/v1alpha2", "RayJob": "ray.io/v1", "RayCluster": "ray.io/v1"}


class Cluster(Gangs):
    """It has the queue `q`. Every object's UID is its name."""

    def __init__(self, cpu=1, **spec):
        super().__init__(cpu, **spec)
        self.follow_jobs()
        self.objects, self.pods, self._versions = {}, {}, count(1)
        #: Each write to a Job, as the Job's name and the marker. A resumption leaves no marker.
        self.written = []
        for feed in self.wanted.feeds:
            feed.report(None)

    def job(self, name="job", *, held=False, notes=None, cpu="1", **spec):
        """A batch Job. `held` is as the webhook leaves it, and `notes` go on its template."""
        spec = {"template": template({"queue": "q", **(notes or {})}, cpu=cpu), "suspend": held, **spec}
        return self.create("Job", name, spec, "true" if held else "")

    def create(self, kind, name, spec, marker="", owner=None):
        metadata = self._metadata(name, owner) | {"annotations": {}}
        self.objects[name] = {"apiVersion": VERSIONS[kind], "kind": kind, "metadata": metadata, "spec": spec}
        return self.edit(name, marker)

    def _metadata(self, name, owner):
        of = {"name": owner, "uid": owner, "controller": True}
        owners = [of | {key: self.objects[owner][key] for key in ("apiVersion", "kind")}] if owner else []
        created = timestamp(self.now)
        return {"name": name, "namespace": "ns", "uid": name, "creationTimestamp": created, "ownerReferences": owners}

    def edit(self, name, marker=None, status=None, **spec):
        self._store(name, marker, status, **spec)
        return self.settle()

    def _store(self, name, marker=None, status=None, **spec):
        obj, version = self.objects[name], next(self._versions)
        obj["metadata"] |= {"generation": version, "resourceVersion": str(version)}
        if marker is not None:
            obj["metadata"]["annotations"] = {names.SUSPENDED: marker} if marker else {}
        obj |= {"spec": obj["spec"] | spec, "status": status or obj.get("status", {})}
        self.feed(obj["kind"]).consumer.changed(decode(obj, wire.Unparsed))

    def priority_class(self, name, value):
        obj = decode({"metadata": {"name": name, "uid": name}, "value": value}, wire.PriorityClass)
        self.feed("PriorityClass").consumer.changed(obj)

    def make(self, pods, owner=None, notes=None, **fields):
        for name in pods.split():
            self.pods[name] = body = manifest(name, annotations={"queue": "q", **(notes or {})}, **fields)
            body["metadata"] |= self._metadata(name, owner)
            self.changed(decode(body, wire.Pod))
        return self.settle()

    def end(self, objects):
        for name in objects.split():
            if self.pods.pop(name, None):
                self.deleted(name, None)
            else:
                self.feed(self.objects.pop(name)["kind"]).consumer.deleted(name, None)
        return self.settle()

    def wait(self, seconds):
        done = []
        for _ in range(seconds):
            self.now += 1
            done += self.settle().split()
        return " ".join(done)

    def settle(self):
        """The leader's loop. Returns the pods that were released and the Jobs that were resumed."""
        done, unsent = [], []
        while True:
            self.flush()
            unsent += filter(self.jobs.workloads.decided, self.engine.decide(self.now, 100))
            if self.engine.busy:
                continue
            writes = list(self.jobs.writes())
            if not (unsent or writes or self.has_work):
                return " ".join(done)
            for write in writes:
                flag = {} if write.action is Action.MARK else {"suspend": write.action is Action.SUSPEND}
                is_cleared = write.action is Action.LET_GO and write.marker.holds
                self._write(write.job.address.uid, "" if is_cleared else write.marker, **flag)
            done += (self._release(pod) for it in unsent if self.engine.confirm(it, self.now) for pod in it.pods)
            unsent = []

    def _write(self, name, marker, **flag):
        self.written.append((name, marker))
        self._store(name, marker, **flag)

    def _release(self, record):
        if isinstance(record, Workload):
            self._write(record.uid, "", suspend=False)
        else:
            body = self.pods[record.uid]
            body["metadata"]["annotations"] |= {names.ADMITTED_AT: timestamp(self.now)}
            body["spec"]["schedulingGates"] = []
            self.changed(decode(body, wire.Pod))
        return record.name

    def reason(self, name):
        return (verdict := self.engine.view.explain(name)) and verdict.reason

    @property
    def reserved(self):
        return account(self.engine, "q").reserved.get("cpu", 0) / 1000
