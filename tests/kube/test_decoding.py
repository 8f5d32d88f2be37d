"""Whatever the API server can store is decoded, and then taken by either source."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatekeeper import names
from gatekeeper.controller.status import status_of
from gatekeeper.kube import wire
from gatekeeper.kube.decoding import DEEPEST, decode
from gatekeeper.kube.errors import Undecodable
from gatekeeper.kube.watch import Watch
from gatekeeper.sources.gangs import identity
from gatekeeper.sources.gangs.jobs import completions_left
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pods import annotations
from gatekeeper.sources.queues.quotaqueue import FIELDS, path_of
from gatekeeper.sources.yunikorn.source import YuniKorn
from gatekeeper.webhook import review
from gatekeeper.webhook.mutation import mutate
from tests.sources.objects import NOW
from tests.sources.yunikorn.cluster import YK, partition


def nested(depth, opening=b'{"f:a":', closing=b"}"):
    return opening * depth + b"{}" + closing * depth


def cut(value, depth=1):
    if isinstance(value, list):
        return [cut(each, depth + 1) for each in value if depth < DEEPEST]
    if isinstance(value, dict):
        return {key: cut(each, depth + 1) for key, each in value.items() if depth < DEEPEST}
    return value


_SYNTAX = st.text('[]{}"\\u,d8é😀', max_size=6)
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(-1e308, 1e308) | _SYNTAX,
    lambda values: st.lists(values, max_size=3) | st.dictionaries(_SYNTAX, values, max_size=3),
    max_leaves=6,
)


@given(st.lists(st.tuples(_JSON, st.integers(DEEPEST - 5, DEEPEST + 2)), max_size=3), st.booleans())
def test_only_what_is_too_deep_is_lost(parts, escaped):
    whole = []
    for value, depth in parts:
        for _ in range(depth):
            value = [value]
        whole.append(value)
    data = json.dumps({"spec": whole}, ensure_ascii=escaped).encode()
    assert decode(data, wire.CustomObject).spec == cut(whole, 2)


@pytest.mark.parametrize(
    ("written", "read"),
    [(b"a\xffb", "a\ufffdb"), (rb"\ud800a\uDC00", "\ufffda\ufffd"), (rb"\\ud800\ud83d\ude00\ud83d", "\\ud800😀\ufffd")],
)
def test_what_is_no_text_is_replaced(written, read):
    assert decode(b'{"metadata":{"name":"%s"}}' % written, wire.Pod).metadata.name == read


@pytest.mark.parametrize(("written", "year"), [("0000", 1), ("-0001", 1), ("10000", 9999)])
def test_a_year_out_of_range_becomes_the_nearest(written, year):
    data = json.dumps({"metadata": {"creationTimestamp": f"{written}-01-01T00:00:00Z"}}).encode()
    assert decode(data, wire.Object).metadata.creation_timestamp.year == year


@pytest.mark.parametrize("data", [b"", b"]", b'{"spec":"', b'{"spec":' + b"[" * 100, nested(20_000)], ids=range(5))
def test_what_no_api_server_sends_is_a_cluster_error(data):
    with pytest.raises(Undecodable):
        decode(data, wire.CustomObject)


def test_failed_indexes_may_have_any_number_of_leading_zeros():
    status = wire.JobStatus(failed_indexes=f"0,{'0' * 5000}2,+4-+06")
    assert completions_left(wire.Job(spec=wire.JobSpec(completions=9), status=status)) == 4


# Objects as the API server writes them. `Raw` holds what no encoder here would write.


def one_of(*values):
    return st.sampled_from(values)


def some(required=None, /, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


def few(items):
    return st.lists(items, max_size=2)


_DEEP = st.builds(
    lambda depth, brackets: msgspec.Raw(nested(depth, *brackets)),
    one_of(70, 900, 950, 990, 1500, 9990),
    one_of((b'{"f:a":', b"}"), (b"[", b"]")),
)
_NO_TEXT = one_of(b'"\xff"', rb'"\ud800"', rb'"\udc00\u0000"').map(msgspec.Raw)
_ANY = _JSON | _DEEP | _NO_TEXT
_INT32 = st.integers(-(2**31), 2**31 - 1)
_COUNT = one_of(0, 1, 3, 2**31 - 1)
_TIME = one_of("-0001", "0000", "0001", "1734", "2027", "2319", "9999", "10000").map("{}-01-01T00:00:00Z".format)
_QUANTITY = one_of("0", "1", "1n", "500m", "1Gi", "-5", "9223372036854775807", "10e399", "1" + "0" * 100)
_RESOURCE = one_of("cpu", "memory", "pods", "hugepages-2Mi", "nvidia.com/gpu", "limits.cpu")
_QUANTITIES = st.dictionaries(_RESOURCE, _QUANTITY, max_size=2)
_REQUIREMENTS = some(requests=_QUANTITIES, limits=_QUANTITIES)
_NAME = one_of("a", "b")
_QUEUE = one_of("root", "a", "a.b", "b")
_TASK_GROUPS = few(st.fixed_dictionaries({"name": _NAME, "minMember": _COUNT, "minResource": _QUANTITIES}))
_TEXT = st.one_of(
    _QUEUE,
    _TIME,
    one_of("", "2", "true", "9" * 5000, "cpu=1", "0001-01-01", "9999-12-31T23:59:59-23:00", "[" * 5000, '{"user":1}'),
    one_of("placeholderTimeoutInSeconds=999999999", '{"cpu":' * 2000, '{"cpu":1e999}', '"\\ud800"'),
    (_QUANTITIES | _TASK_GROUPS | _JSON).map(json.dumps),
    _NO_TEXT,
)
_KEY = one_of(
    *(value for value in vars(names).values() if isinstance(value, str) and value.startswith(f"{names.GROUP}/")),
    *(YK + key for key in ("queue", "app-id", "task-groups", "task-group-name", "user.info", "placeholder")),
    *(YK + key for key in ("schedulingPolicyParameters", "parentqueue", "namespace.quota", "namespace.maxApps")),
    *(*identity.APPLICATION_LABELS, "pod-template-hash", "batch.kubernetes.io/job-completion-index"),
)
_TEXTS = st.dictionaries(_KEY, _TEXT, max_size=4)
_OWNER = some(
    {"kind": one_of("Job", "ReplicaSet", "DaemonSet", "Pod"), "name": _NAME, "uid": _NAME}, controller=st.just(True)
)


@st.composite
def metadata(draw, name, **annotations):
    name, usual = draw(name), draw(st.fixed_dictionaries(annotations))
    always = {"name": name, "uid": name, "namespace": "a", "annotations": usual | draw(_TEXTS)}
    return always | draw(
        some(
            labels=_TEXTS,
            creationTimestamp=_TIME,
            ownerReferences=few(_OWNER),
            managedFields=few(some({"fieldsV1": _ANY})),
        )
        | some({"deletionTimestamp": _TIME, "deletionGracePeriodSeconds": one_of(0, 30, 2**63 - 1)})
    )


_CONTAINERS = few(some({"name": _NAME, "resources": _REQUIREMENTS}, restartPolicy=st.just("Always")))
_STATUSES = few(some({"name": _NAME}, resources=_REQUIREMENTS, allocatedResources=_QUANTITIES))
_POD = some(
    {
        "metadata": metadata(one_of("a", "b", "c", "d"), **{names.QUEUE: _QUEUE, f"{YK}queue": st.just("root.a")}),
        "spec": some(
            {
                "containers": _CONTAINERS,
                "schedulerName": one_of("yunikorn", "default-scheduler"),
                "schedulingGates": few(some({"name": one_of(names.GATE, names.GATE, "other")})),
            },
            initContainers=_CONTAINERS,
            resources=_REQUIREMENTS,
            overhead=_QUANTITIES,
            priority=_INT32,
            nodeName=_NAME,
        ),
    },
    status=some(
        phase=one_of("Pending", "Running", "Succeeded", "Failed"),
        containerStatuses=_STATUSES,
        resources=_REQUIREMENTS,
        allocatedResources=_QUANTITIES,
        resize=st.just("Infeasible"),
    ),
)
_AMOUNTS = st.dictionaries(_RESOURCE, _QUANTITY | st.just("50%") | _ANY, max_size=2)
_CONDITION = some({"type": one_of("Ready", "other"), "status": one_of("True", "Unknown"), "lastTransitionTime": _TIME})
_AUTOSCALER = some(
    {"metadata": metadata(_NAME)}, spec=_ANY | some(limits=_AMOUNTS | some(resources=_AMOUNTS)), status=_ANY
)
_OBJECTS = {
    "Pod": _POD,
    "Namespace": some({"metadata": metadata(st.just("a"))}),
    "QuotaQueue": some(
        {"metadata": metadata(_QUEUE)},
        spec=some(max=_AMOUNTS, guaranteed=_AMOUNTS, capacityFrom=some(nodePools=few(_NAME)))
        | st.dictionaries(one_of(*FIELDS), _ANY | _TEXT, max_size=2),
        status=some(conditions=few(_CONDITION), admittedPods=_INT32, used=_QUANTITIES),
    ),
    "NodePool": _AUTOSCALER,
    "CapacityQuota": _AUTOSCALER,
    "Job": some(
        {
            "metadata": metadata(_NAME),
            "spec": some(
                {"template": some({"metadata": metadata(_NAME, **{names.GANG_SIZE: st.just("2")})})}, completions=_COUNT
            ),
        },
        status=some(active=_COUNT, succeeded=_COUNT, failedIndexes=one_of("1,3-5", "+1", "0" * 5000)),
    ),
    "ConfigMap": some(
        {"metadata": metadata(st.just("yunikorn-configs"))}, data=some({"queues.yaml": _TEXT | st.just(partition())})
    ),
}
_EVENTS = st.lists(
    one_of("Pod", "Pod", "Pod", "Pod", *_OBJECTS).flatmap(lambda kind: st.tuples(st.just(kind), _OBJECTS[kind])),
    min_size=1,
    max_size=8,
)


def send(source, kind, obj):
    line = msgspec.json.encode({"type": "MODIFIED", "object": obj})
    readers = [(feed.shape, feed.consumer) for feed in source.feeds() if feed.kind == kind]
    for shape, consumer in [(wire.Pod, source)] if kind == "Pod" else readers[-1:]:
        Watch(None, kind, shape, consumer).deliver(line)
    source.flush()


@settings(max_examples=150)
@given(_EVENTS)
def test_no_stored_object_is_skipped_or_stops_either_source(events):
    native, yunikorn = QuotaQueues(lambda: NOW), YuniKorn(lambda: NOW, "a")
    start = [
        ("Namespace", {"metadata": {"name": "a", "uid": "a"}}),
        ("QuotaQueue", {"metadata": {"name": "a", "uid": "a"}, "spec": {"max": {"cpu": 2}}}),
        ("ConfigMap", {"metadata": {"name": "yunikorn-configs"}, "data": {"queues.yaml": partition("[{name: a}]")}}),
    ]
    for kind, obj in start + events:
        shape = next((feed.shape for feed in native.feeds() + yunikorn.feeds() if feed.kind == kind), wire.Pod)
        assert decode(msgspec.json.encode(obj), shape).metadata.name == obj["metadata"]["name"]
        for source in (native, yunikorn):
            send(source, kind, obj)
            for release in source.engine.decide(NOW):
                msgspec.json.encode([source.release_annotations(pod) for pod in release.pods])
            for uid in source.engine.view.uids():
                source.engine.view.explain(uid)
        for name, stored in native.queues.stored.items():
            msgspec.json.encode(status_of(native.engine.ledger, native.engine.tree.queues[path_of(name)], stored, NOW))


@settings(max_examples=60)
@given(_POD)
def test_a_review_of_any_pod_is_answered(pod):
    request = review.read(msgspec.json.encode({"request": {"uid": "u", "object": pod}}))
    try:
        answer = review.allow(request, mutate(request.pod(), None, QuotaQueues(lambda: NOW)))
    except annotations.Malformed as error:
        answer = review.deny(request, str(error))
    assert json.loads(answer)["response"]["uid"] == "u"
