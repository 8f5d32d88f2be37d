"""The one write that evicts a pod."""

from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError
from gatekeeper.kube.release import pod_path
from gatekeeper.kube.rights import Right

RIGHT = Right("create", "", "pods/eviction")
TIMEOUT = 5.0


class Refused(Exception):
    """The eviction was certainly not applied, and would not be if it were repeated at once."""


async def evict(client: Client, namespace: str, name: str, uid: str, dry_run: bool = False) -> bool:
    """Evict a pod. Returns False if the pod is gone. The UID keeps the write off a new pod of the same name.

    A dry run spends nothing of a PodDisruptionBudget. Any ClusterError is worth another try.
    """
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
        "deleteOptions": {"preconditions": {"uid": uid}},
    }
    path, params = f"{pod_path(namespace, name)}/eviction", {"dryRun": "All"} if dry_run else {}
    try:
        await client.request("POST", path, eviction, params=params, timeout=TIMEOUT)
    except ApiError as error:
        if (error.status == 404 and str(error).startswith("pods ")) or (error.status == 409 and uid in str(error)):
            return False
        # A spent budget gives a 429, as throttling does, and so may a webhook. Two budgets give a 500.
        if error.budget or error.from_webhook or "PodDisruptionBudget" in str(error) or error.is_final:
            raise Refused((error.budget or str(error))[:600].rstrip(".")) from error
        raise
    return True
