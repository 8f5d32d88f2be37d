"""Whatever the owners of `ml` write below it, other queues get no less than with no queue below `ml`."""

import random
from dataclasses import replace

from gatekeeper.core.model.records import EvictionRules, Mode
from tests.core.world import MINUTE, World, account, flavors, many

SEEDS = range(60)
INSIDE = ("ml.a", "ml.b", "ml.c.d")


def write_anything(w, draw, names):
    """Every field that the admission policy leaves to owners and that the core reads; or a mistake; or a deletion."""
    for name in names:
        amounts = {key: draw.choice([0, 1, 4, 100]) for key in draw.sample(["gpu", "gpu__h100", "cpu"], 2)}
        listed = draw.choice([None, None, flavors("h100", "gpu"), flavors("other", "tpu"), flavors("h100", "tpu")])
        w.queue(
            name,
            guaranteed=amounts,
            max=draw.choice([None, None, {"gpu": draw.randint(0, 20)}]),
            weight=draw.choice([1, 1000]),
            flavors=listed,
            mode=draw.choice([None, None, None, Mode.ENFORCE, Mode.HOLD]),
            usage_half_life=draw.choice([None, 60]),
            problem=draw.choice([None] * 9 + ["a typo"]),
        )
        if draw.random() < 0.15:
            w.delete_queue(name)


def settle(w):
    """Let time pass, and replace each victim."""
    w.decide()
    for _ in range(4):
        w.wait(6 * MINUTE)
        for name in w.evict().split():
            pod = w.pods[name]
            w.lose(name)
            w.put(
                replace(pod, uid=f"{name}+", name=f"{name}+", gated=True, admitted_at=None, deleted_at=None, flavors=())
            )
            w.decide()


def outside_gets(seed, owners, delegated=("ml",)):
    w, admin, owner = World(delegated), random.Random(seed), random.Random(-seed - 1)
    w.queue("root", max={"gpu__h100": 12}, flavors=flavors("h100", "gpu"), eviction=EvictionRules(admin.random() < 0.8))
    w.queue("ml", guaranteed=admin.choice([None, {"gpu__h100": 4}]), max=admin.choice([None, {"gpu__h100": 9}]))
    w.queue("web", guaranteed=admin.choice([None, {"gpu__h100": 6}]))
    write_anything(w, owner, ("ml.c", *INSIDE) * owners)
    for turn in admin.sample(["web", "ml"], 2):
        for queue in INSIDE if turn == "ml" else ["web"]:
            w.add(many(queue, 12), queue if owners or turn == "web" else "ml", gpu=1, cpu=1)
        if admin.random() < 0.7:
            settle(w)
            write_anything(w, owner, INSIDE * owners)
    settle(w)
    running = [pod.queue for pod in w.pods.values() if not pod.gated]
    return running.count("root.web") - max(len(running) - 12, 0)


def test_no_owner_takes_anything_from_a_queue_outside():
    assert [seed for seed in SEEDS if outside_gets(seed, True) < outside_gets(seed, False)] == []


def test_the_same_writes_would_take_something_if_the_subtree_were_not_delegated():
    assert any(outside_gets(seed, True, ()) < outside_gets(seed, False) for seed in SEEDS)


def test_guarantees_inside_count_inside():
    w = World(["ml"])
    w.queue("root", max={"gpu": 4}, eviction=EvictionRules(True, min_runtime=0))
    w.queue("ml.a", guaranteed={"gpu": 4})
    w.queue("ml.b")
    w.queue("web")
    w.create("web1 web2", "web", gpu=1)
    w.create("b1 b2", "ml.b", gpu=1)
    w.create("a1 a2 a3", "ml.a", gpu=1)
    assert (sorted(w.evict().split()), w.lose("b1 b2"), w.evict()) == (["b1", "b2"], "a1 a2", "")


def test_an_owners_guarantee_is_not_unmet_for_quota_that_is_held_outside():
    w = World(("ml",))
    w.queue("root", max={"gpu": 4}), w.queue("web"), w.queue("ml"), w.queue("ml.a", guaranteed={"gpu": 4})
    w.create("theirs", "web", gpu=4), w.create("mine", "ml.a", gpu=1)
    assert w.engine.view.unmet(account(w.engine, "ml.a")) == []
