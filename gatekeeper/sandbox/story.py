"""The steps of `gatekeeper demo`. Every state that the demo prints is read back from the API server."""

import asyncio
import shlex
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gatekeeper import names
from gatekeeper.cli import answer, terminal
from gatekeeper.kube.errors import Unreachable
from gatekeeper.sandbox.cluster import Json
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.install import install
from gatekeeper.sandbox.kubelets import EXIT_CODE
from gatekeeper.sandbox.lease import vacate_lease
from gatekeeper.sandbox.processes import free_port
from gatekeeper.sandbox.programs import KUBERNETES, program
from gatekeeper.sandbox.replica import Replica, until_webhook_gates
from gatekeeper.sandbox.waiting import until
from gatekeeper.sources.pods.disruption import LET_GO
from gatekeeper.sources.queues.quotaqueue import API_VERSION

_NAMESPACE = "default"
_GPU, _MODEL = "nvidia.com/gpu", "example.com/gpu-model"
_STYLES = {"Running": "green", "Unschedulable": "red", "SchedulingGated": "yellow", "Succeeded": "dim"}


class _State(NamedTuple):
    #: A pod's phase or, while it has no node, the reason that autoscalers go by.
    word: str
    node: str


async def play(keep: bool, version: str | None) -> None:
    version = version or KUBERNETES
    _say(f"Starting a real Kubernetes {version} control plane on loopback. Only its kubelets are simulated.", "")
    async with Sandbox.start(version) as sandbox:
        story = _Story(sandbox)
        await story.without_the_gate()
        replica = await story.install()
        await story.with_the_gate()
        await story.a_gang()
        await story.flavors()
        await story.half_of_the_nodes()
        if not keep:
            _say("\nDone. Run it with --keep to try kubectl and gatekeeper on this cluster yourself.", "")
            return
        kubectl = await program("kubectl", version)
        waiting = next(name for name, state in (await story.states()).items() if state.word == "SchedulingGated")
        _say("\nThe cluster stays up until Ctrl-C. In another terminal:")
        print(f"  export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}")
        print(f"  export PATH={shlex.quote(f'{kubectl.parent}:{Path(sys.executable).parent}')}:$PATH")
        print(f"  export METRICS=http://{replica.metrics_address}/metrics")
        print(f"  kubectl get pods,qq\n  gatekeeper queues\n  gatekeeper why {waiting}")
        print(f"  kubectl annotate pod p4 {EXIT_CODE}=0    # p4 finishes")
        print("docs/tutorial.md goes on from here.", flush=True)
        while True:
            replica.process.check()
            # Scrape as Prometheus would, since a series of the usage counter is 0 in its first scrape.
            with suppress(Unreachable):
                await replica.get("/metrics")
            await asyncio.sleep(1)


class _Story:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._cluster = sandbox, sandbox.cluster

    async def without_the_gate(self) -> None:
        for name in ("node-1", "node-2"):
            await self._sandbox.kubelets.add_node(name, cpu=8, memory="64Gi")
        _say(
            "\n1. A team may use 10 CPUs and 100Gi, and two nodes cover that. It creates four pods of 5 CPUs and 50Gi."
        )
        await self._create_four({})
        await self._show(Running=2, Unschedulable=2)
        await self._cluster.delete_all("Pod", _NAMESPACE, grace=0)

    async def install(self) -> Replica:
        _say("\nInstalling manifests/install.yaml, and starting the controller.", "")
        port = free_port()
        await install(self._cluster, port)
        await vacate_lease(self._cluster)
        await self._apply("QuotaQueue", "team", {"max": {"cpu": 10, "memory": "100Gi"}})
        # Open, so that the tutorial's reader needs no token.
        replica = await Replica.start(self._sandbox, "--metrics-open", webhook_port=port, plain_metrics=True)
        await replica.until_leading()
        await until_webhook_gates(self._cluster)
        return replica

    async def with_the_gate(self) -> None:
        _say("\n2. The same four pods, in a QuotaQueue with that max.")
        await self._create_four({names.QUEUE: "team"})
        await self._show(Running=2, SchedulingGated=2)
        _say("\n3. p1 finishes, and the next in line is released.")
        await self._finish("p1")
        await self._show(Succeeded=1, Running=2, SchedulingGated=1)

    async def a_gang(self) -> None:
        _say("\n4. p2 and p3 finish, which leaves 5 CPUs free. A Job brings a gang of three 2-CPU pods. Two would fit.")
        await self._finish("p2", "p3")
        await self._settle(Succeeded=3, Running=1)
        for name in ("p1", "p2", "p3"):
            await self._cluster.delete("Pod", name, _NAMESPACE)
        template = _pod({names.QUEUE: "team", names.GANG_SIZE: "3"}, requests={"cpu": "2", "memory": "1Gi"})
        await self._create_job("gang", 3, template)
        first = min(await self._show(Running=1, SchedulingGated=3))
        _say(f"\n$ gatekeeper why {first}")
        terminal.show(
            terminal.console(), *answer.render(await answer.about(self._cluster.client, _NAMESPACE, first, None))
        )

    async def flavors(self) -> None:
        _say("\n5. Another team may use one L4 GPU, and after that one H100. It creates three pods that ask for a GPU.")
        for model in ("l4", "h100"):
            await self._sandbox.kubelets.add_node(f"{model}-node", labels={_MODEL: model}, allocatable={_GPU: 8})
            await self._apply("QuotaFlavor", model, {"nodes": {"matchLabels": {_MODEL: model}}, "resources": [_GPU]})
        await self._apply("QuotaQueue", "ml", {"flavors": [{"name": x, "max": {_GPU: 1}} for x in ("l4", "h100")]})
        for name in ("gpu1", "gpu2", "gpu3"):
            await self._create(name, _pod({names.QUEUE: "ml"}, limits={_GPU: "1"}))
        await self._show("gpu", Running=2, SchedulingGated=1)

    async def half_of_the_nodes(self) -> None:
        """This step removes what it makes, since the tutorial has no use for it."""
        models = {"b200": 2, "h200": 4}
        nodes = {f"{model}-{index}": model for model, count in models.items() for index in range(1, count + 1)}
        for node, model in nodes.items():
            await self._sandbox.kubelets.add_node(node, labels={_MODEL: model}, allocatable={_GPU: 8})
        _say(
            "\n6. A Job needs four B200 nodes at once, and the cloud has only two. Without a queue, it stays like this."
        )
        template = _pod({}, limits={_GPU: "8"})
        template["spec"]["nodeSelector"] = {_MODEL: "b200"}
        await self._create_job("train", 4, template)
        await self._show_gang(Running=2, Unschedulable=2)
        await self._delete_job("train")

        _say("\n7. The same Job as a gang, in a queue that lists B200 and then H200, and has a gangTimeout of 3 s.")
        for model in models:
            await self._apply("QuotaFlavor", model, {"nodes": {"matchLabels": {_MODEL: model}}, "resources": [_GPU]})
        await self._apply("QuotaQueue", "large", {"flavors": [{"name": x} for x in models], "gangTimeout": "3s"})
        await self._create_job("train", 4, _pod({names.QUEUE: "large", names.GANG: "auto"}, limits={_GPU: "8"}))
        fields = f"involvedObject.kind=Job,reason={LET_GO}"
        told = await until(lambda: self._cluster.list("Event", _NAMESPACE, fields=fields), "the gang to let go", 60)
        _say(f"   {LET_GO}: {told[0]['message']}", "")
        await self._show_gang(Running=4)
        await self._delete_job("train")
        for kind, made in (("QuotaQueue", ["large"]), ("QuotaFlavor", models), ("Node", nodes)):
            for name in made:
                await self._cluster.delete(kind, name)

    async def states(self, prefix: str = "") -> dict[str, _State]:
        states = {}
        for pod in await self._cluster.list("Pod", _NAMESPACE):
            reasons = [c.get("reason") for c in pod["status"].get("conditions", ()) if c["type"] == "PodScheduled"]
            if (name := pod["metadata"]["name"]).startswith(prefix):
                word = next(filter(None, reasons), pod["status"]["phase"])
                states[name] = _State(word, pod["spec"].get("nodeName", ""))
        return states

    async def _apply(self, kind: str, name: str, spec: Json) -> None:
        await self._cluster.apply({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})

    async def _create(self, name: str, pod: Json) -> None:
        pod["metadata"]["name"] = name
        await self._cluster.create({"apiVersion": "v1", "kind": "Pod", **pod})

    async def _create_job(self, name: str, pods: int, template: Json) -> None:
        spec = {"parallelism": pods, "completions": pods, "completionMode": "Indexed", "template": template}
        await self._cluster.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})

    async def _delete_job(self, name: str) -> None:
        await self._cluster.delete("Job", name, _NAMESPACE)
        await self._settle(name)

    async def _create_four(self, annotations: dict[str, str]) -> None:
        for name in ("p1", "p2", "p3", "p4"):
            await self._create(name, _pod(annotations, requests={"cpu": "5", "memory": "50Gi"}))

    async def _finish(self, *pods: str) -> None:
        for name in pods:
            await self._sandbox.kubelets.finish(await self._cluster.get("Pod", name, _NAMESPACE))

    async def _settle(self, prefix: str = "", /, **expected: int) -> dict[str, _State]:
        async def reached() -> list[dict[str, _State]] | None:
            before = await self.states(prefix)
            # A gated pod may be about to be released, so a state counts once it has lasted.
            await asyncio.sleep(0.5)
            counts = Counter(state.word for state in before.values())
            return [before] if counts == expected and before == await self.states(prefix) else None

        return (await until(reached, f"the pods to be {expected}", 60))[0]

    async def _show(self, prefix: str = "", /, **expected: int) -> dict[str, _State]:
        states = await self._settle(prefix, **expected)
        count = sum(state.word == "Unschedulable" for state in states.values())
        _print(states, "Pods that an autoscaler would buy nodes for", count)
        return states

    async def _show_gang(self, **expected: int) -> None:
        states = await self._settle("train", **expected)
        nodes = {state.node for state in states.values()}
        _print(states, "Nodes that are paid for and do no work", len(nodes) - 1 if "" in nodes else 0)


def _print(states: dict[str, _State], waste: str, count: int) -> None:
    rows = terminal.table("", "", "", "")
    for name, (word, node) in states.items():
        rows.add_row(" ", name, terminal.text(word, _STYLES.get(word, "")), node and f"on {node}")
    terminal.show(terminal.console(), rows, terminal.text(f"   {waste}: {count}", "red" if count else "green"))


def _pod(annotations: dict[str, str], **resources: dict[str, str]) -> Json:
    container = {"name": "main", "image": "busybox", "resources": resources}
    return {"metadata": {"annotations": annotations}, "spec": {"restartPolicy": "Never", "containers": [container]}}


def _say(line: str, style: str = "bold") -> None:
    terminal.console().print(line, style=style)
