"""Another product's admission webhook on a team's pods, served on loopback."""

import base64
import json
import ssl
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from ipaddress import ip_address

from aiohttp import web
from cryptography.x509 import IPAddress

from gatekeeper.sandbox.processes import LOOPBACK, free_port
from gatekeeper.webhook import x509


@asynccontextmanager
async def other_webhook(team, directory, kind, operation, handler, **fields):
    """`kind` is Mutating or Validating. It fails open, and its configuration's name sorts before ours."""
    data, port = x509.issue(IPAddress(ip_address(LOOPBACK)), datetime.now(UTC)), free_port()
    (file := directory / "webhook.pem").write_bytes(data["tls.crt"] + data["tls.key"])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    webhook = {
        "name": "other.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "clientConfig": {"url": f"https://{LOOPBACK}:{port}", "caBundle": base64.b64encode(data["ca.crt"]).decode()},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team.namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": ["pods"]}],
        **fields,
    }
    configuration = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": f"{kind}WebhookConfiguration"}
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
        await team.apply(configuration | {"metadata": {"name": f"other-{team.namespace}"}, "webhooks": [webhook]})
        yield
    finally:
        await runner.cleanup()


async def pod_as_changed_by_another_webhook(team, directory, path, value):
    """A dry run of a pod that says nothing of us, in which another product's webhook sets a field."""
    patch = base64.b64encode(json.dumps([{"op": "add", "path": path, "value": value}]).encode()).decode()
    answered = []

    async def mutate(request):
        review = await request.json()
        answered.append(review.pop("request")["uid"])
        response = {"uid": answered[-1], "allowed": True, "patchType": "JSONPatch", "patch": patch}
        return web.json_response(review | {"response": response})

    async def changed():
        pod = await team.cluster.create(team.manifest("probe"), dry_run=True)
        return answered and pod

    async with other_webhook(team, directory, "Mutating", "CREATE", mutate):
        return await team.cluster.until(changed, "the API server to call the other webhook")
