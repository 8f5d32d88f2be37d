"""Stand-ins for kubelets, the only simulated part of the sandbox. They report; they run nothing."""

import asyncio
import math
from collections.abc import Collection, Mapping
from datetime import UTC, datetime

import msgspec

from gatekeeper import names
from gatekeeper.kube.client import STRATEGIC_MERGE, Client
from gatekeeper.kube.errors import ApiError, Backoff, Unreachable
from gatekeeper.kube.watch import Watch
from gatekeeper.kube.wire import Container, Pod
from gatekeeper.sandbox.cluster import Json
from gatekeeper.sandbox.waiting import in_background

#: Annotate a running pod with this, and its containers exit with that code.
EXIT_CODE = f"sandbox.{names.GROUP}/exit-code"

#: Annotate a pod with these to set the seconds that its containers take to start, and to stop. `inf` is never.
START_SECONDS, STOP_SECONDS = (f"sandbox.{names.GROUP}/{each}-seconds" for each in ("start", "stop"))
_USUAL_SECONDS = 0.1

_WORKERS = 8
_TERMINATED_BY_SIGNAL = 143


class Kubelets:
    """Simulates every node's kubelet from one watch. There are no heartbeats: nothing in the sandbox checks them."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._dead: set[str] = set()
        #: The latest state of each pod that needs a write. Each is queued, or on a dead node.
        self._due: dict[str, Pod] = {}
        #: Each pod's present step, and when that step ends.
        self._steps: dict[str, tuple[str, float]] = {}
        self._queue: asyncio.Queue[str] = asyncio.Queue()

    async def add_node(
        self,
        name: str,
        cpu: float | str = 8,
        memory: str = "32Gi",
        labels: Mapping[str, str] | None = None,
        allocatable: Mapping[str, int | str] | None = None,
    ) -> None:
        """Register a Ready node. `allocatable` adds resources, or raises `pods` from 110."""
        amounts = {
            "cpu": cpu,
            "memory": memory,
            "ephemeral-storage": "1Ti",
            "pods": 110,
            **(allocatable or {}),
        }
        capacity = {resource: str(amount) for resource, amount in amounts.items()}
        usual = {
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "node.kubernetes.io/instance-type": f"sandbox-{cpu}-{memory}",
        }
        node = {
            "metadata": {"name": name, "labels": {**usual, **(labels or {})}},
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            },
        }
        await self._client.request("POST", "/api/v1/nodes", node)

    def mark_dead(self, node: str) -> None:
        """Silence a node's kubelet: its pods no longer start, and stay Terminating once deleted."""
        self._dead.add(node)

    def revive(self, node: str) -> None:
        self._dead.discard(node)
        for uid in self._due:
            self._queue.put_nowait(uid)

    async def finish(self, pod: Json, succeeded: bool = True) -> None:
        """End a pod's containers. The pod need not be on a node."""
        ending = msgspec.convert(pod, Pod)
        await self._report(ending, _ended(ending, 0 if succeeded else 1), uid=ending.metadata.uid)

    async def run(self) -> None:
        async with in_background(*(self._work() for _ in range(_WORKERS))):
            await Watch(self._client, "/api/v1/pods", Pod, self, {"fieldSelector": "spec.nodeName!="}).run()

    def changed(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        if _is_terminating(pod) or pod.status.phase == "Pending" or _is_exiting(pod) or _is_resizing(pod):
            self._due[uid], loop = pod, asyncio.get_running_loop()
            step, seconds = _next_step(pod)
            if self._steps.get(uid, ("", 0))[0] != step:
                self._steps[uid] = step, loop.time() + seconds
            if (ready := self._steps[uid][1]) < math.inf:
                loop.call_at(ready, self._queue.put_nowait, uid)
        else:
            self._due.pop(uid, None)

    def deleted(self, uid: str, last: Pod | None) -> None:
        self._steps.pop(uid, None)
        self._due.pop(uid, None)

    def uids(self) -> Collection[str]:
        return self._due.keys()

    async def _work(self) -> None:
        backoff = Backoff(longest=1.0)
        while True:
            uid = await self._queue.get()
            if uid not in self._due or self._due[uid].spec.node_name in self._dead:
                continue
            if asyncio.get_running_loop().time() + 0.01 < self._steps[uid][1]:
                continue
            pod = self._due.pop(uid)
            try:
                await self._advance(pod)
                backoff.reset()
            except (ApiError, Unreachable) as error:
                if isinstance(error, Unreachable) or error.transient:
                    self.changed(self._due.get(uid, pod))
                    await asyncio.sleep(backoff.delay(error))
                # With 404 and 409 the pod has changed, and the watch is about to say how.
                elif error.status not in (404, 409):
                    raise

    async def _advance(self, pod: Pod) -> None:
        """Move a pod one step through its life. The watch event for this write prompts the next step."""
        version = pod.metadata.resource_version
        if _is_exiting(pod):
            code = int(pod.metadata.annotations[EXIT_CODE])
            await self._report(pod, _ended(pod, code), resourceVersion=version)
        elif not _is_terminating(pod):
            await self._report(pod, _running(pod), resourceVersion=version)
        elif pod.status.phase not in ("Succeeded", "Failed"):
            await self._report(pod, _ended(pod, _TERMINATED_BY_SIGNAL), resourceVersion=version)
        else:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
            await self._client.request("DELETE", _path(pod), options)

    async def _report(self, pod: Pod, status: Json, **preconditions: str) -> None:
        patch = {"metadata": preconditions, "status": status}
        await self._client.request("PATCH", f"{_path(pod)}/status", patch, content_type=STRATEGIC_MERGE)


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.metadata.namespace}/pods/{pod.metadata.name}"


def _next_step(pod: Pod) -> tuple[str, float]:
    """What a pod's kubelet does next, and how many seconds that takes."""
    if _is_terminating(pod):
        step = STOP_SECONDS if pod.status.phase == "Running" and not _is_exiting(pod) else ""
    else:
        step = START_SECONDS if pod.status.phase == "Pending" else ""
    try:
        return step, max(float(pod.metadata.annotations.get(step, _USUAL_SECONDS)), 0) if step else 0
    except ValueError:
        return step, _USUAL_SECONDS


def _is_terminating(pod: Pod) -> bool:
    return pod.metadata.deletion_timestamp is not None


def _is_exiting(pod: Pod) -> bool:
    code = pod.metadata.annotations.get(EXIT_CODE, "")
    return pod.status.phase == "Running" and code.isdecimal() and len(code) <= 3


def _is_resizing(pod: Pod) -> bool:
    # An API server without in-place resize drops `resources` from the status.
    wanted = {container.name: container.resources for container in pod.spec.containers}
    return pod.status.phase == "Running" and any(
        status.resources not in (None, wanted[status.name]) for status in pod.status.container_statuses
    )


def _running(pod: Pod) -> Json:
    now = _now()
    return {**_status(pod, "Running", {"running": {"startedAt": now}}), "startTime": now}


def _ended(pod: Pod, exit_code: int) -> Json:
    return _status(pod, "Failed" if exit_code else "Succeeded", _exited(exit_code))


def _status(pod: Pod, phase: str, state: Json) -> Json:
    ready = phase == "Running"
    conditions = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
    return {
        "phase": phase,
        "conditions": [
            {"type": kind, "status": str(holds), "lastTransitionTime": _now()} for kind, holds in conditions.items()
        ],
        "containerStatuses": [_container(container, state) for container in pod.spec.containers],
        "initContainerStatuses": [
            _container(container, state if container.restart_policy == "Always" else _exited(0))
            for container in pod.spec.init_containers
        ],
    }


def _container(container: Container, state: Json) -> Json:
    return {
        "name": container.name,
        "state": state,
        "started": "running" in state,
        "ready": "running" in state,
        "allocatedResources": container.resources.requests,
        "resources": msgspec.to_builtins(container.resources),
    }


def _exited(code: int) -> Json:
    return {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": _now()}}


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
