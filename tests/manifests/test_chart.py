"""What the chart renders. e2e/ has what the API server makes of it."""

import json
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import pytest
import yaml

import gatekeeper
from gatekeeper import names
from gatekeeper.cli import removal
from gatekeeper.sandbox.programs import program
from gatekeeper.sources.gangs import Kinds, rows
from gatekeeper.webhook import mutation
from tests.manifests import kinds

ROOT = Path(__file__).parents[2]
CHART = ROOT / "manifests" / "chart"
MONITORING = {value: {"enabled": True} for value in ("serviceMonitor", "prometheusRule", "dashboards")}
INDIRECT_OWNERS = ("jobsets", "leaderworkersets", "sparkapplications", "mpijobs")
WRAPPERS = {"rayjobs": "ray.io", "trainjobs": "trainer.kubeflow.org"}
SUSPENDED = WRAPPERS | {"jobs": "batch", "jobsets": "jobset.x-k8s.io"}
SUSPENDED |= dict.fromkeys(("pytorchjobs", "tfjobs", "mpijobs"), "kubeflow.org")
ROW = {
    "group": "example.com",
    "kind": "Herd",
    "plural": "herds",
    "pods": {"name": {"label": "example.com/herd"}},
    "roles": [{"count": 'spec.size if spec.mode != "a: b #c" and spec.size < 9 else 1', "template": "spec.template"}],
}

Helm = Callable[..., subprocess.CompletedProcess[str]]


class Rendered:
    def __init__(self, text: str) -> None:
        self.objects: list[dict[str, Any]] = [found for found in yaml.safe_load_all(text) if found]

    def all(self, kind: str) -> list[dict[str, Any]]:
        return [found for found in self.objects if found["kind"] == kind]

    def one(self, kind: str) -> dict[str, Any]:
        (found,) = self.all(kind)
        return found

    @property
    def pod(self) -> dict[str, Any]:
        return self.one("Deployment")["spec"]["template"]["spec"]

    @property
    def container(self) -> dict[str, Any]:
        (container,) = self.pod["containers"]
        return container

    def rights(self) -> dict[str, set[str]]:
        """The controller's verbs, by `[namespace:]resource[=name]`."""
        roles = {
            (role["kind"], role["metadata"].get("namespace"), role["metadata"]["name"]): role
            for role in self.all("ClusterRole") + self.all("Role")
        }
        account = self.one("ServiceAccount")["metadata"]
        subject = {"kind": "ServiceAccount", "name": account["name"], "namespace": account["namespace"]}
        rights: dict[str, set[str]] = {}
        for binding in self.all("ClusterRoleBinding") + self.all("RoleBinding"):
            assert binding["subjects"] == [subject]
            namespace = binding["metadata"].get("namespace")
            for rule in roles[binding["roleRef"]["kind"], namespace, binding["roleRef"]["name"]]["rules"]:
                for resource in rule["resources"]:
                    for name in rule.get("resourceNames", [None]):
                        key = (f"{namespace}:" if namespace else "") + resource + (f"={name}" if name else "")
                        rights.setdefault(key, set()).update(rule["verbs"])
        return rights


Render = Callable[..., Rendered]


@pytest.fixture(scope="module")
async def helm_path() -> Path:
    return await program("helm")


@pytest.fixture
def helm(helm_path: Path) -> Helm:
    def run(*arguments: str | Path, **values: Any) -> subprocess.CompletedProcess[str]:
        command = [helm_path, *arguments, "--values=-"]
        return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)

    return run


@pytest.fixture
def render(helm: Helm) -> Render:
    def run(namespace: str = "ours", **values: Any) -> Rendered:
        result = helm("template", "any-release", CHART, f"--namespace={namespace}", **values)
        assert result.returncode == 0, result.stderr
        return Rendered(result.stdout)

    return run


def test_install_yaml_is_what_the_chart_renders(helm: Helm) -> None:
    result = helm("template", names.PRODUCT, CHART, f"--namespace={names.PRODUCT}", createNamespace=True)
    assert result.stdout == (ROOT / "manifests" / "install.yaml").read_text(), "run `make manifests`"


@pytest.mark.parametrize("feature", ["eviction", "provisioning"])
def test_a_features_manifest_is_what_the_chart_renders(helm: Helm, feature: str) -> None:
    flags = f"--namespace={names.PRODUCT}", f"--show-only=templates/{feature}.yaml"
    result = helm("template", names.PRODUCT, CHART, *flags, **{feature: {"enabled": True}})
    assert result.stdout == (ROOT / "manifests" / f"{feature}.yaml").read_text(), "run `make manifests`"


def test_the_rights_to_provision_come_with_the_value_or_with_the_api(render: Render, helm: Helm) -> None:
    default, verbs = render().rights(), {"create", "list", "watch", "delete"}
    added = {"provisioningrequests": verbs, "podtemplates": verbs}
    served = helm("template", CHART, "--namespace=ours", "--api-versions=autoscaling.x-k8s.io/v1/ProvisioningRequest")
    assert not added.keys() & default.keys()
    assert render(provisioning={"enabled": True}).rights() == Rendered(served.stdout).rights() == default | added


def test_eviction_adds_only_its_rights_and_never_in_front_of_yunikorn(render: Render, helm: Helm) -> None:
    default = render().rights()
    assert "pods/eviction" not in default
    assert render(eviction={"enabled": True}).rights() == default | {
        "pods/eviction": {"create"},
        "poddisruptionbudgets": {"list"},
    }
    refused = helm("template", CHART, eviction={"enabled": True}, yunikorn={"namespace": "yunikorn"})
    assert "YuniKorn preempts by itself" in refused.stderr


def test_the_chart_passes_helms_linter(helm: Helm) -> None:
    result = helm("lint", "--strict", CHART, **MONITORING)
    assert result.returncode == 0, result.stdout


def test_the_chart_and_its_image_have_the_packages_version(render: Render) -> None:
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == gatekeeper.__version__
    assert render().container["image"] == f"{names.PRODUCT}:{gatekeeper.__version__}"


def test_the_controller_has_these_rights_and_no_others(render: Render) -> None:
    assert render().rights() == {
        "pods": {"get", "list", "watch", "patch"},
        "events": {"create", "patch", "list"},
        "namespaces": {"list", "watch"},
        "nodes": {"list", "watch"},
        "nodeclaims": {"get"},
        **{plural: {"list", "watch"} for plural in ("persistentvolumeclaims", "persistentvolumes", "storageclasses")},
        **{kind.plural: {"list", "watch"} for kind in Kinds()},
        **{plural: {"get", "list", "watch"} for plural in INDIRECT_OWNERS},
        **{plural: {"get", "list", "watch", "patch"} for plural in SUSPENDED},
        "jobs/status": {"patch"},
        "priorityclasses": {"list", "watch"},
        "deployments": {"get"},
        "rollouts": {"get"},
        "tokenreviews": {"create"},
        "subjectaccessreviews": {"create"},
        "nodepools": {"list", "watch"},
        "capacityquotas": {"list", "watch"},
        **{plural: {"list", "watch"} for plural in ("deviceclasses", "resourceclaims", "resourceclaimtemplates")},
        "quotaqueues": {"list", "watch", "release"},
        "quotaflavors": {"list", "watch"},
        "quotaqueues/status": {"patch"},
        "quotaflavors/status": {"patch"},
        f"mutatingwebhookconfigurations={names.WEBHOOK_CONFIGURATION}": {"get", "list", "watch", "patch"},
        "ours:leases": {"create"},
        f"ours:leases={names.LEASE}": {"get", "update"},
        "ours:secrets": {"create"},
        f"ours:secrets={names.CERTIFICATE_SECRET}": {"get", "list", "watch", "update"},
    }


@pytest.mark.parametrize("extra", [[], [ROW, ROW | {"group": "ray.io", "kind": "RayCluster", "plural": "rayclusters"}]])
def test_the_controller_reads_the_kinds_of_the_table_and_of_the_users_rows(render: Render, extra: list[Any]) -> None:
    role = next(
        role for role in render(gangKinds=extra).all("ClusterRole") if role["metadata"]["name"] == names.PRODUCT
    )
    others = {
        "",
        names.GROUP,
        "karpenter.sh",
        "autoscaling.x-k8s.io",
        "admissionregistration.k8s.io",
        "resource.k8s.io",
        "authentication.k8s.io",
        "authorization.k8s.io",
        "storage.k8s.io",
    }
    expected = [(kind.group, kind.plural, ["list", "watch"]) for kind in Kinds(extra)]
    expected += ((group, plural, ["list", "watch"]) for plural, group in WRAPPERS.items())
    expected += ((group, plural, ["get", "patch"]) for plural, group in SUSPENDED.items())
    assert sorted(
        (group, resource, rule["verbs"])
        for rule in role["rules"]
        for group in set(rule["apiGroups"]) - others
        for resource in rule["resources"]
        if rule["verbs"] != ["get"]
    ) == sorted(
        [*expected, ("batch", "jobs/status", ["patch"]), ("scheduling.k8s.io", "priorityclasses", ["list", "watch"])]
    )


def test_a_users_rows_reach_the_controller_unchanged_except_in_front_of_yunikorn(render: Render) -> None:
    flag, _, text = render(gangKinds=[ROW]).container["args"][-1].partition("=")
    assert (flag, json.loads(text)) == ("--gang-kinds", [ROW])
    yunikorn = {"namespace": "yk"}
    assert render(gangKinds=[ROW], yunikorn=yunikorn).objects == render(yunikorn=yunikorn).objects


def test_the_schema_knows_every_field_of_a_row() -> None:
    schema = json.loads((CHART / "values.schema.json").read_text())["properties"]["gangKinds"]
    fields = msgspec.structs.fields(rows.Row)
    assert set(schema["items"]["properties"]) == {field.encode_name for field in fields}
    for form, only in zip((rows.Row, rows.Service), schema["items"]["anyOf"], strict=True):
        required = {field.encode_name for field in msgspec.structs.fields(form) if field.required}
        assert {*schema["items"]["required"], *only["required"]} == required
    assert schema["maxItems"] == rows.MOST_ROWS


@pytest.mark.parametrize("ports", [{}, {"webhook": 10250, "metrics": 65535}])
def test_the_webhook_reaches_the_port_that_the_controller_serves(render: Render, ports: dict[str, int]) -> None:
    chart = render(ports=ports, metrics={"open": True})
    configuration, service = chart.one("MutatingWebhookConfiguration"), chart.one("Service")
    assert configuration["metadata"]["name"] == names.WEBHOOK_CONFIGURATION
    assert service["metadata"]["name"] == names.SERVICE
    labels = chart.one("Deployment")["spec"]["template"]["metadata"]["labels"]
    assert service["spec"]["selector"].items() <= labels.items()
    served = {port["name"]: port["containerPort"] for port in chart.container["ports"]}
    assert served == {"webhook": 8443, "metrics": 8080} | ports
    forwarded = {port["port"]: served[port["targetPort"]] for port in service["spec"]["ports"]}
    assert f"--webhook-address=:{forwarded[443]}" in chart.container["args"]
    assert f"--metrics-address=:{forwarded[8080]}" in chart.container["args"]
    assert [(webhook["failurePolicy"], webhook["clientConfig"]) for webhook in configuration["webhooks"]] == [
        (policy, {"service": {"name": names.SERVICE, "namespace": "ours", "path": path, "port": 443}})
        for policy, path in (*[("Fail", "/mutate")] * 2, *[("Ignore", "/mutate")] * 4, ("Ignore", "/suspend"))
    ]


def test_the_entries_that_fail_closed_keep_their_names_and_so_their_ca_bundle_in_an_upgrade(render: Render) -> None:
    webhooks = render().one("MutatingWebhookConfiguration")["webhooks"]
    closed = [webhook["name"] for webhook in webhooks if webhook["failurePolicy"] == "Fail"]
    assert closed == [f"queue.{names.GROUP}", f"default-queue.{names.GROUP}"]


def test_a_job_is_sent_for_each_key_that_the_webhook_copies(render: Render) -> None:
    webhooks = render().one("MutatingWebhookConfiguration")["webhooks"]
    conditions = (condition for webhook in webhooks for condition in webhook.get("matchConditions", ()))
    heads = [each["expression"].partition(".exists")[0] for each in conditions if "lacks-a-key" in each["name"]]
    assert [tuple(re.findall(rf"'({names.GROUP}/.*?)'", head)) for head in heads] == [mutation.KEYS] * 2


def test_the_namespace_is_rendered_only_on_request(render: Render) -> None:
    assert not render().all("Namespace")
    assert render(createNamespace=True).one("Namespace")["metadata"]["name"] == "ours"


def test_a_namespace_that_looks_like_a_number_stays_a_string(render: Render) -> None:
    everything = {"createNamespace": True, "certManager": {"enabled": True}, **MONITORING}
    text = json.dumps(render("4711", yunikorn={"namespace": "4712"}, **everything).objects)
    assert '"4711"' in text
    assert not re.search(r"[ \[]471[12]", text)


def test_no_object_assumes_the_usual_namespace(render: Render) -> None:
    text = json.dumps(render(certManager={"enabled": True}, **MONITORING).objects)
    assert f"system:serviceaccount:ours:{names.PRODUCT}" in text
    assert set(re.findall(r'"namespaces?": \[?"([^"]*)"', text)) == {"ours"}


def test_options_become_flags(render: Render) -> None:
    usual = ["run", "--webhook-address=:8443", "--metrics-address=:8080", "--shutdown-delay=5"]
    assert render().container["args"] == [*usual, "--log-level=info"]
    assert render(logLevel="debug", ignoreGates=["example.com/a", "b"]).container["args"] == [
        *usual,
        "--log-level=debug",
        "--ignore-gate=example.com/a",
        "--ignore-gate=b",
    ]


def test_pod_settings_reach_the_pod(render: Render) -> None:
    settings = {
        "imagePullSecrets": [{"name": "pull"}],
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {}},
        "priorityClassName": "important",
    }
    chart = render(
        replicas=3,
        image={"repository": "example.com/gate", "tag": "7", "pullPolicy": "Always"},
        resources={"limits": {"memory": "2Gi"}},
        podAnnotations={"note": "true"},
        **settings,
    )
    deployment = chart.one("Deployment")["spec"]
    assert {field: chart.pod[field] for field in settings} == settings
    assert deployment["replicas"] == 3
    assert deployment["template"]["metadata"]["annotations"] == {"note": "true"}
    assert (chart.container["image"], chart.container["imagePullPolicy"]) == ("example.com/gate:7", "Always")
    assert chart.container["resources"]["limits"] == {"memory": "2Gi"}


def test_the_container_takes_a_digest_variables_and_more_flags(render: Render) -> None:
    digest, flags = f"sha256:{'0' * 64}", ["--shutdown-delay", "20", "--context=a: b #c"]
    env = [
        {"name": "NO_PROXY", "value": "10.0.0.0/8"},
        {"name": "HTTPS_PROXY", "valueFrom": {"secretKeyRef": {"name": "proxy", "key": "url"}}},
    ]
    container = render(image={"tag": "7", "digest": digest}, env=env, extraArgs=flags).container
    assert (container["image"], container["env"]) == (f"{names.PRODUCT}@{digest}", env)
    assert container["args"] == [*render().container["args"], *flags]


def test_pod_labels_reach_the_pods_and_no_selector(render: Render) -> None:
    usual, labelled = render().one("Deployment")["spec"], render(podLabels={"spot": "no"}).one("Deployment")["spec"]
    assert labelled["template"]["metadata"]["labels"] == usual["template"]["metadata"]["labels"] | {"spot": "no"}
    assert labelled["selector"] == usual["selector"]


def test_one_port_for_both_servers_is_refused(helm: Helm) -> None:
    assert "are both 8080" in helm("template", CHART, ports={"webhook": 8080}).stderr


def test_on_openshift_the_controller_may_use_the_named_constraints_and_names_no_user(render: Render) -> None:
    chart = render(openshift={"sccs": ["anyuid", "nonroot-v2"]})
    assert chart.rights() == render().rights() | {
        "securitycontextconstraints=anyuid": {"use"},
        "securitycontextconstraints=nonroot-v2": {"use"},
    }
    assert not re.search("runAsUser|runAsGroup|fsGroup", json.dumps(chart.pod))


def test_as_a_subchart_it_renders_the_same_and_can_be_switched_off(helm: Helm, render: Render, tmp_path: Path) -> None:
    dependency = {"name": names.PRODUCT, "version": "*", "alias": "quota", "condition": "quota.enabled"}
    parent = {
        "apiVersion": "v2",
        "name": "platform",
        "version": "9.0.0",
        "appVersion": "9",
        "dependencies": [dependency],
    }
    (tmp_path / "Chart.yaml").write_text(json.dumps(parent))
    shutil.copytree(CHART, tmp_path / "charts" / names.PRODUCT)

    def rendered(**ours: Any) -> list[dict[str, Any]]:
        result = helm("template", tmp_path, "--namespace=ours", quota=ours, **{"global": {"region": "north"}})
        assert result.returncode == 0, result.stderr
        return Rendered(result.stdout).objects

    assert rendered(enabled=True, **MONITORING) == render(**MONITORING).objects
    assert rendered(enabled=False) == []


def test_only_a_system_priority_class_brings_a_quota(render: Render) -> None:
    chart = render()
    (scope,) = chart.one("ResourceQuota")["spec"]["scopeSelector"]["matchExpressions"]
    assert scope["values"] == [chart.pod["priorityClassName"]]
    assert not render(priorityClassName="important").all("ResourceQuota")
    assert "priorityClassName" not in render(priorityClassName="").pod


def test_the_flow_schema_can_be_left_out(render: Render) -> None:
    assert render().all("FlowSchema")
    assert not render(flowSchema={"enabled": False}).all("FlowSchema")


def test_the_daemonset_controllers_user_can_be_named(render: Render) -> None:
    chart = render(daemonSetControllerUsers=["their-manager"])
    policies = {policy["metadata"]["name"]: policy for policy in chart.all("ValidatingAdmissionPolicy")}
    for place in [
        *chart.one("MutatingWebhookConfiguration")["webhooks"][:2],
        policies["quota-gatekeeper-owners"],
    ]:
        assert "their-manager" in json.dumps(place)
        assert "daemon-set-controller" not in json.dumps(place)


def test_with_cert_manager_the_controller_only_reads_its_certificate(render: Render) -> None:
    usual, chart = render(), render(certManager={"enabled": True})
    assert not usual.all("Certificate") + usual.all("Issuer")
    certificate = chart.one("Certificate")
    assert certificate["spec"]["secretName"] == names.CERTIFICATE_SECRET
    assert certificate["spec"]["dnsNames"] == [f"{names.SERVICE}.ours.svc"]
    assert certificate["spec"]["issuerRef"]["name"] == chart.one("Issuer")["metadata"]["name"]
    assert chart.one("MutatingWebhookConfiguration")["metadata"]["annotations"] == {
        "admissions.enforcer/disabled": "true",
        "cert-manager.io/inject-ca-from": f"ours/{certificate['metadata']['name']}",
    }
    assert "--external-certificate" in chart.container["args"]
    rights = usual.rights()
    del rights["ours:secrets"], rights[f"mutatingwebhookconfigurations={names.WEBHOOK_CONFIGURATION}"]
    rights[f"ours:secrets={names.CERTIFICATE_SECRET}"].remove("update")
    assert chart.rights() == rights


def test_in_front_of_yunikorn_the_webhook_runs_last_and_fails_open(render: Render) -> None:
    chart = render(yunikorn={"namespace": "yk"})
    assert "--yunikorn-namespace=yk" in chart.container["args"]
    configuration = chart.one("MutatingWebhookConfiguration")
    assert configuration["metadata"]["name"] == names.YUNIKORN_WEBHOOK_CONFIGURATION
    (webhook,) = configuration["webhooks"]
    assert webhook["failurePolicy"] == "Ignore"
    exempt, bypassed = webhook["namespaceSelector"]["matchExpressions"]
    assert bypassed["key"] == names.BYPASS
    assert exempt["values"] == ["kube-system", "ours", "yk"]


def test_in_front_of_yunikorn_the_controller_reads_configmaps_and_no_queues(render: Render) -> None:
    configuration = f"mutatingwebhookconfigurations={names.YUNIKORN_WEBHOOK_CONFIGURATION}"
    assert render(yunikorn={"namespace": "yk"}).rights() == {
        **{key: verbs for key, verbs in render().rights().items() if key.startswith("ours:")},
        "pods": {"get", "list", "watch", "patch"},
        "events": {"create", "patch"},
        "namespaces": {"list", "watch"},
        "quotaqueues": {"release"},
        "tokenreviews": {"create"},
        "subjectaccessreviews": {"create"},
        **{plural: {"get"} for plural in ("deployments", "rollouts", *INDIRECT_OWNERS)},
        configuration: {"get", "list", "watch", "patch"},
        "yk:configmaps": {"list", "watch"},
    }


def test_monitoring_objects_are_rendered_only_on_request(render: Render) -> None:
    usual = {found["kind"] for found in render().objects}
    added = ({"ServiceMonitor", "Secret"}, {"PrometheusRule"}, {"ConfigMap"})
    for value, expected in zip(MONITORING, added, strict=True):
        assert {found["kind"] for found in render(**{value: {"enabled": True}}).objects} - usual == expected


def test_the_service_monitor_selects_the_tls_port(render: Render) -> None:
    chart = render(serviceMonitor={"enabled": True, "labels": {"release": "theirs"}, "interval": "1m"})
    monitor, service = chart.one("ServiceMonitor"), chart.one("Service")
    assert monitor["metadata"]["labels"] == service["metadata"]["labels"] | {"release": "theirs"}
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    ports = {port["port"]: port["name"] for port in service["spec"]["ports"]}
    (endpoint,) = monitor["spec"]["endpoints"]
    assert endpoint.items() >= {"port": ports[443], "scheme": "https", "interval": "1m", "honorLabels": True}.items()
    assert endpoint["tlsConfig"]["serverName"] == f"{names.SERVICE}.ours.svc"


def test_the_plain_port_is_in_the_service_only_for_open_metrics(render: Render) -> None:
    for is_open, ports in ((False, [443]), (True, [443, 8080])):
        chart = render(metrics={"open": is_open})
        assert [port["port"] for port in chart.one("Service")["spec"]["ports"]] == ports
        assert ("--metrics-open" in chart.container["args"]) == is_open


def test_the_prometheus_rule_is_the_rule_file(render: Render) -> None:
    rule = render(prometheusRule={"enabled": True, "labels": {"release": "theirs"}}).one("PrometheusRule")
    assert rule["spec"] == yaml.safe_load((ROOT / "manifests" / "alerts" / "rules.yaml").read_text())
    assert rule["metadata"]["labels"]["release"] == "theirs"


def test_alerts_can_be_left_out_and_linked_to_the_runbook(render: Render) -> None:
    def groups(**options: Any) -> list[dict[str, Any]]:
        return render(prometheusRule={"enabled": True, **options}).one("PrometheusRule")["spec"]["groups"]

    first, *others = [rule["alert"] for group in groups() for rule in group["rules"]]
    (group,) = groups(disabled=others, runbookUrl="https://example.com/runbook.md")
    (rule,) = group["rules"]
    assert rule["alert"] == first
    assert rule["annotations"]["runbook_url"] == f"https://example.com/runbook.md#{first.lower()}"


def test_leaving_out_an_alert_that_does_not_exist_is_refused(helm: Helm) -> None:
    result = helm("template", CHART, prometheusRule={"enabled": True, "disabled": ["LongWait"]})
    assert "there is no alert LongWait" in result.stderr


def test_the_dashboards_configmaps_hold_the_files_unchanged(render: Render) -> None:
    options = {"enabled": True, "namespace": "grafana", "annotations": {"grafana_folder": "Quota"}}
    maps = render(dashboards=options).all("ConfigMap")
    assert {key: text for found in maps for key, text in found["data"].items()} == {
        f"{names.PRODUCT}-{name}.json": (ROOT / "manifests" / "dashboards" / f"{name}.json").read_text()
        for name in ("overview", "queue", "controller", "chargeback")
    }
    for metadata in (found["metadata"] for found in maps):
        assert (metadata["namespace"], metadata["annotations"]) == ("grafana", options["annotations"])
        assert metadata["labels"]["grafana_dashboard"] == "1"


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replicaCount": 3}, "replicaCount"),
        ({"replicas": -1}, "replicas"),
        ({"replicas": "two"}, "replicas"),
        ({"logLevel": "verbose"}, "logLevel"),
        ({"gating": "policy"}, "gating"),
        ({"image": {"repository": ""}}, "repository"),
        ({"image": {"tag": 1.10}}, "tag"),
        ({"image": {"pullPolicy": "Sometimes"}}, "pullPolicy"),
        ({"image": {"digest": "0" * 64}}, "digest"),
        ({"ports": {"webhook": 443}}, "webhook"),
        ({"podLabels": {"app.kubernetes.io/name": "other"}}, "podLabels"),
        ({"env": {"NO_PROXY": "10.0.0.0/8"}}, "env"),
        ({"extraArgs": "--log-level=debug"}, "extraArgs"),
        ({"openshift": {"sccs": ["*"]}}, "sccs"),
        ({"imagePullSecrets": ["pull"]}, "imagePullSecrets"),
        ({"ignoreGates": "example.com/a"}, "ignoreGates"),
        ({"ignoreGates": ["a, b"]}, "ignoreGates"),
        ({"ignoreGates": [names.GATE]}, "ignoreGates"),
        ({"yunikorn": {"namespace": "Not_A_Namespace"}}, "namespace"),
        ({"gangKinds": ROW}, "gangKinds"),
        ({"gangKinds": [ROW | {"plural": "*"}]}, "plural"),
        ({"gangKinds": [ROW | {"group": ""}]}, "group"),
        ({"gangKinds": [ROW | {"role": []}]}, "role"),
        ({"yunikorn": {"enabled": True}}, "enabled"),
        ({"certManager": {"enabled": "false"}}, "enabled"),
        ({"daemonSetControllerUsers": []}, "daemonSetControllerUsers"),
        ({"resources": {"memory": "1Gi"}}, "memory"),
        ({"nodeSelector": {"spot": False}}, "spot"),
        ({"metrics": {"open": "false"}}, "open"),
        ({"serviceMonitor": {"interval": 30}}, "interval"),
        ({"prometheusRule": {"runbookUrl": "docs/runbook.md"}}, "runbookUrl"),
        ({"dashboards": {"labels": {"grafana_dashboard": 1}}}, "grafana_dashboard"),
    ],
    ids=str,
)
def test_a_bad_value_is_refused_by_name(helm: Helm, values: dict[str, Any], named: str) -> None:
    result = helm("template", CHART, **values)
    assert result.returncode != 0
    assert "don't meet the specifications of the schema" in result.stderr
    assert named in result.stderr


def test_a_cluster_without_admission_policies_is_refused(helm: Helm) -> None:
    assert helm("template", CHART, "--kube-version=v1.30.4-eks-a737599").returncode == 0
    assert "requires kubeVersion" in helm("template", CHART, "--kube-version=v1.29.9").stderr


BETA = "--api-versions=admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy"


def with_policies(helm: Helm, flag: str = BETA, **values: Any) -> Rendered:
    result = helm("template", CHART, "--namespace=ours", flag, **values)
    assert result.returncode == 0, result.stderr
    return Rendered(result.stdout)


@pytest.mark.parametrize(
    ("flag", "version"), [(BETA, "v1beta1"), (BETA.replace("beta1", ""), "v1"), ("--kube-version=v1.36.1-gke.7", "v1")]
)
def test_the_gating_policies_are_in_the_version_that_the_cluster_serves(helm: Helm, flag: str, version: str) -> None:
    chart = with_policies(helm, flag, gating="Policy")
    objects = chart.all("MutatingAdmissionPolicy") + chart.all("MutatingAdmissionPolicyBinding")
    assert [found["apiVersion"] for found in objects] == [f"admissionregistration.k8s.io/{version}"] * 6


def test_gating_by_policy_is_refused_in_one_line_where_none_is_served(helm: Helm) -> None:
    result = helm("template", CHART, "--kube-version=v1.35.0", gating="Policy")
    assert "gating: Policy needs MutatingAdmissionPolicy" in result.stderr.splitlines()[0]
    assert (result.returncode, result.stdout) == (1, "")


@pytest.mark.parametrize("external", [False, True])
def test_gating_by_policy_keeps_the_certificate_and_its_port(helm: Helm, render: Render, external: bool) -> None:
    usual = render(certManager={"enabled": external})
    chart = with_policies(helm, gating="Policy", certManager={"enabled": external})
    assert not chart.all("MutatingWebhookConfiguration")
    for kind in ("Certificate", "Issuer", "Service"):
        assert chart.all(kind) == usual.all(kind)
    assert chart.container["ports"] == usual.container["ports"]
    assert set(chart.container["args"]) ^ set(usual.container["args"]) == {"--gating=Policy", "--shutdown-delay=5"}
    assert chart.rights() == {key: verbs for key, verbs in usual.rights().items() if "webhook" not in key}


def test_uninstall_knows_every_object_that_the_chart_can_render(helm: Helm) -> None:
    everything = {"gating": "Both", "certManager": {"enabled": True}, **MONITORING}
    objects = [
        found
        for extra in ("", "yk")
        for found in with_policies(helm, yunikorn={"namespace": extra}, **everything).objects
    ]
    known = {(group, plural) for table in (removal.GATING, removal.REST) for group in table for plural in table[group]}
    rendered = set()
    for found in objects:
        if found["kind"] != "CustomResourceDefinition":
            assert found["metadata"]["name"].removeprefix("zz-").startswith(names.PRODUCT)
            assert {"app.kubernetes.io/name", "app.kubernetes.io/version"} <= found["metadata"]["labels"].keys()
            rendered.add((found["apiVersion"].rpartition("/")[0], re.sub("y$", "ie", found["kind"].lower()) + "s"))
    assert rendered == known


def test_the_charts_kinds_are_those_of_the_table():
    assert (ROOT / "manifests" / "chart" / "kinds.yaml").read_text() == kinds.text(), "run make manifests"
