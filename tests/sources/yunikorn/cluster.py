"""A cluster in memory: objects go to the source as a watch would bring them, and releases are applied."""

import json
from datetime import UTC, datetime

import msgspec
import yaml

from gatekeeper import names
from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import short_name
from gatekeeper.kube import wire
from gatekeeper.sources.pods.pods import is_gated, timestamp
from gatekeeper.sources.yunikorn.source import YuniKorn
from tests.core.world import account

YK = "yunikorn.apache.org/"


def partition(queues="[]", root="submitacl: '*'", **fields):
    """A queues.yaml, from pieces in YAML's flow style."""
    rest = "".join(f", {key}: {value}" for key, value in fields.items())
    return f"partitions: [{{name: default, queues: [{{name: root, queues: {queues}, {root}}}]{rest}}}]"


def task_groups(members, cpu, member=True):
    groups = [{"name": "g", "minMember": members, "minResource": {"cpu": str(cpu)}}]
    return {f"{YK}task-groups": json.dumps(groups), **({f"{YK}task-group-name": "g"} if member else {})}


class Cluster:
    def __init__(self, text=None, **settings):
        self.now = 1000.0
        self.pods = {}
        self._config_map, self._namespaces = None, {}
        self.restart()
        self.namespace("team")
        if text is not None:
            self.configure(text, **settings)

    def restart(self):
        self.source = YuniKorn(lambda: self.now, "yunikorn")
        self.engine = self.source.engine
        if self._config_map:
            self.source.queues.config_maps["yunikorn-configs"].changed(self._config_map)
        for namespace in self._namespaces.values():
            self.source.namespaces.changed(namespace)
        self.source.flush()
        for name in sorted(self.pods):
            self.source.changed(self.pods[name])
        self.settle()

    def configure(self, text, **settings):
        data = {"queues.yaml": text, **settings}
        self._config_map = wire.ConfigMap(metadata=wire.Metadata(name="yunikorn-configs", uid="c"), data=data)
        self.source.queues.config_maps["yunikorn-configs"].changed(self._config_map)
        self.settle()

    def namespace(self, name, annotations=None):
        annotations = {YK + key: value for key, value in (annotations or {}).items()}
        self._namespaces[name] = wire.Namespace(metadata=wire.Metadata(name=name, uid=name, annotations=annotations))
        self.source.namespaces.changed(self._namespaces[name])
        self.settle()

    def pod(self, name, queue="", cpu=1, *, app=None, user=None, groups=(), namespace="team", gated=True, **more):
        """`more` has `labels`, `annotations` and fields of the spec. Returns the queue that it is charged to."""
        self.now += 1
        labels = {f"{YK}app-id": name if app is None else app, f"{YK}queue": queue, **more.pop("labels", {})}
        info = {f"{YK}user.info": json.dumps({"user": user, "groups": list(groups)})} if user else {}
        metadata = {"name": name, "uid": name, "namespace": namespace, "labels": labels}
        metadata |= {"annotations": info | more.pop("annotations", {})}
        metadata |= {"creationTimestamp": datetime.fromtimestamp(self.now, UTC)}
        spec = {"schedulerName": "yunikorn", "containers": [{"resources": {"requests": {"cpu": str(cpu)}}}], **more}
        spec |= {"schedulingGates": [{"name": names.GATE}] * gated}
        self.pods[name] = msgspec.convert({"metadata": metadata, "spec": spec}, wire.Pod)
        self.source.changed(self.pods[name])
        self.settle()
        return self.queue_of(name)

    def finish(self, *pods):
        for name in pods:
            self.source.deleted(name, self.pods.pop(name))
        self.settle()

    def settle(self):
        self.source.flush()
        while releases := self.engine.decide(self.now):
            for release in releases:
                for record in release.pods:
                    self.release(record.name, release.queue)
            self.source.flush()

    def release(self, name, queue):
        pod = self.pods[name]
        pod.metadata.annotations |= {names.QUEUE: short_name(queue), names.ADMITTED_AT: timestamp(self.now)}
        pod.metadata.annotations |= self.source.release_annotations(self.engine.view.pod(name))
        pod.spec.scheduling_gates = []
        self.source.changed(pod)

    def queue_of(self, name):
        return (record := self.engine.view.pod(name)) and short_name(record.queue)

    @property
    def waiting(self):
        return {name: self.engine.view.explain(name).reason for name, pod in self.pods.items() if is_gated(pod)}

    def charged(self, queue):
        return account(self.engine, queue).charged.get("cpu", 0) / ONE

    def spec(self, queue):
        return self.engine.tree.queues[f"root.{queue}"].spec


def manifest(name, cpu, queue, **annotations):
    metadata = {"name": name, "labels": {f"{YK}queue": queue, "applicationId": name}, "annotations": annotations}
    spec = {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}
    return yaml.safe_dump({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
