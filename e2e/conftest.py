"""The end-to-end tests run on a sandbox, whose version `KUBERNETES_VERSION` selects.

Each pytest-xdist worker has a sandbox of its own and takes whole files, so a file may follow any other.

`E2E_GATING=Policy` runs them with that way of gating.

With `E2E_KUBECONFIG` set, they run on that cluster instead, where the chart must be installed.
They create and delete queues there, `root` included, so use a throwaway one.
"""

import os
import sys
from pathlib import Path

import pytest

from e2e.harness.balancer import Balancer
from e2e.harness.commands import Command
from e2e.harness.product import Gatekeeper
from e2e.harness.team import Team
from gatekeeper.sandbox.cluster import Cluster
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.programs import KUBERNETES, program
from gatekeeper.sandbox.waiting import in_background

EXISTING = os.environ.get("E2E_KUBECONFIG")
VERSION = os.environ.get("KUBERNETES_VERSION") or KUBERNETES
GATING = os.environ.get("E2E_GATING") or "Webhook"
NO_SANDBOX = "needs the sandbox, and E2E_KUBECONFIG names an existing cluster"
#: The workers take these files first, so that none is left to run alone at the end.
LONGEST = (
    "test_soak",
    "test_switching",
    "test_waiting",
    "test_failover",
    "test_tutorial",
    "test_gangs",
    "test_doctor",
    "test_eviction",
    "test_gangs_and_replicas",
    "test_nodes",
    "test_gate",
    "test_upgrade",
    "test_faults",
    "test_metrics",
    "test_sandbox",
)


def pytest_configure(config):
    if GATING not in ("Webhook", "Policy"):
        raise pytest.UsageError("E2E_GATING is Webhook or Policy")
    if EXISTING and (config.getoption("numprocesses") or 0) > 1:
        raise pytest.UsageError("workers cannot share the cluster that E2E_KUBECONFIG names: leave out -n")


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        rank = {name: place for place, name in enumerate(LONGEST)}
        items.sort(key=lambda item: rank.get(item.path.stem, len(rank)))


def pytest_runtest_setup(item):
    if EXISTING and item.get_closest_marker("sandbox"):
        pytest.skip(NO_SANDBOX)
    if GATING == "Policy" and item.get_closest_marker("webhook"):
        pytest.skip("needs the webhook, and E2E_GATING is Policy")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Whatever a test asserts, it fails if a component died or the controller logged a fault."""
    sandbox, gatekeeper = item.funcargs.get("own_sandbox"), item.funcargs.get("gatekeeper")
    try:
        result = yield
    finally:
        if gatekeeper:
            item.add_report_section("call", "controller log", gatekeeper.tails())
        if sandbox:
            sandbox.check()
    if gatekeeper and (faults := gatekeeper.faults()):
        pytest.fail("the controller logged a missing right or a traceback:\n" + "\n".join(faults[:5]), False)
    return result


@pytest.fixture(scope="session")
def version():
    return VERSION


@pytest.fixture(scope="session")
async def own_sandbox():
    """The sandbox, or None on an existing cluster."""
    if EXISTING:
        yield None
    else:
        async with Sandbox.start(VERSION) as sandbox:
            yield sandbox


@pytest.fixture(scope="session")
def sandbox(own_sandbox):
    return own_sandbox or pytest.skip(NO_SANDBOX)


@pytest.fixture(scope="session")
async def cluster(own_sandbox):
    if own_sandbox:
        yield own_sandbox.cluster
    else:
        async with Cluster.connect(Path(EXISTING)) as cluster:
            yield cluster


@pytest.fixture(scope="session")
async def product(cluster, own_sandbox, helm):
    """The product as the last test left it. Tests ask for `installed` or `gatekeeper`."""
    balancer = Balancer()
    async with in_background(balancer.run()):
        yield Gatekeeper(cluster, own_sandbox, balancer, helm, GATING)


@pytest.fixture
async def installed(product):
    """The shipped manifests are applied. A controller may or may not be running."""
    await product.ensure_installed()
    yield product
    await product.tidy()


@pytest.fixture
async def gatekeeper(product, request):
    """The shipped manifests are applied, one controller leads, and the webhook is live.

    For a test that is marked `own_replicas`, no controller runs yet.
    """
    await product.reset(running=not request.node.get_closest_marker("own_replicas"))
    yield product
    await product.tidy()


@pytest.fixture
async def plain_team(cluster, own_sandbox):
    """A team that can do without the product."""
    async with Team.open(cluster, own_sandbox) as team:
        yield team


@pytest.fixture
def team(gatekeeper, plain_team):
    return plain_team


@pytest.fixture(scope="session")
async def kubectl(cluster, tmp_path_factory):
    return Command([await program("kubectl", VERSION)], cluster.kubeconfig, tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
async def helm(cluster, tmp_path_factory):
    return Command([await program("helm")], cluster.kubeconfig, tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def cli(cluster, tmp_path_factory):
    """The `gatekeeper` command."""
    return Command([sys.executable, "-m", "gatekeeper"], cluster.kubeconfig, tmp_path_factory.mktemp("home"))
