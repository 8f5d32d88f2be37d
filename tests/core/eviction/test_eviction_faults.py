"""The smallest inputs for which the wrong victims are chosen, or none. Each asserts the right result.

A test that begins to pass fails the run. Move it to `test_eviction.py` then, and remove the condition that names it in
`test_eviction_machine.py`.
"""

import pytest

from tests.core.eviction.test_eviction import LENDS, run, share


def fault(reason):
    return pytest.mark.xfail(strict=True, raises=AssertionError, reason=reason)


@fault("a request evicts only if it is guaranteed every resource that it lacks")
def test_a_guarantee_of_gpus_holds_when_cpus_are_short_too(w):
    w.queue("root", max={"cpu": 1, "gpu": 1}, eviction=LENDS), w.queue("a", guaranteed={"gpu": 1}), w.queue("b")
    run(w, "b1", cpu=1, gpu=1), w.create("a1", "a", cpu=1, gpu=1)
    assert w.evict() == "b1"


@fault("a pod never goes if that takes its queue below its guarantee")
def test_a_pod_that_straddles_its_queues_guarantee_is_borrowed(w):
    share(w, most=3, a=2, b=1), run(w, "b1", cpu=2), w.create("a1", "a", cpu=2)
    assert w.evict() == "b1"
