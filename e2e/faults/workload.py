"""Tenants who keep a tree of queues full and a backlog waiting: plain pods and all three kinds of gang."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from e2e.faults.observer import GPU, PARALLELISM
from e2e.faults.queues import HIGH, LEAVES
from gatekeeper import names
from gatekeeper.kube.client import JSON, MERGE, METADATA_ONLY
from gatekeeper.kube.errors import ApiError, Unreachable
from gatekeeper.sandbox.waiting import until
from tests.sources.pipeline.claims import API, claim, exactly, naming

#: Live pods. About a third of them fit.
POPULATION = 220
TENANTS = 6
#: A job is withdrawn once it has waited through so many rests.
LONGEST_WAIT = 5


@dataclass
class Job:
    name: str
    #: Its key in the ledger: a gang's name, or a lone pod's UID.
    key: str
    pods: list
    #: Workers, which are created once their driver is released.
    later: list = field(default_factory=list)
    claims: list = field(default_factory=list)
    rests_waited: int = 0


class Workload:
    def __init__(self, client, namespace, ledger, random, makes_jobs):
        """`makes_jobs` is for a cluster with no Job controller, where the tenants make a Job's pods themselves."""
        self._client, self._ledger, self._random, self._makes_jobs = client, ledger, random, makes_jobs
        self._path = f"/api/v1/namespaces/{namespace}/pods"
        self._jobs_path = f"/apis/batch/v1/namespaces/{namespace}/jobs"
        self._claims_path = f"/apis/{API}/namespaces/{namespace}/resourceclaims"
        self._numbers = itertools.count()
        #: Jobs that no tenant is busy with.
        self._idle = []
        self._going = asyncio.Event()
        self._going.set()
        self._busy = 0
        self._live = 0

    async def run(self):
        async with asyncio.TaskGroup() as tenants:
            for _ in range(TENANTS):
                tenants.create_task(self._tenant())

    @asynccontextmanager
    async def paused(self):
        """No job is half created or half deleted within the block."""
        self._going.clear()
        try:
            await until(lambda: not self._busy, "the tenants to pause", 120)
            yield
        finally:
            self._going.set()

    async def end_some(self, count):
        """End up to that many running jobs, and return how many there were."""
        jobs = [job for _ in range(count) if (job := self._take(self._runs))]
        for job in jobs:
            await self._end(job)
        return len(jobs)

    async def end_all(self):
        """Call while the tenants are paused."""
        while self._idle:
            await self._end(self._idle.pop())

    async def is_served(self):
        """Raises if the controller has work left, once the jobs that an eviction has broken are out of the way."""
        while job := self._take(self._is_evicted):
            await self._end(job)
        assert not (owed := self._ledger.owed()), owed[:10]
        return True

    async def withdraw_hopeless(self):
        """Call at each rest. Gangs that can never fit would otherwise come to be the whole population."""
        for job in self._idle:
            job.rests_waited += not self._released(job)
        while job := self._take(lambda job: job.rests_waited > LONGEST_WAIT and not self._released(job)):
            await self._end(job)

    async def recreate(self, name):
        """Replace a lone pod with one of the same name that is too large for any queue. Returns its UID."""
        if job := self._take(lambda job: job.name == name):
            await self._end(job)
            return await self._create(_pod(f"{name}-0", LEAVES[0], cpu=999, memory=1))
        return None

    async def delete(self, name):
        await insist(self._client, "DELETE", f"{self._path}/{name}", {"gracePeriodSeconds": 0}, done=[404])

    async def _tenant(self):
        while True:
            while not self._going.is_set():
                await self._going.wait()
            self._busy += 1
            await self._step()
            self._busy -= 1

    async def _step(self):
        if job := self._take(self._is_evicted):
            await self._end(job)
        elif job := self._take(lambda job: job.later and self._released(job)):
            workers, job.later = job.later, []
            self._live += len(workers)
            await self._submit(job, workers)
        elif self._live < POPULATION:
            job, pods = self._invent()
            self._live += len(pods)
            await self._submit(job, pods)
        elif job := self._take(self._runs):
            await self._end(job)
            # Now and then a tenant gives up on a pod, perhaps just as it is released.
            if self._random.random() < 0.05 and (job := self._take(lambda job: job.name.startswith("lone"))):
                await self._end(job)
        else:
            await asyncio.sleep(0.05)

    def _released(self, job):
        return len(group.released) if (group := self._ledger.groups.get(job.key)) else 0

    def _is_evicted(self, job):
        return job.key in self._ledger.evicted

    def _runs(self, job):
        return not job.later and self._released(job) == len(job.pods)

    def _take(self, wanted):
        if found := [index for index, job in enumerate(self._idle) if wanted(job)]:
            return self._idle.pop(self._random.choice(found))
        return None

    def _invent(self):
        random = self._random
        kind = random.choices(("lone", "size", "reserve", "auto"), (8, 2, 1, self._makes_jobs))[0]
        # The observer counts no reservation where a gang may be evicted, and this kind has one even at rest.
        queue = random.choice(LEAVES[:2] if kind == "reserve" else LEAVES)
        name, urgent = f"{kind}{next(self._numbers)}", random.random() < 0.1
        count = 1 if kind == "lone" else random.randint(3, 12 if kind == "size" else 6)
        shapes = [self._shape(kind) for _ in range(count)]
        shapes = shapes[:1] * count if kind == "auto" else shapes
        pods = [_pod(f"{name}-{index}", queue, *shape, urgent) for index, shape in enumerate(shapes)]
        notes = [pod["metadata"]["annotations"] for pod in pods]
        if kind == "auto":
            for pod in pods:
                pod["metadata"]["annotations"][names.GANG] = "auto"
                pod["metadata"]["labels"] = {PARALLELISM: str(count)}
        elif kind != "lone":
            for note in notes:
                note |= {names.APPLICATION: name} | ({names.GANG_SIZE: str(count)} if kind == "size" else {})
        if kind == "reserve":
            cpu, memory, *_ = map(sum, zip(*shapes, strict=True))
            notes[0][names.GANG_RESERVE] = f"cpu={cpu},memory={memory}Gi,pods={count}"
            return Job(name, name, [], pods[1:]), pods[:1]
        return Job(name, name, []), pods

    def _shape(self, kind):
        """CPUs, GiB, GPUs and devices."""
        random = self._random
        weights = {"reserve": (1, 0, 0, 0), "auto": (3, 1, 0, 0)}.get(kind, (30, 6, 2, 1))
        [extras] = random.choices(((0, 0), (1, 0), (0, 1), (0, 2)), weights)
        return random.randint(1, 3), random.randint(1, 7), *extras

    async def _submit(self, job, pods):
        if job.name.startswith("auto"):
            await self._own(job.name, pods)
        for pod in pods:
            for name in (each["resourceClaimName"] for each in pod["spec"].get("resourceClaims", ())):
                # An API server with no DRA drops the pod's mention of it too.
                await insist(
                    self._client, "POST", self._claims_path, claim(name, exactly(int(name[-1]))), done=[404, 409]
                )
                job.claims.append(name)
            uid = await self._create(pod)
            job.pods.append(pod["metadata"]["name"])
            if job.name.startswith("lone"):
                job.key = uid
        self._idle.append(job)

    async def _own(self, name, pods):
        owner = {"apiVersion": "batch/v1", "kind": "Job"}
        template = {"metadata": pods[0]["metadata"] | {"name": ""}, "spec": pods[0]["spec"]}
        spec = {"parallelism": len(pods), "completions": len(pods), "template": template}
        # Nothing would delete a suspended Job's pods here, so these Jobs let their pods be evicted.
        ignored = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
        spec["podFailurePolicy"] = {"rules": [ignored]}
        uid = await self._create(owner | {"metadata": {"name": name}, "spec": spec}, self._jobs_path)
        for pod in pods:
            pod["metadata"]["ownerReferences"] = [owner | {"name": name, "uid": uid, "controller": True}]

    async def _create(self, obj, path=None):
        stored = await insist(self._client, "POST", path or self._path, obj, done=[409])
        stored = stored or await insist(self._client, "GET", f"{path or self._path}/{obj['metadata']['name']}")
        return json.loads(stored)["metadata"]["uid"]

    async def _end(self, job):
        phase = self._random.choices((None, "Succeeded", "Failed"), (18, 1, 1))[0]
        for name in job.pods:
            if phase:
                await insist(
                    self._client, "PATCH", f"{self._path}/{name}/status", {"status": {"phase": phase}}, done=[404]
                )
            await self.delete(name)
        for name in job.claims:
            await insist(self._client, "DELETE", f"{self._claims_path}/{name}", done=[404])
        if job.name.startswith("auto"):
            await insist(
                self._client, "DELETE", f"{self._jobs_path}/{job.name}", {"propagationPolicy": "Background"}, done=[404]
            )
        self._ledger.evicted.discard(job.key)
        self._live -= len(job.pods)


async def insist(client, method, path, body=None, done=()):
    """Repeat a request through any outage. A status in `done` means that an earlier try got through."""
    content_type = MERGE if method == "PATCH" else JSON
    while True:
        try:
            return await client.request(method, path, body, content_type=content_type, accept=METADATA_ONLY)
        except ApiError as error:
            if error.status in done:
                return None
            # An API server that has just started refuses pods until its admission plugins are ready.
            if not error.transient and "not yet ready" not in str(error):
                raise
        except Unreachable:
            pass
        await asyncio.sleep(0.2)


def _pod(name, queue, cpu, memory, gpus=0, devices=0, urgent=False):
    resources = {"requests": {"cpu": str(cpu), "memory": f"{memory}Gi"}, "limits": {GPU: str(gpus)} if gpus else {}}
    spec = {
        # No scheduler has this name, so a released pod stays as it is until its tenant ends it.
        "schedulerName": "none",
        "restartPolicy": "Never",
        "priorityClassName": HIGH * urgent,
        "containers": [{"name": "main", "image": "none", "resources": resources}],
    }
    claims = naming(f"{name}-devices-{devices}") if devices else {}
    return {"metadata": {"name": name, "annotations": {names.QUEUE: queue}}, "spec": spec | claims}
