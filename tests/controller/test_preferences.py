"""Which instance types a release prefers. What kube-scheduler makes of it is in e2e/."""

import pytest

from gatekeeper.controller.preferences import preferences
from gatekeeper.sources.pods.placement import translate
from tests.sources.objects import container, pod

TYPES = {
    "small": {"cpu": 4000, "memory": 64_000},
    "medium": {"cpu": 8000, "memory": 8000},
    "big": {"cpu": 16_000, "memory": 32_000},
}


def preferred(limits, **spec):
    terms = preferences(translate(pod(spec={"containers": [container(limits=limits)], **spec}), "root.q", ()), TYPES)
    return terms and terms[1]["preference"]["matchExpressions"][0]["values"]


@pytest.mark.parametrize(
    ("limits", "types"),
    [
        ({"cpu": "8"}, ["big", "medium"]),
        ({"cpu": "8", "memory": "16"}, ["big"]),
        ({"cpu": "99"}, ["big"]),
        ({"cpu": "1"}, None),
        ({}, None),
    ],
)
def test_the_types_that_cover_the_limits_else_the_largest_and_none_if_all_do(limits, types):
    assert preferred(limits) == types


def test_a_pod_with_its_own_preferences_is_left_alone():
    own = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}}
    assert preferred({"cpu": "8"}, affinity=own) is None
