"""Our keys on a workload's own metadata: a Job's reach its pods, and other kinds' get a warning."""

import json
import re
from pathlib import Path

import pytest
import yaml

from e2e.harness.pods import IMAGE
from gatekeeper import names
from gatekeeper.kube.errors import ApiError
from gatekeeper.webhook.mutation import KEYS

CHART = Path(__file__).parents[2] / "manifests" / "chart"
KINDS = yaml.safe_load((CHART / "kinds.yaml").read_text())["kinds"]
HERD = {
    "group": "example.com",
    "kind": "Herd",
    "plural": "herds",
    "copies": ["annotations"],
    "pods": {"name": {"owner": True}},
    "roles": [{"count": 1}],
}
STRAY = ": no effect on the metadata of the "


def workload(team, kind="Job", name="w", *, labels=None, annotations=None, inner_labels=None, inner=None, spec=None):
    """`labels` and `annotations` are its own, and `inner_labels` and `inner` its template's. A pod takes 1 CPU."""
    pod = {
        "restartPolicy": "Never" if "Job" in kind else "Always",
        "containers": [
            {"name": "main", "image": IMAGE, "command": ["sleep", "600"], "resources": {"requests": {"cpu": "1"}}}
        ],
    }
    inside = {"labels": {"app": "w", **(inner_labels or {})}} | ({"annotations": inner} if inner else {})
    body = {"metadata": inside, "spec": pod}
    version, fields = "apps/v1", {"selector": {"matchLabels": {"app": "w"}}, "template": body}
    if kind == "Job":
        version, fields = "batch/v1", {"template": body}
    elif kind == "CronJob":
        version, fields = "batch/v1", {"schedule": "@yearly", "jobTemplate": {"spec": {"template": body}}}
    elif kind == "ReplicationController":
        version, fields = "v1", {"template": body}
    metadata = {"name": name, "namespace": team.namespace, "labels": labels or {}, "annotations": annotations or {}}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": fields | (spec or {})}


def definition(kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{kind['plural']}.{kind['group']}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
        },
        "spec": {
            "group": kind["group"],
            "names": {"kind": kind["kind"], "plural": kind["plural"]},
            "scope": "Namespaced",
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def ours(job):
    """Our labels and our annotations on a Job's template, but for its user."""
    metadata = job["spec"]["template"]["metadata"]
    return [
        {key: value for key, value in metadata.get(place, {}).items() if key in KEYS}
        for place in ("labels", "annotations")
    ]


@pytest.fixture
def send(kubectl):
    """Runs a kubectl command on objects, and returns what it says on standard error."""

    async def run(command, *objects):
        done = await kubectl(*command.split(), "-f", "-", stdin="\n".join(map(json.dumps, objects)))
        return done.stderr

    return run


async def test_a_job_with_the_queue_label_on_its_own_metadata_is_in_the_queue(team, send):
    queue = await team.queue("q", max={"cpu": 2})
    assert not await send("apply", workload(team, labels={names.QUEUE: queue}, spec={"parallelism": 3}))
    await team.expect(released=2, gated=1)


@pytest.mark.main
async def test_a_cronjobs_job_template_passes_its_keys_on(team, send, kubectl):
    queue = await team.queue("q", max={"cpu": 2})
    cron = workload(team, "CronJob")
    cron["spec"]["jobTemplate"]["metadata"] = {"labels": {names.QUEUE: queue}, "annotations": {names.GANG_SIZE: "3"}}
    cron["spec"]["jobTemplate"]["spec"]["parallelism"] = 3
    assert not await send("apply", cron)
    await kubectl("create", "job", "run", "--from=cronjob/w", "-n", team.namespace)
    await team.expect(released=0, gated=3)


@pytest.mark.webhook
async def test_a_malformed_value_is_refused_at_the_job_with_its_name_and_right_form(team):
    for given, said in [
        ({"labels": {names.QUEUE: "team_a"}}, f"{names.QUEUE}: 'team_a'"),
        ({"annotations": {names.GANG_SIZE: "two"}}, f"{names.GANG_SIZE}: 'two' is not a positive whole number"),
        ({"annotations": {names.GANG: "true"}}, f"{names.GANG}: 'true' is not auto or none"),
        ({"annotations": {names.GANG_RESERVE: "cpu:1"}}, "write it as cpu=5,memory=20Gi"),
        ({"annotations": {names.INDEX_NODE_LABELS: "rack"}}, "write it as JSON"),
    ]:
        with pytest.raises(ApiError, match=re.escape(said)):
            await team.cluster.create(workload(team, **given))


@pytest.mark.webhook
async def test_whoever_applies_a_job_gets_the_warnings_of_its_pods(team, send):
    queue = await team.queue("q")
    own = {names.QUEUE: queue}
    for given, said in [
        ({"labels": {names.QUEUE: f"{queue}q"}}, f"Did you mean {queue}?"),
        ({"labels": own | {names.GANG_SIZE: "2"}}, "make it an annotation"),
        ({"annotations": own | {names.INDEX_NODE_LABELS: '{"rack": ["a"]}'}}, "completionMode: Indexed"),
        ({"labels": own, "inner": {names.QUEUE: "other"}}, f"{names.QUEUE}{STRAY}Job"),
    ]:
        assert said in await send("create --dry-run=server", workload(team, **given))


@pytest.mark.parametrize("first", ["apply", "apply --server-side"])
@pytest.mark.main
async def test_the_same_file_can_be_sent_again_in_every_way(team, send, first):
    queue, size = {names.QUEUE: await team.queue("q")}, {names.GANG_SIZE: "1"}
    # Without a selector of its own, no Job can be replaced.
    spec = {"manualSelector": True, "selector": {"matchLabels": {"app": "w"}}}
    jobs = [
        workload(team, name="both", labels=queue, annotations=size, spec=spec),
        workload(team, name="gang", annotations=size, spec=spec),
        workload(team, name="suspended", annotations=queue, spec=spec | {"suspend": True}),
    ]
    for command in (first, first, "replace", "apply", "apply --server-side"):
        assert STRAY not in await send(command, *jobs)
        stored = await team.cluster.list("Job", team.namespace)
        assert list(map(ours, stored)) == [[queue, size], [{}, size], [{}, queue]], command


async def test_a_key_that_comes_or_changes_after_the_job_is_created_gets_a_warning(team, send):
    a, b = await team.queue("a"), await team.queue("b")
    await send("apply", workload(team, labels={names.QUEUE: a}))
    said = await send("apply", workload(team, labels={names.QUEUE: b}, annotations={names.GANG_SIZE: "2"}))
    assert f"{names.QUEUE}, {names.GANG_SIZE}{STRAY}Job" in said
    assert ours(await team.get("Job", "w")) == [{names.QUEUE: a}, {}]


@pytest.mark.webhook
async def test_an_outage_refuses_only_a_job_that_would_lose_its_queue(team, gatekeeper, send):
    queue, size = {names.QUEUE: await team.queue("q")}, {names.GANG_SIZE: "2"}
    defaulted = await team.neighbour()
    await defaulted.default_queue(queue[names.QUEUE])
    earlier = workload(team, name="earlier", labels=queue, spec={"suspend": True})
    await send("apply", earlier)
    await gatekeeper.stop()

    for place in (team, defaulted):
        for given in ({"labels": queue}, {"annotations": queue}):
            with pytest.raises(ApiError, match="failed calling webhook"):
                await team.cluster.create(workload(place, **given), dry_run=True)
        harmless = [
            {},
            {"inner": queue},
            {"labels": queue, "inner": queue},
            {"annotations": queue, "inner_labels": queue},
        ]
        assert not await send("create --dry-run=server", *(workload(place, **given) for given in harmless))
        said = await send("create --dry-run=server", workload(place, annotations=size, inner=queue))
        assert f"{names.GANG_SIZE}{STRAY}Job" in said
    for namespace in ("kube-system", names.PRODUCT):
        exempt = workload(team, labels=queue)
        exempt["metadata"]["namespace"] = namespace
        assert STRAY not in await send("create --dry-run=server", exempt)
    earlier["spec"]["suspend"] = False
    assert not await send("apply", earlier)
    assert STRAY in await send("apply", workload(team, "Deployment", labels=queue))


@pytest.mark.webhook
async def test_a_job_reaches_the_webhook_only_with_a_key_to_copy_or_a_user_to_write(team, gatekeeper):
    async def reviews():
        return await gatekeeper.metric("quota_gatekeeper_webhook_duration_seconds_count")

    queue, suspended = {names.QUEUE: await team.queue("q")}, {"suspend": True}
    before = await reviews()
    await team.cluster.create(workload(team, name="plain", labels={"a": "b"}, spec=suspended))
    await team.cluster.create(workload(team, name="inner", inner=queue, spec=suspended))
    await team.cluster.create(
        workload(team, name="own", labels=queue, annotations={names.GANG: "auto"}, spec=suspended)
    )
    for name in ("plain", "own"):
        await team.cluster.patch("Job", name, {"metadata": {"labels": {"c": "d", **queue}}}, team.namespace)
    # `own` comes twice: for its queue, which must not be lost, and as a new Job that may have to start suspended.
    assert await reviews() - before == 3


@pytest.mark.parametrize(
    "kind", ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "CronJob"]
)
async def test_a_built_in_workload_is_told_where_a_key_belongs_unless_it_is_there_too(team, send, kind):
    queue = {names.QUEUE: "q"}
    said = await send("apply --dry-run=server", workload(team, kind, labels=queue, annotations={names.GANG: "auto"}))
    belongs = "spec.jobTemplate.spec.template" if kind == "CronJob" else "spec.template"
    assert f"{names.QUEUE}, {names.GANG}{STRAY}{kind} itself. Such keys belong in {belongs}.metadata.\n" in said

    owned = workload(team, kind, annotations=queue)
    owner = {"apiVersion": "example.com/v1", "kind": "Herd", "name": "h", "uid": "1", "controller": True}
    owned["metadata"]["ownerReferences"] = [owner]
    quiet = [workload(team, kind, inner=queue), workload(team, kind, labels=queue, inner=queue), owned]
    assert not await send("apply --dry-run=server", *quiet)


@pytest.mark.sandbox
async def test_a_custom_kind_is_told_of_the_keys_that_its_operator_does_not_copy(team, gatekeeper, send):
    await gatekeeper.install(await gatekeeper.render(gangKinds=[HERD]))
    # No definition can add a kind to one of Kubernetes' own groups.
    custom = [kind for kind in (*KINDS, HERD) if "." in kind["group"] and kind["group"] != "scheduling.k8s.io"]
    keys = {"labels": (names.QUEUE, "q"), "annotations": (names.GANG, "auto")}
    metadata = {"name": "w", "namespace": team.namespace} | {place: dict([key]) for place, key in keys.items()}
    objects, expected = [], set()
    for kind in custom:
        await team.apply(definition(kind))
        objects.append({"apiVersion": f"{kind['group']}/v1", "kind": kind["kind"], "metadata": metadata})
        if stray := [key for place, (key, _) in keys.items() if place not in kind.get("copies", ())]:
            belongs = kind.get("belongs", "the metadata of its pods")
            expected.add(f"{', '.join(stray)}{STRAY}{kind['kind']} itself. Such keys belong in {belongs}.")

    async def warned():
        assert set(re.findall(rf"{names.GROUP}/.*", await send("create --dry-run=server", *objects))) == expected
        return True

    await team.cluster.until(warned, "the definitions and the policy to take effect")

    # Other tests define these kinds too, and cannot while these are going.
    async def gone():
        found = await team.cluster.list("CustomResourceDefinition")
        return all(each["metadata"]["name"] not in defined for each in found)

    for name in (defined := {definition(kind)["metadata"]["name"] for kind in custom}):
        await team.cluster.delete("CustomResourceDefinition", name)
    await team.cluster.until(gone, "the definitions to go")
