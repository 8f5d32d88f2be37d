"""One working day of the same Jobs under Kueue and under the product, at the same time and under one real Karpenter.

Each has two pools of its own, with one GPU a node and the same quota in both. Until the middle of the day, the better
pool can supply only half of its quota. Each of three teams is guaranteed a third of each pool, borrows what is idle,
and takes its own back.

A second stands for a minute, in the Jobs and in the timeouts. These keep their real length, and so weigh 60 times too
much: Karpenter's half a minute to remove an empty node and its 10 s between tries for a pod, the scheduler's back-off,
the Job controller's and Kueue's batches of 1 s, and the product's waits for the control plane and its 10 s between
looks at an overdue gang.
"""

import asyncio
import statistics
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, suppress

from e2e.autoscalers.pools import GPU, POOL, Pool
from e2e.autoscalers.running import Karpenter
from e2e.bench.workday import TEAMS, Account, draw
from e2e.harness.balancer import Balancer
from e2e.harness.pods import condition, template
from e2e.harness.product import Gatekeeper
from e2e.harness.team import Team
from e2e.harness.timings import faster
from e2e.operators import kueue
from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.kube.errors import ApiError
from gatekeeper.kube.watch import Watch
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.kubelets import STOP_SECONDS
from gatekeeper.sandbox.waiting import in_background

HOURS = 10
#: The minutes that a Job may take to start: Kueue's `waitForPodsReady.timeout`, and our `whenUnstartedFor`. Both
#: manuals have this figure. At 5, the delays that keep their real length make Kueue stop Jobs that are about to run.
PATIENCE = 30
#: The minutes after which quota is saved up for a Job: the default `backfillFor`.
BACKFILL = 5
FACTOR = 60
#: The quota of GPUs in each pool.
GPUS = 12
_NODE = {"cpu": "8", "memory": "64Gi", GPU: "1", "pods": "110"}
#: Best first.
POOLS = {"scarce": Pool(_NODE, 1), "roomy": Pool(_NODE, 2)}
_LOOK_EVERY = 0.2
_OUR_TIMINGS = (
    "after_a_refusal",
    "first_back_off",
    "longest_back_off",
    "quota_comes_soon",
    "reprieve",
    "saving_patience",
    "sold_out_for",
    "supply_every",
)


class Latest(dict):
    """The objects of one watch, by UID."""

    def changed(self, obj):
        self[obj.metadata.uid] = obj

    def deleted(self, uid, last):
        self.pop(uid, None)

    def uids(self):
        return self.keys()


class Contender:
    """One product's namespace and pools, and the account of its day."""

    NAME = TITLE = ""

    def __init__(self, team, gpus):
        self.team, self.cluster = team, team.cluster
        self.gpus, self.guarantee = gpus, gpus // len(TEAMS)
        self.pools = {f"{self.NAME}-{name}": pool for name, pool in POOLS.items()}
        self.accounts, self.ended = {}, set()
        #: GPU-minutes, from each node's purchase until its removal.
        self.paid = 0.0

    async def submit(self, job):
        """A gang is an Indexed Job with a subdomain. A pod takes half a minute to stop."""
        self.accounts[job.name] = Account(job)
        pod = template(gpu=1, labels={"app": job.name}, annotations={STOP_SECONDS: str(30 / FACTOR)})
        spec = {"parallelism": job.pods, "completions": job.pods, "template": pod}
        spec |= {"backoffLimit": job.backoff_limit, "activeDeadlineSeconds": job.deadline}
        if job.pods > 1:
            spec["completionMode"], pod["spec"]["subdomain"] = "Indexed", job.name
        metadata = {"name": job.name, "namespace": self.team.namespace}
        body = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
        self.name_queue(body, job.team)
        await self.cluster.create(body)

    def advance(self, pods, claims, now, minutes):
        """Count the `minutes` up to `now`. Returns the names of the pods whose work is done."""
        self.paid += minutes * sum(claim.metadata.labels[POOL] in self.pools for claim in claims)
        running = defaultdict(list)
        for pod in (pod.metadata for pod in pods if pod.status.phase == "Running"):
            if pod.namespace == self.team.namespace and not pod.deletion_timestamp:
                running[pod.labels["app"]].append(pod.name)
        for name, account in self.accounts.items():
            account.advance(len(running[name]), now, minutes)
        done = {pod for name, it in self.accounts.items() if it.finished for pod in running[name]} - self.ended
        self.ended |= done
        return done

    async def finish(self, pod):
        # It may have been evicted at that very moment.
        with suppress(ApiError):
            await self.team.finish(pod)

    async def limit_scarce_pool(self, nodes):
        """By GPUs, since the provider gives a node the capacity that its first pod requests. `None` is no limit."""
        await self.cluster.patch("NodePool", f"{self.NAME}-scarce", {"spec": {"limits": {GPU: nodes}}})

    async def results(self, end):
        """By what is measured."""
        failed = Counter()
        for job in await self.cluster.list("Job", self.team.namespace):
            if failure := condition(job, "Failed"):
                failed[failure["reason"]] += 1
                self.accounts[job["metadata"]["name"]].fail()
        accounts = self.accounts.values()
        useful, wasted = sum(it.useful for it in accounts), sum((it.wasted for it in accounts), Counter())
        return {
            "useful GPU-hours": f"{useful / 60:.1f}",
            "idle GPU-hours that were paid for": f"{(self.paid - useful - wasted['lost']) / 60:.1f}",
            "of those, held by part of a gang": f"{wasted['stranded'] / 60:.1f}",
            "GPU-hours lost to stops": f"{wasted['lost'] / 60:.1f} in {sum(it.stops for it in accounts)} stops",
            "failed Jobs": f"{failed.total()} {dict(failed) or ''}".strip(),
            "finished Jobs": sum(it.finished is not None for it in accounts),
            "Jobs that never started": sum(it.started is None for it in accounts),
            "minutes of waiting, median and 90th percentile": _spread([it.wait(end) for it in accounts]),
            "the same for gangs": _spread([it.wait(end) for it in accounts if it.job.pods > 1]),
        }


class Ours(Contender):
    NAME, TITLE = "ours", names.PRODUCT
    backfill = BACKFILL

    async def make_queues(self, patience):
        """Every duration but `patience` and `backfill` is the default, shortened."""
        flavors = [await self.team.flavor(pool, {POOL: pool}, resources=[GPU]) for pool in self.pools]
        await self.team.queue(
            "org",
            flavors=[{"name": name, "max": {GPU: self.gpus}} for name in flavors],
            flavorChoice="Any",
            backfillFor=f"{self.backfill}s",
            gangTimeout="15s",
            eviction={"whenBorrowing": True, "whenUnstartedFor": f"{patience}s", "minRuntime": "5s"},
        )
        for name in TEAMS:
            await self.team.queue(
                f"org.{name}", flavors=[{"name": it, "guaranteed": {GPU: self.guarantee}} for it in flavors]
            )

    def name_queue(self, job, team):
        job["spec"]["template"]["metadata"]["annotations"][names.QUEUE] = f"{self.team.prefix}org.{team}"


class Kueue(Contender):
    NAME, TITLE = "kueue", "Kueue"

    @staticmethod
    def settings(patience):
        """Its manual's, but with no `backoffLimitCount`, after which it would give a Job up."""
        requeuing = {"backoffBaseSeconds": 60 // FACTOR, "backoffMaxSeconds": 3600 // FACTOR}
        return {"waitForPodsReady": {"timeout": f"{patience}s", "requeuingStrategy": requeuing}}

    async def make_queues(self, patience):
        flavors = [{"name": pool, "resources": [{"name": GPU, "nominalQuota": self.guarantee}]} for pool in self.pools]
        spec = {
            "cohortName": "org",
            "namespaceSelector": {},
            "resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}],
            "preemption": {"reclaimWithinCohort": "Any"},
            # A team fills its own part of both pools before it borrows, and borrows before it preempts.
            "flavorFungibility": {"whenCanBorrow": "TryNextFlavor", "whenCanPreempt": "TryNextFlavor"},
        }
        await self.cluster.apply(
            *(kueue.manifest("ResourceFlavor", pool, {"nodeLabels": {POOL: pool}}) for pool in self.pools),
            *(kueue.manifest("ClusterQueue", name, spec) for name in TEAMS),
            *(kueue.manifest("LocalQueue", it, {"clusterQueue": it}, namespace=self.team.namespace) for it in TEAMS),
        )
        await kueue.until_active(self.cluster, self.team.namespace)

    def name_queue(self, job, team):
        job["metadata"]["labels"] = {kueue.QUEUE: team}


def _spread(waits):
    if len(waits) < 2:
        return "too few"
    return f"{statistics.median(waits):.0f} and {statistics.quantiles(waits, n=10, method='inclusive')[-1]:.0f}"


async def play(cluster, contenders, jobs, end):
    """Submit each Job at its time, and end its pods once its work is done. Returns how late each step was done."""
    pods, claims, started, last, lags = Latest(), Latest(), time.monotonic(), 0.0, []

    async def at(minute, action, *arguments):
        await asyncio.sleep(started + minute - time.monotonic())
        await action(*arguments)
        lags.append(time.monotonic() - started - minute)

    watches = (
        Watch(cluster.client, "/api/v1/pods", wire.Pod, pods),
        Watch(cluster.client, "/apis/karpenter.sh/v1/nodeclaims", wire.Object, claims, metadata_only=True),
    )
    async with in_background(*(watch.run() for watch in watches)), asyncio.TaskGroup() as tasks:
        for each in contenders:
            tasks.create_task(at(end / 2, each.limit_scarce_pool, None))
            for job in jobs:
                tasks.create_task(at(job.arrives, each.submit, job))
        while last < end:
            await asyncio.sleep(_LOOK_EVERY)
            now = min(time.monotonic() - started, end)
            for each in contenders:
                for pod in each.advance(pods.values(), claims.values(), now, now - last):
                    tasks.create_task(each.finish(pod))
            last = now
    return lags


async def compare(report, seed, hours, patience, gpus, backfill):
    jobs = draw(seed, end := 60 * hours, gpus * len(POOLS))
    async with AsyncExitStack() as stack:
        sandbox, balancer = await stack.enter_async_context(Sandbox.start()), Balancer()
        await stack.enter_async_context(in_background(balancer.run()))
        gatekeeper = Gatekeeper(cluster := sandbox.cluster, sandbox, balancer)
        await gatekeeper.reset(running=False)
        contenders = [
            kind(await stack.enter_async_context(Team.open(cluster, sandbox)), gpus) for kind in (Ours, Kueue)
        ]
        contenders[0].backfill = backfill
        await contenders[0].team.may_evict()
        await gatekeeper.restart(prelude=faster(FACTOR, *_OUR_TIMINGS))
        pools = {name: pool for each in contenders for name, pool in each.pools.items()}
        await stack.enter_async_context(
            Karpenter.open(sandbox, contenders[0].team, pools, consolidates=True, faster=FACTOR)
        )
        for pool in pools:
            # By default it would remove one node in ten at a time, each after its real half a minute.
            disruption = {"consolidationPolicy": "WhenEmpty", "budgets": [{"nodes": "100%"}]}
            await cluster.patch("NodePool", pool, {"spec": {"disruption": disruption}})
        await cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kueue-system"}})
        settings = Kueue.settings(patience)
        await stack.enter_async_context(kueue.running(sandbox, "kueue-system", "batch/job", tidy=False, **settings))
        for each in contenders:
            await each.make_queues(patience)
            await each.limit_scarce_pool(gpus // 2)

        lags = await play(cluster, contenders, jobs, end)
        results = {each.TITLE: await each.results(end) for each in contenders}
        assert not gatekeeper.faults(), gatekeeper.tails()
        work, gangs = sum(job.pods * job.lasts for job in jobs) / 60, sum(job.pods > 1 for job in jobs)
        report(f"day {seed}", f"{len(jobs)} Jobs, of which {gangs} are gangs, with {work:.1f} GPU-hours of work")
        for what in results[Ours.TITLE]:
            report(f"day {seed}, {what}", "; ".join(f"{title} {found[what]}" for title, found in results.items()))
        # On a busy machine the control plane's delays count as minutes of waiting, and set off timeouts.
        report(f"day {seed}, seconds to submit a Job", f"median {statistics.median(lags):.2f}, longest {max(lags):.2f}")
