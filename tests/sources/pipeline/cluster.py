"""A source whose further feeds are answered as a mirror would answer them."""

from gatekeeper.core.model.resources import render
from tests.sources.objects import decode
from tests.sources.pipeline.gangs import Gangs

_CLUSTER_WIDE = ("PersistentVolume", "StorageClass", "DeviceClass")


class Cluster(Gangs):
    """It lists each kind once that is asked for. `problems` says why a kind cannot be read, or `None` for no answer."""

    def __init__(self, cpu=100, problems=None, **spec):
        self.problems, self._asked, self._objects = problems or {}, [], []
        super().__init__(cpu, **spec)

    def flavors(self, key, *names, most=None, **spec):
        """Give the queue a flavor for each value of a node label."""
        for name in names:
            self.put("QuotaFlavor", name, {"nodes": {"matchLabels": {key: name}}})
        self.queue("q", flavors=[{"name": name, "max": (most or {}).get(name, {})} for name in names], **spec)

    def apply(self, kind, name, spec=None, group=None, owner=None, **fields):
        """`group` tells the kinds of one name apart. `owner` is a kind and a name."""
        owners = [{"kind": owner[0], "name": owner[1], "uid": f"uid-{owner[1]}", "controller": True}] if owner else []
        metadata = {"name": name, "uid": f"uid-{name}", "namespace": "" if kind in _CLUSTER_WIDE else "ns"}
        body = {"metadata": metadata | {"ownerReferences": owners}, "spec": spec or {}, **fields}
        self._objects.append((kind, group, body))
        for feed in self.feeds() + self._asked:
            self._give(feed, kind, group, body)

    def flush(self):
        super().flush()
        while len(self._asked) < len(self.wanted.feeds):
            self._asked.append(feed := self.wanted.feeds[len(self._asked)])
            for each in self._objects:
                self._give(feed, *each)
            if self.problems.get(feed.kind, "") is not None:
                feed.report(self.problems.get(feed.kind))
            super().flush()

    def _give(self, feed, kind, group, body):
        if feed.kind == kind and group in (None, feed.where[0]) and kind not in self.problems:
            feed.consumer.changed(decode(body, feed.shape))

    def given(self):
        """The flavor of each pod that is released now."""
        return {name: ",".join(self.engine.view.flavors(name)) for name in self.released()}

    def why(self, uid):
        assert uid not in self.released()
        return self.engine.view.explain(uid)

    def charged(self, resource="cpu"):
        self.flush()
        account = self.engine.ledger.accounts.get(self.engine.tree.queues["root.q"])
        return render(account.charged).get(resource, "0") if account else "0"
