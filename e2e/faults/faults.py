"""The faults. Each returns only once it has really struck, and leaves two replicas running."""

import asyncio
import re
import signal

from e2e.faults import proxy as wire
from gatekeeper import names
from gatekeeper.sandbox.waiting import until

PATIENCE = 120
#: How many of each in 200. Most of a run's time goes to the few that cost a lease or a watch's timeout.
MIX = {
    "kill_in_mid_gang": 4,
    "freeze_past_the_lease": 3,
    "restart_the_api_server": 2,
    "silence_the_pod_watch": 1,
    "delete_pods_with_no_leader": 4,
    "stop_in_mid_gang": 4,
    "expire_the_pod_watch": 26,
    "reply_429": 22,
    "reply_500": 28,
    "cut_the_watches": 28,
    "stall_the_pod_watch": 20,
    "lose_answers": 36,
    "recreate_a_pod": 22,
}
#: And so many more where real Jobs run.
JOB_MIX = {"kill_after_a_write_to_a_job": 4, "lose_answers_about_jobs": 12, "refuse_writes_to_jobs": 8}


def deal(count, random, mix=MIX):
    """`count` faults in the mix's proportions, with every kind among them if there is room."""
    rest = [name for name, share in mix.items() for _ in range(share - 1)]
    random.shuffle(rest)
    # The silent watch goes last, so that the shortest runs can leave out its half minute.
    kinds = sorted(mix, key=lambda name: name == "silence_the_pod_watch")
    hand = ((kinds + rest) * (count // sum(mix.values()) + 1))[:count]
    random.shuffle(hand)
    return hand


def _releases(pattern):
    return lambda request: wire.is_release(request) and re.search(f"/{pattern}$", request.path)


class Faults:
    def __init__(self, sandbox, gatekeeper, proxy, workload, ledger, random):
        self._sandbox, self._gatekeeper, self._proxy = sandbox, gatekeeper, proxy
        self._workload, self._ledger, self._random = workload, ledger, random

    async def kill_in_mid_gang(self):
        with self._proxy.fault(_releases(r"size\d+-2"), wire.swallow) as fault:
            leader = await self._gatekeeper.leader()
            await until(lambda: fault.hits and self._split_gang(), "a gang to be released in part", PATIENCE)
            await leader.process.kill()
        await self._replace()

    async def stop_in_mid_gang(self):
        with self._proxy.fault(_releases(r"size\d+-2"), wire.refuse(429, retry_after=1)) as fault:
            leader = await self._gatekeeper.leader()
            await until(lambda: fault.hits and self._split_gang(), "a gang to be released in part", PATIENCE)
            assert await leader.process.stop() == 0
        await self._replace()

    async def freeze_past_the_lease(self):
        """It wakes with releases decided and unsent, after its successor has spent their quota."""
        leader, holder = await self._gatekeeper.leader(), await self._holder()
        with self._proxy.fault(wire.is_release, wire.swallow) as fault:
            await until(lambda: fault.hits, "a release", PATIENCE)
            # At rest no write is between its last check and the wire, which is the promise's stated exception.
            async with self._workload.paused():
                await asyncio.sleep(0.5)
                leader.process.send_signal(signal.SIGSTOP)

        async def succeeded():
            return await self._holder() != holder

        async def stood_down():
            return await leader.ready() and not await leader.leading()

        await until(succeeded, "the standby to take the lease", PATIENCE)
        await self._more_releases(30)
        leader.process.send_signal(signal.SIGCONT)
        await until(stood_down, "the old leader to stand down", PATIENCE)

    async def restart_the_api_server(self):
        await self._sandbox.restart_apiserver()
        await self._more_releases(1)

    async def delete_pods_with_no_leader(self):
        async with self._workload.paused():
            await until(self._workload.is_served, "the queues to fill", PATIENCE)
            leader = await self._gatekeeper.leader()
            for replica in sorted(self._gatekeeper.replicas, key=lambda replica: replica is leader):
                assert await replica.process.stop() == 0
            await self._workload.end_some(10)
            await asyncio.gather(self._replace(), self._replace())

    async def expire_the_pod_watch(self):
        """The deletions in the gap are never sent, so only a list can reveal them."""
        streams = await self._stall_pod_watches()
        await self._workload.end_some(3)
        await self._strike(wire.is_pod_watch, wire.expire, len(streams), lambda: [each.cut() for each in streams])

    async def silence_the_pod_watch(self):
        streams = set(await self._stall_pod_watches())
        await until(lambda: streams.isdisjoint(self._proxy.watches()), "the watches to be given up", PATIENCE)

    async def stall_the_pod_watch(self):
        streams = await self._stall_pod_watches()
        await asyncio.sleep(self._random.uniform(0.2, 1))
        for stream in streams:
            stream.resume()

    async def cut_the_watches(self):
        await self._pod_watches()
        self._cut_all()

    async def reply_429(self):
        await self._refuse(wire.refuse(429, retry_after=1))

    async def reply_500(self):
        await self._refuse(wire.refuse(500))

    async def lose_answers(self):
        """A PATCH is applied, and its sender hears nothing, or that it failed."""
        instead = self._random.choice((wire.hang_up, wire.swallow, wire.refuse(504)))
        await self._strike(wire.is_release, wire.applied_then(instead), self._random.randint(1, 3))

    async def kill_after_a_write_to_a_job(self):
        leader = await self._gatekeeper.leader()
        await self._strike(wire.is_job_write, wire.applied_then(wire.swallow), 1)
        await leader.process.kill()
        await self._replace()

    async def lose_answers_about_jobs(self):
        instead = self._random.choice((wire.hang_up, wire.swallow, wire.refuse(504)))
        await self._strike(wire.is_job_write, wire.applied_then(instead), self._random.randint(1, 3))

    async def refuse_writes_to_jobs(self):
        await self._strike(wire.is_job_write, wire.refuse(500), self._random.randint(1, 4))

    async def recreate_a_pod(self):
        """Between a release's sending and its arrival, the pod's name passes to one that must never run."""
        while not await self._recreate_under_a_release():
            pass

    async def _recreate_under_a_release(self):
        """False if a tenant got to the pod first."""
        held, replaced, over = [], asyncio.Event(), asyncio.Event()

        async def delay(request, forward):
            held.append(request.path.rpartition("/")[2])
            try:
                await replaced.wait()
                return await forward()
            finally:
                over.set()

        with self._proxy.fault(_releases(r"lone\d+-0"), delay, 1):
            [name] = await until(lambda: held, "a release", PATIENCE)
        struck = await self._workload.recreate(name.removesuffix("-0"))
        replaced.set()
        await over.wait()
        if struck:
            await self._workload.delete(name)
        return struck

    async def _refuse(self, action):
        """Whatever comes next: releases, renewals and status, and half of the time new watches too."""
        await self._strike(
            wire.anything, action, self._random.randint(2, 8), self._random.choice((self._cut_all, lambda: None))
        )

    async def _strike(self, matches, action, times, provoke=lambda: None):
        with self._proxy.fault(matches, action, times) as fault:
            provoke()
            await until(lambda: len(fault.hits) == times, "the fault to strike", PATIENCE)

    def _cut_all(self):
        for stream in self._proxy.watches():
            stream.cut()

    def _split_gang(self):
        """A gang of which only the member that we hold back is left gated."""
        return any(
            key.startswith("size") and len(self._ledger.groups[key].gated) == 1 for key in self._ledger.in_part()
        )

    async def _stall_pod_watches(self):
        for stream in (streams := await self._pod_watches()):
            stream.stall()
        return streams

    async def _pod_watches(self):
        """The leader's and the standby's."""

        def open_ones():
            streams = self._proxy.watches(wire.is_pod_watch)
            return [each for each in streams if each.request.transport and not each.request.transport.is_closing()]

        return await until(open_ones, "a replica to watch pods", PATIENCE)

    async def _more_releases(self, count):
        goal = self._ledger.releases + count
        await until(lambda: self._ledger.releases >= goal, "releases to resume", PATIENCE)

    async def _holder(self):
        return (await self._sandbox.cluster.get("Lease", names.LEASE, names.PRODUCT))["spec"]["holderIdentity"]

    async def _replace(self):
        await self._gatekeeper.start(server=self._proxy.url)
        await self._gatekeeper.leader()
