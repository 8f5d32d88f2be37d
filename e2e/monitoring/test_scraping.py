"""Who can read /metrics, and that the chart's ServiceMonitor and the manual's scrape configuration can."""

import asyncio
import re
import time
from base64 import b64decode
from pathlib import Path

import aiohttp
import pytest
import yaml

from e2e.faults import proxy as wire
from e2e.faults.proxy import Proxy
from e2e.harness.pods import is_gated
from e2e.harness.prometheus import Prometheus
from gatekeeper import names
from gatekeeper.controller import scrapers
from gatekeeper.sandbox.waiting import in_background, until

pytestmark = pytest.mark.sandbox

RBAC = "rbac.authorization.k8s.io"
MANUAL = (Path(__file__).parents[2] / "docs" / "guides" / "monitoring.md").read_text()


async def ask(url, authorization=None, method="GET"):
    """The status and body of one answer. Prometheus checks the certificate, in the tests that run it."""
    headers = {"Authorization": authorization} if authorization else {}
    async with aiohttp.request(method, url, headers=headers, ssl=False) as response:
        return response.status, await response.text()


async def token_of(team):
    """A token of the team's default service account."""
    kubeconfig = await team.cluster.kubeconfig_for(team.namespace, "default")
    return yaml.safe_load(kubeconfig.read_text())["users"][0]["user"]["token"]


async def bind(team, kind, role, subject):
    reference = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
    binding = {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": {"name": f"{team.prefix}{role}"}}
    await team.apply(binding | {"roleRef": reference, "subjects": [subject]})


async def secret_value(cluster, name, key):
    async def written():
        return (await cluster.get("Secret", name, names.PRODUCT)).get("data", {}).get(key)

    return b64decode(await until(written, f"{key} in the Secret {name}")).decode()


async def job_of(monitor, objects, replica, cluster, directory):
    """The scrape configuration that the Prometheus Operator makes of a ServiceMonitor, for one local replica."""
    (endpoint,) = monitor["spec"]["endpoints"]
    service, deployment = (next(obj for obj in objects if obj["kind"] == kind) for kind in ("Service", "Deployment"))
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    (target,) = (port["targetPort"] for port in service["spec"]["ports"] if port["name"] == endpoint["port"])
    (number,) = (port["containerPort"] for port in container["ports"] if port["name"] == target)
    (flag,) = (flag.partition("=")[0] for flag in container["args"] if flag.endswith(f"=:{number}"))
    address = {"--webhook-address": replica.webhook_address, "--metrics-address": replica.metrics_address}[flag]
    (authority := directory / "ca.crt").write_text(await secret_value(cluster, **endpoint["tlsConfig"]["ca"]["secret"]))
    return {
        "job_name": "monitor",
        "static_configs": [{"targets": [address]}],
        "scheme": endpoint["scheme"],
        "honor_labels": endpoint["honorLabels"],
        "tls_config": {"ca_file": str(authority), "server_name": endpoint["tlsConfig"]["serverName"]},
        "authorization": {"credentials": await secret_value(cluster, **endpoint["authorization"]["credentials"])},
    }


@pytest.mark.own_replicas
@pytest.mark.parametrize("gating", ["Webhook", "Policy"])
async def test_prometheus_scrapes_as_the_service_monitor_says_and_not_as_a_tenant(team, gatekeeper, tmp_path, gating):
    rendered = await gatekeeper.render(gating=gating, serviceMonitor={"enabled": True})
    objects = [obj for obj in yaml.safe_load_all(rendered) if obj]
    (monitor,) = (obj for obj in objects if obj["kind"] == "ServiceMonitor")
    await gatekeeper.install(yaml.safe_dump_all(obj for obj in objects if obj is not monitor))
    await team.cluster.delete("Secret", names.CERTIFICATE_SECRET, names.PRODUCT)
    replica, queue = await gatekeeper.restart(), await team.queue("dev", max={"cpu": 7})
    await bind(team, "RoleBinding", "admin", {"kind": "ServiceAccount", "name": "default", "namespace": team.namespace})

    job = await job_of(monitor, objects, replica, team.cluster, tmp_path)
    tenant = job | {"job_name": "tenant", "authorization": {"credentials": await token_of(team)}}
    anonymous = job | {"job_name": "anonymous", "authorization": None}
    async with Prometheus.running(job, tenant, anonymous) as prometheus:
        await prometheus.expect(f'quota_gatekeeper_queue_max{{job="monitor",queue="root.{queue}"}}', [7])

        async def refused():
            targets = (await prometheus.get("targets"))["activeTargets"]
            errors = {target["labels"]["job"]: target["lastError"] for target in targets}
            assert "403 Forbidden" in errors["tenant"], errors
            assert "401 Unauthorized" in errors["anonymous"], errors
            return True

        await until(refused, "the other scrapes to be refused")
        assert not await prometheus.series('{__name__=~"quota_gatekeeper_.*",job!="monitor"}')
    status, _ = await ask(f"https://{replica.webhook_address}/mutate", method="POST")
    assert status == {"Webhook": 400, "Policy": 404}[gating]


async def test_the_manuals_scrape_configuration_works_for_a_bound_account(team, gatekeeper, tmp_path):
    (job,) = yaml.safe_load(re.search(r"```yaml\n(rule_files.*?)```", MANUAL, re.DOTALL)[1])["scrape_configs"]
    role = re.search(r"--clusterrole[= ](\S+)", MANUAL)[1]
    # By a group, which only the TokenReview's answer can tell the SubjectAccessReview.
    await bind(team, "ClusterRoleBinding", role, {"kind": "Group", "name": f"system:serviceaccounts:{team.namespace}"})
    (token := tmp_path / "token").write_text(await token_of(team))
    (authority := tmp_path / "ca.crt").write_text(await secret_value(team.cluster, names.CERTIFICATE_SECRET, "ca.crt"))
    job["authorization"]["credentials_file"], job["tls_config"]["ca_file"] = str(token), str(authority)
    del job["kubernetes_sd_configs"], job["scrape_interval"]
    replica = await gatekeeper.leader()
    job["static_configs"] = [
        {"targets": [address], "labels": {"__meta_kubernetes_pod_container_port_name": port}}
        for port, address in {"webhook": replica.webhook_address, "metrics": replica.metrics_address}.items()
    ]
    async with Prometheus.running(job) as prometheus:
        await prometheus.expect("quota_gatekeeper_leader", [1])
        await prometheus.expect("up", [1])


async def test_a_missing_or_malformed_token_gets_401_and_the_plain_address_has_only_probes(gatekeeper):
    replica = await gatekeeper.leader()
    url = f"https://{replica.webhook_address}/metrics"
    headers = (None, "Bearer", "Bearer wrong", "Bearer a.b.c", "Bearer zoë", f"Basic {replica.token}", replica.token)
    answers = await asyncio.gather(*(ask(url, header) for header in headers))
    assert set(answers) == {(401, "send a bearer token that the API server accepts\n")}
    assert (await ask(url, f"bearer {replica.token}"))[0] == 200
    plain = [await ask(f"http://{replica.metrics_address}/{page}") for page in ("metrics", "healthz", "readyz")]
    assert [status for status, _ in plain] == [404, 200, 200]


async def test_open_metrics_are_plain_too_and_the_tls_address_still_needs_a_token(gatekeeper):
    replica = await gatekeeper.start("--metrics-open")
    assert "quota_gatekeeper_build_info" in (await ask(f"http://{replica.metrics_address}/metrics"))[1]
    assert (await ask(f"https://{replica.webhook_address}/metrics"))[0] == 401
    assert await replica.metric("quota_gatekeeper_build_info") == 1


@pytest.mark.own_replicas
async def test_many_bad_tokens_cause_few_reviews_and_stop_no_pod_and_no_scrape(team, gatekeeper, sandbox):
    statuses = []

    async def send_bad_tokens(session, url, name):
        while True:
            headers = {"Authorization": f"Bearer bad-{name}-{len(statuses)}"}
            async with session.get(url, headers=headers, ssl=False) as response:
                statuses.append(response.status)

    async with Proxy.open(sandbox) as proxy, aiohttp.ClientSession() as session:
        replica, queue = await gatekeeper.restart(server=proxy.url), await team.queue("dev")
        url, started = f"https://{replica.webhook_address}/metrics", time.monotonic()
        with proxy.fault(lambda request: request.path.endswith("/tokenreviews"), wire.pass_on) as reviews:
            async with in_background(*(send_bad_tokens(session, url, name) for name in range(80))):
                await until(lambda: len(statuses) > 400, "many refusals")
                assert is_gated(await team.pod("p", queue=queue))
                await team.expect(released={"p"}, settle=0)
                assert await replica.leading()
        assert set(statuses) == {401, 429}
        # One more may be the review of the harness's own token.
        assert len(reviews.hits) <= 1 + scrapers.BURST + scrapers.REVIEWS_PER_SECOND * (time.monotonic() - started)
