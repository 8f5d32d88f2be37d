"""A queue that was valid once keeps those settings, in this leader and in the next."""

import json
from dataclasses import replace

import pytest

from gatekeeper.core.model.records import Mode
from gatekeeper.sources.queues import figures
from tests.sources.objects import Fed

H100 = {"nodes": {"matchLabels": {"pool": "h100"}}, "resources": ["nvidia.com/gpu"], "tolerations": [{"key": "gpu"}]}
ROOT = {
    "capacityFrom": {"nodePools": ["general"]},
    "max": {"cpu": "90%", "pods": 0.5e3},
    "guaranteed": {"cpu": "33%"},
    "userMax": {"cpu": "10%"},
    "surge": {"cpu": "5%"},
    "flavors": [
        {"name": "h100", "capacityFrom": {"nodePools": ["h100"]}}
        | {"guaranteed": {"nvidia.com/gpu": 2}, "unlent": {"nvidia.com/gpu": 1}}
    ],
    "flavorChoice": "Any",
    "maxApplications": 7,
    "namespaces": ["team-*"],
    "gangs": "Declared",
    "gangTimeout": "1h",
    "usageHalfLife": "24h",
    "eviction": {"whenBorrowing": True},
    "weight": None,
}
POOLS = {"general": {"cpu": 100, "memory": "1.5Ti"}, "h100": {"nvidia.com/gpu": 8}}
MISTAKES = {
    "a misspelt flavor": lambda s: s.put("QuotaQueue", "root", ROOT | {"flavors": [{"name": "h1000"}]}),
    "a bad amount": lambda s: s.put("QuotaQueue", "root", {"max": {"cpu": 1, "vcore": 2}, "mode": "Observe"}),
    "a percentage with no base": lambda s: s.put("QuotaQueue", "root", {"max": {"cpu": "50%"}}),
    "a deleted flavor": lambda s: s.remove("QuotaFlavor", "h100"),
    "an invalid flavor": lambda s: s.put("QuotaFlavor", "h100", {"nodes": {}}),
    "a deleted pool": lambda s: s.remove("NodePool", "general"),
}


@pytest.fixture
def source():
    source = Fed()
    source.put("QuotaFlavor", "h100", H100)
    for name, limits in POOLS.items():
        source.put("NodePool", name, {"limits": limits})
    source.queue("root", **ROOT)
    source.queue("team", max={"cpu": "50%"})
    return source


def stored(source):
    return json.loads(json.dumps({"lastValid": source.queues.last_valid["root"].status}))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_last_valid_settings_stay_in_force(source, mistake):
    root, team = (source.engine.tree.queues[name] for name in ("root", "root.team"))
    before = root.spec, team.spec, source.queues.gangs, stored(source)
    MISTAKES[mistake](source)
    assert figures.is_at_fault(root)
    assert figures.problem(team) is None
    assert (replace(root.spec, flaw=None), team.spec, source.queues.gangs, stored(source)) == before


def test_the_next_leader_reads_them_from_the_status(source):
    heir = Fed()
    heir.put("QuotaQueue", "root", {"flavors": [{"name": "h1000"}]}, status=stored(source))
    assert replace(heir.engine.tree.root.spec, flaw=None) == source.engine.tree.root.spec
    assert (heir.queues.gangs, stored(heir)) == (source.queues.gangs, stored(source))
    assert heir.nodes.needs.label_keys == {"pool"}


def test_a_standby_takes_up_a_valid_edit_that_it_missed(source):
    later = {"lastValid": {"generation": 2, "spec": {"max": {"cpu": "3"}}}}
    for status in ({}, later):
        source.put("QuotaQueue", "root", {"max": {"cpu": "50%"}}, status=status)
    assert source.engine.tree.root.max == {"cpu": 3000}


def test_hold_applies_although_the_queue_is_invalid(source):
    assert source.queue("root", max={"gpus": 1}, mode="Hold").held_by
    assert source.queue("root", max={"gpus": 1}).mode is Mode.ENFORCE


@pytest.mark.parametrize("status", [{}, {"lastValid": 1}, {"lastValid": {"generation": 1, "spec": {"max": 1}}}])
def test_a_new_object_of_the_same_name_was_never_valid(source, status):
    source.put("QuotaQueue", "team", {"max": {"gpus": 1}}, status=status, uid="new")
    assert source.engine.tree.queues["root.team"].invalid_by
