"""An upgrade from the last release, whose own chart and code run first, in the middle of a day's work."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from e2e.harness.balancer import Balancer
from e2e.harness.commands import Command, post_renderer
from e2e.harness.pods import condition
from e2e.harness.product import Gatekeeper
from gatekeeper import names
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.install import adapted
from gatekeeper.sandbox.programs import program
from gatekeeper.sandbox.replica import until_webhook_gates
from gatekeeper.sandbox.waiting import in_background

pytestmark = pytest.mark.sandbox

ROOT = Path(__file__).parent.parent
RELEASED = "a9d9fa24470da73efb3fc1316d669270ac750621"
#: Every field that the release had, but for capacityFrom, which needs an autoscaler's object.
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


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The release's tree."""
    git = shutil.which("git")
    if not git or subprocess.run([git, "cat-file", "-e", RELEASED], cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"needs the release {RELEASED[:7]} from git's history: clone with all of it")
    tree = tmp_path_factory.mktemp("released")
    archive = subprocess.check_output([git, "archive", RELEASED, "gatekeeper", "manifests"], cwd=ROOT)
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
    yield gatekeeper
    await gatekeeper.stop()


@pytest.fixture
async def deploy(tool, cluster, balancer, version, tmp_path):
    """Installs or upgrades to a tree's manifests, changed only so that the webhook is called on loopback."""
    command = Command([await program(tool, version)], cluster.kubeconfig, tmp_path)

    async def with_helm(tree):
        renderer = post_renderer(tmp_path, balancer.port)
        release = (names.PRODUCT, tree / "manifests" / "chart", f"--namespace={names.PRODUCT}", "--create-namespace")
        # The harder case: the new chart then gets no default for a value that the old one lacked.
        await command("upgrade", "--install", "--reuse-values", *release, f"--post-renderer={renderer}")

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
    new = await gatekeeper.start(*flags, prelude=prelude)
    for replica in old:
        assert await replica.process.stop() == 0
    await new.until_leading()
    await until_webhook_gates(cluster)


async def stored(cluster):
    """What must come through an upgrade unchanged."""
    secret = await cluster.get("Secret", names.CERTIFICATE_SECRET, names.PRODUCT)
    queues = await cluster.list("QuotaQueue")
    return secret["data"], [(queue["metadata"]["uid"], queue["spec"]) for queue in queues]


async def charged(team, queue, used, reserved):
    async def reported():
        status = await team.status(queue)
        assert [status.get(field, {}).get("cpu", "0") for field in ("used", "reserved")] == [str(used), str(reserved)]
        return True

    await team.cluster.until(reported, f"the status of {queue}")


@pytest.mark.parametrize(("tool", "first"), [("helm", "manifests"), ("kubectl", "image")])
async def test_an_upgrade_keeps_queues_certificate_line_and_gangs(
    released, deploy, gatekeeper, own_sandbox, cluster, plain_team, tool, first
):
    team = plain_team
    await deploy(released)
    await roll(gatekeeper, cluster, released)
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
    before, pods = await stored(cluster), await team.pods()

    if first == "image":
        # The rights that are new are yet to come.
        gatekeeper.tolerate("is forbidden")
        await roll(gatekeeper, cluster, ROOT)
    else:
        await deploy(ROOT)
    # Midway, one release's code runs under the other's manifests.
    await team.pod("spark-2", **reserving)
    await team.pod("mpi-2", **sized)
    await team.expect(released=running | {"spark-2"}, gated=6)
    if first == "image":
        assert '"missing": "the QuotaFlavor definition"' in gatekeeper.log()
        await deploy(ROOT)
    await roll(gatekeeper, cluster, ROOT)

    await team.expect(released=running | {"spark-2"}, gated=6)
    assert await stored(cluster) == before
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

    # The new definition and the new rights have come too.
    flavor = await team.flavor("spot", {"spot": "true"})
    await team.pod("new", queue=await team.queue("flavored", flavors=[{"name": flavor}]))
    await team.expect(released=10, settle=0)
    annotations = (await team.get("Pod", "new"))["metadata"]["annotations"]
    assert (annotations[names.FLAVOR], annotations[names.USER]) == (flavor, "admin")
