"""The fault suite's judge finds each broken promise."""

import ast
from pathlib import Path
from random import Random

import pytest

from e2e.faults import job_ledger, observer
from e2e.faults.faults import MIX, deal
from e2e.faults.observer import DEVICES, GPU, PARALLELISM, POOL, PREFIX, Ledger


@pytest.fixture
def ledger():
    flavors = [{"name": name, "max": {GPU: "1"}} for name in ("l4", "h100")]
    return Ledger(
        {
            "root": {"max": {"cpu": "6", DEVICES: "1"}, "flavors": flavors},
            "a": {"max": {"cpu": "4"}},
            "a.x": {"max": {"cpu": "3"}},
            "a.y": {"max": {}},
            "b": {"max": {}, "guaranteed": {"cpu": "1"}, "eviction": {"whenOutranked": True}},
        }
    )


def pod(name, queue, cpu, gated=True, phase="Pending", **notes):
    notes = {PREFIX + key.replace("_", "-"): value for key, value in {"queue": queue, **notes}.items()}
    return {
        "metadata": {"name": name, "uid": name, "resourceVersion": "1", "annotations": notes},
        "spec": {
            "schedulingGates": [{"name": PREFIX + "quota"}] * gated,
            "containers": [{"resources": {"requests": {"cpu": str(cpu)}}}],
        },
        "status": {"phase": phase},
    }


def release(ledger, *args, **notes):
    for gated in (True, False):
        ledger.see(pod(*args, gated=gated, **notes))


@pytest.mark.parametrize(("queue", "cpu", "level"), [("a.x", 1, "a.x"), ("a.y", 2, "a"), ("b", 4, "root")])
def test_a_release_past_a_max_is_found_at_every_level(ledger, queue, cpu, level):
    release(ledger, "first", "a.x", 3)
    assert not ledger.violations
    release(ledger, "second", queue, cpu)
    [violation] = ledger.violations
    assert f"second at version 1 took {level} to {3 + cpu} cpu" in violation


@pytest.mark.parametrize(("phase", "deleted"), [("Succeeded", False), ("Failed", False), ("Pending", True)])
def test_a_pod_that_fits_once_another_has_ended_is_owed(ledger, phase, deleted):
    release(ledger, "first", "a.x", 3)
    ledger.see(pod("second", "a.x", 1))
    assert not ledger.owed()
    ledger.see(pod("first", "a.x", 3, gated=False, phase=phase), deleted)
    assert ledger.owed() == ["second fits, yet waits"]


def test_a_gang_counts_whole_from_its_first_release(ledger):
    gang = {"application": "g", "gang_size": "2"}
    ledger.see(pod("g-0", "a.x", 2, **gang))
    release(ledger, "g-1", "a.x", 2, **gang)
    assert ledger.violations == ["g-1 at version 1 took a.x to 4 cpu, past its max of 3"]
    assert ledger.owed() == ["g is released in part"]


def test_a_member_released_before_its_gang_exists_is_found(ledger):
    release(ledger, "g-0", "b", 1, application="g", gang_size="2")
    assert ledger.violations == ["g-0 at version 1 was released before its gang of 2 existed"]


def test_a_reservation_is_for_its_own_members_alone(ledger):
    release(ledger, "driver", "a.x", 1, application="g", gang_reserve="cpu=3")
    release(ledger, "worker", "a.x", 1, application="g")
    assert not ledger.violations
    release(ledger, "stranger", "a.x", 1)
    assert len(ledger.violations) == 1


def with_gpu(name, *pools, gated):
    made = pod(name, "a.y", 0, gated)
    made["spec"]["containers"][0]["resources"]["requests"][GPU] = "1"
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": POOL, "values": [pool]}]} for pool in pools]}
    made["spec"]["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    return made


def test_a_pod_counts_in_each_flavor_that_it_may_run_on(ledger):
    for name, pools in (("first", ["l4"]), ("second", ["h100", "l4"]), ("third", [])):
        ledger.see(with_gpu(name, gated=True))
        assert ledger.owed() == [f"{name} fits, yet waits"] * bool(pools)
        ledger.see(with_gpu(name, *pools, gated=False))
    assert ledger.violations[:2] == [
        "second at version 1 took root to 2 l4, past its max of 1",
        "third at version 1 may run on any flavor",
    ]


def test_devices_count_and_a_job_counts_whole_from_its_first_release(ledger):
    for gated in (True, False):
        made = pod("p", "a.x", 2, gated)
        made["metadata"] |= {"ownerReferences": [{"name": "job"}], "labels": {PARALLELISM: "2"}}
        made["spec"]["resourceClaims"] = [{"resourceClaimName": "devices-1"}]
        ledger.see(made)
    assert ledger.violations == [
        f"p at version 1 took root to 2 {DEVICES}, past its max of 1",
        "p at version 1 took a.x to 4 cpu, past its max of 3",
    ]


@pytest.mark.parametrize(
    ("queue", "gated", "priority", "wrong"),
    [("b", False, 0, 0), ("b", True, 0, 1), ("b", False, 1, 1), ("a.x", False, 0, 1)],
)
def test_a_victim_that_no_rule_allows_is_found(ledger, queue, gated, priority, wrong):
    victim = pod("p", queue, 1, gated)
    victim["spec"]["priority"], victim["status"]["conditions"] = priority, [{"type": "DisruptionTarget"}]
    ledger.see(victim, deleted=True)
    assert (len(ledger.violations), ledger.evictions) == (wrong, {queue: 1})


def test_a_pod_that_missed_the_gate_is_found(ledger):
    ledger.see(pod("p", "b", 1, gated=False))
    assert ledger.violations == ["p at version 1 was never gated"]


def test_the_judges_import_nothing_of_ours():
    nodes = [node for judge in (observer, job_ledger) for node in ast.walk(ast.parse(Path(judge.__file__).read_text()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert not {module.partition(".")[0] for module in modules if module != observer.__name__} & {"gatekeeper", "e2e"}


def test_a_seed_fixes_the_faults():
    assert deal(200, Random(1)) == deal(200, Random(1)) != deal(200, Random(2))
    assert {name: deal(200, Random(1)).count(name) for name in MIX} == MIX
