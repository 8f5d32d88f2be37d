"""Every parser of ours gives a value or a ValueError that names the right form, whatever it is fed."""

import json
from contextlib import suppress
from decimal import ROUND_CEILING, Decimal, localcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatekeeper import names
from gatekeeper.core.model import quantity
from gatekeeper.core.model.resources import Size
from gatekeeper.sources import forms
from gatekeeper.sources.pods import annotations
from gatekeeper.sources.pods.annotations import Malformed
from gatekeeper.sources.queues import quotaqueue
from tests.sources.objects import pod

SUFFIXES = {"": 1, "m": Decimal("0.001"), "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Gi": 2**30, "e3": 1000}
OURS = [names.QUEUE, names.APPLICATION, names.APPLICATION_LABEL, names.GANG_SIZE, names.GANG_RESERVE]
JSON_VALUED = [names.INDEX_NODE_LABELS, annotations.TASK_GROUPS]

# Near misses find more than random text does.
fragments = st.lists(st.sampled_from([*"0123456789.=,%+-e/ \n٣²", "cpu", "Gi", "m", "root", "limits."])).map("".join)
texts = st.text() | fragments
keys = st.sampled_from(["name", "minMember", "minResource", "cpu", "max", "mode", "capacityFrom", "nodePools"]) | texts
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=12,
)


def read_all(key, text):
    stored = pod(annotations={key: text}, labels={"apps.kubernetes.io/pod-index": "0"})
    annotations.queue(stored.metadata)
    annotations.application(stored.metadata)
    return annotations.minimum(stored.metadata.annotations, Size({"cpu": 1000})), annotations.node_selector(stored)


@pytest.mark.parametrize(
    ("text", "thousandths"),
    [
        ("0.5", 500),
        ("1e3", 10**6),
        ("10k", 10**7),
        ("0.1Gi", 107374182400),
        ("0.0001", 1),
        ("1E", 10**21),
        ("+.5", 500),
    ],
)
def test_quantities_are_exact(text, thousandths):
    assert quantity.parse(text) == thousandths


@pytest.mark.parametrize(
    "text", ["", "-1", "10GB", "1 Gi", "1K", "٣", "1e999999999", "9" * 10_000, "9Ei", "1\n", "nan"]
)
def test_what_is_no_quantity_is_refused_in_a_short_message(text):
    with pytest.raises(ValueError, match="quantity") as refusal:
        quantity.parse(text)
    assert len(str(refusal.value)) < 200


@given(st.decimals(0, 10**6, places=5), st.sampled_from(list(SUFFIXES)))
def test_a_quantity_is_its_decimal_value_rounded_up(number, suffix):
    with localcontext(prec=60):
        expected = (number * SUFFIXES[suffix] * 1000).to_integral_value(ROUND_CEILING)
    assert quantity.parse(f"{number:f}{suffix}") == expected


@given(st.sampled_from(["cpu", "memory"]), st.integers(0, 4096), st.sampled_from([1, 1000, 1000 * 2**20, 10**12]))
def test_a_rendered_quantity_reads_back(resource, count, unit):
    assert quantity.parse(quantity.render(resource, count * unit)) == count * unit


@pytest.mark.parametrize(
    ("resource", "text"), [("cpu", "500m"), ("cpu", "1024"), ("cpu", "2k"), ("memory", "100Gi"), ("memory", "6290G")]
)
def test_canonical_forms_render_as_themselves(resource, text):
    assert quantity.render(resource, quantity.parse(text)) == text


@given(texts, st.sampled_from([quantity.parse, forms.percentage, forms.duration]))
def test_a_number_parser_gives_no_negative_and_raises_only_value_errors(text, parse):
    with suppress(ValueError):
        assert parse(text) >= 0


@given(texts)
def test_a_queue_name_has_one_normal_form(text):
    with suppress(ValueError):
        assert forms.queue_path(path := forms.queue_path(text)) == path


@pytest.mark.parametrize("text", ["ml.training", "root.ml.training", "ROOT.Ml.Training", " ml.training\n"])
def test_a_queue_may_be_written_with_root_and_in_any_case(text):
    assert forms.queue_path(text) == "root.ml.training"


@given(st.sampled_from(OURS + JSON_VALUED), texts | values.map(json.dumps))
def test_a_refusal_names_its_annotation_and_is_one_printable_line(key, text):
    try:
        read_all(key, text)
    except Malformed as refusal:
        message = str(refusal)
    else:
        message = key
    assert message.startswith(key)
    assert message.isprintable()


@pytest.mark.parametrize("key", OURS + JSON_VALUED)
@pytest.mark.parametrize("text", ["1" * 256 * 1024, "[" * 100_000, '{"a":' * 20_000], ids=["long", "lists", "objects"])
def test_huge_and_deeply_nested_annotations_are_refused(key, text):
    with pytest.raises(Malformed) as refusal:
        read_all(key, text)
    assert len(str(refusal.value)) < 400


@given(
    st.dictionaries(
        st.sampled_from(["cpu", "memory", "pods", "limits.cpu", "a.io/b"]), st.integers(1, 10**9), min_size=1
    )
)
def test_a_reserve_reads_back_however_it_is_spaced(amounts):
    text = " ,\n".join(f"{name} = {amount}m" for name, amount in amounts.items()) + ",\n"
    assert annotations.gang_reserve(text) == amounts


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cpu:5", "no '='"),
        ("gpu=1", "nvidia.com/gpu"),
        ("cpu=1,vcore=2", "twice"),
        ("cpu=0", "nothing"),
        ("cpu=5%", "cpu=5,"),
    ],
)
def test_a_bad_reserve_is_refused_with_its_cause(text, cause):
    with pytest.raises(Malformed, match=cause):
        read_all(names.GANG_RESERVE, text)


def test_task_groups_reserve_their_members_and_a_pod_that_is_in_none():
    groups = '[{"Name": "w", "minmember": 4, "minResource": {"cpu": 0.5, "applications": "9"}, "nodeSelector": {}}]'
    assert read_all(annotations.TASK_GROUPS, groups)[0] == (0, {"cpu": 3000, "pods": 4000})
    member = {annotations.TASK_GROUPS: groups, annotations.TASK_GROUP_NAME: "w"}
    assert annotations.minimum(member, Size({"cpu": 1000})) == (0, {"cpu": 2000, "pods": 4000})


@given(values)
def test_any_spec_gives_a_queue_or_a_problem_that_names_its_field(spec):
    problem = quotaqueue.declare("q", spec).settings.problem
    assert problem is None or problem.startswith("spec")
