"""The webhook's handler, over HTTP on loopback. What the API server makes of its answers is in e2e/."""

import asyncio
import base64
import io
import json

import pytest
from aiohttp.test_utils import TestClient, TestServer
from hypothesis import given
from hypothesis import strategies as st

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.sandbox.waiting import in_background, until
from gatekeeper.sources.pods.annotations import Malformed
from gatekeeper.webhook import review
from gatekeeper.webhook.mutation import mutate
from gatekeeper.webhook.server import Webhook
from tests.sources.objects import Fed, decode, manifest
from tests.sources.pods.test_parsers import values

Q = {"queue": "q"}


@pytest.fixture
def source():
    source = Fed()
    source.queue("q", max={"cpu": 4, "memory": "1Gi"})
    return source


@pytest.fixture
async def http(source):
    async with TestClient(TestServer(Webhook(None, source, lambda *_: None, lambda: False).application())) as client:
        yield client


def body(pod, namespace="ns"):
    return json.dumps({"request": {"uid": "r", "namespace": namespace, "object": pod}}).encode()


async def answer(http, pod):
    reply = await http.post("/mutate", data=io.BytesIO(body(pod)))
    response = (await reply.json())["response"]
    return response | {"patch": json.loads(base64.b64decode(response.get("patch", "W10=")))}


async def test_a_pod_that_has_all_we_would_add_gets_no_patch(http):
    indexed = Q | {"index-node-labels": '{"rack": ["a"]}', "batch.kubernetes.io/job-completion-index": "0"}
    response = await answer(http, manifest(annotations=indexed, spec={"nodeSelector": {"rack": "a"}}))
    assert response == {"uid": "r", "allowed": True, "patch": []}


async def test_a_missing_queue_gets_a_warning_with_the_nearest_name_and_a_gate(http):
    response = await answer(http, manifest(gated=False, annotations={"queue": "qq"}))
    assert "Did you mean q?" in response["warnings"][0]
    assert response["patch"] == [{"op": "add", "path": "/spec/schedulingGates", "value": [{"name": names.GATE}]}]


async def test_under_observe_the_warning_says_whether_the_pod_really_waits(http, source):
    source.queue("root", mode="Observe")
    source.queue("closed", namespaces=["elsewhere"])
    for queue, end in {"qq": "releases the pod all the same.", "closed.typo": "the pod waits."}.items():
        (warning,) = (await answer(http, manifest(annotations={"queue": queue})))["warnings"]
        assert warning.endswith(end)


async def test_a_misspelt_or_misplaced_key_gets_a_warning(http):
    response = await answer(http, manifest(annotations=Q | {"gang_size": "3"}))
    assert response["warnings"][0].endswith(f"Did you mean {names.GANG_SIZE}?")
    response = await answer(http, manifest(annotations=Q, labels={names.GANG_SIZE: "3"}))
    assert response["warnings"][0].endswith("make it an annotation.")


async def test_the_gang_annotation_is_known_and_a_malformed_one_refused(http):
    assert "warnings" not in await answer(http, manifest(annotations=Q | {"gang": "none"}))
    response = await answer(http, manifest(annotations=Q | {"gang": "yes"}))
    assert (response["allowed"], response["status"]["message"]) == (False, f"{names.GANG}: 'yes' is not auto or none")


async def test_an_automatic_gang_gets_a_warning_only_if_its_pod_is_of_no_known_kind(http):
    auto = Q | {"gang": "auto"}
    assert "belongs to no kind" in (await answer(http, manifest(annotations=auto)))["warnings"][0]
    assert "warnings" not in await answer(http, manifest(annotations=auto, labels={"ray.io/cluster": "a"}))
    assert "warnings" not in await answer(http, manifest(annotations=auto | {"gang-size": "1"}))


async def test_a_namespace_whose_default_is_no_queue_name_is_told_so(http, source):
    source.put("Namespace", "ns", labels={names.DEFAULT_QUEUE: "team_a"})
    response = await answer(http, manifest(gated=False))
    assert (response["allowed"], names.DEFAULT_QUEUE in response["status"]["message"]) == (False, True)


async def test_a_pod_with_no_room_for_the_stamp_is_gated_without_it_and_warned(http, source):
    source.put("Namespace", "ns", labels={names.DEFAULT_QUEUE: "q"})
    response = await answer(http, manifest(gated=False, annotations={"a/b": "x" * (256 * 1024 - 10)}))
    assert [operation["path"] for operation in response["patch"]] == ["/spec/schedulingGates"]
    assert "annotations leave no room" in response["warnings"][0]


async def test_no_review_pays_for_an_edit_of_the_queues_which_is_followed_meanwhile(source):
    webhook = Webhook(None, source, lambda *_: None, lambda: False)
    source.queues.objects.changed(decode({"metadata": {"name": "new", "uid": "new"}}, wire.CustomObject))
    async with TestClient(TestServer(webhook.application())) as http:
        await answer(http, manifest(annotations=Q))
        assert "root.new" not in source.engine.tree.queues
        async with in_background(webhook.follow_queues()):
            await until(lambda: "root.new" in source.engine.tree.queues, "the edit to be followed")


async def test_a_namespace_that_sends_costly_pods_waits_for_them_alone(http):
    answered = []

    async def send(namespace, annotations):
        await http.post("/mutate", data=body(manifest(annotations=Q | annotations), namespace))
        answered.append(namespace)

    async with asyncio.TaskGroup() as group:
        for number in range(8):
            labels = json.dumps({f"k{key}": [f"v{number}"] for key in range(6000)})
            group.create_task(send("costly", {"index-node-labels": labels}))
        await until(lambda: answered, "the first answer")
        await send("ordinary", {})
    assert answered[-1] == "costly"


async def test_a_review_of_almost_7_mib_is_answered_and_a_larger_one_refused(http):
    pod = manifest(annotations=Q, spec={"hostname": "x" * (review.LARGEST - 1000)})
    assert (await answer(http, pod))["allowed"]
    reply = await http.post("/mutate", data=io.BytesIO(body(pod) + b" " * 1000))
    assert (reply.status, await reply.text()) == (413, "an AdmissionReview may be at most 7 MiB\n")


@pytest.mark.parametrize("data", [b"", b"{}", b"[]", b"\xff", b'{"a":' * 200_000], ids=range(5))
async def test_what_is_no_review_gets_a_clear_400(http, data):
    reply = await http.post("/mutate", data=data)
    assert (reply.status, (await reply.text()).startswith("this is not an AdmissionReview: ")) == (400, True)


async def test_a_pod_that_cannot_be_read_is_denied_with_its_field(http):
    response = await answer(http, manifest(annotations=Q, spec={"containers": 5}))
    assert (response["allowed"], "spec.containers" in response["status"]["message"]) == (False, True)


@given(
    st.sampled_from(["metadata", "spec"]), st.sampled_from(["annotations", "labels", "containers", "overhead"]), values
)
def test_a_damaged_pod_is_refused_or_gated_and_never_let_through(part, field, value):
    pod = manifest(gated=False)
    pod[part][field] = value
    try:
        patch = mutate(review.read(body(pod)).pod(), "root.q", Fed()).patch
    except (review.Unreadable, Malformed):
        return
    assert patch[-1]["path"] == "/spec/schedulingGates"
