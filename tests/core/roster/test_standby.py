"""An engine that has watched another one lead, and then takes over."""

from dataclasses import replace

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import EvictionRules
from tests.core.world import MINUTE, World


class Watched(World):
    """Its standby sees each pod `lag` seconds after the leader does."""

    def __init__(self, lag=0):
        super().__init__()
        self.standby, self.lag = Engine(), lag
        self.standby.stand_by()

    def queue(self, *arguments, **keywords):
        super().queue(*arguments, **keywords)
        self.standby.configure(self.specs)

    def put(self, pod):
        super().put(pod)
        self.standby.observe(pod, self.now + self.lag)
        self.standby.decide(self.now + self.lag, release=False)

    def end(self, names, succeeded=True):
        for name in names.split():
            self.standby.forget(name, self.now + self.lag, succeeded)
        return super().end(names, succeeded)

    def fail_over(self):
        self.engine, self.standby = self.standby, Engine()
        self.engine.take_over()
        return self.decide()


def test_a_share_that_the_leader_has_given_away_is_not_spent_again():
    world = Watched(lag=5)
    world.queue("q", max={"cpu": 2}, gang_timeout=MINUTE)
    assert world.create("a b", app="gang", size=2, cpu=1) == "a b"
    world.lose("b")
    world.create("other", cpu=1)
    world.lag = 0
    assert world.wait(MINUTE) == "other"
    world.add("c", app="gang", size=2, cpu=1)
    assert world.fail_over() == ""
    assert (world.used(), world.reserved()) == (2, 0)


def test_no_place_is_kept_for_a_replica_that_the_last_leader_evicted():
    world = Watched()
    world.queue("q", max={"cpu": 2}, eviction=EvictionRules(when_outranked=True, min_runtime=0))
    world.create("job", cpu=1), world.create("web", app="web", cpu=1, pod={"serving": True, "priority": -1})
    assert (world.create("urgent", cpu=1, pod={"priority": 1}), world.evict()) == ("", "web")
    world.standby.forget(world.pods.pop("web").uid, world.now)
    world.standby.permit_eviction(True)
    assert (world.fail_over(), world.evict()) == ("urgent", "")


def test_a_half_released_gang_is_finished_first_however_long_no_leader_ran():
    world = Watched()
    world.queue("q", max={"cpu": 3})
    world.add("a b c", app="gang", size=3, cpu=1)
    world.add("urgent", cpu=1, pod={"priority": 9})
    world.put(replace(world.pods["a"], gated=False, admitted_at=world.now))
    world.now += 60 * MINUTE
    world.standby.decide(world.now, release=False)
    assert world.fail_over() == "b c"


def test_a_lost_replicas_place_outlasts_the_leader():
    world = Watched()
    world.queue("q", max={"cpu": 1})
    world.create("web-1", app="web", cpu=1, pod={"serving": True})
    world.create("job", cpu=1)
    world.lose("web-1")
    assert world.fail_over() == ""
    assert world.create("web-2", app="web", cpu=1, pod={"serving": True}) == "web-2"


def test_a_standby_keeps_nothing_of_gangs_that_have_ended():
    world = Watched()
    world.queue("q")
    world.create("a b", app="gang", size=2, cpu=1)
    assert world.standby._roster.gang_states._unadopted
    world.end("a b")
    world.standby.decide(world.now, release=False)
    assert not world.standby._roster.gang_states._unadopted
