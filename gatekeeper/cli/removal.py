"""Taking the product off a cluster, in the order that leaves no pod gated."""

import asyncio
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gatekeeper import names
from gatekeeper.cli import by_hand, held
from gatekeeper.cli.cluster import gated_pods
from gatekeeper.cli.reader import Reader
from gatekeeper.cli.release import confirm, release_pods, what_waits
from gatekeeper.cli.terminal import may_not, safe
from gatekeeper.kube import provisioning, wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.discovery import served_path
from gatekeeper.kube.errors import ApiError, ClusterError
from gatekeeper.kube.listing import Listing

_ADMISSION = "admissionregistration.k8s.io"
#: The resources that the chart may render, by group: those that add the gate, and the rest.
GATING = {_ADMISSION: ("mutatingwebhookconfigurations", "mutatingadmissionpolicybindings", "mutatingadmissionpolicies")}
REST = {
    "apps": ("deployments",),
    _ADMISSION: ("validatingadmissionpolicybindings", "validatingadmissionpolicies"),
    "rbac.authorization.k8s.io": ("clusterrolebindings", "rolebindings", "clusterroles", "roles"),
    "": ("services", "secrets", "serviceaccounts", "resourcequotas", "configmaps"),
    "policy": ("poddisruptionbudgets",),
    "flowcontrol.apiserver.k8s.io": ("flowschemas",),
    "cert-manager.io": ("certificates", "issuers"),
    "monitoring.coreos.com": ("servicemonitors", "prometheusrules"),
}
_LABELLED = {"labelSelector": f"app.kubernetes.io/name={names.PRODUCT},app.kubernetes.io/version"}
#: Seconds with no newly gated pod before gating is taken to have stopped. Each API server goes on gating for a moment,
#: and a pod that it has gated may not be stored yet.
_QUIET = 5.0
_MOST_ROUNDS = 30


class _Installed(NamedTuple):
    plural: str
    path: str
    metadata: wire.Metadata


async def remove(
    yes: bool, kubeconfig: Path | None, context: str | None, as_user: str | None, as_groups: list[str] | None
) -> None:
    async with Client.connect(kubeconfig, context, as_user, as_groups) as client:
        gating, rest = await _find(client, GATING), await _find(client, REST)
        gated, jobs = await gated_pods(client, None), await held.jobs(Reader(client), None)
        if not (gating or rest or gated or jobs):
            print(f"{names.PRODUCT} is not installed, and no pod is gated")
            return
        if not yes:
            confirm(client, f"uninstall {names.PRODUCT} and {what_waits(len(gated), len(jobs))}")
        await _delete(client, gating)
        await _release_until_quiet(client)
        if await _find(client, GATING):
            raise ClusterError("what gates pods was installed again: suspend the tool that does that, and try again")
        await _delete(client, rest)
        await _delete(client, await _requests_for_nodes(client))
    print("No pod is gated. Your queues and flavors are kept, and so is the controller's namespace.")
    for each in rest:
        if each.plural == "deployments" and (release := each.metadata.annotations.get("meta.helm.sh/release-name")):
            print(safe(f"Helm still lists the release {release}, and its next upgrade would install all this again."))


async def _release_until_quiet(client: Client) -> None:
    tried: set[str] = set()
    rounds, quiet_since = 0, time.monotonic()
    while True:
        is_last = time.monotonic() - quiet_since >= _QUIET
        gated = await gated_pods(client, None)
        jobs = await held.jobs(reader := Reader(client), None)
        if fresh := [job for job in jobs if job.address.uid not in tried]:
            tried.update(job.address.uid for job in fresh)
            await by_hand.resume(client, fresh)
            quiet_since, is_last = time.monotonic(), False
        if new := [pod for pod in gated if pod.uid not in tried]:
            if (rounds := rounds + 1) > _MOST_ROUNDS:
                raise ClusterError(
                    f"new pods such as {new[0].namespace}/{new[0].name} still get the gate {names.GATE}: "
                    "remove it from their template, or suspend the tool that installs our manifests, and try again"
                )
            tried.update(pod.uid for pod in new)
            await release_pods(client, new)
            quiet_since = time.monotonic()
        elif is_last:
            break
        await asyncio.sleep(1)
    if jobs or reader.missing_rights:
        cause = f"{len(jobs)} Jobs are still suspended" if jobs else may_not(reader.missing_rights)
        raise ClusterError(f"{cause}, so the controller stays, although new pods pass: correct that, and try again")
    if gated:
        raise ClusterError(
            f"{len(gated)} pods are still gated, so the controller stays, although new pods pass: "
            "correct the errors above, and try again"
        )


async def _find(client: Client, resources: Mapping[str, tuple[str, ...]]) -> list[_Installed]:
    """The chart's objects, known by both their labels and their names."""
    found = []
    for group, plurals in resources.items():
        for plural in plurals:
            if not (collection := await served_path(client, group, plural) if group else f"/api/v1/{plural}"):
                continue
            async for obj in Listing(client, collection, wire.Object, _LABELLED):
                metadata = obj.metadata
                if metadata.name.startswith((names.PRODUCT, names.YUNIKORN_WEBHOOK_CONFIGURATION)):
                    scope = f"namespaces/{metadata.namespace}/" if metadata.namespace else ""
                    path = f"{collection.removesuffix(plural)}{scope}{plural}/{metadata.name}"
                    found.append(_Installed(plural, path, metadata))
    return found


async def _requests_for_nodes(client: Client) -> list[_Installed]:
    """Our ProvisioningRequests and their templates. A request that stayed would buy nodes that no pod uses."""
    if not (requests := await served_path(client, *provisioning.WHERE)):
        return []
    kinds = (requests, provisioning.request_path), (provisioning.TEMPLATES, provisioning.template_path)
    return [
        _Installed(collection.rpartition("/")[2], path(obj.metadata.namespace, obj.metadata.name), obj.metadata)
        for collection, path in kinds
        async for obj in Listing(client, collection, wire.Object, provisioning.OURS)
    ]


async def _delete(client: Client, objects: list[_Installed]) -> None:
    for plural, path, metadata in objects:
        try:
            await client.request("DELETE", path)
        except ApiError as error:
            if error.status != 404:
                raise
        print(safe(f"{plural}/{metadata.name} deleted"))
