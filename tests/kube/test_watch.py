"""One line of a watch at a time. Lists, reconnection and expiry are in e2e/."""

import json

import pytest

from gatekeeper.kube import wire
from gatekeeper.kube.errors import ApiError
from gatekeeper.kube.watch import Watch
from gatekeeper.sources.feeds import Store


def deliver(shape, *events):
    store = Store(lambda obj: None, lambda name: None)
    watch = Watch(None, "/", shape, store)
    for kind, body in events:
        watch.deliver(json.dumps({"type": kind, "object": body}).encode())
    return list(store.values)


def named(name, **fields):
    return {"metadata": {"name": name, "uid": name}, **fields}


def test_an_object_of_an_unexpected_form_is_logged_and_stops_no_other(caplog):
    assert deliver(wire.Pod, ("ADDED", named("odd", spec={"priority": "high"})), ("ADDED", named("next"))) == ["next"]
    assert "$.spec.priority" in caplog.records[0].error


@pytest.mark.parametrize("fields", [{}, {"spec": {"containers": None}}])
def test_a_bookmark_is_no_object(fields, caplog):
    assert deliver(wire.Pod, ("BOOKMARK", {"metadata": {"resourceVersion": "7"}, **fields})) == []
    assert not caplog.records


@pytest.mark.parametrize("shape", [wire.Pod, wire.Object, wire.CustomObject])
def test_an_error_is_raised_even_where_it_could_pass_for_an_object(shape):
    with pytest.raises(ApiError, match="too old") as raised:
        deliver(shape, ("ERROR", {"metadata": {}, "status": "Failure", "code": 410, "message": "too old"}))
    assert raised.value.status == 410
