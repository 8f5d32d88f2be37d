"""The life of an operator's object that waits suspended, runs, is reclaimed, and runs again."""

import asyncio

import pytest

from e2e.eviction.lending import lend
from e2e.harness.jobs import job_event, marker, until_held
from e2e.operators.samples import templates
from gatekeeper.sandbox.kubelets import STOP_SECONDS

#: Under `Auto` the leader suspends an object that has a deadline. Under `Suspend` the webhook does, at its creation.
WAYS = pytest.mark.parametrize(
    ("waiting", "crashes"), [("Suspend", False), ("Auto", True)], ids=["from its creation", "through crashes"]
)
DEADLINE = 600
_LONG_AGO = "2020-01-01T00:00:00Z"
_TIMEOUT = 90


class Life:
    """`sample` has `pods` pods, which request `cpu` in all and borrow the whole of another queue's guarantee."""

    def __init__(self, team, gatekeeper, sample, *needs, cpu, pods):
        """`needs` are objects that must exist before the sample."""
        self._objects = [*needs, sample]
        self._team, self._gatekeeper, self._cpu, self._pods = team, gatekeeper, cpu, pods
        self._kind, self._name = sample["kind"], sample["metadata"]["name"]

    async def _submit(self):
        for each in self._objects:
            each["metadata"]["namespace"] = self._team.namespace
            await self._team.apply(each)

    async def _lend(self, waiting):
        await self._team.somewhere_to_run()
        self._owner, borrower = await lend(self._team, self._cpu, self._cpu, waitingJobs=waiting)
        await self._team.default_queue(borrower)

    async def waits_runs_and_is_reclaimed(self, waiting, crashes):
        team, step = self._team, self._gatekeeper.restart if crashes else lambda: asyncio.sleep(0)
        await self._lend(waiting)
        await team.pod("first", queue=self._owner, cpu=self._cpu)
        await team.expect(running={"first"}, settle=0)
        await self._submit()
        if waiting == "Auto":
            await team.cluster.until(self._own_pods, "its first pod", _TIMEOUT)
        await step()
        await self._is_held()
        await step()
        await team.finish("first")
        await step()
        await self._runs()
        await team.pod("owed", queue=self._owner, cpu=self._cpu)
        await until_held(team, self._name, self._kind)
        await step()
        await team.expect(running={"owed"}, timeout=_TIMEOUT, settle=0)
        await self._is_held()
        await team.finish("owed")
        await self._runs()

    async def has_room_again_before_its_pods_have_stopped(self):
        team = self._team
        for template in templates(self._objects):
            template.setdefault("metadata", {}).setdefault("annotations", {})[STOP_SECONDS] = "8"
        await self._lend("Auto")
        await self._submit()
        before = await self._runs()
        await team.pod("owed", queue=self._owner, cpu=self._cpu)
        await team.expect(running=0, timeout=_TIMEOUT, settle=0)
        await team.queue("org", max={"cpu": 1000})
        await team.delete("owed")
        assert before.isdisjoint(await self._runs())

    async def has_room_again_while_an_ended_pod_lingers(self, cli):
        team = self._team
        await self._lend("Auto")
        await self._submit()
        await self._runs()
        pod = min(await team.pods())
        await team.cluster.patch("Pod", pod, {"metadata": {"finalizers": ["example.com/slow"]}}, team.namespace)
        await team.pod("owed", queue=self._owner, cpu=self._cpu)
        await team.expect(running={"owed"}, settle=0)
        await team.finish("owed")
        cause = f"its pod {pod} is still being deleted"
        assert cause in (await job_event(team, self._name, "ReleaseRefused"))["message"]
        assert cause in (await cli("release", "--all", "--yes", "-n", team.namespace, check=False)).stderr
        await team.cluster.patch("Pod", pod, {"metadata": {"finalizers": None}}, team.namespace)
        await self._runs()

    async def succeeds(self):
        """End the pods that run, and see that the object completes."""
        await self._team.finish(*(await self._team.expect(settle=0))["running"])

        async def ended():
            return _conditions(await self._team.get(self._kind, self._name)) & {"Succeeded", "Completed", "Complete"}

        await self._team.cluster.until(ended, f"the {self._kind} to complete", _TIMEOUT)
        await self._is_unharmed()

    async def _own_pods(self):
        return [pod for name, pod in (await self._team.pods()).items() if name not in ("first", "owed")]

    async def _is_held(self):
        """Wait until no pod is left. Then make every start time old, as if the wait had outlasted any deadline."""
        team = self._team

        async def has_no_pods():
            await until_held(team, self._name, self._kind)
            return not await self._own_pods()

        await team.cluster.until(has_no_pods, "its pods to go", _TIMEOUT)
        for kind in (self._kind, "Job"):
            for each in await team.cluster.list(kind, team.namespace):
                if "startTime" in each.get("status", ()):
                    name, old = each["metadata"]["name"], {"status": {"startTime": _LONG_AGO}}
                    await team.cluster.patch(kind, name, old, team.namespace, subresource="status")

    async def _runs(self):
        """Returns the UIDs of its pods."""
        await self._team.expect(running=self._pods, gated=0, timeout=_TIMEOUT, settle=1)
        await self._is_unharmed()
        return {pod["metadata"]["uid"] for pod in await self._own_pods() if "deletionTimestamp" not in pod["metadata"]}

    async def _is_unharmed(self):
        own, children = (
            await self._team.get(self._kind, self._name),
            await self._team.cluster.list("Job", self._team.namespace),
        )
        assert marker(own) is None
        for each in (own, *children):
            status = each.get("status", {})
            counts = status, *status.get("replicaStatuses", {}).values(), *status.get("replicatedJobsStatus", ())
            assert not any(it.get("failed") or it.get("restarts") for it in counts), status
            assert not _conditions(each) & {"Failed", "FailureTarget", "Restarting"}, status
            assert status.get("jobDeploymentStatus") not in ("Failed", "ValidationFailed"), status


def _conditions(obj):
    return {each["type"] for each in obj.get("status", {}).get("conditions", ()) if each["status"] == "True"}
