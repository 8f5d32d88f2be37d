import gzip

import pytest

from gatekeeper.kube import wire
from gatekeeper.sources.yunikorn import configuration
from gatekeeper.sources.yunikorn.document import Invalid
from tests.sources.yunikorn.cluster import Cluster, partition


def read(text):
    return configuration.read({"yunikorn-configs": {"queues.yaml": text}})


def paths(found):
    return [queue.path for queue in found.root.subtree()]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("{vcore: 10, memory: 100}", {"cpu": 10_000, "memory": 100_000}),
        ("{vcore: 500m, memory: 1 Ki, pods: 2}", {"cpu": 500, "memory": 1_024_000, "pods": 2000}),
        ("{vcore: 1, nvidia.com/gpu: 0}", {"cpu": 1000, "nvidia.com/gpu": 0}),
        ("{nvidia.com/gpu: 0}", {}),
        ("{cpu: 4, limits.cpu: 4, applications: 1, memory: 0}", {"memory": 0}),
    ],
)
def test_amounts_have_yunikorns_names_units_and_zeros(written, meant):
    assert Cluster(partition(f"[{{name: a, resources: {{max: {written}}}}}]")).spec("a").max == meant


def test_a_root_is_inserted_and_names_are_text_in_lower_case():
    assert paths(read("partitions: [{queues: [{name: No}, {name: 010}]}]")) == ["root", "root.no", "root.010"]


def test_anchors_and_merge_keys_are_followed():
    cluster = Cluster(partition("[&a {name: a, maxapplications: 3}, {<<: *a, name: b}]"))
    assert cluster.spec("b").max_applications == 3


def test_the_second_config_map_wins_key_by_key_and_gzip_beats_text():
    defaults = {"service.policyGroup": "mine", "mine.yaml": partition("[{name: old}]")}
    packed = {"mine.yaml.gz": gzip.compress(partition("[{name: packed}]").encode())}
    configs = configuration.entries(wire.ConfigMap(data={"mine.yaml": partition("[{name: text}]")}, binary_data=packed))
    assert paths(configuration.read({"yunikorn-defaults": defaults}))[1:] == ["root.old"]
    assert paths(configuration.read({"yunikorn-configs": configs, "yunikorn-defaults": defaults}))[1:] == [
        "root.packed"
    ]


def test_an_unknown_key_and_an_idle_resource_only_warn():
    unknown, idle = read(partition("[{name: a, novelty: 1, resources: {max: {cpu: 1}}}]")).warnings
    assert unknown.startswith("queue root.a: novelty: unknown key")
    assert idle == "queue root.a: resources.max.cpu: this limits nothing: write vcore"


def under(outer, inner):
    return partition(f"[{{name: a, {outer}, queues: [{{name: b, {inner}}}]}}]")


def limited(*entries):
    return partition(f"[{{name: a, maxapplications: 5, limits: [{', '.join(entries)}]}}]")


def ruled(rule):
    return partition("[{name: a}, {name: p, parent: true}]", placementrules=f"[{rule}]")


INVALID = [
    *(
        (partition(f"[{{name: a, resources: {{max: {{memory: {bad}}}}}}}]"), "queue root.a: resources.max.memory")
        for bad in ("1.5Gi", "-1", "1e3", "1K", "1m", "50%", "8Ei", "[1]", "null")
    ),
    ("partitions: [", "line 2"),
    ("partitions: []\npartitions: []", "line 2: the key 'partitions' comes twice"),
    ("partitions: [{name: default}]", "queues"),
    ("partitions: [{queues: []}, {name: Default, queues: []}]", "partitions[1].name"),
    (partition(root="resources: {max: {vcore: 1}}"), "queue root: resources"),
    (partition("[{name: a.b}]"), "queue root: queues[0].name"),
    (partition("[{name: a}, {name: A}]"), "queue root: queues[1].name"),
    (partition("[{name: a, parent: maybe}]"), "queue root.a: parent"),
    (partition("[{name: a, submitacl: 'a b c'}]"), "queue root.a: submitacl"),
    (
        partition("[{name: a, resources: {max: {vcore: 1}, guaranteed: {vcore: 2}}}]"),
        "queue root.a: resources.guaranteed",
    ),
    (under("resources: {max: {vcore: 1}}", "resources: {max: {vcore: 2}}"), "queue root.a.b: resources.max"),
    (under("resources: {max: {vcore: 1}}", "resources: {guaranteed: {vcore: 2}}"), "queue root.a: queues"),
    (under("resources: {guaranteed: {vcore: 1}}", "resources: {guaranteed: {vcore: 2}}"), "queue root.a: queues"),
    (under("maxapplications: 2", "parent: false"), "queue root.a.b: maxapplications"),
    (limited("{maxapplications: 1}"), "queue root.a: limits[0].users"),
    (limited("{users: [u], maxresources: {vcore: 0}}"), "queue root.a: limits[0].maxresources"),
    (limited("{users: [u], maxapplications: 6}"), "queue root.a: limits[0].maxapplications"),
    (limited("{users: ['*', u], maxapplications: 1}"), "queue root.a: limits[0].users"),
    (limited("{groups: ['*'], maxapplications: 1}"), "queue root.a: limits[0].groups"),
    (
        under("limits: [{users: ['*'], maxapplications: 1}]", "limits: [{users: [u], maxapplications: 2}]"),
        "queue root.a.b: limits[0].maxapplications",
    ),
    (ruled("{name: lottery}"), "placementrules[0].name"),
    (ruled("{name: tag}"), "placementrules[0].value"),
    (ruled("{name: fixed, value: root.missing}"), "placementrules[0].value"),
    (ruled("{name: fixed, value: root.p}"), "placementrules[0].value"),
    (ruled("{name: user, parent: {name: fixed, value: a}}"), "placementrules[0].value"),
    (ruled("{name: fixed, value: root.a, parent: {name: user}}"), "placementrules[0].parent"),
    (ruled("{name: user, filter: {users: ['(?=a)']}}"), "placementrules[0].filter.users"),
]


@pytest.mark.parametrize(("text", "where"), INVALID)
def test_what_yunikorn_refuses_is_refused_by_file_queue_and_field(text, where):
    with pytest.raises(Invalid) as refusal:
        read(text)
    assert str(refusal.value).startswith(f"yunikorn-configs: queues.yaml: {where}")


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(gzip.compress(b" " * 2**20) * 500, "unpacks to more than 4 MiB", id="gzip-bomb"),
        pytest.param(b"plain", "not UTF-8 text in gzip", id="not-gzip"),
        pytest.param(ALIASES, "values, with aliases expanded", id="alias-bomb"),
        pytest.param("partitions: &a [*a]", "no finished anchor", id="alias-loop"),
        pytest.param("[" * 90 + "]" * 90, "nested more than", id="nesting"),
        pytest.param(ruled("{name: user, filter: {users: ['.{900}']}}"), "RE2 instructions", id="expression"),
        pytest.param(partition(str([{"name": f"q{n}"} for n in range(5000)])), "more than 5000", id="queues"),
    ],
)
def test_input_past_a_limit_is_refused(content, cause):
    with pytest.raises(Invalid, match=cause):
        read(content)


def test_an_expression_that_would_backtrack_for_ever_is_answered():
    cluster = Cluster(ruled("{name: fixed, value: a, filter: {type: deny, users: ['^(a+)+$']}}"))
    assert cluster.pod("p", user="a" * 5000 + "b") == "a"


def test_a_user_too_costly_to_match_against_the_filters_is_left_to_yunikorn():
    cluster = Cluster(ruled("{name: fixed, value: a, filter: {type: deny, groups: ['[ab]*a[ab]{900}c']}}"))
    assert [cluster.pod(f"p{n}", user="jo", groups=["ab" * n]) for n in (20, 4000)] == ["a", "(unplaced)"]


def test_a_broken_edit_keeps_the_last_good_configuration():
    cluster = Cluster(partition("[{name: a, resources: {max: {vcore: 1}}}]"))
    cluster.configure("partitions: 7")
    cluster.pod("p", "a", cpu=2)
    assert (cluster.waiting, bool(cluster.source.queues.problem)) == ({"p": "ExceedsMax"}, True)
    cluster.configure(partition("[{name: a}]"))
    assert (cluster.waiting, cluster.source.queues.problem) == ({}, None)


def test_pods_are_released_until_a_configuration_is_valid_and_charged_from_then_on():
    cluster = Cluster("partitions: 7")
    cluster.restart()
    cluster.pod("p", "a", cpu=2)
    assert cluster.waiting == {}
    cluster.configure(partition("[{name: a, resources: {max: {vcore: 1}}}]"))
    assert cluster.charged("a") == 2
    assert set(cluster.engine.tree.queues) == {"root", "root.a"}
