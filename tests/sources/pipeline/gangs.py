"""A source that is given the objects which run gangs, as a mirror would give them."""

from gatekeeper import names
from gatekeeper.core.model.records import Reason
from gatekeeper.kube import wire
from gatekeeper.sources.gangs.identity import application_name
from tests.sources.objects import Fed, container, decode, pod

AUTO = {"gang": "auto"}
RELEASED = {"admitted-at": "2027-01-15T08:00:00Z"}
SUCCEEDED = "succeeded pod"


def template(annotations=None, labels=None, cpu="1"):
    notes = {f"{names.GROUP}/{key}": text for key, text in (annotations or {}).items()}
    return {
        "metadata": {"annotations": notes, "labels": labels or {}},
        "spec": {"containers": [container(requests={"cpu": cpu})]},
    }


class Gangs(Fed):
    """It has the queue `q`. An object's UID is `uid-NAME` unless it is given."""

    def __init__(self, cpu=100, **spec):
        super().__init__()
        self.queue("q", max={"cpu": cpu}, **spec)

    @property
    def asked_for(self):
        return [feed.kind for feed in self.wanted.feeds]

    def feed(self, kind):
        return next(feed for feed in self.feeds() + self.wanted.feeds if feed.kind == kind)

    def store(self, kind, name, spec, status=None, uid=None, namespace="ns"):
        metadata = {"name": name, "namespace": namespace, "uid": uid or f"uid-{name}"}
        feed = self.feed(kind)
        feed.consumer.changed(decode({"metadata": metadata, "spec": spec, "status": status or {}}, feed.shape))
        feed.report(None)

    def add(self, name, annotations=None, *, gated=True, **keywords):
        notes = {"queue": "q"} | (annotations or {}) | ({} if gated else RELEASED)
        self.changed(stored := pod(name, annotations=notes, gated=gated, **keywords))
        return stored

    def succeed(self, stored):
        """As the two watches report it."""
        self.deleted(stored.metadata.uid, stored)
        self.feed(SUCCEEDED).consumer.changed(as_succeeded(stored))

    def released(self):
        self.flush()
        return sorted(super().released())

    def application(self, uid):
        self.flush()
        return application_name(self.engine.view.pod(uid))

    def why_incomplete(self, uid):
        assert uid not in self.released()
        verdict = self.engine.view.explain(uid)
        assert verdict.reason == Reason.GANG_INCOMPLETE
        return verdict.message


def as_succeeded(stored):
    return wire.Pod(metadata=stored.metadata, spec=stored.spec, status=wire.PodStatus(phase="Succeeded"))
