"""Kubernetes objects for the fast tests, decoded as a watch would decode them."""

import json

import msgspec

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues

NOW = 1_800_000_000.0


def container(name="main", requests=None, limits=None, **fields):
    return {"name": name, "resources": {"requests": requests or {}, "limits": limits or {}}, **fields}


def manifest(name="p", *, gated=True, annotations=None, labels=None, owner=None, spec=None, status=None, cpu="1"):
    """Short annotation keys get our prefix. `owner` is a kind and a name."""
    annotations = {key if "/" in key else f"{names.GROUP}/{key}": text for key, text in (annotations or {}).items()}
    owners = [{"kind": owner[0], "name": owner[1], "uid": f"uid-{owner[1]}", "controller": True}] if owner else []
    metadata = {"name": name, "namespace": "ns", "uid": name, "creationTimestamp": "2027-01-15T08:00:00Z"}
    base = {"containers": [container(requests={"cpu": cpu})]}
    return {
        "metadata": metadata | {"annotations": annotations, "labels": labels or {}, "ownerReferences": owners},
        "spec": base | ({"schedulingGates": [{"name": names.GATE}]} if gated else {}) | (spec or {}),
        "status": status or {},
    }


def pod(*arguments, **keywords):
    return decode(manifest(*arguments, **keywords), wire.Pod)


def decode(body, shape):
    return msgspec.json.decode(json.dumps(body), type=shape)


class Fed(QuotaQueues):
    """A source with the namespace `ns`, fed by hand."""

    def __init__(self):
        self.now = NOW
        super().__init__(lambda: self.now)
        self.put("Namespace", "ns")

    def put(self, kind, name, spec=None, *, labels=None, status=None, uid=None):
        feed = next(feed for feed in self.feeds() if feed.kind == kind)
        metadata = {"name": name, "uid": uid or name, "labels": labels or {}}
        feed.consumer.changed(decode({"metadata": metadata, "spec": spec or {}, "status": status or {}}, feed.shape))
        self.flush()

    def remove(self, kind, uid):
        next(feed for feed in self.feeds() if feed.kind == kind).consumer.deleted(uid, None)
        self.flush()

    def queue(self, name, **spec):
        """Apply it, and return its node in the tree."""
        self.put("QuotaQueue", name, spec)
        return self.engine.tree.queues[name if name == "root" else f"root.{name}"]

    def released(self):
        return [pod.name for release in self.engine.decide(NOW) for pod in release.pods]
