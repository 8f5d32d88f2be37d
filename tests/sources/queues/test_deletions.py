"""No order of a bulk deletion of queues releases a backlog."""

import itertools

import pytest

from gatekeeper.kube import wire
from tests.sources.objects import Fed, decode, pod

QUEUES = {"root": {"max": {"cpu": 3}}, "ml": {"max": {"cpu": 2}}, "ml.a": {}, "ml.b": {"max": {"cpu": 9}}, "dev": {}}


class Timed(Fed):
    def __init__(self, queues):
        super().__init__()
        for name, spec in queues.items():
            self.queue(name, **spec)

    def backlog(self, *queues):
        for queue, number in itertools.product(queues, range(10)):
            self.changed(pod(f"{queue}-{number}", annotations={"queue": queue}))
        return len(self.released())

    def delete(self, name, pause=0):
        self.remove("QuotaQueue", name)
        return self.wait(pause)

    def wait(self, seconds):
        """Returns how many pods are released meanwhile."""
        count = len(self.released())
        for _ in range(seconds):
            self.now += 1
            self.flush()
            count += len(self.released())
        return count


def test_no_order_of_deleting_every_queue_releases_a_pod_however_slowly_it_goes():
    for order in itertools.permutations(QUEUES):
        source = Timed(QUEUES)
        assert source.backlog("ml.a", "ml.b", "dev", "ml") == 3
        assert [source.delete(name, pause=4) for name in order] == [0] * 5, order
        assert source.wait(10) == 0
        assert not any(queue.spec for queue in source.engine.tree.queues.values())


@pytest.mark.parametrize("spec", [{"max": {"cpu": 0}}, {"mode": "Hold"}, {"namespaces": []}, {"max": {"cpu": "5%"}}])
def test_deleting_only_a_parent_lifts_its_limits_a_few_seconds_later_whatever_newer_queues_come_and_go(spec):
    source = Timed({"ml": spec, "ml.a": {}})
    assert source.backlog("ml.a") + source.delete("ml", pause=3) == 0
    source.queue("ml.newer")
    assert source.delete("ml.newer", pause=3) == 10


def test_deleting_the_only_child_makes_its_parent_a_leaf_a_few_seconds_later():
    source = Timed({"ml": {}, "ml.a": {}})
    assert source.backlog("ml") + source.delete("ml.a", pause=3) + source.backlog("ml.a") == 0
    assert source.wait(3) == 10


def test_pods_that_skipped_the_gate_keep_their_charge_while_their_queue_is_being_deleted():
    source = Timed({"root": {"max": {"cpu": 5}}, "a": {}, "b": {}})
    source.changed(pod("old", gated=False, annotations={"queue": "a"}, cpu="5"))
    assert source.backlog("b") + source.delete("a", pause=3) + source.delete("b", pause=10) == 0


def test_a_parents_limits_stay_while_a_finalizer_keeps_a_deleted_child():
    source = Timed({"ml": {"max": {"cpu": 0}}, "ml.a": {}})
    child = {"name": "ml.a", "uid": "ml.a", "deletionTimestamp": "2027-01-15T08:00:00Z"}
    source.queues.objects.changed(decode({"metadata": child}, wire.CustomObject))
    assert source.backlog("ml.a") + source.delete("ml", pause=60) + source.delete("ml.a", pause=10) == 0


def test_a_queue_that_is_made_again_and_a_new_tree_owe_nothing_to_the_old():
    source = Timed({"root": {"max": {"cpu": 0}}, "a": {}})
    source.backlog("a")
    source.delete("root")
    source.queue("root", max={"cpu": 4})
    assert source.wait(0) == 4
    source.delete("root")
    source.delete("a")
    source.queue("b")
    assert source.backlog("b") == 10


@pytest.mark.parametrize("standby_saw_it", [True, False])
def test_a_standby_that_takes_over_goes_on_with_a_deletion(standby_saw_it):
    standby, leader = Timed({"ml": {"max": {"cpu": 2}}, "ml.a": {}}), Timed({})
    if standby_saw_it:
        standby.delete("ml")
    leader.queues.inherit(standby.queues)
    # What the new leader's list brings.
    leader.queue("ml.a")
    assert leader.delete("ml") + leader.backlog("ml.a") == 2
    assert (leader.wait(3), leader.wait(3)) == (0, 8)


@pytest.mark.parametrize(("after", "released"), [(1, 0), (60, 10)])
def test_a_process_that_starts_in_the_middle_of_a_deletion_waits_for_its_end(after, released):
    source = Timed({"ml.a": {}, "ml.b": {}})
    source.queues.deletions.listed(source.now)
    source.wait(after)
    assert source.delete("ml.a") + source.backlog("ml.b") == released
    assert source.wait(6) == 10 - released
