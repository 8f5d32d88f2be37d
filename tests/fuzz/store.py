"""Objects with versions, and each collection's changes in order. It is no API server, and checks nothing."""

import itertools
from collections import defaultdict
from functools import lru_cache
from time import gmtime, strftime
from typing import NamedTuple

from msgspec.json import encode

from tests.fuzz.clock import EPOCH


class State(NamedTuple):
    namespace: str
    succeeded: bool
    json: bytes

    def is_in(self, selector):
        return not selector or self.succeeded == (selector == "status.phase=Succeeded")


class Change(NamedTuple):
    version: int
    before: State | None
    after: State
    deleted: bool

    def line(self, selector):
        """Its event, if it has one. An object that leaves a selection is reported as deleted, in its state before."""
        was_in = self.before and self.before.is_in(selector)
        if self.after.is_in(selector):
            kind = b"DELETED" if self.deleted else b"MODIFIED" if was_in else b"ADDED"
            return b'{"type":"%b","object":%b}\n' % (kind, self.after.json)
        if was_in:
            rest = self.before.json.split(b",", 1)[1]
            return b'{"type":"DELETED","object":{"metadata":{"resourceVersion":"%d",%b}\n' % (self.version, rest)
        return b""


class Collection:
    def __init__(self):
        #: By namespace and name.
        self.bodies, self.states = {}, {}
        self.changes = []
        self.watches = {}


class Store:
    def __init__(self, clock):
        self._clock = clock
        #: By their plural.
        self.collections = defaultdict(Collection)
        self.version = 1
        #: No watch can begin before this version.
        self.compacted = 0
        self._uids = itertools.count()

    def get(self, plural, name, namespace=""):
        return self.collections[plural].bodies.get((namespace, name))

    def create(self, plural, name, namespace="", metadata=(), **fields):
        # The version comes first, where `Change.line` looks for it.
        own = {"resourceVersion": "", "name": name, "namespace": namespace, "uid": f"uid-{next(self._uids)}"}
        body = {"metadata": {**own, "creationTimestamp": self.timestamp(), **dict(metadata)}, **fields}
        self.put(plural, body)
        return body

    def put(self, plural, body, deleted=False):
        collection, metadata = self.collections[plural], body["metadata"]
        self.version += 1
        metadata["resourceVersion"] = str(self.version)
        key = metadata["namespace"], metadata["name"]
        state = State(key[0], plural == "pods" and body["status"]["phase"] == "Succeeded", encode(body))
        collection.changes.append(Change(self.version, collection.states.get(key), state, deleted))
        if deleted:
            del collection.bodies[key], collection.states[key]
        else:
            collection.bodies[key], collection.states[key] = body, state
        for watch in collection.watches:
            watch.wake()

    def delete(self, plural, body):
        self.put(plural, body, deleted=True)

    def timestamp(self, later=0):
        return _timestamp(int(EPOCH + self._clock.now + later))


@lru_cache(64)
def _timestamp(seconds):
    return strftime("%Y-%m-%dT%H:%M:%SZ", gmtime(seconds))
