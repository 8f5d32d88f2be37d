"""What the ResourceQuota controller cannot be the oracle for. The rest is in e2e/quota/test_sizes.py."""

import pytest

from gatekeeper.core.model import quantity
from gatekeeper.sources.pods.size import measure
from tests.sources.objects import container, pod


def cpu(**keywords):
    return measure(pod(**keywords)).size["cpu"]


def test_an_init_container_counts_only_the_sidecars_before_it():
    sidecar = container("s", {"cpu": "1"}, restartPolicy="Always")
    init = container("i", {"cpu": "5"})
    assert cpu(spec={"initContainers": [sidecar, init]}) == 6000
    assert cpu(spec={"initContainers": [init, sidecar]}) == 5000


def test_pod_level_requests_replace_the_containers_and_overhead_is_added():
    assert cpu(spec={"resources": {"requests": {"cpu": "4"}}, "overhead": {"cpu": "250m"}}) == 4250


@pytest.mark.parametrize(
    ("wanted", "extra", "charged"),
    [
        ("1", {}, 2000),
        ("8", {}, 8000),
        ("8", {"conditions": [{"type": "PodResizePending", "reason": "Deferred"}]}, 8000),
        ("8", {"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}, 2000),
        ("8", {"resize": "Infeasible"}, 2000),
    ],
)
def test_a_resize_holds_the_larger_size_unless_the_node_refused_it(wanted, extra, charged):
    assert cpu(cpu=wanted, status={"containerStatuses": [container(requests={"cpu": "2"})], **extra}) == charged


@pytest.mark.parametrize(
    ("wanted", "allocated", "reason", "charged"),
    [("1", "2", "", 2000), ("1", "3", "", 3000), ("8", "2", "Deferred", 8000), ("8", "2", "Infeasible", 2000)],
)
def test_so_does_a_resize_of_pod_level_resources(wanted, allocated, reason, charged):
    status = {
        "resources": {"requests": {"cpu": "2"}, "limits": {"cpu": allocated}},
        "allocatedResources": {"cpu": allocated},
        "conditions": [{"type": "PodResizePending", "reason": reason}],
    }
    size = measure(
        pod(spec={"resources": {"requests": {"cpu": wanted}, "limits": {"cpu": wanted}}}, status=status)
    ).size
    assert size["cpu"] == size["limits.cpu"] == charged


def test_overhead_in_a_pods_status_is_counted_once():
    spec = {"resources": {"requests": {"cpu": "1"}}, "overhead": {"cpu": "250m"}}
    assert cpu(spec=spec, status={"resources": {"requests": {"cpu": "2250m"}}}) == 2250


def test_a_limit_counts_as_set_only_if_it_covers_every_container():
    containers = [container("a", limits={"cpu": "1", "memory": "1"}), container("b", limits={"cpu": "1"})]
    assert measure(pod(spec={"containers": containers})).unlimited == ("limits.memory",)
    assert measure(pod(spec={"containers": containers, "resources": {"limits": {"memory": "9"}}})).unlimited == ()


def test_a_stored_quantity_beyond_our_range_is_the_largest():
    assert cpu(cpu="1e100") == quantity.LARGEST
