"""Windows and time zones as users write them, and the use that a status carries to the next leader."""

import json
import random
from datetime import UTC, datetime

import pytest

from gatekeeper.core.model.calendar import Period
from gatekeeper.core.model.resources import render
from gatekeeper.sources.queues import figures, statements
from tests.sources.objects import Fed, pod

NIGHTS = {"from": "20:00", "until": "07:00", "days": ["Mon", "Tue", "Wed", "Thu", "Fri"], "max": {"cpu": 32}}
RUSH = {"from": "2027-03-01T00:00:00Z", "until": "2027-03-15", "max": {"cpu": "50%"}, "guaranteed": {"cpu": 16}}


def move(source, text):
    source.now = datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
    source.flush()


def test_the_first_open_window_replaces_what_it_names_and_percentages_follow():
    source = Fed()
    source.queue("root", max={"cpu": 100}, timeZone="Europe/Berlin")
    ml = source.queue("ml", max={"cpu": 8, "memory": "1Gi"}, guaranteed={"cpu": "50%"}, windows=[NIGHTS, RUSH])
    child, seen = source.queue("ml.a", max={"cpu": "25%"}), []
    for moment in (
        "01-15T18:59",
        "01-15T19:00",
        "01-16T05:59",
        "01-16T19:00",
        "03-01T12:00",
        "03-01T19:00",
        "03-14T23:00",
    ):
        move(source, f"2027-{moment}")
        seen.append(tuple(it["cpu"] // 1000 for it in (ml.max, ml.guaranteed, child.max)))
    assert seen == [(8, 4, 2), (32, 16, 8), (32, 16, 8), (8, 4, 2), (50, 16, 12), (32, 16, 8), (8, 4, 2)]
    assert render(ml.max)["memory"] == "1Gi"
    assert figures.window_note(ml) == (
        "no window is open; the window 20:00 to 07:00 on Mon, Tue, Wed, Thu, Fri "
        "opens on Mon 2027-03-15 20:00 Europe/Berlin"
    )


def test_an_edit_works_out_anew_only_the_windows_that_it_bears_on():
    source = Fed()
    move(source, "2027-03-01T12:00")
    source.queue("root", max={"cpu": 100})
    plain, relative = source.queue("plain", windows=[NIGHTS]), source.queue("relative", windows=[RUSH])
    switches = source.queues.spec(plain.name).switches
    source.queue("root", max={"cpu": 200})
    assert source.queues.spec(plain.name).switches is switches
    assert relative.max == {"cpu": 100_000}
    source.queue("root", max={"cpu": 200}, timeZone="Asia/Tokyo")
    assert plain.max == {"cpu": 32_000}


def test_windows_go_on_through_a_bad_edit_and_a_clock_that_steps_back():
    source = Fed()
    move(source, "2027-01-15T21:00")
    queue = source.queue("ml", max={"cpu": 8}, windows=[NIGHTS])
    source.queue("ml", max={"cpu": "x"}), move(source, "2027-01-16T08:00")
    assert (queue.max, bool(queue.spec.flaw)) == ({"cpu": 8000}, True)
    move(source, "2027-01-16T06:00")
    assert queue.max == {"cpu": 32000}


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        (
            {"windows": [NIGHTS | {"from": 1200}]},
            "spec.windows[0].from: it is the number 1200, as YAML may read a time",
        ),
        ({"windows": [NIGHTS | {"until": "7pm"}]}, "spec.windows[0].until: '7pm' is no time"),
        ({"windows": [NIGHTS | {"days": ["Monday"]}]}, "days has 'Monday', which is none of Mon, Tue"),
        ({"windows": [NIGHTS | {"until": "2027-03-01"}]}, "must both be times of day, or both be dates"),
        ({"windows": [RUSH | {"until": "2027-02-01"}]}, "until must be later than from"),
        ({"windows": [{"from": "20:00"}]}, "it changes nothing"),
        ({"windows": [RUSH]}, "is a percentage with no base"),
        ({"windows": [{"flavors": [{"name": "l4"}]}]}, "spec.flavors does not list 'l4'"),
        ({"timeZone": "Berlin"}, "spec.timeZone: 'Berlin' is not a time zone such as Europe/Berlin"),
        ({"timeZone": "localtime"}, "is not a time zone"),
        ({"timeZone": "Europe/__init__/x"}, "is not a time zone"),
        ({"timeZone": "Europe"}, "is not a time zone"),
        ({"timeZone": "../../etc/passwd"}, "is not a time zone"),
        ({"budget": {"cpu": "50%"}}, "spec.budget.cpu: it takes no percentage"),
        ({"budgetPeriod": "Year"}, "is not Month, Week or Day"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(spec, problem):
    assert problem in Fed().queue("ml", **spec).spec.problem


def test_every_duration_takes_days_and_an_old_name_of_a_zone_is_known():
    queue = Fed().queue("ml", eviction={"whenRunningFor": "3d12h"}, gangTimeout="0.5d", timeZone="US/Eastern")
    assert (queue.eviction.when_running_for, queue.gang_timeout, queue.spec.problem) == (302400, 43200, None)


@pytest.mark.parametrize("junk", [None, {}, {"usage": 1}, {"usage": {"at": "x"}}, {"recentWaits": [{"size": 1}]}])
def test_a_malformed_status_counts_as_none(junk):
    assert (statements.from_status(junk, 0), statements.waits_from_status(junk)) == (None, {})


def test_a_stored_statement_needs_no_renewal_until_a_pod_comes_or_goes():
    source, bound = Fed(), {"gated": False, "annotations": {"queue": "q"}, "spec": {"nodeName": "n"}}
    queue, foretold = source.queue("q"), []
    source.changed(pod("steady", cpu="3", **bound))
    source.now += 10.5
    status = {"usage": statements.status_of(queue, source.engine.statement(queue.name, source.now))}
    stored, brief = statements.from_status(status, source.now), pod("brief", cpu="1", **bound)
    for change in (lambda: None, lambda: source.changed(brief), lambda: source.deleted(brief.metadata.uid, None)):
        change()
        source.now += 60
        foretold.append(statements.foretells(stored, source.engine.statement(queue.name, source.now), queue))
    assert foretold == [True, False, False]


def test_windows_open_a_step_at_a_time_and_an_edit_between_two_steps_is_not_lost(monkeypatch):
    source = Fed()
    move(source, "2027-01-15T19:00")
    first, second = (source.queue(name, max={"cpu": 8}, windows=[NIGHTS]) for name in "ab")
    source.now += 3600
    monkeypatch.setattr("gatekeeper.sources.pipeline.source._SLICE", -1)
    assert (source.catch_up(), second.max) == (True, {"cpu": 8000})
    source.put("QuotaQueue", "a", {"max": {"cpu": 1}})
    assert (first.max, second.max) == ({"cpu": 1000}, {"cpu": 32000})


def test_over_a_month_with_crashes_the_status_is_within_a_thousandth_of_an_independent_sum():
    """A status is written within 5 s of a pod's end, and else once a minute. Each crash is an outage of 20 s."""
    rng, source, pods, truth, status, crashes = random.Random(1), Fed(), {}, 0.0, None, 0
    move(source, "2027-02-01T00:00")
    source.queue("q")
    ends = source.now + 28 * 86400
    while (now := source.now + (step := rng.uniform(1, 1800))) < ends - 3600:
        held = sum(int(it.spec.containers[0].resources.requests["cpu"]) for it in pods.values())
        written, truth, crash = now - rng.uniform(0, min(step, 60)), truth + held * step, rng.random() < 0.05
        if statement := source.engine.statement("root.q", written):
            status = json.loads(
                json.dumps({"usage": statements.status_of(source.engine.tree.queues["root.q"], statement)})
            )
        source.now = now
        if crash:
            source, truth, crashes = Fed(), truth + held * 10, crashes + 1
            source.now, source.last_led = now + 10, now - 10
        if pods and rng.random() < len(pods) / 20:
            source.deleted(pods.pop(rng.choice(sorted(pods))).metadata.uid, None)
        else:
            fields = {"gated": False, "annotations": {"queue": "q"}, "spec": {"nodeName": "n"}}
            pods[f"p{now}"] = pod(f"p{now}", cpu=str(rng.randint(1, 8)), **fields)
        source.put("QuotaQueue", "q", {}, status=status)
        [source.changed(it) for it in pods.values()], crash and list(source.recall())
    counted = source.engine.statement("root.q", source.now).current[Period.MONTH].amounts["cpu"] / 1000
    assert (crashes > 100, abs(counted / truth - 1) < 0.001) == (True, True), counted / truth
