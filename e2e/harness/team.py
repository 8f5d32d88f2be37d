"""One test's corner of the cluster: a namespace, a prefix for queue names, and terse builders."""

import asyncio
import secrets
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import pytest
import yaml

from e2e.harness.pods import condition, is_gated, is_live, template
from gatekeeper import names
from gatekeeper.kube import eviction, provisioning
from gatekeeper.kube.errors import ApiError
from gatekeeper.kube.rights import allowed
from gatekeeper.sandbox.kubelets import EXIT_CODE, Kubelets

EVICTION = Path(__file__).parents[2] / "manifests" / "eviction.yaml"
PROVISIONING = EVICTION.with_name("provisioning.yaml")
SETTLE = 0.3
TIMEOUT = 30


class Team:
    """Builders of pods and workloads take the keywords of `pods.template`."""

    def __init__(self, cluster, sandbox, cleanup):
        self.cluster = cluster
        self.namespace = f"t{secrets.token_hex(3)}"
        self.prefix = f"{self.namespace}-"
        self._sandbox = sandbox
        self._cleanup = cleanup

    @classmethod
    @asynccontextmanager
    async def open(cls, cluster, sandbox):
        async with AsyncExitStack() as cleanup:
            self = cls(cluster, sandbox, cleanup)
            await cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})
            try:
                await cluster.until(lambda: self.get("ServiceAccount", "default"), "the service account")
                yield self
            finally:
                await self._empty_namespace()

    async def neighbour(self):
        """Another team, which goes when this one does."""
        return await self._cleanup.enter_async_context(Team.open(self.cluster, self._sandbox))

    async def apply(self, obj):
        """Apply any object, in our namespace unless it names another, and delete it after the test."""
        metadata = {"namespace": self.namespace, **obj["metadata"]}
        await self.cluster.apply({**obj, "metadata": metadata})
        self._cleanup.push_async_callback(self.cluster.delete, obj["kind"], metadata["name"], metadata["namespace"])
        if obj["kind"] == "PriorityClass":
            probe = self.manifest("probe", spec={"priorityClassName": metadata["name"]})
            await self.cluster.until(lambda: self.cluster.create(probe, dry_run=True), "admission to know the class")

    async def get(self, kind, name):
        return await self.cluster.get(kind, name, self.namespace)

    async def queue(self, name, *, wait=True, **spec):
        """Create or replace a queue, and return its full name. Only `root` gets no prefix."""
        if name != "root" and not name.startswith(self.prefix):
            name = self.prefix + name
        await self.apply(
            {
                "apiVersion": f"{names.GROUP}/v1alpha1",
                "kind": "QuotaQueue",
                "metadata": {"name": name},
                "spec": spec,
            }
        )

        async def ready():
            queue = await self.get("QuotaQueue", name)
            found, generation = condition(queue, "Ready"), queue["metadata"]["generation"]
            assert found.get("status") == "True", queue.get("status")
            return found.get("observedGeneration", generation) == generation

        if wait:
            await self.cluster.until(ready, f"the queue {name} to be Ready")
        return name

    async def flavor(self, name, labels=None, **spec):
        """Create or replace a flavor of the nodes with these labels, and return its full name."""
        metadata, spec = {"name": self.prefix + name}, {"nodes": {"matchLabels": labels}, **spec}
        await self.apply(
            {"apiVersion": f"{names.GROUP}/v1alpha1", "kind": "QuotaFlavor", "metadata": metadata, "spec": spec}
        )
        return metadata["name"]

    async def status(self, queue):
        return (await self.get("QuotaQueue", queue)).get("status", {})

    async def default_queue(self, queue):
        """Label the namespace, and wait until both the API server and the webhook have noticed."""
        labels = {names.DEFAULT_QUEUE: queue}
        await self.cluster.patch("Namespace", self.namespace, {"metadata": {"labels": labels}})

        async def stamped():
            pod = await self.cluster.create(self.manifest("probe"), dry_run=True)
            return pod["metadata"].get("annotations", {}).get(names.QUEUE, "").endswith(queue)

        await self.cluster.until(stamped, "the webhook to apply the default queue")

    def manifest(self, name, **pod):
        """A pod, not yet created."""
        body = template(**pod)
        body["metadata"] |= {"name": name, "namespace": self.namespace}
        return {"apiVersion": "v1", "kind": "Pod", **body}

    async def pod(self, name, **pod):
        return await self.cluster.create(self.manifest(name, **pod))

    async def job(self, name, *, parallelism=1, completions=None, job=None, **pod):
        """`job` adds fields to the Job's spec. Its pods have the label `app=NAME`, as do all workloads'."""
        spec = {"parallelism": parallelism, "completions": completions or parallelism, **(job or {})}
        return await self._workload("batch/v1", "Job", name, spec, pod)

    async def deployment(self, name, *, replicas=1, deployment=None, **pod):
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, **(deployment or {})}
        return await self._workload("apps/v1", "Deployment", name, spec, {"restart": "Always", **pod})

    async def statefulset(self, name, *, replicas=1, statefulset=None, **pod):
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, **(statefulset or {})}
        return await self._workload("apps/v1", "StatefulSet", name, spec, {"restart": "Always", **pod})

    async def daemonset(self, name, **pod):
        spec = {"selector": {"matchLabels": {"app": name}}}
        return await self._workload("apps/v1", "DaemonSet", name, spec, {"restart": "Always", **pod})

    async def budget(self, name, **spec):
        """A PodDisruptionBudget for the pods with the label `app=NAME`. Returns once it has counted them."""
        spec["selector"] = {"matchLabels": {"app": name}}
        await self.apply(
            {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec}
        )

        async def counted():
            status = (await self.get("PodDisruptionBudget", name))["status"]
            return status["currentHealthy"] == len(await self.pods(f"app={name}"))

        await self.cluster.until(counted, f"the budget {name} to count its pods")

    async def may_evict(self):
        """Grant the controller the right to evict, until the test ends."""
        for obj in filter(None, yaml.safe_load_all(EVICTION.read_text())):
            await self.apply(obj)
        account = (names.PRODUCT, names.PRODUCT)
        await self.cluster.until(lambda: allowed(self.cluster.client, eviction.RIGHT, account), "the right")

    async def may_provision(self):
        """Grant the controller the right to make ProvisioningRequests, until the test ends."""
        for obj in filter(None, yaml.safe_load_all(PROVISIONING.read_text())):
            await self.apply(obj)
        account, right = (names.PRODUCT, names.PRODUCT), provisioning.RIGHTS[0]
        await self.cluster.until(lambda: allowed(self.cluster.client, right, account), "the right")

    async def node(self, name="node", **shape):
        """Add a simulated node (see `Kubelets.add_node`), and return its full name."""
        if not self._sandbox:
            pytest.skip("needs a simulated node, which only the sandbox has")
        name = self.prefix + name
        await self._sandbox.kubelets.add_node(name, **shape)
        self._cleanup.push_async_callback(self.cluster.delete, "Node", name)
        return name

    async def somewhere_to_run(self):
        """Let small pods run. The sandbox has no nodes of its own, and an existing cluster does."""
        if self._sandbox:
            await self.node("roomy", cpu=1000, memory="4Ti", allocatable={"pods": 10000})

    async def pods(self, selector=None):
        """Our pods, by name."""
        return {pod["metadata"]["name"]: pod for pod in await self.cluster.list("Pod", self.namespace, selector)}

    async def expect(self, *, released=None, gated=None, running=None, selector=None, timeout=TIMEOUT, settle=SETTLE):
        """Wait until exactly these pods, or this many, are in each state given, and see that it lasts.

        Finished and terminating pods are in no state. Returns the names in each.
        """
        wanted = {"released": released, "gated": gated, "running": running}

        async def holds():
            live = {name: pod for name, pod in (await self.pods(selector)).items() if is_live(pod)}
            seen = {
                "released": {name for name, pod in live.items() if not is_gated(pod)},
                "gated": {name for name, pod in live.items() if is_gated(pod)},
                "running": {name for name, pod in live.items() if pod["status"]["phase"] == "Running"},
            }
            for state, want in wanted.items():
                if want is not None:
                    same = len(seen[state]) == want if isinstance(want, int) else seen[state] == set(want)
                    assert same, f"wanted {state}={want}, but " + ", ".join(
                        f"{each}={sorted(pods)}" for each, pods in seen.items()
                    )
            return seen

        seen = await self.cluster.until(holds, "the pods", timeout)
        settled = time.monotonic() + settle
        while time.monotonic() < settled:
            await asyncio.sleep(0.1)
            seen = await holds()
        return seen

    async def finish(self, *pods, succeeded=True):
        """End these pods, by name. A real kubelet restarts those of a Deployment or StatefulSet instead."""
        for name in pods:
            if self._sandbox:
                await self._sandbox.kubelets.finish(await self.get("Pod", name), succeeded)
            else:
                await self._finish_for_real(name, succeeded)

    async def delete(self, *pods, grace=None):
        for name in pods:
            await self.cluster.delete("Pod", name, self.namespace, grace=grace)

    async def events(self, pod, reason=None):
        """A pod's events. With `reason`, waits until there is such an event, and returns only those."""
        fields = f"involvedObject.kind=Pod,involvedObject.name={pod}"

        async def found():
            events = await self.cluster.list("Event", self.namespace, fields=fields)
            matching = [event for event in events if reason in (None, event["reason"])]
            assert matching or not reason, [(event["reason"], event["message"]) for event in events]
            return matching

        return await (self.cluster.until(found, f"a {reason} event on {pod}") if reason else found())

    async def _workload(self, api_version, kind, name, spec, pod):
        """Create it, or update it if this is the second call."""
        body = template(**pod)
        body["metadata"]["labels"]["app"] = name
        await self.apply(
            {
                "apiVersion": api_version,
                "kind": kind,
                "metadata": {"name": name},
                "spec": {**spec, "template": body},
            }
        )
        return await self.get(kind, name)

    async def _finish_for_real(self, name, succeeded):
        patch = {"metadata": {"annotations": {EXIT_CODE: "0" if succeeded else "1"}}}
        pod = await self.cluster.patch("Pod", name, patch, self.namespace)
        if "nodeName" not in pod["spec"]:
            # No kubelet will ever report on a pod that no node holds.
            await Kubelets(self.cluster.client).finish(pod, succeeded)

        async def ended():
            return not is_live(await self.get("Pod", name))

        await self.cluster.until(ended, f"{name} to end", 120)

    async def _empty_namespace(self):
        """Free our quota now. The namespace controller would start only after 5 s."""
        # First, since a terminating namespace refuses the replacements that workloads would make.
        await self.cluster.delete("Namespace", self.namespace)

        async def emptied():
            await self.cluster.delete_all("Pod", self.namespace, grace=0)
            left = await self.pods()
            for name in left:
                with suppress(ApiError):
                    await self.cluster.patch("Pod", name, {"metadata": {"finalizers": None}}, self.namespace)
            return not left

        await self.cluster.until(emptied, f"the pods of {self.namespace} to go", 120)
