"""The served certificate, its Secret and the `caBundle` stay in agreement."""

import asyncio
import ssl
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from cryptography.x509 import DNSName

from e2e.faults import proxy as wire
from e2e.faults.proxy import Proxy
from e2e.faults.traffic import steady_creation
from e2e.harness.pods import is_gated
from e2e.harness.timings import shortened
from gatekeeper import names
from gatekeeper.sandbox.replica import until_webhook_gates
from gatekeeper.sandbox.waiting import until
from gatekeeper.webhook import x509

pytestmark = [pytest.mark.sandbox, pytest.mark.webhook]

HOST = f"{names.SERVICE}.{names.PRODUCT}.svc"
CONFIGURATION = ("MutatingWebhookConfiguration", names.WEBHOOK_CONFIGURATION)
SECRET = ("Secret", names.CERTIFICATE_SECRET, names.PRODUCT)
CHART = Path(__file__).parents[2] / "manifests" / "chart"


def issue(age=0):
    return x509.issue(DNSName(HOST), datetime.now(UTC) - timedelta(days=age))


async def stored(cluster):
    return {key: b64decode(value) for key, value in (await cluster.get(*SECRET)).get("data", {}).items()}


async def store(cluster, data):
    metadata = {"name": names.CERTIFICATE_SECRET, "namespace": names.PRODUCT}
    data = {key: b64encode(value).decode() for key, value in data.items()}
    await cluster.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/tls", "data": data}
    )


async def bundle(cluster):
    entries = (await cluster.get(*CONFIGURATION))["webhooks"]
    bundles = {b64decode(entry["clientConfig"].get("caBundle", "")) for entry in entries}
    assert len(bundles) == 1
    return bundles.pop()


async def set_bundle(cluster, value):
    config = {"caBundle": value and b64encode(value).decode()}
    entries = (await cluster.get(*CONFIGURATION))["webhooks"]
    patch = {"webhooks": [{"name": entry["name"], "clientConfig": config} for entry in entries]}
    await cluster.patch(*CONFIGURATION, patch, content_type="application/strategic-merge-patch+json")


async def served(replica, trusted):
    """The certificate of a new connection. The handshake fails unless `trusted` vouches for it."""
    tls = ssl.create_default_context(cadata=trusted.decode())
    _, writer = await asyncio.open_connection("127.0.0.1", replica.webhook_port, ssl=tls, server_hostname=HOST)
    certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    writer.close()
    return ssl.DER_cert_to_PEM_cert(certificate).encode()


@pytest.mark.own_replicas
async def test_replicas_that_start_together_agree_on_one_certificate(gatekeeper, cluster, sandbox):
    await cluster.delete(*SECRET)
    all_three = asyncio.Barrier(3)

    async def in_a_dead_heat(request, forward):
        await all_three.wait()
        return await forward()

    async with Proxy.open(sandbox) as proxy:
        with proxy.fault(lambda request: request.method == "POST" and "/secrets" in request.path, in_a_dead_heat, 3):
            replicas = await asyncio.gather(*(gatekeeper.start(server=proxy.url) for _ in range(3)))
        data = await stored(cluster)
        assert await bundle(cluster) == data["ca.crt"]
        assert [await served(replica, data["ca.crt"]) for replica in replicas] == [data["tls.crt"]] * 3
        assert [replica.process.log().count("serving a certificate") for replica in replicas] == [1] * 3


async def test_a_renewal_fails_no_request(team, gatekeeper, cluster):
    queue, aged = await team.queue("dev"), issue(age=300)
    await gatekeeper.stop()
    # The aged certificate is made trusted first, as it would have been for months.
    young = issue()
    trusted = young["ca.crt"] + aged["ca.crt"]
    await store(cluster, young | {"ca.crt": trusted})
    replicas = await asyncio.gather(*(gatekeeper.start(prelude=shortened(trust_delay=4)) for _ in range(2)))
    await until_webhook_gates(cluster)

    async with steady_creation(team, queue), asyncio.timeout(60):
        await store(cluster, aged | {"ca.crt": trusted})
        seen = set()
        while True:
            # The API server keeps its connections, so new ones are tried here, against the bundle of a moment ago.
            trusted = await bundle(cluster)
            now = {await served(replica, trusted) for replica in replicas}
            seen |= now
            if not now & {young["tls.crt"], aged["tls.crt"]}:
                break
            await asyncio.sleep(0.05)

    data = await stored(cluster)
    assert seen - {young["tls.crt"]} == {aged["tls.crt"], data["tls.crt"]}
    assert data.keys() == {"ca.crt", "tls.crt", "tls.key"}


@pytest.mark.own_replicas
async def test_with_no_webhook_the_certificate_is_renewed_all_the_same(gatekeeper, cluster):
    await gatekeeper.install(await gatekeeper.render(gating="Policy"))
    await store(cluster, aged := issue(age=300))
    replica = await gatekeeper.start(prelude=shortened(trust_delay=1))

    async def renewed():
        data = await stored(cluster)
        return await served(replica, data["ca.crt"]) == data["tls.crt"] != aged["tls.crt"]

    await until(renewed, "a new certificate to be served")
    assert aged["ca.crt"] in (await stored(cluster))["ca.crt"]


async def test_a_wiped_ca_bundle_comes_back_and_nothing_else_changes(gatekeeper, cluster):
    before = (await cluster.get(*CONFIGURATION))["webhooks"]
    await set_bundle(cluster, None)

    async def restored():
        return (await cluster.get(*CONFIGURATION))["webhooks"] == before

    await until(restored, "the caBundle")
    await until_webhook_gates(cluster)


@pytest.mark.parametrize("how", ["deleted", "emptied"])
async def test_a_lost_secret_comes_back_as_it_was(gatekeeper, cluster, how):
    before = await stored(cluster)
    await (cluster.delete(*SECRET) if how == "deleted" else store(cluster, dict.fromkeys(before, b"")))

    async def restored():
        return await stored(cluster) == before

    await until(restored, "the Secret")


@pytest.mark.own_replicas
async def test_a_new_replica_is_ready_only_once_the_api_server_can_call_it(team, gatekeeper, cluster, sandbox):
    await cluster.delete(*SECRET)
    await cluster.delete(*CONFIGURATION)

    def writes_the_bundle(request):
        return request.method == "PATCH" and "webhookconfigurations" in request.path

    async with Proxy.open(sandbox) as proxy:
        with proxy.fault(writes_the_bundle, wire.refuse(500)) as writes:
            replica = await gatekeeper.start(server=proxy.url, wait=False)
            try:
                await until(lambda: "is missing, so no pod is gated" in replica.process.log(), "a warning")
                assert not await replica.ready()
            finally:
                await gatekeeper.install()
            await until(lambda: len(writes.hits) > 1, "tries to write the caBundle")
            assert not await replica.ready()
        await replica.until_ready()
        assert is_gated(await team.pod("p", queue="any"))


@pytest.mark.own_replicas
async def test_an_external_certificate_is_followed_with_no_right_to_write(team, gatekeeper, cluster, helm):
    flags = ("--namespace", names.PRODUCT, "--set", "certManager.enabled=true", "--kube-version", "1.30.0")
    objects = yaml.safe_load_all((await helm("template", names.PRODUCT, CHART, *flags)).stdout)
    await cluster.delete(*SECRET)
    # The test plays cert-manager's part.
    await gatekeeper.install(yaml.safe_dump_all(o for o in objects if o and "cert-manager" not in o["apiVersion"]))
    replica = await gatekeeper.start("--external-certificate", wait=False)
    await until(lambda: "has no current certificate" in replica.process.log(), "a warning")
    assert not await replica.ready()

    first, second = issue(age=300), issue()
    trusted = first["ca.crt"] + second["ca.crt"]
    await set_bundle(cluster, trusted)
    for data in (first, second):
        await store(cluster, data)

        async def followed(data=data):
            return await replica.ready() and await served(replica, trusted) == data["tls.crt"]

        await until(followed, "the Secret's certificate to be served")
        await until_webhook_gates(cluster)
        assert (await stored(cluster), await bundle(cluster)) == (data, trusted)
    await team.pod("p", queue=await team.queue("dev"))
    await team.expect(released={"p"})
