"""Gang Jobs whose pods each fill a node, and where those pods are."""

from e2e.harness.pods import is_gated, is_live
from gatekeeper import names

POOL = "example.com/pool"
ZONE = "topology.kubernetes.io/zone"
ATOMIC = {"className": "best-effort-atomic-scale-up.autoscaling.x-k8s.io"}


async def gang(team, name, queue, size=4, annotations=None, failures=0, **pod):
    """Each pod fills a node of 8 CPUs. The Job ends once it has counted more than `failures`."""
    notes = {names.GANG: "auto", **(annotations or {})}
    job = {"backoffLimit": failures}
    await team.job(name, queue=queue, parallelism=size, cpu=7, annotations=notes, job=job, **pod)


async def queue_of(team, flavors, **spec):
    """`flavors` has the further fields of each pool's flavor, best first."""
    listed = [{"name": await team.flavor(pool, {POOL: pool}, **fields)} for pool, fields in flavors.items()]
    return await team.queue("q", flavors=listed, **spec)


async def was_left_alone(team, name):
    """Whether a Job has never been suspended."""
    return (await team.get("Job", name))["metadata"]["generation"] == 1


async def places(team, name, label):
    """Sorted, for each live pod of a Job: that label of its node, `-` if it has no node, or `gated`."""
    pods = [pod for pod in (await team.pods(f"app={name}")).values() if is_live(pod)]
    nodes = {node["metadata"]["name"]: node["metadata"]["labels"] for node in await team.cluster.list("Node")}
    return sorted("gated" if is_gated(it) else nodes.get(it["spec"].get("nodeName"), {}).get(label, "-") for it in pods)


async def until_placed(team, name, label, wanted, timeout=30):
    async def placed():
        assert (found := await places(team, name, label)) == wanted.split(), found
        return True

    await team.cluster.until(placed, f"the pods of {name} to be at {wanted}", timeout)


async def refuse(team, name):
    """Give a Job's pod that has no node Karpenter's event for a NodePool at its limit. Returns the pod's name."""
    pod = next(pod["metadata"] for pod in (await team.pods(f"app={name}")).values() if "nodeName" not in pod["spec"])
    subject = {"kind": "Pod", **{key: pod[key] for key in ("namespace", "name", "uid")}}
    event = {"reason": "FailedScheduling", "message": "All instance types exceed limits", "involvedObject": subject}
    event |= {"source": {"component": "karpenter"}, "lastTimestamp": pod["creationTimestamp"]}
    await team.apply({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "refusal"}, **event})
    return pod["name"]


async def until_nothing_is_left(team):
    async def gone():
        kinds = ("ProvisioningRequest", "PodTemplate")
        return not [each for kind in kinds for each in await team.cluster.list(kind, team.namespace)]

    await team.cluster.until(gone, "the requests and templates to go")
