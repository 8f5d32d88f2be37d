"""What an earlier release stored opens after an upgrade. That release's own chart and code run first."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from e2e.harness.balancer import Balancer
from e2e.harness.commands import Command, post_renderer
from e2e.harness.pods import condition, is_gated
from e2e.harness.product import Gatekeeper
from gatekeeper import names
from gatekeeper.core.model import quantity
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.install import adapted
from gatekeeper.sandbox.lease import vacate_lease
from gatekeeper.sandbox.programs import program
from gatekeeper.sandbox.replica import until_webhook_gates
from gatekeeper.sandbox.waiting import in_background

pytestmark = pytest.mark.sandbox

GPU = "nvidia.com/gpu"
ROOT = Path(__file__).parents[2]
FIRST, WITH_FLAVORS = "a9d9fa24470da73efb3fc1316d669270ac750621", "744988166ad98b9455b60ca694a8adee5d189791"
#: Every field that the first release had, but for capacityFrom, which needs an autoscaler's object.
PARENT = {
    "max": {"cpu": 100, "memory": "1.5Ti", "nvidia.com/gpu": 0, "pods": 200},
    "guaranteed": {"cpu": "12.5%", "memory": 0.5},
    "maxApplications": 20,
    "namespaces": ["t*"],
    "mode": "Enforce",
    "backfillFor": "1h30m",
    "gangTimeout": "20m",
    "preferNodesFittingLimits": False,
}
#: The fields that came with flavors, but for `flavors` itself, which needs a name.
ADDED = {
    "flavorChoice": "Any",
    "gangs": "Auto",
    "userMax": {"cpu": "100%"},
    "weight": 3,
    "usageHalfLife": "5m",
    "surge": {"cpu": "10%"},
    "eviction": {"whenBorrowing": False, "whenOutranked": False, "whenUnstartedFor": "30m", "minRuntime": "1m"},
}


@pytest.fixture
def released(release, tmp_path_factory):
    """The release's tree."""
    git = shutil.which("git")
    if not git or subprocess.run([git, "cat-file", "-e", release], cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"needs the release {release[:7]} from git's history: clone with all of it")
    tree = tmp_path_factory.mktemp("released")
    archive = subprocess.check_output([git, "archive", release, "gatekeeper", "manifests"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=tree, check=True)
    return tree


@pytest.fixture
async def own_sandbox(released, version):
    """One that today's manifests have never touched."""
    async with Sandbox.start(version, scheduler=False) as sandbox:
        yield sandbox


@pytest.fixture
def cluster(own_sandbox):
    return own_sandbox.cluster


@pytest.fixture
async def balancer():
    balancer = Balancer()
    async with in_background(balancer.run()):
        yield balancer


@pytest.fixture
async def gatekeeper(cluster, own_sandbox, balancer):
    gatekeeper = Gatekeeper(cluster, own_sandbox, balancer)
    await vacate_lease(cluster)
    yield gatekeeper
    await gatekeeper.stop()


@pytest.fixture
async def deploy(tool, cluster, balancer, version, tmp_path):
    """Installs or upgrades to a tree's manifests, changed only so that the webhook is called on loopback."""
    command = Command([await program(tool, version)], cluster.kubeconfig, tmp_path)

    async def with_helm(tree):
        renderer = post_renderer(tmp_path, balancer.port)
        release = (names.PRODUCT, tree / "manifests" / "chart", f"--namespace={names.PRODUCT}", "--create-namespace")
        await command("upgrade", "--install", *release, f"--post-renderer={renderer}")

    async def with_kubectl(tree):
        objects = yaml.safe_load_all((tree / "manifests" / "install.yaml").read_text())
        await command("apply", "-f-", stdin=yaml.safe_dump_all(adapted(obj, balancer.port) for obj in objects if obj))

    return with_helm if tool == "helm" else with_kubectl


async def roll(gatekeeper, cluster, tree):
    """As the Deployment does, with its flags: a replica of that tree's code is ready before the old one stops."""
    deployment = await cluster.get("Deployment", names.PRODUCT, names.PRODUCT)
    _, *flags = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    flags = [flag for flag in flags if not flag.startswith(("--webhook-address", "--metrics-address", "--shutdown"))]
    prelude = f"import sys; sys.path.insert(0, {str(tree)!r})\nimport gatekeeper\n"
    prelude += f"assert gatekeeper.__path__ == [{str(tree / 'gatekeeper')!r}]"
    old = gatekeeper.replicas
    new = await gatekeeper.start(*flags, prelude=prelude, plain_metrics=tree != ROOT)
    for replica in old:
        assert await replica.process.stop() == 0
    await new.until_leading()
    await until_webhook_gates(cluster)


async def stored(cluster, kinds):
    """What must come through an upgrade unchanged."""
    secret = await cluster.get("Secret", names.CERTIFICATE_SECRET, names.PRODUCT)
    objects = [obj for kind in kinds for obj in await cluster.list(kind)]
    return secret["data"], [(obj["metadata"]["uid"], obj["spec"]) for obj in objects]


async def charged(team, queue, used, reserved):
    async def reported():
        status = await team.status(queue)
        assert [status.get(field, {}).get("cpu", "0") for field in ("used", "reserved")] == [str(used), str(reserved)]
        return True

    await team.cluster.until(reported, f"the status of {queue}")


async def use_flavors_and_history(team):
    """Fill a flavor, with a pod waiting for it, and leave past use in a queue's status. Returns the check for later."""
    nodes = {"matchLabels": {"pool": "gpu"}, "matchExpressions": [{"key": "spot", "operator": "DoesNotExist"}]}
    tolerations = [{"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}]
    flavor = await team.flavor("l4", nodes=nodes, resources=[GPU], tolerations=tolerations)
    entry = {"name": flavor, "max": {GPU: 1}, "guaranteed": {GPU: 1}}
    queue = await team.queue("gpus", max={"cpu": 100}, flavors=[entry], **ADDED)
    await team.pod("past", queue=queue, cpu=100)
    await team.pod("holder", queue=queue, gpu=1)
    await team.expect(released=2, settle=1)
    await team.pod("waiter", queue=queue, gpu=1)
    await charged(team, queue, used=100, reserved=0)
    await team.finish("past")
    await charged(team, queue, used=0, reserved=0)
    assert (await team.status(queue))["history"]["used"]["cpu"]

    async def check():
        assert is_gated(await team.get("Pod", "waiter"))
        await team.finish("holder")

        async def rewritten():
            status = await team.status(queue)
            return status["waitingPods"] == 0 and status["history"]

        # No pod has held a CPU since the upgrade, so the new leader has this figure from the old one.
        history = await team.cluster.until(rewritten, "the new leader's status")
        assert quantity.parse(history["used"]["cpu"]) > 0
        assert quantity.parse(history["users"]["admin"]["used"]["cpu"]) > 0
        waiter = await team.get("Pod", "waiter")
        assert waiter["metadata"]["annotations"][names.FLAVOR] == flavor
        assert tolerations[0] in waiter["spec"]["tolerations"]

    return check


@pytest.mark.parametrize(("release", "tool"), [(FIRST, "kubectl"), (WITH_FLAVORS, "helm")], ids=lambda text: text[:7])
async def test_an_upgrade_keeps_queues_certificate_line_and_gangs(
    release, released, deploy, gatekeeper, own_sandbox, cluster, plain_team, tool
):
    team = plain_team
    await deploy(released)
    await roll(gatekeeper, cluster, released)
    kinds, check_flavors_and_history = ["QuotaQueue"], None
    if release == WITH_FLAVORS:
        kinds.append("QuotaFlavor")
        check_flavors_and_history = await use_flavors_and_history(await team.neighbour())
    parent = await team.queue("ml", **PARENT)
    line, spark, mpi = [await team.queue(f"{parent}.{leaf}", max={"cpu": 4}) for leaf in ("line", "spark", "mpi")]
    reserving = {"queue": spark, "cpu": 1, "annotations": {names.APPLICATION: "etl", names.GANG_RESERVE: "cpu=4"}}
    sized = {"queue": mpi, "cpu": 1, "annotations": {names.APPLICATION: "solve", names.GANG_SIZE: "4"}}
    await team.pod("line-0", queue=line, cpu=4)
    await team.pod("spark-0", **reserving)
    await team.pod("spark-1", **reserving)
    running = (await team.expect(released=3, settle=0))["released"]
    for name in ("line-1", "line-2"):
        await team.pod(name, queue=line, cpu=4)
    await team.pod("rival", queue=spark, cpu=1)
    await team.pod("mpi-0", **sized)
    await team.pod("mpi-1", **sized)
    await charged(team, spark, used=2, reserved=2)
    before, pods = await stored(cluster, kinds), await team.pods()

    await deploy(ROOT)
    # Midway, one release's code runs under the other's manifests.
    await team.pod("spark-2", **reserving)
    await team.pod("mpi-2", **sized)
    await team.expect(released=running | {"spark-2"}, gated=6)
    await roll(gatekeeper, cluster, ROOT)

    await team.expect(released=running | {"spark-2"}, gated=6)
    assert await stored(cluster, kinds) == before
    after = await team.pods()
    for name, pod in pods.items():
        after[name]["metadata"]["annotations"].pop(names.TAKEOVER, None)
        assert (after[name]["metadata"]["annotations"], after[name]["spec"]) == (
            pod["metadata"]["annotations"],
            pod["spec"],
        )
    entries = (await cluster.get("MutatingWebhookConfiguration", names.WEBHOOK_CONFIGURATION))["webhooks"]
    assert {entry["clientConfig"]["caBundle"] for entry in entries} == {before[0]["ca.crt"]}

    # The stored fields pass today's validation and today's parser, and the work goes on where it was.
    await team.queue(parent, **PARENT | {"maxApplications": 21})
    assert {condition(queue, "Ready")["status"] for queue in await cluster.list("QuotaQueue")} == {"True"}
    await team.pod("spark-3", **reserving)
    await team.pod("mpi-3", **sized)
    await team.finish("line-0")
    await team.expect(released=9, gated={"line-2", "rival"})
    await charged(team, spark, used=4, reserved=0)
    await charged(team, parent, used=12, reserved=0)
    if check_flavors_and_history:
        await check_flavors_and_history()

    # The new definition and the new rights have come too.
    flavor = await team.flavor("spot", {"spot": "true"})
    await team.pod("new", queue=await team.queue("flavored", flavors=[{"name": flavor}]))
    await team.expect(released=10, settle=0)
    annotations = (await team.get("Pod", "new"))["metadata"]["annotations"]
    assert (annotations[names.FLAVOR], annotations[names.USER]) == (flavor, "admin")
