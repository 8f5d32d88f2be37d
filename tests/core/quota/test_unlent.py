import math
import random

import pytest

from gatekeeper.core.model.records import EvictionRules, Mode
from tests.core.world import World, flavors, many

LENDS = EvictionRules(when_borrowing=True, min_runtime=0)


@pytest.fixture
def shared(w):
    w.queue("root", max={"gpu": 8})
    w.queue("a", guaranteed={"gpu": 4}, unlent={"gpu": 2})
    w.queue("b")
    return w


def test_unlent_quota_is_there_at_once_and_the_rest_is_lent(shared):
    assert len(shared.create(many("b", 8), "b", gpu=1).split()) == 6
    assert "Other queues have 2 that they neither use nor lend" in shared.why("b00007").message
    assert (shared.create("a1 a2 a3", "a", gpu=1), shared.reserved("root", "gpu")) == ("a1 a2", 0)
    assert (shared.end("a1"), shared.end("a2 a3"), shared.restart(), shared.reserved("root", "gpu")) == (
        "a3",
        "",
        "",
        2,
    )


def test_a_descendants_pods_use_up_unlent_quota_that_a_raised_guarantee_has_brought_into_force(w):
    w.queue("root", max={"gpu": 8}), w.queue("a", guaranteed={"gpu": 0}, unlent={"gpu": 2}), w.queue("a.x")
    w.decide()
    w.queue("a", guaranteed={"gpu": 4}, unlent={"gpu": 2})
    w.decide()
    assert (w.create("x1 x2", "a.x", gpu=1), w.reserved("root", "gpu")) == ("x1 x2", 0)
    assert (w.end("x1 x2"), w.reserved("root", "gpu")) == ("", 2)


def test_what_is_no_longer_unlent_is_lent(shared):
    shared.create(many("b", 8), "b", gpu=1)
    assert shared.queue("a", guaranteed={"gpu": 1}, unlent={"gpu": 2}) == "b00006"
    assert shared.queue("a", guaranteed={"gpu": 1}, unlent={"gpu": 2}, mode=Mode.OBSERVE) == "b00007"
    shared.end(many("b", 8))
    shared.delete_queue("a")
    assert not shared.engine.ledger.accounts


def test_what_is_unlent_in_a_flavor_is_kept_under_the_max_over_all_flavors_too(w):
    w.queue("root", max={"gpu": 4, "gpu__h100": 4, "gpu__l4": 4}, flavors=flavors("l4 h100", "gpu"))
    w.queue("a", guaranteed={"gpu__h100": 2}, unlent={"gpu__h100": 2})
    w.queue("b")
    assert w.create("b1 b2 b3", "b", gpu=1) == "b1 b2"
    assert w.create("a1", "a", gpu=2, pod={"flavors": ("h100",)}) == "a1"


def test_no_victim_goes_for_quota_that_its_own_queue_would_keep(w):
    w.queue("root", max={"gpu": 4}, eviction=LENDS)
    w.queue("a", guaranteed={"gpu": 2}, unlent={"gpu": 2})
    w.queue("b", guaranteed={"gpu": 4})
    w.create("big", "a", gpu=4)
    assert (w.create("three", "b", gpu=3), w.evict(), w.end("three")) == ("", "", "")
    assert (w.create("two", "b", gpu=2), w.evict(), w.lose("big")) == ("", "big", "two")


def test_a_pod_evicts_one_that_it_outranks_within_unlent_quota(shared):
    shared.queue("a", guaranteed={"gpu": 2}, unlent={"gpu": 2}, eviction=EvictionRules(False, True, min_runtime=0))
    shared.create(many("b", 8), "b", gpu=1)
    shared.create("low", "a", gpu=2)
    assert (shared.create("high", "a", gpu=2, pod={"priority": 1}), shared.evict()) == ("", "low")
    assert shared.lose("low") == "high"


@pytest.mark.parametrize("seed", range(30))
def test_exactly_what_fits_beside_the_others_unlent_quota_is_released(seed):
    w, draw, queues = World(), random.Random(seed), {"p": ("p.x", "p.y"), "p.x": (), "p.y": (), "q": (), "r": ()}
    w.queue("root", max={"gpu": 12}, backfill_for=math.inf)
    unlent = {}

    def holds(name, extra=None):
        own = sum(
            pod.demand["gpu"]
            for pod in w.pods.values()
            if pod.queue == f"root.{name}" and (not pod.gated or pod is extra)
        )
        return max(own / 1000 + sum(holds(child, extra) for child in queues[name]), unlent[name])

    def total(extra=None):
        return sum(holds(name, extra) for name in "pqr")

    def configure(name):
        unlent[name] = draw.choice([0, 1, 2, 3])
        w.queue(name, guaranteed={"gpu": 6}, unlent={"gpu": unlent[name]})

    for name in queues:
        configure(name)
    for step in range(120):
        before, running = total(), [name for name, pod in w.pods.items() if not pod.gated]
        if (roll := draw.random()) < 0.05:
            configure(draw.choice(list(queues)))
            before = math.inf
        elif roll < 0.1:
            w.restart()
        elif roll < 0.5 and running:
            w.end(draw.choice(running))
        else:
            w.create(f"n{step}", draw.choice(["p.x", "p.y", "q", "r"]), gpu=draw.randint(1, 4))
        assert total() <= max(before, 12)
        assert w.used("root", "gpu") + w.reserved("root", "gpu") == total()
        assert all(total(pod) > 12 for pod in w.pods.values() if pod.gated)
