"""The rights that the controller cannot work without."""

from gatekeeper import names
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ClusterError
from gatekeeper.kube.rights import Right, allowed


def needed(
    namespace: str, yunikorn_namespace: str | None, configuration: str | None, external_certificate: bool
) -> list[Right]:
    """The rights that a replica needs. `configuration` names its webhook configuration, if it serves a webhook."""
    rights = [
        *(Right(verb, "", "pods") for verb in ("list", "watch", "patch")),
        Right("watch", "", "namespaces"),
        Right("create", "", "events"),
        Right("release", names.GROUP, "quotaqueues"),
        Right("update", "coordination.k8s.io", "leases", namespace, names.LEASE),
        Right("get", "", "secrets", namespace, names.CERTIFICATE_SECRET),
        Right("create", "authentication.k8s.io", "tokenreviews"),
        Right("create", "authorization.k8s.io", "subjectaccessreviews"),
    ]
    if yunikorn_namespace:
        rights.append(Right("watch", "", "configmaps", yunikorn_namespace, "yunikorn-configs"))
    else:
        rights += [Right("watch", "batch", "jobs"), Right("patch", names.GROUP, "quotaqueues/status")]
    if not external_certificate:
        rights.append(Right("update", "", "secrets", namespace, names.CERTIFICATE_SECRET))
        if configuration:
            rights.append(
                Right("patch", "admissionregistration.k8s.io", "mutatingwebhookconfigurations", "", configuration)
            )
    return rights


async def check_rights(client: Client, namespace: str, rights: list[Right]) -> None:
    """Raise a ClusterError that lists those of `rights` which the client's user lacks."""
    if missing := [str(right) for right in rights if not await allowed(client, right)]:
        raise ClusterError(
            f"these credentials may not {', '.join(missing)}: apply manifests/install.yaml or the chart, "
            f"and run as the service account {namespace}/{names.PRODUCT}"
        )
