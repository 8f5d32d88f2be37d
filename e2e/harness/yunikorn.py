"""YuniKorn's ConfigMaps and pods, the product in front of them, and the real scheduler."""

import asyncio
import base64
import gzip
import json
import os
import time

import pytest
import yaml

from e2e.harness.isolation import isolated, require_isolation
from e2e.harness.pods import condition, is_gated

BINARY = os.environ.get("YUNIKORN_BIN")
PARAMETERS = "yunikorn.apache.org/schedulingPolicyParameters"
PLACEHOLDER = "internal.yunikorn.apache.org/placeholder"


def leaf(name, cpu=None, guaranteed=None, **fields):
    amounts = {"max": cpu, "guaranteed": guaranteed}
    return {"name": name, "resources": {key: {"vcore": n} for key, n in amounts.items() if n}, **fields}


def queues_yaml(*queues, **partition):
    root = {"name": "root", "submitacl": "*", "queues": list(queues)}
    return yaml.safe_dump({"partitions": [{"name": "default", "queues": [root], **partition}]})


def gang(members, cpu, parameters=None):
    """The annotations of a member of one task group."""
    return {
        "yunikorn.apache.org/task-groups": json.dumps(
            [{"name": "g", "minMember": members, "minResource": {"cpu": str(cpu)}}]
        ),
        "yunikorn.apache.org/task-group-name": "g",
        **({PARAMETERS: parameters} if parameters else {}),
    }


class YuniKorn:
    """An installation in a namespace of its own, and one team's pods for it."""

    def __init__(self, team, home, gatekeeper, sandbox):
        self._team, self._home, self._gatekeeper, self._sandbox = team, home, gatekeeper, sandbox
        self.namespace = home.namespace

    @classmethod
    async def install(cls, team, gatekeeper, sandbox):
        """With the chart's settings for it. No controller runs yet, and the webhook fails open."""
        home = await team.neighbour()
        await gatekeeper.stop()
        await gatekeeper.install(await gatekeeper.render(yunikorn={"namespace": home.namespace}))
        return cls(team, home, gatekeeper, sandbox)

    async def configure(self, text, name="yunikorn-configs", packed=False):
        content = {"data": {"queues.yaml": text}}
        if packed:
            content = {"binaryData": {"queues.yaml.gz": base64.b64encode(gzip.compress(text.encode())).decode()}}
        await self._home.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, **content})

    async def guard(self):
        """Start the controller afresh, and wait until it leads and the webhook is live."""
        await self._gatekeeper.stop()
        replica = await self._gatekeeper.start("--yunikorn-namespace", self._home.namespace)
        await replica.until_leading()
        probe = self._team.manifest("probe", spec={"schedulerName": "yunikorn"})

        async def gates():
            return is_gated(await self._team.cluster.create(probe, dry_run=True))

        await self._team.cluster.until(gates, "the webhook to gate a pod", 60)

    async def pod(self, name, queue=None, app=None, **pod):
        """It is an application by itself unless `app` names one."""
        labels = {"yunikorn.apache.org/app-id": app or name, **({"yunikorn.apache.org/queue": queue} if queue else {})}
        return await self._team.pod(name, labels=labels, spec={"schedulerName": "yunikorn"}, **pod)

    async def placeholders(self):
        return {
            name
            for name, pod in (await self._team.pods()).items()
            if PLACEHOLDER in pod["metadata"].get("annotations", {})
        }

    async def unschedulable(self, at_least):
        """How many pods an autoscaler would buy nodes for, once five of the scheduler's scans have changed nothing."""

        async def count():
            pods = (await self._team.pods()).values()
            return sum(condition(pod, "PodScheduled").get("reason") == "Unschedulable" for pod in pods)

        async def reached():
            return await count() >= at_least

        await self._team.cluster.until(reached, f"{at_least} pods to be Unschedulable", 60)
        seen, since = await count(), time.monotonic()
        while time.monotonic() < since + 5:
            await asyncio.sleep(0.25)
            if seen != (seen := await count()):
                since = time.monotonic()
        return seen

    def scheduler(self):
        """YuniKorn has no setting for its REST server's address, and takes every interface. So it is isolated."""
        sandbox = self._sandbox
        env = {"KUBECONFIG": str(sandbox.kubeconfig), "NAMESPACE": self._home.namespace, "PATH": os.environ["PATH"]}
        return isolated(sandbox, "yunikorn", [BINARY], env)


def require_scheduler():
    if not BINARY:
        pytest.skip("needs YuniKorn's scheduler: set YUNIKORN_BIN to its path")
    require_isolation("YuniKorn's REST port")
