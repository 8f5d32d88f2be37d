"""The members of gangs that have already run, as Jobs and succeeded pods record them.

Whether a gang is automatic can depend on its queue. So a record that could count toward either of two
applications is reported for both, and one of them has no pods.
"""

from collections.abc import Collection
from typing import NamedTuple

from gatekeeper import names
from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import EVERY_MEMBER, ROOT, Progress
from gatekeeper.kube import wire
from gatekeeper.kube.listing import decode_or_skip
from gatekeeper.sources.feeds import Feed, Wanted
from gatekeeper.sources.gangs import Kinds, Membership, Minimum, identity, jobs
from gatekeeper.sources.gangs.objects import Objects
from gatekeeper.sources.pods import pods
from gatekeeper.sources.pods.annotations import Malformed

#: Appended to a Job's or pod's UID to key its progress toward an automatic gang.
_AUTOMATIC = "/automatic"
#: Controllers whose succeeded pods need no watch: a Job counts them, and the others' pods never succeed.
_NEED_NO_WATCH = frozenset(("Job", "StatefulSet", "ReplicaSet", "ReplicationController", "DaemonSet"))


class _Automatic(NamedTuple):
    namespace: str
    membership: Membership
    members: int
    left: int


class Progresses:
    """Tells the engine how many members of each gang have already run."""

    def __init__(self, engine: Engine, wanted: Wanted, kinds: Kinds, objects: Objects) -> None:
        self._engine, self._wanted, self._kinds, self._objects = engine, wanted, kinds, objects
        self._automatic: dict[str, _Automatic] = {}
        self.jobs, self.succeeded = _Jobs(self, objects), _SucceededPods(self, engine)
        self._watches_pods = False

    def need(self, member: wire.Metadata) -> None:
        """Start to watch succeeded pods, if nothing else may record the success of this gang member's peers."""
        if not self._watches_pods and not ((owner := member.controller) and owner.kind in _NEED_NO_WATCH):
            self._watches_pods = True
            selector = {"fieldSelector": "status.phase=Succeeded"}
            self._wanted.feed(
                Feed("succeeded pod", pods.PODS, wire.Pod, self.succeeded, selector, bears_on_quota=False)
            )

    def of_job(self, job: wire.Job) -> bool:
        """Record a Job's progress. Returns whether anything is kept of the Job."""
        uid, left = job.metadata.uid, jobs.completions_left(job)
        # A Job that is being deleted may be made again, and its members with it.
        if left is None or job.metadata.deletion_timestamp:
            self.forget(uid)
            return False
        return self.observe(uid, jobs.pod_of(job), jobs.pods_at_once(job), left)

    def observe(self, uid: str, pod: wire.Pod, members: int, left: int) -> bool:
        """Record the progress that the Job or succeeded pod `uid` shows for `pod`'s gang.

        Returns whether anything is kept.
        """
        metadata, declared, automatic = pod.metadata, None, None
        if identity.describes_application(metadata):
            record = pods.describe(pod, ROOT, ())
            try:
                automatic = identity.join(record, metadata, self._kinds)
            except Malformed:
                automatic = False
            if not automatic and record.application and (record.gang or record.named):
                is_the_job = not record.named and (owner := metadata.controller) and owner.uid == uid
                own = EVERY_MEMBER if is_the_job else members
                declared = Progress(record.application, "", own, left, record.gang.size if record.gang else 0)
        self._engine.observe_progress(uid, declared)
        found = None if automatic is False else self._kinds.locate(pod)
        objects = self._objects
        if isinstance(found, Membership) and (found := objects.as_gang(found, pod, bool(automatic), objects.every_job)):
            self._automatic[uid + _AUTOMATIC] = _Automatic(metadata.namespace, found, members, left)
            self.show(uid + _AUTOMATIC)
            return True
        self._forget_automatic(uid + _AUTOMATIC)
        return declared is not None

    def show(self, key: str) -> None:
        """Give the engine the progress of an automatic gang that is stored under `key`.

        The application and role depend on the gang's object, which is not asked for until a live pod needs it.
        """
        if automatic := self._automatic.get(key):
            (namespace, first, members, left), progress = automatic, None
            for membership, minimum in self._objects.minimums(key, namespace, first):
                if isinstance(minimum, Minimum):
                    application, _ = identity.of_object(namespace, membership, minimum)
                    # A PodGroup that is named for a Job has only that Job's pods.
                    uid = key.removesuffix(_AUTOMATIC)
                    own = EVERY_MEMBER if membership.uid == uid or membership.name.endswith(uid) else members
                    progress = Progress(application, minimum.role, own, left)
            self._engine.observe_progress(key, progress)

    def forget(self, uid: str) -> None:
        self._engine.observe_progress(uid, None)
        self._forget_automatic(uid + _AUTOMATIC)

    def _forget_automatic(self, key: str) -> None:
        if self._automatic.pop(key, None):
            self._objects.dependents.note(key)
            self._engine.observe_progress(key, None)


class _Jobs:
    """The consumer of the watch on Jobs. It keeps nothing of a Job that has no part in a gang."""

    def __init__(self, progresses: Progresses, objects: Objects) -> None:
        self._progresses, self._objects, self._outlines = progresses, objects, objects.stores[objects.job]
        self._uids: set[str] = set()

    def changed(self, unparsed: wire.Unparsed) -> None:
        spec = decode_or_skip(unparsed.spec, wire.JobSpec, jobs.PATH) or wire.JobSpec()
        status = decode_or_skip(unparsed.status, wire.JobStatus, jobs.PATH) or wire.JobStatus()
        job, objects = wire.Job(metadata=unparsed.metadata, spec=spec, status=status), self._objects
        is_outlined = objects.every_job or objects.job.is_gang or names.GANG in spec.template.metadata.annotations
        if is_outlined := is_outlined or bool(spec.template.spec.subdomain):
            self._outlines.changed(unparsed)
        if self._progresses.of_job(job) or is_outlined:
            self._uids.add(unparsed.metadata.uid)

    def deleted(self, uid: str, last: wire.Unparsed | None) -> None:
        self._uids.discard(uid)
        self._outlines.deleted(uid, None)
        self._progresses.forget(uid)

    def uids(self) -> Collection[str]:
        return self._uids


class _SucceededPods:
    """The consumer of succeeded pods."""

    def __init__(self, progresses: Progresses, engine: Engine) -> None:
        self._progresses, self._engine = progresses, engine
        self._uids: set[str] = set()
        #: Succeeded pods that the engine still holds as live. They are counted only later, or they would count twice.
        self._early: dict[str, wire.Pod] = {}

    def changed(self, pod: wire.Pod) -> None:
        uid, owner = pod.metadata.uid, pod.metadata.controller
        if not pods.has_succeeded(pod) or (owner and owner.kind == "Job"):
            self.deleted(uid, None)
        elif self._engine.view.pod(uid):
            self._early[uid] = pod
            self._uids.add(uid)
        elif self._progresses.observe(uid, pod, 1, 0):
            self._uids.add(uid)

    def no_longer_live(self, uid: str) -> None:
        if pod := self._early.pop(uid, None):
            self.changed(pod)

    def deleted(self, uid: str, last: wire.Pod | None) -> None:
        if uid in self._uids:
            self._uids.remove(uid)
            self._early.pop(uid, None)
            self._progresses.forget(uid)

    def uids(self) -> Collection[str]:
        return self._uids
