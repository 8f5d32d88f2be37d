import pytest

from tests.sources.yunikorn.cluster import YK, Cluster, partition, task_groups

LEFT_OUT = "(unplaced)"
QUEUES = "[{name: a}, {name: b}, {name: p, parent: true}]"


@pytest.mark.parametrize(
    ("rules", "asked", "placed"),
    [
        ("", "A", "a"),
        ("", "root.A", "a"),
        ("", "missing", LEFT_OUT),
        ("", "p", LEFT_OUT),
        ("{name: Provided, create: true}", "x.y", "x_dot_y"),
        ("{name: provided, create: true}", "root.p.x.y", "p.x.y"),
        ("{name: provided, create: true}, {name: fixed, value: b}", "root.a.x", LEFT_OUT),
        ("{name: provided, create: true}, {name: fixed, value: b}", "bad name", LEFT_OUT),
        ("{name: provided}, {name: fixed, value: root.b}", "p", "b"),
        ("{name: user, create: true, parent: {name: fixed, value: p}}", "", "p.jo_dot_x"),
        ("{name: user, create: true, parent: {name: provided}}, {name: fixed, value: b}", "", "b"),
        ("{name: user, create: true, parent: {name: provided}}, {name: fixed, value: b}", "a", LEFT_OUT),
        (
            "{name: tag, value: Namespace, create: true, parent: {name: tag, value: namespace.parentqueue}}",
            "",
            "p.team",
        ),
        ("{name: provided, filter: {groups: [ops, dev]}}, {name: fixed, value: b}", "a", "a"),
        ("{name: provided, filter: {users: [someone]}}, {name: fixed, value: b}", "a", "b"),
        ("{name: provided, filter: {type: deny, users: ['o[.]']}}, {name: fixed, value: b}", "a", "b"),
        ("{name: provided, filter: {type: deny}}, {name: fixed, value: b}", "a", "b"),
    ],
)
def test_the_first_rule_to_give_a_usable_queue_wins(rules, asked, placed):
    cluster = Cluster(partition(QUEUES, placementrules=f"[{rules}]"))
    cluster.namespace("team", {"parentqueue": "root.p"})
    assert cluster.pod("pod", asked, user="jo.x", groups=["dev"]) == placed
    assert cluster.waiting == {}


@pytest.mark.parametrize(
    ("acl", "placed"),
    [("jo", "a"), (" dev", "a"), ("x,y *", "a"), ("dev", "default"), (" jo", "default"), ("", "default")],
)
def test_a_user_whom_the_acl_refuses_falls_to_the_default_queue(acl, placed):
    cluster = Cluster(partition(f"[{{name: a, adminacl: '{acl}'}}, {{name: default, submitacl: '*'}}]", root=""))
    assert cluster.pod("pod", "a", user="jo", groups=["dev"]) == placed


def test_a_user_is_their_own_group_unless_only_a_resolver_knows():
    queues = "[{name: a, submitacl: ' jo'}, {name: default, submitacl: '*'}]"
    assert Cluster(partition(queues, root="")).pod("pod", "a", labels={f"{YK}username": "jo"}) == "a"
    assert Cluster(partition(queues, root="", usergroupresolver="{type: ldap}")).pod("pod", "a", user="jo") == LEFT_OUT


@pytest.mark.parametrize(
    ("info", "placed"), [("{", "nobody"), ('{"User": "jo"}', "jo"), (" " * 9000, LEFT_OUT)], ids=len
)
def test_user_info_is_read_as_yunikorn_reads_it_or_not_at_all(info, placed):
    cluster = Cluster(partition(placementrules="[{name: user, create: true}]"))
    assert cluster.pod("pod", annotations={f"{YK}user.info": info}, labels={f"{YK}username": "label"}) == placed


def test_the_queue_label_comes_before_the_annotation_and_the_legacy_label():
    cluster = Cluster(partition(placementrules="[{name: provided, create: true}]"))
    both = {"annotations": {f"{YK}queue": "b"}, "labels": {"queue": "c"}}
    assert [cluster.pod("p1", "a", **both), cluster.pod("p2", **both), cluster.pod("p3", labels={"queue": "c"})] == [
        *"abc"
    ]


def test_a_dynamic_leaf_takes_the_nearest_template_and_goes_with_its_last_pod():
    root = "submitacl: '*', childtemplate: {maxapplications: 1}"
    queues = "[{name: p, parent: true}, {name: q, parent: true, childtemplate: {resources: {max: {vcore: 1}}}}]"
    cluster = Cluster(partition(queues, root, placementrules="[{name: provided, create: true}]"))
    for name, queue in {"p1": "root.p.x.y", "p2": "root.p.x.y", "q1": "root.q.x", "q2": "root.q.x"}.items():
        cluster.pod(name, queue)
    assert cluster.waiting == {"p2": "MaxApplications", "q2": "QuotaExceeded"}
    assert [cluster.pod("above", "root.p.x"), cluster.pod("below", "root.q.x.y")] == [LEFT_OUT] * 2
    cluster.finish(*cluster.pods)
    assert set(cluster.engine.tree.queues) == {"root", "root.p", "root.q"}


@pytest.mark.parametrize(
    ("annotations", "most", "applications"),
    [
        ({}, {"cpu": 9000}, 7),
        ({"namespace.quota": '{"cpu": "0.5"}', "namespace.max.cpu": "3"}, {"cpu": 500}, 7),
        ({"namespace.max.memory": "1k", "namespace.maxApps": "2"}, {"memory": 1_000_000}, 2),
        ({"namespace.guaranteed": '{"cpu": "1"}'}, {}, 7),
        ({"namespace.quota": '{"cpu": 4}', "namespace.maxApps": "-1"}, {"cpu": 9000}, 7),
        ({"namespace.quota": '{"cpu": "0"}'}, {"cpu": 9000}, 7),
        ({"namespace.quota": "[" * 50_000}, {"cpu": 9000}, 7),
    ],
)
def test_a_namespaces_annotations_replace_the_template_of_a_dynamic_queue_alone(annotations, most, applications):
    root = "submitacl: '*', childtemplate: {maxapplications: 7, resources: {max: {vcore: 9}}}"
    cluster = Cluster(partition("[{name: a}]", root, placementrules="[{name: provided, create: true}]"))
    cluster.pod("p1", "a")
    cluster.pod("p2", "dynamic")
    cluster.namespace("team", annotations)
    assert (cluster.spec("dynamic").max, cluster.spec("dynamic").max_applications) == (most, applications)
    assert cluster.spec("a").max == {}
    cluster.namespace("team")
    assert cluster.spec("dynamic").max == {"cpu": 9000}


def test_a_pod_that_overtakes_its_namespace_is_asked_for_again():
    cluster = Cluster()
    cluster.pod("pod", namespace="new")
    assert cluster.waiting == {"pod": "ReleaseRefused"}
    cluster.namespace("new")
    assert cluster.source.wanted.rescan == {"new"}


def test_each_user_has_their_own_limit_and_each_group_one_pool():
    limits = "[{users: ['*'], maxresources: {vcore: 2}}, {groups: [x, y, '*'], maxapplications: 1}]"
    cluster = Cluster(partition("[{name: a}]", limits=limits))
    cluster.pod("first", "a", 2, user="u1", groups=["y", "x"])
    cluster.pod("same-user", "a", 1, user="u1", groups=["y"])
    cluster.pod("same-group", "a", user="u2", groups=["x"])
    cluster.pod("other-group", "a", 2, user="u3", groups=["y"])
    cluster.pod("no-named-group", "a", user="u4", groups=["v"])
    cluster.pod("nor-this", "a", user="u5", groups=["w"])
    assert cluster.waiting == dict.fromkeys(("same-user", "same-group", "nor-this"), "UserLimit")


def test_a_gang_for_a_fair_queue_is_left_for_yunikorn_to_reject():
    cluster = Cluster(partition("[{name: a}]", "submitacl: '*', properties: {application.sort.policy: fair}"))
    assert [cluster.pod("gang", "a", annotations=task_groups(2, 1)), cluster.pod("plain", "a")] == [LEFT_OUT, "a"]


@pytest.mark.parametrize(
    ("change", "released"),
    [
        ({}, True),
        ({"tenants": "fence"}, True),
        ({"owner": "disabled"}, True),
        ({"owner": "fence"}, False),
        ({"borrower": "disabled"}, False),
        ({"tenants": "disabled"}, False),
        ({"enabled": "false"}, False),
        ({"pod": "Never"}, False),
        ({"cpu": 3}, False),
    ],
    ids=str,
)
def test_a_guarantee_passes_a_full_ancestor_only_where_yunikorn_could_preempt(change, released):
    def queue(name, rest):
        policy = f"preemption.policy: {change[name]}" if name in change else ""
        return f"{{name: {name}, properties: {{{policy}}}, {rest}}}"

    leaves = f"queues: [{queue('owner', 'resources: {guaranteed: {vcore: 2}}')}, {queue('borrower', '')}]"
    top = queue("top", f"resources: {{max: {{vcore: 4}}}}, queues: [{queue('tenants', leaves)}]")
    cluster = Cluster(partition(f"[{top}]", preemption=f"{{enabled: {change.get('enabled', 'true')}}}"))
    cluster.pod("borrowed", "root.top.tenants.borrower", 4)
    cluster.pod("owed", "root.top.tenants.owner", change.get("cpu", 2), preemptionPolicy=change.get("pod", ""))
    assert ("owed" not in cluster.waiting) == released
