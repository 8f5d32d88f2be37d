import pytest

from tests.importing.commands import GPU, cluster_queue, cohort, group, imported, kueue, obj

PLAIN = kueue("ResourceFlavor", "plain")


def flavor(name, **spec):
    return kueue("ResourceFlavor", name, {"nodeLabels": {"pool": name}, **spec})


def local_queue(namespace, name, target, **spec):
    return kueue("LocalQueue", name, {"clusterQueue": target, **spec}, namespace=namespace)


def test_a_queue_with_no_cohort_has_its_nominal_quota_and_needs_no_flavor():
    result = imported(PLAIN, cluster_queue("a", group(plain={"cpu": 0.5, "memory": "36Gi"})))
    amounts = {"cpu": "500m", "memory": "36Gi"}
    assert result.queues == {"a": {"max": amounts, "guaranteed": amounts, "backfillFor": "8760h"}}
    assert result.flavors == {}


def test_both_versions_with_the_servers_defaults_give_the_same_and_lose_nothing():
    defaults = {
        "queueingStrategy": "BestEffortFIFO",
        "stopPolicy": "None",
        "fairSharing": {"weight": "1"},
        "preemption": {
            "reclaimWithinCohort": "Never",
            "withinClusterQueue": "Never",
            "borrowWithinCohort": {"policy": "Never"},
        },
    }
    old = cluster_queue("a", version="v1beta1", cohort="c", flavorFungibility={"whenCanBorrow": "Borrow"}, **defaults)
    new = cluster_queue("a", cohortName="c", flavorFungibility={"whenCanBorrow": "MayStopSearch"}, **defaults)
    new["metadata"] |= {"uid": "1", "finalizers": ["kueue.x-k8s.io/resource-in-use"]}
    new["status"] = {"pendingWorkloads": 3}
    assert imported(PLAIN, old) == imported(PLAIN, new) == imported(PLAIN, cluster_queue("a", cohortName="c"))
    assert "ClusterQueue a" not in imported(PLAIN, new).notes


def test_a_tree_of_cohorts_lends_within_its_borrowing_limits():
    result = imported(
        cohort("org", group(plain={"cpu": 2})),
        cohort("lab", group(plain={"cpu": {"nominalQuota": 1, "borrowingLimit": 3}}), parentName="org"),
        cluster_queue("a", cpu={"nominalQuota": 4, "borrowingLimit": 2}, cohortName="lab"),
        cluster_queue("b", cpu=3, cohortName="lab"),
        cluster_queue("c", cpu=5, cohortName="org"),
    )
    most = {name: spec.get("max", {}).get("cpu") for name, spec in result.queues.items()}
    assert most == {"org": "15", "org.c": None, "org.lab": "11", "org.lab.a": "6", "org.lab.b": None}
    assert result.queues["org.lab"]["guaranteed"] == {"cpu": "8"}


def test_what_a_queue_does_not_lend_is_unlent():
    keeper = cluster_queue("a", cpu={"nominalQuota": 9, "lendingLimit": 1}, cohortName="c")
    result = imported(keeper, cluster_queue("b", cpu=3, cohortName="c"))
    assert result.admits(("c.b", {"cpu": 5}), ("c.b", {"cpu": 4}), ("c.a", {"cpu": 8})) == [False, True, True]
    assert result.admits(("c.a", {"cpu": 12})) == [True]
    assert (result.queues["c.a"]["unlent"], "lendingLimit" in result.notes) == ({"cpu": "8"}, False)


def test_what_a_cohort_keeps_includes_what_its_queues_keep():
    lab = cohort("lab", group(plain={"cpu": {"nominalQuota": 0, "lendingLimit": 1}}), parentName="org")
    keeper = cluster_queue("a", cpu={"nominalQuota": 6, "lendingLimit": 4}, cohortName="lab")
    result = imported(lab, keeper, cluster_queue("b", cpu=2, cohortName="org"))
    assert (result.queues["org.lab"]["unlent"], result.queues["org.lab.a"]["unlent"]) == ({"cpu": "5"}, {"cpu": "2"})
    assert result.admits(("org.b", {"cpu": 4}), ("org.b", {"cpu": 3})) == [False, True]


def test_a_queue_gets_none_of_what_only_others_cover():
    result = imported(cluster_queue("a"), cluster_queue("b", group(plain={"cpu": 1, GPU: 1, "pods": 1})))
    assert result.admits(("a", {GPU: 1}), ("a", {"cpu": 1}), ("b", {GPU: 1})) == [False, True, True]


def test_quotas_that_stand_for_unlimited_still_add_up():
    result = imported(*(cluster_queue(name, cpu="9E", cohortName="c") for name in "ab"))
    assert result.queues["c"]["max"] == {"cpu": str(2**63 - 1)}


def test_flavors_keep_their_order_their_nodes_and_their_tolerations():
    toleration = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}
    spot = flavor("spot", tolerations=[toleration], nodeTaints=[{"key": "spot", "effect": "NoSchedule"}])
    result = imported(PLAIN, spot, cluster_queue("a", group(spot={"cpu": 4}, plain={"cpu": 3})))
    assert result.flavors == {
        "spot": {"nodes": {"matchLabels": {"pool": "spot"}}, "tolerations": [toleration]},
        "plain": {"nodes": {"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}},
    }
    assert [(each["name"], each["max"]["cpu"]) for each in result.queues["a"]["flavors"]] == [
        ("spot", "4"),
        ("plain", "3"),
    ]
    assert result.admits(*[("a", {"cpu": n}) for n in (5, 3, 2, 2, 1)]) == [False, True, True, False, True]
    assert "nodeTaints" not in result.notes


def test_a_flavor_of_gpus_alone_is_only_for_pods_that_request_them():
    queue = cluster_queue("a", group(plain={"cpu": 3}), group(l4={GPU: 1}, h100={GPU: 1}))
    result = imported(PLAIN, flavor("l4"), flavor("h100"), queue)
    assert [spec["resources"] for spec in result.flavors.values()] == [[GPU], [GPU]]
    assert result.admits(*[("a", {"cpu": 1, GPU: 1})] * 3, *[("a", {"cpu": 1})] * 2) == [True, True, False, True, False]
    assert "each resource group" not in result.notes


def test_a_pod_that_kueue_gives_two_flavors_is_still_held_to_the_sums():
    queue = cluster_queue("a", group(spot={"cpu": 2}, dear={"cpu": 2}), group(l4={GPU: 8}))
    result = imported(*map(flavor, ("spot", "dear", "l4")), queue)
    assert result.admits(*[("a", {"cpu": 2, GPU: 1})] * 3) == [True, True, False]
    assert "ClusterQueue a: a flavor for each resource group" in result.notes


def test_queues_of_one_cohort_borrow_only_within_a_flavor():
    queues = [cluster_queue(name, group(**{own: {"cpu": 2}}), cohortName="c") for name, own in ("ax", "bx", "dy")]
    assert imported(*queues).admits(("c.a", {"cpu": 5}), ("c.a", {"cpu": 4}), ("c.d", {"cpu": 2})) == [
        False,
        True,
        True,
    ]


def test_preemption_is_set_on_the_victims():
    claimant = cluster_queue("a", cohortName="c", preemption={"reclaimWithinCohort": "Any"})
    ranked = cluster_queue("b", cohortName="c", preemption={"withinClusterQueue": "LowerPriority"})
    result = imported(claimant, ranked, cluster_queue("apart"))
    assert {name: spec["eviction"] for name, spec in result.queues.items() if "eviction" in spec} == {
        "c.b": {"whenOutranked": True, "whenBorrowing": True}
    }
    assert "preemption" not in result.notes
    third = imported(claimant, ranked, cluster_queue("d", cohortName="c"))
    assert "ClusterQueue b: spec.preemption.reclaimWithinCohort: here it too" in third.notes


def test_weights_keep_their_ratios_as_whole_numbers():
    given = {"a": "0.75", "b": None, "d": "1500m", "e": 0}
    result = imported(*(cluster_queue(name, cohortName="c", fairSharing={"weight": it}) for name, it in given.items()))
    assert [result.queues[f"c.{name}"].get("weight", 1) for name in given] == [3, 4, 6, 1]
    assert "ClusterQueue e: spec.fairSharing.weight" in result.notes


NAME = "kubernetes.io/metadata.name"
NAMESPACES = [
    obj("v1", "Namespace", name, labels=it) for name, it in {"a": {"t": "1"}, "b": {"t": "2"}, "c": {}}.items()
]


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("selector", "others", "namespaces", "note"),
    [
        ({}, NAMESPACES, None, None),
        (None, NAMESPACES, [], "no namespace may use"),
        ({"matchLabels": {NAME: "x"}}, [], ["x"], None),
        (expression(NAME, "In", "a", "x"), NAMESPACES, ["a", "x"], None),
        (expression(NAME, "NotIn", "a"), NAMESPACES, ["b", "c"], "will not follow"),
        ({"matchLabels": {"t": "1"}}, NAMESPACES, ["a"], "will not follow"),
        (expression("t", "NotIn", "1"), NAMESPACES, ["b", "c"], "will not follow"),
        (expression("t", "Exists"), NAMESPACES, ["a", "b"], "will not follow"),
        (expression("t", "DoesNotExist"), NAMESPACES, ["c"], "will not follow"),
        ({"matchLabels": {"t": "1"}}, [], [], "kubectl get namespaces"),
        ({"matchLabels": {"t": "1"}}, [local_queue("x", "q", "q")], ["x"], "kubectl get namespaces"),
    ],
)
def test_a_namespace_selector_becomes_names(selector, others, namespaces, note):
    result = imported(cluster_queue("q", namespaceSelector=selector), *others)
    assert result.queues["q"].get("namespaces") == namespaces
    assert note in result.notes if note else "namespaceSelector" not in result.notes


def test_a_selector_that_matches_more_than_a_list_holds_keeps_those_that_use_the_queue():
    many = {
        "apiVersion": "v1",
        "kind": "NamespaceList",
        "items": [{"metadata": {"name": f"n{n}"}} for n in range(1001)],
    }
    queue = cluster_queue("q", namespaceSelector=expression("t", "DoesNotExist"))
    assert imported(queue, many, local_queue("n7", "q", "q")).queues["q"]["namespaces"] == ["n7"]


def test_local_queues_become_the_steps_that_put_pods_in_queues():
    local_queues = [
        *[local_queue("one", "only", "a"), local_queue("one", "alias", "a")],
        *[local_queue("two", "default", "a"), local_queue("two", "big", "b")],
        *[local_queue("undecided", "x", "a"), local_queue("undecided", "y", "b")],
    ]
    result = imported(cluster_queue("a"), cluster_queue("b"), *local_queues)
    assert [line.split()[1:] for line in result.notes.splitlines() if line.startswith("next: kubectl")] == [
        ["kubectl", "label", "namespace", name, "quota-gatekeeper.io/default-queue=a"] for name in ("one", "two")
    ]
    assert result.notes.count("the annotation quota-gatekeeper.io/queue") == 3
    # Or the label would shut `two` out of it.
    assert result.queues["b"]["namespaces"] == ["*"]


@pytest.mark.parametrize(
    ("given", "note"),
    [
        (cluster_queue("b", stopPolicy="HoldAndDrain"), "b: spec.stopPolicy: when you enforce"),
        (cluster_queue("b", admissionChecks=["x"]), "b: spec.admissionChecks"),
        (cluster_queue("b", admissionChecksStrategy={"admissionChecks": [{"name": "x"}]}), "admissionChecksStrategy"),
        (cluster_queue("b", admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"}), "usageHalfLife"),
        (cluster_queue("b", flavorFungibility={"whenCanBorrow": "TryNextFlavor"}), "flavorFungibility.whenCanBorrow"),
        (cluster_queue("b", preemption={"borrowWithinCohort": {"policy": "LowerPriority"}}), "borrowWithinCohort"),
        (cluster_queue("b", preemption={"withinClusterQueue": "LowerOrNewerEqualPriority"}), "equal priority"),
        (cluster_queue("b", queueingStrategy="Lottery"), "'Lottery' has no equivalent"),
        (cluster_queue("b", group(plain={"cpu": 1, "credits": 5})), "no pod can request 'credits'"),
        (cluster_queue("b", group(absent={"cpu": 1})), "ResourceFlavor absent: it is not in the input"),
        (flavor("f", nodeTaints=[{"key": "k", "effect": "NoSchedule"}]), "f: spec.nodeTaints"),
        (flavor("f", topologyName="racks"), "f: spec.topologyName"),
        (local_queue("n", "l", "absent"), "LocalQueue n/l: spec.clusterQueue: 'absent' is not in the input"),
        (local_queue("n", "l", "a", stopPolicy="Hold"), "n/l: spec.stopPolicy"),
        (local_queue("n", "l", "a", fairSharing={"weight": 2}), "n/l: spec.fairSharing.weight"),
        (kueue("WorkloadPriorityClass", "high"), "WorkloadPriorityClass high: "),
    ],
)
def test_what_has_no_equivalent_is_listed(given, note):
    assert note in imported(PLAIN, cluster_queue("a"), given).notes
