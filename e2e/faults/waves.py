"""Tenants whose Jobs the real Job controller runs, and an administrator who edits their queues.

They act in waves, whatever faults strike meanwhile. A wave is some Jobs that come, one edit, or some Jobs that end.
"""

import asyncio
import itertools

from e2e.faults.faults import PATIENCE
from e2e.faults.job_ledger import CHIPS, LINKS, PARKED
from e2e.faults.queues import JOB_LEAVES, JOB_SPECS, edited, with_no_lapses
from e2e.faults.workload import insist
from gatekeeper import names
from gatekeeper.kube.errors import ClusterError
from gatekeeper.sandbox.kubelets import EXIT_CODE, STOP_SECONDS
from gatekeeper.sandbox.waiting import until

#: Jobs at one time. About half of them fit.
POPULATION = 14
#: Seconds for which the workloads stay fixed after Jobs have come, and at the end. The second outlasts every retry.
STILL, STILL_AT_LAST = 1, 15


class Waves:
    def __init__(self, cluster, namespace, ledger, observers, random):
        """`observers` has the observer of each kind, Pod and Job."""
        self._cluster, self._namespace, self._ledger, self._observers = cluster, namespace, ledger, observers
        self._random, self._numbers = random, itertools.count()
        self._jobs_path = f"/apis/batch/v1/namespaces/{namespace}/jobs"
        self._stopping, self._stopped = False, asyncio.Event()

    async def run(self):
        while not self._stopping:
            await self._arrive()
            await self._stay_still(STILL)
            if self._random.random() < 0.7:
                await self._wave(self._edit(*edited(self._ledger.specs, self._random)))
            await self._leave()
        self._stopped.set()

    async def finish(self):
        """Fix the workloads for a while. Then let every Job run, so that none can have been left suspended."""
        self._stopping = True
        await self._stopped.wait()
        await self._stay_still(STILL_AT_LAST)
        for name, spec in JOB_SPECS.items():
            await self._wave(self._edit(name, spec, is_valid=True))
        while jobs := self._ledger.jobs:
            ending = [
                name for name, job in jobs.items() if self._ledger.running(job) or PARKED in job["metadata"]["labels"]
            ]
            assert ending, f"nothing runs, and {list(jobs)} are left waiting"
            await self._wave(*map(self._end, ending), ending=ending)

    async def _arrive(self):
        """Most new Jobs come to the emptiest leaf, which has lent its guarantee."""
        weights = [(1 + len(self._jobs_of(leaf))) ** -2 for leaf in JOB_LEAVES]
        leaves = self._random.choices(JOB_LEAVES, weights, k=POPULATION - len(self._ledger.jobs))
        await self._wave(*map(self._create, map(self._invent, leaves)))

    async def _leave(self):
        """Jobs end in one leaf only, so that what the others hold is known exactly. Those borrow what comes free."""
        [leaf] = self._random.choices(JOB_LEAVES, [3 if JOB_SPECS[each]["guaranteed"] else 1 for each in JOB_LEAVES])
        ending = [name for name in self._jobs_of(leaf) if self._random.random() < 0.85]
        await self._wave(*map(self._end, ending), ending=ending)

    def _jobs_of(self, leaf):
        return [name for name, job in self._ledger.jobs.items() if job["metadata"]["labels"]["queue"] == leaf]

    async def _wave(self, *acts, ending=()):
        self._ledger.counts["waves"] += 1
        self._ledger.begin_wave(ending)
        await asyncio.gather(*acts)

        async def settled():
            await self._catch_up()
            assert not (owed := self._ledger.owed()), owed[:10]
            return True

        try:
            await until(settled, "evictions to stop, and every Job to have what it is due", 2 * PATIENCE)
        except ClusterError as error:
            raise AssertionError(f"{error}\n{await self._describe()}") from error
        self._ledger.end_wave()

    async def _describe(self):
        """The queues, and each Job with the last that it was told."""
        events = sorted(
            await self._cluster.list("Event", self._namespace), key=lambda it: it.get("lastTimestamp") or ""
        )
        told = {
            it["involvedObject"]["name"]: it["message"]
            for it in events
            if it["source"].get("component") == names.PRODUCT
        }
        lines = [f"{name}: {spec}" for name, spec in self._ledger.specs.items()]
        return "\n".join(lines + [f"{self._ledger.describe(name)}. {told.get(name, '')}" for name in self._ledger.jobs])

    async def _stay_still(self, seconds):
        await asyncio.sleep(seconds)
        await until(self._catch_up, "the Jobs to stay as they are", PATIENCE)

    async def _catch_up(self):
        """Replay the changes, if the observers had seen them all before the lists were asked for. Otherwise raise."""
        count = len(self._ledger.unread)
        await asyncio.sleep(0.2)
        for kind, observer in self._observers.items():
            assert len(self._ledger.unread) == count, "the Jobs or their pods keep changing"
            assert observer.has_seen(await self._cluster.list(kind, self._namespace)), f"the {kind} watch is behind"
        assert len(self._ledger.unread) == count, "the Jobs or their pods keep changing"
        self._ledger.replay()
        return True

    async def _edit(self, name, spec, is_valid):
        """An invalid edit leaves the last valid settings in force."""
        self._ledger.counts["valid edits" if is_valid else "invalid edits"] += 1
        if is_valid:
            self._ledger.specs[name] = spec
        path = await self._cluster.path("QuotaQueue", name)
        cleared = dict.fromkeys(("mode", "timeZone"))
        await insist(self._cluster.client, "PATCH", path, {"spec": cleared | with_no_lapses(spec)})

        async def is_taken_up():
            queue = await self._cluster.get("QuotaQueue", name)
            [ready] = (it for it in queue["status"]["conditions"] if it["type"] == "Ready")
            assert ready["observedGeneration"] == queue["metadata"]["generation"], ready
            return is_valid or ready["status"] == "False"

        await until(is_taken_up, f"the status of {name} to show its edit", PATIENCE)

    def _invent(self, queue):
        """One failure would end the Job. No pod has more links than chips."""
        random = self._random
        chips, count, is_parked = random.randint(1, 2), random.randint(1, 4), random.random() < 0.05
        amounts = {name: str(n) for name, n in ((CHIPS, chips), (LINKS, random.randint(0, chips))) if n}
        notes = {names.QUEUE: queue, STOP_SECONDS: str(random.choice((0, 0, 1, 2)))}
        notes |= random.choice(({}, {names.GANG: "auto"}))
        container = {"name": "main", "image": "none", "resources": {"requests": amounts, "limits": amounts}}
        template = {"metadata": {"annotations": notes}, "spec": {"restartPolicy": "Never", "containers": [container]}}
        spec = {"parallelism": count, "completions": count, "backoffLimit": 0, "suspend": is_parked}
        spec |= random.choice(({}, {"activeDeadlineSeconds": 7 * 24 * 3600}))
        labels = {"queue": queue} | ({PARKED: "true"} if is_parked else {})
        metadata = {"name": f"job{next(self._numbers)}", "labels": labels}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec | {"template": template}}

    async def _create(self, job):
        await insist(self._cluster.client, "POST", self._jobs_path, job, done=[409])

    async def _end(self, name):
        """A Job whose pods all run completes, unless it is evicted first. Any other is withdrawn."""
        client, job = self._cluster.client, self._ledger.jobs[name]
        if len(pods := self._ledger.running(job)) == job["spec"]["parallelism"]:
            for pod in pods:
                path, patch = f"/api/v1/namespaces/{self._namespace}/pods/{pod}", {"annotations": {EXIT_CODE: "0"}}
                await insist(client, "PATCH", path, {"metadata": patch}, done=[404])

            async def is_over():
                stored = await self._cluster.get("Job", name, self._namespace)
                self._ledger.counts["completed"] += (is_complete := "completionTime" in stored["status"])
                return is_complete or stored["metadata"]["generation"] > job["metadata"]["generation"]

            await until(is_over, f"{name} to complete", 2 * PATIENCE)
        await insist(client, "DELETE", f"{self._jobs_path}/{name}", {"propagationPolicy": "Background"}, done=[404])
