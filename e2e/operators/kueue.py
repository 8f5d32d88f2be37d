"""A real Kueue, for the migration's test and for the benchmark."""

from contextlib import asynccontextmanager

from e2e.harness.pods import condition
from e2e.operators.running import Operator
from gatekeeper.sandbox.processes import LOOPBACK, free_port

QUEUE = "kueue.x-k8s.io/queue-name"
SERVICE_ACCOUNT = "kueue"


def manifest(kind, name, spec, **metadata):
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


@asynccontextmanager
async def running(sandbox, namespace, framework, tidy=True, **settings):
    """Its process, with its webhooks and the workers that it ships with, and no limit on its requests' rate.

    Without `tidy` all of it stays until the sandbox ends. `settings` are further fields of its Configuration.
    """
    async with Operator.open("KUEUE", sandbox) as operator:
        for definition in operator.read("config/components/crd/bases/*.yaml"):
            await operator.define(_with_one_version(definition))
        operator.cleanup.push_async_callback(_remove_finalizers, sandbox.cluster)
        for obj in _account_and_secret(namespace):
            await operator.apply(obj)
        (shipped,) = operator.read("config/components/manager/controller_manager_config.yaml")
        config = {
            "namespace": namespace,
            "controller": shipped["controller"],
            "clientConnection": {"qps": -1},
            "integrations": {"frameworks": [framework]},
            # Each of these would listen on every interface.
            "metrics": {"bindAddress": "0"},
            "health": {"healthProbeBindAddress": "0"},
            "featureGates": {"VisibilityOnDemand": False},
            **settings,
        }
        kubeconfig = await sandbox.cluster.kubeconfig_for(namespace, SERVICE_ACCOUNT)
        yield await operator.start_with_webhooks(
            shipped["apiVersion"], "config/components/webhook/manifests.yaml", QUEUE, config, KUBECONFIG=str(kubeconfig)
        )
        if not tidy:
            operator.cleanup.pop_all()


async def until_active(cluster, namespace):
    async def active():
        queues = await cluster.list("LocalQueue", namespace)
        return all(condition(queue, "Active").get("status") == "True" for queue in queues)

    await cluster.until(active, "Kueue's queues to be active", 60)


def _with_one_version(definition):
    """Kueue does not start unless its CRDs have a conversion webhook. With one version, nothing calls that."""
    spec = definition["spec"]
    webhook = {"clientConfig": {"url": f"https://{LOOPBACK}:{free_port()}"}, "conversionReviewVersions": ["v1"]}
    spec["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    spec["versions"] = [version for version in spec["versions"] if version["storage"]]
    return definition


def _account_and_secret(namespace):
    account, rbac = {"name": SERVICE_ACCOUNT, "namespace": namespace}, "rbac.authorization.k8s.io"
    yield {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account}
    yield {"apiVersion": "v1", "kind": "Secret", "metadata": account | {"name": "kueue-webhook-server-cert"}}
    yield {
        "apiVersion": f"{rbac}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": SERVICE_ACCOUNT},
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", **account}],
    }


async def _remove_finalizers(cluster):
    for kind in ("Workload", "ClusterQueue", "ResourceFlavor"):
        for each in await cluster.list(kind):
            name, namespace = each["metadata"]["name"], each["metadata"].get("namespace")
            await cluster.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
