"""The leader freezes what survives a long collection, so only reference counts may be relied on to free anything."""

import gc
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from gatekeeper.sources.interning import intern
from tests.sources.objects import Fed, pod
from tests.sources.yunikorn.cluster import Cluster, partition, task_groups


def short_applications_under_quotaqueues():
    source = Fed()
    source.queue("q", max={"cpu": 2})

    def run(number):
        notes = {"queue": "q", "application": f"a{number}", **({"gang-size": "2"} if number % 2 else {})}
        names = [f"p{number}-{member}" for member in range(3)]
        for name in names:
            source.changed(pod(name, annotations=notes))
        assert len(source.released()) == 2
        for name in names:
            source.deleted(name, pod(name))
        assert source.released() == []

    return run


def short_applications_in_front_of_yunikorn():
    limits = "limits: [{users: ['*'], maxresources: {vcore: 2}}]"
    cluster = Cluster(partition(root=f"submitacl: '*', {limits}", placementrules="[{name: user, create: true}]"))

    def run(number):
        names = [f"p{number}-{member}" for member in range(3)]
        for name in names:
            cluster.pod(name, app=f"a{number}", user=f"u{number}", annotations=task_groups(2, 1) if number % 2 else {})
        assert len(cluster.waiting) == 1
        cluster.finish(*names)
        cluster.engine.take_usage(0)

    return run


def allocated_blocks():
    """CPython keeps 2,000 freed tuples of each small size, and counts them as allocated. So fill those lists first."""
    tuples = [tuple([None] * size) for size in range(1, 21) for _ in range(2000)]
    del tuples
    return sys.getallocatedblocks()


def growth(start):
    gc.disable()
    run, blocks = start(), []
    # The first part fills the caches.
    for numbers in (range(1100), range(1100, 1400)):
        for number in numbers:
            run(number)
        # This cache has a bound too, but one that is too large to fill here.
        intern.cache_clear()
        blocks.append(allocated_blocks())
    return blocks[1] - blocks[0]


@pytest.mark.parametrize("start", [short_applications_under_quotaqueues, short_applications_in_front_of_yunikorn])
def test_finished_applications_are_freed_without_the_garbage_collector(start):
    # In a process of its own, since what other tests have left in the caches would change the count.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(growth, start).result() < 300, "one block an application"
