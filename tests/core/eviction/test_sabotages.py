"""Breaks the product on purpose, to show that the histories catch a breach of each property."""

from dataclasses import replace

import pytest

from gatekeeper.core.engine import Engine
from gatekeeper.core.eviction.leaving import Leaving
from gatekeeper.core.eviction.policies import borrowed
from gatekeeper.core.eviction.search import Search
from tests.core.eviction.cluster import Cluster
from tests.core.eviction.histories import History, draw
from tests.core.eviction.model import App, Property, Queue


def observing(patch, change):
    observe = Engine.observe
    patch.setattr(Engine, "observe", lambda engine, pod, now: observe(engine, change(pod), now))


def every_unit_is_borrowed(patch):
    patch.setattr(borrowed, "may_take", lambda unit, want: True)


def a_unit_that_straddles_a_guarantee_stays(patch):
    may_take = borrowed.may_take
    patch.setattr(borrowed, "may_take", lambda unit, want: may_take(unit, want) and not borrowed.straddles(unit, want))


def no_victim_is_put_back(patch):
    patch.setattr(Search, "_spare", lambda *arguments: None)


def nodes_are_ignored(patch):
    patch.setattr(Search, "_place", lambda search, shape: False)


def jobs_are_ignored(patch):
    observing(patch, lambda pod: replace(pod, job=None))


def every_member_is_an_extra(patch):
    patch.setattr(Leaving, "is_extra", lambda *arguments: True)


def the_intent_is_ignored(patch):
    observing(patch, lambda pod: replace(pod, condemned=False))


def a_terminating_pod_holds_no_quota(patch):
    observe = Engine.observe

    def observe_or_forget(engine, pod, now):
        return engine.forget(pod.uid, now) if pod.deleted_at else observe(engine, pod, now)

    patch.setattr(Engine, "observe", observe_or_forget)


def against_an_owner(borrowers, cpu, leaves_after=None):
    """Histories in which borrowers fill 3 CPUs, and their owner then asks for some. Random draws seldom show these."""
    queues = {"root": Queue({"cpu": 3}), "root.a": Queue(), "root.b": Queue(guaranteed={"cpu": 3})}
    apps = [*borrowers, App("owner", "root.b", "other", {"cpu": cpu})]
    events = tuple((10 * index, "create", app) for index, app in enumerate(apps))
    if leaves_after:
        events += ((events[-1][0] + leaves_after, "finish", apps[-1]),)
    return (History(seed, queues, events, restarts=0.05, slow_writes=True) for seed in range(30))


def drawn(first=0):
    return map(draw, range(first, first + 300))


LARGE, SMALL = App("large", "root.a", "other", {"cpu": 2}), App("small", "root.a", "other", {"cpu": 1})
GANG = App("gang", "root.a", "other", {"cpu": 1}, replicas=3, minimum=3)
#: Each sabotage, the property that it breaks, and the histories among which one must catch it.
SABOTAGES = [
    (every_unit_is_borrowed, Property.STOPS, drawn(1)),
    (every_unit_is_borrowed, Property.OWED, drawn()),
    (a_unit_that_straddles_a_guarantee_stays, Property.GETS_IN, drawn(68)),
    (no_victim_is_put_back, Property.LEAST, against_an_owner([LARGE, SMALL], cpu=2)),
    (nodes_are_ignored, Property.NODE, drawn(15)),
    (jobs_are_ignored, Property.NO_JOB_FAILS, drawn(10)),
    (every_member_is_an_extra, Property.WHOLE, drawn()),
    (the_intent_is_ignored, Property.WHOLE, against_an_owner([GANG], cpu=1, leaves_after=2)),
    (a_terminating_pod_holds_no_quota, Property.MAX, drawn()),
]


@pytest.mark.parametrize(("sabotage", "broken", "histories"), SABOTAGES)
def test_a_history_catches_the_sabotage(sabotage, broken, histories):
    for history in histories:
        with pytest.MonkeyPatch.context() as patch:
            sabotage(patch)
            is_caught = broken in Cluster(history).run().faults
        if is_caught and broken not in Cluster(history).run().faults:
            return
    pytest.fail(f"no history shows that this breaks '{broken}'")
