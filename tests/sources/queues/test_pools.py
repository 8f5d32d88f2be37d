"""Ceilings over NodePools that do not all limit the same resources."""

import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper.cli.main import app
from gatekeeper.core.model.resources import render
from gatekeeper.sources.queues import figures
from gatekeeper.sources.queues.quotaqueue import API_VERSION
from gatekeeper.sources.queues.warnings import warnings
from tests.importing.commands import obj
from tests.sources.objects import Fed

GPU = "nvidia.com/gpu"
BOTH = {"nodePools": ["general", "other"]}


@pytest.fixture
def source():
    source = Fed()
    source.put("NodePool", "general", {"limits": {"cpu": 100, GPU: 4}})
    return source


def put_static(source, replicas, nodes):
    node = {"cpu": 8, "memory": 1000, GPU: 1, "example.com/nic": 9, "hugepages-2Mi": 0, "nodes": 1}
    status = {"nodes": nodes, "resources": {name: str(amount * nodes) for name, amount in node.items()}}
    source.put("NodePool", "other", {"replicas": replicas, "limits": {"nodes": 10}}, status=status)


@pytest.mark.parametrize("nodes", [1, 2, 3])
def test_a_static_pool_adds_its_replicas_to_what_the_others_limit_even_while_a_node_is_replaced(source, nodes):
    put_static(source, replicas=2, nodes=nodes)
    queue = source.queue("q", capacityFrom=BOTH)
    assert (render(queue.max), warnings(queue)) == ({"cpu": "116", GPU: "6"}, [])


def test_a_static_pool_alone_limits_all_that_it_has_and_nothing_is_released_before_its_first_node(source):
    put_static(source, replicas=2, nodes=0)
    queue = source.queue("q", capacityFrom={"nodePools": ["other"]}, max={GPU: "50%"})
    assert (render(queue.max), figures.problem(queue)) == ({"cpu": "0", "memory": "0", GPU: "0"}, None)
    assert warnings(queue) == ["spec.capacityFrom: the static NodePool 'other' has no nodes, so it adds nothing"]
    put_static(source, replicas=2, nodes=2)
    assert (render(queue.max), warnings(queue)) == (
        {"cpu": "16", "memory": "2k", GPU: "1", "example.com/nic": "18"},
        [],
    )


@pytest.mark.parametrize("spec", [{}, {"limits": {"nodes": 3}}])
def test_a_pool_that_lifts_the_ceiling_is_named_until_max_gives_the_amount(source, spec):
    source.put("NodePool", "other", spec)
    said = "spec.capacityFrom: NodePool 'other' has no limit on cpu, so the sum has none"
    queue = source.queue("q", capacityFrom=BOTH)
    assert (render(queue.max), warnings(queue)) == ({GPU: "4"}, [said])
    assert warnings(source.queue("q", capacityFrom=BOTH, max={"cpu": 50})) == []
    assert said in figures.problem(source.queue("q", capacityFrom=BOTH, max={"cpu": "50%"}))


def test_a_flavors_pools_are_named_too(source):
    source.put("NodePool", "other", {})
    source.put("QuotaFlavor", "spot", {"nodes": {"matchLabels": {"pool": "spot"}}})
    (said,) = warnings(source.queue("q", flavors=[{"name": "spot", "capacityFrom": BOTH}]))
    assert said.startswith("spec.flavors[spot].capacityFrom: NodePool 'other' has no limit on cpu")


def test_simulate_reads_a_saved_static_pools_status():
    pool = obj("karpenter.sh/v1", "NodePool", "s", {"replicas": 2}) | {"status": {"nodes": 2, "resources": {"cpu": 16}}}
    queue = obj(API_VERSION, "QuotaQueue", "q", {"capacityFrom": {"nodePools": ["s"]}})
    result = CliRunner().invoke(app, ["simulate", "-"], input=yaml.safe_dump_all([pool, queue]))
    assert (result.stderr, " 16" in result.stdout) == ("", True)
