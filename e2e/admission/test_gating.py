"""One table of cases for the webhook and for the policy: what each writes on a new pod and on a new Job."""

import json

import pytest

from e2e.harness.pods import is_gated
from e2e.harness.webhooks import pod_as_changed_by_another_webhook
from gatekeeper import names
from gatekeeper.names import (
    ADMITTED_AT,
    APPLICATION,
    APPLICATION_LABEL,
    FLAVOR,
    GANG,
    GANG_RESERVE,
    GANG_SIZE,
    INDEX_NODE_LABELS,
    QUEUE,
    USER,
)
from gatekeeper.sandbox.cluster import Cluster
from gatekeeper.sandbox.replica import until_webhook_gates

pytestmark = [pytest.mark.sandbox, pytest.mark.own_replicas]

PERSON, ROBOT = "admin", "system:serviceaccount:{namespace}:robot"
OWNED = {"ownerReferences": [{"apiVersion": "v1", "kind": "Herd", "name": "h", "uid": "1", "controller": True}]}
ADOPTED = {"ownerReferences": [OWNED["ownerReferences"][0] | {"controller": False}]}
A, B, SIZE = {QUEUE: "a"}, {QUEUE: "b"}, {GANG_SIZE: "2"}
HOME = {QUEUE: "ml.home", names.DEFAULT_QUEUE: "ml.home"}
MINE, ADA = {USER: PERSON}, {USER: "ada"}
THEN = {ADMITTED_AT: "2025-01-01T00:00:00Z"}
REST = {APPLICATION: "x", GANG: "auto", FLAVOR: "l4", INDEX_NODE_LABELS: '{"rack": ["a"]}'}
INDEX = "batch.kubernetes.io/job-completion-index"
OURS, OTHER = {"name": names.GATE}, {"name": "example.com/other"}

#: What is created, and the annotations and gates that it then has. `by` is PERSON unless given.
PODS = [
    ({}, {}, []),
    ({"annotations": SIZE | ADA}, SIZE | ADA, []),
    ({"annotations": A}, A | MINE, [OURS]),
    ({"labels": A}, A | MINE, [OURS]),
    ({"labels": {QUEUE: "Root.ML.A"}}, {QUEUE: "ml.a"} | MINE, [OURS]),
    ({"labels": {QUEUE: "root"}}, {QUEUE: "root"} | MINE, [OURS]),
    ({"annotations": {QUEUE: "Root.A"}, "labels": B}, {QUEUE: "Root.A"} | MINE, [OURS]),
    ({"defaulted": True}, HOME | MINE, [OURS]),
    ({"defaulted": True, "labels": A}, A | MINE, [OURS]),
    ({"defaulted": True, "annotations": THEN}, HOME | MINE, [OURS]),
    ({"annotations": A | THEN | SIZE}, A | SIZE | MINE, [OURS]),
    ({"annotations": A, "spec": {"schedulingGates": [OTHER]}}, A | MINE, [OTHER, OURS]),
    ({"annotations": A, "spec": {"schedulingGates": [OURS, OTHER]}}, A | MINE, [OURS, OTHER]),
    ({"annotations": A, "spec": {"nodeName": "n"}}, A, []),
    ({"annotations": A | THEN, "spec": {"nodeName": "n"}, "by": ROBOT}, A | {USER: ROBOT}, [OURS]),
    ({"spec": {"nodeName": "n"}, "by": ROBOT}, {}, []),
    ({"annotations": A, "namespace": "kube-system"}, A, []),
    # Who may name a user.
    ({"annotations": A | ADA}, A | MINE, [OURS]),
    ({"annotations": A | ADA, **ADOPTED}, A | MINE, [OURS]),
    ({"annotations": A | ADA, "by": ROBOT}, A | ADA, [OURS]),
    ({"annotations": A | {USER: ""}, "by": ROBOT}, A | {USER: ROBOT}, [OURS]),
    ({"annotations": A, "by": ROBOT}, A | {USER: ROBOT}, [OURS]),
    ({"annotations": A | ADA, **OWNED}, A | ADA, [OURS]),
    ({"annotations": A, "spec": {"serviceAccountName": "robot"}, **OWNED}, A | {USER: ROBOT}, [OURS]),
    ({"annotations": A, "by": ROBOT, **OWNED}, A | {USER: "system:serviceaccount:{namespace}:default"}, [OURS]),
]

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PIN, NOT_M = ({"key": "metadata.name", "operator": op, "values": [name]} for op, name in (("In", "n"), ("NotIn", "m")))
LINUX = [{"key": "kubernetes.io/os", "operator": "Exists"}]
PREFERRED = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]}


def requiring(*terms, **more):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}, **more}}


#: The affinity of a pod that is born on node `n`, and what that becomes.
PINNED = [
    (None, requiring({"matchFields": [PIN]})),
    ({"podAffinity": {}}, {"podAffinity": {}} | requiring({"matchFields": [PIN]})),
    ({"nodeAffinity": PREFERRED}, requiring({"matchFields": [PIN]}, **PREFERRED)),
    (
        requiring({}, {"matchExpressions": LINUX}, {"matchFields": [NOT_M]}),
        requiring({}, {"matchExpressions": LINUX, "matchFields": [PIN]}, {"matchFields": [NOT_M, PIN]}),
    ),
]

#: What is created, and the labels and annotations that its template then has.
JOBS = [
    ({}, {}, {}),
    ({"inner": ADA}, {}, ADA),
    ({"annotations": SIZE}, {}, SIZE),
    ({"defaulted": True}, {}, MINE),
    ({"inner": A}, {}, A | MINE),
    ({"inner_labels": A}, A, MINE),
    ({"labels": A, "annotations": SIZE}, A, SIZE | MINE),
    ({"defaulted": True, "labels": A, "annotations": SIZE}, A, SIZE | MINE),
    ({"annotations": A | REST | THEN}, {}, A | REST | MINE),
    # A setting that the template makes itself wins, in any form.
    ({"labels": A, "annotations": B}, A, B | MINE),
    ({"annotations": A | SIZE, "inner_labels": B}, B, SIZE | MINE),
    ({"labels": A, "inner": B}, {}, B | MINE),
    ({"annotations": SIZE, "inner": {GANG: "none"}}, {}, {GANG: "none"}),
    ({"annotations": SIZE, "inner": {GANG_RESERVE: "cpu=1"}}, {}, {GANG_RESERVE: "cpu=1"}),
    ({"annotations": {APPLICATION: "x"}, "inner": {APPLICATION_LABEL: "app"}}, {}, {APPLICATION_LABEL: "app"}),
    # Who may name a user.
    ({"inner": A | ADA}, {}, A | MINE),
    ({"annotations": A | ADA}, {}, A | MINE),
    ({"inner": A, "by": ROBOT}, {}, A | {USER: ROBOT}),
    ({"inner": A | ADA, "by": ROBOT}, {}, A | ADA),
    ({"annotations": A | ADA, "by": ROBOT}, {}, A | ADA),
    ({"inner": A | ADA, **OWNED}, {}, A | ADA),
    ({"inner": A, "spec": {"serviceAccountName": "robot"}, **OWNED}, {}, A | {USER: ROBOT}),
]

#: What the webhook would refuse: the annotations, the reason that the pod waits with, and the right form.
MALFORMED = [
    ({QUEUE: "team_a"}, "QueueNotFound", "such as ml.training"),
    ({GANG: "true"}, "GangIncomplete", "auto or none"),
    ({GANG_SIZE: "nine"}, "GangIncomplete", "positive whole number"),
    ({GANG_RESERVE: "cpu:5"}, "GangIncomplete", "cpu=5,memory=20Gi"),
    ({APPLICATION: " "}, "GangIncomplete", "a name of 1 to"),
    ({FLAVOR: "l4;h100"}, "NoFlavor", '"h100,l4"'),
    ({INDEX_NODE_LABELS: '{"rack": ["a"]}'}, "GangIncomplete", "this pod has no index"),
    (
        {INDEX_NODE_LABELS: json.dumps({f"k{number}": ["a"] for number in range(1025)}), INDEX: "0"},
        "GangIncomplete",
        "up to 1024 keys",
    ),
]


def pod_spec(spec):
    return {"restartPolicy": "Never", "containers": [{"name": "main", "image": "main"}], **(spec or {})}


def pod(spec=None, **metadata):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec(spec)}


def job(spec=None, inner=None, inner_labels=None, **metadata):
    template = {"spec": pod_spec(spec)}
    if inner or inner_labels:
        template["metadata"] = {"annotations": inner, "labels": inner_labels}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": template}}


def replaceable(job):
    """It makes no pods, and has the selector of its own without which no Job can be replaced."""
    metadata = job["spec"]["template"].setdefault("metadata", {})
    metadata["labels"] = {"app": "idle", **(metadata.get("labels") or {})}
    job["spec"] |= {"parallelism": 0, "manualSelector": True, "selector": {"matchLabels": {"app": "idle"}}}
    return job


def ours(metadata, place, namespace):
    found = metadata.get(place, {}).items()
    return {key: value.replace(namespace, "{namespace}") for key, value in found if key.startswith(names.GROUP)}


@pytest.fixture(params=["Webhook", "Policy"])
async def gating(request, gatekeeper):
    await gatekeeper.install(await gatekeeper.render(gating=request.param))
    await gatekeeper.restart()
    return request.param


@pytest.fixture
async def robot(team):
    """A service account that can create pods and Jobs in the team's namespace."""
    await team.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot"}})
    await team.apply(
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": {"name": "robot"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": "robot", "namespace": team.namespace}],
        }
    )
    async with Cluster.connect(await team.cluster.kubeconfig_for(team.namespace, "robot")) as robot:
        await robot.until(lambda: robot.get("ServiceAccount", "robot", team.namespace), "its rights")
        yield robot


async def test_both_ways_give_the_same_results(gating, team, robot, cli, tmp_path):
    """One test, since each would cost an install and a start."""
    await check_what_is_written_on_new_pods_and_jobs(team, robot)
    await check_that_an_index_picks_the_flavor_and_is_set_by_the_release(team, cli)
    made = await pod_as_changed_by_another_webhook(team, tmp_path, "/metadata/labels", A)
    assert (is_gated(made), ours(made["metadata"], "annotations", team.namespace)) == (True, A | MINE)


async def check_what_is_written_on_new_pods_and_jobs(team, robot):
    cluster, defaulted = team.cluster, await team.neighbour()
    label = {names.DEFAULT_QUEUE: "Root.ML.Home"}
    await cluster.patch("Namespace", defaulted.namespace, {"metadata": {"labels": label}})

    def prepare(build, given):
        fields = {"name": "new", "namespace": (defaulted if "defaulted" in given else team).namespace} | given
        creator = robot if given.get("by") == ROBOT else cluster
        return creator, build(**{key: fields[key] for key in fields.keys() - {"by", "defaulted"}})

    async def default_applies():
        return is_gated(await cluster.create(pod(name="probe", namespace=defaulted.namespace), dry_run=True))

    await cluster.until(default_applies, "the default queue")
    for given, annotations, gates in PODS:
        creator, new = prepare(pod, given)
        made = await creator.create(new, dry_run=True)
        assert ours(made["metadata"], "annotations", team.namespace) == annotations, given
        assert made["spec"].get("schedulingGates", []) == gates, given

    for affinity, expected in PINNED:
        new = pod({"nodeName": "n", "affinity": affinity}, name="new", namespace=team.namespace, annotations=A)
        spec = (await robot.create(new, dry_run=True))["spec"]
        assert (spec.get("nodeName"), spec["affinity"]) == (None, expected)

    for number, (given, *expected) in enumerate(JOBS):
        creator, new = prepare(job, given | {"name": f"job-{number}"})
        results = [await creator.create(new, dry_run=True)]
        # The garbage collector would take one whose owner does not exist.
        if "ownerReferences" not in given:
            await creator.create(again := replaceable(new))
            path = await cluster.path("Job", new["metadata"]["name"], new["metadata"]["namespace"])
            results.append(json.loads(await cluster.client.request("PUT", path, again)))
        for made in results:
            template = made["spec"]["template"]["metadata"]
            assert [ours(template, place, team.namespace) for place in ("labels", "annotations")] == expected, given


async def check_that_an_index_picks_the_flavor_and_is_set_by_the_release(team, cli):
    team = await team.neighbour()
    flavors = {rack: await team.flavor(rack, {"rack": rack}) for rack in ("a", "b")}
    queue = await team.queue("q", max={"pods": 1}, flavors=[{"name": name} for name in flavors.values()])
    annotations = {INDEX_NODE_LABELS: '{"rack": ["a", "b"]}', INDEX: "1"}
    for name in ("in-turn", "by-hand"):
        await team.pod(name, queue=queue, annotations=annotations, spec={"nodeSelector": {"disk": "ssd"}})
    await team.expect(released={"in-turn"}, gated={"by-hand"}, settle=0)
    await cli("release", "--all", "--yes", "-n", team.namespace)
    seen = [
        (pod["spec"]["nodeSelector"], pod["metadata"]["annotations"][FLAVOR]) for pod in (await team.pods()).values()
    ]
    assert seen == [({"disk": "ssd", "rack": "b"}, flavors["b"])] * 2


async def test_under_the_policy_an_outage_refuses_nothing_and_bad_input_waits_and_says_why(gatekeeper, team):
    await gatekeeper.install(await gatekeeper.render(gating="Policy"))
    await until_webhook_gates(team.cluster)
    queue = await team.queue("q", max={"cpu": 2}, wait=False)
    new = job(name="work", namespace=team.namespace, labels={QUEUE: queue}, inner_labels={"app": "work"})
    await team.cluster.create(new)
    for number in range(3):
        await team.pod(f"p{number}", queue=queue, cpu=1)
    for number, (annotations, _, _) in enumerate(MALFORMED):
        await team.pod(f"bad{number}", queue=queue, annotations=annotations)
    await team.expect(released=0, gated=4 + len(MALFORMED))

    await gatekeeper.restart()
    await team.expect(released=3, gated=1 + len(MALFORMED))
    for number, (annotations, reason, form) in enumerate(MALFORMED):
        (event,) = await team.events(f"bad{number}", reason)
        assert all(text in event["message"] for text in (next(iter(annotations)), form)), event["message"]
