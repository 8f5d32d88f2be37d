"""What `gatekeeper pods` lists, and in which order. Reading it from a cluster is in e2e/."""

from gatekeeper.cli import applications
from gatekeeper.core.model.resources import render
from tests.core.world import World


def sizes(portions):
    return [([pod.name for pod in each.pods], render(each.size)["cpu"], each.reason) for each in portions]


def test_a_size_includes_what_a_gang_reserves_or_would():
    world = World()
    world.queue("q", max={"cpu": 10})
    world.create("driver", app="etl", reserve={"cpu": 6}, cpu=1)
    world.create("second", app="report", reserve={"cpu": 5}, cpu=1)
    assert sizes(world.engine.view.holding()) == [(["driver"], "6", None)]
    assert sizes(world.engine.view.waiting(world.now)) == [(["second"], "5", "QuotaExceeded")]


def test_the_line_is_that_of_the_releases_where_users_take_turns():
    world = World()
    world.queue("q", max={"cpu": 2}, usage_half_life=3600)
    world.create("ann-0 ann-1 ann-2", cpu=1, pod={"user": "ann"})
    world.create("bob-0", cpu=1, pod={"user": "bob"})
    assert [each.pods[0].name for each in world.engine.view.waiting(world.now)] == ["bob-0", "ann-2"]
    assert world.engine.view.position("bob-0", world.now) == (1, 2)
    world.end("ann-0")
    assert [each.pods[0].name for each in world.engine.view.waiting(world.now)] == ["ann-2"]


def test_a_users_name_stays_text_and_a_column_with_nothing_to_show_is_left_out():
    entry = applications.Entry("ns", "Job/x", "root.q", "ann\x1b[2J\n", [], 2, {"cpu": "4", "pods": "2"}, 5)
    assert list(applications.render(applications.Report(None, [entry], [], [], []), None, True)) == [
        "NAMESPACE  APPLICATION  QUEUE  USER          PODS  SIZE   AGE  STATE",
        r"ns         Job/x        q      ann\x1b[2J\n  2     cpu=4  5s   Released",
    ]


def test_a_priority_shows_only_while_an_annotation_orders_the_line():
    world = World()
    world.queue("q", max={"cpu": 1})
    world.create("runs", cpu=1, pod={"order": 3}), world.create("plain", cpu=1)

    def table():
        portions = world.engine.view.holding(), world.engine.view.waiting(world.now)
        entries = ([applications._entry(world.engine, it) for it in each] for each in portions)
        return [
            line.split()[-2] for line in applications.render(applications.Report(None, *entries, [], []), None, True)
        ]

    assert table()[0] == "AGE"
    world.create("raised", cpu=1, pod={"order": 7})
    assert table() == ["PRIORITY", "-", "7", "-"]


def entry(name, cpu=1, queue="root.q", reason=None):
    return applications.Entry("ns", name, queue, None, [], 1, {"cpu": str(cpu)}, 5, reason)


def shown(holding, waiting, full=False):
    lines = applications.render(applications.Report(None, holding, waiting, [], []), None, True, full)
    return [line.removeprefix("ns").strip().split("  ")[0] for line in lines][1:]


def test_like_applications_share_a_row_and_the_line_keeps_its_order():
    sweep = [entry(f"Job/sweep-{n}") for n in range(957)]
    holding = [*sweep[:2], entry("Deployment/sweep"), *sweep[2:5], entry("Job/sweep-big", cpu=2)]
    waiting = [*sweep[5:900], entry("Job/urgent"), *sweep[900:954], entry("Job/sweep-x", reason="Held"), *sweep[954:]]
    assert shown(holding, waiting) == [
        *("Job/sweep-0 and 4 more", "Deployment/sweep", "Job/sweep-big"),
        *("Job/sweep-5 and 894 more", "Job/urgent", "Job/sweep-900 and 53 more", "Job/sweep-x"),
        *("Job/sweep-954", "Job/sweep-955", "Job/sweep-956", ""),
        "A row of like applications describes the first. --full lists every application.",
    ]
    assert shown(holding, waiting, full=True) == [each.name for each in holding + waiting]


def test_each_queue_shows_the_head_of_its_line_and_counts_the_rest():
    unlike = [entry(f"p{n}", cpu=n + 1) for n in range(25)]
    waiting = [*unlike, *(entry(f"s{n}") for n in range(10)), entry("other", queue="root.r")]
    assert shown([], waiting) == [
        *(f"p{n}" for n in range(20)),
        *("other", "", "15 more applications wait in queue q.", "--full lists every application."),
    ]
