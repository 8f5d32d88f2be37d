"""The judge: it adds up released pods at every level, in the API server's own event order.

It imports nothing from the product, so that the two cannot share a mistake. It knows only what the
workload uses: whole numbers, `Gi`, one container, flavors of GPUs that differ in one label, a claim whose
name ends in its count, and queues in which nothing lapses and only a guarantee is saved up for.
"""

import asyncio
import json
import ssl
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp

PREFIX = "quota-gatekeeper.io/"
GPU, DEVICES = "nvidia.com/gpu", "gpu.deviceclass.resource.k8s.io/devices"
#: The node label of the flavors, and a label that repeats a Job's parallelism on its pods.
POOL, PARALLELISM = "pool", "parallelism"


def _amounts(pairs):
    return Counter({resource: int(amount.removesuffix("Gi")) for resource, amount in pairs})


def _levels(queue):
    parts = queue.split(".")
    return ["root", *(".".join(parts[: depth + 1]) for depth in range(len(parts)))]


def _limits(spec):
    """What a flavor limits goes by the flavor's name."""
    return _amounts([*spec["max"].items(), *((each["name"], each["max"][GPU]) for each in spec.get("flavors", ()))])


def _pools(spec):
    """Where the pod's affinity lets it run."""
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    expressions = (each for term in (required or {}).get("nodeSelectorTerms", ()) for each in term["matchExpressions"])
    return {value for each in expressions if each["key"] == POOL for value in each["values"]}


def _requests(spec):
    amounts = _amounts([*spec["containers"][0]["resources"]["requests"].items(), ("pods", "1")])
    for claim in spec.get("resourceClaims", ()):
        amounts[DEVICES] += int(claim["resourceClaimName"][-1])
    return amounts + Counter(dict.fromkeys(_pools(spec), amounts[GPU]))


@dataclass
class Group:
    """A gang, or a pod on its own."""

    queue: str
    #: Then it may lose its reservation before any pod shows that, so only what is released counts.
    may_be_evicted: bool
    size: int = 1
    reserve: Counter = field(default_factory=Counter)
    #: The live members' requests, by UID.
    gated: dict = field(default_factory=dict)
    released: dict = field(default_factory=dict)
    #: Once a member has ended, the rest are owed nothing.
    ending: bool = False

    def minimum(self):
        return sum([*self.gated.values(), *self.released.values()], Counter()) | self.reserve

    def charge(self):
        """From its first release a gang counts whole, since nothing else may have what the rest needs."""
        is_whole = self.released and not (self.ending or self.may_be_evicted)
        return self.minimum() if is_whole else sum(self.released.values(), Counter())


class Ledger:
    def __init__(self, specs):
        """`specs` has each queue's `spec`, by its name."""
        self._specs = specs
        self.maxima = {queue: _limits(spec) for queue, spec in specs.items()}
        self._flavors = [each["name"] for each in specs["root"]["flavors"]]
        self.groups = {}
        self.charged = defaultdict(Counter)
        self.violations = []
        self.created = self.releases = 0
        #: For each level and resource, how many releases left it exactly full. With none, that max was never tested.
        self.filled = Counter()
        #: By queue; and the groups that have lost a pod that way, until their tenants have ended them.
        self.evictions, self.evicted = Counter(), set()

    def see(self, pod, deleted=False):
        metadata, notes = pod["metadata"], pod["metadata"]["annotations"]
        uid, owners = metadata["uid"], metadata.get("ownerReferences")
        key = owners[0]["name"] if owners else notes.get(PREFIX + "application", uid)
        group = self.groups.setdefault(key, Group(queue := notes[PREFIX + "queue"], self._evicts(queue)))
        before, was_gated, was_released = group.charge(), uid in group.gated, uid in group.released
        gated = {"name": PREFIX + "quota"} in pod["spec"].get("schedulingGates", ())
        live = not deleted and pod["status"]["phase"] not in ("Succeeded", "Failed")
        group.gated.pop(uid, None)
        group.released.pop(uid, None)
        if live:
            (group.gated if gated else group.released)[uid] = requests = _requests(pod["spec"])
            group.size = int(notes.get(PREFIX + "gang-size", 1))
            if reserve := notes.get(PREFIX + "gang-reserve"):
                group.reserve = _amounts(pair.split("=") for pair in reserve.split(","))
            if owners:
                count = int(metadata["labels"][PARALLELISM])
                group.reserve = Counter({name: n * count for name, n in requests.items() if name not in self._flavors})
            self.created += not (was_gated or was_released)
        else:
            group.ending = True
        for level in _levels(group.queue):
            self.charged[level].subtract(before)
            self.charged[level].update(group.charge())
        if live and not gated and not was_released:
            self._judge(_subject(pod), group, was_gated, requests)
        if deleted and any(each["type"] == "DisruptionTarget" for each in pod["status"].get("conditions", ())):
            self.evicted.add(key)
            self._judge_eviction(pod, group.queue, gated)
        if not group.gated and not group.released:
            del self.groups[key]

    def _evicts(self, queue):
        return any("eviction" in self._specs[level] for level in _levels(queue))

    def _judge(self, release, group, was_gated, requests):
        self.releases += 1
        if requests[GPU] and not any(requests[name] for name in self._flavors):
            self.violations.append(f"{release} may run on any flavor")
        if not was_gated:
            self.violations.append(f"{release} was never gated")
        if not group.ending and len(group.gated) + len(group.released) < group.size:
            self.violations.append(f"{release} was released before its gang of {group.size} existed")
        for level in _levels(group.queue):
            for resource, limit in self.maxima[level].items():
                if (charged := self.charged[level][resource]) > limit:
                    self.violations.append(f"{release} took {level} to {charged} {resource}, past its max of {limit}")
                self.filled[level, resource] += charged == limit and requests[resource] > 0

    def _judge_eviction(self, pod, queue, gated):
        self.evictions[queue] += 1
        if gated or not self._evicts(queue):
            self.violations.append(f"{_subject(pod)} was evicted while it was gated, or from a queue that forbids it")
        # No other leaf has a guarantee to claim, so only a higher priority can have evicted it.
        if "guaranteed" in self._specs[queue] and pod["spec"]["priority"]:
            self.violations.append(f"{_subject(pod)} was evicted, although nothing outranks it")

    def in_part(self):
        return [key for key, group in self.groups.items() if group.gated and group.released]

    def owed(self):
        """What the controller has yet to do. At rest, this must come to be empty."""
        waiting = {key: group for key, group in self.groups.items() if not group.released}
        fitting = () if self.is_saving() else (key for key, group in waiting.items() if self._fits(group))
        return [f"{key} is released in part" for key in self.in_part()] + [f"{key} fits, yet waits" for key in fitting]

    def is_saving(self):
        """Whether a pod that fits may be held back for one that is within its guarantee."""
        return any(not it.released and self._is_guaranteed(it) and not self._fits(it) for it in self.groups.values())

    def _is_guaranteed(self, group):
        return any(
            self.charged[level]["cpu"] + group.minimum()["cpu"] <= int(self._specs[level]["guaranteed"]["cpu"])
            for level in _levels(group.queue)
            if "guaranteed" in self._specs[level]
        )

    def _fits(self, group):
        need = group.minimum()
        return len(group.gated) >= group.size and any(
            all(
                self.charged[level][resource] + need[GPU if resource == flavor else resource] <= limit
                for level in _levels(group.queue)
                for resource, limit in self.maxima[level].items()
            )
            for flavor in self._flavors
        )


def _subject(pod):
    return f"{pod['metadata']['name']} at version {pod['metadata']['resourceVersion']}"


class Observer:
    """Shows a ledger every change to a namespace's pods, or Jobs. It misses none, even when the API server restarts."""

    def __init__(self, ledger, kubeconfig, path):
        config = json.loads(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self._ledger = ledger
        self._url = cluster["server"] + path
        self._tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self._headers = {"Authorization": f"Bearer {config['users'][0]['user']['token']}"}
        self._version = None
        #: By UID.
        self._objects = {}
        self.started = asyncio.Event()

    def has_seen(self, stored):
        """Whether these objects, as they were listed, are just those that the ledger was shown last."""
        seen = {uid: obj["metadata"]["resourceVersion"] for uid, obj in self._objects.items()}
        return seen == {obj["metadata"]["uid"]: obj["metadata"]["resourceVersion"] for obj in stored}

    async def run(self):
        async with aiohttp.ClientSession(headers=self._headers, timeout=aiohttp.ClientTimeout()) as session:
            await self._list(session)
            self.started.set()
            while True:
                with suppress(aiohttp.ClientError):
                    # A restarted API server has forgotten its events, but etcd has each revision: one write apiece.
                    while await self._watch(session) == 410:
                        await self._list(session, resourceVersion=self._version + 1, resourceVersionMatch="Exact")
                await asyncio.sleep(0.1)

    async def _watch(self, session):
        async with self._get(session, watch="true", resourceVersion=self._version) as response:
            async for line in response.content:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    return event["object"]["code"]
                self._see(event["object"], event["type"] == "DELETED")
                self._version = int(event["object"]["metadata"]["resourceVersion"])
        return None

    async def _list(self, session, **params):
        async with self._get(session, **params) as response:
            listing = await response.json()
        listed = {obj["metadata"]["uid"]: obj for obj in listing["items"]}
        for uid in self._objects.keys() - listed.keys():
            last, version = self._objects[uid], {"resourceVersion": listing["metadata"]["resourceVersion"]}
            self._see(last | {"metadata": last["metadata"] | version}, deleted=True)
        for uid, obj in listed.items():
            if uid not in self._objects or self._objects[uid]["metadata"] != obj["metadata"]:
                self._see(obj, deleted=False)
        self._version = int(listing["metadata"]["resourceVersion"])

    def _get(self, session, **params):
        return session.get(self._url, params=params, ssl=self._tls, raise_for_status=True)

    def _see(self, obj, deleted):
        self._objects[obj["metadata"]["uid"]] = obj
        if deleted:
            del self._objects[obj["metadata"]["uid"]]
        self._ledger.see(obj, deleted)
