"""A queue's past, to its status and back."""

import json

import pytest

from gatekeeper.core.model.records import Past
from gatekeeper.core.model.resources import key
from gatekeeper.sources.queues.history import history_of, past_of
from tests.sources.objects import NOW, Fed

AT = "2027-01-15T08:00:00Z"


def test_it_comes_back_as_it_was_with_flavors_apart_and_any_name_for_a_user():
    held = {"cpu": 1234, "memory": 2**30 * 1000, "nvidia.com/gpu": 500, key("nvidia.com/gpu", "l4"): 500}
    past = Past(NOW, held, {'a/~"\n\x1b[0m': held, "at": {"cpu": 1}})
    history = json.loads(json.dumps(history_of(past)))
    assert (history["at"], history["flavors"]) == (AT, {"l4": {"nvidia.com/gpu": "500m"}})
    assert history["used"] == {"cpu": "1234m", "memory": "1Gi", "nvidia.com/gpu": "500m"}
    assert past_of({"history": history, "waitingPods": 0}, NOW + 60) == past


@pytest.mark.parametrize(
    "history",
    [
        None,
        "text",
        {},
        {"at": "yesterday"},
        {"at": "2027-01-15T08:00:00"},
        {"at": "2027-01-15T08:01:00Z"},
        {"at": "9999-12-31T23:59:59-23:59"},
        {"at": AT, "used": {"cpu": "-1"}},
        {"at": AT, "used": {"cpu": "1e99"}},
        {"at": AT, "used": {"cpu": 1}},
        {"at": AT, "flavors": {"l4": {"cpu": "NaN"}}},
        {"at": AT, "users": {"ada": []}},
        {"at": AT, "users": {str(number): {} for number in range(65)}},
    ],
)
def test_one_that_is_malformed_or_from_the_future_is_none(history):
    assert past_of({"history": history}, NOW) is None


def test_a_missing_one_is_none():
    assert past_of(None, NOW) is past_of({}, NOW) is None


def test_one_from_a_clock_that_ran_slightly_ahead_is_as_of_now():
    assert past_of({"history": {"at": AT, "used": {"cpu": "1"}}}, NOW - 2) == Past(NOW - 2, {"cpu": 1000}, {})


def test_it_decays_while_nobody_leads_and_an_ancestor_with_no_object_gets_its_childrens():
    source = Fed()
    source.queue("root", max={"cpu": 100}, usageHalfLife="1h")
    for name, cores in {"ml.a": "2", "ml.b.c": "6"}.items():
        source.put("QuotaQueue", name, status={"history": {"at": AT, "used": {"cpu": cores}}})
    source.now += 3600
    list(source.recall())
    pasts = {name: source.engine.past(queue, source.now) for name, queue in source.engine.tree.queues.items()}
    cores = {name: pasts[f"root.{name}"].amounts["cpu"] / 1000 for name in ("ml", "ml.a", "ml.b", "ml.b.c")}
    assert cores == {"ml": 4, "ml.a": 1, "ml.b": 3, "ml.b.c": 3}
