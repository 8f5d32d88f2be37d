"""A large cluster as the bytes that a watch would bring, made up as they are read.

This stands in for the wire, to measure the decoder and the core at a size that no sandbox reaches.
It says nothing of how an API server behaves.
"""

import asyncio
import itertools
import json
import random
import time
from collections import Counter, defaultdict, deque

from gatekeeper import names
from gatekeeper.kube.decoding import decode
from gatekeeper.sources import nodes
from gatekeeper.sources.pods.pods import timestamp
from gatekeeper.sources.queues import quotaflavor
from gatekeeper.sources.queues.quotaqueue import API_VERSION, PATH

#: Children at each of five levels: 2,004 queues, and 210 for a tenth of the size.
FAN_OUT = {150_000: (4, 4, 4, 5, 5), 15_000: (2, 2, 3, 4, 3)}
NAMESPACES = 100
FLAVORS = [f"pool-{n}" for n in range(8)]
#: 5,000 nodes at the full size.
PODS_A_NODE = 30
_POOL = "example.com/pool"

# What a real pod carries besides the fields that we read. With it, a pod is about 5 KB.
_FIELDS = {f"f:field-{n}": {".": {}, "f:name": {}, "f:value": {}} for n in range(40)}
_POD = json.dumps(
    {
        "kind": "Pod",
        "metadata": {
            "name": "worker-%(id)d-x7k2p",
            "namespace": "team-%(namespace)d",
            "uid": "00000000-0000-4000-8000-%(id)012d",
            "resourceVersion": "1",
            "creationTimestamp": "%(created)s",
            "labels": {"app": "worker", "team": "platform", "version": "1.2.3"},
            "annotations": "ANNOTATIONS",
            "ownerReferences": [
                {"kind": "Job", "name": "job-%(job)d", "uid": "10000000-0000-4000-8000-%(job)012d", "controller": True}
            ],
            "managedFields": [{"manager": "kubectl", "operation": "Update", "fieldsV1": _FIELDS}],
        },
        "spec": {
            "schedulingGates": "GATES",
            "schedulerName": "%(scheduler)s",
            "nodeName": "%(node)s",
            "AFFINITY": "",
            "containers": [
                {
                    "name": "main",
                    "image": "worker:1.2.3",
                    "env": [{"name": f"SETTING_{n}", "value": "some value of a usual length"} for n in range(25)],
                    "resources": {"requests": {"cpu": "%(cpu)dm", "memory": "%(memory)dMi"}},
                }
            ],
        },
        "status": {"phase": "%(phase)s", "conditions": [{"type": "PodScheduled", "status": "False"}] * 4},
    }
)
_POD = _POD.replace('"ANNOTATIONS"', "%(annotations)s").replace('"GATES"', "%(gates)s")
_POD = _POD.replace('"AFFINITY": "", ', "%(affinity)s")
_TERM = {"matchExpressions": [{"key": _POOL, "operator": "In", "values": ["%s"]}]}
_REQUIRED = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [_TERM]}}
_AFFINITY = f'"affinity": {json.dumps({"nodeAffinity": _REQUIRED})}, '
_YUNIKORN = "yunikorn.apache.org"
_GATES = json.dumps([{"name": names.GATE}])


class Stream:
    """A third of the pods run and fill their quota, and the rest have waited for ten minutes.

    Each pod has a Job of its own, and so is an application and a request by itself, which is the dear case.
    `full` is the level whose max binds, "leaves" or "root". With `shapes`, waiting pods differ in
    both CPU and memory. With `crowded` they are all in one leaf, and with `one_job` in one Job too.
    With `yunikorn` the pods are that scheduler's, and the queues are in its ConfigMap.
    With `flavors`, every queue has a max in each of eight, and those are full in place of the queue. They limit
    "cpu", or "both" resources. With "all" the queue is full too.
    """

    def __init__(
        self, size, full="leaves", shapes=1, crowded=False, one_job=False, ours=True, yunikorn=False, flavors=None
    ):
        self.size, self.ours, self.yunikorn = size, ours, yunikorn
        self.flavors, self.nodes = (FLAVORS, size // PODS_A_NODE) if flavors else ([], 0)
        self.crowded, self.one_job = crowded or one_job, one_job
        self.errors = Counter()
        #: CPU spent on making up the bytes, which is not the controller's.
        self.own_cpu = 0.0
        self.random = random.Random(1)
        self.shapes = [(self.random.randint(200, 1800), self.random.randint(200, 1800)) for _ in range(shapes)]
        self.shapes = self.shapes if shapes > 1 else [(1000, 1000)]
        levels = [list(itertools.product(*map(range, FAN_OUT[size][:depth]))) for depth in range(1, 6)]
        self.leaves = [".".join(f"q{n}" for n in path) for path in levels[-1]]
        self.running = deque(range(size // 3))
        #: With the flavor of each, if there are any.
        self.released = {n: flavors and FLAVORS[n // len(self.leaves) % len(FLAVORS)] for n in self.running}
        self.gang = range(0)
        self.next_id = size
        self.created = timestamp(time.time() - 600)

        def most(pods, memory=True):
            return {"max": {"cpu": pods} | ({"memory": f"{pods * 1000}Mi"} if memory else {})}

        def spec(pods_by_flavor):
            overall = most(10 * size if flavors in ("cpu", "both") else pods_by_flavor.total())
            entries = [{"name": name, **most(pods_by_flavor[name], flavors != "cpu")} for name in self.flavors]
            return overall | ({"flavors": entries} if flavors else {})

        roomy, per_leaf = spec(Counter(dict.fromkeys(FLAVORS, 10 * size // len(FLAVORS)))), defaultdict(Counter)
        for number, flavor in self.released.items():
            per_leaf[self.leaf(number)][flavor] += 1
        self.queues = {".".join(f"q{n}" for n in path): roomy for level in levels for path in level}
        self.queues["root"] = spec(Counter(self.released.values())) if full == "root" else roomy
        self.queues |= {leaf: spec(per_leaf[leaf]) for leaf in self.leaves if full == "leaves"}
        self._watches = {"/api/v1/pods": asyncio.Queue(), PATH: asyncio.Queue()}

    def add_calendars(self, opens_at):
        """Give every queue a budget that lasts, and a daily window that raises its max from that time on."""
        for number, (name, spec) in enumerate(self.queues.items()):
            # Each window has its own end, so that no two queues share a timetable.
            opens, closes = (time.strftime("%H:%M", time.gmtime(opens_at + 60 * it)) for it in (0, 60 + number % 600))
            window = {"from": opens, "until": closes, "max": {"cpu": 2 * spec["max"]["cpu"]}}
            self.queues[name] = spec | {"budget": {"cpu": 1000 * self.size}, "windows": [window]}

    def add_every_feature(self):
        """Calendars, guarantees, unlent quota, every rule of eviction, user limits and history. None binds."""
        self.add_calendars(time.time() + 3600)
        eviction = {"whenBorrowing": True, "whenOutranked": True, "whenUnstartedFor": "1d", "whenRunningFor": "3d"}
        self.queues["root"] |= {"eviction": eviction, "usageHalfLife": "24h", "userMax": {"cpu": 10 * self.size}}
        for name in self.leaves:
            self.queues[name] |= {"guaranteed": {"cpu": 2}, "unlent": {"cpu": 1}}

    def leaf(self, number):
        return self.leaves[0 if self.crowded else number % len(self.leaves)]

    def pod(self, number, phase=None):
        released = number in self.released
        cpu, memory = (1000, 1000) if number < self.size // 3 else self.shapes[number % len(self.shapes)]
        annotations = {names.QUEUE: self.leaf(number)} if self.ours else {}
        if self.yunikorn:
            annotations[f"{_YUNIKORN}/queue"] = f"root.{self.leaf(number)}"
            annotations[f"{_YUNIKORN}/app-id"] = f"application-{number}"
        if number in self.gang:
            annotations = {names.QUEUE: "gang", names.APPLICATION: "g", names.GANG_SIZE: str(len(self.gang))}
            cpu = 1 + number - self.gang[0]
        if released and self.ours:
            annotations[names.ADMITTED_AT] = self.created
        node = "node" * released
        if flavor := self.released.get(number):
            annotations[names.FLAVOR] = flavor
            node = f"node-{number % (self.nodes // len(FLAVORS)) * len(FLAVORS) + FLAVORS.index(flavor)}"
        fields = {
            "id": number,
            "job": 0 if self.one_job else number,
            "namespace": 0 if self.one_job or number in self.gang else number % NAMESPACES,
            "created": self.created,
            "annotations": json.dumps(annotations),
            "gates": "[]" if released or not self.ours else _GATES,
            "node": node,
            "affinity": _AFFINITY % flavor if flavor else "",
            "scheduler": "yunikorn" if self.yunikorn else "default-scheduler",
            "cpu": cpu,
            "memory": memory,
            "phase": phase or ("Running" if released else "Pending"),
        }
        return (_POD % fields).encode()

    def queue(self, name):
        metadata = {"name": name, "uid": name, "generation": 1, "resourceVersion": "1"}
        return json.dumps({"metadata": metadata, "spec": self.queues[name]}).encode()

    def flavor(self, name):
        spec = {"nodes": {"matchLabels": {_POOL: name}}}
        return json.dumps({"metadata": {"name": name, "uid": name, "generation": 1}, "spec": spec}).encode()

    def node(self, number):
        name, others = f"node-{number}", {f"example.com/label-{n}": "some value" for n in range(30)}
        labels = {_POOL: FLAVORS[number % len(FLAVORS)], "kubernetes.io/hostname": name, **others}
        return json.dumps({"metadata": {"name": name, "uid": name, "labels": labels}}).encode()

    def config_map(self):
        levels = {"": (root := {"name": "root", "submitacl": "*"})}
        for path in (path for path in self.queues if path != "root"):
            parent, _, name = path.rpartition(".")
            most = self.queues[path]["max"]
            levels[path] = {"name": name, "resources": {"max": {"vcore": most["cpu"], "memory": most["memory"]}}}
            levels[parent].setdefault("queues", []).append(levels[path])
        data = {"queues.yaml": json.dumps({"partitions": [{"name": "default", "queues": [root]}]})}
        return json.dumps({"metadata": {"name": "yunikorn-configs", "uid": "c"}, "data": data}).encode()

    def event(self, body):
        return b'{"type":"MODIFIED","object":%s}' % body

    def send(self, path, bodies):
        """As a watch delivers them: up to 256 KiB at a time."""
        bodies = iter(bodies)
        while batch := list(itertools.islice(bodies, 50)):
            self._watches[path].put_nowait([self.event(body) for body in batch])

    def expire_watch(self):
        self._watches["/api/v1/pods"].put_nowait([b'{"type":"ERROR","object":{"code":410,"message":"too old"}}'])

    # What `Client` offers.

    async def request(self, method, path, body=None, *, params=None, **options):
        await asyncio.sleep(0)
        if method != "GET":
            return b"{}"
        started, start = time.process_time(), int(params.get("continue", 0))
        keys, make = {
            "/api/v1/pods": (range(self.next_id), self.pod),
            "/api/v1/namespaces": (
                range(NAMESPACES),
                lambda n: b'{"metadata":{"name":"team-%d","uid":"n%d"}}' % (n, n),
            ),
            PATH: (list(self.queues), self.queue),
            quotaflavor.PATH: (self.flavors, self.flavor),
            nodes.PATH: (range(self.nodes), self.node),
        }.get(path, ((), None))
        end = start + int(params["limit"])
        items, more = [make(key) for key in keys[start:end]], str(end) if end < len(keys) else ""
        if params.get("fieldSelector") == "metadata.name=yunikorn-configs":
            items = [self.config_map()]
        page = b'{"metadata":{"resourceVersion":"1","continue":"%s"},"items":[%s]}' % (more.encode(), b",".join(items))
        self.own_cpu += time.process_time() - started
        return page

    async def get(self, path, shape):
        groups = [{"name": names.GROUP, "versions": [{"groupVersion": API_VERSION}]}]
        return decode(json.dumps({"groups": groups, "resources": [{"name": "quotaflavors"}]}).encode(), shape)

    async def lines(self, path, params, timeout, accept):
        watch = self._watches.get(path) or asyncio.Queue()
        while True:
            yield await watch.get()
