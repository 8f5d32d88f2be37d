"""The writes of an eviction: the intent, and the eviction itself."""

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.kube.client import MERGE, METADATA_ONLY, Client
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


async def write_intent(client: Client, namespace: str, name: str, uid: str, cause: str | None) -> None:
    """Write on a pod that it is to go with all its gang or, with `None`, take that back. The pod may be gone."""
    patch, path = {"metadata": {"uid": uid, "annotations": {names.EVICTING: cause}}}, pod_path(namespace, name)
    try:
        await client.request("PATCH", path, patch, content_type=MERGE, accept=METADATA_ONLY, timeout=TIMEOUT)
    except ApiError as error:
        if not (error.status == 404 or (error.status in (409, 422) and "uid" in str(error).lower())):
            raise


async def find_live(client: Client, namespace: str, name: str, uid: str) -> wire.Pod | None:
    """The pod as it is stored now, unless it is gone or being deleted."""
    stored = await client.find(pod_path(namespace, name), wire.Pod)
    return stored if stored and stored.metadata.uid == uid and not stored.metadata.deletion_timestamp else None
