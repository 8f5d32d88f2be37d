"""Namespace patterns and hints: right, and with work that does not grow with the number of queues."""

import fnmatch
import gc
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import QueueSpec


def calls(work):
    """How many functions `work` calls, built-in ones included."""
    events, collects = [], gc.isenabled()
    # Hypothesis adds a callback to each collection, which would count.
    gc.disable()
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        work()
    finally:
        sys.setprofile(None)
        if collects:
            gc.enable()
    return events.count("call") + events.count("c_call")


def engine_with(names, **settings):
    engine = Engine()
    engine.configure({f"root.{name}": QueueSpec(f"root.{name}", **settings) for name in names})
    return engine


@settings(max_examples=1000)
@given(st.lists(st.text("ab*", min_size=1, max_size=6), max_size=3), st.text("ab", min_size=1, max_size=6))
def test_namespaces_match_as_in_a_shell(patterns, namespace):
    taken = engine_with(["q"], namespaces=tuple(patterns)).view.refusal("root.q", namespace, None) is None
    assert taken == any(fnmatch.fnmatchcase(namespace, pattern) for pattern in patterns)


def test_a_queue_with_1000_patterns_is_no_more_work_to_configure_than_one_with_one():
    one, many = (tuple(f"team-{number}-*" for number in range(count)) for count in (1, 1000))
    engine_with(["q"], namespaces=one)  # Python's own caches fill on the first call.
    assert calls(lambda: engine_with(["q"], namespaces=many)) <= calls(lambda: engine_with(["q"], namespaces=one))


TEAMS = [f"org.team-{number:04}" for number in range(2000)]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("ml.trainng", "ml.training"),
        ("training", "ml.training"),
        ("nl.training", "ml.training"),
        ("dve", "dev"),
        ("org.taem-1234", "org.team-1234"),
        ("org.team-1234x", "org.team-1234"),
        ("payments", None),
    ],
)
def test_the_hint_is_the_leaf_that_was_meant(written, meant):
    message = engine_with([*TEAMS, "ml", "ml.training", "dev"]).view.refusal(f"root.{written}", "ns", None).message
    assert f"Did you mean {meant}?" in message if meant else "Did you mean" not in message


def test_hints_follow_the_tree_and_name_only_leaves():
    engine = engine_with(["train", "train-x"])
    engine.configure({"root.train.gpu": QueueSpec("root.train.gpu"), "root.train-x": None})
    assert "such as train.gpu." in engine.view.refusal("root.train", "ns", None).message
    assert "Did you mean train.gpu?" in engine.view.refusal("root.trains", "ns", None).message
    engine.configure({"root.train.gpu": None})
    assert "Did you mean train?" in engine.view.refusal("root.trains", "ns", None).message
    assert "such as train." in engine.view.refusal("root", "ns", None).message


@pytest.mark.parametrize("name", ["root", "root.org", "root.org.team-0005x", "root" + ".deep" * 16])
def test_a_hint_is_no_more_work_among_2000_queues_than_among_20(name):
    few, many = engine_with(TEAMS[:20]), engine_with(TEAMS)
    assert calls(lambda: many.view.refusal(name, "ns", None)) < 2 * calls(lambda: few.view.refusal(name, "ns", None))
