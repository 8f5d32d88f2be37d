"""What a gang of four costs if its first pool can supply two nodes: with no gate, with Kueue, and with the product.

The three run at once under one real Karpenter, each in two pools of its own, and with no timing changed. A node is idle
from its purchase until its removal, except while it holds a pod of a gang that runs whole.
"""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack

from e2e.autoscalers.pools import POOL, plain
from e2e.autoscalers.running import Karpenter
from e2e.harness.balancer import Balancer
from e2e.harness.landing import gang, queue_of
from e2e.harness.pods import is_live
from e2e.harness.product import Gatekeeper
from e2e.harness.team import Team
from e2e.operators import kueue
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.waiting import in_background

HORIZON = 720
SIZE = 4
CONTENDERS = {"plain": "no gate", "kueue": "Kueue", "ours": "quota-gatekeeper"}
#: Each contender's pools, best first.
POOLS = {"scarce": plain(most=2), "roomy": plain(2)}


def pools_of(contender):
    return {f"{contender}-{name}": pool for name, pool in POOLS.items()}


async def queue_in_kueue(team):
    cluster, pools = team.cluster, pools_of("kueue")
    flavors = [{"name": pool, "resources": [{"name": "cpu", "nominalQuota": 1000}]} for pool in pools]
    spec = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}]}
    await cluster.apply(
        *(kueue.manifest("ResourceFlavor", pool, {"nodeLabels": {POOL: pool}}) for pool in pools),
        kueue.manifest("ClusterQueue", "q", spec),
        kueue.manifest("LocalQueue", "default", {"clusterQueue": "q"}, namespace=team.namespace),
    )
    await kueue.until_active(cluster, team.namespace)


async def follow(cluster, teams, horizon):
    """By contender: the idle node-seconds, and the seconds until the gang ran if it did."""
    idle, ran = Counter(), {}
    started = last = time.monotonic()
    while last < started + horizon:
        await asyncio.sleep(1)
        claims, pods = await cluster.list("NodeClaim"), await cluster.list("Pod")
        now = min(time.monotonic(), started + horizon)
        for name, team in teams.items():
            own = [pod for pod in pods if pod["metadata"]["namespace"] == team.namespace and is_live(pod)]
            runs = sum(pod["status"]["phase"] == "Running" for pod in own) == SIZE
            bought = sum(claim["metadata"]["labels"][POOL] in pools_of(name) for claim in claims)
            idle[name] += (bought - SIZE * runs) * (now - last)
            if runs:
                ran.setdefault(name, now - started)
        last = now
    return idle, ran


async def compare(report, horizon):
    async with AsyncExitStack() as stack:
        sandbox, balancer = await stack.enter_async_context(Sandbox.start()), Balancer()
        await stack.enter_async_context(in_background(balancer.run()))
        await Gatekeeper(cluster := sandbox.cluster, sandbox, balancer).reset()
        teams = {name: await stack.enter_async_context(Team.open(cluster, sandbox)) for name in CONTENDERS}
        pools = {name: pool for contender in CONTENDERS for name, pool in pools_of(contender).items()}
        await stack.enter_async_context(Karpenter.open(sandbox, teams["plain"], pools, consolidates=True))
        await cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kueue-system"}})
        await stack.enter_async_context(kueue.running(sandbox, "kueue-system", "batch/job"))
        await queue_in_kueue(teams["kueue"])
        queue = await queue_of(teams["ours"], {pool: {} for pool in pools_of("ours")})

        await asyncio.gather(
            # With no gate, only a selector keeps all of a Job on one kind of node.
            teams["plain"].job("train", parallelism=SIZE, cpu=7, spec={"nodeSelector": {POOL: "plain-scarce"}}),
            # Kueue gives this Job the namespace's queue that is named `default`.
            teams["kueue"].job("train", parallelism=SIZE, cpu=7),
            gang(teams["ours"], "train", queue, SIZE),
        )
        taken = cluster.until(lambda: cluster.list("Workload", teams["kueue"].namespace), "Kueue to take its Job")
        (idle, ran), _ = await asyncio.gather(follow(cluster, teams, horizon), taken)
        for name, title in CONTENDERS.items():
            fate = f"ran after {ran[name]:.0f} s" if name in ran else "never ran"
            report(f"half of a gang's nodes, {title}", f"{idle[name]:.0f} idle node-seconds in {horizon} s; {fate}")
