"""The rights that the controller cannot work without, and what it only does less without."""

import logging

from gatekeeper import names
from gatekeeper.kube.client import Client
from gatekeeper.kube.discovery import served_path
from gatekeeper.kube.errors import ClusterError
from gatekeeper.kube.rights import Right, allowed
from gatekeeper.sources.native import quotaflavor

log = logging.getLogger(__name__)


def needed(namespace: str, yunikorn_namespace: str | None, configuration: str | None, webhook: bool) -> list[Right]:
    """`configuration` is the webhook configuration whose certificate we keep, if we do."""
    rights = [
        *(Right(verb, "", "pods") for verb in ("list", "watch", "patch")),
        Right("watch", "", "namespaces"),
        Right("create", "", "events"),
        Right("release", names.GROUP, "quotaqueues"),
        Right("update", "coordination.k8s.io", "leases", namespace, names.LEASE),
    ]
    if webhook:
        rights.append(Right("get", "", "secrets", namespace, names.CERTIFICATE_SECRET))
    if yunikorn_namespace:
        rights.append(Right("watch", "", "configmaps", yunikorn_namespace, "yunikorn-configs"))
    else:
        rights += [Right("watch", "batch", "jobs"), Right("patch", names.GROUP, "quotaqueues/status")]
    if configuration:
        rights.append(Right("update", "", "secrets", namespace, names.CERTIFICATE_SECRET))
        rights.append(
            Right("patch", "admissionregistration.k8s.io", "mutatingwebhookconfigurations", "", configuration)
        )
    return rights


async def check_rights(
    client: Client, namespace: str, yunikorn_namespace: str | None, configuration: str | None, webhook: bool = True
) -> None:
    rights = needed(namespace, yunikorn_namespace, configuration, webhook)
    if missing := [str(right) for right in rights if not await allowed(client, right)]:
        raise ClusterError(
            f"these credentials may not {', '.join(missing)}: apply manifests/install.yaml or the chart, "
            f"and run as the service account {namespace}/{names.PRODUCT}"
        )


async def warn_of_older_manifests(client: Client) -> None:
    """The image may have been upgraded before the rest. The definition would then drop a queue's `flavors`."""
    if not await served_path(client, *quotaflavor.WHERE):
        missing = "the QuotaFlavor definition"
    elif not await allowed(client, right := Right("watch", *quotaflavor.WHERE)):
        missing = f"the right to {right}"
    else:
        return
    log.warning(
        "flavors cannot be used until this version's manifests or chart are applied", extra={"missing": missing}
    )
