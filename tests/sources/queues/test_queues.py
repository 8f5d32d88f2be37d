"""QuotaQueue objects, percentages and ceilings."""

import pytest

from gatekeeper.core.model.resources import render
from gatekeeper.kube import wire
from gatekeeper.sources.queues import figures
from gatekeeper.sources.queues.warnings import warnings
from tests.sources.objects import Fed, decode, pod

GPU = "nvidia.com/gpu"


@pytest.fixture
def source():
    return Fed()


def test_a_guarantee_may_be_a_percentage_of_the_queues_own_max(source):
    queue = source.queue("q", max={"memory": "31450G", "vcore": 4080}, guaranteed={"memory": "20%", "cpu": "20%"})
    assert render(queue.guaranteed) == {"cpu": "816", "memory": "6290G"}


def test_a_percentage_with_no_base_names_the_resource_and_both_remedies(source):
    problem = figures.problem(source.queue("q", max={"cpu": "25%"}))
    assert all(part in problem for part in ("spec.max.cpu", "capacityFrom", "give an ancestor a max"))


def test_percentages_follow_the_nearest_max_at_any_depth_and_round_down(source):
    leaf = source.queue("a.b.c", max={"cpu": "50%", GPU: "50%"})
    source.queue("a", max={"cpu": "12.5%"})
    source.queue("root", max={"cpu": 10, GPU: 5})
    assert render(leaf.max) == {"cpu": "625m", GPU: "2"}
    source.queue("root", max={"cpu": 80, GPU: 8})
    assert render(leaf.max) == {"cpu": "5", GPU: "4"}


def test_node_pools_add_up_and_fill_in_what_max_omits(source):
    source.put("NodePool", "general", {"limits": {"cpu": 100, "memory": "1Ti", "nodes": 10}})
    source.put("NodePool", "gpu", {"limits": {"cpu": "60", GPU: 8}})
    queue = source.queue("q", capacityFrom={"nodePools": ["general", "gpu"]}, max={"cpu": "50%"})
    assert render(queue.max) == {"cpu": "80", GPU: "8"}
    source.put("NodePool", "gpu", {})
    assert "spec.max.cpu" in figures.problem(queue)


def test_a_pool_that_may_buy_nothing_is_a_max_of_nothing(source):
    source.put("NodePool", "paused", {"limits": {"cpu": 0}})
    assert source.queue("q", capacityFrom={"nodePools": ["paused"]}).max == {"cpu": 0}


def test_a_missing_pool_leaves_the_others_and_a_percentage_of_what_it_alone_limited_is_nothing(source):
    source.put("NodePool", "general", {"limits": {"cpu": 8}})
    top = source.queue("org", capacityFrom={"nodePools": ["general", "gpu"]})
    halves = {"cpu": "50%", GPU: "50%"}
    leaf = source.queue("org.a.b", max=halves, guaranteed=halves, userMax={"memory": "1%"})
    assert warnings(top) == ["spec.capacityFrom: NodePool 'gpu' was not found or read, so only the others count"]
    assert (render(leaf.max), figures.problem(leaf)) == ({"cpu": "4", GPU: "0"}, None)
    source.queue("root", max={GPU: 6})
    assert render(leaf.max) == {"cpu": "4", GPU: "3"}
    source.put("NodePool", "gpu", {"limits": {"cpu": 2, "memory": "1Ti", GPU: 2}})
    assert warnings(top) == ["spec.capacityFrom: NodePool 'general' has no limit on memory, so the sum has none"]
    assert "spec.userMax.memory is a percentage with no base" in figures.problem(leaf)


def test_a_flavor_with_no_pool_left_takes_no_pods_and_the_others_go_on(source):
    for name in ("spot", "steady"):
        source.put("QuotaFlavor", name, {"nodes": {"matchLabels": {"pool": name}}})
        source.put("NodePool", name, {"limits": {"cpu": 1}})
    flavors = [{"name": name, "capacityFrom": {"nodePools": [name]}} for name in ("spot", "steady")]
    queue = source.queue("q", flavors=flavors)
    source.remove("NodePool", "spot")
    for name in ("first", "second"):
        source.changed(pod(name, annotations={"queue": "q"}))
    assert (source.released(), source.engine.view.flavors("first")) == (["first"], ("steady",))
    assert warnings(queue)[0].endswith("NodePool 'spot' was not found or read, so the flavor takes no pods")
    source.remove("NodePool", "steady")
    assert "NodePool 'spot' was not found" in figures.problem(queue)


def test_a_source_that_never_existed_makes_that_subtree_alone_invalid(source):
    parent, child = source.queue("a", capacityFrom={"capacityQuota": "cq"}), source.queue("a.b", max={"cpu": "50%"})
    other = source.queue("other")
    assert "CapacityQuota 'cq' was not found" in figures.problem(parent)
    assert figures.problem(child).startswith("its ancestor a is invalid")
    assert figures.problem(other) is None
    source.put("CapacityQuota", "cq", {"limits": {"resources": {"cpu": 64, "nodes": 4}}})
    assert render(child.max) == {"cpu": "32"}


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"max": {"gpu": 1}}, "spec.max: no pod can request 'gpu'"),
        ({"max": {"cpu": True}}, "spec.max.cpu: 'True' is not a quantity"),
        ({"max": {"cpu": {"a": 1}}}, "spec.max.cpu: it needs an amount"),
        ({"max": {"cpu": 1, "requests.cpu": 2}}, "spec.max: it names cpu twice"),
        ({"guaranteed": {"cpu": "101%"}}, "spec.guaranteed.cpu: '101%' is not a percentage"),
        ({"backfillFor": "5 minutes"}, "spec.backfillFor: '5 minutes' is not a duration"),
        ({"gangTimeout": "0s"}, "spec.gangTimeout: it must be above 0"),
        ({"mode": "enforce"}, "spec.mode: 'enforce' is not Enforce"),
        ({"capacityFrom": {}}, "spec.capacityFrom: set exactly one"),
        ({"maxApplications": -1}, "spec.maxApplications"),
        ({"userMax": {"gpu": 1}}, "spec.userMax: no pod can request 'gpu'"),
        ({"userMax": {"cpu": "10%"}}, "spec.userMax.cpu is a percentage with no base"),
        ({"weight": 0}, "spec.weight"),
        ({"usageHalfLife": "7w"}, "spec.usageHalfLife: '7w' is not a duration"),
        ({"usageHalfLife": "1ms"}, "spec.usageHalfLife: it must be from 1s"),
        ({"eviction": {"whenBorowing": True}}, "spec.eviction: Object contains unknown field `whenBorowing`"),
        ({"eviction": {"minRuntime": ""}}, "spec.eviction.minRuntime: '' is not a duration"),
    ],
)
def test_a_bad_field_is_named(source, spec, problem):
    assert figures.problem(source.queue("q", **spec)).startswith(problem)


def test_settings_come_from_the_nearest_level_that_sets_them(source):
    source.queue("root", mode="Observe", backfillFor="1h30m", gangTimeout="90s")
    source.queue("a", backfillFor="0s", preferNodesFittingLimits=True)
    leaf = source.queue("a.b.c")
    assert (leaf.mode, leaf.backfill_for, leaf.gang_timeout, leaf.prefer_fitting_nodes) == ("Observe", 0, 90, True)


def test_a_users_percentage_is_of_the_nearest_max_and_a_surges_of_the_queues_own(source):
    source.queue("root", max={GPU: 10})
    queue = source.queue("q", max={"cpu": 10}, userMax={"cpu": "25%", GPU: "25%", "pods": 3}, surge={"cpu": "10%"})
    assert render(queue.spec.user_limits["*"]) == {"cpu": "2500m", GPU: "2", "pods": "3"}
    assert render(queue.spec.surge) == {"cpu": "1"}
    assert "give this queue a max" in figures.problem(source.queue("q", surge={GPU: "10%"}))


def test_a_queue_can_turn_off_what_it_would_inherit_or_leave_it_unsaid(source):
    spec = source.queue("q", usageHalfLife="0s", eviction={"whenUnstartedFor": "", "whenOutranked": False}).spec
    assert (spec.usage_half_life, spec.eviction) == (0, (None, False, 0, None, None))


@pytest.mark.parametrize(
    ("spec", "kept"),
    [
        ({"mode": "Observe", "namespaces": ["a"]}, ("Observe", ("a",))),
        ({"mode": "observe", "namespaces": ["a", "B"]}, ("Enforce", ("a",))),
        ({"namespaces": {"a": 1}}, (None, ())),
        ({}, (None, None)),
    ],
)
def test_an_invalid_queue_keeps_its_mode_and_opens_to_no_more_namespaces(source, spec, kept):
    settings = source.queue("q", max={"gpu": 1}, **spec).spec
    assert settings.problem
    assert (settings.mode, settings.namespaces) == kept


def test_guarantees_that_cannot_be_honoured_get_a_warning_and_stay_valid(source):
    parent = source.queue("ml", max={"cpu": 10})
    a, b = source.queue("ml.a", guaranteed={"cpu": 6}), source.queue("ml.b", max={"cpu": 4}, guaranteed={"cpu": 4})
    assert warnings(parent) == warnings(a) == warnings(b) == []
    source.queue("ml.b", max={"cpu": 4}, guaranteed={"cpu": 5})
    assert warnings(parent) == warnings(a) == ["the guarantees of cpu under ml add up to 11, but it has only 10"]
    assert (warnings(b)[0], figures.problem(b)) == ("guaranteed cpu is 5, above the max of 4", None)


def test_a_queue_recreated_between_two_lists_survives_the_old_ones_deletion(source):
    source.put("QuotaQueue", "q", {"max": {"cpu": 1}}, uid="old")
    source.put("QuotaQueue", "q", {"max": {"cpu": 2}}, uid="new")
    source.remove("QuotaQueue", "old")
    assert source.engine.tree.queues["root.q"].max == {"cpu": 2000}


def test_many_queues_reach_the_engine_a_part_at_a_time_and_a_change_meanwhile_loses_none(monkeypatch):
    source = Fed()

    def apply(name, **spec):
        source.queues.objects.changed(
            decode({"metadata": {"name": name, "uid": name}, "spec": spec}, wire.CustomObject)
        )

    apply("root", max={"cpu": 10})
    for number in range(500):
        apply(f"q{number}", max={"cpu": "50%"})
    queues = source.engine.tree.queues
    while len(queues) == 1:
        assert source.catch_up()
    assert len(queues) < 500
    apply("root", max={"cpu": 20})
    source.queues.objects.deleted("q0", None)
    source.queues.objects.deleted("q499", None)
    source.flush()
    assert {name: queue.max for name, queue in queues.items() if queue.parent} == {
        f"root.q{number}": {"cpu": 10_000} for number in range(1, 499)
    }

    # Or a stream of changes to single queues would keep the leader from ever deciding.
    monkeypatch.setattr("gatekeeper.sources.pipeline.source._SLICE", -1)
    apply("one-more")
    assert source.catch_up()
    apply("another")
    assert (source.catch_up(), {"root.one-more", "root.another"} <= queues.keys()) == (False, True)
